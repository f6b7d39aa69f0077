"""Freeing space, over all the homes on one disk: the least loss first, measuring again before each act."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.marks import floors, is_short, marks, shortfall, target
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cache.trash import Item, total
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.space import Amount
from hermesd_tmp.pressure import relief_rules as rules
from hermesd_tmp.pressure.gain import Gain
from hermesd_tmp.pressure.logs import live_logs
from hermesd_tmp.pressure.relief_rules import Outcome, Step
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.cleanup import Cleanup, cleaning
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.quantities import MINUTE, format_size
from hermesd_tmp.text import NAMED, counted, escape, some_of
from hermesd_tmp.usage import leak_rules, leaks
from hermesd_tmp.usage.candidates import Candidates, purgeable
from hermesd_tmp.usage.fall import Fall
from hermesd_tmp.usage.written import bytes_made

_SMALL_PER_SYNC = 100
_GIVEN_UP_FOR = 60 * MINUTE  # a step that has gained nothing
_FLOORS = 4  # free space that evicting a leak aims for
_AT_MARK = (Step.PURGE, Step.EXPIRE, Step.EVICT)


class AtFloor(NamedTuple):
    spared_since: float  # no member of a leak goes that is younger


@dataclass(slots=True)
class _Share:
    """What one home has to give up."""

    run: Cleanup
    roots: Sequence[Root]
    mark: Amount
    target: Amount
    taken: dict[Step, list[Item]] = field(default_factory=lambda: {step: [] for step in Step})

    def count(self, step: Step, item: Item, gain: Gain) -> None:
        if self.run.result.dry_run:
            self.target = Amount(self.target.bytes - item.bytes, self.target.inodes - item.inodes)
        else:
            self.taken[step].append(item)
            gain.expect(Amount(item.bytes, item.inodes))


_Offer = tuple[_Share, Item]


class Relief:
    def __init__(self) -> None:
        self._candidates = Candidates()
        self._given_up: dict[Step, tuple[float, int]] = {}  # until when, and the bytes left in place

    def for_pressure(self, disk: Disk, fall: Fall | None = None, floor: AtFloor | None = None) -> Outcome:
        """Free space in those homes whose own mark is crossed."""
        disk = disk.answering()
        gain, shares, shared = Gain(disk.path, partial(_made_since, disk.roots)), [], 0
        space = gain.space()
        with contextlib.ExitStack() as stack:
            for home, roots in disk.roots.items():
                if is_short(space, mark := marks(space, home.settings.min_free)):
                    door, wanted = cleaning(home, Actor.PRESSURE, _scope(home, roots)), target(space, mark)
                    with contextlib.suppress(Error, OSError):  # it says so itself, and must not hold up the others
                        shares.append(_Share(stack.enter_context(door), roots, mark, wanted))
            for step in _AT_MARK:
                if step is not Step.EVICT or floor or not _may_be_a_log(disk, fall):
                    shared += self._take_step(step, shares, gain, disk.path)
            if floor:
                for share in shares:
                    self._evict_leak(share, gain, fall, floor)
        for share in shares:
            _report_purged(share.run.home, share.taken[Step.PURGE], Actor.PRESSURE)
        evicted = [item.name for share in shares for step in (Step.EVICT, Step.LEAK) for item in share.taken[step]]
        was_leak = any(share.taken[Step.LEAK] for share in shares)
        return Outcome(gain.freed, shared, was_leak, len(evicted), first_evicted=tuple(evicted[:NAMED]))

    def for_budget(self, home: Home, over: int) -> int:
        """Free this much of the cache and its trash. Returns how much of it could not be."""
        purged = []
        with cleaning(home, Actor.BUDGET, _scope(home, None)) as run:
            for step in _AT_MARK:
                items = self._on_offer(step, run, None) if over > 0 else []
                for item in sorted(items, key=lambda item: item.since):
                    if rules.helps(step, item, Amount(over, 0)) and self._carry_out(step, run, item):
                        over -= item.bytes
                        if step is Step.PURGE and not run.result.dry_run:
                            purged.append(item)
        _report_purged(home, purged, Actor.BUDGET)
        return max(over, 0)

    def _on_offer(self, step: Step, run: Cleanup, path: str | None) -> list[Item]:
        if step is Step.PURGE:
            return list(purgeable(run.home, path))
        cutoff = run.survey.now - run.survey.settings.max_age
        idle = self._candidates.idle(run.home, run.survey, path)
        return [item for item in idle if (item.since <= cutoff) == (step is Step.EXPIRE)]

    def _take_step(self, step: Step, shares: list[_Share], gain: Gain, path: str) -> int:
        """Returns the bytes that stay because deleting them would free nothing."""

        def need(share: _Share) -> Amount:
            return shortfall(gain.space(), share.target)

        until, left = self._given_up.get(step, (0.0, 0))
        if time.monotonic() < until:
            return left
        needy = [share for share in shares if any(need(share))]
        offers = [(each, item) for each in needy for item in self._on_offer(step, each.run, path)]
        offers.sort(key=lambda offer: offer[1].since)
        shared = sum(item.shared for _, item in offers if rules.is_shared(item))
        if step is Step.EVICT and not _is_worth_it(offers, gain, need):
            return shared
        for index, (share, item) in enumerate(offers):
            if not rules.helps(step, item, need(share)):
                continue
            gain.prepare()
            if self._carry_out(step, share.run, item):
                share.count(step, item, gain)
            # A sync for each of ten thousand small things would take minutes, so those share one.
            if (step is Step.EVICT or not any(need(share))) and not gain.confirm():
                left = shared + sum(item.bytes for _, item in offers[index + 1 :])
                self._given_up[step] = time.monotonic() + _GIVEN_UP_FOR, left
                return left
        gain.confirm()
        return shared

    def _evict_leak(self, share: _Share, gain: Gain, fall: Fall | None, floor: AtFloor) -> None:
        home, space = share.run.home, gain.space()
        wanted = Amount(*(_FLOORS * each for each in floors(space, share.mark)))
        if share.run.survey.settings.leaks != "evict" or not is_short(space, wanted):
            return
        if time.monotonic() < max(self._given_up.get(step, (0.0,))[0] for step in (Step.EVICT, Step.LEAK)):
            return
        if not (leak := leaks.find(home, share.roots, fall)) or leak_rules.is_series(leak.oldest_first):
            return
        share.target = wanted
        scope = dataclasses.replace(_scope(home, share.roots), max_age=leak_rules.MIN_IDLE)
        with cleaning(home, Actor.LEAK, scope) as run:
            for name in leak.oldest_first[: -leak_rules.SPARED]:
                home.runtime.heartbeat()
                if not any(need := shortfall(gain.space(), share.target)):
                    break
                member, entry = leaks.member_of(home, name), run.survey.entry(name)
                if not (member and entry and leak.is_sized_alike(member)) or member.changed >= floor.spared_since:
                    continue
                if entry.facts.used or leak_rules.was_used(member) or run.survey.judge(entry).keep:
                    continue
                item = run.survey.item_of(entry, InodeMap())
                gain.prepare()
                if rules.helps(Step.LEAK, item, need) and run.remove([entry]):
                    share.count(Step.LEAK, item, gain)
                is_due = item.bytes >= rules.SMALLEST_EVICTION or not len(share.taken[Step.LEAK]) % _SMALL_PER_SYNC
                if is_due and not gain.confirm():
                    self._given_up[Step.LEAK] = time.monotonic() + _GIVEN_UP_FOR, 0
                    break
        gain.confirm()

    def _carry_out(self, step: Step, run: Cleanup, item: Item) -> bool:
        run.home.runtime.heartbeat()
        if step is Step.PURGE:
            return run.purge_item(item)
        self._candidates.forget()
        entry = run.survey.entry(item.name)
        return bool(entry and run.survey.judge(entry).last_activity <= item.since and run.remove([entry]))


def _may_be_a_log(disk: Disk, fall: Fall | None) -> bool:
    """Then idle entries wait for the floor, where a trim comes before them."""
    return bool(fall and not fall.of_inodes and sum(log.allocated for log in live_logs(disk)) >= fall.lost / 2)


def _scope(home: Home, roots: Sequence[Root] | None) -> Scope:
    managed = [root for root in home.caches.managed() if roots is None or root in roots]
    return Scope(max_age=min(home.settings.min_idle, home.settings.max_age), roots=managed)


def _made_since(homes: Mapping[Home, Sequence[Root]], since: float) -> int:
    return sum(bytes_made(root.real_path, since, home.recent_paths()) for home in homes for root in homes[home])


def _is_worth_it(offers: list[_Offer], gain: Gain, need: Callable[[_Share], Amount]) -> bool:
    if not offers:
        return False
    share = max((share for share, _ in offers), key=lambda share: share.mark)
    wanted, space = need(share), gain.space()
    on_offer = total(item for _, item in offers if rules.helps(Step.EVICT, item, wanted))

    def is_cause() -> bool:
        homes = {share.run.home: share.roots for share, _ in offers}
        for home in homes:
            home.inventory.rescan(measure=True)
        summaries = [home.inventory.summary.within(roots) for home, roots in homes.items()]
        held = total(Amount(each.total.bytes, each.total.inodes) for each in summaries)
        calm = [each for summary in summaries for each in summary.calm.values()]
        then = (sum(each.cache for each in calm), min(each.free for each in calm)) if calm else None
        return rules.has_filled_the_disk(held, space, wanted, then)

    if not rules.is_enough_to_matter(on_offer, wanted, share.mark):
        return False
    usable = on_offer._replace(bytes=on_offer.bytes - gain.overdrawn())
    return rules.restores_the_mark(usable, space, share.mark) or is_cause()


def _report_purged(home: Home, purged: list[Item], actor: Actor) -> None:
    if purged:
        size = total(purged).bytes
        message = f"Deleted {counted(len(purged), 'entry')} ({format_size(size)}) from the trash early, to make room"
        message += f". Gone for good: {some_of([escape(item.name) for item in purged[:NAMED]], len(purged))}"
        home.emit(Topic.TRASH_PURGED, message, reason=actor, bytes=size)
