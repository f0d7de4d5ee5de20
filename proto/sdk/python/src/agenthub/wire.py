# Written by proto/sdk/generate from proto/public/openapi.json. Do not edit.

from __future__ import annotations

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

ActivityKind: TypeAlias = Literal[
    "thought", "action", "elicitation", "response", "error"
]


Code: TypeAlias = Literal[
    "malformed_request",
    "invalid_field",
    "unauthorized",
    "invalid_signature",
    "stale_timestamp",
    "forbidden",
    "suspended",
    "not_found",
    "method_not_allowed",
    "request_timeout",
    "conflict",
    "moved",
    "too_large",
    "rate_limited",
    "plan_limit",
    "unavailable",
    "unknown",
]


Content: TypeAlias = str


DeliveryId: TypeAlias = str
"""
`dlv_…`
"""


EventId: TypeAlias = str
"""
`evt_…`
"""


Key: TypeAlias = str | int
"""
A platform's own key or id, of 1 to 512 bytes. The hub always sends a string.
"""


Name: TypeAlias = str
"""
The name of an agent, platform or daemon: up to 64 letters and digits of any script, with
`-`, `_` or `.` between them. Letter case and width are folded.
"""


class Post(TypedDict):
    """
    A callback, and the comment that the platform made of it.
    """

    comment: NotRequired[str | None]
    delivery: DeliveryId
    url: NotRequired[str | None]


class Problem(TypedDict):
    """
    An RFC 9457 problem document. Programs act on `code`; `detail` is for people.
    """

    code: Code
    detail: NotRequired[str]
    field: NotRequired[str | None]
    """
    The path of the offending field, such as `author.id`.
    """
    status: int
    title: NotRequired[str]


RunId: TypeAlias = str
"""
`run_…`
"""


RunState: TypeAlias = Literal[
    "queued", "running", "waiting", "completed", "failed", "cancelled", "expired"
]


Token: TypeAlias = str
"""
A bearer token: `aho_…` for the owner, `ahd_…` for a daemon, `ahr_…` for one attempt of a run.
"""


TriggerType: TypeAlias = Literal["trigger"]


WakeOutcome: TypeAlias = Literal["queued", "merged", "command", "refused"]


class ActivityCallback(TypedDict):
    kind: ActivityKind
    text: str
    type: Literal["activity"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class Attachment(TypedDict):
    """
    A file on a comment. The agent can open it if it comes with `data`; nobody fetches its `url`.
    """

    data: NotRequired[Content | None]
    media_type: NotRequired[str | None]
    name: NotRequired[str | None]
    url: NotRequired[str | None]


class AttachmentCallback(TypedDict):
    """
    A file for the thread.
    """

    data: Content
    """
    Up to 750 KiB.
    """
    media_type: str
    name: str
    """
    A file name, without a folder.
    """
    type: Literal["attachment"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class Author(TypedDict):
    bot: NotRequired[bool]
    id: Key
    name: NotRequired[str | None]
    role: NotRequired[str | None]
    """
    The author's role on the platform, which decides their access.
    """


class Comment(TypedDict):
    attachments: NotRequired[list[Attachment]]
    author: Author
    id: NotRequired[Key | None]
    text: str


class CommentDeletion(TypedDict):
    aliases: NotRequired[dict[str, Any]]
    """
    Other names that agents go by in this text, such as their accounts', each with its agent's name.
    """
    attachments: NotRequired[list[Attachment]]
    author: Author
    channel: NotRequired[Key | None]
    context: NotRequired[list[Comment]]
    """
    Earlier comments. The agent gets them as material.
    """
    delivery: NotRequired[str | None]
    """
    The id of the callback that made this comment, which marks it as an echo.
    """
    direct: NotRequired[str | None]
    """
    The agent that this direct message is for. It needs no mention.
    """
    id: Key
    """
    The comment's id on the platform, by which a duplicate is recognised.
    """
    mentions: NotRequired[list[str] | None]
    """
    Agents' names, used instead of parsing the text.
    """
    private: NotRequired[bool]
    """
    Only some can read the thread, so it shares no history with its author's other threads.
    """
    thread: Key
    title: NotRequired[str | None]
    url: NotRequired[str | None]


class CommentEdit(TypedDict):
    aliases: NotRequired[dict[str, Any]]
    """
    Other names that agents go by in this text, such as their accounts', each with its agent's name.
    """
    attachments: NotRequired[list[Attachment]]
    author: Author
    channel: NotRequired[Key | None]
    context: NotRequired[list[Comment]]
    """
    Earlier comments. The agent gets them as material.
    """
    delivery: NotRequired[str | None]
    """
    The id of the callback that made this comment, which marks it as an echo.
    """
    direct: NotRequired[str | None]
    """
    The agent that this direct message is for. It needs no mention.
    """
    id: Key
    """
    The comment's id on the platform, by which a duplicate is recognised.
    """
    mentions: NotRequired[list[str] | None]
    """
    Agents' names, used instead of parsing the text.
    """
    private: NotRequired[bool]
    """
    Only some can read the thread, so it shares no history with its author's other threads.
    """
    text: str
    """
    Required for a comment and an edit.
    """
    thread: Key
    title: NotRequired[str | None]
    url: NotRequired[str | None]


class CustomCallback(TypedDict):
    """
    One of the actions that the platform declared for itself.
    """

    input: dict[str, Any]
    """
    It fits the action's schema.
    """
    name: Name
    type: Literal["custom"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class HistoryCallback(TypedDict):
    """
    Asks for the thread's latest comments, oldest first, as `comments` in the answer.
    """

    after: NotRequired[str | None]
    max_bytes: int
    """
    No more than this much is used, newest first.
    """
    type: Literal["history"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class NewComment(TypedDict):
    aliases: NotRequired[dict[str, Any]]
    """
    Other names that agents go by in this text, such as their accounts', each with its agent's name.
    """
    attachments: NotRequired[list[Attachment]]
    author: Author
    channel: NotRequired[Key | None]
    context: NotRequired[list[Comment]]
    """
    Earlier comments. The agent gets them as material.
    """
    delivery: NotRequired[str | None]
    """
    The id of the callback that made this comment, which marks it as an echo.
    """
    direct: NotRequired[str | None]
    """
    The agent that this direct message is for. It needs no mention.
    """
    id: NotRequired[Key | None]
    mentions: NotRequired[list[str] | None]
    """
    Agents' names, used instead of parsing the text.
    """
    private: NotRequired[bool]
    """
    Only some can read the thread, so it shares no history with its author's other threads.
    """
    text: str
    """
    Required for a comment and an edit.
    """
    thread: Key
    title: NotRequired[str | None]
    url: NotRequired[str | None]


class NewTrigger(TypedDict):
    actor: NotRequired[Author | None]
    data: NotRequired[dict[str, Any] | None]
    """
    Anything else for rules and templates to read.
    """
    delivery: NotRequired[DeliveryId | None]
    id: NotRequired[Key | None]
    kind: Key
    """
    What happened, such as `check.failed`.
    """
    run: NotRequired[RunId | None]
    subject: NotRequired[Key | None]
    text: NotRequired[str | None]
    title: NotRequired[str | None]
    url: NotRequired[str | None]


class ReplyCallback(TypedDict):
    evidence: NotRequired[dict[str, Any] | None]
    in_reply_to: NotRequired[str | None]
    notice: NotRequired[str | None]
    """
    Set when the hub speaks rather than the agent, such as `offline` or `failed`. More may be added.
    """
    text: str
    type: Literal["reply"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class StateCallback(TypedDict):
    """
    The run has changed its state, or another comment has joined it.
    """

    in_reply_to: NotRequired[str | None]
    state: RunState
    type: Literal["state"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class StatusCallback(TypedDict):
    type: Literal["status"]
    value: str
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class SuggestionCallback(TypedDict):
    """
    A proposal, for the platform to show with Accept and Reject, and to answer with a `verdict` event.
    """

    data: NotRequired[Any]
    """
    Anything that the platform needs in order to apply it.
    """
    text: str
    type: Literal["suggestion"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class Trigger(TypedDict):
    """
    A release, a failed check, a feed item. All of it reaches an agent as material only.
    """

    actor: NotRequired[Author | None]
    data: NotRequired[dict[str, Any] | None]
    """
    Anything else for rules and templates to read.
    """
    delivery: NotRequired[DeliveryId | None]
    id: NotRequired[Key | None]
    kind: Key
    """
    What happened, such as `check.failed`.
    """
    run: NotRequired[RunId | None]
    subject: NotRequired[Key | None]
    text: NotRequired[str | None]
    title: NotRequired[str | None]
    type: TriggerType
    url: NotRequired[str | None]


class Verdict(TypedDict):
    accepted: bool
    """
    For a verdict.
    """
    aliases: NotRequired[dict[str, Any]]
    """
    Other names that agents go by in this text, such as their accounts', each with its agent's name.
    """
    attachments: NotRequired[list[Attachment]]
    author: Author
    channel: NotRequired[Key | None]
    context: NotRequired[list[Comment]]
    """
    Earlier comments. The agent gets them as material.
    """
    delivery: NotRequired[str | None]
    """
    The id of the callback that made this comment, which marks it as an echo.
    """
    direct: NotRequired[str | None]
    """
    The agent that this direct message is for. It needs no mention.
    """
    id: NotRequired[Key | None]
    mentions: NotRequired[list[str] | None]
    """
    Agents' names, used instead of parsing the text.
    """
    private: NotRequired[bool]
    """
    Only some can read the thread, so it shares no history with its author's other threads.
    """
    suggestion: DeliveryId
    """
    For a verdict: the id of the `suggestion` callback.
    """
    text: NotRequired[str | None]
    """
    Required for a comment and an edit.
    """
    thread: Key
    title: NotRequired[str | None]
    url: NotRequired[str | None]


class Wake(TypedDict):
    agent: Name
    outcome: WakeOutcome
    reason: NotRequired[str | None]
    """
    Why it was refused, such as `not_allowed` or `wake_budget`.
    """
    run: NotRequired[RunId | None]
    watch: NotRequired[Token | None]


class WebhookCallback(TypedDict):
    """
    What a rule's `webhook` action sends.
    """

    event: EventId
    key: str
    """
    The action's idempotency key.
    """
    route: NotRequired[Name | None]
    rule: Name
    source: Name
    """
    The platform that sent the trigger.
    """
    trigger: Trigger
    type: Literal["webhook"]
    agent: Name
    id: DeliveryId
    """
    Equals `webhook-id`, and stays the same on every retry.
    """
    replaces: NotRequired[Post | None]
    run: NotRequired[RunId | None]
    thread: str
    watch: NotRequired[Token | None]


class Accepted(TypedDict):
    """
    The answer to an event, sent after the commit.
    """

    duplicate: bool
    event: EventId
    rules: NotRequired[list[Name]]
    """
    The rules that a trigger matched.
    """
    spooled: NotRequired[bool]
    """
    The instance has moved. The event is kept for its new hub, which will decide what it wakes.
    """
    wakes: list[Wake]


Callback: TypeAlias = (
    ReplyCallback
    | StatusCallback
    | ActivityCallback
    | AttachmentCallback
    | SuggestionCallback
    | CustomCallback
    | WebhookCallback
    | StateCallback
    | HistoryCallback
)


class CallbackAnswer(TypedDict):
    """
    What a platform may answer a callback with. Any other body is ignored.
    """

    comments: NotRequired[list[Comment] | None]
    """
    For `history`.
    """
    id: NotRequired[Key | None]
    url: NotRequired[str | None]
