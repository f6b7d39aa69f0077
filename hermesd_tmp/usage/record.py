"""One disk's record in the ledger: adding measurements to it, and comparing them."""

import json
import os
import subprocess
from collections.abc import Callable

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.linux import mounts, process
from hermesd_tmp.linux.space import Space, space_at
from hermesd_tmp.quantities import HOUR
from hermesd_tmp.settings.homes import RESERVE
from hermesd_tmp.state.measurements import Reading, Sizes
from hermesd_tmp.usage import growth
from hermesd_tmp.usage.growth import Change, Growth
from hermesd_tmp.usage.places import places_of
from hermesd_tmp.usage.sizes import Walk

BUDGET = 15.0  # seconds of CPU time; once a day, that is under 0.02 % of a core
LONGEST = HOUR  # by the wall clock, at idle priority


class Record:
    def __init__(self, disk: Disk) -> None:
        self._disk, self._top = disk, disk.homes[0].top
        self._stored, self._clock = self._top.store.measurements, self._top.runtime.clock
        self._places = places_of(disk.answering().homes, os.environ)
        self.name = mounts.mount_at(disk.path).point

    def readings(self) -> list[Reading]:
        return self._stored.readings(self.name, self._clock())

    def measured(self) -> list[Reading]:
        return [each for each in self.readings() if each.has_sizes]

    def note(self, space: Space, sizes: Sizes | None = None) -> Reading:
        return self._stored.add(Reading(self.name, self._clock(), space.free, space.free_inodes), sizes)

    def measure_within(self, seconds: float) -> bool:
        """On this thread, for somebody who is waiting. False, with nothing noted, if that takes more CPU time."""
        last = self._last_sizes()
        if last and last.seconds > seconds:
            return False
        space = space_at(self._disk.path)
        sizes = Sizes(*Walk(self._skipped(), seconds, self._top.runtime.run_urgent_work).run(self._tops()))
        if sizes.seconds < seconds:
            self.note(space, sizes)
        return sizes.seconds < seconds

    def in_the_background(self) -> Callable[[], Reading]:
        """Work for a thread that may wait long. It raises OSError if the process fails."""
        question = json.dumps([self._tops(), self._skipped(), BUDGET, os.getpid()])
        env = process.helper_environment()

        def work() -> Reading:
            command, space = process.python_calling("hermesd_tmp.usage.sizes", "answer"), space_at(self._disk.path)
            pipe, null = subprocess.PIPE, subprocess.DEVNULL
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=null, cwd="/", env=env) as child:
                process.helpers.add(child.pid)
                try:
                    answer = child.communicate(question.encode(), LONGEST)[0]
                finally:
                    child.kill()
                    process.helpers.discard(child.pid)
            if child.returncode:
                raise OSError(f"its process exited with {child.returncode}")
            return self.note(space, Sizes(*json.loads(answer)))

        return work

    def growth(self, since: float | None = None, of_inodes: bool = False, open_up: str | None = None) -> Growth | None:
        """Up to the last measurement: from the one nearest to `since`, or from when the disk had most space.

        The folder `open_up` is answered for child by child.
        """
        if len(measured := self.measured()) < 2:
            return None
        *earlier, latest = measured
        if since is None:
            start = growth.baseline(earlier, latest, of_inodes)
        else:
            start = min(earlier, key=lambda each: abs(each.time - since))
        before, after = self._stored.sizes(start), self._stored.sizes(latest)
        if before is None or after is None:
            return None
        mixed, whole = self._kinds(open_up)
        changes = lately = growth.changes(before, after, mixed, whole)
        if since is None and (middle := self._stored.sizes(growth.last_tenth(earlier, start, latest, of_inodes))):
            lately = growth.changes(middle, after, mixed, whole)
        most = max((each.amount(of_inodes) for each in lately), default=0)
        growing = [each.path for each in lately if each.amount(of_inodes) > most / 10]
        cut = {*before.cut, *after.cut}
        outermost = [each for each in cut if not each.startswith(tuple(cut - {each}))]
        return Growth(start, latest, changes, sorted(each[:-1] for each in outermost), growing)

    def largest(self, of_inodes: bool) -> Change | None:
        """By the last measurement, for a disk that was full before the first."""
        if not (sizes := self._last_sizes()):
            return None
        found = growth.all_changes(growth.emptied(sizes), sizes, *self._kinds(None))
        return max(found, key=lambda each: each.amount(of_inodes), default=None)

    def _last_sizes(self) -> Sizes | None:
        return next(map(self._stored.sizes, self.measured()[-1:]), None)

    def _kinds(self, open_up: str | None) -> tuple[list[str], list[str]]:
        """The mixed folders, and the whole ones."""
        places = self._places
        mixed = (*places.agents, *places.temp, *places.chosen, *places.user, open_up)
        return [f"{each}/" for each in mixed if each], [f"{each}/" for each in (*places.ours, *places.tools)]

    def _tops(self) -> list[str]:
        return [path for path in self._places.all if mounts.table().holding(path).device == self._disk.device]

    def _skipped(self) -> list[str]:
        return [os.path.realpath(f"{self._top.store.state.path}/{RESERVE}")]  # it is as good as free
