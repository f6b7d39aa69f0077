"""A daemon that the plugin has started gives way to any other, to `install` and `uninstall`, and to a stop."""

import contextlib
import signal
import time

from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin.starter import LOG_VARIABLE, STOPPED, note_of_a_stop
from hermesd_tmp.linux import locks, process, signals
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.state.directory import StateDirectory, discard

_PATIENCE = 15.0


def plugin_s_daemon(root: str) -> process.Process | None:
    try:
        with Client(root, timeout=5, in_process=False) as client:
            pid = client.ping()["pid"]
        is_the_plugin_s = f"\0{LOG_VARIABLE}=".encode() in b"\0" + process.read_proc(f"/proc/{pid}/environ")
        return process.find(pid) if is_the_plugin_s else None
    except (Error, OSError):
        return None


def end_plugin_s_daemon(root: str) -> bool:
    """False if there is none. Its paused jobs wait for the next daemon."""
    if not (locks.is_held(root, locks.Lock.DAEMON) and (found := plugin_s_daemon(root))):
        return False
    signals.send(found.identity, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE
    while locks.is_held(root, locks.Lock.DAEMON) and time.monotonic() < deadline:
        time.sleep(0.02)
    return True


def note_stop(state: StateDirectory) -> None:
    """So that the plugin starts no other."""
    with contextlib.suppress(OSError):  # the state has been deleted
        state.write(f"{state.path}/{STOPPED}", note_of_a_stop(), is_durable=False)


def forget_stop(root: str) -> None:
    discard(f"{root}/{STATE}/{STOPPED}")
