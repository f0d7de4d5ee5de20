from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

from ._calling import run_blocking
from ._receiver import Receiver


@dataclass(frozen=True)
class WsgiApp:
    receiver: Receiver

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = {
            name.removeprefix("HTTP_").replace("_", "-"): value
            for name, value in environ.items()
            if name.startswith("HTTP_")
        }
        # One byte past the limit shows that the body is too large.
        body = read_body(environ, self.receiver.max_body_bytes + 1)
        response = run_blocking(self.receiver.receive(body, headers, environ["REQUEST_METHOD"]))
        start_response(f"{response.status} {HTTPStatus(response.status).phrase}", [*response.headers.items()])
        return [response.body]


def read_body(environ: WSGIEnvironment, at_most: int) -> bytes:
    length = environ.get("CONTENT_LENGTH") or ""
    if length.isdecimal():
        at_most = min(at_most, int(length))
    elif not environ.get("wsgi.input_terminated"):
        # Reading would wait for the client to hang up.
        return b""
    body = bytearray()
    while len(body) < at_most and (chunk := environ["wsgi.input"].read(at_most - len(body))):
        body += chunk
    return bytes(body)
