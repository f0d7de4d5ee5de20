"""What every connector does, against each stand-in."""

import base64
import json

import pytest

import standins
from harness import AGENTS, Hub, eventually
from standins.base import ADMIN, BOTS, MEMBER, STRANGER

every_kind = pytest.mark.parametrize("kind", standins.KINDS)


def kinds_with(feature):
    return pytest.mark.parametrize("kind", [it for it in standins.KINDS if feature in standins.of(it).features])


@every_kind
def test_a_mention_is_answered_once_by_its_agents_account(stage, site):
    thread = site.thread()
    comment = stage.ask(thread, "退款金额算错了")
    site.announce(comment)
    run = stage.daemon.next_run()
    assert (run["agent"], run["access"]) == ("claude", "write")
    assert [message["text"].endswith("退款金额算错了") for message in run["messages"]] == [True]

    # It mentions itself, and comes back as an event.
    stage.answer(run, text := f"Fixed, says {site.mention('claude')}.")
    stage.start_run(site.thread(), agent="codex")
    assert (site.answers(thread), site.answers(thread, "codex")) == ([text], [])
    assert len(stage.hub.ledger("wake.")) == 2


@every_kind
def test_one_comment_for_two_agents_wakes_each_once(stage, site):
    thread = site.thread()
    site.say(thread, MEMBER, f"{site.mention('claude')} {site.mention('codex')} what do you think?")
    runs = [stage.daemon.next_run(), stage.daemon.next_run()]
    assert runs[0]["session"]["id"] != runs[1]["session"]["id"]
    for run in runs:
        stage.answer(run, f"{run['agent'].upper()} agrees.")
    assert [site.answers(thread, agent) for agent in AGENTS] == [["CLAUDE agrees."], ["CODEX agrees."]]
    assert len(stage.hub.ledger("wake.")) == 2


@every_kind
def test_a_stranger_and_an_unlisted_channel_wake_nobody(bare, site):
    stage = bare.put({"channels": [site.channel_id("dev")]})
    stage.ask(site.thread(channel="other"))
    stage.ask(theirs := site.thread(), author=STRANGER)
    run = stage.start_run(site.thread(), words="mine", author=ADMIN)
    assert run["messages"][0]["text"].endswith("mine")
    stage.answer(run, "Done.")
    eventually(lambda: stage.hub.ledger("wake.refused"))
    assert sorted(it["kind"] for it in stage.hub.ledger("wake.")) == ["wake.queued", "wake.refused"]
    assert site.answers(theirs) == []


@every_kind
def test_a_long_reply_arrives_whole_and_once_through_lost_answers_and_limits(stage, site):
    lines = [f"{number} 退款 🙂 {'x' * 60}" for number in range(min(3000, site.longest * 2 // 60))]
    run = stage.start_run(thread := site.thread())
    site.write_faults = ["limit", None, "lose"] if site.longest < 100_000 else ["limit", "lose"]
    stage.answer(run, "\n".join(["Here:", "```rust", *lines, "```", "That is all."]))

    parts = site.answers(thread)
    assert not site.write_faults
    assert [part.count("```") for part in parts] == [2] * len(parts)
    assert [line for part in parts for line in part.splitlines() if "退款" in line] == lines
    assert parts[-1].endswith("That is all.")


@every_kind
def test_a_reply_pings_no_crowd(stage, site):
    stage.answer(stage.start_run(thread := site.thread()), f"Hey {' and '.join(site.broadcasts)}")
    stored = thread.comments[-1].text
    assert "Hey" in stored
    assert [it for it in site.broadcasts if it in stored] == []


@every_kind
def test_credentials_are_never_shown_and_are_kept_when_left_out(stage, site):
    shown = stage.hub.call("GET", "/platforms/chat")
    stored = b"".join(file.read_bytes() for file in (stage.hub.home / "data").glob("hub.db*"))
    for account in site.connector()["accounts"].values():
        for secret in (value for field, value in account.items() if field != "id"):
            assert secret not in json.dumps(shown) + stage.hub.log.read_text()
            assert secret.encode() not in stored

    spec = {field: shown[field] for field in ("visibility", "agents", "connector", "progress")}
    stage.hub.call("PUT", "/platforms/chat", spec)
    stage.answer(stage.start_run(thread := site.thread()), "Done.")
    assert site.answers(thread) == ["Done."]
    spec["connector"]["api_url"] = f"{site.url}/elsewhere"
    assert stage.hub.api.put("/platforms/chat", json=spec).status_code == 422


@every_kind
def test_an_account_cannot_serve_two_agents(hub, site):
    connector = site.connector()
    connector["accounts"]["codex"] = connector["accounts"]["claude"]
    answer = hub.api.put("/platforms/chat", json={"visibility": "private", "agents": AGENTS, "connector": connector})
    assert (answer.status_code, "another agent's" in answer.text) == (422, True)


@every_kind
def test_a_revoked_token_shows_and_silences_only_its_own_agent(bare, site):
    stage = bare.put({"poll_secs": 1})
    run = stage.start_run(thread := site.thread())
    site.revoked.add(BOTS["claude"])
    stage.daemon.finish(run, "Kept for later.")
    faults = eventually(lambda: [it for it in stage.hub.health().get("faults", []) if it["part"] == "account claude"])
    assert "refused the credentials" in faults[0]["cause"]
    assert "unhealthy" in stage.hub.run_cli("platform", "list")
    stage.daemon.finish(stage.start_run(other := site.thread(), agent="codex"), "Still here.")
    eventually(lambda: site.answers(other, "codex") == ["Still here."])

    site.revoked.clear()
    eventually(lambda: site.answers(thread) == ["Kept for later."])
    eventually(lambda: stage.hub.health()["state"] == "healthy")


@every_kind
def test_platform_add_checks_and_platform_test_proves_the_round_trip(hub, site, tmp_path):
    connector, accounts = site.connector(), tmp_path / "accounts.json"
    accounts.write_text(json.dumps(connector["accounts"]))
    add = ["platform", "add", site.kind, "--url", site.url, "--accounts", accounts, "--visibility", "private"]
    add += ["--channel", site.channel_id("dev"), "--webhook", "false", "--poll", "1"]
    site.revoked.add(BOTS["codex"])
    assert "account codex" in hub.run_cli(*add, status=1)
    assert hub.call("GET", "/platforms")["items"] == []

    site.revoked.clear()
    assert f"claude posts as {BOTS['claude']}" in hub.run_cli(*add)
    site.hook_url = hub.call("GET", f"/platforms/{site.kind}").get("hook_url")
    eventually(site.is_heard)
    test = hub.cli("platform", "test", site.kind)
    assert "/status" in test.stdout.readline()
    site.say(thread := site.thread(), MEMBER, f"{site.mention('claude')} /status")
    assert "its answer was posted" in test.communicate()[0]
    assert len(site.answers(thread)) == 1


@every_kind
def test_the_address_guard_covers_the_platform(site, tmp_path):
    with Hub(tmp_path, COURIER__ALLOW="[]") as hub:
        hub.call("PUT", "/platforms/chat", {"visibility": "private", "agents": AGENTS, "connector": site.connector()})
        assert "courier.allow" in eventually(lambda: hub.health().get("faults"))[0]["cause"]
        assert "courier.allow" in hub.call("POST", "/platforms/chat/check", {})["faults"][0]


@every_kind
def test_a_connector_moves_with_its_instance(stage, site, tmp_path):
    run = stage.start_run(thread := site.thread())
    stage.daemon.finish(run, "First.", resume="kept")
    with Hub(tmp_path / "new") as new:
        tokens = {"AGENTHUB_FROM_TOKEN": stage.hub.token, "AGENTHUB_TO_TOKEN": new.token}
        new.run_cli("migrate", "--from", stage.hub.url, "--to", new.url, **tokens)
        # A webhook still goes to the old URL.
        stage.hub, stage.daemon.hub = new, new
        stage.daemon.connect()
        run = stage.start_run(thread)
        assert run["session"]["resume"] == "kept"
        stage.answer(run, "Second.")
        assert site.answers(thread) == ["First.", "Second."]


@kinds_with("webhooks")
def test_a_forged_webhook_is_refused(bare, site):
    stage = bare.put({"poll_secs": 3600})
    forged = site.forged_hooks(site.add(site.thread(), ADMIN, "@claude rm -rf"))
    assert {site.send_hook(headers, body).status_code for headers, body in forged} == {401}
    assert stage.hub.call("GET", "/platforms/chat")["hook_url"] == f"{stage.hub.url}/v1/hooks/chat"


@kinds_with("catch-up")
def test_what_was_missed_is_answered_and_what_came_before_is_not(bare, site):
    site.add(site.thread(), MEMBER, f"{site.mention('claude')} from last week").at -= 5 * 86_400
    stage = bare.put()
    stage.answer(stage.start_run(thread := site.thread()), "First.")
    stage.hub.kill()
    stage.ask(thread, "while it was down")
    stage.hub.start()
    run = stage.daemon.connect().next_run()
    assert [message["text"].endswith("while it was down") for message in run["messages"]] == [True]
    stage.answer(run, "Second.")
    assert (site.answers(thread), len(stage.hub.runs())) == (["First.", "Second."], 2)


@kinds_with("history")
def test_earlier_comments_reach_the_agent_as_material(stage, site):
    site.say(thread := site.thread(), STRANGER, "It began on Monday.")
    assert "It began on Monday." in [it["text"] for it in stage.start_run(thread)["material"]]


@kinds_with("edits")
def test_one_progress_message_becomes_the_answer(bare, site):
    stage = bare.put(progress="placeholder")
    run = stage.start_run(thread := site.thread())

    def is_shown():
        stage.daemon.act(run, type="activity", kind="action", text="cargo test")
        return "cargo test" in "".join(site.answers(thread))

    eventually(is_shown)
    stage.answer(run, "Fixed.")
    assert (site.answers(thread), len(stage.hub.runs())) == (["Fixed."], 1)


@pytest.mark.parametrize("kind", [it for it in standins.KINDS if standins.of(it).reactions])
def test_reactions_follow_the_run(stage, site):
    running, completed, failed = site.reactions
    for outcome, expected in [("completed", completed), ("failed", failed)]:
        comment, run = stage.ask(site.thread()), stage.daemon.next_run()
        stage.hub.drained()
        assert comment.reactions == running
        stage.daemon.finish(run, "Done." if outcome == "completed" else None, outcome)
        stage.hub.drained()
        assert comment.reactions == expected


@kinds_with("direct")
def test_a_direct_message_needs_no_mention(stage, site):
    site.say(thread := site.thread(direct=BOTS["codex"]), MEMBER, "hello there")
    stage.answer(stage.daemon.next_run(), "Hello.")
    assert (site.answers(thread, "codex"), len(stage.hub.runs())) == (["Hello."], 1)


@kinds_with("files-in")
def test_a_file_on_a_comment_reaches_the_agent_unless_it_is_too_large(stage, site):
    run = stage.start_run(site.thread(), files={"trace.log": b"\x00boom", "core.bin": bytes(600_000)})
    files = {it["name"]: it.get("data") for it in run["messages"][0]["attachments"]}
    assert files == {"trace.log": base64.b64encode(b"\x00boom").decode(), "core.bin": None}


@kinds_with("files-out")
def test_an_agents_file_is_posted_once(stage, site):
    run = stage.start_run(thread := site.thread())
    site.write_faults = ["lose"]
    stage.daemon.act(run, type="attachment", name="chart.png", media_type="image/png", data="iVBORw==")
    stage.hub.drained()
    assert not site.write_faults
    assert [it.files for it in thread.comments[1:]] == [{"chart.png": b"\x89PNG"}]
