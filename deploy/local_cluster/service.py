"""What the supervisor needs to know of a process, and ways to ask whether one is ready."""

import http.client
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PROBE_TIMEOUT_SECS = 2


@dataclass(frozen=True)
class Service:
    name: str
    role: str
    command: list[str]
    is_ready: Callable[[], bool]
    details: dict[str, str]
    """Its addresses and files, for cluster.json."""
    environment: dict[str, str] = field(default_factory=dict)
    spawn_options: dict[str, Any] = field(default_factory=dict)
    """More arguments for `subprocess.Popen`."""
    stop_signal: signal.Signals = signal.SIGTERM
    orphan_signal: signal.Signals = signal.SIGKILL
    """What the kernel sends it if the supervisor dies."""


def accepts_connections(address: str) -> bool:
    host, _, port = address.partition(":")
    try:
        socket.create_connection((host, int(port)), PROBE_TIMEOUT_SECS).close()
    except OSError:
        return False
    return True


def answers_ok(address: str, path: str) -> bool:
    connection = http.client.HTTPConnection(address, timeout=PROBE_TIMEOUT_SECS)
    try:
        connection.request("GET", path)
        return connection.getresponse().status == http.client.OK
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
