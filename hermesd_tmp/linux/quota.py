"""The user's and the group's disk quota, which statvfs does not show. It does show a project's.

The commands are XFS's, which every file system with quotas answers. The generic Q_GETQUOTA counts as a write, so it
hangs on a frozen file system, even one without quotas, and it gives limits whether or not they are enforced.
"""

import ctypes
import functools
import os
import stat
import struct
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.process import read_proc
from hermesd_tmp.quantities import HOUR

NOTICE = 24 * HOUR  # a soft limit counts from this long before its grace ends

_QUOTACTL_FD = 443  # since Linux 5.14
_NUMBERED_OTHERWISE = ("alpha", "ia64", "mips")
_GET_QUOTA, _GET_STATE = 0x5803, 0x5808  # Q_XGETQUOTA, Q_XGETQSTATV
_USER, _GROUP = 0, 1
_ENFORCED = {_USER: 0x02, _GROUP: 0x08}
_STATE = struct.Struct("=bxH156x")  # fs_quota_statv: version and flags
_QUOTA = struct.Struct("=8x6Q2I48x")  # fs_disk_quota: four limits, two counts, two deadlines
_BLOCK = 512
_PR_SET_DUMPABLE = 4
_TRIAL = f"""
import ctypes
libc = ctypes.CDLL(None)
libc.prctl({_PR_SET_DUMPABLE}, 0, 0, 0, 0)
libc.syscall({_QUOTACTL_FD}, -1, 0, 0, 0)
print("alive")
"""

_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_void_p]


class Allowance(NamedTuple):
    left: int  # negative beyond the limit
    limit: int


class Quota(NamedTuple):
    bytes: Allowance | None
    inodes: Allowance | None


def quotas_at(fd: int, path: str, is_xfs: bool) -> Iterator[Quota]:
    """Those that would stop this user from writing at `path`, which `fd` is open on."""
    if not (_is_safe_to_ask() and (state := _ask(fd, _GET_STATE, _USER, 0, _STATE.pack(1, 0)))):
        return
    flags, user = _STATE.unpack(state)[1], os.geteuid()
    for kind in (kind for kind, flag in _ENFORCED.items() if flags & flag):
        owner = user if kind == _USER else _group_of_new_files(fd, path)
        # XFS keeps its default limits under id 0, and holds every other id to them. Elsewhere root passes any limit.
        is_exempt = _is_root(kind, owner) if is_xfs else _is_root(_USER, user)
        if not is_exempt and (answer := _ask(fd, _GET_QUOTA, kind, owner, bytes(_QUOTA.size))):
            hard, soft, hard_inodes, soft_inodes, blocks, inodes, inodes_due, due = _QUOTA.unpack(answer)
            yield Quota(
                _allowance(blocks * _BLOCK, soft * _BLOCK, hard * _BLOCK, due),
                _allowance(inodes, soft_inodes, hard_inodes, inodes_due),
            )


def _allowance(used: int, soft: int, hard: int, grace_ends: int) -> Allowance | None:
    """A soft limit is there to be passed for a while. Once its grace has ended, it refuses writes like a hard one."""
    is_due = 0 < soft < used and 0 < grace_ends <= time.time() + NOTICE
    limit = min(soft, hard or soft) if is_due else hard
    return Allowance(limit - used, limit) if limit else None


def _ask(fd: int, command: int, kind: int, owner: int, question: bytes) -> bytes | None:
    """None for any refusal: an old kernel, a seccomp filter, no quotas here, or a group that the user is not in."""
    buffer = ctypes.create_string_buffer(question, len(question))
    return None if _syscall(_QUOTACTL_FD, fd, command << 8 | kind, owner, buffer) else buffer.raw


def _group_of_new_files(fd: int, path: str) -> int:
    found, own = os.fstat(fd), os.getegid()
    if found.st_gid == own or found.st_mode & stat.S_ISGID or "grpid" in mounts.mount_at(path).options.split(","):
        return found.st_gid
    return own


def _is_root(kind: int, owner: int) -> bool:
    """To the kernel. The root of a rootless container is an ordinary user, with that user's quota."""
    if owner:
        return False
    try:
        ranges = read_proc("/proc/self/uid_map" if kind == _USER else "/proc/self/gid_map")
    except FileNotFoundError:  # a kernel without user namespaces
        return True
    return any(line.split()[:2] == [b"0", b"0"] for line in ranges.splitlines())


@functools.cache
def _is_safe_to_ask() -> bool:
    """A seccomp filter may kill for the call, as systemd's do by default. So under a filter, a child tries it first."""
    if os.uname().machine.startswith(_NUMBERED_OTHERWISE):
        return False
    if b"\nSeccomp:\t2" not in read_proc("/proc/self/status"):
        return True
    import subprocess  # few processes get here, and the import is slow

    command = [sys.executable or "python3", "-I", "-S", "-c", _TRIAL]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout == b"alive\n"
