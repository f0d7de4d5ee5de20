"""Puts the cluster together, and keeps it running."""

import json
import os
import resource
import shlex
import signal
import sys
import time
import urllib.request
from pathlib import Path

from . import bus, certificates, postgres, programs, proxy
from .addresses import Addresses
from .failure import Failure
from .folder import Folder
from .options import Options, parse
from .roles import Roles
from .service import Service
from .supervisor import Supervisor

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
MANIFEST = "cluster.json"
EDGES = ["ingress", "gateway", "courier", "control"]
# The proxy outlives the edges, so that their last answers and close frames get through.
STOP_ORDER = [EDGES, ["proxy", "hub"], ["postgres", "nats", "redis"]]


def main() -> int:
    options = parse()
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)
    try:
        _run(options)
    except KeyboardInterrupt:
        pass
    except (Failure, OSError) as failure:
        print(f"local-cluster: {failure}", file=sys.stderr)
        return 1
    return 0


def _stop(*_: object) -> None:
    # A second signal must not cut the orderly stop short.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _run(options: Options) -> None:
    programs.require(
        ["openssl", *bus.PROGRAMS, *proxy.PROGRAMS, *([] if options.database_url else postgres.PROGRAMS)]
    )
    binary = programs.agenthub()
    os.umask(0o077)
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))

    folder = Folder(options.dir)
    manifest = folder.path / MANIFEST
    manifest.unlink(missing_ok=True)
    addresses = Addresses(folder, options.via)
    stages = _stages(binary, options, folder, addresses)
    addresses.save()

    url = f"http://{addresses.listen('proxy')}"
    cluster = {
        "url": url,
        "provider_token": options.environment.get("AGENTHUB__PROVIDER__TOKEN", folder.secrets.provider_token),
        "postgres_url": options.database_url or postgres.url(folder, addresses.listen("postgres")),
    }
    supervisor = Supervisor(folder)
    try:
        for stage in stages:
            supervisor.start(stage)
        published = supervisor.running()
        folder.write_json(MANIFEST, {**cluster, "processes": published})
        _greet(url, manifest, _console_link(url, cluster["provider_token"]))
        while True:
            time.sleep(0.05)
            supervisor.restart_the_dead()
            if (running := supervisor.running()) != published:
                folder.write_json(MANIFEST, {**cluster, "processes": running})
                published = running
    finally:
        manifest.unlink(missing_ok=True)
        supervisor.stop(STOP_ORDER)


def _stages(binary: str, options: Options, folder: Folder, addresses: Addresses) -> list[list[Service]]:
    """Each stage needs those before it."""
    certificates.issue(folder.subfolder("tls"), options.counts)
    roles = Roles(binary, options, folder, addresses)
    database = [] if options.database_url else [postgres.service(folder, addresses)]
    return [
        [*database, *bus.nats(folder, addresses, options.replicas("nats")), bus.redis(folder, addresses)],
        roles.services("hub"),
        roles.services(*EDGES),
        [proxy.service(options, folder, addresses)],
    ]


def _console_link(url: str, token: str) -> str:
    request = urllib.request.Request(
        f"{url}/provider/v1/console/link", method="POST", headers={"Authorization": f"Bearer {token}"}
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
            return str(json.load(answer)["url"])
    except OSError:
        return "run `agenthub provider console` for a link"


def _greet(url: str, manifest: Path, link: str) -> None:
    token = f"$(jq -r .provider_token {shlex.quote(str(manifest))})"
    print(
        f"The cluster is serving on {url}\n"
        f"Its processes, their logs and the provider token are listed in {manifest}\n\n"
        f"Open the console, once and within 15 minutes: {link}\n\n"
        "Or create an instance with the API:\n\n"
        f'  curl {url}/provider/v1/instances --json \'{{"name":"alice"}}\' \\\n'
        f'    --header "Authorization: Bearer {token}"\n\n'
        "Ctrl-C stops the cluster. The same --dir starts it again with its data.",
        flush=True,
    )
