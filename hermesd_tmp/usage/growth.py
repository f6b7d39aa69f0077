"""What grew and shrank between two measurements: the one answer to that, whoever asks."""

import collections
import fnmatch
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hermesd_tmp.quantities import DAY, KIB
from hermesd_tmp.state.measurements import Reading, Sizes
from hermesd_tmp.usage.pile_rules import pattern_of

_LOOKS_BACK = 14 * DAY
_NEARLY_ALL = 0.9
_LEAST_BYTES, _LEAST_INODES = 256 * KIB, 100
_Difference = tuple[int, int]  # bytes and inodes


@dataclass(frozen=True, slots=True)
class Change:
    path: str  # of a folder, of a file, or with a glob for many alike
    bytes: int
    files: int
    largest: str  # in a folder, the child that has the largest part; else empty
    is_mostly_there: bool = False

    def amount(self, of_inodes: bool) -> int:
        return self.files if of_inodes else self.bytes


class Growth(NamedTuple):
    before: Reading
    after: Reading
    changes: Sequence[Change]  # the largest gain first; no two overlap
    left_out: Sequence[str]  # folders that were not measured to their end
    growing: Collection[str] = ()  # the paths that have gained in the last part of that time

    def lost(self, of_inodes: bool) -> int:
        return free_at(self.before, of_inodes) - free_at(self.after, of_inodes)

    def causes(self, of_inodes: bool = False) -> list[Change]:
        """The few that each explain a tenth of what the disk has lost. One that has stopped growing comes last."""
        least = max(self.lost(of_inodes) / 10, 1)
        large = [each for each in self.changes if each.amount(of_inodes) >= least]
        return sorted(large, key=lambda each: (not self._is_growing(each.path), -each.amount(of_inodes)))[:3]

    def _is_growing(self, path: str) -> bool:
        pairs = ((f"{path}/", f"{each}/") for each in self.growing)
        return any(a.startswith(b) or b.startswith(a) or fnmatch.fnmatchcase(b, a) for a, b in pairs)


def free_at(reading: Reading, of_inodes: bool) -> int:
    return reading.free_inodes if of_inodes else reading.free


def baseline(earlier: Sequence[Reading], latest: Reading, of_inodes: bool) -> Reading:
    """The last at which the disk had about as much space as at any in two weeks. So a cause has its whole growth."""
    lately = [each for each in earlier if each.time >= latest.time - _LOOKS_BACK] or earlier[-1:]
    most = max(free_at(each, of_inodes) for each in lately)
    nearly = most - abs(most - free_at(latest, of_inodes)) / 50
    return next(each for each in reversed(lately) if free_at(each, of_inodes) >= nearly)


def last_tenth(earlier: Sequence[Reading], start: Reading, latest: Reading, of_inodes: bool) -> Reading:
    """The last since which the disk has lost a tenth of what it has since `start`."""
    level = free_at(latest, of_inodes) + (free_at(start, of_inodes) - free_at(latest, of_inodes)) / 10
    return next((each for each in reversed(earlier) if free_at(each, of_inodes) >= level), start)


def changes(before: Sizes, after: Sizes, mixed: Collection[str], whole: Collection[str]) -> list[Change]:
    """Those that are large enough to be sure of, the largest gain first."""
    found, least = all_changes(before, after, mixed, whole), max(before.least, after.least, _LEAST_BYTES)
    large = (each for each in found if abs(each.bytes) >= least or abs(each.files) >= max(least / KIB, _LEAST_INODES))
    return sorted(large, key=lambda each: (-each.bytes, each.path))


def all_changes(before: Sizes, after: Sizes, mixed: Collection[str], whole: Collection[str]) -> list[Change]:
    """A `mixed` folder is answered for child by child, and a `whole` one as it is. All paths end in a slash.

    Any other stands for itself, unless nearly all of its change is in one folder below it.
    """
    comparison = _Comparison(before, after, whole)
    divided = {*_above(whole), *_above(mixed), *mixed, *before.cut, *after.cut}
    pending, found = comparison.tops(), list[Change]()
    while pending:
        if (folder := pending.pop()) in divided:
            inner = {each for each in comparison.children(folder) if each in divided or each in whole}
            pending += inner
            found += comparison.among(folder, inner)
        else:
            found.append(comparison.narrowed(folder))
    return found


def emptied(sizes: Sizes) -> Sizes:
    """Beside this, everything has grown by all that it holds."""
    return sizes._replace(of={path: (0, 0) for path in sizes.of if _parent(path) not in sizes.of})


class _Comparison:
    def __init__(self, before: Sizes, after: Sizes, whole: Collection[str]) -> None:
        self._before, self._after, self._whole = before, after, whole
        self._known = [{*each.of, *each.cut} for each in (before, after)]
        self._children = collections.defaultdict[str, list[str]](list)
        for path in sorted(self._known[0] | self._known[1]):
            self._children[_parent(path)].append(path)

    def tops(self) -> list[str]:
        every = self._known[0] | self._known[1]
        return [path for path in self._known[0] & self._known[1] if _parent(path) not in every]

    def children(self, folder: str) -> list[str]:
        """What is missing from a folder that was cut short may have been there all the same."""
        sides = [
            known for each, known in zip((self._before, self._after), self._known, strict=True) if folder in each.cut
        ]
        return [path for path in self._children[folder] if all(path in known for known in sides)]

    def among(self, folder: str, inner: Collection[str]) -> Iterator[Change]:
        """Its children but for the `inner` ones, those of one pattern together; and the rest, as its own."""
        groups = collections.defaultdict[str, list[str]](list)
        for path in (each for each in self.children(folder) if each not in inner):
            pattern = pattern_of(_name(path))
            groups[folder + pattern.shown if pattern else path].append(path)
        for glob, paths in groups.items():
            changed = [path for path in paths if any(self._of(path))]
            if len(changed) > 1:
                yield Change(glob, *self._sum(changed), "")
            else:
                yield from map(self.narrowed, changed)
        if folder not in self._before.cut and folder not in self._after.cut:
            own, others = self._of(folder), self._sum(self.children(folder))
            yield Change(folder[:-1], own[0] - others[0], own[1] - others[1], "")

    def narrowed(self, path: str) -> Change:
        """A new child of an old folder is one more of what that folder holds, and does not stand for it."""
        while children := self.children(path):
            sign = -1 if self._weight(path) < 0 else 1
            child = max(children, key=lambda each: sign * self._weight(each))
            has_come_or_gone = any(path in known and child not in known for known in self._known)
            is_all = sign * self._weight(child) >= _NEARLY_ALL * sign * self._weight(path)
            if path in self._whole or has_come_or_gone or not (is_all and child.endswith("/")):
                size, inodes = self._of(path)
                is_most = abs(self._weight(child)) >= abs(self._weight(path)) / 2
                return Change(path[:-1], size, inodes - (path not in self._known[0]), _name(child), is_most)
            path = child
        return Change(path.rstrip("/"), *self._of(path), "")

    def _of(self, path: str) -> _Difference:
        old, new = (each.of.get(path, (0, 0)) for each in (self._before, self._after))
        return new[0] - old[0], new[1] - old[1]

    def _sum(self, paths: Sequence[str]) -> _Difference:
        return sum(self._of(path)[0] for path in paths), sum(self._of(path)[1] for path in paths)

    def _weight(self, path: str) -> int:
        size, inodes = self._of(path)
        return size + inodes * KIB


def _parent(path: str) -> str:
    return path.rstrip("/").rpartition("/")[0] + "/"


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _above(paths: Collection[str]) -> set[str]:
    return {path[: end + 1] for path in paths for end, char in enumerate(path[:-1]) if char == "/"}
