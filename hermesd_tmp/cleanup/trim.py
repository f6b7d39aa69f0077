"""Freeing the middle of a log."""

import contextlib
import os
import stat

from hermesd_tmp.linux import disk, tree
from hermesd_tmp.rules.relief import gain_from, hole_in, is_data

_GAP = "\n[hermesd-tmp removed {:,} bytes from here on, because this log was filling the disk]\n"


def trim(directory: int, below: str, log_tail: float, expected: int, dry_run: bool) -> bool:
    """The path is followed from an open folder, and through no symlink.

    False if it would not free about as much, or is no log after all.
    """
    *parents, name = below.split("/")
    with contextlib.ExitStack() as stack:
        for parent in parents:
            stack.callback(os.close, directory := tree.open_directory(directory, parent))
        stack.callback(os.close, fd := os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory))
        found = os.fstat(fd)
        gain = gain_from(found.st_size, found.st_blocks * 512, found.st_nlink, log_tail)
        if not stat.S_ISREG(found.st_mode) or gain <= expected / 2 or is_data(os.pread(fd, 512, 0)):
            return False
        if not dry_run:
            start, length = hole_in(found.st_size, log_tail)
            disk.punch_hole(fd, start, length)
            with contextlib.suppress(OSError):  # a writer has taken the room already
                os.pwrite(fd, _GAP.format(length).encode(), start)
    return True
