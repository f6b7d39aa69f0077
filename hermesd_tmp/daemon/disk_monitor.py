"""Watches free space on one file system, for all the homes on it: polls it, calls for relief, and warns."""

import asyncio
import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cleanup.relief import Relief
from hermesd_tmp.daemon.aside import run_aside
from hermesd_tmp.daemon.jobs import Job
from hermesd_tmp.daemon.worker import EVENTS, RELIEF, Worker
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.protocol import plain
from hermesd_tmp.report.alerts import Alert, diagnose, measure_growth
from hermesd_tmp.rules import space as rules
from hermesd_tmp.rules.relief import Outcome, total
from hermesd_tmp.rules.space import Amount, Episode, Space
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.units import MINUTE, format_size

_REMIND = 15 * MINUTE
_SAMPLE_GAP = 0.5
_FORECAST_LINGERS = 30.0
_IN_VAIN = (0.002, 2.0)  # the share of the time, and the shortest rest, for relief that has found nothing


class DiskMonitor:
    def __init__(self, disk: Disk, worker: Worker, emit: Callable[..., None]) -> None:
        self.alerts: dict[Home, Alert] = {}  # replaced, never changed
        self._relief, self._loop = Relief(), asyncio.get_running_loop()
        self._relieving = Job("Freeing space", worker, RELIEF, emit)
        self._diagnosis = Job("Finding what fills the disk", worker, EVENTS, emit)
        self._disk = disk
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=400)
        self._episode = Episode()
        self._rate = self._forecast_until = self._announced_at = 0.0
        self._announced: Topic | None = None
        self._worst: Space | None = None  # what started the episode
        self._outcome = Outcome()  # of the episode so far
        self._after_relief: Space | None = None
        self._space = Space(0, 0, 0, 0)
        self._is_stopped = False
        self._timer = self._loop.call_soon(self._poll)

    def watch(self, disk: Disk) -> None:
        before, self._disk = self._disk, disk
        if disk.min_free != before.min_free:
            self._poll()

    def stop(self) -> None:
        self._is_stopped = True
        self._timer.cancel()

    def update_alert(self) -> None:
        """Once sizes have been measured again."""
        if self._announced and not self._diagnosis.is_running:
            self._diagnose(self._space, self.alerts.keys() & self._disk.paths.keys(), None)

    def _poll(self) -> None:
        disk = self._disk

        def read() -> Space:
            next(iter(disk.paths)).reach.check(disk.path)
            return space_at(disk.path)

        if disk.is_prompt:
            self._after_poll(lambda: space_at(disk.path))
        else:
            run_aside(read).add_done_callback(lambda future: self._after_poll(future.result))

    def _after_poll(self, reading: Callable[[], Space]) -> None:
        self._timer.cancel()
        delay = rules.MAX_POLL
        try:
            with contextlib.suppress(OSError, Error):
                self._space = reading()
                delay = delay if self._is_stopped else self._observe(self._space)
        finally:
            if not self._is_stopped:
                self._timer = self._loop.call_later(delay, self._poll)

    def _mark(self, space: Space) -> Amount:
        return max(rules.marks(space, min_free) for min_free in self._disk.min_free.values())

    def _observe(self, space: Space) -> float:
        now, mark = time.monotonic(), self._mark(space)
        self._episode = rules.advance(self._episode, space, mark, now)
        delay = min(rules.poll_delay(space, mark), self._follow_trend(now, space, mark))
        if rules.is_short(space, mark):
            if self._announced is not Topic.SPACE_LOW:
                self._worst = self._worst or space
            self._call_for_relief(space)
        state = Topic.SPACE_LOW if self._episode.low else Topic.SPACE_FILLING if now < self._forecast_until else None
        if self._announced is Topic.SPACE_LOW and state is Topic.SPACE_FILLING:
            state, self._forecast_until = None, 0.0  # that forecast was about the episode that has just ended
        worst = self._worst or space
        marks = {home: rules.marks(worst, min_free) for home, min_free in self._disk.min_free.items()}
        concerned = {h for h, m in marks.items() if (rules.is_short(worst, m) if self._episode.low else m.bytes)}
        is_due = state is not self._announced or now - self._announced_at >= _REMIND or concerned - self.alerts.keys()
        if self._diagnosis.is_running:
            return min(delay, 1.0)
        if state and is_due and not (self._diagnosis.failure and now - self._announced_at < MINUTE):
            self._announced, self._announced_at = state, now
            self._diagnose(worst, concerned | (self.alerts.keys() & marks.keys()), state)
        elif self._announced and not state:
            self._all_clear(space)
        return min(delay, 1.0) if state else delay

    def _follow_trend(self, now: float, space: Space, mark: Amount) -> float:
        """Returns the longest delay that still lets a trend be seen."""
        samples = self._samples
        if not samples or now - samples[-1][0] >= _SAMPLE_GAP:
            samples.append((now, space.free))
            self._rate = rules.fill_rate(samples)
            if mark.bytes and self._rate * rules.FORECAST > space.free:
                self._forecast_until = now + _FORECAST_LINGERS
        if len(samples) < 2:
            return rules.MAX_POLL
        (then, before), (last, free) = samples[-2], samples[-1]
        return 1.0 if (before - free) / (last - then) * rules.FORECAST > free else rules.MAX_POLL

    def _call_for_relief(self, space: Space) -> None:
        disk, before = self._disk, self._after_relief
        is_worse = before is None or space.free < before.free or space.free_inodes < before.free_inodes
        # While nothing changes there is little new to find, and looking costs a survey.
        if not disk.roots or self._relieving.is_running or not (is_worse or self._relieving.is_rested(*_IN_VAIN)):
            return

        def then(outcome: tuple[Outcome, Space] | None) -> None:
            (freed, shared), after = outcome or (Outcome(), space)
            self._outcome = Outcome(total([self._outcome.freed, freed]), shared)
            self._after_relief = None if any(freed) else after

        self._relieving.start(lambda: (self._relief.for_pressure(disk.path, disk.roots), space_at(disk.path)), then)

    def _diagnose(self, space: Space, homes: Collection[Home], news: Topic | None) -> None:
        disk, mark, is_low = self._disk, self._mark(space), self._episode.low

        def work() -> Alert:  # it is queued behind relief
            if news:
                measure_growth(disk)
            return diagnose(disk, space, mark, self._rate, self._outcome, is_low)

        def then(alert: Alert | None) -> None:
            if alert is None:
                return
            self.alerts = {home: dataclasses.replace(alert, path=escape(disk.paths[home])) for home in homes}
            self._worst = None
            culprits = alert.growing or alert.largest if alert.cause == "cache" else alert.writers
            who = [{"name": c.name, "writer_pid": c.pid, "writer_command": c.command} for c in culprits[:1]] or [{}]
            for number, (home, each) in enumerate(self.alerts.items() if news else ()):
                assert news
                home.emit(news, "" if number else alert.message, **plain(each), **who[0])  # logged once

        self._diagnosis.start(work, then)

    def _all_clear(self, space: Space) -> None:
        alerts, self.alerts = self.alerts, {}
        self._announced, self._worst, self._after_relief, self._outcome = None, None, None, Outcome()
        for number, (home, alert) in enumerate(alerts.items()):
            message = f"The disk under {shown(self._disk.path)} has room again: {format_size(space.free)} free"
            home.emit(Topic.SPACE_OK, "" if number else message, path=alert.path, free_bytes=space.free)
