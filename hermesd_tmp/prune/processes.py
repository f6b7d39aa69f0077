"""Which processes are using which entries, and which entries have a mount: one recent view of /proc."""

import functools
import time
from collections.abc import Collection, Iterable, Iterator

from hermesd_tmp import names
from hermesd_tmp.cache.roots import Root, Spellings
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.hermes_plugin import links
from hermesd_tmp.linux import mounts, probes, process, uses
from hermesd_tmp.linux.uses import Usage, Use
from hermesd_tmp.names import Folder
from hermesd_tmp.prune.verdict import Evidence
from hermesd_tmp.text import escape

# Strongest evidence first.
_HOW = {
    "writing": "is writing to {}",
    "open": "has {} open",
    "exe": "is executing {}",
    "mapped": "has {} mapped",
    "cwd": "has its working directory in {}",
    "root": "has its root directory in {}",
    "tmpdir": "has its TMPDIR in {}",
    "argument": "has {} as an argument",
    "socket": "has a live socket at {}",
    "lease": "has {} open",
    "flock": "holds a lock on {}",
}
_RANK = {how: rank for rank, how in enumerate(_HOW)}
_SLOW = 0.025
# These refuse a lease whether or not the file is open.
_WITHOUT_LEASES = ("nfs", "nfs4", "cifs", "smb3")


def evidence_of(use: Use) -> Evidence:
    path = escape(use.path if len(use.path) <= 200 else f"{use.path[:100]}...{use.path[-60:]}")
    what = _HOW[use.how].format(path or "a path deep inside it")
    if not use.pid:
        return Evidence(f"a process {what}", path, how=use.how)
    command = process.command_of(use.pid)
    return Evidence(f"a process {what} (pid {use.pid}, {command})", path, use.pid, command, use.how)


def _is_no_use(use: Use, folder: str) -> bool:
    """We have folders open ourselves. And the results folder always stays, which is all that its users need."""
    return names.split(f"{folder}/")[0].is_results or (use.how == "open" and use.pid == process.own_pid())


class Processes:
    def __init__(
        self,
        roots: Iterable[Root],
        runtime: Runtime,
        askers: Collection[int] = (),
        owners: bool = False,
        client: int = 0,
    ) -> None:
        """Whoever asks about an entry, and the shell that started them, names it as an argument: that is no use.

        Where the askers are its `owners`, none of their uses counts. The `client` is our own command among them,
        which cannot be read once it has given up being root.
        """
        self.view = Usage()
        self.uses: dict[str, Use] = {}  # by entry; a use of a shared folder's own directory is under that one's name
        self.uses_inside: dict[str, Use] = {}  # by folder
        self.excused: set[str] = set()  # paths that only the owners are known to use
        self.mounts: dict[str, str] = {}  # entry to mount point
        self.failure = ""  # why there is no view
        self.has_leases = True
        self._spellings, self._askers, self._owners = Spellings(roots), askers, owners
        self._client, self._heartbeat = client, runtime.heartbeat
        self._is_daemon = runtime.is_daemon  # it may have cut into a walk of its own
        self._stale_at = self._whole_at = 0.0
        self._real: dict[str, str | None] = {}

    @functools.cached_property
    def own_locks(self) -> dict[int, int]:
        """Inode to descriptor, of the files that a program which calls us in-process has locked."""
        return probes.own_locks()

    def fresh(self) -> "Processes":
        """A view at most a second old, and younger where /proc is quick to read.

        Where it is slow, most views read only the processes that have run since the last.
        """
        start = time.monotonic()
        if start >= self._stale_at:
            is_whole = start >= self._whole_at
            try:
                self._read(is_whole)
                self.failure = ""
            except OSError as error:
                self.failure = f"/proc could not be read ({error.strerror})"
            end = time.monotonic()
            if is_whole and end - start > _SLOW and not self.failure:
                self._whole_at = end + 10 * (end - start)
            self._stale_at = max(start + min(1.0, 40 * (end - start)), end + 0.1 * (end - start))
        return self

    def hidden(self) -> str:
        """A process of the user's whose working directory cannot be seen, in words; or nothing."""
        for pid in (pid for pid in self.view.closed if pid != self._client):
            return f"process {pid} ({process.program_of(pid) or '?'})"
        return "a process that hidepid hides" if self.view.hidepid else ""

    def use_of(self, folder: Folder) -> Use | None:
        """A use of the directory itself, or of one above it in a shared folder."""
        return next(filter(None, map(self.uses.get, folder.names)), None)

    def _by_real_names(self) -> Iterator[Use]:
        reach = next((root.reach for root in self._spellings.roots.values()), None)
        for use in self.view.named if reach else ():
            if reach and use.path not in self._real:
                self._real[use.path] = reach.resolve(use.path)
            if (real := self._real[use.path]) and real != use.path:
                yield use._replace(path=real)

    def _read(self, is_whole: bool) -> None:
        self.__dict__.pop("own_locks", None)
        directories = [*self._spellings.roots, *links.directories()]
        readers = process.readers() if self._is_daemon else ()
        self.view = uses.scan(directories, self._heartbeat, None if is_whole else self.view)
        self.uses, self.uses_inside = {}, {}
        self._spellings.forget()
        for use in sorted([*self.view.uses, *self._by_real_names()], key=lambda use: _RANK[use.how]):
            if not (found := self._spellings.locate(use.path) or self._spellings.locate(links.target_of(use.path))):
                continue
            if use.pid in readers and use.how == "open":
                continue
            if use.pid in self._askers and (self._owners or use.how == "argument"):
                if use.how in ("writing", "open", "exe", "mapped"):
                    self.excused.add(found[1])
            elif found[0] not in self.uses and not (self._spellings.is_folder(found[0]) and _is_no_use(use, found[0])):
                self.uses[found[0]] = use = use._replace(path=found[1])
                for name in names.split(found[0])[0].names:
                    self.uses_inside.setdefault(name, use)
        self.read_mounts()

    def read_mounts(self) -> None:
        table, self.mounts, self.has_leases = mounts.table(fresh=True), {}, True
        for top in {root.real_path for root in self._spellings.roots.values()}:
            for path, mount in table.within(top):
                if found := self._spellings.locate(f"{top}/{path}"):
                    self.mounts[found[0]] = mount.point
            self.has_leases &= table.holding(top).type not in _WITHOUT_LEASES
