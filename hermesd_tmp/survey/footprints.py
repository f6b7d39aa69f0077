"""Where a process that keeps no file open is writing. Each glance at its descriptors may catch it with one."""

import contextlib
import os
import stat
from collections.abc import Collection

from hermesd_tmp.linux import mounts, process

_FAMILY, _KEPT = 16, 8  # processes that are looked at for one, and files that are remembered


class Footprints:
    """On one file system."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, bool]] = {}  # by identity and path: whether it has been closed since

    def keep_only(self, identities: Collection[str]) -> None:
        self._files = {key: files for key, files in self._files.items() if key in identities}

    def glance(self, writer: process.Process, device: str, since: float) -> None:
        """At it and its children, for files that they write, and that have changed `since`."""
        table, family, opened = mounts.table(), [writer.pid], dict[str, list[str]]()
        for pid in family:
            with contextlib.suppress(OSError):
                for fd, path in process.descriptors(f"/proc/{pid}").items():
                    opened.setdefault(path, []).append(f"/proc/{pid}/fd/{fd}")
                family += process.children_of(pid)[: _FAMILY - len(family)]
        files = {path: path not in opened for path in self._files.get(writer.identity, ())}
        for path in opened.keys() - files.keys():
            with contextlib.suppress(OSError):
                is_there = path.startswith("/") and table.holding(path).device == device
                if is_there and any(map(process.is_writing, opened[path])):
                    found = os.lstat(path)
                    files |= {path: False} if stat.S_ISREG(found.st_mode) and found.st_mtime >= since else {}
        self._files[writer.identity] = dict(list(files.items())[-_KEPT:])

    def directories(self, identities: Collection[str]) -> list[str]:
        return sorted({os.path.dirname(path) for key in identities for path in self._files.get(key, ())})

    def common_directory(self, identities: Collection[str]) -> str | None:
        """Where each of them has been seen to write one file after another."""
        closed = [[path for path, is_closed in self._files.get(key, {}).items() if is_closed] for key in identities]
        if min(map(len, closed)) < 2:
            return None
        return os.path.commonpath([os.path.dirname(path) for paths in closed for path in paths])
