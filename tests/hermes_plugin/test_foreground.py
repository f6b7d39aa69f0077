"""A paused command that its chat is waiting for."""

import os

import pytest
from support.pausing import is_stopped
from support.plugin import load_plugin
from support.world import MIB, until

from hermesd_tmp.linux.disk import file_time

RUNAWAY = "while head -c 256K /dev/zero; do sleep 0.005; done > {}/export.bin"


@pytest.fixture
def hermes(small_disk):
    small_disk.fill_to(60 * MIB)
    small_disk.serve()
    ask = load_plugin(small_disk)
    ask("turn()")
    return ask


def in_a_thread(command):
    return f"threading.Thread(target=lambda: vars(hermes).update(result=terminal({command!r}))).start()"


def result(hermes):
    return hermes("vars(hermes).get('result')")


def test_it_is_ended_and_the_model_hears_why_what_is_left_and_what_makes_room(small_disk, hermes):
    world = small_disk
    hermes(in_a_thread(RUNAWAY.format(world.cache)))
    world.logged("is paused")
    world.advance(10 / 3600)
    answer = until(lambda: result(hermes))
    note = answer["hermesd-tmp"]
    assert answer["exit_code"] and "filling the disk" in note and "10 s" in note and "make room" in note
    assert f"{world.cache}/export.bin" in note and "MiB, unfinished" in note and world.json("status")["paused"] == []
    assert "foreground" in next(each["end"] for each in world.client.history()["incidents"] if each["kind"] == "pause")


@pytest.mark.parametrize("wait", ["1h", "off"])
def test_it_finishes_if_room_comes_in_time(small_disk, hermes, wait):
    world = small_disk
    world.configure(foreground_wait=wait)
    hermes(in_a_thread(f"for n in $(seq 320); do head -c 256K /dev/zero; sleep 0.005; done > {world.cache}/data"))
    world.logged("is paused")
    world.advance(0.9 if wait == "1h" else 50)
    seen = world.now()
    until(lambda: world.now() > seen + 1.2)
    (world.home / "download").unlink()
    assert until(lambda: result(hermes)) == {"output": "", "exit_code": 0}


def test_a_background_job_that_starts_meanwhile_is_never_ended(small_disk, hermes):
    world = small_disk
    world.configure(foreground_wait="0s")
    hermes(in_a_thread("touch begun; until [ -e may_end ]; do sleep 0.05; done"))
    until((world.top / "begun").exists)
    pid = hermes(f"background({RUNAWAY.format(world.cache)!r})")
    world.cleanup.callback(os.killpg, pid, 9)
    world.logged("is paused")
    seen = world.now()
    until(lambda: world.now() > seen + 1.2)
    world.write(world.top / "may_end")
    assert until(lambda: result(hermes)) == {"output": "", "exit_code": 0} and is_stopped(pid)


def test_with_no_daemon_left_the_model_hears_of_a_paused_job_once(small_disk, hermes):
    world = small_disk
    pid = hermes(f"background({RUNAWAY.format(world.cache)!r})")
    world.cleanup.callback(os.killpg, pid, 9)
    until(lambda: "export.bin" in (world.state / "jobs.json").read_text() if "is paused" in world.log() else False)
    world.end(world.daemon)
    assert f"hermesd-tmp resume {pid}" in hermes("notes()") and hermes("notes()") is None
    assert world.cli("status", "--check", code=2) and world.json("stop", pid)["stopped"]


def test_a_file_that_was_there_before_is_not_called_its_leftover(small_disk, hermes):
    world = small_disk
    made = world.write(world.home / "export.bin", b"customers").stat().st_ctime
    until(lambda: file_time() > made + 1.2)
    hermes(in_a_thread(RUNAWAY.replace(">", ">>").format(world.home)))
    world.logged("is paused")
    world.advance(10 / 3600)
    note = until(lambda: result(hermes))["hermesd-tmp"]
    assert "export.bin" in note and "do not delete" in note and "unfinished" not in note
