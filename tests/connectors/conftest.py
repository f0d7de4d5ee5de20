from dataclasses import dataclass

import pytest

import standins
from harness import AGENTS, Daemon, Hub, eventually
from standins.base import MEMBER, Base


@dataclass
class Stage:
    """A hub with the private platform `chat`, its stand-in, and a connected daemon."""

    hub: Hub
    site: Base
    daemon: Daemon

    def put(self, connector=None, **changes):
        """Creates or replaces the platform, and waits until it listens."""
        connector = self.site.connector() | (connector or {})
        spec = {"visibility": "private", "agents": AGENTS, "progress": "final", "connector": connector}
        self.site.hook_url = self.hub.call("PUT", "/platforms/chat", spec | changes).get("hook_url")
        eventually(lambda: self.hub.health()["state"] == "healthy" and self.site.is_heard(), "the connector")
        return self

    def ask(self, thread, words="the refund is wrong", agent="claude", author=MEMBER, **fields):
        return self.site.say(thread, author, f"{self.site.mention(agent)} {words}", **fields)

    def start_run(self, thread, **fields):
        self.ask(thread, **fields)
        return self.daemon.next_run()

    def answer(self, run, text):
        self.daemon.finish(run, text)
        self.hub.drained()


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path / "hub") as hub:
        yield hub


@pytest.fixture
def site(kind):
    """A test file for one platform gives `kind` as a fixture of its own."""
    with standins.of(kind)() as site:
        yield site


@pytest.fixture
def bare(hub, site):
    """Before the platform is added."""
    daemon = Daemon(hub).connect()
    yield Stage(hub, site, daemon)
    daemon.close()


@pytest.fixture
def stage(bare):
    return bare.put()
