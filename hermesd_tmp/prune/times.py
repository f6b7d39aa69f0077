"""Times that are not what they seem: those that we refreshed ourselves, and those that lie in the future."""

import os
from collections.abc import Callable

from hermesd_tmp.prune.verdict import FUTURE_LIMIT
from hermesd_tmp.state.ledger import Note

_NO_NOTE = Note()


class Times:
    def __init__(self, notes: dict[str, Note], now: float) -> None:
        self.notes, self.limit = notes, now + FUTURE_LIMIT
        self._now = now
        self._ahead: set[str] = set()
        self._refreshed: dict[str, tuple[float, float, float]] = {}

    def believed(self, name: str, time: float) -> float:
        """A time that a wrong clock put in the future counts from when a sweep first saw it."""
        if time < self.limit:
            return time
        self._ahead.add(name)
        return min(self.notes.get(name, _NO_NOTE).ahead_since or self._now, self._now)

    def of(self, name: str, found: os.stat_result) -> tuple[float, float]:
        """The mtime and ctime that count for a file of this entry. For an mtime far ahead, ctime stands in."""
        note = self.notes.get(name, _NO_NOTE)
        if found.st_mtime == note.refreshed_to and note.true_mtime is not None and note.true_ctime is not None:
            self._refreshed.setdefault(name, (found.st_mtime, note.true_mtime, note.true_ctime))
            return note.true_mtime, note.true_ctime
        changed = self.believed(name, found.st_ctime)
        return found.st_mtime if found.st_mtime < self.limit else changed, changed

    def note_refresh(self, name: str, before: os.stat_result, after: os.stat_result) -> None:
        self._refreshed[name] = (after.st_mtime, *self.of(name, before))

    def changes(self, was_surveyed: Callable[[str], bool]) -> dict[str, Note]:
        """The notes to store for the entries that the survey has covered."""
        changed = {}
        for name in filter(was_surveyed, self.notes.keys() | self._ahead | self._refreshed.keys()):
            old = self.notes.get(name, _NO_NOTE)
            refreshed_to, mtime, ctime = self._refreshed.get(name, (None, None, None))
            since = self.believed(name, self.limit) if name in self._ahead else None
            new = old._replace(refreshed_to=refreshed_to, true_mtime=mtime, true_ctime=ctime, ahead_since=since)
            if new != old:
                changed[name] = new
        return changed
