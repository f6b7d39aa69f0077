"""The picture that `status` shows. Slow work refreshes it; reading it costs a few system calls."""

import contextlib
import os
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cleanup import trash
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, tree, usage
from hermesd_tmp.linux.mounts import mount_holding, read_mounts
from hermesd_tmp.report import alerts
from hermesd_tmp.report import entries as queries
from hermesd_tmp.rules.space import Amount, is_short, marks
from hermesd_tmp.rules.text import escape, shown


class Overview:
    def __init__(self, store: Store) -> None:
        self.trash = trash.Contents(store)
        self.alerts: dict[str, alerts.Alert] = {}  # by watched path
        self.notes: dict[str, str] = {}  # standing warnings, by subject
        self._store = store
        self._reasons: dict[str, str] = {}
        self._trash = {"entries": 0, "bytes": 0}
        self._scratch: dict[str, Any] | None = None
        self._measured_at: float | None = None

    def refresh(self, with_reasons: bool = True) -> None:
        store = self._store
        areas = store.settings().manage
        store.inventory.remeasure(areas, everything=True)
        self.measure_trash()
        self._scratch = self._measure_scratch("scratch" in areas)
        if with_reasons:
            largest = [line.name for line in store.inventory.digest.largest]
            self._reasons = queries.reasons_for(store, largest) if largest else {}
        self._measured_at = store.host.clock()

    @property
    def bytes_with_trash(self) -> int:
        return self._store.inventory.total.bytes + self._trash["bytes"]

    def measure_trash(self) -> None:
        items = self.trash.items()
        self._trash = {"entries": len(items), "bytes": sum(item.bytes for item in items)}

    def check_space(self, paths: list[str]) -> None:
        """For a one-off command, which has no history of free space to go by."""
        for path in {disk.device_at(path): path for path in reversed(paths)}.values():
            space = disk.space_at(path)
            if is_short(space, mark := marks(space, self._store.settings().min_free)):
                self.alerts[path] = alerts.diagnose(self._store, path, space, mark, 0, Amount(0, 0), True)

    def status(self, temp_dir: str) -> dict[str, Any]:
        store, inventory = self._store, self._store.inventory
        settings = store.live.current().settings
        cache = f"{store.home}/cache/terminal"
        space = disk.space_at(cache)
        mark = marks(space, settings.min_free)
        current = list(self.alerts.values())
        last_sweep = store.last_sweep  # ours, unless another process has swept since
        with contextlib.suppress(Error):
            stored = store.ledger.get("last_sweep") if os.path.exists(store.ledger.path) else None
            last_sweep = max(filter(None, (last_sweep, stored)), key=lambda sweep: sweep["time"], default=None)
        return {
            "home": escape(store.home),
            "cache": escape(cache),
            "entries": sum(row[0] for row in inventory.totals.values()),
            "bytes": inventory.total.bytes,
            "kinds": {kind: {"entries": row[0], "bytes": row[1]} for kind, row in inventory.totals.items() if row[0]},
            "largest": [
                {"name": escape(line.name), "kind": line.kind, "bytes": line.bytes, "growth": round(line.growth)}
                | {"reason": self._reasons.get(line.name)}
                for line in inventory.digest.largest
                if line.name in inventory.records
            ],
            "families": [
                {"prefix": escape(line.name), "entries": line.entries, "bytes": line.bytes}
                for line in inventory.digest.families
            ],
            "trash": self._trash,
            "scratch": self._scratch,
            "measured_at": self._measured_at,
            "free_bytes": space.free,
            "total_bytes": space.total,
            "free_inodes": space.free_inodes,
            "total_inodes": space.total_inodes,
            "min_free_bytes": mark.bytes,
            "pressure": is_short(space, mark) or any(not alert["forecast"] for alert in current),
            "alerts": current,
            "filesystem": _file_system(temp_dir),
            "last_sweep": last_sweep,
            "proc_hidden": usage.is_confined(),
            "settings": {"max_age": settings.max_age, "interval": settings.interval, "undo": settings.undo}
            | {"manage": list(settings.manage)},
            "time": store.host.clock(),
        }

    def warnings(self) -> list[str]:
        found = [alert["message"] for alert in list(self.alerts.values())] + list(self.notes.values())
        return found + ledger_warnings(self._store)

    def _measure_scratch(self, managed: bool) -> dict[str, Any] | None:
        path, size = f"{self._store.home}/cache/scratch", tree.Size()
        if managed:
            records = self._store.inventory.records
            total = sum(record.all_bytes for name, record in records.items() if name.startswith("scratch/"))
            return {"path": escape(path), "managed": True, "bytes": total}
        try:
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return None
        try:
            with contextlib.suppress(OSError):
                tree.stats_below(fd, ".", size.add, self._store.host.run_urgent_work)
        finally:
            os.close(fd)
        return {"path": escape(path), "managed": False, "bytes": size.bytes}


def ledger_warnings(store: Store) -> list[str]:
    found = [str(problem)] if (problem := store.ledger.problem) else []
    if os.path.exists(store.ledger.damaged_path):
        found.append(
            f"a damaged ledger was set aside as {shown(store.ledger.damaged_path)}; delete it to end this note"
        )
    return found


def _file_system(path: str) -> dict[str, Any]:
    space = disk.space_at(path)
    try:
        mount = mount_holding(read_mounts(), os.path.realpath(path))
    except OSError:
        mount = None
    kind = mount.type if mount else None
    return {"type": kind, "ram": disk.is_ram(path), "free_bytes": space.free, "total_bytes": space.total}
