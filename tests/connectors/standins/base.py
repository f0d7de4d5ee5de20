"""What every stand-in has: people, threads of comments, and faults that a test can order."""

import asyncio
import itertools
import threading
import time
from dataclasses import dataclass, field

import httpx
from aiohttp import web

from harness import PATIENCE

# By agent. One account has another name than its agent.
BOTS = {"claude": "hermes-agent", "codex": "codex"}
ADMIN, MEMBER, STRANGER = "alice", "bob", "mallory"


@dataclass(eq=False)
class Comment:
    number: int
    thread: "Thread"
    author: str
    # As the platform stores it.
    text: str
    files: dict[str, bytes] = field(default_factory=dict)
    at: float = field(default_factory=time.time)
    edits: int = 0
    reactions: set[str] = field(default_factory=set)
    # Whatever else its platform keeps.
    more: dict = field(default_factory=dict)


@dataclass(eq=False)
class Thread:
    number: int
    channel: str = "dev"
    # The account that it is a direct message to.
    direct: str | None = None
    comments: list[Comment] = field(default_factory=list)


class Base:
    """A subclass adds `routes`, `connector` and `announce`. Its handlers run in `self.loop`."""

    kind: str
    # Of one comment, in characters.
    longest: int
    # Which of these it has: webhooks, catch-up, history, edits, direct, files-in, files-out.
    features: set[str]
    # What it shows on a comment whose run is running, has completed, or has failed.
    reactions: tuple[set[str], set[str], set[str]] | None = None
    # What would notify everybody.
    broadcasts = ("@all", "@channel", "@here")

    def __init__(self):
        self.numbers, self.threads, self.revoked = itertools.count(1001), [], set()
        self.hook_url, self.write_faults = None, []
        self.loop = asyncio.new_event_loop()

    def routes(self):
        raise NotImplementedError

    def connector(self):
        """The `connector` of the platform's spec, with both accounts. It polls each second, if it polls."""
        raise NotImplementedError

    def announce(self, comment):
        """Tells the hub of a comment, through each account that would see it, whether or not the hub is there."""
        raise NotImplementedError

    def is_heard(self):
        """Whether a comment made now would be announced."""
        return True

    def forged_hooks(self, comment):
        """With webhooks: the headers and body of some for this comment that must be refused."""
        raise NotImplementedError

    def mention(self, agent):
        """As the platform's editor writes it."""
        return f"@{BOTS[agent]}"

    def shown(self, comment):
        """Its text as a reader sees it."""
        return comment.text

    def channel_id(self, name):
        """What goes into the connector's `channels` for `dev` or `other`."""
        return name

    def token_of(self, account):
        return f"token-of-{account}"

    def thread(self, **fields):
        self.threads.append(Thread(next(self.numbers), **fields))
        return self.threads[-1]

    def add(self, thread, author, text, **fields):
        thread.comments.append(Comment(next(self.numbers), thread, author, text, **fields))
        return thread.comments[-1]

    def say(self, thread, author, text, **fields):
        self.announce(comment := self.add(thread, author, text, **fields))
        return comment

    def comments(self):
        return sorted((it for thread in self.threads for it in thread.comments), key=lambda it: it.number)

    def answers(self, thread, agent="claude"):
        return [self.shown(it) for it in thread.comments if it.author == BOTS[agent]]

    def send_hook(self, headers, body):
        """Gives the answer, or nothing if the hub is down."""
        try:
            return httpx.post(self.hook_url, headers=headers, content=body, timeout=PATIENCE, trust_env=False)
        except httpx.TransportError:
            return None

    async def create(self, request, store):
        """Each handler that creates a bot's comment goes through here. `store` does that, and gives the response.

        `write_faults` says what becomes of the next ones: None, `limit` or `lose`."""
        fault = self.write_faults.pop(0) if self.write_faults else None
        if fault == "limit":
            return self.rate_limited()
        before = set(self.comments())
        response = store()
        # A platform tells of our own comments too.
        for own in set(self.comments()) - before:
            self.loop.run_in_executor(None, self.announce, own)
        if fault == "lose":
            request.transport.abort()
        return response

    def rate_limited(self):
        return web.Response(status=429, text="limit exceeded", headers={"retry-after": "1"})

    def wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(PATIENCE)

    def __enter__(self):
        async def start():
            app = web.Application(client_max_size=8 << 20)
            app.add_routes(self.routes())
            self.runner = web.AppRunner(app, shutdown_timeout=0.05, handler_cancellation=True)
            await self.runner.setup()
            await web.TCPSite(self.runner, "127.0.0.1", 0).start()
            self.url = "http://{}:{}".format(*self.runner.addresses[0])

        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.wait_for(start())
        return self

    def __exit__(self, *_):
        self.wait_for(self.runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)
