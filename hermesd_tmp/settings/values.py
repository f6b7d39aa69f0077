"""The settings, as typed values."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from hermesd_tmp.quantities import GIB, HOUR, MAX_DURATION, MIB
from hermesd_tmp.settings.retain import Rule
from hermesd_tmp.settings.shared_folders import SharedFolders


class MinFree(NamedTuple):
    """The mark is the smaller of a size and a share of the file system."""

    size: float
    share: float

    def mark(self, total: int) -> int:
        return int(min(self.size, self.share * total))


@dataclass(frozen=True, slots=True)
class Settings:
    temp_dir: str = ""
    cache_dir: str = ""
    max_age: float = 72 * HOUR
    interval: float = HOUR
    age_by: str = "auto"
    undo: float = 24 * HOUR
    min_free: MinFree = MinFree(2 * GIB, 0.1)  # noqa: RUF009 (immutable)
    min_idle: float = 24 * HOUR
    max_size: float = math.inf
    log_tail: float = 64 * MIB
    manage: tuple[str, ...] = ("terminal",)
    leaks: str = "evict"  # or warn
    runaway: str = "pause"  # or warn
    mode: str = "act"  # or watch
    reserve: int | None = None  # None for the size of the floor
    foreground_wait: float = 10.0
    shared_folders: SharedFolders = SharedFolders()  # noqa: RUF009 (immutable)
    retain: tuple[Rule, ...] = ()
    notify: tuple[str, ...] | None = None  # None where it is not set, so that a profile has the root's
    notify_command: tuple[str, ...] | None = None

    @property
    def may_pause(self) -> bool:
        return self.runaway == "pause" and self.mode == "act"


def gentler(new: Settings, old: Settings) -> Settings:
    """The new settings, except where the old ones would delete less."""
    return replace(
        new,
        cache_dir=old.cache_dir if new.cache_dir and old.cache_dir.startswith(new.cache_dir) else new.cache_dir,
        max_age=max(new.max_age, old.max_age),
        interval=old.interval if old.interval == MAX_DURATION else new.interval,  # any other only delays a sweep
        age_by=new.age_by if new.age_by == old.age_by else "auto",
        undo=max(new.undo, old.undo),
        min_free=MinFree(min(new.min_free.size, old.min_free.size), min(new.min_free.share, old.min_free.share)),
        min_idle=max(new.min_idle, old.min_idle),
        max_size=max(new.max_size, old.max_size),
        log_tail=max(new.log_tail, old.log_tail),
        leaks=new.leaks if new.leaks == old.leaks else "warn",
        runaway=new.runaway if new.runaway == old.runaway else "warn",
        mode=new.mode if new.mode == old.mode else "watch",
        foreground_wait=max(new.foreground_wait, old.foreground_wait),
        manage=tuple(area for area in new.manage if area in old.manage),
        retain=new.retain if set(old.retain) <= set(new.retain) else (),  # a lost rule may have had a longer age
        shared_folders=new.shared_folders.gentler(old.shared_folders),
    )
