"""An owner's pages, on a self-hosted hub."""

import re
from collections import deque
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness import Daemon, Hub, eventually, reserve_port
from standins.base import MEMBER
from standins.mattermost import StandIn as Mattermost

BASE = "/console/i/default"
HOSTILE = "<img src=x onerror=alert(1)>\"'{name}`"
RULES = """
[[rules]]
name = "red"
from = ["ci"]
when = 'kind == "check.failed"'
actions = [{ type = "post", platform = "tracker", thread = "ops", text = "{{ title }}", approval = {} }]
"""


@pytest.fixture
def platforms(hub):
    """`tracker` refuses connections, and `ci` sends triggers. Gives a way to send one."""
    with reserve_port() as closed:
        callback = "http://{}:{}/".format(*closed.getsockname())
        hub.call("PUT", "/platforms/tracker", {"visibility": "private", "agents": ["claude"], "callback": callback})
        secret = hub.call("PUT", "/platforms/ci", {"visibility": "public", "agents": [], "actions": []})["secret"]
        words = ["trigger", "check.failed", "--title", HOSTILE, "--subject", HOSTILE]
        yield lambda: hub.run_cli(*words, AGENTHUB_SECRET=secret)


def say(owner, text):
    owner.go(f"{BASE}/comments")
    owner.submit("Send", text=text)
    owner.sees(text, ".comments")


def test_a_run_is_followed_live_cancelled_and_retried(hub, owner):
    daemon = Daemon(hub).connect()
    say(owner, "@claude the refund is wrong")
    run = daemon.next_run()
    owner.go(f"{BASE}/runs?state=running")
    owner.click(run["run"][-8:], "link")
    owner.sees("claude was given attempt 1", "#timeline")
    # The stream does not replay, and may not be open yet.
    activity = owner.page.locator(".activity")
    eventually(
        lambda: daemon.act(run, type="activity", kind="thought", text=HOSTILE) and HOSTILE in activity.inner_text()
    )

    owner.click("Cancel run")
    owner.sees("Cancelled.")
    daemon.send(type="finish", run=run["run"], attempt=1, outcome="cancelled")
    eventually(lambda: hub.call("GET", "/daemons/laptop")["running"] == 0)
    daemon.offered.clear()
    owner.click("Retry")
    daemon.finish(daemon.next_run(), "Fixed.")
    owner.sees("claude finished", "#timeline")
    owner.go(f"{BASE}/comments")
    owner.sees("Fixed.", ".comments .reply")
    hub.drained()


def test_the_policy_table_shows_and_changes_who_may_wake(hub, owner):
    hub.call("PUT", "/agents/claude", {})
    say(owner, "@claude one")
    owner.go(f"{BASE}/agents/claude")
    owner.submit("Save", max_access="read", handoff_from="@codex， reviewer")
    owner.sees("Saved.")
    assert hub.call("GET", "/agents/claude")["handoff_from"] == ["codex", "reviewer"]

    owner.go(f"{BASE}/platforms/console")
    owner.sees(re.compile(r"role owner\s*write\s*read\s*Yes"), "table")
    owner.submit("Set access", who="Owner", access="none")
    owner.sees(re.compile(r"role owner\s*none\s*none"), "table")
    owner.submit("Set access", who="member", approves="true")
    owner.sees(re.compile(r"role member\s*write\s*read\s*Yes"), "table")
    say(owner, "@claude two")
    owner.click("This woke nobody. Why?", "link")
    owner.sees("the policy of the platform or the agent gives no access")

    owner.go(f"{BASE}/platforms/console")
    for left in [1, 0]:
        owner.click("Reset")
        expect(owner.page.get_by_role("button", name="Reset")).to_have_count(left)
    before = hub.call("GET", "/platforms/console")
    assert owner.post(f"{BASE}/platforms", name="console", visibility="public") == 409
    owner.go(f"{BASE}/platforms/console")
    owner.submit("Save")
    owner.sees("Saved.")
    assert hub.call("GET", "/platforms/console") == before and before["roles"] == {}


def test_a_secret_is_shown_once_and_can_be_replaced(hub, owner):
    owner.go(f"{BASE}/new-platform")
    owner.submit("Add platform", name="ci", visibility="public", agents="")
    first = re.search(r"whsec_[^']+", owner.shown_once())[0]
    owner.check_page()
    hub.run_cli("trigger", "release", AGENTHUB_SECRET=first)
    owner.click("Done", "link")
    assert first not in owner.page.content()
    owner.submit("Make a new secret", overlap_secs="0")
    hub.run_cli("trigger", "release", AGENTHUB_SECRET=re.search(r"whsec_[^']+", owner.shown_once())[0])
    hub.run_cli("trigger", "release", AGENTHUB_SECRET=first, status=1)


def test_a_connector_is_checked_as_it_is_added(hub, owner):
    with Mattermost() as site:
        connector = site.connector()
        fields = {"api_url": connector["api_url"], "visibility": "private"}
        token = connector["accounts"]["claude"]["token"]
        owner.click("Mattermost Channels and direct messages", "link")
        owner.submit("Check and add", token="wrong", **fields)
        owner.sees("401", "#problem")
        assert hub.call("GET", "/platforms")["items"] == []
        owner.submit("Check and add", token=f" {token} ", **fields)
        owner.sees("claude posts as")
        owner.click("Done", "link")
        owner.sees("healthy", "#health")
        owner.submit("Save and test", agent="claude", token="mistyped")
        owner.sees("401", "#problem")
        owner.submit("Save", agents="claud")
        owner.sees("Remove its account first", "#problem")
        owner.submit("Save and test", agent="codex", token=connector["accounts"]["codex"]["token"])
        owner.sees("codex posts as", "#result")
        owner.check_page()
        assert token not in owner.page.content()

        eventually(lambda: hub.health("mattermost")["state"] == "healthy" and site.is_heard())
        site.say(site.thread(), MEMBER, f"{site.mention('claude')} hello")
        eventually(hub.runs)


def test_rules_are_tried_and_their_actions_approved_and_resent(hub, owner, platforms):
    owner.go(f"{BASE}/settings")
    owner.submit("Save", retain_text_days="1")
    owner.sees("Saved.")
    platforms()
    owner.go(f"{BASE}/rules/edit")
    owner.submit("Dry run", rules=RULES.replace("kind ==", "knid =="))
    owner.sees("knid", "#problem")
    owner.submit("Dry run", rules="\ufeff" + RULES)
    owner.sees("They would change 1 of the latest 1 events")
    owner.check_page()
    assert hub.call("GET", "/rules") == {"rules": []}
    owner.click("Save")
    owner.sees("Saved.")

    owner.click("Approvals", "link")
    owner.sees("Nothing waits for you")
    platforms()
    owner.click("Review", "link")
    owner.sees("<img src=x onerror=alert")
    owner.click("Approve")
    owner.sees("Approved.")
    owner.click("Deliveries", "link")
    owner.sees("Connection refused")
    owner.click("Resend")
    owner.sees("Queued again.")
    assert hub.ledger("delivery.resent")
    owner.click("Erase")
    owner.sees("Nothing is stuck")


def test_an_export_can_be_imported(hub, owner, platforms, tmp_path):
    owner.go(f"{BASE}/data")
    owner.click("Prepare an export")
    passphrase = owner.shown_once()
    with owner.page.expect_download() as download:
        owner.click("Download")
    with Hub(tmp_path / "other") as other:
        other.run_cli("import", download.value.path(), AGENTHUB_PASSPHRASE=passphrase)
        assert other.call("GET", "/platforms") == hub.call("GET", "/platforms")
    assert "copy" not in hub.call("GET", "/transfer")


def test_lists_are_paged_and_the_keyboard_is_enough(hub, owner):
    for number in range(30):
        hub.call("PUT", f"/agents/agent-{number:02}", {})
    owner.go(f"{BASE}/agents")
    for key in ["Tab", "Enter", "Tab", "Tab"]:
        owner.page.keyboard.press(key)
    expect(owner.page.get_by_role("link", name="agent-00")).to_be_focused()
    expect(owner.page.locator("tbody tr")).to_have_count(25)
    owner.page.get_by_role("link", name="Next page").press("Enter")
    expect(owner.page.locator("tbody tr")).to_have_count(5)

    owner.click("简体中文")
    owner.sees("第一页")
    owner.click("深色")
    expect(owner.page.locator("html[lang=zh-CN]")).to_have_css("color-scheme", "dark")


@pytest.mark.parametrize(
    "options",
    [{}, {"locale": "zh-CN", "color_scheme": "dark", "viewport": {"width": 360, "height": 740}}],
    ids=["desk", "phone"],
)
def test_every_page_is_accessible_and_keeps_text_as_text(hub, owner, visit, platforms, options):
    daemon = Daemon(hub).connect()
    say(owner, "@claude hello")
    daemon.finish(daemon.next_run(), HOSTILE, "failed")
    assert owner.post(f"{BASE}/rules", rules=RULES) == 303
    schedule = {"platform": "tracker", "thread": HOSTILE, "agent": "claude", "cron": "0 9 1 1 *", "text": HOSTILE}
    assert owner.post(f"{BASE}/schedules", name="每年", **schedule) == 303
    assert owner.post(f"{BASE}/platforms/tracker/policy", kind="user", who=HOSTILE, access="read") == 303
    platforms()

    visitor = visit(hub.url, storage_state=owner.context.storage_state(), **options)
    waiting, seen = deque([BASE, f"{BASE}/absent"]), set()
    while waiting:
        path = waiting.popleft()
        # One page of each sort is enough.
        sort = re.sub(r"(run|evt)_\w+|(?<=state=)\w+|(?<=agents/)\w+|(?<=kind=)(?!slack|github)\w+", "", path)
        if sort not in seen:
            seen.add(sort)
            assert visitor.go(path) == (404 if "absent" in path else 200), path
            visitor.check_page()
            expect(visitor.page.locator("main img")).to_have_count(0)
            links = visitor.page.locator("a[href^='/']:not([download])").evaluate_all("all => all.map(it => it.href)")
            waiting.extend(urlsplit(link)._replace(scheme="", netloc="", fragment="").geturl() for link in links)
    assert len(seen) > 30, seen
