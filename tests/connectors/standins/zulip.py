import asyncio
import itertools
import json
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from aiohttp import web

from .base import ADMIN, BOTS, MEMBER, STRANGER, Base

CHANNELS = {"dev": 5, "other": 6}
USERS = {name: number for number, name in enumerate([ADMIN, MEMBER, STRANGER, *BOTS.values()], 8)}
NAMES = {number: name for name, number in USERS.items()}
# Zulip has its own names for 👀, ⏳, ✅ and ❌.
EMOJI = {"eyes", "time_ticking", "check", "cross_mark"}
UPLOAD = re.compile(r"\((/user_uploads/[^)]+)\)")
# Short, since some tests have the connector give up on a poll after two seconds.
HEARTBEAT_SECS = 0.3


@dataclass(eq=False)
class Queue:
    account: str
    renders: bool
    events: list = field(default_factory=list)
    ids: itertools.count = field(default_factory=itertools.count)
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    # Its polls stay open, and are never answered.
    is_silent: bool = False

    def push(self, **event):
        self.events.append(event | {"id": next(self.ids)})
        self.has_news.set()


def success(**fields):
    return web.json_response({"result": "success", "msg": "", **fields})


def refusal(code="BAD_REQUEST", kind=web.HTTPBadRequest):
    return kind(text=json.dumps({"result": "error", "msg": "Refused", "code": code}), content_type="application/json")


def email_of(name):
    return f"{name}@zulip.test"


async def arguments(request):
    """From the query or a form, whatever the method. A JSON body is not read."""
    return dict(request.query) | dict(parse_qsl(await request.text()))


class StandIn(Base):
    """A thread that is `direct` is between that account and the member."""

    kind, longest = "zulip", 10_000
    features = frozenset({"catch-up", "history", "edits", "direct", "files-in", "files-out"})
    reactions = ({"eyes", "time_ticking"}, {"eyes", "check"}, {"eyes", "cross_mark"})
    broadcasts = ("@**all**", "@**everyone**", "@**channel**", "@**stream**", "@**topic**", "@*support*")

    def __init__(self):
        super().__init__()
        self.queues, self.uploads, self.topics, self.too_old_to_edit = {}, {}, {}, set()

    def connector(self):
        accounts = {agent: {"id": email_of(name), "token": self.token_of(name)} for agent, name in BOTS.items()}
        return {"kind": self.kind, "api_url": self.url, "accounts": accounts}

    def is_heard(self):
        return {it.account for it in list(self.queues.values())} == set(BOTS.values())

    def mention(self, agent):
        return f"@**{BOTS[agent]}**"

    def shown(self, comment):
        """A link whose text has no width is not seen."""
        return re.sub(r"\[\u200b\]\(#\S+\)", "", comment.text).strip()

    def topic_of(self, thread):
        return self.topics.get(thread, f"Refund {thread.number}")

    def rename(self, thread, topic):
        edit = {"prev_topic": self.topic_of(thread), "topic": topic}
        for comment in thread.comments:
            comment.more.setdefault("edit_history", []).insert(0, edit)
        self.topics[thread] = topic

    def upload(self, name, content):
        self.uploads[path := f"/user_uploads/2/ab/{next(self.numbers)}/{name}"] = (name, content)
        return path

    def add(self, thread, author, text, files=None, **fields):
        """The editor writes a link to each file."""
        links = "".join(f"\n[{name}]({self.upload(name, it)})" for name, it in (files or {}).items())
        files = dict(self.uploads[path] for path in UPLOAD.findall(text + links) if path in self.uploads)
        return super().add(thread, author, text + links, files=files, **fields)

    def message_of(self, comment, renders):
        thread = comment.thread
        message = {
            "id": comment.number,
            "sender_id": USERS[comment.author],
            "sender_email": email_of(comment.author),
            "sender_full_name": comment.author,
            "content": f"<p>{comment.text.replace('*', '')}</p>" if renders else comment.text,
            "timestamp": int(comment.at),
        }
        if thread.direct:
            people = [{"id": USERS[it], "email": email_of(it), "full_name": it} for it in (MEMBER, thread.direct)]
            return message | {"type": "private", "display_recipient": people, "subject": ""}
        channel = {"stream_id": CHANNELS[thread.channel], "display_recipient": thread.channel}
        return message | channel | comment.more | {"type": "stream", "subject": self.topic_of(thread)}

    def announce(self, comment):
        async def push():
            for queue in list(self.queues.values()):
                if comment.thread.direct in (None, queue.account):
                    queue.push(type="message", message=self.message_of(comment, queue.renders), flags=[])

        self.wait_for(push())

    def rate_limited(self):
        body = {"result": "error", "code": "RATE_LIMIT_HIT", "msg": "API usage exceeded rate limit", "retry-after": 0.5}
        return web.json_response(body, status=429, headers={"retry-after": "0.5"})

    def caller(self, request):
        for name in set(BOTS.values()) - self.revoked:
            pair = b64encode(f"{email_of(name)}:{self.token_of(name)}".encode()).decode()
            if request.headers.get("authorization") == f"Basic {pair}":
                return name
        raise refusal("UNAUTHORIZED", web.HTTPUnauthorized)

    def readable(self, request):
        me = self.caller(request)
        return [it for it in self.comments() if it.thread.direct in (None, me)]

    def find(self, request):
        for comment in self.readable(request):
            if comment.number == int(request.match_info["message"]):
                return comment
        raise refusal()

    def matches(self, me, thread, operator, operand):
        if operator == "dm":
            return thread.direct == me and set(operand) - {USERS[me]} == {USERS[MEMBER]}
        if operator in ("stream", "channel"):
            return not thread.direct and operand in (thread.channel, CHANNELS[thread.channel])
        if operator == "topic":
            return not thread.direct and self.topic_of(thread).lower() == operand.lower()
        raise refusal("BAD_NARROW")

    def destination(self, me, form):
        """A topic that is not there is begun."""
        if form["type"] in ("private", "direct"):
            found = [it for it in self.threads if self.matches(me, it, "dm", json.loads(form["to"]))]
            if not found:
                raise refusal()
            return found[0]
        channel = next(name for name, number in CHANNELS.items() if form["to"] in (name, str(number)))
        for thread in self.threads:
            if self.matches(me, thread, "stream", channel) and self.matches(me, thread, "topic", form["topic"]):
                return thread
        self.topics[thread := self.thread(channel=channel)] = form["topic"]
        return thread

    def routes(self):
        routes, api = web.RouteTableDef(), "/api/v1"

        @routes.get(api + "/server_settings")
        async def settings(_):
            return success(zulip_version="10.0", zulip_feature_level=372)

        @routes.get(api + "/users/{user}")
        async def user(request):
            me, wanted = self.caller(request), request.match_info["user"]
            name = me if wanted == "me" else NAMES[int(wanted)]
            role, is_bot = {ADMIN: 200, STRANGER: 600}.get(name, 400), name in BOTS.values()
            found = {"user_id": USERS[name], "full_name": name, "email": email_of(name), "role": role, "is_bot": is_bot}
            return success(**found) if wanted == "me" else success(user=found)

        @routes.post(api + "/register")
        async def register(request):
            queue = Queue(self.caller(request), (await arguments(request)).get("apply_markdown") == "true")
            self.queues[queue_id := f"q{next(self.numbers)}"] = queue
            return success(queue_id=queue_id, last_event_id=-1, max_message_length=self.longest)

        @routes.get(api + "/events")
        async def events(request):
            me, queue_id = self.caller(request), request.query["queue_id"]
            queue = self.queues.get(queue_id)
            if not queue or queue.account != me:
                raise refusal("BAD_EVENT_QUEUE_ID")
            queue.events = [it for it in queue.events if it["id"] > int(request.query["last_event_id"])]
            if not queue.events:
                queue.has_news.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(queue.has_news.wait(), HEARTBEAT_SECS)
            if queue.is_silent:
                await asyncio.Event().wait()
            if not queue.events:
                queue.push(type="heartbeat")
            return success(events=queue.events, queue_id=queue_id)

        @routes.get(api + "/messages")
        async def messages(request):
            me, query, found = self.caller(request), request.query, self.readable(request)
            for term in json.loads(query.get("narrow", "[]")):
                found = [it for it in found if self.matches(me, it.thread, term["operator"], term["operand"])]
            anchor = int({"oldest": 0, "newest": 10**16}.get(query["anchor"], query["anchor"]))
            older, newer = [it for it in found if it.number < anchor], [it for it in found if it.number > anchor]
            before, after = int(query["num_before"]), int(query["num_after"])
            page = older[max(0, len(older) - before) :] + [it for it in found if it.number == anchor] + newer[:after]
            page = [self.message_of(it, query.get("apply_markdown") != "false") for it in page]
            return success(messages=page, found_oldest=len(older) <= before, found_newest=len(newer) <= after)

        @routes.get(api + "/messages/{message}")
        async def message(request):
            comment, renders = self.find(request), request.query.get("apply_markdown") != "false"
            return success(message=self.message_of(comment, renders), raw_content=comment.text)

        @routes.post(api + "/messages")
        async def create(request):
            me, form = self.caller(request), await arguments(request)
            # Too long a message is cut, and not refused.
            thread, text = self.destination(me, form), form["content"].rstrip()[: self.longest]
            return await self.create(request, lambda: success(id=self.add(thread, me, text).number))

        @routes.patch(api + "/messages/{message}")
        async def edit(request):
            comment = self.find(request)
            if comment.author != self.caller(request) or comment in self.too_old_to_edit:
                raise refusal()
            comment.text = (await arguments(request))["content"].rstrip()[: self.longest]
            return success()

        @routes.post(api + "/messages/{message}/reactions")
        @routes.delete(api + "/messages/{message}/reactions")
        async def react(request):
            comment, name = self.find(request), (await arguments(request))["emoji_name"]
            if name not in EMOJI or (name in comment.reactions) == (request.method == "POST"):
                raise refusal()
            comment.reactions ^= {name}
            return success()

        @routes.post(api + "/user_uploads")
        async def upload(request):
            self.caller(request)
            (file,) = (await request.post()).values()
            path = self.upload(file.filename, file.file.read())
            return success(uri=path, url=path, filename=file.filename)

        @routes.get("/user_uploads/{path:.+}")
        async def download(request):
            self.caller(request)
            return web.Response(body=self.uploads[request.path][1])

        return routes
