"""The file systems that temp files go to, each with all the roots and profiles on it."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.linux import mounts
from hermesd_tmp.rules.policy import MinFree


@dataclass(slots=True)
class Disk:
    path: str  # any directory on it
    is_prompt: bool  # the loop may touch it
    min_free: dict[Home, MinFree] = field(default_factory=dict)
    paths: dict[Home, str] = field(default_factory=dict)  # by which each home knows it
    roots: dict[Home, list[Root]] = field(default_factory=dict)
    chosen: list[str] = field(default_factory=list)  # locations of the user's


def disks_of(homes: Iterable[Home]) -> dict[str, Disk]:
    """By the mount table's device, which all the subvolumes of a btrfs share."""
    disks: dict[str, Disk] = {}

    def add(mount: mounts.Mount, home: Home, path: str) -> Disk:
        disk = disks.setdefault(mount.device, Disk(path, home.reach.is_prompt(mount)))
        disk.paths.setdefault(home, path)
        disk.min_free[home] = home.settings.min_free
        return disk

    for home in homes:
        for root in dict.fromkeys([home.cache, *home.managed_roots()]):
            with contextlib.suppress(OSError):
                add(root.mount, home, root.path).roots.setdefault(home, []).append(root)
        for path in home.chosen:
            with contextlib.suppress(OSError):
                home.reach.check(path)
                add(mounts.mount_at(path), home, path).chosen.append(path)
    return disks
