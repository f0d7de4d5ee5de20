import base64
import hashlib
import json
import os
import re
import time
import uuid

from aiohttp import web
from Crypto.Cipher import AES
from Crypto.Util.Padding import pad

from .base import BOTS, STRANGER, Base

APPS = list(BOTS.values())
# The editor makes a mention of `@name`, and of `@{any name}`.
MENTION = re.compile(rf"@({'|'.join(APPS)})|@\{{(.+?)\}}")
EMOJI = {"OnIt", "DONE", "CrossMark", "Typing", "THUMBSUP"}
LARGEST_CARD = 30_000


def answer(**data):
    return web.json_response({"code": 0, "msg": "success", "data": data})


def refusal(code):
    return web.HTTPBadRequest(text=json.dumps({"code": code, "msg": "refused"}), content_type="application/json")


def open_id(name, app):
    """Each app sees other ones."""
    return "ou_" + hashlib.sha256(f"{app} {name}".encode()).hexdigest()[:32]


def ids(name, app):
    return {"open_id": open_id(name, app), "union_id": f"on_{name}", "user_id": None}


def tenant_of(name):
    return "another-company" if name == STRANGER else "our-company"


def encrypted(payload, key):
    iv, plain = os.urandom(16), json.dumps(payload, ensure_ascii=False).encode()
    sealed = AES.new(hashlib.sha256(key.encode()).digest(), AES.MODE_CBC, iv).encrypt(pad(plain, 16))
    return json.dumps({"encrypt": base64.b64encode(iv + sealed).decode()}).encode()


def signed(body, key, age=0):
    at, nonce = str(int(time.time()) - age), str(uuid.uuid4().int % 10**9)
    signature = hashlib.sha256(f"{at}{nonce}{key}".encode() + body).hexdigest()
    headers = {"X-Lark-Request-Timestamp": at, "X-Lark-Request-Nonce": nonce, "X-Lark-Signature": signature}
    return headers | {"Content-Type": "application/json"}, body


class StandIn(Base):
    """A comment's `more` may have the `type` and `content` of its message, and the `mentions` that those refer to."""

    kind, longest = "feishu", 30_000
    features = frozenset({"webhooks", "history", "edits", "direct", "files-in", "files-out"})
    reactions = ({"OnIt"}, {"OnIt", "DONE"}, {"OnIt", "CrossMark"})
    broadcasts = ("<at id=all></at>", '<at user_id="all"></at>')

    def __init__(self):
        super().__init__()
        self.tenant_tokens, self.uploads, self.sent = {}, {}, {}

    def key_of(self, app):
        return f"encrypt-key-of-{app}"

    def connector(self):
        accounts = {
            agent: {"id": f"cli_{app}", "token": self.token_of(app), "webhook_secret": self.key_of(app)}
            for agent, app in BOTS.items()
        }
        return {"kind": self.kind, "api_url": self.url, "accounts": accounts}

    def channel_id(self, name):
        return f"oc_{name}"

    def message_of(self, comment):
        """Its type, its content, the names that it mentions by key, and what events and the API both say of it."""
        mentions = dict(comment.more.get("mentions", {}))

        def key(found):
            mentions[key := f"@_user_{len(mentions) + 1}"] = found[1] or found[2]
            return key

        if "type" in comment.more:
            kind, content = comment.more["type"], comment.more["content"]
        elif comment.files:
            # Only rich text has both words and files.
            pieces = re.split(r"(@_user_\d+)", MENTION.sub(key, comment.text))
            words = [{"tag": "at", "user_id": it} if it in mentions else {"tag": "text", "text": it} for it in pieces]
            files = [[{"tag": "file", "file_key": f"file_{name}", "file_name": name}] for name in comment.files]
            kind, content = "post", {"title": "", "content": [words, *files]}
        else:
            kind, content = "text", {"text": MENTION.sub(key, comment.text)}
        thread, root = comment.thread, comment.thread.comments[0]
        common = {
            "message_id": f"om_{comment.number}",
            "chat_id": self.channel_id(f"direct-{thread.direct}" if thread.direct else thread.channel),
            "create_time": str(int(comment.at * 1000)),
        }
        if comment is not root:
            common |= {"root_id": f"om_{root.number}", "parent_id": f"om_{root.number}"}
        if len(thread.comments) > 1:
            common["thread_id"] = f"omt_{thread.number}"
        return kind, content, mentions, common

    def event_of(self, comment, app):
        kind, content, mentions, message = self.message_of(comment)
        message |= {
            "chat_type": "p2p" if comment.thread.direct else "group",
            "message_type": kind,
            "content": json.dumps(content, ensure_ascii=False),
        }
        for key, name in mentions.items():
            mention = {"key": key, "name": name, "id": ids(name, app), "tenant_key": tenant_of(name)}
            message.setdefault("mentions", []).append(mention | {"mentioned_type": "bot" if name in APPS else "user"})
        header = {
            "event_id": uuid.uuid4().hex,
            "event_type": "im.message.receive_v1",
            "create_time": message["create_time"],
            "token": "verification-token",
            "app_id": f"cli_{app}",
            "tenant_key": tenant_of(app),
        }
        sender = {
            "sender_id": ids(comment.author, app),
            "sender_type": "bot" if comment.author in APPS else "user",
            "tenant_key": tenant_of(comment.author),
        }
        return {"schema": "2.0", "header": header, "event": {"sender": sender, "message": message}}

    def hook_of(self, comment, app):
        return signed(encrypted(self.event_of(comment, app), self.key_of(app)), self.key_of(app))

    def challenge(self, key):
        """It has no signature."""
        payload = {"challenge": "1b6aef1a-401f", "token": "verification-token", "type": "url_verification"}
        return {"Content-Type": "application/json"}, encrypted(payload, key)

    def announce(self, comment):
        """As to apps that may read a whole group, and that hear other apps."""
        for app in APPS:
            if comment.thread.direct in (None, app) and comment.author != app:
                self.send_hook(*self.hook_of(comment, app))

    def forged_hooks(self, comment):
        event, key = self.event_of(comment, APPS[0]), self.key_of(APPS[0])
        headers, body = self.hook_of(comment, APPS[0])
        return [
            ({}, body),
            ({}, json.dumps(event).encode()),
            (headers, encrypted(event, key)),
            (headers | {"X-Lark-Request-Nonce": "another"}, body),
            signed(body, "another key"),
            signed(body, ""),
            signed(body, key, age=2 * 86_400),
        ]

    def item_of(self, comment, app, query):
        kind, content, mentions, item = self.message_of(comment)
        if kind == "interactive" and query.get("card_msg_content_type") != "user_card_content":
            content = {"title": None, "elements": [[{"tag": "text", "text": "请升级至最新版本客户端，以查看内容"}]]}
        sender = {"id": open_id(comment.author, app), "id_type": "open_id", "sender_type": "user"}
        if comment.author in APPS:
            sender = {"id": f"cli_{comment.author}", "id_type": "app_id", "sender_type": "app"}
        return item | {
            "msg_type": kind,
            "deleted": False,
            "sender": sender | {"tenant_key": tenant_of(comment.author)},
            "body": {"content": json.dumps(content)},
            "mentions": [{"key": key, "id": open_id(name, app), "name": name} for key, name in mentions.items()],
        }

    def caller(self, request):
        app = self.tenant_tokens.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if not app or app in self.revoked:
            raise refusal(99991663)
        return app

    def find(self, request):
        app = self.caller(request)
        for comment in self.comments():
            if f"om_{comment.number}" == request.match_info["message"] and comment.thread.direct in (None, app):
                return comment
        raise refusal(230002)

    def rate_limited(self):
        return web.json_response({"code": 99991400, "msg": "request trigger frequency limit"}, status=400)

    async def text_of_card(self, request):
        card = json.loads((await request.json())["content"])
        if len(await request.read()) > LARGEST_CARD:
            raise refusal(230025)
        text = "\n".join(it["content"] for it in card["body"]["elements"] if it["tag"] == "markdown")
        # An image must have been uploaded.
        if card["schema"] != "2.0" or re.search(r"!\[.*?\]\((?!img_)", text):
            raise refusal(230099)
        return text

    async def send(self, request, thread_for):
        app, message = self.caller(request), await request.json()
        kind, content, once = message["msg_type"], json.loads(message["content"]), message.get("uuid")
        if len(once or "") > 50:
            raise refusal(99992402)
        text = await self.text_of_card(request) if kind == "interactive" else content.get("text", "")
        files = dict([self.uploads[app, content["file_key"]]] if kind == "file" else [])

        def store():
            if not once or (app, once) not in self.sent:
                more = {"type": kind, "content": content}
                self.sent[app, once] = self.add(thread_for(message), app, text, files=files, more=more)
            return answer(**self.item_of(self.sent[app, once], app, {}))

        return await self.create(request, store)

    def routes(self):
        routes, messages = web.RouteTableDef(), "/open-apis/im/v1/messages"

        @routes.post("/open-apis/auth/v3/tenant_access_token/internal")
        async def grant(request):
            given = await request.json()
            app = given["app_id"].removeprefix("cli_")
            if app in self.revoked or given["app_secret"] != self.token_of(app):
                return web.json_response({"code": 10014, "msg": "app secret invalid"})
            self.tenant_tokens[token := f"t-{next(self.numbers)}"] = app
            return web.json_response({"code": 0, "msg": "ok", "tenant_access_token": token, "expire": 7200})

        @routes.get("/open-apis/bot/v3/info")
        async def bot(request):
            app = self.caller(request)
            me = {"activate_status": 2, "app_name": app, "open_id": open_id(app, app)}
            return web.json_response({"code": 0, "msg": "ok", "bot": me})

        @routes.post(messages)
        async def create(request):
            if request.query.get("receive_id_type") != "chat_id":
                raise refusal(99992402)
            return await self.send(request, lambda it: self.thread(channel=it["receive_id"].removeprefix("oc_")))

        @routes.post(messages + "/{message}/reply")
        async def reply(request):
            thread = self.find(request).thread
            return await self.send(request, lambda it: thread if it.get("reply_in_thread") else self.thread())

        @routes.get(messages + "/{message}")
        async def get(request):
            return answer(items=[self.item_of(self.find(request), self.caller(request), request.query)])

        @routes.get(messages)
        async def history(request):
            app, query = self.caller(request), request.query
            size, container = int(query.get("page_size", 20)), (query["container_id_type"], query["container_id"])
            if size > 50:
                raise refusal(99992402)
            found = [it for it in self.comments() if container == ("thread", f"omt_{it.thread.number}")]
            found = found[::-1] if query.get("sort_type") == "ByCreateTimeDesc" else found
            return answer(has_more=len(found) > size, items=[self.item_of(it, app, query) for it in found[:size]])

        @routes.patch(messages + "/{message}")
        async def update_card(request):
            comment = self.find(request)
            if (comment.author, comment.more.get("type")) != (self.caller(request), "interactive"):
                raise refusal(230001)
            comment.text, comment.edits = await self.text_of_card(request), comment.edits + 1
            comment.more["content"] = json.loads((await request.json())["content"])
            return answer()

        @routes.post(messages + "/{message}/reactions")
        async def react(request):
            comment, reaction = self.find(request), (await request.json())["reaction_type"]
            if reaction["emoji_type"] not in EMOJI:
                raise refusal(231001)
            comment.reactions.add(reaction["emoji_type"])
            return answer(reaction_id=f"r{next(self.numbers)}", reaction_type=reaction)

        @routes.get(messages + "/{message}/resources/{key}")
        async def download(request):
            kind, _, name = request.match_info["key"].partition("_")
            if request.query.get("type") != {"file": "file", "img": "image"}[kind]:
                raise refusal(234001)
            headers = {"content-disposition": f'attachment; filename="{name}"'}
            return web.Response(body=self.find(request).files[name], headers=headers)

        @routes.post("/open-apis/im/v1/files")
        async def upload(request):
            app, key = self.caller(request), f"file_{next(self.numbers)}"
            # The SDK gives the file's part no file name.
            form = {part.name: bytes(await part.read()) async for part in await request.multipart()}
            if form["file_type"].decode() not in {"opus", "mp4", "pdf", "doc", "xls", "ppt", "stream"}:
                raise refusal(234001)
            self.uploads[app, key] = (form["file_name"].decode(), form["file"])
            return answer(file_key=key)

        return routes
