"""Ask the kernel directly whether something is in use. This works where /proc is blind.

Each probe raises OSError when it cannot tell.
"""

import contextlib
import errno
import fcntl
import os
import re
import signal
import socket

from hermesd_tmp.linux.process import read_if_there
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.names import STAGING_PREFIX

_NO_SIDE_EFFECTS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_SIGURG = int(signal.SIGURG)
_ignores_sigio = False


def ignore_sigio() -> None:
    """For a process of our own: it saves each probe a system call."""
    global _ignores_sigio
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    _ignores_sigio = True


def is_open(directory: int, name: str) -> bool:
    """Whether anyone has this regular file open, mapped or executing: a write lease is refused if so."""
    try:
        fd = os.open(name, _NO_SIDE_EFFECTS, dir_fd=directory)
        try:  # a sweep does this for each file, so it does without `closing_fd`
            # An open by somebody else signals the lease holder. SIGIO would kill us; SIGURG is ignored.
            if not _ignores_sigio:
                fcntl.fcntl(fd, fcntl.F_SETSIG, _SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        finally:
            os.close(fd)
    except BlockingIOError:
        return True
    return False


def is_locked(fd: int) -> bool:
    """Whether anyone holds a flock on this open directory."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False


def is_listening(directory: int, name: str) -> bool:
    """Whether a socket file has a live owner. A datagram connect finds out without the server seeing a client."""
    with (
        closing_fd(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)) as fd,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe,
    ):
        code = probe.connect_ex(f"/proc/self/fd/{fd}")
    if code not in (0, errno.EPROTOTYPE, errno.EPERM, errno.ECONNREFUSED):
        raise OSError(code, os.strerror(code))
    return code != errno.ECONNREFUSED


def socket_refusal(path: str) -> str:
    """Why no Unix socket can be bound in a directory, if none can. It leaves nothing that a sweep would keep."""
    name = STAGING_PREFIX + os.urandom(6).hex()
    try:
        with closing_fd(os.open(path, os.O_PATH | os.O_DIRECTORY)) as directory, socket.socket(socket.AF_UNIX) as probe:
            probe.bind(f"/proc/self/fd/{directory}/{name}")
            with contextlib.suppress(FileNotFoundError):  # a sweep has been first
                os.unlink(name, dir_fd=directory)
    except OSError as error:
        return str(error.strerror)
    return ""


def read_number(directory: int, name: str, open_as: int | None = None) -> int | None:
    """The number in a `.pid` or `.exit` file, if it holds one. The caller has seen that it is a regular file."""
    try:
        fd = open_as or os.open(name, _NO_SIDE_EFFECTS | os.O_NOATIME, dir_fd=directory)
    except PermissionError:
        fd = os.open(name, _NO_SIDE_EFFECTS, dir_fd=directory)
    try:
        return int(os.pread(fd, 32, 0))
    except ValueError:
        return None
    finally:
        if not open_as:
            os.close(fd)


def own_locks() -> dict[int, int]:
    """Inode to descriptor, of the files on which this process has a POSIX lock.

    These must not be opened: closing any descriptor of a file drops the process's locks on it.
    """
    infos = {int(fd): read_if_there(f"/proc/self/fdinfo/{fd}") for fd in os.listdir("/proc/self/fdinfo")}
    return {int(inode): fd for fd in infos for inode in re.findall(rb"(?m)^lock:.* POSIX .*:(\d+) ", infos[fd])}
