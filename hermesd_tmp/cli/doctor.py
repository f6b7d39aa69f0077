"""`doctor`: is everything as the user thinks it is? Only what is broken fails."""

import os
import shutil
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from hermesd_tmp import __version__
from hermesd_tmp.cli import plugin, units
from hermesd_tmp.cli.commands import PATIENCE
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.cli.install import lingering
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import process, usage
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.rules.text import unescape
from hermesd_tmp.rules.units import HOUR, format_duration, format_size
from hermesd_tmp.service.locations import reachable
from hermesd_tmp.settings.homes import area_path, root_of
from hermesd_tmp.settings.live import Current, LiveSettings
from hermesd_tmp.settings.resolve import candidates, unusable

Json = dict[str, Any]
_ORIGINS = {
    "config": "terminal.temp_dir says so",
    "default": "nothing else is set",
    "fallback": "the managed cache cannot be used",
}


def examine(home: str, args: Namespace) -> Iterator[Finding]:
    reach = Reach(area_path(root_of(home)), lambda _: None)
    current = LiveSettings(home, args.clock, reach.check).current()
    yield from _config(current)
    try:
        with Client(home, timeout=10, clock=args.clock) as client:
            version = (pong := client.ping())["version"]
            status = client.status()  # first, as it has what the plugin last reported
            placement = client.place() if version == __version__ else None
    except Error as error:
        yield Finding("fail", "daemon", error.message, error.hint)
        return
    yield from _location(reach, current, status)
    yield from _placement(placement) if placement else ()
    yield from _disk(status)
    yield from _daemon(status, version)
    if pong.get("stalled_for", 0) > PATIENCE:
        message = f"its work has shown no progress for {format_duration(pong['stalled_for'])}, so nothing is pruned"
        yield Finding("fail", "daemon", message, "look for a mount that hangs, and restart it")
    yield from _sight(status)
    yield from _hermes(home, current, status)


def _config(current: Current) -> Iterator[Finding]:
    if problem := current.problem:
        yield Finding("fail", "config", f"{problem.message}. Nothing is removed meanwhile", problem.hint)
    else:
        age, interval = format_duration(current.settings.max_age), format_duration(current.settings.interval)
        yield Finding("ok", "config", f"what is idle for {age} goes; sweeps are {interval} apart")
    for message, fix in current.warnings:
        yield Finding("warn", "config", message, fix)
    for message, fix in current.envfile.warnings:
        yield Finding("fail", "config", message, fix)


def _location(reach: Reach, current: Current, status: Json) -> Iterator[Finding]:
    path, source = unescape(status["path"]), status["source"]
    for each in candidates(current, os.environ):
        if each.source == source or not each.offered:
            break
        if flaw := reachable(reach, each).flaw or unusable(each.path):
            cause, fix = flaw
            level = "fail" if each.lasting else "warn"
            yield Finding(level, "location", f'{each.label} "{each.value}" is skipped: {cause}', fix)
    where = f"temp files go to {path}, because {_ORIGINS.get(source, f'{source} is set')}"
    if source == "fallback":
        yield Finding("fail", "location", where, f"make {status['cache']} a writable directory")
    else:
        yield Finding("ok", "location", f"{where}; {'it is pruned' if status['managed'] else 'it is never pruned'}")
    kind = status["filesystem"]["type"]
    if status["filesystem"]["ram"]:
        yield Finding("warn", "storage", f"that is RAM ({kind})", "point terminal.temp_dir at a real disk")
    else:
        yield Finding("ok", "storage", f"that is real disk ({kind})")


def _placement(placement: Json) -> Iterator[Finding]:
    if why := placement["unchanged"]:
        message = f"the plugin leaves Hermes's TMPDIR at {placement['path']}, because {why['message']}"
        yield Finding("warn" if why["fix"] else "note", "tmpdir", message, why["fix"])
    else:
        yield Finding("ok", "socket", f"a Unix socket can be bound in {placement['path']}, where Hermes is to write")
    if os.geteuid() == 0:
        message = "this TMPDIR is root's alone, so a command that Hermes starts as another user cannot use it"
        yield Finding("note", "tmpdir", message, "start such a command with env -u TMPDIR -u TMP -u TEMP")


def _disk(status: Json) -> Iterator[Finding]:
    for alert in status["alerts"]:
        fix = (
            "hermesd-tmp status shows what is in the cache" if alert.get("cause") != "elsewhere" else "free space there"
        )
        yield Finding("warn", "space", alert["message"], fix)
    if not status["alerts"]:
        there = status["filesystem"]
        quota = f" in your quota of {format_size(there['total_bytes'])}" if there.get("quota") else ""
        yield Finding("ok", "space", f"{format_size(there['free_bytes'])} free{quota}")
    for path in status.get("without_undo", ()):
        message = f"there is no undo for {path}: it is a mount or subvolume of its own, and the trash lies outside it"
        yield Finding("warn", "undo", message, "make its parent the mount or subvolume, or set hermesd_tmp.undo to off")
    for problem in status.get("problems", ()):
        if problem["code"] != "inotify":
            yield Finding("warn", problem["code"], problem["message"], problem["fix"])


def _daemon(status: Json, version: str) -> Iterator[Finding]:
    instance = units.template_instance()
    has_manager = units.has_manager()
    enabled, state = units.state_of(instance or units.SERVICE, user=not instance)
    start = "hermesd-tmp install" if has_manager else "have your init system run hermesd-tmp serve"
    if not status["daemon"]:
        yield Finding("fail" if enabled else "warn", "daemon", "none serves this home, so nothing is pruned", start)
    elif version != __version__:
        yield Finding("warn", "daemon", f"it runs version {version}, and this is {__version__}", "restart it")
    else:
        yield Finding("ok", "daemon", f"version {version} answers as pid {status['daemon']['pid']}")
    unit = instance or units.SERVICE
    if enabled and state == "active":
        yield Finding("ok", "units", f"{unit} is enabled and active")
        yield from () if instance else lingering()
    elif enabled:
        yield Finding("fail", "units", f"{unit} is {state}", "see journalctl -t hermesd-tmp, then install again")
    elif has_manager or instance:
        fix = f"sudo systemctl enable {instance}" if instance else start
        yield Finding("warn", "units", f"{unit} is not enabled, so no daemon starts by itself", fix)
    else:
        yield Finding("note", "units", "no systemd user manager answers", start)


def _sight(status: Json) -> Iterator[Finding]:
    if error := status["watcher"].get("error"):
        fix = "raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"
        yield Finding("warn", "inotify", f"not available ({error}), so the daemon scans", fix)
    elif status["daemon"]:
        yield Finding("ok", "inotify", "the cache is being watched")
    else:
        yield Finding("note", "inotify", "not checked, as only the daemon uses it")
    if status["proc_hidden"]:
        message = "a user namespace hides the processes outside it: open files are seen, working directories are not"
        yield Finding("warn", "/proc", message, "remove PrivateUsers= and Protect*= from the user unit's drop-ins")
    elif status.get("hidepid"):
        message = "hidepid hides your non-dumpable processes: their open files are found, their directories are not"
        yield Finding("warn", "/proc", message, "pin what such a process works in, or mount /proc without hidepid")
    elif closed := usage.scan([], lambda: None).closed:
        listed = ", ".join(f"{pid} ({process.command_of(pid)[:30]})" for pid in closed[:3])
        message = f"only the open files are seen of processes that are non-dumpable or of another group: {listed}"
        yield Finding("note", "/proc", message, "pin what such a process works in")
    else:
        yield Finding("ok", "/proc", "your processes' open files and working directories can be seen")


def _hermes(home: str, current: Current, status: Json) -> Iterator[Finding]:
    is_active = plugin.directory(home).is_dir() and plugin.is_enabled(home)
    if is_active and plugin.is_current(home):
        yield Finding("ok", "plugin", "installed and enabled")
    elif is_active:
        yield Finding("warn", "plugin", "it is from another version", "hermesd-tmp install --hermes")
    elif plugin.directory(home).is_dir():
        yield Finding("warn", "plugin", "installed, but not enabled", "hermesd-tmp install --hermes")
    elif shutil.which("hermes"):
        message = "not installed, so Hermes writes to /tmp or its scratch directory"
        yield Finding("warn", "plugin", message, "hermesd-tmp install --hermes")
    else:
        yield Finding("note", "plugin", "Hermes is not on PATH", "once it is, run hermesd-tmp install --hermes")
    written = current.settings.temp_dir
    if written and (not written.startswith(("/", "${")) or status["source"] != "config"):
        message = f'Hermes alone would ignore terminal.temp_dir "{written}": it takes only an existing absolute path'
        fix = f"write {status['path']} instead" if status["source"] == "config" else "name such a directory"
        yield Finding("note" if is_active else "warn", "hermes", message, fix)
    yield from _pruners(home, current, status)


def _pruners(home: str, current: Current, status: Json) -> Iterator[Finding]:
    if not status.get("hermes_prunes"):
        message = (
            "hermes backup of version 0.19.0 takes live temp files too, a shell's snapshot with its secrets among them"
        )
        yield Finding("note", "hermes", message, "keep backups private, and run hermesd-tmp prune before one")
        return
    message = (
        "this Hermes removes entries idle for 24 hours on its own, with no undo; live and pinned ones are shielded"
    )
    if current.settings.interval > 12 * HOUR:
        yield Finding("warn", "hermes", f"{message} only by frequent sweeps", "set hermesd_tmp.interval to 12h or less")
    else:
        yield Finding("note", "hermes", message, "pin what has to outlast that")
    if "scratch" not in current.settings.manage:
        message = f"in {area_path(home, 'scratch')} it also ends the processes that work there, and spares only pins"
        yield Finding("note", "scratch", message, "hermes config set hermesd_tmp.manage terminal,scratch")
