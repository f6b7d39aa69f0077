"""Events, and the ways in which a watch gets lost."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.world import MIB, require, until


def test_an_agent_learns_that_a_job_ended_without_polling(world):
    world.serve()
    event = world.events()
    name = world.job("a", 0, exit=None)
    assert event("entry.created")["name"] == name
    exit_file = world.write(f"{name}.exit", "")  # as a shell does it: created first, written later
    world.write("marker")
    event("entry.created", name="marker")
    exit_file.write_text("3\n")
    assert event("job.exited").items() >= {"name": name, "id": "a", "code": 3}.items()
    world.advance(73)
    assert event("entry.removed", name=name)["reason"] == "expired"
    assert event("sweep.finished")["removed"] == 2


def test_results_and_renames_are_followed(world):
    client, event = world.serve(), world.events()
    result = world.write("hermes-results/a.txt")
    assert event("entry.created")["name"] == "hermes-results/a.txt"
    result.rename(result.with_name("b.txt"))
    assert event("entry.removed")["reason"] is None
    until(lambda: [line["name"] for line in client.status({})["largest"]] == ["hermes-results/b.txt"])


def test_a_restored_job_has_not_just_exited(world):
    name = world.job("a", 100)
    client = world.serve()
    events = world.connect().subscribe(timeout=30)
    client.restore(name)
    world.write("marker")
    assert [(e["event"], e["name"]) for e in (next(events), next(events))] == [
        ("entry.created", name),
        ("entry.created", "marker"),
    ]


def test_the_watch_command(world):
    world.serve()
    watching = world.spawn(*world.program, "watch", "--json", stdout=subprocess.PIPE)
    world.configure(interval="100ms")
    until(lambda: json.loads(watching.stdout.readline())["event"] == "sweep.finished")


def test_sizes_follow_growth_inside_an_entry(world):
    file = world.write("work/deep/file")
    client = world.serve()
    file.write_bytes(bytes(5 * MIB))
    until(lambda: client.status({})["bytes"] // MIB == 5)


def follows_the_cache(world, event, entries):
    until(lambda: world.client.status({})["entries"] == entries)
    world.write("afterwards")
    event("entry.created", name="afterwards")
    return world.client.status({})["watcher"]


@pytest.mark.parametrize("fate", ["deleted", "moved", "recreated"])
def test_a_lost_cache_is_watched_again(world, fate):
    world.write("before")
    world.serve()
    event = world.events()
    world.cache.rename(world.top / "moved") if fate == "moved" else shutil.rmtree(world.cache)
    if fate == "recreated":
        world.mkdir(world.cache)
    until(world.cache.exists)
    assert follows_the_cache(world, event, 0)["mode"] == "inotify"


def test_an_overflow_is_recovered_from(world):
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1000
    require(count < 200_000, "the inotify queue is too long to overflow here")
    # The daemon would rest its watch long before the queue's end, so that is turned off.
    client = world.serve(env={"TEST_PRELUDE": "import hermesd_tmp.daemon.measuring as t; t._FLOOD = -1"})
    world.daemon.send_signal(signal.SIGSTOP)
    world.sh(f"seq {count} | xargs touch")
    world.daemon.send_signal(signal.SIGCONT)
    until(lambda: client.status({})["entries"] == count)
    assert follows_the_cache(world, world.events(), count)["overflows"] == 1


def test_in_a_flood_no_lasting_entry_goes_unannounced(world):
    world.serve()
    event = world.events()
    world.sh("seq 3000 | xargs touch")
    assert len({event("entry.created")["name"] for _ in range(3000)}) == 3000
    assert follows_the_cache(world, event, 3000)["healthy"]


def test_a_dead_reader_is_replaced(world):
    prelude = """
from watchdog.observers.inotify_c import InotifyFD
handle = InotifyFD.handle_event
InotifyFD.handle_event = lambda self, event: 1 / 0 if event.name == b"poison" else handle(self, event)
"""
    world.serve(env={"TEST_PRELUDE": prelude})
    event = world.events()
    world.write("poison")
    assert follows_the_cache(world, event, 1)["restarts"] == 1


@pytest.mark.parametrize("limit", ["instances", "watches"])
def test_without_inotify_the_daemon_scans_and_says_so(world, limit):
    script = f'echo 0 > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    prefix = ["unshare", "--user", "--map-current-user", "--keep-caps", "sh", "-c", script, "-"]
    require(not world.run(*prefix, "true", code=None).returncode, "needs user namespaces")
    # From inside that namespace even root is a stranger, so the commands do the asking.
    daemon = world.spawn(*prefix, *world.program, "serve", stderr=subprocess.PIPE)
    until(lambda: b"inotify is not available" in daemon.stderr.readline())
    world.configure(interval="100ms")
    watching = world.spawn(*world.program, "watch", stdout=subprocess.PIPE)
    watching.stdout.readline()
    world.job("a", 0, exit=5)
    until(lambda: b"hermes_bg_a, with code 5" in watching.stdout.readline())
    status = world.json("status")
    assert (status["watcher"]["mode"], status["entries"]) == ("scan", 1) and "scanning instead" in status["warnings"][0]
