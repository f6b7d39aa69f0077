"""The Hermes plugin. It runs inside Hermes's interpreter, so it uses the standard library alone.

It points the process's TMPDIR, TMP and TEMP where the daemon says: at the directory itself, not at a session in it,
because a gateway runs for weeks and each of its files has to age alone. With the daemon down or slow, it changes
nothing. No hook raises, since that could block a tool.
"""

import contextlib
import json
import os
import sys
import time
import types
from collections.abc import Callable
from typing import Any

from .daemon import Daemon, Json, Refused, escape, unescape
from .environment import Environment, Placement

BACK_OFF = 60.0  # after the daemon has been slow, turns do not wait for it again for this long
TOOL_PATIENCE = 3.0  # a pin waits for the disk
LEASE = "24h"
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
_NO_ANSWER = (OSError, ValueError, LookupError, TypeError)
# A gateway loads the plugin once for each profile, and there is one environment.
_SHARED = "hermesd_tmp_plugin_state"


class Plugin:
    def __init__(self, ctx: Any, environment: Environment) -> None:
        self._ctx, self._environment = ctx, environment
        self._daemon = Daemon()
        self._placements: dict[str, Placement] = {}
        self._has_answered = self._has_tool = False
        self._quiet_until = 0.0

    def offer_tool(self) -> None:
        """Hermes remembers a check's answer, and a conversation's tools, until a tool is registered again."""
        self._has_tool = has_tool = self._has_answered
        self._ctx.register_tool(
            name=TOOL["name"], toolset="hermesd_tmp", schema=TOOL, handler=self.use_tool, check_fn=lambda: has_tool
        )

    def on_message(self, **_: object) -> None:
        """Under a gateway, before the conversation's tools are chosen."""
        if not self._has_tool:
            self.on_turn()

    def on_turn(self, session_id: str = "", **_: object) -> None:
        """Follow the settings as they are now, and renew this conversation's lease."""
        self.follow(session_id)
        if self._has_answered and not self._has_tool:
            self.offer_tool()

    def follow(self, session_id: str = "") -> None:
        home = _home()
        try:
            if time.monotonic() >= self._quiet_until:
                self._place(home, session_id)
                return
        except TimeoutError:
            self._quiet_until = time.monotonic() + BACK_OFF
        except (*_NO_ANSWER, Refused):
            pass
        if home in self._placements and not _is_usable(self._placements[home].path):
            del self._placements[home]
        self._environment.point_at(self._placements.get(home))

    def before_tool(self, **_: object) -> None:
        """Another profile's turn, or .env, may have changed the variables since this turn began."""
        self._environment.point_at(self._placements.get(_home()))
        self._environment.update_shells()

    def after_turn(self, **_: object) -> None:
        """The next turn may be that of a profile without this plugin."""
        self._environment.point_at(self._environment.resting)
        self._environment.update_shells()

    def after_tool(self, **_: object) -> None:
        self._environment.hold_shells()

    def use_tool(self, args: Json, session_id: str | None = None, task_id: str | None = None, **_: object) -> str:
        home = _home()
        try:
            if args.get("action") == "dir":
                result = {"path": self._open(home, session_id or task_id or "default", TOOL_PATIENCE)["path"]}
            elif args.get("action") == "pin":
                ttl = args.get("duration") or None
                result = self._daemon.ask(home, "pin", TOOL_PATIENCE, path=args.get("path"), ttl=ttl)
            elif args.get("action") == "space":
                status = self._daemon.ask(home, "status", TOOL_PATIENCE, env=self._env(), for_hermes=True)
                result = {"free_bytes": status["filesystem"]["free_bytes"], "cache_bytes": status["bytes"]}
                result |= {key: status[key] for key in ("path", "pressure", "warnings")}
            else:
                result = {"error": "action must be dir, pin or space"}
        except Refused as error:
            result = {"error": str(error)}
        except _NO_ANSWER:
            result = {"error": "the hermesd-tmp daemon is not answering; use mktemp -d for now"}
        return json.dumps(result)

    def _place(self, home: str, session_id: str) -> None:
        found = self._daemon.ask(home, "place", env=self._env())
        self._has_answered = True
        ceiling = found["git_ceiling"] and unescape(found["git_ceiling"])
        placement = Placement(unescape(found["path"]), found["unchanged"] is None, found["managed"], ceiling)
        if _is_usable(placement.path):
            self._placements[home] = placement
            trouble = self._environment.point_at(placement)
        else:  # Hermes may run in a sandbox that the daemon does not
            self._placements.pop(home, None)
            trouble = self._environment.point_at(None) or "Hermes cannot write there"
        if home == _first_home():
            self._environment.resting = self._placements.get(home)
        if trouble:
            self._daemon.ask(home, "place", env=self._env(), trouble=trouble)
        # Nothing is pruned in a directory of the user's, so there a session would only be litter.
        if session_id and home in self._placements and placement.is_changed and placement.is_managed:
            self._open(home, session_id, None)

    def _open(self, home: str, conversation: str, patience: float | None) -> Json:
        name = f"hermes:{conversation}"[:256]
        return self._daemon.ask(home, "session.open", patience, name=name, ttl=LEASE, env=self._env(), for_hermes=True)

    def _env(self) -> dict[str, str]:
        return {escape(name): escape(value) for name, value in self._environment.without_plugin().items()}


def register(ctx: Any) -> None:
    if sys.platform != "linux":
        return
    shared = vars(sys.modules.setdefault(_SHARED, types.ModuleType(_SHARED)))
    plugin = Plugin(ctx, shared.setdefault("environment", Environment()))
    _quietly(plugin.follow)()
    plugin.offer_tool()
    ctx.register_hook("pre_gateway_dispatch", _quietly(plugin.on_message))
    ctx.register_hook("pre_llm_call", _quietly(plugin.on_turn))
    ctx.register_hook("post_llm_call", _quietly(plugin.after_turn))
    ctx.register_hook("pre_tool_call", _quietly(plugin.before_tool))
    ctx.register_hook("post_tool_call", _quietly(plugin.after_tool))


def _quietly(hook: Callable[..., None]) -> Callable[..., None]:
    def quiet(**arguments: object) -> None:
        with contextlib.suppress(Exception):
            hook(**arguments)

    return quiet


def _home() -> str:
    """Of this turn. Under a gateway with several profiles, HERMES_HOME does not follow."""
    ask_hermes = getattr(sys.modules.get("hermes_constants"), "get_hermes_home", None)
    return os.path.abspath(os.path.expanduser(ask_hermes())) if ask_hermes else _first_home()


def _first_home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("HERMES_HOME", "").strip() or "~/.hermes"))


def _is_usable(directory: str) -> bool:
    return os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)
