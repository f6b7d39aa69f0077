"""What counts as a log, and freeing the middle of one."""

import contextlib
import math
import os
import re
import stat

from hermesd_tmp.linux import disk, tree
from hermesd_tmp.prune.verdict import WANTED, Reason
from hermesd_tmp.quantities import MIB

_GAP = "\n[hermesd-tmp removed {:,} bytes from here on, because this log was filling the disk]\n"
LOG_HEAD = MIB
# A log is trimmed although its job runs, unless it is held for one of these.
LOG_SHIELDS = WANTED | {Reason.MOUNT, Reason.UNSURE}
_BLOCK = 4096
# LevelDB, RocksDB and Kafka keep their data in files like 000003.log.
is_log = re.compile(r"(?s)(?![0-9]{6,}\.log).*\.(log|output)|nohup\.out").fullmatch
is_job_log = re.compile(r"(?s)hermes_bg_.*\.log").fullmatch
# How a database, an archive, compressed data or a document starts. A hole would ruin it, whatever it is called.
is_data = re.compile(
    rb"(?s)SQLite format 3\0|.{8}DUCK|PAR1|ARROW1|\x89HDF|\x93NUMPY|PGDMP|REDIS0|\xfebin"
    rb"|\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]1AY|\x04\x22\x4d\x18|PK\x03\x04|7z\xbc\xaf|.{257}ustar[\0 ]"
    rb"|%PDF-|\x7fELF|\x89PNG|RIFF....(?:WAVE|AVI )|\0\0\0.ftyp|\x1a\x45\xdf\xa3|\xd4\xc3\xb2\xa1"
).match


def trim(directory: int, below: str, log_tail: float, expected: int, dry_run: bool, end: float = math.inf) -> bool:
    """The path is followed from an open folder, and through no symlink. Nothing after `end` goes.

    False if it would not free about as much, or is no log after all.
    """
    *parents, name = below.split("/")
    with contextlib.ExitStack() as stack:
        for parent in parents:
            stack.callback(os.close, directory := tree.open_directory(directory, parent))
        stack.callback(os.close, fd := os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory))
        found = os.fstat(fd)
        log_tail = max(log_tail, found.st_size - end)
        gain = gain_from(found.st_size, found.st_blocks * 512, found.st_nlink, log_tail)
        if not stat.S_ISREG(found.st_mode) or gain <= expected / 2 or is_data(os.pread(fd, 512, 0)):
            return False
        if not dry_run:
            start, length = hole_in(found.st_size, log_tail)
            disk.punch_hole(fd, start, length)
            with contextlib.suppress(OSError):  # a writer has taken the space already
                os.pwrite(fd, _GAP.format(length).encode(), start)
    return True


def is_text(path: str) -> bool:
    """Of a file of this user's. Raises OSError for any other."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOATIME), "rb") as file:
        return not is_data(file.read(512))


def hole_in(size: int, log_tail: float) -> tuple[int, int]:
    """Offset and length of the part of a log that may go. The length is 0 if there is none."""
    end = int(max(size - log_tail, 0)) // _BLOCK * _BLOCK
    return LOG_HEAD, max(end - LOG_HEAD, 0)


def gain_from(size: int, allocated: int, links: int, log_tail: float) -> int:
    """What trimming frees; 0 for a log with another name, which may lie outside the cache."""
    length = hole_in(size, log_tail)[1]
    return max(min(length, allocated - (size - length)) - _BLOCK, 0) if links == 1 else 0
