"""What relief really gains on a disk.

On ext4 and in RAM, a file's blocks are free the moment it goes. Elsewhere they may be freed late (btrfs shows them at
its next commit, up to 30 s on) or never (a snapshot has them). There the file system is synced, and measured.
"""

import time
from collections.abc import Callable

from hermesd_tmp.cache.trash import total
from hermesd_tmp.linux import disk, mounts
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.linux.space import Amount, Space, balance_at, space_at
from hermesd_tmp.pressure.relief_rules import is_fruitless
from hermesd_tmp.quantities import MIB

_PROMPT = mounts.IN_RAM | {"ext2", "ext3", "ext4"}
_POLL = 0.01
_STANDSTILL, _LONGEST_WAIT = 0.2, 10.0  # for XFS, which took 0.4 s to free a file of 20,000 extents


class Gain:
    def __init__(self, path: str, made_since: Callable[[float], int] = lambda _: 0) -> None:
        """`made_since` gives the bytes of new files, which hide as much of a gain."""
        self.freed = Amount(0, 0)
        self._made_since, self._measured_at = made_since, 0.0
        kind = mounts.mount_at(path).type
        self._path, self._is_prompt, self._is_xfs = path, kind in _PROMPT, kind == "xfs"
        self._expected = 0  # bytes that have been removed since the last measurement
        self._before: int | None = None  # a balance, so that gain shows beyond a quota too
        free = balance_at(path)
        if free.unflushed > max(free.space.free / 10, MIB):  # it may take less in the end: lose nothing over that
            self._sync()

    def space(self) -> Space:
        """With what has been removed counted as free, until `confirm` knows better."""
        space = space_at(self._path)
        return space._replace(free=max((self._before or 0) + self._expected, 0)) if self._expected else space

    def overdrawn(self) -> int:
        """Bytes that have to go before any is free, as beyond a quota."""
        return balance_at(self._path).overdrawn

    def prepare(self) -> None:
        """Before each act."""
        if not self._is_prompt and self._before is None:
            if not self._is_xfs:  # there a write shows at once
                self._sync()
            self._measured_at, self._before = file_time(), self._balance()

    def expect(self, amount: Amount) -> None:
        self.freed = total([self.freed, amount if self._is_prompt else Amount(0, amount.inodes)])
        self._expected += 0 if self._is_prompt else amount.bytes

    def confirm(self) -> bool:
        """False if what has been removed since the last call has gained next to nothing."""
        expected, before = self._expected, self._before or 0
        if not expected:
            return True
        self._sync()
        after = self._balance_once_freed(before + expected) if self._is_xfs else self._balance()
        since, self._measured_at, self._expected, self._before = self._measured_at, file_time(), 0, after
        if is_fruitless(expected, after - before):
            before -= self._made_since(since)
        if is_in_vain := is_fruitless(expected, after - before):
            self._sync()
            if (later := self._balance()) < after:  # a writer takes free space as it comes
                self._before, is_in_vain, after = later, False, before + expected
        self.freed = total([self.freed, Amount(min(max(after - before, 0), expected), 0)])
        return not is_in_vain

    def _balance(self) -> int:
        return balance_at(self._path).bytes

    def _balance_once_freed(self, hoped_for: int) -> int:
        """XFS frees a deleted file in the background, and a sync does not wait for that."""
        best = balance = self._balance()
        start = risen_at = now = time.monotonic()
        while balance < hoped_for - MIB and now < min(risen_at + _STANDSTILL, start + _LONGEST_WAIT):
            time.sleep(_POLL)
            balance, now = self._balance(), time.monotonic()
            if balance > best:
                best, risen_at = balance, now
            elif balance < best - MIB:  # a writer is faster
                break
        return balance

    def _sync(self) -> None:
        disk.sync_disk(self._path)
