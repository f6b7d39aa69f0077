"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import json
import os
import sys

from hermesd_tmp.errors import Error
from hermesd_tmp.text import printable, shown, unescape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_USAGE_OR_CONFIG = ("usage", "invalid_params", "bad_config", "no_profile")


def print_json(result: object) -> None:
    print(json.dumps(result), flush=True)


def print_path(escaped: str) -> None:
    """The real bytes for a script, and nothing that a terminal would obey."""
    path = unescape(escaped)
    sys.stdout.buffer.write(os.fsencode(shown(path) if sys.stdout.isatty() else path) + b"\n")
    sys.stdout.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _say("warning: ", warning.split("\n"))


def _say(label: str, lines: list[str]) -> None:
    from hermesd_tmp.cli.layout import RED, YELLOW, paint, wrap

    first = paint(f"hermesd-tmp: {label}", YELLOW if label else RED, sys.stderr)
    for number, line in enumerate(lines):
        print(wrap(printable(line), "  " if number else first, 2, sys.stderr), file=sys.stderr, flush=True)


def as_result(error: Error) -> dict[str, object]:
    return {"error": {"name": error.name, "message": error.message, "hint": error.hint, **error.data}}


def fail(error: Error, as_json: bool = False) -> int:
    """Report an error, and return the exit status for it."""
    if as_json:
        print_json(as_result(error))
    _say("", [str(error)])
    return 2 if error.name in _USAGE_OR_CONFIG else 1
