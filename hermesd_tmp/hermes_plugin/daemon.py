"""Asking the daemon, without ever holding Hermes up for long."""

import contextlib
import json
import os
import re
import socket
import time
from collections.abc import Iterator
from typing import Any

PATIENCE = 0.18  # seconds, for one question
FIRST_PATIENCE = 3.0  # once, for a socket that has accepted: systemd may only now be starting the daemon
JOBS_FILE = "jobs.json"  # in the root home's state

Json = dict[str, Any]


class Refused(Exception):
    """The daemon answered with an error."""


class Daemon:
    def __init__(self) -> None:
        self._has_waited = False

    def ask(self, home: str, method: str, patience: float | None = None, **params: object) -> Json:
        """Raises OSError if there is no answer, and TimeoutError if there is none in time."""
        for connection in _connections(home):
            with connection:
                deadline = time.monotonic() + (patience or PATIENCE if self._has_waited else FIRST_PATIENCE)
                self._has_waited = True
                response = json.loads(_exchange(connection, method, {"home": escape(home), **params}, deadline))
            if "error" not in response:
                return dict(response["result"])
            if response["error"]["data"]["name"] != "wrong_home":
                raise Refused(f"{response['error']['message']}; {response['error']['data']['hint']}")
        raise ConnectionRefusedError

    def connect(self, home: str) -> socket.socket | None:
        """To the daemon of this home. One that is slow to answer counts as that."""
        for connection in _connections(home):
            try:
                deadline = time.monotonic() + FIRST_PATIENCE
                if b'"wrong_home"' not in _exchange(connection, "ping", {"home": escape(home)}, deadline):
                    return connection
            except TimeoutError:
                return connection
            except OSError:
                pass
            connection.close()
        return None


def root_of(home: str) -> str:
    return re.sub(r"/profiles/[^/]+$", "", home)


def state_of(home: str) -> str:
    """The state directory of its root home."""
    return f"{root_of(home)}/cache/hermesd-tmp"


def escape(text: str) -> str:
    return re.sub(rb"\\(?=x[0-9a-f]{2})", rb"\\x5c", os.fsencode(text)).decode(errors="backslashreplace")


def unescape(text: str) -> str:
    return os.fsdecode(re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), text.encode()))


def _exchange(connection: socket.socket, method: str, params: Json, deadline: float) -> bytes:
    connection.sendall(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")
    line = b""
    while not line.endswith(b"\n"):
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        connection.settimeout(left)
        if not (chunk := connection.recv(65536)):
            raise ConnectionError
        line += chunk
    return line


def _connections(home: str) -> Iterator[socket.socket]:
    """To each socket on which this user or root listens."""
    for path in _sockets(home):
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(PATIENCE)
        try:
            connection.connect(path)
            uid = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")[1]
        except OSError:  # nobody listens
            uid = -1
        if uid in (0, os.geteuid()):
            yield connection
        else:
            connection.close()


def _sockets(home: str) -> list[str]:
    import pwd

    if chosen := os.environ.get("HERMESD_TMP_SOCKET"):
        return [chosen]
    paths = [f"{runtime}/hermesd-tmp.sock"] if (runtime := os.environ.get("XDG_RUNTIME_DIR")) else []
    with contextlib.suppress(KeyError):  # a container's user may have no name
        paths.append(f"/run/hermesd-tmp/{pwd.getpwuid(os.geteuid()).pw_name}.sock")
    paths.append(f"{state_of(home)}/sock")
    return paths if runtime else [*paths, f"/run/user/{os.geteuid()}/hermesd-tmp.sock"]
