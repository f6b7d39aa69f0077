"""A job is stopped as a whole, whatever way it writes, and is on record for as long as it is."""

import os
import select
import signal
import subprocess

import pytest
from support.pausing import ONE_AT_A_TIME, WRITER, in_session, is_stopped, start
from support.world import HOUR, MIB, until, usually
from support.writers import ENDLESS, ON_A_PTY

from hermesd_tmp.hermes_plugin.environment import MARKER
from hermesd_tmp.linux import process, signals

pytestmark = ONE_AT_A_TIME


@pytest.mark.parametrize(
    "name",
    usually(
        ["a pty", "a fallocate loop", "orphans", "xargs -P8", "empty files", "a deleted file", "bursts"],
        "a pty",
        "a fallocate loop",
        "orphans",
        "empty files",
    ),
)
def test_each_kind_of_endless_writer_is_paused_whole_and_stop_ends_it(world, name):
    world.small_disk("ext4", world.home, megabytes=8192, inodes=300_000)
    world.write(seed := world.home / "seed", bytes(2 * MIB))
    world.fill_to(400 * MIB)
    work = world.mkdir("work")
    client, env = world.serve(), {MARKER: str(world.home), "SEED": str(seed)}
    argv = [*([world.program[0], "-c", ON_A_PTY] if name == "a pty" else []), "sh", "-c", ENDLESS[name]]
    job = world.spawn(*argv, cwd=work, env=env, stderr=subprocess.PIPE)
    until(lambda: "is paused" in world.log() or select.select([job.stderr], [], [], 0)[0], what="is paused")
    assert "is paused" in world.log(), "it outran the guard"
    [row] = client.status({})["paused"]
    assert sorted(row["pids"]) == in_session(job.pid) and all(map(is_stopped, row["pids"]))
    assert row["path"].startswith(str(work)) and world.free() and os.statvfs(world.home).f_favail
    os.set_blocking(job.stderr.fileno(), False)
    assert not job.stderr.read() and f"Ended pid {row['pid']} " in world.cli("stop").stdout
    job.wait(30)
    assert in_session(job.pid) == [] and world.log().count("is paused") == 1
    [pause] = [each for each in client.history()["incidents"] if each["kind"] == "pause"]
    assert (pause["pid"], pause["path"], pause["end"]) == (row["pid"], row["path"], "you ended it")
    assert f"pause of pid {row['pid']}: {row['path']}" in world.cli("history").stdout


def test_stop_lets_a_job_tidy_up_and_ends_one_that_ignores_it(tight):
    script = 'trap "rm data.bin; exit 0" TERM; (trap "" TERM; exec sleep 600) & "$0" -c "$1" 320 > data.bin & wait'
    job = tight.spawn("sh", "-c", script, tight.program[0], WRITER, cwd=tight.cache, env={MARKER: str(tight.home)})
    tight.logged("is paused")
    assert "was not paused" in tight.cli("stop", os.getpid(), code=1).stderr
    assert len(tight.client.stop(job.pid)["stopped"]) == 1 and job.wait(30) == 0
    assert in_session(job.pid) == [] and tight.names() == [] and "Nothing is paused" in tight.cli("stop").stdout


def test_a_shell_with_job_control_notices_nothing(tight):
    line = f'{tight.program[0]} -c "$0" 320 > data.bin || echo failed; echo ended'
    argv = [tight.program[0], "-c", ON_A_PTY, "bash", "--norc", "-ic", line, WRITER]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "cwd": tight.cache}
    shell = tight.spawn(*argv, env={MARKER: str(tight.home)}, **options)
    tight.logged("is paused")
    (tight.home / "download").unlink()
    assert shell.communicate(timeout=60)[0] == b"ended\n" and (tight.cache / "data.bin").stat().st_size == 80 * MIB


@pytest.mark.parametrize("unbuffered", usually(["PYTHONUNBUFFERED=1 $0", "$0 -u"], "PYTHONUNBUFFERED=1 $0"))
@pytest.mark.parametrize("is_guilty", [True, False])
def test_no_write_to_a_pipe_is_cut_short(tight_and_large, unbuffered, is_guilty):
    world = tight_and_large
    lines = 'for n in range(320): print("%07d" % n * 32768)'
    slowly = "while block := sys.stdin.buffer.read(262144): sys.stdout.buffer.write(block); time.sleep(0.015)"
    gate = "" if is_guilty else f"while os.path.exists('{world.home}/download'): time.sleep(0.2)"
    output = (world.cache if is_guilty else world.top) / "lines"
    argv = [world.program[0], lines, f"import os, sys, time\n{gate}\n{slowly}", output]
    job = world.spawn("sh", "-c", f'{unbuffered} -c "$1" | $0 -c "$2" > "$3"', *argv, env={MARKER: str(world.home)})
    if not is_guilty:
        start(world)
    world.logged("is paused")
    (world.home / "download").unlink()
    assert job.wait(60) == 0
    is_whole = output.read_text() == "".join(f"{n:07}" * 32768 + "\n" for n in range(320))
    assert is_whole, output.stat().st_size


def test_a_long_pipeline_is_paused_in_ram_where_its_pipes_count_as_writes(tight_and_large):
    world, script = tight_and_large, '"$0" -c "$1" 320 | cat | cat | cat > data.bin'
    argv = ["sh", "-c", script, world.program[0], WRITER.replace(".raw", "")]
    job = world.spawn(*argv, cwd=world.cache, env={MARKER: str(world.home)})
    assert str(world.cache / "data.bin") in world.logged("is paused")
    (world.home / "download").unlink()
    assert job.wait(60) == 0 and (world.cache / "data.bin").stat().st_size == 80 * MIB


def test_it_goes_on_with_clearly_more_room_though_the_disk_stays_under_its_mark(small_disk):
    world = small_disk
    world.configure(min_free="100M")
    world.write(world.home / "old", bytes(30 * MIB))
    world.fill_to(60 * MIB)
    world.serve()
    writer = start(world)
    world.logged("is paused")
    (world.home / "old").unlink()
    assert writer.wait(60) == 0 and world.client.status({})["pressure"]


def test_its_files_outlast_a_pause_of_days_and_the_sweep_after_it(tight):
    code = f"import os; open(os.environ['{MARKER}'] + '/cache/terminal/part', 'w').close(){WRITER}time.sleep(600)"
    writer = start(tight, argv=[tight.program[0], "-c", code], env={MARKER: str(tight.home)})
    tight.logged("is paused")
    tight.next_sweep(hours=100)
    assert "hermesd-tmp stop" in tight.cli("explain", "part").stdout
    (tight.home / "download").unlink()
    tight.logged("goes on")
    tight.next_sweep(hours=2)
    assert tight.client.explain("part")["last_activity"] > tight.now() - 3 * HOUR and writer.poll() is None


def test_a_job_that_somebody_else_has_stopped_stays_stopped(tight):
    other = tight.spawn("sleep", "600", env={"TMPDIR": str(tight.cache)})
    tight.freeze(other)
    start(tight)
    tight.logged("is paused")
    assert is_stopped(other.pid)


def test_in_somebody_else_s_session_only_the_agent_s_command_is_stopped(tight):
    script = 'TMPDIR=$PWD "$0" -c "$1" 320 > data.bin & wait $!'
    cron = tight.spawn("sh", "-c", script, tight.program[0], WRITER, cwd=tight.cache)
    tight.logged("is paused")
    assert [pid for pid in in_session(cron.pid) if not is_stopped(pid)] == [cron.pid]


def test_a_process_that_has_not_reached_its_stop_does_not_count_as_resumed(world):
    """The parent of a vfork is in state D until its child has gone on."""
    code = "import os; os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 3, 'fifo', 0, 0)])"
    os.mkfifo(world.top / "fifo", 0o644)
    parent = world.spawn(world.program[0], "-c", code)
    until(lambda: b") D " in process.read_proc(f"/proc/{parent.pid}/stat") and len(in_session(parent.pid)) == 2)
    parent.send_signal(signal.SIGSTOP)
    assert not process.find(parent.pid).is_stopped and not signals.has_gone_on(parent.pid)


def test_a_job_in_a_trial_goes_on_at_once_if_the_daemon_is_killed(small_disk):
    world, die = small_disk, "jobs.go_on = lambda stopped: stopped and os.kill(os.getpid(), 9)"
    world.fill_to(60 * MIB)
    prelude = f"from hermesd_tmp.pressure import jobs, pauses; pauses.SENTINEL_WAITS = 600; {die}"
    world.serve(env={"TEST_PRELUDE": prelude})
    quiet = world.spawn("sleep", "600", env={"TMPDIR": str(world.cache)})
    writer = start(world)
    assert world.daemon.wait(60) == -signal.SIGKILL and writer.wait(60) == 1 and not is_stopped(quiet.pid)


@pytest.mark.parametrize("setting", [{"min_free": "off"}, {"runaway": "warn"}, {"mode": "watch"}])
def test_a_setting_that_pauses_nobody_lets_a_paused_job_go_on(tight, setting):
    writer = start(tight)
    tight.logged("is paused")
    tight.configure(**setting)
    assert writer.wait(60) == 1 and tight.logged("goes on, as")


REFUSING = """
from hermesd_tmp.state.jobs import JobFile
JobFile.write = lambda *arguments, real=JobFile.write: (os.stat("may_write"), real(*arguments))
"""


def on_record(world, text):
    return until(lambda: (path := world.state / "jobs.json").exists() and text in path.read_text())


def test_a_record_that_could_not_be_written_is_written_later(small_disk):
    world = small_disk
    world.fill_to(60 * MIB)
    world.serve(env={"TEST_PRELUDE": REFUSING})
    writer = start(world)
    world.logged("is paused")
    world.write(world.top / "may_write")
    on_record(world, "data.bin")
    world.end(world.daemon)
    assert world.json("status")["paused"][0]["pid"] == writer.pid and "no daemon runs" in world.cli("status").stderr


def test_hermes_is_still_known_after_a_restart(tight):
    code = "from hermesd_tmp.hermes_plugin import register; from unittest.mock import Mock; register(Mock()); input()\n"
    env = {"PYTHONPATH": os.path.dirname(tight.program[1]), "TMPDIR": str(tight.cache)}
    hermes = start(tight, argv=[tight.program[0], "-c", code + WRITER], env=env, stdin=subprocess.PIPE)
    on_record(tight, f'"{hermes.pid}:')
    tight.stop()
    tight.serve()
    hermes.communicate(b"\n", timeout=60)
    assert hermes.returncode == 1 and "is paused" not in tight.log()


def test_a_low_spell_is_in_the_history_with_its_cause_and_its_end(small_disk):
    world = small_disk
    world.serve()
    event = world.events()
    world.fill_to(5 * MIB)
    event("space.low", forecast=False)
    (world.home / "download").unlink()
    event("space.ok")
    world.stop()
    [spell] = world.json("history")["incidents"]
    assert (spell["kind"], spell["dry_run"]) == ("low", False) and spell["until"] > spell["time"]
    assert str(world.home) in spell["cause"] and spell["end"].startswith("it is over the mark again")


def test_stop_spares_the_rest_of_a_session_whose_leader_has_left(tight):
    script = 'sleep 600 & echo $! > ../mine; TMPDIR=$PWD "$0" -c "$1" 320 > data & read -r go'
    cron = tight.spawn("sh", "-c", script, tight.program[0], WRITER, cwd=tight.cache, stdin=subprocess.PIPE)
    tight.logged("is paused")
    cron.communicate(b"\n")
    assert len(tight.json("stop")["stopped"]) == 1
    assert in_session(cron.pid) == [int((tight.cache.parent / "mine").read_text())]


def test_nor_is_that_rest_paused_with_the_job(tight):
    script = 'sleep 600 & echo $! > ../mine; TMPDIR=$PWD "$0" -c "$1" 320 > data &'
    cron = tight.spawn("sh", "-c", script, tight.program[0], WRITER, cwd=tight.cache)
    cron.wait()
    tight.logged("is paused")
    assert not is_stopped(int((tight.cache.parent / "mine").read_text()))


def test_stop_ends_a_job_whose_disk_cannot_be_read(world):
    world.small_disk("tmpfs", disk := world.top / "outer/disk", megabytes=128)
    world.configure(temp_dir=disk)
    world.write(disk / "download", bytes(68 * MIB))
    world.serve()
    job = start(world, disk / "data", env={MARKER: str(world.home)})
    world.logged("is paused")
    disk.parent.chmod(0)
    world.cleanup.callback(disk.parent.chmod, 0o755)
    world.cli("stop")
    assert job.wait(30)


def test_a_job_is_paused_and_told_of_when_no_thread_can_be_started(tight):
    tight.run("prlimit", "--pid", tight.daemon.pid, "--nproc=1:")
    job = start(tight)
    tight.logged("is paused")
    assert [row["pid"] for row in tight.client.status({})["paused"]] == [job.pid]
