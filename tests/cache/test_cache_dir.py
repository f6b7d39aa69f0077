"""A managed cache on another disk."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.plugin import load_plugin
from support.world import IS_ROOT, MIB, require, snapshot, until

OURS = {".gitignore", "CACHEDIR.TAG", ".hermesd-tmp"}


@pytest.fixture
def big(world):
    world.small_disk("tmpfs", world.top / "ssd", megabytes=128)
    world.configure(cache_dir=world.top / "ssd/hermes")
    return world.top / "ssd/hermes"


def resolved(world, *arguments, **options):
    return Path(world.json("resolve", *arguments, **options)["path"])


def names_in(directory):
    return sorted(set(os.listdir(directory)) - OURS)


def test_it_is_handed_out_and_ages_with_holds_and_undo(either, big):
    world, found = either, either.json("resolve")
    assert (found["path"], found["managed"], big.stat().st_mode & 0o777) == (str(big), True, 0o700)
    session = Path(world.json("new", "--ttl", "30d")["path"])
    for name in ("hermes_old", "hermes_open", "hermes_pinned", "claude-7/p/run/f"):
        world.write(big / name, name)
    world.write("hermes_in_the_old_cache")
    world.python("f = open('hermes_open')", cwd=big)
    world.cli("pin", "hermes_pinned")
    world.daemon or world.serve()
    world.next_sweep(73)
    assert names_in(big) == ["claude-7", "hermes_open", "hermes_pinned", session.name] and world.names() == []
    assert len(list(big.glob(".hermesd-tmp/default/trash/*/hermes_old"))) == 1
    assert world.json("explain", "hermes_old")["restorable"]
    world.cli("restore", "hermes_old", big / "claude-7", "hermes_in_the_old_cache")
    assert (big / "hermes_old").read_text() == "hermes_old" and (big / "claude-7/p/run/f").exists()
    assert world.json("release", session, "--delete")["deleted"] and world.names() == ["hermes_in_the_old_cache"]
    status = world.json("status")
    assert (status["cache"], status["total_bytes"], status["without_undo"]) == (str(big), 128 * MIB, [])


def test_its_disk_is_watched_and_relieved(world, big):
    world.write("hermes_on_another_disk", bytes(20 * MIB), hours=30)
    world.serve()
    event = world.events()
    world.write(big / "hermes_idle", bytes(60 * MIB), hours=30)
    event("entry.created")
    world.write(big.parent / "download", bytes(60 * MIB))
    assert event("entry.removed")["reason"] == "pressure"
    assert names_in(big) == [] and world.names() == ["hermes_on_another_disk"]


def test_a_full_home_is_not_blamed_on_it(small_disk, big):
    world = small_disk
    world.write("hermes_idle", bytes(2 * MIB), hours=30)
    world.write(resolved(world) / "hermes_large", bytes(100 * MIB), hours=30)
    world.fill_to(2 * MIB)
    world.serve()
    (alert,) = until(lambda: world.client.status({})["alerts"])
    assert alert["cause"] == "elsewhere" and "hermes_large" not in alert["message"]
    assert world.names() == ["hermes_idle"] and names_in(big) == ["hermes_large"]


def test_the_previous_place_is_swept_until_it_is_empty(world, big):
    world.serve()
    for name in ("hermes_a", "hermes_pinned"):
        world.write(big / name)
    world.cli("pin", big / "hermes_pinned")
    world.configure(cache_dir=(new := world.top / "new"))
    assert resolved(world) == resolved(world, env={"TMPDIR": str(big)}) == new
    world.stop()
    world.advance(73)
    world.serve()
    assert names_in(big) == ["hermes_pinned"]
    world.cli("unpin", "hermes_pinned")
    for hours in (1, 25):
        world.next_sweep(hours)
    world.write(big / "hermes_from_a_shell_that_still_has_it")
    shell = world.spawn("sleep", "600", env={"TMPDIR": str(big)})
    for hours in (1, 73, 73):
        world.next_sweep(hours)
    assert names_in(big) == [] and (big / ".hermesd-tmp").exists()
    world.end(shell)
    world.next_sweep()
    assert os.listdir(big) == []
    mine = world.write(big / "hermes_mine", hours=500)
    world.cli("prune", "--older-than", "0")
    assert mine.exists()


def test_a_previous_place_that_becomes_temp_dir_is_the_users(either, big):
    mine = either.write(resolved(either) / "hermes_mine", hours=500 * (not either.daemon))
    either.configure(temp_dir=big)
    assert either.json("prune", "--older-than", "0")["removed"] == 0 and os.listdir(big) == [mine.name]
    assert either.json("resolve")["managed"] is False


@pytest.mark.parametrize("name", ["hermes_bg_old.log", ".hidden", "CACHEDIR.TAG", ".hermesd-tmp/notes", "sub/file"])
def test_a_directory_with_somebodys_files_is_refused_and_not_touched(either, name):
    theirs = either.mkdir(either.top / "theirs")
    either.write(theirs / name, hours=500)
    before, stat = snapshot(theirs), theirs.stat()
    either.configure(cache_dir=theirs)
    found = either.json("resolve")
    assert found["path"] == str(either.cache) and "somebody's files" in found["warnings"][0]
    either.job("old", 100)
    either.cli("prune", "--older-than", "0")
    assert "somebody's files" in either.cli("doctor").stdout and either.names() == []
    assert snapshot(theirs) == before and theirs.stat().st_ctime_ns == stat.st_ctime_ns


@pytest.mark.parametrize(
    ("value", "cause"),
    [("{top}/no/disk", "does not exist"), ("here", "not an absolute"), ("{cache}/in", "lies inside"), ("/proc", "")],
)
def test_a_place_that_will_not_do_gives_a_warning_and_the_default(world, value, cause):
    world.configure(cache_dir=value.format(top=world.top, cache=world.cache))
    found = world.json("resolve")
    assert found["path"] == str(world.cache) and "cache_dir" in found["warnings"][0] and cause in found["warnings"][0]
    assert not (world.top / "no").exists() and world.names() == []


def test_a_disk_that_goes_and_comes_back_loses_no_pin(world):
    require(IS_ROOT, "needs root")
    world.small_disk("ext4", ssd := world.top / "ssd")
    world.configure(cache_dir=ssd)
    world.serve()
    world.cli("pin", world.write(ssd / "hermes_pinned"))
    subprocess.run(["umount", "-l", ssd], check=True)
    assert "not mounted" in until(lambda: world.json("resolve")["warnings"])[0] and resolved(world) == world.cache
    world.next_sweep(100)
    assert os.listdir(ssd) == []
    subprocess.run(["mount", "-o", "loop", world.top / "ssd.img", ssd], check=True)
    assert until(lambda: resolved(world) == ssd) and world.json("prune")["kept"] == {"pinned": 1}


def test_one_that_hangs_stops_nothing(world):
    server = world.fuse(world.top / "nas")
    world.configure(cache_dir=world.top / "nas/hermes")
    client = world.serve()
    assert resolved(world) == world.top / "nas/hermes"
    world.freeze(server)
    world.job("old", 100)
    assert "does not answer" in world.json("resolve")["warnings"][0] and client.ping()
    assert world.json("prune")["removed"] == 1


@pytest.mark.parametrize("how", ["rm -rf hermes", "find hermes -mindepth 1 -delete; touch hermes/later"])
def test_it_is_made_again_once_it_has_been_deleted(world, big, how):
    world.serve()
    world.sh(how, cwd=big.parent)
    until((big / ".hermesd-tmp/default").exists)
    world.write(big / "hermes_old", hours=100)
    assert world.json("prune")["removed"] == 1


def test_one_that_is_replaced_by_somebodys_files_is_left(either, big):
    resolved(either)
    big.rename(big.with_name("aside"))
    mine = either.write(big / "hermes_mine", hours=500)
    assert either.json("prune")["removed"] == 0 and os.listdir(big) == [mine.name]


def test_one_that_is_moved_keeps_its_pins(world, big):
    world.cli("pin", world.write(resolved(world) / "hermes_pinned", hours=100))
    big.rename(new := big.with_name("moved"))
    world.configure(cache_dir=new)
    assert world.json("prune")["kept"] == {"pinned": 1}


def test_another_home_cannot_share_it(world, big):
    resolved(world)
    world.configure(home=(other := world.mkdir(world.top / "other")), cache_dir=big)
    assert f"is the cache of {world.home}" in world.json("resolve", env={"HERMES_HOME": str(other)})["warnings"][0]


def test_each_profile_has_its_own_part_and_settings(world, big):
    work = world.mkdir(world.home / "profiles/work")
    world.configure(home=work, cache_dir=big, max_age="30d")
    world.serve()
    ask = load_plugin(world)
    theirs = Path(os.path.realpath(ask(f"turn({str(work)!r})")[0]))
    assert big in theirs.parents and theirs == resolved(world, "--profile", "work", env={"TMPDIR": str(big)})
    assert os.path.realpath(ask(f"turn({str(world.home)!r})")[0]) == str(big) and not (big.parent / ".env").exists()
    world.write(theirs / "hermes_a", hours=100)
    assert (
        world.json("prune", "--older-than", "0")["removed"] == world.json("prune", "--profile", "work")["removed"] == 0
    )
    world.stop()
    work.rename(renamed := work.with_name("play"))
    assert [row["reason"] for row in world.json("ls", "--profile", "play")["entries"]] == ["active"]
    shutil.rmtree(renamed)
    assert world.json("prune", "--older-than", "0")["removed"] == 1 and not list(big.rglob("hermes_a"))


def test_it_is_the_advice_where_the_home_is_the_wrong_place(small_disk):
    assert "cache_dir" in small_disk.json("new", "--need", "1G", code=1)["error"]["hint"]
    fixes = {each["check"]: each["fix"] for each in small_disk.json("doctor")["findings"]}
    assert all("cache_dir" in fixes[check] for check in ("storage", "tmpdir", "hermes"))


def test_a_name_that_two_caches_have_is_refused(world, big):
    world.write("build/old")
    world.write(resolved(world) / "build/new")
    for command in ("rm", "pin"):
        assert f"{world.cache}/build or {big}/build" in world.cli(command, "build", code=2).stderr
    world.cli("pin", world.cache / "build")
    assert world.json("explain", "build", cwd=big)["reason"] == "active"
    world.advance(73)
    world.serve()
    assert world.json("restore", "build")["paths"] == [f"{big}/build"]


def test_the_original_of_a_copy_is_named_and_left(world, big):
    world.cli("pin", world.write(resolved(world) / "hermes_pinned", hours=100))
    world.write(big / "hermes_old", hours=100)
    world.sh("cp -a hermes copy", cwd=big.parent)
    world.configure(cache_dir=big.with_name("copy"))
    result = world.json("prune")
    assert (result["removed"], result["kept"]) == (1, {"pinned": 1}) and len(names_in(big)) == 2
    assert f"{big} is no longer pruned" in world.cli("doctor").stdout
    shutil.rmtree(big)
    assert world.json("prune")["warnings"] == []


def test_a_flawed_config_takes_no_directory(world, big):
    world.cli("resolve")
    world.cli("prune")
    shutil.rmtree(big)
    world.write(world.home / "config.yaml", "a: [")
    assert resolved(world) == world.cache and not big.exists()


def test_the_advice_names_what_goes_before_it(world, big):
    env = {"TMPDIR": str(big.parent)}
    assert "unset TMPDIR" in world.json("new", "--need", "1G", env=env, code=1)["error"]["hint"]
    assert "TMPDIR goes before hermesd_tmp.cache_dir" in world.cli("doctor", env=env).stdout


def test_a_full_home_is_named(world):
    world.small_disk("tmpfs", world.home, inodes=8)
    world.configure(cache_dir=world.top / "big")
    world.fill_to(0)
    world.sh("seq 9 | xargs touch 2>&- || true", cwd=world.home)
    assert "the Hermes home has no room" in world.json("resolve")["warnings"][0]
    assert f"no room in {world.home}" in world.json("new", code=1)["error"]["message"]
