"""Our keys in Hermes's config.yaml: `terminal.temp_dir` and the section `hermesd_tmp`."""

import difflib
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.rules.names import AREAS
from hermesd_tmp.rules.policy import MinFree, Settings
from hermesd_tmp.rules.text import printable, quoted
from hermesd_tmp.rules.units import is_infinity, parse_duration, parse_size
from hermesd_tmp.settings.document import Flaw, Node, parse

SECTION = "hermesd_tmp"
_OFF = ("off", "no", "false")


class Config(NamedTuple):
    temp_dir: str
    written: dict[str, str]  # the keys under hermesd_tmp that are set, as text that `settings_from` accepts
    flaw: Flaw | None


def _refuse(text: str, cause: str, hint: str) -> Error:
    return Error("bad_config", f"{quoted(text)} {cause}", hint)


def _max_age(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise _refuse(text, "would delete everything", "to do that once, run hermesd-tmp prune --older-than 0")
    return seconds


def _interval(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.1:
        raise _refuse(text, "is too short", "write 100ms or more")
    return seconds


def _age_by(text: str) -> str:
    if text.lower() not in ("auto", "mtime"):
        raise _refuse(text, "is not a way to tell age", "write auto or mtime")
    return text.lower()


def _size(text: str) -> int:
    size = parse_size(text)
    if 0 < size < 4096 and text[-1].isdigit():
        raise _refuse(text, "has no unit", f"write {text}MiB or {text}GiB")
    return size


def _limit(text: str) -> float:
    if text.lower() in _OFF or is_infinity(text):
        return math.inf
    if not (size := _size(text)):
        raise _refuse(text, "could mean no limit or nothing at all", "write off, or a size")
    return size


def _min_free(text: str) -> MinFree:
    if is_infinity(text):
        raise _refuse(text, "can never be free", "write a size, a share like 5%, or off")
    if percent := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*%", text):
        if float(percent[1]) >= 100:
            raise _refuse(text, "can never be free", "write a share like 5%")
        return MinFree(math.inf, float(percent[1]) / 100)
    size = 0 if text.lower() in _OFF else _size(text)
    return MinFree(size, 1.0 if size else 0.0)


def _manage(text: str) -> tuple[str, ...]:
    # `hermes config set` can only write a string, so "[terminal, scratch]" is a list too.
    words = re.findall(r"""[^][,\s'"]+""", text)
    for word in words:
        if word.lower() not in AREAS:
            raise _refuse(word, "cannot be managed", "write [terminal] or [terminal, scratch]")
    return tuple(area for area in AREAS if area in map(str.lower, words))


KEYS: dict[str, Callable[[str], Any]] = {
    "max_age": _max_age,
    "interval": _interval,
    "age_by": _age_by,
    "undo": lambda text: 0.0 if text.lower() in _OFF else parse_duration(text),
    "min_free": _min_free,
    "min_idle": parse_duration,
    "max_size": _limit,
    "log_tail": _limit,
    "manage": _manage,
}


def settings_from(temp_dir: str, written: dict[str, str]) -> Settings:
    return Settings(temp_dir=temp_dir, **{key: KEYS[key](text) for key, text in written.items()})


def read_config(data: bytes) -> Config:
    """A flaw further on still leaves `temp_dir`, so that paths go where the user said."""
    temp_dir = ""
    try:
        top = _section(parse(data), "", ("terminal", SECTION))
        temp_dir = _temp_dir(top)
        _check_top_level(top)
        return Config(temp_dir, _our_section(top), None)
    except Flaw as flaw:
        return Config(temp_dir, {}, flaw)


_Section = dict[str, tuple[int, Node]]  # key to its line and value


def _section(node: Node, where: str, ours: Iterable[str]) -> _Section:
    """A mapping's keys, with `<<` merged in. One of `ours` may stand only once."""
    if node.kind not in ("null", "mapping"):
        cause = f"{where.rstrip('.') or 'the file'} holds {quoted(node.text) if node.text else 'a list'}"
        raise Flaw(node.line, f"{cause} instead of keys", 'write "key: value" lines, with a space after the colon')
    merged: _Section = {}
    own: _Section = {}
    for key, value in node.pairs():
        if key.text == "<<":
            for source in value.children if value.kind == "list" else [value]:
                merged = _section(source, where, ours) | merged
            continue
        if key.text in own and key.text in ours:
            raise Flaw(key.line, f"{where}{key.text} is a duplicate of line {own[key.text][0]}", "keep one of them")
        own[key.text] = key.line, value
    return merged | own


def _subsection(top: _Section, name: str, ours: Iterable[str]) -> _Section:
    return _section(top[name][1], f"{name}.", ours) if name in top else {}


def _near(key: str, known: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key[:40].lower().replace("-", "_"), list(known), 1, cutoff)), None)


def _temp_dir(top: _Section) -> str:
    terminal = _subsection(top, "terminal", ["temp_dir"])
    for key, (line, _) in terminal.items():
        if key != "temp_dir" and _near(key, ["temp_dir", "tmpdir"], 0.85):
            raise Flaw(line, f"terminal.{printable(key)} is an unknown key", "did you mean temp_dir?")
    if "temp_dir" not in terminal:
        return ""
    line, node = terminal["temp_dir"]
    if node.kind not in ("null", "text"):
        raise Flaw(line, f"terminal.temp_dir is a {node.kind}", "write one path")
    if node.text.lower() in ("true", "yes", "on") or node.text.isdigit():
        raise Flaw(line, f"terminal.temp_dir: {quoted(node.text)} is not a path", "write one like /var/hermes-tmp")
    return "" if node.text.lower() in _OFF else node.text.strip()


def _check_top_level(top: _Section) -> None:
    """Catch a setting that would be ignored without a word, which could shorten retention."""
    for key, (line, _) in top.items():
        section, dot, rest = key.partition(".")
        if (dot and section == SECTION) or key == "terminal.temp_dir":
            raise Flaw(line, f"{quoted(key)} is one dotted key", f"indent {printable(rest)} under {section}:")
        if key == "temp_dir" or (key in KEYS and ("_" in key or SECTION in top)):
            parent = "terminal" if key == "temp_dir" else SECTION
            raise Flaw(line, f"{key} stands outside its section", f"indent it under {parent}:")
        if key != SECTION and key[:1] in "hH" and _near(key, [SECTION], 0.85):
            raise Flaw(line, f"{quoted(key)} is an unknown section", f"did you mean {SECTION}?")


def _our_section(top: _Section) -> dict[str, str]:
    written = {}
    for key, (line, node) in _subsection(top, SECTION, KEYS).items():
        where = f"{SECTION}.{printable(key[:80])}"
        if key not in KEYS:
            near = "terminal.temp_dir" if key == "temp_dir" else _near(key, KEYS, 0.6)
            hint = f"did you mean {near}?" if near else f"the keys are {', '.join(KEYS)}"
            raise Flaw(line, f"{where} is an unknown key", hint)
        if key == "manage" and node.kind == "list" and all(child.kind == "text" for child in node.children):
            written[key] = ", ".join(child.text for child in node.children)
        elif node.kind == "text" and node.text.strip():
            written[key] = node.text.strip()
        elif node.kind in ("null", "text"):
            continue
        else:
            raise Flaw(line, f"{where} is a {node.kind}", "write a single value")
        try:
            KEYS[key](written[key])
        except Error as error:
            raise Flaw(line, f"{where}: {error.message}", error.hint) from None
    return written
