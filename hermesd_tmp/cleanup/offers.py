"""What a home could give up in each step of relief."""

import math
import time
from collections.abc import Callable, Iterator

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cache.trash import open_directory
from hermesd_tmp.cleanup.logs import Logs
from hermesd_tmp.cleanup.run import Cleanup
from hermesd_tmp.linux import disk, extents, mounts, writers
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.rules import names
from hermesd_tmp.rules.relief import Item, Step
from hermesd_tmp.rules.units import MIB
from hermesd_tmp.survey.paused_work import idled_by_a_pause
from hermesd_tmp.survey.scan import Survey

_REUSE = 20  # a list is reused for this many times as long as it took to make


class Offers:
    """Lists may be reused, since each entry is looked at again before it goes."""

    def __init__(self) -> None:
        self._idle: dict[tuple[Home, str | None], tuple[float, list[Item]]] = {}
        self._logs: dict[tuple[Home, tuple[Root, ...]], Logs] = {}
        self._being_written: set[str] | None = None

    def begin_round(self) -> None:
        self._being_written = None

    def forget(self) -> None:
        self._idle.clear()

    def logs_of(self, home: Home, path: str) -> Logs:
        device = mounts.mount_at(path).device
        roots = tuple(root for root in home.managed_roots() if root.file_system == device)
        return self._logs.setdefault((home, roots), Logs(home, roots))

    def of(self, step: Step, run: Cleanup, path: str | None) -> list[Item]:
        """On the file system of `path`; without one, anywhere, and by the sizes that `max_size` goes by."""
        survey = run.survey
        if step in (Step.PURGE, Step.PURGE_UNSAVED):
            return list(_in_trash(run.home, step is Step.PURGE_UNSAVED, path))
        if step is Step.TRIM:
            return self._trimmable(run.home, path) if path and survey.settings.log_tail != math.inf else []
        if step is Step.LEAK:
            return []
        start = time.monotonic()
        if start >= self._idle.get(key := (run.home, path), (0.0,))[0]:
            items = list(unheld(survey, measure_sharing=bool(path)))
            self._idle[key] = start + _REUSE * (time.monotonic() - start), items
        cutoff = survey.now - survey.settings.max_age
        items = [item for item in self._idle[key][1] if (item.since <= cutoff) == (step is Step.EXPIRE)]
        if step is Step.EVICT and items:
            is_wanted = idled_by_a_pause(run.home, survey.settings.min_idle)
            return [item for item in items if not is_wanted(item.since)]
        return items

    def _trimmable(self, home: Home, path: str) -> list[Item]:
        if self._being_written is None:
            files = writers.open_files_lately(mounts.mount_at(path).device)
            self._being_written = {file.path for file in files if not file.is_deleted}
        logs, is_full = self.logs_of(home, path), disk.space_at(path).free < MIB
        logs.seek(to_the_end=False)
        return logs.trimmable(self._being_written, is_full)


def unheld(survey: Survey, measure_sharing: bool, wanted: Callable[[str], bool] | None = None) -> Iterator[Item]:
    """What nothing holds. Unsaved work is left to the sweep, which puts it into the trash."""
    names_left = InodeMap()
    for entry in survey.entries(wanted=wanted):
        if not (verdict := survey.judge(entry)).keep and not survey.has_unsaved_work(entry):
            size, shared = entry.size.freed(names_left), survey.unfreeable(entry) if measure_sharing else 0
            yield Item(entry.facts.name, verdict.last_activity, max(size - shared, 0), entry.size.inodes, "", shared)


def _in_trash(home: Home, unsaved: bool, path: str | None) -> Iterator[Item]:
    here = mounts.mount_at(path) if path else None
    batches = {batch.path for batch in home.trash.batches(with_orphans=True) if batch.is_unsaved == unsaved}
    batches = {each for each in batches if here is None or mounts.mount_at(each).device == here.device}
    for item in home.trash.items():
        if item.batch not in batches:
            continue
        shared = 0
        if here and here.type in extents.CAN_SHARE:
            with open_directory(item.batch) as fd:
                for member in names.possible_members(names.split(item.name)[1]):
                    shared += 0 if fd is None else extents.unfreeable(fd, member, home.runtime.heartbeat)
        yield item._replace(bytes=max(item.bytes - shared, 0), shared=shared)
