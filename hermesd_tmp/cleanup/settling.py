"""What becomes of a stop. It is a pause only if relief makes no room, and the disk gets under a quarter of its mark."""

import contextlib
import time
from collections.abc import Callable

from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.cleanup.runaways import Look
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.rules.pausing import gauges
from hermesd_tmp.rules.space import Amount, Space, is_short

_RELIEF_HAS, _GLANCE = 1.0, 0.005  # seconds
_LEASH_LASTS, _LEASH_GLANCE = 0.25, 0.0002


def settle(pauses: Pauses, stop: Look, path: str, mark: Amount, is_busy: Callable[[], bool]) -> None:
    """Lets them go, or leaves them stopped.

    `is_busy` says whether relief, or other work that would compete with a quick stop, is still to finish.
    """
    deadline = time.monotonic() + _RELIEF_HAS
    pauses.save()
    with contextlib.suppress(OSError):
        while is_short(space := space_at(path), mark) and is_busy() and time.monotonic() < deadline:
            time.sleep(_GLANCE)
        if not is_short(space, mark):
            pauses.let_go(stop.stopped, "it has room", for_good=False)
        elif not _is_critical(space, mark):
            _run_on(pauses, stop, path, mark, space)


def _run_on(pauses: Pauses, stop: Look, path: str, mark: Amount, before: Space) -> None:
    """A fast writer has been stopped early, and may have been about to finish. So it goes on, closely watched.

    The children of a stopped loop finish their pieces. What they took after this stop, they will take after the next.
    """
    overrun, deadline = max(stop.space.free - before.free, 0), time.monotonic() + _LEASH_LASTS
    with pauses.on_a_leash(stop.stopped):
        while time.monotonic() < deadline:
            space = space_at(path)
            goes_on = before.free - space.free > overrun / 8
            if _is_critical(space._replace(free=space.free - overrun * goes_on), mark):
                return
            time.sleep(_LEASH_GLANCE)
        pauses.let_go(stop.stopped, "it has room", for_good=False)


def _is_critical(space: Space, mark: Amount) -> bool:
    return any(gauge.is_critical(rate=0) for gauge in gauges(space, mark) if gauge.mark)
