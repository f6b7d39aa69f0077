"""When a runaway writer is paused, and who never is."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from hermesd_tmp.rules.space import FASTEST_BYTES, FASTEST_POLL, Amount, Space
from hermesd_tmp.rules.units import MIB

_REACTION = 0.15  # seconds that a stop may take on a busy machine
_NEAR = 5.0  # seconds before the mark; the first reading of /proc is the slow one
_MOMENTS = 2.0
_HERMES_PROGRAMS = ("hermes", "hermes-agent", "hermes-acp", "hermes-gateway")
_HERMES_MODULES = ("hermes_cli", "gateway", "tui_gateway", "acp_adapter", "run_agent")
_Writer = TypeVar("_Writer")
FileKey = tuple[int, int]  # device and inode


class Sample(NamedTuple):
    at: float  # monotonic
    file_time: float
    free: int
    sizes: Mapping[FileKey, int]  # of the files that are open for writing
    written: Mapping[str, int]  # the kernel's count, by the identity of a process


class Loss(NamedTuple):
    """What a disk has just lost, and who wrote how much meanwhile."""

    since: float  # on the clock that dates files
    bytes: int  # 0 while it is too little to blame anybody for
    seconds: float
    grown: Mapping[FileKey, int]
    written: Mapping[str, int]  # of those whose count fits

    @property
    def rate(self) -> float:
        return self.bytes / self.seconds


class Trail:
    """The latest samples of one file system."""

    def __init__(self) -> None:
        self._samples: collections.deque[Sample] = collections.deque(maxlen=256)

    def clear(self) -> None:
        self._samples.clear()

    def add(self, now: Sample, mark: Amount) -> None:
        samples, wanted = self._samples, span(now.free, mark)
        if samples and now.free > samples[-1].free + wanted / 4:
            samples.clear()  # room has been made, which would hide part of the fall
        if not samples or abs(samples[-1].free - now.free) >= wanted / 16 or _has_newcomer(now, samples[-1]):
            samples.append(now)

    def loss(self, now: Sample, mark: Amount, seconds: float = 0.0) -> Loss:
        """Over the last `span`, or over these seconds if that is longer."""
        recent, wanted = [now], span(now.free, mark)
        for each in reversed(self._samples):
            if recent[-1].free - now.free >= wanted and now.at - each.at > seconds:
                break
            recent.append(each)
        first = max(recent, key=lambda each: each.free)
        recent = [each for each in reversed(recent) if each.at >= first.at]
        lost, took = first.free - now.free, max(now.at - first.at, FASTEST_POLL)
        if lost < min(mark.bytes / 32, wanted):
            return Loss(first.file_time, 0, took, {}, {})
        grown = {key: size - _first_size(key, recent) for key, size in now.sizes.items()}
        written = {key: count - _first_count(key, recent) for key, count in now.written.items()}
        written = {key: each for key, each in written.items() if 0 < each <= 3 * lost and self._is_steady(key, now)}
        return Loss(first.file_time, lost, took, {key: each for key, each in grown.items() if each > 0}, written)

    def _is_steady(self, identity: str, now: Sample) -> bool:
        """One jump in a count is only a child that has finished."""
        samples = itertools.chain(self._samples, [now])
        return len({each.written[identity] for each in samples if identity in each.written}) > 2


def _has_newcomer(now: Sample, before: Sample) -> bool:
    return not (now.sizes.keys() <= before.sizes.keys() and now.written.keys() <= before.written.keys())


def _first_size(key: FileKey, samples: Sequence[Sample]) -> int:
    return next(each.sizes[key] for each in samples if key in each.sizes)


def _first_count(key: str, samples: Sequence[Sample]) -> int:
    return next(each.written[key] for each in samples if key in each.written)


def span(free: int, mark: Amount) -> float:
    """The fall that writers are judged by: an eighth of the mark or, near the end, as much as is left."""
    return min(mark.bytes / 8, max(free, MIB))


def is_near(space: Space, mark: Amount, rate: float) -> bool:
    return bool(mark.bytes) and space.free - mark.bytes < max(rate, 0) * _NEAR


def is_moments_from_full(free: int, rate: float) -> bool:
    return 0 < free < rate * _MOMENTS


def is_critical(free: int, mark: Amount, rate: float) -> bool:
    """Under a quarter of the mark; or under the mark, and too fast to wait for that."""
    return free < mark.bytes / 4 or free < min(mark.bytes, rate * _REACTION)


def time_to_next_look(free: int) -> float:
    """While the disk is moments from full."""
    return min(max(free / FASTEST_BYTES / 20, 0.002), 0.02)


def runaways(growth: Mapping[_Writer, int], loss: Loss, free: int) -> list[_Writer]:
    """The fewest whose growth is most of the loss, and more if the rest would fill the disk in moments.

    A bystander has under a tenth of the loss, and is small beside the largest.
    """
    least = min(loss.bytes / 10, max(growth.values(), default=0) / 4)
    ranked = sorted((each for each in growth if growth[each] >= least), key=growth.__getitem__, reverse=True)
    explained, rest = 0, sum(growth[each] for each in ranked)
    for count, each in enumerate(ranked, 1):
        explained, rest = explained + growth[each], rest - growth[each]
        if explained > loss.bytes / 2 and rest / loss.seconds * _MOMENTS <= free:
            return ranked[:count]
    return []


def is_hermes(argv: Sequence[str]) -> bool:
    """By how it was started. One that has loaded the plugin is also known by that."""
    words = [word for word in argv[:4] if word == "-m" or not word.startswith("-")]
    if len(words) > 2 and words[1] == "-m":
        return words[2].partition(".")[0] in _HERMES_MODULES
    is_python = bool(words) and words[0].rpartition("/")[2].startswith("python")
    program = "".join(words[is_python : is_python + 1])
    is_script = program.endswith(("hermes_cli/main.py", "gateway/run.py", "/run_agent.py"))
    return is_script or program.rpartition("/")[2].partition(" ")[0] in _HERMES_PROGRAMS
