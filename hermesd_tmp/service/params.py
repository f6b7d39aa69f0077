"""The types of request parameters. A value is checked here, once, and is trusted from then on."""

import difflib
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.quantities import MAX_DURATION, MAX_SIZE, parse_duration, parse_size
from hermesd_tmp.text import quoted, unescape


class Type(NamedTuple):
    name: str
    convert: Callable[[Any], Any]  # returns None for a value of another type


class Param(NamedTuple):
    type: Type
    about: str
    required: bool = False


def _path(value: Any) -> str | None:
    if not isinstance(value, str) or not 0 < len(value) <= 65536:
        return None
    try:
        path = unescape(value)
        return None if b"\0" in os.fsencode(path) else path
    except UnicodeError:
        return None


def _absolute(value: Any) -> str | None:
    path = _path(value)
    return os.path.normpath(path) if path and path.startswith("/") else None


def _environment(value: Any) -> dict[str, str] | None:
    if not isinstance(value, dict):
        return None
    try:
        everything = "".join(value.values())
        if everything.isascii() and "\\x" not in everything:
            return value
        return {name: unescape(text) for name, text in value.items()}
    except (TypeError, UnicodeError):
        return None


def _quantity(parse: Callable[[str], float], largest: float) -> Callable[[Any], float | None]:
    def convert(value: Any) -> float | None:
        if isinstance(value, str):
            return parse(value)
        return value if type(value) in (int, float) and 0 <= value <= largest else None

    return convert


def _whole(least: int) -> Callable[[Any], int | None]:
    return lambda value: value if type(value) is int and least <= value < 1 << 31 else None


def _list_of(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any] | None]:
    def convert_all(value: Any) -> list[Any] | None:
        return items if isinstance(value, list) and None not in (items := list(map(convert, value))) else None

    return convert_all


def one_of(words: Collection[str]) -> Type:
    return Type(" or ".join(words), lambda value: value if isinstance(value, str) and value in words else None)


BOOLEAN = Type("true or false", lambda value: value if isinstance(value, bool) else None)
COUNT = Type("a whole number, 0 or more", _whole(0))
PID = Type("a process id", _whole(1))
PIDS = Type("a list of process ids", _list_of(_whole(1)))
PATH = Type("a path or an entry's name", _path)
ABSOLUTE = Type("an absolute path", _absolute)
PATHS = Type("a list of paths, names or globs", _list_of(_path))
ABSOLUTES = Type("a list of absolute paths", _list_of(_absolute))
TEXT = Type("a string", lambda value: value[:4096] if isinstance(value, str) else None)
TIME = Type("a Unix time", lambda value: value if type(value) in (int, float) and 0 <= value < 1e11 else None)
LABEL = Type(
    "a string of 1 to 256 printable characters",
    lambda value: value if isinstance(value, str) and 0 < len(value) <= 256 and value.isprintable() else None,
)
LABELS = Type("a list of short strings", _list_of(LABEL.convert))
ENVIRONMENT = Type("an object of strings", _environment)
DURATION = Type('seconds, or a string like "90min"', _quantity(parse_duration, MAX_DURATION))
SIZE = Type('bytes, or a string like "500M"', _quantity(parse_size, MAX_SIZE))


def check(method: str, table: Mapping[str, Param], given: object) -> dict[str, Any]:
    """The typed parameters of a call. A null is the same as leaving one out."""
    if not isinstance(given, dict):
        if given:
            raise Error("invalid_params", f"{method} takes its params by name", "send an object, not an array")
        given = {}
    checked = {}
    for name, value in given.items():
        if (param := table.get(name)) is None:
            raise Error("invalid_params", f"{method} has no param {quoted(name)}", suggest(name, table))
        if value is not None:
            try:
                checked[name] = param.type.convert(value)
            except Error as error:
                raise Error(error.name, f"{name}: {error.message}", error.hint, param=name) from None
            if checked[name] is None:
                shown = "that" if isinstance(value, dict | list) else quoted(value)
                raise Error("invalid_params", f"{name} cannot be {shown}", f"give {param.type.name}", param=name)
    for name, param in table.items():
        if param.required and name not in checked:
            raise Error("invalid_params", f"{method} needs the param {name}", f"give {param.type.name}", param=name)
    return checked


def suggest(word: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(word[:40], known, 1)
    return f"did you mean {near[0]}?" if near else f"use one of: {', '.join(known)}"
