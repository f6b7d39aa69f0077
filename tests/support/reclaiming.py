"""The steps at the floor, in this process, with no guard and no worker."""

import threading

from hermesd_tmp.cache.disks import disks_of
from hermesd_tmp.pressure.policy import Reclaim
from hermesd_tmp.pressure.reclaim import Reclaimer
from hermesd_tmp.pressure.relief import Relief
from hermesd_tmp.pressure.sample import BYTES


class Reclaiming:
    def __init__(self, home, fall=None):
        self.disk, self._fall = disks_of([home])[home.caches.current.device], fall
        self._relief, self._reclaimer = Relief(), Reclaimer(self)

    def note_logs(self):
        self._reclaimer.growing_logs(self.disk, BYTES)

    def reclaim(self, under):
        self._reclaimer.reclaim(self.disk, BYTES, Reclaim(under), float("inf"))

    def relieve(self, floor):
        self._relief.for_pressure(self.disk, self._fall, floor)
        (done := threading.Event()).set()
        return done

    def note(self, outcome):
        self.outcome = outcome
