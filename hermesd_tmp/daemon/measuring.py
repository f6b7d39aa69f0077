"""Keeps one home's inventory current: its list from the watcher, its sizes by measuring now and then."""

import asyncio
import functools
import math
import os
import time
from collections.abc import Callable, Sequence

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.daemon.observer import Condition
from hermesd_tmp.daemon.tasks import Task
from hermesd_tmp.daemon.watcher import Watcher
from hermesd_tmp.daemon.worker import EVENTS, LISTING, MEASURING, Worker
from hermesd_tmp.events import Problem, Topic
from hermesd_tmp.names import Folder
from hermesd_tmp.pressure.relief import Relief
from hermesd_tmp.protocol import Json
from hermesd_tmp.quantities import format_size
from hermesd_tmp.report import status
from hermesd_tmp.settings.shared_folders import SharedFolders

_GATHER = 0.02  # events are gathered for this long
# Beyond this many events in a second, our own removals included, the watch is muted, and a listing takes their place.
_FLOOD = 1000
# The share of the time that measuring may take, and its shortest rest, by who needs the figures.
_WANTED, _FOR_BUDGET, _UNASKED = (0.1, 0.0), (0.005, 1.0), (0.000125, 60.0)
_UNMUTED = 0.5  # for a listing that an event calls for; if it is not rested, the next tick does it
# Each watch is checked at every tick. Directories of shared folders beyond this many are listed instead, at this pace.
_MOST_FOLDERS = 32
_UNWATCHED = (0.002, 2.0)


class Measuring:
    def __init__(self, home: Home, worker: Worker, watcher: Watcher) -> None:
        self.has_listed = False
        self.over_budget: Problem | None = None
        self._home, self._watcher, self._relief = home, watcher, Relief()
        self._loop = asyncio.get_running_loop()
        self._updating = Task("Following the cache", worker, EVENTS, home.emit)
        self._listing = Task("Reading the cache", worker, LISTING, home.emit)
        self._measuring = Task("Measuring the cache", worker, MEASURING, home.emit)
        self._areas: tuple[str, ...] = ()
        self._shared = SharedFolders()
        self._folders: dict[Folder, str] = {}  # those below the roots that are to be watched, and their paths
        self._watched: set[str] = set()
        self._is_muted = False
        self._measured_when: object = None
        self._size_measured = 0
        self._changed: set[str] = set()
        self._must_rescan = True
        self._is_scheduled = False
        self._events, self._counted_since = 0, 0.0

    def tick(self, condition: Condition) -> None:
        settings = condition.current.settings
        if (settings.manage, settings.shared_folders) != (self._areas, self._shared):
            self._areas, self._shared, self._must_rescan = settings.manage, settings.shared_folders, True
        if len(self._home.inventory.summary.folders) > _MOST_FOLDERS and self._listing.is_rested(*_UNWATCHED):
            self._must_rescan = True
        self._must_rescan |= bool(self._home.health.remote)  # the loop cannot risk setting a watch there
        is_rested = self._listing.is_rested(*_WANTED)
        self._watch(muted=self._is_muted and not is_rested)
        if self._must_rescan and is_rested:
            self._list()
        # Writes inside an entry give no event. But while free space stands still, nothing can have grown.
        when = condition.space, settings
        pace = _UNASKED if settings.max_size == math.inf else _FOR_BUDGET
        if settings.max_size < self._size() != self._size_measured:
            pace = _WANTED
        if self.has_listed and when != self._measured_when and self._measuring.is_rested(*pace):
            self._measured_when = when
            self._measure(with_reasons=False)

    @property
    def will_refresh(self) -> bool:
        return self._measuring.is_running or self._measuring.is_rested(*_WANTED)

    def refresh(self, afterwards: Callable[[], None]) -> None:
        if self._measuring.is_rested(*_WANTED):
            self._measure(True, afterwards)

    def health(self) -> Json:
        failure = self._watcher.failure
        state = {"mode": "scan" if failure else "inotify", "healthy": not failure, "error": failure or None}
        return {**state, **self._watcher.recoveries}

    def stop(self) -> None:
        self._areas = ()
        self._watch(muted=True)

    def _size(self) -> int:
        summary = self._home.inventory.summary
        return summary.total.bytes + summary.trash.bytes

    def _measure(self, with_reasons: bool, afterwards: Callable[[], None] = lambda: None) -> None:
        home = self._home

        def work() -> Problem | None:
            status.measure(home, with_reasons)
            current = home.live.current()
            if current.problem or (over := self._size() - current.settings.max_size) <= 0:
                return None
            still_over = self._relief.for_budget(home, int(over))
            status.measure_trash(home)
            message = f"The cache holds {format_size(self._size())}, over max_size "
            message += f"({format_size(current.settings.max_size)}), and nothing more is safe to remove"
            return Problem("budget", message, "see hermesd-tmp ls") if still_over else None

        def then(problem: Problem | None) -> None:
            if problem and not self.over_budget:
                home.emit(Topic.BUDGET_EXCEEDED, str(problem), bytes=self._size())
            self.over_budget, self._size_measured = problem, self._size()
            afterwards()

        self._measuring.start(work, then)

    def _watch(self, muted: bool) -> None:
        self._is_muted = muted
        home, roots = self._home, self._home.caches.roots
        self._folders = {folder: home.caches.path_of(folder.prefix) for folder in self._to_watch()}
        wanted = {root.folder: root.path for root in roots.values()} | self._folders
        for path in self._watched.difference(wanted.values()):
            self._must_rescan |= self._watcher.release(path)
        self._watched = set(wanted.values())
        for folder, path in wanted.items():
            root = roots.get(folder.root, home.caches.default)
            # Only below a watched directory, since that is known to be neither a symlink nor a remote mount.
            is_in_reach = not folder.below or self._watcher.is_watching(os.path.dirname(path))
            is_wanted = root.area in self._areas and not (muted or home.health.remote)
            if not (is_wanted and is_in_reach) or root.is_remote_mount(folder):
                self._watcher.release(path)
            elif self._watcher.ensure(path, functools.partial(self._on_change, folder)):
                self._must_rescan = True

    def _to_watch(self) -> Sequence[Folder]:
        return self._home.inventory.summary.folders[:_MOST_FOLDERS]

    def _on_change(self, folder: Folder, child: str | None) -> None:
        if (now := time.monotonic()) - self._counted_since > 1:
            self._events, self._counted_since = 0, now
        self._events += 1
        if self._events == _FLOOD:
            self._must_rescan, self._changed = True, set()
            self._watch(muted=True)
        elif child is None or (child == names.GIT and folder.below):  # a checkout is one entry
            self._must_rescan = True
        else:
            self._changed.add(folder.prefix + names.stem_of(child))
            self._home.health.recent.append(folder.prefix + child)
        self._schedule()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_later(_GATHER, self._catch_up)

    def _catch_up(self) -> None:
        inventory, self._is_scheduled = self._home.inventory, False
        if self._must_rescan and self._listing.is_rested(_UNMUTED):
            self._list()
        if self._updating.is_running or not self.has_listed or not (self._changed or inventory.awaited):
            return
        changed, self._changed = self._changed, set()

        def then(needs_listing: bool | None) -> None:
            self._must_rescan |= needs_listing is not False
            if needs_listing is not None and (needs_listing or self._changed or inventory.awaited):
                self._schedule()

        self._updating.start(lambda: inventory.update(changed | inventory.awaited.keys()), then)

    def _list(self) -> None:
        def work() -> bool:
            self._home.inventory.rescan()
            return True

        def then(succeeded: bool | None) -> None:
            self.has_listed = True
            has_new_folders = self._folders.keys() != set(self._to_watch())  # then once more, with those watched
            self._must_rescan |= has_new_folders or not succeeded
            if succeeded and not self._is_muted:
                self._schedule()

        self._watch(self._is_muted)
        self._must_rescan = False
        self._listing.start(work, then)
