"""A real hub, a scripted daemon, and the programs that use the installed packages."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
from websockets.sync.client import connect

SDK = Path(__file__).parent.parent
APP = Path(os.environ["AGENTHUB_TEST_APP"])
VECTORS = json.loads((APP / "vectors.json").read_bytes())
PATIENCE = 120
BOB = {"id": 7, "name": "bob", "role": "member"}
COMMENT = {"id": "c-1", "thread": "t", "author": BOB, "text": "@claude 退款 is wrong"}

http = httpx.Client(timeout=PATIENCE, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def command(script, *arguments):
    return ["node" if script.endswith(".js") else sys.executable, script, *arguments]


def environment(url, secret):
    return os.environ | {"AGENTHUB_URL": url, "AGENTHUB_SECRET": secret, "PORT": "0"}


def run(arguments, env=None, check=True):
    done = subprocess.run(arguments, cwd=APP, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


class Server:
    """A program whose first line of output has its URL."""

    def __init__(self, arguments, output, env=None):
        self._output = output
        with output.open("w") as file:
            self._process = subprocess.Popen(arguments, cwd=APP, env=env, stdout=file)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def lines(self):
        assert self._process.poll() is None, "the program ended"
        return self._output.read_text().split("\n")[:-1]

    @property
    def url(self):
        return re.search(r'http://[^\s"]+', eventually(self.lines)[0])[0]

    def printed(self):
        return [json.loads(line) for line in self.lines()[1:]]


class Hub(ExitStack):
    """A hub with the platform `app` and the agent `claude`."""

    def start(self, folder):
        self._folder = folder
        serve = [os.environ["AGENTHUB_BIN"], "serve", "--json", "--listen", "127.0.0.1:0", "--data"]
        self.url = self.enter_context(Server([*serve, folder / "data"], folder / "hub.out")).url
        self._token = (folder / "data/owner-token").read_text().strip()
        self.secret = self.declare(actions=[])["secret"]
        self.env = environment(self.url, self.secret)
        return self

    def owner(self, method, path, body=None):
        answer = http.request(method, f"{self.url}/v1/{path}", json=body, headers=bearer(self._token))
        assert answer.is_success, answer.text
        return answer.json()

    def declare(self, **platform):
        return self.owner("PUT", "platforms/app", {"visibility": "private", "agents": ["claude"], **platform})

    def platform(self, arguments, **platform):
        """Starts a program that takes this hub's callbacks."""
        server = self.enter_context(Server(arguments, self._folder / "platform.out", self.env))
        self.declare(callback=str(httpx.URL(server.url).join("/agenthub/callback")), **platform)
        return server

    def daemon(self):
        token = self.owner("PUT", "daemons/laptop", {"agents": ["claude"]})["token"]
        url = self.url.replace("http", "ws", 1) + "/v1/daemon"
        socket = connect(url, additional_headers=bearer(token), proxy=None, open_timeout=PATIENCE)
        return Daemon(self.url, self.enter_context(socket))


class Daemon:
    def __init__(self, url, socket):
        self._url, self._socket = url, socket
        socket.send(
            json.dumps({"type": "hello", "protocol": 1, "agents": ["claude"], "slots": 4, "running": []})
        )

    def next_run(self):
        while (frame := json.loads(self._socket.recv(PATIENCE)))["type"] != "run":
            pass
        return frame

    def act(self, run, **action):
        answer = http.post(f"{self._url}/v1/run/actions", json=action, headers=bearer(run["token"]))
        assert answer.status_code == 202, answer.text
        return answer.json()

    def finish(self, run, text):
        attempt = {"run": run["run"], "attempt": run["attempt"]}
        self._socket.send(json.dumps({"type": "finish", "outcome": "completed", "text": text, **attempt}))


def bearer(token):
    return {"authorization": f"Bearer {token}"}
