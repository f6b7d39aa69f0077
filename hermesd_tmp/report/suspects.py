"""What may be filling a disk, each with who is behind it."""

import contextlib
import dataclasses
import os

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.inventory import Line
from hermesd_tmp.linux import process
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.prune.origins import Origins
from hermesd_tmp.prune.processes import Processes
from hermesd_tmp.report.alerts import Family, Suspect
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape
from hermesd_tmp.usage.leaks import Leak


class Suspects:
    def __init__(self, where: Disk) -> None:
        self._where, self._origins = where, {home: Origins(home) for home in where.homes}

    def in_cache(self, home: Home, leak: Leak | None) -> tuple[list[Suspect], list[Suspect], Family | None]:
        """The entries that grow, the largest, and the family that matters most."""
        summary, records = home.inventory.summary.within(self._where.roots[home]), home.inventory.records
        uses = Processes(self._where.roots[home], home.runtime).fresh().uses

        def suspect(line: Line) -> Suspect:
            pid = uses[line.name].pid or None if line.name in uses else None
            return self._one(home, line.name, home.caches.path_of(line.name), line.bytes, pid, round(line.growth))

        family = next((Family(escape(line.name), line.entries, line.bytes, False) for line in summary.families), None)
        if leak:
            size = sum(records[name].all_bytes for name in leak.oldest_first if name in records)
            origin = self._origins[home].of(leak.oldest_first[-1])
            family = Family(escape(leak.prefix), len(leak.oldest_first), size, True, origin)
        return [*map(suspect, summary.growing)], [*map(suspect, summary.largest[:3])], family

    def writer(self, file: OpenFile) -> Suspect:
        return self._one(None, None, file.path, file.bytes, file.pid)

    def at(self, path: str, pid: int | None) -> Suspect:
        """A file or directory. One that lies in an entry goes by that entry's name, and so has its size."""
        found = ((home, name) for home in self._where.roots for name in home.caches.entries_at(path))
        (home, name), size = next(found, (None, None)), 0
        with contextlib.suppress(OSError):  # it has been deleted
            size = os.lstat(path).st_blocks * 512
        if os.path.isdir(home.caches.path_of(name) if home and name else path):
            record = home.inventory.records.get(name) if home and name else None
            size = record.all_bytes if record else 0
        return self._one(home, name, path, size, pid)

    def _one(
        self, home: Home | None, name: str | None, path: str, size: int, pid: int | None, growth: int = 0
    ) -> Suspect:
        origin = self._origins[home].of(name) if home and name else Origin()
        if pid:
            started = [each.of_process(pid) for each in self._origins.values()]
            origin = origin if origin.owner else next((each for each in started if each.owner), origin)
            origin = dataclasses.replace(origin, program=origin.program or started[0].program)
        command = process.command_of(pid) if pid else None
        return Suspect(name and escape(name), escape(path), size, growth, pid, command, origin)
