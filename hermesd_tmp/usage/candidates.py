"""What a home could give up: its trash, and the entries that nothing holds."""

import time
from collections.abc import Callable, Iterator

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Item
from hermesd_tmp.linux import extents, mounts
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.tree import open_if_there
from hermesd_tmp.prune.scan import Survey

_REUSE = 20  # a list is reused for this many times as long as it took to make


class Candidates:
    """Lists may be reused, since each entry is looked at again before it goes."""

    def __init__(self) -> None:
        self._idle: dict[tuple[Home, str | None], tuple[float, list[Item]]] = {}

    def forget(self) -> None:
        self._idle.clear()

    def idle(self, home: Home, survey: Survey, path: str | None) -> list[Item]:
        """On the disk of `path`; without one, anywhere, and by the sizes that `max_size` goes by."""
        start = time.monotonic()
        if start >= self._idle.get(key := (home, path), (0.0,))[0]:
            items = [item for item in unheld(survey, measure_sharing=bool(path)) if not item.is_unseen]
            self._idle[key] = start + _REUSE * (time.monotonic() - start), items
        return self._idle[key][1]


def unheld(survey: Survey, measure_sharing: bool, wanted: Callable[[str], bool] | None = None) -> Iterator[Item]:
    """What nothing holds. Unsaved work is left to the sweep, which puts it into the trash."""
    names_left = InodeMap()
    for entry in survey.entries(wanted=wanted):
        if not (survey.judge(entry).keep or survey.unsaved_work(entry)):
            yield survey.item_of(entry, names_left, measure_sharing)._replace(is_unseen=bool(survey.unseen_use(entry)))


def purgeable(home: Home, path: str | None) -> Iterator[Item]:
    """What the trash has on the disk of `path`, or anywhere, and need not keep."""
    here = mounts.mount_at(path) if path else None
    batches = {batch.path for batch in home.store.trash.batches(with_orphans=True) if not batch.mark}
    batches = {each for each in batches if here is None or mounts.mount_at(each).device == here.device}
    for item in home.store.trash.items():
        if item.batch not in batches:
            continue
        shared = 0
        if here and here.type in extents.CAN_SHARE:
            with open_if_there(item.batch) as fd:
                for member in names.possible_members(names.split(item.name)[1]):
                    shared += 0 if fd is None else extents.unfreeable(fd, member, home.runtime.heartbeat)
        yield item._replace(bytes=max(item.bytes - shared, 0), shared=shared)
