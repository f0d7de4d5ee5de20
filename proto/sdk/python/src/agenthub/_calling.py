"""Sending and receiving are each written once, as coroutines. Sync callers run them without a loop."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeAlias, TypeVar

from anyio import to_thread

T = TypeVar("T")

Call: TypeAlias = Callable[..., Awaitable[Any]]
"""Calls a user's function with arguments: `call_blocking` or `call_in_loop`."""


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("blocking code waited for an event loop")


async def call_blocking(function: Callable[..., Any], *arguments: object) -> Any:
    result = function(*arguments)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(f"{function!r} is async, so it needs `asgi()` or `AsyncAgentHub.handler()`")
    return result


async def call_in_loop(function: Callable[..., Any], *arguments: object) -> Any:
    """A plain function gets a thread, since it may block."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    result = await to_thread.run_sync(function, *arguments)
    return await result if inspect.isawaitable(result) else result
