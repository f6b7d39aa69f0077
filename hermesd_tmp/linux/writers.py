"""Who has which files open on one file system."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hermesd_tmp.linux import mounts, process

DELETED = " (deleted)"


class OpenFile(NamedTuple):
    pid: int
    link: str  # under /proc
    path: str
    key: tuple[int, int]  # device and inode
    bytes: int
    is_written: bool
    is_deleted: bool


_candidates: dict[str, dict[int, tuple[int, list[str]]]] = {}  # by device and pid: CPU time, and descriptors there


def open_files(device: str, pids: Sequence[int] | None = None) -> list[OpenFile]:
    """Each descriptor of a regular file that is open for writing, or deleted. Largest first."""
    found, table = [], mounts.table()

    @functools.cache
    def is_there(path: str) -> bool:
        """Told by name, since a stat on another file system may hang."""
        return path.startswith("/") and not path.startswith("/memfd:") and table.holding(path).device == device

    before = _candidates.setdefault(device, {})
    candidates = {} if pids is None else before  # a whole reading drops those that have ended
    for pid in process.pids() if pids is None else pids:
        with contextlib.suppress(OSError):
            ran_for, (ran_before, fds) = process.cpu_time(pid), before.get(pid, (0, []))
            if not ran_for or ran_for != ran_before:  # else it has opened nothing since
                fds = [fd for fd, path in process.descriptors(f"/proc/{pid}").items() if is_there(path)]
            candidates[pid] = ran_for, fds
            for link in (f"/proc/{pid}/fd/{fd}" for fd in fds):
                with contextlib.suppress(OSError):
                    if not is_there(path := os.readlink(link)):
                        continue
                    file, is_written = os.stat(link), process.is_writing(link)
                    if stat.S_ISREG(file.st_mode) and (is_written or not file.st_nlink):
                        facts = (file.st_dev, file.st_ino), file.st_blocks * 512, is_written, not file.st_nlink
                        found.append(OpenFile(pid, link, path.removesuffix(DELETED), *facts))
    _candidates[device] = candidates
    return sorted(found, key=lambda file: -file.bytes)


def is_logged_to(file: OpenFile) -> bool:
    """Whether that descriptor appends, or is a standard error."""
    with contextlib.suppress(OSError):
        flags = process.read_proc(file.link.replace("/fd/", "/fdinfo/")).partition(b"flags:")[2].split()[0]
        return file.link.endswith("/2") or bool(int(flags, 8) & os.O_APPEND)
    return False


def is_piped_to(pid: int, readers: Iterable[int]) -> bool:
    """Whether one of these reads that process's standard output."""
    for reader in readers:
        with contextlib.suppress(OSError):  # one of the two has ended
            output, task = os.readlink(f"/proc/{pid}/fd/1"), f"/proc/{reader}"
            if not output.startswith("pipe:"):
                return False
            ends = [fd for fd, target in process.descriptors(task).items() if target == output]
            if not all(process.is_writing(f"{task}/fd/{fd}") for fd in ends):
                return True
    return False


def bytes_written(pid: int, in_ram: bool) -> int:
    """Anywhere, by a process and the children that it has waited for, less what they deleted before it was flushed.

    Only the count with pipes in it covers tmpfs.
    """
    with contextlib.suppress(OSError, KeyError):
        counts = dict(line.split(b": ") for line in process.read_proc(f"/proc/{pid}/io").splitlines())
        return int(counts[b"wchar"]) if in_ram else int(counts[b"write_bytes"]) - int(counts[b"cancelled_write_bytes"])
    return 0
