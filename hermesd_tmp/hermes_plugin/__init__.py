"""The Hermes plugin. It runs inside Hermes's interpreter, so it uses the standard library alone.

It points the process's TMPDIR, TMP and TEMP where the daemon says: at the directory itself, not at a session in it,
because a gateway runs for weeks and each of its files has to age alone. With the daemon down or slow, it changes
nothing. No hook raises, since that could block a tool.
"""

import contextlib
import json
import os
import sys
import threading
import time
import types
from collections.abc import Callable
from typing import Any

from . import chat, disk_cleanup, tool
from .daemon import Daemon, Json, Refused, escape, root_of, unescape
from .environment import Environment, Placement
from .foreground import Foreground, stranded
from .reporter import Reporter, ToolCall, owner_of
from .starter import Starter

BACK_OFF = 60.0  # after the daemon has been slow, turns do not wait for it again for this long
TOOL_PATIENCE = 3.0  # a pin waits for the disk
LEASE = "24h"
HOOKS = {
    "pre_gateway_dispatch": "on_message",
    "pre_llm_call": "on_turn",
    "post_llm_call": "after_turn",
    "pre_tool_call": "before_tool",
    "post_tool_call": "after_tool",
    "transform_tool_result": "on_result",
}
_MOST_TOLD, _MOST_ENDED = 4096, 64
_FEW_BYTES, _FEW_INODES = 2**20, 12
_NO_ANSWER = (OSError, ValueError, LookupError, TypeError)
# A gateway loads the plugin once for each profile, and there is one environment.
_SHARED = "hermesd_tmp_plugin_state"


class Plugin:
    def __init__(self, ctx: Any, environment: Environment, reporter: Reporter, foreground: Foreground) -> None:
        self._ctx, self._environment, self._reporter, self._foreground = ctx, environment, reporter, foreground
        self._told: dict[tuple[str, str], None] = {}  # conversation, and the key of a note
        self._ended: dict[tuple[str, str], tuple[ToolCall | None, str]] = {}  # each with its note, if it was ended
        self._ending = threading.Lock()
        self._daemon = Daemon()
        self._placements: dict[str, Placement] = {}
        self._has_answered = self._has_tool = False
        self._quiet_until = 0.0

    def offer_tool(self) -> None:
        """Hermes remembers a check's answer, and a conversation's tools, until a tool is registered again."""
        self._has_tool = has_tool = self._has_answered
        self._ctx.register_tool(
            name="temp_files",
            toolset="hermesd_tmp",
            schema=tool.SCHEMA,
            handler=self.use_tool,
            check_fn=lambda: has_tool,
        )

    def spare_temp_files(self) -> None:
        """Also with the daemon down, since what is pinned is still there."""
        ours = [each.path for each in list(self._placements.values()) if each.is_changed or each.is_managed]
        with contextlib.suppress(Exception):  # another plugin's
            disk_cleanup.keep_out(_home(), ours)

    def on_message(self, event: Any = None, gateway: Any = None, **_: object) -> None:
        """Under a gateway, before the conversation's tools are chosen, and before the message is stored."""
        self._make_room()
        with contextlib.suppress(AttributeError):  # Hermes's insides have changed
            chat.let_past_a_busy_chat(gateway, event.source, self.answer)
        if not self._has_tool:
            self.on_turn()

    def on_turn(self, session_id: str = "", parent_session_id: str = "", **_: object) -> Json | None:
        """Follow the settings as they are now, renew this conversation's lease, and tell it what is new."""
        if _is_hidden_turn(session_id, parent_session_id):
            return None
        self._make_room()
        is_answering = self.follow(session_id)
        if self._has_answered and not self._has_tool:
            self.offer_tool()
        self._reporter.end_turn(home := _home(), session_id)
        self._foreground.end_turn(session_id)
        if not (session_id and _is_local()):
            return None
        env = {name: escape(os.environ[name]) for name in ("TMPDIR", "HERMES_SCRATCH_DIR") if name in os.environ}
        notes = self._daemon.ask(home, "brief", env=env)["notes"] if is_answering else stranded(home)
        notes = [each for each in notes if (session_id, each["key"]) not in self._told]
        self._told = dict.fromkeys([*self._told, *((session_id, each["key"]) for each in notes)][-_MOST_TOLD:])
        return {"context": "\n".join(each["text"] for each in notes)} if notes else None

    def follow(self, session_id: str = "") -> bool:
        home = _home()
        try:
            if time.monotonic() >= self._quiet_until:
                self._place(home, session_id)
                return True
        except TimeoutError:
            self._quiet_until = time.monotonic() + BACK_OFF
        except (*_NO_ANSWER, Refused):
            pass
        if home in self._placements and not _is_usable(self._placements[home].path):
            del self._placements[home]
        self._environment.point_at(self._placements.get(home))
        return False

    def before_tool(
        self,
        tool_name: str = "",
        args: object = None,
        session_id: str = "",
        task_id: str = "",
        tool_call_id: str = "",
        **_: object,
    ) -> None:
        """Another profile's turn, or .env, may have changed the variables since this turn began."""
        self._environment.point_at(self._placements.get(home := _home()))
        self._environment.update_shells()
        self.spare_temp_files()
        self._ended.pop((session_id or task_id, tool_call_id), None)  # a model may use an id again
        if self._has_answered:
            self._reporter.begin(home, session_id or task_id, tool_call_id, tool_name, args, task_id)
            self._foreground.begin(home, (session_id or task_id, tool_call_id), tool_name, args)

    def after_turn(self, session_id: str = "", **_: object) -> None:
        """The next turn may be that of a profile without this plugin."""
        if _is_hidden_turn(session_id, ""):
            return
        self._reporter.end_turn(_home(), session_id)
        self._foreground.end_turn(session_id)
        self._environment.point_at(self._environment.resting)
        self._environment.update_shells()

    def after_tool(self, session_id: str = "", task_id: str = "", tool_call_id: str = "", **_: object) -> None:
        self._end(session_id or task_id, tool_call_id)
        self._environment.hold_shells()

    def on_result(
        self,
        result: object = None,
        tool_name: str = "",
        session_id: str = "",
        task_id: str = "",
        tool_call_id: str = "",
        **_: object,
    ) -> str | None:
        if not (isinstance(result, str) and tool_name != "temp_files" and _is_local()):
            return None
        call, note = self._end(session_id or task_id, tool_call_id)
        if note:
            return tool.with_line(result, note)
        if not tool.has_run_out(result):
            notes = self._daemon.ask(_home(), "brief")["notes"] if tool.TIMED_OUT in result else []
            texts = [each["text"] for each in notes if each["key"].startswith(("nearly full", "paused"))]
            return tool.with_line(result, f"{texts[0]} {tool.MAY_BE_PAUSED}") if texts else None
        since, paths = (call.since, call.read()[1]) if call else (time.time(), [])
        notes = self._daemon.ask(_home(), "brief", TOOL_PATIENCE, failed_at=since - 0.01, paths=paths)["notes"]
        return tool.with_line(result, notes[0]["text"])

    def on_command(self, text: str = "") -> object:
        home = _home()
        return chat.off_the_loop(lambda: self._answer_in(home, text))

    def answer(self, text: str, profile: str | None) -> str:
        root = root_of(home := _home())
        return self._answer_in({None: home, "default": root}.get(profile, f"{root}/profiles/{profile}"), text)

    def _answer_in(self, home: str, text: str) -> str:
        self._make_room()
        if text.strip().lower() not in ("", "status"):
            return chat.run(text, home, self._environment.without_plugin())
        try:
            return str(
                self._daemon.ask(home, "brief", TOOL_PATIENCE, summary=True, env=self._env())["notes"][0]["text"]
            )
        except (*_NO_ANSWER, Refused):
            status = chat.run("status", home, self._environment.without_plugin())
            return f"The hermesd-tmp daemon is not answering. /tempfiles doctor says why.\n{status}"

    def _end(self, conversation: str, call_id: str) -> tuple[ToolCall | None, str]:
        """For whichever hook comes first after a call. Versions of Hermes differ in that, and in the threads."""
        with self._ending:
            if (key := (conversation, call_id)) not in self._ended:
                ended = self._reporter.end(*key), self._foreground.end(key)
                self._ended = dict(list(self._ended.items())[-_MOST_ENDED:]) | {key: ended}
            return self._ended[key]

    def use_tool(self, args: Json, session_id: str | None = None, task_id: str | None = None, **_: object) -> str:
        home, conversation = _home(), session_id or task_id or "default"

        def ask(method: str, patience: float = TOOL_PATIENCE, **params: object) -> Json:
            return self._daemon.ask(home, method, patience, **params)

        try:
            result = tool.act(args, ask, lambda: self._open(home, conversation, TOOL_PATIENCE), self._env())
        except Refused as error:
            result = {"error": str(error)}
        except _NO_ANSWER:
            result = {"error": "the hermesd-tmp daemon is not answering; use mktemp -d for now"}
        return json.dumps(result)

    def _make_room(self) -> None:
        """On a full disk Hermes fails before it calls the model, so the daemon gives back a piece of its reserve."""
        if os.path.isdir(home := _home()) and _is_full(home):
            with contextlib.suppress(*_NO_ANSWER, Refused):  # no daemon runs
                self._daemon.ask(home, "make_room", TOOL_PATIENCE)

    def _place(self, home: str, session_id: str) -> None:
        found = self._daemon.ask(home, "place", env=self._env())
        self._has_answered = True
        ceiling = found["git_ceiling"] and unescape(found["git_ceiling"])
        marker = found.get("job_marker") and unescape(found["job_marker"])
        placement = Placement(unescape(found["path"]), found["unchanged"] is None, found["managed"], ceiling, marker)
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
        if session_id and home in self._placements and placement.is_changed and placement.is_managed:
            with contextlib.suppress(Refused):  # most conversations never ask for a directory
                self._open(home, session_id, None, create=False)

    def _open(self, home: str, conversation: str, patience: float | None, **more: object) -> Json:
        session = {"name": owner_of(conversation), "ttl": LEASE, "env": self._env(), "for_hermes": True}
        return self._daemon.ask(home, "session.open", patience, **session, **more)

    def _env(self) -> dict[str, str]:
        return {escape(name): escape(value) for name, value in self._environment.without_plugin().items()}


def register(ctx: Any) -> None:
    if sys.platform != "linux":
        return
    if os.environ.get(chat.NOTICE_VARIABLE):
        _quietly(chat.keep_out_of_the_conversation)()
        return
    shared = vars(sys.modules.setdefault(_SHARED, types.ModuleType(_SHARED)))
    environment = shared.setdefault("environment", Environment())
    foreground = shared.setdefault("foreground", Foreground())
    plugin, starter = Plugin(ctx, environment, Reporter(), foreground), shared.setdefault("starter", Starter())
    _quietly(starter.watch)(root=root_of(_home()), env=environment.without_plugin)
    _quietly(plugin.follow)()
    plugin.spare_temp_files()
    plugin.offer_tool()
    for hook, method in HOOKS.items():
        ctx.register_hook(hook, _quietly(getattr(plugin, method)))
    about = "Show the disk and the temp files, or free space"
    with contextlib.suppress(Exception):  # an older Hermes has no commands
        ctx.register_command(chat.NAME, plugin.on_command, description=about, args_hint="[command]")


def _quietly(hook: Callable[..., object]) -> Callable[..., object]:
    def quiet(*_: object, **arguments: object) -> object:
        try:
            return hook(**arguments)
        except Exception:
            return None

    return quiet


def _is_hidden_turn(session_id: str, parent_session_id: str) -> bool:
    """Hermes reviews its skills in a fork of the conversation, under the same id. Nobody sees that turn again."""
    is_review = getattr(sys.modules.get("tools.skill_provenance"), "is_background_review", None)
    return bool(session_id) and (session_id == parent_session_id or bool(is_review and is_review()))


def _is_local() -> bool:
    """Under another backend, commands write to the disks of a container or of another machine."""
    return os.environ.get("TERMINAL_ENV", "local") == "local"


def _home() -> str:
    """Of this turn. Under a gateway with several profiles, HERMES_HOME does not follow."""
    ask_hermes = getattr(sys.modules.get("hermes_constants"), "get_hermes_home", None)
    return os.path.abspath(os.path.expanduser(ask_hermes())) if ask_hermes else _first_home()


def _first_home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("HERMES_HOME", "").strip() or "~/.hermes"))


def _is_usable(directory: str) -> bool:
    return os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)


def _is_full(directory: str) -> bool:
    found = os.statvfs(directory)
    return found.f_bavail * found.f_frsize < _FEW_BYTES or found.f_favail < min(_FEW_INODES, found.f_files)
