import itertools
import json
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from .base import ADMIN, BOTS, STRANGER, Base


@dataclass(eq=False)
class Socket:
    account: str
    ws: web.WebSocketResponse
    seq: itertools.count = field(default_factory=itertools.count)
    # It stays open, and neither sends nor answers.
    is_dead: bool = False


def answer(value, status=200):
    """With no charset, or the official client would not parse it."""
    return web.Response(body=json.dumps(value).encode(), status=status, content_type="application/json")


def refusal(kind, code):
    return kind(text=json.dumps({"id": code}), content_type="application/json")


class StandIn(Base):
    kind, longest = "mattermost", 4000
    features = frozenset({"catch-up", "history", "edits", "direct", "files-in", "files-out"})
    reactions = ({"eyes", "hourglass_flowing_sand"}, {"eyes", "white_check_mark"}, {"eyes", "x"})

    def __init__(self):
        super().__init__()
        self.sockets, self.uploads, self.opened = [], {}, 0

    def connector(self):
        accounts = {agent: {"token": self.token_of(name)} for agent, name in BOTS.items()}
        return {"kind": self.kind, "api_url": self.url, "accounts": accounts}

    def is_heard(self):
        return {it.account for it in self.sockets if not it.is_dead} == set(BOTS.values())

    def channel_of(self, thread):
        name = f"direct-{thread.direct}" if thread.direct else thread.channel
        kind = "D" if thread.direct else "P" if name == "secret" else "O"
        return {"id": f"id-{name}", "name": name, "type": kind}

    def post_of(self, comment):
        root, at = comment.thread.comments[0], int(comment.at * 1000)
        files = [
            {"id": f"{comment.number}-{name}", "name": name, "size": len(it)} for name, it in comment.files.items()
        ]
        return {
            "id": f"p{comment.number}",
            "root_id": "" if comment is root else f"p{root.number}",
            "channel_id": self.channel_of(comment.thread)["id"],
            "user_id": f"id-{comment.author}",
            "message": comment.text,
            "type": "",
            "props": comment.more | ({"from_bot": "true"} if comment.author in BOTS.values() else {}),
            "create_at": at,
            "edit_at": at + comment.edits if comment.edits else 0,
            "delete_at": 0,
            "metadata": {"files": files},
        }

    def announce(self, comment, event="posted"):
        channel = self.channel_of(comment.thread)
        data = {
            "post": json.dumps(self.post_of(comment)),
            "channel_type": channel["type"],
            "channel_name": channel["name"],
        }
        for socket in list(self.sockets):
            if comment.thread.direct in (None, socket.account):
                self.wait_for(self.push(socket, event, data))

    async def push(self, socket, event, data):
        if not socket.is_dead and not socket.ws.closed:
            with suppress(ConnectionError):
                await socket.ws.send_json({"event": event, "data": data, "broadcast": {}, "seq": next(socket.seq)})

    def caller(self, request, token=None):
        token = token or request.headers.get("authorization", "").partition(" ")[2]
        for name in set(BOTS.values()) - self.revoked:
            if token == self.token_of(name):
                return name
        raise refusal(web.HTTPUnauthorized, "api.context.session_expired.app_error")

    def find(self, request, post_id=None):
        self.caller(request)
        for comment in self.comments():
            if f"p{comment.number}" == (post_id or request.match_info["post"]):
                return comment
        raise refusal(web.HTTPNotFound, "app.post.get.app_error")

    def post_list(self, comments):
        posts = [self.post_of(it) for it in comments]
        return answer({"order": [it["id"] for it in posts], "posts": {it["id"]: it for it in posts}})

    def routes(self):
        routes, api = web.RouteTableDef(), "/api/v4"

        @routes.get(api + "/websocket")
        async def websocket(request):
            account = self.caller(request) if "authorization" in request.headers else None
            await (ws := web.WebSocketResponse(autoping=False)).prepare(request)
            account = account or self.caller(request, (await ws.receive_json())["data"]["token"])
            await self.push(socket := Socket(account, ws), "hello", {"connection_id": "c", "server_version": "11"})
            self.sockets.append(socket)
            self.opened += 1
            try:
                async for message in ws:
                    if message.type == WSMsgType.PING and not socket.is_dead:
                        await ws.pong(message.data)
            finally:
                self.sockets.remove(socket)
            return ws

        @routes.get(api + "/users/me/channels")
        async def channels(request):
            me, latest = self.caller(request), {}
            for it in self.comments():
                if it.thread.direct in (None, me):
                    channel = self.channel_of(it.thread)
                    latest[channel["id"]] = channel | {"last_post_at": int(it.at * 1000)}
            return answer(list(latest.values()))

        @routes.get(api + "/users/{user}")
        async def user(request):
            me, wanted = self.caller(request), request.match_info["user"]
            name = me if wanted == "me" else wanted.removeprefix("id-")
            roles = {ADMIN: "system_user system_admin", STRANGER: "system_guest"}.get(name, "system_user")
            return answer({"id": f"id-{name}", "username": name, "roles": roles, "is_bot": name in BOTS.values()})

        @routes.get(api + "/config/client")
        async def config(_):
            return answer({"MaxPostSize": str(self.longest)})

        @routes.get(api + "/channels/{channel}/posts")
        async def channel_posts(request):
            self.caller(request)
            posts = [it for it in self.comments() if self.channel_of(it.thread)["id"] == request.match_info["channel"]]
            page, size = int(request.query.get("page", 0)), min(200, int(request.query.get("per_page", 60)))
            return self.post_list(posts[::-1][page * size :][:size])

        @routes.get(api + "/posts/{post}/thread")
        async def thread(request):
            return self.post_list(self.find(request).thread.comments)

        @routes.post(api + "/posts")
        async def create(request):
            me, post = self.caller(request), await request.json()
            root = self.find(request, post["root_id"]) if post.get("root_id") else None
            if root and root is not root.thread.comments[0]:
                raise refusal(web.HTTPBadRequest, "api.post.create_post.root_id.app_error")
            if len(post["message"]) > self.longest:
                raise refusal(web.HTTPBadRequest, "model.post.is_valid.message_length.app_error")

            # It forgets `pending_post_id` at once, as a server does after 30 seconds.
            def store():
                thread = root.thread if root else self.thread(channel=post["channel_id"].removeprefix("id-"))
                files = dict(self.uploads[it] for it in post.get("file_ids", []))
                made = self.add(thread, me, post["message"], files=files, more=post.get("props", {}))
                return answer(self.post_of(made), status=201)

            return await self.create(request, store)

        @routes.put(api + "/posts/{post}/patch")
        async def patch(request):
            comment = self.find(request)
            comment.text, comment.edits = (await request.json())["message"], comment.edits + 1
            self.loop.run_in_executor(None, self.announce, comment, "post_edited")
            return answer(self.post_of(comment))

        @routes.post(api + "/reactions")
        async def react(request):
            reaction = await request.json()
            self.find(request, reaction["post_id"]).reactions.add(reaction["emoji_name"])
            return answer(reaction)

        @routes.delete(api + "/users/{user}/posts/{post}/reactions/{emoji}")
        async def take_back(request):
            self.find(request).reactions.discard(request.match_info["emoji"])
            return answer({"status": "OK"})

        @routes.post(api + "/files")
        async def upload(request):
            self.caller(request)
            file, file_id = (await request.post())["files"], f"f{next(self.numbers)}"
            self.uploads[file_id] = (file.filename, file.file.read())
            return answer({"file_infos": [{"id": file_id}]}, status=201)

        @routes.get(api + "/files/{file}")
        async def download(request):
            number, _, name = request.match_info["file"].partition("-")
            return web.Response(body=self.find(request, f"p{number}").files[name])

        return routes
