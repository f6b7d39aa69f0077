"""Looks after one home: its settings, its sweeps, its budget and its gauges."""

import contextlib
import os
from typing import Any

from hermesd_tmp.cleanup.relief import Relief
from hermesd_tmp.cleanup.sweep import Order, sweep
from hermesd_tmp.daemon.disk_monitor import DiskMonitor
from hermesd_tmp.daemon.jobs import Job
from hermesd_tmp.daemon.measuring import Measuring
from hermesd_tmp.daemon.watcher import Watcher
from hermesd_tmp.daemon.worker import ORDINARY, Worker
from hermesd_tmp.errors import Error
from hermesd_tmp.linux.disk import device_at
from hermesd_tmp.rules.text import shown
from hermesd_tmp.rules.units import format_duration, format_size
from hermesd_tmp.service import locations as locate
from hermesd_tmp.service.homes import Home, Homes
from hermesd_tmp.settings.live import Current
from hermesd_tmp.settings.resolve import make_private


class Schedule:
    def __init__(self, homes: Homes, home: Home, worker: Worker, watcher: Watcher) -> None:
        self.home = home
        self.measuring = Measuring(home, worker, watcher, self._update_alerts)
        self._homes, self._store, self._worker = homes, home.store, worker
        self._cache = f"{home.store.home}/cache/terminal"
        self._relief = Relief(home.store, home.overview.trash)
        self._sweep = Job("The sweep", worker, ORDINARY, home.store.report)
        self._budget = Job("Keeping to max_size", worker, ORDINARY, home.store.report)
        self._monitors = {self._cache: DiskMonitor(home, self._cache, worker, self._relief.for_pressure)}
        self._current: Current | None = None
        self._chosen: object = None
        self._had_cache = False
        self._swept_at: float | None = None
        self._size_over_budget = 0
        home.schedule = self._status

    def tick(self, reload: bool = False) -> float:
        """Do what is due. Returns the seconds until the next sweep."""
        store = self._store
        current = store.live.current(force=reload)
        if current is not self._current:
            self._adopt(current)
        self._keep_up()
        now = store.host.clock()
        if self._swept_at is not None and self._swept_at > now:
            self._swept_at = now  # the clock was set back
        due = self._next_sweep()
        if due is not None and due <= now and self.measuring.has_listed and not self._sweep.is_running:
            self._swept_at = now
            self._sweep.start(self._sweep_now)
        self.measuring.tick(current.settings)
        if store.chosen is not self._chosen:
            self._watch_chosen()
        self._keep_to_budget(current)
        return current.settings.interval if due is None or due <= now else due - now

    @property
    def is_paused(self) -> bool:
        return bool(self._current and self._current.problem)

    def stop(self) -> None:
        self.measuring.stop()
        for monitor in self._monitors.values():
            monitor.stop()

    def _next_sweep(self) -> float | None:
        current = self._current or self._store.live.current()
        if current.problem:
            return None
        return self._store.host.clock() - 1 if self._swept_at is None else self._swept_at + current.settings.interval

    def _sweep_now(self) -> None:
        locate.record_locations(self._homes)
        if os.path.isdir(f"{self._store.home}/cache"):
            if not sweep(self._store, Order("timer"))["complete"]:
                self._swept_at = None
            self.home.overview.measure_trash()

    def _adopt(self, current: Current) -> None:
        store, previous, self._current = self._store, self._current, current
        settings = current.settings
        if current.problem:
            store.report("config.bad", locate.config_warnings(current)[0])
        elif previous and (previous.problem or previous.settings != settings):
            ages = f"max_age {format_duration(settings.max_age)}, interval {format_duration(settings.interval)}"
            store.report("config.loaded", f"New settings apply to {shown(store.home)}: {ages}")
        if previous and previous.settings.temp_dir != settings.temp_dir:
            store.chosen = {}
        if os.path.isdir(store.home) and (self.home is self._homes.find(None) or settings.temp_dir):
            with contextlib.suppress(Error):
                found = locate.locate(self._homes, store, None)
                for warning in (found.warnings + locate.too_long(found.path))[bool(current.problem) :]:
                    store.report("location.warning", warning)
        store.live.remember()
        for monitor in self._monitors.values():
            monitor.poll()

    def _keep_up(self) -> None:
        """Bring back what has been deleted under us, unless the whole home has."""
        store = self._store
        if os.access(self._cache, os.F_OK, follow_symlinks=False):
            self._had_cache = True
        elif not os.path.isdir(store.home):
            return
        elif self._had_cache:  # running programs have it as their TMPDIR
            with contextlib.suppress(OSError):
                make_private(store.home, "cache/terminal")
        store.pins.keep_up()
        store.ledger.keep_up()

    def _watch_chosen(self) -> None:
        """One gauge for each other file system that temp files have been sent to."""
        self._chosen = self._store.chosen
        with contextlib.suppress(OSError):
            paths = {device_at(path): path for path in (*self._store.chosen, self._cache)}.values()
            monitors = {
                path: self._monitors.get(path) or DiskMonitor(self.home, path, self._worker, None) for path in paths
            }
            for path in self._monitors.keys() - monitors.keys():
                self._monitors[path].stop()
            self._monitors = monitors

    def _keep_to_budget(self, current: Current) -> None:
        overview, limit = self.home.overview, current.settings.max_size
        if limit == float("inf") or (size := overview.bytes_with_trash) <= limit:
            overview.notes.pop("budget", None)
            return
        rest = (500, 5) if size == self._size_over_budget else (20, 0.5)
        if current.problem or not self._budget.is_rested(*rest):
            return

        def work() -> None:
            overview.refresh(with_reasons=False)  # nothing is evicted on old figures
            still_over = self._relief.for_budget()
            overview.measure_trash()
            self._size_over_budget = overview.bytes_with_trash
            if still_over:
                message = (
                    f"The cache holds {format_size(self._size_over_budget)}, over max_size ({format_size(limit)}), "
                    "and nothing more is safe to remove; see hermesd-tmp ls"
                )
                if "budget" not in overview.notes:
                    self._store.report("budget.exceeded", message, bytes=self._size_over_budget)
                overview.notes["budget"] = message

        self._budget.start(work)

    def _update_alerts(self) -> None:
        for monitor in self._monitors.values():
            monitor.update_alert()

    def _status(self) -> dict[str, Any]:
        health = self.measuring.health()
        notes = self.home.overview.notes
        for subject, note in (
            ("watcher", health["error"] and f"inotify is not available ({health['error']}); scanning instead"),
            ("sweep", self._sweep.failure),
        ):
            if note:
                notes[subject] = note
            else:
                notes.pop(subject, None)
        return {
            "daemon": {"pid": os.getpid()},
            "next_sweep": self._next_sweep(),
            "watcher": health,
            "refreshing": self.measuring.refresh_for_status(),
        }
