"""Keeps one home's inventory current: its list from the watcher, its sizes by measuring now and then."""

import asyncio
import functools
import threading
from collections.abc import Callable
from typing import Any

from hermesd_tmp.daemon.jobs import Job
from hermesd_tmp.daemon.watcher import Watcher
from hermesd_tmp.daemon.worker import EVENTS, ORDINARY, Worker
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.service.homes import Home

_GATHER = 0.02  # events are gathered for this long
# An event costs more than the file behind it, and holds up clients while it is handled. Beyond this many in
# one tick, the watch rests until the next tick, and a listing takes the place of the events.
_FLOOD = 100
# The rest after measuring, as (times its cost, at least these seconds). It is shorter when max_size depends on it.
_ALL_REST = {False: (8000, 60), True: (200, 2)}
_HOT_REST = {False: (8000, 10), True: (100, 1)}


class Measuring:
    def __init__(self, home: Home, worker: Worker, watcher: Watcher, after_measuring: Callable[[], None]) -> None:
        self.has_listed = False
        self._store, self._overview = home.store, home.overview
        self._worker, self._watcher, self._after_measuring = worker, watcher, after_measuring
        self._loop = asyncio.get_running_loop()
        report = home.store.report
        self._listing = Job("Reading the cache", worker, EVENTS, report)
        self._hot = Job("Measuring the cache", worker, ORDINARY, report)
        self._all = Job("Measuring the cache", worker, ORDINARY, report)
        self._folders = {folder: f"{home.store.home}/cache/{folder.path}" for folder in reversed(names.FOLDERS)}
        self._areas: tuple[str, ...] = ()
        self._lock = threading.Lock()
        self._changed: set[str] = set()
        self._must_rescan = True
        self._is_scheduled = False
        self._muted_by: set[str] = set()
        self._events = 0
        self._free_when: dict[Job, object] = {}

    def tick(self, settings: Settings) -> None:
        if settings.manage != self._areas:
            self._areas, self._must_rescan = settings.manage, True
        self._events = 0
        if self._listing.is_rested(4):
            self._muted_by.discard("flood")
        self._watch()
        if self._must_rescan and self._listing.is_rested(20 if self._watcher.failure else 0):
            self._catch_up()
        if not self.has_listed:
            return
        # Writes inside an entry give no event. But while free space stands still, nothing can have grown.
        space = space_at(self._folders[names.TERMINAL])
        strict = settings.max_size != float("inf")
        if self._all.is_rested(*_ALL_REST[strict]) and self._free_when.get(self._all) != space:
            self._free_when = {self._all: space, self._hot: space}
            self._all.start(functools.partial(self._overview.refresh, with_reasons=False))
        elif self._hot.is_rested(*_HOT_REST[strict]) and self._free_when.get(self._hot) != space:
            self._free_when[self._hot] = space
            self._hot.start(functools.partial(self._store.inventory.remeasure, self._areas, everything=False))

    def refresh_for_status(self) -> bool:
        """Somebody is looking, so measure again. True while newer figures are on their way."""
        if self._all.is_rested(10):

            def work() -> None:
                self._overview.refresh()
                self._after_measuring()

            self._all.start(work)
        return self._all.is_running

    def mute(self) -> None:
        """Called on the worker, which is about to remove a great many entries and reports them itself."""
        self._loop.call_soon_threadsafe(self._set_muted, "sweep", True)
        self._worker.afterwards(functools.partial(self._set_muted, "sweep", False))

    def health(self) -> dict[str, Any]:
        failure = self._watcher.failure
        return {"mode": "scan" if failure else "inotify", "healthy": not failure, "error": failure or None} | dict(
            self._watcher.recoveries
        )

    def stop(self) -> None:
        self._areas = ()
        self._watch()

    def _set_muted(self, cause: str, muted: bool) -> None:
        (self._muted_by.add if muted else self._muted_by.discard)(cause)
        self._watch()
        if not muted:
            self._catch_up()

    def _watch(self) -> None:
        for folder, path in self._folders.items():
            area_is_watched = self._watcher.is_watching(f"{self._store.home}/cache/{folder.area}")
            if folder.area not in self._areas or self._muted_by or (folder.is_results and not area_is_watched):
                self._watcher.release(path)
            elif self._watcher.ensure(path, functools.partial(self._on_change, folder)):
                self._must_rescan = True

    def _on_change(self, folder: Folder, child: str | None) -> None:
        with self._lock:
            self._events += 1
            if self._events == _FLOOD and not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._set_muted, "flood", True)
            if child is None or child == names.RESULTS:
                self._must_rescan = True
            else:
                self._changed.add(folder.prefix + names.stem_of(child))
            if self._is_scheduled:
                return
            self._is_scheduled = True
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._loop.call_later, _GATHER, self._catch_up)

    def _catch_up(self) -> None:
        if self._listing.is_running:
            return
        if self._must_rescan:
            self._watch()
        with self._lock:
            changed, rescan = self._changed, self._must_rescan
            self._changed, self._must_rescan, self._is_scheduled = set(), False, False
        inventory, areas = self._store.inventory, self._areas

        def work() -> bool:
            if rescan:
                inventory.rescan(areas, measure=inventory.is_loaded)
            inventory.update(areas, changed | inventory.awaited.keys())
            return True

        def then(succeeded: bool | None) -> None:
            self.has_listed = True
            if not succeeded:
                self._must_rescan, self._is_scheduled = True, False  # at the next tick
            elif self._is_scheduled or inventory.awaited:
                self._loop.call_later(_GATHER, self._catch_up)

        self._listing.start(work, then)
