"""File systems that are not ext4 in good health."""

import contextlib
import fcntl
import itertools
import os
import struct
import subprocess

import pytest
from support.world import MIB, until

from hermesd_tmp import Error

EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


def fill(world):
    """Data and metadata both, until not even a tiny file fits."""
    for attempt in range(3):
        with contextlib.suppress(OSError), open(world.home / f"big{attempt}", "wb", 0) as file:
            while file.write(bytes(MIB)):
                pass
        with contextlib.suppress(OSError):
            for number in itertools.count():
                (world.home / f"{attempt}.{number}").write_bytes(bytes(2000))
        os.sync()


def test_a_completely_full_btrfs(world):
    world.small_disk("btrfs", world.home)
    world.write("hermes_old", os.urandom(30 * MIB), hours=71)
    world.write(world.top / "managed/config.yaml", "hermesd_tmp: {min_free: off}\n")
    client = world.serve()
    session = os.path.basename(client.session_open(ttl="9d", env={})["path"])
    fill(world)
    for _ in range(2):
        with pytest.raises(Error) as refusal:
            for _ in range(50_000):
                client.session_open(env={})
        assert refusal.value.name == "no_space"
        assert client.explain(session)["reason"] == "leased" and client.history() and client.status({})
        world.daemon.kill()
        world.daemon.wait()
        client = world.serve(wait=False)
    assert world.json("new", "--need", "1M", code=1)["error"]["name"] == "no_space"
    world.write(world.top / "managed/config.yaml", "hermesd_tmp: {min_free: 10M}\n")
    until(lambda: "hermes_old" not in world.names())
    assert client.explain("hermes_old")["reason"] == "pressure" and session in world.names()


@pytest.mark.parametrize("daemon", [False, True])
def test_a_lease_and_a_pin_outlast_a_power_cut(world, daemon):
    world.small_disk("ext4", world.home)
    subprocess.run(["mount", "-o", "remount,commit=300", world.home], check=True)
    world.write("hermes_a")
    os.sync()
    if daemon:
        world.serve()
    world.cli("pin", "hermes_a", "--for", "30d")
    for _ in range(2):
        world.cli("new", "--ttl", "30d")
    acknowledged = world.now()
    until(lambda: not daemon or world.now() > acknowledged + 2)
    fd = os.open(world.home, os.O_RDONLY)
    fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
    os.close(fd)
    if daemon:
        world.end(world.daemon)
    subprocess.run(["umount", world.home], check=True)
    world.mount("-o", "loop", world.top / ".hermes.img", world.home)
    world.advance(200)
    assert world.json("prune")["kept"] == {"leased": 2, "pinned": 1}


@pytest.mark.parametrize("daemon", [False, True])
def test_a_home_on_fuse_with_direct_io(world, daemon):
    world.fuse(world.home, "direct_io")
    world.job("old", 100)
    if daemon:
        world.serve()
        assert world.json("restore", "hermes_bg_old")
    session = world.json("new", "--ttl", "9d")
    world.advance(100)
    result = world.json("prune")
    assert (session["warnings"], result["warnings"], result["kept"]) == ([], [], {"leased": 1})
    assert world.json("history")["entries"][0]["name"] == "hermes_bg_old"
