"""`before` and `after`, by which advice that is followed late takes no more than it has shown."""

import math

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.pressure.pauses import Ending, ended_for
from hermesd_tmp.prune.verdict import Facts

_LAST_WRITES = 2.0  # seconds, of a job that is being ended


class Span:
    def __init__(self, home: Home, after: float = -math.inf, before: float = math.inf) -> None:
        """Raises Error if a job that was paused at `before` has gone on. It may have finished what it had begun."""
        self.after, self.before = after, before
        pauses = home.top.store.ledger.pauses() if before < math.inf else []
        self._ended = ended_for(home, pauses)
        for each in pauses:
            if each.time <= before < (each.until or 0) and each.end not in list(Ending) and not each.dry_run:
                message = "a job that was paused at that time has gone on, so nothing was removed"
                raise Error("not_found", message, "hermesd-tmp status says what would help now")

    def has(self, facts: Facts) -> bool:
        """A job's own file counts even if it wrote there as it ended, or if somebody has since looked at it."""
        written = max(facts.modified, facts.arrived)
        if ended := self._ended.get(facts.name):
            return self.after <= written <= self.before or ended - _LAST_WRITES <= written <= ended
        return self.after <= max(written, facts.held) <= self.before
