"""`doctor`: is everything as the user thinks it is? Only what is broken fails."""

import contextlib
import os
import re
import shlex
from argparse import Namespace
from collections.abc import Iterable, Iterator

from hermesd_tmp import __version__
from hermesd_tmp.cache.homes import check_readable
from hermesd_tmp.cli import asking, doctor_hermes, plugin, units
from hermesd_tmp.cli.commands import PATIENCE
from hermesd_tmp.cli.configure import spelt
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.cli.install import lingering
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin import starter
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.protocol import Json
from hermesd_tmp.prune import leftovers
from hermesd_tmp.prune.retained import Outcome
from hermesd_tmp.quantities import format_duration, format_size
from hermesd_tmp.service.locations import reachable
from hermesd_tmp.settings.channels import DESKTOP, HOME_CHANNEL
from hermesd_tmp.settings.homes import area_path, profile_name, profile_paths, root_of
from hermesd_tmp.settings.live import Current, LiveSettings
from hermesd_tmp.settings.placement import way_to
from hermesd_tmp.settings.resolve import candidates, unusable
from hermesd_tmp.text import counted, unescape

_NETWORKED = ("nfs", "nfs4", "cifs", "smb3", "fuse.sshfs")
_SPARED = "So a directory goes only by way of the trash, and is not evicted early"
_ORIGINS = {
    "config": "terminal.temp_dir says so",
    "cache_dir": "hermesd_tmp.cache_dir says so",
    "default": "nothing else is set",
    "fallback": "the managed cache cannot be used",
}


def examine(home: str, args: Namespace) -> Iterator[Finding]:
    """All of the home that is meant. Of each other profile, what differs."""
    root, said = root_of(home), set[Finding]()
    for each in dict.fromkeys([home, root, *_profiles(root)]):
        news = [finding for finding in _examine(each, args, each == home) if finding not in said]
        said.update(news)
        if each == home:
            yield from news
        else:
            news = [found for found in news if found.level != "ok" or found.check in ("settings", "location")]
            yield from (_of_profile(profile_name(each), finding) for finding in news)
    yield from _leftovers()


def _profiles(root: str) -> list[str]:
    """By name, since one may hang. `status` says if they cannot be listed."""
    try:
        with os.scandir(f"{root}/profiles") as found:
            files = {each.path for each in found if each.is_file(follow_symlinks=False)}
        return [path for path in profile_paths(root) if path not in files]
    except OSError:
        return []


def _of_profile(name: str, finding: Finding) -> Finding:
    fix = re.sub(r"^(hermesd-tmp \w+|hermes)(?= |$)", rf"\1 --profile {name}", finding.fix)
    return finding._replace(message=f"profile {name}: {finding.message}", fix=fix)


def _examine(home: str, args: Namespace, is_meant: bool) -> Iterator[Finding]:
    reach = Reach(area_path(root_of(home)), lambda _: None)
    try:
        if home != root_of(home):
            check_readable(home, reach)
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
            sight = client.sight() if version == __version__ else {}
            if current.settings.retain and not current.problem:
                yield from _retained(client.prune(dry_run=True).get("retained", ()))
            if version == __version__ or args.notify:
                yield from _notices(client, status, args.notify and is_meant)
    except Error as error:
        yield Finding("fail", "daemon", error.message, error.hint)
        return
    yield from _location(reach, current, status)
    yield from _placement(placement) if placement else ()
    yield from _disk(status)
    if is_meant:
        yield from _daemon(reach, home, status, version)
        yield from _sight(status, sight.get("hidden"))
    if pong.get("stalled_for", 0) > PATIENCE:
        message = f"its work has shown no progress for {format_duration(pong['stalled_for'])}, so nothing is pruned"
        yield Finding("fail", "daemon", message, "look for a mount that hangs, and restart it")
    yield from doctor_hermes.examine(home, current, status, sight.get("hermes", []))


def _config(current: Current) -> Iterator[Finding]:
    if problem := current.problem:
        yield Finding("fail", "config", f"{problem.message}. Nothing is removed meanwhile", problem.hint)
    else:
        age, interval = format_duration(current.settings.max_age), format_duration(current.settings.interval)
        fate = "is only listed in history, as mode is watch" if current.settings.mode == "watch" else "goes"
        yield Finding("ok", "config", f"what is idle for {age} {fate}; sweeps are {interval} apart")
    yield Finding("ok", "settings", ", ".join(f"{key}={value}" for key, value in spelt(current.settings).items()))
    for message, fix in current.warnings:
        yield Finding("warn", "config", message, fix)
    for message, fix in current.envfile.warnings:
        yield Finding("fail", "config", message, fix)


def _retained(rows: Iterable[Json]) -> Iterator[Finding]:
    for outcome in (Outcome(**row) for row in rows):
        level = "note" if outcome.removed or not outcome.entries else "ok"
        fix = "hermesd-tmp prune --dry-run" if outcome.removed else "" if outcome.entries else "check the path"
        if outcome.entries or not outcome.skipped:
            yield Finding(level, "retain", str(outcome) + (", which would go" if outcome.removed else ""), fix)
        if outcome.skipped:
            yield Finding("warn", "retain", outcome.skipped, "change that rule")


def _notices(client: Client, status: Json, is_tested: bool) -> Iterator[Finding]:
    """The daemon is asked, since it may have another environment than this command."""
    channels, told, level = status["settings"].get("notify", []), [], "warn" if is_tested else "note"
    for channel in channels:
        try:
            answer = client.notify(channel, dry_run=not is_tested)
        except Error as error:
            yield Finding("fail", "notify", f"{channel}: {error.message}", error.hint)
            continue
        if to := answer.get("to", answer["delivered"] and channel):
            told.append(to)
        elif channel == DESKTOP and is_tested:
            yield Finding("note", "notify", "there is no desktop here to show a notice")
    if told and is_tested:
        yield from (Finding("ok", "notify", f"a test notice has gone to {each}") for each in told)
    elif told and not status["daemon"]:
        yield Finding("note", "notify", f"a daemon would send notices to {' and '.join(told)}, but none is running")
    elif told:
        yield Finding("ok", "notify", f"notices go to {' and '.join(told)}; doctor --notify sends a test")
    elif HOME_CHANNEL in channels:
        yield Finding(level, "notify", "nobody would be told: Hermes has no home channel", "type /sethome in a chat")
    else:
        cause = "nobody would be told of a full disk" if channels else "notices are off"
        fix = "hermesd-tmp install --hermes" if channels == [DESKTOP] else "hermesd-tmp config set notify hermes"
        yield Finding(level, "notify", f"{cause}; only the log has it", fix)


def _leftovers() -> Iterator[Finding]:
    found: dict[str, int] = {}
    with contextlib.suppress(OSError), closing_fd(os.open("/tmp", os.O_RDONLY)) as fd:  # it cannot be listed
        found = leftovers.listing(fd)
    if found:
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
    why = _ORIGINS.get("cache_dir" if source == "default" and doctor_hermes.has_moved(status) else source)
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


def _daemon(reach: Reach, home: str, status: Json, version: str) -> Iterator[Finding]:
    instance = units.template_instance()
    has_manager = units.has_manager()
    enabled, state = units.state_of(instance or units.SERVICE, user=not instance)
    root = root_of(home)
    by_plugin = next(filter(plugin.starts_the_daemon, (home, root, *filter(reach.resolve, _profiles(root)))), None)
    start = "hermesd-tmp install" if has_manager else "hermesd-tmp install --hermes, or have your init run serve"
    if by_plugin:
        start = f"start Hermes; if it runs, see {root}/{starter.LOG}"
        start = "hermesd-tmp install, since you have stopped it" if starter.was_stopped(root) else start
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
    elif by_plugin and starter.was_stopped(root):
        yield Finding("note", "units", "the daemon was told to stop, so the plugin starts none")
    elif by_plugin:
        hermes = "Hermes" if by_plugin == home else f"the Hermes of {by_plugin}"
        yield Finding("ok", "units", f"without systemd, the plugin starts and restarts the daemon while {hermes} runs")
    elif has_manager or instance:
        fix = f"sudo systemctl enable {shlex.quote(instance)}" if instance else start
        yield Finding("warn", "units", f"{unit} is not enabled, so no daemon starts by itself", fix)
    else:
        yield Finding(
            "note", "units", "no systemd user manager answers, and nothing of ours restarts the daemon", start
        )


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
