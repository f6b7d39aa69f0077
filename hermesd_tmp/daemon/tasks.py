"""Recurring background work, which rests in proportion to what it costs."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from hermesd_tmp.daemon.worker import Worker
from hermesd_tmp.events import Failures


class Task:
    """One kind of work. At most one run is under way."""

    def __init__(
        self,
        name: str,
        worker: Worker,
        level: int,
        emit: Callable[..., None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """It rests by `clock`."""
        self.is_running = False
        self.failures = Failures(name, emit)
        self._worker, self._level, self._clock = worker, level, clock
        self._cost = 0.0  # seconds that the last run took
        self._ended = float("-inf")

    def is_rested(self, share: float, at_least: float = 0.0) -> bool:
        """Whether another run now would keep it within this share of the time."""
        return not self.is_running and abs(self._clock() - self._ended) >= max(self._cost / share, at_least)

    def start(self, work: Callable[[], Any], then: Callable[[Any], None] | None = None) -> None:
        """`then` runs on the loop, with the result or with None after a failure."""

        def timed() -> Any:
            start, others = time.monotonic(), self._worker.worked
            try:
                return work()
            finally:
                self._ended = self._clock()
                self._cost = time.monotonic() - start - (self._worker.worked - others)  # without what has cut in

        def done(future: "asyncio.Future[Any]") -> None:
            self.is_running = False
            if future.cancelled():
                return
            self.failures.note(error := future.exception())
            if then:
                then(None if error else future.result())

        self.is_running = True
        self._task = asyncio.ensure_future(self._worker.run(timed, self._level))
        self._task.add_done_callback(done)
