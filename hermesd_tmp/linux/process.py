"""One process: who it is, and whether it is still the one that was meant."""

import functools
import os
import stat
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.hermes_plugin import programs
from hermesd_tmp.hermes_plugin.environment import TEMP
from hermesd_tmp.linux.syscalls import closing_fd, link_of

GONE = (FileNotFoundError, ProcessLookupError)
OUTERMOST = 0xEFFFFFFC  # the inode of the first pid namespace
_TICKS = os.sysconf("SC_CLK_TCK")
_KERNEL_THREAD = 0x00200000
_HERMES_PROGRAMS = ("hermes", "hermes-agent", "hermes-acp", "hermes-gateway")
_HERMES_MODULES = ("hermes_cli", "gateway", "tui_gateway", "acp_adapter", "run_agent")
helpers: set[int] = set()  # children that only measure


class Process(NamedTuple):
    pid: int
    parent: int
    start_ticks: int  # since boot; 0 if /proc hides the process
    is_kernel: bool
    has_terminal: bool = False
    is_stopped: bool = False
    group: int = 0
    session: int = 0

    @property
    def identity(self) -> str:
        """Unlike the pid, this is never used again."""
        return f"{self.pid}:{self.start_ticks}:{boot_id()}:{pid_namespace()}"

    @property
    def started_after_boot(self) -> float:
        return self.start_ticks / _TICKS

    @property
    def started(self) -> float:
        """No later than this on the clock that dates files."""
        return boot_time() + self.started_after_boot - 0.1  # both clocks are coarse


def read_proc(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        chunks = []
        while chunk := os.read(fd, 65536):
            chunks.append(chunk)
        return b"".join(chunks)
    finally:
        os.close(fd)


def read_if_there(path: str) -> bytes:
    """Empty for a process or a descriptor that has gone, or that is closed to us."""
    try:
        return read_proc(path)
    except (*GONE, PermissionError):
        return b""


def find(pid: int) -> Process | None:
    """The live process with this pid. Raises OSError if that cannot be told."""
    try:
        fd = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            fields = os.read(fd, 2048).rpartition(b")")[2].split(None, 20)
        finally:
            os.close(fd)
    except (*GONE, PermissionError):
        return Process(pid, 0, 0, False) if _is_hidden(pid) else None
    # A main thread that has left while others work on shows as a zombie too.
    if len(fields) < 20 or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    is_kernel = bool(int(fields[6]) & _KERNEL_THREAD)
    state = fields[4] != b"0", fields[0] in b"Tt", int(fields[2]), int(fields[3])
    return Process(pid, int(fields[1]), int(fields[19]), is_kernel, *state)


def pid_if_alive(identity: str) -> int | None:
    pid, ticks, boot, namespace = _parts(identity)
    if boot != boot_id():
        return None
    if namespace != pid_namespace():  # it may be in one below ours, where it has that number
        alike = (found.pid for found in map(find, pids()) if found and found.start_ticks == ticks)
        return next((each for each in alike if b"%d" % pid in _status(each, b"NSpid")), None)
    known = find(pid)
    return known.pid if known and (known.start_ticks == ticks or 0 in (known.start_ticks, ticks)) else None


def is_out_of_sight(identity: str) -> bool:
    """Whether it was recorded in a pid namespace that may lie outside ours."""
    _, _, boot, namespace = _parts(identity)
    return boot == boot_id() and pid_namespace() not in (namespace, OUTERMOST)


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


@functools.cache
def pid_namespace() -> int:
    """Of the /proc that is read, or 0 if that is an outer one."""
    return os.stat("/proc/self/ns/pid").st_ino if own_pid() == os.getpid() else 0


def cpu_time(pid: int) -> int:
    """Nanoseconds for which all its threads have run, or 0 if that cannot be told."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2) if pid_namespace() else 0  # as clock_getcpuclockid makes it
    except OSError:
        return 0


def descriptors(task: str) -> dict[str, str]:
    """Where each leads, as `link_of` says it."""
    with closing_fd(os.open(f"{task}/fd", os.O_RDONLY | os.O_DIRECTORY)) as directory:
        return {fd: link_of(fd, directory) for fd in os.listdir(directory)}


def is_writing(link: str) -> bool:
    """Whether this descriptor under /proc is open for writing."""
    return bool(os.lstat(link).st_mode & stat.S_IWUSR)


def is_ours(pid: int) -> bool:
    uids = _status(pid, b"Uid")
    return str(os.geteuid()).encode() in uids[:2] if uids else _is_hidden(pid, ours=True)


def own_pid() -> int:
    """As /proc has it, which may be that of an outer pid namespace."""
    return int(os.readlink("/proc/self"))


def as_seen_here(pid: int, by: int) -> int | None:
    """The process that the process `by` knows as `pid`. The two numbers differ if it is in a child pid namespace."""
    if (level := len(_status(by, b"NSpid")) - 1) < 1:
        return pid
    # Its ancestors share its namespace as far as they have that level. Another process has to prove it.
    family, namespace = lineage(by), link_of(f"/proc/{by}/ns/pid")
    for each in (*family, *pids()):
        has_number = _status(each, b"NSpid")[level : level + 1] == [b"%d" % pid]
        if has_number and (each in family or (namespace and link_of(f"/proc/{each}/ns/pid") == namespace)):
            return each
    return None


def argv_of(pid: int) -> list[str]:
    return os.fsdecode(read_if_there(f"/proc/{pid}/cmdline")).split("\0")


def command_of(pid: int) -> str:
    raw = read_if_there(f"/proc/{pid}/cmdline") or read_if_there(f"/proc/{pid}/comm") or b"?"
    command = " ".join(raw[:1000].replace(b"\0", b" ").decode(errors="backslashreplace").split())
    return command if len(command) <= 120 else command[:117] + "..."


def program_of(pid: int) -> str | None:
    """Unlike its command, this may be stored or sent away."""
    return programs.program_of(argv_of(pid))


def python_calling(module: str, function: str) -> list[str]:
    """A command that calls a function of this very installation, with the arguments that follow it.

    It imports nothing from its working directory.
    """
    top = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    code = f"import sys; sys.path.insert(0, sys.argv[1]); from {module} import {function}; {function}(*sys.argv[2:])"
    return [sys.executable, "-P", "-c", code, top]


def helper_environment() -> dict[str, str]:
    """Without a TMPDIR, by which it would hold an entry."""
    return {name: value for name, value in os.environ.items() if name not in TEMP}


def readers() -> set[int]:
    """This process and its helpers. They have directories open only to read them."""
    return {own_pid(), *helpers}


def age_rank(identity: str) -> tuple[int, int]:
    """Parents sort before their children."""
    pid, ticks, _, _ = _parts(identity)
    return ticks, pid


def lineage(pid: int) -> frozenset[int]:
    """A process and its ancestors."""
    pids: set[int] = set()
    while pid > 0 and pid not in pids:
        pids.add(pid)
        try:
            found = find(pid)
        except OSError:
            break
        pid = found.parent if found else 0
    return frozenset(pids)


def _parts(identity: str) -> tuple[int, int, str, int]:
    pid, ticks, boot, *namespace = identity.split(":")  # format 1 had no namespace
    return int(pid), int(ticks), boot, int(namespace[0]) if namespace else pid_namespace()


def _status(pid: int, field: bytes) -> list[bytes]:
    return read_if_there(f"/proc/{pid}/status").partition(b"\n%s:" % field)[2].partition(b"\n")[0].split()


def _is_hidden(pid: int, ours: bool = False) -> bool:
    """Whether a process that /proc does not show is there all the same, as under hidepid."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return not ours
    except (ProcessLookupError, OverflowError):
        return False
    return True


@functools.cache
def boot_id() -> str:
    return read_proc("/proc/sys/kernel/random/boot_id").decode().strip()


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_time() -> float:
    """When the machine booted, by the wall clock as it is set now. Stepping the clock moves this too."""
    return time.time() - uptime()


def is_hermes(argv: Sequence[str]) -> bool:
    """Telling Hermes from what it runs, by how it was started. One that has loaded the plugin is also known by that."""
    words = [word for word in argv[:4] if word == "-m" or not word.startswith("-")]
    if len(words) > 2 and words[1] == "-m":
        return words[2].partition(".")[0] in _HERMES_MODULES
    is_python = bool(words) and words[0].rpartition("/")[2].startswith("python")
    program = "".join(words[is_python : is_python + 1])
    is_script = program.endswith(("hermes_cli/main.py", "gateway/run.py", "/run_agent.py"))
    return is_script or program.rpartition("/")[2].partition(" ")[0] in _HERMES_PROGRAMS
