"""The Compose files, as the real Compose reads them.

No container runs. Each service is one process of this machine's own program, with the service's command,
environment and mounted files, and with its addresses and paths mapped to loopback and the test's folder.
"""

import json
import os
import re
import shutil
import socketserver
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import BIN, ROOT, Instance, Provider, eventually, fetch, run, sql


@pytest.fixture
def folder(host):
    """A copy of deploy/compose, without any secrets that the checkout has."""
    shutil.copytree(ROOT / "deploy", host.home / "deploy", ignore=shutil.ignore_patterns(".env", "tls"))
    return host.home / "deploy/compose"


def compose(folder, status=0):
    said = run("docker-compose", "config", "--format=json", cwd=folder, status=status, env={"PATH": os.environ["PATH"]})
    return said if status else json.loads(said.replace("$$", "$"))


class Dns(socketserver.BaseRequestHandler):
    """In place of Docker's: a service's name has one address."""

    def handle(self):
        query, socket = self.request
        question = query[12 : query.index(0, 12) + 5]
        is_known = question[1:-5].decode() in self.server.names and question[-4:-2] == b"\0\1"
        record = bytes.fromhex("c00c 0001 0001 0000003c 0004 7f000001") * is_known
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, is_known, 0, 0, 0, 0])
        socket.sendto(header + question + record, self.client_address)


@pytest.fixture
def dns():
    with socketserver.UDPServer(("127.0.0.1", 0), Dns) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


class Project:
    def __init__(self, host, folder, dns):
        self.host, self.dns, self.model = host, dns, compose(folder)
        self.services = dns.names = self.model["services"]
        self.url = f"https://localhost:{host.port('443')}"
        self.ca = host.home / "proxy/data/caddy/pki/authorities/local/root.crt"
        for name, service in self.services.items():
            assert ("ports" in service) == (name == "proxy")
            assert service["read_only"] and service["cap_drop"] == ["ALL"]

    def files(self, service):
        """What it has at each path: a file of the host's, or an empty folder."""
        secrets = self.model.get("secrets")
        return (
            {Path("/run/secrets", it["target"]): secrets[it["source"]]["file"] for it in service.get("secrets", [])}
            | {Path(it["target"]): it["type"] == "bind" and it["source"] for it in service.get("volumes", [])}
            | {Path(it.partition(":")[0]): None for it in service.get("tmpfs", [])}
        )

    def mapped(self, name, text):
        service, port_of = self.services[name], self.host.port

        def address(found):
            peer = name if found[1] == "0.0.0.0" else found[1]
            assert service["networks"].keys() & self.services[peer]["networks"], f"{name} cannot reach {peer}"
            port = os.environ["PGPORT"] if found[0] == "postgres:5432" else port_of(f"{peer}:{found[2]}")
            # The router looks its peers up by itself.
            return f"{peer if name == 'router' != peer else '127.0.0.1'}:{port}"

        text = re.sub(rf"\b(0\.0\.0\.0|{'|'.join(self.services)}):(\d{{4}})\b", address, text)
        for path in self.files(service):
            text = re.sub(rf"^{re.escape(str(path))}$", f"{self.host.home / name}{path}", text)
        for theirs, ours in {
            "https://localhost": self.url,
            "127.0.0.11:53": "{}:{}".format(*self.dns.server_address),
            "bind 0.0.0.0\nport 6379": f"bind 127.0.0.1\nport {port_of('redis:6379')}",
            "admin off": f"admin off\ndefault_bind 127.0.0.1\nhttp_port {port_of('80')}\nhttps_port {port_of('443')}",
        }.items():
            text = text.replace(theirs, ours)
        return text

    def start(self, name):
        service, root = self.services[name], self.host.home / name
        for path, source in self.files(service).items():
            copy = Path(f"{root}{path}")
            (copy.parent if source else copy).mkdir(parents=True, exist_ok=True)
            if source:
                copy.write_text(self.mapped(name, Path(source).read_text()))
        environment = {
            key: self.mapped(name, value) for key, value in service["environment"].items() if value is not None
        }
        if name == "proxy":  # As its image does.
            environment |= {"XDG_DATA_HOME": f"{root}/data", "XDG_CONFIG_HOME": f"{root}/config"}
        entrypoint = [BIN] if "build" in service else []
        self.host.start(*entrypoint, *(self.mapped(name, it) for it in service["command"]), **environment)
        return environment

    def get(self, path):
        return eventually(lambda: fetch(self.url + path, ca=self.ca), path)


def answers_a_comment(instance):
    instance.comment("hello")
    instance.work()
    instance.answers("hello")


def test_the_single_hub_serves_over_tls(host, folder, dns):
    assert "DOMAIN" in compose(folder / "hub", status=1)
    (folder / "hub/.env").write_text("DOMAIN=localhost")
    project = Project(host, folder / "hub", dns)
    for name in project.services:
        project.start(name)
    project.get("/readyz")
    data = host.home / "hub/var/lib/agenthub"
    answers_a_comment(Instance(host, project.url, (data / "owner-token").read_text().strip(), project.ca))
    link = json.loads(host.agenthub("console", "--data", data, "--json"))["url"]
    assert link.startswith(project.url) and "<form" in project.get(urlsplit(link).path)


def test_the_cluster_serves_over_tls(host, folder, dns):
    folder /= "cluster"
    (folder / ".env").write_text("DOMAIN=localhost")
    assert "run ./init first" in compose(folder, status=1)
    (folder / ".env").unlink()
    run(folder / "init", "localhost")
    secrets = (folder / ".env").read_text()
    run(folder / "init", "example.com")
    assert (folder / ".env").read_text() == secrets
    assert not any((folder / name).stat().st_mode & 0o077 for name in [".env", "tls"])

    project = Project(host, folder, dns)
    database = project.services["postgres"]["environment"]
    for statement in [
        "CREATE USER {POSTGRES_USER} PASSWORD '{POSTGRES_PASSWORD}'",
        "CREATE DATABASE {POSTGRES_DB} OWNER {POSTGRES_USER}",
    ]:
        sql(os.environ["AGENTHUB_TEST_POSTGRES"], statement.format(**database))
    started = {name: project.start(name) for name in sorted(project.services, reverse=True) if name != "postgres"}
    assert {name for name, it in started.items() if "AGENTHUB__DATABASE__URL" in it} == {"hub", "control"}

    def private(name, path):
        return fetch(f"http://{started[name]['AGENTHUB__TELEMETRY__PRIVATE_LISTEN']}{path}")

    for name in ["hub", "ingress", "gateway", "courier", "control"]:
        eventually(lambda name=name: private(name, "/readyz"), name)
    # The cluster would work without them, so ask.
    for backend in ["nats", "redis"]:
        is_up = re.compile(rf'agenthub_backend_up{{.*"{backend}".*}} 1')
        eventually(lambda is_up=is_up: is_up.search(private("hub", "/metrics")), backend)
    project.get("/readyz")
    alice = Provider(project.url, started["control"]["AGENTHUB__PROVIDER__TOKEN"], project.ca).create(host, "alice")
    answers_a_comment(alice)

    # A rotation's old key reaches the two roles that need it, and no other.
    (folder / ".env").write_text(f"{secrets}AGENTHUB__DATABASE__OLD_MASTER_KEY=retiring\n")
    assert {name for name, it in compose(folder)["services"].items() if "retiring" in str(it)} == {"hub", "control"}
