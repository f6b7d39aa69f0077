"""The variables of the Hermes process, and of its shells, that say where temp files go."""

import contextlib
import os
import re
import shlex
import sys
import tempfile
import threading
from typing import NamedTuple

from . import links

TEMP = ("TMPDIR", "TMP", "TEMP")
CEILING = "GIT_CEILING_DIRECTORIES"
# Its value is the root home. The name starts as Hermes's code sandbox requires of a variable that it passes on.
MARKER = "TMP_HERMESD_JOB"
LONGEST_PATH = 58  # a socket's path has 107 bytes, and a Hermes binds <TMPDIR>/hermes_rpc_<32 hex>.sock
needs_quotes = re.compile(r"[\s*?\[]").search  # `cd $(mktemp -d)` worked with /tmp


class Placement(NamedTuple):
    """What the daemon has said for one home."""

    path: str
    is_changed: bool  # else the variables stay as they are, and `path` is where they point
    is_managed: bool
    ceiling: str | None
    marker: str | None = None


class Environment:
    def __init__(self) -> None:
        self.resting: Placement | None = None  # that of the home that the process was started in
        self._lock = threading.Lock()
        self._original: dict[str, str | None] = {}
        self._set: dict[str, str | None] = {}
        self._ever: dict[str, set[str]] = {name: set() for name in (*TEMP, CEILING, MARKER)}
        self._ceilings: list[str] = []
        self._snapshots: dict[str, int] = {}
        self._has_set_tempdir = False

    def without_plugin(self) -> dict[str, str]:
        with self._lock:
            self._notice_changes()
            return {name: value for name, value in {**os.environ, **self._original}.items() if value}

    def point_at(self, placement: Placement | None) -> str | None:
        """None undoes it all. Returns why the placement could not be followed, if it could not."""
        with self._lock:
            self._notice_changes()
            wanted, short, trouble = dict(self._original), None, None
            if placement:
                wanted[MARKER] = placement.marker
                length = len(os.fsencode(path := placement.path))
                short = path if length <= links.SHORT else links.link_to(path)
                for_children = path if length <= LONGEST_PATH and not (short and needs_quotes(path)) else short
                if placement.is_changed and for_children:
                    wanted |= dict.fromkeys(TEMP, for_children)
                if placement.ceiling and placement.ceiling not in self._ceilings:
                    self._ceilings.append(placement.ceiling)
                if not short:
                    trouble = "no link directory of your own can be made in /var/tmp or /tmp, to shorten that path"
                    short = next(filter(None, map(self._original.get, TEMP)), "/tmp")
            wanted[CEILING] = ":".join(filter(None, (self._original[CEILING], *self._ceilings))) or None
            for name, value in wanted.items():
                if value is None:
                    os.environ.pop(name, None)
                elif os.environ.get(name) != value:
                    os.environ[name] = value
                self._ever[name].update(filter(None, (value, self._original[name])))
            self._set = wanted
            if short or self._has_set_tempdir:
                tempfile.tempdir, self._has_set_tempdir = short, bool(short)
            return trouble

    def update_shells(self) -> None:
        """A shell's snapshot exports the variables as they were. Values that the model has set itself stay."""
        lines = [
            f'case "${{{name}-}}" in {"|".join(map(shlex.quote, sorted(others)))}) '
            + (f"export {name}={shlex.quote(value)};; esac\n" if value else f"unset {name};; esac\n")
            for name, value in self._set.items()
            if (others := self._ever[name] - {value})
        ]
        text = os.fsencode("".join(lines))
        for path in snapshots() if lines else ():
            with contextlib.suppress(OSError):  # it has been deleted, or the disk is full
                _append_once(path, text)

    def hold_shells(self) -> None:
        """Keep each snapshot open, which tells the daemon that it is in use. Every command replaces the file."""
        with self._lock:
            before, self._snapshots = self._snapshots, {}
            for path in snapshots():
                with contextlib.suppress(OSError):  # it has been deleted
                    self._snapshots[path] = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            for fd in before.values():
                os.close(fd)

    def _notice_changes(self) -> None:
        """A gateway loads .env over its environment again and again."""
        for name in self._ever:
            if name not in self._set or os.environ.get(name) != self._set[name]:
                self._original[name] = self._set[name] = os.environ.get(name)


def snapshots() -> set[str]:
    """Of Hermes's live local shells. This reads its insides; if they change, the list is empty."""
    environments = getattr(sys.modules.get("tools.terminal_tool"), "_active_environments", {})
    local = [each for each in list(environments.values()) if type(each).__name__ == "LocalEnvironment"]
    return {path for each in local if isinstance(path := getattr(each, "_snapshot_path", None), str)}


def _append_once(path: str, text: bytes) -> None:
    with open(os.open(path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW), "r+b") as file:
        if not file.read().endswith(text):
            file.write(text)
