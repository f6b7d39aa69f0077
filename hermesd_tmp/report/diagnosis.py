"""Finding out what is filling a disk."""

import contextlib
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import RECOVERY, shortfall
from hermesd_tmp.cache.roots import Spellings
from hermesd_tmp.cache.trash import total
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import mounts, process, writers
from hermesd_tmp.linux.space import Amount, Space, space_at
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.names import is_within
from hermesd_tmp.pressure.relief_rules import Outcome
from hermesd_tmp.prune.processes import Processes
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.quantities import MIB
from hermesd_tmp.report import trends
from hermesd_tmp.report.advice import Blame, advise, cure
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.report.suspects import Suspects
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.text import NAMED, escape
from hermesd_tmp.usage import leaks
from hermesd_tmp.usage.fall import Fall
from hermesd_tmp.usage.forecast import cache_is_cause
from hermesd_tmp.usage.growth import Growth
from hermesd_tmp.usage.offers import OUTSIDE, Finder, Offer
from hermesd_tmp.usage.record import Record
from hermesd_tmp.usage.written import Written, most_written

_GROWTH_SPAN = 0.1
_PATIENCE = 3.0  # seconds of CPU time for a fresh measurement; a larger home has those of the background
_IN_A_PAUSE = 0.25  # which has to be told at once
_LARGE = 10_000  # files; measuring as many takes a fifth of a second


class Situation(NamedTuple):
    space: Space  # before relief
    mark: Amount
    is_low: bool
    rate: float = 0.0  # of a steady fall
    fall: Fall | None = None
    relief: Outcome = Outcome()
    paused: Sequence[Paused] = ()
    since: float = 0.0
    is_slow: bool = False  # the disk is days from being full
    is_news: bool = False  # it is worth a fresh measurement


def measure_growth(where: Disk, fall: Fall | None) -> None:
    """Measure everything or, in a large cache, what has lately changed. A moment later, what is likeliest to grow."""
    where = where.answering()
    for home in where.roots:
        with contextlib.suppress(OSError):  # this home cannot be read, and the others still count
            _measure_changes(where, home, fall)
    for _ in range(10):
        time.sleep(_GROWTH_SPAN / 10)
        where.homes[0].runtime.run_urgent_work()
    for home, roots in where.roots.items():
        if (summary := home.inventory.summary.within(roots)).largest:
            uses = Processes(roots, home.runtime).fresh().uses
            written = [name for name, use in uses.items() if use.how == "writing"]
            with contextlib.suppress(OSError):  # as above
                home.inventory.update({*written, *(line.name for line in (*summary.largest, *summary.growing))})


def _measure_changes(where: Disk, home: Home, fall: Fall | None) -> None:
    summary, roots = home.inventory.summary, where.roots[home]
    if not (fall and summary.measured_at and summary.total.inodes > _LARGE):
        home.inventory.rescan(measure=True)
        return
    grown = filter(None, (_in_cache(where, root.real_path, fall) for root in roots))
    paths = [*home.recent_paths(), *(f"{each.path}/{each.largest}" for each in grown)]
    home.inventory.update({found[0] for found in map(Spellings(roots).locate, paths) if found})


def diagnose(where: Disk, situation: Situation) -> Alert:
    """Sizes are the inventories' latest."""
    where = where.answering()
    space, mark, is_low, rate, fall, relief, paused, since, is_slow, is_news = situation
    summaries = {home: home.inventory.summary.within(roots) for home, roots in where.roots.items()}
    growth = {home: sum(line.growth for line in summary.growing) for home, summary in summaries.items()}
    held = total(Amount(each.total.bytes, each.total.inodes) for each in summaries.values())
    rate = rate if is_slow else max(rate, sum(growth.values()))
    leaking = {home: leak for home, roots in where.roots.items() if (leak := leaks.find(home, roots, fall))}
    inside = [root.real_path for roots in where.roots.values() for root in roots]
    files = [file for file in writers.open_files(where.device) if file.bytes >= MIB]
    in_cache = [file for file in files if file.path.startswith(tuple(f"{top}/" for top in inside))]
    if fall is None:
        is_cause = cache_is_cause(space, mark, total([held, relief.freed]), sum(growth.values()), rate)
    else:
        gained = sum(_weight(grown, fall) for top in inside if (grown := _in_cache(where, top, fall)))
        gained += 0 if fall.of_inodes else _nameless(in_cache, fall)
        is_cause = gained > fall.lost / 2 or sum(growth.values()) >= rate / 2 > 0
    has_paused = any(is_within(row.path, top) for row in paused for top in inside)
    of_inodes = space.free_inodes < mark.inodes
    patience = (_IN_A_PAUSE if paused else _PATIENCE) if is_news else 0
    measured = None if is_cause and fall else _measured(where, patience, of_inodes)
    if measured and fall is None and (causes := measured.causes(of_inodes)):
        is_cause = causes[0].path in inside
    is_cause = bool(summaries) and (is_cause or relief.was_cause or bool(leaking) or has_paused)
    home = max(summaries, key=lambda each: (each in leaking, growth[each], summaries[each].total.bytes), default=None)

    distinct = list({file.key: file for file in files}.values())
    elsewhere = [file for file in distinct if not file.is_deleted and file not in in_cache]
    suspects = Suspects(where)
    growing, largest, family = suspects.in_cache(home, leaking.get(home)) if home else ([], [], None)
    jobs = {pid: row for row in paused if (pid := process.pid_if_alive(row.process))}
    began = fall.since if fall and is_cause else math.inf
    blame = Blame([file for file in files if file.is_deleted], began, leaking.get(home) if home else None, jobs)
    need = shortfall(space_at(where.path), Amount(int(mark.bytes * RECOVERY), int(mark.inodes * RECOVERY)))
    need = need if any(need) else shortfall(space, mark) if is_low else Amount(mark.bytes, 0)
    offers = None if is_cause or paused else _offers(where)  # a pause is told at once
    grew = [] if is_cause else trends.causes_in(measured, where.homes, offers, of_inodes)
    was_low = measured is None or measured.before.free < mark.bytes or measured.before.free_inodes < mark.inodes
    if is_low and was_low and not (grew or is_cause or paused) and (most := Record(where).largest(of_inodes)):
        grew = [trends.cause_of(most, None, where.homes, offers)]
    advice = cure(grew, offers or ()) or advise(
        None if is_slow and not is_cause else home, where.roots[home] if home else (), blame, need, offers or ()
    )
    spared = home.store.trash.spared() if home else []
    spared = [item for item in spared if mounts.mount_at(item.batch).device == where.device]
    alert = Alert(
        path=escape(where.paths[home] if home else where.path),
        managed=bool(summaries),
        forecast=not is_low,
        cause="cache" if is_cause else "elsewhere",
        min_free_bytes=mark.bytes,
        min_free_inodes=mark.inodes,
        freed_bytes=relief.freed.bytes,
        shared_bytes=relief.shared,
        cache_bytes=held.bytes,
        growth=round(rate),
        growing=growing,
        largest=largest,
        writers=[suspects.writer(file) for file in elsewhere[:3]],
        deleted_open=[suspects.writer(file) for file in [each for each in distinct if each.is_deleted][:3]],
        family=family,
        grown=grew[0].as_folder() if grew else None,
        grew=grew,
        left_out=[escape(path) for path in measured.left_out] if measured and not is_cause else (),
        chosen=escape(where.chosen[0]) if where.chosen else None,
        advice=advice,
        paused=[suspects.at(row.path, pid) for pid, row in jobs.items()],
        trimmed=[suspects.at(path, next((f.pid for f in files if f.path == path), None)) for path in relief.trimmed],
        evicted=relief.evicted,
        evicted_names=[escape(name) for name in relief.first_evicted],
        spared=[escape(item.name) for item in spared[:NAMED]],
        spared_bytes=total(spared).bytes,
        since=since,
    )
    return alert.at(space)


def _measured(where: Disk, patience: float, of_inodes: bool) -> Growth | None:
    record = Record(where)
    if patience:
        record.measure_within(patience)
    return record.growth(of_inodes=of_inodes)


def _offers(where: Disk) -> list[Offer] | None:
    """Those outside the caches, where relief does not go."""
    try:
        return Finder(where.homes, Scope(patience=1), where.device).offers(OUTSIDE)
    except (OSError, Error):
        return None


def _in_cache(where: Disk, top: str, fall: Fall) -> Written | None:
    """It is enough to know that most of the fall is there."""
    first = [path for home in where.roots for path in home.recent_paths()]
    enough = math.inf if fall.of_inodes else 0.6 * fall.lost
    return most_written(top, fall, where.homes[0].runtime.run_urgent_work, enough, first)


def _nameless(files: list[OpenFile], fall: Fall) -> int:
    """The bytes of those being written that no search finds, such as Python's `TemporaryFile`."""
    return sum({file.key: file.bytes for file in files if file.is_deleted and file.written >= fall.since}.values())


def _weight(grown: Written, fall: Fall) -> int:
    return grown.files if fall.of_inodes else grown.bytes
