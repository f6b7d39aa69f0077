"""The one thread that scans and deletes. More urgent work cuts in between two entries of less urgent work."""

import asyncio
import collections
import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from hermesd_tmp.errors import Cancelled

RELIEF, EVENTS, ORDINARY = range(3)
_T = TypeVar("_T")
_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]


class Worker:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._queues: list[collections.deque[_Job]] = [collections.deque() for _ in range(ORDINARY + 1)]
        self._wake = threading.Event()
        self._level = ORDINARY + 1  # of the job in hand
        self._last_heartbeat: float | None = None  # None while idle
        self._last_act: Callable[[], None] | None = None
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[], _T], level: int = ORDINARY) -> "asyncio.Future[_T]":
        future: asyncio.Future[_T] = self._loop.create_future()
        self._queues[level].append((work, future))
        self._wake.set()
        return future

    def heartbeat(self) -> None:
        if self._last_act:
            raise Cancelled
        self._last_heartbeat = time.monotonic()

    def run_urgent_work(self) -> None:
        self.heartbeat()
        while (self._queues[RELIEF] or self._queues[EVENTS]) and self._run_one():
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
        while not self._last_act:
            self._wake.wait()
            self._wake.clear()
            while not self._last_act and self._run_one():
                pass
            self._last_heartbeat = None
        self._last_act()

    def _run_one(self) -> bool:
        level = next((level for level in range(self._level) if self._queues[level]), None)
        if level is None:
            return False
        work, future = self._queues[level].popleft()
        outer, self._level = self._level, level
        self._last_heartbeat = time.monotonic()
        try:
            self._on_loop(_settle, future, work(), None)
        except Cancelled:
            self._on_loop(future.cancel)
        except Exception as error:
            self._on_loop(_settle, future, None, error)
        finally:
            self._level = outer
        return True

    def _on_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)


def _settle(future: "asyncio.Future[Any]", result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
