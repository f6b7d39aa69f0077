"""What becomes of a stop. It is a pause only if relief makes no room, and the disk gets under a quarter of its mark."""

import contextlib
import time
from collections.abc import Callable, Sequence

from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.linux.disk import space_at
from hermesd_tmp.rules.pausing import gauges
from hermesd_tmp.rules.space import Amount, is_short
from hermesd_tmp.state.ledger import Paused

_RELIEF_HAS, _GLANCE = 1.0, 0.005  # seconds
_LEASH_LASTS, _LEASH_GLANCE = 0.25, 0.0002


def settle(pauses: Pauses, stopped: Sequence[Paused], path: str, mark: Amount, is_busy: Callable[[], bool]) -> None:
    """Lets them go, or leaves them stopped.

    `is_busy` says whether relief, or other work that would compete with a quick stop, is still to finish.
    """

    def is_critical() -> bool:
        return any(gauge.is_critical(rate=0) for gauge in gauges(space_at(path), mark))

    deadline = time.monotonic() + _RELIEF_HAS
    pauses.save()
    with contextlib.suppress(OSError):
        while is_short(space_at(path), mark) and is_busy() and time.monotonic() < deadline:
            time.sleep(_GLANCE)
        if not (is_short(space_at(path), mark) and (is_critical() or _gets_there(pauses, stopped, is_critical))):
            pauses.let_go(stopped, "it has room", for_good=False)


def _gets_there(pauses: Pauses, stopped: Sequence[Paused], is_critical: Callable[[], bool]) -> bool:
    """A fast writer has been stopped early, and may have been about to finish. So it runs on, closely watched."""
    with pauses.on_a_leash(stopped):
        deadline = time.monotonic() + _LEASH_LASTS
        while time.monotonic() < deadline:
            if is_critical():
                return True
            time.sleep(_LEASH_GLANCE)
        pauses.let_go(stopped, "it has room", for_good=False)
    return False
