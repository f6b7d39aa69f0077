"""Answers from the measurements: what grew, and how free space has gone."""

import os
from collections.abc import Sequence

from hermesd_tmp.cache.disks import Disk, disks_of
from hermesd_tmp.cache.home import Home
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.names import is_within
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.quantities import DAY
from hermesd_tmp.report.causes import Cause
from hermesd_tmp.text import escape, shown
from hermesd_tmp.usage import tools
from hermesd_tmp.usage.forecast import slow_rate
from hermesd_tmp.usage.growth import Change, Growth
from hermesd_tmp.usage.offers import Offer
from hermesd_tmp.usage.record import Record

_AT_ONCE, _WITH_OFFERS = 0.3, 5.0  # seconds of CPU time for a fresh measurement; else the last one has to do


def cause_of(change: Change, since: float | None, homes: Sequence[Home], offers: Sequence[Offer] | None) -> Cause:
    """`offers` is None if they have not been looked for."""
    ids = [offer.id for offer in offers or () if offer.bears_on(change.path) and offer.kind != "unsaved"]
    what = escape(change.path), change.bytes, change.files, escape(change.largest), change.is_mostly_there
    return Cause(*what, since, None if offers is None else ids, None if ids else tools.remedy_for(change.path, homes))


def causes_in(
    growth: Growth | None, homes: Sequence[Home], offers: Sequence[Offer] | None, of_inodes: bool = False
) -> list[Cause]:
    return [cause_of(each, growth.before.time, homes, offers) for each in growth.causes(of_inodes)] if growth else []


def causes(homes: Sequence[Home], offers: Sequence[Offer]) -> list[Cause]:
    records = [_fresh(disk, _WITH_OFFERS) for disk in disks_of(homes).values()]
    return [cause for record in records for cause in causes_in(record.growth(), homes, offers)]


def since(homes: Sequence[Home], seconds: float, path: str | None) -> Json:
    """For `du --since`. With a path, what lies in it or around it."""
    now, disks, rows, warnings = homes[0].runtime.clock(), list[Json](), list[Json](), list[str]()
    real = path and os.path.realpath(path)
    for disk in disks_of(homes).values():
        record = _fresh(disk, _AT_ONCE)
        if (growth := record.growth(now - seconds, open_up=real)) is None:
            continue
        times = {"since": growth.before.time, "until": growth.after.time}
        disks.append({"path": escape(record.name), "lost_bytes": growth.lost(False), **times})
        for each in (each for each in growth.changes if not real or is_within(each.path, real)):
            amounts = {"bytes": each.bytes, "files": each.files, "largest": escape(each.largest)}
            rows.append({"path": escape(each.path), **amounts, **times})
        warnings += [f"there was no time to measure all of {shown(each)}" for each in growth.left_out]
    rows.sort(key=lambda row: -row["bytes"])
    return {"entries": rows, "disks": disks, "since": now - seconds, "time": now, "warnings": warnings}


def trend(homes: Sequence[Home], days: float) -> Json:
    """Of each disk, that of the cache first."""
    now, disks = homes[0].runtime.clock(), []
    for disk in disks_of(homes).values():
        record, space = Record(disk), space_at(disk.path)
        series = [*((each.time, each.free) for each in record.readings()), (now, space.free)]
        rate, is_news = slow_rate(series)
        points = [{"time": time, "free_bytes": free} for time, free in series if time >= now - days * DAY]
        row = {"path": escape(record.name), "free_bytes": space.free, "total_bytes": space.total, "points": points}
        row |= {"bytes_per_day": round(rate * DAY), "seconds_to_full": round(space.free / rate) if rate else None}
        disks.append(row | {"forecast": is_news, "grew": plain(causes_in(record.growth(), homes, None))})
    return {"disks": disks, "days": days, "time": now, "warnings": []}


def _fresh(disk: Disk, seconds: float) -> Record:
    record = Record(disk)
    record.measure_within(seconds)
    return record
