"""Looks after one home: its settings, its sweeps and its measuring."""

import contextlib
import os
from collections.abc import Callable

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cleanup.relief import Relief
from hermesd_tmp.cleanup.run import Actor
from hermesd_tmp.cleanup.sweep import sweep
from hermesd_tmp.daemon.jobs import Job
from hermesd_tmp.daemon.measuring import Measuring
from hermesd_tmp.daemon.watcher import Watcher
from hermesd_tmp.daemon.worker import ORDINARY, Worker
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.report import status
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.rules.problems import Problem
from hermesd_tmp.rules.text import shown
from hermesd_tmp.rules.units import format_duration
from hermesd_tmp.service import locations
from hermesd_tmp.settings.live import Current
from hermesd_tmp.settings.resolve import make_private
from hermesd_tmp.survey.scan import Scope


class Schedule:
    def __init__(self, homes: Homes, home: Home, worker: Worker, watcher: Watcher, relief: Relief) -> None:
        self.measuring = Measuring(home, worker, watcher, relief)
        self._homes, self._home = homes, home
        self._sweep = Job("The sweep", worker, ORDINARY, home.runtime.emit)
        self._current: Current | None = None
        self._had_cache = False
        self._swept_at: float | None = None

    def tick(self) -> float:
        """Do what is due. Returns the seconds until the next sweep."""
        current = self._home.live.current()
        if current is not self._current:
            self._adopt(current)
        self._repair()
        now = self._home.runtime.clock()
        if self._swept_at is not None and self._swept_at > now:
            self._swept_at = now  # the clock was set back
        due = self._next_sweep()
        if due is not None and due <= now and self.measuring.has_listed and not self._sweep.is_running:
            self._swept_at = now
            self._sweep.start(self._sweep_now, self._after_sweep)
        self.measuring.tick(current.settings)
        return current.settings.interval if due is None or due <= now else due - now

    @property
    def is_paused(self) -> bool:
        return bool(self._current and self._current.problem)

    def upkeep(self, alerts: list[Alert], after_measuring: Callable[[], None]) -> status.Upkeep:
        health = self.measuring.health()
        problems = [
            health["error"] and Problem("inotify", f"inotify is not available ({health['error']})", "scanning instead"),
            self._sweep.failure and Problem("sweep", self._sweep.failure),
            self.measuring.over_budget,
        ]
        refreshing = self.measuring.refresh(after_measuring)
        found = [problem for problem in problems if problem]
        return status.Upkeep({"pid": os.getpid()}, self._next_sweep(), health, refreshing, alerts, found)

    def _next_sweep(self) -> float | None:
        if self._current is None or self._current.problem:
            return None
        interval = self._current.settings.interval
        return self._home.runtime.clock() - 1 if self._swept_at is None else self._swept_at + interval

    def _sweep_now(self) -> bool:
        if not os.path.isdir(os.path.dirname(self._home.cache.path)):
            return True
        result = sweep(self._home, Actor.TIMER, Scope())
        status.measure_trash(self._home)
        return result.complete

    def _after_sweep(self, is_complete: bool | None) -> None:
        if is_complete is False:
            self._swept_at = None

    def _adopt(self, current: Current) -> None:
        home, previous, self._current = self._home, self._current, current
        settings = current.settings
        if current.problem:
            home.emit(Topic.CONFIG_BAD, locations.config_warnings(current)[0])
        elif previous and (previous.problem or previous.settings != settings):
            ages = f"max_age {format_duration(settings.max_age)}, interval {format_duration(settings.interval)}"
            home.emit(Topic.CONFIG_LOADED, f"New settings apply to {shown(home.path)}: {ages}")
        if previous and previous.settings.temp_dir != settings.temp_dir:
            home.chosen = ()
        if os.path.isdir(home.path) and (home is self._homes.find() or settings.temp_dir):
            with contextlib.suppress(Error):
                found = locations.locate(self._homes, home, None)
                for warning in (found.warnings + locations.too_long(found.path))[bool(current.problem) :]:
                    home.emit(Topic.LOCATION_WARNING, warning)
        home.live.remember()

    def _repair(self) -> None:
        """Bring back what has been deleted under us, unless the whole home has."""
        home = self._home
        if os.access(home.cache.path, os.F_OK, follow_symlinks=False):
            self._had_cache = True
        elif not os.path.isdir(home.path):
            return
        elif self._had_cache:  # running programs have it as their TMPDIR
            with contextlib.suppress(OSError):
                make_private(home.path, home.cache.path)
        home.pins.keep_up()
        home.ledger.keep_up()
