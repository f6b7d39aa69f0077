"""Follows the writers of one file system, on a thread of its own, so that neither the loop nor relief delays it."""

import contextlib
import threading
import time
from collections.abc import Callable

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.cleanup.runaways import Look, Runaways
from hermesd_tmp.cleanup.settling import settle
from hermesd_tmp.errors import Error
from hermesd_tmp.rules import pausing as rules
from hermesd_tmp.rules.space import MIN_POLL, Amount, Space

_LINGERS = 1.0  # seconds after the disk was last moments from full


class Lookout:
    def __init__(self, pauses: Pauses, is_busy: Callable[[float], bool]) -> None:
        """`is_busy` says whether the work that a stop at that moment calls for is still to finish."""
        self.stopped_at = float("-inf")  # a writer, the last time
        self._pauses, self._runaways, self._is_busy = pauses, Runaways(pauses), is_busy
        self._lock = threading.Lock()
        self._subject: tuple[Disk, Amount] | None = None  # once it has been near its mark
        self._is_awake, self._awake_until = False, 0.0
        self._looked_at = {False: 0, True: 0}  # what was free, of bytes and of inodes
        self._heard = 0.0, 0  # when, and the inodes

    def hear(self, disk: Disk, space: Space, mark: Amount, speed: float) -> None:
        """Of each poll."""
        size, inodes = rules.gauges(space, mark)
        (then, before), self._heard = self._heard, (time.monotonic(), inodes.free)
        self._subject = self._subject and (disk, mark)
        for gauge, rate in ((size, speed), (inodes, (before - inodes.free) / max(self._heard[0] - then, MIN_POLL))):
            if gauge.is_near(rate):
                self._subject = disk, mark
                if abs(gauge.free - self._looked_at[gauge.of_inodes]) >= gauge.span / 8:
                    self._looked_at[gauge.of_inodes] = gauge.free
                    self.wake(_LINGERS * gauge.is_urgent(rate))

    def wake(self, seconds: float = _LINGERS) -> None:
        """For one look at least. From any thread."""
        with self._lock:
            self._awake_until = max(self._awake_until, time.monotonic() + seconds)
            must_start, self._is_awake = not self._is_awake, True
        if must_start:
            threading.Thread(target=self._run, name="lookout", daemon=True).start()

    def stop(self) -> None:
        self._subject = None

    def _run(self) -> None:
        try:
            while True:
                nap = self._look(*subject) if (subject := self._subject) else None
                with self._lock:
                    if nap is None or time.monotonic() >= self._awake_until:
                        self._is_awake = False
                        return
                time.sleep(nap)
        except BaseException:
            self._is_awake = False
            raise

    def _look(self, disk: Disk, mark: Amount) -> float | None:
        """Returns the time to the next."""
        with contextlib.suppress(OSError, Error):
            look = self._runaways.look(disk, mark)
            if look.stopped:
                self.stopped_at = time.monotonic()
                arguments = look, disk, mark, self.stopped_at
                threading.Thread(target=self._settle, args=arguments, name="settle", daemon=True).start()
            if look.is_urgent or look.stopped:
                self.wake()
            return rules.time_to_next_look(look.space)
        return None

    def _settle(self, look: Look, disk: Disk, mark: Amount, since: float) -> None:
        try:
            settle(self._pauses, look, disk.path, mark, lambda: self._is_busy(since))
        finally:
            self._runaways.start_afresh()
            self._pauses.tell_of(look.stopped)
