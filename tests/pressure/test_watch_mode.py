"""`mode: watch` removes, trims and pauses nothing, and writes down what it would have done."""

import pytest
from support.pausing import start
from support.world import MIB, snapshot, until

from hermesd_tmp.hermes_plugin.environment import MARKER


def would(world, kind):
    return [each for each in world.json("history")["incidents"] if each["kind"] == kind and each["dry_run"]]


def test_the_sweep_only_writes_down_and_prune_still_acts(world):
    world.write("hermes_trashed", hours=100)
    client = world.serve()
    world.configure(mode="watch", max_size="1M")
    world.write("hermes_old", hours=100)
    world.write("hermes_large", bytes(2 * MIB), hours=30)
    before = snapshot(world.cache), snapshot(world.trash)
    for _ in range(2):
        world.next_sweep(hours=15)
    until(lambda: len(would(world, "removal")) >= 2)
    assert (snapshot(world.cache), snapshot(world.trash)) == before and client.status({})["last_sweep"]["removed"] == 0
    assert {str(world.cache / name) for name in world.names()} <= {each["path"] for each in would(world, "removal")}
    assert world.log().count("Would remove hermes_old") == 1 and "(mode: watch)" in world.cli("history").stdout
    assert [each["name"] for each in client.history()["entries"]] == ["hermes_trashed"]
    assert client.prune()["removed"] == 1 and "watch" in world.cli("status").stdout


@pytest.mark.parametrize("name", ["data.bin", "hermes_bg_a.log"])
def test_a_disk_fills_as_it_would_with_no_daemon(small_disk, name):
    world = small_disk
    world.configure(mode="watch", log_tail="1M")
    world.write("hermes_idle", bytes(20 * MIB), hours=30)
    world.write("hermes_less_idle", bytes(20 * MIB), hours=29)
    world.write("hermes_least_idle", bytes(20 * MIB), hours=28)
    world.serve()
    writer = start(world, world.cache / name)
    assert writer.wait(60) == 1 and len(world.names()) == 4 and b"\0" not in (world.cache / name).read_bytes()
    assert until(lambda: would(world, "pause"))[0]["path"] == str(world.cache / name)
    if name == "data.bin":
        assert until(lambda: would(world, "removal"))
        assert "hermes_least_idle" not in str(would(world, "removal"))
    else:
        assert until(lambda: would(world, "trim"))
    assert world.client.status({})["reserve"]["bytes"] == 0 and "is paused" not in world.log()


@pytest.mark.parametrize("written", ["mode: wacth", "Mode: watch", "mod: watch"])
def test_a_slip_in_asking_for_it_removes_nothing(world, written):
    world.write(world.home / "config.yaml", f"hermesd_tmp:\n  {written}\n")
    world.write("hermes_old", hours=100)
    assert "mode" in world.cli("prune", code=2).stderr and world.names() == ["hermes_old"]


def test_a_profile_that_watches_has_no_job_paused_in_its_own_temp_dir(small_disk):
    world, own = small_disk, small_disk.mkdir(small_disk.home / "own")
    world.configure(home=world.mkdir(world.home / "profiles/work"), temp_dir=own, mode="watch")
    world.fill_to(60 * MIB)
    world.serve()
    job = start(world, own / "data", env={MARKER: str(world.home), "TMPDIR": str(own)})
    until(lambda: job.poll() is not None or "is paused" in world.log())
    assert "is paused" not in world.log()
