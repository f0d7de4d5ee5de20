"""Sets the hub up, supplies its credentials, and keeps generated URLs from it."""

import base64
import hashlib
import hmac
import json
import os
import re
import socket
import time
import uuid

import requests
import schemathesis
from websockets.sync.client import connect

URL, TOKEN = os.environ["HUB_URL"], os.environ["HUB_TOKEN"]

# Held, and never listened on. The hub's address guard refuses it too, since `courier.allow` is empty.
closed = socket.socket()
closed.bind(("127.0.0.1", 0))
NOWHERE = f"http://127.0.0.1:{closed.getsockname()[1]}/"

# The table of errors in docs/protocol.md. The OpenAPI file has only `default`, which any status fits.
CODES = {
    400: {"malformed_request"},
    401: {"unauthorized", "invalid_signature", "stale_timestamp"},
    403: {"forbidden", "suspended"},
    404: {"not_found"},
    405: {"method_not_allowed"},
    408: {"request_timeout"},
    409: {"conflict"},
    410: {"moved"},
    413: {"too_large"},
    422: {"invalid_field"},
    429: {"rate_limited", "plan_limit"},
    503: {"unavailable"},
}


def disarmed(value, key=None):
    """`value` with NOWHERE for every URL, including the default that a connector without one would dial."""
    if isinstance(value, str):
        # A URL parser skips spaces and control characters.
        return NOWHERE if re.match(r"[A-Za-z][A-Za-z0-9+.-]*:", re.sub(r"[\0- ]", "", value)) else value
    if isinstance(value, list):
        # serde would read an array as the connector's fields, in their order.
        return [] if key == "connector" else [disarmed(item) for item in value]
    if isinstance(value, dict):
        fields = {name: disarmed(item, name) for name, item in value.items()}
        if key == "connector" and fields.get("api_url") is None:
            fields["api_url"] = NOWHERE
        return fields
    return value


def call(method, path, body=None, token="OWNER"):
    headers = {"authorization": f"Bearer {token}"}
    answer = requests.request(method, URL + path, json=body, headers=headers, auth=authenticate, timeout=30)
    assert answer.ok, answer.text
    return answer.json()


def send(event):
    headers = {"webhook-signature": "SIGNATURE", "webhook-id": "1", "webhook-timestamp": "1", "agenthub-key": "1"}
    requests.post(f"{URL}/v1/events", json=event, headers=headers, auth=authenticate, timeout=30).raise_for_status()


def authenticate(request):
    """Replaces the words of schemathesis.toml. A credential that was left out or made up on purpose stays so."""
    headers = request.headers
    word = headers.get("authorization", "").removeprefix("Bearer ")
    if word == "PAIRING":
        credentials[word] = call("POST", "/v1/daemons/laptop/pair")["code"]
    if word in credentials:
        headers["authorization"] = f"Bearer {credentials[word]}"
    if headers.get("webhook-signature") == "SIGNATURE":
        sign(headers, request.body or b"")
    return request


def sign(headers, body):
    secret = credentials["SIGNATURE"]
    if "webhook-id" in headers:
        headers["webhook-id"] = uuid.uuid4().hex
    if re.fullmatch(r"-?[0-9]+", headers.get("webhook-timestamp", "")):
        headers["webhook-timestamp"] = str(int(time.time()))
    if "agenthub-key" in headers:
        headers["agenthub-key"] = hashlib.sha256(secret.encode()).hexdigest()[:16]
    signed = f"{headers.get('webhook-id')}.{headers.get('webhook-timestamp')}.".encode()
    signed += body.encode() if isinstance(body, str) else body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"


def set_up():
    """Something for each list to show: a run under way, one that has ended, their callbacks, and an approval."""
    platform = {
        "pull": True,
        "visibility": "private",
        "agents": ["claude", "codex"],
        "actions": ["reply", "status", "activity", "attachment", "suggestion"],
        "custom_actions": {"label": {"description": "Adds a label.", "schema": {"type": "object"}}},
    }
    credentials["SIGNATURE"] = call("PUT", "/v1/platforms/tracker", platform)["secret"]
    call("PUT", "/v1/agents/codex", {"handoff_from": ["claude"]})
    schedule = {"platform": "tracker", "thread": "1", "agent": "codex", "cron": "0 0 1 1 *", "text": "Hello."}
    call("PUT", "/v1/schedules/yearly", schedule)
    post = {"type": "post", "platform": "tracker", "text": "{{ title }}", "approval": {}}
    call("PUT", "/v1/rules", {"rules": [{"name": "all", "from": ["*"], "actions": [post]}]})
    send({"type": "trigger", "kind": "release", "title": "1.0"})

    daemon = {"authorization": "Bearer " + call("PUT", "/v1/daemons/laptop", {"agents": ["claude"]})["token"]}
    with connect(URL.replace("http", "ws", 1) + "/v1/daemon", additional_headers=daemon, proxy=None) as link:
        link.send(json.dumps({"type": "hello", "protocol": 1, "agents": ["claude"], "slots": 2}))
        link.recv(30)
        for thread in (1, 2):
            send({"type": "comment", "thread": thread, "author": {"id": 7, "role": "owner"}, "text": "@claude hello"})
        running, ended = json.loads(link.recv(30)), json.loads(link.recv(30))
    credentials["RUN"] = running["token"]
    # The stream of a run that has ended ends too.
    call("POST", f"/v1/runs/{ended['run']}/cancel")
    credentials["WATCH"] = call("POST", f"/v1/runs/{ended['run']}/watch")["token"]


@schemathesis.hook
def before_call(ctx, case, kwargs):
    body = disarmed(case.body)
    if isinstance(body, dict) and isinstance(body.get("wait_secs"), int) and 0 < body["wait_secs"] < 2**32:
        body["wait_secs"] = 0
    if body != case.body:
        case.body = body
    # Other operations need what `set_up` made.
    if case.method in ("PUT", "DELETE") and case.path_parameters.get("name") in ("tracker", "claude", "codex"):
        case.path_parameters["name"] = "spare"
    kwargs["auth"] = authenticate


@schemathesis.hook
def after_call(ctx, case, response):
    if case.path == "/v1/owner/rotate" and response.status_code == 200:
        credentials["OWNER"] = response.json()["token"]


@schemathesis.check
def documented_error(ctx, response, case):
    if response.status_code >= 400 and case.method != "HEAD":
        assert response.headers.get("content-type") == ["application/problem+json"], "not a problem document"
        problem = response.json()
        assert problem["status"] == response.status_code, "the problem has another status"
        assert problem["code"] in CODES.get(response.status_code, ()), "the status does not go with the code"


if TOKEN.startswith("ahp_"):
    credentials = {"PROVIDER": TOKEN}
    call("POST", "/provider/v1/instances", {"name": "alice"}, "PROVIDER")
else:
    credentials = {"OWNER": TOKEN}
    set_up()
