"""Making room, over all the homes on one file system: the least loss first, measuring again before each act."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cleanup.gain import Gain
from hermesd_tmp.cleanup.offers import Offers
from hermesd_tmp.cleanup.run import Actor, Cleanup, cleaning
from hermesd_tmp.cleanup.trimming import Trimmer
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.rules import leaks as leak_rules
from hermesd_tmp.rules import relief as rules
from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.relief import Item, Outcome, Step
from hermesd_tmp.rules.space import Amount, is_nearly_gone, is_short, marks, shortfall, target
from hermesd_tmp.rules.text import counted
from hermesd_tmp.rules.units import MINUTE, format_size
from hermesd_tmp.survey import leaks
from hermesd_tmp.survey.growth import bytes_made
from hermesd_tmp.survey.paused_work import idled_by_a_pause
from hermesd_tmp.survey.scan import Scope

_SMALL_PER_SYNC = 100
_GIVEN_UP_FOR = 60 * MINUTE  # a step that has gained nothing


@dataclass(slots=True)
class _Giver:
    """A home that has to give something up."""

    run: Cleanup
    roots: Sequence[Root]
    mark: Amount
    target: Amount
    taken: dict[Step, list[Item]] = field(default_factory=lambda: {step: [] for step in Step})


_Offer = tuple[_Giver, Item]


class Relief:
    def __init__(self) -> None:
        self._offers = Offers()
        self._given_up: dict[tuple[str, Step], tuple[float, int]] = {}  # until when, and the bytes left in place
        self.trimmer = Trimmer()
        self.has_seen_leak = False  # in the last round; more of it may go as it ages

    def for_pressure(self, path: str, homes: Mapping[Home, Sequence[Root]], fall: Fall | None = None) -> Outcome:
        """Free space on the file system of `path`, in those homes whose own mark is crossed."""
        gain, givers, shared = Gain(path, partial(_made_since, homes)), [], 0
        space = gain.space()
        self._offers.begin_round()
        self.trimmer.has_trimmed = self.has_seen_leak = False
        with contextlib.ExitStack() as stack:
            for home, roots in homes.items():
                if is_short(space, mark := marks(space, home.settings.min_free)):
                    with contextlib.suppress(Error, OSError):  # it says so itself, and must not hold up the others
                        run = stack.enter_context(cleaning(home, Actor.PRESSURE, _scope(home, roots)))
                        givers.append(_Giver(run, roots, mark, target(space, mark)))
            for step in Step:
                if step is not Step.LEAK:
                    shared += self._take_step(step, givers, gain, path)
            for giver in givers:
                self._evict_leak(giver, gain, path, fall)
        _report_purged(givers, Actor.PRESSURE)
        taken = {step: [item for giver in givers for item in giver.taken[step]] for step in Step}
        evicted = sum(len(taken[step]) for step in (*rules.COSTLY, Step.LEAK))
        trimmed = frozenset(item.file for item in taken[Step.TRIM])
        return Outcome(gain.freed, shared, bool(trimmed or taken[Step.LEAK]), evicted, trimmed)

    def for_budget(self, home: Home, over: int) -> int:
        """Free this much of the cache and its trash. Returns how much of it could not be."""
        with cleaning(home, Actor.BUDGET, _scope(home, None)) as run:
            giver = _Giver(run, (), Amount(0, 0), Amount(0, 0))
            for step in Step:
                for _, item in _ranked(step, [giver] if over > 0 else [], self._offers, None):
                    if rules.helps(step, item, Amount(over, 0)) and self._carry_out(step, giver, item):
                        over -= item.bytes
            _report_purged([giver], Actor.BUDGET)
        return max(over, 0)

    def _take_step(self, step: Step, givers: list[_Giver], gain: Gain, path: str) -> int:
        """Returns the bytes that stay because deleting them would free nothing."""

        def need(giver: _Giver) -> Amount:
            if step in rules.COSTLY and self.trimmer.has_trimmed:
                self._take_step(Step.TRIM, givers, gain, path)  # the log has grown again
                return shortfall(gain.space(), giver.mark)  # with the cause in hand, the mark is enough
            return shortfall(gain.space(), giver.target)

        if step is Step.TRIM:
            givers = [giver for giver in givers if is_nearly_gone(gain.space(), giver.mark)]
        until, left = self._given_up.get((path, step), (0.0, 0))
        if time.monotonic() < until:
            return left
        offers = _ranked(step, [giver for giver in givers if any(need(giver))], self._offers, path)
        shared = sum(item.shared for _, item in offers if rules.is_shared(item))
        if step in rules.COSTLY and not _is_worth_it(step, offers, gain, need):
            return shared
        if step in rules.COSTLY:
            self._trim_every_log(givers, gain, path)
        for index, (giver, item) in enumerate(offers):
            if not rules.helps(step, item, need(giver)):
                continue
            gain.prepare()
            if self._carry_out(step, giver, item):
                gain.expect(Amount(item.bytes, item.inodes))
            # A sync for each of ten thousand small things would take minutes, so those share one.
            if (step in rules.COSTLY or not any(need(giver))) and not gain.confirm() and step is not Step.TRIM:
                left = shared + sum(item.bytes for _, item in offers[index + 1 :])
                self._given_up[path, step] = time.monotonic() + _GIVEN_UP_FOR, left
                return left
        gain.confirm()
        return shared

    def _trim_every_log(self, givers: list[_Giver], gain: Gain, path: str) -> None:
        """Before anything of value goes: a log that has not been found yet may be the whole cause."""
        for giver in givers:
            self._offers.logs_of(giver.run.home, path).seek(to_the_end=True)
        self._take_step(Step.TRIM, givers, gain, path)

    def _evict_leak(self, giver: _Giver, gain: Gain, path: str, fall: Fall | None) -> None:
        home = giver.run.home
        if giver.run.survey.settings.leaks != "evict" or not is_nearly_gone(gain.space(), giver.mark):
            return
        if time.monotonic() < max(self._given_up.get((path, step), (0.0,))[0] for step in (Step.EVICT, Step.LEAK)):
            return
        if not (leak := leaks.find(home, giver.roots, fall)) or leak_rules.is_series(leak.oldest_first):
            return
        self.has_seen_leak = True
        self._trim_every_log([giver], gain, path)
        scope = dataclasses.replace(_scope(home, giver.roots), max_age=leak_rules.MIN_IDLE)
        is_wanted = idled_by_a_pause(home, leak_rules.MIN_IDLE)
        with cleaning(home, Actor.LEAK, scope) as run:
            for name in leak.oldest_first[: -leak_rules.SPARED] if is_short(gain.space(), giver.mark) else ():
                home.runtime.heartbeat()
                if not any(need := shortfall(gain.space(), giver.target)):
                    break
                member, entry = leaks.member_of(home, name), run.survey.entry(name)
                if (
                    not member
                    or not entry
                    or entry.facts.used
                    or not leak.is_sized_alike(member)
                    or leak_rules.was_used(member)
                    or is_wanted(member.changed)
                    or run.survey.judge(entry).keep
                ):
                    continue
                shared = run.survey.unfreeable(entry)
                item = Item(name, 0, max(entry.size.freed(InodeMap()) - shared, 0), entry.size.inodes, shared=shared)
                gain.prepare()
                if rules.helps(Step.LEAK, item, need) and run.remove([entry]):
                    giver.taken[Step.LEAK].append(item)
                    gain.expect(Amount(item.bytes, item.inodes))
                is_due = item.bytes >= rules.SMALLEST_EVICTION or not len(giver.taken[Step.LEAK]) % _SMALL_PER_SYNC
                if is_due and not gain.confirm():
                    self._given_up[path, Step.LEAK] = time.monotonic() + _GIVEN_UP_FOR, 0
                    break
        gain.confirm()

    def _carry_out(self, step: Step, giver: _Giver, item: Item) -> bool:
        run = giver.run
        run.home.runtime.heartbeat()
        if step in (Step.PURGE, Step.PURGE_UNSAVED):
            is_done = run.purge_item(item)
        elif step is Step.TRIM:
            is_done = self.trimmer.trim(run, item)
        else:
            self._offers.forget()
            entry = run.survey.entry(item.name)
            is_done = bool(entry and run.survey.judge(entry).last_activity <= item.since and run.remove([entry]))
        giver.taken[step] += [item] * is_done
        return is_done


def _scope(home: Home, roots: Sequence[Root] | None) -> Scope:
    managed = [root for root in home.managed_roots() if roots is None or root in roots]
    return Scope(max_age=min(home.settings.min_idle, home.settings.max_age), roots=managed)


def _made_since(homes: Mapping[Home, Sequence[Root]], since: float) -> int:
    return sum(bytes_made(root.real_path, since, home.recent_paths()) for home in homes for root in homes[home])


def _ranked(step: Step, givers: list[_Giver], offers: Offers, path: str | None) -> list[_Offer]:
    found = [(giver, item) for giver in givers for item in offers.of(step, giver.run, path)]
    return sorted(found, key=lambda offer: rules.rank(step, offer[1]))


def _is_worth_it(step: Step, offers: list[_Offer], gain: Gain, need: Callable[[_Giver], Amount]) -> bool:
    if not offers:
        return False
    giver = max((giver for giver, _ in offers), key=lambda giver: giver.mark)
    wanted, space = need(giver), gain.space()
    on_offer = rules.total(item for _, item in offers if rules.helps(step, item, wanted))

    def is_cause() -> bool:
        homes = {giver.run.home: giver.roots for giver, _ in offers}
        for home in homes:
            home.inventory.rescan(measure=True)
        summaries = [home.inventory.summary.within(roots) for home, roots in homes.items()]
        held = rules.total(Amount(each.total.bytes, each.total.inodes) for each in summaries)
        calm = [each for summary in summaries for each in summary.calm.values()]
        then = (sum(each.cache for each in calm), min(each.free for each in calm)) if calm else None
        return rules.has_filled_the_disk(held, space, wanted, then)

    if not rules.is_enough_to_matter(on_offer, wanted, giver.mark):
        return False
    usable = on_offer._replace(bytes=on_offer.bytes - gain.overdrawn())
    return step is Step.PURGE_UNSAVED or rules.restores_the_mark(usable, space, giver.mark) or is_cause()


def _report_purged(givers: list[_Giver], actor: Actor) -> None:
    for giver in givers:
        if purged := giver.taken[Step.PURGE] + giver.taken[Step.PURGE_UNSAVED]:
            size = rules.total(purged).bytes
            what = f"{counted(len(purged), 'entry')} ({format_size(size)})"
            message = f"Deleted {what} from the trash early, to make room"
            giver.run.home.emit(Topic.TRASH_PURGED, message, reason=actor, bytes=size)
