"""What every client does with an event."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BOB, COMMENT, VECTORS, command, environment, run

ACCEPTED = {"event": "evt_1", "duplicate": False, "wakes": [], "later": {"field": 1}}
CLIENTS = {"typescript": ["call.js"], "python": ["call.py", "sync"], "python-async": ["call.py", "async"]}


@pytest.fixture(params=CLIENTS)
def call(request):
    def call(url, secret, method="notify", fields=COMMENT, **options):
        arguments = command(*CLIENTS[request.param], method, json.dumps(fields), json.dumps(options))
        done = run(arguments, environment(url, secret))
        return json.loads(done.stdout) | {"warnings": done.stderr}

    return call


def problem(status, code, headers=()):
    return status, {"status": status, "code": code}, headers


def test_comments_edits_and_deletions_reach_the_run(hub, call):
    def send(method, **fields):
        return call(hub.url + "/", hub.secret, method, COMMENT | fields)

    first = send("notify", context=[{"id": 1, "author": {"id": "eve"}, "text": "Earlier."}])
    assert (first["wakes"][0]["outcome"], first["warnings"]) == ("queued", "")
    assert send("notify")["duplicate"]
    assert send("notify", id="c-2")["wakes"][0]["outcome"] == "merged"
    assert send("edit", text="@claude 退款 is late")["wakes"] == []
    assert send("delete", id="c-2", text=None)["wakes"] == []

    frame = hub.daemon().next_run()
    assert [(it["id"], it["text"]) for it in frame["messages"]] == [("c-1", "@claude 退款 is late")]
    assert [it["text"] for it in frame["material"]] == ["Earlier."]


def test_a_trigger_meets_the_rules(hub, call):
    rule = {"name": "red", "from": ["app"], "when": "data.branch == 'main'", "actions": [{"type": "archive"}]}
    hub.owner("PUT", "rules", {"rules": [rule]})
    trigger = {"kind": "check.failed", "id": 981, "actor": BOB, "data": {"branch": "main"}}
    assert call(hub.url, hub.secret, "trigger", trigger)["rules"] == ["red"]


def test_refusals_are_warned_of_or_raised(hub, call):
    guest = call(hub.url, hub.secret, fields=COMMENT | {"author": {"id": "eve"}})
    assert "did not wake claude: not_allowed" in guest["warnings"]

    invalid = call(hub.url, hub.secret, fields=COMMENT | {"author": {}})
    assert (invalid["error"], invalid["code"], invalid["field"]) == (
        "ResponseError",
        "invalid_field",
        "author.id",
    )
    assert call(hub.url, VECTORS["secret"])["status"] == 401


def test_passing_failures_are_retried_under_one_id(scripted, call):
    scripted.answers = [
        "drop",
        (502, "<h1>Bad Gateway</h1>"),
        problem(429, "rate_limited", {"retry-after": "1"}),
        problem(503, "a_later_code", {"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}),
        (202, ACCEPTED),
    ]
    assert call(scripted.url + "/t/alice/", VECTORS["secret"], retry_for=100) == ACCEPTED | {"warnings": ""}
    tries = {(it.path, it.headers["webhook-id"], it.body) for it in scripted.requests}
    assert [path for path, _, _ in tries] == ["/t/alice/v1/events"]
    limited, after = (int(it.headers["webhook-timestamp"]) for it in scripted.requests[2:4])
    assert after > limited, "the try after Retry-After is signed afresh"


def test_a_silent_hub_times_out_and_is_tried_again(scripted, call):
    scripted.answers = ["hang"]
    assert call(scripted.url, VECTORS["secret"], timeout=0.1, retry_for=0)["error"] == "UnreachableError"
    scripted.answers = ["hang", "hang", (202, ACCEPTED)]
    assert call(scripted.url, VECTORS["secret"], timeout=0.3, retry_for=100)["event"] == "evt_1"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (problem(403, "a_later_code"), {"code": "a_later_code"}),
        (problem(429, "plan_limit", {"retry-after": "3600"}), {"code": "plan_limit", "retry_after": 3600}),
        ((307, "", {"location": "/elsewhere"}), {}),
        ((200, "<h1>Some other site</h1>"), {}),
    ],
)
def test_a_final_answer_ends_the_call(scripted, call, answer, expected):
    scripted.answers = [answer]
    error = call(scripted.url, VECTORS["secret"])
    assert error.items() >= {"error": "ResponseError", "status": answer[0], **expected}.items()
    assert len(scripted.requests) == 1


def test_the_default_patience_outlasts_a_migration(scripted):
    def send(client):
        arguments = command(*client, "notify", json.dumps(COMMENT), "{}")
        return json.loads(run(arguments, environment(scripted.url, VECTORS["secret"])).stdout)

    scripted.answers = [problem(503, "unavailable", {"retry-after": "5"})] * len(CLIENTS) + [(202, ACCEPTED)]
    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        assert list(pool.map(send, CLIENTS.values())) == [ACCEPTED] * len(CLIENTS)
