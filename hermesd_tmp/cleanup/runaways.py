"""Finding the writer that is about to fill a disk. This runs beside the worker, which may be deep in a survey.

The fastest leave milliseconds between the mark and a full disk. So who would be stopped is worked out ahead of that.
"""

import contextlib
import os
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cleanup.pauses import Culprit, Pauses
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import mounts, process, writers
from hermesd_tmp.linux.clock import file_time
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.rules import pausing as rules
from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.pausing import FileKey, Loss, Sample, Trail
from hermesd_tmp.rules.relief import is_log
from hermesd_tmp.rules.space import Amount, Space
from hermesd_tmp.rules.units import MINUTE
from hermesd_tmp.state.ledger import Paused
from hermesd_tmp.survey import makers
from hermesd_tmp.survey.footprints import Footprints
from hermesd_tmp.survey.growth import what_grew

_LOOK_AGAIN = 2.0  # at a process, which may have started another program since
_VERDICT_LASTS = 0.25
_TURN = 0.5  # seconds; writers that share a fall may take turns, and not all show in the last of it
_AFTER_A_STOP = 0.25  # the part of the usual fall that is enough to blame the next writer
_STOP_TAKES = 0.02  # for a shell that waits
_LISTING, _LISTING_IN_HASTE = 0.1, 0.3  # the share of the time that reading /proc may take


class Look(NamedTuple):
    space: Space  # just after the stop, if there was one
    is_urgent: bool
    stopped: Sequence[Paused]


class Runaways:
    """Of one file system. One thread at a time uses it."""

    def __init__(self, pauses: Pauses) -> None:
        self._pauses, self._trails = pauses, (Trail(), Trail())
        self._files: list[OpenFile] = []
        self._makers: dict[str, makers.Maker] = {}
        self._scripts: dict[str, process.Process] = {}
        self._footprints = Footprints()
        self._pids: set[int] = set()  # that have been looked at
        self._listed_at = self._listing_took = self._pids_stale_at = 0.0
        self._stopped_at = float("-inf")
        self._in_ram = self._is_urgent = self._is_explained = False
        self._verdicts: dict[Hashable, tuple[float, Culprit | None]] = {}
        self._known: Mapping[str, Paused] = {}  # when those were reached

    def look(self, disk: Disk, mark: Amount) -> Look:
        """Note the size of what is being written, and stop whoever is behind a critical fall."""
        self._list_if_due(disk)
        space = space_at(disk.path)
        sizes = {file.key: size for file in self._files if (size := writers.size_now(file)) is not None}
        counted = self._scripts | {key: each.process for key, each in self._makers.items()}
        written = {key: writers.bytes_written(each.pid, self._in_ram) for key, each in counted.items()}
        self._is_urgent, self._is_explained, due = False, False, list[Culprit]()
        for trail, gauge in zip(self._trails, rules.gauges(space, mark), strict=True):
            if gauge.mark:
                now = Sample(time.monotonic(), file_time(), gauge, {} if gauge.of_inodes else sizes, written)
                due = due or self._judge(disk, trail, now)
        return self._stop(disk, due, space) if due else Look(space, self._is_urgent, [])

    def start_afresh(self) -> None:
        """What stopped writers have taken must not hide the next one. From any thread."""
        self._trails, self._stopped_at = (Trail(), Trail()), time.monotonic()

    def _judge(self, disk: Disk, trail: Trail, now: Sample) -> list[Culprit]:
        """Those that have to be stopped now."""
        trail.add(now)
        least = _AFTER_A_STOP if time.monotonic() < self._stopped_at + MINUTE else 1.0
        loss, rate = trail.loss(now, least), trail.rate(now)
        is_urgent, is_critical = now.gauge.is_urgent(rate), now.gauge.is_critical(rate)
        if is_urgent:
            self._is_urgent, self._is_explained = True, sum(loss.grown.values()) > 0.75 * loss.bytes
        if is_critical and loss.written and now.gauge.is_soon_full(rate):
            self._is_urgent = True  # to catch one of them with a file open
        if not ((is_critical or is_urgent) and (culprits := self._behind(disk, loss))):
            return []
        culprits = self._behind(disk, trail.loss(now, least, _TURN)) + culprits
        if not is_critical:
            self._pauses.prepare()
        return culprits if is_critical else []

    def _stop(self, disk: Disk, culprits: Sequence[Culprit], space: Space) -> Look:
        # Of the files of one writer the last is named. A log is the least to blame, as it can be trimmed.
        culprits = sorted(culprits, key=lambda each: not is_log(os.path.basename(each.path)))
        stopped, paths = self._stop_in_order(culprits), {each.path for each in culprits}
        with contextlib.suppress(OSError):
            space = space_at(disk.path)
        if keys := {file.key for file in self._files if file.path in paths}:
            with contextlib.suppress(OSError, Error):  # those that are stopped have to be reported
                self._list(writers.open_files(disk.device))  # a shell may have forked another writer meanwhile
                self._listed_at = time.monotonic()
                stopped += self._stop_in_order([each for key in keys if (each := self._pausable(disk, key))])
        self._verdicts.clear()
        if stopped:
            self.start_afresh()
        return Look(space, self._is_urgent, stopped)

    def _stop_in_order(self, culprits: Sequence[Culprit]) -> list[Paused]:
        stopped = []
        for culprit in culprits:
            for script in culprit.scripts:
                if rows := self._pauses.stop([culprit._replace(identities=[script])]):
                    writers.wait_until_stopped(script, _STOP_TAKES)
                    stopped += rows
        return stopped + self._pauses.stop(culprits)

    def _behind(self, disk: Disk, loss: Loss) -> list[Culprit]:
        if sum(loss.grown.values()) <= loss.bytes / 2:
            return self._by_count(disk, loss)
        found = {key: each for key in loss.grown if (each := self._verdict(key, partial(self._pausable, disk, key)))}
        return [found[key] for key in rules.runaways({key: loss.grown[key] for key in found}, loss)]

    def _by_count(self, disk: Disk, loss: Loss) -> list[Culprit]:
        """No open file explains the fall, as under `tar x` or a loop that appends. The kernel counts what each process
        writes, but not where. So the count has to match the fall, and its files have to be found on this disk.
        """
        found = {}
        for key in loss.written:
            maker = self._makers.get(key) or self._script_in_cache(disk, key, loss.since)
            if maker and (culprit := self._verdict(key, partial(self._as_culprit, maker))):
                found[key] = culprit
        if not (chosen := rules.runaways({key: loss.written[key] for key in found}, loss)):
            return []
        for key in self._makers.keys() & chosen:
            self._footprints.glance(self._makers[key].process, disk.device, loss.since)
        path = self._footprints.common_directory(chosen) if self._makers.keys() >= set(chosen) else None
        if not path:
            grown = self._verdict((loss.gauge.of_inodes, *sorted(chosen)), partial(self._in_cache, disk, loss, chosen))
            path = grown and grown.path
        return [found[key]._replace(path=path) for key in chosen] if path else []

    def _verdict(self, about: Hashable, reach: Callable[[], Culprit | None]) -> Culprit | None:
        """A recent one stands. One that found nobody is soon reached again, unless that is dear."""
        start, known = time.monotonic(), self._pauses.known
        if known is not self._known:
            self._known, self._verdicts = known, {}
        if about not in self._verdicts or start > self._verdicts[about][0]:
            culprit, now = reach(), time.monotonic()
            lasts = _VERDICT_LASTS if culprit else min(4 * (now - start), _VERDICT_LASTS)
            self._verdicts = {key: each for key, each in self._verdicts.items() if each[0] >= start}
            self._verdicts[about] = now + lasts, culprit
        return self._verdicts[about][1]

    def _script_in_cache(self, disk: Disk, identity: str, since: float) -> makers.Maker | None:
        """If its children have been seen to write there, and nowhere else on this disk."""
        self._footprints.glance(script := self._scripts[identity], disk.device, since)
        homes = [makers.home_of(disk.homes, [path]) for path in self._footprints.directories([identity])]
        return makers.Maker(script, homes[0]) if homes and homes[0] and all(homes) else None

    def _as_culprit(self, maker: makers.Maker) -> Culprit | None:
        identity = maker.process.identity
        with contextlib.suppress(OSError):
            found = process.find(maker.process.pid)
            is_free = found and found.identity == identity and identity not in self._pauses.known
            if found and is_free and maker.home.settings.runaway == "pause" and self._may_stop(found):
                return Culprit(maker.home, "", [identity], self._scripts_above(found))
        return None

    def _in_cache(self, disk: Disk, loss: Loss, identities: Sequence[str]) -> Culprit | None:
        hints, of_inodes = self._footprints.directories(identities), loss.gauge.of_inodes
        fall = Fall(loss.since, loss.bytes // rules.BLOCK if of_inodes else loss.bytes, of_inodes)
        for home, roots in disk.roots.items():
            for root in (root for root in roots if root.is_managed):
                first = [*hints, *home.recent_paths()]
                grown = what_grew(root.real_path, fall, (), lambda: None, 0.6 * fall.lost, first)
                if grown and grown.bytes > loss.bytes / 2 and (grown.files > fall.lost / 2 or not of_inodes):
                    path = os.path.join(grown.path, grown.largest) if grown.files == 1 else grown.path
                    return Culprit(home, path, identities)
        return None

    def _list_if_due(self, disk: Disk) -> None:
        """Never while the disk is moments from full and the files in hand explain that: it is blind meanwhile."""
        start, share = time.monotonic(), _LISTING_IN_HASTE if self._is_urgent else _LISTING
        if not self._is_explained and start >= self._listed_at + self._listing_took / share:
            self._in_ram = mounts.mount_at(disk.path).type in mounts.IN_RAM
            self._list(writers.open_files_lately(disk.device))
            self._list_makers(disk)
            self._listed_at, self._listing_took = start, time.monotonic() - start

    def _list(self, files: list[OpenFile]) -> None:
        self._files = [file for file in files if file.is_written]

    def _list_makers(self, disk: Disk) -> None:
        if (now := time.monotonic()) >= self._pids_stale_at:
            self._pids, self._pids_stale_at = set(), now + _LOOK_AGAIN
        before, self._pids = self._pids, set(process.pids())
        new = makers.find(disk.homes, self._pids - before | {file.pid for file in self._files}, self._files)
        self._makers = {key: each for key, each in self._makers.items() if each.process.pid in self._pids}
        self._makers |= {each.process.identity: each for each in new}
        self._scripts = {key: each for key, each in self._scripts.items() if each.pid in self._pids}
        self._scripts |= {each.identity: each for each in makers.scripts(self._pids - before)}
        self._footprints.keep_only(self._makers.keys() | self._scripts.keys())

    def _pausable(self, disk: Disk, key: FileKey) -> Culprit | None:
        """With those of the file's writers that may be stopped."""
        files = {file.pid: file for file in self._files if file.key == key and file.pid != process.own_pid()}
        identities, scripts, paths = [], [], [file.path for file in files.values()][:1]
        for pid, file in files.items():
            with contextlib.suppress(OSError):
                found = process.find(pid)
                if found is None or writers.size_now(file) is None:
                    continue
                if known := self._pauses.known.get(found.identity):
                    if known.is_resumed:
                        return None
                elif self._may_stop(found):
                    identities.append(found.identity)
                    scripts += self._scripts_above(found)
                    paths += writers.temp_directories(pid)
        home = makers.home_of(disk.homes, paths)
        if not identities or home is None or home.settings.runaway != "pause":
            return None
        return Culprit(home, paths[0], identities, scripts)

    def _scripts_above(self, writer: process.Process) -> list[str]:
        """Where the writer is in a process group of its own, as under `timeout` or `set -m`. If the script that started
        it were to exit, the kernel would send that group SIGHUP; with job control it would run its next command.
        """
        script = process.group_parent(writer)
        if script and self._may_stop(script) and rules.is_script(process.argv_of(script.pid)):
            return [*self._scripts_above(script), script.identity]
        return []

    def _may_stop(self, found: process.Process) -> bool:
        """A terminal's shell would run the rest of the line. One that is stopped already is not ours to resume."""
        if found.has_terminal or found.is_stopped or found.pid == 1 or found.identity in self._pauses.hermeses:
            return False
        return process.is_ours(found.pid) and not rules.is_hermes(process.argv_of(found.pid))
