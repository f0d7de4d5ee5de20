"""Follows Discourse's posts controller, post serializers, length validator and query for the latest posts."""

import hashlib
import hmac
import json
import re
from datetime import UTC, datetime

from aiohttp import web

from .base import ADMIN, BOTS, MEMBER, STRANGER, Base

REGULAR, WHISPER = 1, 4
CATEGORIES = {"dev": 5, "other": 6}
USERS = {name: number for number, name in enumerate([ADMIN, MEMBER, STRANGER, *BOTS.values()], 1)}
SHORTEST, POSTS_IN_A_TOPIC_PAGE, LATEST_POSTS = 20, 20, 50
COMMENT = re.compile(r"<!--.*?-->")
UPLOAD = re.compile(r"\(upload://([\w.]+)\)")


def refusal(kind, error_type):
    """In German, since a forum's errors are in its own language."""
    body = {"errors": ["Das ist nicht erlaubt."], "error_type": error_type}
    return kind(text=json.dumps(body), content_type="application/json")


def is_whisper(comment):
    return comment.more.get("whisper", False)


class StandIn(Base):
    """A comment's `more` may have `whisper`, and a thread that is `direct` is a private message."""

    kind, longest = "discourse", 32_000
    features = frozenset({"webhooks", "catch-up", "history", "edits", "files-in", "files-out"})
    broadcasts = ("@here", "@staff", "@admins", "@moderators", "@trust_level_0")
    secret = "secret-of-the-webhook"

    def __init__(self):
        super().__init__()
        self.uploads = {}
        self.moderators = {MEMBER, *BOTS.values()}
        self.whisperers = {ADMIN, *self.moderators}

    def connector(self):
        accounts = {agent: {"id": name, "token": self.token_of(name)} for agent, name in BOTS.items()}
        hooks = {"webhook_secret": self.secret, "poll_secs": 1}
        return {"kind": self.kind, "api_url": self.url, "accounts": accounts, **hooks}

    def shown(self, comment):
        return re.sub(r"<div[^>]*></div>", "", COMMENT.sub("", comment.text)).strip()

    def upload(self, name, content):
        short = f"u{next(self.numbers)}.{name.rpartition('.')[2]}"
        self.uploads[short] = (name, content)
        return f"upload://{short}"

    def add(self, thread, author, text, files=None, **fields):
        """The editor writes a link to each file."""
        links = "".join(f"\n[{name}|attachment]({self.upload(name, it)})" for name, it in (files or {}).items())
        files = dict(self.uploads[short] for short in UPLOAD.findall(text + links))
        return super().add(thread, author, text + links, files=files, **fields)

    def user_of(self, name):
        admin, moderator = name == ADMIN, name in self.moderators
        return {"username": name, "admin": admin, "moderator": moderator, "staff": admin or moderator, "trust_level": 2}

    def post_of(self, comment, raw=True, title=False):
        thread = comment.thread
        post = self.user_of(comment.author) | {
            "id": comment.number,
            "user_id": USERS[comment.author],
            "topic_id": thread.number,
            "post_number": thread.comments.index(comment) + 1,
            "post_type": WHISPER if is_whisper(comment) else REGULAR,
            "created_at": datetime.fromtimestamp(comment.at, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "cooked": f"<p>{self.shown(comment)}</p>",
            "version": 1 + comment.edits,
            "hidden": False,
            "deleted_at": None,
        }
        titled = {"topic_title": "Refunds", "category_id": None if thread.direct else CATEGORIES[thread.channel]}
        return post | ({"raw": comment.text} if raw else {}) | (titled if title else {})

    def signature(self, body, secret):
        return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()

    def hook(self, comment, event="post_created"):
        """Each attempt has an id of its own."""
        thread, post = comment.thread, self.post_of(comment, title=True)
        post["topic_archetype"] = "private_message" if thread.direct else "regular"
        post |= {} if thread.direct else {"category_slug": thread.channel}
        body = json.dumps({"post": post}, ensure_ascii=False).encode()
        return {
            "content-type": "application/json",
            "x-discourse-instance": self.url,
            "x-discourse-event-id": str(next(self.numbers)),
            "x-discourse-event-type": "post",
            "x-discourse-event": event,
            "x-discourse-event-signature": self.signature(body, self.secret),
        }, body

    def announce(self, comment, event="post_created"):
        return self.hook_url and self.send_hook(*self.hook(comment, event))

    def forged_hooks(self, comment):
        (headers, body), name = self.hook(comment), "x-discourse-event-signature"
        return [
            (headers, body + b" "),
            (headers | {name: self.signature(body, "another")}, body),
            (headers | {name: self.signature(body, "")}, body),
            ({key: value for key, value in headers.items() if key != name}, body),
        ]

    def caller(self, request):
        name = request.headers.get("api-username")
        if name not in set(BOTS.values()) - self.revoked or request.headers.get("api-key") != self.token_of(name):
            raise refusal(web.HTTPForbidden, "invalid_access")
        return name

    def topic(self, me, number):
        for thread in self.threads:
            if thread.number == int(number):
                if thread.direct not in (None, me):
                    raise refusal(web.HTTPForbidden, "invalid_access")
                return thread
        raise refusal(web.HTTPNotFound, "not_found")

    def readable(self, request):
        me = self.caller(request)
        comments = self.topic(me, request.match_info["topic"]).comments
        return [it for it in comments if not is_whisper(it) or me in self.whisperers]

    def validate(self, raw, skip=False):
        """HTML comments do not count towards the least length."""
        if len(raw) > self.longest or (not skip and len(COMMENT.sub("", raw).strip()) < SHORTEST):
            raise refusal(web.HTTPUnprocessableEntity, "record_invalid")

    def routes(self):
        routes = web.RouteTableDef()

        @routes.get("/session/current.json")
        async def session(request):
            me = self.caller(request)
            user = self.user_of(me) | {"id": USERS[me], "whisperer": me in self.whisperers}
            return web.json_response({"current_user": user})

        @routes.get("/c/{id}/show.json")
        async def category(request):
            self.caller(request)
            number = int(request.match_info["id"])
            slug = next(slug for slug, it in CATEGORIES.items() if it == number)
            return web.json_response({"category": {"id": number, "slug": slug}})

        @routes.get("/posts.json")
        async def latest(request):
            self.caller(request)
            before = float(request.query.get("before") or "inf")
            posts = [it for it in self.comments() if it.number < before and not it.thread.direct and not is_whisper(it)]
            page = posts[::-1][:LATEST_POSTS]
            return web.json_response({"latest_posts": [self.post_of(it, title=True) for it in page]})

        @routes.get(r"/t/{topic:\d+}.json")
        async def topic(request):
            comments = self.readable(request)
            posts = [self.post_of(it, raw=False) for it in comments[:POSTS_IN_A_TOPIC_PAGE]]
            return web.json_response({"post_stream": {"posts": posts, "stream": [it.number for it in comments]}})

        @routes.get("/t/{topic}/posts.json")
        async def topic_posts(request):
            wanted, raw = request.query.getall("post_ids[]"), "include_raw" in request.query
            posts = [self.post_of(it, raw=raw) for it in self.readable(request) if str(it.number) in wanted]
            return web.json_response({"post_stream": {"posts": posts}})

        @routes.post("/posts.json")
        async def create(request):
            me, post = self.caller(request), await request.json()
            thread = self.topic(me, post["topic_id"])
            self.validate(post["raw"], skip=str(post.get("skip_validations")).lower() == "true")
            # The worst that a version does: it posts in public where a newer one refuses.
            more = {"whisper": post.get("whisper") == "true" and me in self.whisperers}
            return await self.create(
                request, lambda: web.json_response(self.post_of(self.add(thread, me, post["raw"], more=more)))
            )

        @routes.put(r"/posts/{post:\d+}.json")
        async def edit(request):
            self.caller(request)
            comment = next(it for it in self.comments() if it.number == int(request.match_info["post"]))
            self.validate(raw := (await request.json())["post"]["raw"])
            comment.text, comment.edits = raw, comment.edits + 1
            self.loop.run_in_executor(None, self.announce, comment, "post_edited")
            return web.json_response({"post": self.post_of(comment)})

        @routes.post("/uploads.json")
        async def upload(request):
            self.caller(request)
            form = await request.post()
            if not (form.get("upload_type") or form.get("type")):
                raise refusal(web.HTTPBadRequest, "invalid_parameters")
            return web.json_response({"short_url": self.upload(form["file"].filename, form["file"].file.read())})

        @routes.get("/uploads/short-url/{short}")
        async def download(request):
            self.caller(request)
            return web.Response(body=self.uploads[request.match_info["short"]][1])

        return routes
