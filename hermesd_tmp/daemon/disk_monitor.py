"""Watches free space on one file system: polls it, calls for relief, and warns."""

import asyncio
import collections
import contextlib
import time
from collections.abc import Callable

from hermesd_tmp.daemon.jobs import Job
from hermesd_tmp.daemon.worker import EVENTS, RELIEF, Worker
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.report.alerts import Alert, diagnose
from hermesd_tmp.rules import space as rules
from hermesd_tmp.rules.space import Amount, Episode, Space
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.units import MINUTE, format_size
from hermesd_tmp.service.homes import Home

_REMIND = 15 * MINUTE
_SAMPLE_GAP = 0.5
_FORECAST_LINGERS = 30.0
_GROWTH_SPAN = 0.1


class DiskMonitor:
    def __init__(self, home: Home, path: str, worker: Worker, relieve: Callable[[], Amount] | None) -> None:
        """Without `relieve`, the location is the user's, and is only warned about."""
        self._store, self._alerts, self._path, self._relieve = home.store, home.overview.alerts, path, relieve
        self._loop = asyncio.get_running_loop()
        self._relief = Job("Freeing space", worker, RELIEF, home.store.report)
        self._diagnosis = Job("Finding what fills the disk", worker, EVENTS, home.store.report)
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=400)
        self._episode = Episode()
        self._rate = 0.0
        self._forecast_until = 0.0
        self._announced = ""  # low, filling or nothing
        self._announced_at = 0.0
        self._worst: Space | None = None  # what started the episode
        self._freed = Amount(0, 0)
        self._after_relief: Space | None = None
        self._timer = self._loop.call_soon(self.poll)

    def stop(self) -> None:
        self._timer.cancel()
        self._alerts.pop(self._path, None)

    def poll(self) -> None:
        self._timer.cancel()
        delay = rules.MAX_POLL
        try:
            with contextlib.suppress(OSError):
                delay = self._look()
        finally:
            self._timer = self._loop.call_later(delay, self.poll)

    def update_alert(self) -> None:
        """On the worker, once sizes have been measured again."""
        if self._path in self._alerts:
            space = space_at(self._path)
            mark = rules.marks(space, self._store.live.current().settings.min_free)
            alert = diagnose(self._store, self._path, space, mark, self._rate, self._freed, self._episode.low)
            if self._path in self._alerts:
                self._alerts[self._path] = alert

    def _look(self) -> float:
        now, space = time.monotonic(), space_at(self._path)
        current = self._store.live.current()
        mark = rules.marks(space, current.settings.min_free)
        self._episode = rules.advance(self._episode, space, mark, now)
        delay = min(rules.poll_delay(space, mark), self._follow_trend(now, space, mark))
        if rules.is_short(space, mark):
            if self._announced != "low":
                self._worst = self._worst or space
            if not current.problem:
                self._call_for_relief(space)
        state = "low" if self._episode.low else "filling" if now < self._forecast_until else ""
        if self._announced == "low" and state == "filling":
            state, self._forecast_until = "", 0.0  # that forecast was about the episode that has just ended
        if state != self._announced or (state and now - self._announced_at >= _REMIND):
            if state:
                self._warn(state, self._worst or space, mark)
            elif not self._diagnosis.is_running:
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
        relieve, before = self._relieve, self._after_relief
        is_worse = before is None or space.free < before.free or space.free_inodes < before.free_inodes
        # While nothing changes there is little new to find, and looking costs a survey.
        if relieve is None or not (self._relief.is_rested(0) if is_worse else self._relief.is_rested(500, 2)):
            return

        def work() -> None:
            freed = relieve()
            self._freed = Amount(self._freed.bytes + freed.bytes, self._freed.inodes + freed.inodes)
            after = space_at(self._path)
            self._after_relief = None if any(freed) else after

        self._relief.start(work)

    def _warn(self, state: str, space: Space, mark: Amount) -> None:
        if self._diagnosis.is_running:
            return
        store = self._store
        self._announced, self._announced_at = state, time.monotonic()

        def work() -> Alert:  # it is queued behind relief
            areas = store.settings().manage
            store.inventory.remeasure(areas, everything=True)
            for _ in range(10):
                time.sleep(_GROWTH_SPAN / 10)
                store.host.run_urgent_work()
            store.inventory.remeasure(areas, everything=False)
            return diagnose(store, self._path, space, mark, self._rate, self._freed, state == "low")

        def then(alert: Alert | None) -> None:
            if alert is None:
                return
            self._alerts[self._path], self._worst = alert, None
            culprits = alert["growing"] or alert["largest"] if alert["cause"] == "cache" else alert["writers"]
            culprit = culprits[0] if culprits else {}
            fields = {key: alert[key] for key in ("path", "cause", "free_bytes", "growth", "seconds_to_full")}
            fields |= {"entry": culprit.get("name"), "writer_pid": culprit.get("pid")}
            store.report(f"space.{state}", alert["message"], writer_command=culprit.get("command"), **fields)
            store.publish("space.low", **alert)

        self._diagnosis.start(work, then)

    def _all_clear(self, space: Space) -> None:
        self._announced, self._worst, self._after_relief, self._freed = "", None, None, Amount(0, 0)
        self._alerts.pop(self._path, None)
        message = f"The disk under {shown(self._path)} has room again: {format_size(space.free)} free"
        self._store.report("space.ok", message, path=shown(self._path), free_bytes=space.free)
        self._store.publish("space.ok", path=escape(self._path), free_bytes=space.free)
