"""What takes the room where agents write, and who ages it. It only reads."""

import contextlib
import glob
import os
from collections.abc import Callable, Iterator
from typing import Any

from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, tree
from hermesd_tmp.prune.retained import rules_of
from hermesd_tmp.quantities import format_duration
from hermesd_tmp.settings.homes import RESERVE
from hermesd_tmp.text import escape, shown

Row = dict[str, Any]
_TMPFILES = ("/usr/lib/tmpfiles.d", "/run/tmpfiles.d", "/etc/tmpfiles.d")  # of equal names, the last counts
_AGENTS = {
    "/tmp/claude-{uid}": "Claude Code",
    "$CLAUDE_CODE_TMPDIR/claude-{uid}": "Claude Code",
    "$TMPDIR/claude-{uid}": "Claude Code",
    "~/.codex/tmp": "Codex",
    "~/.gemini/tmp": "Gemini CLI, with its chats",
    "/tmp/openclaw": "OpenClaw",
    "/tmp/cursor-sandbox-cache": "Cursor",
}


def du(homes: Homes, path: str | None) -> Row:
    """Largest first. Without a path, a row may lie inside another."""
    served, tmpfiles = homes.discover(), _tmpfiles_ages()
    agers = {
        place: f"hermesd-tmp, {format_duration(home.settings.undo)}"
        for home in served
        for place in home.store.trash.places(False)
    }
    for home in served:
        if home.hermes_prunes:
            agers[home.caches.roots["scratch"].real_path] = "Hermes, 24 hours"
        agers |= {
            root.real_path: f"hermesd-tmp, {format_duration(home.settings.max_age)}" for root in home.caches.managed()
        }

    def ager(real: str) -> str | None:
        for table in (agers, tmpfiles):
            if above := [top for top in table if f"{real}/".startswith(f"{top}/")]:
                return table[max(above, key=len)]
        for rule in (rule for home in served for rule in rules_of(home) if rule.overlaps(real)):
            return f"hermesd-tmp, {format_duration(rule.age) if len(rule.parts) <= real.count('/') + 1 else 'in part'}"
        if any(top.startswith(f"{real}/") and os.path.isdir(top) for top in agers):
            return "hermesd-tmp, in part"
        return "a reboot" if disk.is_ram(real) else None

    rows: dict[str, Row] = {}
    heartbeat = homes.find(homes.root).runtime.run_urgent_work
    reserve = os.path.realpath(f"{homes.find(homes.root).store.state.path}/{RESERVE}")
    for each, what in _inside(homes, path) if path else _usual_places(homes):
        with contextlib.suppress(OSError):
            homes.reach.check(each)
            real = os.path.join(os.path.realpath(os.path.dirname(each)), os.path.basename(each))
            if real not in rows and not f"{real}/".startswith(f"{reserve}/"):
                size, own = _measure(real, heartbeat), _reserve_in(real, reserve)
                amounts = {"bytes": size.bytes - own.bytes, "files": size.inodes - own.inodes}
                rows[real] = {"path": escape(each), **amounts, "what": what}
                rows[real]["aged_by"] = ager(real)
    warnings = [str(problem) for problem in (*homes.problems, *homes.reach.problems())]
    return {"entries": sorted(rows.values(), key=lambda row: -row["bytes"]), "warnings": warnings}


def _inside(homes: Homes, path: str) -> list[tuple[str, str]]:
    try:
        homes.reach.check(path)
        return [(os.path.join(path, name), "") for name in os.listdir(path)]
    except NotADirectoryError:
        return [(path, "")]
    except OSError as error:
        raise Error("not_found", f"{shown(path)} cannot be read: {error.strerror}", "name a directory") from None


def _usual_places(homes: Homes) -> Iterator[tuple[str, str]]:
    served = homes.discover()
    for home in served:
        yield from ((root.path, "Hermes's temp files") for root in home.caches.roots.values())
        yield from ((place, "the trash") for place in (*home.store.trash.own_places, *home.store.trash.other_places))
        yield from ((each, "Hermes's temp files") for each in [home.settings.temp_dir] if each.startswith("/"))
    opened = {home.path for home in served} | {os.path.dirname(home.caches.default.path) for home in served}
    listed = {home.store.state.path for home in served} | {os.path.dirname(home.path) for home in served}
    listed |= {os.path.dirname(root.path) for home in served for root in home.caches.roots.values()}
    for directory in sorted(opened):
        with contextlib.suppress(Error):
            yield from ((path, "Hermes") for path, _ in _inside(homes, directory) if path not in listed)
    yield from ((os.path.realpath(path), "") for path in ("/tmp", "/var/tmp"))
    for pattern, agent in _AGENTS.items():
        if (path := os.path.expanduser(os.path.expandvars(pattern.format(uid=os.geteuid())))).startswith("/"):
            yield path, agent


def _measure(path: str, heartbeat: Callable[[], None] = lambda: None) -> tree.Size:
    """As far as it can be read, and on its own file system."""
    size = tree.Size()
    size.add([os.lstat(path)])
    with contextlib.suppress(OSError):
        fd = tree.open_directory(None, path)
        try:
            tree.stats_below(fd, ".", size.add, heartbeat)
        finally:
            os.close(fd)
    return size


def _reserve_in(path: str, reserve: str) -> tree.Size:
    """It is room, not something that takes room."""
    with contextlib.suppress(FileNotFoundError):
        if reserve.startswith(f"{path}/") and os.lstat(reserve).st_dev == os.lstat(path).st_dev:
            return _measure(reserve)
    return tree.Size()


def _tmpfiles_ages() -> dict[str, str]:
    files = {os.path.basename(path): path for top in _TMPFILES for path in glob.glob(f"{top}/*.conf")}
    ages: dict[str, str] = {}
    for _, path in sorted(files.items()) if os.path.isdir("/run/systemd/system") else ():
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            for kind, directory, *rest in (words for line in file if len(words := line.split()) >= 6):
                if kind[0] in "dDeqQv" and rest[3] != "-":
                    ages.setdefault(
                        directory.rstrip("/"), f"systemd-tmpfiles, {rest[3].rpartition(':')[2].lstrip('~')}"
                    )
                elif kind[0] == "D":
                    ages.setdefault(directory.rstrip("/"), "a reboot")
    return ages
