import base64
import io
import json

import pytest

from standins.base import ADMIN, BOTS, MEMBER, STRANGER
from standins.feishu import encrypted, open_id

APP = BOTS["claude"]


@pytest.fixture
def kind():
    return "feishu"


def words_of(run):
    return run["messages"][0]["text"]


def test_the_official_sdk_takes_the_stand_ins_webhooks_and_works_against_it(site, monkeypatch):
    # Importing it takes seconds.
    import lark_oapi as lark
    from lark_oapi.api.im import v1 as im

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    heard, root = [], site.add(thread := site.thread(), MEMBER, f"@{APP} 你好", files={"a.log": b"boom"})
    handler = lark.EventDispatcherHandler.builder(site.key_of(APP), "verification-token")
    handler = handler.register_p2_im_message_receive_v1(heard.append).build()

    def dispatch(headers, body):
        request = lark.RawRequest()
        request.uri, request.headers, request.body = "/", headers, body
        return handler.do(request)

    assert json.loads(dispatch(*site.challenge(site.key_of(APP))).content) == {"challenge": "1b6aef1a-401f"}
    assert dispatch(*site.hook_of(root, APP)).status_code == 200
    message = heard[0].event.message
    assert (message.message_id, message.mentions[0].id.open_id) == (f"om_{root.number}", open_id(APP, APP))
    # The last is only too old, and the SDK does not look at the time.
    assert [dispatch(*it).status_code for it in site.forged_hooks(root)] == [500] * 6 + [200]

    api = lark.Client.builder().app_id(f"cli_{APP}").app_secret(site.token_of(APP)).domain(site.url).build().im.v1

    def built(model, **fields):
        builder = model.builder()
        for field, value in fields.items():
            getattr(builder, field)(value)
        return builder.build()

    def call(method, model, **fields):
        response = method(built(model, **fields))
        assert response.success(), response.code
        return response

    def card(text):
        return json.dumps({"schema": "2.0", "body": {"elements": [{"tag": "markdown", "content": text}]}})

    def reply(kind, content):
        body = built(im.ReplyMessageRequestBody, msg_type=kind, content=content, reply_in_thread=True)
        return call(api.message.reply, im.ReplyMessageRequest, **at_root, request_body=body).data.message_id

    at_root = {"message_id": message.message_id}
    draft, body = reply("interactive", card("Draft.")), built(im.PatchMessageRequestBody, content=card("Final."))
    call(api.message.patch, im.PatchMessageRequest, message_id=draft, request_body=body)
    body = built(im.CreateMessageReactionRequestBody, reaction_type=built(im.Emoji, emoji_type="DONE"))
    call(api.message_reaction.create, im.CreateMessageReactionRequest, **at_root, request_body=body)
    wanted = {"file_key": "file_a.log", "type": "file"}
    file = call(api.message_resource.get, im.GetMessageResourceRequest, **at_root, **wanted).file
    body = built(im.CreateFileRequestBody, file_type="stream", file_name="b.log", file=io.BytesIO(file.read()))
    key = call(api.file.create, im.CreateFileRequest, request_body=body).data.file_key
    reply("file", json.dumps({"file_key": key}))
    topic = call(api.message.get, im.GetMessageRequest, **at_root).data.items[0].thread_id
    listed = call(api.message.list, im.ListMessageRequest, container_id_type="thread", container_id=topic).data.items
    assert [it.msg_type for it in listed] == ["post", "interactive", "file"]
    assert (site.answers(thread), root.reactions) == (["Final.", ""], {"DONE"})
    assert thread.comments[-1].files == {"b.log": b"boom"}


def test_each_apps_challenge_is_answered_and_all_that_is_not_one_is_refused_alike(stage, site):
    for app in BOTS.values():
        assert site.send_hook(*site.challenge(site.key_of(app))).json() == {"challenge": "1b6aef1a-401f"}

    good = base64.b64decode(json.loads(site.challenge(site.key_of(APP))[1])["encrypt"])
    bad_padding, bad_json = good[:-17] + bytes([good[-17] ^ 0x80]) + good[-16:], bytes([good[0] ^ 1]) + good[1:]
    bodies = [
        *({"encrypt": base64.b64encode(it).decode()} for it in (bad_padding, bad_json, good[:-1], good[:16], b"")),
        {"encrypt": "not base64"},
        {"type": "url_verification", "challenge": "in clear"},
    ]
    bodies = [json.dumps(it).encode() for it in bodies]
    bodies += [site.challenge("another key")[1], encrypted({"type": "event_callback"}, site.key_of(APP)), b"{"]
    answers = {(it.status_code, it.text) for it in (site.send_hook({}, body) for body in bodies)}
    assert [status for status, _ in answers] == [401]


def test_an_unsigned_message_is_refused_though_it_is_well_encrypted(stage, site):
    headers, body = site.hook_of(site.add(site.thread(), MEMBER, f"@{APP} hello"), APP)
    assert (site.send_hook({}, body).status_code, stage.hub.runs()) == (401, [])
    assert site.send_hook(headers, body).status_code == 200
    assert len(stage.hub.runs()) == 1


def test_the_tenth_mention_is_not_the_first(stage, site):
    people = " ".join(f"@{{person {number}}}" for number in range(2, 10))
    site.say(site.thread(), MEMBER, f"@{{person 1}} {people} @codex look")
    run = stage.daemon.next_run()
    assert run["agent"] == "codex"
    assert words_of(run).replace("\u200b", "") == " ".join(f"@person {it}" for it in range(1, 10)) + " @codex look"


def test_a_person_with_an_agents_name_is_not_it_and_a_mention_may_touch_a_word(stage, site):
    site.say(site.thread(), MEMBER, "@{Claude Monet} @{claude} lunch?")
    site.say(site.thread(), MEMBER, f"hi@{APP}look")
    assert (words_of(stage.daemon.next_run()), len(stage.hub.runs())) == ("hi @claude look", 1)


def test_rich_text_keeps_its_links_code_and_images(stage, site):
    lines = [
        [{"tag": "at", "user_id": "@_user_1", "user_name": APP}, {"tag": "text", "text": "2 fail:", "style": []}],
        [{"tag": "a", "text": "log", "href": "https://ci.example.com/9"}],
        [{"tag": "code_block", "language": "SHELL", "text": "ask @codex\n"}],
        [{"tag": "img", "image_key": "img_shot", "width": 1, "height": 1}],
    ]
    more = {"type": "post", "content": {"title": "退款", "content": lines}, "mentions": {"@_user_1": APP}}
    site.say(site.thread(), MEMBER, "", more=more, files={"shot": b"\x89PNG"})
    run = stage.daemon.next_run()
    expected = "退款\n@claude 2 fail:\n[log](https://ci.example.com/9)\n\n```\nask @codex\n```"
    assert (words_of(run).strip(), len(stage.hub.runs())) == (expected, 1)
    assert [it["data"] for it in run["messages"][0]["attachments"]] == ["iVBORw=="]


def test_a_file_alone_is_a_direct_message(stage, site):
    more = {"type": "file", "content": {"file_key": "file_a.log", "file_name": "a.log"}}
    site.say(site.thread(direct=APP), MEMBER, "", more=more, files={"a.log": b"boom"})
    files = stage.daemon.next_run()["messages"][0]["attachments"]
    assert [(it["name"], it["data"]) for it in files] == [("a.log", "Ym9vbQ==")]


def test_a_person_and_an_agent_are_the_same_through_either_app(bare, site):
    stage = bare.put({"users": [f"on_{ADMIN}"]})
    for app in BOTS.values():
        site.send_hook(*site.hook_of(site.add(site.thread(), MEMBER, f"@{APP} unlisted"), app))
        site.send_hook(*site.hook_of(site.add(site.thread(), ADMIN, f"@{APP} through {app}"), app))
        assert words_of(stage.daemon.next_run()) == f"@claude through {app}"
    assert [it["kind"] for it in stage.hub.ledger("wake.")] == ["wake.refused", "wake.queued"] * 2


def test_an_external_user_has_no_role_even_in_a_direct_message(stage, site):
    site.say(site.thread(direct=APP), STRANGER, "hello")
    stage.ask(site.thread(), author=STRANGER)
    stage.ask(site.thread())
    wakes = [(it["kind"], it["author"].get("role")) for it in stage.hub.ledger("wake.")]
    assert wakes == [("wake.refused", None), ("wake.refused", None), ("wake.queued", "member")]


def test_an_expired_tenant_token_is_replaced(stage, site):
    run = stage.start_run(thread := site.thread())
    stage.hub.drained()
    site.tenant_tokens.clear()
    stage.answer(run, "Done.")
    assert site.answers(thread) == ["Done."]


def test_a_direct_messages_history_never_reaches_a_group(stage, site):
    stage.hub.call("PUT", "/agents/claude", {"scope": "user"})
    site.say(site.thread(direct=APP), MEMBER, "my salary is wrong")
    stage.daemon.finish(stage.daemon.next_run(), "Noted.", resume="confided")
    in_group = stage.start_run(site.thread())
    assert (in_group["session"].get("resume"), "salary" in json.dumps(in_group)) == (None, False)
    stage.daemon.finish(in_group, "Done.", resume="shared")
    site.say(site.thread(direct=APP), MEMBER, "and again")
    assert stage.daemon.next_run()["session"]["resume"] == "confided"


def test_an_agent_reads_the_card_of_another(stage, site):
    stage.answer(stage.start_run(thread := site.thread()), "It is the **rounding**.")
    assert "It is the **rounding**." in [it["text"] for it in stage.start_run(thread, agent="codex")["material"]]


def test_what_no_card_can_hold_goes_as_text_that_pings_nobody(stage, site):
    stage.answer(stage.start_run(thread := site.thread()), '![a](https://example.com/a.png) <at user_id="all">')
    assert site.answers(thread) == ['![a](https://example.com/a.png) <\u200bat user_id="all">']


def test_a_reply_full_of_escapes_fits_in_its_cards(stage, site):
    stage.answer(stage.start_run(thread := site.thread()), text := '"\\' * 8000)
    assert "".join(site.answers(thread)) == text
    assert {it.more["type"] for it in thread.comments[1:]} == {"interactive"}
