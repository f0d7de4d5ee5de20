import json

import pytest
from aiohttp import web

from harness import eventually, node
from standins.base import ADMIN, BOTS, MEMBER, STRANGER
from standins.linear import failure


@pytest.fixture
def kind():
    return "linear"


def texts(run, part="messages"):
    return [it["text"] for it in run[part]]


def show_an_action(stage, run, session):
    """The hub drops those that come too soon after the last."""

    def is_shown():
        stage.daemon.act(run, type="activity", kind="action", text="cargo test")
        return "action" in session.kinds()

    eventually(is_shown)


def test_the_official_sdk_accepts_the_stand_in_and_our_queries(stage, site, tmp_path):
    source = site.add(thread := site.thread(), MEMBER, "@hermes-agent look")
    site.send(site.start_session(thread, "claude", MEMBER, source=source))
    site.write_faults = ["lose"]
    stage.answer(stage.daemon.next_run(), "Done.")
    stage.answer(stage.start_run(thread), "Again.")

    hooks = [
        {"body": body.decode(), "signature": headers["linear-signature"], "at": json.loads(body)["webhookTimestamp"]}
        for headers, body in map(site.signed, site.hooks)
    ]
    site.tokens["for-the-sdk"] = BOTS["claude"]
    given = {"url": site.url, "token": "for-the-sdk", "session": site.session(thread).id, "hooks": hooks}
    given |= {"secret": site.connector()["accounts"]["claude"]["webhook_secret"], "requests": site.requests}
    (file := tmp_path / "given.json").write_text(json.dumps(given))
    assert node("linear.js", file) == {
        "faults": [],
        "roots": ["agentActivity", "agentActivityCreate", "comment", "user", "viewer"],
        "actions": ["created", "prompted"],
        "me": BOTS["claude"],
        "created": True,
        "refusal": "AuthenticationError",
    }
    assert site.answers(thread) == ["Done.", "Again.", "From the SDK."]


def test_a_follow_up_needs_no_mention_and_has_its_own_authors_role(stage, site):
    first = stage.start_run(thread := site.thread())
    assert "a cent short" in "".join(texts(first, "material"))
    stage.daemon.finish(first, "Fixed.", resume="kept")
    site.send(site.prompt(site.session(thread), STRANGER, "delete it all"))
    site.send(site.prompt(site.session(thread), ADMIN, "add a test"))
    second = stage.daemon.next_run()
    assert (texts(second), second["session"]["resume"]) == (["add a test"], "kept")


def test_a_delegation_asks_for_the_issue_and_an_automations_has_no_role(stage, site):
    site.send(site.start_session(site.thread(), "claude", creator=None))
    site.send(site.start_session(site.thread(), "codex", MEMBER))
    run = stage.daemon.next_run()
    assert (run["agent"], texts(run)) == ("codex", ["This issue was delegated to you. Work on it."])
    assert "a cent short" in "".join(texts(run, "material"))
    assert [it["kind"] for it in stage.hub.ledger("wake.")] == ["wake.refused", "wake.queued"]


@pytest.mark.parametrize("author", [MEMBER, STRANGER])
def test_a_mention_in_a_reply_is_the_request_if_the_sessions_creator_wrote_it(stage, site, author):
    source = site.add(thread := site.thread(), author, "@hermes-agent only explain it")
    site.send(site.start_session(thread, "claude", MEMBER, source=source))
    [request] = texts(stage.daemon.next_run())
    assert ("only explain it" if author == MEMBER else "You were mentioned") in request


def test_a_run_shows_as_each_of_the_five_activities(stage, site):
    run = stage.start_run(thread := site.thread())
    session = site.session(thread)
    show_an_action(stage, run, session)
    stage.daemon.as_agent(run, "PUT", "/run/questions/q", {"kind": "approval", "text": "Push?", "timeout_secs": 900})
    stage.answer(run, "Fixed.")
    stage.daemon.finish(stage.start_run(thread), outcome="failed")
    stage.hub.drained()
    assert [it for it in session.kinds() if it != "action"] == [
        "thought",
        "elicitation",
        "response",
        "thought",
        "error",
    ]
    assert session.activities[1]["content"]["parameter"] == "cargo test"


def test_the_first_thought_needs_no_daemon(stage, site):
    stage.daemon.close()
    eventually(lambda: not stage.hub.call("GET", "/daemons/laptop")["online"])
    stage.ask(thread := site.thread())
    assert eventually(site.session(thread).kinds)[0] == "thought"
    assert [it["state"] for it in stage.hub.runs()] == ["queued"]


def test_no_thought_follows_the_response(stage, site):
    run = stage.start_run(thread := site.thread())
    stage.daemon.act(run, type="reply", text="Fixed.")
    stage.hub.drained()
    # Once a later run may show an activity, this one's would not be dropped for coming too soon.
    show_an_action(stage, stage.start_run(later := site.thread()), site.session(later))
    stage.daemon.act(run, type="activity", kind="thought", text="Tidying up")
    stage.answer(run, "Fixed.")
    assert site.session(thread).kinds() == ["thought", "response"]


def test_the_stop_signal_cancels_the_run_and_ends_with_a_response(stage, site):
    run = stage.start_run(thread := site.thread())
    session = site.session(thread)
    site.send(site.prompt(session, MEMBER, "Stop", signal="stop"))
    eventually(lambda: [it["state"] for it in stage.hub.runs()] == ["cancelled"])
    stage.hub.drained()
    assert (stage.hub.runs()[0]["id"], session.kinds()[-1]) == (run["run"], "response")


def test_an_expired_token_is_replaced_without_a_failed_delivery(stage, site):
    run = stage.start_run(thread := site.thread())
    stage.hub.drained()
    site.tokens.clear()
    stage.answer(run, "Fixed.")
    assert site.answers(thread) == ["Fixed."]
    assert {it["kind"] for it in stage.hub.ledger("delivery.")} == {"delivery.delivered"}


def test_an_access_token_can_take_the_place_of_the_client_secret(bare, site):
    site.tokens["made-elsewhere"] = BOTS["claude"]
    account = {"token": "made-elsewhere", "webhook_secret": site.connector()["accounts"]["claude"]["webhook_secret"]}
    stage = bare.put({"accounts": {"claude": account}})
    stage.answer(stage.start_run(thread := site.thread()), "Fixed.")
    assert (site.answers(thread), list(site.tokens)) == (["Fixed."], ["made-elsewhere"])


@pytest.mark.parametrize("is_error", [True, False])
def test_a_passing_failure_with_status_200_loses_no_response(stage, site, is_error):
    unsuccessful = web.json_response({"data": {"agentActivityCreate": {"success": False}}})
    site.failures = [failure(200, "lock timeout") if is_error else unsuccessful]
    stage.answer(stage.start_run(thread := site.thread()), "Fixed.")
    assert (site.answers(thread), site.failures) == (["Fixed."], [])


def test_another_organisations_event_is_ignored(stage, site):
    event = site.start_session(site.thread(), "claude", ADMIN)
    assert site.send(event | {"organizationId": "another"}).status_code == 200
    assert stage.hub.runs() == []
    assert site.send(event).status_code == 200
    assert len(stage.hub.runs()) == 1
