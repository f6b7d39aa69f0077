"""What a paused job may have made, and may want back. It is idle only because the job is."""

import contextlib
from collections.abc import Callable

from hermesd_tmp.cache.home import Home
from hermesd_tmp.linux import process


def started_at(pid: int) -> float | None:
    with contextlib.suppress(OSError):
        if found := process.find(pid):
            return process.boot_time() + found.started_after_boot - 1  # both clocks are coarse
    return None


def idled_by_a_pause(home: Home, idle: float) -> Callable[[float], bool]:
    """A test of when something was last active: while a job ran, and under `idle` before that was paused."""
    spans = []
    for row in home.top.ledger.paused():
        if not row.is_resumed and (pid := process.pid_if_alive(row.process)) and (start := started_at(pid)):
            spans.append((max(start, row.since - idle), row.since + 1))
    return lambda moment: any(first <= moment <= last for first, last in spans)
