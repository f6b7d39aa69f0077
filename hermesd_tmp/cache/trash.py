"""What is in the trash: `trash/<unix ms>.<folder>.<random>/<the entry's own names>`, one batch a sweep and folder.

The entries of shared folders lie further down, under their paths in the root; `<folder>` then says how far.

The layout says all that a restore needs, so the trash outlives the ledger. A batch that a wrong clock has dated in
the future gets one more part, `.<unix ms>`, which counts for as long as the first cannot be believed.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.linux import tree
from hermesd_tmp.linux.disk import mtime_of
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.mounts import Mount, mount_at
from hermesd_tmp.linux.space import Amount
from hermesd_tmp.linux.tree import open_if_there
from hermesd_tmp.names import Folder
from hermesd_tmp.quantities import MINUTE
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.state.directory import StateDirectory

_SLACK = 10 * MINUTE
is_batch = re.compile(r"([0-9]{1,20})\.([a-z0-9-]+)(?:\.([^.]*)(?:\.([0-9]{1,20}))?)?").fullmatch


class Item(NamedTuple):
    """Something that could go: an entry that nothing holds, or one in the trash."""

    name: str
    since: float  # last activity, or when it was trashed
    bytes: int  # that deleting it frees
    inodes: int
    batch: str = ""  # where it lies in the trash
    shared: int = 0  # bytes that it does not: a snapshot or a reflink has them too, or they are compressed away
    file: str = ""  # the path of a log
    is_unseen: bool = False  # a hidden process may be working in it


def total(items: Iterable[Item | Amount]) -> Amount:
    size = inodes = 0
    for item in items:
        size, inodes = size + item.bytes, inodes + item.inodes
    return Amount(size, inodes)


class Mark(StrEnum):
    """Before the random part of a batch's name. One that has a mark is never purged to free space."""

    UNSAVED = "unsaved-"  # checkouts with unsaved work
    UNSEEN = "unseen-"  # directories that a hidden process may be working in
    NONE = ""


class Batch(NamedTuple):
    time: float
    folder: Folder
    path: str
    mark: Mark = Mark.NONE

    def entries(self) -> dict[str, int]:
        return entries_in(self.path)


class Trash:
    def __init__(self, state: StateDirectory, runtime: Runtime) -> None:
        self._state, self._clock, self._heartbeat = state, runtime.clock, runtime.heartbeat
        self.own_places = state.places
        self.other_places: list[str] = []  # in the cache_dirs that are there; replaced, never changed
        self._measured: dict[str, tuple[int, list[Item]]] = {}

    def places(self, with_orphans: bool = True) -> list[str]:
        """The directories that may hold a trash/ and a doomed/. Format 1 had them in the state directory itself."""
        orphans = self._state.orphans() if with_orphans else ()
        return [*self.own_places, self._state.path, *self.other_places, *orphans]

    def open(self, place: str, below: str) -> int:
        """A directory in a place, made if need be."""
        if place in self.own_places:
            return self._state.open(f"{place}/{below}")
        make_private(place, f"{place}/{below}", with_home=False)
        return os.open(f"{place}/{below}", tree.DIRECTORY)

    def batches(self, with_orphans: bool = False) -> list[Batch]:
        """Oldest first. Whatever else lies in the trash is not ours to remove."""
        return sorted(batch for top, levels in self._tops(with_orphans) for batch in _descend(top, levels))

    def _tops(self, with_orphans: bool) -> list[tuple[Batch, int]]:
        """The children of trash/, each with the number of directories between it and its entries."""
        found, limit = [], self._clock() + _SLACK
        for place in self.places(with_orphans):
            for match in map(is_batch, readable_in(f"{place}/trash") or ()):
                if match and (stored := names.stored_as(match[2])):
                    stamp = int(match[4] if match[4] and int(match[1]) > limit * 1000 else match[1]) / 1000
                    mark = next(each for each in Mark if (match[3] or "").startswith(each))
                    found.append((Batch(stamp, stored[0], f"{place}/trash/{match[0]}", mark), stored[1]))
        return found

    def can_take_from(self, path: str, places: list[str]) -> bool:
        """Whether a rename leads from there into the trash. None crosses a mount or a btrfs subvolume."""

        def volume(path: str) -> tuple[int, Mount]:
            while not os.path.exists(path):
                path = os.path.dirname(path)
            return os.stat(path).st_dev, mount_at(path)

        return volume(path) in map(volume, places)

    def date_future_batches(self) -> None:
        now = self._clock()
        for batch, _ in self._tops(with_orphans=True):
            if batch.time > now + _SLACK:
                directory, name = os.path.split(batch.path)
                stem = f"{directory}/{'.'.join([*name.split('.'), '0'][:3])}"
                with contextlib.suppress(OSError):  # the disk is full, and the next sweep tries again
                    os.rename(batch.path, f"{stem}.{int(min(os.lstat(batch.path).st_ctime, now) * 1000)}")

    @staticmethod
    def new_batch(folder: Folder, now: float, mark: Mark, random: str) -> str:
        """Its path below a place."""
        top = f"trash/{int(now * 1000)}.{folder.key}.{mark}{random}"
        return "/".join([top, *folder.below_key])

    def items(self) -> list[Item]:
        """All that is in it. A batch is measured again only when it has changed."""
        measured = {}
        for batch in self.batches(with_orphans=True):
            if stamp := mtime_of(batch.path):
                old = self._measured.get(batch.path)
                measured[batch.path] = old if old and old[0] == stamp else (stamp, self.items_in(batch, InodeMap()))
        self._measured = measured
        return [item for _, items in measured.values() for item in items]

    def spared(self) -> list[Item]:
        """What is not purged to free space, the largest first."""
        marked = {batch.path for batch in self.batches(with_orphans=True) if batch.mark}
        items = [item for item in self.items() if item.batch in marked] if marked else []
        return sorted(items, key=lambda item: -item.bytes)

    def items_in(self, batch: Batch, names_left: InodeMap) -> list[Item]:
        """The entries of a batch, each with the bytes that deleting it after the earlier ones would free."""
        items = []
        with open_if_there(batch.path) as fd:
            if fd is None:
                return []
            for stem, mask in batch.entries().items():
                self._heartbeat()
                size = tree.Size()
                for member in names.members(stem, mask):
                    with contextlib.suppress(FileNotFoundError):
                        tree.measure(fd, member, size, self._heartbeat)
                name = batch.folder.prefix + stem
                items.append(Item(name, batch.time, size.freed(names_left), size.inodes, batch.path))
        return items


def entries_in(directory: str) -> dict[str, int]:
    """Stem to member mask, for a directory of the trash."""
    return names.group(child for child in tree.list_at(directory) if not child.startswith(names.STAGING_PREFIX))


def readable_in(directory: str) -> dict[str, bool] | None:
    """As `tree.list_at`. None for one that root has made, which is not ours to empty."""
    try:
        return tree.list_at(directory)
    except PermissionError:
        return None


def _descend(batch: Batch, levels: int) -> Iterator[Batch]:
    """A directory that leads nowhere, as a crash can leave it, is an empty batch. So it expires like any other."""
    children = readable_in(batch.path) if levels else {}
    if children == {}:
        yield batch
    for name in (name for name, is_directory in (children or {}).items() if is_directory):
        yield from _descend(batch._replace(folder=batch.folder.child(name), path=f"{batch.path}/{name}"), levels - 1)
