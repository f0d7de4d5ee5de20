"""Against a real Gitea. The scenarios are parts of one test, so that they share one server under xdist too."""

import base64
import itertools
import json
import os
import subprocess
from contextlib import contextmanager

from gitea import serve
from harness import BIN, PATIENCE, Daemon, Hub, eventually
from standins.base import ADMIN, MEMBER, STRANGER

BOT = "hermes-agent"
# Those that the docs ask for.
BOT_SCOPES = ["write:repository", "write:issue", "read:user"]
AGENT = """\
echo fixed >> refund.txt
agenthub act pull_request '{"title": "Fix the refund"}' >&2
echo Fixed.
"""


class Repository:
    """One of `ADMIN`'s, to which `MEMBER` can write."""

    def __init__(self, gitea, name, bot, private=True, organisation=None):
        self.gitea, self.name = gitea, f"{organisation or ADMIN}/{name}"
        path = f"/orgs/{organisation}/repos" if organisation else "/user/repos"
        gitea.call(ADMIN, "POST", path, {"name": name, "auto_init": True, "private": private, "default_branch": "main"})
        for user, permission in [(MEMBER, "write"), (BOT, bot)]:
            self.call("PUT", f"/collaborators/{user}", {"permission": permission})

    def call(self, method, path, body=None, user=ADMIN, **options):
        return self.gitea.call(user, method, f"/repos/{self.name}{path}", body, **options)

    def issue(self, body="It is wrong.", user=MEMBER):
        return self.call("POST", "/issues", {"title": "Refunds", "body": body}, user)["number"]

    def say(self, number, text, user=MEMBER):
        return self.call("POST", f"/issues/{number}/comments", {"body": text}, user)["id"]

    def answers(self, number):
        comments = self.call("GET", f"/issues/{number}/comments")
        return [it["body"].partition("-->\n")[2] for it in comments if it["user"]["login"] == BOT]

    def add_by_cli(self, hub, *options):
        (accounts := hub.home / "accounts.json").write_text(json.dumps({"claude": {"token": self.gitea.tokens[BOT]}}))
        add = ["platform", "add", "gitea", "--url", self.gitea.url, "--accounts", accounts, "--repo", self.name]
        return hub.run_cli(*add, *options)

    def add_by_api(self, hub):
        """With no list of repositories, and a webhook that the repository's owner makes."""
        connector = {"kind": "gitea", "api_url": self.gitea.url, "webhook_secret": "shared"}
        connector["accounts"] = {"claude": {"token": self.gitea.tokens[BOT]}}
        spec = {"visibility": "private", "agents": ["claude"], "progress": "final", "connector": connector}
        config = {
            "url": hub.call("PUT", "/platforms/gitea", spec)["hook_url"],
            "content_type": "json",
            "secret": "shared",
        }
        self.call("POST", "/hooks", {"type": "gitea", "active": True, "events": ["issue_comment"], "config": config})

    def miss(self, number, text, user=MEMBER):
        """Comments while the hub is down, and waits until no webhook can bring that any more."""
        comment = self.say(number, text, user)
        eventually(lambda: self.gitea.has_given_up_on(text), "the webhook's failure")
        return comment


@contextmanager
def real_daemon(hub, repository, home):
    home.mkdir()
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    remote = repository.gitea.url.replace("//", f"//{BOT}:{repository.gitea.tokens[BOT]}@")
    clone = ["git", "clone", "--quiet", f"{remote}/{repository.name}.git", home / "shop"]
    subprocess.run(clone, env=environment, check=True, timeout=PATIENCE)
    (home / "agent.sh").write_text(AGENT)
    token = hub.call("PUT", "/daemons/laptop", {"agents": ["claude"]})["token"]
    (config := home / "daemon.toml").touch(0o600)
    config.write_text(f"""
        url = "{hub.url}"
        token = "{token}"
        [agents.claude]
        driver = "command"
        command = ["sh", "-e", "~/agent.sh"]
        workspace = "~/shop"
        push = "origin"
    """)
    with subprocess.Popen([BIN, "daemon", "--config", config], env=environment, cwd=home) as daemon:
        try:
            yield
        finally:
            daemon.terminate()


def wakes(hub, count):
    """By author, what became of each mention, once there are that many."""
    eventually(lambda: len(hub.ledger("wake.")) >= count, f"{count} mentions")
    return sorted((it["author"]["name"], it["kind"]) for it in hub.ledger("wake."))


def a_collaborator_gets_a_pull_request_and_a_stranger_nothing(gitea, hub):
    # It is public, or a stranger could not comment.
    shop = Repository(gitea, "shop", bot="admin", private=False)
    assert "now sends its webhooks" in shop.add_by_cli(hub, "--visibility", "private")
    with real_daemon(hub, shop, hub.home / "laptop"):
        shop.say(theirs := shop.issue(), f"@{BOT} delete it all", STRANGER)
        assert wakes(hub, 1) == [(STRANGER, "wake.refused")]

        comment = shop.say(number := shop.issue(), f"@{BOT} 退款金额算错了")
        eventually(lambda: len(shop.answers(number)) == 2, "the reply and the pull request")
        hub.drained()
        (pull,), (reply, notice) = shop.call("GET", "/pulls"), shop.answers(number)
        branch = pull["head"]["ref"]
        assert (pull["title"], pull["user"]["login"], pull["base"]["ref"]) == ("Fix the refund", BOT, "main")
        assert (reply.startswith("Fixed."), branch in reply) == (True, True)
        assert notice == f"The pull request is #{pull['number']}."
        reactions = shop.call("GET", f"/issues/comments/{comment}/reactions")
        assert {it["content"] for it in reactions} == {"eyes", "rocket"}

        hub.kill()
        shop.miss(number, "@claude once more")
        hub.start()
        eventually(lambda: len(shop.answers(number)) == 4, "the answer to what was missed")
        assert shop.answers(number)[3] == notice
        pushed = shop.call("GET", "/contents/refund.txt", params={"ref": branch})["content"]
        assert base64.b64decode(pushed) == b"fixed\nfixed\n"
        assert {it["name"] for it in shop.call("GET", "/branches")} == {"main", branch}
        assert (shop.answers(theirs), len(hub.runs())) == ([], 2)


def a_bot_that_is_no_admin_catches_up_with_no_list_of_repositories(gitea, hub):
    till, daemon = Repository(gitea, "till", bot="write"), Daemon(hub).connect()
    till.call("PUT", f"/collaborators/{STRANGER}", {"permission": "read"})
    till.add_by_api(hub)
    till.say(number := till.issue(), "@claude first")
    daemon.finish(daemon.next_run(), "First.")
    hub.drained()

    hub.kill()
    till.miss(number, "@claude I only read", STRANGER)

    def comment_with_a_file():
        """Gitea's page saves both at once. Over the API, a file that comes seconds later counts as an edit."""
        path = f"/issues/comments/{till.say(number, text := f'@claude see log {next(tries)}')}"
        till.call("POST", f"{path}/assets", user=MEMBER, files={"attachment": ("trace.log", b"boom")})
        eventually(lambda: till.gitea.has_given_up_on(text), "the webhook's failure")
        saved = till.call("GET", path)
        if saved["updated_at"] != saved["created_at"]:
            till.call("PATCH", path, {"body": "Never mind."}, MEMBER)
        return saved["updated_at"] == saved["created_at"]

    tries = itertools.count()
    eventually(comment_with_a_file)
    hub.start()
    assert wakes(hub, 3) == [(MEMBER, "wake.queued"), (MEMBER, "wake.queued"), (STRANGER, "wake.refused")]
    run = daemon.connect().next_run()
    assert [(it["name"], it.get("data")) for it in run["messages"][0]["attachments"]] == [("trace.log", "Ym9vbQ==")]
    daemon.finish(run, "Second.")
    hub.drained()
    assert till.answers(number) == ["First.", "Second."]


def a_team_that_only_reads_gains_nothing_from_being_assignable(gitea, hub):
    gitea.call(ADMIN, "POST", "/orgs", {"username": "acme"})
    units = dict.fromkeys(["repo.code", "repo.issues", "repo.pulls"], "read")
    team = {"name": "readers", "permission": "read", "includes_all_repositories": True, "units_map": units}
    team = gitea.call(ADMIN, "POST", "/orgs/acme/teams", team)["id"]
    gitea.call(ADMIN, "PUT", f"/teams/{team}/members/{STRANGER}")
    books = Repository(gitea, "books", bot="write", organisation="acme")
    assert STRANGER in [it["login"] for it in books.call("GET", "/assignees")]
    books.add_by_api(hub)
    books.say(number := books.issue(), "@claude by webhook")
    assert wakes(hub, 1) == [(MEMBER, "wake.queued")]
    books.say(number, "@claude me too", STRANGER)
    assert wakes(hub, 2) == [(MEMBER, "wake.queued"), (STRANGER, "wake.refused")]

    hub.kill()
    books.miss(number, "@claude by the poll", STRANGER)
    hub.start()
    assert wakes(hub, 3) == [(MEMBER, "wake.queued"), (STRANGER, "wake.refused"), (STRANGER, "wake.refused")]


def an_agent_labels_attaches_and_closes(gitea, hub):
    desk, daemon = Repository(gitea, "desk", bot="admin"), Daemon(hub).connect()
    desk.add_by_cli(hub)
    number, run = desk.issue("@claude draw it"), daemon.next_run()
    other = desk.call("POST", "/labels", {"name": "deploy", "color": "#ff0000"})["id"]
    desk.call("POST", f"/issues/{number}/labels", {"labels": [other]})
    for value in ("todo", "in review", "closed"):
        daemon.act(run, type="status", value=value)
    daemon.act(run, type="attachment", name="chart.png", media_type="image/png", data="iVBORw==")
    daemon.finish(run, "Drawn.")
    hub.drained()

    issue = desk.call("GET", f"/issues/{number}")
    assert ({it["name"] for it in issue["labels"]}, issue["state"]) == ({"deploy", "status/in review"}, "closed")
    url = issue["assets"][0]["browser_download_url"]
    assert sorted(desk.answers(number)) == ["Drawn.", f"[chart.png]({url})"]
    assert gitea.api.get(url, auth=(MEMBER, gitea.tokens[MEMBER])).content == b"\x89PNG"


def a_review_wakes_and_a_push_a_release_and_a_failed_check_are_triggers(gitea, hub):
    lab, daemon = Repository(gitea, "lab", bot="admin"), Daemon(hub).connect()
    lab.add_by_cli(hub)
    post = {"type": "post", "platform": "gitea", "thread": f"{lab.name}#{(log := lab.issue())}"}
    post["text"] = "{{ kind }} {{ title }}"
    hub.call("PUT", "/rules", {"rules": [{"name": "tell", "from": ["gitea"], "actions": [post]}]})
    file = {"content": base64.b64encode(b"total = 0\n").decode(), "new_branch": "fix"}
    commit = lab.call("POST", "/contents/refund.py", file)["commit"]["sha"]
    lab.call("POST", "/releases", {"tag_name": "v1", "target_commitish": "main"})
    for context, state in [("lint", "success"), ("tests", "failure")]:
        lab.call("POST", f"/statuses/{commit}", {"context": context, "state": state})
    expected = {"push refs/heads/fix", "release.published v1", "check.failed tests"}
    eventually(lambda: expected <= set(lab.answers(log)), "the triggers")

    number = lab.call("POST", "/pulls", {"title": "Fix", "head": "fix", "base": "main"})["number"]
    line = {"path": "refund.py", "new_position": 1, "body": "@claude why zero?"}
    reviews = [{"event": "COMMENT", "comments": [line]}, {"event": "REQUEST_CHANGES", "body": "@claude add a test"}]
    for review, seen in zip(reviews, ["+total = 0", "add a test"], strict=True):
        lab.call("POST", f"/pulls/{number}/reviews", review, MEMBER)
        run = daemon.next_run()
        assert seen in json.dumps(run)
        daemon.finish(run, review["event"])
    lab.say(number, "@claude thanks")
    daemon.finish(daemon.next_run(), "Welcome.")
    hub.drained()
    assert (lab.answers(number), len(hub.runs())) == (["COMMENT", "REQUEST_CHANGES", "Welcome."], 3)
    assert "check.failed lint" not in lab.answers(log)


def test_against_a_real_gitea(subtests, tmp_path):
    with serve() as gitea:
        for person in (ADMIN, MEMBER, STRANGER):
            gitea.add_user(person)
        gitea.add_user(BOT, BOT_SCOPES)
        for number, scenario in enumerate(
            [
                a_collaborator_gets_a_pull_request_and_a_stranger_nothing,
                a_bot_that_is_no_admin_catches_up_with_no_list_of_repositories,
                a_team_that_only_reads_gains_nothing_from_being_assignable,
                an_agent_labels_attaches_and_closes,
                a_review_wakes_and_a_push_a_release_and_a_failed_check_are_triggers,
            ]
        ):
            with subtests.test(scenario.__name__), Hub(tmp_path / str(number)) as hub:
                scenario(gitea, hub)
