"""Every place in one config.yaml that looks like a setting of ours, whether it counts or not.

One that does not count is kept with the reason, because ignoring it without a word could shorten retention.
"""

import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp.settings import channels
from hermesd_tmp.settings.document import Entry, Flaw, Node, require_keys
from hermesd_tmp.text import printable, quoted

SECTION = "hermesd_tmp"
TEMP_DIR = "temp_dir"
UNKNOWN = "?"  # could be meant for any key
NOTHING = ""  # sets nothing, and is only worth a warning


class Mention(NamedTuple):
    key: str  # a key of our section, TEMP_DIR, UNKNOWN or NOTHING
    line: int
    node: Node
    ignored: Flaw | None = None  # why it does not count
    is_hidden: bool = False  # it is written as it should be, but something else counts instead


def full_name(key: str) -> str:
    return f"{'terminal' if key == TEMP_DIR else SECTION}.{key}"


def mentions(top: Node, keys: Collection[str]) -> Iterator[Mention]:
    require_keys(top, "the file")
    entries = top.entries()
    has_section = any(entry.key.text == SECTION for entry in entries)
    for entry in entries:
        name, line = entry.key.text, entry.key.line
        section, dot, rest = name.partition(".")
        if name in ("terminal", SECTION):
            yield from _section(entry, keys)
        elif (dot and section == SECTION) or name == full_name(TEMP_DIR):
            flaw = Flaw(line, f"{quoted(name)} is one dotted key", f"indent {printable(rest[:80])} under {section}:")
            yield Mention(_meant(rest, keys), line, entry.value, flaw)
        elif name == TEMP_DIR or (name in keys and ("_" in name or has_section)):
            yield _outside(entry)
        elif name[:1] in "hH" and _near(name, [SECTION], 0.85):
            flaw = Flaw(line, f"{quoted(name)} is an unknown section", f"did you mean {SECTION}?")
            inner = [Mention(_meant(key.text, keys), line, value, flaw) for key, value, _ in entry.value.entries()]
            yield from inner or [Mention(UNKNOWN if entry.value.texts() else NOTHING, line, entry.value, flaw)]


def _section(block: Entry, keys: Collection[str]) -> Iterator[Mention]:
    name, is_ours = block.key.text, block.key.text == SECTION
    if block.hidden_by:
        cause = f"{name} is a duplicate of line {block.key.line}, and only the last one counts"
        yield Mention(NOTHING, block.key.line, block.value, Flaw(block.hidden_by, cause, "merge them into one"))
    try:
        require_keys(block.value, name)
    except Flaw as flaw:
        yield Mention(UNKNOWN if is_ours else TEMP_DIR, block.key.line, block.value, flaw)
    for entry in block.value.entries():
        key, line = entry.key.text, entry.key.line
        if key in (keys if is_ours else [TEMP_DIR]):
            hidden = None
            if block.hidden_by:
                cause = f"{name}.{key} is hidden by the later {name} block at line {block.hidden_by}"
                hidden = Flaw(line, cause, "move it there, or remove it")
            elif entry.hidden_by:
                hidden = Flaw(line, f"{name}.{key} is hidden by its duplicate at line {entry.hidden_by}", "keep one")
            yield Mention(key, line, entry.value, hidden, bool(hidden))
        elif is_ours or _meant(key, keys) == TEMP_DIR:
            meant = _meant(key, keys)
            near = _near(key, keys, 0.6) if meant != TEMP_DIR else full_name(TEMP_DIR) if is_ours else TEMP_DIR
            hint = f"did you mean {near}?" if near else f"the keys are {', '.join(keys)}"
            yield Mention(meant, line, entry.value, Flaw(line, f"{name}.{printable(key[:80])} is an unknown key", hint))
        elif key in keys and "_" in key:
            yield _outside(entry)


def _outside(entry: Entry) -> Mention:
    key, line = entry.key.text, entry.key.line
    hint = f"indent it under {full_name(key).partition('.')[0]}:"
    return Mention(key, line, entry.value, Flaw(line, f"{key} stands outside its section", hint))


def _meant(key: str, keys: Collection[str]) -> str:
    """Only keys that resemble no other are guessed at: `max_idle` could be either of two."""
    if key in keys:
        return key
    if _near(key, [TEMP_DIR, "tmpdir"], 0.85):
        return TEMP_DIR
    return _near(key, ["interval", "cache_dir", "retain", *channels.KEYS], 0.8) or UNKNOWN


def _near(key: str, known: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key[:40].lower().replace("-", "_"), list(known), 1, cutoff)), None)
