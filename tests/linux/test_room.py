"""Room that statvfs does not show. Real quotas need another kernel, and are in system/test_quotas.py."""

import os
import subprocess

import pytest
from support.seccomp import ERRNO, KILL, filtering
from support.world import MIB, require_programs, until

from hermesd_tmp.cache.disks import disks_of
from hermesd_tmp.linux import btrfs, disk
from hermesd_tmp.linux.space import Amount, space_at
from hermesd_tmp.pressure.gain import Gain
from hermesd_tmp.pressure.relief import Relief

# A sync that is slower than any writer: it ends only once a log has been trimmed.
SLOW_SYNC = """
import threading
import hermesd_tmp.linux.disk as disk
trimmed, sync, punch = threading.Event(), disk.sync_disk, disk.punch_hole
def slow_sync(path):
    trimmed.wait()
    sync(path)
disk.sync_disk = slow_sync
disk.punch_hole = lambda *arguments: (punch(*arguments), trimmed.set())
"""


def btrfs_home(world, *mkfs_options, mount="loop"):
    require_programs("mkfs.btrfs")
    with open(image := world.top / "image", "wb") as file:
        file.truncate(512 * MIB)
    subprocess.run(["mkfs.btrfs", "-q", *mkfs_options, image], check=True, capture_output=True)
    world.own(world.mount("-o", f"commit=300,{mount}", image, world.home))
    world.mkdir(world.cache)


def free(world):
    return space_at(str(world.home)).free


@pytest.mark.parametrize("layout", ["-dsingle", "-ddup", "--mixed"])
def test_on_btrfs_a_write_counts_at_once_and_only_once(world, layout):
    btrfs_home(world, layout)
    before = free(world)
    with open(world.write("file", b""), "wb", 0) as file:
        file.write(bytes(40 * MIB))
        written = free(world)
        os.fsync(file.fileno())
    flushed = free(world)
    disk.sync_disk(str(world.home))
    assert [written, flushed, free(world)] == pytest.approx([before - 40 * MIB] * 3, abs=5 * MIB)
    found = os.statvfs(world.home)
    assert free(world) == pytest.approx(found.f_bavail * found.f_frsize, abs=MIB)


def test_an_ordinary_user_sees_it_from_any_path(world):
    btrfs_home(world)
    before = free(world)
    subprocess.run(["btrfs", "-q", "subvolume", "create", world.home / "sub"], check=True)
    file = world.write("file", bytes(100 * MIB))
    for path in (file, file / "below", world.home / "sub/not/yet"):
        seen = world.library(f"from hermesd_tmp.linux.space import space_at; print(space_at('{path}').free)")
        assert int(seen) == pytest.approx(before - 100 * MIB, abs=5 * MIB)
    assert world.json("new", "--need", f"{before // MIB - 50}M", code=1)["error"]["name"] == "no_space"


@pytest.mark.parametrize("kind", ["btrfs", "xfs"])
@pytest.mark.parametrize("with_trash", [False, True])
def test_a_log_is_trimmed_without_waiting_for_a_sync_and_costs_no_entry(world, kind, with_trash):
    btrfs_home(world) if kind == "btrfs" else world.small_disk(kind, world.home, megabytes=400)
    world.write("hermes_idle", bytes(20 * MIB), hours=30)
    world.write("hermes_expired", bytes(2 * MIB), hours=100 * with_trash)
    world.serve(env={"TEST_PRELUDE": SLOW_SYNC})
    with open(log := world.write("hermes_bg_a.log", b""), "wb", 0) as file:
        while file.tell() < 500 * MIB:
            file.write(b"x" * MIB)
            if free(world) < 30 * MIB:  # as fast as it can until then
                seen = world.now()
                until(lambda: world.now() > seen + 0.02)  # noqa: B023
            if free(world) < 3 * MIB:
                until(lambda: free(world) > 100 * MIB)
    assert world.logged("from the middle") and log.stat().st_size == 500 * MIB and "hermes_idle" in world.names()


@pytest.mark.parametrize("why", ["compressed", "preallocated", None])
def test_writes_that_take_no_room_in_the_end_cost_nothing(world, home, why):
    btrfs_home(world, mount="loop,compress=zstd" if why == "compressed" else "loop")
    world.configure(min_free="200M")
    world.write("hermes_idle", os.urandom(60 * MIB), hours=30)
    with open(world.home / "download", "wb", 0) as file:
        if why == "preallocated":
            os.posix_fallocate(file.fileno(), 0, 100 * MIB)
        disk.sync_disk(str(world.home))
        file.write(bytes(free(world) - 180 * MIB))
    assert free(world) < 200 * MIB
    Relief().for_pressure(disks_of([home])[home.caches.current.device])
    assert world.names() == (["hermes_idle"] if why else []) and free(world) > 200 * MIB


@pytest.mark.parametrize("kind", ["btrfs", "xfs"])
@pytest.mark.parametrize("act", ["trim", "delete", "delete in many pieces"])
def test_gain_reads_true(world, kind, act):
    btrfs_home(world) if kind == "btrfs" else world.small_disk(kind, world.home)
    with open(path := world.write("file", b""), "wb", 0) as file:
        if act == "delete in many pieces":
            for number in range(32 * 256):
                os.posix_fallocate(file.fileno(), number * 8192, 4096)
        else:
            file.write(bytes(32 * MIB))
    gain = Gain(str(world.cache))
    gain.prepare()
    before = gain.space().free
    if act == "trim":
        with open(path, "r+b") as file:
            disk.punch_hole(file.fileno(), 0, 32 * MIB)
    else:
        path.unlink()
    gain.expect(Amount(32 * MIB, 0))
    assert gain.space().free == pytest.approx(before + 32 * MIB, abs=MIB) and gain.confirm()
    assert [gain.freed.bytes, free(world) - before] == pytest.approx([32 * MIB] * 2, abs=2 * MIB)


@pytest.mark.parametrize("kind", ["btrfs", "ext4", "xfs"])
def test_a_frozen_disk_answers_and_can_be_unmounted(world, kind):
    require_programs("fsfreeze")
    world.small_disk(kind, world.home)
    subprocess.run(["fsfreeze", "--freeze", world.home], check=True)
    try:
        code = f"from hermesd_tmp.linux.space import space_at; assert space_at('{world.home}').free"
        world.python(code, env={"PYTHONPATH": os.path.dirname(world.program[1])})
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", world.home], check=True)
    assert subprocess.run(["umount", world.home]).returncode == 0


def test_without_sysfs_the_answer_of_statvfs_stands(world):
    btrfs_home(world)
    before = free(world)
    world.write("file", bytes(40 * MIB))
    subprocess.run(["mount", "-t", "tmpfs", "none", "/sys/fs/btrfs"], check=True)
    try:
        assert free(world) == pytest.approx(before, abs=5 * MIB)
        assert os.statvfs(world.home).f_fsid not in btrfs._known
    finally:
        subprocess.run(["umount", "/sys/fs/btrfs"], check=True)
    assert free(world) == pytest.approx(before - 40 * MIB, abs=5 * MIB)


@pytest.mark.parametrize("answer", [ERRNO | 1, ERRNO | 38, KILL], ids=["EPERM", "ENOSYS", "SIGSYS"])
def test_a_seccomp_filter_leaves_the_answer_of_statvfs(world, answer):
    world.small_disk("tmpfs", world.home)
    assert world.json("status", env={"TEST_PRELUDE": filtering(answer)})["total_bytes"] == 64 * MIB


def test_it_needs_no_descriptor(world):
    world.small_disk("tmpfs", world.home)
    code = "import resource\nfrom hermesd_tmp.linux.space import space_at\n"
    code += "resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))\nprint(space_at('not/yet').total)"
    assert int(world.library(code, cwd=world.home)) == 64 * MIB
