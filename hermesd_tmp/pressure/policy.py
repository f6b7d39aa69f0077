"""Which jobs are stopped when, as a pure function from a state and a sample to the next state and actions.

A fall is a change of free space with a standstill on both sides. Stopping every job ends one, and letting the guilty
job go begins the next, so each is an experiment. A job earns a point for waking as a fall begins, and one for writing
about as much as it takes. A guilty job is paused only if free space then stands still while all the others run.

A job that deletes as it goes hides all that. So such rivals take turns to write more than was ever freed at a
stroke, and the guilty are those that keep it. btrfs frees deleted files late, so there any rival may seem to keep it.
Free space is in bytes; an inode counts as a block.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hermesd_tmp.quantities import MIB

# Times are in seconds. Figures are from two cores, most from samples that tests/bench/record.py wrote.
BLOCK = 4096
FASTEST = 4e9  # bytes a second: dd from /dev/zero into the page cache reached 3.6 GB/s
RATE_WINDOW, RATE_HALF_LIFE = 0.01, 1.0  # over less time, one write call looks like FASTEST
FIRST_STOP = 0.04  # of the fall, ahead of the floor: three trials of a few ms each, and a late wake-up
LAST_STOP = 0.01  # from a line to the stop: recorded samples were up to 8 ms apart
OVERRUNS = 2.5  # with no such margin, the last trial of a maker of empty files used up the inodes
SLACK = 9 / 8  # the rate decays by a twentieth or more while the jobs are stopped
TRIM_TAKES = 0.15  # at 50 MiB/s on a disk of 256 MiB, a log that no job wrote hit ENOSPC with 0.04
LOOK_AHEAD = 0.3  # of the fall; the first reading of /proc took 8 ms for 140 processes
ASLEEP = 0.025  # CPU time is counted at each tick of the kernel, 10 ms at the slowest
STANDSTILL = 0.07  # longer than the gaps of a shell loop, at two forks a turn
LEAD = 0.03  # from a job's waking to its first write: a fork and an exec took up to 17 ms at a load of 5
TRIAL_LEAD = STANDSTILL + LEAD  # from a job's release, as it may have been stopped just before the gap of its loop
TRIAL, ALL_TRIALS = 0.05, 0.2  # longer than LEAD; the second bounds the wait of the last job
LONGEST_STOP = 0.4  # of all jobs, where free space never comes to rest
FALL_ENDS = 2.0  # a program that has met ENOSPC has given up by then, or never will
LINGERS = 5.0  # after a change, polls stay close for this long
FASTEST_POLL, CLOSE_POLL, IDLE_POLL, SLOWEST_POLL = 0.001, 0.01, 0.1, 15.0
CACHE_POLL = 1.0  # at the slowest, on a disk with a cache: one fallocate outruns any rate, and its caller writes on
OTHER_DISKS = 4  # times as slow a poll, where there is no cache
UNREAD = 0.02  # jobs, in a fast fall: reading them takes 2 to 4 ms, and five times that on a busy machine
RESTS_AFTER, RESTING_POLL = 8.0, 0.5  # waking up takes 130 µs of CPU time, so ten polls a second are over the budget
AHEAD = 16  # XFS gave a growing file 32 MiB at a stroke, after 4 MiB of writes
# These keep bystanders from being paused, which tests/pressure/test_policy.py counts on a simulated disk.
POINTS = 3  # make a job guilty
TRIFLE, MINOR = 4 * MIB, 3  # unless it has taken less than this, or than this part of the floor or of another's share
AFTERMATH = 60.0  # for so long after a job is held, another need only have taken as much as is left
GAPS, LONGEST_GAP = 2, 1.5  # a writer in bursts shows itself within so many of its gaps
LONGEST_TURN = 1.0  # of a rival; it spans a few rounds of a loop that rewrites a file
CHURNS = 1.5  # times what is freed at a stroke, which the writes of the others make look smaller
EMPTY = 64  # under this part of the floor writes have failed already, and the cause may have died of it
# In floors.
CLOSE = 5  # from here a job can take three and the reserve before it is paused
SOONEST = 3  # times SLACK: no job is paused with more free space, since work that fits would lose by that


class Work(NamedTuple):
    """Counters of one job."""

    ran: int  # changes whenever any of its processes runs
    written: int  # to any disk; it misses fallocate and empty files
    allocated: int | None = None  # to its open files on this disk, where the writes can mislead
    has_pipes: bool = False  # in `written`, as on tmpfs
    ahead: int = 0  # of `allocated`, not yet written, as on XFS


class Sample(NamedTuple):
    at: float
    free: int
    floor: int
    jobs: Mapping[int, Work] = {}  # by session
    has_jobs: bool = True  # they are read only while `is_close`
    is_reclaiming: bool = False


class Stop(NamedTuple):
    """Every job, also one that is newer than the sample."""


class Reclaim(NamedTuple):
    under: int  # only if free space is still less than this
    trim_under: int = 0  # or than this, for a log that goes on growing


class Pause(NamedTuple):
    job: int


Action = Stop | Reclaim | Pause


class Turn(NamedTuple):
    """What has happened while the first of these rivals ran without the others."""

    queue: tuple[int, ...] = ()
    seconds: float = 0.0
    lost: int = 0
    written: int = 0  # with what it has deleted before that was flushed


class Record(NamedTuple):
    """What is known of one job."""

    ran_at: float
    woke_at: float
    slept_from: float = math.inf  # until then
    points: int = 0
    taken: int = 0
    writes: float = 0.0  # lately
    last_fall: tuple[float, int] | None = None  # that it was blamed for: its start, and the job's part


class Fall(NamedTuple):
    still: Sample  # the first of the standstill before it
    before: Sample  # the last
    woken: frozenset[int] = frozenset()
    risen: int = 0  # on the way
    given: int = 0  # by the guard, which says nothing of any job
    is_after_rest: bool = False  # in which no job was read, so only a count that matches closely says anything

    def lost(self, now: Sample) -> int:
        return self.before.free + self.given - now.free


@dataclass(slots=True)
class State:
    last: Sample
    level: Sample  # at the last change of free space
    still: Sample  # at the end of the last fall
    rate_from: Sample
    free_at_stop: int  # at the last stop, or the most since
    read: Sample | None = None  # the last that had the jobs
    rate: float = 0.0  # the highest lately
    pace: float = 0.0  # the mean lately, of rises too
    peak: float = 0.0  # since the last fall
    job_rate: float = 0.0  # in the last fall that was a job's: somebody else's says nothing of its speed
    rise: int = 0  # since free space was last at its lowest
    churn: float = 0.0  # the highest rise lately
    rivals: frozenset[int] = frozenset()  # the jobs that write much, while there are several and one deletes too
    turn: Turn = field(default_factory=Turn)
    alert_until: float = 0.0
    fall: Fall | None = None
    fell_at: float = -math.inf  # the end of the last large one
    gap: float = 0.0  # between two of those, where no stop has caused it
    records: Mapping[int, Record] = field(default_factory=dict)
    blamed: frozenset[int] = frozenset()  # for the last fall
    unclaimed: int = 0  # lost in falls whose start was not seen
    doubt: int = 0  # so many falls earn no points, as somebody who is no job has been writing
    is_outsider: bool = False  # the last stop did not end the fall
    stops: int = 0
    aimed_at: int = 0  # free space that the last stop was to leave
    overrun: float = 0.0  # by how much stops have lately missed that
    stopped_at: float | None = None  # while every job is stopped
    stopped: Mapping[int, float] = field(default_factory=dict)  # with when each goes on
    released_at: float = -math.inf  # the last of those
    held: Mapping[int, int] = field(default_factory=dict)  # guilty and stopped, with free space that lets each go on
    held_until: float = -math.inf  # they are paused if free space stands still until then


def start(sample: Sample) -> State:
    return State(sample, sample, sample, sample, sample.free)


def step(before: State, now: Sample) -> tuple[State, list[Action]]:
    state, actions = replace(before, last=now), list[Action]()
    _follow_rate(state, now)
    if now.has_jobs:
        _follow_jobs(state, before.last, now)
    _follow_rivals(state, before.last, now)
    has_fallen = _follow_space(state, before.last, now)
    is_next_turn = _follow_turn(state, before.last, now)
    if state.stopped_at is not None:
        actions += _judge(state, now, state.stopped_at, has_fallen)
    elif now.free < (aim := min(max(line(state), line(before)), before.last.free)) or is_next_turn:
        state.aimed_at = now.free if is_next_turn else int(aim)
        state.stopped_at, state.free_at_stop = now.at, now.free
        state.alert_until, state.stops = now.at + LINGERS, state.stops + 1
        actions.append(Stop())
    if state.stopped_at is not None:
        state.stopped = dict.fromkeys(now.jobs.keys() - state.held.keys(), math.inf)
    state.stopped = {job: until for job, until in state.stopped.items() if until > now.at}
    state.held = {job: wanted for job, wanted in state.held.items() if now.free < wanted and job in now.jobs}
    if now.free <= now.floor / EMPTY:
        if before.turn.written:  # a rival has taken the rest, and not somebody else
            actions += map(Pause, state.held.keys() & before.rivals)
        _clear(state)
        state.held = {}
    is_decided = now.at >= state.held_until + (2 * STANDSTILL if state.fall else 0) and state.stopped_at is None
    if state.held and is_decided and not (now.is_reclaiming or actions):
        actions += map(Pause, state.held)
        state.held = {}
    return state, actions


def line(state: State) -> float:
    """The free space at which every job is stopped next."""
    now, top = state.last, state.free_at_stop
    guilty = _guilty(state)
    active = [job for job in guilty if max(state.records[job].ran_at, state.released_at) > now.at - STANDSTILL]
    limits = [_limit(state, job) for job in active]
    if limits and set(_guilty(state, 1)) <= set(guilty):  # nobody is left to try
        return max(limits)
    if state.is_outsider:
        following = max(top / 2, now.floor if top > now.floor else 0)
    else:
        following = top - min(max((top - now.floor) / 4, now.floor / 8), top / 3)
    for_turns = min(state.churn * len(state.rivals), (SOONEST - 1) * now.floor)
    return max([min(now.floor + max(state.rate * FIRST_STOP, for_turns), following), *limits])


def is_under_line(state: State, free: int) -> bool:
    """Whether the next sample is sure to stop every job, if it has this free space."""
    return state.stopped_at is None and free < min(line(state), state.last.free)


def can_wait(state: State, at: float) -> bool:
    """Whether watching free space alone will do. A thread that takes little CPU time gets it promptly."""
    return is_in_haste(state) and at < min([state.last.at + UNREAD, *state.stopped.values()])


def is_trying(state: State) -> bool:
    return bool(state.stopped_at or state.stopped) and not state.last.is_reclaiming


def is_close(state: State, free: int) -> bool:
    """Whether a sample with this free space has to have the jobs in it."""
    is_near = free - 4 * max(state.last.free - free, 0) < CLOSE * state.last.floor + state.rate * LOOK_AHEAD
    is_moving = free != state.last.free or state.last.at < state.level.at + LINGERS
    return bool(state.stopped or state.held or state.stopped_at) or (is_near and is_moving)


def delay(state: State, fastest: float = FASTEST) -> float:
    """Until the next sample."""
    now = state.last
    if state.stopped_at is not None:
        return CLOSE_POLL / 2
    if now.at >= state.alert_until and not (state.stopped or state.held):
        return min(
            max((now.free - now.floor) / fastest, RESTING_POLL if is_resting(state) else IDLE_POLL), SLOWEST_POLL
        )
    to_floor = (now.free - now.floor) / fastest / 2
    to_line = (now.free - line(state)) / max(state.rate, 1) / 4
    longest = CLOSE_POLL if is_close(state, now.free) else IDLE_POLL
    return min(max(to_floor, CLOSE_POLL / 2), max(to_line, FASTEST_POLL), longest if to_floor < 1 else 1)


def is_in_haste(state: State) -> bool:
    """Whether a sample that comes a few ms late could let a job fill the disk."""
    now = state.last
    is_falling = now.at < state.level.at + LOOK_AHEAD and now.free < now.floor + state.rate * 2 * FIRST_STOP
    return bool(now.jobs.keys() - state.held.keys()) and is_falling and not (state.stopped_at or state.is_outsider)


def is_resting(state: State) -> bool:
    return state.last.at > state.alert_until + RESTS_AFTER and not (state.stopped or state.held)


def unchanged(state: State, at: float) -> State:
    """For a resting disk, in place of samples that would all be like the last."""
    return replace(state, rate=0.0, last=(last := state.last._replace(at=at)), rate_from=last)


def alerted(state: State, at: float) -> State:
    """A job may be about to write."""
    return replace(state, alert_until=max(state.alert_until, at + LINGERS / 5))


def needs_reserve(state: State) -> bool:
    """Before the first job would be paused, and while a writer that is no job can still profit by it."""
    now = state.last
    return now.free < min(now.floor + 2 * state.rate * LAST_STOP, SOONEST * now.floor) and state.fall is not None


def trim_line(state: State) -> int:
    """For a log whose writer cannot be stopped."""
    return int(min(state.last.floor + state.rate * TRIM_TAKES, CLOSE * state.last.floor))


def suspects(state: State) -> frozenset[int]:
    """Who would be paused, as far as can be told without stopping anybody."""
    now = state.last
    is_due = now.free < min(now.floor + state.rate * FIRST_STOP, SOONEST * now.floor)
    return frozenset(_writers(state.fall, now) if state.fall and is_due else ())


def possible_makers(state: State) -> list[int]:
    """The jobs that may have made the members of a leak: all but those that have never been seen to write."""
    return [job for job, work in state.last.jobs.items() if work.written or job in state.blamed or job in state.held]


def resume_line(free: int, floor: int) -> int:
    """For a job that was paused with this free space: clearly more."""
    return max(free, floor) + floor


def _follow_rate(state: State, now: Sample) -> None:
    if (seconds := now.at - state.rate_from.at) >= RATE_WINDOW:
        latest = min((state.rate_from.free - now.free) / seconds, FASTEST)
        state.rate, state.rate_from = max(latest, state.rate * _decay(seconds)), now
        state.peak, state.pace = max(latest, state.peak), abs(latest) + (state.pace - abs(latest)) * _decay(seconds)
        if latest * LINGERS > max(now.free - now.floor, now.floor) / 16:
            state.alert_until = now.at + LINGERS


def _follow_jobs(state: State, last: Sample, now: Sample) -> None:
    records = {}
    for job, work in now.jobs.items():
        record = state.records.get(job) or Record(now.at, now.at, -math.inf if last.has_jobs else math.inf)
        if job in last.jobs and work.ran != last.jobs[job].ran:
            if last.at - record.ran_at >= ASLEEP:
                record = record._replace(woke_at=last.at, slept_from=record.ran_at)
            record = record._replace(ran_at=now.at)
        seconds = 0 if job in state.stopped or job in state.held else now.at - last.at
        records[job] = record._replace(writes=record.writes * _decay(seconds) + _written(job, last, now))
    state.records = records


def _follow_rivals(state: State, last: Sample, now: Sample) -> None:
    change = 0 if _was_reclaiming(last, now) else now.free - last.free
    state.rise = min(max(state.rise + change, 0), now.floor)
    seconds = 0 if state.turn.queue else (now.at - last.at) / LINGERS
    state.churn = max(state.churn * _decay(seconds), state.rise)
    busy = frozenset(job for job, it in state.records.items() if job in now.jobs and it.writes > now.floor / 16)
    has_rivals = min(state.churn, now.free) > now.floor / EMPTY and (len(busy) > 1 or busy <= state.rivals)
    busy = busy if has_rivals else frozenset()
    if new := busy - state.rivals:  # what they were blamed for is in doubt
        state.unclaimed += sum(state.records[job].taken for job in new)
        _clear(state, but=state.records.keys() - new)
    state.rivals = busy


def _follow_turn(state: State, last: Sample, now: Sample) -> bool:
    """True if it is over and another rival waits."""
    queue, seconds, lost, written = before = state.turn
    if not queue:
        return False
    if (job := queue[0]) in state.rivals and job not in state.held:
        seconds += 0 if job in state.stopped else now.at - last.at
        if seconds and not _was_reclaiming(last, now):  # a call of the last rival may outlast its stop
            used_up = last.jobs.get(job, now.jobs[job]).ahead - now.jobs[job].ahead
            lost, written = lost + last.free - now.free + used_up, written + _written(job, last, now)
        record, slack = state.records[job], written / 5 + now.floor / 16
        # Free space and the counts are not read at the same instant, so each is compared with the other's last.
        has_freed = before.written > lost + slack
        is_disturbed = before.lost > written + slack and now.jobs[job].allocated is None
        is_enough = written > min(max(CHURNS * state.churn - record.taken, now.floor / MINOR), 3 * now.free)
        if not (has_freed or is_disturbed or is_enough) and seconds < LONGEST_TURN:
            state.turn = Turn(queue, seconds, lost, written)
            return False
        taken = record.taken + written if abs(lost - written) < lost / 5 else 0
        points = 0 if not taken else POINTS if is_enough or taken > state.churn else 1
        state.records = {**state.records, job: record._replace(points=points, taken=taken)}
        state.blamed = state.blamed | {job} if taken else state.blamed - {job}
        if is_disturbed:  # by a writer that is no rival, and may have been at work in the other turns too
            _clear(state, but=state.records.keys() - state.rivals)
            state.held = {job: wanted for job, wanted in state.held.items() if job not in state.rivals}
    state.turn = Turn(queue[1:])
    if not state.turn.queue and state.stopped_at is None:
        state.stopped = {job: until for job, until in state.stopped.items() if job not in state.rivals}
    return bool(state.turn.queue)


def _written(job: int, last: Sample, now: Sample) -> int:
    work = now.jobs[job]
    return abs(work.written - last.jobs.get(job, work).written)


def _was_reclaiming(last: Sample, now: Sample) -> bool:
    """Whether the guard itself may have changed free space between the two."""
    return last.is_reclaiming or now.is_reclaiming


def _decay(seconds: float) -> float:
    return float(0.5 ** (seconds / RATE_HALF_LIFE))


def _follow_space(state: State, last: Sample, now: Sample) -> bool:
    """True if it has fallen, by more than a far slower writer would take."""
    change, usual = now.free - state.level.free, min(state.rate, state.pace)
    if has_moved := abs(change) >= max(min(usual * STANDSTILL / 4, now.free / 16, now.floor / 16), BLOCK):
        begun = state.fall or Fall(state.still, last)
        risen, given = (0, max(change, 0)) if _was_reclaiming(last, now) else (max(change, 0), 0)
        state.level, state.fall = now, begun._replace(risen=begun.risen + risen, given=begun.given + given)
    if now.free > state.free_at_stop + now.floor / 2 + (state.churn if state.rivals else 0):
        state.free_at_stop, state.is_outsider = now.free, False
    if state.fall and not state.fall.before.has_jobs:  # it counts from the last reading of the jobs, or from here
        read = state.read if state.read and state.read.at > state.still.at else None
        state.fall = Fall(state.still, read, is_after_rest=True) if read else Fall(now, now)
    state.read = now if now.has_jobs else state.read
    if fall := state.fall:
        if last.at < fall.before.at + ASLEEP and fall.before is not fall.still:
            state.fall = fall = fall._replace(woken=_woken(state, fall))
        is_next_trial = any(until <= now.at for until in state.stopped.values())
        if is_next_trial or now.at - state.level.at >= STANDSTILL:
            _score(state, fall, now)
            state.still = state.level
            state.fall = Fall(now, now) if now.at - state.level.at < ASLEEP else None
    return has_moved and change < 0 and now.free < last.free  # as the rate decays, an old change can come to count


def _score(state: State, fall: Fall, now: Sample) -> None:
    lost, records, state.fall = fall.lost(now), dict(state.records), None
    writers = _writers(fall, now) if lost > 0 else {}
    blamed = frozenset(writers or fall.woken if lost > 0 else ())
    is_large = lost >= min(now.floor / 16, now.free / 4)
    is_start_seen = fall.before is not fall.still and not fall.is_after_rest
    if (gap := fall.before.at - state.fell_at) > LINGERS:
        state.doubt, state.gap, state.unclaimed, state.overrun = 0, 0.0, 0, 0.0
    if not (blamed or is_start_seen) or lost < 0 or (state.rivals and blamed <= state.rivals):
        state.unclaimed = max(state.unclaimed + lost, 0)
    elif is_large and not blamed and now.has_jobs:
        state.doubt = min(state.doubt + 2, 2 * POINTS)
    elif is_large and state.doubt:
        is_prompt = abs(fall.before.at - state.released_at) < LEAD / 2
        evidence = 1 + (1 if writers else 0) + (2 if is_prompt else 0)
        state.doubt, blamed = max(state.doubt - evidence, 0), frozenset()
    if is_large and blamed:  # a trial is shorter than RATE_WINDOW
        state.job_rate = min(state.rate, 4 * state.peak)
    state.peak = 0.0
    if is_large:
        is_natural = state.released_at < state.fell_at or not blamed
        state.gap = max(gap, state.gap * 3 / 4) if is_natural and gap < LONGEST_GAP else state.gap
        if fall.risen > lost:  # a job's churn has hidden any gaps between a stranger's bursts
            state.gap = max(state.gap, LONGEST_TURN / GAPS)
        state.fell_at = state.level.at
        if is_start_seen and not (blamed or state.held.keys() & state.rivals):
            state.held = {}
    for job in records.keys() - state.rivals:
        record, points, taken = records[job], 0, 0
        if job in blamed:  # a writer may have deleted whatever went meanwhile
            points = (job in writers) + (fall.woken == {job})
            taken = min(writers[job] - fall.risen, lost) if writers else lost
            record = record._replace(last_fall=(fall.before.at, taken)) if is_large else record
        elif record.ran_at > fall.before.at and (is_start_seen or lost < 0):
            points, taken = -(lost > 0), 0 if blamed else -abs(lost)
        if job in fall.woken and fall.risen and job not in writers:  # it tidies up after itself
            points, taken = -POINTS, -fall.risen if record.writes > fall.risen else -record.taken
        points, taken = min(max(record.points + points, 0), POINTS), max(record.taken + taken, 0)
        records[job] = record._replace(points=points, taken=taken)
    state.records, state.blamed = records, (blamed - state.rivals) | (state.blamed & state.rivals)


def _woken(state: State, fall: Fall) -> frozenset[int]:
    """Of the jobs that slept through the later half of the standstill, the one that woke nearest to its end."""
    began = max(fall.still.at, state.released_at)
    since = began + max(LEAD, (fall.before.at - began) / 2)
    stop = math.inf if state.stopped_at is None else state.stopped_at  # which wakes them all
    awake = {job: it.woke_at for job, it in state.records.items() if it.slept_from < since and it.woke_at < stop}
    lags = {job: abs(at - fall.before.at) for job, at in awake.items()}
    lead = TRIAL_LEAD if abs(fall.before.at - state.released_at) < TRIAL_LEAD else LEAD
    return frozenset(job for job, lag in lags.items() if lag == min(lags.values()) < lead)


def _writers(fall: Fall, now: Sample) -> dict[int, int]:
    """The jobs whose counts add up to the fall. One that wrote as fast in the standstill writes to another disk."""
    rest, took, lost = fall.before.at - fall.still.at, now.at - fall.before.at, fall.lost(now)
    is_all_here = _never_stood_still(fall, now)
    written, allocated, lately = {}, {}, {}
    for job, work in now.jobs.items() if fall.before.has_jobs else ():
        before = fall.before.jobs.get(job, Work(0, 0))
        earlier, since = before.written - fall.still.jobs.get(job, before).written, work.written - before.written
        written[job] = since if is_all_here or since * rest >= 2 * earlier * took else 0
        if work.allocated is not None:
            allocated[job] = min(work.allocated - (before.allocated or 0), AHEAD * (earlier + since))
            lately[job] = 0 if work.has_pipes else earlier + since  # for a file that is closed by now
    for counts, spread in ((written, 2), (allocated, 2), (lately, AHEAD)):
        large = {job: count for job, count in counts.items() if count > max(counts.values()) / 4 > 0}
        if len(exact := {job: count for job, count in large.items() if abs(count - lost) < lost / 8}) == 1:
            return exact
        if not fall.is_after_rest and lost / spread <= sum(large.values()) <= (lost + fall.risen) * spread:
            return large
    return {}


def _never_stood_still(fall: Fall, now: Sample) -> bool:
    """Jobs that write in step can make a slow fall look like a standstill. Their counts then add up over both.

    Over the standstill alone they match only roughly, as free space and the counts are read a few writes apart.
    """
    crept = fall.still.free - fall.before.free
    lost = crept + fall.lost(now)
    at_first, in_all = (
        sum(work.written - fall.still.jobs.get(job, work).written for job, work in sample.jobs.items())
        for sample in (fall.before, now)
    )
    return crept > at_first / 3 and abs(in_all - lost) < lost / 4


def _judge(state: State, now: Sample, since: float, has_fallen: bool) -> list[Action]:
    """While every job is stopped."""
    is_idle = all(record.ran_at <= now.at - ASLEEP for record in state.records.values())
    if not now.jobs or (has_fallen and is_idle and now.at - since >= ASLEEP):
        _clear(state)
        state.stopped_at, state.stopped, state.free_at_stop, state.is_outsider = None, {}, now.free, True
        state.fall, state.unclaimed, state.peak, state.turn = Fall(now, now), 0, 0.0, Turn()
        return [Reclaim(now.floor, trim_line(state))]
    if now.at - since < (LONGEST_STOP if state.fall else STANDSTILL):
        return []
    if state.fall:
        _score(state, state.fall, now)
        state.still = now
    if state.blamed:  # the rest of it may be somebody else's
        taken = sum(it.taken for job, it in state.records.items() if job in state.blamed)
        state.overrun = max(min(state.aimed_at - now.free, taken), state.overrun * 3 / 4)
    guilty = _guilty(state, 1 if now.free < _margin(state) * SLACK else POINTS)  # or no space is left for trials
    limits = {job: _limit(state, job) for job in guilty if state.blamed.intersection(guilty)}
    limits = {job: limit for job, limit in limits.items() if now.free < limit * SLACK}
    if limits:
        _clear(state, but={*_guilty(state, 1), *state.held})
    more = len(limits) * now.floor // 2 + int(state.churn if state.rivals else 0)
    state.held = {**state.held, **{job: limit + more for job, limit in limits.items()}}
    state.stopped_at, state.free_at_stop, state.is_outsider = None, now.free, False
    if not (state.turn.queue or limits):
        untried = state.rivals - {*_guilty(state), *state.held}
        state.turn = Turn(tuple(sorted(untried, key=lambda job: -state.records[job].writes)))
    state.stopped = _trials(state, now, since)
    state.released_at = max(state.stopped.values(), default=now.at)
    if queue := state.turn.queue:
        waiting = state.rivals - state.held.keys() - {queue[0]}
        state.stopped = state.stopped | dict.fromkeys(waiting, now.at + 2 * LONGEST_TURN)
    if limits:
        wait = LONGEST_TURN if limits.keys() & state.rivals else GAPS * state.gap
        state.held_until = state.released_at + wait + (STANDSTILL + LEAD if state.stopped else 0)
    return [Reclaim(max([now.floor, *state.held.values()]))] if limits or now.free < now.floor else []


def _trials(state: State, now: Sample, since: float) -> dict[int, float]:
    """When each goes on: the least suspected first, and at once if nothing speaks against it and it was asleep."""
    records = {job: record for job, record in state.records.items() if job not in state.held}
    asleep = {job for job, it in records.items() if it.slept_from + STANDSTILL < since <= it.woke_at and not it.points}
    tried = list(records.keys() - asleep)
    tried.sort(key=lambda job: (records[job].points, records[job].taken, records[job].woke_at))
    gap = min(TRIAL, ALL_TRIALS / max(len(tried), 1))
    turns = {job: now.at + gap * turn for turn, job in enumerate(tried, bool(asleep))}
    for job in tried[-1:]:  # or a job that wakes at a fixed pace could coincide with it each time
        turns[job] += LEAD * (state.stops % 3)
    return turns


def _clear(state: State, but: Collection[int] = ()) -> None:
    state.records = {job: it if job in but else it._replace(points=0, taken=0) for job, it in state.records.items()}


def _guilty(state: State, points: int = POINTS) -> list[int]:
    suspected = {job: it for job, it in state.records.items() if it.points >= min(points, 2) and job not in state.held}
    left = state.last.free if state.last.at < state.held_until + AFTERMATH else math.inf
    trifle = min(TRIFLE, state.last.floor / MINOR, left)
    least = max([trifle, *(it.taken / MINOR for it in suspected.values())])
    found = [job for job, it in suspected.items() if it.points >= points and it.taken >= least]
    # Waking at the right moment once may be chance.
    return [job for job in found if suspected[job].points > 1 or state.last.jobs.get(job, Work(0, 0)).written >= least]


def _limit(state: State, job: int) -> int:
    """The floor; but jobs that began under it may take three quarters of what they found."""
    now, suspected = state.last, {job, *_guilty(state, 1), *state.held} & state.records.keys()
    taken = sum(state.records[each].taken for each in suspected) + state.unclaimed
    taken += max(state.fall.lost(now), 0) if state.fall else 0
    return int(max(min(now.floor, taken / 3), min(state.job_rate * LAST_STOP, SOONEST * now.floor), _margin(state)))


def _margin(state: State) -> float:
    """What a trial of each suspect could take."""
    count, floor = len(_guilty(state, 1)), state.last.floor
    trial = max(state.overrun, min(floor / 8, state.last.free / 3) if count > 2 else 0)
    return min(OVERRUNS * trial * max(count, 1), SOONEST * floor)
