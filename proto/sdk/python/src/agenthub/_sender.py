import json
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, cast

import httpx
import tenacity

from ._errors import ResponseError, UnreachableError
from ._secret import Secret
from .wire import Accepted, Problem

log = logging.getLogger("agenthub")

BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=3) + tenacity.wait_random(0, 0.2)


@dataclass(frozen=True)
class Sender:
    """Posts events, and repeats them under one `webhook-id` while they fail for a passing reason."""

    url: httpx.URL
    secret: Secret
    timeout: float
    retry_for: float
    post: Callable[..., Awaitable[httpx.Response]]
    sleep: Callable[[float], Awaitable[None]]

    async def send(self, event: Mapping[str, object]) -> Accepted:
        body = json.dumps(event, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(is_passing),
            wait=next_wait,
            stop=tenacity.stop_before_delay(self.retry_for),
            sleep=self.sleep,
            reraise=True,
        )
        accepted: Accepted = await retrying(self._try, f"msg_{uuid.uuid4().hex}", body)
        for wake in accepted["wakes"]:
            if wake["outcome"] == "refused":
                log.warning("%s did not wake %s: %s", accepted["event"], wake["agent"], wake.get("reason"))
        return accepted

    async def _try(self, message_id: str, body: bytes) -> Accepted:
        headers = self.secret.sign(message_id, body)
        try:
            response = await self.post(
                self.url, content=body, headers=headers, timeout=self.timeout, follow_redirects=False
            )
        except httpx.RequestError as error:
            what = "timed out waiting for" if isinstance(error, httpx.TimeoutException) else "cannot reach"
            raise UnreachableError(f"{what} the hub at {self.url}") from error
        answer = json_object(response)
        if response.is_success and isinstance(answer.get("wakes"), list):
            return cast(Accepted, answer)
        problem = cast(Problem, answer) if isinstance(answer.get("code"), str) else None
        raise ResponseError(response.status_code, problem, seconds(response.headers.get("retry-after", "")))


def events_url(instance_url: str) -> httpx.URL:
    try:
        url = httpx.URL((instance_url or "").strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("the AgentHub URL must be an instance URL such as http://127.0.0.1:7420")
    return httpx.URL(scheme=url.scheme, netloc=url.netloc, path=url.path.rstrip("/") + "/v1/events")


def json_object(response: httpx.Response) -> dict[str, Any]:
    try:
        answer = response.json()
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def seconds(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date else None


def is_passing(error: BaseException) -> bool:
    if isinstance(error, ResponseError):
        return error.status in (408, 429) or error.status >= 500
    return isinstance(error, UnreachableError)


def next_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ResponseError) else None
    return BACKOFF(state) + (asked or 0)
