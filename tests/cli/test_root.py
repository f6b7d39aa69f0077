"""Root, given a user's home."""

import os
import subprocess
from pathlib import Path

import pytest
from support.world import IS_ROOT, USER, require, until


@pytest.fixture
def as_root(world):
    require(IS_ROOT, "needs root")
    return {"user": 0, "env": {"HOME": str(world.top / "root"), "HERMES_HOME": str(world.home), "SECRET": "hunter2"}}


def strangers(world):
    return [path for path in world.home.rglob("*") if path.lstat().st_uid != USER]


def test_root_acts_as_the_owner(either, as_root):
    either.job("running", 100, pid=either.spawn("sleep", "600").pid, exit=None)
    either.job("dead", 100)
    either.cli("pin", either.write("hermes_a", hours=100), **as_root)
    assert either.json("prune", **as_root)["kept"] == {"pinned": 1, "running": 1}
    for command in (["ls"], ["status"], ["new"], ["doctor"], ["history"], ["unpin", "hermes_a"]):
        either.cli(*command, **as_root)
    assert either.json("pin", "nothing", code=1, **as_root)["error"]["name"] == "not_found"
    assert strangers(either) == [] and either.json("new")["managed"]


def test_so_does_the_library_and_its_caller_stays_root(world, as_root):
    world.job("running", 100, pid=world.spawn("sleep", "600").pid, exit=None)
    world.job("dead", 100)
    code = "import os, hermesd_tmp; print(hermesd_tmp.cleanup_terminal_temp_cache(), os.geteuid())"
    assert world.library(code, **as_root) == "3 0\n" and strangers(world) == []


def test_a_job_that_root_starts_stays_roots_and_its_files_are_the_owners(world, as_root):
    job = world.json("run", "--detach", "--rm", "--", "id", "-u", **as_root)
    until(lambda: os.path.exists(job["exit"]) and not strangers(world))
    assert Path(job["log"]).read_text() == "0\n"


def test_run_rm_deletes_what_roots_command_made(either, as_root):
    either.cli("run", "--rm", "--", "sh", "-c", 'mkdir -p "$TMPDIR/a/b"; touch "$TMPDIR/a/b/c"', **as_root)
    assert either.names() == []


def test_root_still_sees_its_own_processes(world, as_root):
    world.spawn("sleep", "600", cwd=world.mkdir("work"), user=0)
    assert world.json("prune", "--older-than", "0", **as_root)["kept"] == {"in_use": 1}


def test_a_daemon_that_root_starts_is_the_owners(world, as_root):
    world.job("dead", 100)
    world.serve(**as_root)
    assert os.stat(f"/proc/{world.daemon.pid}").st_uid == USER and strangers(world) == []
    assert world.json("status")["daemon"] and world.names() == []


def test_roots_environment_does_not_reach_the_users_daemon(world, as_root):
    listener = world.python(
        "import socket; s = socket.socket(1); s.bind('sock'); s.listen(); print(flush=True)\n"
        "print(s.accept()[0].recv(65536).decode(), flush=True); sys.exit()"
    )
    world.cli("ls", code=1, **as_root)
    heard = listener.stdout.read()
    assert b'"list"' in heard and b"hunter2" not in heard


def test_a_cache_that_root_fills_in_a_users_volume_stays_roots(world, as_root):
    world.job("dead", 100)
    subprocess.run(["chown", "-R", "0:0", world.home / "cache"], check=True)
    assert world.json("prune", **as_root)["removed"] == 1
