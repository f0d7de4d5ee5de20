import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, Generic, TypeVar, Unpack

import anyio
import httpx

from ._asgi import AsgiApp
from ._calling import call_blocking, call_in_loop, run_blocking
from ._receiver import AnyHandler, Handler, HandlerOptions, Receiver, Response
from ._secret import Headers, Secret
from ._sender import Sender, events_url
from ._wsgi import WsgiApp
from .wire import Accepted, CommentDeletion, CommentEdit, NewComment, NewTrigger, Verdict

Result = TypeVar("Result")
Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


class Client(ABC, Generic[Result, Http]):
    def __init__(
        self, url: str, secret: str, *, timeout: float = 10, retry_for: float = 30, http: Http | None = None
    ) -> None:
        """
        `timeout` bounds each wait of a try, and `retry_for` all the tries, in seconds. The default outlasts
        a restart or a migration of the hub. `http` is a client of your own, such as to keep connections.
        """
        endpoint = events_url(url)
        self._secret = Secret(secret)
        self._http: Http = http or self._new_http(
            # With no idle connections there is nothing to close, and nothing tied to one loop or process.
            limits=httpx.Limits(max_connections=100, max_keepalive_connections=0),
            # A proxy would see plain HTTP in clear.
            trust_env=endpoint.scheme == "https",
        )
        self._sender = Sender(endpoint, self._secret, timeout, retry_for, self._post, self._sleep)

    def notify(self, **comment: Unpack[NewComment]) -> Result:
        """Reports a new comment, which wakes the agents that it mentions."""
        return self._send({**comment, "type": "comment"})

    def edit(self, **edit: Unpack[CommentEdit]) -> Result:
        """Reports an edit. It wakes nobody, but a run that still waits gets the new text."""
        return self._send({**edit, "type": "comment_edited"})

    def delete(self, **deletion: Unpack[CommentDeletion]) -> Result:
        """Reports a deletion, which takes the comment out of any run that still waits."""
        return self._send({**deletion, "type": "comment_deleted"})

    def verdict(self, **verdict: Unpack[Verdict]) -> Result:
        """Reports that somebody accepted or rejected a suggestion."""
        return self._send({**verdict, "type": "verdict"})

    def trigger(self, **trigger: Unpack[NewTrigger]) -> Result:
        """Reports something other than a comment, for the owner's rules to act on."""
        return self._send({**trigger, "type": "trigger"})

    def wsgi(self, handler: Handler, **options: Unpack[HandlerOptions]) -> WsgiApp:
        """A WSGI app for the callback URL."""
        return WsgiApp(Receiver(self._secret, handler, call_blocking, options))

    def asgi(self, handler: AnyHandler, **options: Unpack[HandlerOptions]) -> AsgiApp:
        """An ASGI app for the callback URL. A handler that is not async runs in a thread."""
        return AsgiApp(Receiver(self._secret, handler, call_in_loop, options))

    @abstractmethod
    def _new_http(self, **options: Any) -> Http: ...

    @abstractmethod
    def _send(self, event: Mapping[str, object]) -> Result: ...

    @abstractmethod
    async def _post(self, url: httpx.URL, **options: Any) -> httpx.Response: ...

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...


class AgentHub(Client[Accepted, httpx.Client]):
    """A platform's side of one instance: it sends events and handles callbacks."""

    def handler(
        self, handler: Handler, **options: Unpack[HandlerOptions]
    ) -> Callable[[bytes, Headers], Response]:
        """For any framework's view: a function from a request's raw body and headers to its answer."""
        receiver = self.wsgi(handler, **options).receiver
        return lambda body, headers: run_blocking(receiver.receive(body, headers))

    def _new_http(self, **options: Any) -> httpx.Client:
        return httpx.Client(**options)

    def _send(self, event: Mapping[str, object]) -> Accepted:
        return run_blocking(self._sender.send(event))

    async def _post(self, url: httpx.URL, **options: Any) -> httpx.Response:
        return self._http.post(url, **options)

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class AsyncAgentHub(Client[Coroutine[Any, Any, Accepted], httpx.AsyncClient]):
    """An `AgentHub` whose calls are awaited."""

    def handler(
        self, handler: AnyHandler, **options: Unpack[HandlerOptions]
    ) -> Callable[[bytes, Headers], Awaitable[Response]]:
        """For any framework's view: a function from a request's raw body and headers to its answer."""
        return self.asgi(handler, **options).respond

    def _new_http(self, **options: Any) -> httpx.AsyncClient:
        return httpx.AsyncClient(**options)

    async def _send(self, event: Mapping[str, object]) -> Accepted:
        return await self._sender.send(event)

    async def _post(self, url: httpx.URL, **options: Any) -> httpx.Response:
        return await self._http.post(url, **options)

    async def _sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)
