"""What people have been told, kept in the ledger, so that a daemon which restarts does not say it again."""

import dataclasses

from hermesd_tmp.notify.episodes import State, Told
from hermesd_tmp.state.ledger import Ledger

_KEY = "told"


class Memory:
    def __init__(self, ledger: Ledger) -> None:
        """It reads the disk now. Later, only the ledger's next flush touches it."""
        self.ledger, self._stored = ledger, ledger.get(_KEY) or {}
        self._recalled: dict[str, Told] = {}

    def recall(self, subject: str) -> Told:
        told = self._recalled[subject] = Told()
        if found := self._stored.get(subject):
            told.episode, told.reminders, told.ends = (
                set(map(State, found["episode"])),
                found["reminders"],
                found["ends"],
            )
            told.last = {State(state): time for state, time in found["last"].items()}
        return told

    def keep(self, told: object) -> bool:
        """Once its notice has gone out. False if it is none that was recalled."""
        for subject, each in self._recalled.items():
            if each is told:
                self._stored = self._stored | {subject: dataclasses.asdict(each) | {"episode": sorted(each.episode)}}
                self.ledger.put(_KEY, self._stored)
                return True
        return False
