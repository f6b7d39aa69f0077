"""What relief really gains on a file system.

On ext4 and in RAM, a file's blocks are free the moment it goes. Elsewhere they may be freed late (btrfs shows them at
its next commit, up to 30 s on) or never (a snapshot has them). There the file system is synced, and measured.
"""

from hermesd_tmp.linux import disk, mounts
from hermesd_tmp.rules.relief import is_fruitless, total
from hermesd_tmp.rules.space import Amount, Space

_PROMPT = mounts.IN_RAM | {"ext2", "ext3", "ext4"}


class Gain:
    def __init__(self, path: str) -> None:
        self.freed = Amount(0, 0)
        self._path, self._is_prompt = path, mounts.mount_at(path).type in _PROMPT
        self._expected = 0  # bytes that have been removed since the last measurement
        self._free_before: int | None = None

    def space(self) -> Space:
        """With what has been removed counted as free, until `confirm` knows better."""
        space = disk.space_at(self._path)
        return space._replace(free=(self._free_before or 0) + self._expected) if self._expected else space

    def prepare(self) -> None:
        """Before each act."""
        if not self._is_prompt and self._free_before is None:
            self._free_before = self._synced_free()

    def expect(self, amount: Amount) -> None:
        self.freed = total([self.freed, amount if self._is_prompt else Amount(0, amount.inodes)])
        self._expected += 0 if self._is_prompt else amount.bytes

    def confirm(self) -> bool:
        """False if what has been removed since the last call has gained next to nothing."""
        if not self._expected:
            return True
        expected, before, after = self._expected, self._free_before or 0, self._synced_free()
        self._expected, self._free_before = 0, after
        is_in_vain = is_fruitless(expected, after - before)
        if is_in_vain and (later := self._synced_free()) < after:  # a writer takes the room as it comes
            self._free_before, is_in_vain, after = later, False, before + expected
        self.freed = total([self.freed, Amount(min(max(after - before, 0), expected), 0)])
        return not is_in_vain

    def _synced_free(self) -> int:
        disk.sync_file_system(self._path)
        return disk.space_at(self._path).free
