"""Real processes, and an instance seen as its owner, its platform and its daemon see it."""

import base64
import hashlib
import hmac
import json
import os
import secrets
import socket
import ssl
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

BIN = os.environ["AGENTHUB_BIN"]
ROOT = Path(__file__).parents[2]
# It only turns a hang into a failure, and says nothing about speed.
PATIENCE = int(os.environ.get("AGENTHUB_TEST_PATIENCE", 120))


def eventually(probe, what):
    """Polls until `probe` gives something true. A server that is not up, or a file not yet there, is a no."""
    deadline, last = time.monotonic() + PATIENCE, None
    while True:
        try:
            if found := probe():
                return found
        except OSError as error:
            last = error
        assert time.monotonic() < deadline, f"gave up waiting for {what}: {last}"
        time.sleep(0.03)


def run(*command, status=0, **options):
    """Gives the standard output of a command that should succeed, and the errors of one that should not."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def sql(database, query):
    return run("psql", "--no-psqlrc", "--tuples-only", "--no-align", database, "--command", query).strip()


def new_database():
    server, name = os.environ["AGENTHUB_TEST_POSTGRES"], f"test_{secrets.token_hex(8)}"
    sql(server, f"CREATE DATABASE {name}")
    return f"{server.rpartition('/')[0]}/{name}"


def new_key():
    return base64.b64encode(secrets.token_bytes(32)).decode()


def fetch(url, method="GET", body=None, headers=(), ca=None):
    handlers = [urllib.request.ProxyHandler({})]
    if ca:
        handlers.append(urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca)))
    request = urllib.request.Request(url, body, {"content-type": "application/json", **dict(headers)}, method=method)
    with urllib.request.build_opener(*handlers).open(request, timeout=PATIENCE) as answer:
        return answer.read().decode() or answer.status


class Host:
    """One test's folder, ports and processes."""

    def __init__(self, home):
        self.home, self.processes, self.ports = home, [], {}

    def port(self, name):
        """Others can listen on it, and the system gives it to nobody else."""
        if name not in self.ports:
            held = self.ports[name] = socket.socket()
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
        return self.ports[name].getsockname()[1]

    def start(self, *command, **environment):
        environment |= {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        with (self.home / f"{len(self.processes)}-{Path(command[0]).name}.log").open("w") as log:
            process = subprocess.Popen(
                command, env=environment, cwd=self.home, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process

    def agenthub(self, *arguments, status=0, **environment):
        return run(BIN, *arguments, status=status, env={"HOME": str(self.home), **environment})

    def close(self):
        for process in self.processes:
            stop(process)
        for held in self.ports.values():
            held.close()
        logs = "\n".join(f"--- {log.name}\n{log.read_text()}" for log in sorted(self.home.rglob("*.log")))
        print(logs)
        assert "panicked" not in logs


def stop(process):
    """As a crash would. local-cluster's own processes die with it."""
    process.kill()
    process.communicate()


class Api:
    def __init__(self, url, token, ca=None):
        self.url, self.token, self.ca = url, token, ca

    def call(self, method, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        return self.send(method, path, data, {"authorization": f"Bearer {self.token}"})

    def send(self, method, path, data, headers):
        """Again after a 503, as every caller must: a role takes a moment to find a hub that has restarted."""

        def attempt():
            try:
                return fetch(self.url + path, method, data, headers, self.ca)
            except urllib.error.HTTPError as error:
                assert error.code == 503, error.read()
                raise

        answer = eventually(attempt, f"{method} {path}")
        return None if answer == 204 else json.loads(answer)


class Provider(Api):
    def create(self, host, name):
        created = self.call("POST", "/provider/v1/instances", {"name": name})
        return Instance(host, created["url"], created["owner_token"], self.ca)


class Cluster(Provider):
    """deploy/local-cluster, with a new NATS, a new Redis and new certificates."""

    def __init__(self, host, database, master_key, hubs=1):
        self.folder = host.home / f"cluster-{len(host.processes)}"
        self.folder.mkdir()
        (self.folder / "secrets.json").write_text(json.dumps({"master_key": master_key}))
        counts = ["--count=ingress=1", "--count=gateway=1", f"--count=hub={hubs}"]
        command = [ROOT / "deploy/local-cluster", "--dir", self.folder, *counts]
        self.process = host.start(*command, AGENTHUB_BIN=BIN, AGENTHUB__DATABASE__URL=database)
        manifest = eventually(self.manifest, "the cluster")
        super().__init__(manifest["url"], manifest["provider_token"])

    def manifest(self):
        assert self.process.poll() is None, "the cluster has stopped"
        return json.loads((self.folder / "cluster.json").read_text())


class Instance(Api):
    """It has a platform that pulls its callbacks, and a daemon that is offline until `work`."""

    def __init__(self, host, url, token, ca=None):
        super().__init__(url, token, ca)
        self.host = host
        platform = {"pull": True, "visibility": "private", "agents": ["claude"]}
        self.secret = self.call("PUT", "/v1/platforms/tracker", platform)["secret"]
        self.daemon_token = self.call("PUT", "/v1/daemons/laptop", {"agents": ["claude"]})["token"]

    def signature(self, headers, body):
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body}".encode()
        digest = hmac.digest(base64.b64decode(self.secret.removeprefix("whsec_")), signed, "sha256")
        return f"v1,{base64.b64encode(digest).decode()}"

    def comment(self, word):
        """Mentions the agent with `word`, in a thread of that name."""
        author = {"id": "bob", "role": "member"}
        body = json.dumps({"type": "comment", "id": word, "thread": word, "author": author, "text": f"@claude {word}!"})
        headers = {"webhook-id": word, "webhook-timestamp": str(int(time.time()))}
        headers["webhook-signature"] = self.signature(headers, body)
        headers["agenthub-key"] = hashlib.sha256(self.secret.encode()).hexdigest()[:16]
        return self.send("POST", "/v1/events", body.encode(), headers)

    def work(self):
        """Starts the real daemon, with an agent that repeats its prompt."""
        home = self.host.home / f"laptop-{len(self.host.processes)}"
        run("git", "init", home / "shop", env={})
        author = ["-c", "user.name=Alice", "-c", "user.email=alice@example.com"]
        run("git", *author, "commit", "--allow-empty", "--message=Start", cwd=home / "shop", env={})
        (home / "daemon.toml").write_text(
            f'url = "{self.url}"\ntoken = "{self.daemon_token}"\n'
            'agents.claude = { driver = "command", command = ["cat"], workspace = "shop" }\n'
        )
        trust = {"SSL_CERT_FILE": str(self.ca)} if self.ca else {}
        return self.host.start(BIN, "daemon", "--config", home / "daemon.toml", XDG_STATE_HOME=str(home), **trust)

    def answers(self, *words):
        """Takes callbacks until each of these comments has its reply. Gives the replies' runs."""
        runs = {}

        def pull():
            for item in self.call("POST", "/v1/platforms/tracker/pull", {"wait_secs": 1})["items"]:
                assert self.signature(item["headers"], item["body"]) in item["headers"]["webhook-signature"]
                self.call("POST", f"/v1/deliveries/{item['id']}/report", {"attempt": item["attempt"], "status": 200})
                reply = json.loads(item["body"])
                if reply.get("notice") != "offline":
                    assert f"{reply['thread']}!" in reply["text"]
                    assert reply["thread"] in set(words) - set(runs)
                    runs[reply["thread"]] = reply["run"]
            return len(runs) == len(words)

        eventually(pull, f"replies to {words}")
        return runs
