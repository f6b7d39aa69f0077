"""inotify, through watchdog's wrapper of it: one non-recursive watch for each managed folder. It belongs to the loop.

Events are hints. Only creation, deletion and moves are asked for: with modifications, two chatty logs cost five cores.
watchdog's observer would pass each event through four threads. Here the loop reads them, in batches while they keep
coming. No event tells that a root has been replaced, so `ensure` checks for that at every tick.
"""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Callable

from watchdog.observers.inotify_c import CallbackId, InotifyEvent, InotifyFD, Mask, WatchDescriptor
from watchdog.observers.inotify_c import InotifyConstants as In

from hermesd_tmp.events import Emit, Event, Topic

_MASK = Mask(In.IN_CREATE | In.IN_DELETE | In.IN_MOVE | In.IN_MOVE_SELF | In.IN_ONLYDIR | In.IN_DONT_FOLLOW)
_RETRY = 10.0
_BUFFER = 8192  # bytes; about a millisecond's work
_SHORTEST_REST, _LONGEST_REST = 0.005, 0.2  # it doubles after each batch, until they stop

OnChange = Callable[[str | None], None]  # gets a child's name, or None when anything may have changed


class _Watch:
    def __init__(self, identity: tuple[int, int], on_change: OnChange) -> None:
        self.identity, self._on_change = identity, on_change
        self.descriptor: WatchDescriptor | None = None

    def on_event(self, event: InotifyEvent) -> None:
        self._on_change(os.fsdecode(event.name) or None)

    def on_watch_deleted(self, wd: WatchDescriptor) -> None:
        self.descriptor = None  # ext4 gives a new root the old inode number
        self._on_change(None)

    def on_queue_overflow(self) -> None:
        self._on_change(None)

    def on_events_lost(self) -> None:
        pass


class Watcher:
    def __init__(self, emit: Emit, on_events: Callable[[], None]) -> None:
        self.failure = ""
        self.recoveries = {"overflows": 0, "restarts": 0}
        self._emit, self._on_events, self._loop = emit, on_events, asyncio.get_running_loop()
        self._inotify: InotifyFD | None = None  # its thread is never started
        self._watches: dict[str, _Watch] = {}
        self._retry_at = self._read_at = 0.0
        self._rest = _SHORTEST_REST

    def is_watching(self, path: str) -> bool:
        return path in self._watches

    def ensure(self, path: str, on_change: OnChange) -> bool:
        """Watch the directory that is at `path` now. True if changes to it may have been missed."""
        try:
            found = os.lstat(path)
        except OSError:
            return self.release(path)
        if not stat.S_ISDIR(found.st_mode):
            return self.release(path)
        identity = found.st_dev, found.st_ino
        if (watch := self._watches.get(path)) and watch.identity == identity and watch.descriptor:
            return False
        self.release(path)
        if time.monotonic() >= self._retry_at:
            self._add(path, _Watch(identity, on_change))
        return True

    def release(self, path: str) -> bool:
        watch = self._watches.pop(path, None)
        if watch and watch.descriptor and self._inotify:
            with contextlib.suppress(OSError):  # the kernel has dropped it, with its directory
                self._inotify.remove_callbacks([(watch.descriptor, CallbackId(id(watch)))])
        return watch is not None

    def close(self) -> None:
        inotify, self._inotify = self._inotify, None
        self._watches.clear()
        if inotify:
            self._loop.remove_reader(inotify._inotify_fd)
            inotify.close()

    def _add(self, path: str, watch: _Watch) -> None:
        try:
            if self._inotify is None:
                self._inotify = InotifyFD()
                os.set_inheritable(self._inotify._inotify_fd, False)
                self._listen(self._inotify)
            watch.descriptor = self._inotify.add_callback(os.fsencode(path), _MASK, watch, CallbackId(id(watch)))
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            self._retry_at = time.monotonic() + _RETRY
            if (cause := str(error.strerror)) != self.failure:
                self._emit(Event(Topic.WATCHER_DEGRADED, f"inotify is not available ({cause}); scanning instead"))
            self.failure = cause
            return
        self._watches[path] = watch
        self.failure = ""

    def _listen(self, inotify: InotifyFD) -> None:
        if inotify is self._inotify:
            self._loop.add_reader(inotify._inotify_fd, self._read, inotify)

    def _read(self, inotify: InotifyFD) -> None:
        self._loop.remove_reader(inotify._inotify_fd)
        self._on_events()
        try:
            for event in (events := inotify.read_events(event_buffer_size=_BUFFER)):
                if event.is_queue_overflow:
                    self._recovered("overflows", "inotify's queue overflowed")
                inotify.handle_event(event)
        except Exception as error:
            self.close()
            self._recovered("restarts", f"reading inotify has failed ({error})")
            return
        may_have_more = sum(32 + len(event.name) for event in events) > _BUFFER - 512
        is_steady = (now := time.monotonic()) - self._read_at < self._rest + _LONGEST_REST
        self._read_at, self._rest = now, min(2 * self._rest, _LONGEST_REST) if is_steady else _SHORTEST_REST
        self._loop.call_later(_SHORTEST_REST if may_have_more else self._rest, self._listen, inotify)

    def _recovered(self, counter: str, cause: str) -> None:
        self.recoveries[counter] += 1
        self._emit(Event(Topic.WATCHER_RECOVERED, f"Scanning the cache again, because {cause}"))
