import json
import queue

import pytest
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse

from harness import PATIENCE, eventually
from standins.base import ADMIN, BOTS, MEMBER
from standins.slack import OUTSIDER, ts_of

APP = BOTS["claude"]
SECRET = f"secret-of-{APP}"


@pytest.fixture
def kind():
    return "slack"


@pytest.fixture
def client(site, monkeypatch):
    # It would take a proxy from the environment.
    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    return WebClient(site.token_of(APP), base_url=f"{site.url}/api/", timeout=PATIENCE)


@pytest.fixture
def sockets(bare, site):
    """The stage, in Socket Mode."""
    site.in_socket_mode = True
    return bare.put()


def texts(run):
    return [it["text"] for it in run["messages"]]


def test_the_official_client_works_against_the_stand_in(site, client):
    root = site.add(thread := site.thread(), ADMIN, "Hello.")
    channel, ts = site.channel_id("dev"), ts_of(root)
    metadata = {"event_type": "note", "event_payload": {"n": 1}}
    draft = client.chat_postMessage(channel=channel, thread_ts=ts, markdown_text="Draft.", metadata=metadata)
    client.chat_update(channel=channel, ts=draft["ts"], markdown_text="Final.")
    for name in ("eyes", "x"):
        client.reactions_add(channel=channel, timestamp=ts, name=name)
    client.reactions_remove(channel=channel, timestamp=ts, name="x")
    client.files_upload_v2(channel=channel, thread_ts=ts, filename="a.log", content=b"boom")

    pages = client.conversations_replies(channel=channel, ts=ts, limit=1, include_all_metadata=True)
    first, second, _ = [message for page in pages for message in page["messages"]]
    assert (second["text"], second["metadata"], second["user"]) == ("Final.", metadata, client.auth_test()["user_id"])
    assert client.users_info(user=first["user"])["user"]["is_admin"]
    assert client.conversations_info(channel=channel)["channel"]["name"] == "dev"
    assert (root.reactions, thread.comments[-1].files) == ({"eyes"}, {"a.log": b"boom"})

    headers, body = site.signed({"text": "你好"}, SECRET)
    assert SignatureVerifier(SECRET).is_valid_request(body, headers)
    site.revoked.add(APP)
    with pytest.raises(SlackApiError, match="token_revoked"):
        client.auth_test()


def test_the_official_socket_client_works_against_the_stand_in(site, client):
    site.in_socket_mode, requests = True, queue.Queue()
    socket = SocketModeClient(f"xapp-{APP}", web_client=client, auto_reconnect_enabled=False)
    socket.socket_mode_request_listeners.append(lambda _, request: requests.put(request))
    try:
        socket.connect()
        eventually(lambda: site.sockets)
        site.say(site.thread(direct=APP), MEMBER, "Hello.")
        request = requests.get(timeout=PATIENCE)
        assert (request.type, request.payload["event"]["text"]) == ("events_api", "Hello.")
        socket.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        eventually(lambda: not site.unacknowledged)
    finally:
        socket.close()


@pytest.mark.parametrize("first", ["message", "app_mention"])
def test_the_message_and_the_mention_make_one_run_in_either_order(stage, site, first):
    comment = site.add(site.thread(), MEMBER, f"{site.mention('claude')} look")
    earlier, later = sorted(site.events_of(comment, APP), key=lambda it: it["type"] != first)
    site.send_event(APP, earlier)
    assert texts(stage.daemon.next_run()) == ["@claude look"]
    site.send_event(APP, later)
    assert (len(stage.hub.runs()), len(stage.hub.ledger("wake."))) == (1, 1)


def test_the_challenge_is_answered_only_if_its_signature_is_fresh(stage, site):
    challenge = {"type": "url_verification", "token": "old", "challenge": "3eZbrw1a"}
    assert site.send_hook(*site.signed(challenge, SECRET)).json() == {"challenge": "3eZbrw1a"}
    for secret, ahead in [("another secret", 0), (SECRET, -310), (SECRET, 3600)]:
        assert site.send_hook(*site.signed(challenge, secret, ahead)).status_code == 401


def test_an_admin_of_another_workspace_has_no_role(stage, site):
    stage.ask(site.thread(), author=OUTSIDER)
    stage.ask(site.thread(), author=ADMIN)
    wakes = [(it["kind"], it["author"].get("role")) for it in stage.hub.ledger("wake.")]
    assert wakes == [("wake.refused", None), ("wake.queued", "admin")]


def test_a_mention_in_code_or_a_quote_wakes_nobody_and_one_after_them_does(stage, site):
    mention = site.mention("claude")
    for text in [f"`{mention} no`", f"see ```{mention} no```", f"```one\n\n{mention} no```", f"&gt; {mention} no"]:
        site.say(site.thread(), MEMBER, text)
    assert stage.hub.runs() == []
    for text in [f"```code``` {mention} yes", f"&gt; a quote\n{mention} yes"]:
        site.say(site.thread(), MEMBER, text)
    assert len(stage.hub.runs()) == 2


def test_slacks_markup_becomes_markdown(stage, site):
    run = stage.start_run(site.thread(), words="is a &lt; b &amp;&amp; c in <https://example.com|the log>, <#C1|dev>?")
    assert texts(run) == ["@claude is a < b && c in [the log](https://example.com), dev?"]


def test_an_edit_rewords_a_waiting_run_and_a_deletion_withdraws_it(stage, site):
    stage.daemon.close()
    eventually(lambda: not stage.hub.call("GET", "/daemons/laptop")["online"])
    edited, deleted = stage.ask(site.thread(), "typo"), stage.ask(site.thread())
    edited.text, edited.edits = f"{site.mention('claude')} fixed", 1
    site.announce_change(edited, "message_changed")
    site.announce_change(deleted, "message_deleted")
    assert sorted(it["state"] for it in stage.hub.runs()) == ["cancelled", "queued"]
    assert texts(stage.daemon.connect().next_run()) == ["@claude fixed"]


def test_a_retry_finds_its_reply_on_a_later_page(stage, site):
    run = stage.start_run(thread := site.thread())
    for number in range(40):
        site.add(thread, MEMBER, f"chatter {number}")
    site.write_faults = ["lose"]
    stage.answer(run, "Fixed.")
    assert (site.answers(thread), site.write_faults) == (["Fixed."], [])


def test_an_envelope_is_acknowledged_only_after_its_commit(sockets, site):
    # Without its author's role the event cannot be committed. The second failure is of a resent envelope.
    site.broken.add("users.info")
    site.say(thread := site.thread(direct=APP), MEMBER, "look")
    eventually(lambda: site.failures >= 2)
    assert (len(site.unacknowledged), sockets.hub.runs()) == (1, [])

    site.broken.clear()
    eventually(lambda: not site.unacknowledged)
    sockets.hub.kill()
    sockets.hub.start()
    sockets.answer(sockets.daemon.connect().next_run(), "Fixed.")
    assert site.answers(thread) == ["Fixed."]


def test_a_socket_is_replaced_when_slack_asks(sockets, site):
    old = set(site.sockets)
    for socket in old:
        site.wait_for(site.push(socket, {"type": "disconnect", "reason": "refresh_requested"}))
    eventually(lambda: not old & set(site.sockets) and site.is_heard())
    assert texts(sockets.start_run(site.thread(), words="look")) == ["@claude look"]


def test_a_silently_dead_socket_is_replaced(bare, site):
    site.in_socket_mode = True
    stage = bare.put({"poll_secs": 1})
    for socket in list(site.sockets):
        socket.is_dead = True
    assert texts(stage.start_run(site.thread(), words="unheard")) == ["@claude unheard"]


def test_the_manifest_names_the_hook_or_asks_for_a_socket(stage, site):
    command = ["platform", "manifest", "chat", "--agent", "claude"]
    hooked, socketed = (json.loads(stage.hub.run_cli(*command, *more)) for more in ([], ["--socket"]))
    ways = [
        (it["settings"]["socket_mode_enabled"], it["settings"]["event_subscriptions"].get("request_url"))
        for it in (hooked, socketed)
    ]
    assert ways == [(False, site.hook_url), (True, None)]
    assert hooked["features"]["bot_user"]["display_name"] == "claude"

    # Slack refuses a manifest that has an event without its scope.
    needs = {"app_mention": "app_mentions:read"}
    needs |= {f"message.{it}": f"{it}:history" for it in ("channels", "groups", "im", "mpim")}
    assert set(hooked["settings"]["event_subscriptions"]["bot_events"]) == needs.keys()
    assert set(needs.values()) <= set(hooked["oauth_config"]["scopes"]["bot"])
