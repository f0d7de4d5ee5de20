from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import anyio

from ._receiver import Receiver, Response
from ._secret import Headers

Receive: TypeAlias = Callable[[], Awaitable[Mapping[str, Any]]]
Send: TypeAlias = Callable[[dict[str, Any]], Awaitable[None]]


@dataclass(frozen=True)
class AsgiApp:
    """A class, because Starlette's router takes a function for a view."""

    receiver: Receiver

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        body = await read_body(receive, self.receiver.max_body_bytes)
        if body is None:
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        response = await self.respond(body, headers, scope["method"])
        fields = [(name.encode(), value.encode()) for name, value in response.headers.items()]
        await send({"type": "http.response.start", "status": response.status, "headers": fields})
        await send({"type": "http.response.body", "body": response.body})

    async def respond(self, body: bytes, headers: Headers, method: str = "POST") -> Response:
        # A handler that was cut off when the hub hung up would do half its work twice.
        with anyio.CancelScope(shield=True):
            response = await self.receiver.receive(body, headers, method)
        return response  # noqa: RET504 (mypy takes the scope for one that may swallow the return)


async def read_body(receive: Receive, limit: int) -> bytes | None:
    """Stops once past the limit. None if the client left."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > limit or not message.get("more_body"):
            return bytes(body)
    return None
