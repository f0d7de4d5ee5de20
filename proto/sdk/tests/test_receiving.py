"""What every handler does with a callback."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from agenthub import AgentHub, Secret
from harness import COMMENT, VECTORS, Server, command, environment, eventually, http

SERVERS = ["node", "express", "express-json", "express-raw", "fetch", "wsgi", "asgi"]
SECRET = Secret(VECTORS["secret"])
# JavaScript would write each of these differently after parsing it.
LOSSY_DATA = ['{"price":1.0}', '{"id":9007199254740993}', '{"10":"a","9":"b"}']


def receiving(server):
    return command("receive.py" if server.endswith("sgi") else "receive.js", server)


@pytest.fixture(scope="module", params=SERVERS)
def app(request, tmp_path_factory):
    env = environment("http://hub.invalid", VECTORS["secret"])
    with Server(receiving(request.param), tmp_path_factory.mktemp("app") / "out", env) as server:
        yield server


class Delivery:
    def __init__(self, app, text="Fixed: 退款\u2028\x1f\x7f 🎉", callback_type="reply", data="null"):
        self.app, self.id = app, f"dlv_{uuid.uuid4().hex}"
        fields = {"type": callback_type, "text": text, "id": self.id, "thread": "t", "agent": "claude"}
        encoded = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
        self.body = f'{encoded[:-1]},"data":{data}}}'.encode()

    def post(self, body=None, at=None):
        return http.post(self.app.url, content=body or self.body, headers=SECRET.sign(self.id, self.body, at))

    def handled(self):
        return [ev for ev in self.app.printed() if ev["id"] == self.id]


def test_a_repeat_gets_the_first_answer_and_is_not_handled(app):
    delivery = Delivery(app)
    first, second = delivery.post(), delivery.post()
    assert (first.status_code, second.status_code) == (200, 200)
    assert first.json() == second.json()
    assert first.json().keys() == {"id", "url"}
    assert delivery.handled() == [json.loads(delivery.body)]


def test_a_failure_is_a_500_and_is_handled_again(app):
    delivery = Delivery(app, "fail once")
    failure = delivery.post()
    assert failure.status_code == 500
    assert "private" not in failure.text
    assert delivery.post().status_code == 200
    assert len(delivery.handled()) == 2


def test_a_repeat_during_the_first_try_is_put_off(app, tmp_path):
    delivery = Delivery(app, f"wait for {tmp_path / 'go'}")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(delivery.post)
        eventually(delivery.handled)
        repeat = delivery.post()
        (tmp_path / "go").touch()
    assert (first.result().status_code, repeat.status_code, repeat.headers["retry-after"]) == (200, 503, "1")
    assert len(delivery.handled()) == 1


def test_nothing_unverified_reaches_the_handler(app):
    delivery = Delivery(app)
    assert delivery.post(delivery.body.replace(b"Fixed", b"Broke")).status_code == 401
    assert delivery.post(at=datetime.now(UTC) - timedelta(hours=1)).status_code == 401
    assert http.post(app.url, json=json.loads(delivery.body)).status_code == 401
    assert http.get(app.url).status_code == 405
    assert delivery.handled() == []


def test_an_unknown_type_is_acknowledged_and_not_handled(app):
    delivery = Delivery(app, callback_type="reaction")
    assert delivery.post().status_code == 200
    assert delivery.handled() == []


def test_the_size_limit_admits_an_attachment_and_holds_without_a_length(app):
    assert Delivery(app, "a" * (1 << 20)).post().status_code == 200
    oversize = Delivery(app, "a" * (2 << 20))
    assert oversize.post().status_code == 413
    assert oversize.post(iter([oversize.body])).status_code == 413
    assert oversize.handled() == []


@pytest.mark.parametrize("app", ["express", "express-raw", "express-kept"], indirect=True)
def test_the_raw_body_verifies_whatever_it_holds(app):
    assert [Delivery(app, data=data).post().status_code for data in LOSSY_DATA] == [200] * len(LOSSY_DATA)


@pytest.mark.parametrize("app", ["express-json", "express-drained"], indirect=True)
def test_a_body_that_is_really_gone_fails_with_the_fix(app):
    for delivery in (Delivery(app, data=data) for data in LOSSY_DATA):
        answer = delivery.post()
        assert answer.status_code == 500
        assert "move the callback route above `app.use(express.json())`" in answer.text
        assert delivery.handled() == []


@pytest.mark.parametrize("server", SERVERS)
def test_a_real_hub_takes_the_answers_and_retries_a_failure(hub, server):
    app = hub.platform(receiving(server), actions=["reply", "history"])
    daemon = hub.daemon()
    AgentHub(hub.url, hub.secret).notify(**COMMENT)
    run = daemon.next_run()
    assert [comment["text"] for comment in run["material"]] == ["Earlier."]

    daemon.finish(run, "fail once")
    posts = eventually(
        lambda: [it for it in hub.owner("GET", f"runs/{run['run']}").get("posts", []) if "url" in it]
    )
    assert [(post["comment"], post["url"]) for post in posts] == [("1", "https://example.com/c")]
    assert [ev["id"] for ev in app.printed() if ev["type"] == "reply"] == [posts[0]["delivery"]] * 2
