"""Trimming logs on one file system: as a step of relief or, for those that cannot wait, on a thread beside it."""

import contextlib
import errno
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cleanup.gain import Gain
from hermesd_tmp.cleanup.logs import Logs
from hermesd_tmp.cleanup.run import Actor, Cleanup, cleaning
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, mounts, writers
from hermesd_tmp.rules.relief import Item, Outcome, cannot_wait, is_log
from hermesd_tmp.rules.space import Amount, is_nearly_gone, marks
from hermesd_tmp.rules.text import escape, shown
from hermesd_tmp.rules.units import MINUTE, format_size
from hermesd_tmp.state.ledger import Action
from hermesd_tmp.survey.scan import Scope

_REPORT_EVERY = 10 * MINUTE  # for one log, which may be trimmed ten times a second
_HEAD_START = 0.02  # that the steps in their order have, and in which a log shows its speed
_RECENT = 2.0


class Trimmer:
    def __init__(self) -> None:
        self.has_trimmed = False  # since relief last cleared this
        self._lock = threading.Lock()
        self._lengths: dict[str, tuple[float, int]] = {}  # of open logs, and when they had them
        self._reported: dict[tuple[Home, str, bool], float] = {}

    def trim(self, run: Cleanup, item: Item) -> bool:
        name = shown(item.file)
        try:
            with self._lock:
                if not run.trim(item):
                    return False
                self.has_trimmed = True
        except (FileNotFoundError, BlockingIOError):  # the latter while a survey probes it
            return False
        except OSError as error:
            cause = "this file system cannot punch holes" if error.errno == errno.EOPNOTSUPP else error.strerror
            if self._is_news((run.home, item.file, False)):
                message = f"{name} is filling the disk and cannot be trimmed: {cause}; stop the job or quieten it"
                run.home.emit(Topic.LOG_UNTRIMMABLE, message, name=escape(item.name))
            return False
        if self._is_news((run.home, item.file, True)):
            message = (
                f"Freed {format_size(item.bytes)} from the middle of {name}, which is filling the disk; "
                f"its first MiB and last {format_size(run.survey.settings.log_tail)} are intact"
            )
            run.home.emit(Topic.LOG_TRIMMED, message, name=escape(item.name), bytes=item.bytes)
            run.record(item, Action.TRIMMED)
        return True

    def meanwhile(self, path: str, homes: Mapping[Home, Sequence[Root]], is_waiting: Callable[[], bool]) -> Outcome:
        """While relief waits for the worker, or surveys."""
        if not (urgent := self._urgent(path)) or not is_waiting():
            return Outcome()
        gain, trimmed = Gain(path), set()
        for home, roots in homes.items():
            managed = [root for root in roots if root.is_managed]
            items = Logs(home, managed).trimmable(urgent, is_full=False)
            if items and is_nearly_gone(space := gain.space(), marks(space, home.settings.min_free)):
                scope = Scope(roots=managed, is_beside=True)
                with contextlib.suppress(Error, OSError), cleaning(home, Actor.PRESSURE, scope) as run:
                    gain.prepare()
                    for item in (item for item in items if self.trim(run, item)):
                        gain.expect(Amount(item.bytes, 0))
                        trimmed.add(item.file)
        gain.confirm()
        return Outcome(gain.freed, 0, bool(trimmed), 0, frozenset(trimmed))

    def _urgent(self, path: str) -> set[str]:
        files = writers.open_files_lately(mounts.mount_at(path).device)
        logs = {file.path for file in files if not file.is_deleted and is_log(os.path.basename(file.path))}
        recent = {log: seen for log, seen in self._lengths.items() if seen[0] > time.monotonic() - _RECENT}
        before = _lengths_of(logs) | recent
        time.sleep(_HEAD_START if logs else 0)
        self._lengths, space = _lengths_of(logs & before.keys()), disk.space_at(path)
        rates = {log: (size - before[log][1]) / (at - before[log][0]) for log, (at, size) in self._lengths.items()}
        return {log for log, rate in rates.items() if cannot_wait(rate, space)}

    def _is_news(self, key: tuple[Home, str, bool]) -> bool:
        with self._lock:
            now = time.monotonic()
            self._reported = {each: at for each, at in self._reported.items() if now - at < _REPORT_EVERY}
            return self._reported.setdefault(key, now) == now


def _lengths_of(logs: set[str]) -> dict[str, tuple[float, int]]:
    lengths = {}
    for log in logs:
        with contextlib.suppress(OSError):
            lengths[log] = time.monotonic(), os.lstat(log).st_size
    return lengths
