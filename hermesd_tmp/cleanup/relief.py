"""Making room, over all the homes on one file system: the least loss first, measuring again before each act."""

import contextlib
import errno
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cleanup import logs
from hermesd_tmp.cleanup.run import Actor, Cleanup, cleaning
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, mounts
from hermesd_tmp.rules import relief as rules
from hermesd_tmp.rules.relief import Item, Step
from hermesd_tmp.rules.space import Amount, is_short, marks, shortfall, target
from hermesd_tmp.rules.text import counted, escape, shown
from hermesd_tmp.rules.units import MIB, MINUTE, format_size
from hermesd_tmp.state.ledger import Action
from hermesd_tmp.survey.scan import Scope

_REPORT_EVERY = 10 * MINUTE  # for one log, which may be trimmed ten times a second
_NOTHING = Amount(0, 0)


class _Giver(NamedTuple):
    """A home that has to give something up."""

    run: Cleanup
    mark: Amount  # zero for max_size: there the cache is the cause by definition
    need: Callable[[], Amount]
    taken: dict[Step, list[Item]]


class Relief:
    def __init__(self) -> None:
        self._idle: dict[Home, tuple[float, list[Item]]] = {}  # until when the list will do, and the list
        self._reported: dict[tuple[Home, str, bool], float] = {}

    def for_pressure(self, path: str, homes: Mapping[Home, Sequence[Root]]) -> Amount:
        """Free space on the file system of `path`, in those homes whose own mark is crossed. Returns what it freed."""
        space, givers = disk.space_at(path), []

        def need_for(wanted: Amount) -> Callable[[], Amount]:
            return lambda: shortfall(disk.space_at(path), wanted)

        with contextlib.ExitStack() as stack:
            for home, roots in homes.items():
                if is_short(space, mark := marks(space, home.settings.min_free)):
                    with contextlib.suppress(Error, OSError):  # it says so itself, and must not hold up the others
                        run = stack.enter_context(cleaning(home, Actor.PRESSURE, _scope(home, roots)))
                        givers.append(_Giver(run, mark, need_for(target(space, mark)), {step: [] for step in Step}))
            for step in Step:
                self._take(step, givers, path)
        return _settle(givers, Actor.PRESSURE)

    def for_budget(self, home: Home, over: int) -> int:
        """Free this much of the cache and its trash. Returns how much of it could not be."""
        taken: dict[Step, list[Item]] = {step: [] for step in Step}

        def need() -> Amount:
            return Amount(max(over - sum(item.bytes for items in taken.values() for item in items), 0), 0)

        with cleaning(home, Actor.BUDGET, _scope(home, None)) as run:
            givers = [_Giver(run, _NOTHING, need, taken)]
            for step in (Step.PURGE, Step.EXPIRE, Step.EVICT):
                self._take(step, givers, None)
        return max(over - _settle(givers, Actor.BUDGET).bytes, 0)

    def _take(self, step: Step, givers: list[_Giver], path: str | None) -> None:
        needy = [giver for giver in givers if any(giver.need())]
        offers = [(giver, item) for giver in needy for item in self._offers(step, giver.run, path)]
        if step is Step.EVICT:
            idle = [item for _, item in offers]
            worth = [rules.is_worth_evicting(idle, giver.need(), giver.mark) for giver in needy]
            offers = offers if any(worth) else []
        for giver, item in sorted(offers, key=lambda offer: rules.rank(step, offer[1])):
            giver.run.home.runtime.heartbeat()
            if rules.helps(step, item, giver.need()) and self._carry_out(step, giver.run, item):
                giver.taken[step].append(item)

    def _offers(self, step: Step, run: Cleanup, path: str | None) -> Iterator[Item]:
        home, survey = run.home, run.survey
        if step is Step.PURGE:
            items = home.trash.items()
            batches = {item.batch for item in items}
            here = {
                each for each in batches if not path or mounts.mount_at(each).device == mounts.mount_at(path).device
            }
            yield from (item for item in items if item.batch in here)
        elif step is Step.TRIM:
            yield from logs.trimmable(survey, home.inventory.open_jobs(), disk.space_at(path or "/").free < MIB)
        else:
            cutoff = survey.now - survey.settings.max_age
            yield from (item for item in self._idle_in(run) if (item.since <= cutoff) == (step is Step.EXPIRE))

    def _carry_out(self, step: Step, run: Cleanup, item: Item) -> bool:
        if step is Step.PURGE:
            return run.purge_item(item)
        if step is Step.TRIM:
            return self._trim(run, item)
        self._idle[run.home] = (0.0, [])
        entry = run.survey.entry(item.name)
        return bool(entry and run.survey.judge(entry).last_activity <= item.since and run.remove([entry]))

    def _idle_in(self, run: Cleanup) -> list[Item]:
        """What nothing holds. The list is reused for a while, since each entry is looked at again before it goes."""
        start, names_left = time.monotonic(), dict[int, int]()
        if start >= self._idle.get(run.home, (0.0,))[0]:
            items = [
                Item(entry.facts.name, verdict.last_activity, entry.size.freed(names_left), entry.size.inodes)
                for entry in run.survey.entries()
                if not (verdict := run.survey.judge(entry)).keep
            ]
            self._idle[run.home] = (start + 20 * (time.monotonic() - start), items)
        return self._idle[run.home][1]

    def _trim(self, run: Cleanup, item: Item) -> bool:
        name = shown(item.name)
        try:
            if not run.trim(item):
                return False
        except OSError as error:
            cause = "this file system cannot punch holes" if error.errno == errno.EOPNOTSUPP else error.strerror
            if self._is_news((run.home, item.name, False)):
                message = f"{name}.log is filling the disk and cannot be trimmed: {cause}; stop the job or quieten it"
                run.home.emit(Topic.LOG_UNTRIMMABLE, message, name=escape(item.name))
            return False
        if self._is_news((run.home, item.name, True)):
            message = (
                f"Freed {format_size(item.bytes)} from the middle of {name}.log, which is filling the disk; "
                f"its first MiB and last {format_size(run.survey.settings.log_tail)} are intact"
            )
            run.home.emit(Topic.LOG_TRIMMED, message, name=escape(item.name), bytes=item.bytes)
            run.record(item, Action.TRIMMED)
        return True

    def _is_news(self, key: tuple[Home, str, bool]) -> bool:
        now = time.monotonic()
        self._reported = {each: at for each, at in self._reported.items() if now - at < _REPORT_EVERY}
        return self._reported.setdefault(key, now) == now


def _scope(home: Home, roots: Sequence[Root] | None) -> Scope:
    managed = [root for root in home.managed_roots() if roots is None or root in roots]
    return Scope(max_age=min(home.settings.min_idle, home.settings.max_age), roots=managed)


def _settle(givers: list[_Giver], actor: Actor) -> Amount:
    for giver in givers:
        if purged := giver.taken[Step.PURGE]:
            size = rules.total(purged).bytes
            what = f"{counted(len(purged), 'entry')} ({format_size(size)})"
            message = f"Deleted {what} from the trash early, to make room"
            giver.run.home.emit(Topic.TRASH_PURGED, message, reason=actor, bytes=size)
    return rules.total(item for giver in givers for items in giver.taken.values() for item in items)
