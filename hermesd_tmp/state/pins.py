"""Pins, as one marker each, so that they hold without the ledger.

A marker is the symlink `pins/<folder>/<stem>`, whose target is text: `pinned`, `pinned <unix time>` or
`user_owned`. A short symlink lives in its inode: it appears atomically and needs no free block.
"""

import contextlib
import errno
import math
import os
import threading
from typing import NamedTuple

from hermesd_tmp.rules import names
from hermesd_tmp.rules.verdict import Reason
from hermesd_tmp.settings.homes import STATE
from hermesd_tmp.state.files import open_state, spend_reserve


class Pin(NamedTuple):
    reason: Reason  # PINNED or USER_OWNED
    until: float = math.inf


class Pins:
    """Methods raise OSError when the markers cannot be read or written."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._path = f"{home}/{STATE}/pins"
        self._lock = threading.RLock()
        self._known: dict[str, Pin] = {}  # as last seen, to rebuild from
        self._unsaved: dict[str, Pin] = {}
        self._directory: int | None = None  # held open, so that a new pins/ cannot have the same inode

    def all(self) -> dict[str, Pin]:
        with self._lock:
            self.keep_up()
            found = {}
            for folder in names.FOLDERS:
                with contextlib.suppress(FileNotFoundError):
                    for stem in os.listdir(f"{self._path}/{folder.key}"):
                        if pin := self._read(f"{self._path}/{folder.key}/{stem}"):
                            found[folder.prefix + stem] = pin
            if found:
                self._hold_directory()
            self._notice_loss()
            self._known = found | self._unsaved
            return dict(self._known)

    def get(self, name: str) -> Pin | None:
        """What is on disk now, else what was when `all` last looked."""
        return self._read(self._marker(name)) or self._known.get(name)

    def put(self, name: str, pin: Pin) -> None:
        with self._lock:
            self.keep_up()
            try:
                self._write(name, pin)
            except OSError as error:
                if not spend_reserve(self._home, error):
                    raise
                self._write(name, pin)
            self._known[name] = pin

    def claim(self, name: str) -> None:
        """Record an entry as the user's. This holds in memory for as long as it cannot be written."""
        pin = Pin(Reason.USER_OWNED)
        with self._lock:
            try:
                if self._read(self._marker(name)) != pin:
                    self.put(name, pin)
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:  # no entry can have that name
                    self._known[name] = self._unsaved[name] = pin

    def drop(self, name: str) -> bool:
        with self._lock:
            self.keep_up()
            self._known.pop(name, None)
            try:
                os.unlink(self._marker(name))
            except FileNotFoundError:
                return self._unsaved.pop(name, None) is not None
            return True

    def keep_up(self) -> None:
        """Write the markers again if pins/ has been deleted under us."""
        with self._lock, contextlib.suppress(OSError):
            self._notice_loss()
            for name, pin in list(self._unsaved.items()):
                self._write(name, pin)

    def close(self) -> None:
        if self._directory is not None:
            os.close(self._directory)
            self._directory = None

    def _notice_loss(self) -> None:
        if self._directory is not None:
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.stat(self._path), os.fstat(self._directory)):
                    return
            self._unsaved |= self._known
            self.close()

    def _hold_directory(self) -> int:
        if self._directory is None:
            self._directory = open_state(self._home, "pins")
        return self._directory

    def _marker(self, name: str) -> str:
        folder, stem = names.split(name)
        return f"{self._path}/{folder.key}/{stem}"

    def _write(self, name: str, pin: Pin) -> None:
        folder, stem = names.split(name)
        directory = open_state(self._home, f"pins/{folder.key}")
        try:
            pins = self._hold_directory()
            text = pin.reason if pin.until == math.inf else f"{pin.reason} {pin.until:.3f}"
            try:
                os.symlink(text, stem, dir_fd=directory)
            except FileExistsError:
                os.symlink(text, fresh := f"new-{os.urandom(4).hex()}", dir_fd=pins)
                os.replace(fresh, stem, src_dir_fd=pins, dst_dir_fd=directory)
            os.fsync(directory)
        finally:
            os.close(directory)
        self._unsaved.pop(name, None)

    @staticmethod
    def _read(marker: str) -> Pin | None:
        try:
            reason, _, until = os.readlink(marker).partition(" ")
            return Pin(Reason.USER_OWNED if reason == Reason.USER_OWNED else Reason.PINNED, float(until or "inf"))
        except FileNotFoundError:
            return None
        except (OSError, ValueError):
            os.lstat(marker)
            return Pin(Reason.PINNED)  # a marker that cannot be understood still means keep
