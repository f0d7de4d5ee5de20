import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Protocol

from standardwebhooks import Webhook, WebhookVerificationError

from ._errors import VerificationError


class Headers(Protocol):
    """A dict, or the headers of any framework's request."""

    def items(self) -> Iterable[tuple[str, str]]: ...


class Secret:
    """A platform's `whsec_…` secret, which signs in both directions."""

    def __init__(self, text: str) -> None:
        text = (text or "").strip()
        if not re.fullmatch(r"whsec_[A-Za-z0-9+/]+={0,2}", text):
            raise ValueError("the AgentHub secret must be `whsec_` followed by base64")
        self._webhook = Webhook(text)
        self._key_id = hashlib.sha256(text.encode()).hexdigest()[:16]

    def sign(self, message_id: str, body: bytes, at: datetime | None = None) -> dict[str, str]:
        """The headers of a signed request."""
        at = (at or datetime.now(UTC)).astimezone(UTC)
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(at.timestamp())),
            "webhook-signature": self._webhook.sign(message_id, at, body),
            "agenthub-key": self._key_id,
        }

    def verify(self, body: bytes, headers: Headers) -> str:
        """Returns the request's `webhook-id`, or raises `VerificationError`."""
        by_name = {name.lower(): value for name, value in headers.items()}
        try:
            self._webhook.verify(body, by_name, json_parse=False)
        except WebhookVerificationError as error:
            raise VerificationError(str(error)) from error
        return by_name["webhook-id"]
