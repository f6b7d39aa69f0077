"""Freeing space at the floor, the least loss first: the reserve, what the mark allows, a log's middle, a leak."""

import errno
import threading
import time
from typing import Protocol

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.disk import sync_disk
from hermesd_tmp.linux.space import Amount
from hermesd_tmp.pressure.logs import Growth, Log, still_growing
from hermesd_tmp.pressure.policy import Reclaim
from hermesd_tmp.pressure.relief import AtFloor
from hermesd_tmp.pressure.relief_rules import Outcome
from hermesd_tmp.pressure.sample import Gauge
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.cleanup import Cleanup, cleaning
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.quantities import MINUTE, format_size
from hermesd_tmp.state.ledger import Action, Incident
from hermesd_tmp.text import escape, shown

_PATIENCE = 2.0  # with the worker. After that the job is paused, and goes on when the worker has freed space.
_REPORT_EVERY = 10 * MINUTE  # for one log, which may be trimmed ten times a second


class Monitor(Protocol):
    """The daemon's side of one disk. Any thread may call these."""

    def nudge(self) -> None: ...

    def relieve(self, floor: AtFloor | None) -> threading.Event: ...

    def note(self, outcome: Outcome) -> None: ...


class Reclaimer:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._growth, self._lock = monitor, Growth(), threading.Lock()
        self._reported: dict[tuple[str, bool], float] = {}

    def growing_logs(self, disk: Disk, gauge: Gauge) -> list[Log]:
        """Also ahead of the floor, so that there is something to compare with."""
        with self._lock:
            return [] if gauge.of_inodes else self._growth.causes(disk, *gauge.read(disk))

    def reclaim(self, disk: Disk, gauge: Gauge, order: Reclaim, spared_since: float) -> None:
        """`spared_since` is when the oldest of the jobs that may be the cause was started."""
        (free, floor), logs, enough = gauge.read(disk), self.growing_logs(disk, gauge), max(order)
        if free >= (enough if logs else order.under) or not disk.roots or self._has_freed(disk, gauge, enough, None):
            return
        logs = [log for log in self.growing_logs(disk, gauge) or logs if log.item.bytes]
        if gauge.read(disk)[0] >= order.under:
            logs = still_growing(logs, lambda: gauge.read(disk)[0])
        if sum(log.item.bytes for log in logs) >= floor / 2 and self._trim(disk, logs, gauge, enough + floor):
            return
        if gauge.read(disk)[0] < order.under:
            self._has_freed(disk, gauge, order.under, AtFloor(spared_since))

    def _has_freed(self, disk: Disk, gauge: Gauge, under: int, floor: AtFloor | None) -> bool:
        """It waits for the worker only while free space holds, as it does when the cause is stopped."""
        done, deadline, first = self._monitor.relieve(floor), time.monotonic() + _PATIENCE, gauge.read(disk)[0]
        while not done.wait(0.002) and time.monotonic() < deadline and first * 3 / 4 <= gauge.read(disk)[0] < under:
            pass
        return gauge.read(disk)[0] >= under

    def _trim(self, disk: Disk, logs: list[Log], gauge: Gauge, enough: int) -> bool:
        trimmed, first = list[Log](), gauge.read(disk)[0]
        for log in logs:
            scope = Scope(roots=[root for root in disk.roots[log.home] if root.is_managed], is_beside=True)
            try:
                with cleaning(log.home, Actor.PRESSURE, scope) as run:
                    if self._trim_one(run, log):
                        trimmed.append(log)
            except (Error, OSError):  # that home has a bad config, and says so itself
                continue
            if first + sum(each.item.bytes for each in trimmed) >= enough:
                break
        if not trimmed:
            return False
        freed = sum(each.item.bytes for each in trimmed)
        if gauge.read(disk)[0] < first + freed / 2:  # btrfs shows it at its next commit, and a snapshot may have it
            sync_disk(disk.path)
            freed = min(freed, max(gauge.read(disk)[0] - first, 0))
        self._growth.forget()
        self.growing_logs(disk, gauge)
        self._monitor.note(Outcome(Amount(freed, 0), 0, True, 0, frozenset(each.item.file for each in trimmed)))
        return True

    def _trim_one(self, run: Cleanup, log: Log) -> bool:
        item, home, is_dry = log.item, run.home, run.result.dry_run
        try:
            if not run.trim(item):
                return False
        except (FileNotFoundError, BlockingIOError):  # the latter while a survey probes it
            return False
        except OSError as error:
            cause = "this file system cannot punch holes" if error.errno == errno.EOPNOTSUPP else error.strerror
            if self._is_news(item.file, False):
                message = f"{shown(item.file)} is filling the disk and cannot be trimmed: {cause}"
                home.emit(Topic.LOG_UNTRIMMABLE, f"{message}; stop the job or quieten it", name=escape(item.name))
            return False
        if self._is_news(item.file, True):
            now, cause = home.runtime.clock(), "this log was filling the disk"
            end = f"{format_size(item.bytes)} of its middle {'would have been' if is_dry else 'were'} freed"
            home.top.store.ledger.note(
                Incident("trim", now, item.file, cause, now, end, bytes=item.bytes, dry_run=is_dry)
            )
            if not is_dry:
                message = (
                    f"Freed {format_size(item.bytes)} from the middle of {shown(item.file)}, which is filling the "
                    f"disk; its first MiB and last {format_size(run.survey.settings.log_tail)} are intact"
                )
                home.emit(Topic.LOG_TRIMMED, message, name=escape(item.name), bytes=item.bytes)
                run.account.record(item, Action.TRIMMED)
        return not is_dry

    def _is_news(self, path: str, is_trimmed: bool) -> bool:
        now = time.monotonic()
        self._reported = {each: at for each, at in self._reported.items() if now - at < _REPORT_EVERY}
        return self._reported.setdefault((path, is_trimmed), now) == now
