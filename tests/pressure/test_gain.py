"""Nothing is deleted in vain."""

import os
import shutil
import signal
import subprocess

import pytest
from support.world import MIB, until

from hermesd_tmp.linux.space import Amount
from hermesd_tmp.pressure.gain import Gain
from hermesd_tmp.usage.written import bytes_made


def btrfs(*arguments):
    subprocess.run(["btrfs", "-q", *map(str, arguments)], check=True)


@pytest.mark.parametrize("profile", ["", "profiles/work"])
def test_a_log_that_can_be_trimmed_costs_no_entry(world, profile):
    world.small_disk("tmpfs", world.home, megabytes=256)
    for number in range(5):
        world.write(f"hermes_{number}", bytes(8 * MIB), hours=30)
    log = world.mkdir(world.home / profile / "cache/terminal") / "hermes_bg_a.log"
    world.serve()
    code = "import sys, time\nfor count in range(70):\n"
    code += "    open(sys.argv[1], 'ab').write(bytes(4_000_000)); time.sleep(0.2 * (count > 40))"
    world.run(world.program[0], "-c", code, log)
    assert world.logged("from the middle") and {f"hermes_{number}" for number in range(5)} <= set(world.names())


def test_entries_stay_if_they_are_neither_the_cause_nor_the_cure(world):
    world.small_disk("tmpfs", world.home, megabytes=256)
    world.write("hermes_idle", bytes(8 * MIB), hours=30)
    world.write("hermes_young", bytes(40 * MIB))
    world.serve()
    event = world.events()
    world.freeze(world.daemon)  # part of the way down, the idle entry would be the cure
    world.fill_to(5 * MIB)
    world.daemon.send_signal(signal.SIGCONT)
    event("space.low")
    assert world.names() == ["hermes_idle", "hermes_young"]


def test_entries_go_if_the_cache_is_the_cause(world):
    world.small_disk("tmpfs", world.home, megabytes=256)
    world.write("hermes_idle", bytes(8 * MIB), hours=30)
    world.fill_to(60 * MIB)
    client = world.serve()
    until(lambda: client.status({})["measured_at"])
    with open(world.cache / "young", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 55 * MIB)
    until(lambda: world.names() == ["young"])


@pytest.mark.parametrize("sharing", [None, "snapshot", "reflink", "compression"])
def test_on_btrfs_only_real_gain_counts(world, sharing):
    world.small_disk("btrfs", world.home, megabytes=512)
    if sharing == "compression":
        subprocess.run(["mount", "-o", "remount,compress-force=zstd", world.home], check=True)
    for number in range(30):
        world.write(
            f"hermes_{number}",
            b"x" * (8 * MIB) if sharing == "compression" else os.urandom(8 * MIB),
            hours=30 + number / 10,
        )
    world.write("hermes_expiring", os.urandom(2 * MIB), hours=71)
    world.configure(min_free="50M")
    if sharing == "snapshot":
        btrfs("subvolume", "snapshot", world.home, world.home / "snapshot")
    elif sharing == "reflink":
        world.sh("cp -r --reflink=always . ../../copies")
    world.serve()
    world.next_sweep(hours=2)
    event = world.events()
    world.fill_to(45 * MIB)
    alert = event("space.low")
    gone, restorable = 30 - len(world.names()), world.client.explain("hermes_expiring")["restorable"]
    if sharing:
        assert gone == 0 and "frees next to nothing" in alert["message"] and alert["freed_bytes"] <= 2 * MIB
        assert restorable == (sharing != "compression")
        assert world.client.prune(older_than=0)["freed_bytes"] < 24 * MIB
    else:
        assert gone in (6, 7, 8) and alert["freed_bytes"] == pytest.approx((gone * 8 + 2) * MIB, abs=MIB)


def test_a_step_that_gains_nothing_ends(world):
    """Behind FUSE nothing tells that the blocks have another name. Only measuring does."""
    world.small_disk("tmpfs", world.top / "disk")
    world.fuse(world.home, "hide-hard-links", source=world.top / "disk")
    for number in range(10):
        world.write(f"hermes_{number}", bytes(4 * MIB), hours=30)
        os.link(world.top / f"disk/cache/terminal/hermes_{number}", world.top / f"disk/{number}")
    world.configure(min_free="30M")
    client = world.serve()
    alert = until(lambda: client.status({})["alerts"])[0]
    assert (len(world.names()), alert["freed_bytes"]) == (9, 0) and "frees next to nothing" in alert["message"]


def test_a_new_file_does_not_hide_a_gain(world):
    world.small_disk("btrfs", world.home, megabytes=512)
    old = world.write("old", os.urandom(8 * MIB))
    gain = Gain(str(world.cache), lambda since: bytes_made(str(world.cache), since, ()))
    gain.prepare()
    old.unlink()
    gain.expect(Amount(8 * MIB, 1))
    world.write("new/file", os.urandom(8 * MIB))
    assert gain.confirm() and gain.freed.bytes == pytest.approx(8 * MIB, abs=MIB)


def test_a_cache_that_is_its_own_subvolume_has_no_undo_and_doctor_says_so(world):
    world.small_disk("btrfs", world.home)
    assert "no undo for" not in world.cli("doctor").stdout
    shutil.rmtree(world.cache)
    btrfs("subvolume", "create", world.cache)
    world.own(world.cache)
    assert f"no undo for {world.cache}" in world.cli("doctor").stdout


def test_a_subvolume_in_an_entry_is_named(either):
    either.small_disk("btrfs", either.cache)
    btrfs("subvolume", "create", either.mkdir("work") / "sub")
    assert either.json("prune", "--older-than", "0")["kept"] == {"mount": 1}
    assert "work/sub is a btrfs subvolume" in either.cli("explain", "work").stdout
    until(lambda: "work holds a btrfs subvolume" in either.cli("doctor").stdout)


@pytest.mark.parametrize("way", ["prune", "timer"])
def test_a_directory_of_an_overlays_lower_layer_is_removed(world, way):
    world.write("hermes_a/b/file", hours=100)
    world.home.rename(lower := world.top / "lower")
    upper, work = (world.mkdir(world.top / name) for name in ("upper", "work"))
    world.mount(
        "-t", "overlay", "-o", f"lowerdir={lower},upperdir={upper},workdir={work},redirect_dir=off", "none", world.home
    )
    result = world.json("prune") if way == "prune" else world.serve().status({})["last_sweep"]
    assert (result["removed"], result["failed"], world.names()) == (1, 0, [])
