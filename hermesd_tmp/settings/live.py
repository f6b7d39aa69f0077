"""The settings of one home as they stand right now. Files are read again when their stat changes.

A config that cannot be read keeps the last good settings and sets `problem`, which pauses all removal.
A config that has lost a key may be an editor's half-written file, so for GRACE seconds the gentler of the
old and the new settings apply. The old ones are kept on disk, for a process that starts in that moment.
"""

import contextlib
import json
import os
import stat
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.rules.policy import Settings, gentler
from hermesd_tmp.rules.text import shown
from hermesd_tmp.rules.units import MIB
from hermesd_tmp.settings.config import read_config, settings_from
from hermesd_tmp.settings.envfile import EnvFile, read_envfile
from hermesd_tmp.settings.homes import STATE

GRACE = 60.0
_TIMESTAMP_GRAIN = 0.02  # two writes this close together can leave the same stat
_RETRY = 0.5

_Signature = tuple[int, int, int, float] | None


class Current(NamedTuple):
    settings: Settings
    envfile: EnvFile
    problem: Error | None


class LiveSettings:
    def __init__(self, home: str, clock: Callable[[], float] = time.time) -> None:
        self._home = home
        self._clock = clock
        self._config, self._dotenv = f"{home}/config.yaml", f"{home}/.env"
        self._memory = f"{home}/{STATE}/settings.json"
        self._lock = threading.Lock()
        self._seen: tuple[_Signature, _Signature] | None = None
        self._reread_at = float("inf")
        self._grace_ends = float("inf")
        self._current = Current(Settings(), EnvFile(), None)
        self._has_good = False
        self._trusted = self._stored = self._recall()

    def current(self, force: bool = False) -> Current:
        seen = _signature(self._config), _signature(self._dotenv)
        with self._lock:
            if force or seen != self._seen or time.monotonic() >= self._reread_at or self._clock() >= self._grace_ends:
                self._seen = seen
                self._reread_at = self._grace_ends = float("inf")
                if any(found and abs(time.time() - found[3]) < _TIMESTAMP_GRAIN for found in seen):
                    self._reread_at = 0
                loaded = self._load(seen[0])
                # An Error equals only itself, and callers tell a change by identity.
                if loaded[:2] != self._current[:2] or str(loaded.problem) != str(self._current.problem):
                    self._current = loaded
            return self._current

    def remember(self) -> None:
        """Put the trusted keys on disk, if the state directory is there to take them."""
        with self._lock, contextlib.suppress(OSError):
            if self._trusted != self._stored or (self._trusted and not os.path.exists(self._memory)):
                with open(f"{self._memory}.new", "w") as file:
                    json.dump(self._trusted, file)
                os.replace(f"{self._memory}.new", self._memory)
                self._stored = self._trusted

    def _load(self, signature: _Signature) -> Current:
        settings, envfile, _ = self._current
        try:
            envfile = read_envfile(self._read(self._dotenv))
            problem = None
        except Error as error:
            problem = error
        try:
            data = self._read(self._config)
        except Error as error:
            return Current(settings, envfile, error)
        config = read_config(data)
        if flaw := config.flaw:
            problem = Error("bad_config", f"{shown(self._config)} line {flaw.line}: {flaw.cause}", flaw.hint)
            if not self._has_good:
                settings = settings_from(config.temp_dir, self._trusted)
            return Current(settings, envfile, problem)
        self._has_good = True
        settings = settings_from(config.temp_dir, config.written)
        changed = signature or _signature(self._home)  # a missing file went when its directory last changed
        grace_ends = changed[3] + GRACE if changed else 0
        if self._looks_cut(config.written, data) and self._clock() < grace_ends:
            self._grace_ends = grace_ends
            return Current(gentler(settings, settings_from("", self._trusted)), envfile, problem)
        self._trusted = config.written
        return Current(settings, envfile, problem)

    def _looks_cut(self, written: dict[str, str], data: bytes) -> bool:
        ends_mid_line = not data.rstrip(b"\0").endswith(b"\n")
        return any(
            key not in written or (ends_mid_line and old != written[key] and old.startswith(written[key]))
            for key, old in self._trusted.items()
        )

    def _read(self, path: str) -> bytes:
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise Error("bad_config", f"{shown(path)} is not a regular file", "replace it with one")
            with open(path, "rb") as file:
                data = file.read(MIB + 1)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(path):
                raise Error("bad_config", f"{shown(path)} is a broken symlink", "repair or remove it") from None
            return b""
        except OSError as error:
            self._reread_at = time.monotonic() + _RETRY  # the cause may pass without the file changing
            raise Error("bad_config", f"{shown(path)} cannot be read: {error.strerror}", "make it readable") from None
        if len(data) > MIB:
            raise Error("bad_config", f"{shown(path)} is over 1 MiB", "check that it is the right file")
        return data

    def _recall(self) -> dict[str, str]:
        try:
            with open(self._memory) as file:
                written: dict[str, str] = json.load(file)
            settings_from("", written)
        except (OSError, ValueError, LookupError, AttributeError, Error):
            return {}
        return written


def _signature(path: str) -> _Signature:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISLNK(found.st_mode):
        with contextlib.suppress(OSError):
            found = os.stat(path)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime
