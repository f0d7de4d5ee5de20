from .wire import Code, Problem


class AgentHubError(Exception):
    """The base of this package's errors."""


class UnreachableError(AgentHubError):
    """No answer came, or not in time. The event may have arrived; sending it again with its `id` is safe."""


class ResponseError(AgentHubError):
    """The server did not accept the event."""

    def __init__(self, status: int, problem: Problem | None = None, retry_after: float | None = None) -> None:
        super().__init__(status, problem, retry_after)
        self.status = status
        self.retry_after = retry_after
        """The seconds that the server asked to wait."""
        self.code: Code | str | None = problem["code"] if problem else None
        """None where something other than a hub answered. A later hub may have more codes."""
        self.field = problem.get("field") if problem else None
        """The path of the offending field, such as `author.id`."""
        self.detail = problem.get("detail", "") if problem else ""

    def __str__(self) -> str:
        if self.code is None:
            return f"the server answered {self.status}, and not as a hub does"
        return f"the hub answered {self.status} {self.code}: {self.detail}"


class VerificationError(AgentHubError):
    """A callback is not signed with this secret, or not within five minutes of this clock."""
