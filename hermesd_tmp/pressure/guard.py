"""The thread that samples every disk, asks the policy, and stops jobs. What may wait, it leaves to a small pool."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import is_news
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Failures
from hermesd_tmp.linux import process
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.linux.pool import KeyedPool
from hermesd_tmp.linux.space import Space, space_at
from hermesd_tmp.pressure import jobs, policy, telling
from hermesd_tmp.pressure.jobs import Job, Jobs, Signs
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.policy import Pause, Reclaim, Sample, State, Stop
from hermesd_tmp.pressure.reclaim import Monitor, Reclaimer
from hermesd_tmp.pressure.reserve import Reserve
from hermesd_tmp.pressure.sample import GAUGES, Gauge, Rest
from hermesd_tmp.state.jobs import Paused


@dataclass(frozen=True, slots=True)
class Orders:
    """What the guard has to know and must not wait for."""

    disks: Mapping[str, Disk]
    signs: Signs
    pausing: Collection[Home]  # whose jobs may be stopped
    watching: Collection[Home]  # whose jobs would be
    home_device: str


@dataclass(slots=True)
class _Watch:
    disk: Disk
    monitor: Monitor
    reclaimer: Reclaimer
    states: dict[Gauge, State] = field(default_factory=dict)
    due: float = 0.0
    delay: float = 0.0
    at_rest: Rest | None = None
    told: Space | None = None  # to the monitor
    giving_until: float = 0.0  # the reserve may show until then
    logs_read_at: int = 0  # free space, when the logs were last read


class Guard:
    def __init__(self, top: Home, pauses: Pauses, reserve: Reserve) -> None:
        self._pauses, self._reserve = pauses, reserve
        self._orders: tuple[Orders, Mapping[str, Monitor]] | None = None
        self._watches: dict[str, _Watch] = {}
        self._finder, self._pool = Jobs(), KeyedPool("pressure", 4)
        self._found: dict[int, Job] = {}  # at the last reading
        self._stopped: dict[int, list[str]] = {}  # identities, by session
        self._mentioned: set[str] = set()  # jobs that were delayed, or would have been paused
        self._is_alerted = self._is_closed = False
        self.is_in_haste = False  # other threads should keep off the interpreter
        self._failures = Failures("Guarding the disks", top.emit)
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # the cheapest thing to wait on
        self._thread = threading.Thread(target=self._run, name="guard", daemon=True)
        self._thread.start()

    def follow(self, orders: Orders, monitors: Mapping[str, Monitor]) -> None:
        before, self._orders = self._orders, (orders, monitors)
        if self._orders != before:
            self.alert()

    def alert(self) -> None:
        """From any thread: something may be about to write."""
        if not self._is_alerted:
            self._is_alerted = True
            self._wake.put(None)

    def close(self) -> None:
        """Jobs that are stopped for a moment go on. Paused ones stay, for the next daemon."""
        self._is_closed = True
        self._wake.put(None)
        self._thread.join(1)

    def _run(self) -> None:
        while not self._is_closed:
            delay = policy.SLOWEST_POLL
            try:
                delay = self._turn(*self._orders) if self._orders else delay
            except Exception as error:
                self._failures.note(error)
                self._watches, self.is_in_haste, delay = {}, False, 1.0
                with contextlib.suppress(OSError):  # descriptors have run out, and the next turn tries again
                    self._hold({}, ())
            self._sleep(delay)
        self._hold({}, ())

    def _sleep(self, delay: float) -> None:
        """While the disk that is due first is at rest, a bare statvfs stands for its samples."""
        watches = sorted(self._watches.values(), key=lambda watch: watch.due)
        until = watches[1].due if watches[1:] else float("inf")
        watch = watches[0] if watches else None
        seen_at = 0.0
        while True:
            try:
                self._wake.get(timeout=delay)
                break
            except queue.Empty:
                now = time.monotonic()
                if not (watch and watch.at_rest) or now >= until or watch.at_rest.is_over(watch.disk):
                    break
                seen_at, delay = now, min(watch.delay, until - now)
        if watch and seen_at:
            watch.states = {gauge: policy.unchanged(state, seen_at) for gauge, state in watch.states.items()}

    def _turn(self, orders: Orders, monitors: Mapping[str, Monitor]) -> float:
        """Returns the time until the next."""
        is_alerted, self._is_alerted = self._is_alerted, False
        before = self._found

        def find() -> dict[int, Job]:
            """Once in a turn."""
            return self._find(orders) if self._found is before else self._found

        for device in self._watches.keys() - orders.disks.keys():
            del self._watches[device]
        for device, disk in orders.disks.items():
            if disk.is_prompt:
                if (watch := self._watches.get(device)) is None:
                    watch = self._watches[device] = _Watch(disk, monitors[device], Reclaimer(monitors[device]))
                if is_alerted or watch.due <= time.monotonic():
                    watch.disk = disk
                    self._sample(orders, watch, find, is_alerted)
        self.is_in_haste = any(policy.is_in_haste(state) or policy.is_trying(state) for state in self._states())
        if self._found is not before or (self._stopped and not self.is_in_haste):
            self._reconcile(orders, find())
        # The first reading of /proc is the slow one, and the sentinel takes a fork.
        elif is_alerted and any(watch.delay < policy.IDLE_POLL for watch in self._watches.values()) and find():
            self._delegate("sentinel", self._pauses.stand_by)
        soonest = min((watch.due for watch in self._watches.values()), default=float("inf"))
        return min(max(soonest - time.monotonic(), 0), policy.SLOWEST_POLL)

    def _states(self) -> list[State]:
        return [state for watch in self._watches.values() for state in watch.states.values()]

    def _reconcile(self, orders: Orders, found: Mapping[int, Job], more: Iterable[int] = ()) -> None:
        """Have the jobs stopped that any disk wants stopped, the likeliest writer first."""
        states = self._states()
        wanted = {*more, *(session for state in states for session in (*state.stopped, *state.held))}
        ranks = {session: (each.points, each.ran_at) for state in states for session, each in state.records.items()}
        order = sorted(wanted, key=lambda session: (ranks.get(session, (0, 0)), session), reverse=True)
        self._hold({session: job for session, job in found.items() if job.home in orders.pausing}, order)

    def _find(self, orders: Orders) -> dict[int, Job]:
        stored = self._pauses.stored
        exempt = {key for each in stored.paused if each.until is None or each.is_exempt for key in each.members}
        self._found = {
            session: job
            for session, job in self._finder.find(orders.signs, stored.hermeses).items()
            if job.members and (job.home in orders.pausing or job.home in orders.watching)
            if not any(each.identity in exempt for each in job.members)
        }
        return self._found

    def _sample(self, orders: Orders, watch: _Watch, find: Callable[[], dict[int, Job]], is_alerted: bool) -> None:
        disk, work = watch.disk, None
        delay = policy.CACHE_POLL if disk.roots else policy.SLOWEST_POLL
        is_home = disk.device == orders.home_device
        in_hand = set(self._pool.in_hand)  # what ends after this may not show in the reading
        try:
            is_resting = bool(watch.states) and all(map(policy.is_resting, watch.states.values()))
            watch.at_rest = Rest.of(disk) if is_resting and not is_alerted else None
            space = watch.at_rest.space if watch.at_rest else space_at(disk.path)
        except OSError:  # it has been unmounted, and the next orders say so
            watch.states, watch.at_rest, watch.due = {}, None, time.monotonic() + 1
            return
        amounts = {gauge: gauge.of(disk, space)[0] for gauge in watch.states}
        if any(policy.is_under_line(watch.states[gauge], free) for gauge, free in amounts.items()):
            # Reading the jobs anew takes too long. One that sleeps is left for now, as a signal would wake it.
            self._reconcile(orders, self._found, [session for session, job in self._found.items() if job.has_run()])
        elif any(policy.can_wait(state, time.monotonic()) for state in watch.states.values()):
            watch.due = time.monotonic() + policy.FASTEST_POLL
            return
        for gauge in GAUGES:
            (free, floor), state = gauge.of(disk, space), watch.states.pop(gauge, None)
            if not floor:
                continue
            if (is_close := bool(state and policy.is_close(state, free))) and work is None:
                work = {session: job.work(disk) for session, job in find().items()}
            is_giving = time.monotonic() < watch.giving_until or (is_home and "reserve" in in_hand)
            is_reclaiming = is_giving or (disk.device, gauge) in in_hand
            sample = Sample(time.monotonic(), free, floor, (is_close and work) or {}, is_close, is_reclaiming)
            before = state or policy.start(sample)
            state, actions = policy.step(policy.alerted(before, sample.at) if is_alerted else before, sample)
            watch.states[gauge] = state
            if any(isinstance(action, Stop) for action in actions):
                self._reconcile(orders, find())
            if is_close or actions:
                self._act(orders, watch, gauge, find() if is_close else {}, before, actions)
            fastest = gauge.fastest / (1 if disk.roots else policy.OTHER_DISKS)
            delay = min(delay, 0 if actions and not is_close else policy.delay(state, fastest))
        watch.due, watch.delay = time.monotonic() + delay, delay
        watch.at_rest = watch.at_rest if delay >= policy.RESTING_POLL else None
        is_calm = not any(map(policy.is_in_haste, watch.states.values()))
        if is_calm and watch.told != space and (watch.told is None or is_news(watch.told, space, disk.mark(space))):
            watch.told = space
            watch.monitor.nudge()

    def _act(
        self,
        orders: Orders,
        watch: _Watch,
        gauge: Gauge,
        found: Mapping[int, Job],
        before: State,
        actions: list[policy.Action],
    ) -> None:
        disk, state = watch.disk, watch.states[gauge]
        now, is_home = state.last, disk.device == orders.home_device
        has_reserve = is_home and not gauge.of_inodes  # the most of it is one file
        for action in actions:
            match action:
                case Reclaim():
                    since = min((found[each].started for each in policy.possible_makers(state)), default=float("inf"))
                    reclaim = partial(self._reclaim, watch, gauge, action, since, has_reserve)
                    self._delegate((disk.device, gauge), reclaim)
                case Pause(session) if session in self._stopped:
                    self._pause(found[session], self._stopped.pop(session), disk, gauge, state)
        has_moved = abs(now.free - watch.logs_read_at) >= max(min(now.floor, now.free), now.floor / 8) / 4
        if has_moved and not (gauge.of_inodes or policy.is_in_haste(state)):
            watch.logs_read_at = now.free
            self._delegate((disk.device, "logs"), partial(self._prepare, watch, gauge, found, policy.trim_line(state)))
        if has_reserve and policy.needs_reserve(state) and self._reserve.has_most:
            watch.giving_until = now.at + policy.TRIAL
            self._delegate("reserve", self._reserve.give_most)
        if is_home and now.free < now.floor and before.last.at <= state.level.at + policy.FALL_ENDS < now.at:
            self._delegate("reserve", self._reserve.give_after_fall)
        for session in [session for session, wanted in before.held.items() if now.free >= wanted and session in found]:
            self._mention(found[session], partial(telling.delay, disk=disk, gauge=gauge, taken=now.floor))
        for session in policy.suspects(state) if orders.watching else ():
            if found[session].home in orders.watching:
                self._mention(found[session], partial(telling.would_pause, disk=disk, gauge=gauge, taken=now.floor))

    def _pause(self, job: Job, stopped: list[str], disk: Disk, gauge: Gauge, state: State) -> None:
        """It is taken over before its file is sought, so that nothing can strand it."""
        if members := list(filter(process.pid_if_alive, stopped)):
            free = policy.resume_line(state.last.free, state.last.floor)
            wanted = (0, free // policy.BLOCK) if gauge.of_inodes else (free, 0)
            now, made = job.home.runtime.clock(), (job.started, file_time() + 0.1)
            paused = Paused(members[0], members, now, disk.path, None, made, disk.path, disk.device, wanted)
            self._pauses.add(paused)
            self._delegate((members[0], now), partial(telling.pause, self._pauses, paused, job, disk, gauge, state))

    def _prepare(self, watch: _Watch, gauge: Gauge, found: Mapping[int, Job], under: int) -> None:
        """Ahead of the floor. No stop will win time for a log that no job writes, so that one does not wait for it."""
        if found:
            self._pauses.stand_by()
        logs = watch.reclaimer.growing_logs(watch.disk, gauge)
        if logs and not any(found.keys() & (log.sessions or found) for log in logs):
            watch.reclaimer.reclaim(watch.disk, gauge, Reclaim(0, under), 0)

    def _reclaim(self, watch: _Watch, gauge: Gauge, order: Reclaim, since: float, has_reserve: bool) -> None:
        if has_reserve and gauge.read(watch.disk)[0] < order.under:
            self._reserve.give_most()
        watch.reclaimer.reclaim(watch.disk, gauge, order, since)

    def _mention(self, job: Job, tell: Callable[[Job], None]) -> None:
        if (oldest := job.members[0].identity) not in self._mentioned:
            self._mentioned = {oldest, *list(self._mentioned)[:1000]}
            self._delegate(oldest, partial(tell, job))

    def _hold(self, found: Mapping[int, Job], wanted: Iterable[int]) -> None:
        """Have just these jobs stopped. The sentinel hears of a process before it gets the signal."""
        new = {
            session: [each for each in found[session].members if each.identity not in self._stopped.get(session, ())]
            for session in wanted
            if session in found
        }
        released = self._stopped.keys() - new.keys()
        if any(new.values()):
            self._note_stopped(each.identity for members in new.values() for each in members)
        for each in jobs.stop([each for members in new.values() for each in members], found):
            self._stopped.setdefault(each.process.session, []).append(each.identity)
        for session in released:
            jobs.go_on(self._stopped[session])
            del self._stopped[session]
        if released or any(new.values()):
            self._note_stopped(())
            self._delegate("record", self._pauses.save)

    def _note_stopped(self, more: Iterable[str]) -> None:
        self._pauses.note_stopped([*(each for known in self._stopped.values() for each in known), *more])

    def _delegate(self, key: object, work: Callable[[], object]) -> None:
        def run() -> None:
            try:
                work()
            except (OSError, Error):  # a disk or a home has gone, which the tick reports
                pass
            except Exception as error:
                self._failures.note(error)

        self._pool.submit_for(key, run)
