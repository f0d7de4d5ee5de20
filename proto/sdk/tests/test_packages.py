"""The vectors, and what only one package has."""

import asyncio
import json
from datetime import UTC, datetime
from importlib.resources import files

import pytest
import time_machine

from agenthub import AgentHub, AsyncAgentHub, MemoryStore, Secret
from harness import COMMENT, SDK, VECTORS, run

URL = "http://hub.invalid"
REPLY = VECTORS["callbacks"][0]["body"].encode(), VECTORS["callbacks"][0]["headers"]
at_the_vectors_time = time_machine.travel(VECTORS["now"], tick=False)
client, async_client = AgentHub(URL, VECTORS["secret"]), AsyncAgentHub(URL, VECTORS["secret"])


def test_the_typescript_package():
    assert "# fail 0" in run(["node", "--test", "--test-reporter", "tap", "package.test.js"]).stdout


def test_the_wheel_is_typed_and_is_not_the_checkout():
    assert (files("agenthub") / "py.typed").is_file()
    assert not files("agenthub").is_relative_to(SDK)


def test_secrets_agree_with_the_vectors():
    for case in VECTORS["key_ids"]:
        assert Secret(case["secret"]).sign("m", b"")["agenthub-key"] == case["key_id"]
    for case in VECTORS["signatures"]:
        at = datetime.fromtimestamp(case["timestamp"], UTC)
        headers = Secret(case["secret"]).sign(case["id"], case["body"].encode(), at)
        assert headers["webhook-signature"] == case["signature"]
    for secret in VECTORS["invalid_secrets"]:
        with pytest.raises(ValueError, match="whsec_"):
            AgentHub(URL, secret)


@at_the_vectors_time
@pytest.mark.parametrize("case", VECTORS["callbacks"], ids=lambda case: case["name"])
def test_callbacks_agree_with_the_vectors(case):
    seen = []
    receive = client.handler(lambda ev: seen.append(ev["type"]), on_unknown=lambda *_: seen.append("unknown"))
    assert receive(case["body"].encode(), case["headers"]).status == case["status"]
    assert seen == ([case["handled_as"]] if case["handled_as"] else [])


@pytest.mark.parametrize("url", ["", "hub.example.com", "localhost:7420", "http://a:b"])
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(ValueError, match="instance URL"):
        AgentHub(url, VECTORS["secret"])


@at_the_vectors_time
def test_handlers_that_share_a_store_handle_a_callback_once():
    store = MemoryStore()
    first = client.handler(lambda _: {"id": "first"}, store=store)(*REPLY)
    second = asyncio.run(async_client.handler(lambda _: {"id": "second"}, store=store)(*REPLY))
    assert json.loads(first.body) == json.loads(second.body) == {"id": "first"}


@at_the_vectors_time
@pytest.mark.parametrize(("can_claim", "status"), [(False, 500), (True, 200)])
def test_a_failing_store_matters_only_before_the_handler_runs(can_claim, status):
    class Failing:
        async def claim(self, _):
            return "claimed" if can_claim else await self.complete()

        async def complete(self, *_):
            raise OSError("down")

    seen = []
    assert asyncio.run(async_client.handler(seen.append, store=Failing())(*REPLY)).status == status
    assert bool(seen) == can_claim


@at_the_vectors_time
def test_an_async_handler_is_never_acknowledged_without_being_awaited(caplog):
    async def handle(_):
        return {"id": "awaited"}

    assert client.handler(handle)(*REPLY).status == 500
    assert "is async" in caplog.text
    assert b"awaited" in asyncio.run(async_client.handler(lambda ev: handle(ev))(*REPLY)).body


def test_an_async_client_serves_one_loop_after_another(hub):
    sender = AsyncAgentHub(hub.url, hub.secret, retry_for=0)
    assert [asyncio.run(sender.notify(**COMMENT))["duplicate"] for _ in range(2)] == [False, True]
