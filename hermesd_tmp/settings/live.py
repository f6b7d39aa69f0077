"""The settings of one home as they stand right now. Files are read again when their stat changes.

There are four: config.yaml and .env in the home, and the same two in Hermes's managed scope, which override them.
A flaw that could change what goes keeps the last good settings and sets `problem`, which pauses all removal.
A config that has lost a key may be an editor's half-written file, so for GRACE seconds the gentler of the
old and the new settings apply. The old ones are kept on disk, for a process that starts in that moment.
"""

import contextlib
import dataclasses
import json
import os
import stat
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from hermesd_tmp.errors import Error
from hermesd_tmp.quantities import MIB
from hermesd_tmp.settings.config import HARMLESS, KEYS, Config, read_config, settings_from
from hermesd_tmp.settings.document import Flaw
from hermesd_tmp.settings.envfile import EnvFile, read_envfile
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.settings.values import Settings, gentler
from hermesd_tmp.text import shown

MANAGED_VARIABLE = "HERMES_MANAGED_DIR"
GRACE = 60.0
_TIMESTAMP_GRAIN = 0.02  # two writes this close together can leave the same stat
_RETRY = 0.5

Signature = tuple[int, int, int, float] | None


class Current(NamedTuple):
    settings: Settings
    envfile: EnvFile
    problem: Error | None
    warnings: tuple[tuple[str, str], ...] = ()  # message and fix, for flaws that pause nothing
    unused: tuple[tuple[str, str], ...] = ()  # source and value of locations that are written and do not count


class _Files(NamedTuple):
    config: str
    dotenv: str
    managed_config: str
    managed_dotenv: str


class LiveSettings:
    def __init__(
        self, home: str, clock: Callable[[], float] = time.time, reach: Callable[[str], None] = lambda _: None
    ) -> None:
        """`reach` is asked before a symlink is followed, and raises OSError if that would hang."""
        self._home = home
        self._clock, self._reach = clock, reach
        self._files = _files(home, EnvFile())
        self._memory = f"{home}/{STATE}/settings.json"
        self._lock = threading.Lock()
        self._seen: list[Signature] | None = None
        self._reread_at = float("inf")
        self._grace_ends = float("inf")
        self._current = Current(Settings(), EnvFile(), None)
        self._last_good: Settings | None = None  # of a file that was not cut
        self._managed_keys: frozenset[str] = frozenset()
        self._trusted = self._stored = self._recall()

    def current(self, force: bool = False, stats: dict[str, Signature] | None = None) -> Current:
        """`stats` are shared by a round over many homes, which all have the same managed scope."""
        stats = {} if stats is None else stats
        seen = [stats[p] if p in stats else stats.setdefault(p, _signature(p, self._reach)) for p in self._files]
        with self._lock:
            if force or seen != self._seen or time.monotonic() >= self._reread_at or self._clock() >= self._grace_ends:
                self._seen = seen
                self._reread_at = self._grace_ends = float("inf")
                if any(found and abs(time.time() - found[3]) < _TIMESTAMP_GRAIN for found in seen):
                    self._reread_at = 0
                loaded = self._load()
                # An Error equals only itself, and callers tell a change by identity.
                if _comparable(loaded) != _comparable(self._current):
                    self._current = loaded
            return self._current

    @property
    def last_problem(self) -> Error | None:
        """Without reading the disk."""
        return self._current.problem

    def remember(self) -> None:
        """Put the trusted keys on disk, if the state directory is there to take them."""
        with self._lock:
            if self._trusted != self._stored or (self._trusted and not os.path.exists(self._memory)):
                try:
                    with open(f"{self._memory}.new", "w") as file:
                        json.dump(self._trusted, file)
                    os.replace(f"{self._memory}.new", self._memory)
                except OSError:
                    return
                self._stored = self._trusted

    def own_config(self) -> tuple[str, bytes]:
        """The path and the bytes of the home's config.yaml. A missing file is empty; an unreadable one raises."""
        return self._files.config, self._read(self._files.config)

    def managed_config(self) -> tuple[str, bytes]:
        """The same for the managed scope."""
        self.current()  # .env may say where that is
        return self._files.managed_config, self._read(self._files.managed_config)

    def _load(self) -> Current:
        last = self._current
        problems: list[Error] = []
        try:
            envfile = self._load_envfiles()
        except Error as error:
            envfile = last.envfile
            problems.append(error)
        files, contents = self._files, [b"", b""]
        is_whole = True
        for index, path in enumerate((files.config, files.managed_config)):
            try:
                contents[index] = self._read(path)
            except Error as error:
                problems.append(error)
                is_whole = False
        config = read_config(contents[0], contents[1], envfile.over_our_own(), self._home)

        def located(flaw: Flaw) -> Error:
            return flaw.as_error(files.managed_config if flaw.is_managed else files.config)

        if config.flaw:
            problems.append(located(config.flaw))
        warnings = tuple((error.message, error.hint) for error in map(located, config.warnings))
        unused = (*(("config", value) for value in config.unused), *envfile.overridden())
        if is_whole and not config.flaw:
            settings = self._with_grace(config, contents)
        else:
            settings = self._last_good or settings_from(config.temp_dir, self._trusted)
            # Somebody has to hear of the flaw, and files have to go where the user said.
            told = {key: KEYS[key](config.written[key]) for key in HARMLESS if key in config.written}
            settings = dataclasses.replace(settings, **told)
        return Current(settings, envfile, next(iter(problems), None), warnings, unused)

    def _load_envfiles(self) -> EnvFile:
        own = read_envfile(self._read(self._files.dotenv))
        self._files = _files(self._home, own)
        managed = self._files.managed_dotenv
        return own.under(read_envfile(self._read(managed), shown(managed)))

    def _with_grace(self, config: Config, contents: list[bytes]) -> Settings:
        settings = settings_from(config.temp_dir, config.written)
        if self._looks_cut(config, contents):
            paths = self._files.config, self._files.managed_config
            grace_ends = max(_changed_at(path, self._reach) for path in paths) + GRACE
            if self._clock() < grace_ends:
                self._grace_ends = grace_ends
                settings = gentler(settings, settings_from("", self._trusted))
                self._trusted = self._trusted | ({"cache_dir": settings.cache_dir} if settings.cache_dir else {})
                return settings
        self._trusted, self._managed_keys = config.written, config.managed
        if contents[0] or self._last_good is None:  # an editor empties the file before it writes
            self._last_good = settings
        return settings

    def _looks_cut(self, config: Config, contents: list[bytes]) -> bool:
        """Whether a key is gone or shortened. One that leaves the managed scope may uncover the user's own."""
        written = config.written
        ends_mid_line = any(data and not data.rstrip(b"\0").endswith(b"\n") for data in contents)
        return bool(self._managed_keys - config.managed) or any(
            key not in written or (ends_mid_line and old != written[key] and old.startswith(written[key]))
            for key, old in self._trusted.items()
        )

    def _read(self, path: str) -> bytes:
        try:
            found = _followed(path, self._reach) if os.path.islink(path) else os.stat(path)
            if not stat.S_ISREG(found.st_mode):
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
            written: dict[str, str] = json.loads(self._read(self._memory))
            settings_from("", written)
        except (ValueError, LookupError, AttributeError, TypeError, Error):
            return {}
        return written


def _files(home: str, own: EnvFile) -> _Files:
    """Hermes looks for its managed scope after loading the user's .env. A missing override does not mean /etc."""
    named = own.values(os.environ).get(MANAGED_VARIABLE) or os.environ.get(MANAGED_VARIABLE, "")
    managed = named.strip() or "/etc/hermes"
    return _Files(f"{home}/config.yaml", f"{home}/.env", f"{managed}/config.yaml", f"{managed}/.env")


def _comparable(current: Current) -> tuple[object, ...]:
    return current._replace(problem=None), str(current.problem)


def _changed_at(path: str, reach: Callable[[str], None]) -> float:
    """A missing file went when the nearest directory that is left last changed."""
    while not (found := _signature(path, reach)) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return found[3] if found else 0


def _signature(path: str, reach: Callable[[str], None]) -> Signature:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISLNK(found.st_mode):
        with contextlib.suppress(OSError):  # the link is broken, or leads to a mount that hangs
            found = _followed(path, reach)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime


def _followed(path: str, reach: Callable[[str], None]) -> os.stat_result:
    reach(path)
    return os.stat(path)
