"""When the person is told of a disk, or of a home. It belongs to the loop."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Event, Topic
from hermesd_tmp.notify import wording
from hermesd_tmp.notify.episodes import URGENT, Notice, State, Told
from hermesd_tmp.protocol import Json
from hermesd_tmp.prune.verdict import Reason
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.state.ledger import Ledger
from hermesd_tmp.text import escape

Post = Callable[[object, Iterable[Home], Notice], None]  # its subject, whose channels get it, and the notice
_GATHER = 2.0  # a full disk, relief and a pause come within moments, and make one notice
_KEY = "told"


class DiskAnnouncer:
    def __init__(self, post: Post, clock: Callable[[], float], told: Told) -> None:
        self._post, self._clock, self._told = post, clock, told
        self._due_since: float | None = None
        self._short_since: float | None = None
        self._homes: dict[Home, None] = {}
        self._paused: Sequence[Paused] | None = None  # that have been told

    @property
    def is_gathering(self) -> bool:
        return self._due_since is not None

    def due(self, states: set[State], paused: Sequence[Paused]) -> set[State]:
        """At each reading of the disk. Those to tell now; a dip under the mark that relief has ended is none."""
        now = time.monotonic()
        if self._paused is None:  # after a restart, the episode says whether these were told
            self._paused = paused
        if any(each not in self._paused for each in paused):
            self._told.recur(State.PAUSED)
        self._short_since = (self._short_since or now) if State.LOW in states else None
        self._due_since = (self._due_since or now) if self._told.is_due(states, self._clock()) else None
        if now - (self._due_since or now) < _GATHER:
            return set()
        states = states - {State.LOW} if now - (self._short_since or now) < _GATHER / 2 else states
        return states if self._told.is_due(states, self._clock()) else set()

    def tell(self, homes: Sequence[Home], alert: Alert, states: set[State], paused: Sequence[Paused]) -> None:
        self._paused = paused
        self._told.tell(states, self._clock())
        self._due_since, self._homes = None, self._homes | dict.fromkeys(homes)
        self._post(self._told, homes, wording.of_disk(alert, states))

    @property
    def was_low(self) -> bool:
        return not self._told.episode.isdisjoint(URGENT)

    @property
    def owes_all_clear(self) -> bool:
        return bool(self._told.episode)

    def end(self, path: str, free: int, on_disk: Iterable[Home]) -> None:
        """After a restart it is not known who was told, so all the homes `on_disk` hear it."""
        homes, self._homes, self._due_since = self._homes or on_disk, {}, None
        if self._told.end():
            self._post(self._told, homes, wording.all_clear(path, free))


class HomeAnnouncer:
    """Of a bad config, of what `max_size` has evicted, and of stuck entries."""

    def __init__(self, home: Home, post: Post, of_config: Told) -> None:
        self._home, self._post = home, post
        self._config, self._budget = of_config, Told()
        self._flawed_since: float | None = None
        self._evicted: list[tuple[str, int]] = []
        self._stuck: list[Json] = []

    @staticmethod
    def is_news(event: Event) -> bool:
        is_eviction = event.topic is Topic.ENTRY_REMOVED and event.fields.get("reason") is Reason.BUDGET
        return is_eviction or event.topic is Topic.ENTRY_STUCK

    def hear(self, topic: Topic, fields: Mapping[str, Any]) -> None:
        if fields["home"] != escape(self._home.path):
            return
        if topic is Topic.ENTRY_STUCK:
            self._stuck.append(dict(fields))
        else:
            self._evicted.append((fields["name"], fields["bytes"]))

    def tick(self, problem: Error | None) -> None:
        """With what is wrong with the config now."""
        home, now = self._home, self._home.runtime.clock()
        self._flawed_since = (self._flawed_since or time.monotonic()) if problem else None
        if self._flawed_since and time.monotonic() - self._flawed_since >= _GATHER:  # else it is being saved
            if self._config.is_due({State.CONFIG}, now):
                self._config.tell({State.CONFIG}, now)
                self._post(self._config, [home], wording.of_config(home, problem))
        elif not problem and self._config.end():
            self._post(self._config, [home], wording.of_config(home, None))
        if self._evicted and self._budget.is_due({State.EVICTED}, now):
            self._budget.tell({State.EVICTED}, now)
            self._budget.end()
            self._post(object(), [home], wording.of_budget(home, self._evicted))
            self._evicted = []
        if self._stuck:
            self._post(object(), [home], wording.of_stuck(home, self._stuck))
            self._stuck = []


class Memory:
    """What people have been told, kept in the ledger, so that a daemon which restarts does not say it again."""

    def __init__(self, ledger: Ledger) -> None:
        """It reads the disk now. Later, only the ledger's next flush touches it."""
        self.ledger, self._stored = ledger, ledger.get(_KEY) or {}
        self._recalled: dict[str, Told] = {}

    def recall(self, subject: str) -> Told:
        told = self._recalled[subject] = Told()
        if found := self._stored.get(subject):
            told.reminders, told.ends = found["reminders"], found["ends"]
            told.episode = set(map(State, found["episode"]))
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
