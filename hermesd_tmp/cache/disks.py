"""The file systems that temp files go to, each with all the roots and profiles on it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.linux import mounts


@dataclass(slots=True)
class Disk:
    path: str  # any directory on it
    paths: dict[Home, str] = field(default_factory=dict)  # by which each home knows it
    roots: dict[Home, list[Root]] = field(default_factory=dict)
    chosen: list[str] = field(default_factory=list)  # locations of the user's


def disks_of(homes: Iterable[Home]) -> dict[str, Disk]:
    """By the mount table's device, which all the subvolumes of a btrfs share."""
    disks: dict[str, Disk] = {}

    def add(device: str, home: Home, path: str) -> Disk:
        disks.setdefault(device, Disk(path)).paths.setdefault(home, path)
        return disks[device]

    for home in homes:
        for root in dict.fromkeys([home.cache, *home.managed_roots()]):
            add(root.file_system, home, root.path).roots.setdefault(home, []).append(root)
        for path in home.chosen:
            add(mounts.mount_at(path).device, home, path).chosen.append(path)
    return disks
