"""Root's command has worked in a user's session. The user can delete that only once its directories are theirs."""

import contextlib
import os
from collections.abc import Iterator

from hermesd_tmp.linux import mounts, tree


@contextlib.contextmanager
def handing_over(path: str) -> Iterator[None]:
    """Around the command. Only an empty directory of another user will do, since their daemon may have named it."""
    with contextlib.ExitStack() as stack:
        if os.geteuid() == 0:
            stack.callback(os.close, fd := os.open(path, tree.DIRECTORY))
            if os.fstat(fd).st_uid and not os.listdir(fd):
                stack.callback(_hand_over, fd)
        yield


def _hand_over(session: int) -> None:
    """Only through root's own directories: one of the user's could have been moved in, with anything below it.

    A directory changes hands after all that is below it, so that nothing can be moved into it meanwhile.
    """
    top = os.fstat(session)
    entered: list[int] = []

    def enter(parent: int, trail: tree.Trail) -> int | None:
        fd = tree.open_directory(parent, trail[1])
        is_mount = os.readlink(f"/proc/self/fd/{fd}") in mounts.table().at
        if trail[0] is None or (os.fstat(fd).st_uid == 0 and not is_mount):
            entered.append(os.dup(fd))
            return fd
        os.close(fd)
        return None

    def visit(directory: int, _: tree.Trail) -> list[str]:
        with os.scandir(directory) as children:
            return [child.name for child in children if child.is_dir(follow_symlinks=False)]

    def leave(*_: object) -> None:
        os.fchown(entered[-1], top.st_uid, top.st_gid)
        os.close(entered.pop())

    with contextlib.suppress(OSError):  # what is left is reported when the session is deleted
        tree.walk(session, ".", enter, visit, leave)
