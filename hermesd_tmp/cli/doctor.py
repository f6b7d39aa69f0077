"""`doctor`: is everything as the user thinks it is? Only what is broken fails."""

import contextlib
import math
import os
import re
import shlex
import shutil
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from hermesd_tmp import __version__
from hermesd_tmp.cache.trash import open_directory
from hermesd_tmp.cli import asking, plugin, units
from hermesd_tmp.cli.commands import PATIENCE
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.cli.install import lingering
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.prune import leftovers
from hermesd_tmp.prune.retained import Outcome
from hermesd_tmp.quantities import HOUR, format_duration, format_size, spell_duration
from hermesd_tmp.service.locations import reachable
from hermesd_tmp.settings.homes import area_path, profile_paths, root_of
from hermesd_tmp.settings.live import Current, LiveSettings
from hermesd_tmp.settings.placement import way_to
from hermesd_tmp.settings.resolve import candidates, unusable
from hermesd_tmp.settings.values import Settings
from hermesd_tmp.text import counted, unescape

Json = dict[str, Any]
_NETWORKED = ("nfs", "nfs4", "cifs", "smb3", "fuse.sshfs")
_MOVE = "hermes config set hermesd_tmp.cache_dir /a/new/directory"
_SPARED = "So a directory goes only by way of the trash, and is not evicted early"
_ORIGINS = {
    "config": "terminal.temp_dir says so",
    "default": "nothing else is set",
    "fallback": "the managed cache cannot be used",
}


def examine(home: str, args: Namespace) -> Iterator[Finding]:
    """All of the home that is meant. Of each other profile, what differs."""
    root, said = root_of(home), set[Finding]()
    for each in dict.fromkeys([home, root, *_profiles(root)]):
        name = "default" if each == root else os.path.basename(each)
        news = [finding for finding in _examine(each, args, each == home) if finding not in said]
        said.update(news)
        if each == home:
            yield from news
        else:
            news = [found for found in news if found.level != "ok" or found.check in ("settings", "location")]
            yield from (_of_profile(name, finding) for finding in news)
    yield from _leftovers()


def _profiles(root: str) -> list[str]:
    """By name, since one may hang. `status` says if they cannot be listed."""
    with contextlib.suppress(OSError), os.scandir(f"{root}/profiles") as found:
        files = {each.path for each in found if each.is_file(follow_symlinks=False)}
        return [path for path in profile_paths(root) if path not in files]
    return []


def _of_profile(name: str, finding: Finding) -> Finding:
    fix = re.sub(r"^(hermesd-tmp \w+|hermes)(?= |$)", rf"\1 --profile {name}", finding.fix)
    return finding._replace(message=f"profile {name}: {finding.message}", fix=fix)


def _examine(home: str, args: Namespace, is_meant: bool) -> Iterator[Finding]:
    reach = Reach(area_path(root_of(home)), lambda _: None)
    try:
        reach.check(area_path(home))
        if home != root_of(home):
            os.close(os.open(home, os.O_RDONLY))
            disk.exists(None, area_path(home))
    except OSError as error:
        yield Finding("warn", "profile", f"it cannot be read ({error.strerror})", "check its owner, mode and mount")
        return
    current = LiveSettings(home, args.clock, reach.check).current()
    yield from _config(current)
    try:
        with Client(home, timeout=10, clock=args.clock) as client:
            version = (pong := client.ping())["version"]
            status = asking.status(client)  # first, as it has what the plugin last reported
            placement = client.place() if version == __version__ and is_meant else None
            hidden = client.sight()["hidden"] if version == __version__ and is_meant else None
            if current.settings.retain and not current.problem:
                yield from _retained(client.prune(dry_run=True).get("retained", ()))
            yield from _notices(client, status, args.notify and is_meant)
    except Error as error:
        yield Finding("fail", "daemon", error.message, error.hint)
        return
    yield from _location(reach, current, status)
    yield from _placement(placement) if placement else ()
    yield from _disk(status)
    if is_meant:
        yield from _daemon(status, version)
        yield from _sight(status, hidden)
    if pong.get("stalled_for", 0) > PATIENCE:
        message = f"its work has shown no progress for {format_duration(pong['stalled_for'])}, so nothing is pruned"
        yield Finding("fail", "daemon", message, "look for a mount that hangs, and restart it")
    yield from _hermes(home, current, status)


def _config(current: Current) -> Iterator[Finding]:
    if problem := current.problem:
        yield Finding("fail", "config", f"{problem.message}. Nothing is removed meanwhile", problem.hint)
    else:
        age, interval = format_duration(current.settings.max_age), format_duration(current.settings.interval)
        fate = "is only listed in history, as mode is watch" if current.settings.mode == "watch" else "goes"
        yield Finding("ok", "config", f"what is idle for {age} {fate}; sweeps are {interval} apart")
    yield Finding("ok", "settings", ", ".join(f"{key}={value}" for key, value in _spelt(current.settings).items()))
    for message, fix in current.warnings:
        yield Finding("warn", "config", message, fix)
    for message, fix in current.envfile.warnings:
        yield Finding("fail", "config", message, fix)


def _spelt(settings: Settings) -> dict[str, str]:
    """As they could be written. Of notify_command only the program, as a key may follow it."""

    def size(value: float) -> str:
        return format_size(value).replace(" ", "") if 0 < value < math.inf else "off"

    share, limit = settings.min_free.share, settings.min_free.size
    marks = [size(limit)] if limit < math.inf else []
    if 0 < share < 1:
        marks.append(f"{share * 100:g}%")
    spelt = {key: spell_duration(getattr(settings, key)) for key in ("max_age", "interval", "undo", "min_idle")}
    spelt["min_free"] = marks[0] if len(marks) == 1 else f"min({','.join(marks)})"
    spelt |= {key: size(getattr(settings, key)) for key in ("max_size", "log_tail")}
    spelt |= {key: getattr(settings, key) for key in ("age_by", "leaks", "runaway", "mode")}
    spelt["reserve"] = "auto" if settings.reserve is None else size(settings.reserve)
    spelt["foreground_wait"] = (
        "off" if settings.foreground_wait == math.inf else spell_duration(settings.foreground_wait)
    )
    spelt |= {"cache_dir": settings.cache_dir} if settings.cache_dir else {}
    spelt["manage"] = "+".join(settings.manage) or "none"
    globs = {rule.glob: rule.depth for rules in settings.shared_folders.lists for rule in rules if rule.glob}
    spelt |= {"shared_folders": "+".join(f"{glob}:{depth}" for glob, depth in globs.items())} if globs else {}
    return spelt | ({"notify_command": settings.notify_command[0]} if settings.notify_command else {})


def _retained(rows: Iterable[Json]) -> Iterator[Finding]:
    for outcome in (Outcome(**row) for row in rows):
        level = "note" if outcome.removed or not outcome.entries else "ok"
        fix = "hermesd-tmp prune --dry-run" if outcome.removed else "" if outcome.entries else "check the path"
        yield Finding(level, "retain", str(outcome) + (", which would go" if outcome.removed else ""), fix)
        if outcome.skipped:
            yield Finding("warn", "retain", outcome.skipped, "name a real path on the disk of the Hermes home")


def _notices(client: Client, status: Json, is_tested: bool) -> Iterator[Finding]:
    channels = status["settings"].get("notify", [])
    if not channels:
        fix = "hermes config set hermesd_tmp.notify desktop,hermes:telegram"
        yield Finding("warn" if is_tested else "note", "notify", "notices are off, so only the journal is told", fix)
    elif not is_tested:
        yield Finding("ok", "notify", f"notices go to {', '.join(channels)}; doctor --notify sends a test")
    for channel in channels if is_tested else ():
        try:
            if client.notify(channel)["delivered"]:
                yield Finding("ok", "notify", f"a test notice has gone to {channel}")
            else:
                fix = "for a chat: hermes config set hermesd_tmp.notify hermes:telegram" if len(channels) == 1 else ""
                yield Finding("warn" if fix else "note", "notify", "there is no desktop here to show a notice", fix)
        except Error as error:
            yield Finding("fail", "notify", f"{channel}: {error.message}", error.hint)


def _leftovers() -> Iterator[Finding]:
    with contextlib.suppress(OSError), open_directory(os.path.realpath("/tmp")) as fd:
        if fd is not None and (found := leftovers.listing(fd)):
            message = f"Hermes has left {counted(len(found), 'entry')} in /tmp, where hermesd-tmp prunes nothing"
            yield Finding("note", "leftovers", message, "hermesd-tmp adopt")


def _location(reach: Reach, current: Current, status: Json) -> Iterator[Finding]:
    path, source = unescape(status["path"]), status["source"]
    for each in candidates(current, os.environ):
        if each.source == source or not each.offered:
            break
        if flaw := reachable(reach, each).flaw or unusable(each.path):
            cause, fix = flaw
            level = "fail" if each.lasting else "warn"
            yield Finding(level, "location", f'{each.label} "{each.value}" is skipped: {cause}', fix)
    why = "hermesd_tmp.cache_dir says so" if source == "default" and _has_moved(status) else _ORIGINS.get(source)
    where = f"temp files go to {path}, because {why or f'{source} is set'}"
    if source == "fallback":
        yield Finding("fail", "location", where, f"make {status['cache']} a writable directory")
    else:
        yield Finding("ok", "location", f"{where}; {'it is pruned' if status['managed'] else 'it is never pruned'}")
    kind = status["filesystem"]["type"]
    if current.settings.cache_dir and not status["managed"] and source not in ("default", "fallback"):
        setting = "terminal.temp_dir" if source == "config" else source
        yield Finding("warn", "location", f"{setting} goes before hermesd_tmp.cache_dir", f"unset {setting}")
    if status["filesystem"]["ram"]:
        yield Finding("warn", "storage", f"that is RAM ({kind})", way_to("real disk", source))
    elif kind in _NETWORKED:
        message = f"that is a network file system ({kind}), where other machines' use of a file cannot be seen"
        yield Finding("warn", "storage", message, way_to("local disk", source))
    else:
        yield Finding("ok", "storage", f"that is real disk ({kind})")


def _has_moved(status: Json) -> bool:
    """Whether the cache is a cache_dir, which Hermes neither backs up nor prunes."""
    return bool(status["cache"] != area_path(status["home"]))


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
        message, _, command = alert["message"].rpartition("run: ")
        fix = command if message else "free space there"
        yield Finding("warn", "space", message.partition("\nTo see ")[0].rstrip(" ,\n") or command, fix)
    if not status["alerts"]:
        there = status["filesystem"]
        quota = f" in your quota of {format_size(there['total_bytes'])}" if there.get("quota") else ""
        yield Finding("ok", "space", f"{format_size(there['free_bytes'])} free{quota}")
    for path in status.get("without_undo", ()):
        message = f"there is no undo for {path}: it is a mount or subvolume of its own, and the trash lies outside it"
        yield Finding("warn", "undo", message, "make its parent the mount or subvolume, or set hermesd_tmp.undo to off")
    for problem in status.get("problems", ()):
        if problem["code"] not in ("inotify", "config"):  # these have findings of their own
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
        fix = f"sudo systemctl enable {shlex.quote(instance)}" if instance else start
        yield Finding("warn", "units", f"{unit} is not enabled, so no daemon starts by itself", fix)
    else:
        yield Finding("note", "units", "no systemd user manager answers", start)


def _sight(status: Json, hidden: list[Json] | None) -> Iterator[Finding]:
    if error := status["watcher"].get("error"):
        fix = "raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"
        yield Finding("warn", "inotify", f"not available ({error}), so the daemon scans", fix)
    elif status["daemon"]:
        yield Finding("ok", "inotify", "the cache is being watched")
    else:
        yield Finding("note", "inotify", "not checked, as only the daemon uses it")
    reader = "the daemon" if status["daemon"] else "this command"
    if status["proc_hidden"]:
        message = "a user namespace hides the processes outside it: open files are seen, working directories are not"
        yield Finding("warn", "/proc", message, "remove PrivateUsers= and Protect*= from the user unit's drop-ins")
    elif status.get("hidepid"):
        message = f"hidepid hides your non-dumpable processes, and where they work. {_SPARED}"
        yield Finding("warn", "/proc", message, "pin what such a process works in, or mount /proc without hidepid")
    elif hidden:
        listed = ", ".join(f"{each['pid']} ({each['program'] or '?'})" for each in hidden[:3])
        message = f"{reader} cannot see where these work, as they are non-dumpable or have other rights: {listed}"
        message += f". {_SPARED} while one runs"
        yield Finding("note", "/proc", message, "pin what such a process works in")
    elif hidden is not None:
        yield Finding("ok", "/proc", f"{reader} sees your processes' open files and working directories")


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
    yield from plugin.other_cleaners(home)
    yield from _pruners(home, current, status)


def _pruners(home: str, current: Current, status: Json) -> Iterator[Finding]:
    if _has_moved(status):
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
        yield Finding("note", "scratch", message, "hermes config set hermesd_tmp.manage terminal,scratch")
