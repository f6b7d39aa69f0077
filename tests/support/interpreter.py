"""The Python that runs the tests, for a user who could not reach it: root's often lies below /root."""

import functools
import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

PREFIX = Path(sys.base_prefix).resolve()


@functools.cache
def open_to_all():
    """For root, in the tests' own mount namespace. Python has to keep its path, which is compiled into it.

    A tmpfs covers the directory that is closed. Others find only the way to Python there, and root finds the rest too,
    through links.
    """
    closed = next((each for each in reversed(PREFIX.parents) if not each.stat().st_mode & stat.S_IXOTH), None)
    if closed is None:
        return
    cover = Path(tempfile.mkdtemp(prefix="ht-cover", dir="/var/tmp"))
    _mount("-t", "tmpfs", "-o", "mode=755", "cover", cover)
    (cover / ".covered").mkdir(0o700)
    (cover / ".covered/all").mkdir()
    _mount("--rbind", closed, cover / ".covered/all")
    way = Path()
    for step in PREFIX.relative_to(closed).parts:
        for name in set(os.listdir(closed / way)) - {step}:
            (cover / way / name).symlink_to(closed / ".covered/all" / way / name)
        way /= step
        (cover / way).mkdir()
        (cover / way).chmod(0o755)
    _mount("--rbind", PREFIX, cover / way)
    _mount("--move", cover, closed)
    cover.rmdir()


def _mount(*arguments):
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)
