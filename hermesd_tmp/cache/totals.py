"""The sums over an inventory's entries, by root and kind. A file with several names counts once."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.names import Kind

_HOLDERS, _ROW = 20, 8  # bits; the blocks have the rest


class Total(NamedTuple):
    entries: int = 0
    bytes: int = 0
    inodes: int = 0


class Links(NamedTuple):
    """The files of an entry that have several names."""

    device: int
    bytes: int
    inodes: "array[int]"


def total_of(totals: Iterable[Iterable[int]]) -> Total:
    return Total(*map(sum, zip(*totals, strict=True)))


class Totals:
    def __init__(self) -> None:
        self.rows: dict[tuple[str, Kind], list[int]] = {}  # entries, bytes, inodes
        # By device. An inode has three fields: its blocks, the row that is charged, and how many entries have it.
        self._links: dict[int, InodeMap] = {}

    def count(self, key: tuple[str, Kind], sign: int, size: int, inodes: int) -> None:
        row = self.rows.get(key) or self.rows.setdefault(key, [0, 0, 0])
        row[0] += sign
        row[1] += sign * size
        row[2] += sign * inodes

    def link(self, key: tuple[str, Kind], device: int, files: Iterable[tuple[int, int]]) -> None:
        """Inode and bytes. The first entry to have one is charged."""
        known, index = self._links.setdefault(device, InodeMap()), min(list(self.rows).index(key), (1 << _ROW) - 1)
        row = list(self.rows.values())[index]
        for inode, size in files:
            if known.add(inode, (size // 512 << _ROW | index) << _HOLDERS | 1, 1) % (1 << _HOLDERS) == 1:
                row[1] += size
                row[2] += 1

    def unlink(self, links: Links) -> None:
        known, rows = self._links[links.device], list(self.rows.values())
        for inode in links.inodes:
            if not (value := known.add(inode, 0, -1)) % (1 << _HOLDERS):
                blocks, index = divmod(value >> _HOLDERS, 1 << _ROW)
                rows[index][1] -= blocks * 512
                rows[index][2] -= 1
                del known[inode]
