"""Work that fits is left alone, however far under the mark it takes the disk."""

import os
import shutil
import signal

import pytest
from support.pausing import ONE_AT_A_TIME, start
from support.workloads import PREPARE, WORKLOADS
from support.world import MIB, World, require_programs, until, usually

from hermesd_tmp.linux import process

pytestmark = ONE_AT_A_TIME


def disk_with(world, megabytes, free):
    world.small_disk("ext4", world.home, megabytes=megabytes, inodes=50_000)
    world.mkdir(world.cache)
    world.fill_to(free * MIB)
    world.serve()
    return {"TMPDIR": str(world.cache)}


def test_an_unpacked_log_keeps_every_line(world):
    env = disk_with(world, 20 * 1024, 2150)
    script = "for n in $(seq 50); do yes $n | head -c 5M; sleep 0.02; done > access.log"
    world.sh(script, env=env)
    world.logged("under the mark")
    assert world.sh("tr -d '\\0' < access.log | wc -c") == f"{250 * MIB}\n"


def test_the_parts_of_a_running_script_stay(world):
    env = disk_with(world, 1024, 180)
    for _ in range(30):
        world.sh("head -c 4M /dev/zero > $(mktemp); sleep 0.1", env=env)
        world.advance(1 / 60)
    until(lambda: world.client.status({})["alerts"])
    assert len(world.names()) == 30


def test_the_frames_of_a_render_that_has_ended_stay(world):
    env = disk_with(world, 1024, 180)
    world.sh("for n in $(seq -w 0001 0030); do head -c 4M /dev/zero > frame_$n.png; sleep 0.05; done", env=env)
    world.next_sweep()
    until(lambda: world.client.status({})["alerts"])
    assert len(world.names()) == 30


def test_a_copy_that_takes_most_of_what_is_left_finishes(world):
    env = disk_with(world, 20 * 1024, 1000)
    world.sh(f"truncate -s 600M {world.top}/source; cp --sparse=never {world.top}/source copy", env=env)
    assert (world.cache / "copy").stat().st_blocks * 512 >= 600 * MIB and "paused" not in world.log()


def test_making_room_by_compressing_a_log_finishes_even_under_the_floor(world):
    world.small_disk("ext4", world.home, megabytes=20 * 1024)
    world.sh("seq 8000000 > old.log", cwd=world.mkdir(world.cache))
    world.fill_to(50 * MIB)
    world.serve()
    world.sh("gzip -1 old.log", env={"TMPDIR": str(world.cache)})
    assert world.sh("gzip -dc old.log.gz | wc -l") == "8000000\n" and "paused" not in world.log()


SMALL_JOB = "until [ -e ../../../done ]; do head -c 2M /dev/zero > part; sleep 0.03; rm part; sleep 0.01; done"
FILLERS = {
    "steady": "while head -c 256K /dev/zero; do sleep 0.005; done > big",
    "in bursts": "while head -c 3M /dev/zero; do sleep 0.15; done > big",
}


@pytest.mark.parametrize("way", FILLERS)
def test_a_small_job_is_not_paused_for_the_user_s_own_script(world, way):
    env = disk_with(world, 1024, 120)
    job, waiting = world.spawn("sh", "-c", SMALL_JOB, cwd=world.cache, env=env), world.spawn("sleep", "600", env=env)
    world.run("sh", "-c", FILLERS[way], cwd=world.home, code=None)
    world.write(world.top / "done")
    assert job.wait(60) == 0 and "is paused" not in world.log()
    until(lambda: not process.find(waiting.pid).is_stopped)


@pytest.mark.parametrize("count", usually([1, 2], 2))
def test_a_job_that_keeps_replacing_a_file_goes_on_beside_those_that_are_paused(world, count):
    env = disk_with(world, 8192, 200)
    loop = "until [ -e ../../../done ]; do head -c 8M /dev/zero > new; mv new file; sleep 0.03; done"
    job = world.spawn("sh", "-ec", loop, cwd=world.cache, env=env)
    until((world.cache / "file").exists)
    writers = [start(world, world.cache / f"data{number}", blocks=1600) for number in range(count)]
    until(lambda: world.log().count("is paused") >= count or any(each.poll() for each in writers))
    assert not any(each.poll() for each in writers), "it outran the guard"
    world.write(world.top / "done")
    assert {each["pid"] for each in world.client.status({})["paused"]} == {each.pid for each in writers}
    assert job.wait(60) == 0 and world.log().count("is paused") == count


APP = """
import signal, sqlite3
db = sqlite3.connect("shared.db")
db.execute("CREATE TABLE t (a)")
signal.signal(signal.SIGCONT, lambda *_: os._exit(3))
"""
IMPORT = """
import sqlite3, time
db = sqlite3.connect("shared.db")
db.execute("PRAGMA synchronous=OFF")
for _ in range(160):
    db.executemany("INSERT INTO t VALUES (?)", [[bytes(3000)]] * 250)
    db.commit()
    time.sleep(0.01)
"""


def test_an_app_that_shares_a_database_with_a_job_gets_no_signal(world):
    env = disk_with(world, 1024, 110)
    app = world.python(APP, cwd=world.cache)
    job = world.spawn(world.program[0], "-c", IMPORT, cwd=world.cache, env=env)
    assert f"process {job.pid} " in world.logged("is paused") and not process.find(app.pid).is_stopped
    (world.home / "download").unlink()
    assert job.wait(60) == 0
    app.terminate()
    assert app.wait() == -signal.SIGTERM


@pytest.fixture(scope="module")
def expected(program):
    """What the workloads start from, and what each gives with no daemon, on a disk with room."""
    require_programs("git", "zstd", "xz", "cpio", "make")
    world = World(program)
    try:
        world.sh(PREPARE, cwd=(inputs := world.mkdir(world.top / "inputs")))
        yield inputs, {name: outcome(world, name, inputs) for name in WORKLOADS}
    finally:
        world.close()


def outcome(world, name, inputs):
    """Exit status and output, which ends with the checksums of all that it has left."""
    world.mkdir(world.cache)
    sums = "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r cksum | sed 's/tmp[^ /]*//'"
    env = {"TMPDIR": str(world.cache), "IN": str(inputs), "PATH": f"{os.path.dirname(world.program[0])}:/usr/bin:/bin"}
    steps = []
    for step in (*WORKLOADS[name], sums):
        done = world.run("timeout", "-sKILL", "60", "sh", "-ec", step, cwd=world.cache, env=env, code=None)
        steps.append((done.returncode, done.stdout, done.stderr))
        world.advance(0.25)  # the model thinks, or the user is away
    for path in world.cache.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return [(code, out.replace(str(world.cache), ""), err) for code, out, err in steps][:-1], sorted(
        line for line in steps[-1][1].splitlines() if not line.endswith(("CACHEDIR.TAG", ".gitignore", ".env"))
    )


@pytest.mark.parametrize(
    ("megabytes", "free"),
    usually([(1024, 150), (1024, 98), (20 * 1024, 2090), (20 * 1024, 400)], (1024, 98), (20 * 1024, 2090)),
    ids=["1 GiB over the mark", "1 GiB under it", "20 GiB over the mark", "20 GiB under it"],
)
def test_ordinary_work_gives_the_same_with_the_daemon_as_without(world, expected, megabytes, free):
    inputs, without = expected
    assert len(without) >= 20 and not [
        (name, step) for name, (steps, _) in without.items() for step in steps if step[0]
    ]
    disk_with(world, megabytes, free)
    assert [name for name in WORKLOADS if outcome(world, name, inputs) != without[name]] == []
    assert "is paused" not in world.log()


@pytest.mark.parametrize("line", ["cat $0 $0 >> run.log", "for n in $(seq 40); do head -c 5M $0 >> run.log; done"])
def test_a_fast_log_that_ends_near_the_floor_keeps_every_byte(world, line):
    source = world.write(world.top / "source", b"x" * (100 * MIB))
    env = disk_with(world, 1024, 252)
    world.run("sh", "-ec", line, source, cwd=world.cache, env=env)
    world.logged("under the mark")
    world.client.list()  # behind relief, on the worker
    assert (world.cache / "run.log").stat().st_blocks * 512 >= 200 * MIB and "paused" not in world.log()
