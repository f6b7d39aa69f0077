"""Watches free space on one disk, for all the homes on it: calls for relief, and warns.

It reads the disk at each tick, and whenever the guard has seen free space change.
"""

import asyncio
import collections
import threading
import time
from collections.abc import Callable, Collection

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import floors, is_short, is_worse, marks, worse_of
from hermesd_tmp.daemon.outbox import Outbox
from hermesd_tmp.daemon.outlook import Outlook
from hermesd_tmp.daemon.tasks import Task
from hermesd_tmp.daemon.threads import on_loop, run_in_pool
from hermesd_tmp.daemon.worker import EVENTS, RELIEF, Worker
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.linux.space import Amount, Space, space_at
from hermesd_tmp.notify.announcer import DiskAnnouncer
from hermesd_tmp.notify.episodes import State, is_forecast_news
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.relief import AtFloor, Relief
from hermesd_tmp.pressure.relief_rules import Outcome
from hermesd_tmp.protocol import plain
from hermesd_tmp.quantities import MIB, MINUTE, format_size
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.report.diagnosis import Situation, diagnose, measure_growth
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.state.ledger import Incident, Ledger
from hermesd_tmp.text import escape, shown
from hermesd_tmp.usage.fall import Fall, History
from hermesd_tmp.usage.forecast import FORECAST, Episode, advance, fill_rate

_REMIND = 15 * MINUTE
_SAMPLE_GAP = 0.5
_FORECAST_LINGERS = 30.0
_RATES_HOLD = 10.0  # in an alert, unless the disk goes on falling
_JUMP = 10 * MINUTE  # of the wall clock, as after a suspend; the samples before it give no rate
_LATEST, _UNWATCHED = 100, "the daemon stopped watching"
_LULL = 1.5  # a fall may stand still for this long, and still be the same one
_REDIAGNOSE = 0.05  # the share of the time that keeping an alert current may take
_GATHER = 0.01  # nudges, for this long
_SOON, _LATER = 1.0, 15.0  # between readings; a tick comes before the second
_IN_VAIN = 0.002  # the share of the time that relief may take while it finds nothing
_SHORTEST_REST, _LONGEST_REST = 2.0, 5 * MINUTE  # each such round doubles it


def end_spells(ledger: Ledger) -> None:
    """Those that a daemon which was killed has left open."""
    for each in ledger.incidents(_LATEST):
        if each.kind == "low" and not each.end:
            ledger.note(each._replace(end=_UNWATCHED))


class DiskMonitor:
    def __init__(self, disk: Disk, worker: Worker, pauses: Pauses, top: Home, outbox: Outbox) -> None:
        self._pauses, self._clock = pauses, top.runtime.clock
        self._announcer = DiskAnnouncer(outbox.post, self._clock, outbox.memory.recall(f"disk {disk.path}"))
        self._began = self._falling_since = self._diagnosed_at = 0.0
        self.alerts: dict[Home, Alert] = {}  # replaced, never changed
        self._relief, self._loop = Relief(), asyncio.get_running_loop()
        self._relieving = Task("Freeing space", worker, RELIEF, top.emit, self._clock)
        self._diagnosis = Task("Finding what fills the disk", worker, EVENTS, top.emit)
        self._outlook = Outlook(worker, top, outbox.post, self.update_alert)
        self._ledger = top.store.ledger
        self._spell: Incident | None = None
        self._disk, self._history = disk, History()
        self._fall: Fall | None = None  # that brought the disk to its worst
        self._requests: list[threading.Event] = []  # of the guard, for a round of relief
        self._floor: AtFloor | None = None  # from its last request, until the disk is clear of its floor
        self._rest = 0.0
        self._samples: collections.deque[tuple[float, int]] = collections.deque(maxlen=400)
        self._offset = 0.0  # of the wall clock
        self._episode = Episode(low=self._announcer.was_low)
        self._rate = self._forecast_until = self._announced_at = 0.0
        self._announced: Topic | None = None
        self._worst: Space | None = None  # what started the episode
        self._diagnosed_with: list[Paused] = []
        self._outcome = Outcome()  # of the episode so far
        self._after_relief: Space | None = None
        self.space = Space(0, 0, 0, 0)
        self._is_stopped = self._is_nudged = False
        self._timer = self._loop.call_soon(self._poll)

    def watch(self, disk: Disk) -> None:
        before, self._disk = self._disk, disk
        if disk.min_free != before.min_free:
            self._after_relief = None
        self._poll()

    def stop(self) -> None:
        self._is_stopped = True
        self._timer.cancel()
        self._end_spell(_UNWATCHED)

    def nudge(self) -> None:
        """From any thread."""
        if not self._is_nudged:
            self._is_nudged = True
            on_loop(self._loop, self._loop.call_later, _GATHER, self._poll)

    def relieve(self, floor: AtFloor | None) -> threading.Event:
        """From any thread. The event is set once a whole round has ended."""

        def ask() -> None:
            self._requests.append(done)
            self._floor = floor or self._floor
            self._poll()

        done = threading.Event()
        on_loop(self._loop, ask)
        return done

    def note(self, outcome: Outcome) -> None:
        """From any thread."""

        def add() -> None:
            self._outcome = self._outcome.then(outcome._replace(shared=self._outcome.shared))

        on_loop(self._loop, add)

    def alert_for(self, home: Home) -> Alert | None:
        """From any thread."""
        path, space = self._disk.paths.get(home), self.space
        if (alert := self.alerts.get(home)) is None:
            alert = self._outlook.alert(space) if path else None
        elif alert.advice and alert.cache_bytes - self._cache_bytes() > max(alert.advice.bytes / 2, MIB):
            alert = alert.once_cured()
        elif not self._rate and self._clock() > self._diagnosed_at + _RATES_HOLD:
            alert = alert.without_rates()
        return alert and alert.at(space, path and escape(path))

    def update_alert(self) -> None:
        """Once sizes have been measured again."""
        if self._announced and self._diagnosis.is_rested(_REDIAGNOSE):
            self._diagnose(self.space, self.alerts.keys() & self._disk.paths.keys(), None)

    def _cache_bytes(self) -> int:
        return sum(home.inventory.summary.within(roots).total.bytes for home, roots in self._disk.roots.items())

    def _poll(self) -> None:
        disk, self._is_nudged = self._disk, False

        def read() -> Space:
            next(iter(disk.paths)).reach.check(disk.path)
            return space_at(disk.path)

        if disk.is_prompt:
            self._after_poll(lambda: space_at(disk.path))
        else:
            run_in_pool(read).add_done_callback(lambda future: self._after_poll(future.result))

    def _after_poll(self, reading: Callable[[], Space]) -> None:
        self._timer.cancel()
        delay = _LATER
        try:
            self.space = reading()
            delay = delay if self._is_stopped else self._observe(self.space)
        except (OSError, Error):  # it has been unmounted, or does not answer
            pass
        finally:
            if not self._is_stopped:
                self._timer = self._loop.call_later(delay, self._poll)

    def _observe(self, space: Space) -> float:
        now, mark = time.monotonic(), self._disk.mark(space)
        self._episode = advance(self._episode, space, mark, now)
        delay = self._follow_trend(now, space, mark)
        self._history.add(file_time(), space, mark)
        if is_short(space, mark):
            if self._announced is not Topic.SPACE_LOW:
                self._worst = self._worst or space
            self._fall = self._history.fall(space, mark) or self._fall
        self._call_for_relief(space, mark)
        self._outlook.observe(self._disk, space, self._episode.low)
        state = Topic.SPACE_LOW if self._episode.low else Topic.SPACE_FILLING if now < self._forecast_until else None
        if self._announced is Topic.SPACE_LOW and state is Topic.SPACE_FILLING:
            state, self._forecast_until = None, 0.0  # that forecast was about the episode that has just ended
        worst = self._worst or space
        own_marks = {home: marks(worst, min_free) for home, min_free in self._disk.min_free.items()}
        concerned = {h for h, m in own_marks.items() if (is_short(worst, m) if self._episode.low else m.bytes)}
        is_due = state is not self._announced or now - self._announced_at >= _REMIND or concerned - self.alerts.keys()
        untold = self._announcer.due(self._states(space, mark, now), self._paused())
        if self._diagnosis.is_running:
            return _SOON
        if state and is_due and not (self._diagnosis.failures.last and now - self._announced_at < MINUTE):
            self._began = self._began if self._announced else self._clock()
            self._announced, self._announced_at = state, now
            self._diagnose(worst, concerned | (self.alerts.keys() & own_marks.keys()), state)
        elif untold and self.alerts and not self._diagnosis.failures.last:
            self._diagnose(space, self.alerts.keys() & own_marks.keys(), None, untold)
        elif not state and (self._announced or self._announcer.owes_all_clear):
            self._all_clear(space)
        elif self.alerts and self._paused() != self._diagnosed_with:
            self._diagnose(space, self.alerts.keys() & own_marks.keys(), None, set())
        is_changing = self._announcer.is_gathering or self._episode.calm_since or state is Topic.SPACE_FILLING
        return _SOON if is_changing else delay

    def _paused(self) -> list[Paused]:
        return self._pauses.on(self._disk.device)

    def _states(self, space: Space, mark: Amount, now: float) -> set[State]:
        is_falling = bool(self._falling_since) and not self._episode.low
        facts = {
            State.PAUSED: self._paused(),
            State.LOW: is_short(space, mark),
            State.EVICTED: self._outcome.evicted,
            State.TRIMMED: self._outcome.trimmed,
            State.FILLING: is_falling and is_forecast_news(space, mark, self._rate, now - self._falling_since),
        }
        return {state for state, fact in facts.items() if fact}

    def _follow_trend(self, now: float, space: Space, mark: Amount) -> float:
        """Returns the longest delay that still lets a trend be seen."""
        samples, before, self._offset = self._samples, self._offset, self._clock() - now
        if abs(self._offset - before) > _JUMP:
            samples.clear()
        if not samples or now - samples[-1][0] >= _SAMPLE_GAP:
            samples.append((now, space.free))
            self._rate = fill_rate(samples)
            if mark.bytes and self._rate * FORECAST > space.free:
                self._forecast_until, self._falling_since = now + _FORECAST_LINGERS, self._falling_since or now
            elif now > self._forecast_until - _FORECAST_LINGERS + _LULL:
                self._falling_since = 0.0
        if len(samples) < 2:
            return _LATER
        (then, earlier), (last, free) = samples[-2], samples[-1]
        return _SOON if (earlier - free) / (last - then) * FORECAST > free else _LATER

    def _call_for_relief(self, space: Space, mark: Amount) -> None:
        disk, before, fall = self._disk, self._after_relief, self._history.fall(space, mark)
        if self._relieving.is_running:
            return
        requests, self._requests = self._requests, []
        if not (requests or is_short(space, floors(space, mark))):
            self._floor = None
        has_worsened = before is None or is_worse(space, before, mark)
        # While nothing changes there is little new to find, and looking costs a survey.
        is_rested = self._relieving.is_rested(_IN_VAIN, self._rest)
        if not (disk.roots and is_short(space, mark) and (requests or has_worsened or is_rested)):
            for each in requests:
                each.set()
            return

        def then(outcome: tuple[Outcome, Space] | None) -> None:
            latest, after = outcome or (Outcome(), space)
            self._outcome, self._after_relief = self._outcome.then(latest), None if any(latest.freed) else after
            self._rest = _SHORTEST_REST if has_worsened else min(2 * self._rest, _LONGEST_REST)
            for each in requests:
                each.set()
            self.nudge()

        floor = self._floor
        self._relieving.start(lambda: (self._relief.for_pressure(disk, fall, floor), space_at(disk.path)), then)

    def _diagnose(
        self, space: Space, homes: Collection[Home], news: Topic | None, untold: set[State] | None = None
    ) -> None:
        disk, mark, is_low = self._disk, self._disk.mark(space), self._episode.low
        if news or untold is not None:
            self._diagnosed_with = self._paused()
        fall = self._fall if is_low else self._history.fall(space, Amount(min(mark.bytes, int(self._rate * 20)), 0))

        def work() -> tuple[Alert, list[Paused]]:  # it is queued behind relief
            if is_news := bool(news) or untold is not None:
                measure_growth(disk, fall)
            paused = self._pauses.on(disk.device)
            facts = self._rate, fall, self._outcome, paused, self._began
            return diagnose(disk, Situation(space, mark, is_low, *facts, is_news=is_news)), paused

        def then(found: tuple[Alert, list[Paused]] | None) -> None:
            if found is None:
                return
            alert, paused = found
            now = worse_of(space, self.space, mark)  # finding out takes a while, and the disk may be worse by now
            alert = alert.at(now)
            self.alerts = {home: alert.at(now, escape(disk.paths[home])) for home in homes}
            self._worst, self._diagnosed_at = None, self._clock()
            if is_low and news and homes:
                self._spell = self._spell or Incident("low", self._began, disk.path, "")
                self._spell = self._spell._replace(cause=alert.cause_in_brief())
                self._ledger.note(self._spell)
            if untold and homes:
                self._announcer.tell(disk.first_to_hear(homes, alert.path), alert, untold, paused)
            culprits = alert.growing or alert.largest if alert.cause == "cache" else alert.writers
            who = [{"name": c.name, "writer_pid": c.pid, "writer_command": c.command} for c in culprits[:1]] or [{}]
            for number, (home, each) in enumerate(self.alerts.items() if news else ()):
                assert news
                home.emit(news, "" if number else alert.message, **plain(each), **who[0])  # logged once

        self._diagnosis.start(work, then)

    def _all_clear(self, space: Space) -> None:
        alerts, self.alerts, self._fall = self.alerts, {}, None
        self._announced, self._worst, self._after_relief, self._outcome = None, None, None, Outcome()
        self._end_spell(f"it is over the mark again, with {format_size(space.free)} free")
        self._announcer.end(escape(self._disk.path), space.free, self._disk.paths)
        for number, (home, alert) in enumerate(alerts.items()):
            message = f"The disk under {shown(self._disk.path)} has room again: {format_size(space.free)} free"
            home.emit(Topic.SPACE_OK, "" if number else message, path=alert.path, free_bytes=space.free)

    def _end_spell(self, end: str) -> None:
        spell, self._spell = self._spell, None
        if spell:
            self._ledger.note(spell._replace(until=self._clock(), end=end))
