"""The one command that would free space now, and how much. It is always our own, which looks again before it acts.

A script may come back for a file that it has closed, and people type what they are told. So what a running job may have
made is not advised away before `min_idle`, as far as `_in_the_making` can tell. While a job is paused, what is under
an hour old is advised away only if it is that job's, or a leak. A command may be typed hours later, so it has a time.
"""

import collections
import contextlib
import fnmatch
import math
import os
import shlex
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cache.trash import Item, total
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import mounts, writers
from hermesd_tmp.linux.space import Amount
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.pressure.jobs import Jobs, Signs
from hermesd_tmp.pressure.pauses import ended_for
from hermesd_tmp.prune.scan import Scope, surveying
from hermesd_tmp.prune.verdict import Reason
from hermesd_tmp.quantities import HOUR, MIB, MINUTE, format_size
from hermesd_tmp.report.causes import Cause
from hermesd_tmp.report.naming import matcher
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.text import NAMED, counted, escape, is_plain, named, shell_word
from hermesd_tmp.usage.candidates import unheld
from hermesd_tmp.usage.leak_rules import SMALLEST_FAMILY, is_series, named_like, narrowest_glob, sized_like
from hermesd_tmp.usage.leaks import Leak
from hermesd_tmp.usage.offers import Offer

_AGES = {"24h": 24 * HOUR, "6h": 6 * HOUR, "1h": HOUR, "10min": 10 * MINUTE, "1min": MINUTE, "0": 0}
_MANY, _MOST_NAMED = 1000, 20
_GENTLE = 3  # the first so many of them cost less than ending a job


@dataclass(frozen=True, slots=True)
class Advice:
    command: str
    bytes: int
    inodes: int
    loses: str

    @property
    def promise(self) -> str:
        if not (self.bytes or self.inodes):
            return f"To end {self.loses}, and keep its files,"
        amounts = [format_size(self.bytes)] if self.bytes >= MIB else []
        if not amounts or self.inodes >= _MANY:
            amounts.append(counted(self.inodes, "inode"))
        return f"To free {' and '.join(amounts)}, at the cost of {self.loses},"

    def __str__(self) -> str:
        return f"{self.promise} run: {self.command}"


class Blame(NamedTuple):
    deleted: Sequence[OpenFile] = ()  # and still open
    since: float = math.inf  # an entry that was written after this may be the cause
    leak: Leak | None = None
    paused: Mapping[int, Paused] = {}  # by the pid that people know
    may_be_needed: Callable[[Item], bool] = lambda _: False


def cure(grew: Sequence[Cause], offers: Sequence[Offer]) -> Advice | None:
    """The offers for what grew, unless they are small beside it."""
    ids = {each for cause in grew for each in cause.offers or ()}
    if not (related := sorted((each for each in offers if each.id in ids), key=lambda each: -total(each.items).bytes)):
        return None
    advice, grown = _clean(related[:NAMED]), total(Amount(cause.bytes, cause.files) for cause in grew)
    return advice if advice.bytes >= grown.bytes / 4 or advice.inodes >= max(grown.inodes / 4, _MANY) else None


def _clean(offers: Sequence[Offer]) -> Advice:
    loses = " and ".join(f"{offer.loses} in {named(escape(offer.path))}" for offer in offers)
    command = " ".join(["hermesd-tmp clean", *(offer.id for offer in offers)])
    return Advice(command, *total(item for offer in offers for item in offer.items), loses)


def advise(
    home: Home | None, roots: Sequence[Root], blame: Blame, need: Amount, offers: Sequence[Offer] = ()
) -> Advice | None:
    """The first that meets the need, or else the one that frees most. What is to blame goes before anything else."""
    return _freeing(home, roots, blame, need, [_clean([offer]) for offer in offers]) or _of_the_worst(blame.paused)


def _of_the_worst(paused: Mapping[int, Paused]) -> Advice | None:
    """The others may only have been working at the floor, and go on once there is room."""
    if not paused:
        return None
    worst = max(paused, key=lambda pid: sum(writers.bytes_written(each, True) for each in paused[pid].pids()))
    return Advice(_stop([worst]), 0, 0, "the paused job" if len(paused) == 1 else "the job that has written most")


def _freeing(
    home: Home | None, roots: Sequence[Root], blame: Blame, need: Amount, offered: list[Advice]
) -> Advice | None:
    endings = list(_endings(blame))
    if home is None or home.live.current().problem:
        return _best([*endings, *offered], need)
    is_in_the_making = _in_the_making(home, roots, blame)
    blame = blame._replace(may_be_needed=is_in_the_making)
    # A survey of all that is there takes long, so what is to blame is looked at first.
    summary, is_alike = home.inventory.summary.within(roots), blame.leak and matcher(home, f"{blame.leak.prefix}*")
    suspects = {line.name for line in (*summary.largest, *summary.growing)}
    few = _unheld(home, roots, lambda name: name in suspects or bool(is_alike and is_alike(name)))
    own = [*endings, *_of_the_paused(home, blame)] if blame.paused else _of_the_cause(home, few, blame)
    first = [*_of_the_ended(home, few, blame), *own, *_of_the_leak(home, few, blame)]
    if (best := _best(first, need)) and _meets(best, need):
        return best
    spare = _unheld(home, roots, None)
    first += _of_the_series(home, spare, blame)
    if blame.paused:  # the cause is known, and what else is new may be a neighbour's result
        young = home.runtime.clock() - HOUR
        blame = blame._replace(may_be_needed=lambda item: item.since > young or is_in_the_making(item))
    prunes = list(_prunes(home, spare, blame))
    gentle = [*_of_the_cause(home, spare, blame), *prunes[:_GENTLE], *offered]
    harsh = filter(None, [*_of_the_largest(home, roots, spare, blame, need), *prunes[_GENTLE:]])
    tenth = Amount(need.bytes // 10, need.inodes // 10)  # for less, nobody should lose a new file
    return _best([*first, *gentle, *(each for each in harsh if _meets(each, tenth))], need)


def _best(options: Sequence[Advice | None], need: Amount) -> Advice | None:
    useful = [each for each in options if each and (each.bytes >= MIB or (need.inodes and each.inodes))]
    enough = (each for each in useful if _meets(each, need))
    return next(enough, None) or max(useful, key=lambda each: each.inodes if need.inodes else each.bytes, default=None)


def _meets(advice: Advice, need: Amount) -> bool:
    return advice.bytes >= need.bytes and advice.inodes >= need.inodes


def _in_the_making(home: Home, roots: Sequence[Root], blame: Blame) -> Callable[[Item], bool]:
    """Whether a job that is not paused may have made something.

    Write counts miss fallocate, links, moves and orphans. They only clear an old job, or a server would bar all advice.
    """
    hermeses: Sequence[str] = ()
    with contextlib.suppress(OSError):  # then Hermes may be taken for a job, which only makes the advice more careful
        hermeses = home.top.store.jobs.read().hermeses
    paused = {identity for job in blame.paused.values() for identity in job.members}
    found = Jobs().find(Signs.of(home.top, [home]), hermeses).values()
    running = [job for job in found if job.members and paused.isdisjoint(each.identity for each in job.members)]
    in_ram = any(mounts.mount_at(root.path).type in mounts.IN_RAM for root in roots)
    cutoff = home.runtime.clock() - home.settings.min_idle
    young, jobs = home.runtime.clock() - HOUR, []
    for job in running:
        first = job.members[0].process
        started = job.started if first.pid == first.session else job.started - MINUTE  # its leader has left
        jobs.append((max(started, cutoff), math.inf if job.started > young else job.written(in_ram)))
    return lambda item: any(since <= item.since and written >= item.bytes / 2 for since, written in jobs)


def _unheld(home: Home, roots: Sequence[Root], wanted: Callable[[str], bool] | None) -> list[Item]:
    """In every cache, as `rm` and `prune` act on all. What lies outside these roots frees nothing on their disk."""
    found, scope = list[Item](), Scope(max_age=0, patience=1, heeds_pauses=False)
    with contextlib.suppress(OSError, Error), surveying(home, scope) as survey:  # another process is at work
        found.extend(unheld(survey, measure_sharing=True, wanted=wanted))
    return [
        item if home.caches.root_of(item.name) in roots else item._replace(bytes=0, inodes=0, shared=item.bytes)
        for item in found
    ]


def _taking(items: Sequence[Item], command: str, loses: str, blame: Blame) -> Advice | None:
    """No job may go on without files that may be its own. A paused one is ended first; a running one bars it."""
    if any(map(blame.may_be_needed, items)):
        return None
    newest = max((item.since for item in items), default=-math.inf)
    jobs = [pid for pid, job in blame.paused.items() if job.made[0] <= newest]
    advice = Advice(f"{command} --before {_end_of(items, blame)}", *total(items), loses)
    return _after_ending(jobs, advice) if jobs else advice


def _end_of(items: Sequence[Item], blame: Blame) -> int:
    """The time by which they had been written, and so had what the paused jobs have open."""
    return math.ceil(max([0, *(item.since for item in items), *(job.since for job in blame.paused.values())]))


def _after_ending(jobs: Collection[int], advice: Advice) -> Advice:
    loses = f"the paused {'jobs' if len(jobs) > 1 else 'job'} and {advice.loses}"
    return replace(advice, command=f"{_stop(jobs)}; {advice.command}", loses=loses)


def _stop(pids: Iterable[int]) -> str:
    return " ".join(["hermesd-tmp stop", *map(str, sorted(pids))])


def _rm(home: Home, items: Sequence[Item], blame: Blame, loses: str = "", words: str = "") -> Advice | None:
    words = words or " ".join(shell_word(escape(item.name)) for item in items)
    loses = loses or named(escape(items[0].name))
    if any(item.is_unseen for item in items):
        loses += ", which a process that cannot be read may be using"
    return _taking(items, f"{home.command('rm')} {words}", loses, blame)


def _of_the_paused(home: Home, blame: Blame) -> Iterator[Advice]:
    """The entry that they are writing in. In a directory, any of the others may have files too."""
    by_entry = collections.defaultdict[str, list[int]](list)
    members = {pid for job in blame.paused.values() for pid in job.pids()}
    for pid, job in blame.paused.items():
        for name in home.caches.entries_at(job.path)[:1]:
            by_entry[name].append(pid)
    for name, pids in by_entry.items():
        if (record := home.inventory.records.get(name)) and _holds_on(home, name, members) == set():
            command = f"{home.command('rm')} {shell_word(escape(name))} --before {_end_of((), blame)}"
            advice = Advice(command, record.all_bytes, record.inodes, named(escape(name)))
            if not os.path.isdir(home.caches.path_of(name)):
                yield _after_ending(pids, advice)
            elif not blame.may_be_needed(Item(name, home.runtime.clock(), record.all_bytes, record.inodes)):
                yield _after_ending(blame.paused, replace(advice, loses=f"all that is in {advice.loses}"))


def _of_the_ended(home: Home, spare: list[Item], blame: Blame) -> Iterator[Advice | None]:
    """The file of an earlier runaway is less to lose than a job that is paused for want of its space."""
    ended = ended_for(home, home.top.store.ledger.pauses())
    for item in spare:
        if item.since <= ended.get(item.name, 0) and os.path.isfile(home.caches.path_of(item.name)):
            yield _rm(home, [item], blame)


def _of_the_cause(home: Home, spare: list[Item], blame: Blame) -> Iterator[Advice | None]:
    if recent := [item for item in spare if item.since >= blame.since]:
        yield _rm(home, [max(recent, key=lambda item: (item.bytes, item.inodes))], blame)


def _of_the_leak(home: Home, spare: list[Item], blame: Blame) -> Iterator[Advice | None]:
    if (leak := blame.leak) is None:
        return
    began, members = min((job.made[0] for job in blame.paused.values()), default=0), set(leak.oldest_first)
    alike = [
        item
        for item in spare
        if fnmatch.fnmatchcase(item.name, f"{leak.prefix}*") and item.since >= began
        if leak.is_sized_alike(item)
    ]
    newest = max((item.since for item in alike if item.name in members), default=math.inf)  # more have come since
    own = [item for item in alike if item.name in members or item.since >= newest]
    yield from _of_many(home, spare, own, leak.prefix, "leak", blame)


def _of_the_series(home: Home, spare: list[Item], blame: Blame) -> Iterator[Advice | None]:
    """The entries that a paused job has made side by side, by the start that its last few names share."""
    for job in blame.paused.values():
        began, stopped = job.made
        made = sorted((item for item in spare if began <= item.since <= stopped), key=lambda item: item.since)
        last = [item.name for item in made[-SMALLEST_FAMILY:]]
        prefix = os.path.commonprefix(last).rstrip(string.digits)  # noqa: RUF071
        start = os.path.realpath(home.caches.path_of(prefix))
        is_there = job.path == os.path.dirname(start) or job.path.startswith(start)
        if is_there and len(last) == SMALLEST_FAMILY and len(os.path.basename(prefix)) > 1:
            is_named_alike = named_like(last)
            own = [item for item in made if item.name.startswith(prefix) and is_named_alike(item.name)]
            if not is_series([item.name for item in own]):  # others make random names of this shape too
                is_sized_alike = sized_like(made[-SMALLEST_FAMILY:], of_inodes=False)
                own = list(filter(is_sized_alike, own))
            yield from _of_many(home, spare, own, prefix, "series", blame)


def _of_many(
    home: Home, spare: list[Item], own: list[Item], prefix: str, what: str, blame: Blame
) -> Iterator[Advice | None]:
    """By a glob, or by their names if that would take other data too.

    Such a glob comes last, as it is still less to lose than all that is new. With a job paused, it does not come.
    """
    if not own:
        return
    own, pattern = sorted(own, key=lambda item: item.since), narrowest_glob(prefix, [item.name for item in own])
    match = matcher(home, pattern) if pattern and is_plain(pattern) else None
    after, before = int(own[0].since), _end_of(own, blame)
    matching = [item for item in spare if match and after <= item.since <= before and match(item.name)]
    others = sum(1 for item in set(matching).difference(own) if item.bytes or item.shared)
    for count in range(1, min(len(own), _MOST_NAMED) + 1) if others or not matching else ():
        yield _rm(home, own[:count], blame, f"the {counted(count, 'oldest entry')} of the {what}")
    if matching and not (others and blame.paused):
        also = f", {others:,} of them no part of the {what}" if others else ""
        loses = f"the {counted(len(matching), 'entry')} of that name and time{also}"
        yield _rm(home, matching, blame, loses, f"{shlex.quote(pattern)} --after {after}")


def _of_the_largest(
    home: Home, roots: Sequence[Root], spare: list[Item], blame: Blame, need: Amount
) -> Iterator[Advice | None]:
    """One entry is less to lose than all that are new. A pinned one is named only if it outweighs all the others."""
    for line in home.inventory.summary.within(roots).largest[:1]:
        if line.bytes > total(spare).bytes and _is_only_pinned(home, line.name):
            word, loses = shell_word(escape(line.name)), f"{named(escape(line.name))}, which is pinned"
            yield Advice(f"{home.command('unpin')} {word}; {home.command('rm')} {word}", line.bytes, 1, loses)
    if items := [item for item in spare if not blame.may_be_needed(item)]:
        yield _rm(home, [max(items, key=lambda item: item.inodes if need.inodes else item.bytes)], blame)


def _is_only_pinned(home: Home, name: str) -> bool:
    """Else the pin would go, and the entry stay or move to the trash."""
    try:
        return bool(home.store.pins.get(name)) and _holds_on(home, name) == {Reason.PINNED}
    except OSError:
        return False


def _holds_on(home: Home, name: str, ended: Collection[int] = ()) -> set[Reason] | None:
    """Once these processes have ended. None if it cannot be told, or if it would only move to the trash."""
    try:
        with surveying(home, Scope(thorough=True, patience=1, heeds_pauses=False)) as survey:
            if (entry := survey.entry(name)) is None or survey.unsaved_work(entry):
                return None
            return {reason for reason, hold in entry.facts.holds.items() if hold.pid not in ended}
    except (OSError, Error):
        return None


def _prunes(home: Home, spare: list[Item], blame: Blame) -> Iterator[Advice | None]:
    now = home.runtime.clock()
    for age, seconds in _AGES.items():
        items = [item for item in spare if now - item.since >= seconds and not item.is_unseen]
        which = f"has been idle for {age}" if seconds else "is not in use, however new"
        loses = f"all that {which} ({counted(len(items), 'entry')}, for good)"
        yield _taking(items, f"{home.command('prune')} --older-than {age}", loses, blame)


def _endings(blame: Blame) -> Iterator[Advice]:
    """Ending a job frees the deleted files that only paused jobs have open."""
    for file in {file.key: file for file in blame.deleted}.values():
        pids = {each.pid for each in blame.deleted if each.key == file.key}
        jobs = {pid: job.pids() for pid, job in blame.paused.items() if pids.intersection(job.pids())}
        if not pids.difference(*jobs.values()):
            yield Advice(_stop(jobs), file.bytes, 1, "the paused job, which holds a deleted file")
