"""What system/test_quotas.py runs inside kernel-box. Never run it elsewhere: it formats the guest's two disks."""

import ctypes
import errno
import os
import pickle
import subprocess
from pathlib import Path

import pytest

from hermesd_tmp.linux.space import Amount, space_at
from hermesd_tmp.pressure.gain import Gain
from support.seccomp import ERRNO, filtering
from support.world import DAY, MIB, OTHER_USER, USER, until

if not os.path.exists("/kbox/command"):
    pytest.skip("runs only inside kernel-box", allow_module_level=True)

CLONE_NEWUSER = 0x10000000
MKFS = {"ext4": "mkfs.ext4 -qF -m0 -E lazy_journal_init -O quota /dev/vda", "xfs": "mkfs.xfs -qf /dev/vdb"}


def sh(command):
    subprocess.run(command, shell=True, check=True)


class Disk:
    def __init__(self, kind, path):
        self.kind, self.path, self.device = kind, path, MKFS[kind].split()[-1]

    def remount(self, options):
        sh(f"umount {self.path} && mount -o {options} {self.device} {self.path}")

    def limit(self, who=f"-u {USER}", soft=0, hard=0, soft_inodes=0, inodes=0):
        sh(f"setquota {who} {soft * 1024} {hard * 1024} {soft_inodes} {inodes} {self.path}")

    def grace(self, seconds):
        sh(f"setquota -t {seconds} {seconds} {self.path}")

    def write(self, name, megabytes):
        def write():
            with open(self.path / name, "wb") as file:
                os.posix_fallocate(file.fileno(), 0, megabytes * MIB)

        return as_user(write)

    def space(self, below="", **who):
        return as_user(lambda: space_at(str(self.path / below)), **who)


def as_user(function, user=USER, groups=()):
    """Its result, or the errno of its failure. A fork, since starting Python takes this kernel a second."""
    read, write = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setgroups(groups)
            os.setgid(user)
            os.setuid(user)
            os.write(write, pickle.dumps(function()))
        except Exception as error:
            os.write(write, pickle.dumps(getattr(error, "errno", error)))
        finally:
            os._exit(0)
    os.close(write)
    with open(read, "rb") as answer:
        os.waitpid(pid, 0)
        return pickle.load(answer)


def about(megabytes):
    return pytest.approx(megabytes * MIB, abs=MIB)


@pytest.fixture(scope="module", autouse=True)
def quota_format():
    sh("modprobe quota_v2")


@pytest.fixture(params=MKFS)
def disk(request, world):
    disk = Disk(request.param, world.home)
    sh(MKFS[disk.kind])
    world.own(world.mount("-o", "usrquota,grpquota", disk.device, world.home))
    return disk


def test_the_tightest_limit_counts(disk):
    assert not disk.space().is_quota
    disk.limit(hard=10_000, inodes=10**8)
    assert disk.space() == space_at(str(disk.path))

    disk.limit(hard=100)
    disk.write("file", 40)
    for path in ("", "file", "not/there/yet"):
        space = disk.space(path)
        assert (space.free, space.total, space.is_quota) == (about(60), 100 * MIB, True) and space.free_inodes > 1000
    assert disk.write("more", 61) == errno.EDQUOT and disk.write("more", 59) is None
    (disk.path / "more").unlink()
    assert not disk.space(user=OTHER_USER).is_quota

    disk.limit(f"-g {USER}", hard=70)
    assert disk.space().total == 70 * MIB
    disk.limit(hard=30)
    assert disk.space()[:2] == (0, 30 * MIB)


def test_inodes(disk):
    disk.limit(inodes=10)
    space = disk.space()
    assert space[2:] == (9, 10, True) and space.total > 400 * MIB
    assert [disk.write(str(number), 1) for number in range(10)] == [None] * 9 + [errno.EDQUOT]
    assert disk.space().free_inodes == 0


def test_the_group_is_the_one_that_new_files_get(disk):
    disk.limit(f"-g {OTHER_USER}", hard=50)
    os.chown(disk.path, USER, OTHER_USER)
    assert not disk.space(groups=[OTHER_USER]).is_quota
    disk.path.chmod(0o2755)
    assert disk.space(groups=[OTHER_USER]).total == 50 * MIB
    assert not disk.space().is_quota  # the kernel tells only members
    disk.path.chmod(0o755)
    disk.remount("usrquota,grpquota,grpid")
    assert disk.space(groups=[OTHER_USER]).total == 50 * MIB


def test_a_soft_limit_counts_on_the_last_day_of_its_grace(disk):
    disk.limit(soft=20, hard=100, soft_inodes=2, inodes=50)
    assert disk.space()[1::2] == (100 * MIB, 50)
    disk.grace(7 * DAY)
    assert [disk.write(name, 15) for name in "ab"] == [None, None]
    assert disk.space()[:4] == (about(70), 100 * MIB, 47, 50)
    for seconds in (DAY // 2, 1):
        sh(f"setquota -u {USER} -T {seconds} {seconds} {disk.path}")
        assert disk.space()[:4] == (0, 20 * MIB, 0, 2)
    until(lambda: disk.write("c", 1) == errno.EDQUOT)
    disk.limit(soft=20)
    sh(f"setquota -u {USER} -T 1 1 {disk.path}")  # on ext4, new limits start a new grace
    assert disk.space()[:2] == (0, 20 * MIB)


def test_limits_that_are_not_enforced_do_not_count(disk):
    disk.limit(hard=10)
    disk.remount("uqnoenforce" if disk.kind == "xfs" else "defaults")
    assert disk.write("file", 20) is None and not disk.space().is_quota


def test_root_is_exempt_as_the_kernel_has_it(disk):
    for who in ("-u 0", "-g 0"):
        disk.limit(who, hard=10)
    sh(f"fallocate -l 20M {disk.path}/file")
    assert not space_at(str(disk.path)).is_quota

    disk.limit(f"-g {OTHER_USER}", hard=10)
    os.chown(disk.path, 0, OTHER_USER)
    disk.path.chmod(0o2755)
    is_refused = subprocess.run(["fallocate", "-l", "20M", disk.path / "shared"], capture_output=True).returncode != 0
    assert space_at(str(disk.path)).is_quota == is_refused == (disk.kind == "xfs")


def test_the_root_of_a_rootless_container_is_not(disk):
    def look():
        libc = ctypes.CDLL(None)
        assert libc.prctl(4, 1, 0, 0, 0) == libc.unshare(CLONE_NEWUSER) == 0  # dumpable, to write its own map
        Path("/proc/self/uid_map").write_text(f"0 {USER} 1")
        return os.geteuid(), space_at(str(disk.path)).total

    disk.limit(hard=100)
    assert as_user(look) == (0, 100 * MIB)


def test_gain_shows_beyond_the_limit_too(disk):
    def delete():
        gain = Gain(str(disk.path))
        gain.prepare()
        (disk.path / "a").unlink()
        gain.expect(Amount(20 * MIB, 1))
        return gain.confirm(), gain.freed.bytes, gain.space().free

    for name in "ab":
        disk.write(name, 20)
    disk.limit(hard=10)
    assert as_user(delete) == (True, about(20), 0)


def test_the_trash_makes_way_and_need_is_refused(world, disk):
    disk.limit(hard=100)
    world.write("hermes_expired", bytes(40 * MIB), hours=100)
    client = world.serve()
    status = client.status({})
    assert (status["total_bytes"], status["min_free_bytes"], status["free_bytes"]) == (100 * MIB, 10 * MIB, about(60))
    assert world.json("new", "--need", "300M", code=1)["error"]["name"] == "no_space" and world.listed(world.trash)
    event = world.events()
    assert disk.write("download", 55) is None
    assert event("space.low")["freed_bytes"] == about(40)
    assert disk.write("more", 30) is None and not client.explain("hermes_expired")["restorable"]
    disk.write("rest", 10)
    until(lambda: client.status({})["pressure"] and client.status({})["alerts"])
    findings = world.json("doctor", code=None)["findings"]
    assert "warn" in {finding["level"] for finding in findings if finding["check"] == "space"}


def test_a_filter_on_other_calls_does_not_hide_it(disk):
    def look():
        exec(filtering(ERRNO | errno.EPERM, call=179), {})  # quotactl, as in the units
        return space_at(str(disk.path)).total

    disk.limit(hard=100)
    assert as_user(look) == 100 * MIB
