"""The Hermes plugin. It runs inside Hermes's interpreter, so it uses the standard library alone.

It points the process's TMPDIR, TMP and TEMP at the resolved directory itself, not at a session in it: a gateway
runs for weeks, and each of its files has to age alone. With the daemon down or slow, it changes nothing.
"""

import contextlib
import json
import os
import re
import socket
import sys
import tempfile
import time
from typing import Any

PATIENCE = 0.18  # seconds, for everything that one load, turn or tool call asks
BACK_OFF = 60.0  # after the daemon has been slow, turns do not wait for it again for this long
LEASE = "24h"
LONGEST_PATH = 58  # execute_code binds <TMPDIR>/hermes_rpc_<32 hex>.sock
VARIABLES = ("TMPDIR", "TMP", "TEMP")
TOOL = {
    "name": "temp_files",
    "description": (
        "Temp files on real disk. dir: this conversation's private directory, kept while the conversation is "
        "active. pin: keep a path in the temp cache that would be deleted once idle. space: free disk space."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["dir", "pin", "space"]},
            "path": {"type": "string", "description": "For pin: the absolute path to keep."},
            "duration": {"type": "string", "description": "For pin: how long, like 7d. Default: until unpinned."},
        },
        "required": ["action"],
    },
}

Json = dict[str, Any]


class Refused(Exception):
    """The daemon answered with an error."""


class Plugin:
    def __init__(self) -> None:
        self.home = os.path.abspath(os.path.expanduser(os.environ.get("HERMES_HOME", "").strip() or "~/.hermes"))
        self.has_answered = False
        self._original = {name: os.environ.get(name) for name in VARIABLES}
        self._pointed_at: str | None = None
        self._quiet_until = 0.0

    def on_turn(self, session_id: str = "", **_: object) -> None:
        """Follow the settings as they are now, and renew this conversation's lease."""
        now = time.monotonic()
        if now < self._quiet_until:
            return
        try:
            found = self._ask(now + PATIENCE, "resolve", env=self._environment())
            self.has_answered = True
            self._point_at(_real(found["path"]))
            # Nothing is pruned in a directory of the user's, so there a session would only be litter.
            if session_id and found["managed"]:
                self._open(now + PATIENCE, session_id)
        except TimeoutError:
            self._quiet_until = now + BACK_OFF
        except (OSError, ValueError, LookupError, TypeError, Refused):
            return

    def use_tool(self, args: Json, session_id: str | None = None, task_id: str | None = None, **_: object) -> str:
        deadline = time.monotonic() + PATIENCE
        try:
            if args.get("action") == "dir":
                result = {"path": self._open(deadline, session_id or task_id or "default")["path"]}
            elif args.get("action") == "pin":
                result = self._ask(deadline, "pin", path=args.get("path"), ttl=args.get("duration") or None)
            elif args.get("action") == "space":
                status = self._ask(deadline, "status", env=self._environment())
                result = {"free_bytes": status["filesystem"]["free_bytes"], "cache_bytes": status["bytes"]}
                result |= {key: status[key] for key in ("path", "pressure", "warnings")}
            else:
                result = {"error": "action must be dir, pin or space"}
        except Refused as error:
            result = {"error": str(error)}
        except (OSError, ValueError, LookupError, TypeError):
            result = {"error": "the hermesd-tmp daemon is not answering; use mktemp -d for now"}
        return json.dumps(result)

    def _open(self, deadline: float, conversation: str) -> Json:
        name = f"hermes:{conversation}"[:256]
        return self._ask(deadline, "session.open", name=name, ttl=LEASE, env=self._environment())

    def _environment(self) -> dict[str, str]:
        """The environment as it would be without this plugin."""
        env = {**os.environ, **self._original} if self._pointed_at else os.environ
        return {name: os.fsencode(value).decode(errors="backslashreplace") for name, value in env.items() if value}

    def _point_at(self, path: str) -> None:
        wanted = path if len(os.fsencode(path)) <= LONGEST_PATH else None
        if wanted == self._pointed_at:
            return
        for name in VARIABLES:
            if value := wanted or self._original[name]:
                os.environ[name] = value
            else:
                os.environ.pop(name, None)
        tempfile.tempdir = None
        self._pointed_at = wanted

    def _ask(self, deadline: float, method: str, **params: object) -> Json:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"home": self.home, **params}}
        for path in self._sockets():
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(_left(deadline))
                try:
                    connection.connect(path)
                except OSError:
                    continue
                uid = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")[1]
                if uid not in (0, os.geteuid()):
                    continue
                connection.sendall(json.dumps(request).encode() + b"\n")
                line = b""
                while not line.endswith(b"\n"):
                    connection.settimeout(_left(deadline))
                    if not (chunk := connection.recv(65536)):
                        raise ConnectionError
                    line += chunk
            response = json.loads(line)
            if "error" not in response:
                return dict(response["result"])
            if response["error"]["data"]["name"] != "wrong_home":
                raise Refused(f"{response['error']['message']}; {response['error']['data']['hint']}")
        raise ConnectionRefusedError

    def _sockets(self) -> list[str]:
        import pwd

        if chosen := os.environ.get("HERMESD_TMP_SOCKET"):
            return [chosen]
        paths = [f"{runtime}/hermesd-tmp.sock"] if (runtime := os.environ.get("XDG_RUNTIME_DIR")) else []
        with contextlib.suppress(KeyError):
            paths.append(f"/run/hermesd-tmp/{pwd.getpwuid(os.geteuid()).pw_name}.sock")
        paths.append(re.sub(r"/profiles/[^/]+$", "", self.home) + "/cache/hermesd-tmp/sock")
        return paths if runtime else [*paths, f"/run/user/{os.geteuid()}/hermesd-tmp.sock"]


def register(ctx: Any) -> None:
    if sys.platform != "linux":
        return
    plugin = Plugin()
    plugin.on_turn()
    # A gateway may start before the daemon does, so every turn tries again.
    ctx.register_hook("pre_llm_call", plugin.on_turn)
    ctx.register_tool(
        name=TOOL["name"],
        toolset="hermesd_tmp",
        schema=TOOL,
        handler=plugin.use_tool,
        check_fn=lambda: plugin.has_answered,
    )


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _real(escaped: str) -> str:
    return os.fsdecode(re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), escaped.encode()))
