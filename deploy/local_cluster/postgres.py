"""Postgres, with its default settings."""

import os
import pwd
import shutil
import signal
from pathlib import Path
from typing import Any

from . import programs
from .addresses import HOST, Addresses
from .folder import Folder
from .service import Service, accepts_connections

PROGRAMS = ["initdb", "postgres"]
ENVIRONMENT = {"LC_ALL": "C"}


def url(folder: Folder, address: str) -> str:
    return f"postgres://postgres:{folder.secrets.postgres}@{address}/postgres"


def service(folder: Folder, addresses: Addresses) -> Service:
    home = folder.subfolder("data/postgres")
    password = folder.write("data/postgres/password", folder.secrets.postgres)

    # Postgres refuses to run as root, and another user may not be allowed through the folders above
    # its own. An inherited descriptor leads straight there.
    descriptor = os.open(home, os.O_RDONLY)
    shortcut = f"/proc/self/fd/{descriptor}"
    options: dict[str, Any] = {"pass_fds": [descriptor], "cwd": "/"}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for path in home, password:
            os.chown(path, nobody.pw_uid, nobody.pw_gid)

    data = home / "data"
    if not data.exists():
        # Under another name until it is whole, in case we are interrupted.
        shutil.rmtree(home / "new", ignore_errors=True)
        initdb = [programs.path("initdb"), f"--pgdata={shortcut}/new", f"--pwfile={shortcut}/password"]
        initdb += ["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8"]
        programs.run(initdb, env=ENVIRONMENT, **options)
        (home / "new").rename(data)

    address, port = addresses.listen("postgres"), str(addresses.port("postgres"))
    return Service(
        name="postgres",
        role="postgres",
        command=[programs.path("postgres"), "-D", f"{shortcut}/data", "-h", HOST, "-p", port, "-k", ""],
        is_ready=lambda: _says_ready(data) and accepts_connections(address),
        details={"address": address, "data": str(data)},
        environment=ENVIRONMENT,
        spawn_options=options,
        stop_signal=signal.SIGINT,  # SIGTERM would wait for its clients to leave.
        orphan_signal=signal.SIGQUIT,  # SIGKILL would leave its shared memory behind.
    )


def _says_ready(data: Path) -> bool:
    try:
        return "\nready" in (data / "postmaster.pid").read_text()
    except FileNotFoundError:
        return False
