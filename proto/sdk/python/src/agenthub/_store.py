import threading
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from cachetools import LRUCache, TTLCache

CLAIM_SECONDS = 5 * 60


@dataclass(frozen=True)
class Handled:
    answer: str


Claim: TypeAlias = Literal["claimed", "busy"] | Handled
"""`claimed`: handle it now. `busy`: it is being handled."""


class DeliveryStore(Protocol):
    """Remembers callbacks by id, so that a repeat does not reach the handler."""

    def claim(self, delivery: str, /) -> Claim:
        """Must be atomic. A claim must lapse after some minutes, in case its process dies."""

    def complete(self, delivery: str, answer: str, /) -> None:
        """The handler succeeded. Keep the answer for 7 days, during which a dead letter can be resent."""

    def release(self, delivery: str, /) -> None:
        """The handler failed, so the next try must reach it."""


class AsyncDeliveryStore(Protocol):
    """A `DeliveryStore` for async handlers only."""

    async def claim(self, delivery: str, /) -> Claim: ...
    async def complete(self, delivery: str, answer: str, /) -> None: ...
    async def release(self, delivery: str, /) -> None: ...


class MemoryStore:
    """The default store: the latest callbacks of one process, until it ends."""

    def __init__(self, capacity: int = 10_000) -> None:
        self._lock = threading.Lock()
        self._busy: TTLCache[str, None] = TTLCache(capacity, CLAIM_SECONDS)
        self._handled: LRUCache[str, Handled] = LRUCache(capacity)

    def claim(self, delivery: str) -> Claim:
        with self._lock:
            if handled := self._handled.get(delivery):
                return handled
            if delivery in self._busy:
                return "busy"
            self._busy[delivery] = None
            return "claimed"

    def complete(self, delivery: str, answer: str) -> None:
        with self._lock:
            self._handled[delivery] = Handled(answer)
            self._busy.pop(delivery, None)

    def release(self, delivery: str) -> None:
        with self._lock:
            self._busy.pop(delivery, None)
