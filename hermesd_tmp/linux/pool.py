"""A bounded pool of threads. Unlike the standard library's, one that hangs on a mount does not hold up the exit."""

import queue
import threading
from collections.abc import Callable


class Pool:
    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._queue: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._idle, self._unstarted = threading.Semaphore(0), threading.Semaphore(size)

    def submit(self, work: Callable[[], object]) -> None:
        """From any thread. The work must not raise."""
        self._queue.put(work)
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            try:
                threading.Thread(target=self._run, name=self._name, daemon=True).start()
            except RuntimeError:  # a job has used up the processes, so the work waits for a thread that there is
                self._unstarted.release()

    def _run(self) -> None:
        while True:
            self._queue.get()()
            self._idle.release()


class KeyedPool(Pool):
    """One piece of work for a key at a time. Of those that come meanwhile, the last is done after it."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name, size)
        self._lock = threading.Lock()
        self.in_hand: dict[object, Callable[[], object] | None] = {}  # with what comes next
        self.submit(lambda: None)  # when its first thread is needed, it may be too late to start one

    def submit_for(self, key: object, work: Callable[[], object]) -> None:
        with self._lock:
            if key not in self.in_hand:
                self.submit(lambda: self._drain(key))
            self.in_hand[key] = work

    def _drain(self, key: object) -> None:
        while True:
            with self._lock:
                if (work := self.in_hand[key]) is None:
                    del self.in_hand[key]
                    return
                self.in_hand[key] = None
            work()
