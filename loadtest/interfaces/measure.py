"""Times the command line and the SDKs, beside bare HTTP, and prints the medians as a Markdown table."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agenthub import AgentHub
from agenthub._secret import Secret
from agenthub.wire import NewComment
from websockets.sync.client import connect

BIN = os.environ["AGENTHUB_BIN"]
WARM_UP = 2
# Time counts as growing faster than the input if a unit of the largest costs this much more than one of
# the middle size. The smallest would show nothing, being mostly fixed cost.
TOLERANCE = 1.5

Sizes = tuple[int, int, int]
BODY: Sizes = (200, 250_000, 1_000_000)
TEXT: Sizes = (200, 65_000, 260_000)  # A reply or a trigger's text holds 256 KiB.
CONTEXT: Sizes = (1, 125, 500)
PAGE: Sizes = (1, 250, 1000)


def prose(size: int) -> str:
    line = "The refund for *order 1017* is wrong: `total` leaves the tax out, as [the log](log.txt) shows. "
    return (line * (size // len(line) + 1))[:size]


def comment(size: int = 200, context: int = 0) -> NewComment:
    """A mention in a thread of its own, so that it is neither merged nor over the wake budget."""
    return {
        "id": uuid.uuid4().hex,
        "thread": uuid.uuid4().hex,
        "author": {"id": "u7", "role": "member"},
        "text": f"@claude {prose(size - 8)}",
        "context": [{"id": str(n), "author": {"id": "u8"}, "text": prose(1900)} for n in range(context)],
    }


def milliseconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - start) * 1000


class Hub:
    """A hub with one platform, whose callbacks wait to be pulled, so that nothing else competes."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.url, self.token = ((home / "data" / name).read_text().strip() for name in ("url", "owner-token"))
        platform = {"pull": True, "visibility": "private", "agents": ["claude"]}
        self.secret: str = self.call("PUT", "/v1/platforms/tracker", platform)["secret"]
        self.call("PATCH", "/v1/settings", {"offline_notice_secs": 3600, "thread_wakes_per_hour": 10_000})

    def request(self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]) -> bytes:
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, path, body, {"content-type": "application/json", **headers})
            answer = connection.getresponse()
            content = answer.read()
        if answer.status >= 300:
            raise RuntimeError(f"{method} {path}: {content!r}")
        return content

    def get(self, path: str, token: str | None = None) -> bytes:
        return self.request("GET", path, None, {"authorization": f"Bearer {token or self.token}"})

    def call(self, method: str, path: str, body: object, token: str | None = None) -> Any:
        headers = {"authorization": f"Bearer {token or self.token}"}
        return json.loads(self.request(method, path, json.dumps(body).encode(), headers))

    def signed(self, document: object) -> tuple[bytes, dict[str, str]]:
        body = json.dumps(document).encode()
        return body, Secret(self.secret).sign(uuid.uuid4().hex, body)

    def post(self, event: Mapping[str, object]) -> float:
        """Times the request alone, without encoding and signing."""
        return milliseconds(self.request, "POST", "/v1/events", *self.signed({"type": "comment", **event}))

    def callback(self, size: int) -> tuple[bytes, dict[str, str]]:
        reply = {"type": "reply", "id": "dlv_1", "thread": "1", "agent": "claude", "text": prose(size)}
        return self.signed(reply)

    def start_run(self, mention: NewComment) -> str:
        """Gives the run's token, which outlives the daemon's connection."""
        token = self.call("PUT", "/v1/daemons/laptop", {"agents": ["claude"]})["token"]
        self.post(mention)
        url, headers = f"ws://{urlsplit(self.url).netloc}/v1/daemon", {"authorization": f"Bearer {token}"}
        with connect(url, additional_headers=headers, proxy=None) as link:
            link.send(json.dumps({"type": "hello", "protocol": 1, "agents": ["claude"], "slots": 1}))
            link.recv(60)
            return str(json.loads(link.recv(60))["token"])

    def cli(self, *arguments: str, stdin: str = "", run_token: str | None = None) -> float:
        environment = {
            "HOME": str(self.home),
            "AGENTHUB_URL": self.url,
            "AGENTHUB_SECRET": self.secret,
            "AGENTHUB_PASSPHRASE": "only a measurement",
            **({"AGENTHUB_RUN_TOKEN": run_token} if run_token else {"AGENTHUB_TOKEN": self.token}),
        }
        return milliseconds(lambda: run([BIN, *arguments], stdin, environment))


def run(command: list[str], stdin: str, environment: Mapping[str, str] | None = None) -> bytes:
    done = subprocess.run(command, input=stdin.encode(), env=environment, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{command}: {done.stderr.decode()}")
    return done.stdout


@contextmanager
def new_hub() -> Iterator[Hub]:
    with tempfile.TemporaryDirectory() as home:
        command = [BIN, "serve", "--data", f"{home}/data", "--listen", "127.0.0.1:0"]
        environment = {"HOME": home, "AGENTHUB_LOG": "error", "AGENTHUB__COURIER__ALLOW": "[]"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            try:
                if not (process.stdout and process.stdout.readline()):
                    sys.exit("The hub did not start.")
                yield Hub(Path(home))
            finally:
                process.kill()


Timer = Callable[[Hub, int, int], list[float]]
"""Given a new hub, a size and a count, gives that many times."""


def repeated(once: Callable[[Hub, int], float]) -> Timer:
    return lambda hub, size, count: [once(hub, size) for _ in range(count)]


def with_runs(once: Callable[[Hub, int], float], *, merged: bool = False) -> Timer:
    """On a hub that has had `size` mentions: each with its own run, or all in that of the comment `first`."""

    def timer(hub: Hub, size: int, count: int) -> list[float]:
        for n in range(size):
            hub.post({**comment(), **({"thread": "1", "id": n or "first"} if merged else {})})
        hub.get("/v1/ledger/verify")  # Lists may lag behind until something needs the whole ledger.
        return repeated(once)(hub, size, count)

    return timer


def in_run(mention: Callable[[int], NewComment], once: Callable[[Hub, int, str], float]) -> Timer:
    def timer(hub: Hub, size: int, count: int) -> list[float]:
        token = hub.start_run(mention(size))
        return [once(hub, size, token) for _ in range(count)]

    return timer


def python_sends(mention: Callable[[int], NewComment]) -> Timer:
    def timer(hub: Hub, size: int, count: int) -> list[float]:
        sdk = AgentHub(hub.url, hub.secret)
        return [milliseconds(lambda fields: sdk.notify(**fields), mention(size)) for _ in range(count)]

    return timer


def python_receives(hub: Hub, size: int, count: int) -> list[float]:
    handler = AgentHub(hub.url, hub.secret).handler(lambda _: None)

    def receive(body: bytes, headers: dict[str, str]) -> None:
        if (answer := handler(body, headers)).status != 200:
            raise RuntimeError(answer.body)

    return [milliseconds(receive, *hub.callback(size)) for _ in range(count)]


def typescript(call: str, make: Callable[[Hub, int], object]) -> Timer:
    def timer(hub: Hub, size: int, count: int) -> list[float]:
        inputs = [make(hub, size) for _ in range(count)]
        job = json.dumps({"url": hub.url, "secret": hub.secret, "call": call, "inputs": inputs})
        return list(json.loads(run(["node", str(Path(__file__).with_name("sdk.mjs"))], job)))

    return timer


def callback_as_json(hub: Hub, size: int) -> object:
    body, headers = hub.callback(size)
    return {"body": body.decode(), "headers": headers}


def with_context(count: int) -> NewComment:
    return comment(context=count)


def bare_get(path: str) -> Callable[[Hub, int], float]:
    return lambda hub, size: milliseconds(hub.get, path.format(size))


def verb(line: str) -> Callable[[Hub, int], float]:
    return lambda hub, size: hub.cli(*line.format(size).split())


def bare_trigger(hub: Hub, size: int) -> float:
    return hub.post({"type": "trigger", "kind": "failed", "text": prose(size)})


def cli_trigger(hub: Hub, size: int) -> float:
    return hub.cli("trigger", "failed", "--text", "-", stdin=prose(size))


def bare_reply(hub: Hub, size: int, token: str) -> float:
    return milliseconds(hub.call, "POST", "/v1/run/actions", {"type": "reply", "text": prose(size)}, token)


def cli_reply(hub: Hub, size: int, token: str) -> float:
    return hub.cli("reply", "-", stdin=prose(size), run_token=token)


def bare_thread(hub: Hub, _size: int, token: str) -> float:
    return milliseconds(hub.get, "/v1/run", token)


def cli_thread(hub: Hub, _size: int, token: str) -> float:
    return hub.cli("thread", run_token=token)


def cli_export(hub: Hub, _size: int) -> float:
    return hub.cli("export", str(hub.home / "backup.age"))


@dataclass(frozen=True)
class Case:
    name: str
    unit: str
    sizes: tuple[int, ...]
    timer: Timer
    most_samples: int = sys.maxsize


def cases() -> Iterator[Case]:
    yield Case("HTTP `GET /v1`", "", (0,), repeated(bare_get("/v1")))
    yield Case("CLI `--version`", "", (0,), repeated(verb("--version")))
    yield Case("HTTP runs", "runs", PAGE, with_runs(bare_get("/v1/runs?limit={}")))
    yield Case("CLI `runs`", "runs", PAGE, with_runs(verb("runs --limit {}")))
    yield Case("HTTP ledger", "entries", PAGE, with_runs(bare_get("/v1/ledger?limit={}")))
    yield Case("CLI `ledger`", "entries", PAGE, with_runs(verb("ledger --limit {}")))
    yield Case("HTTP why", "mentions", PAGE, with_runs(bare_get("/v1/ledger/why?id=first"), merged=True))
    yield Case("CLI `why`", "mentions", PAGE, with_runs(verb("why first"), merged=True))
    # Each one derives a key, which is slow on purpose.
    yield Case("CLI `export`", "runs", PAGE, with_runs(cli_export), most_samples=3)
    yield Case("HTTP trigger", "bytes", TEXT, repeated(bare_trigger))
    yield Case("CLI `trigger`", "bytes", TEXT, repeated(cli_trigger))
    yield Case("HTTP reply", "bytes", TEXT, in_run(lambda _: comment(), bare_reply))
    yield Case("CLI `reply`", "bytes", TEXT, in_run(lambda _: comment(), cli_reply))
    yield from comment_cases("bytes", BODY, comment)
    yield from comment_cases("context comments", CONTEXT, with_context)
    yield Case("Python callback", "bytes", BODY, python_receives)
    yield Case("TypeScript callback", "bytes", BODY, typescript("receive", callback_as_json))


def comment_cases(unit: str, sizes: Sizes, mention: Callable[[int], NewComment]) -> Iterator[Case]:
    yield Case("HTTP thread", unit, sizes, in_run(mention, bare_thread))
    yield Case("CLI `thread`", unit, sizes, in_run(mention, cli_thread))
    yield Case("HTTP event", unit, sizes, repeated(lambda hub, size: hub.post(mention(size))))
    yield Case("Python `notify`", unit, sizes, python_sends(mention))
    yield Case("TypeScript `notify`", unit, sizes, typescript("notify", lambda _, size: mention(size)))


def median(case: Case, size: int, samples: int) -> float:
    with new_hub() as hub:
        return statistics.median(case.timer(hub, size, WARM_UP + min(samples, case.most_samples))[WARM_UP:])


def row(case: Case, samples: int) -> str:
    times = [median(case, size, samples) for size in case.sizes]
    inputs = growth = ""
    if case.unit:
        inputs = f"{' / '.join(f'{size:,}' for size in case.sizes)} {case.unit}"
        ratio = (times[2] / case.sizes[2]) / (times[1] / case.sizes[1])
        growth = f"{ratio:.2f}{', **faster than the input**' if ratio > TOLERANCE else ''}"
    cells = [f"{it:.2f}" for it in times] + [""] * (3 - len(times))
    return f"| {' | '.join([case.name, inputs, *cells, growth])} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="loadtest/interfaces/run", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows whose name has one of these, such as CLI")
    parser.add_argument("--samples", type=int, default=21, help="for each median (default: %(default)s)")
    options = parser.parse_args()
    print("| What | Inputs | Small, ms | Middle, ms | Large, ms | Cost of a unit, large / middle |")
    print("|---|---|--:|--:|--:|--:|")
    for case in cases():
        if not options.words or any(word in case.name for word in options.words):
            print(row(case, options.samples), flush=True)


if __name__ == "__main__":
    main()
