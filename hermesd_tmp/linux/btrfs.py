"""Writes that btrfs has accepted and that its statvfs leaves out, for a minute or more."""

import fcntl
import os

from hermesd_tmp.linux.process import read_proc
from hermesd_tmp.linux.syscalls import closing_fd

_FS_INFO, _FS_INFO_SIZE = 0x8400941F, 1024  # BTRFS_IOC_FS_INFO
_MOST_KNOWN = 256

_known: dict[int, tuple[str, bool]] = {}  # by f_fsid: its directory in sysfs, and whether its block groups are mixed


def unflushed(path: str, fsid: int) -> int:
    """At most this many bytes are still to come off statvfs. Like its figure, it counts one copy under RAID or DUP.

    It is less in the end where data is compressed, overwrites other data, or goes into a preallocated file.
    Metadata's reservations are left out: they are for the worst case, and many times what gets used.
    """
    if len(_known) > _MOST_KNOWN:
        _known.clear()
    top, is_mixed = _known.get(fsid) or _known.setdefault(fsid, _locate(path))
    # Bytes move from may_use to reserved, and on into statvfs. Read against that flow, none is counted twice.
    try:
        if is_mixed:  # data shares these counters with metadata, and so with its standing reserve
            names = "mixed/bytes_reserved", "mixed/bytes_may_use", "global_rsv_reserved"
            placed, promised, standing = (int(read_proc(f"{top}/{name}")) for name in names)
            return placed + max(promised - standing, 0)
        return int(read_proc(f"{top}/data/bytes_reserved")) + int(read_proc(f"{top}/data/bytes_may_use"))
    except OSError:
        _known.pop(fsid, None)  # a cloned file system has another id each time that it is mounted
        raise


def _locate(path: str) -> tuple[str, bool]:
    # Never a file: closing it would drop this process's POSIX locks on it.
    directory = path if os.path.isdir(path) else os.path.dirname(os.path.realpath(path))
    with closing_fd(os.open(directory, os.O_RDONLY | os.O_DIRECTORY)) as fd:
        info = bytearray(_FS_INFO_SIZE)
        fcntl.ioctl(fd, _FS_INFO, info)
    uuid = "-".join(info[start:end].hex() for start, end in ((16, 20), (20, 22), (22, 24), (24, 26), (26, 32)))
    top = f"/sys/fs/btrfs/{uuid}/allocation"
    return top, os.path.isdir(f"{top}/mixed")
