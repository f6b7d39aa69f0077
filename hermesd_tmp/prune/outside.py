"""Entries outside the cache, which a person has named by a command or a rule. The name of one is its real path."""

import collections
import os
from collections.abc import Iterable, Iterator, Sequence

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Survey

_MOST_OPEN = 64
Portion = dict[str, list[str]]  # a directory, and some of its children


def in_portions(home: Home, paths: Iterable[str]) -> Iterator[tuple[Sequence[Root], Portion]]:
    """For one survey each. The paths are of one depth, since a use counts only for the first root that it lies in."""
    children = collections.defaultdict[str, list[str]](list)
    for directory, name in map(os.path.split, paths):
        children[directory].append(name)
    directories = list(children)
    for start in range(0, len(directories), _MOST_OPEN):
        portion = {directory: children[directory] for directory in directories[start : start + _MOST_OPEN]}
        yield [home.caches.root_of(f"{directory}/") for directory in portion], portion


def batches(survey: Survey, portion: Portion) -> Iterator[list[Entry]]:
    for opened in survey.folders.roots:
        yield from survey.batches(opened, names.group(portion[opened.path]))


def entries(survey: Survey, portion: Portion) -> Iterator[Entry]:
    return (entry for batch in batches(survey, portion) for entry in batch)
