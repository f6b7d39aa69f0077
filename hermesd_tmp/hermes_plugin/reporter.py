"""Telling the daemon of each tool call, from a thread of its own, so that the call never waits."""

import atexit
import contextlib
import math
import os
import queue
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable
from typing import Any, NamedTuple

from . import commands
from .daemon import Daemon, escape
from .environment import snapshots

_PATIENCE = 2.0
_AT_EXIT = 0.5
_MOST_WAITING = 1000
_TITLE_COMES = 20.0  # Hermes asks its model for one after the first turn
_BACKGROUND_SETS_UP = 5.0
_LONGEST_COMMAND = 600.0
_MAKE_NOTHING = ("temp_files", "delegate_task", "clarify")  # and the last two last long, while others work


class ToolCall(NamedTuple):
    home: str
    conversation: str
    tool: str
    args: dict[str, Any]
    cwd: str
    env: dict[str, str]
    since: float

    def read(self) -> tuple[str | None, list[str]]:
        """Its program, and its paths."""
        variables = commands.variables_of(snapshots(), self.env)
        workdir, command = self.args.get("workdir"), self.args.get("command")
        cwd = os.path.join(self.cwd, os.path.expanduser(workdir)) if isinstance(workdir, str) else self.cwd
        program, where = commands.program_in(command, cwd, variables) if isinstance(command, str) else (None, None)
        paths = [*filter(None, [where]), *commands.paths_in(self.args, cwd, variables)]
        return "python" if self.tool == "execute_code" else program, [escape(path) for path in paths if path[0] == "/"]


def owner_of(conversation: str) -> str:
    return f"hermes:{conversation}"[:256]


class Reporter:
    def __init__(self) -> None:
        self._daemon = Daemon()
        self._queue: queue.Queue[Callable[[], object]] = queue.Queue(_MOST_WAITING)
        self._thread: threading.Thread | None = None
        self._running: dict[tuple[str, str], ToolCall] = {}  # by conversation and the id of the call
        self._titles: dict[str, str] = {}  # as last reported
        self._untitled: dict[str, str] = {}  # conversation to home
        atexit.register(self._finish)

    def begin(self, home: str, conversation: str, call_id: str, tool: str, args: object, task: str) -> None:
        if conversation and tool not in _MAKE_NOTHING:
            env = {name: value for name in ("TMPDIR", "TMP", "TEMP", "HOME", "PATH") if (value := os.environ.get(name))}
            given = dict(args) if isinstance(args, dict) else {}
            call = ToolCall(home, conversation, tool, given, _cwd(task), env, time.time())
            self._running[conversation, call_id] = call
            self._later(lambda: self._report(call, running=True))

    def end(self, conversation: str, call_id: str, longest: float = math.inf) -> ToolCall | None:
        if call := self._running.pop((conversation, call_id), None):
            until = min(time.time(), call.since + longest)
            if call.args.get("background"):
                until += _BACKGROUND_SETS_UP
            self._later(lambda: self._report(call, until=until))
        return call

    def end_turn(self, home: str, conversation: str) -> None:
        """A call that was interrupted has had no end of its own."""
        for key in [key for key in list(self._running) if key[0] == conversation]:
            self.end(*key, _LONGEST_COMMAND)
        if conversation in self._titles:
            self._later(lambda: self._retitle(home, conversation))

    def _later(self, work: Callable[[], object]) -> None:
        if self._thread is None or not self._thread.is_alive():  # as after a fork
            self._thread = threading.Thread(target=self._work, name="hermesd-tmp", daemon=True)
            self._thread.start()
        with contextlib.suppress(queue.Full):  # the daemon hangs, and Hermes must not wait for it
            self._queue.put_nowait(work)

    def _work(self) -> None:
        while True:
            try:
                work = self._queue.get(timeout=_TITLE_COMES if self._untitled else None)
            except queue.Empty:
                work = self._retitle_all
            with contextlib.suppress(Exception):  # the daemon is down, and Hermes must not notice
                work()

    def _finish(self) -> None:
        if self._thread and self._thread.is_alive():
            done = threading.Event()
            self._later(self._retitle_all)
            self._later(done.set)
            done.wait(_AT_EXIT)

    def _report(self, call: ToolCall, **times: object) -> None:
        (program, paths), title = call.read(), _title(call.home, call.conversation)
        told = {"owner": owner_of(call.conversation), "title": title or None, "program": program, "paths": paths}
        self._daemon.ask(call.home, "attribute", _PATIENCE, since=call.since, **told, **times)
        self._titles = {**dict(list(self._titles.items())[-_MOST_WAITING:]), call.conversation: title}

    def _retitle(self, home: str, conversation: str) -> None:
        if not (title := _title(home, conversation)):
            self._untitled[conversation] = home
        elif title != self._titles.get(conversation):
            self._daemon.ask(home, "attribute", _PATIENCE, owner=owner_of(conversation), title=title)
            self._titles[conversation] = title

    def _retitle_all(self) -> None:
        try:
            for conversation, home in list(self._untitled.items()):
                self._retitle(home, conversation)
        finally:
            self._untitled = {}


def _cwd(task: str) -> str:
    """Of this conversation's shell. This reads Hermes's insides; if they change, it is that of the process."""
    try:
        key = sys.modules["tools.approval"].get_current_session_key(default="") or task
        found = sys.modules["tools.terminal_tool"].get_session_cwd(key)
    except Exception:
        found = None
    try:
        return str(found or os.path.abspath(os.environ.get("TERMINAL_CWD") or "."))
    except OSError:  # it has been deleted
        return "/"


def _title(home: str, conversation: str) -> str:
    """From Hermes's own database, as no hook is given it."""
    import sqlite3

    uri = f"file:{urllib.parse.quote(os.fsencode(home))}/state.db?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(uri, timeout=0.2, uri=True)) as db:
            row = db.execute("SELECT title FROM sessions WHERE id = ?", [conversation]).fetchone()
    except sqlite3.Error:
        return ""
    return str(row[0] or "") if row else ""
