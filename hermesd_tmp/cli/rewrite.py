"""Replacing the content of a user's file in one step, with everything else about the file as it was."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Callable


def rewrite(path: str, data: bytes, is_unchanged: Callable[[], bool]) -> None:
    """A symlink is followed, and a missing file is made private. On OSError, the file is as it was."""
    real = os.path.realpath(path)
    directory = os.path.dirname(real)
    old = os.stat(real) if os.path.exists(real) else None
    if old and not (old.st_mode & stat.S_IWUSR and os.access(real, os.W_OK)):  # a rename would not ask
        raise OSError(errno.EACCES, "it is read-only")
    if old and old.st_nlink > 1:
        raise OSError(errno.EMLINK, "it has other hard links, which would keep the old text")
    fd, fresh = tempfile.mkstemp(prefix=f".{os.path.basename(real)}.", dir=directory)
    try:
        with open(fd, "wb") as file:
            if old:
                os.fchown(fd, old.st_uid, old.st_gid)
                shutil.copystat(real, fresh)  # the mode, ACL and other attributes
            elif os.geteuid() == 0:
                owner = os.stat(directory)
                os.fchown(fd, owner.st_uid, owner.st_gid)
            file.write(data)
            file.flush()
            os.utime(fd)
            os.fsync(fd)
        if not is_unchanged():
            raise OSError(errno.EAGAIN, "another program changed it meanwhile")
        os.replace(fresh, real)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(fresh)
