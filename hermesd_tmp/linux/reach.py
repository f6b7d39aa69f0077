"""Whether a path can be touched without hanging. Ask before touching any path that does not lie in the root home.

The mounts on the way to the cache are trusted: if they hang, there is nothing left to do. Any other is kept off the
loop, and a remote one has to answer first. The thread that asks it is given up if it does not.
"""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Generator

from hermesd_tmp.events import Problem
from hermesd_tmp.linux import mounts
from hermesd_tmp.linux.mounts import Mount
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.text import shown

_PATIENCE = 1.0
_MOST_LINKS = 40


class Reach:
    def __init__(self, cache: str, on_stuck: Callable[[Problem], None]) -> None:
        self._trusted = {"/"}
        with contextlib.suppress(OSError):  # /proc is not mounted
            self._trusted.update(mount.point for mount in _mounts_on_the_way(cache))
        self._on_stuck = on_stuck
        self._lock = threading.Lock()
        self._asking: dict[Mount, tuple[threading.Thread, float]] = {}  # and until when it is waited for
        self._stuck: dict[Mount, Problem] = {}

    def check(self, path: str) -> None:
        """Raises OSError if a mount on the way does not answer."""
        for mount in _mounts_on_the_way(path):
            if not self.is_prompt(mount):
                may_wait()
                if mount.is_remote and not self.answers(mount):
                    raise OSError(errno.ETIMEDOUT, f"the mount at {shown(mount.point)} does not answer", path)

    def can_touch(self, path: str) -> bool:
        """The same, for work that passes over such a path."""
        try:
            self.check(path)
        except OSError:
            return False
        return True

    def resolve(self, path: str) -> str | None:
        """The real path, unless that means touching a remote mount, or /proc, where `self` would be the wrong one."""
        way = _mounts_on_the_way(path)
        try:
            while (mount := next(way)).type != "proc" and (not mount.is_remote or self.is_prompt(mount)):
                pass
        except StopIteration as end:
            return str(end.value)
        return None

    def remote_under(self, path: str) -> str:
        """The device of the last remote mount on the way, if there is one that is not trusted. Check the path first."""
        devices = [each.device for each in _mounts_on_the_way(path) if each.is_remote and not self.is_prompt(each)]
        return devices[-1] if devices else ""

    def is_prompt(self, mount: Mount) -> bool:
        return mount.point in self._trusted or mount.type in mounts.IN_RAM

    def answers(self, mount: Mount) -> bool:
        with self._lock:
            if mount not in self._asking:
                thread = threading.Thread(target=self._ask, args=[mount], name="statvfs", daemon=True)
                thread.start()
                self._asking[mount] = thread, time.monotonic() + _PATIENCE
            thread, deadline = self._asking[mount]
        thread.join(max(deadline - time.monotonic(), 0))
        with self._lock:
            if self._asking.get(mount, (None,))[0] is not thread:
                return True
            if mount not in self._stuck:
                message = f"the mount at {shown(mount.point)} ({mount.type}) does not answer, and is passed over"
                self._stuck[mount] = Problem("mount", message, "bring its server back, or unmount it with umount -l")
                self._on_stuck(self._stuck[mount])
        return False

    def problems(self) -> list[Problem]:
        return [problem for mount, problem in list(self._stuck.items()) if mount in mounts.table().mounts]

    def _ask(self, mount: Mount) -> None:
        with contextlib.suppress(OSError):  # an error is an answer
            os.statvfs(mount.point)  # unlike a stat, this is never answered from a cache
        with self._lock:
            del self._asking[mount]
            self._stuck.pop(mount, None)


def _mounts_on_the_way(path: str) -> Generator[Mount, None, str]:
    """Follows symlinks as the kernel would, and gives each mount before it touches anything on it.

    Returns the real path.
    """
    points, here, links = mounts.table().at, "", 0
    parts = path.split("/")[::-1]
    while parts and links < _MOST_LINKS:
        if (part := parts.pop()) in ("", ".", ".."):
            here = here.rpartition("/")[0] if part == ".." else here
            continue
        below = f"{here}/{part}"
        if mount := points.get(below):
            yield mount
        try:
            target = os.readlink(below)
        except (OSError, ValueError):
            here = below
        else:
            here, links = "" if target.startswith("/") else here, links + 1
            parts += target.split("/")[::-1]
    return here or "/"
