"""Paused jobs: their record, and when they go on or end.

None may stay stopped for want of a daemon. So the next daemon finds each in `jobs.json`, and a sentinel process
outlives this one, to let them go on if no other comes.
"""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from enum import StrEnum

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.marks import is_short, marks
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Problem, Topic
from hermesd_tmp.linux import locks, process, signals
from hermesd_tmp.linux.sentinel import Sentinel
from hermesd_tmp.linux.space import Amount, space_at
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.pressure import jobs
from hermesd_tmp.protocol import Json
from hermesd_tmp.state.jobs import Paused, Stored
from hermesd_tmp.state.ledger import Incident
from hermesd_tmp.text import escape, printable

SENTINEL_WAITS = 15  # seconds, for the next daemon
_STANDS_BY = 10.0
_GRACE = 1.0  # between TERM and KILL, as Hermes gives it


class Ending(StrEnum):
    """Of a pause that the job has not outlived."""

    STOP = "you ended it"
    FOREGROUND = "it ran in the foreground, and was ended"
    OTHER = "it has ended"


class Pauses:
    """Any thread may read `stored`, which is replaced and never changed. Whoever has the lock waits for no disk."""

    def __init__(self, homes: Homes, on_change: Callable[[], None] = lambda: None) -> None:
        """`on_change` is called when a job has been paused, and before one goes on."""
        self.stored = Stored()
        self._homes, self._top, self._on_change = homes, homes.find(homes.root), on_change
        self._lock, self._file_lock = threading.RLock(), threading.Lock()
        self._saved: Stored | None = None  # None until it is loaded
        self._sentinel = Sentinel([*process.python_calling(__name__, "rescue"), self._top.path], SENTINEL_WAITS)
        self._stands_by_until = 0.0
        self._untold: set[str] = set()

    @property
    def current(self) -> list[Paused]:
        return [each for each in self.stored.paused if each.until is None and each.members[0] not in self._untold]

    def load(self) -> None:
        if self._saved is not None:
            return
        with self._file_lock:
            if self._saved is not None:
                return
            self._top.store.migrate()
            try:
                found = self._top.store.jobs.read()
            except OSError:  # the guard has to work all the same, and a survey says so
                found = Stored()
            self._saved = found
            with self._lock:
                self.stored = found._replace(hermeses=[*found.hermeses, *self.stored.hermeses])
        if self._top.runtime.is_daemon:  # the last one has died in a trial
            jobs.go_on(found.stopped)
            self.note_stopped([])

    def save(self) -> None:
        """What cannot be written is tried again at the next review."""
        with self._file_lock:
            if self._saved is not None and (stored := self.stored) != self._saved:
                try:
                    self._top.store.jobs.write(stored)
                except OSError:
                    return
                self._saved = stored

    def note_hermes(self, pid: int) -> None:
        with self._lock:
            if (found := process.find(pid)) and found.identity not in self.stored.hermeses:
                alive = filter(process.pid_if_alive, self.stored.hermeses)
                self.stored = self.stored._replace(hermeses=[found.identity, *alive])

    def note_stopped(self, identities: Sequence[str]) -> None:
        """All that are stopped for a moment, or are about to be."""
        with self._lock:
            self.stored = self.stored._replace(stopped=list(identities))
            self._post_sentinel()

    def stand_by(self) -> None:
        """Start the sentinel now, so that no stop has to wait for a fork."""
        with self._lock:
            self._stands_by_until = time.monotonic() + _STANDS_BY
            self._post_sentinel()

    def add(self, paused: Paused) -> None:
        """Take over a job that the guard has stopped. People hear of it by `tell`."""
        with self._lock:
            earlier = [each for each in self.stored.paused if each.process not in paused.members]
            stopped = [each for each in self.stored.stopped if each not in paused.members]
            self.stored = self.stored._replace(stopped=stopped, paused=[*earlier, paused])
            self._untold.add(paused.members[0])
            self._post_sentinel()

    def tell(self, home: Home, paused: Paused) -> None:
        """What `add` has taken over, now with its name."""
        with self._lock:
            self._untold.discard(paused.members[0])
            if not any(self._replace(each, paused) for each in self.current if each.members == paused.members):
                return
            self._write_down(paused, None)  # before any other thread can write down its end
        for row in self.rows([paused]):
            home.emit(Topic.JOB_PAUSED, str(_problem(row)), **row)
        self._on_change()
        self.sync()

    def resume(self, pids: Collection[int] | None, why: str, for_good: bool) -> list[Json]:
        """The jobs of these processes, or else all. `for_good`, they are not stopped again."""
        rows = self.rows(chosen := self._chosen(pids))
        for each in chosen:
            self._let_go(each, why, for_good)
        return rows

    def end(self, pids: Collection[int] | None, why: Ending, paused_before: float = math.inf) -> list[Json]:
        """Every process of those jobs. They may tidy up for a moment, unless they go on filling the disk."""
        rows = self.rows(chosen := [each for each in self._chosen(pids) if each.since <= paused_before])
        for each in filter(lambda each: self._replace(each, each._replace(until=self._now(), is_exempt=True)), chosen):
            led = {found.pid for found in map(process.find, each.pids()) if found and found.session == found.pid}
            with contextlib.suppress(OSError):  # its disk cannot be read, so it gets no time
                _ask_to_end(each)
            deadline = time.monotonic() + _GRACE
            while time.monotonic() < deadline and (left := _left_of(each, led)):
                for identity in left:
                    signals.send(identity, signal.SIGKILL)
                time.sleep(0.01)
            self._write_down(each, why)
        self.sync()
        return rows

    def review(self) -> None:
        """Let those go on that may, and forget those that have ended."""
        self.load()
        for each in self.stored.paused:
            if not (pids := each.pids()):
                if self._replace(each, None) and each.until is None:
                    self._write_down(each, Ending.OTHER)
            elif each in self.current and (verdict := self._reason_to_go_on(each, pids)):
                self._let_go(each, *verdict)
        self.sync()

    def sync(self) -> None:
        with self._lock:
            self._post_sentinel()
        self.save()
        self._top.store.ledger.flush_incidents()

    def rows(self, among: Iterable[Paused] | None = None) -> list[Json]:
        return [
            {"pid": pid, "command": process.command_of(pid), "path": escape(each.path), "since": each.since}
            | {"program": process.program_of(pid), "pids": each.pids()}
            for each in (self.current if among is None else among)
            if (pid := process.pid_if_alive(each.process))
        ]

    def on(self, device: str) -> list[Paused]:
        return [each for each in self.current if each.device == device]

    def problems(self) -> list[Problem]:
        return [_problem(row, self._top.runtime.is_daemon) for row in self.rows()]

    def _now(self) -> float:
        return self._top.runtime.clock()

    def _chosen(self, pids: Collection[int] | None) -> list[Paused]:
        may_wait()
        self.load()
        for pid in set(pids or ()) - {pid for each in self.current for pid in each.pids()}:
            raise Error("not_found", f"process {pid} was not paused here", "hermesd-tmp status shows which are")
        return [each for each in self.current if pids is None or set(pids) & set(each.pids())]

    def _reason_to_go_on(self, paused: Paused, pids: Sequence[int]) -> tuple[str, bool] | None:
        """With whether that is for good."""
        if any(map(signals.is_told_to_end, pids)):
            return "it has been told to end", False
        if len(pids) < len(paused.members):
            return "a process that was paused with it has ended", False
        if any(map(signals.has_gone_on, pids)):
            return "somebody has let it go on", True
        if not any(home.settings.may_pause for home in self._homes.discover()):
            return "the settings no longer pause jobs", False
        try:
            self._top.reach.check(paused.place)
            space = space_at(paused.place)
        except OSError:  # its disk does not answer
            return None
        if not any(any(marks(space, home.settings.min_free)) for home in self._homes.discover()):
            return "min_free is off", False
        wanted = Amount(*paused.wanted) if paused.wanted else marks(space, self._top.settings.min_free)
        return None if is_short(space, wanted) else ("there is room again", False)

    def _let_go(self, paused: Paused, why: str, for_good: bool) -> None:
        rows = self.rows([paused])
        with self._lock:
            if not self._replace(paused, paused._replace(until=self._now(), is_exempt=for_good)):
                return
            self._on_change()
            jobs.go_on(paused.members)
        for row in rows:
            message = f"Process {row['pid']} ({row['program'] or '?'}) goes on, as {why}"
            self._top.emit(Topic.JOB_RESUMED, message, **row)
        self._write_down(paused, why)
        self.sync()

    def _replace(self, old: Paused, new: Paused | None) -> bool:
        """False if another thread has been first."""
        with self._lock:
            others = [each for each in self.stored.paused if each is not old]
            if is_there := len(others) < len(self.stored.paused):
                self.stored = self.stored._replace(paused=[*others, new] if new else others)
            return is_there

    def _write_down(self, paused: Paused, end: str | None) -> None:
        """In memory, until the next `sync`."""
        pid, until = process.age_rank(paused.process)[1], self._now() if end else None
        cause = f"{paused.program or 'a job'} was filling the disk"
        self._top.store.ledger.note(
            Incident("pause", paused.since, paused.path, cause, until, end and str(end), pid, paused.program)
        )

    def _post_sentinel(self) -> None:
        paused = [identity for each in self.stored.paused if each.until is None for identity in each.members]
        pids = [pid for _, pid in sorted(map(process.age_rank, self.stored.stopped), reverse=True)]
        if self._top.runtime.is_daemon and (paused or pids or time.monotonic() < self._stands_by_until):
            self._sentinel.post(paused, pids)
        else:
            self._sentinel.dismiss()


def ended_for(home: Home, pauses: Sequence[Incident]) -> dict[str, float]:
    """The entries that jobs were paused for and have not outlived, each with when the last of them ended."""
    ended = [each for each in reversed(pauses) if each.end in list(Ending)]
    return {name: each.until or 0 for each in ended for name in home.caches.entries_at(each.path)[:1]}


def rescue(root: str, *identities: str) -> None:
    """What the sentinel does once its daemon has gone."""
    pauses = Pauses(Homes(root, Runtime()))
    pauses.load()
    if not locks.is_held(root, locks.Lock.DAEMON):
        pauses.resume(None, "no daemon runs", for_good=False)
    known = {identity for each in pauses.current for identity in each.members}
    jobs.go_on(set(identities) - known)


def _ask_to_end(paused: Paused) -> None:
    for identity in paused.members:
        signals.send(identity, signal.SIGTERM)
    least, deadline = space_at(paused.place).free / 2, time.monotonic() + _GRACE
    jobs.go_on(paused.members)
    while paused.pids() and time.monotonic() < deadline and space_at(paused.place).free >= least:
        time.sleep(0.002)


def _left_of(paused: Paused, sessions: Collection[int]) -> set[str]:
    """With what it has started while it tidied up, in the sessions that it leads. Any other may have strangers."""
    found = (each for each in map(process.find, process.pids() if sessions else ()) if each)
    newer = {each.identity for each in found if each.session in sessions and process.is_ours(each.pid)}
    return newer | set(filter(process.pid_if_alive, paused.members))


def _problem(row: Json, has_daemon: bool = True) -> Problem:
    message = f"process {row['pid']} ({row['program'] or '?'}) is paused, because it was filling the disk with "
    how = "it goes on once there is room, or now" if has_daemon else "no daemon runs to let it go on, so do that"
    fix = f"{how} with hermesd-tmp resume {row['pid']}; "
    return Problem("paused", printable(message + row["path"]), f"{fix}hermesd-tmp stop {row['pid']} ends it")
