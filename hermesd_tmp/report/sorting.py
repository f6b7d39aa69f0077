"""Sorting many rows without holding up other threads, and in little memory.

Nothing else runs during a sort, so each is short. The rows then wait packed: as objects they would take four times the
space, and Python could not give that back.
"""

import heapq
import itertools
import marshal
from collections.abc import Iterator
from typing import Any

Cells = tuple[Any, ...]  # of numbers, strings and None
_RUN, _BLOCK = 4000, 50


def in_order(rows: Iterator[Cells], limit: int | None) -> Iterator[Cells]:
    """All the rows are read before this returns."""
    if limit is not None and limit < _RUN:
        return iter(heapq.nsmallest(limit + 1, rows)[:limit])
    runs = []
    while run := sorted(itertools.islice(rows, _RUN)):
        runs.append([marshal.dumps(run[start : start + _BLOCK]) for start in range(0, len(run), _BLOCK)])
    merged = heapq.merge(*(itertools.chain.from_iterable(map(marshal.loads, blocks)) for blocks in runs))
    return itertools.islice(merged, limit)
