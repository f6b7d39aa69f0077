"""What takes the space where agents write, and who ages it. It only reads."""

import contextlib
import glob
import os
from collections.abc import Iterator

from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, mounts, tree
from hermesd_tmp.names import is_within
from hermesd_tmp.protocol import Json
from hermesd_tmp.prune.retained import rules_of
from hermesd_tmp.quantities import format_duration
from hermesd_tmp.settings.homes import RESERVE
from hermesd_tmp.state.directory import read_or_nothing
from hermesd_tmp.text import escape, shown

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


def du(homes: Homes, path: str | None) -> Json:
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
            if above := [top for top in table if is_within(real, top)]:
                return table[max(above, key=len)]
        for rule in (rule for home in served for rule in rules_of(home) if rule.overlaps(real)):
            return f"hermesd-tmp, {format_duration(rule.age) if len(rule.parts) <= real.count('/') + 1 else 'in part'}"
        if any(top.startswith(f"{real}/") and os.path.isdir(top) for top in agers):
            return "hermesd-tmp, in part"
        return "a reboot" if disk.is_ram(real) else None

    rows: dict[str, Json] = {}
    heartbeat = homes.find(homes.root).runtime.run_urgent_work
    reserve = os.path.realpath(f"{homes.find(homes.root).store.state.path}/{RESERVE}")
    for each, what in _inside(homes, path) if path else _usual_places(homes):
        if not homes.reach.can_touch(each):
            continue
        real = os.path.join(os.path.realpath(os.path.dirname(each)), os.path.basename(each))
        if real not in rows and not is_within(real, reserve) and (size := tree.size_at(real, heartbeat)).inodes:
            has_reserve = is_within(reserve, real) and mounts.mount_at(reserve).device == mounts.mount_at(real).device
            own = tree.size_at(reserve) if has_reserve else tree.Size()  # it is as good as free
            amounts = {"bytes": size.bytes - own.bytes, "files": size.inodes - own.inodes}
            rows[real] = {"path": escape(each), **amounts, "what": what, "aged_by": ager(real)}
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
        with contextlib.suppress(Error):  # it is not there
            yield from ((path, "Hermes") for path, _ in _inside(homes, directory) if path not in listed)
    yield from ((os.path.realpath(path), "") for path in ("/tmp", "/var/tmp"))
    for pattern, agent in _AGENTS.items():
        if (path := os.path.expanduser(os.path.expandvars(pattern.format(uid=os.geteuid())))).startswith("/"):
            yield path, agent


def _tmpfiles_ages() -> dict[str, str]:
    files = {os.path.basename(path): path for top in _TMPFILES for path in glob.glob(f"{top}/*.conf")}
    ages: dict[str, str] = {}
    for _, path in sorted(files.items()) if os.path.isdir("/run/systemd/system") else ():
        lines = map(str.split, os.fsdecode(read_or_nothing(path)).splitlines())
        for kind, directory, _, _, _, age, *_ in (words for words in lines if len(words) >= 6):
            if kind[0] in "dDeqQv" and age != "-":
                ages.setdefault(directory.rstrip("/"), f"systemd-tmpfiles, {age.rpartition(':')[2].lstrip('~')}")
            elif kind[0] == "D":
                ages.setdefault(directory.rstrip("/"), "a reboot")
    return ages
