import json

import pytest

from harness import eventually, node
from standins.base import ADMIN, BOTS, MEMBER
from standins.discourse import is_whisper

WHISPERED = {"whisper": True}


@pytest.fixture
def kind():
    return "discourse"


def test_the_stand_in_signs_as_octokit_does(site):
    headers, body = site.hook(site.add(site.thread(), MEMBER, "@claude 你好"))
    assert headers["x-discourse-event-signature"] == node("discourse.js", site.secret, body.decode())


def test_a_whisper_is_answered_in_whispers_and_stays_out_of_public_history(bare, site):
    stage = bare.put(progress="placeholder")
    site.say(thread := site.thread(), MEMBER, "It began on Monday.")
    site.say(thread, ADMIN, "SECRET: they are a fraud.", more=WHISPERED)
    whispered = stage.start_run(thread, more=WHISPERED)
    assert {"It began on Monday.", "SECRET: they are a fraud."} <= {it["text"] for it in whispered["material"]}
    stage.daemon.act(whispered, type="attachment", name="SECRET.png", media_type="image/png", data="iVBORw==")
    stage.answer(whispered, "SECRET: agreed.")
    assert {is_whisper(it) for it in thread.comments if it.author == BOTS["claude"]} == {True}

    public = stage.start_run(thread)
    assert "It began on Monday." in json.dumps(public)
    assert "SECRET" not in json.dumps(public)
    stage.answer(public, "Refunded.")
    assert (site.shown(thread.comments[-1]), is_whisper(thread.comments[-1])) == ("Refunded.", False)


@pytest.mark.parametrize("scope", ["thread", "user", "channel"])
def test_no_session_of_a_whisper_or_a_private_message_answers_in_public(stage, site, scope):
    stage.hub.call("PUT", "/agents/claude", {"scope": scope})
    topic, message, sessions = site.thread(), site.thread(direct=BOTS["claude"]), []
    for thread, more in [(topic, {}), (topic, WHISPERED), (message, {}), (topic, {})]:
        run = stage.start_run(thread, more=more)
        sessions.append(run["session"]["id"])
        stage.answer(run, f"Answer {len(sessions)}.")
    assert (len(set(sessions)), sessions[0]) == (3, sessions[3])
    assert (site.answers(topic), site.answers(message)) == (["Answer 1.", "Answer 2.", "Answer 4."], ["Answer 3."])


@pytest.mark.parametrize("group", ["whisperers", "moderators"])
def test_an_account_whose_whisper_could_become_public_says_nothing(stage, site, group):
    getattr(site, group).remove(BOTS["claude"])
    site.say(thread := site.thread(), MEMBER, "It began on Monday.")
    stage.answer(stage.start_run(thread, more=WHISPERED), "SECRET: agreed.")
    assert site.answers(thread) == []
    assert "may not whisper" in json.dumps(stage.hub.ledger("delivery."))


def test_a_mention_in_a_quote_or_in_code_wakes_nobody(stage, site):
    quote = '[quote="bob, post:1, topic:9"]\n[quote]\nolder\n[/quote]\n\n@codex do it\n\n[/quote]\n'
    site.say(site.thread(), MEMBER, f"{quote}I agree.")
    site.say(site.thread(), MEMBER, "[code]\n@codex = 1\n[/code]")
    site.say(site.thread(), MEMBER, f"{quote}@claude why is errors[code] empty?")
    run = stage.daemon.next_run()
    assert (run["agent"], len(stage.hub.ledger("wake."))) == ("claude", 1)
    assert run["messages"][0]["text"].endswith("why is errors[code] empty?")


@pytest.mark.parametrize("progress", ["final", "placeholder"])
def test_a_short_reply_is_posted(bare, site, progress):
    stage, thread = bare.put(progress=progress), site.thread()
    for _ in range(2):
        run = stage.start_run(thread)
        stage.hub.drained()
        stage.answer(run, "Done.")
    assert site.answers(thread) == ["Done.", "Done."]
    assert "Done." in [it["text"] for it in stage.start_run(thread, agent="codex")["material"]]


def test_a_retried_webhook_with_a_new_id_wakes_once(stage, site):
    # No poll brings a private message, so only the webhook can have woken it.
    comment = stage.ask(thread := site.thread(direct=BOTS["claude"]))
    stage.answer(stage.daemon.next_run(), "Done.")
    assert site.announce(comment).is_success
    assert (site.answers(thread), len(stage.hub.ledger("wake."))) == (["Done."], 1)


def test_the_poll_finds_a_category_by_its_slug_through_several_pages(bare, site):
    stage = bare.put({"channels": ["dev"]})
    stage.hub.kill()
    site.add(site.thread(channel="other"), MEMBER, "@claude elsewhere")
    site.add(thread := site.thread(), MEMBER, "@claude unheard")
    for number in range(120):
        site.add(thread, MEMBER, f"chatter {number}")
    stage.hub.start()
    assert stage.daemon.connect().next_run()["messages"][0]["text"] == "@claude unheard"
    assert len(stage.hub.ledger("wake.")) == 1


def test_a_post_that_was_edited_before_it_was_read_has_no_authority(stage, site):
    site.add(site.thread(), ADMIN, "@claude words that somebody else put here", edits=1)
    assert [it["kind"] for it in eventually(lambda: stage.hub.ledger("wake."))] == ["wake.refused"]
