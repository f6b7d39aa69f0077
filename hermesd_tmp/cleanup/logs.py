"""Logs that fill a disk: finding them, and freeing their middle."""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator

from hermesd_tmp.linux import disk
from hermesd_tmp.rules import names
from hermesd_tmp.rules.relief import Item, Log, gain_from, hole_in
from hermesd_tmp.survey.scan import Survey


def trimmable(survey: Survey, jobs: Iterable[str], is_full: bool) -> Iterator[Item]:
    for name in jobs:
        folder, stem = names.split(name)
        with contextlib.suppress(OSError, KeyError):
            found = os.lstat(f"{stem}.log", dir_fd=survey.folders[folder].fd)
            use = survey.processes.fresh().uses.get(name) if is_full else None
            is_stalled = use is not None and use.how == "writing"
            log = Log(found.st_size, found.st_blocks * 512, found.st_nlink, time.time() - found.st_mtime, is_stalled)
            if stat.S_ISREG(found.st_mode) and (gain := gain_from(log, survey.settings.log_tail)):
                yield Item(name, survey.now, gain, 0)


def trim(directory: int, name: str, log_tail: float) -> None:
    fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        disk.punch_hole(fd, *hole_in(os.fstat(fd).st_size, log_tail))
    finally:
        os.close(fd)
