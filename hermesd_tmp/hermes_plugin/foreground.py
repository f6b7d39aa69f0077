"""A foreground command that is paused blocks its chat. So after `foreground_wait` it is ended, and the model told why.

A paused job is such a command if Hermes started it, during a call that still waits for it and during no other kind.
"""

import collections
import contextlib
import json
import math
import os
import threading
import time
from dataclasses import dataclass

from .daemon import JOBS_FILE, Daemon, Refused, state_of

_POLL, _PATIENCE = 0.5, 8.0
_WAITING_TOOLS = ("terminal", "execute_code")
_TICK = 0.01  # in which /proc counts
_STRANDED = (
    "hermesd-tmp: process {0} is paused, as it was filling the disk, and the daemon that would let it go on is not "
    "answering. Tell the user. Once there is room, hermesd-tmp resume {0} lets it go on; hermesd-tmp stop {0} ends it."
)


@dataclass
class Call:
    home: str
    is_waiting: bool  # for the process that it starts
    began: float
    ended: float = math.inf
    note: str = ""


class Foreground:
    def __init__(self) -> None:
        self._daemon, self._lock = Daemon(), threading.Lock()
        self._running: dict[tuple[str, str], Call] = {}
        self._others: collections.deque[Call] = collections.deque(maxlen=1000)
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None

    def begin(self, home: str, key: tuple[str, str], tool: str, args: object) -> None:
        is_waiting = tool in _WAITING_TOOLS and not (isinstance(args, dict) and args.get("background"))
        self._running[key] = call = Call(home, is_waiting, _uptime())
        if not is_waiting:
            self._others.extend([] if tool in ("delegate_task", "clarify") else [call])  # those only wait for others
            return
        self._wake.set()
        if self._thread is None or not self._thread.is_alive():  # as after a fork
            self._thread = threading.Thread(target=self._watch, name="hermesd-tmp", daemon=True)
            self._thread.start()

    def end(self, key: tuple[str, str]) -> str:
        """Returns what the model has to hear, if the call was ended."""
        if (call := self._running.pop(key, None)) is None:
            return ""
        call.ended = _uptime()
        with self._lock if call.is_waiting else contextlib.nullcontext():  # the daemon's answer comes after the end
            return call.note

    def end_turn(self, conversation: str) -> None:
        for key in [key for key in list(self._running) if key[0] == conversation]:
            self.end(key)

    def _watch(self) -> None:
        while self._wake.wait():
            time.sleep(_POLL)
            self._wake.clear()
            for call in [each for each in list(self._running.values()) if each.is_waiting]:
                self._wake.set()
                for pid in (pid for pid, _ in paused_jobs(call.home) if self._call_of(pid) is call):
                    with self._lock:
                        call.note = self._stop(call.home, pid) or call.note

    def _stop(self, home: str, pid: int) -> str:
        try:
            return str(self._daemon.ask(home, "stop", _PATIENCE, pids=[pid], foreground=True)["note"] or "")
        except (OSError, ValueError, LookupError, Refused):
            return ""

    def _call_of(self, pid: int) -> Call | None:
        fields = _stat(pid)
        if not fields or (int(fields[1]), int(fields[3])) != (os.getpid(), pid):  # its parent, and its session
            return None
        born = int(fields[19]) * _TICK
        calls = [*(each for each in self._running.copy().values() if each.is_waiting), *self._others.copy()]
        calls = [each for each in calls if each.began - _TICK <= born <= each.ended]
        return max(calls, key=lambda each: each.began) if calls and all(each.is_waiting for each in calls) else None


def paused_jobs(home: str) -> list[tuple[int, float]]:
    """The oldest process of each, and since when."""
    try:
        with open(f"{state_of(home)}/{JOBS_FILE}") as file:
            paused = [each for each in json.load(file)["paused"] if not each["until"]]
        jobs = [(each["members"][0].split(":"), each["since"]) for each in paused]
        return [(int(pid), since) for (pid, ticks, *_), since in jobs if _stat(int(pid))[19:20] == [ticks.encode()]]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def stranded(home: str) -> list[dict[str, str]]:
    """Notes like the daemon's own, for when it does not answer."""
    return [{"key": f"stranded {pid} {since}", "text": _STRANDED.format(pid)} for pid, since in paused_jobs(home)]


def _stat(pid: int) -> list[bytes]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
