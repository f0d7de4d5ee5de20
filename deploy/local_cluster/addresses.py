"""Free loopback ports that stay ours while their processes are down."""

import socket

from .failure import Failure
from .folder import Folder

HOST = "127.0.0.1"
FILE = "addresses.json"


class Addresses:
    def __init__(self, folder: Folder, via: dict[str, str]) -> None:
        self._folder = folder
        self._via = via
        self._dialled: set[str] = set()
        # Only the URL is worth keeping. Any other old port may since have been reserved by another cluster.
        earlier_port = folder.read_json(FILE).get("proxy", ":0").partition(":")[2]
        self._reserved = {"proxy": _reserve(int(earlier_port))}

    def port(self, name: str) -> int:
        if name not in self._reserved:
            self._reserved[name] = _reserve(0)
        return int(self._reserved[name].getsockname()[1])

    def listen(self, name: str) -> str:
        """Where a process listens."""
        return f"{HOST}:{self.port(name)}"

    def dial(self, name: str) -> str:
        """Where other processes reach it."""
        self._dialled.add(name)
        return self._via.get(name) or self.listen(name)

    def save(self) -> None:
        """Called before anything starts, so that a relay can look up where to pass its connections."""
        if unknown := self._via.keys() - self._dialled:
            raise Failure(f"--via cannot relay {min(unknown)}, only {', '.join(sorted(self._dialled))}.")
        self._folder.write_json(FILE, {name: self.listen(name) for name in self._reserved})


def _reserve(preferred: int) -> socket.socket:
    """Bound but never listening: our server can bind it too, and the kernel gives it to nobody else."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        reservation.bind((HOST, preferred))
    except OSError:
        reservation.bind((HOST, 0))
    return reservation
