"""The value of `shared_folders`: which children of a root are divided, and how far down their entries lie.

Some programs keep all their runs under one fixed name, which then never idles. In a shared folder the children at a
given depth are the entries. Depth 0 is an ordinary entry.

`config set` writes a string, so a mapping is read from text too, with or without braces and quotes.
"""

import fnmatch
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.errors import Error, refusal
from hermesd_tmp.quantities import OFF
from hermesd_tmp.text import quoted

KEY = "shared_folders"
EXAMPLE = 'write {"my-tool-*": 1}'
_MOST, _LONGEST = 100, 255
_item = re.compile(r"""\s*("(?:[^"\\]|\\.)*"|'[^']*'|[^\s"'{},:=]+)\s*[:=]([^,]*)(?:,\s*|\Z)""").match
MAX_DEPTH = 8


class Rule(NamedTuple):
    pattern: str  # a regular expression for the whole name
    depth: int
    glob: str = ""  # as the user wrote it


BUILT_IN = (Rule(names.RESULTS, 1), Rule("claude-[0-9]+", 2), Rule("pytest-of-.+", 1))


# Whatever the rules say. Below a root's name, entries would have the names of that root's.
_NEVER = frozenset({*names.ROOTS[1:], *names.MARKERS, *names.NOT_IN_CACHE_DIR, names.PRUNE_STAMP, names.GIT})


class SharedFolders(NamedTuple):
    """In each list the first rule that matches counts. Of several lists, the one that divides least."""

    lists: frozenset[tuple[Rule, ...]] = frozenset({BUILT_IN})

    @property
    def pattern(self) -> str:
        """Matches every shared folder, and few other names."""
        return "|".join(sorted({rule.pattern for rules in self.lists for rule in rules if rule.depth}))

    def depth_of(self, child: str) -> int:
        if child in _NEVER or names.is_cache_dir(child):
            return 0
        return min(next((rule.depth for rule in rules if re.fullmatch(rule.pattern, child)), 0) for rules in self.lists)

    def reach(self, path: str) -> bool:
        """Whether a path below a root lies above the depth of the entries. What is on disk may still make it one."""
        parts = path.split("/")
        return len(parts) <= self.depth_of(parts[0]) and not any(map(names.is_always_whole, parts))

    def gentler(self, other: "SharedFolders") -> "SharedFolders":
        """A whole stays for as long as any of its parts would."""
        return SharedFolders(self.lists | other.lists)


def parse(text: str) -> SharedFolders:
    """The user's globs come before the built-in ones, and the one that spells out most of a name comes first."""
    ranked = sorted(depths(text).items(), key=lambda item: (-_spelt_out(item[0]), item[1], item[0]))
    own = tuple(Rule(fnmatch.translate(glob), depth, glob) for glob, depth in ranked)
    return SharedFolders(frozenset({own + BUILT_IN}))


def spell(glob: str, depth: object) -> str:
    """One item, as `items` reads it."""
    return f"{json.dumps(glob, ensure_ascii=False)}: {depth}"


def items(text: str, form: str, example: str) -> Iterator[tuple[str, str]]:
    """The keys and values of a mapping that is written as text. `form` says what one should be."""
    inner, position = text[1:-1].strip() if text.startswith("{") and text.endswith("}") else text, 0
    while position < len(inner):
        if not (match := _item(inner, position)):
            raise Error("bad_config", f"{quoted(inner[position:])} is not {form}", example)
        try:
            key = json.loads(match[1]) if match[1][0] == '"' else match[1].strip("'")
        except ValueError:
            raise refusal(match[1][1:-1], "has a bad escape", "put it in single quotes") from None
        yield key, match[2].strip().strip("\"'")
        position = match.end()


def depths(text: str) -> dict[str, int]:
    found: dict[str, int] = {}
    for glob, written in items(text, "a name with a depth", EXAMPLE):
        _check_glob(glob)
        if found.setdefault(glob, depth := _depth(glob, written)) != depth:
            raise refusal(glob, "has two depths", "keep one")
        if len(found) > _MOST:
            raise Error("bad_config", f"there are over {_MOST} names", "cover several with one glob, like my-tool-*")
    return found


def _check_glob(glob: str) -> None:
    if "/" in glob:
        raise refusal(glob, "is a path", "name a child of the cache, and give the depth below it")
    if glob in ("", ".", "..") or len(glob) > _LONGEST:
        raise refusal(glob, "cannot be the name of a folder", EXAMPLE)


def _depth(glob: str, written: str) -> int:
    if written.lower() in OFF:
        return 0
    if not re.fullmatch("[0-9]{1,3}", written) or int(written) > MAX_DEPTH:
        hint = f"write 1 to {MAX_DEPTH}, or 0 to keep it as one entry"
        raise Error("bad_config", f"{quoted(written)} is not a depth for {quoted(glob)}", hint)
    return int(written)


def _spelt_out(glob: str) -> int:
    return len(re.sub(r"\[[^]]+\]|[*?]", "", glob))
