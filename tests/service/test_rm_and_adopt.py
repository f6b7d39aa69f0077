"""Removing what a person has named: `rm` in the cache, and `adopt` outside it. `du` only looks."""

import os

import pytest
from support.world import IS_ROOT, MIB, OTHER_USER, require, snapshot


def test_rm_takes_names_and_globs_and_leaves_what_is_held(either):
    for name in ("a/x", "pip-1", "pip-2", "pip-3", "other", "claude-7/p/s1/f", "claude-7/p/s2/f"):
        either.write(name)
    job = either.job("done", 0)
    holder = either.python("f = open('pip-2')", cwd=either.cache)
    either.cli("pin", "pip-3")
    before = snapshot(either.cache)
    assert "Would remove 2 entries" in either.cli("rm", "-n", "a", "pip-*", code=1).stdout
    assert snapshot(either.cache) == before
    shown = either.cli("rm", "a", "pip-*", f"{either.cache}/{job}.log", "claude-7/*/s1", code=1).stdout
    assert f"pid {holder.pid}" in shown and "pip-3: kept, as it is pinned" in shown
    assert either.names() == ["claude-7", "other", "pip-2", "pip-3"] and os.listdir(either.cache / "claude-7/p") == [
        "s2"
    ]
    assert {row["reason"] for row in either.json("history")["entries"]} == {"requested"}


@pytest.mark.parametrize("name", ["typo", "a/x", "..", "/etc", "", "~/link", "{cache}"])
def test_one_bad_name_and_nothing_goes(world, name):
    world.write("a/x")
    (world.top / "link").symlink_to(world.cache / "a")
    done = world.cli("rm", "a", name.replace("~", str(world.top)).format(cache=world.cache), code=None)
    assert done.returncode and "; " in done.stderr and (world.cache / "a/x").exists()


def test_rm_with_no_name_or_a_bad_config_removes_nothing(world):
    world.write("a")
    world.cli("rm", code=2)
    world.configure(max_age="72")
    world.cli("rm", "a", code=2)
    assert world.names() == ["a"]


def test_a_name_that_looks_like_a_glob_stands_for_itself(world):
    for name in ("[ab]", "a", "b"):
        world.write(name)
    world.cli("rm", "[ab]")
    assert world.names() == ["a", "b"]


@pytest.fixture(params=["the same disk", "another"])
def tmp(request, either):
    path = either.top / "tmp"
    either.small_disk("tmpfs", path) if request.param == "another" else either.mkdir(path)
    return path


def leave(world, tmp, name, hours=100):
    world.write(tmp / name, name, hours)
    world.age(tmp / name.partition("/")[0], hours)


def test_adopt_lists_and_then_moves_only_what_is_hermess_and_dead(either, tmp):
    going = ["hermes_bg_a.log", "hermes_bg_a.pid", "hermes_bg_a.exit", "hermes_sandbox_x/script.py", "hermes-snap-1.sh"]
    for name in (*going, "hermes-agent/README", "notes.txt", "hermes_bg_open.log", "target/precious"):
        leave(either, tmp, name)
    leave(either, tmp, "hermes_bg_young.log", hours=1)
    (tmp / "hermes_sandbox_link").symlink_to("target")
    (tmp / "hermes_sandbox_x/link").symlink_to(tmp / "target")
    for name in ("hermes_sandbox_link", "hermes_sandbox_x/link", "hermes_sandbox_x"):
        either.own(tmp / name)
        either.age(tmp / name, 100)
    either.python("f = open('hermes_bg_open.log')", cwd=tmp)
    before, sandbox = snapshot(tmp), snapshot(tmp / "hermes_sandbox_x")
    assert "With --yes, it moves 3 expired entries" in either.cli("adopt", tmp).stdout and snapshot(tmp) == before
    either.cli("adopt", tmp, "--yes")
    gone = {*going, "hermes_sandbox_x", "hermes_sandbox_x/link"}
    assert snapshot(tmp) == {name: found for name, found in before.items() if name not in gone}
    assert not list(either.home.rglob("hermes-snap-*"))
    either.cli("restore", "hermes_*")
    assert snapshot(either.cache / "hermes_sandbox_x") == sandbox and len(either.names()) == 4


def test_adopt_leaves_another_users_files(world):
    require(IS_ROOT, "needs root")
    tmp = world.mkdir(world.top / "tmp")
    for name in ("hermes_bg_a.log", "hermes_sandbox_x/theirs"):
        leave(world, tmp, name)
        os.chown(tmp / name, OTHER_USER, OTHER_USER)
    before = snapshot(tmp)
    assert world.json("adopt", tmp, "--yes")["removed"] == 0 and snapshot(tmp) == before


def test_du_says_who_ages_what_and_changes_nothing(world):
    world.write("a", bytes(MIB))
    world.write(world.home / "cron/output/x", bytes(2 * MIB))
    world.write(world.top / ".gemini/tmp/x", bytes(3 * MIB))
    before = snapshot(world.top)
    rows = {row["path"].removeprefix(f"{world.top}/"): row for row in world.json("du")["entries"]}
    found = [
        (rows[p]["bytes"] // MIB, rows[p]["aged_by"]) for p in (".hermes/cache/terminal", ".hermes/cron", ".gemini/tmp")
    ]
    assert found == [(1, "hermesd-tmp, 72 hours"), (2, None), (3, None)] and "/tmp" in rows
    assert [row["path"] for row in world.json("du", world.home / "cron")["entries"]] == [f"{world.home}/cron/output"]
    assert snapshot(world.top) == before
