"""Finding the entries that a list begins with, without surveying all the others.

An lstat bounds an entry's rank: it is no older than its top, and files are no larger than they show. So the likeliest
few are surveyed, and then only those whose bound could still beat them.
"""

import array
import heapq
import itertools
import math
import os
import stat
from collections.abc import Callable, Iterator

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.linux import mounts
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Survey
from hermesd_tmp.prune.verdict import Verdict
from hermesd_tmp.text import escape

SORTS: dict[str, Callable[[Entry, Verdict], float]] = {  # what goes before the name
    "size": lambda entry, _: -entry.size.bytes,
    "age": lambda _, verdict: verdict.last_activity,
    "name": lambda *_: 0,
}
_UNKNOWN = -math.inf
_AT_A_STRETCH = 50


def shortlist(
    survey: Survey,
    opened: OpenFolder,
    entries: dict[str, int],
    sort: str,
    limit: int,
    run_urgent_work: Callable[[], None],
) -> dict[str, int]:
    """Those of a folder's entries that may be among the first `limit`."""
    if len(entries) <= limit:
        return entries
    if sort == "name" or not limit:
        return {stem: entries[stem] for stem in heapq.nsmallest(limit, entries, key=escape)}
    bounds = array.array("d", _bounds(survey, opened, entries, sort, run_urgent_work))
    known = ((bound, escape(stem), stem) for bound, stem in zip(bounds, entries, strict=True) if bound != _UNKNOWN)
    likely = {stem: entries[stem] for *_, stem in heapq.nsmallest(limit, known)}
    surveyed = itertools.chain.from_iterable(survey.batches(opened, likely))
    ranks = [(SORTS[sort](entry, survey.judge(entry)), escape(entry.stem)) for entry in surveyed]
    if len(ranks) < limit:
        return entries
    last = max(ranks)
    return {stem: entries[stem] for bound, stem in zip(bounds, entries, strict=True) if (bound, escape(stem)) <= last}


def _bounds(
    survey: Survey, opened: OpenFolder, entries: dict[str, int], sort: str, run_urgent_work: Callable[[], None]
) -> Iterator[float]:
    for count, (stem, mask) in enumerate(entries.items()):
        if not count % _AT_A_STRETCH:
            run_urgent_work()
        if not (tops := _tops(opened, names.members(stem, mask))):
            yield _UNKNOWN
        elif sort == "size":
            are_files = all(stat.S_ISREG(each.st_mode) for each in tops)
            yield -512 * sum(each.st_blocks for each in tops) if are_files else _UNKNOWN
        else:
            is_true = tops[0].st_mtime < survey.times.limit and opened.folder.prefix + stem not in survey.times.notes
            yield tops[0].st_mtime if is_true else _UNKNOWN


def _tops(opened: OpenFolder, members: list[str]) -> list[os.stat_result]:
    try:
        fd = opened.fd
        return [] if mounts.remote_among(fd, members) else [os.lstat(member, dir_fd=fd) for member in members]
    except OSError:  # the survey says why
        return []
