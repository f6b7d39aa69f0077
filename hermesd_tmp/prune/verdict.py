"""Whether an entry stays or goes, and the sentence that says why.

1. If any of the HOLDS has evidence, the entry stays, and the first such hold is the reason.
2. If it was written, opened or held within `max_age`, it is `active`.
3. If it came into the cache within `max_age`, with older mtimes, it has `arrived`.
4. Otherwise it has `expired`.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from hermesd_tmp.names import Kind
from hermesd_tmp.quantities import DAY, HOUR, format_duration
from hermesd_tmp.text import printable, shown


class Reason(StrEnum):
    PINNED = auto()
    LEASED = auto()
    RUNNING = auto()
    IN_USE = auto()
    USER_OWNED = auto()
    MOUNT = auto()
    UNSURE = auto()
    ACTIVE = auto()
    ARRIVED = auto()
    EXPIRED = auto()
    PRESSURE = auto()
    BUDGET = auto()
    RELEASED = auto()
    LEAK = auto()
    REQUESTED = auto()
    ADOPTED = auto()
    CLEANED = auto()


HOLDS = tuple(Reason)[: tuple(Reason).index(Reason.ACTIVE)]
WANTED = frozenset({Reason.PINNED, Reason.USER_OWNED})  # by a person, so never trimmed and never called stuck
# The daemon keeps the mtime of these fresh against Hermes's own 24 hour pruner.
KEPT_WARM = frozenset(HOLDS) - {Reason.MOUNT, Reason.UNSURE}
WARM_AFTER, _WARM_AT_LAST = 6 * HOUR, 20 * HOUR
_COPIERS = ("tar", "bsdtar", "cpio", "zip", "7z", "rsync", "cp", "borg", "restic", "rclone")
UNSAVED_UNDO = 30 * DAY  # for how long a checkout with unsaved work stays in the trash
# An mtime further ahead than this is not believed, and ctime stands in.
FUTURE_LIMIT = DAY


@dataclass(frozen=True, slots=True)
class Evidence:
    """Why a hold applies. Text in it is escaped."""

    detail: str  # a clause for people
    path: str | None = None
    pid: int | None = None
    command: str | None = None
    how: str | None = None
    until: float | None = None


@dataclass(slots=True)
class Facts:
    name: str
    kind: Kind
    modified: float  # the newest believable mtime that was seen
    newest: str  # the file that has it
    arrived: float  # the newest ctime that counts, or 0
    held: float  # when it was last used or, for a session, opened or held; else 0
    holds: dict[Reason, Evidence]
    used: float = 0.0  # when a reported command last had a path in it; `held` includes this


class Verdict(NamedTuple):
    keep: bool
    reason: Reason
    last_activity: float
    expires_at: float | None  # None while a hold lasts


def judge(facts: Facts, max_age: float, now: float) -> Verdict:
    used = max(facts.modified, facts.held)
    last = max(used, facts.arrived)
    if facts.holds:
        return Verdict(True, next(reason for reason in HOLDS if reason in facts.holds), last, None)
    if last > now - max_age:
        return Verdict(True, Reason.ACTIVE if used > now - max_age else Reason.ARRIVED, last, last + max_age)
    return Verdict(False, Reason.EXPIRED, last, last + max_age)


def may_be_warmed(kind: Kind, age: float, reader: str | None, hermes_prunes: bool) -> bool:
    """A new mtime misleads tar, make and rsync. So without a Hermes that prunes, files and what is read keep theirs.

    With one, a program that is copying the entry is waited for, until Hermes's limit draws near.
    """
    if hermes_prunes:
        return reader not in _COPIERS or age > _WARM_AT_LAST
    return reader is None and kind not in (Kind.FILE, Kind.SNAPSHOT, Kind.RESULT)


def describe(facts: Facts, verdict: Verdict, max_age: float, now: float) -> str:
    name = shown(facts.name)
    idle = format_duration(now - verdict.last_activity)
    if verdict.expires_at is None:
        detail = printable(facts.holds[verdict.reason].detail)
        if now - verdict.last_activity > max_age:
            return f"{name}: kept. Idle for {idle}, but {detail}."
        return f"{name}: kept. Last active {idle} ago, and {detail}."
    if not verdict.keep:
        return f"{name}: goes at the next sweep. Idle for {idle}, the limit is {format_duration(max_age)}."
    left = format_duration(verdict.expires_at - now)
    if verdict.reason is Reason.ARRIVED:
        return (
            f"{name}: kept. Its files are dated {format_duration(now - facts.modified)} back, but it arrived here "
            f"{idle} ago; it expires in {left}. To go by mtime alone, use --age-by mtime."
        )
    if facts.held > facts.modified:
        how = "A command last used it" if facts.used == facts.held else "Its session was last open"
        return f"{name}: kept. {how} {idle} ago; it expires in {left}."
    written = "Last written" if facts.name.endswith(facts.newest) else f"{shown(facts.newest)} was written"
    return f"{name}: kept. {written} {idle} ago; it expires in {left}."


def why_spared(unsaved: str, unseen: str) -> str:
    """Why an entry goes only by way of the trash, from what a survey says of it; or nothing."""
    if unsaved:
        return f"a git checkout in it has unsaved work ({unsaved})"
    return unseen and f"{unseen} cannot be read, and may be working in it"
