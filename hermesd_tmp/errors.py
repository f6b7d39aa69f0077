"""The one error type that crosses the socket, the command line and the Python API."""

from hermesd_tmp.text import quoted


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


def refusal(text: str, cause: str, hint: str) -> Error:
    """For a value that somebody has written. In a config it becomes a flaw, with its line."""
    return Error("invalid_params", f"{quoted(text)} {cause}", hint)
