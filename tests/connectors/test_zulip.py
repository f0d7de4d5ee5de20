import io
import json

import pytest
import zulip

from harness import eventually
from standins.base import BOTS, MEMBER
from standins.zulip import CHANNELS, USERS, email_of

CHART = {"type": "attachment", "name": "chart.png", "media_type": "image/png", "data": "iVBORw=="}


@pytest.fixture
def kind():
    return "zulip"


def test_the_official_client_works_against_the_stand_in(site, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    name, thread, direct = BOTS["claude"], site.thread(), site.thread(direct=BOTS["claude"])
    client = zulip.Client(email=email_of(name), api_key=site.token_of(name), site=site.url, retry_on_errors=False)
    assert (client.get_profile()["full_name"], client.get_user_by_id(USERS[MEMBER])["user"]["role"]) == (name, 400)

    queue = client.register(["message"])
    position = {field: queue[field] for field in ("queue_id", "last_event_id")}
    root = site.say(thread, MEMBER, "Hello.")
    assert [it["message"]["content"] for it in client.get_events(**position)["events"]] == ["Hello."]
    site.queues.clear()
    assert client.get_events(**position)["code"] == "BAD_EVENT_QUEUE_ID"

    topic = site.topic_of(thread)
    sent = client.send_message({"type": "stream", "to": CHANNELS["dev"], "topic": topic, "content": "Draft."})
    client.update_message({"message_id": sent["id"], "content": "Final."})
    for emoji in ("eyes", "check"):
        client.add_reaction({"message_id": root.number, "emoji_name": emoji})
    client.remove_reaction({"message_id": root.number, "emoji_name": "check"})
    (file := io.BytesIO(b"boom")).name = "trace.log"
    client.send_message(
        {"type": "private", "to": [USERS[MEMBER]], "content": f"[log]({client.upload_file(file)['url']})"}
    )

    narrow = [{"operator": "stream", "operand": "dev"}, {"operator": "topic", "operand": topic}]
    found = client.get_messages(
        {"anchor": "newest", "num_before": 9, "num_after": 0, "narrow": narrow, "apply_markdown": False}
    )
    assert [it["content"] for it in found["messages"]] == ["Hello.", "Final."]
    assert (root.reactions, direct.comments[0].files) == ({"eyes"}, {"trace.log": b"boom"})


def test_an_expired_queue_is_registered_again_and_the_gap_is_read(stage, site):
    site.add(thread := site.thread(), MEMBER, "@**hermes-agent** first")
    for number in range(600):
        site.add(thread, MEMBER, f"chatter {number}")
    site.add(site.thread(), MEMBER, "@**hermes-agent** last")
    site.queues.clear()
    assert {stage.daemon.next_run()["messages"][0]["text"] for _ in range(2)} == {"@claude first", "@claude last"}


def test_a_silent_long_poll_is_given_up(bare, site):
    stage = bare.put({"poll_secs": 1})
    for queue in list(site.queues.values()):
        queue.is_silent = True
    stage.ask(site.thread(), "unheard")
    assert stage.daemon.next_run()["messages"][0]["text"] == "@claude unheard"


def test_silent_and_quoted_mentions_and_namesakes_wake_nobody(stage, site):
    for text in [
        "@_**codex** did it",
        "@_**codex** and @_**hermes-agent** did it",
        f"@_**bob|{USERS[MEMBER]}** [said](#narrow/near/1):\n````quote\n@**codex** look\n```\ncode\n```\n````\nYes.",
        "> @**codex** look",
        "@**Claude Martin** look",
        "@**codex|99** look",
    ]:
        site.say(site.thread(), MEMBER, text)
    # Each queue is read in order, so the others were read before this.
    site.say(site.thread(), MEMBER, f"@**Former Name|{USERS[BOTS['claude']]}** mine")
    assert stage.daemon.next_run()["messages"][0]["text"] == "@claude mine"
    assert len(stage.hub.ledger("wake.")) == 1


def test_a_reply_follows_a_renamed_topic_but_not_into_another_channel(stage, site):
    run = stage.start_run(thread := site.thread())
    site.rename(thread, "Rounding")
    stage.answer(run, "Fixed.")
    assert site.answers(thread) == ["Fixed."]

    run = stage.start_run(moved := site.thread())
    moved.channel = "other"
    stage.answer(run, "Stays.")
    assert (site.answers(moved), site.threads[-1].channel, site.answers(site.threads[-1])) == ([], "dev", ["Stays."])


def test_a_bot_that_catches_up_after_a_rename_wakes_nobody_again(bare, site):
    stage = bare.put({"poll_secs": 1})
    site.revoked.add(BOTS["codex"])
    eventually(lambda: "queue of codex" in [it["part"] for it in stage.hub.health().get("faults", [])])
    stage.answer(stage.start_run(thread := site.thread()), "Fixed.")
    site.rename(thread, "Rounding")
    site.revoked.clear()
    # Only that bot reads this, and after the other.
    site.say(site.thread(direct=BOTS["codex"]), MEMBER, "hello there")
    assert (stage.daemon.next_run()["agent"], len(stage.hub.runs())) == ("codex", 2)


def test_a_resolved_topic_keeps_its_session_history_and_files(stage, site):
    stage.answer(first := stage.start_run(thread := site.thread()), "Fixed.")
    site.rename(thread, f"✔ {site.topic_of(thread)}")
    site.say(thread, MEMBER, "It is back.")
    run = stage.start_run(thread)
    assert run["session"]["id"] == first["session"]["id"]
    assert "It is back." in [it["text"] for it in run["material"]]
    stage.daemon.act(run, **CHART)
    stage.answer(run, "Fixed again.")
    assert (site.threads, len(site.answers(thread))) == ([thread], 3)


@pytest.mark.parametrize("scope", ["thread", "user", "channel"])
def test_a_direct_message_never_reaches_a_channel(stage, site, scope):
    stage.hub.call("PUT", "/agents/claude", {"scope": scope})
    site.say(direct := site.thread(direct=BOTS["claude"]), MEMBER, "SECRET: my password")
    stage.answer(private := stage.daemon.next_run(), "SECRET: noted.")
    public = stage.start_run(thread := site.thread())
    assert public["session"]["id"] != private["session"]["id"]
    assert "SECRET" not in json.dumps(public)
    stage.answer(public, "Fixed.")
    assert (site.answers(direct), site.answers(thread)) == (["SECRET: noted."], ["Fixed."])


def test_a_placeholder_too_old_to_edit_is_followed_by_a_new_message(bare, site):
    stage = bare.put(progress="placeholder")
    run = stage.start_run(thread := site.thread())
    (placeholder,) = eventually(lambda: site.answers(thread))
    stage.hub.drained()
    site.too_old_to_edit.update(thread.comments)
    stage.daemon.act(run, type="activity", kind="action", text="cargo test")
    stage.answer(run, "Fixed.")
    assert site.answers(thread) == [placeholder, "Fixed."]


def test_a_spoiler_pings_no_crowd(stage, site):
    stage.answer(stage.start_run(thread := site.thread()), f"```spoiler Hey\n{' '.join(site.broadcasts)}\n```")
    assert "Hey" in thread.comments[-1].text
    assert [it for it in site.broadcasts if it in thread.comments[-1].text] == []
