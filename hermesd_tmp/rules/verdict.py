"""Whether an entry stays or goes, and the sentence that says why.

1. If any of the HOLDS has evidence, the entry stays, and the first such hold is the reason.
2. If it was written, opened or held within `max_age`, it is `active`.
3. If it came into the cache within `max_age`, with older mtimes, it has `arrived`.
4. Otherwise it has `expired`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hermesd_tmp.rules.text import printable, shown
from hermesd_tmp.rules.units import DAY, HOUR, format_duration

# Reason, and whether the daemon keeps such an entry's mtime fresh against Hermes's own 24 hour pruner.
HOLDS = {
    "pinned": True,
    "leased": True,
    "running": True,
    "in_use": True,
    "user_owned": True,
    "mount": False,
    "unsure": False,
}
WARM_AFTER = 6 * HOUR
# An mtime further ahead than this is not believed, and ctime stands in.
FUTURE_LIMIT = DAY

# Always has `detail`, a clause for people; may have `pid`, `command`, `path`, `until`. Text in it is escaped.
Evidence = dict[str, Any]


@dataclass(slots=True)
class Facts:
    name: str
    kind: str
    modified: float  # the newest believable mtime that was seen
    newest: str  # the file that has it
    arrived: float  # the newest ctime that counts, or 0
    held: float  # for a session, when it was last opened or held; else 0
    holds: dict[str, Evidence]


class Verdict(NamedTuple):
    keep: bool
    reason: str
    last_activity: float
    expires_at: float | None  # None while a hold lasts


def judge(facts: Facts, max_age: float, now: float) -> Verdict:
    used = max(facts.modified, facts.held)
    last = max(used, facts.arrived)
    if facts.holds:
        return Verdict(True, next(reason for reason in HOLDS if reason in facts.holds), last, None)
    if last > now - max_age:
        return Verdict(True, "active" if used > now - max_age else "arrived", last, last + max_age)
    return Verdict(False, "expired", last, last + max_age)


def describe(facts: Facts, verdict: Verdict, max_age: float, now: float) -> str:
    name = shown(facts.name)
    idle = format_duration(now - verdict.last_activity)
    if verdict.expires_at is None:
        detail = printable(facts.holds[verdict.reason]["detail"])
        if now - verdict.last_activity > max_age:
            return f"{name}: kept. Idle for {idle}, but {detail}."
        return f"{name}: kept. Last active {idle} ago, and {detail}."
    if not verdict.keep:
        return f"{name}: goes at the next sweep. Idle for {idle}, the limit is {format_duration(max_age)}."
    left = format_duration(verdict.expires_at - now)
    if verdict.reason == "arrived":
        return (
            f"{name}: kept. Its files are dated {format_duration(now - facts.modified)} back, but it arrived here "
            f"{idle} ago; it expires in {left}. To go by mtime alone, use --age-by mtime."
        )
    if facts.held > facts.modified:
        return f"{name}: kept. Its session was last open {idle} ago; it expires in {left}."
    written = "Last written" if facts.name.endswith(facts.newest) else f"{shown(facts.newest)} was written"
    return f"{name}: kept. {written} {idle} ago; it expires in {left}."
