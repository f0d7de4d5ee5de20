"""The one error that is shown to the user without a traceback."""


class Failure(Exception):
    """The cluster cannot start. The message says what to do about it."""
