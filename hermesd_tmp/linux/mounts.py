"""The mount table of this process. Only it shows a bind mount on the same device, and reading it never hangs."""

import functools
import os
import re
import select
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hermesd_tmp.linux.process import read_proc

IN_RAM = frozenset({"tmpfs", "ramfs", "devtmpfs", "rootfs", "proc", "sysfs"})
_LOCAL = IN_RAM | {"ext2", "ext3", "ext4", "xfs", "btrfs", "bcachefs", "f2fs", "zfs", "vfat", "overlay", "squashfs"}


class Mount(NamedTuple):
    device: str
    root: str  # the directory of its file system that it shows
    point: str
    type: str
    options: str = ""

    @property
    def is_remote(self) -> bool:
        """Whether a server or a FUSE process may stand behind it. If that stops, even an lstat of the point hangs."""
        return self.type not in _LOCAL


class Table:
    def __init__(self, text: bytes) -> None:
        self.text, self.stale_at, self.trusted_until = text, 0.0, 0.0
        self.mounts = [_parse(line.split(b" ")) for line in text.split(b"\n") if line]
        self.at = {mount.point: mount for mount in self.mounts}  # of several on one point, the last covers the others
        self.remote_names = {os.path.basename(mount.point) for mount in self.mounts if mount.is_remote}

    def holding(self, path: str) -> Mount:
        """The mount that a real path lies on, or will."""
        while path not in self.at and path != (parent := os.path.dirname(path)):
            path = parent
        return self.at.get(path) or Mount("", "/", "/", "")

    def within(self, directory: str) -> Iterator[tuple[str, Mount]]:
        """Paths below a real directory, relative to it, that are mounted on or are bind-mounted elsewhere."""
        host = self.holding(directory)
        inside = os.path.normpath(f"{host.root.rstrip('/')}/{_below(directory, host.point)}")
        for mount in self.mounts:
            shown_elsewhere = _below(mount.root, inside) if mount.device == host.device else None
            for path in filter(None, (_below(mount.point, directory), shown_elsewhere)):
                yield path, mount


_last = Table(b"")


def table(fresh: bool = False) -> Table:
    """Read again when the kernel reports a change, so that a mount which hangs from the start is not walked into.

    The kernel is silent when a directory above a mount is renamed, so the table also ages out: after 20 ms, or on a
    machine with very many mounts after fifty times as long as it takes to read.
    """
    global _last
    start = time.monotonic()
    if start >= _last.trusted_until:
        if _has_changed():
            _last.stale_at = 0.0
        _last.trusted_until = start + 0.0005  # a sweep asks for each directory
    if fresh or start >= _last.stale_at:
        cpu = time.thread_time()
        if (text := read_proc("/proc/self/mountinfo")) != _last.text:
            _last = Table(text)
        _last.stale_at = start + min(max(0.02, 50 * (time.monotonic() - start)), 0.5)
        _last.trusted_until = start + 5 * (time.thread_time() - cpu)  # containers may mount without a break
    return _last


def mount_at(path: str) -> Mount:
    return table().holding(os.path.realpath(path))


def remote_among(directory: int, children: Iterable[str]) -> set[str]:
    """Those children of an open directory that must not be touched, as they are remote mount points."""
    mounts = table()
    if not (suspects := mounts.remote_names.intersection(children)):
        return suspects
    try:
        path = os.readlink(f"/proc/self/fd/{directory}").rstrip("/")
    except OSError:  # it lies beyond PATH_MAX
        return suspects
    return {name for name in suspects if (mount := mounts.at.get(f"{path}/{name}")) and mount.is_remote}


def _has_changed() -> bool:
    """Whether anything has been mounted or unmounted since the last call."""
    changes = select.poll()
    changes.register(_mountinfo(), select.POLLPRI)
    return bool(changes.poll(0))


@functools.cache
def _mountinfo() -> int:
    return os.open("/proc/self/mountinfo", os.O_RDONLY)


def _parse(row: list[bytes]) -> Mount:
    dash = row.index(b"-", 6)
    return Mount(*map(_text, (row[2], row[3], row[4], row[dash + 1], row[-1])))


def _below(path: str, directory: str) -> str | None:
    prefix = directory.rstrip("/") + "/"
    return path[len(prefix) :] if f"{path}/".startswith(prefix) else None


def _text(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
