"""The disks that temp files go to, each with all the roots and profiles on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import marks
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.settings.homes import area_path
from hermesd_tmp.settings.values import MinFree
from hermesd_tmp.text import escape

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

    def answering(self) -> "Disk":
        """Without the homes whose mount has hung since it was made. Work that reads them all starts here."""
        homes = [each for each in self.homes if not each.health.remote or each.reach.can_touch(area_path(each.path))]
        return replace(self, homes=homes, roots={home: roots for home, roots in self.roots.items() if home in homes})

    def mark(self, space: Space) -> Amount:
        """The highest that a home has."""
        return max(marks(space, min_free) for min_free in self.min_free.values())

    def first_to_hear(self, homes: Iterable[Home], escaped: str) -> list[Home]:
        """The home whose path a warning names, and then the root home."""
        return sorted(homes, key=lambda home: (escape(self.paths[home]) != escaped, home is not home.top))


def disks_of(served: Iterable[Home]) -> dict[str, Disk]:
    """By device. One that does not answer is left out."""
    disks: dict[str, Disk] = {}
    homes, known = list(served), dict[str, mounts.Mount | None]()
    for home in homes:
        min_free, chosen = home.settings.min_free, home.health.chosen
        roots = {root.path: root for root in (home.caches.current, *home.caches.managed())}
        for path in dict.fromkeys([*roots, *chosen, home.path, ALWAYS_WATCHED]):
            if path not in known:
                known[path] = mounts.mount_at(path) if home.reach.can_touch(path) else None
            if not (mount := known[path]):
                continue
            new = Disk(mount.device, path, home.reach.is_prompt(mount), homes, mount.type)
            disk = disks.setdefault(mount.device, new)
            disk.paths.setdefault(home, path)
            disk.min_free[home] = min_free
            if path in roots:
                disk.roots.setdefault(home, []).append(roots[path])
            if path in chosen:
                disk.chosen.append(path)
    return disks
