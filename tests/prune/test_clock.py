"""A wall clock that is wrong, or jumps."""

import os

from support.world import snapshot

YEAR = 24 * 365


def test_trash_from_a_clock_that_was_ahead_expires(world):
    name = world.job("a", 0)
    world.advance(YEAR)
    world.serve()
    world.stop()
    world.advance(-YEAR + 23)
    assert world.json("prune")["freed_bytes"] == 0 and world.json("explain", name)["restorable"]
    world.advance(2)
    assert world.json("prune")["freed_bytes"] and world.listed(world.trash) == []


def test_what_the_kernel_dated_ahead_ages_from_when_it_was_first_seen(world):
    """Here the real clock is the wrong one, so ctimes lie in the future too."""
    world.job("trashed", 100)
    world.serve()
    world.stop()
    world.write("unpacked/a/file")
    world.job("a", 0)
    session = os.path.basename(world.json("new", "--ttl", "5d")["path"])
    world.advance(-YEAR)
    assert world.json("prune")["removed"] == 0 and world.listed(world.trash)
    world.advance(71)
    assert world.json("prune")["removed"] == 0 and world.listed(world.trash) == []
    world.advance(2)
    assert world.json("prune")["kept"] == {"leased": 1} and world.names() == [session]
    world.advance(5 * 24)
    assert world.json("prune")["removed"] == 1


def test_a_clock_that_is_behind_for_a_while_costs_nothing(world):
    world.job("trashed", 100)
    world.job("young", 1)
    world.serve()
    world.advance(-50 * YEAR)
    world.cli("prune")
    world.advance(50 * YEAR)
    assert world.json("prune")["freed_bytes"] == 0 and world.client.restore("hermes_bg_trashed")


def test_after_the_clock_jumps_a_week_the_live_stays_and_the_rest_can_be_restored(world):
    client = world.serve()
    world.job("running", 0, pid=world.spawn("sleep", "600").pid, exit=None)
    client.session_open(pid=world.spawn("sleep", "600", cwd=world.mkdir("shell")).pid, env={})
    live = world.names()
    world.job("ended", 0)
    world.write("notes/today.txt")
    before = snapshot(world.cache)
    world.next_sweep(hours=7 * 24)
    assert world.names() == live
    for entry in client.history()["entries"]:
        client.restore(entry["name"])
    assert snapshot(world.cache) == before
