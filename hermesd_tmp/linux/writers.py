"""Who has which files open on one file system, and stopping them."""

import contextlib
import functools
import os
import re
import signal
import stat
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from hermesd_tmp.linux import mounts, process, syscalls

DELETED = " (deleted)"
_ENDING = sum(1 << (number - 1) for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM))


class OpenFile(NamedTuple):
    pid: int
    link: str  # under /proc
    path: str
    key: tuple[int, int]  # device and inode
    bytes: int
    is_written: bool
    is_deleted: bool


_lock = threading.Lock()
_candidates: dict[str, dict[int, tuple[int, list[str]]]] = {}  # by device and pid: CPU time, and descriptors there
_last: dict[str, tuple[float, list[OpenFile]]] = {}


def open_files_lately(device: str) -> list[OpenFile]:
    """Several threads want them the moment that a disk runs short, and share a reading that is under way."""
    asked_at = time.monotonic()
    with _lock:
        if device not in _last or asked_at > _last[device][0]:
            files = open_files(device)
            _last[device] = time.monotonic(), files
        return _last[device][1]


def open_files(device: str) -> list[OpenFile]:
    """Each descriptor of a regular file that is open for writing, or deleted. Largest first."""
    found, table = [], mounts.table()

    @functools.cache
    def is_there(path: str) -> bool:
        """Told by name, since a stat on another file system may hang."""
        return path.startswith("/") and not path.startswith("/memfd:") and table.holding(path).device == device

    before, candidates = _candidates.get(device, {}), {}
    for pid in process.pids():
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


def size_now(file: OpenFile) -> int | None:
    """None if that descriptor is no longer of that file."""
    with contextlib.suppress(OSError):
        if os.readlink(file.link).removesuffix(DELETED) == file.path:
            found = os.stat(file.link)
            return found.st_blocks * 512 if (found.st_dev, found.st_ino) == file.key else None
    return None


def temp_directories(pid: int) -> list[str]:
    environment = process.read_proc(f"/proc/{pid}/environ")
    return [os.fsdecode(value) for value in re.findall(rb"(?:^|\0)(?:TMPDIR|TMP|TEMP)=(/[^\0]*)", environment)]


def bytes_written(pid: int, in_ram: bool) -> int:
    """Anywhere, by a process and the children that it has waited for. Only the count with pipes in it covers tmpfs."""
    with contextlib.suppress(OSError, KeyError):
        counts = dict(line.split(b": ") for line in process.read_proc(f"/proc/{pid}/io").splitlines())
        return int(counts[b"wchar" if in_ram else b"write_bytes"])
    return 0


def is_told_to_end(pid: int) -> bool:
    """A stopped process takes no signal but KILL, so a timeout or a `kill` would wait for ever."""
    pending = re.findall(rb"(?:Sig|Shd)Pnd:\s*(\w+)", process.read_proc(f"/proc/{pid}/status"))
    return any(int(mask, 16) & _ENDING for mask in pending)


def wait_until_stopped(identity: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    with contextlib.suppress(OSError):
        pid = process.pid_if_alive(identity)
        while pid and (found := process.find(pid)) and not found.is_stopped and time.monotonic() < deadline:
            time.sleep(0.0002)


def kill_command(pids: Collection[int]) -> str:
    """The one that ends them. An interactive shell, as Hermes runs a background job in, ignores a plain `kill`."""
    masks = []
    for pid in pids:
        with contextlib.suppress(OSError):
            masks += re.findall(rb"SigIgn:\s*(\w+)", process.read_proc(f"/proc/{pid}/status"))
    is_ignored = any(int(mask, 16) >> signal.SIGTERM - 1 & 1 for mask in masks)
    return " ".join(["kill", *["-KILL"] * is_ignored, *map(str, sorted(pids))])


@contextlib.contextmanager
def signaller(identity: str) -> Iterator[Callable[[int], bool]]:
    """Through a pidfd, so that it can never reach the next owner of the pid. It gives False if the process is gone."""

    def send(number: int) -> bool:
        with contextlib.suppress(ProcessLookupError):
            if fd is not None:
                syscalls.pidfd_send_signal(fd, number)
                return True
        return False

    with contextlib.ExitStack() as stack:
        fd = None
        with contextlib.suppress(ProcessLookupError):
            if pid := process.pid_if_alive(identity):
                stack.callback(os.close, opened := syscalls.pidfd_open(pid))
                fd = opened if process.pid_if_alive(identity) == pid else None
        yield send


def send(identity: str, number: int) -> bool:
    with signaller(identity) as send_it:
        return send_it(number)
