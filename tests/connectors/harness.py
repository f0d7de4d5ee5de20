"""A real hub, and a daemon that does only what its test says."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
from websockets.sync.client import connect

BIN = os.environ["AGENTHUB_BIN"]
HERE = Path(__file__).parent
AGENTS = ["claude", "codex"]
# It only turns a hang into a failure, and says nothing about speed.
PATIENCE = int(os.environ.get("AGENTHUB_TEST_PATIENCE", 120))


def eventually(probe, what="a condition"):
    """Polls until `probe` gives something true."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return found


def reserve_port():
    """Others can listen on it, and the system gives it to nobody else while the socket is open."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


def node(script, *arguments):
    """Runs one of `oracles/`, and gives the JSON that it prints."""
    done = subprocess.run(
        ["node", HERE / "oracles" / script, *arguments], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


class Instance:
    def __init__(self, url, token, home):
        self.url, self.token, self.home = url, token, home
        headers = {"authorization": f"Bearer {token}", "connection": "close"}
        self.api = httpx.Client(base_url=f"{url}/v1", headers=headers, timeout=PATIENCE, trust_env=False)

    def call(self, method, path, body=None):
        answer = self.api.request(method, path, json=body)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def cli(self, *arguments, **environment):
        """Starts a command as its owner."""
        environment |= {"HOME": str(self.home), "AGENTHUB_URL": self.url, "AGENTHUB_TOKEN": self.token}
        return subprocess.Popen(
            [BIN, *map(str, arguments)],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run_cli(self, *arguments, status=0, **environment):
        program = self.cli(*arguments, **environment)
        output = program.communicate(timeout=PATIENCE)[0]
        assert program.returncode == status, output
        return output

    def ledger(self, kind=""):
        entries = self.call("GET", "/ledger?limit=1000")["items"]
        return [entry for entry in entries if entry["kind"].startswith(kind)]

    def runs(self):
        return self.call("GET", "/runs")["items"]

    def health(self, name="chat"):
        return self.call("GET", f"/platforms/{name}")["health"]

    def drained(self):
        """After this, a callback that has not arrived was never committed."""
        eventually(lambda: not self.call("GET", "/deliveries?state=pending")["items"], "an empty outbox")


class Hub(Instance):
    """A self-hosted one. `config` has keys such as `COURIER__ALLOW`."""

    def __init__(self, home, port=None, **config):
        home.mkdir(exist_ok=True)
        self.home, self.port, self.log = home, port or reserve_port(), home / "log"
        self.config = {f"AGENTHUB__{key}": value for key, value in config.items()}
        self.address = "{}:{}".format(*self.port.getsockname())
        self.start()
        super().__init__(f"http://{self.address}", (home / "data/owner-token").read_text().strip(), home)

    def start(self):
        command = [BIN, "serve", "--listen", self.address, "--data", self.home / "data"]
        with self.log.open("a") as log:
            environment = {"HOME": str(self.home), **self.config}
            self.process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
        assert b"listening" in self.process.stdout.readline(), self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.port.close()
        print(log := self.log.read_text())
        assert "panicked" not in log


class Daemon:
    def __init__(self, hub):
        self.hub, self.socket, self.offered = hub, None, set()
        self.token = hub.call("PUT", "/daemons/laptop", {"agents": AGENTS})["token"]

    def connect(self):
        self.close()
        url, headers = f"ws{self.hub.url[4:]}/v1/daemon", {"authorization": f"Bearer {self.token}"}
        self.socket = connect(url, additional_headers=headers, proxy=None, open_timeout=PATIENCE)
        abilities = {"claude": {"agent_commands": ["ssh"]}}
        self.send(type="hello", protocol=1, agents=AGENTS, slots=8, running=[], abilities=abilities)
        assert json.loads(self.socket.recv(PATIENCE))["type"] == "welcome"
        return self

    def close(self):
        if self.socket:
            self.socket.close()

    def send(self, **frame):
        self.socket.send(json.dumps(frame))

    def next_run(self):
        """The whole of the next run that it is offered."""
        while True:
            frame = json.loads(self.socket.recv(PATIENCE))
            if frame["type"] == "run" and frame["run"] not in self.offered:
                self.offered.add(frame["run"])
                return frame | self.as_agent(frame, "GET", "/run")

    def as_agent(self, run, method, path, body=None):
        answer = self.hub.api.request(method, path, json=body, headers={"authorization": f"Bearer {run['token']}"})
        assert answer.is_success, answer.text
        return answer.json()

    def act(self, run, **action):
        return self.as_agent(run, "POST", "/run/actions", action)

    def finish(self, run, text=None, outcome="completed", **fields):
        """Returns once the result is committed."""
        self.send(type="finish", run=run["run"], attempt=run["attempt"], outcome=outcome, text=text, **fields)
        eventually(lambda: self.hub.call("GET", f"/runs/{run['run']}")["state"] == outcome, "the run's end")
