"""A warning names what grew, and a command that helps."""

import os
import re
import shlex
import subprocess

import pytest
from support.pausing import start
from support.world import IS_ROOT, MIB, USER, require, until


def pile_up(world, directory, left):
    number = 0
    while os.statvfs(directory).f_bavail * os.statvfs(directory).f_frsize > left:
        world.write(directory / f"run-{(number := number + 1)}/out.md", bytes(MIB))


def follow(world, alert):
    """Run the command in the message. Returns what that has freed, of which a reserve would take some."""
    before, command = world.free(), re.search(r"run: (.*)$", alert["message"])[1]
    assert command == alert["advice"]["command"]
    world.run("sh", "-c", command.replace("hermesd-tmp", shlex.join(world.program)))
    until(lambda: world.free() - before >= alert["advice"]["bytes"] - MIB)
    return world.free() - before


def test_tmp_is_watched_and_never_touched(world):
    require(IS_ROOT, "needs root")
    world.small_disk("tmpfs", world.top / "tmp")
    as_user = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
    world.serve(
        prefix=["unshare", "-m", "sh", "-c", f'mount --bind {world.top}/tmp /tmp; exec "$@"', "-", *as_user], user=0
    )
    event, old = world.events(), world.write(world.top / "tmp/hermes_old", bytes(MIB), hours=500)
    pile_up(world, world.mkdir(world.top / "tmp/task"), 3 * MIB)
    alert = event("space.low", forecast=False)
    assert (alert["path"], alert["managed"], alert["grown"]["path"]) == ("/tmp", False, "/tmp/task")
    assert "/tmp/task has lately gained" in world.logged("The disk under /tmp has") and old.exists()


@pytest.mark.parametrize("folder", [".hermes/cron/output", "projects/a/b/c/d/build"])
def test_the_folder_that_grew_elsewhere_in_the_home(world, folder):
    world.small_disk("tmpfs", top := world.top / "disk", inodes=40_000)
    world.env["HOME"], world.home = str(top), top / ".hermes"
    world.sh("seq -f node_modules/%g 3000 | xargs mkdir -p; mkdir -p .hermes/cache/terminal", cwd=top)
    world.write(top / "old/film", bytes(20 * MIB))
    target = world.mkdir(top / folder)
    world.serve()
    event = world.events()
    pile_up(world, target, 3 * MIB)
    alert = event("space.low", forecast=False)
    assert (alert["cause"], alert["grown"]["path"]) == ("elsewhere", str(target))
    assert alert["message"].endswith(f"hermesd-tmp du {target}")


def test_a_writer_in_another_subvolume_is_named(world):
    world.small_disk("btrfs", world.home, megabytes=256)
    subprocess.run(["btrfs", "-q", "subvolume", "create", world.home / "sub"], check=True)
    world.own(world.home / "sub")
    world.serve()
    event = world.events()
    writer = world.python(
        f"f = open('a', 'wb'); os.posix_fallocate(f.fileno(), 0, {world.free() - 20 * MIB})", cwd=world.home / "sub"
    )
    assert event("space.low")["writers"][0]["pid"] == writer.pid


def test_the_advice_is_the_gentlest_prune_that_is_enough(small_disk):
    world = small_disk
    for name, hours, megabytes in (("a", 7, 2), ("b", 2, 30), ("c", 0, 30)):
        world.write(f"hermes_{name}", bytes(megabytes * MIB), hours=hours)
    world.configure(reserve="off")
    world.serve()
    event = world.events()
    world.fill_to(2 * MIB)
    alert = event("space.low", forecast=False)
    assert (
        alert["advice"]["command"].startswith("hermesd-tmp prune --older-than 1h --before ")
        and "To free 32.0 MiB" in alert["message"]
    )
    assert "--older-than 1h" in world.json("new", "--need", "20M", code=1)["error"]["hint"]
    assert follow(world, alert) == pytest.approx(32 * MIB, abs=MIB) and world.names() == ["hermes_c"]
    event("space.ok")


def test_status_has_one_current_figure(small_disk):
    world = small_disk
    world.configure(reserve="off")  # which would come back after so steep a fall
    client, event = world.serve(), world.events()
    world.fill_to(10 * MIB)
    event("space.low")
    world.fill_to(2 * MIB)
    status = client.status({})
    assert status["free_bytes"] == status["filesystem"]["free_bytes"] == status["alerts"][0]["free_bytes"] <= 2 * MIB
    shown = world.cli("status")
    assert len(set(re.findall(r"([\d.]+ \w+) free", shown.stdout + shown.stderr))) == 1


def test_nor_does_it_keep_the_rate_of_a_writer_that_has_ended(small_disk):
    world = small_disk
    world.configure(reserve="off", min_free="100M")
    client, event = world.serve(), world.events()
    writer = start(world, argv=["sh", "-c", "while head -c 256k /dev/zero; do sleep 0.02; done"], env={})
    assert event("space.low", forecast=False)["growth"] > 0
    writer.kill()
    world.next_sweep()
    (alert,) = client.status({})["alerts"]
    assert (alert["growth"], alert["seconds_to_full"], alert["growing"]) == (0, None, [])
    assert "data.bin" in alert["message"] and "/s" not in alert["message"].replace(str(world.top), "")


@pytest.mark.parametrize("is_pinned", [False, True])
def test_or_it_removes_the_one_large_entry_and_no_bystander(small_disk, is_pinned):
    world = small_disk
    world.write("bystander", bytes(20 * MIB))
    world.write("hog", bytes(105 * MIB))
    world.configure(reserve="off")
    is_pinned and world.cli("pin", "hog")
    client = world.serve()
    (alert,) = until(lambda: client.status({})["alerts"])
    assert ("which is pinned" in alert["message"]) == is_pinned
    assert follow(world, alert) >= 105 * MIB and world.names() == ["bystander"]


def test_the_advice_for_a_leak_spares_a_directory_with_its_prefix(small_disk):
    world = small_disk
    world.write("tmp.work/results.db", bytes(10 * MIB))
    world.configure(reserve="off")
    world.serve()
    event = world.events()
    while world.free() > 10 * MIB:
        world.write(f"tmp.{os.urandom(5).hex()}", bytes(2 * MIB))
        seen = world.now()
        until(lambda: world.free() > 30 * MIB or world.now() > seen + 0.15)  # noqa: B023
    assert follow(world, event("space.low", forecast=False)) > MIB and "tmp.work" in world.names()


def test_one_profile_that_cannot_be_read_keeps_no_warning_back(small_disk):
    cache = small_disk.mkdir(small_disk.home / "profiles/work/cache/terminal")
    small_disk.configure(home=small_disk.home / "profiles/work")
    small_disk.serve()
    event = small_disk.events()
    cache.chmod(0)
    small_disk.fill_to(5 * MIB)
    assert event("space.low")["cause"] == "elsewhere"
