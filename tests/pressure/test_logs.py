"""Logs without end, at the default settings."""

import contextlib
import re
import sqlite3

import pytest
from support.pausing import ONE_AT_A_TIME, ends_well
from support.reclaiming import Reclaiming
from support.world import MIB, until

pytestmark = ONE_AT_A_TIME

# 400 MiB of numbered lines, at about 50 MiB a second. Given a path, it opens that anew for each write.
WRITER = """
import sys, time
for number in range(1600):
    with open(sys.argv[1], "ab", 0) if sys.argv[1:] else open(1, "wb", 0, closefd=False) as log:
        assert log.write(b"%07d\\n" % number * 32768) == 262144
    time.sleep(0.004)
print(file=open("done", "w"))
"""
WAYS = {
    "appended, deep": ('mkdir -p $TMPDIR/a/b/tasks; "$@" >> $TMPDIR/a/b/tasks/x.output', "a/b/tasks/x.output"),
    "at the top": ('"$@" > $TMPDIR/server.log 2>&1', "server.log"),
    "opened for each line": ('"$@" $TMPDIR/hermes_bg_a.log', "hermes_bg_a.log"),
}


def check_trimmed(world, log, may_pause=False):
    assert (world.top / "done").exists() and (may_pause or "is paused" not in world.log())
    with open(log, "rb") as file:
        assert file.read(MIB) == b"".join(b"%07d\n" % number * 32768 for number in range(4))
        assert file.readline() == b"\n" and re.fullmatch(rb"\[hermesd-tmp removed [\d,]+ bytes .*\]\n", file.readline())
        file.seek(-64 * MIB, 2)
        assert file.read() == b"".join(b"%07d\n" % number * 32768 for number in range(1600 - 256, 1600))
    assert log.name in world.logged("from the middle")


def write(world, script):
    world.serve()
    ends_well(world.spawn("sh", "-ec", script, "-", world.program[0], "-c", WRITER, env={"TMPDIR": str(world.cache)}))


def test_on_every_file_system(any_disk, request):
    script, path = WAYS["appended, deep"]
    write(any_disk, script)
    # btrfs and XFS write the range out before they punch it. On a busy machine, a short pause bridges that.
    check_trimmed(any_disk, any_disk.cache / path, request.node.callspec.id in ("btrfs", "xfs"))


@pytest.mark.parametrize("way", ["at the top", "opened for each line", "job that has exited", "scratch"])
def test_however_it_is_written(world, way):
    world.small_disk("tmpfs", world.home / ("cache/scratch" if way == "scratch" else ""), megabytes=256)
    world.mkdir(world.cache)
    if way == "scratch":  # on a disk of its own
        world.configure(manage="[terminal, scratch]")
        write(world, '"$@" >> $TMPDIR/../scratch/a.log')
        log = world.home / "cache/scratch/a.log"
    elif way == "job that has exited":
        world.serve()
        job = world.json("run", "--detach", "--", "sh", "-c", '"$@" &', "-", world.program[0], "-c", WRITER)
        log = world.cache / job["log"]
        until(lambda: (world.top / "done").exists() and (world.cache / job["exit"]).exists())
    else:
        write(world, WAYS[way][0])
        log = world.cache / WAYS[way][1]
    check_trimmed(world, log)


def test_no_hole_is_punched_in_anything_but_a_log(small_disk, home):
    world = small_disk
    world.configure(log_tail="1M", min_free="99%", runaway="warn")
    names = [
        "data.bin",
        "a.log.gz",
        "db/000003.log",
        "catalog",
        "unpacked.log",
        "kept/a.log",
        "../outside.log",
        "real.log",
    ]
    for name in (*names, "kept/.hermes-keep"):
        world.write(name, b"x" * (4 * MIB))
    world.sh("head -c 4M /dev/urandom > noise; gzip < noise > a.output; tar cf tar.log noise")
    with contextlib.closing(sqlite3.connect(world.cache / "audit.log")) as database:
        database.execute("create table t as select randomblob(4000000)")
    world.own(world.cache / "audit.log")
    data = {name: (world.cache / name).read_bytes() for name in ("a.output", "tar.log", "audit.log")}
    (world.cache / "link.log").symlink_to("../outside.log")
    (world.cache / "linked").symlink_to("..")
    appended = [name for name in (*names, *data, "link.log", "linked/outside.log") if name != "unpacked.log"]
    with contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(open(world.cache / name, "ab", 0)) for name in appended}
        files["unpacked.log"] = stack.enter_context(open(world.cache / "unpacked.log", "r+b", 0))
        for file in files.values():  # each in its turn is the whole cause
            (reclaiming := Reclaiming(home)).note_logs()
            file.seek(0, 2)
            file.write(b"x" * MIB)
            reclaiming.reclaim(under=127 * MIB)
    assert [name for name in names if b"\0" in (world.cache / name).read_bytes()] == ["real.log"]
    assert [name for name in data if (world.cache / name).read_bytes() != data[name] + b"x" * MIB] == []


def test_a_log_that_no_job_writes_is_trimmed_too(world):
    world.small_disk("tmpfs", world.home, megabytes=256)
    world.mkdir(world.cache)
    world.serve()
    ends_well(world.spawn("sh", "-ec", f'"$@" >> {world.cache}/server.log', "-", world.program[0], "-c", WRITER))
    check_trimmed(world, world.cache / "server.log")
    [trim] = [each for each in world.client.history()["incidents"] if each["kind"] == "trim"]
    assert trim["path"] == str(world.cache / "server.log") and trim["bytes"] > 100 * MIB and "were freed" in trim["end"]


def test_one_that_is_written_in_bursts_and_ends_over_the_floor_keeps_every_byte(world):
    world.small_disk("tmpfs", world.home, megabytes=256)
    log = world.write("hermes_bg_a.log", b"x" * (150 * MIB))
    world.fill_to(40 * MIB)
    world.serve()
    code = "import sys, time\nfor _ in range(4):\n    open(sys.argv[1], 'ab').write(b'x' * (7 << 20)); time.sleep(0.2)"
    world.run(world.program[0], "-c", code, log)
    world.logged("under the mark")
    world.client.list()  # behind relief, on the worker
    assert log.read_bytes() == b"x" * (178 * MIB)
