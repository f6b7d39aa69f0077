"""Deleting trees as agents leave them: read-only, closed, very deep, and changing."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Collection

from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.linux.tree import HEARTBEAT_EVERY, Trail, open_directory, spell, walk


def set_mode(parent: int, name: str, mode: int) -> None:
    """chmod a directory, and never what a symlink in its place points to."""
    with closing_fd(os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=parent)) as fd:
        try:
            os.chmod(f"/proc/self/fd/{fd}", mode)
        except PermissionError:  # RestrictSUIDSGID= refuses any mode with those bits
            os.chmod(f"/proc/self/fd/{fd}", mode & 0o1777)


def open_up(parent: int, name: str) -> int | None:
    """Give a directory of our own full access. Returns the mode that it had, if that was another."""
    found = os.lstat(name, dir_fd=parent)
    if not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o700 == 0o700 or found.st_uid != os.geteuid():
        return None
    set_mode(parent, name, stat.S_IMODE(found.st_mode) | 0o700)
    return stat.S_IMODE(found.st_mode)


def move(source_dir: int, source: str, target_dir: int, target: str, rename: Callable[..., None] | None = None) -> None:
    """Rename, even a read-only directory, whose `..` cannot otherwise be rewritten."""
    rename = rename or _rename
    try:
        rename(source_dir, source, target_dir, target)
    except PermissionError:
        if (mode := open_up(source_dir, source)) is None:
            raise
        try:
            rename(source_dir, source, target_dir, target)
        except OSError:
            set_mode(source_dir, source, mode)
            raise
        set_mode(target_dir, target, mode)


def remove(parent: int, name: str, heartbeat: Callable[[], None]) -> list[str]:
    """Delete a file or tree, going on past failures. Returns the first few; none means that it is gone."""
    failures: list[str] = []

    def fail(trail: Trail, error: OSError) -> None:
        if error.errno != errno.ENOENT and len(failures) < 5:
            failures.append(f"{spell(trail)}: {error.strerror}")

    def enter(directory: int, trail: Trail) -> int | None:
        try:
            try:
                # This goes first because it answers EBUSY for a mount point, same-device bind mounts included.
                os.rmdir(trail[1], dir_fd=directory)
                return None
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
            open_up(directory, trail[1])
            return open_directory(directory, trail[1])
        except NotADirectoryError:
            unlink(directory, trail)
        except OSError as error:
            fail(trail, error)
        return None

    def unlink(directory: int, trail: Trail) -> None:
        try:
            os.unlink(trail[1], dir_fd=directory)
        except OSError as error:
            fail(trail, error)

    def visit(directory: int, trail: Trail) -> list[str]:
        subdirectories = []
        for count, child in enumerate(os.listdir(directory)):
            if not count % HEARTBEAT_EVERY:
                heartbeat()
            try:
                os.unlink(child, dir_fd=directory)
            except IsADirectoryError:
                subdirectories.append(child)
            except OSError as error:
                fail((trail, child), error)
        return subdirectories

    def leave(directory: int, trail: Trail) -> None:
        try:
            os.rmdir(trail[1], dir_fd=directory)
        except NotADirectoryError:
            unlink(directory, trail)
        except OSError as error:
            fail(trail, error)

    try:
        walk(parent, name, enter, visit, leave)
    except OSError as error:
        failures.append(f"{name}: {error.strerror}")
    return failures


def remove_matching(parent: int, name: str, prefix: str, heartbeat: Callable[[], None]) -> None:
    """Delete the files in a tree whose names start with `prefix`."""

    def see(directory: int, child: os.DirEntry[str], _: bool) -> None:
        if child.name.startswith(prefix) and not child.is_dir(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(child.name, dir_fd=directory)

    _walk_opened(parent, name, see, heartbeat)


def hidden_among(parent: int, name: str, wanted: Collection[str], heartbeat: Callable[[], None]) -> set[str]:
    """Which of these names lie below a closed directory of a tree."""
    found: set[str] = set()

    def see(_: int, child: os.DirEntry[str], is_closed: bool) -> None:
        if is_closed and child.name in wanted:
            found.add(child.name)

    _walk_opened(parent, name, see, heartbeat)
    return found


def _walk_opened(
    parent: int, name: str, see: Callable[[int, os.DirEntry[str], bool], None], heartbeat: Callable[[], None]
) -> None:
    """`see` hears whether a directory above was closed. Modes are left as they were found."""
    device = os.fstat(parent).st_dev
    levels: list[tuple[int | None, bool]] = [(None, False)]

    def enter(directory: int, trail: Trail) -> int | None:
        if os.lstat(trail[1], dir_fd=directory).st_dev != device:
            return None
        mode = open_up(directory, trail[1])
        levels.append((mode, levels[-1][1] or (mode is not None and mode & 0o500 != 0o500)))
        return open_directory(directory, trail[1])

    def visit(directory: int, _: Trail) -> list[str]:
        heartbeat()
        with os.scandir(directory) as found:
            children = list(found)
        subdirectories = [child.name for child in children if child.is_dir(follow_symlinks=False)]
        for child in children:
            see(directory, child, levels[-1][1])
        return subdirectories

    def leave(directory: int, trail: Trail) -> None:
        if (mode := levels.pop()[0]) is not None:
            set_mode(directory, trail[1], mode)

    walk(parent, name, enter, visit, leave)


def _rename(source_dir: int, source: str, target_dir: int, target: str) -> None:
    os.rename(source, target, src_dir_fd=source_dir, dst_dir_fd=target_dir)


def remove_if_empty(path: str) -> None:
    with contextlib.suppress(OSError):  # it is not
        os.rmdir(path)
