"""What all processes are using, read from /proc."""

import ctypes
import errno
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.process import GONE, cpu_time, descriptors, is_writing, own_pid, pids, read_if_there, read_proc
from hermesd_tmp.linux.syscalls import libc
from hermesd_tmp.linux.writers import DELETED

_WORD_END = re.compile(rb"""[\s'";:,&|<>()]""")
_PATH_ARGUMENT = re.compile(rb"\0(?:[-\w]+=)?(/[^\0]{1,4095})")
_MOST_NAMES = 256  # of one process
_TEMP_VARIABLE = re.compile(rb"(?:^|\0)(?:TMPDIR|TMP|TEMP)=([^\0]*)")
# Most users have one of these, and none works in a temp directory.
_ALWAYS_CLOSED = (b"(sd-pam)", b"systemd", b"sshd", b"sshd-session", b"ssh-agent", b"gpg-agent")
_KCMP = {"x86_64": 312, "aarch64": 272, "riscv64": 272}.get(os.uname().machine) if sys.maxsize > 1 << 32 else None
_KCMP_FILES = 2


class Use(NamedTuple):
    pid: int  # 0 if not known
    how: str  # writing, open, cwd, root, exe, mapped, tmpdir, argument or socket
    path: str


@dataclass(slots=True)
class Usage:
    uses: list[Use] = field(default_factory=list)
    # What is held by a path beyond PATH_MAX, for which the kernel gives no name: (device, inode) to its use.
    nameless: dict[tuple[int, int], Use] = field(default_factory=dict)
    # Absolute paths in TMPDIR or an argument, wherever they lie as written: a symlink may lead here.
    named: list[Use] = field(default_factory=list)
    closed: list[int] = field(default_factory=list)  # processes of this user that cannot be read
    others_seen: int = 0  # other processes of this user whose descriptors could be read
    confined: bool = False  # in a user namespace, from which the processes outside cannot be read
    hidepid: bool = False
    processes: dict[int, tuple[int, "Usage"]] = field(default_factory=dict)  # the CPU time of each, and its part

    @property
    def blind(self) -> bool:
        return self.confined or self.hidepid or bool(self.closed) or not self.others_seen


# What this process saw before it gave up being root. It cannot look at other users' processes again.
seen_as_root: list[Use] = []


def scan(directories: Collection[str], heartbeat: Callable[[], None], earlier: Usage | None = None) -> Usage:
    """Every use of a path below these directories.

    A process that has not run since an `earlier` scan has opened nothing, and is not read again.
    """
    prefixes = tuple(directory.rstrip("/") + "/" for directory in directories)
    needles = [os.fsencode(prefix) for prefix in prefixes]
    view, own = Usage(confined=is_confined(), hidepid=has_hidepid()), own_pid()
    for pid in pids():
        heartbeat()
        ran_for, known = cpu_time(pid), earlier.processes.get(pid) if earlier else None
        part = known[1] if known and ran_for and known[0] == ran_for else _part_of(pid, own, prefixes, needles)
        view.processes[pid] = ran_for, part
        view.uses += part.uses
        view.named += part.named
        view.closed += part.closed
        view.nameless |= part.nameless
        view.others_seen += part.others_seen
    view.uses += seen_as_root
    if os.path.exists("/proc/net/unix"):
        view.uses += [Use(0, "socket", path) for path in _mentions(read_proc("/proc/net/unix"), needles, b"\n")]
    return view


def is_confined() -> bool:
    try:
        return read_proc("/proc/self/uid_map").split() != [b"0", b"0", b"4294967295"]
    except FileNotFoundError:
        return False


def has_hidepid() -> bool:
    """Then /proc lacks one's own non-dumpable processes too."""
    return re.search(r"\bhidepid=(?!0|off)", mounts.table().holding("/proc").options) is not None


def _part_of(pid: int, own: int, prefixes: tuple[str, ...], needles: list[bytes]) -> Usage:
    """Some processes are closed to us. Any other error is raised, or a scan could wrongly find nothing in use."""
    part = Usage()
    try:
        part.others_seen += _scan_process(pid, prefixes, needles, part) and pid != own and _is_ours(pid)
    except PermissionError:
        is_program = _is_ours(pid) and read_if_there(f"/proc/{pid}/cmdline")
        if is_program and read_if_there(f"/proc/{pid}/comm").strip() not in (b"", *_ALWAYS_CLOSED):
            part.closed.append(pid)
    except GONE:
        pass
    return part


def _is_ours(pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.geteuid()
    except (*GONE, PermissionError):
        return False


def _share_descriptors(thread: int, other: int) -> bool:
    """False where the kernel will not say, too."""
    return _KCMP is not None and libc.syscall(*map(ctypes.c_long, (_KCMP, thread, other, _KCMP_FILES, 0, 0))) == 0


def _scan_process(pid: int, prefixes: tuple[str, ...], needles: list[bytes], view: Usage) -> bool:
    """False for a kernel thread or a zombie."""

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
                view.uses.append(Use(pid, "writing" if how == "open" and is_writing(link) else how, path))
                if path.endswith(DELETED):  # it may have been replaced, as Hermes replaces its shell's snapshot
                    view.uses.append(Use(pid, how, path.removesuffix(DELETED)))
        except GONE:
            return False
        return True

    # The main thread may have ended, and any thread may have its own directories and descriptors.
    has_threads = os.stat(f"/proc/{pid}/task").st_nlink > 3
    threads = [int(name) for name in os.listdir(f"/proc/{pid}/task")] if has_threads else [pid]
    first = 0
    for thread in threads:
        task = f"/proc/{pid}/task/{thread}" if thread != pid else f"/proc/{pid}"
        try:
            if not first:
                if not (arguments := read_proc(f"{task}/cmdline")) and thread == pid and has_threads:
                    continue
                view.uses += [Use(pid, "argument", path) for path in _mentions(arguments, needles, b"\0")]
                _note_names(pid, "argument", _PATH_ARGUMENT.findall(arguments)[:_MOST_NAMES], view)
                if not follow(f"{task}/exe", "exe"):
                    continue
                _scan_memory(pid, task, needles, view)
                first = thread
            follow(f"{task}/cwd", "cwd")
            follow(f"{task}/root", "root")
            if thread == first or not _share_descriptors(first, thread):
                for fd, path in descriptors(task).items():
                    if not path or path.startswith(prefixes):
                        follow(f"{task}/fd/{fd}", "open")
        except GONE:
            continue
    return bool(first)


def _scan_memory(pid: int, task: str, needles: list[bytes], view: Usage) -> None:
    # `maps` writes a newline as \012, and those four characters as themselves.
    escaped = [needle.replace(b"\n", rb"\012") for needle in needles]
    for path in _mentions(read_proc(f"{task}/maps"), escaped, b"\n"):
        view.uses += [Use(pid, "mapped", each) for each in {path, path.replace(r"\012", "\n")}]
    environment = read_proc(f"{task}/environ")
    if b"MP=" in environment or b"TMPDIR=" in environment:
        values = _TEMP_VARIABLE.findall(environment)
        view.uses += [Use(pid, "tmpdir", path) for path in _mentions(b"\0".join(values), needles, b"\0")]
        _note_names(pid, "tmpdir", values, view)


def _note_names(pid: int, how: str, values: list[bytes], view: Usage) -> None:
    view.named += [Use(pid, how, os.fsdecode(value)) for value in values if value.startswith(b"/")]


def _mentions(data: bytes, needles: list[bytes], terminator: bytes) -> Iterator[str]:
    """Each path that starts with a needle, up to the terminator and as a shell word, for the sake of `sh -c`."""
    for needle in needles:
        if needle in data:
            for rest in {part[:4096].partition(terminator)[0] for part in data.split(needle)[1:]}:
                for path in {rest, _WORD_END.split(rest, 1)[0]}:
                    yield os.path.normpath(os.fsdecode(needle + path))
