"""People type what they are told minutes or hours later. It then takes no more than it showed."""

import os
import string

import pytest
from support import pausing
from support.advice import alert_of_a_pause, follow
from support.world import MIB, until

from hermesd_tmp.linux.disk import file_time

pytestmark = pausing.ONE_AT_A_TIME


def wait_out(command):
    until(lambda: file_time() > int(command.split()[-1]))


def endless(world, script):
    return world.spawn("sh", "-ec", script, cwd=world.cache, env={"TMPDIR": str(world.cache)})


def test_a_glob_takes_all_of_the_job_s_and_nothing_older_or_newer(tight_and_large):
    world = tight_and_large
    arrived = world.write("tmp.Ab3dE9xQz1", bytes(MIB)).stat().st_ctime
    until(lambda: file_time() > arrived + 1.2)
    job = endless(world, "while :; do head -c 1M /dev/zero > $(mktemp); sleep 0.03; done")
    wait_out(command := alert_of_a_pause(world)["advice"]["command"])
    world.write("tmp.Zq81LmN0pw", bytes(MIB))
    follow(world, [command])
    assert job.wait(30) and {"tmp.Ab3dE9xQz1", "tmp.Zq81LmN0pw"} <= set(world.names()) and world.free() > 55 * MIB


def test_nor_a_small_result_that_another_job_has_made_meanwhile(tight_and_large):
    world = tight_and_large
    job = endless(world, "while :; do head -c 3M /dev/zero > $(mktemp); sleep 0.05; done")
    until(lambda: len(world.names()) > 3)
    theirs = world.write("tmp.Ab3dE9xQz1", b"the answer")
    follow(world, [alert_of_a_pause(world)["advice"]["command"]])
    assert job.wait(30) and theirs.exists() and world.free() > 40 * MIB


@pytest.mark.parametrize("names", ["a", string.ascii_lowercase], ids=["rm", "prune"])
def test_what_has_been_written_since_stays(small_disk, names):
    world = small_disk
    for name in names:
        world.write(name, bytes(120 * MIB // len(names)))
    wait_out(command := world.json("status")["alerts"][0]["advice"]["command"])
    world.write("a", b"good this time"), world.write("step1.json")
    follow(world, [command])
    assert world.names() == ["a", "step1.json"]


@pytest.mark.parametrize("target", ["film", "frame_$n"])
def test_a_job_that_has_gone_on_keeps_all_that_it_has_made(tight_and_large, target):
    world = tight_and_large
    job = endless(world, f"for n in $(seq 80); do head -c 1M /dev/zero >> {target}; sleep 0.03; done")
    wait_out(command := alert_of_a_pause(world)["advice"]["command"])
    (world.home / "download").unlink()
    pausing.ends_well(job)
    follow(world, [command])
    assert "hermesd-tmp rm" in command and sum(each.stat().st_size for each in world.cache.glob("f*")) == 80 * MIB


def test_what_a_job_writes_as_it_is_ended_does_not_keep_its_file(tight_and_large):
    world = tight_and_large
    script = "trap 'echo trailer >> film; exit 1' TERM; set +e; while sleep .03; :; do head -c1M /dev/zero >>film; done"
    job = endless(world, script)
    wait_out(command := alert_of_a_pause(world)["advice"]["command"])
    follow(world, [command])
    assert job.wait(30) and world.names() == []


def test_in_a_chat_the_file_goes_although_its_job_has_ended_meanwhile(tight_and_large):
    world = tight_and_large
    pausing.start(world)
    command = alert_of_a_pause(world)["advice"]["command"]
    world.cli("stop")
    assert "Removed 1 entry" in world.cli("chat", "--", command).stdout and world.names() == []


def test_the_file_of_an_earlier_runaway_goes_before_a_job_that_would_then_fit(tight_and_large):
    world = tight_and_large
    pausing.start(world)
    alert_of_a_pause(world)
    world.cli("stop")
    os.truncate(download := world.home / "download", download.stat().st_size - 35 * MIB)
    until(lambda: not world.client.status({})["alerts"][0]["paused"])
    job = pausing.start(world, world.cache / "second", blocks=200)
    follow(world, [alert_of_a_pause(world)["advice"]["command"]])
    pausing.ends_well(job)
    assert world.names() == ["second"]


def test_status_does_not_repeat_advice_that_has_been_followed(small_disk):
    world = small_disk
    world.write("report.pdf", bytes(2 * MIB)), world.write("frames", bytes(60 * MIB))
    world.fill_to(MIB)
    client = world.serve()
    assert "frames" in until(lambda: client.status({})["alerts"])[0]["message"]
    client.remove("frames")
    assert "frames" not in client.status({})["alerts"][0]["message"]


def test_nobody_is_told_to_lose_a_new_file_for_a_trifle(world):
    world.small_disk("tmpfs", world.home, megabytes=1024)
    world.write("report.pdf", bytes(3 * MIB))
    world.fill_to(40 * MIB)
    assert world.json("status")["alerts"][0]["advice"] is None
