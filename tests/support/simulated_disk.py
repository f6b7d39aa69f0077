"""A disk, its writers and the guard's part, in steps of a millisecond, around the real policy."""

import math
import random
from dataclasses import dataclass

from hermesd_tmp.pressure import policy
from hermesd_tmp.pressure.policy import Pause, Reclaim, Sample, Work

MIB, STEP = 1 << 20, 0.001


@dataclass
class Program:
    """It writes a burst at some speed, sleeps, and does so again."""

    speed: float = 0
    burst: float = math.inf
    sleep: float = 0
    total: float = math.inf
    is_job: bool = True
    is_counted: bool = True  # not so with fallocate
    is_elsewhere: bool = False  # on another disk
    is_tidy: bool = False  # it deletes each burst before the next
    replaces: float = 0  # so long after each burst it deletes the one before, as `mv` does
    keeps: float = 0  # this part of what it `replaces` stays, as a database does when its journal goes
    is_net: bool = True  # its count goes down by what it deletes; not so in RAM
    is_busy: bool = False  # it computes instead of sleeping
    wakes_at: float = 0
    lead: float = 0  # after a stop, it runs for so long before it writes again
    tail: float = 0  # after a burst, it has to run for so long before its sleep begins, as a shell does
    owes: float = 0
    writes_at: float = 0
    frees_at: float = math.inf
    ran: int = 0
    written: float = 0
    deleted: float = 0
    in_burst: float = 0
    delay: float = 0
    is_paused: bool = False
    has_failed: bool = False

    @property
    def is_running(self):
        return self.written < self.total and not (self.is_paused or self.has_failed)

    def run(self, now, free, chance):
        """Returns what it takes."""
        if self.owes > 0:
            self.ran, self.owes, self.wakes_at = self.ran + 1, self.owes - STEP, now + self.sleep
            return 0
        self.ran += self.is_busy or now >= self.wakes_at
        if now >= self.frees_at:
            self.ran, self.frees_at = self.ran + 1, math.inf
            return -self.burst * (1 - self.keeps)
        if now < max(self.wakes_at, self.writes_at):
            return 0
        freed = 0
        if self.in_burst >= self.burst:
            freed, self.in_burst = self.in_burst * self.is_tidy, 0
            self.deleted += freed * self.is_net
        size = min(self.speed * STEP, self.burst - self.in_burst, self.total - self.written)
        self.has_failed = size > free + freed and not self.is_elsewhere
        self.written, self.in_burst = self.written + size, self.in_burst + size
        if self.in_burst >= self.burst:
            self.wakes_at = now + self.replaces + self.sleep * chance.uniform(1, 1.1)
            self.frees_at, self.owes = now + self.replaces if self.replaces else math.inf, self.tail
        return 0 if self.is_elsewhere else min(size - freed, free)


def simulate(seed, programs, free, floor, seconds=60, lateness=0.0005, reading=0):
    """Until all that write to the disk have ended or are paused. Returns free space, and how often it was reclaimed.

    Each sample takes the time of `reading`, and comes later still by `lateness` on average.
    """
    chance, state, due, reclaims, stopped = random.Random(seed), None, 0, 0, set()
    jobs = {number: each for number, each in enumerate(programs) if each.is_job}
    writers = [each for each in programs if each.speed and not (each.is_elsewhere or each.is_tidy)]
    writers = [each for each in writers if each.keeps or not each.replaces]
    for now in (tick * STEP for tick in range(int(seconds / STEP))):
        if now >= due:
            is_close = bool(state and policy.is_close(state, int(free)))
            found = {
                n: Work(it.ran, int(it.written - it.deleted) * it.is_counted) for n, it in jobs.items() if it.is_running
            }
            sample = Sample(now, int(free), floor, found if is_close else {}, is_close)
            state, actions = policy.step(state or policy.alerted(policy.start(sample), now), sample)
            reclaims += sum(isinstance(action, Reclaim) for action in actions)
            for job in (action.job for action in actions if isinstance(action, Pause)):
                jobs[job].is_paused = True
            before, stopped = stopped, {*state.stopped, *state.held}
            for job in before ^ stopped:
                jobs[job].ran += 1  # taking a signal is running too
                jobs[job].writes_at = now + jobs[job].lead
            due = now + (0 if actions and not is_close else policy.delay(state))
            due += reading + chance.expovariate(1 / lateness)
        for number, each in enumerate(programs):
            if number in stopped:
                each.delay += STEP
            elif each.is_running:
                free -= each.run(now, free, chance)
        if not (stopped or any(each.is_running for each in writers)):
            break
    return free, reclaims
