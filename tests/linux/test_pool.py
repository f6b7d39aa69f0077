"""Work that the guard hands on."""

import threading

from support.world import until

from hermesd_tmp.linux.pool import KeyedPool


def test_a_request_that_comes_while_one_is_under_way_is_not_lost():
    """The first reclaim may have found the disk still over its floor, and no later fall need come."""
    pool, done, has_begun, may_end = KeyedPool("test", 2), [], threading.Event(), threading.Event()
    pool.submit_for("disk", lambda: (has_begun.set(), may_end.wait(), done.append("first")))
    has_begun.wait()
    for name in ("outdated", "last"):
        pool.submit_for("disk", lambda name=name: done.append(name))
    pool.submit_for("another", lambda: done.append("another"))
    until(lambda: done)
    may_end.set()
    until(lambda: not pool.in_hand)
    assert done == ["another", "first", "last"]
