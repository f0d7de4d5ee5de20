import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeGuard, get_args, get_type_hints

from ._calling import Call
from ._errors import VerificationError
from ._secret import Headers, Secret
from ._store import AsyncDeliveryStore, Claim, DeliveryStore, Handled, MemoryStore
from .wire import Callback, CallbackAnswer

log = logging.getLogger("agenthub")

Handler: TypeAlias = Callable[[Callback], CallbackAnswer | None]
"""May return `id` and `url` for the comment that it made, or `comments` for `history`."""
AnyHandler: TypeAlias = Handler | Callable[[Callback], Awaitable[CallbackAnswer | None]]

KNOWN_TYPES = [get_args(get_type_hints(kind)["type"])[0] for kind in get_args(Callback)]
ANSWER_FIELDS = list(get_type_hints(CallbackAnswer))


class HandlerOptions(TypedDict, total=False):
    store: DeliveryStore | AsyncDeliveryStore
    """The default is a `MemoryStore`."""
    max_body_bytes: int
    """The default, 2 MiB, holds the largest reply or attachment."""
    on_unknown: Callable[[Any, str], object]
    """Gets signed bodies of no known type, a later hub's or a rule's own, with their id."""


class Response(NamedTuple):
    """What to answer a callback with. A Flask view can return it as it is."""

    body: bytes
    status: int
    headers: dict[str, str]


def respond(status: int, body: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(body.encode(), status, {"content-type": "application/json", **(headers or {})})


def refuse(status: int, error: str, headers: Mapping[str, str] | None = None) -> Response:
    return respond(status, json.dumps({"error": error}), headers)


class Receiver:
    """Verifies a callback, drops it if it is a repeat, and decides the answer."""

    def __init__(self, secret: Secret, handler: AnyHandler, call: Call, options: HandlerOptions) -> None:
        self.max_body_bytes = options.get("max_body_bytes", 2 << 20)
        self._secret = secret
        self._handler = handler
        self._call = call
        self._store = options.get("store", MemoryStore())
        self._on_unknown = options.get("on_unknown", warn_of_unknown)

    async def receive(self, body: bytes, headers: Headers, method: str = "POST") -> Response:
        if method != "POST":
            return refuse(405, "callbacks are posted", {"allow": "POST"})
        if len(body) > self.max_body_bytes:
            return refuse(413, "the body is too large")
        try:
            delivery = self._secret.verify(body, headers)
            parsed = json.loads(body)
        except VerificationError as error:
            return refuse(401, str(error))
        except ValueError:
            return refuse(400, "the body is not JSON")
        try:
            return await self._dispatch(delivery, parsed)
        except Exception:
            log.exception("the callback %s failed", delivery)
            return refuse(500, "the callback was not handled")

    async def _dispatch(self, delivery: str, body: object) -> Response:
        if not is_callback(body):
            return await self._once(delivery, partial(self._handle_unknown, body, delivery))
        if body["type"] == "history":
            # It only reads, and its answer is too large to keep.
            return respond(200, await self._handle(body))
        return await self._once(delivery, partial(self._handle, body))

    async def _handle(self, callback: Callback) -> str:
        return encode_answer(await self._call(self._handler, callback))

    async def _handle_unknown(self, body: object, delivery: str) -> str:
        await self._call(self._on_unknown, body, delivery)
        return "{}"

    async def _once(self, delivery: str, handle: Callable[[], Awaitable[str]]) -> Response:
        claim: Claim = await self._call(self._store.claim, delivery)
        if isinstance(claim, Handled):
            return respond(200, claim.answer)
        if claim == "busy":
            # Not 2xx, since the first try may yet fail; not 409, which counts towards a dead letter.
            return refuse(503, "this callback is being handled", {"retry-after": "1"})
        try:
            answer = await handle()
        except BaseException:
            await self._record(self._store.release, delivery)
            raise
        await self._record(self._store.complete, delivery, answer)
        return respond(200, answer)

    async def _record(self, write: Callable[..., object], *arguments: str) -> None:
        """The hub must hear how the handler fared, whether or not the store did."""
        try:
            await self._call(write, *arguments)
        except Exception:
            log.exception("the delivery store failed")


def is_callback(body: object) -> TypeGuard[Callback]:
    return isinstance(body, dict) and body.get("type") in KNOWN_TYPES and "id" in body and "thread" in body


def encode_answer(answer: object) -> str:
    """A handler may return a whole database row, with a UUID for its id and fields that are private."""
    fields = answer if isinstance(answer, Mapping) else {}
    kept = {name: fields[name] for name in ANSWER_FIELDS if name in fields}
    return json.dumps(kept, ensure_ascii=False, default=str)


def warn_of_unknown(_body: object, delivery: str) -> None:
    log.warning("ignored %s, which is of no known type; `on_unknown` gets those", delivery)
