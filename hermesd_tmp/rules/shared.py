"""Which children of a root are shared folders, and how far down their entries lie.

Some programs keep all their runs under one fixed name, which then never idles. In a shared folder the children at a
given depth are the entries. Depth 0 is an ordinary entry.
"""

import re
from typing import NamedTuple

from hermesd_tmp.rules import names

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
