"""No single lock, mount, profile or stopped process holds up the rest."""

import math
import os
import signal
import subprocess

import pytest
from support.world import until, wait_for

from hermesd_tmp import Client, Error
from hermesd_tmp.linux import mounts

LOCKS = {
    "flock": "flock(fd, fcntl.LOCK_SH)",
    "exclusive": "flock(fd, fcntl.LOCK_EX)",
    "posix": "lockf(fd, fcntl.LOCK_SH)",
}


@pytest.mark.parametrize("lock", LOCKS.values(), ids=LOCKS)
def test_a_lock_of_somebody_elses_has_no_effect(world, lock):
    world.write("hermes-results/old", hours=100)
    paths = [".hermes", ".hermes/cache", ".hermes/cache/terminal", ".hermes/cache/terminal/hermes-results"]
    world.python(f"import fcntl\nfor fd in [os.open(path, 0) for path in {paths}]: fcntl.{lock}")
    client = world.serve()
    assert client.status({})["last_sweep"]["removed"] == 1
    session = client.session_open("named", env={})["path"]
    assert client.pin(session) and client.unpin(session) and client.restore("hermes-results/old")
    assert client.session_close(session, delete=True)["deleted"]
    assert "already running" in world.cli("serve", code=1, env={"HERMESD_TMP_SOCKET": f"{world.top}/other"}).stderr


def test_a_stopped_command_holds_up_only_its_own_home(world):
    work = world.mkdir(world.home / "profiles/work")
    world.job("old", 100)
    in_work = world.write(work / "cache/terminal/hermes_a", hours=100)
    code = "from hermesd_tmp.linux.locks import *; fd = os.open('.hermes', 0)\n"
    code += "assert take(fd, Lock.CLEANUP, 9) and take(fd, Lock.ENTRIES, 9)"
    stopped = world.python(code, env={"PYTHONPATH": os.path.dirname(world.program[1])})
    client = world.serve(wait=False)
    pinning = world.spawn(*world.program, "pin", "hermes_bg_old", stderr=subprocess.PIPE)
    until(lambda: not in_work.exists())
    assert client.session_open(env={}) and world.connect(work).list()["total"] == 0
    assert pinning.wait() == 1 and b"another hermesd-tmp process" in pinning.stderr.read()
    assert world.json("status", env={"HERMESD_TMP_SOCKET": f"{world.top}/none"})["entries"] == 2
    world.end(stopped)
    until(lambda: len(world.names()) == 1)


def test_a_program_that_keeps_the_ledger_locked_stops_no_sweep_and_no_session(world):
    world.cli("new")
    reader = world.python(
        "import sqlite3; db = sqlite3.connect('ledger.sqlite'); db.execute('BEGIN EXCLUSIVE')", cwd=world.state
    )
    world.job("old", 100)
    client = world.serve()
    assert client.session_open(ttl=60, env={}) and "locked" in client.status({})["warnings"][0]
    world.end(reader)
    world.next_sweep(hours=2)
    world.stop()
    assert [entry["name"] for entry in world.json("history")["entries"]] == ["hermes_bg_old"]


@pytest.mark.parametrize("obstacle", ["closed", "closed cache", "hung mount", "link to a hung mount", "hung config"])
def test_one_bad_profile_is_named_and_affects_no_other(world, datagrams, obstacle):
    bad, good = (world.home / "profiles" / name for name in ("bad", "good"))
    olds = [world.write(home / "cache/terminal/hermes_a", hours=100) for home in (world.home, good)]
    server = None
    if obstacle.startswith("closed"):
        olds.append(world.write(bad / "cache/terminal/hermes_a", hours=100))
        (bad if obstacle == "closed" else bad / "cache").chmod(0)
    elif obstacle == "hung mount":
        server = world.fuse(bad)
    else:
        server = world.fuse(world.top / "remote")
        (world.mkdir(bad) / "config.yaml" if obstacle == "hung config" else bad).symlink_to(world.top / "remote/x")
    if server:
        world.freeze(server)
    client = world.serve(env={"NOTIFY_SOCKET": datagrams.getsockname(), "WATCHDOG_USEC": "4000000"})
    assert str(bad) in wait_for(datagrams, "STATUS=") and wait_for(datagrams, "READY=1")
    wait_for(datagrams, "WATCHDOG=1")
    until(lambda: not olds[0].exists() and not olds[1].exists())
    assert world.logged(str(bad)) and client.prune()["errors"] == []
    if obstacle != "hung config":
        assert str(bad) in " ".join(client.status({})["warnings"]) and str(bad) in world.cli("doctor").stdout
    if not server:
        world.sh(f"chmod 700 {bad} {bad}/cache")
        until(lambda: not olds[2].exists() and not client.status({})["warnings"])


def test_a_profiles_mount_that_stops_in_mid_sweep_holds_up_no_other(world, datagrams):
    remote = world.home / "profiles/remote"
    server = world.fuse(remote)
    world.write(remote / "config.yaml", "hermesd_tmp: {interval: 5m}")
    client = world.serve(env={"NOTIFY_SOCKET": datagrams.getsockname(), "WATCHDOG_USEC": "2000000"})
    world.sh("seq -f hermes_%g 3000 | xargs touch -d '9 days ago'", cwd=world.mkdir(remote / "cache/terminal"))
    world.advance(0.1)  # only its own sweep is due: another home's reads its config, and could be caught at that
    world.logged("Removed hermes_")
    world.freeze(server)
    world.job("old", 100)
    assert world.next_sweep(hours=2)["removed"] == 1 and client.list()["total"] == 0
    for _ in range(20):  # more than the socket can have queued, and longer than the watchdog's period
        wait_for(datagrams, "WATCHDOG=1")
    server.send_signal(signal.SIGCONT)
    until(lambda: not list(remote.glob("cache/terminal/hermes_*")))


def test_a_profiles_mount_that_stops_between_two_ticks_holds_up_no_other(small_disk):
    world = small_disk
    server = world.fuse(world.home / "profiles/remote")
    # The daemon keeps its first picture of the homes, in which that profile still answers.
    prelude = "import functools, hermesd_tmp.daemon.observer as o; first = functools.cache(o.Observer.observe)\n"
    prelude += "o.Observer.observe = lambda self, *_: first(self, False, False)"
    client = world.serve(env={"TEST_PRELUDE": prelude})
    until(lambda: all(len(disk["points"]) > 1 for disk in client.trend()["disks"]))
    world.freeze(server)
    world.job("old", 100)
    assert world.next_sweep(hours=2)["removed"] == 1
    wait = world.events()
    world.fill_to(world.mark // 2)
    assert wait("space.low")["cause"] == "elsewhere"


@pytest.mark.parametrize("name", ["leases", "ledger.sqlite", "restoring", "settings.json"])
def test_a_fifo_in_the_state_hangs_nothing(world, name):
    os.mkfifo(world.mkdir(world.state) / name)
    world.own(world.state / name)
    world.job("old", 100)
    assert world.serve().status({})["last_sweep"]["removed"] == 1


@pytest.mark.parametrize("text", ["null", "[1]", '{"max_age": null, "paused": 1}'])
def test_json_of_the_wrong_shape_in_the_state_stops_no_sweep(world, text):
    for name in ("settings.json", "jobs.json", "cache-dirs", "leases", "commands", "uses", "stopped"):
        world.write(world.state / name, f"{text}\n")
    world.job("old", 100)
    assert world.serve().status({})["last_sweep"]["removed"] == 1


def test_a_new_mount_is_known_before_the_table_has_aged(world):
    known = mounts.table(fresh=True)
    known.stale_at = math.inf
    try:
        world.fuse(world.cache / "just-mounted")
        until(lambda: "just-mounted" in mounts.table().remote_names)
    finally:
        known.stale_at = 0.0


@pytest.mark.parametrize("point", ["work/deep/remote", "work", "hermes-results", "../scratch"])
def test_a_hung_mount_in_the_cache(either, point):
    server = either.fuse(os.path.normpath(either.cache / point))
    either.cli("ls")  # ends what the daemon began on the new directory before it was a mount
    either.freeze(server)
    either.job("old", 100)
    result = either.json("prune", "--older-than", "0")
    assert (result["removed"], result["kept"]) == (1, {"mount": 1} if point.startswith("work") else {})
    if point.startswith("work"):
        assert str(either.cache / point) in either.cli("explain", "work").stdout
        assert either.json("pin", "work") and either.json("unpin", "work") and either.json("ls")["total"] == 1
    until(lambda: "does not answer" in either.cli("status").stderr)
    assert f"{os.path.basename(point)} (fuse" in either.cli("doctor").stdout
    if either.daemon:
        either.job("later", 100)
        assert either.next_sweep(hours=2)["removed"] == 1 and either.logged("does not answer")
        server.send_signal(signal.SIGCONT)
        until(lambda: not either.client.status({})["warnings"])


@pytest.mark.parametrize("named_by", ["TMPDIR", "link", "config"])
def test_a_hung_mount_as_a_temp_directory(world, named_by):
    server, remote = world.fuse(world.top / "remote"), world.top / "remote"
    (world.top / "link").symlink_to("remote/.")
    env = {"TMPDIR": str(world.top / "link" if named_by == "link" else remote)}
    if named_by == "config":
        env = world.configure(temp_dir=remote) or {}
    client = world.serve()
    session = client.session_open(env=env)
    assert not session["managed"]
    world.freeze(server)
    world.job("old", 100)
    found = client.resolve(env)
    assert found["source"] == "default" and f"the mount at {remote} does not answer" in found["warnings"][0]
    assert world.next_sweep(hours=2)["removed"] == 1 and client.session_open(env=env)["managed"]
    for call in (lambda: client.session_close(session["path"], True), lambda: client.call("ping", home=str(remote))):
        with pytest.raises(Error, match="does not answer"):
            call()
    with pytest.raises(Error, match="not in the managed cache"):
        client.pin(session["path"])
    server.send_signal(signal.SIGCONT)
    until(lambda: not client.resolve(env)["managed"])
    assert client.session_close(session["path"], delete=True)["deleted"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("when", ["during the command", "after it"])
def test_run_takes_signals_while_the_daemon_is_stopped(world, number, when):
    world.serve()
    command = [*world.program, "run", "--rm", "--", "sh", "-c", "echo $$; exec cat"]
    running = world.spawn("env", "--default-signal", *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child = int(running.stdout.readline())
    world.freeze(world.daemon)
    if when == "after it":
        running.stdin.close()
        until(lambda: not os.path.exists(f"/proc/{child}") and len(os.listdir(f"/proc/{running.pid}/fd")) > 3)
    running.send_signal(number)
    assert running.wait(30) in (-number, 128 + number)


@pytest.mark.parametrize("stuck", ["stopped", "worker"])
def test_a_client_gives_up_on_a_daemon_that_shows_no_progress(world, stuck):
    prelude = "import hermesd_tmp.report.entries as q; q.history = lambda *_: time.sleep(600)"
    world.serve(env={"TEST_PRELUDE": prelude})
    with (
        Client(world.home, socket_path=world.socket, timeout=1) as client,
        Client(world.home, socket_path=world.socket, timeout=1) as watcher,
    ):
        events = watcher.subscribe()
        if stuck == "stopped":
            world.freeze(world.daemon)
        for call in (client.history, client.prune, lambda: next(events)):
            with pytest.raises(Error, match="no progress") as refusal:
                call()
            assert refusal.value.name == "timeout"


def test_a_client_waits_for_a_daemon_that_does(world):
    prelude = """
import hermesd_tmp.report.entries as q
from hermesd_tmp.daemon.worker import heartbeat
q.history = lambda *_: [heartbeat() or time.sleep(0.05) for _ in range(80)] and []"""
    world.serve(env={"TEST_PRELUDE": prelude})
    with Client(world.home, socket_path=world.socket, timeout=2) as client:
        assert client.history()["entries"] == []
