"""The thread that scans and deletes. More urgent work cuts in between two entries of less urgent work.

There is one, and one more for each remote mount that holds a profile: if that hangs, it takes only its own with it.
"""

import asyncio
import collections
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.store import CLEANUP_PATIENCE
from hermesd_tmp.daemon.threads import on_loop, run_for
from hermesd_tmp.errors import Cancelled
from hermesd_tmp.linux.locks import Locked
from hermesd_tmp.linux.syscalls import trim_heap

RELIEF, EVENTS, ORDINARY, LISTING, MEASURING = _LEVELS = range(5)  # the most urgent first
_LONG = 0.05  # work that has taken this long may have left much free memory
_RETRY, _YIELD = 0.2, 0.02
_thread = threading.local()
_T = TypeVar("_T")
_Work = tuple[Callable[[], Any], "asyncio.Future[Any]"]


class Worker:
    def __init__(self, loop: asyncio.AbstractEventLoop, must_yield: Callable[[], bool]) -> None:
        self._loop, self._must_yield = loop, must_yield
        self._queues: list[collections.deque[_Work]] = [collections.deque() for _ in _LEVELS]
        self._wake = threading.Event()
        self._level = len(_LEVELS)  # of the work in hand
        self.worked = 0.0  # seconds, in work that has ended
        self._last_heartbeat: float | None = None  # None while idle
        self._last_act: Callable[[], None] | None = None
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._thread.start()

    async def run(self, work: Callable[[], _T], level: int = ORDINARY) -> _T:
        """Work that finds its home locked by another process makes way for the rest, and is tried again."""
        deadline = time.monotonic() + CLEANUP_PATIENCE
        while True:
            future: asyncio.Future[_T] = self._loop.create_future()
            self._queues[level].append((work, future))
            self._wake.set()
            try:
                return await future
            except Locked:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_RETRY)

    def heartbeat(self) -> None:
        if self._last_act:
            raise Cancelled
        if self._must_yield():  # a thread that loses the CPU while it has the GIL would hold up the guard
            time.sleep(_YIELD)
        self._last_heartbeat = time.monotonic()

    def run_urgent_work(self) -> None:
        self.heartbeat()
        while any(self._queues) and self._run_one():
            pass

    def silent_for(self) -> float:
        """For how long it has been busy without a sign of progress."""
        last = self._last_heartbeat
        return 0.0 if last is None else time.monotonic() - last

    def stop(self, last_act: Callable[[], None], patience: float) -> None:
        self._last_act = last_act
        self._wake.set()
        self._thread.join(patience)

    def _run(self) -> None:
        _thread.worker = self
        while not self._last_act:
            self._wake.wait()
            self._wake.clear()
            before = self.worked
            while not self._last_act and self._run_one():
                pass
            if self.worked - before > _LONG:
                trim_heap()
            self._last_heartbeat = None
        self._last_act()

    def _run_one(self) -> bool:
        level = next((level for level in range(self._level) if self._queues[level]), None)
        if level is None:
            return False
        work, future = self._queues[level].popleft()
        outer, self._level = self._level, level
        start = self._last_heartbeat = time.monotonic()
        before = self.worked
        try:
            run_for(future, work)
        except Cancelled:
            on_loop(self._loop, future.cancel)
        finally:
            self._level, self.worked = outer, before + time.monotonic() - start
        return True


class Workers:
    def __init__(self, loop: asyncio.AbstractEventLoop, must_yield: Callable[[], bool]) -> None:
        self.main = Worker(loop, must_yield)
        self._loop, self._must_yield, self._by_mount = loop, must_yield, {"": self.main}

    def of(self, home: Home) -> Worker:
        """On the loop."""
        if (remote := home.health.remote) not in self._by_mount:
            self._by_mount[remote] = Worker(self._loop, self._must_yield)
        return self._by_mount[remote]

    def silent_for(self, home: Home) -> float:
        return worker.silent_for() if (worker := self._by_mount.get(home.health.remote)) else 0.0

    def stop(self, last_act: Callable[[], None], patience: float) -> None:
        for worker in reversed(self._by_mount.values()):
            worker.stop(last_act if worker is self.main else lambda: None, patience / len(self._by_mount))


def heartbeat() -> None:
    if worker := getattr(_thread, "worker", None):
        worker.heartbeat()


def run_urgent_work() -> None:
    if worker := getattr(_thread, "worker", None):
        worker.run_urgent_work()
