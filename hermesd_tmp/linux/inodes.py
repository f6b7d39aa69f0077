"""A mapping from inode numbers to 64-bit numbers, in 16 bytes each. A store of uv or pnpm has 300,000 hard links."""

import bisect
from array import array
from collections.abc import Iterator, MutableMapping

_BUCKETS = 509


class InodeMap(MutableMapping[int, int]):
    __slots__ = ("_buckets", "_length")

    def __init__(self) -> None:
        self._buckets: dict[int, tuple[array[int], array[int]]] = {}  # sorted inodes, and their values
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        for inodes, _ in self._buckets.values():
            yield from inodes

    def __getitem__(self, inode: int) -> int:
        inodes, values = self._buckets[inode % _BUCKETS]
        if (index := bisect.bisect_left(inodes, inode)) == len(inodes) or inodes[index] != inode:
            raise KeyError(inode)
        return values[index]

    def __setitem__(self, inode: int, value: int) -> None:
        self.add(inode, value, value - self.get(inode, 0))

    def __delitem__(self, inode: int) -> None:
        self[inode]
        inodes, values = self._buckets[inode % _BUCKETS]
        index = bisect.bisect_left(inodes, inode)
        del inodes[index], values[index]
        self._length -= 1
        if not inodes:
            del self._buckets[inode % _BUCKETS]

    def add(self, inode: int, first: int, step: int) -> int:
        """Set it to `first` if it is new, or else add `step`. Returns the value."""
        if (bucket := self._buckets.get(inode % _BUCKETS)) is None:
            bucket = self._buckets[inode % _BUCKETS] = array("Q"), array("Q")
        inodes, values = bucket
        if (index := bisect.bisect_left(inodes, inode)) < len(inodes) and inodes[index] == inode:
            values[index] += step
        else:
            inodes.insert(index, inode)
            values.insert(index, first)
            self._length += 1
        return values[index]

    def pairs(self) -> Iterator[tuple[int, int]]:
        for bucket in self._buckets.values():
            yield from zip(*bucket, strict=True)
