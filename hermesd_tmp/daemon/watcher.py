"""inotify, through watchdog: one observer, and one non-recursive watch for each managed folder.

Events are hints. Only creation, deletion and moves are asked for: with modifications, two chatty logs cost
five cores. watchdog says nothing when a root is moved or replaced, nor when its reader thread dies, so
`ensure` checks for both at every tick.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from watchdog import events
from watchdog.observers.api import ObservedWatch
from watchdog.observers.inotify import InotifyObserver
from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

from hermesd_tmp.events import Emit, Event, Topic

_FILTER: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.DirCreatedEvent,
    events.FileDeletedEvent,
    events.DirDeletedEvent,
    events.FileMovedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]
_RETRY = 10.0

# watchdog holds each move back for half a second, to pair it with its other half. Every later event waits behind it,
# and so does unschedule(), which runs on our loop. A move is as good to us as a deletion and a creation.
InotifyMoveEventGrouper.delay = 0

# Gets a child's name, or None when anything may have changed. Runs on watchdog's thread; must not raise or block.
OnChange = Callable[[str | None], None]


class _Watch(NamedTuple):
    identity: tuple[int, int]
    handle: ObservedWatch


class _Handler(events.FileSystemEventHandler):
    def __init__(self, watcher: "Watcher", root: str, on_change: OnChange) -> None:
        self._watcher, self._root, self._on_change = watcher, root, on_change

    def dispatch(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            self._watcher.recovered("overflows", "inotify's queue overflowed")
        for path in filter(None, (event.src_path, event.dest_path)):
            self._on_change(None if path == self._root else os.fsdecode(path).rpartition("/")[2])


class Watcher:
    def __init__(self, emit: Emit) -> None:
        self.failure = ""
        self.recoveries = {"overflows": 0, "restarts": 0}
        self._emit = emit
        self._observer: InotifyObserver | None = None
        self._watches: dict[str, _Watch] = {}
        self._retry_at = 0.0

    def is_watching(self, path: str) -> bool:
        return path in self._watches

    def ensure(self, path: str, on_change: OnChange) -> bool:
        """Watch the directory that is at `path` now. True if changes to it may have been missed."""
        if self._observer and not self._is_alive(self._observer):
            self.close()
            self.recovered("restarts", "the inotify reader had died")
        try:
            found = os.lstat(path)
        except OSError:
            return self.release(path)
        if not stat.S_ISDIR(found.st_mode):
            return self.release(path)
        identity = found.st_dev, found.st_ino
        watch = self._watches.get(path)
        if watch and watch.identity == identity and self._is_emitting(watch.handle):
            return False
        self.release(path)
        if time.monotonic() >= self._retry_at:
            self._schedule(path, identity, on_change)
        return True

    def release(self, path: str) -> bool:
        watch = self._watches.pop(path, None)
        if watch and self._observer:
            with contextlib.suppress(KeyError, OSError):
                self._observer.unschedule(watch.handle)
        return watch is not None

    def recovered(self, counter: str, cause: str) -> None:
        self.recoveries[counter] += 1
        self._emit(Event(Topic.WATCHER_RECOVERED, f"Scanning the cache again, because {cause}"))

    def close(self) -> None:
        observer, self._observer = self._observer, None
        self._watches.clear()
        if observer:
            with contextlib.suppress(OSError, RuntimeError):
                observer.stop()

    def _schedule(self, path: str, identity: tuple[int, int], on_change: OnChange) -> None:
        root = os.path.realpath(path)
        try:
            if self._observer is None:
                self._observer = InotifyObserver()
                self._observer.start()
            handle = self._observer.schedule(_Handler(self, root, on_change), root, event_filter=_FILTER)
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, RuntimeError) as error:
            self._retry_at = time.monotonic() + _RETRY
            cause = str(getattr(error, "strerror", None) or error)
            if cause != self.failure:
                self._emit(Event(Topic.WATCHER_DEGRADED, f"inotify is not available ({cause}); scanning instead"))
            self.failure = cause
            return
        self._watches[path] = _Watch(identity, handle)
        self.failure = ""

    def _is_emitting(self, handle: ObservedWatch) -> bool:
        # An emitter ends when its root is deleted, and ext4 gives a new root the old inode number.
        emitters = self._observer.emitters if self._observer else ()
        return any(emitter.watch is handle and emitter.is_alive() for emitter in emitters)

    @staticmethod
    def _is_alive(observer: InotifyObserver) -> bool:
        reader = getattr(observer, "_inotify_fd", None)  # is_alive() alone misses this thread
        return observer.is_alive() and (reader is None or reader.is_alive())
