"""Which processes are using which entries, and which entries have a mount: one recent view of /proc."""

import os
import time
from collections.abc import Callable, Collection

from hermesd_tmp.cache.roots import cache_spellings
from hermesd_tmp.linux import process, usage
from hermesd_tmp.linux.mounts import mount_holding, mounts_within, read_mounts
from hermesd_tmp.linux.usage import Usage, Use
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import escape
from hermesd_tmp.rules.verdict import Evidence

# Strongest evidence first.
_HOW = {
    "writing": "is writing to {}",
    "open": "has {} open",
    "exe": "is executing {}",
    "mapped": "has {} mapped",
    "cwd": "has its working directory in {}",
    "tmpdir": "has its TMPDIR in {}",
    "argument": "has {} as an argument",
    "socket": "has a live socket at {}",
    "lease": "has {} open",
    "flock": "holds a lock on {}",
}
_RANK = {how: rank for rank, how in enumerate(_HOW)}
# These refuse a lease whether or not the file is open.
_WITHOUT_LEASES = ("nfs", "nfs4", "cifs", "smb3")


def evidence_of(use: Use) -> Evidence:
    path = escape(use.path if len(use.path) <= 200 else f"{use.path[:100]}...{use.path[-60:]}")
    what = _HOW[use.how].format(path or "a path deep inside it")
    if not use.pid:
        return {"detail": f"a process {what}", "how": use.how, "path": path}
    command = process.command_of(use.pid)
    detail = f"a process {what} (pid {use.pid}, {command})"
    return {"detail": detail, "how": use.how, "path": path, "pid": use.pid, "command": command}


class Processes:
    def __init__(self, home: str, askers: Collection[int], heartbeat: Callable[[], None]) -> None:
        self.view = Usage()
        self.uses: dict[str, Use] = {}
        self.mounts: dict[str, str] = {}  # entry to mount point
        self.failure = ""  # why there is no view
        self.has_leases = True
        self._home, self._askers, self._heartbeat = home, askers, heartbeat
        self._stale_at = 0.0

    def fresh(self) -> "Processes":
        """A view at most a second old, and younger where /proc is quick to read."""
        start = time.monotonic()
        if start >= self._stale_at:
            try:
                self._read()
                self.failure = ""
            except OSError as error:
                self.failure = f"/proc could not be read ({error.strerror})"
            end = time.monotonic()
            self._stale_at = max(start + min(1.0, 40 * (end - start)), end + 0.1 * (end - start))
        return self

    def _read(self) -> None:
        self.view = usage.scan(cache_spellings(self._home), self._heartbeat)
        self.uses = {}
        for use in sorted(self.view.uses, key=lambda use: _RANK[use.how]):
            # Whoever asks about an entry, and the shell that started them, names it as an argument.
            if (name := names.entry_at(use.path)) and not (use.how == "argument" and use.pid in self._askers):
                self.uses.setdefault(name, use._replace(path=use.path.removeprefix("terminal/")))
        table, cache = read_mounts(), os.path.realpath(f"{self._home}/cache")
        self.mounts = {
            name: mount.point for path, mount in mounts_within(table, cache) if (name := names.entry_at(path))
        }
        host = mount_holding(table, f"{cache}/terminal")
        self.has_leases = not (host and host.type in _WITHOUT_LEASES)
