"""When a runaway writer is paused, and who never is."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from hermesd_tmp.rules.space import FASTEST_POLL, Amount, Space
from hermesd_tmp.rules.units import MIB, MINUTE

_REACTION = 0.15  # seconds that a stop may take on a busy machine
_NEAR = 5.0  # seconds before the mark; the first reading of /proc is the slow one
_MOMENTS = 2.0
_HAS_FINISHED = 2.0  # seconds without a write
BLOCK = 4096
_HERMES_PROGRAMS = ("hermes", "hermes-agent", "hermes-acp", "hermes-gateway")
_HERMES_MODULES = ("hermes_cli", "gateway", "tui_gateway", "acp_adapter", "run_agent")
_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_Writer = TypeVar("_Writer")
FileKey = tuple[int, int]  # device and inode


class Gauge(NamedTuple):
    """Bytes, or inodes. An inode counts as one block, which is what the kernel counts for writing a small file."""

    free: int
    mark: int
    of_inodes: bool = False

    @property
    def span(self) -> float:
        """The fall that writers are judged by: an eighth of the mark or, near the end, as much as is left."""
        return min(self.mark / 8, max(self.free, MIB))

    def is_near(self, rate: float) -> bool:
        return bool(self.mark) and self.free - self.mark < max(rate, 0) * _NEAR

    def is_urgent(self, rate: float) -> bool:
        return bool(self.mark) and 0 < self.free < rate * _MOMENTS

    def is_soon_full(self, rate: float) -> bool:
        return 0 < self.free < rate * MINUTE

    def is_critical(self, rate: float) -> bool:
        """Under a quarter of the mark; or under the mark, and too fast to wait for that."""
        return self.free < self.mark / 4 or self.free < min(self.mark, rate * _REACTION)


class Sample(NamedTuple):
    at: float  # monotonic
    file_time: float
    gauge: Gauge
    sizes: Mapping[FileKey, int]  # of the files that are open for writing
    written: Mapping[str, int]  # the kernel's count, by the identity of a process

    @property
    def free(self) -> int:
        return self.gauge.free


class Loss(NamedTuple):
    """What a disk has just lost, and who wrote how much meanwhile."""

    gauge: Gauge  # as it stands
    since: float  # on the clock that dates files
    bytes: int  # 0 while it is too little to blame anybody for
    seconds: float
    grown: Mapping[FileKey, int]
    written: Mapping[str, int]  # of those whose count fits


class Trail:
    """The latest samples of one gauge."""

    def __init__(self) -> None:
        self._samples: collections.deque[Sample] = collections.deque(maxlen=256)

    def add(self, now: Sample) -> None:
        samples, wanted = self._samples, now.gauge.span
        if samples and now.free > samples[-1].free + wanted / 4:
            samples.clear()  # room has been made, which would hide part of the fall
        if not samples or abs(samples[-1].free - now.free) >= wanted / 16:
            samples.append(now)
        elif _has_newcomer(now, samples[-1]):
            if len(samples) > 1 and abs(samples[-2].free - now.free) < wanted / 16:
                samples.pop()  # or a loop's children would push the fall out of sight
            samples.append(now)

    def loss(self, now: Sample, least: float = 1.0, seconds: float = 0.0) -> Loss:
        """Over the last `span`, or over these seconds if that is longer. Under `least` spans, there is none."""
        recent, wanted = [now], now.gauge.span
        for each in reversed(self._samples):
            if recent[-1].free - now.free >= wanted and now.at - each.at > seconds:
                break
            recent.append(each)
        first = max(recent, key=lambda each: each.free)
        recent = [each for each in reversed(recent) if each.at >= first.at]
        lost, took = first.free - now.free, max(now.at - first.at, FASTEST_POLL)
        if lost < wanted * least:
            return Loss(now.gauge, first.file_time, 0, took, {}, {})
        lately = next((each for each in reversed(recent) if now.at - each.at >= _HAS_FINISHED), first)
        grown = _gains([each.sizes for each in recent], lately.sizes)
        written = _gains([each.written for each in recent], lately.written)
        written = {key: each for key, each in written.items() if each <= 3 * lost and self._is_steady(key, now)}
        return Loss(now.gauge, first.file_time, lost, took, grown, written)

    def rate(self, now: Sample) -> float:
        """Of the fall, without its largest step: a file that is allocated at one stroke is no fast writer."""
        steps, later = list[tuple[int, float]](), now
        for each in reversed(self._samples):
            if len(steps) >= 3 and later.free - now.free >= now.gauge.span:
                break
            steps += [(each.free - later.free, later.at - each.at)] * (each is not now)
            later = each
        rest = sorted(steps)[:-1]
        return max(sum(lost for lost, _ in rest), 0) / max(sum(took for _, took in rest), FASTEST_POLL)

    def _is_steady(self, identity: str, now: Sample) -> bool:
        """One jump in a count is only a child that has finished."""
        samples = itertools.chain(self._samples, [now])
        return len({each.written[identity] for each in samples if identity in each.written}) > 2


def _has_newcomer(now: Sample, before: Sample) -> bool:
    return not (now.sizes.keys() <= before.sizes.keys() and now.written.keys() <= before.written.keys())


def _gains(readings: Sequence[Mapping[_Writer, int]], lately: Mapping[_Writer, int]) -> dict[_Writer, int]:
    """Of each since it was first seen, unless it has written nothing lately."""
    active = {key: now for key, now in readings[-1].items() if now != lately.get(key)}
    gains = {key: now - next(each[key] for each in readings if key in each) for key, now in active.items()}
    return {key: gain for key, gain in gains.items() if gain > 0}


def gauges(space: Space, mark: Amount) -> tuple[Gauge, Gauge]:
    return Gauge(space.free, mark.bytes), Gauge(space.free_inodes * BLOCK, mark.inodes * BLOCK, True)


def time_to_next_look(space: Space) -> float:
    """While the disk is moments from full: 2 ms, and up to 20 ms where that leaves 800 MB or more."""
    return min(max(space.free / 4e10, 0.002), 0.02)


def runaways(growth: Mapping[_Writer, int], loss: Loss) -> list[_Writer]:
    """The fewest whose growth is most of the loss, and more if the rest would fill the disk in moments.

    A bystander has under a tenth of the loss, and is small beside the largest.
    """
    least = min(loss.bytes / 10, max(growth.values(), default=0) / 4)
    ranked = sorted((each for each in growth if growth[each] >= least), key=growth.__getitem__, reverse=True)
    explained, rest = 0, sum(growth[each] for each in ranked)
    for count, each in enumerate(ranked, 1):
        explained, rest = explained + growth[each], rest - growth[each]
        if explained > loss.bytes / 2 and rest / loss.seconds * _MOMENTS <= loss.gauge.free:
            return ranked[:count]
    return []


def is_script(argv: Sequence[str]) -> bool:
    """A shell that runs a command line or a file, and then exits. One that reads its input may be an agent's own."""
    options = [word for word in argv[1:] if word.startswith("-") and not word.startswith("--")]
    has_operand = any(word and not word.startswith(("-", "+")) for word in argv[1:])
    is_shell = bool(argv) and argv[0].rpartition("/")[2].lstrip("-") in _SHELLS
    return is_shell and has_operand and ("c" in "".join(options) or not set("is") & set("".join(options)))


def is_hermes(argv: Sequence[str]) -> bool:
    """By how it was started. One that has loaded the plugin is also known by that."""
    words = [word for word in argv[:4] if word == "-m" or not word.startswith("-")]
    if len(words) > 2 and words[1] == "-m":
        return words[2].partition(".")[0] in _HERMES_MODULES
    is_python = bool(words) and words[0].rpartition("/")[2].startswith("python")
    program = "".join(words[is_python : is_python + 1])
    is_script = program.endswith(("hermes_cli/main.py", "gateway/run.py", "/run_agent.py"))
    return is_script or program.rpartition("/")[2].partition(" ")[0] in _HERMES_PROGRAMS
