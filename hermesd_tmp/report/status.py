"""The picture that `status` shows. Slow work measures it; reading it costs a few system calls."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hermesd_tmp.cache.disks import disks_of
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.inventory import Calm
from hermesd_tmp.cache.marks import floors, is_short, marks
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cache.totals import Total
from hermesd_tmp.cache.trash import open_directory
from hermesd_tmp.events import Problem
from hermesd_tmp.linux import disk, mounts, tree, uses
from hermesd_tmp.linux.locks import Locked
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.protocol import plain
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
    watcher: dict[str, Any] = field(default_factory=lambda: {"mode": "none", "healthy": False})
    refreshing: bool = False
    alerts: Sequence[Alert] = ()
    problems: Sequence[Problem] = ()


def measure(home: Home, with_reasons: bool = False) -> None:
    home.store.migrate()
    home.inventory.rescan(measure=True)
    measure_trash(home)
    summary = home.inventory.summary
    calm = dict(summary.calm)
    for root in home.caches.managed():
        with contextlib.suppress(OSError):
            home.reach.check(root.path)
            if not is_short(space := space_at(root.path), marks(space, home.settings.min_free)):
                calm[root.folder.root] = Calm(summary.within([root]).total.bytes, space.free)
    home.inventory.publish(calm=calm)
    reasons, origins = dict(home.inventory.summary.reasons), dict(home.inventory.summary.origins)
    if with_reasons and (largest := home.inventory.summary.largest):
        with contextlib.suppress(Locked), surveying(home, Scope(patience=1)) as survey:  # not thorough: these are large
            reasons.clear()
            origins = {line.name: survey.origins.of(line.name) for line in largest}
            for line in largest:
                home.runtime.run_urgent_work()
                if entry := survey.entry(line.name):
                    reasons[line.name] = survey.judge(entry).reason
    stuck.review(home)
    home.health.last_sweep = (
        home.store.ledger.get("last_sweep") or home.health.last_sweep
    )  # another process may have swept
    home.caches.probe_mounts()
    home.inventory.publish(reasons=reasons, origins=origins, scratch=_scratch(home), measured_at=home.runtime.clock())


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


def status(home: Home, temp_dir: str, upkeep: Upkeep, problems: list[Problem]) -> dict[str, Any]:
    settings, summary = home.settings, home.inventory.summary
    # One reading for each disk, so that no two figures in an answer disagree.
    space = there = space_at(home.caches.current.path)
    if mounts.mount_at(temp_dir).device != home.caches.current.file_system:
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
        "last_sweep": home.health.last_sweep,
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
        found.append(
            Problem("subvolume", message, f"hermesd-tmp explain {shown(name)} says where; delete that yourself")
        )
    return (
        found
        + list(filter(None, [home.health.plugin_trouble, home.caches.trouble]))
        + home.reach.problems()
        + home.store.cache_dirs.remains()
    )


def _without_undo(home: Home) -> list[Root]:
    found = []
    for root in home.caches.managed() if home.settings.undo else ():
        with contextlib.suppress(OSError):
            home.reach.check(root.path)
            if not os.path.islink(root.path) and not root.trash.can_take_from(root.path, root.places):
                found.append(root)
    return found


def _scratch(home: Home) -> dict[str, Any] | None:
    root, size = home.caches.roots["scratch"], tree.Size()
    if root.is_managed:
        total = home.inventory.summary.within([root]).total.bytes
        return {"path": escape(root.path), "managed": True, "bytes": total}
    with contextlib.suppress(OSError):
        home.reach.check(root.path)
        with open_directory(os.path.realpath(root.path)) as fd:
            if fd is not None:
                with contextlib.suppress(OSError):
                    tree.stats_below(fd, ".", size.add, home.runtime.run_urgent_work)
                return {"path": escape(root.path), "managed": False, "bytes": size.bytes}
    return None
