"""`install` and `uninstall`. Both are safe to repeat, and neither touches the cache."""

import contextlib
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from hermesd_tmp import __version__
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cli import config_file, configure, plugin, units, user_files
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.cli.purge import purge
from hermesd_tmp.cli.units import SERVICE, SOCKET
from hermesd_tmp.client import Client
from hermesd_tmp.daemon.takeover import end_plugin_s_daemon, forget_stop
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin import starter
from hermesd_tmp.linux import process
from hermesd_tmp.notify.channels import chats_of
from hermesd_tmp.pressure.reserve import give_all
from hermesd_tmp.quantities import format_size
from hermesd_tmp.settings.channels import CHAT, HOME_CHANNEL, channels_of
from hermesd_tmp.settings.homes import profiles_of, root_of, user_name
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.programs import remember_hermes
from hermesd_tmp.state.directory import StateDirectory
from hermesd_tmp.state.jobs import JobFile, Stored


def install(home: str, args: Namespace) -> Iterator[Finding]:
    if args.hermes:
        config_file.read(LiveSettings(home))  # one that does not parse fails here, before anything is touched
    homes = [root := root_of(home), *profiles_of(root)]
    if args.watch:
        for each in homes:  # before a daemon can act
            configure.assign(each, ["mode"], "watch")
        message = "the daemon removes, trims and pauses nothing; hermesd-tmp history says what it would have done"
        yield Finding("ok", "mode", message, "to let it act: hermesd-tmp config set mode act")
    for each in homes:
        if plugin.directory(each).is_dir() and not plugin.is_current(each):
            plugin.write(each)
            yield Finding("ok", "plugin", f"upgraded {plugin.directory(each)}; Hermes loads that at its next start")
    if args.hermes:
        yield plugin.add(home)
    yield from plugin.other_cleaners(home)
    yield from user_files.add()
    instance = units.template_instance()
    has_systemd = bool(instance) or units.has_manager()
    plugins = [each for each in homes if plugin.directory(each).is_dir()]
    for each in plugins:
        plugin.describe_installation(each, starts=not (has_systemd or units.has_user_units()))
    with contextlib.suppress(OSError):  # the disk is full, which is no reason to fail
        StateDirectory(root).ensure(insist=True)
    remember_hermes(root)
    was_running = end_plugin_s_daemon(root)
    forget_stop(root)
    if instance:
        yield Finding("ok", "units", f"{instance} looks after this user, so no user unit is needed")
        yield _answering(home, None)
    elif has_systemd:
        yield from _install_units(home, root)
    elif any(map(plugin.starts_the_daemon, plugins)):
        yield from _without_systemd(root, was_running)
    else:
        command = shlex.join([*units.own_command(), "serve"])
        variables = " ".join(f"{name}={shlex.quote(value)}" for name, value in units.environment(root).items())
        fix = f"add --hermes, or have your init system or login script run: {variables} {command}"
        fix = "install again from a login session, such as one by ssh" if units.has_user_units() else fix
        yield Finding("fail", "units", "no systemd user manager answers, so no daemon was started", fix)
    if args.hermes:
        yield _chat_notices(home)


def _without_systemd(root: str, was_running: bool) -> Iterator[Finding]:
    log = f"{root}/{starter.LOG}"
    yield Finding("ok", "units", f"there is no systemd here, so the plugin starts the daemon with Hermes; see {log}")
    if was_running:
        starter.start(units.own_command(), root, os.environ)
        yield Finding("ok", "daemon", "restarted")
    elif (running := _answering(root, None)).level == "ok" and __version__ not in running.message:
        yield Finding("warn", "daemon", running.message, "restart it")


def _chat_notices(home: str) -> Finding:
    channels = channels_of(*(LiveSettings(each).current().settings for each in (home, root_of(home))))
    change = f"hermesd-tmp config{f' --profile {os.path.basename(home)}' if home != root_of(home) else ''} set notify"
    if HOME_CHANNEL in channels and not (senders := chats_of(home, HOME_CHANNEL)):
        message = f"they will go to Hermes's home channel, but it has none yet. To turn them off: {change} off"
        return Finding("note", "notices", message, "type /sethome in the chat that is to get them")
    if HOME_CHANNEL in channels:
        message = f"they go to Hermes's home channel on {senders[0].target}. To turn them off: {change} off"
        return Finding("ok", "notices", message)
    if chats := [each for each in channels if each.startswith(CHAT)]:
        return Finding("ok", "notices", f"they go to {', '.join(chats)}; hermesd-tmp doctor --notify sends a test")
    return Finding("note", "notices", "none goes to a chat", f"{change} {HOME_CHANNEL}")


def uninstall(home: str, args: Namespace) -> Iterator[Finding]:
    if args.purge and args.profile:
        raise Error("usage", "uninstall is for all profiles, and so is --purge", "leave out --profile")
    root, directories = root_of(home), units.unit_directories()
    has_manager = units.has_manager()
    if has_manager:
        for unit in units.ALL:
            units.systemctl("disable", "--now", unit)
    emptied = [str(directory) for directory in directories if _remove_units(directory)]
    if has_manager:
        units.must("daemon-reload")
        units.systemctl("reset-failed", *units.ALL)
    yield Finding("ok", "units", f"removed from {' and '.join(emptied)}" if emptied else "no user units were installed")
    for each in (root, *profiles_of(root)):  # first, so that it starts no other daemon
        yield from plugin.remove(each)
    stored, resumed = Stored(), []
    with contextlib.suppress(OSError):  # it cannot be told
        stored = JobFile(StateDirectory(root)).read()
    for pid in filter(None, map(process.pid_if_alive, stored.hermeses)):
        message = f"Hermes (pid {pid}) still has the plugin loaded, and goes on writing to the cache"
        yield Finding("note", "plugin", message, "restart it")
    if end_plugin_s_daemon(root):
        yield Finding("ok", "daemon", "stopped")
    with contextlib.suppress(Error), Client(root) as client:  # a daemon that is left does not answer
        resumed = client.resume()["resumed"]
    yield from (Finding("ok", "paused", f"resumed pid {row['pid']} ({row['command']})") for row in resumed)
    if size := give_all(StateDirectory(root)):
        yield Finding("ok", "reserve", f"gave back {format_size(size)}")
    if instance := units.template_instance():
        fix = shlex.join(
            ["sudo", "systemctl", "disable", "--now", instance, instance.removesuffix("service") + "socket"]
        )
        yield Finding("note", "units", f"{instance} is a system unit and is left as it is", fix)
    yield from user_files.remove()
    if args.purge:
        yield from purge(root, Runtime(args.clock))
    else:
        yield Finding("ok", "data", f"the cache, pins and trash stay in {root}/cache; --purge removes the last two")


def _remove_units(directory: Path) -> bool:
    files = [path for unit in units.ALL for path in (directory / unit, *directory.glob(f"*.wants/{unit}"))]
    files = [path for path in files if os.path.lexists(path)]
    for path in files:
        path.unlink()
    return bool(files)


def lingering() -> Iterator[Finding]:
    if not units.is_lingering():
        message = "lingering is off, so the daemon stops when you log out"
        yield Finding("note", "units", message, f"loginctl enable-linger {user_name()}")


def _install_units(home: str, root: str) -> Iterator[Finding]:
    if units.state_of(SERVICE)[1] != "active" and units.state_of(SOCKET)[1] != "active":
        running = _answering(home, None)
        if running.level == "ok":
            yield Finding("fail", "daemon", f"outside systemd, {running.message}", "stop it, and install again")
            return
    directory = units.unit_directories()[0]
    directory.mkdir(parents=True, exist_ok=True)
    for unit in units.ALL:
        fresh = directory / f".{unit}.new"
        fresh.write_text(units.unit_text(unit, units.own_command(), root))
        fresh.replace(directory / unit)
    units.must("daemon-reload")
    units.systemctl("reset-failed", *units.ALL)
    units.must("enable", SOCKET, SERVICE)
    units.must("stop", SERVICE)
    units.must("restart", SOCKET)
    units.must("start", SERVICE)
    yield Finding("ok", "units", f"written to {directory}, enabled and started")
    listen = units.systemctl("show", "--property=Listen", "--value", SOCKET).stdout
    yield _answering(home, listen.rpartition(" (")[0] or None)
    yield from lingering()


def _answering(home: str, socket_path: str | None) -> Finding:
    try:
        with Client(home, socket_path=socket_path, timeout=10, in_process=False) as client:
            pong = client.ping()
    except Error as error:
        fix = error.hint if error.name == "wrong_home" else "see journalctl -t hermesd-tmp"
        return Finding("fail", "daemon", error.message, fix)
    return Finding("ok", "daemon", f"version {pong['version']} answers as pid {pong['pid']}, for {home}")
