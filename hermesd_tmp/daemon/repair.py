"""Bringing back what has been deleted under the daemon, without getting in the way of whoever deletes the home.

`rm -rf` fails if a directory gains a file while it is being emptied. So after a loss nothing is made, and no sweep
runs, until nothing more has gone for a while and no other process has a directory of the home open.
"""

import contextlib
import os
import time

from hermesd_tmp.cache.home import Home
from hermesd_tmp.linux import mounts, process, uses
from hermesd_tmp.names import MARKERS, is_within
from hermesd_tmp.state import markers

_QUIET, _QUIET_WITHOUT_CACHE = 2.0, 10.0
_LONGEST_WAIT = 600.0  # for a process that only keeps a directory open


class Repair:
    def __init__(self, home: Home) -> None:
        self._home = home
        state, area = home.store.state.path, home.caches.current.area
        self._roots = [root for root in home.caches.roots.values() if root.area == area and not root.place]
        self._paths = [state, f"{state}/{markers.GIT}", home.store.ledger.path]
        self._paths += [root.path_of(name) for root in self._roots for name in ("", *MARKERS)]
        self._had: set[str] = set()
        self._losses: set[str] = set()
        self._last_loss = 0.0

    def has_to_wait(self, socket_is_lost: bool) -> bool:
        """Repairs if it is time to. True while the home has to be left alone."""
        home, now = self._home, time.monotonic()
        present = {path for path in self._paths if os.access(path, os.F_OK, follow_symlinks=False)}
        others = {"pins": home.store.pins.is_lost, "leases": home.store.leases.is_lost, "socket": socket_is_lost}
        others["cache_dir"] = self._has_lost_cache_dir()
        losses = (self._had - present) | {name for name, is_lost in others.items() if is_lost}
        self._had |= present
        if losses - self._losses:
            self._last_loss = now
        self._losses = losses
        if not os.path.isdir(home.path):
            self._last_loss = now
            return True
        if not losses:
            return False
        quiet_for = now - self._last_loss
        if quiet_for < _QUIET or (quiet_for < _LONGEST_WAIT and self._is_being_walked()):
            return True
        # Only now, since the remover may have taken cache/ and left during that scan.
        if quiet_for < _QUIET_WITHOUT_CACHE and not os.path.isdir(os.path.dirname(home.caches.default.path)):
            return True
        with contextlib.suppress(OSError):  # the disk is full, and the next tick tries again
            self._repair()
        return False

    def _has_lost_cache_dir(self) -> bool:
        """It is named and has been used, and could be used again once it is made or marked anew."""
        home = self._home
        return (
            bool(home.settings.cache_dir and home.store.cache_dirs.known)
            and not (home.caches.current.place or home.caches.trouble)
            and home.settings.cache_dir != home.caches.default.path
        )

    def _repair(self) -> None:
        home = self._home
        for root in self._roots:
            if root.path in self._had:  # running programs have it as their TMPDIR
                root.create()
        if home.store.state.is_lost:
            home.store.state.ensure(insist=True)
        home.caches.follow_cache_dir(may_create=True)
        markers.mark(home.store.state.path, [markers.GIT])
        home.store.pins.repair()
        if home.store.leases.is_lost:
            home.store.leases.tidy()
        self._had = set()

    def _is_being_walked(self) -> bool:
        top, table, own = self._home.top.real_path, mounts.table(), process.readers()
        found = uses.scan([os.path.dirname(top)], lambda: None).uses
        paths = {use.path for use in found if use.how == "open" and use.pid not in own and is_within(use.path, top)}
        return any(self._home.reach.is_prompt(table.holding(path)) and os.path.isdir(path) for path in paths)
