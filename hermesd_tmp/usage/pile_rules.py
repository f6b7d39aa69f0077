"""What counts as a pile. A harm is worse than a miss, so the names have to say that it can go.

A pile is five or more siblings whose names differ only in a time or a random part. With a word such as `backup` or
`dump` in or just above those names it may hold anything but pictures, documents and projects; else only a program's
output. Nothing in a project, an installed program or a folder with a word such as `memories` is one.
"""

import re
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import NamedTuple

from hermesd_tmp.names import GIT, KEEP_MARKER

SMALLEST = 5
_UNLIKE = 4  # times the usual size, or that part of it
_BACKUPS = "backup|bak|snapshot"
_TEMPORARY = "tmp|temp|staging|partial"
_DUMPS = "dump|debug|crash|trace|corrupt|malformed|broken"
_OUTPUT = f"{_TEMPORARY}|log|output"
_KEPT = (
    "memory|memories|skill|note|journal|diary|vault|photo|picture|document|desktop|project|workspace|plugin"
    "|migration|model|venv|package|module|sandbox|sandboxes|spillover"
)
_CONVERSATIONS = "session|chat|conversation|transcript|history"
_SIGNS = frozenset(
    {GIT, KEEP_MARKER, "pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pyvenv.cfg", "SKILL.md"}
)
_is_precious = re.compile(
    r"(?is).*\.(jpe?g|png|heic|gif|webp|tiff?|dng|ra[wf]|cr[23]|nef|arw|mp[34]|m4[av]|mov|mkv|avi|mts|flv|webm|wav|ogg"
    r"|opus|flac|pdf|docx?|xlsx?|pptx?|od[tsp]|tex|csv|kdbx|mbox|eml|safetensors|gguf|ckpt|pth?|onnx)|.*model.*\.bin"
).fullmatch
_is_output = re.compile(
    r"(?is)[^.]*|.*\.(jsonl?|log|out|dump|dmp|har|tmp|part|bin|dat|tar|t?gz|zst|xz|[0-9]+)"
).fullmatch
_is_text = re.compile(r"(?is).*\.(md|txt|html)").fullmatch
_DATE = r"20\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:0[1-9]|[12]\d|3[01])"
_TIME, _UNIX = r"[-_T. ]?\d\d[-_:.]?\d\d(?P<second>[-_:.]?\d\d)?", r"(?P<unix>1[5-9]\d{8}(?:\d{3})*)"
_stamp = re.compile(rf"(?<![0-9])(?:{_DATE}(?:{_TIME})?|{_UNIX})(?![0-9])", re.ASCII).search
_SERIAL = re.compile(r"(?<![A-Za-z0-9])(?:(?=[a-z]*[0-9])[0-9a-z]{6,}|[0-9]+)(?![A-Za-z0-9])")
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_random = re.compile(rf"(?s)(|\.?tmp|.*?[-_.])({_UUID}|(?<!\A)\w{{6,16}})(\.[a-z]\w{{0,4}})?", re.ASCII).fullmatch
_looks_random = re.compile("[0-9][A-Za-z]|[a-z][A-Z]{2}|[a-z][A-Z][a-z]?[A-Z]").search


class Licence(IntEnum):
    """How plainly the names say that it can go."""

    NONE = 0
    OUTPUT = 1  # each has a time to the second
    TEXT = 2  # it lies among logs or output
    ANYTHING = 3


class Pattern(NamedTuple):
    glob: str
    kind: str  # second, for a time that has one; date; or random

    @property
    def shown(self) -> str:
        return re.sub(r"(?<!\[)[?*](?:[-_T.: ]?[?*])*", "*", self.glob)


def pattern_of(name: str) -> Pattern | None:
    """What a name has in common with its like. All before a time counts, so two databases' dumps are two piles."""
    if found := _stamp(name):
        rest = _literal(_SERIAL.sub("\0", f"X{name[found.end() :]}"))[1:].replace("\0", "*")
        glob = _literal(name[: found.start()]) + re.sub("[0-9]", "?", found[0]) + rest
        return Pattern(glob, "second" if found["second"] or found["unix"] else "date")
    if (found := _random(name)) and _looks_random(found[2]):
        return Pattern(f"{_literal(found[1])}{'?' * len(found[2])}{found[3] or ''}", "random")
    return None


def time_in(name: str) -> str:
    """In a form that sorts, among names of one pattern."""
    return re.sub("[^0-9]", "", found[0]) if (found := _stamp(name)) else ""


def is_closed(name: str) -> bool:
    """Whether a folder of this name is somebody's own, with all that is in it."""
    return name in (GIT, "home") or _has(_KEPT, name)


def is_project(children: Collection[str]) -> bool:
    return not _SIGNS.isdisjoint(children)


def licence(pattern: Pattern, members: Sequence[str], above: Sequence[str]) -> Licence:
    """`above` are the folders that the members lie in, the innermost last."""
    is_named_so = _has(f"{_BACKUPS}|{_DUMPS}|{_TEMPORARY}", pattern.glob)
    if len(members) < SMALLEST or _has(_KEPT, pattern.glob) or (_has(_CONVERSATIONS, *above) and not is_named_so):
        return Licence.NONE
    if pattern.kind == "random":  # jobs and stored objects have such names too
        return Licence.ANYTHING if is_named_so or _has(f"{_DUMPS}|{_TEMPORARY}", *above[-1:]) else Licence.NONE
    if len(set(map(time_in, members))) < SMALLEST:
        return Licence.NONE
    if is_named_so or _has(f"{_BACKUPS}|{_DUMPS}", *above[-2:]):
        return Licence.ANYTHING
    if _has(_OUTPUT, pattern.glob, *above[-2:]):
        return Licence.TEXT
    return Licence.OUTPUT if pattern.kind == "second" else Licence.NONE


def may_go(name: str, is_folder: bool, given: Licence) -> bool:
    """A member of a pile, or something in one."""
    if name in _SIGNS or _is_precious(name):
        return False
    return (
        is_folder or given is Licence.ANYTHING or bool(_is_output(name) or (given is Licence.TEXT and _is_text(name)))
    )


def are_backups(pattern: Pattern, above: Sequence[str]) -> bool:
    return _has(_BACKUPS, pattern.glob, *above[-2:])


def whole_backups(sizes: Sequence[int]) -> list[bool]:
    """Oldest first. One of an unusual size may have been cut short, or be the only good one, so it is no member.

    If the oldest is far larger than the rest, those may be its increments, and none is.
    """
    usual = sorted(sizes)[len(sizes) // 2]
    return [usual / _UNLIKE <= size <= usual * _UNLIKE and sizes[0] <= usual * _UNLIKE for size in sizes]


def newest_that_stay(members: int) -> int:
    """Two at least, as the very last may have been cut short by the full disk."""
    return max(members // 10, 2)


def _has(words: str, *names: str) -> bool:
    return re.search(rf"(?i)(?<![a-z])(?:{words})s?(?![a-z])", "/".join(names)) is not None


def _literal(text: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", text)
