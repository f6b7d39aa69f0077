"""Who has which files open on one disk."""

import collections
import contextlib
import functools
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hermesd_tmp.linux import mounts, process
from hermesd_tmp.linux.syscalls import link_of

DELETED = " (deleted)"


class OpenFile(NamedTuple):
    pid: int
    link: str  # under /proc
    path: str
    key: tuple[int, int]  # device and inode
    bytes: int
    is_written: bool
    is_deleted: bool
    written: float
    ahead: int  # bytes that are allocated beyond its end


_candidates: dict[str, dict[int, tuple[int, list[str]]]] = {}  # by device and pid: CPU time, and descriptors there


def open_files(device: str, pids: Sequence[int] | None = None) -> list[OpenFile]:
    """Each descriptor of a regular file that is open for writing, or deleted. Largest first."""
    found, table = list[OpenFile](), mounts.table()

    @functools.cache
    def is_there(path: str) -> bool:
        """Told by name, since a stat on another disk may hang."""
        return path.startswith("/") and not path.startswith("/memfd:") and table.holding(path).device == device

    before = _candidates.setdefault(device, {})
    candidates = {} if pids is None else before  # a whole reading drops those that have ended
    for pid in process.pids() if pids is None else pids:
        ran_for, (ran_before, fds) = process.cpu_time(pid), before.get(pid, (0, []))
        if not ran_for or ran_for != ran_before:  # else it has opened nothing since
            fds = [fd for fd, path in _descriptors_of(pid).items() if is_there(path)]
        candidates[pid] = ran_for, fds
        for link in (f"/proc/{pid}/fd/{fd}" for fd in fds):
            if is_there(path := link_of(link)):
                with contextlib.suppress(OSError):  # it has been closed
                    found += _if_of_interest(pid, link, path)
    _candidates[device] = candidates
    return sorted(found, key=lambda file: -file.bytes)


def _if_of_interest(pid: int, link: str, path: str) -> Iterator[OpenFile]:
    file, is_written = os.stat(link), process.is_writing(link)
    if stat.S_ISREG(file.st_mode) and (is_written or not file.st_nlink):
        key, size = (file.st_dev, file.st_ino), file.st_blocks * 512
        ahead = max(size - file.st_size, 0)
        path = path if file.st_nlink else path.removesuffix(DELETED)
        yield OpenFile(pid, link, path, key, size, is_written, not file.st_nlink, file.st_mtime, ahead)


def _descriptors_of(pid: int) -> dict[str, str]:
    try:
        return process.descriptors(f"/proc/{pid}")
    except OSError:  # it has ended, or is closed to us
        return {}


def is_logged_to(file: OpenFile) -> bool:
    """Whether that descriptor appends, or is a standard error."""
    return file.link.endswith("/2") or bool(_flags_of(file.link) & os.O_APPEND)


def _flags_of(link: str) -> int:
    info = process.read_if_there(link.replace("/fd/", "/fdinfo/"))
    return int(info.partition(b"flags:")[2].partition(b"\n")[0] or b"0", 8)


def is_piped_to(pid: int, readers: Iterable[int]) -> bool:
    """Whether one of these reads that process's standard output."""
    output = link_of(f"/proc/{pid}/fd/1")
    ends = (f"/proc/{each}/fd/{fd}" for each in readers for fd, path in _descriptors_of(each).items() if path == output)
    return output.startswith("pipe:") and any(_flags_of(end) & os.O_ACCMODE == os.O_RDONLY for end in ends)


def bytes_written(pid: int, in_ram: bool) -> int:
    """Anywhere, by a process and the children that it has waited for, less what they deleted before it was flushed.

    Only the count with pipes in it covers tmpfs.
    """
    lines = (line.split(b": ") for line in process.read_if_there(f"/proc/{pid}/io").splitlines())
    counts = collections.Counter({name: int(count) for name, count in lines})
    return counts[b"wchar"] if in_ram else counts[b"write_bytes"] - counts[b"cancelled_write_bytes"]
