"""Linear's agent sessions. A thread is an issue, with a session for each app that was called to it.

Only a response becomes a comment, so that is all that `answers` gives."""

import hashlib
import hmac
import json
import re
import time
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from .base import ADMIN, BOTS, STRANGER, Base, Thread

ORGANIZATION, WHEN = "our-organization", "2027-01-01T00:00:00.000Z"
CONTENT = {"action": {"action", "parameter"}} | {it: {"body"} for it in ("thought", "elicitation", "response", "error")}


@dataclass(eq=False)
class Session:
    thread: Thread
    account: str
    creator: str | None
    # As its webhooks show them.
    comment: dict
    source: str | None = None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    # The app's, as it sent them.
    activities: list[dict] = field(default_factory=list)

    def kinds(self):
        return [it["content"]["type"] for it in self.activities]


class Refusal(Exception):
    """The arguments of `failure`."""


def failure(status, kind, code=None, **headers):
    extensions = {"type": kind} | ({"code": code} if code else {})
    return web.json_response({"errors": [{"message": kind, "extensions": extensions}]}, status=status, headers=headers)


def selected(value, words):
    """Leaves out the fields that a query does not name."""
    return {key: selected(it, words) for key, it in value.items() if key in words} if isinstance(value, dict) else value


def person(name):
    return {"id": f"id-{name}", "name": name, "email": f"{name}@example.com", "url": f"https://linear.example/{name}"}


class StandIn(Base):
    kind, longest = "linear", 250_000
    features = frozenset({"webhooks"})

    def __init__(self):
        super().__init__()
        # `tokens` has the account of each access token that is still good.
        self.sessions, self.tokens, self.events = [], {}, {}
        # The answers that the next responses get instead of being stored.
        self.failures = []
        # For the oracle.
        self.hooks, self.requests = [], []

    def connector(self):
        accounts = {
            agent: {"id": f"client-{name}", "token": self.token_of(name), "webhook_secret": f"secret-of-{name}"}
            for agent, name in BOTS.items()
        }
        return {"kind": self.kind, "api_url": self.url, "accounts": accounts}

    def channel_id(self, name):
        return name.upper()

    def session(self, thread, agent="claude"):
        return next((it for it in self.sessions if (it.thread, it.account) == (thread, BOTS[agent])), None)

    def start_session(self, thread, agent, creator, comment=None, source=None):
        """Gives its `created` event. Without a comment to be its root, Linear writes one."""
        root = {"id": f"c{next(self.numbers)}", "body": f"This thread is for an agent session with {BOTS[agent]}."}
        if comment:
            root = {"id": f"c{comment.number}", "body": comment.text, "userId": f"id-{comment.author}"}
        self.sessions.append(session := Session(thread, BOTS[agent], creator, root, source and f"c{source.number}"))
        comments = "".join(f'<comment author="{it.author}">{it.text}</comment>' for it in thread.comments)
        context = f"<issue><description>Refunds are a cent short.</description></issue>{comments}"
        return self.event_of(session, "created", promptContext=context)

    def prompt(self, session, author, text, **fields):
        """Gives its `prompted` event."""
        activity = {"id": str(uuid.uuid4()), "agentSessionId": session.id, "createdAt": WHEN, "updatedAt": WHEN}
        activity |= {"content": {"type": "prompt", "body": text}, "user": person(author), "userId": f"id-{author}"}
        return self.event_of(session, "prompted", agentActivity=activity | fields)

    def event_of(self, session, action, **fields):
        thread, app = session.thread, {"appUserId": f"id-{session.account}", "organizationId": ORGANIZATION}
        team = {"id": f"team-{thread.channel}", "key": self.channel_id(thread.channel), "name": thread.channel}
        issue = {"id": f"issue-{thread.number}", "identifier": f"{team['key']}-{thread.number}", "title": "Refunds"}
        issue |= {"team": team, "teamId": team["id"], "url": f"https://linear.example/issue/{thread.number}"}
        about = {"id": session.id, "type": "commentThread", "status": "pending", "createdAt": WHEN, "updatedAt": WHEN}
        about |= {"issue": issue, "comment": session.comment, "sourceCommentId": session.source, **app}
        if session.creator:
            about |= {"creator": person(session.creator), "creatorId": f"id-{session.creator}"}
        event = {"type": "AgentSessionEvent", "action": action, "agentSession": about, "createdAt": WHEN, **app}
        return event | {"oauthClientId": f"client-{session.account}", "webhookId": "webhook", **fields}

    def events_of(self, comment):
        """One for each app that it mentions, and the same if it is announced again."""
        if comment not in self.events:
            self.events[comment] = [
                self.prompt(session, comment.author, comment.text)
                if (session := self.session(comment.thread, agent))
                else self.start_session(comment.thread, agent, comment.author, comment)
                for agent in BOTS
                if self.mention(agent) in comment.text and comment.author not in BOTS.values()
            ]
        return self.events[comment]

    def signed(self, event, secret=None, ahead=0):
        body = json.dumps(event | {"webhookTimestamp": int((time.time() + ahead) * 1000)}, ensure_ascii=False).encode()
        secret = secret or f"secret-of-{event['appUserId'].removeprefix('id-')}"
        signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {"content-type": "application/json", "linear-event": event["type"], "linear-signature": signature}
        return headers | {"linear-delivery": str(uuid.uuid4())}, body

    def send(self, event):
        self.hooks.append(event)
        return self.send_hook(*self.signed(event))

    def announce(self, comment):
        for event in self.events_of(comment):
            self.send(event)

    def forged_hooks(self, comment):
        event = self.start_session(comment.thread, "claude", comment.author, comment)
        headers, body = self.signed(event)
        stale, early = self.signed(event, ahead=-3600), self.signed(event, ahead=3600)
        return [({}, body), (headers, body + b" "), self.signed(event, "another secret"), stale, early]

    def rate_limited(self):
        return failure(400, "ratelimited", "RATELIMITED", **{"retry-after": "1"})

    def routes(self):
        return [web.post("/oauth/token", self.grant), web.post("/graphql", self.graphql)]

    async def grant(self, request):
        form = await request.post()
        account = form.get("client_id", "").removeprefix("client-")
        if form.get("grant_type") != "client_credentials" or not form.get("scope"):
            return web.json_response({"error": "invalid_request"}, status=400)
        if account in self.revoked or form.get("client_secret") != self.token_of(account):
            return web.json_response({"error": "invalid_client"}, status=400)
        self.tokens[token := f"access-{next(self.numbers)}"] = account
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": 30 * 86_400 - 1})

    def user(self, name):
        flags = {"owner": False, "admin": name == ADMIN, "guest": name == STRANGER, "app": name in BOTS.values()}
        return person(name) | flags | {"displayName": name, "organization": {"id": ORGANIZATION}}

    async def graphql(self, request):
        """It goes by a query's first field. The oracle checks the rest against Linear's types."""
        me = self.tokens.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        if me is None or me in self.revoked:
            return failure(401, "authentication error", "AUTHENTICATION_ERROR")
        self.requests.append(asked := await request.json())
        root, given = re.search(r"\b(?:query|mutation)\b[^{]*{\s*(\w+)", asked["query"])[1], asked.get("variables", {})

        def answer(value):
            return web.json_response({"data": {root: selected(value, set(re.findall(r"\w+", asked["query"])))}})

        try:
            if root != "agentActivityCreate":
                return answer(self.look_up(me, root, given.get("id")))
            session, activity = self.checked(me, given["input"])
        except Refusal as refusal:
            return failure(*refusal.args)
        is_response = activity["content"]["type"] == "response"

        def store():
            session.activities.append(activity)
            if is_response:
                self.add(session.thread, me, activity["content"]["body"])
            return answer({"success": True, "lastSyncId": 1, "agentActivity": {"id": activity["id"]}})

        if is_response and self.failures:
            return self.failures.pop(0)
        return await self.create(request, store) if is_response else store()

    def activities(self):
        return {it["id"]: it for session in self.sessions for it in session.activities}

    def look_up(self, me, root, wanted):
        if root in ("viewer", "user"):
            return self.user(me if root == "viewer" else wanted.removeprefix("id-"))
        comments = {f"c{it.number}": {"body": it.text, "user": self.user(it.author)} for it in self.comments()}
        if found := {"comment": comments, "agentActivity": self.activities()}[root].get(wanted):
            return found
        raise Refusal(200, "invalid input", "INPUT_ERROR")

    def checked(self, me, given):
        activity, content = {"id": str(uuid.uuid4())} | given, given["content"]
        session = next((it for it in self.sessions if it.id == given["agentSessionId"]), None)
        if session is None or session.account != me:
            raise Refusal(200, "forbidden", "FORBIDDEN")
        if (
            uuid.UUID(activity["id"]).version != 4
            or activity["id"] in self.activities()
            or content.keys() - {"type", "result"} != CONTENT.get(content["type"])
            or len(content.get("body", "")) > self.longest
            or (activity.get("ephemeral") and content["type"] not in ("thought", "action"))
        ):
            raise Refusal(200, "invalid input", "INPUT_ERROR")
        return session, activity
