"""One daemon for a root and its profiles, and Hermes's scratch directory."""

import shutil

from support.world import MIB, until


def test_profiles_are_found_as_they_appear_each_with_its_own_settings(world):
    client = world.serve()
    work = world.mkdir(world.home / "profiles/work")
    world.configure(home=work, max_age="1h", interval="100ms")
    in_root, in_work = (world.write(home / "cache/terminal/hermes_a", hours=2) for home in (world.home, work))
    until(lambda: not in_work.exists())
    assert client.prune()["removed"] == 0 and in_root.exists()
    assert world.json("status", "--profile", "work")["daemon"]["pid"] == world.daemon.pid
    assert world.json("restore", "--profile", "work", "hermes_a")["paths"] == [str(in_work)]
    world.configure(home=work)
    until(lambda: shutil.rmtree(work, ignore_errors=True) or not work.exists())
    world.next_sweep(hours=2)
    assert not work.exists()


def test_commands_follow_active_profile(world):
    work, play = (world.mkdir(world.home / "profiles" / name) for name in ("work", "play"))
    world.write(world.home / "active_profile", "work\n")
    assert world.json("resolve")["path"] == f"{work}/cache/terminal"
    assert world.json("resolve", "--profile", "default")["path"] == str(world.cache)
    inherited = {"HERMES_HOME": str(play), "TMPDIR": str(world.cache)}
    assert world.json("resolve", env=inherited)["path"] == f"{play}/cache/terminal"


def test_a_temp_dir_in_another_profiles_cache_is_still_the_users(world):
    mine = world.write("hermes_mine/file", hours=100).parent
    world.configure(home=world.mkdir(world.home / "profiles/work"), temp_dir=mine)
    assert world.json("prune")["kept"] == {"user_owned": 1}


def test_so_is_one_in_a_config_that_does_not_parse(world):
    mine = world.write("hermes_mine/file", hours=100).parent
    world.write(world.home / "profiles/work/config.yaml", f"terminal:\n  temp_dir: {mine}  # here\nfoo: [\n")
    assert world.json("prune")["kept"] == {"user_owned": 1}


def test_a_cache_that_two_homes_share_is_pruned_by_the_one_that_it_lies_in(world):
    guest = world.mkdir(world.home / "profiles/guest")
    (guest / "cache").symlink_to(world.home / "cache")
    world.configure(home=guest, max_age="1h")
    world.write("hermes_a", hours=2)
    assert "shares the cache" in world.cli("prune", "--profile", "guest", code=1).stderr
    assert "shares the cache" in world.serve().status({})["warnings"][0]
    assert world.next_sweep(hours=2)["removed"] == 0 and world.names() == ["hermes_a"]


def test_scratch_is_measured_and_is_pruned_only_on_request(world):
    scratch = world.home / "cache/scratch"
    old, used = (world.write(scratch / name, bytes(MIB), hours=100) for name in ("hermes_old", "hermes_used"))
    spillover = world.write(world.home / "cache/spillover/hermes_old", hours=100)
    world.python("f = open('hermes_used')", cwd=scratch)
    client = world.serve()
    assert old.exists() and "2.0 MiB (not managed" in until(lambda: world.cli("status").stdout.partition("Scratch")[2])
    world.configure(manage="[terminal, scratch]")
    assert world.next_sweep(hours=2)["kept"] == {"in_use": 1}
    assert (old.exists(), used.exists(), spillover.exists()) == (False, True, True)
    assert client.restore("scratch/hermes_old")["paths"] == [str(old)]
