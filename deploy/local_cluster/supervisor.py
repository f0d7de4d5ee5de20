"""Starts services in stages, restarts those that die, and stops them."""

import sys
import time

from .child import Child
from .failure import Failure
from .folder import Folder
from .service import Service

START_TIMEOUT_SECS = 120
STOP_TIMEOUT_SECS = 20
SECS_BETWEEN_STARTS = 0.5


class Supervisor:
    def __init__(self, folder: Folder) -> None:
        self._logs = folder.subfolder("logs")
        self._holds = folder.subfolder("hold")
        self._children: list[Child] = []
        for hold in self._holds.iterdir():
            hold.unlink()

    def start(self, services: list[Service]) -> None:
        """Starts services and waits until they are ready. If one dies now, a restart would not help."""
        for service in services:
            self._children.append(Child(service, self._logs / f"{service.name}.log"))
        stage = self._children[-len(services) :]
        deadline = time.monotonic() + START_TIMEOUT_SECS
        for child in stage:
            while not child.service.is_ready():
                for other in stage:
                    if not other.is_running():
                        raise Failure(f"{other.service.name} did not start:\n{other.last_words()}")
                if time.monotonic() > deadline:
                    raise Failure(f"{child.service.name} did not become ready:\n{child.last_words()}")
                time.sleep(0.02)

    def restart_the_dead(self) -> None:
        """A file in `hold`, named after a process, keeps it down."""
        for child in self._children:
            name = child.service.name
            rested = time.monotonic() - child.started_at > SECS_BETWEEN_STARTS
            if not child.is_running() and rested and not (self._holds / name).exists():
                print(f"Restarting {name}; see {child.log}", file=sys.stderr)
                child.start()

    def running(self) -> list[dict[str, object]]:
        return [child.describe() for child in self._children if child.is_running()]

    def stop(self, roles_in_order: list[list[str]]) -> None:
        for roles in roles_in_order:
            stage = [child for child in self._children if child.service.role in roles]
            for child in stage:
                child.ask_to_stop()
            deadline = time.monotonic() + STOP_TIMEOUT_SECS
            for child in stage:
                child.wait_or_kill(deadline)
