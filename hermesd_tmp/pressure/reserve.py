"""Space that is reserved on the disk of the Hermes home, so that a full disk can still be put right from a chat."""

import contextlib
import os
import threading
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import RECOVERY, floors, is_short, marks
from hermesd_tmp.linux import disk, mounts
from hermesd_tmp.linux.space import Amount, Space, space_at
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.quantities import MIB
from hermesd_tmp.settings.homes import RESERVE
from hermesd_tmp.state import markers
from hermesd_tmp.state.directory import StateDirectory

# Here allocated blocks are taken at once, and deleting them frees them even on a full disk.
_FREES_AT_ONCE = {"ext2", "ext3", "ext4", "xfs", "f2fs", "tmpfs", "overlay"}
_MOST, _LAST = "most", "last-"
_INODES = 24  # with each of the last pieces
_ENOUGH = MIB  # for Hermes to answer a message and run a command


class Plan(NamedTuple):
    pieces: dict[str, int]
    why_off: str | None = None


class Reserve:
    def __init__(self, top: Home) -> None:
        self._top, self._path = top, f"{top.store.state.path}/{RESERVE}"
        self._lock = threading.Lock()
        self._tended: tuple[Plan, int] | None = None  # with the directory's mtime, while it is whole
        self._has_met_zero = False
        self.has_most = True  # for all that is known without looking

    def status(self) -> dict[str, object]:
        plan = self._plan(space_at(self._top.path))
        return {
            "bytes": sum(_held(self._path).values()),
            "wanted_bytes": sum(plan.pieces.values()),
            "off": plan.why_off,
        }

    def tend(self) -> None:
        """Bring it to its size, as far as that leaves the disk well over its mark."""
        space = space_at(self._top.path)
        with self._lock, contextlib.suppress(OSError):  # a writer has been faster, and the next tick tries again
            self._follow(self._plan(space), space)

    def _follow(self, plan: Plan, space: Space) -> None:
        if self._tended == (plan, disk.mtime_of(self._path)):
            return
        held, mark = _held(self._path), marks(space, self._top.settings.min_free)
        _remove(self._path, *(name for name, size in held.items() if plan.pieces.get(name) != size))
        missing = {name: size for name, size in plan.pieces.items() if held.get(name) != size}
        size, inodes = sum(missing.values()), len(missing) * (_INODES + 1)
        needed = Amount(int(mark.bytes * RECOVERY) + size, int(mark.inodes * RECOVERY) + inodes if mark.inodes else 0)
        if missing and is_short(space, needed):
            return
        self.has_most = True
        for name, size in missing.items():
            self._take(name, size)
        self._tended, self._has_met_zero = (plan, disk.mtime_of(self._path)), False

    def give_most(self) -> None:
        with self._lock:
            _remove(self._path, _MOST)
            self.has_most = False

    def give_after_fall(self) -> None:
        """Once, since whatever has filled the disk may take this too."""
        if not self._has_met_zero and len(_held(self._path).keys() - {_MOST}) > 1:
            self._has_met_zero = self.give_if_full() > 0

    def give_if_full(self) -> int:
        """Returns the bytes of the piece that went."""
        space = space_at(self._top.path)
        # Root may still write where none are available, so only trying tells.
        lacks_bytes = space.free < _ENOUGH and disk.refusal_at(self._top.store.state.path, _ENOUGH // 2)
        if not (lacks_bytes or space.free_inodes < min(_INODES // 2, space.total_inodes)):
            return 0
        with self._lock:
            held = _held(self._path)
            names = sorted(held)[-1:] if lacks_bytes else sorted(held)[-1 - (_MOST in held) :]
            _remove(self._path, *names)
        return sum(held[name] for name in names)

    def _plan(self, space: Space) -> Plan:
        settings, kind = self._top.settings, mounts.mount_at(self._top.path).type
        floor = floors(space, mark := marks(space, settings.min_free)).bytes
        size = settings.reserve or floor
        reasons = {
            "reserve is off": settings.reserve == 0,
            "mode is watch": settings.mode == "watch",
            "min_free is off": not floor,
            "reserve is more than this disk can spare": (settings.reserve or 0) > space.total - mark.bytes * RECOVERY,
            f"on {kind}, deleting a file may free no room": kind not in _FREES_AT_ONCE,
            "under a quota, deleting a file may free no room": space.is_quota,
        }
        if why_off := next((why for why, applies in reasons.items() if applies), None):
            return Plan({}, why_off)
        kept = size * 4 // 9
        count = min(max(kept // _ENOUGH, 2), 4)
        piece = max(min(kept // count, 2 * _ENOUGH), 1)
        return Plan({f"{_LAST}{number}": piece for number in range(count)} | {_MOST: size - count * piece})

    def _take(self, name: str, size: int) -> None:
        with closing_fd(self._top.store.state.open(self._path)) as directory:
            markers.mark(self._path, [markers.BACKUP])
            for each in reversed(_files_of(name)):
                with closing_fd(os.open(each, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=directory)) as fd:
                    if each == name:
                        os.posix_fallocate(fd, 0, size)


def give_all(state: StateDirectory) -> int:
    """Returns the bytes."""
    held = _held(path := f"{state.path}/{RESERVE}")
    _remove(path, *held)
    return sum(held.values())


def _held(path: str) -> dict[str, int]:
    try:
        pieces = [name for name in os.listdir(path) if name == _MOST or name.removeprefix(_LAST).isdigit()]
        return {name: os.lstat(f"{path}/{name}").st_size for name in pieces}
    except OSError:
        return {}


def _remove(path: str, *names: str) -> None:
    for each in (each for name in names for each in _files_of(name)):
        with contextlib.suppress(FileNotFoundError):  # it has been given back
            os.unlink(f"{path}/{each}")


def _files_of(piece: str) -> list[str]:
    return [piece, *(f"{piece}-inode-{number}" for number in range(0 if piece == _MOST else _INODES))]
