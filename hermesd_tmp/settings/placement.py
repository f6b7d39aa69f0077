"""When the cache would serve Hermes worse than the directory that it has, and its TMPDIR is left alone."""

import os
from typing import NamedTuple

from hermesd_tmp.events import Problem
from hermesd_tmp.quantities import GIB, format_size
from hermesd_tmp.text import shown

SMALL_DISK = 5 * GIB


class Directory(NamedTuple):
    path: str
    disk_size: int
    runs_programs: bool
    refuses_sockets: str = ""  # why, if it does


def drawback(new: Directory, old: Directory, is_chosen: bool) -> Problem | None:
    """The size and the mount options of a directory that the user has chosen are the user's business."""
    fix = way_to("local disk", "config" if is_chosen else "default")
    if new.refuses_sockets:
        cause = f"no Unix socket can be bound in {shown(new.path)} ({new.refuses_sockets}), so execute_code would fail"
        return Problem("socket", cause, f"free some space, or {fix}")
    if not is_chosen and 0 < new.disk_size < min(SMALL_DISK, old.disk_size):
        sizes = f"{format_size(new.disk_size)}, and that of {shown(old.path)} {format_size(old.disk_size)}"
        return Problem("size", f"the disk of {shown(new.path)} holds only {sizes}", f"{fix} with more room")
    if not is_chosen and old.runs_programs and not new.runs_programs:
        return Problem("noexec", f"{shown(new.path)} is mounted noexec, so what is built there could not run", fix)
    return None


def way_to(disk: str, source: str) -> str:
    """The advice for getting temp files onto another disk, by what has chosen the present one."""
    if source in ("default", "fallback"):
        return f"set hermesd_tmp.cache_dir to a new directory on a {disk}"
    setting = "terminal.temp_dir" if source == "config" else source
    return f"unset {setting} to get the managed cache or its hermesd_tmp.cache_dir, or point it at a {disk}"


def directory_at(path: str) -> Directory:
    try:
        found = os.statvfs(path)
    except OSError:
        return Directory(path, 0, False)
    return Directory(path, found.f_blocks * found.f_frsize, not found.f_flag & os.ST_NOEXEC)
