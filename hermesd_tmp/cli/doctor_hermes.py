"""What `doctor` says of Hermes: its plugin, and its own cleaners."""

import json
import os
import shutil
from collections.abc import Iterator

from hermesd_tmp.cli import plugin
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.linux import process
from hermesd_tmp.protocol import Json
from hermesd_tmp.quantities import HOUR
from hermesd_tmp.settings.homes import area_path
from hermesd_tmp.settings.live import Current
from hermesd_tmp.state.directory import read_or_nothing

_MOVE = "hermesd-tmp config set cache_dir /a/new/directory"
_SLACK = 1.0  # file times and process start times are both coarse


def has_moved(status: Json) -> bool:
    """Whether the cache is a cache_dir, which Hermes neither backs up nor prunes."""
    return bool(status["cache"] != area_path(status["home"]))


def examine(home: str, current: Current, status: Json, known: list[int]) -> Iterator[Finding]:
    """`known` are the processes that have told the daemon that they have loaded the plugin."""
    is_active = plugin.directory(home).is_dir() and plugin.is_enabled(home)
    if is_active and plugin.is_current(home):
        yield _loaded(home, known, bool(status["daemon"]))
    elif is_active:
        yield Finding("warn", "plugin", "it is from another version", "hermesd-tmp install --hermes")
    elif plugin.directory(home).is_dir():
        yield Finding("warn", "plugin", "installed, but not enabled", "hermesd-tmp install --hermes")
    elif shutil.which("hermes"):
        message = "not installed, so Hermes writes to /tmp or its scratch directory"
        yield Finding("warn", "plugin", message, "hermesd-tmp install --hermes")
    else:
        yield Finding("note", "plugin", "Hermes is not on PATH", "once it is, run hermesd-tmp install --hermes")
    if is_active and plugin.is_isolated(home):
        message = "under plugins.isolation: host it cannot change Hermes's environment, so temp files do not go to the "
        message += "cache, and no job is paused"
        yield Finding("warn", "plugin", message, "remove plugins.isolation from config.yaml")
    written = current.settings.temp_dir
    if written and (not written.startswith(("/", "${")) or status["source"] != "config"):
        message = f'Hermes alone would ignore terminal.temp_dir "{written}": it takes only an existing absolute path'
        fix = f"write {status['path']} instead" if status["source"] == "config" else "name such a directory"
        yield Finding("note" if is_active else "warn", "hermes", message, fix)
    yield from plugin.other_cleaners(home)
    yield from _pruners(home, current, status)


def _loaded(home: str, known: list[int], has_daemon: bool) -> Finding:
    running = {pid: found for pid in (*known, *_gateways(home)) if (found := process.find(pid))}
    running.pop(process.own_pid(), None)
    written = os.stat(plugin.directory(home) / "__init__.py").st_mtime
    if stale := [pid for pid, found in running.items() if found.started < written - _SLACK]:
        message = f"Hermes (pid {stale[0]}) started before this plugin was installed, and has not loaded it"
        return Finding("warn", "plugin", message, "restart Hermes, as with /restart in a chat")
    if loaded := sorted(pid for pid in running if pid in known):
        return Finding("ok", "plugin", f"installed and enabled, and loaded by Hermes (pid {loaded[0]})")
    if running and has_daemon:
        message = f"installed and enabled, but Hermes (pid {min(running)}) has not been in touch with the daemon"
        return Finding("note", "plugin", message, "send it a message, and look again")
    return Finding("ok", "plugin", "installed and enabled; no running Hermes is known to have loaded it")


def _gateways(home: str) -> list[int]:
    """From Hermes's own pid file."""
    try:
        pid = int(json.loads(read_or_nothing(f"{home}/gateway.pid"))["pid"])
    except (ValueError, LookupError, TypeError):
        return []
    return [pid] if process.is_ours(pid) and "gateway" in process.argv_of(pid) else []


def _pruners(home: str, current: Current, status: Json) -> Iterator[Finding]:
    if has_moved(status):
        return
    if not status.get("hermes_prunes"):
        message = (
            "hermes backup of version 0.19.0 takes live temp files too, a shell's snapshot with its secrets among them"
        )
        yield Finding("note", "hermes", message, _MOVE)
        return
    message = (
        "this Hermes removes entries idle for 24 hours on its own, with no undo; live and pinned ones are shielded"
    )
    if current.settings.interval > 12 * HOUR:
        yield Finding("warn", "hermes", f"{message} only by frequent sweeps", "set hermesd_tmp.interval to 12h or less")
    else:
        yield Finding("note", "hermes", message, _MOVE)
    if "scratch" not in current.settings.manage:
        message = f"in {area_path(home, 'scratch')} it also ends the processes that work there, and spares only pins"
        yield Finding("note", "scratch", message, "hermesd-tmp config set manage terminal,scratch")
