"""Processes that have been paused because they were filling a disk. Nothing is ever killed.

None may stay paused for want of a daemon. So each is in the ledger, where the next daemon finds it, and a small guard
process outlives a killed daemon, to let them go on if no other has started.
"""

import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Collection, Iterable
from typing import Any

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, locks, mounts, process, writers
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.rules.problems import Problem
from hermesd_tmp.rules.space import marks
from hermesd_tmp.rules.text import escape, printable
from hermesd_tmp.state.ledger import Paused

_GUARD_WAITS = 5  # seconds, for the next daemon
_STOP_TAKES = 2.0  # a process that is inside a long write stops only when that ends


class Pauses:
    """Any thread but the loop may change them. `known` is replaced, never changed."""

    def __init__(self, homes: Homes) -> None:
        self.known: dict[str, Paused] = {}  # by identity; those that the user has resumed too
        self.hermeses: frozenset[str] = frozenset()  # processes that have loaded the plugin
        self._homes, self._top = homes, homes.find(homes.root)
        self._lock = threading.RLock()
        self._is_loaded = self._is_closed = False
        self._stopped_at: dict[str, float] = {}
        self._guard: subprocess.Popen[bytes] | None = None

    def note_hermes(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            if (found := process.find(pid)) and found.identity not in self.hermeses:
                self.hermeses = frozenset([found.identity, *filter(process.pid_if_alive, self.hermeses)])

    def pause(self, home: Home, path: str, identities: Iterable[str]) -> None:
        with self._lock:
            self.load()
            new = {each: Paused(each, home.runtime.clock(), path, False) for each in identities if not self._is_closed}
            self._set_guard(self.known | new)
            new = {each: row for each, row in new.items() if writers.send(each, signal.SIGSTOP)}
            self._stopped_at |= dict.fromkeys(new, time.monotonic())
            self._keep(self.known | new)
        for row in self.rows(new.values()):
            home.emit(Topic.JOB_PAUSED, str(_problem(row)), **row)

    def resume(self, pids: Collection[int] | None, why: str, for_good: bool) -> list[dict[str, Any]]:
        """These and whoever was paused with them, or else all. `for_good`, they are not paused again."""
        may_wait()
        with self._lock:
            self.load()
            paused = {process.pid_if_alive(key): row for key, row in self.known.items() if not row.is_resumed}
            for pid in set(pids or ()) - paused.keys():
                raise Error("not_found", f"process {pid} was not paused here", "hermesd-tmp status shows which are")
            paths = {row.path for pid, row in paused.items() if pids is None or pid in pids}
            return self._let_go([row for row in paused.values() if row.path in paths], why, for_good)

    def review(self) -> None:
        """Let those go on that have room again, and forget those that have ended."""
        with self._lock:
            self.load()
            self._keep({key: row for key, row in self.known.items() if process.pid_if_alive(key)})
            for path in {row.path for row in self.known.values() if not row.is_resumed}:
                rows = [row for row in self.known.values() if row.path == path and not row.is_resumed]
                with contextlib.suppress(OSError):
                    self._review(path, rows)
            if self._guard is None or self._guard.poll() is not None:
                self._set_guard(self.known)

    def close(self) -> None:
        self._is_closed = True
        if self.known:
            self.resume(None, "the daemon is stopping", for_good=False)

    def load(self) -> None:
        if not self._is_loaded:
            self.known, self._is_loaded = {row.process: row for row in self._top.ledger.paused()}, True

    def rows(self, among: Iterable[Paused] | None = None) -> list[dict[str, Any]]:
        chosen = [row for row in (self.known.values() if among is None else among) if not row.is_resumed]
        return [
            {"pid": pid, "command": process.command_of(pid), "path": escape(row.path), "since": row.since}
            | {"program": process.program_of(pid)}
            for row in chosen
            if (pid := process.pid_if_alive(row.process))
        ]

    def on(self, device: str) -> list[Paused]:
        table = mounts.table()
        return [row for row in self.known.values() if not row.is_resumed and table.holding(row.path).device == device]

    def problems(self) -> list[Problem]:
        return [_problem(row) for row in self.rows()]

    def _review(self, path: str, rows: list[Paused]) -> None:
        states = [found for row in rows if (pid := process.pid_if_alive(row.process)) and (found := process.find(pid))]
        is_settled = all(time.monotonic() - self._stopped_at.get(row.process, 0) > _STOP_TAKES for row in rows)
        if any(writers.is_told_to_end(each.pid) for each in states):
            self._let_go(rows, "it has been told to end", for_good=False)
        elif is_settled and not any(each.is_stopped for each in states):
            self._let_go(rows, "somebody has let it go on", for_good=True)
        elif all(home.settings.runaway != "pause" for home in self._homes.discover()):
            self._let_go(rows, "runaway is set to warn", for_good=False)
        else:
            self._top.reach.check(path)
            space = disk.space_at(path)
            if space.free >= max(marks(space, home.settings.min_free).bytes for home in self._homes.discover()):
                self._let_go(rows, "there is room again", for_good=False)

    def _let_go(self, paused: list[Paused], why: str, for_good: bool) -> list[dict[str, Any]]:
        rows, known = self.rows(paused), dict(self.known)
        self.known = known | {row.process: row._replace(is_resumed=True) for row in paused}
        for row in paused:
            del known[row.process]
            if writers.send(row.process, signal.SIGCONT) and for_good:
                known[row.process] = row._replace(is_resumed=True)
        self._keep(known, has_changed=bool(paused))
        self._set_guard(known)
        for each in rows:
            self._top.emit(
                Topic.JOB_RESUMED, f"Process {each['pid']} ({each['program'] or '?'}) goes on, as {why}", **each
            )
        return rows

    def _keep(self, known: dict[str, Paused], has_changed: bool = False) -> None:
        if has_changed or known != self.known:
            self.known = known
            self._stopped_at = {key: at for key, at in self._stopped_at.items() if key in known}
            self._top.ledger.save_paused(list(known.values()))

    def _set_guard(self, known: dict[str, Paused]) -> None:
        old, self._guard = self._guard, None
        if self._top.runtime.is_daemon and (paused := [key for key, row in known.items() if not row.is_resumed]):
            script = f'read _; sleep {_GUARD_WAITS}; exec "$@"'  # it reads until the daemon's end of the pipe is gone
            command = ["/bin/sh", "-c", script, "hermesd-tmp-guard", *process.python_calling(__name__, "guard")]
            with contextlib.suppress(OSError):
                self._guard = subprocess.Popen([*command, self._top.path, *paused], stdin=subprocess.PIPE, cwd="/")
        if old:
            old.kill()
            old.communicate()


def guard(root: str, *identities: str) -> None:
    """What the guard does when its daemon has been killed."""
    pauses = Pauses(Homes(root, Runtime()))
    pauses.load()
    if not locks.is_held(root, locks.Lock.DAEMON):
        pauses.resume(None, "no daemon runs", for_good=False)
    for identity in set(identities) - pauses.known.keys():  # the disk was too full for its record
        writers.send(identity, signal.SIGCONT)


def _problem(row: dict[str, Any]) -> Problem:
    message = f"process {row['pid']} ({row['program'] or '?'}) is paused, because it was filling the disk with "
    kill = writers.kill_command([row["pid"]])
    fix = f"it goes on once there is room, or now with hermesd-tmp resume {row['pid']}; {kill} ends it"
    return Problem("paused", printable(message + row["path"]), fix)
