"""Finding the entries that a list begins with, without surveying all the others.

An lstat bounds an entry's rank: it is no older than its top, and files are no larger than they show. So entries are
surveyed in the order of their bounds, until none that is left can beat those that were found.
"""

import bisect
import itertools
import math
import os
import stat
from collections.abc import Callable, Iterator

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.linux import mounts
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import BATCH, Survey
from hermesd_tmp.prune.verdict import Verdict
from hermesd_tmp.report.sorting import Cells, in_order
from hermesd_tmp.text import escape

SORTS: dict[str, Callable[[Entry, Verdict], float]] = {  # what goes before the name
    "size": lambda entry, _: -entry.size.bytes,
    "age": lambda _, verdict: verdict.last_activity,
    "name": lambda *_: 0,
}


def shortlist(
    survey: Survey,
    opened: OpenFolder,
    entries: dict[str, int],
    sort: str,
    limit: int,
    run_urgent_work: Callable[[], None],
) -> Iterator[Entry]:
    """Those of a folder's entries that may be among the first `limit`."""

    def bounds() -> Iterator[Cells]:
        for count, (stem, mask) in enumerate(entries.items()):
            if not count % BATCH:
                run_urgent_work()
            yield 0 if sort == "name" else _bound(survey, opened, stem, mask, sort), escape(stem), stem

    waiting = in_order(bounds(), limit + BATCH if sort == "name" else None)
    best: list[tuple[float, str]] = []
    while due := list(itertools.islice(waiting, min(limit, BATCH))):
        if len(best) == limit and best[-1] < due[0][:2]:
            break
        for batch in survey.batches(opened, {stem: entries[stem] for *_, stem in due}):
            for entry in batch:
                bisect.insort(best, (SORTS[sort](entry, survey.judge(entry)), escape(entry.stem)))
                del best[limit:]
                yield entry


def _bound(survey: Survey, opened: OpenFolder, stem: str, mask: int, sort: str) -> float:
    """Of a size or an age."""
    members = names.members(stem, mask)
    try:
        if mounts.remote_among(fd := opened.fd, members):
            return -math.inf
        tops = [os.lstat(member, dir_fd=fd) for member in members]
    except OSError:  # the survey says why
        return -math.inf
    if sort == "size":
        are_files = all(stat.S_ISREG(each.st_mode) for each in tops)
        return -512 * sum(each.st_blocks for each in tops) if are_files else -math.inf
    is_true = tops[0].st_mtime < survey.times.limit and opened.folder.prefix + stem not in survey.times.notes
    return tops[0].st_mtime if is_true else -math.inf
