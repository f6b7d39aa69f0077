"""Room that is set aside for a full disk."""

import os

import pytest
from support.plugin import load_plugin
from support.world import MIB, until


def held(world):
    return sum(
        path.stat().st_blocks * 512 for path in world.state.glob(".cache/reserve.tmp/*") if path.suffix != ".TAG"
    )


@pytest.fixture
def disk(world):
    world.small_disk("ext4", world.home, megabytes=1024, inodes=4000)
    world.mkdir(world.cache)
    return world


def fill_up(world, name):
    world.sh(
        f"fallocate -l {max(world.free() - 30 * MIB, 1)} {name}.1; cat /dev/zero > {name} 2>/dev/null || true",
        cwd=world.home,
    )


@pytest.mark.parametrize(("setting", "megabytes"), [("auto", 10), ("30M", 30), ("off", 0)])
def test_its_size_follows_the_setting_and_status_shows_it(disk, setting, megabytes):
    client = disk.serve()
    disk.configure(reserve=setting)
    until(
        lambda: (
            (status := client.status({})["reserve"])["bytes"]
            == status["wanted_bytes"]
            == pytest.approx(megabytes * MIB, abs=MIB)
        )
    )
    assert held(disk) == pytest.approx(megabytes * MIB, abs=MIB)
    assert ("set aside" if megabytes else "none, because reserve is off") in disk.cli("status").stdout
    for path in (disk.home, disk.state, disk.state / ".cache"):
        assert sum(row["bytes"] for row in disk.json("du", path)["entries"]) < MIB
    disk.stop()
    assert ("gave back" in disk.cli("uninstall").stdout) == bool(megabytes) and held(disk) == 0


def test_it_is_not_taken_from_a_disk_that_it_would_bring_near_its_mark(disk):
    disk.fill_to(120 * MIB)
    client = disk.serve()
    assert client.status({})["reserve"]["bytes"] == 0 and "over its mark" in " ".join(disk.cli("status").stdout.split())
    (disk.home / "download").unlink()
    until(lambda: held(disk) > 9 * MIB)


def test_one_that_could_never_be_taken_is_off_and_says_so(disk):
    disk.configure(reserve="10G")
    assert "more than this disk can spare" in disk.serve().status({})["reserve"]["off"]


def test_on_btrfs_it_is_off_and_says_so(world):
    world.small_disk("btrfs", world.home, megabytes=256)
    assert "btrfs" in world.serve().status({})["reserve"]["off"] and held(world) == 0


@pytest.mark.parametrize("is_job", [True, False])
def test_work_that_needs_it_to_finish_gets_most_of_it(disk, is_job):
    disk.fill_to(200 * MIB)
    disk.serve()
    until(lambda: held(disk) > 9 * MIB)
    blocks = (disk.free() + 2 * MIB - 10 * MIB * is_job) // 262144
    script = f"for n in $(seq {blocks}); do head -c 256K /dev/zero; done > data"
    disk.sh(script, env={"TMPDIR": str(disk.cache)} if is_job else {})
    assert 4 * MIB < held(disk) < 5 * MIB and "is paused" not in disk.log()


@pytest.mark.parametrize("what", ["bytes", "inodes"])
def test_a_disk_that_no_job_has_filled_gets_a_piece_when_the_fall_ends_and_one_for_each_message(disk, what):
    def fill(name):
        if what == "bytes":
            fill_up(disk, name)
        else:
            disk.sh(f"seq -f {name}%g 5000 | xargs touch 2>/dev/null || true", cwd=disk.home)

    def has_room():
        return disk.free() >= MIB and os.statvfs(disk.home).f_favail >= 12

    disk.serve()
    hermes = load_plugin(disk)
    until(lambda: held(disk) > 9 * MIB)
    before = held(disk)
    hermes("hermes.pre_gateway_dispatch()")
    assert held(disk) == before
    fill("first")
    until(has_room)
    for name in ("second", "third"):
        fill(name)
        assert not has_room()
        hermes("hermes.pre_gateway_dispatch()")
        assert has_room()


def test_it_is_not_blamed_for_a_full_disk(disk):
    disk.configure(reserve="500M")
    disk.serve()
    event = disk.events()
    disk.fill_to(90 * MIB)
    assert "reserve" not in event("space.low", forecast=False)["message"]
