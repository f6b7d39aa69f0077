"""Making room: gather what could go, let `rules.relief` plan, and carry the plan out until there is enough."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.roots import OpenFolder, open_folders
from hermesd_tmp.cleanup import trash
from hermesd_tmp.cleanup.run import Cleanup, SettingsChanged, cleaning
from hermesd_tmp.linux import disk
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder
from hermesd_tmp.rules.policy import Settings
from hermesd_tmp.rules.relief import Item, Log, Step, hole_in, plan
from hermesd_tmp.rules.space import Amount, marks, shortfall
from hermesd_tmp.rules.text import counted, shown
from hermesd_tmp.rules.units import MIB, MINUTE, format_size
from hermesd_tmp.state.ledger import Event
from hermesd_tmp.survey.scan import Survey

_Folders = dict[Folder, OpenFolder]
_SAMPLE_GAP = 0.02
_REPORT_EVERY = 10 * MINUTE  # for one log, which may be trimmed ten times a second


class Relief:
    def __init__(self, store: Store, contents: trash.Contents) -> None:
        self._store, self._contents = store, contents
        self._idle: list[Item] = []
        self._idle_stale_at = 0.0
        self._log_sizes: dict[str, int] = {}
        self._reported: dict[str, float] = {}

    def for_pressure(self) -> Amount:
        """Free space on the cache's file system, if it is below the mark. Returns what was freed."""
        settings = self._store.settings_for_removal()
        path = f"{self._store.home}/cache/terminal"
        space = disk.space_at(path)
        mark = marks(space, settings.min_free)
        need = shortfall(space, mark)

        def is_enough() -> bool:
            now = disk.space_at(path)
            return (not need.bytes or now.free >= 2 * mark.bytes) and (
                not need.inodes or now.free_inodes >= 2 * mark.inodes
            )

        return self.relieve(settings, "pressure", need, mark, is_enough) if any(need) else Amount(0, 0)

    def for_budget(self) -> int:
        """Bring the cache and its trash down to `max_size`. Returns by how much they are still over."""
        settings = self._store.settings_for_removal()
        size = self._store.inventory.total.bytes + sum(item.bytes for item in self._contents.items())
        if size <= settings.max_size:
            return 0
        over = int(size - settings.max_size)
        return max(over - self.relieve(settings, "budget", Amount(over, 0), Amount(0, 0), lambda: False).bytes, 0)

    def relieve(self, settings: Settings, cause: str, need: Amount, mark: Amount, enough: Callable[[], bool]) -> Amount:
        store = self._store
        freed = Amount(0, 0)
        purged: list[Item] = []
        with store.cleanup_lock(), open_folders(store.home, settings.manage) as folders:
            survey = Survey(store, min(settings.min_idle, settings.max_age), settings.age_by)
            in_trash = self._contents.items()
            if cause == "pressure":
                # Only what lies on the file system that is short can help it.
                device = disk.device_at(f"{store.home}/cache/terminal")
                folders = {folder: opened for folder, opened in folders.items() if os.fstat(opened.fd).st_dev == device}
                in_trash = in_trash if disk.device_at(os.path.dirname(store.ledger.path)) == device else []
            growing = self._growing_logs(survey, folders) if cause == "pressure" else []
            steps = plan(need, mark, in_trash, self._idle_entries(survey, folders), growing, settings, survey.now)
            with cleaning(store, settings, survey, cause) as run, contextlib.suppress(SettingsChanged):
                for step in steps:
                    if enough():
                        break
                    store.host.heartbeat()
                    run.check_settings()
                    if self._carry_out(step, settings, survey, run, folders, cause):
                        freed = Amount(freed.bytes + step.item.bytes, freed.inodes + step.item.inodes)
                        purged += [step.item] if step.action == "purge" else []
            if any(step.action in ("expire", "evict") for step in steps):
                self._idle_stale_at = 0.0
        if purged:
            size = sum(item.bytes for item in purged)
            message = (
                f"Deleted {counted(len(purged), 'entry')} ({format_size(size)}) from the trash early, to make room"
            )
            store.report("trash.purged", message, reason=cause, bytes=size)
        return freed

    def _carry_out(
        self, step: Step, settings: Settings, survey: Survey, run: Cleanup, folders: _Folders, cause: str
    ) -> bool:
        item = step.item
        if step.action == "purge":
            if failures := trash.purge_item(self._store, run.staging, item):
                run.fail(item.name, "; ".join(failures))
            else:
                self._store.ledger.record(Event(survey.now, item.name, "", "purged", cause, cause, item.bytes, 0))
            return not failures
        folder, stem = names.split(item.name)
        entry = survey.entry(folders[folder], stem) if folder in folders else None
        if entry is None:
            return False
        if step.action == "trim":
            survey.add_activity([entry])
            shielded = entry.facts.holds.keys() & {"pinned", "user_owned", "mount", "unsure"}
            return not shielded and self._trim(entry.opened, stem, item, settings.log_tail, survey.now)
        verdict = survey.judge(entry)
        if verdict.keep or verdict.last_activity > item.since:
            return False
        return run.take([entry], "expired" if step.action == "expire" else cause, to_trash=False) > 0

    def _idle_entries(self, survey: Survey, folders: _Folders) -> list[Item]:
        """What nothing holds. The list is reused for a while, since each entry is looked at again before it goes."""
        start = time.monotonic()
        if start >= self._idle_stale_at:
            names_left: dict[int, int] = {}
            self._idle = [
                Item(entry.facts.name, verdict.last_activity, entry.size.freed(names_left), entry.size.inodes)
                for opened in folders.values()
                for batch in survey.batches(opened, opened.listing()[0])
                for entry in batch
                if not (verdict := survey.judge(entry)).keep
            ]
            self._idle_stale_at = start + 20 * (time.monotonic() - start)
        return self._idle

    def _growing_logs(self, survey: Survey, folders: _Folders) -> list[Log]:
        """Logs that are longer than at the last look or, on a disk with no room to grow, open for writing."""

        def sample() -> list[Log]:
            logs = []
            for name in jobs:
                folder, stem = names.split(name)
                with contextlib.suppress(OSError, KeyError):
                    found = os.lstat(f"{stem}.log", dir_fd=folders[folder].fd)
                    is_recent = is_full or found.st_mtime > time.time() - MINUTE
                    if is_recent and stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
                        logs.append(Log(name, found.st_size, found.st_blocks * 512))
            return logs

        jobs = self._store.inventory.open_jobs()
        is_full = disk.space_at(f"{self._store.home}/cache/terminal").free < MIB
        logs = sample()
        if any(log.name not in self._log_sizes for log in logs):
            self._log_sizes = {log.name: log.size for log in logs} | self._log_sizes
            time.sleep(_SAMPLE_GAP)
            logs = sample()
        before, self._log_sizes = self._log_sizes, {log.name: log.size for log in logs}
        self._reported = {key: at for key, at in self._reported.items() if time.monotonic() - at < _REPORT_EVERY}
        uses = survey.activity.fresh().uses if is_full and logs else {}
        stalled = {name for name, use in uses.items() if use.how == "writing"}
        return [log for log in logs if log.size > before.get(log.name, log.size) or log.name in stalled]

    def _trim(self, opened: OpenFolder, stem: str, item: Item, log_tail: float, now: float) -> bool:
        name = shown(item.name)
        try:
            fd = os.open(f"{stem}.log", os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened.fd)
            try:
                offset, length = hole_in(os.fstat(fd).st_size, log_tail)
                disk.punch_hole(fd, offset, length)
            finally:
                os.close(fd)
        except OSError as error:
            cause = "this file system cannot punch holes" if error.errno == errno.EOPNOTSUPP else error.strerror
            if self._is_news(f"failed {item.name}"):
                message = f"{name}.log is filling the disk and cannot be trimmed: {cause}; stop the job or quieten it"
                self._store.report("log.untrimmable", message, entry=name)
            return False
        if self._is_news(item.name):
            message = (
                f"Freed {format_size(item.bytes)} from the middle of {name}.log, which is filling the disk; "
                f"its first MiB and last {format_size(log_tail)} are intact"
            )
            self._store.report("log.trimmed", message, entry=name, bytes=item.bytes)
            self._store.ledger.record(Event(now, item.name, "job", "trimmed", "pressure", "pressure", item.bytes, 0))
        return True

    def _is_news(self, key: str) -> bool:
        is_news = key not in self._reported
        self._reported.setdefault(key, time.monotonic())
        return is_news
