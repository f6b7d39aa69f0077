"""When one home is swept and measured. All of it belongs to the loop; any thread may ask for `upkeep`."""

import asyncio
import os
from collections.abc import Callable

from hermesd_tmp.cache.home import Home
from hermesd_tmp.daemon.measuring import Measuring
from hermesd_tmp.daemon.observer import Condition
from hermesd_tmp.daemon.outbox import Outbox
from hermesd_tmp.daemon.tasks import Task
from hermesd_tmp.daemon.threads import on_loop
from hermesd_tmp.daemon.watcher import Watcher
from hermesd_tmp.daemon.worker import ORDINARY, Worker
from hermesd_tmp.events import Problem
from hermesd_tmp.notify.announcer import HomeAnnouncer
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.sweep import sweep
from hermesd_tmp.report import status, stuck
from hermesd_tmp.report.alerts import Alert

_WHILE_LEFT_ALONE = 1.0  # between ticks


class Schedule:
    def __init__(self, home: Home, condition: Condition, worker: Worker, watcher: Watcher, outbox: Outbox) -> None:
        self.announcer = HomeAnnouncer(home, outbox.post, outbox.memory.recall(f"config {home.path}"))
        self.measuring = Measuring(home, worker, watcher)
        self.condition, self.worker = condition, worker
        self._home, self._loop = home, asyncio.get_running_loop()
        self._sweep = Task("The sweep", worker, ORDINARY, home.emit)
        self._swept_at: float | None = None

    def tick(self, condition: Condition) -> float:
        """Do what is due. Returns the seconds until the next sweep."""
        self.condition, now = condition, self._home.runtime.clock()
        if self._swept_at is not None and self._swept_at > now:
            self._swept_at = now  # the clock was set back
        due, is_free = self._next_sweep(), not (condition.is_left_alone or self._sweep.is_running)
        if due is not None and due <= now and self.measuring.has_listed and is_free:
            self._swept_at = now
            self._sweep.start(self._sweep_now, self._after_sweep)
        self.measuring.tick(condition)
        self.announcer.tick(condition.current.problem)
        if condition.is_left_alone:
            return _WHILE_LEFT_ALONE
        return condition.current.settings.interval if due is None or due <= now else due - now

    def upkeep(self, alerts: list[Alert], others: list[Problem], after_measuring: Callable[[], None]) -> status.Upkeep:
        """Somebody is looking, so it is measured again."""
        health = self.measuring.health()
        problems = [
            health["error"] and Problem("inotify", f"inotify is not available ({health['error']})", "scanning instead"),
            self._sweep.failures.last and Problem("sweep", self._sweep.failures.last),
            self.measuring.over_budget,
            *others,
        ]
        refreshing = self.measuring.will_refresh
        on_loop(self._loop, self.measuring.refresh, after_measuring)
        found = [problem for problem in problems if problem]
        return status.Upkeep({"pid": os.getpid()}, self._next_sweep(), health, refreshing, alerts, found)

    def _next_sweep(self) -> float | None:
        if (current := self.condition.current).problem:
            return None
        return self._home.runtime.clock() - 1 if self._swept_at is None else self._swept_at + current.settings.interval

    def _sweep_now(self) -> bool:
        if not os.path.isdir(os.path.dirname(self._home.caches.default.path)):
            return True
        result = sweep(self._home, Actor.TIMER, Scope())
        status.measure_trash(self._home)
        if self._home.inventory.summary.measured_at:  # else the first measurement does it
            stuck.review(self._home)
        return result.complete

    def _after_sweep(self, is_complete: bool | None) -> None:
        if is_complete is False:
            self._swept_at = None
