"""Pins, as one file each, so that they hold without the ledger.

The file `pins/<folder>/<stem>` holds `pinned <unix time>` or `user_owned`. An empty one, which needs no free block,
is a lasting pin. A symlink with such a text as its target, as format 1 had them, is read too. A pin is synced
before it is acknowledged.

In a shared folder, the directories of the entry's path lie between the two. `<folder>` then says how many there are,
so a pin on a directory and pins inside it never need the same name.
"""

import contextlib
import errno
import math
import os
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.linux.disk import leads_to
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.names import Folder
from hermesd_tmp.state.directory import StateDirectory, sync

# `hermes backup` opens every *.db as SQLite, and is incomplete if that fails. So such a name gets one more `%`.
_needs_escape = re.compile(r"\.db%*\Z").search
_USER_OWNED = "user_owned"


class Pin(NamedTuple):
    until: float = math.inf
    is_user_owned: bool = False  # a setting points into it; else somebody has asked for the pin


class Pins:
    """Methods raise OSError when the files cannot be read or written."""

    def __init__(self, state: StateDirectory) -> None:
        self._state, self._path = state, f"{state.path}/pins"
        self._lock = threading.RLock()
        self._known: dict[str, Pin] = {}  # as last seen, to rebuild from
        self._unsaved: dict[str, Pin] = {}
        self._directory: int | None = None  # held open, so that a new pins/ cannot have the same inode

    def all(self) -> dict[str, Pin]:
        with self._lock:
            found: dict[str, Pin] = {}
            for name, file in self._files():
                if pin := _read(file.path):
                    found[name] = longer(pin, found.get(name))
            if found:
                self._hold_directory()
            self._notice_loss()
            self._known = found | self._unsaved
            return dict(self._known)

    def get(self, name: str) -> Pin | None:
        """What is on disk now or, if it should be and is not, what is known here."""
        for path in _with_old_link(self._file(name)):
            if pin := _read(path):
                return pin
        return self._unsaved.get(name) if name in self._known and self.is_lost else None

    def has_none_in(self, folder: Folder) -> bool:
        """Then `get` need not be asked about each of its entries."""
        found = _children(os.path.dirname(self._file(f"{folder.prefix}x")))
        return not (next(found, None) or (self._known and self.is_lost))

    def inside(self, name: str) -> dict[str, Pin]:
        """Those on disk now for paths below this one."""
        return {each: pin for each, file in self._files(f"{name}/") if (pin := _read(file.path))}

    def put(self, name: str, pin: Pin) -> None:
        may_wait()
        with self._lock:
            self._state.ensure(insist=True)
            self.repair()
            self._write(name, pin)
            self._known[name] = pin

    def claim(self, name: str) -> None:
        """Record an entry as the user's. This holds in memory for as long as it cannot be written."""
        pin = Pin(is_user_owned=True)
        stored = None
        with contextlib.suppress(OSError):  # it is kept in memory then
            stored = _read(self._file(name))
        if stored == pin:
            return
        may_wait()
        with self._lock:
            try:
                if not self.is_lost:
                    self._write(name, pin)
                    self._known[name] = pin
                    return
            except OSError as error:
                if error.errno == errno.ENAMETOOLONG:  # no entry can have that name
                    return
            self._known[name] = self._unsaved[name] = pin

    def drop(self, name: str, only: Pin | None = None) -> bool:
        """With `only`, not if it has another pin by now."""
        may_wait()
        if only and self.get(name) != only:
            return False
        with self._lock:
            self._notice_loss()
            self._known.pop(name, None)
            was_pinned = self._unsaved.pop(name, None) is not None
            for path in _with_old_link(self._file(name)):
                try:
                    os.unlink(path)
                except FileNotFoundError:
                    continue
                sync(os.path.dirname(path))
                was_pinned = True
            directory = self._file(name)
            for _ in names.split(name)[0].below_key:
                with contextlib.suppress(OSError):  # it has other pins
                    os.rmdir(directory := os.path.dirname(directory))
            return was_pinned

    @property
    def is_lost(self) -> bool:
        """Whether some are known only here, as when pins/ has been deleted under us."""
        with self._lock:
            self._notice_loss()
            return bool(self._unsaved)

    def repair(self) -> None:
        with self._lock:
            self._notice_loss()
            for name, pin in list(self._unsaved.items()):
                with contextlib.suppress(OSError):  # the disk is full, and it stays in memory
                    self._write(name, pin)

    def replace_links(self) -> None:
        """Those of format 1. Hermes refuses to import a profile that has one."""
        with self._lock:
            # Longest name first, since `a.db` moves to where `a.db%` was.
            for name, file in sorted(self._files(), key=lambda each: -len(each[0])):
                if file.is_symlink() and (pin := _read(file.path)):
                    self._write(name, longer(pin, _read(self._file(name))))
                    if file.path != self._file(name):
                        os.unlink(file.path)

    def close(self) -> None:
        if self._directory is not None:
            os.close(self._directory)
            self._directory = None

    def _files(self, start: str = "") -> list[tuple[str, os.DirEntry[str]]]:
        """With the names that they pin, of those that start like this."""
        try:
            keys = os.listdir(self._path)
        except FileNotFoundError:
            return []
        root = names.split(start[:-1])[0].root
        found: list[tuple[str, os.DirEntry[str]]] = []
        for key in keys:
            if (stored := names.stored_as(key)) and (not start or stored[0].root == root):
                found += _files_below(f"{self._path}/{key}", *stored, start)
        return found

    def _notice_loss(self) -> None:
        if self._directory is not None and not leads_to(self._path, os.fstat(self._directory)):
            self._unsaved |= self._known
            self.close()

    def _hold_directory(self) -> None:
        if self._directory is None:
            self._directory = self._state.open(self._path)

    def _file(self, name: str) -> str:
        folder, stem = names.split(name)
        parts = (f"{part}%" if _needs_escape(part) else part for part in (*folder.below_key, stem))
        return "/".join([self._path, folder.key, *parts])

    def _write(self, name: str, pin: Pin) -> None:
        path = self._file(name)
        expiry = "" if pin.until == math.inf else f"pinned {pin.until:.3f}"
        text = _USER_OWNED if pin.is_user_owned else expiry
        retries = len(names.split(name)[0].below_key)  # another process's unpin removes directories that are empty
        while True:
            try:
                os.close(self._state.open(os.path.dirname(path)))
                self._hold_directory()
                self._state.write(path, text.encode())
                break
            except OSError as error:
                if error.errno == errno.ENOENT and retries:
                    retries -= 1
                elif not self._state.spend_spares(error):
                    raise
        self._unsaved.pop(name, None)


def longer(pin: Pin, other: Pin | None) -> Pin:
    """What the user owns counts as longer than any pin."""
    return max(pin, other or pin)


def _with_old_link(path: str) -> list[str]:
    """Format 1 did not escape a name."""
    return [path, path[:-1]] if _needs_escape(path) and os.path.islink(path[:-1]) else [path]


def _files_below(path: str, folder: Folder, levels: int, start: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    if not (folder.prefix.startswith(start) or (levels and start.startswith(folder.prefix))):
        return
    for file in _children(path):
        name = file.name.removesuffix("%") if _needs_escape(file.name) and not file.is_symlink() else file.name
        if not levels:
            yield folder.prefix + name, file
        elif file.is_dir():
            yield from _files_below(file.path, folder.child(name), levels - 1, start)


def _children(path: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(FileNotFoundError), os.scandir(path) as files:
        yield from files


def _read(path: str) -> Pin | None:
    try:
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
            text = os.readlink(path)
        else:
            with closing_fd(fd):
                text = os.read(fd, 64).decode()
        reason, _, until = text.strip().partition(" ")
        return Pin(float(until or "inf"), reason == _USER_OWNED)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        os.lstat(path)
        return Pin()  # one that cannot be understood still means keep
