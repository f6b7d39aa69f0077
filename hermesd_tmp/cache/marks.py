"""The two lines on a disk, the mark and the floor, and where its free space stands to them."""

from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.quantities import MIB
from hermesd_tmp.settings.values import MinFree

INODE_SHARE = 0.02
FLOOR, FLOOR_SHARE = 64 * MIB, 0.01
RECOVERY = 1.25  # times the mark: clear of it


def marks(space: Space, min_free: MinFree) -> Amount:
    return Amount(min_free.mark(space.total), int(space.total_inodes * INODE_SHARE) if min_free.share else 0)


def is_short(space: Space, mark: Amount) -> bool:
    return space.free < mark.bytes or space.free_inodes < mark.inodes


def floors(space: Space, mark: Amount) -> Amount:
    """Never above the mark, so `min_free: off` leaves none."""
    share = min(FLOOR_SHARE, FLOOR / max(space.total, 1))
    return Amount(
        min(int(space.total * FLOOR_SHARE), FLOOR, mark.bytes), min(int(space.total_inodes * share), mark.inodes)
    )


def is_worse(space: Space, before: Space, mark: Amount) -> bool:
    """By enough to look again. A disk that is always low loses a little all the time."""
    lost, inodes_lost = before.free - space.free, before.free_inodes - space.free_inodes
    return lost > min(mark.bytes / 64, space.free / 16) or inodes_lost > min(mark.inodes / 64, space.free_inodes / 16)


def is_news(before: Space, space: Space, mark: Amount) -> bool:
    """Whether free space has crossed the mark, or has changed by a good part of the mark or of what is left."""
    is_moved = abs(before.free - space.free) > max(mark.bytes, space.free) / 64
    is_low = is_short(space, mark)
    return is_moved or is_low != is_short(before, mark) or (is_low and is_worse(space, before, mark))


def worse_of(one: Space, other: Space, mark: Amount) -> Space:
    """By inodes if only those are short."""
    by_inodes = min(one.free, other.free) >= mark.bytes and min(one.free_inodes, other.free_inodes) < mark.inodes
    return min(one, other, key=lambda space: space.free_inodes if by_inodes else space.free)


def target(space: Space, mark: Amount) -> Amount:
    """What relief aims to have free: twice the mark, of whatever is below its mark."""
    size = 2 * mark.bytes if space.free < mark.bytes else 0
    return Amount(size, 2 * mark.inodes if space.free_inodes < mark.inodes else 0)


def shortfall(space: Space, wanted: Amount) -> Amount:
    return Amount(max(wanted.bytes - space.free, 0), max(wanted.inodes - space.free_inodes, 0))
