"""Slack's Web API, Events API and Socket Mode, for one workspace with an app for each agent."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import WSMsgType, web
from slack_sdk.signature import SignatureVerifier

from .base import ADMIN, BOTS, STRANGER, Base

TEAM = "THOME"
# An admin of another workspace, who shares a channel with this one.
OUTSIDER = "olga"


@dataclass(eq=False)
class Socket:
    account: str
    ws: web.WebSocketResponse
    # It stays open, and neither sends nor answers.
    is_dead: bool = False


class Refusal(Exception):
    """Slack's code for it, which comes with HTTP 200."""


def user_id(name):
    return "U" + name.upper().replace("-", "")


def ts_of(comment):
    return f"1800000000.{comment.number:06}"


def ok(**fields):
    return web.json_response({"ok": True, **fields})


class StandIn(Base):
    kind, longest = "slack", 12_000
    features = frozenset({"webhooks", "history", "edits", "direct", "files-in", "files-out"})
    reactions = ({"eyes", "hourglass_flowing_sand"}, {"eyes", "white_check_mark"}, {"eyes", "x"})
    broadcasts = ("<!channel>", "<!here|here>", "<!everyone>", "<!subteam^S1>", "@channel", "@here")

    def __init__(self):
        super().__init__()
        self.in_socket_mode, self.sockets, self.uploads = False, [], {}
        # Socket Mode's envelopes by id, each with its app, until they are acknowledged.
        self.unacknowledged = {}
        # Methods that fail for now, and how often they have.
        self.broken, self.failures = set(), 0

    def connector(self):
        def account(name):
            if self.in_socket_mode:
                return {"token": self.token_of(name), "socket_token": f"xapp-{name}"}
            return {"token": self.token_of(name), "webhook_secret": f"secret-of-{name}"}

        return {"kind": self.kind, "api_url": self.url, "accounts": {agent: account(it) for agent, it in BOTS.items()}}

    def is_heard(self):
        return not self.in_socket_mode or {it.account for it in self.sockets if not it.is_dead} == set(BOTS.values())

    def mention(self, agent):
        return f"<@{user_id(BOTS[agent])}>"

    def channel_id(self, name):
        return f"C{name.upper()}"

    def channel_of(self, thread):
        return f"D{user_id(thread.direct)}" if thread.direct else self.channel_id(thread.channel)

    def message_of(self, comment):
        message = {"type": "message", "user": user_id(comment.author), "text": comment.text, "ts": ts_of(comment)}
        if comment is not (root := comment.thread.comments[0]):
            message["thread_ts"] = ts_of(root)
        if comment.author in BOTS.values():
            message["bot_id"] = f"B{user_id(comment.author)}"
        if comment.edits:
            message["edited"] = {"user": message["user"], "ts": f"1800000001.{comment.edits:06}"}
        for name, content in comment.files.items():
            url = f"{self.url}/files-pri/{comment.number}/{name}"
            file = {"name": name, "size": len(content), "mimetype": "application/octet-stream", "url_private": url}
            message.setdefault("files", []).append(file)
        return message | comment.more

    def events_of(self, comment, account):
        """What one app is sent: the `message`, and an `app_mention` even for a mention in code."""
        thread = comment.thread
        message = self.message_of(comment) | {"channel": self.channel_of(thread), "event_ts": ts_of(comment)}
        plain = message | {"channel_type": "im" if thread.direct else "channel"}
        if comment.files:
            plain["subtype"] = "file_share"
        if thread.direct:
            return [plain] if thread.direct == account else []
        return [plain, message | {"type": "app_mention"}] if f"<@{user_id(account)}>" in comment.text else [plain]

    def announce(self, comment):
        for account in BOTS.values():
            for event in self.events_of(comment, account):
                self.send_event(account, event)

    def announce_change(self, comment, subtype):
        """`message_changed` or `message_deleted`."""
        message = self.message_of(comment)
        event = {"type": "message", "subtype": subtype, "hidden": True, "previous_message": message}
        event |= {"channel": self.channel_of(comment.thread), "ts": f"1800000002.{next(self.numbers):06}"}
        event |= {"message": message} if subtype == "message_changed" else {"deleted_ts": message["ts"]}
        for account in BOTS.values():
            self.send_event(account, event)

    def payload_of(self, account, event):
        about = {"team_id": TEAM, "api_app_id": f"A{user_id(account)}", "event_time": int(time.time())}
        return {"type": "event_callback", "event_id": f"Ev{next(self.numbers)}", "event": event, **about}

    def signed(self, payload, secret, ahead=0):
        """Headers and body, signed by Slack's own code."""
        body, at = json.dumps(payload, ensure_ascii=False).encode(), str(int(time.time()) + ahead)
        signature = SignatureVerifier(secret).generate_signature(timestamp=at, body=body)
        headers = {"content-type": "application/json", "x-slack-request-timestamp": at, "x-slack-signature": signature}
        return headers, body

    def send_event(self, account, event):
        if account in self.revoked:
            return
        payload = self.payload_of(account, event)
        if self.in_socket_mode:
            self.wait_for(self.send_envelope(account, payload))
        elif self.hook_url:
            self.send_hook(*self.signed(payload, f"secret-of-{account}"))

    def forged_hooks(self, comment):
        account = BOTS["claude"]
        payload, secret = self.payload_of(account, self.events_of(comment, account)[0]), f"secret-of-{account}"
        headers, body = self.signed(payload, secret)
        later = str(int(headers["x-slack-request-timestamp"]) + 1)
        return [
            ({}, body),
            (headers, body + b" "),
            (headers | {"x-slack-request-timestamp": later}, body),
            self.signed(payload, "another secret"),
        ]

    async def send_envelope(self, account, payload):
        frame = {"type": "events_api", "envelope_id": f"e{next(self.numbers)}", "payload": payload}
        self.unacknowledged[frame["envelope_id"]] = (account, frame)
        # Of an app's sockets, only one is sent each.
        for socket in [it for it in self.sockets if it.account == account][-1:]:
            await self.push(socket, frame)

    async def push(self, socket, frame):
        if not socket.is_dead:
            with suppress(ConnectionError):
                await socket.ws.send_json(frame)

    async def link(self, request):
        await (ws := web.WebSocketResponse(autoping=False)).prepare(request)
        socket = Socket(request.query["ticket"], ws)
        await self.push(socket, {"type": "hello", "num_connections": 1})
        self.sockets.append(socket)
        try:
            # Slack retries on a timer. This does when the app is back.
            for account, frame in list(self.unacknowledged.values()):
                if account == socket.account:
                    await self.push(socket, frame | {"retry_attempt": 1, "retry_reason": "timeout"})
            async for message in ws:
                if message.type == WSMsgType.PING and not socket.is_dead:
                    await ws.pong(message.data)
                elif message.type == WSMsgType.TEXT:
                    self.unacknowledged.pop(message.json()["envelope_id"], None)
        finally:
            self.sockets.remove(socket)
        return ws

    def caller(self, request, token_of):
        for name in BOTS.values():
            if request.headers.get("authorization") == f"Bearer {token_of(name)}":
                if name in self.revoked:
                    raise Refusal("token_revoked")
                return name
        raise Refusal("invalid_auth")

    def find(self, me, channel, ts):
        for it in self.comments():
            if (self.channel_of(it.thread), ts_of(it)) == (channel, ts) and it.thread.direct in (None, me):
                return it
        raise Refusal("message_not_found")

    def thread_for(self, me, channel, root):
        return self.find(me, channel, root).thread if root else self.thread(channel=channel[1:].lower())

    def content_of(self, given):
        """A message's text, and its other fields."""
        if "markdown_text" in given and {"text", "blocks"} & given.keys():
            raise Refusal("markdown_text_conflict")
        if not (text := given.get("markdown_text") or given.get("text")):
            raise Refusal("no_text")
        if len(text) > self.longest:
            raise Refusal("msg_too_long")
        metadata = given.get("metadata")
        return text, {"metadata": json.loads(metadata) if isinstance(metadata, str) else metadata} if metadata else {}

    def routes(self):
        return [
            web.route("*", "/api/{method}", self.call),
            web.get("/link", self.link),
            web.post("/upload/{file}", self.upload),
            web.get("/files-pri/{comment}/{name}", self.download),
        ]

    async def call(self, request):
        """Each method is one below, with `api_` before its name."""
        method, is_json = request.match_info["method"], request.content_type == "application/json"
        given = {**request.query, **(await request.json() if is_json and request.body_exists else await request.post())}
        try:
            if method in self.broken:
                self.failures += 1
                raise Refusal("internal_error")
            if method == "apps.connections.open":
                return ok(url=f"ws{self.url[4:]}/link?ticket={self.caller(request, 'xapp-{}'.format)}")
            if not (handler := getattr(self, "api_" + method.replace(".", "_"), None)):
                raise Refusal("unknown_method")
            return await handler(request, self.caller(request, self.token_of), given)
        except Refusal as refusal:
            return web.json_response({"ok": False, "error": str(refusal)})

    async def api_auth_test(self, _, me, given):
        return ok(user=me, user_id=user_id(me), bot_id=f"B{user_id(me)}", team_id=TEAM)

    async def api_users_info(self, _, me, given):
        name = given["user"][1:].lower()
        user = {"id": given["user"], "name": name, "team_id": "TOTHER" if name == OUTSIDER else TEAM}
        user |= {"is_admin": name in (ADMIN, OUTSIDER), "is_owner": False, "is_restricted": name == STRANGER}
        return ok(user=user | {"is_bot": given["user"] in map(user_id, BOTS.values())})

    async def api_conversations_info(self, _, me, given):
        channel = given["channel"]
        about = {"is_im": True} if channel[0] == "D" else {"name": channel[1:].lower(), "is_private": False}
        return ok(channel={"id": channel, **about})

    async def api_conversations_replies(self, _, me, given):
        messages = [self.message_of(it) for it in self.find(me, given["channel"], given["ts"]).thread.comments]
        for message in messages:
            if "metadata" in message and given.get("include_all_metadata") not in ("true", "1"):
                message["metadata"] = {"event_type": message["metadata"]["event_type"]}
        # A page may be shorter than its limit.
        start = int(given.get("cursor", 0))
        end = start + min(15, int(given.get("limit", 1000)))
        cursor = str(end) if end < len(messages) else ""
        return ok(messages=messages[start:end], has_more=bool(cursor), response_metadata={"next_cursor": cursor})

    async def api_chat_postMessage(self, request, me, given):
        text, more = self.content_of(given)

        def store():
            made = self.add(self.thread_for(me, given["channel"], given.get("thread_ts")), me, text, more=more)
            return ok(channel=given["channel"], ts=ts_of(made), message=self.message_of(made))

        return await self.create(request, store)

    async def api_chat_update(self, _, me, given):
        comment, (text, more) = self.find(me, given["channel"], given["ts"]), self.content_of(given)
        if comment.author != me:
            raise Refusal("cant_update_message")
        if len(text) > 4000:
            raise Refusal("msg_too_long")
        comment.text, comment.more, comment.edits = text, comment.more | more, comment.edits + 1
        self.loop.run_in_executor(None, self.announce_change, comment, "message_changed")
        return ok(channel=given["channel"], ts=given["ts"], text=text)

    async def api_reactions_add(self, _, me, given):
        reactions = self.find(me, given["channel"], given["timestamp"]).reactions
        if given["name"] in reactions:
            raise Refusal("already_reacted")
        reactions.add(given["name"])
        return ok()

    async def api_reactions_remove(self, _, me, given):
        reactions = self.find(me, given["channel"], given["timestamp"]).reactions
        if given["name"] not in reactions:
            raise Refusal("no_reaction")
        reactions.remove(given["name"])
        return ok()

    async def api_files_getUploadURLExternal(self, _, me, given):
        self.uploads[file := f"F{next(self.numbers)}"] = [given["filename"], None]
        return ok(file_id=file, upload_url=f"{self.url}/upload/{file}")

    async def upload(self, request):
        self.uploads[request.match_info["file"]][1] = await request.read()
        return web.Response(text="OK")

    async def api_files_completeUploadExternal(self, request, me, given):
        listed = json.loads(given["files"])

        def store():
            files = dict(self.uploads.pop(it["id"]) for it in listed)
            self.add(self.thread_for(me, given["channel_id"], given.get("thread_ts")), me, "", files=files)
            return ok(files=listed)

        return await self.create(request, store)

    async def download(self, request):
        try:
            self.caller(request, self.token_of)
        except Refusal:
            return web.Response(text="Sign in", content_type="text/html")
        comment = next(it for it in self.comments() if str(it.number) == request.match_info["comment"])
        return web.Response(body=comment.files[request.match_info["name"]])
