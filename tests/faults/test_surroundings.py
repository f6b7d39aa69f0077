"""The ground moves under a running daemon."""

import os
import random
import subprocess

import pytest
from support.world import DAY, MARKERS, SOAK, require_programs, until, usually

from hermesd_tmp import Error


def wipe(path):
    until(lambda: not subprocess.run(["rm", "-rf", path], capture_output=True).returncode)


@pytest.mark.parametrize("part", ["", "ledger.sqlite", "leases", "pins", ".cache"])
def test_the_state_is_rebuilt_with_its_pins_and_leases(world, part):
    del world.env["HERMESD_TMP_SOCKET"]
    world.socket = world.state / "sock"
    client = world.serve()
    session = os.path.basename(client.session_open(ttl="900d", env={})["path"])
    client.pin(world.write("hermes_pinned"))
    for _ in range(20 if SOAK else 2):
        wipe(world.state / part)
        world.job("dead", 0)
        world.next_sweep(hours=100)
        assert world.names() == ["hermes_pinned", session]
    until(world.socket.exists)
    assert world.connect().restore("hermes_bg_dead")
    world.stop()
    world.advance(100)
    assert world.json("prune")["kept"] == {"pinned": 1, "leased": 1}


def test_the_whole_home_is_removed_and_recreated(world):
    client = world.serve()
    for _ in range(20 if SOAK else 2):
        wipe(world.home)
        session = os.path.basename(client.session_open(ttl="9d", env={})["path"])
        world.job("dead", 0)
        world.next_sweep(hours=100)
        assert world.names() == [session]
        until(lambda: client.status({})["entries"] == 1)
    assert "already running" in world.cli("serve", code=1, env={"HERMESD_TMP_SOCKET": f"{world.top}/other"}).stderr


def test_a_read_only_file_system(world):
    world.small_disk("tmpfs", world.home)
    world.job("dead", 100)
    world.write("hermes_dir/file", hours=100)
    subprocess.run(["mount", "-o", "remount,ro", world.home], check=True)
    client = world.serve()
    assert "Read-only" in world.logged("Could not remove") and len(world.names()) == 4
    assert (client.prune()["removed"], client.resolve({})["source"]) == (0, "fallback")
    with pytest.raises(Error, match="Read-only"):
        client.pin("hermes_dir")
    subprocess.run(["mount", "-o", "remount,rw", world.home], check=True)
    assert world.next_sweep(hours=2)["removed"] == 2 and client.session_open(env={})["managed"]


@pytest.mark.parametrize("reader", ["stalled", "gone"])
def test_a_log_that_nobody_reads_stops_nothing(world, reader):
    world.sh("seq -f hermes_%g 1500 | xargs touch -d '9 days ago'")
    read_end, write_end = os.pipe()
    with open(read_end) as pipe, open(write_end):
        if reader == "gone":
            pipe.close()
        world.serve(stderr=write_end)
        assert world.names() == []
        world.stop()


CONFIG = "model: x\nhermesd_tmp:\n  undo: 9d\n  max_size: 500000GiB\n  max_age: 2d 2months\n"


def test_a_config_caught_half_written_shortens_nobodys_retention(world):
    world.write("hermes_mine", bytes(2 << 20), hours=24 * 20)
    config = world.write(world.home / "config.yaml", CONFIG)
    client = world.serve()
    for length in random.Random(6).sample(range(len(CONFIG)), len(CONFIG)):
        config.write_text(CONFIG[:length])
        try:
            assert client.prune()["removed"] == 0, CONFIG[:length]
        except Error as error:
            assert error.name == "bad_config"
        assert client.status({})["settings"]["undo"] == 9 * DAY
    config.write_text("")
    world.stop()
    assert world.json("prune")["removed"] == 0
    config.unlink()
    client = world.serve()
    assert world.names() == ["hermes_mine"]
    world.advance(0.1)  # it has stayed that way, so it is meant
    assert client.prune()["removed"] == 1


# Like rm -rf, but it dawdles in each directory that it has emptied, where a file that came back would make it fail.
SLOW_REMOVER = """
import os, shutil, sys, time
rmdir = os.rmdir
def dawdle(name, **options):
    for _ in range(7 * (os.path.basename(name) in ("hermesd-tmp", "cache", ".hermes"))):
        time.sleep(0.5)
        print("dawdling", flush=True)
    rmdir(name, **options)
os.rmdir = dawdle
shutil.rmtree(sys.argv[1])
"""


@pytest.mark.parametrize("target", usually(["", "profiles/work"], ""))
def test_the_home_can_be_deleted_under_the_daemon_and_stays_deleted(world, target):
    del world.env["HERMESD_TMP_SOCKET"]
    world.socket, home = world.state / "sock", world.home / target
    world.configure(home=world.mkdir(home), interval="5m")
    world.serve()
    client = world.connect(home)
    client.pin(client.session_open(ttl="9d", env={})["path"])
    until(lambda: world.advance(0.1) or client.status({})["last_sweep"])
    client.prune()  # which waits for a sweep that is under way
    remover = world.spawn(world.program[0], "-c", SLOW_REMOVER, home, stdout=subprocess.PIPE)
    for _ in remover.stdout:
        world.advance(0.1)  # a sweep is due
    assert remover.wait() == 0
    gone = world.now() - world.offset
    until(lambda: world.advance(0.1) or (world.client.status({}) and world.now() - world.offset > gone + 3))
    world.stop()
    assert not home.exists()


def test_managed_directories_are_marked_for_git_and_backups(world):
    require_programs("git", "tar")
    world.write("hermes-snap-1.sh", "export KEY=hunter2")
    world.job("trashed", 100)
    client = world.serve()
    assert client.list()["total"] == client.prune(older_than=0, dry_run=True)["removed"] == 1
    assert world.sh("git init -q; git add -A; git ls-files", cwd=world.home) == ""
    assert "hermes-snap" not in world.sh("tar c --exclude-caches cache | tar t", cwd=world.home)
    world.write(".gitignore", "mine\n")
    (world.cache / "CACHEDIR.TAG").unlink()
    until((world.cache / "CACHEDIR.TAG").exists)
    assert (world.cache / ".gitignore").read_text() == "mine\n"
    chosen = world.mkdir(world.top / "chosen")
    assert client.resolve({"TMPDIR": str(chosen)}) and os.listdir(chosen) == []


def test_a_sweep_puts_no_marker_back_into_a_cache_that_is_being_deleted(world, home, monkeypatch):
    home.tidy()
    for name in MARKERS:
        (world.cache / name).unlink()
    home.tidy()
    assert os.listdir(world.cache) == []
    monkeypatch.setattr("hermesd_tmp.cache.caches.file_time", lambda: world.now() + 60)
    home.tidy()
    assert set(os.listdir(world.cache)) == MARKERS
