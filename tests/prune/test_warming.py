"""Held entries are shielded from Hermes's own pruners, and nobody else is disturbed by that."""

import os

import pytest
from support.world import HOUR, until


@pytest.fixture
def scratch(world):
    """As a Hermes that prunes leaves it."""
    return world.mkdir(world.home / "cache/scratch")


def warm(world, directory):
    names = set(os.listdir(directory)) - {".gitignore", "CACHEDIR.TAG"}
    return {name for name in names if (directory / name).lstat().st_mtime > world.now() - HOUR}


@pytest.mark.parametrize("hermes_prunes", [False, True])
def test_live_entries_are_kept_warm_and_no_others(world, hermes_prunes):
    world.job("running", 7, pid=world.spawn("sleep", "600").pid, exit=None)
    world.job("ended", 7)
    ages = {"hermes_pinned": 7, "hermes_recent": 5, "hermes_open": 7, "hermes_cwd/f": 7, "hermes_read/f": 7}
    for name, hours in (ages | {"hermes-results/r": 7, world.top / "outside": 7}).items():
        world.write(name, hours=hours)
    os.link(world.top / "outside", world.cache / "hermes_link")
    for name in ("hermes_pinned", "hermes_recent", "hermes_link", "hermes-results/r"):
        world.cli("pin", name)
    world.python("files = open('../hermes_open'), open('../hermes_read/f')", cwd=world.cache / "hermes_cwd")
    session = world.json("new", "--ttl", "1d")["path"]
    world.age(session, 7)
    if hermes_prunes:
        world.mkdir(world.home / "cache/scratch")
    world.serve()
    always = {"hermes_bg_running.log", "hermes_cwd", os.path.basename(session)}
    shielded = {"hermes_pinned", "hermes_open", "hermes_read", "hermes-results"}
    assert warm(world, world.cache) == always | (shielded if hermes_prunes else set())
    assert warm(world, world.cache / "hermes-results") == set()
    assert ("hard link" in world.cli("pin", "hermes_link").stderr) == hermes_prunes


@pytest.mark.parametrize("hermes_prunes", [False, True])
def test_tar_reads_through_a_sweep(world, hermes_prunes):
    if hermes_prunes:
        world.mkdir(world.home / "cache/scratch")
    world.write("hermes_big", bytes(1 << 20), hours=12)
    world.serve()
    script = (
        "tar c hermes_big | { head -c 1; touch ~/reading; until [ -e ~/swept ]; do sleep 0.02; done; cat; } >/dev/null"
    )
    tar = world.spawn("bash", "-o", "pipefail", "-c", script, cwd=world.cache)
    until((world.top / "reading").exists)
    assert world.next_sweep(hours=1.1)["kept"] == {"in_use": 1}
    world.write(world.top / "swept")
    assert tar.wait() == 0


@pytest.mark.parametrize("entry", ["hermes_a", "unpacked/file"])
def test_an_entry_that_is_kept_warm_has_its_true_age(world, scratch, entry):
    name = entry.partition("/")[0]
    world.write(entry)
    user = world.python(f"f = open('{entry}')", cwd=world.cache)
    world.serve()
    for _ in range(2):
        world.next_sweep(hours=50)
    assert warm(world, world.cache) == {name}
    assert "Idle for 4 days, but a process has" in world.cli("explain", name).stdout
    world.end(user)
    assert world.next_sweep(hours=1.1)["removed"] == 1


def test_a_pin_warms_at_once_and_a_later_write_counts(either, scratch):
    either.cli("pin", either.write("hermes_a", hours=100))
    until(lambda: warm(either, either.cache) == {"hermes_a"})
    either.cli("unpin", "hermes_a")
    assert either.json("explain", "hermes_a")["reason"] == "expired"
    either.write("hermes_a", hours=1)
    assert either.json("explain", "hermes_a")["reason"] == "active"


def test_a_pin_in_scratch_is_kept_warm_though_scratch_is_not_managed(world, scratch):
    for name in ("pinned", "other", "marked/.hermes-keep"):
        world.write(scratch / name)
    world.cli("pin", scratch / "pinned")
    world.serve()
    world.next_sweep(hours=100)
    assert warm(world, scratch) == {"pinned", "marked"} and sorted(os.listdir(scratch)) == ["marked", "other", "pinned"]
    assert "its pin shields it" in world.cli("explain", scratch / "pinned", code=1).stderr
    assert "config set manage terminal,scratch" in world.cli("doctor").stdout


def test_in_a_managed_scratch_hermess_pruner_is_held_off(world, scratch):
    world.configure(manage="[terminal, scratch]", interval="9h")
    client = world.serve()
    for _ in range(2):
        until(lambda: warm(world, scratch) == {".last_prune"})
        world.advance(2)
    assert client.prune(older_than=0)["removed"] == 0 and "manage terminal,scratch" not in world.cli("doctor").stdout
