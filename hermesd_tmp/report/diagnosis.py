"""Finding out what is filling a disk."""

import contextlib
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.inventory import Line
from hermesd_tmp.linux import mounts, process, writers
from hermesd_tmp.linux.clock import file_time
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.report.advice import advise
from hermesd_tmp.report.alerts import Alert, Family, GrownFolder, Suspect
from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.pausing import is_hermes
from hermesd_tmp.rules.relief import Outcome, total
from hermesd_tmp.rules.space import Amount, Space, cache_is_cause, shortfall
from hermesd_tmp.rules.text import escape
from hermesd_tmp.rules.units import DAY, MIB
from hermesd_tmp.survey import leaks
from hermesd_tmp.survey.growth import Grown, what_grew
from hermesd_tmp.survey.processes import Processes

_GROWTH_SPAN = 0.1


class Situation(NamedTuple):
    space: Space  # before relief
    mark: Amount
    is_low: bool
    rate: float = 0.0  # of a steady fall
    fall: Fall | None = None
    relief: Outcome = Outcome()


def measure_growth(where: Disk) -> None:
    """Measure everything, and a moment later what is likeliest to be growing."""
    for home in where.roots:
        with contextlib.suppress(OSError):
            home.inventory.rescan(measure=True)
    for _ in range(10):
        time.sleep(_GROWTH_SPAN / 10)
        where.homes[0].runtime.run_urgent_work()
    for home, roots in where.roots.items():
        if (summary := home.inventory.summary).largest:
            uses = Processes(roots, home.runtime.heartbeat).fresh().uses
            written = [name for name, use in uses.items() if use.how == "writing"]
            with contextlib.suppress(OSError):
                home.inventory.update({*written, *(line.name for line in (*summary.largest, *summary.growing))})


def diagnose(where: Disk, situation: Situation) -> Alert:
    """Sizes are the inventories' latest."""
    space, mark, is_low, rate, fall, relief = situation
    summaries = {home: home.inventory.summary for home in where.roots}
    growth = {home: sum(line.growth for line in summary.growing) for home, summary in summaries.items()}
    held = total(Amount(each.total.bytes, each.total.inodes) for each in summaries.values())
    rate = max(rate, sum(growth.values()))
    leaking = {home: leak for home, roots in where.roots.items() if (leak := leaks.find(home, roots, fall))}
    inside = [root.real_path for roots in where.roots.values() for root in roots]
    if fall is None:
        is_cause = cache_is_cause(space, mark, total([held, relief.freed]), sum(growth.values()), rate)
    else:
        gained = sum(_weight(grown, fall) for top in inside if (grown := _search(where, top, fall, ())))
        is_cause = gained > fall.lost / 2 or sum(growth.values()) >= rate / 2 > 0
    is_cause = bool(summaries) and (is_cause or relief.was_cause or bool(leaking))
    home = max(summaries, key=lambda each: (each in leaking, growth[each], summaries[each].total.bytes), default=None)

    files = [file for file in writers.open_files(where.device) if file.bytes >= MIB]
    in_cache = [file for file in files if file.path.startswith(tuple(f"{top}/" for top in inside))]
    distinct = list({file.key: file for file in files}.values())
    growing, largest, family = _in_cache(where, home, leaking.get(home)) if home else ([], [], None)
    blamed = [file for file in files if file.is_deleted or (is_cause and file in in_cache)]
    need = shortfall(space_at(where.path), mark)
    need = need if any(need) else shortfall(space, mark) if is_low else Amount(mark.bytes, 0)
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
        writers=[_writer(file) for file in distinct if not file.is_deleted and file not in in_cache][:3],
        deleted_open=[_writer(file) for file in distinct if file.is_deleted][:3],
        family=family,
        grown=None if is_cause else _grown_elsewhere(where, fall, inside),
        chosen=escape(where.chosen[0]) if where.chosen else None,
        advice=advise(home, where.roots[home] if home else (), _endable(blamed), need),
    )
    return alert.at(space)


def _in_cache(where: Disk, home: Home, leak: leaks.Leak | None) -> tuple[list[Suspect], list[Suspect], Family | None]:
    summary, records = home.inventory.summary, home.inventory.records
    uses = Processes(where.roots[home], home.runtime.heartbeat).fresh().uses

    def suspect(line: Line) -> Suspect:
        pid = uses[line.name].pid or None if line.name in uses else None
        path, command = escape(home.path_of(line.name)), process.command_of(pid) if pid else None
        return Suspect(escape(line.name), path, line.bytes, round(line.growth), pid, command)

    family = next((Family(escape(line.name), line.entries, line.bytes, False) for line in summary.families), None)
    if leak:
        size = sum(records[name].all_bytes for name in leak.oldest_first if name in records)
        family = Family(escape(leak.prefix), len(leak.oldest_first), size, True)
    return [*map(suspect, summary.growing)], [*map(suspect, summary.largest[:3])], family


def _grown_elsewhere(where: Disk, fall: Fall | None, skip: list[str]) -> GrownFolder | None:
    """In the places where an agent writes. With no fall on record, it goes by the last day."""
    is_known, fall = fall is not None, fall or Fall(file_time() - DAY, 4 * MIB, False)
    reach, searched, found = where.homes[0].reach, list(skip), list[Grown]()
    for top in map(
        reach.resolve, [*where.chosen, where.homes[0].top.path, "/tmp", os.path.expanduser("~"), "/var/tmp"]
    ):
        if top and top != "/" and top not in searched and mounts.table().holding(top).device == where.device:
            found += filter(None, [_search(where, top, fall, searched)])
            searched.append(top)
            if is_known and any(_weight(each, fall) > fall.lost / 2 for each in found):
                break
    best = max(found, key=lambda each: _weight(each, fall), default=None)
    if best is None or _weight(best, fall) < fall.lost / 4:
        return None
    return GrownFolder(escape(best.path), best.bytes, best.files, escape(best.largest))


def _search(where: Disk, top: str, fall: Fall, skip: Sequence[str]) -> Grown | None:
    return what_grew(top, fall, skip, where.homes[0].runtime.run_urgent_work)


def _weight(grown: Grown, fall: Fall) -> int:
    return grown.files if fall.of_inodes else grown.bytes


def _endable(files: list[OpenFile]) -> list[OpenFile]:
    """No advice ends Hermes."""
    spared = set()
    for file in files:
        with contextlib.suppress(OSError):
            if is_hermes(process.argv_of(file.pid)):
                spared.add(file.key)
    return [file for file in files if file.key not in spared]


def _writer(file: OpenFile) -> Suspect:
    return Suspect(None, escape(file.path), file.bytes, 0, file.pid, process.command_of(file.pid))
