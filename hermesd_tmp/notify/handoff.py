"""Both ends of the way from the daemon to the process that delivers: one JSON line there, and one back.

Under the shipped units systemd starts that process for a socket, outside the sandbox. Elsewhere it is a child.
"""

import contextlib
import json
import os
import socket
import subprocess
import threading

from hermesd_tmp.errors import Error
from hermesd_tmp.linux.process import python_calling
from hermesd_tmp.notify import channels
from hermesd_tmp.protocol import Json

SOCKET_VARIABLE = "HERMESD_TMP_NOTIFY_SOCKET"
_SYSTEMD_VARIABLES = ("LISTEN_", "WATCHDOG_", "NOTIFY_SOCKET", "JOURNAL_STREAM")
DEADLINE = channels.PATIENCE + 20
_LINGERS = 5.0
_ACTIVATED_FD = 3


def send(home: str, channel: str, notice: Json | None) -> str | None:
    """Waits for the outcome, which is as for `channels.deliver`. Raises Error if it has failed."""
    try:
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(_connect() or _start_child(stack))
            connection.settimeout(DEADLINE - 5)
            connection.sendall(json.dumps([home, channel, notice]).encode() + b"\n")
            with connection.makefile("rb") as lines:
                answer = json.loads(lines.readline())
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it gave no answer"
        raise Error("delivery", f"the process that delivers has failed: {cause}", "see the journal") from None
    if isinstance(answer, list):
        raise Error(*answer)
    return str(answer) if answer else None


def serve() -> None:
    """Answer on systemd's socket, and leave once nothing has come for a while."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        raise Error("usage", "only systemd starts this", "to send a test notice, run hermesd-tmp doctor --notify")
    for name in [name for name in os.environ if name.startswith(_SYSTEMD_VARIABLES)]:
        del os.environ[name]
    with socket.socket(fileno=_ACTIVATED_FD) as listener:
        listener.settimeout(_LINGERS)
        while True:
            try:
                threading.Thread(target=_answer, args=[listener.accept()[0]]).start()
            except TimeoutError:
                if threading.active_count() == 1:
                    return


def answer_parent() -> None:
    _answer(socket.socket(fileno=0))


def _answer(connection: socket.socket) -> None:
    connection.settimeout(channels.PATIENCE)
    with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError, ValueError):  # it has given up
        connection.sendall(json.dumps(_outcome(*json.loads(lines.readline()))).encode() + b"\n")


def _outcome(home: str, channel: str, notice: Json | None) -> object:
    try:
        return channels.deliver(home, channel, notice)
    except Error as error:
        return [error.name, error.message, error.hint]


def _connect() -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_LINGERS)
    if not (path := os.environ.get(SOCKET_VARIABLE)) or connection.connect_ex(path):
        connection.close()
        return None
    return connection


def _start_child(stack: contextlib.ExitStack) -> socket.socket:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_SYSTEMD_VARIABLES)}
    ours, theirs = socket.socketpair()
    stack.enter_context(ours)
    with theirs:
        command = python_calling(__name__, answer_parent.__name__)
        child = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=env, cwd="/")
    stack.callback(child.wait)
    stack.callback(child.kill)
    return ours
