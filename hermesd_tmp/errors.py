"""The one error type that crosses the socket, the command line and the Python API."""


class Error(Exception):
    """A failure with a `name` for programs, and a `message` and a `hint` (the next step) for people."""

    def __init__(self, name: str, message: str, hint: str = "", **data: object) -> None:
        super().__init__(name, message, hint)
        self.name = name
        self.message = message
        self.hint = hint
        self.data = data

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class Cancelled(BaseException):
    """Unwinds long work that is no longer wanted. Not an Exception, so that nothing takes it for a failure."""
