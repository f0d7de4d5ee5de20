import json

import pytest

from harness import eventually, node
from standins.base import ADMIN, BOTS, MEMBER, STRANGER

# Only a webhook can bring a comment, once the first poll is over.
NO_POLL = {"poll_secs": 3600}
# GitHub's examples are of a repository that the stand-in lacks.
EXAMPLES = {"channels": [], **NO_POLL}


@pytest.fixture
def kind():
    return "github"


def example(event, is_wanted):
    return next(filter(is_wanted, node("github.js", "examples", event)[event]))


def send_officially_signed(site, event, payload):
    body = json.dumps(payload, ensure_ascii=False)
    headers = {"x-github-event": event, "x-hub-signature-256": node("github.js", "sign", site.secret, body)}
    answer = site.send_hook(headers | {"content-type": "application/json"}, body.encode())
    assert answer.status_code == 200, answer.text


def add_by_cli(hub, site, tmp_path, *options):
    (accounts := tmp_path / "accounts.json").write_text(json.dumps(site.connector()["accounts"]))
    add = ["platform", "add", "github", "--url", site.url, "--accounts", accounts, "--repo", "acme/dev"]
    return hub.run_cli(*add, *options)


def test_the_stand_in_signs_and_writes_as_github_does(site):
    headers, body = site.hook_for(comment := site.add(site.thread(), MEMBER, "你好"))
    for secret, is_right in [(site.secret, True), ("another", False)]:
        assert node("github.js", "verify", secret, body.decode(), headers["x-hub-signature-256"]) is is_right

    for it in (comment, site.add(site.thread(), MEMBER, "Here.", more={"top": None})):
        headers, body = site.hook_for(it)
        ours, official = json.loads(body), example(headers["x-github-event"], lambda it: it["action"] == "created")
        assert ours.keys() <= official.keys()
        for part in ("comment", "repository", "sender"):
            assert ours[part].keys() <= official[part].keys()


@pytest.mark.parametrize(
    ("event", "action", "part", "thread"),
    [
        ("issue_comment", "created", "comment", "#{issue[number]}"),
        ("issues", "opened", "issue", "#{issue[number]}"),
        ("pull_request", "opened", "pull_request", "#{pull_request[number]}"),
        ("pull_request_review", "submitted", "review", "#{pull_request[number]}"),
        ("pull_request_review_comment", "created", "comment", "#{pull_request[number]}/r{comment[id]}"),
    ],
)
def test_githubs_example_wakes_an_agent(bare, site, event, action, part, thread):
    stage, payload = bare.put(EXAMPLES), example(event, lambda it: it["action"] == action)
    payload[part]["body"] = "@claude 请看"
    site.permissions[payload[part]["user"]["login"]] = "write"
    send_officially_signed(site, event, payload)
    message = stage.daemon.next_run()["messages"][0]
    assert (message["text"], message["author"]["role"]) == ("@claude 请看", "member")
    assert stage.hub.ledger("wake.")[0]["thread"] == "Codertocat/Hello-World" + thread.format(**payload)


def test_githubs_examples_become_triggers_once(bare, site):
    stage = bare.put(EXAMPLES)
    text = "{{ kind }} {{ data.repository }} {{ title }}"
    post = {"type": "post", "platform": "chat", "thread": f"acme/dev#{(thread := site.thread()).number}", "text": text}
    stage.hub.call("PUT", "/rules", {"rules": [{"name": "tell", "from": ["chat"], "actions": [post]}]})
    passed = example("status", lambda it: it["state"] == "success")
    hooks = [
        ("release", release := example("release", lambda it: it["action"] == "published")),
        ("release", release),
        ("release", example("release", lambda it: it["action"] == "created")),
        ("push", push := example("push", lambda it: it["head_commit"])),
        ("push", example("push", lambda it: it["deleted"])),
        ("check_run", check := example("check_run", lambda it: it["check_run"]["conclusion"] == "failure")),
        ("check_run", example("check_run", lambda it: it["check_run"]["conclusion"] == "success")),
        ("status", passed),
        ("status", passed | {"state": "failure"}),
    ]
    for event, payload in hooks:
        send_officially_signed(site, event, payload)
    eventually(lambda: len(thread.comments) >= 4)
    stage.hub.drained()
    assert [it.replace("\\", "") for it in site.answers(thread)] == [
        f"release.published Codertocat/Hello-World {release['release']['tag_name']}",
        f"push Codertocat/Hello-World {push['ref']}",
        f"check.failed Codertocat/Hello-World {check['check_run']['name']}",
        f"check.failed Codertocat/Hello-World {passed['context']}",
    ]


def test_an_app_on_an_enterprise_server_answers_and_renews_its_token(bare, site):
    site.prefix = "/api/v3"
    stage = bare.put({"accounts": site.connector()["accounts"] | {"claude": site.make_app()}, **NO_POLL})
    run = stage.start_run(thread := site.thread())
    stage.hub.drained()
    site.installation_tokens.clear()
    stage.answer(run, "Fixed, says @hermes-agent.")
    assert site.answers(thread) == ["Fixed, says @hermes-agent."]
    # The ingress holds a token of its own, which has run out too. GitHub would not send the webhook again.
    assert site.announce(site.add(thread, ADMIN, "@hermes-agent thanks")).status_code == 200
    assert stage.daemon.next_run()["messages"][0]["author"]["role"] == "admin"
    assert site.announce(thread.comments[1]).status_code == 200
    assert len(stage.hub.ledger("wake.")) == 2


def test_an_app_with_the_wrong_key_is_named(hub, site):
    old = site.make_app()
    site.make_app()
    connector = site.connector() | {"accounts": {"claude": old}}
    hub.call("PUT", "/platforms/chat", {"visibility": "private", "agents": ["claude"], "connector": connector})
    faults = hub.call("POST", "/platforms/chat/check", {})["faults"]
    assert faults == ["account claude: the platform refused the credentials (http 401)"]


@pytest.mark.parametrize("connector", [NO_POLL, {"webhook_secret": ""}], ids=["webhook", "poll"])
def test_a_review_thread_is_answered_under_its_first_comment(bare, site, connector):
    stage, thread = bare.put(connector), site.thread()
    site.say(thread, STRANGER, "Another line.", more={"top": None})
    top = site.say(thread, STRANGER, "Why zero?", more={"top": None})
    asked = stage.ask(thread, more={"top": top})
    material = json.dumps(run := stage.daemon.next_run())
    assert [it in material for it in ("Why zero?", "+total = 0", "Another line.")] == [True, True, False]
    stage.answer(run, "It is a bug.")
    assert (site.answers(thread), thread.comments[-1].more) == (["It is a bug."], {"top": top})
    eventually(lambda: asked.reactions == {"eyes", "rocket"})


def test_a_lookup_that_is_refused_grants_nothing(stage, site):
    site.permissions[MEMBER] = 403
    stage.ask(site.thread())
    assert [it["kind"] for it in stage.hub.ledger("wake.")] == ["wake.refused"]


def test_a_lookup_that_fails_grants_nothing_until_it_works(stage, site):
    site.permissions[MEMBER] = 500
    assert site.announce(site.add(site.thread(), MEMBER, "@claude later")).status_code == 503
    eventually(lambda: stage.hub.health()["state"] == "unhealthy")
    assert stage.hub.ledger("wake.") == []
    site.permissions[MEMBER] = "write"
    assert stage.daemon.next_run()["messages"][0]["text"] == "@claude later"


def test_the_poll_alone_reads_every_page_and_takes_no_webhook(bare, site):
    stage, thread = bare.put({"webhook_secret": ""}), site.thread()
    stage.hub.kill()
    for number in range(230):
        site.add(thread, MEMBER, f"chatter {number}")
    comment = site.add(thread, MEMBER, "@claude at the end")
    site.issues[thread] = {"state": "closed"}
    stage.hub.start()
    run = stage.daemon.connect().next_run()
    assert run["messages"][0]["text"] == "@claude at the end"
    assert "chatter 229" in [it["text"] for it in run["material"]]
    site.hook_url = f"{stage.hub.url}/v1/hooks/chat"
    assert site.announce(comment).status_code == 401


def test_what_the_poll_finds_edited_has_not_its_authors_standing(bare, site):
    """Anybody who can write to the repository could have made the edit."""
    stage = bare.put()
    site.add(site.thread(), ADMIN, "@claude deploy", edits=5)
    wake = eventually(lambda: stage.hub.ledger("wake."))[0]
    assert (wake["kind"], wake["author"]["id"]) == ("wake.refused", f"edited:{site.user_of(ADMIN)['id']}")


def test_a_status_is_one_label_or_the_state(stage, site):
    site.issues[thread := site.thread()] = {"labels": [{"name": "deploy"}, {"name": "status/todo"}]}
    run = stage.start_run(thread)
    for value, state in [("in review", "open"), ("closed", "closed"), ("open", "open")]:
        stage.daemon.act(run, type="status", value=value)
        stage.hub.drained()
        issue = site.issue_of(thread)
        assert (issue["labels"], issue["state"]) == ([{"name": "deploy"}, {"name": "status/in review"}], state)


def test_a_pull_request_is_opened_once_and_only_from_a_pushed_branch(stage, site):
    def ask_for_one(outcome="completed", faults=(), **evidence):
        run = stage.start_run(thread := site.thread())
        stage.daemon.act(run, type="custom", name="pull_request", input={"title": "Fix it", "body": "For @acme/devs"})
        site.write_faults = list(faults)
        stage.daemon.finish(run, "Done." if outcome == "completed" else None, outcome, evidence=evidence)
        stage.hub.drained()
        return "\n".join(site.answers(thread))

    site.branches.add(branch := "agenthub/claude/fix")
    assert "pushed no branch" in ask_for_one(branch=branch)
    assert "was refused" in ask_for_one(branch="elsewhere", pushed="origin/elsewhere")
    assert "pull request" not in ask_for_one("failed", branch=branch, pushed=f"origin/{branch}")
    assert site.pulls == []

    told = ask_for_one(faults=[None, "lose"], branch=branch, pushed=f"origin/{branch}")
    (pull,) = site.pulls
    assert (pull["title"], pull["head"]["ref"], pull["base"]["ref"]) == ("Fix it", branch, "main")
    assert (told.count(f"The pull request is #{pull['number']}."), site.write_faults) == (1, [])
    assert "@acme/devs" not in pull["body"]


def test_platform_add_makes_a_public_repository_public_and_sets_up_its_webhook(bare, site, tmp_path):
    site.is_private, site.permissions[BOTS["claude"]] = False, "admin"
    assert "now sends its webhooks" in add_by_cli(bare.hub, site, tmp_path)
    bare.hub.run_cli("platform", "set", "github", "--webhook", "true")
    platform, (hook,) = bare.hub.call("GET", "/platforms/github"), site.hooks
    assert (platform["visibility"], platform.get("custom_actions", {})) == ("public", {})
    assert (hook["config"]["url"], hook["config"]["content_type"]) == (platform["hook_url"], "json")

    for author in (STRANGER, MEMBER, ADMIN):
        assert site.announce(site.add(site.thread(), author, "@claude hello")).status_code == 200
    assert [it["kind"] for it in bare.hub.ledger("wake.")] == ["wake.refused", "wake.refused", "wake.queued"]
    assert bare.daemon.next_run()["access"] == "read"


def test_a_private_repository_that_turns_public_wakes_nobody(bare, site, tmp_path):
    # No account is an admin, so the owner adds the webhook.
    site.secret = add_by_cli(bare.hub, site, tmp_path).partition("The webhook's secret is ")[2].partition(",")[0]
    site.hook_url = bare.hub.call("GET", "/platforms/github")["hook_url"]
    assert bare.start_run(site.thread(), author=ADMIN)["access"] == "write"
    site.is_private = False
    # Too old for a poll that began while it was private.
    bare.ask(site.thread(), author=ADMIN, at=0)
    assert [it["kind"] for it in bare.hub.ledger("wake.")] == ["wake.queued", "wake.refused"]
