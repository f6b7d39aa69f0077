"""Who is filling a disk: the facts, and the warning that states them."""

import os
from typing import Any

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.inventory import Line
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, process, usage
from hermesd_tmp.linux.mounts import mount_holding, read_mounts
from hermesd_tmp.rules.space import Amount, Space, cache_is_cause
from hermesd_tmp.rules.text import counted, escape, printable, shown
from hermesd_tmp.rules.units import MIB, format_duration, format_size
from hermesd_tmp.survey.processes import Processes

Alert = dict[str, Any]


def diagnose(store: Store, path: str, space: Space, mark: Amount, rate: float, freed: Amount, is_low: bool) -> Alert:
    """`space` is how things stood before relief, which has `freed` some. Sizes are the inventory's latest."""
    inventory = store.inventory
    digest, total = inventory.digest, inventory.total
    holds_cache = disk.device_at(path) == disk.device_at(f"{store.home}/cache/terminal")
    cache_rate = sum(line.growth for line in digest.growing) if holds_cache else 0.0
    rate = max(rate, cache_rate)
    before = Amount(total.bytes + freed.bytes, total.inodes + freed.inodes)
    is_cause = holds_cache and cache_is_cause(space, mark, before, cache_rate, rate)
    activity = Processes(store.home, (), store.host.heartbeat).fresh()

    def row(line: Line) -> dict[str, Any]:
        use = activity.uses.get(line.name)
        pid = use.pid if use and use.pid else None
        facts = {"name": escape(line.name), "bytes": line.bytes, "growth": round(line.growth)}
        return facts | {"pid": pid, "command": pid and process.command_of(pid)}

    files = [
        (
            file,
            {"path": escape(file.path), "bytes": file.bytes, "pid": file.pid, "command": process.command_of(file.pid)},
        )
        for file in _open_files(path)
    ]
    cache = os.path.realpath(f"{store.home}/cache") + "/"
    alert: Alert = {
        "path": escape(path),
        "managed": holds_cache,
        "forecast": not is_low,
        "cause": "cache" if is_cause else "elsewhere",
        "free_bytes": space.free,
        "free_inodes": space.free_inodes,
        "min_free_bytes": mark.bytes,
        "freed_bytes": freed.bytes,
        "growth": round(rate),
        "seconds_to_full": round(space.free / rate, 1) if rate > 0 else None,
        "growing": [row(line) for line in digest.growing] if holds_cache else [],
        "largest": [row(line) for line in digest.largest[:3]] if holds_cache else [],
        "writers": [each for file, each in files if not file.deleted and not file.path.startswith(cache)][:3],
        "deleted_open": [each for file, each in files if file.deleted][:3],
    }
    chosen = [each for each in list(store.chosen) if disk.device_at(each) == disk.device_at(path)]
    sentences = [_state(alert, space, mark), *_blame(alert, store, chosen)]
    return alert | {"message": printable(" ".join(sentences))}


def no_space(store: Store, directory: str, what: str) -> Error:
    """The error for something that does not fit, from what is already known."""
    space = disk.space_at(directory)
    message = f"{what} in {shown(directory)}: {format_size(space.free)} free"
    if space.total_inodes and not space.free_inodes:
        message += ", but no free inodes"
    largest = store.inventory.digest.largest[:3]
    if disk.device_at(directory) != disk.device_at(f"{store.home}/cache/terminal"):
        largest = []
    if largest:
        listed = ", ".join(f"{shown(line.name)} ({format_size(line.bytes)})" for line in largest)
        message += f". The biggest entries are {listed}"
    hint = "see hermesd-tmp status, then run hermesd-tmp prune --empty-trash --older-than 24h or move terminal.temp_dir"
    rows = [{"name": escape(line.name), "bytes": line.bytes} for line in largest]
    return Error("no_space", message, hint, free_bytes=space.free, largest=rows)


def _open_files(path: str) -> list[usage.OpenFile]:
    try:
        table = read_mounts()
        host = mount_holding(table, os.path.realpath(path))

        def is_here(file: str) -> bool:  # told by name, since a stat on another file system may hang
            mount = mount_holding(table, file)
            return bool(host and mount and mount.device == host.device) and not file.startswith("/memfd:")

        device = disk.device_at(path)
        return [file for file in usage.open_files(is_here) if file.bytes >= MIB and file.device == device]
    except OSError:
        return []


def _state(alert: Alert, space: Space, mark: Amount) -> str:
    if space.free_inodes < mark.inodes:
        text = f"has {counted(space.free_inodes, 'free inode')}, under the mark of {mark.inodes:,}"
    elif alert["forecast"]:
        text = f"is filling, with {format_size(space.free)} free"
    else:
        where = "under" if space.free < mark.bytes else "and has just been under"
        text = f"has {format_size(space.free)} free, {where} the mark of {format_size(mark.bytes)}"
    if alert["seconds_to_full"] is not None:
        text += f"; at {format_size(alert['growth'])}/s it is full in {format_duration(alert['seconds_to_full'])}"
    freed = f" Relief freed {format_size(alert['freed_bytes'])}." if alert["freed_bytes"] else ""
    return f"The disk under {alert['path']} {text}.{freed}"


def _blame(alert: Alert, store: Store, chosen: list[str]) -> list[str]:
    def listed(rows: list[dict[str, Any]]) -> str:
        return ", ".join(
            f"{row.get('name') or row['path']} ({format_size(row['bytes'])}"
            + (f", growing by {format_size(row['growth'])}/s" if row.get("growth") else "")
            + (f", pid {row['pid']}, {row['command']})" if row["pid"] else ")")
            for row in rows
        )

    sentences = []
    if alert["cause"] == "cache":
        growing = alert["growing"][:3]
        if growing:
            sentences.append(f"Growing: {listed(growing)}.")
        if largest := [row for row in alert["largest"] if row not in growing and row["bytes"] >= MIB]:
            sentences.append(f"Biggest: {listed(largest)}.")
        for family in store.inventory.digest.families[:1]:
            many = f"{counted(family.entries, 'entry')} named {escape(family.name)}*"
            sentences.append(f"{many} hold {format_size(family.bytes)}.")
    elif alert["managed"]:
        sentences.append(f"The cause lies elsewhere: the cache holds {format_size(store.inventory.total.bytes)}.")
    if chosen:
        sentences.append(f"You chose {escape(chosen[0])} for temp files, so nothing in it is ever removed.")
    if alert["writers"] and alert["cause"] != "cache":
        sentences.append(f"Being written: {listed(alert['writers'])}.")
    if alert["deleted_open"]:
        sentences.append(f"Deleted but still open, until the process ends: {listed(alert['deleted_open'])}.")
    in_cache = "Stop the writer, or run hermesd-tmp prune --older-than 24h."
    return [*sentences, in_cache if alert["cause"] == "cache" else "Find what is large with du -x, and free some."]
