"""What all processes are using, read from /proc."""

import errno
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hermesd_tmp.linux.process import GONE, read_proc

# Some processes are always closed to us, such as (sd-pam) and those of other users. Any other error is raised,
# since a scan that skipped what it could not read would find nothing in use.
_UNSEEN = (*GONE, PermissionError)
_DELETED = " (deleted)"
_WORD_END = re.compile(rb"""[\s'";:,&|<>()]""")
_TEMP_VARIABLE = re.compile(rb"(?:^|\0)(?:TMPDIR|TMP|TEMP)=([^\0]*)")


class Use(NamedTuple):
    pid: int  # 0 if not known
    how: str  # writing, open, cwd, exe, mapped, tmpdir, argument or socket
    path: str


@dataclass(slots=True)
class Usage:
    uses: list[Use] = field(default_factory=list)
    # What is held by a path beyond PATH_MAX, for which the kernel gives no name: (device, inode) to its use.
    nameless: dict[tuple[int, int], Use] = field(default_factory=dict)
    others_seen: int = 0  # other processes of this user whose descriptors could be read
    confined: bool = False  # in a user namespace, from which the processes outside cannot be read

    @property
    def blind(self) -> bool:
        return self.confined or not self.others_seen


class OpenFile(NamedTuple):
    pid: int
    path: str
    device: int
    bytes: int
    deleted: bool


def scan(directories: Collection[str], heartbeat: Callable[[], None]) -> Usage:
    """Every use of a path below these directories."""
    prefixes = tuple(directory.rstrip("/") + "/" for directory in directories)
    needles = [os.fsencode(prefix) for prefix in prefixes]
    view = Usage(confined=is_confined())
    for pid in _pids():
        heartbeat()
        try:
            arguments = read_proc(f"/proc/{pid}/cmdline")
            view.uses += [Use(pid, "argument", path) for path in _mentions(arguments, needles, b"\0")]
            _scan_process(pid, prefixes, needles, view)
        except _UNSEEN:
            continue
    if os.path.exists("/proc/net/unix"):
        view.uses += [Use(0, "socket", path) for path in _mentions(read_proc("/proc/net/unix"), needles, b"\n")]
    return view


def is_confined() -> bool:
    try:
        return read_proc("/proc/self/uid_map").split() != [b"0", b"0", b"4294967295"]
    except FileNotFoundError:
        return False


def open_files(wanted: Callable[[str], bool]) -> list[OpenFile]:
    """Regular files with a wanted path that are being written, or are deleted but still open. Largest first."""
    found: dict[tuple[int, int], OpenFile] = {}
    for pid in _pids():
        try:
            links = _descriptors(pid)
        except OSError:
            continue
        for link in links:
            try:
                path = os.readlink(link)
                if not path.startswith("/") or not wanted(path):
                    continue
                file, writing = os.stat(link), _is_writing(link)
            except OSError:
                continue
            if stat.S_ISREG(file.st_mode) and (writing or not file.st_nlink):
                entry = OpenFile(pid, path.removesuffix(_DELETED), file.st_dev, file.st_blocks * 512, not file.st_nlink)
                found[file.st_dev, file.st_ino] = entry
    return sorted(found.values(), key=lambda file: -file.bytes)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _descriptors(pid: int) -> list[str]:
    return [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd")]


def _is_writing(link: str) -> bool:
    return bool(os.lstat(link).st_mode & stat.S_IWUSR)


def _scan_process(pid: int, prefixes: tuple[str, ...], needles: list[bytes], view: Usage) -> None:
    def follow(link: str, how: str) -> bool:
        try:
            try:
                path = os.readlink(link)
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
                target = os.stat(link)
                view.nameless[target.st_dev, target.st_ino] = Use(pid, how, "")
                return True
            if path.startswith(prefixes):
                view.uses.append(Use(pid, "writing" if how == "open" and _is_writing(link) else how, path))
        except GONE:
            return False
        return True

    base = f"/proc/{pid}"
    if not follow(f"{base}/exe", "exe"):
        # A kernel thread, a zombie, or a main thread that has left its work to other threads.
        threads = [thread for thread in os.listdir(f"{base}/task") if thread != str(pid)]
        if not threads:
            return
        pid = int(threads[0])
        base = f"/proc/{pid}"
    follow(f"{base}/cwd", "cwd")
    for link in _descriptors(pid):
        follow(link, "open")
    if pid != os.getpid() and os.stat(base).st_uid == os.geteuid():
        view.others_seen += 1
    view.uses += [Use(pid, "mapped", path) for path in _mentions(read_proc(f"{base}/maps"), needles, b"\n")]
    environment = read_proc(f"{base}/environ")
    if any(needle in environment for needle in needles):
        values = b"\0".join(_TEMP_VARIABLE.findall(environment))
        view.uses += [Use(pid, "tmpdir", path) for path in _mentions(values, needles, b"\0")]


def _mentions(data: bytes, needles: list[bytes], terminator: bytes) -> Iterator[str]:
    """Each path that starts with a needle, up to the terminator and as a shell word, for the sake of `sh -c`."""
    for needle in needles:
        if needle in data:
            for rest in {part[:4096].partition(terminator)[0] for part in data.split(needle)[1:]}:
                for path in {rest, _WORD_END.split(rest, 1)[0]}:
                    yield os.path.normpath(os.fsdecode(needle + path))
