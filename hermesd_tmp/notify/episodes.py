"""What a person should hear, and when."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.quantities import DAY, HOUR, MINUTE

_FLAPS = 3  # after this many episodes in an hour, the next is told only half an hour after the last
_LASTING_FALL, _IMMINENT = MINUTE, 15.0


class State(StrEnum):
    """Of a disk, the gravest comes first."""

    PAUSED = auto()
    LOW = auto()
    EVICTED = auto()
    TRIMMED = auto()
    FILLING = auto()
    GROWING = auto()
    CONFIG = auto()
    STUCK = auto()
    OK = auto()
    TEST = auto()


URGENT = (State.PAUSED, State.LOW)
_STANDING = (*URGENT, State.CONFIG)  # these get reminders


@dataclass(frozen=True, slots=True)
class Notice:
    """Its text is printable but for line ends, and has no argument of any process."""

    state: State
    title: str
    message: str
    command: str = ""
    fields: Mapping[str, object] = field(default_factory=dict)


@dataclass(slots=True)
class Told:
    """What has been said on one subject, such as a disk."""

    episode: set[State] = field(default_factory=set)  # since the last all-clear
    last: dict[State, float] = field(default_factory=dict)
    reminders: int = 0
    ends: list[float] = field(default_factory=list)  # about when the last few episodes ended

    def is_due(self, states: set[State], now: float) -> bool:
        """Each state is told once an episode. One that has needed nobody is told once an hour, however often it recurs.

        Reminders come after an hour, then two, four and so on up to a day: some disks are always low.
        """
        for state in states - self.episode:
            is_forecast_late = state is State.FILLING and self.episode
            is_flapping = sum(abs(now - each) < HOUR for each in self.ends) >= _FLAPS
            standing_gap = HOUR / 2 if is_flapping else 0
            gap = standing_gap if state in _STANDING else HOUR
            if abs(now - self.last.get(state, -DAY)) >= gap and not is_forecast_late:
                return True
        since = now - max(self.last.values(), default=now)
        return bool(states.intersection(_STANDING)) and since >= min(HOUR * 2**self.reminders, DAY)

    def tell(self, states: set[State], now: float) -> None:
        self.reminders = 0 if states - self.episode else self.reminders + 1
        self.episode |= states
        self.last |= dict.fromkeys(states, now)

    def recur(self, state: State) -> None:
        """It is news again within the episode. That counts as a flap, since a loop can make it so every minute."""
        if state in self.episode:
            self.episode.remove(state)
            self.ends = [*self.ends, self.last[state]][-_FLAPS:]

    def end(self) -> bool:
        """Whether an all-clear is owed."""
        was_told, self.episode, self.reminders = bool(self.episode), set(), 0
        self.ends = [*self.ends, max(self.last.values())][-_FLAPS:] if was_told else self.ends
        return was_told


def is_forecast_news(space: Space, mark: Amount, rate: float, falling_for: float) -> bool:
    """An install is a burst. On a disk with space to spare, it is over before anybody could have looked.

    With the mark only moments away, the notice that says what was done about it will do.
    """
    is_imminent = space.free - mark.bytes < rate * _IMMINENT
    return not is_imminent and (falling_for >= _LASTING_FALL or space.free <= space.total / 2)
