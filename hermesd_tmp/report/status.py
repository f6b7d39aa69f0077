"""The picture that `status` shows. Slow work measures it; reading it costs a few system calls."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from hermesd_tmp.cache.disks import disks_of
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.inventory import Calm
from hermesd_tmp.cache.marks import floors, is_short, marks
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cache.totals import Total
from hermesd_tmp.events import Problem
from hermesd_tmp.linux import disk, mounts, tree, uses
from hermesd_tmp.linux.locks import Locked
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.protocol import Json, plain
from hermesd_tmp.prune.scan import Scope, surveying
from hermesd_tmp.report import stuck
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.report.diagnosis import Situation, diagnose
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.state.origins import Origin
from hermesd_tmp.text import escape, shown


@dataclass(frozen=True, slots=True)
class Upkeep:
    """The part of a status that only a daemon has."""

    daemon: dict[str, int] | None = None
    next_sweep: float | None = None
    watcher: Json = field(default_factory=lambda: {"mode": "none", "healthy": False})
    refreshing: bool = False
    alerts: Sequence[Alert] = ()
    problems: Sequence[Problem] = ()


def measure(home: Home, with_reasons: bool = False) -> None:
    home.store.migrate()
    home.inventory.rescan(measure=True)
    measure_trash(home)
    summary = home.inventory.summary
    calm = dict(summary.calm)
    for root in (root for root in home.caches.managed() if home.reach.can_touch(root.path)):
        if not is_short(space := space_at(root.path), marks(space, home.settings.min_free)):
            calm[root.folder.root] = Calm(summary.within([root]).total.bytes, space.free)
    home.inventory.publish(calm=calm)
    if with_reasons and summary.largest:
        with contextlib.suppress(Locked):  # another process is at work, so the last ones stand
            _judge_the_largest(home)
    stuck.review(home)
    home.caches.probe_mounts()
    scratch = _scratch(home)
    last_sweep = home.store.ledger.get("last_sweep") or home.inventory.summary.last_sweep  # it may be another process's
    home.inventory.publish(last_sweep=last_sweep, scratch=scratch, measured_at=home.runtime.clock())


def _judge_the_largest(home: Home) -> None:
    largest, reasons = [line.name for line in home.inventory.summary.largest], {}
    with surveying(home, Scope(patience=1)) as survey:  # not thorough, as these are large
        for name in largest:
            home.runtime.run_urgent_work()
            if entry := survey.entry(name):
                reasons[name] = survey.judge(entry).reason
        home.inventory.publish(reasons=reasons, origins={name: survey.origins.of(name) for name in largest})


def measure_trash(home: Home) -> None:
    items = home.store.trash.items()
    home.inventory.publish(trash=Total(len(items), sum(item.bytes for item in items)))


def without_daemon(home: Home, paused: Callable[[str], Sequence[Paused]]) -> Upkeep:
    """A one-off command measures now, and has no history of free space to go by."""
    measure(home, with_reasons=True)
    alerts = []
    for where in disks_of([home]).values():
        space = space_at(where.path)
        if is_short(space, mark := marks(space, home.settings.min_free)):
            alerts.append(diagnose(where, Situation(space, mark, True, paused=paused(where.device), is_news=True)))
    return Upkeep(alerts=alerts)


def status(home: Home, temp_dir: str, upkeep: Upkeep, problems: list[Problem]) -> Json:
    settings, summary = home.settings, home.inventory.summary
    # One reading for each disk, so that no two figures in an answer disagree.
    space = there = space_at(home.caches.current.path)
    if mounts.mount_at(temp_dir).device != home.caches.current.device:
        there = space_at(temp_dir)
    readings = {escape(temp_dir): there, escape(home.caches.current.path): space}
    alerts = [alert.at(readings[alert.path]) if alert.path in readings else alert for alert in upkeep.alerts]
    mark = marks(space, settings.min_free)
    return plain(upkeep) | {  # type: ignore[no-any-return]
        "home": escape(home.path),
        "cache": escape(home.caches.current.path),
        "entries": summary.total.entries,
        "bytes": summary.total.bytes,
        "kinds": {str(kind): {"entries": row.entries, "bytes": row.bytes} for kind, row in summary.kinds.items()},
        "largest": [
            {"name": escape(line.name), "kind": str(line.kind), "bytes": line.bytes, "growth": round(line.growth)}
            | {"reason": plain(summary.reasons.get(line.name)), **plain(summary.origins.get(line.name, Origin()))}
            for line in summary.largest
        ],
        "families": [
            {"prefix": escape(line.name), "entries": line.entries, "bytes": line.bytes} for line in summary.families
        ],
        "trash": {"entries": summary.trash.entries, "bytes": summary.trash.bytes},
        "scratch": summary.scratch,
        "measured_at": summary.measured_at,
        "free_bytes": space.free,
        "total_bytes": space.total,
        "free_inodes": space.free_inodes,
        "total_inodes": space.total_inodes,
        "min_free_bytes": mark.bytes,
        "floor_bytes": floors(space, mark).bytes,
        "mode": settings.mode,
        "pressure": is_short(space, mark) or any(not alert.forecast for alert in upkeep.alerts),
        "quota": space.is_quota,
        "alerts": plain(alerts),
        "problems": plain(problems),
        "config_error": str(problem) if (problem := home.live.current().problem) else None,
        "stuck": stuck.standing(home),
        "filesystem": {"type": mounts.mount_at(temp_dir).type or None, "ram": disk.is_ram(temp_dir)}
        | {"free_bytes": there.free, "total_bytes": there.total, "quota": there.is_quota},
        "last_sweep": summary.last_sweep,
        "proc_hidden": uses.is_confined(),
        "hidepid": uses.has_hidepid(),
        "without_undo": [escape(root.path) for root in _without_undo(home)],
        "hermes_prunes": home.hermes_prunes,
        "settings": {"max_age": settings.max_age, "interval": settings.interval, "undo": settings.undo}
        | {"manage": list(settings.manage), "notify": home.channels},
        "time": home.runtime.clock(),
    }


def problems_of(home: Home) -> list[Problem]:
    found = [Problem("ledger", error.message, error.hint)] if (error := home.store.ledger.problem) else []
    if os.path.exists(damaged := home.store.ledger.damaged_path):
        found.append(Problem("ledger", f"a damaged ledger was set aside as {shown(damaged)}", "delete it to end this"))
    for name in home.inventory.summary.with_subvolumes:
        message = f"{shown(name)} holds a btrfs subvolume, so it is never pruned and its size is not counted in full"
        fix = f"hermesd-tmp explain {shown(name)} says where; delete that yourself"
        found.append(Problem("subvolume", message, fix))
    found += filter(None, [home.health.plugin_trouble, home.caches.trouble])
    return found + home.reach.problems() + home.store.cache_dirs.remains()


def _without_undo(home: Home) -> list[Root]:
    roots = [root for root in home.caches.managed() if home.settings.undo and home.reach.can_touch(root.path)]
    directories = (root for root in roots if not os.path.islink(root.path))
    return [root for root in directories if not root.trash.can_take_from(root.path, root.places)]


def _scratch(home: Home) -> Json | None:
    root = home.caches.roots["scratch"]
    if root.is_managed:
        return {"path": escape(root.path), "managed": True, "bytes": home.inventory.summary.within([root]).total.bytes}
    if not (home.reach.can_touch(root.path) and os.path.isdir(root.path)):
        return None
    size = tree.size_at(real := os.path.realpath(root.path), home.runtime.run_urgent_work)
    return {"path": escape(root.path), "managed": False, "bytes": size.bytes - os.stat(real).st_blocks * 512}
