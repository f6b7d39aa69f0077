"""What is in the trash: `trash/<unix ms>.<folder>.<random>/<the entry's own names>`, one batch a sweep and folder.

The layout says all that a restore needs, so the trash outlives the ledger.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.linux import tree
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.rules.relief import Item
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.state.files import open_state

_FOLDERS = {folder.key: folder for folder in names.FOLDERS}


class Batch(NamedTuple):
    time: float
    folder: Folder
    path: str

    def entries(self) -> dict[str, int]:
        """Stem to member mask."""
        with open_directory(self.path) as fd:
            return {} if fd is None else OpenFolder(self.folder, fd, self.path).listing()[0]


class Trash:
    def __init__(self, home: str, heartbeat: Callable[[], None]) -> None:
        self._home, self._heartbeat = home, heartbeat
        self._measured: dict[str, tuple[int, list[Item]]] = {}

    def batches(self) -> list[Batch]:
        """Oldest first. Whatever else lies in the trash is not ours to remove."""
        found = []
        with open_directory(trash := f"{self._home}/{STATE}/trash") as fd:
            for name in [] if fd is None else os.listdir(fd):
                stamp, key, *_ = *name.split("."), ""
                if stamp.isascii() and stamp.isdigit() and key in _FOLDERS:
                    found.append(Batch(int(stamp) / 1000, _FOLDERS[key], f"{trash}/{name}"))
        return sorted(found)

    def open_new_batch(self, folder: Folder, now: float) -> int:
        os.close(open_state(self._home, "trash"))
        return open_state(self._home, f"trash/{int(now * 1000)}.{folder.key}.{os.urandom(2).hex()}")

    def find(self, name: str) -> dict[str, Batch]:
        """The newest copy of each of an entry's members. A crash can leave a job's members in two batches."""
        folder, stem = names.split(name)
        return {
            member: batch
            for batch in self.batches()
            if batch.folder == folder
            for member in names.possible_members(stem)
            if os.path.lexists(f"{batch.path}/{member}")
        }

    def items(self) -> list[Item]:
        """All that is in it. A batch is measured again only when it has changed."""
        measured = {}
        for batch in self.batches():
            with contextlib.suppress(FileNotFoundError):
                stamp = os.stat(batch.path).st_mtime_ns
                old = self._measured.get(batch.path)
                measured[batch.path] = old if old and old[0] == stamp else (stamp, self.items_in(batch, {}))
        self._measured = measured
        return [item for _, items in measured.values() for item in items]

    def items_in(self, batch: Batch, names_left: dict[int, int]) -> list[Item]:
        """The entries of a batch, each with the bytes that deleting it after the earlier ones would free."""
        items = []
        with open_directory(batch.path) as fd:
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


@contextlib.contextmanager
def open_directory(path: str) -> Iterator[int | None]:
    """None if it is absent, or is a symlink."""
    try:
        fd = os.open(path, tree.DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        yield None
        return
    try:
        yield fd
    finally:
        os.close(fd)
