"""Starting the daemon where there is no systemd, and again when it has died.

A daemon that was told to stop leaves a note. That counts until the machine or the container starts again, or the
systemd service that Hermes runs in, since each of those tells all its processes to stop.
"""

import contextlib
import functools
import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from .daemon import Daemon, state_of
from .environment import MARKER, TEMP

INSTALLATION = "installation.json"  # beside the plugin's files: our `command`, and whether the plugin `starts` it
STOPPED = "stopped"  # in the root home's state
LOG_VARIABLE = "HERMESD_TMP_LOG"  # only a daemon that was started from here has it
LOG, LONGEST_LOG = "logs/hermesd-tmp.log", 1 << 20
SHORTEST_PAUSE, _LONGEST_PAUSE, _LASTING = 2.0, 600.0, 60.0
_STARTS_WITHIN = 5.0
_NOT_PASSED_ON = ("HERMES_SESSION", "TERMINAL_", "LISTEN_", "WATCHDOG_", "NOTIFY_SOCKET", "JOURNAL_STREAM")


def installation(directory: str = os.path.dirname(os.path.abspath(__file__))) -> dict[str, Any]:
    """Empty once the plugin has been removed."""
    try:
        with open(f"{directory}/{INSTALLATION}") as file:
            return dict(json.load(file))
    except (OSError, ValueError, TypeError):
        return {}


def for_our_command(env: Mapping[str, str], root: str) -> dict[str, str]:
    """An environment in which a process is no job, and holds no entry."""
    kept = {name: value for name, value in env.items() if not name.startswith(_NOT_PASSED_ON)}
    return {name: value for name, value in kept.items() if name not in (MARKER, *TEMP)} | {"HERMES_HOME": root}


def note_of_a_stop() -> bytes:
    return json.dumps([_boot(), os.environ.get("INVOCATION_ID")]).encode()


def was_stopped(root: str) -> bool:
    try:
        with open(f"{state_of(root)}/{STOPPED}") as file:
            boot, service = json.load(file)
    except (OSError, ValueError, TypeError):
        return False
    return bool(boot == _boot() and (not service or os.environ.get("INVOCATION_ID", service) == service))


def start(command: list[str], root: str, env: Mapping[str, str]) -> None:
    """In a session of its own, and as no child of this process, so that it outlives Hermes."""
    with contextlib.ExitStack() as stack:
        try:
            os.makedirs(os.path.dirname(path := f"{root}/{LOG}"), 0o700, exist_ok=True)
            is_long = os.path.exists(path) and os.path.getsize(path) > LONGEST_LOG  # from one that never came up
            log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (os.O_TRUNC if is_long else 0), 0o600)
        except OSError:  # a full disk is when it is needed most
            log = os.open(os.devnull, os.O_WRONLY)
        stack.callback(os.close, log)
        env = for_our_command(env, root) | {LOG_VARIABLE: f"{root}/{LOG}"}
        argv = ["/bin/sh", "-c", '"$@" &', "-", *command, "serve"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd="/", start_new_session=True)


class Starter:
    """One for all the profiles of a process. It costs nothing while the daemon lives."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    def watch(self, root: str, env: Callable[[], Mapping[str, str]]) -> None:
        """Returns once the daemon answers, or after a few seconds."""
        if installation().get("starts") and not (self._thread and self._thread.is_alive()):
            has_tried = threading.Event()
            self._thread = threading.Thread(target=_keep_alive, args=[root, env, has_tried], daemon=True)
            self._thread.start()
            has_tried.wait(_STARTS_WITHIN)


def _keep_alive(root: str, env: Callable[[], Mapping[str, str]], has_tried: threading.Event) -> None:
    pause, daemon = SHORTEST_PAUSE, Daemon()
    while (installed := installation()).get("starts") and os.path.isdir(root):
        began, connection = time.monotonic(), daemon.connect(root)
        is_starting = connection is None and not was_stopped(root)
        if is_starting:
            with contextlib.suppress(OSError):  # no process can be made now
                start(installed["command"], root, env())
            while not (connection := daemon.connect(root)) and time.monotonic() < began + _STARTS_WITHIN:
                time.sleep(0.05)
        has_tried.set()
        if connection:
            connection.settimeout(None)
            with connection, contextlib.suppress(OSError):  # either way, it has gone
                list(iter(functools.partial(connection.recv, 4096), b""))
        is_failing = is_starting and time.monotonic() - began < _LASTING
        time.sleep(pause if is_failing else SHORTEST_PAUSE)
        pause = min(2 * pause, _LONGEST_PAUSE) if is_failing else SHORTEST_PAUSE
    has_tried.set()


def _boot() -> str:
    """Of the machine, or of the container."""
    marks = []
    for path in ("/proc/sys/kernel/random/boot_id", "/proc/1/stat"):
        with contextlib.suppress(OSError), open(path) as file:  # hidepid hides the second
            marks.append(file.read().rpartition(")")[2].split()[19 if path.endswith("stat") else 0])
    return " ".join(marks)
