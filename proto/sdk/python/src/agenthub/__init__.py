"""Lets a comment thread @-mention coding agents through an AgentHub instance.

The types of events and callbacks are in `agenthub.wire`.
"""

from ._client import AgentHub, AsyncAgentHub
from ._errors import AgentHubError, ResponseError, UnreachableError, VerificationError
from ._receiver import HandlerOptions, Response
from ._secret import Secret
from ._store import AsyncDeliveryStore, Claim, DeliveryStore, Handled, MemoryStore
from .wire import Accepted, Callback, CallbackAnswer

__all__ = [
    "Accepted",
    "AgentHub",
    "AgentHubError",
    "AsyncAgentHub",
    "AsyncDeliveryStore",
    "Callback",
    "CallbackAnswer",
    "Claim",
    "DeliveryStore",
    "Handled",
    "HandlerOptions",
    "MemoryStore",
    "Response",
    "ResponseError",
    "Secret",
    "UnreachableError",
    "VerificationError",
]
