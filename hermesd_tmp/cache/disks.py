"""The file systems that temp files go to, each with all the roots and profiles on it."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import marks
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.settings.values import MinFree

ALWAYS_WATCHED = "/tmp"  # programs write there whatever TMPDIR says


@dataclass(slots=True)
class Disk:
    device: str  # as the mount table has it, which is the same for all the subvolumes of a btrfs
    path: str  # any directory on it
    is_prompt: bool  # the loop may touch it
    homes: Sequence[Home]  # all that are served
    type: str
    min_free: dict[Home, MinFree] = field(default_factory=dict)
    paths: dict[Home, str] = field(default_factory=dict)  # by which each home knows it
    roots: dict[Home, list[Root]] = field(default_factory=dict)
    chosen: list[str] = field(default_factory=list)  # locations of the user's

    def mark(self, space: Space) -> Amount:
        """The highest that a home has."""
        return max(marks(space, min_free) for min_free in self.min_free.values())


def disks_of(served: Iterable[Home]) -> dict[str, Disk]:
    disks: dict[str, Disk] = {}
    homes, known = list(served), dict[str, mounts.Mount]()

    def add(home: Home, path: str) -> Disk:
        if path not in known:
            home.reach.check(path)
            known[path] = mounts.mount_at(path)
        mount = known[path]
        new = Disk(mount.device, path, home.reach.is_prompt(mount), homes, mount.type)
        disk = disks.setdefault(mount.device, new)
        disk.paths.setdefault(home, path)
        disk.min_free[home] = min_free
        return disk

    for home in homes:
        min_free = home.settings.min_free
        for root in dict.fromkeys([home.caches.current, *home.caches.managed()]):
            with contextlib.suppress(OSError):
                add(home, root.path).roots.setdefault(home, []).append(root)
        for path in (*home.health.chosen, home.path, ALWAYS_WATCHED):
            with contextlib.suppress(OSError):
                disk = add(home, path)
                if path in home.health.chosen:
                    disk.chosen.append(path)
    return disks
