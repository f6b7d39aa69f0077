"""The long view of one disk: it keeps the record, and warns days ahead of a slow fill. It belongs to the loop."""

import asyncio
import math
from collections.abc import Callable

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.daemon.tasks import Task
from hermesd_tmp.daemon.threads import run_in_pool
from hermesd_tmp.daemon.worker import LISTING, Worker
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.space import Space
from hermesd_tmp.notify import wording
from hermesd_tmp.notify.announcer import Post
from hermesd_tmp.notify.episodes import State
from hermesd_tmp.protocol import plain
from hermesd_tmp.quantities import DAY, HOUR, MINUTE
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.report.diagnosis import Situation, diagnose
from hermesd_tmp.state.measurements import Reading
from hermesd_tmp.usage.forecast import HORIZON, has_moved, slow_rate
from hermesd_tmp.usage.record import BUDGET, LONGEST, Record

_EVERY = 55 * MINUTE  # a little under the usual time between sweeps
_QUICK = 0.25  # seconds of CPU time, in which a small home is measured without a process of its own
_SHARE = 0.002  # of the time, for measurements that a fall calls for
_FORECASTS = "forecasts"  # in the ledger, by disk: when the present one was told, and when it last held


class Outlook:
    def __init__(self, worker: Worker, top: Home, post: Post, on_measured: Callable[[], None]) -> None:
        self._top, self._post, self._on_measured, self._clock = top, post, on_measured, top.runtime.clock
        self._task = Task("Measuring what grows", worker, LISTING, top.emit)
        self._is_walking = False
        self._noted_at, self._rest = -math.inf, 0.0
        self._measured: tuple[float, Space] | None = None
        self._alert: Alert | None = None

    def alert(self, space: Space) -> Alert | None:
        """From any thread. It ends as soon as space has been freed."""
        alert = self._alert
        return alert if alert and space.free <= alert.growth * (HORIZON + DAY) else None

    def observe(self, disk: Disk, space: Space, is_low: bool) -> None:
        """At each reading of the disk."""
        if self._task.is_running:
            return
        now = self._clock()
        if not self._is_walking and self._is_due(disk, space, now):
            is_start, self._measured, self._rest = self._measured is None, (now, space), MINUTE
            self._task.start(lambda: _measure(Record(disk), is_start, now), self._walk)
        elif abs(now - self._noted_at) >= _EVERY:
            self._noted_at = now
            self._task.start(lambda: self._forecast(disk, space, is_low), lambda news: self._tell(disk, news))

    def _is_due(self, disk: Disk, space: Space, now: float) -> bool:
        if self._measured is None:
            return True
        then, before = self._measured
        return abs(now - then) >= (self._rest if has_moved(before, space, disk.mark(space)) else DAY)

    def _walk(self, work: Callable[[], Reading] | None) -> None:
        def done(future: "asyncio.Future[Reading]") -> None:
            self._is_walking = False
            self._task.failures.note(future.exception())
            if not future.exception():
                self._rest = max(MINUTE, min(self._clock() - started, BUDGET) / _SHARE)
                self._on_measured()

        if work:
            self._is_walking, started = True, self._clock()
            run_in_pool(work, LONGEST + MINUTE).add_done_callback(done)

    def _forecast(self, disk: Disk, space: Space, is_low: bool) -> Alert | None:
        """On the worker. Returns it if it is news: one is told again only after a day without any."""
        record, ledger, mark = Record(disk), self._top.store.ledger, disk.mark(space)
        now = record.note(space).time
        rate, is_soon = slow_rate([(each.time, each.free) for each in record.readings()])
        if not (is_soon and mark.bytes) or is_low:
            self._alert = None
            return None
        known = ledger.get(_FORECASTS) or {}
        told, held = known.get(record.name, (0, 0))
        is_news = abs(now - held) > DAY + HOUR
        told = now if is_news else told
        self._alert = diagnose(disk, Situation(space, mark, False, rate, since=told, is_slow=True, is_news=is_news))
        ledger.put(_FORECASTS, known | {record.name: (told, now)})
        if is_news:
            ledger.flush()
        return self._alert if is_news else None

    def _tell(self, disk: Disk, alert: Alert | None) -> None:
        if alert is None:
            return
        homes = disk.first_to_hear(disk.paths, alert.path)
        self._post(self, homes, wording.of_disk(alert, {State.GROWING}))
        for number, home in enumerate(homes):
            home.emit(Topic.SPACE_FILLING, "" if number else alert.message, **plain(alert))  # logged once


def _measure(record: Record, is_start: bool, now: float) -> Callable[[], Reading] | None:
    """On the worker. Returns what is left to do, unless the daemon has only been restarted."""
    is_recent = is_start and any(now - each.time < HOUR for each in record.measured()[-1:])
    return None if record.measure_within(_QUICK) or is_recent else record.in_the_background()
