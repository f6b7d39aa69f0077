"""What counts as a pile, by names alone. A harm is worse than a miss, so a name has to say that it can go.

A pile is five or more siblings whose names differ only in a time or a random part. A word such as `backup`, `dump` or
`tmp` must be in those names or just above them, unless each has a time to the second and is no document.
Nothing in a project, an installed program or a folder with a word such as `memories` is one, and no picture or model.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hermesd_tmp.names import GIT, KEEP_MARKER

SMALLEST = 5
_TEMPORARY = "tmp|temp|staging|partial|download"
_DISPOSABLE = f"{_TEMPORARY}|backup|bak|snapshot|dump|log|output|crash|trace|corrupt|malformed|broken"
_KEPT = (
    "memory|memories|skill|note|journal|diary|vault|photo|picture|document|desktop|project|workspace|home|plugin"
    "|migration|model|venv|package|module|sandbox|sandboxes|spillover"
)
_CONVERSATIONS = "session|chat|conversation|transcript|history"
_SIGNS = frozenset(
    {GIT, KEEP_MARKER, "pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pyvenv.cfg", "SKILL.md"}
)
_is_media = re.compile(
    r"(?is).*\.(jpe?g|png|heic|gif|webp|tiff?|dng|raw|mp[34]|m4a|mov|mkv|webm|wav|ogg|opus|flac"
    r"|safetensors|gguf|ckpt|pth?|onnx)"
).fullmatch
_is_work = re.compile(
    r"(?is).*\.(md|org|txt|rst|html?|pdf|eml|ics|docx?|xlsx?|csv|parquet|db|sqlite3?|sql|ya?ml|toml|conf|ini|env"
    r"|py|ipynb|[jt]s|rb|go|rs|sh)(-wal|-shm)?"
).fullmatch
_DATE = r"20\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:0[1-9]|[12]\d|3[01])"
_TIME, _UNIX = r"[-_T. ]?\d\d[-_:.]?\d\d(?P<second>[-_:.]?\d\d)?", r"(?P<unix>1[5-9]\d{8}(?:\d{3})*)"
_stamp = re.compile(rf"(?<![0-9])(?:{_DATE}(?:{_TIME})?|{_UNIX})(?![0-9])", re.ASCII).search
_SERIAL = re.compile(r"(?<![A-Za-z0-9])(?:(?=[a-f]*[0-9])[0-9a-f]{4,}|[0-9]+)(?![A-Za-z0-9])")
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_random = re.compile(rf"(?s)(\.?tmp|.*?[-_.])({_UUID}|\w{{6,16}})(\.[a-z]\w{{0,4}})?", re.ASCII).fullmatch
_looks_random = re.compile("[0-9][A-Za-z]|[a-z][A-Z]").search


class Pattern(NamedTuple):
    glob: str
    kind: str  # second, for a time that has one; date; or random

    @property
    def shown(self) -> str:
        return re.sub(r"\[0-9\]\*|\?+", "*", self.glob)


def pattern_of(name: str) -> Pattern | None:
    """What a name has in common with its like. All before a time counts, so two databases' dumps are two piles."""
    if found := _stamp(name):
        rest = re.sub(r"\0(?:[-_.:]?\0)*", "*", _literal(_SERIAL.sub("\0", f"0{name[found.end() :]}")))
        glob = f"{_literal(name[: found.start()])}[0-9]*{rest[1:]}"
        return Pattern(glob, "second" if found["second"] or found["unix"] else "date")
    if found := _random(name):
        return Pattern(f"{_literal(found[1])}{'?' * len(found[2])}{found[3] or ''}", "random")
    return None


def time_in(name: str) -> str:
    """In a form that sorts, among names of one pattern."""
    return re.sub("[^0-9]", "", found[0]) if (found := _stamp(name)) else ""


def is_closed(name: str) -> bool:
    """Whether a folder of this name is somebody's own, with all that is in it."""
    return name == GIT or _has(_KEPT, name)


def is_project(children: Collection[str]) -> bool:
    return not _SIGNS.isdisjoint(children)


def is_said_to_go(pattern: Pattern, above: Sequence[str]) -> bool:
    """`above` are the folders that it lies in, the innermost last."""
    if _has(_DISPOSABLE, pattern.glob):
        return True
    if pattern.kind == "random":  # jobs and stored objects have such names too
        return any(_has(_TEMPORARY, name) for name in above[-1:])
    return any(_has(_DISPOSABLE, name) for name in above[-2:])


def is_pile(pattern: Pattern, members: Sequence[str], above: Sequence[str]) -> bool:
    is_in_conversations = any(_has(_CONVERSATIONS, name) for name in above)
    if len(members) < SMALLEST or _has(_KEPT, pattern.glob):
        return False
    if is_in_conversations and not _has(_DISPOSABLE, pattern.glob):
        return False
    if pattern.kind == "random":
        tails = [found[2] for found in map(_random, members) if found]
        return is_said_to_go(pattern, above) and sum(map(bool, map(_looks_random, tails))) > len(members) / 2
    has_times = len(set(map(time_in, members))) >= SMALLEST
    return has_times and (pattern.kind == "second" or is_said_to_go(pattern, above))


def may_go(file: str, is_said_to: bool) -> bool:
    """A member of a pile, or something in one."""
    return not (file == GIT or _is_media(file) or (not is_said_to and (_is_work(file) or file in _SIGNS)))


def newest_that_stay(members: int) -> int:
    """Two at least, as the very last may have been cut short by the full disk."""
    return max(members // 10, 2)


def _has(words: str, name: str) -> bool:
    return re.search(rf"(?i)(?<![a-z])(?:{words})s?(?![a-z])", name) is not None


def _literal(text: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", text)
