"""A writer that nothing else can make room for is paused, and nobody else is."""

import os
import pty
import signal
import subprocess

import pytest
from support.homes import follow
from support.notices import Pager
from support.pausing import ONE_AT_A_TIME, WRITER, ends_well, is_stopped, start
from support.world import IS_ROOT, MIB, OTHER_USER, guards_of, require, until, usually

from hermesd_tmp import Error
from hermesd_tmp.linux import mounts, process, signals, writers
from hermesd_tmp.linux.process import is_hermes

pytestmark = ONE_AT_A_TIME


@pytest.fixture
def paused(tight):
    writer = start(tight)
    tight.logged("is paused")
    until(lambda: is_stopped(writer.pid) and "pause" in [each["kind"] for each in tight.client.history()["incidents"]])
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
        assert f"hermesd-tmp resume {writer.pid}; hermesd-tmp stop {writer.pid}" in said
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
    tight.logged("is paused")
    assert is_stopped(shell.pid) and not is_stopped(bystander.pid)
    (tight.home / "download").unlink()
    assert shell.wait() == 0 and (tight.home / "outside").stat().st_size == 80 * MIB


CLOSING = {
    "frames": 'mkdir $TMPDIR/frames; exec "$0" -c "$1"',
    "in the project": "cd $TMPDIR/../..; for n in $(seq 320); do head -c 256K /dev/zero > out$n; sleep 0.01; done",
    "a loop": "for n in $(seq 320); do head -c 256K /dev/zero >> $TMPDIR/data.bin; sleep 0.01; done",
}
FRAMES = """
import os, time
for number in range(640):
    with open(f"{os.environ['TMPDIR']}/frames/{number}", "wb") as file:
        file.write(bytes(131072))
    time.sleep(0.005)
"""


@pytest.mark.parametrize(
    ("any_disk", "way"),
    usually(
        [(kind, way) for kind in ("tmpfs", "ext4", "btrfs", "xfs") for way in CLOSING],
        ("tmpfs", "a loop"),
        ("ext4", "in the project"),
        ("btrfs", "frames"),
        ("xfs", "frames"),
    ),
    indirect=["any_disk"],
)
def test_so_is_a_writer_that_keeps_no_file_open(any_disk, way):
    world, env = any_disk, {"TMPDIR": str(any_disk.cache)}
    world.fill_to(60 * MIB)
    world.serve()
    event = world.events()
    writer = world.spawn("sh", "-ec", CLOSING[way], world.program[0], FRAMES, env=env)
    assert event("job.paused")["path"].startswith(str(world.home) if way == "in the project" else f"{world.cache}/")
    until(lambda: is_stopped(writer.pid))
    (world.home / "download").unlink()
    world.sync()
    assert writer.wait() == 0


def test_but_not_one_that_downloads_while_its_child_writes_a_little_there(tight):
    child = 'while :; do echo; sleep 0.01; done > "$0/progress" & trap "kill $!" EXIT'
    loop = 'for n in $(seq 228); do head -c 256K /dev/zero > "$1/part$n"; sleep 0.01; done'
    assert tight.spawn("sh", "-ec", f"{child}; {loop}", tight.cache, tight.home).wait(60) == 0
    assert tight.free() < tight.mark / 4 and "is paused" not in tight.log()


@pytest.mark.parametrize(
    ("opening", "is_seen"), [("3>>data 4<data", True), ("3<data 4>>data", True), ("3<data", False)]
)
def test_a_reader_neither_hides_a_writer_nor_counts_as_one(world, opening, is_seen):
    world.write("data")
    job = world.spawn(
        "sh", "-c", f"exec sleep 600 {opening}", cwd=world.cache, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    until(lambda: process.argv_of(job.pid)[0] == "sleep")
    files = writers.open_files(mounts.mount_at(str(world.cache)).device, [job.pid])
    assert [file.path for file in files] == [str(world.cache / "data")] * is_seen


def test_of_a_log_and_data_from_one_writer_the_data_is_named(tight):
    event = tight.events()
    script = '"$0" -c "$1" 320 | tee data.jsonl run.log >/dev/null'
    tight.spawn(
        "sh",
        "-c",
        script,
        tight.program[0],
        WRITER.replace("0.005", "0.015").replace(".raw", ""),  # a stop cuts a raw write to a pipe short
        cwd=tight.cache,
        env={"TMPDIR": str(tight.cache)},
    )
    assert event("job.paused")["path"] == str(tight.cache / "data.jsonl")


def test_a_file_with_no_name_counts_for_the_cache(tight):
    event = tight.events()
    code = f"import sys, tempfile; sys.stdout = tempfile.TemporaryFile('w'){WRITER}time.sleep(600)"
    tight.spawn(tight.program[0], "-c", code, 208, env={"TMPDIR": str(tight.cache)})
    assert event("space.low", forecast=False)["cause"] == "cache"


def test_but_not_one_that_writes_as_fast_to_another_disk(tight):
    loop = 'for n in $(seq 200); do head -c 256K /dev/zero >> "$0"; sleep 0.01; done'
    bystander = tight.spawn("sh", "-ec", loop, tight.top / "elsewhere", env={"TMPDIR": str(tight.cache)})
    assert tight.spawn("sh", "-ec", loop.replace("200", "228"), tight.home / "download").wait() == 0
    assert bystander.wait() == 0 and tight.free() < tight.mark / 4 and "is paused" not in tight.log()


@pytest.mark.parametrize(("count", "gap"), [(3, "0.03"), (12, "0.3")])
def test_writers_that_fill_it_together(tight_and_large, count, gap):
    world = tight_and_large
    # Or the last could finish in the room that the others have left.
    until_room = f"import os\nwhile os.path.exists('{world.home}/download'): exec({WRITER.replace('0.005', gap)!r})"
    argv = [world.program[0], "-c", until_room]
    crowd = [start(world, world.cache / f"part{number}", 330 // count, argv) for number in range(count)]
    until(lambda: "is paused" in world.log() and all(is_stopped(each.pid) for each in crowd), what="is paused")
    (world.home / "download").unlink()
    for each in crowd:
        ends_well(each)


SLOWED = """
from hermesd_tmp.pressure.relief import Relief
from hermesd_tmp.state.jobs import JobFile
def slowly(call):
    return lambda *arguments: (time.sleep({seconds}), call(*arguments))[1]
{call} = slowly({call})
"""


DELAYS = [("Relief.for_pressure", 0.02), ("Relief.for_pressure", 3), ("JobFile.write", 3)]


@pytest.mark.parametrize(("call", "seconds"), usually(DELAYS, *DELAYS[1:]))
def test_no_stop_waits_for_relief_or_the_ledger(world, call, seconds):
    world.small_disk("tmpfs", world.home, megabytes=512)  # its floor has room to try the second writer too
    world.mkdir(world.cache)
    world.fill_to(60 * MIB)
    world.serve(env={"TEST_PRELUDE": SLOWED.format(call=call, seconds=seconds)})
    fast = start(world, blocks=260)
    slow = start(world, world.cache / "slow", 80, [world.program[0], "-c", WRITER.replace("0.005", "0.1")])
    world.logged("is paused")
    until(
        lambda: world.log().count("is paused") == 2 and is_stopped(fast.pid) and is_stopped(slow.pid), what="is paused"
    )
    (world.home / "download").unlink()
    assert fast.wait() == slow.wait() == 0


def test_history_has_the_end_of_a_pause_that_ends_before_it_is_stored(small_disk):
    world = small_disk
    world.fill_to(60 * MIB)
    client = world.serve(env={"TEST_PRELUDE": SLOWED.format(call="JobFile.write", seconds=2)})
    start(world)
    world.logged("is paused")
    world.cli("stop")
    assert [each["end"] for each in client.history()["incidents"] if each["kind"] == "pause"] == ["you ended it"]


def test_a_stop_that_relief_makes_needless_is_only_a_delay(small_disk):
    world = small_disk
    world.write("hermes_idle", bytes(50 * MIB), hours=30)
    world.fill_to(60 * MIB)
    late = "import hermesd_tmp.pressure.reclaim as reclaim; reclaim._PATIENCE = 30"
    world.serve(env={"TEST_PRELUDE": SLOWED.format(call="Relief.for_pressure", seconds=4) + late})
    ends_well(writer := start(world))
    assert "hermes_idle" not in world.names()
    assert f"Process {writer.pid} " in world.logged("was stopped for a moment")
    assert "is paused" not in world.log() and "goes on" not in world.log()


@pytest.mark.parametrize("writer", ["head -c {}K /dev/zero", "for n in $(seq {}); do printf %1024s; done"])
def test_no_speed_gets_a_job_paused_that_ends_over_a_quarter_of_the_mark(world, writer):
    world.small_disk("tmpfs", world.home, megabytes=512)
    world.mkdir(world.cache)
    world.serve()
    world.sh(f"{writer.format((world.free() - 20 * MIB) // 1024)} > data.bin", env={"TMPDIR": str(world.cache)})
    assert world.free() < 21 * MIB and "is paused" not in world.log()


@pytest.mark.parametrize(("blocks", "is_paused"), [(30, True), (4, False)])
def test_on_a_disk_that_is_far_under_its_mark_already(small_disk, blocks, is_paused):
    """A job that takes under half of what is left is let be."""
    world = small_disk
    world.configure(min_free="2GiB")
    world.serve()
    world.fill_to(world.mark // 4)
    writer = start(world, blocks=blocks, argv=[world.program[0], "-c", WRITER.replace("0.005", "0.15")])
    if is_paused:
        world.logged("is paused")
        world.configure(min_free="10MiB")
        (world.home / "download").unlink()
    assert writer.wait(60) == 0 and ("is paused" in world.log()) == is_paused


SMALL_FILES = """
import os, sys, time
os.mkdir(sys.argv[1])
for number in range(5000):
    with open(f"{sys.argv[1]}/{number}", "w") as file:
        file.write("x")
    time.sleep(0.002)
"""


def test_a_writer_of_small_files_that_uses_up_the_inodes(world):
    world.small_disk("ext4", world.home, megabytes=512, inodes=20_000)
    world.mkdir(world.cache)
    world.sh(f"mkdir other; cd other; seq {os.statvfs(world.home).f_favail - 2000} | xargs touch", cwd=world.home)
    world.serve()
    writer = world.spawn(world.program[0], "-c", SMALL_FILES, world.cache / "many", env={"TMPDIR": str(world.cache)})
    assert f"{writer.pid} " in (line := world.logged("is paused")) and f"{world.cache}/many;" in line
    world.sh("rm -r other", cwd=world.home)
    assert writer.wait(60) == 0 and "stopped for a moment" not in world.log()


GROUPS = {
    "timeout": 'nohup timeout 600 "$@" > $TMPDIR/data.bin & until [ -e may_exit ]; do sleep 0.02; done',
    "job control": 'set -m; "$@" > $TMPDIR/data.bin',
}


@pytest.mark.parametrize("way", GROUPS)
def test_a_job_in_a_process_group_of_its_own_is_neither_hung_up_nor_left_behind(tight, way):
    argv = ["bash", "-c", f"{GROUPS[way]} && exit", "-", tight.program[0], "-c", WRITER, 320]
    script, data = tight.spawn(*argv, env={"TMPDIR": str(tight.cache)}), tight.cache / "data.bin"
    tight.logged("is paused")
    tight.write(tight.top / "may_exit")
    assert is_stopped(script.pid)
    (tight.home / "download").unlink()
    assert script.wait(60) == 0
    until(lambda: data.stat().st_size == 80 * MIB)


def test_its_script_goes_on_when_the_writer_is_killed(tight):
    argv = ["bash", "-c", 'timeout 600 "$@" > $TMPDIR/data.bin; exit 7', "-", tight.program[0], "-c", WRITER, 320]
    script = tight.spawn(*argv, env={"TMPDIR": str(tight.cache)}, stderr=subprocess.DEVNULL)
    os.kill(int(tight.logged("(python3) is paused").partition(" process ")[2].split()[0]), signal.SIGKILL)
    assert script.wait(60) == 7


SPILLING = """
import os, tempfile, time
names = []
for number in range(40):
    with tempfile.NamedTemporaryFile(prefix="spill", delete=False) as file:
        names.append(file.name)
        for _ in range(8):
            file.write(bytes(262144))
            file.flush()
            time.sleep(0.01)
assert all(map(os.path.exists, names))
"""


@pytest.mark.parametrize("hours", [1, 30])
def test_what_it_has_made_does_not_count_as_idle_while_it_is_paused(tight, hours):
    writer = tight.spawn(tight.program[0], "-c", SPILLING, env={"TMPDIR": str(tight.cache)})
    tight.logged("is paused")
    tight.next_sweep(hours)
    for _ in range(3):  # each is worse, and calls for relief
        tight.fill_to(tight.free() * 2 // 3, "more")
        assert tight.json("new", "--need", "1G", code=1)
    (tight.home / "download").unlink()
    assert writer.wait(60) == 0


@pytest.mark.parametrize(
    "script", ['exec "$0" -c "$1"', CLOSING["a loop"], 'mkdir $TMPDIR/a; TMPDIR=$TMPDIR/a "$0" -c "$1"']
)
def test_advice_that_takes_its_files_ends_it_first(tight, script):
    writer = tight.spawn("sh", "-ec", script, tight.program[0], SPILLING, env={"TMPDIR": str(tight.cache)})
    tight.logged("is paused")
    alert = until(
        lambda: next((each for each in tight.client.status({})["alerts"] if each["paused"]), None), what="is paused"
    )
    assert alert["cause"] == "cache" and "4.0 KiB" not in alert["message"]
    tight.run("sh", "-c", f'alias hermesd-tmp="{" ".join(tight.program)}"\n{alert["advice"]["command"]}')
    assert writer.wait(60) in (-signal.SIGTERM, 128 + signal.SIGTERM) and tight.free() > 50 * MIB


def test_each_pause_is_told_and_the_first_one_s_command_spares_a_job_that_was_paused_later(tight_and_large):
    world, pager = tight_and_large, Pager(tight_and_large)
    world.configure(notify_command=pager.path)
    world.logged("New settings apply")
    argv = "sh", "-c", 'read -r go; exec "$0" -c "$1" 120 > other.bin', world.program[0], WRITER
    later = world.spawn(*argv, cwd=world.home, stdin=subprocess.PIPE, env={"TMPDIR": str(world.cache)})
    first = start(world)
    world.logged("is paused")
    command = pager.wait("paused")["command"]
    later.stdin.close()
    until(lambda: world.log().count("is paused") == 2, what="is paused")
    assert "other.bin" in (message := pager.wait("paused", 2)["message"]) and f"pid {later.pid})" in message
    assert pager.wait("paused", 2)["pid"] == later.pid
    assert command.startswith(f"hermesd-tmp stop {first.pid}; hermesd-tmp rm data.bin --before ")
    follow(world, command)
    assert later.wait(60) == 0 and pager.states().count("paused") == 2


def test_a_job_that_is_paused_again_still_holds_the_file_of_its_first_pause(tight_and_large):
    world, script = tight_and_large, '"$0" -c "$1" 240 > first; "$0" -c "$1" 400 > second'
    world.spawn("sh", "-ec", script, world.program[0], WRITER, cwd=world.cache, env={"TMPDIR": str(world.cache)})
    assert "/first;" in world.logged("is paused")
    os.truncate(world.home / "download", (world.home / "download").stat().st_size - 60 * MIB)
    until(lambda: "/second;" in world.log(), what="is paused")
    world.next_sweep(hours=100)
    assert world.client.explain("first")["reason"] == "running" and world.names() == ["first", "second"]


def test_a_pause_names_the_file_being_written_and_not_those_of_earlier_falls(tight_and_large):
    world, download = tight_and_large, tight_and_large.home / "download"
    script = 'for n in 1 2 3; do "$0" -c "$1" 160 > done$n; echo; read -r go; done; "$0" -c "$1" 400 > endless'
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {"TMPDIR": str(world.cache)}, "bufsize": 0}
    job = world.spawn("sh", "-ec", script, world.program[0], WRITER, cwd=world.cache, **options)
    for _ in range(3):
        job.stdout.readline()
        world.cli("status")
        os.truncate(download, download.stat().st_size - 40 * MIB)
        world.cli("status")
        job.stdin.write(b"\n")
    assert "/endless;" in world.logged("is paused")


def test_a_job_that_allocates_most_of_a_large_disk_and_writes_on_is_paused(world):
    world.small_disk("ext4", world.home, megabytes=100 * 1024, inodes=2_000_000)
    world.mkdir(world.cache)
    world.serve()
    script = f'sleep 2; fallocate -l {world.free() - 160 * MIB} image; exec "$0" -c "$1" 1000 > data'
    job = world.spawn("sh", "-ec", script, world.program[0], WRITER, cwd=world.home, env={"TMPDIR": str(world.cache)})
    until(lambda: job.poll() is not None or "is paused" in world.log())
    assert job.poll() is None, "it outran the guard"


def test_a_job_of_small_files_is_not_named_as_the_writer_of_another_s(tight_and_large):
    world = tight_and_large
    world.python("file = open('other.bin', 'wb'); file.write(bytes(1)); file.flush()", cwd=world.cache)
    loop = "read -r go; while head -c 256K /dev/zero > part$((n += 1)); do sleep 0.01; done"
    options = {"cwd": world.mkdir(world.home / "work"), "stdin": subprocess.PIPE, "env": {"TMPDIR": str(world.cache)}}
    job = world.spawn("sh", "-c", loop, **options)
    world.sh("head -c 30M /dev/zero >> other.bin")
    job.stdin.close()
    assert f"with {world.home}/work;" in world.logged("is paused")


def test_the_warning_follows_a_second_pause(tight, paused):
    def size():
        return [each["bytes"] for alert in tight.client.status({})["alerts"] for each in alert["paused"]]

    first = until(size)[0]
    os.truncate(tight.home / "download", (tight.home / "download").stat().st_size - 15 * MIB)
    until(lambda: tight.log().count("is paused") == 2, what="is paused")
    until(lambda: size() == [(tight.cache / "data.bin").stat().st_size] and size()[0] > first)


@pytest.mark.parametrize("who", ["hermes", "hermes with the plugin", "terminal", "other user", "stranger", "warn"])
def test_who_is_never_paused(tight, who):
    world, options = tight, {}
    if who == "hermes":
        options["argv"] = [world.program[0], world.write(world.top / "bin/hermes", WRITER)]
    elif who == "hermes with the plugin":
        code = "from hermesd_tmp.hermes_plugin import register; from unittest.mock import Mock; register(Mock())\n"
        options = {
            "argv": [world.program[0], "-c", code + WRITER],
            "env": {"PYTHONPATH": os.path.dirname(world.program[1]), "TMPDIR": str(world.cache)},
        }
    elif who == "terminal":
        master, slave = pty.openpty()
        world.cleanup.callback(lambda: (os.close(master), os.close(slave)))
        options = {"argv": ["setsid", "-c", world.program[0], "-c", WRITER], "stdin": slave, "start_new_session": False}
    elif who == "other user":
        require(IS_ROOT, "a second user needs root")
        options["user"] = OTHER_USER
    elif who == "stranger":  # no agent has started it, wherever it writes
        options["env"] = {}
    else:
        world.configure(runaway="warn")
    assert start(world, **options).wait(60) == 1 and "is paused" not in world.log()


def test_no_signal_reaches_the_next_owner_of_a_pid(world):
    other = world.spawn("sleep", "600")
    found = process.find(other.pid)
    assert not signals.send(found._replace(start_ticks=found.start_ticks - 1).identity, signal.SIGKILL)
    assert signals.send(found.identity, signal.SIGTERM) and other.wait() == -signal.SIGTERM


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


FATES = ["killed", "stopped", "killed with its group", "killed and uninstalled"]


@pytest.mark.parametrize("fate", usually(FATES, *FATES[1:]))
def test_it_never_stays_paused_for_want_of_a_daemon(tight, paused, fate):
    if fate == "stopped":
        tight.stop()
    elif fate == "killed":
        tight.daemon.kill()
    elif fate == "killed with its group":
        os.killpg(tight.daemon.pid, signal.SIGKILL)
    else:
        tight.end(tight.daemon)  # with its guard
        assert tight.json("status")["paused"][0]["pid"] == paused.pid
        assert f"resumed pid {paused.pid}" in tight.cli("uninstall").stdout
    assert paused.wait(60) == 1


@pytest.mark.parametrize("number", usually([signal.SIGKILL, signal.SIGTERM], signal.SIGKILL))
def test_the_next_daemon_finds_it(tight, paused, number):
    [group] = guards_of(tight.daemon)
    tight.daemon.send_signal(number)
    tight.daemon.wait()
    assert tight.serve().status({})["paused"][0]["pid"] == paused.pid
    until(lambda: subprocess.run(["pgrep", "-g", str(group), "-r", "R,S,D"], capture_output=True).returncode)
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
