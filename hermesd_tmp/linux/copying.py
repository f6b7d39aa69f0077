"""Copying a file or tree between two open directories, through no symlink."""

import errno
import os
import stat
from collections.abc import Callable

from hermesd_tmp.linux import tree


def copy(source: int, name: str, target: int, leave_out: str, allowed: int, heartbeat: Callable[[], None]) -> None:
    """With modes and times. Sockets, FIFOs and files that start with `leave_out` are not copied.

    On one disk files are linked instead. Raises ENOSPC before it has written more than `allowed` bytes.
    """
    targets, modes = [target], list[os.stat_result]()

    def copy_file(directory: int, child: str, found: os.stat_result) -> None:
        nonlocal allowed
        if stat.S_ISLNK(found.st_mode):
            os.symlink(os.readlink(child, dir_fd=directory), child, dir_fd=targets[-1])
        elif (
            stat.S_ISREG(found.st_mode) and not child.startswith(leave_out) and not _link(directory, child, targets[-1])
        ):
            if (allowed := allowed - found.st_size) < 0:
                raise OSError(errno.ENOSPC, "the disk of the trash has no room for it")
            with (
                open(os.open(child, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb") as old,
                open(os.open(child, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=targets[-1]), "wb") as new,
            ):
                while chunk := old.read(1 << 20):
                    heartbeat()
                    new.write(chunk)
                new.flush()
                _take_over(new.fileno(), found)

    def enter(directory: int, trail: tree.Trail) -> int:
        os.mkdir(trail[1], 0o700, dir_fd=targets[-1])
        targets.append(tree.open_directory(targets[-1], trail[1]))
        modes.append(os.lstat(trail[1], dir_fd=directory))
        return tree.open_directory(directory, trail[1])

    def visit(directory: int, _: tree.Trail) -> list[str]:
        subdirectories = []
        for children in tree.children(directory, heartbeat):
            for child, found in children.items():
                if stat.S_ISDIR(found.st_mode):
                    subdirectories.append(child)
                copy_file(directory, child, found)
        return subdirectories

    def leave(*_: object) -> None:
        _take_over(targets[-1], modes.pop())
        os.close(targets.pop())

    try:
        if stat.S_ISDIR((top := os.lstat(name, dir_fd=source)).st_mode):
            tree.walk(source, name, enter, visit, leave)
        else:
            copy_file(source, name, top)
    finally:
        for fd in targets[1:]:
            os.close(fd)


def _link(source: int, name: str, target: int) -> bool:
    try:
        os.link(name, name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
    except OSError:
        return False
    return True


def _take_over(fd: int, found: os.stat_result) -> None:
    os.fchmod(fd, found.st_mode & 0o777)
    os.utime(fd, ns=(found.st_atime_ns, found.st_mtime_ns))
