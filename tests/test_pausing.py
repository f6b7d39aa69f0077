"""A writer that nothing else can make room for is paused, and nobody else is."""

import os
import pty
import signal
import subprocess

import pytest
from support.world import IS_ROOT, MIB, OTHER_USER, require, until

from hermesd_tmp import Error
from hermesd_tmp.linux import process, writers
from hermesd_tmp.rules.pausing import is_hermes, runaways
from hermesd_tmp.rules.space import Amount

# Numbered blocks of 256 KiB, at about 40 MiB a second. It fails at the first write that does.
WRITER = """
import sys, time
for number in range(int(sys.argv[1])):
    assert sys.stdout.buffer.raw.write(b"%07d\\n" % number * 32768) == 262144
    time.sleep(0.005)
"""


def start(world, path=None, blocks=320, argv=None, **options):
    """With 60 MiB of room, it wants 80."""
    with open(path or world.cache / "data.bin", "wb") as file:
        world.own(file.name)
        argv = argv or [world.program[0], "-c", WRITER]
        return world.spawn(*argv, blocks, stdout=file, stderr=subprocess.DEVNULL, **options)


def is_stopped(pid):
    return process.find(pid).is_stopped


@pytest.fixture
def tight(small_disk):
    small_disk.fill_to(60 * MIB)
    small_disk.serve()
    return small_disk


@pytest.fixture
def paused(tight):
    writer = start(tight)
    until(lambda: tight.client.status({})["paused"] and is_stopped(writer.pid))
    return writer


def test_it_is_paused_with_every_byte_whole_and_finishes_once_there_is_room(any_disk):
    world = any_disk
    world.fill_to(60 * MIB)
    client, event = world.serve(), world.events()
    writer = start(world)
    assert event("job.paused").items() >= {"pid": writer.pid, "path": str(world.cache / "data.bin")}.items()
    until(lambda: is_stopped(writer.pid))
    assert [row["pid"] for row in client.status({})["paused"]] == [writer.pid]
    for said in (world.cli("status").stderr, world.cli("doctor").stdout, world.logged("is paused")):
        assert f"hermesd-tmp resume {writer.pid}; kill {writer.pid}" in said
    (world.home / "download").unlink()
    world.sync()
    assert event("job.resumed")["pid"] == writer.pid and writer.wait() == 0
    assert (world.cache / "data.bin").read_bytes() == b"".join(b"%07d\n" % number * 32768 for number in range(320))
    assert client.status({})["paused"] == []


def test_so_are_all_who_share_the_file_and_no_bystander(tight):
    bystander = start(
        tight, tight.cache / "slow", 10_000, [tight.program[0], "-c", WRITER.replace("32768) == 262144", "8)")]
    )
    loop = "for n in $(seq $1); do head -c 256K /dev/zero || exit 1; sleep 0.005; done"
    shell = start(tight, tight.home / "outside", argv=["sh", "-c", loop, "-"], env={"TMPDIR": str(tight.cache)})
    until(lambda: is_stopped(shell.pid))
    assert not is_stopped(bystander.pid)
    (tight.home / "download").unlink()
    assert shell.wait() == 0 and (tight.home / "outside").stat().st_size == 80 * MIB


CLOSING = {
    "frames": 'mkdir $TMPDIR/frames; exec "$0" -c "$1"',
    "a loop": "for n in $(seq 320); do head -c 256K /dev/zero >> $TMPDIR/data.bin; sleep 0.01; done",
}
FRAMES = """
import os, time
for number in range(640):
    with open(f"{os.environ['TMPDIR']}/frames/{number}", "wb") as file:
        file.write(bytes(131072))
    time.sleep(0.005)
"""


@pytest.mark.parametrize("way", CLOSING)
def test_so_is_a_writer_that_keeps_no_file_open(any_disk, way):
    world, env = any_disk, {"TMPDIR": str(any_disk.cache)}
    world.fill_to(60 * MIB)
    world.serve()
    event = world.events()
    writer = world.spawn("sh", "-ec", CLOSING[way], world.program[0], FRAMES, env=env)
    assert event("job.paused")["path"].startswith(f"{world.cache}/")
    until(lambda: is_stopped(writer.pid))
    (world.home / "download").unlink()
    world.sync()
    assert writer.wait() == 0


def test_but_not_one_that_writes_as_fast_to_another_disk(tight):
    loop = 'for n in $(seq 200); do head -c 256K /dev/zero >> "$0"; sleep 0.01; done'
    bystander = tight.spawn("sh", "-ec", loop, tight.top / "elsewhere", env={"TMPDIR": str(tight.cache)})
    assert tight.spawn("sh", "-ec", loop.replace("200", "228"), tight.home / "download").wait() == 0
    assert bystander.wait() == 0 and tight.free() < tight.mark / 4 and "is paused" not in tight.log()


def test_three_writers_that_fill_it_together(tight):
    three = [
        start(tight, tight.cache / name, 110, [tight.program[0], "-c", WRITER.replace("0.005", "0.03")])
        for name in "abc"
    ]
    until(lambda: all(is_stopped(each.pid) for each in three))
    (tight.home / "download").unlink()
    assert [each.wait() for each in three] == [0] * 3


@pytest.mark.parametrize("who", ["hermes", "hermes with the plugin", "terminal", "other user", "stranger", "warn"])
def test_who_is_never_paused(tight, who):
    world, options = tight, {}
    if who == "hermes":
        options["argv"] = [world.program[0], world.write(world.top / "bin/hermes", WRITER)]
    elif who == "hermes with the plugin":
        code = "from hermesd_tmp.hermes_plugin import register; from unittest.mock import Mock; register(Mock())\n"
        options = {
            "argv": [world.program[0], "-c", code + WRITER],
            "env": {"PYTHONPATH": os.path.dirname(world.program[1])},
        }
    elif who == "terminal":
        master, slave = pty.openpty()
        world.cleanup.callback(lambda: (os.close(master), os.close(slave)))
        options = {"argv": ["setsid", "-c", world.program[0], "-c", WRITER], "stdin": slave, "start_new_session": False}
    elif who == "other user":
        require(IS_ROOT, "needs a second user")
        options["user"] = OTHER_USER
    elif who == "stranger":  # neither its file nor its TMPDIR is in a cache
        options["path"] = world.home / "outside"
    else:
        world.configure(runaway="warn")
    assert start(world, **options).wait(60) == 1 and "is paused" not in world.log()


def test_no_signal_reaches_the_next_owner_of_a_pid(world):
    other = world.spawn("sleep", "600")
    found = process.find(other.pid)
    assert not writers.send(found._replace(start_ticks=found.start_ticks - 1).identity, signal.SIGKILL)
    assert writers.send(found.identity, signal.SIGTERM) and other.wait() == -signal.SIGTERM


@pytest.mark.parametrize("way", ["resume", "SIGCONT"])
def test_once_resumed_it_is_not_paused_again(tight, paused, way):
    with pytest.raises(Error, match="was not paused"):
        tight.client.resume(os.getpid())
    if way == "resume":
        assert f"Resumed pid {paused.pid}" in tight.cli("resume", paused.pid).stdout
    else:
        paused.send_signal(signal.SIGCONT)
    assert paused.wait(60) == 1 and tight.log().count("is paused") == 1


def test_kill_ends_it(paused):
    paused.terminate()
    assert paused.wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("fate", ["stopped", "killed", "killed and uninstalled"])
def test_it_never_stays_paused_for_want_of_a_daemon(tight, paused, fate):
    if fate == "stopped":
        tight.stop()
    elif fate == "killed":
        tight.daemon.kill()
    else:
        tight.end(tight.daemon)  # with its guard
        assert tight.json("status")["paused"][0]["pid"] == paused.pid
        assert f"resumed pid {paused.pid}" in tight.cli("uninstall").stdout
    assert paused.wait(60) == 1


def test_the_next_daemon_finds_it(tight, paused):
    tight.daemon.kill()
    group = tight.daemon.pid
    tight.daemon.wait()
    assert tight.serve().status({})["paused"][0]["pid"] == paused.pid
    until(
        lambda: subprocess.run(["pgrep", "-g", str(group), "-r", "R,S,D"], capture_output=True).returncode
    )  # its guard
    assert is_stopped(paused.pid)
    (tight.home / "download").unlink()
    assert paused.wait(60) == 0


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/venv/bin/python3 /venv/bin/hermes chat", True),
        ("python -u -m hermes_cli.main gateway run", True),
        ("hermes", True),
        ("python /src/gateway/run.py", True),
        ("/hermes/venv/bin/python /cache/hermes_sandbox_a/script.py", False),
        ("cat hermes", False),
        ("python -m hermesd_tmp run", False),
    ],
)
def test_telling_hermes(command, expected):
    assert is_hermes(command.split()) == expected


@pytest.mark.parametrize(("growth", "expected"), [([70, 30], [0]), ([34, 33, 33], [0, 1]), ([40], []), ([9] * 11, [])])
def test_the_fewest_files_that_are_most_of_the_fall(growth, expected):
    assert runaways(dict(enumerate(growth)), 100, Amount(100, 0)) == expected
