"""A slow fill is told days ahead, once; a disk that will not fill is not."""

import random

import pytest
from support.homes import follow, on_a_disk, put, stamp, wait_for_a_reading
from support.notices import Pager
from support.world import DAY, HOUR, MIB, until

from hermesd_tmp.usage.forecast import slow_rate

GB = 10**9


def first_warning(free_at, hours=14 * 24, every=1):
    """The hour, with some noise on each reading."""
    readings, noise = [], random.Random(1)
    for hour in range(0, hours, every):
        if (free := free_at(hour)) <= 0:
            break
        readings.append((hour * HOUR + noise.uniform(0, 60), int(free * GB + noise.uniform(0, 5e6))))
        if slow_rate(readings)[1]:
            return hour
    return None


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize(
    "free_at",
    [
        lambda hour: 20 - hour / 10,
        lambda hour: 20 - hour // 4 / 2,
        lambda hour: 20 - hour // 24 * 2,
        lambda hour: 20 - max(hour - 100, 0) / 6,
        lambda hour: 24 - hour / 10 - hour % 24 / 6,
    ],
    ids=["steady", "a copy every four hours", "a copy a day", "after a calm", "under a sawtooth"],
)
def test_a_slow_fill_is_seen_about_three_days_ahead(free_at, every):
    full_at = next(hour for hour in range(1000) if free_at(hour) <= 0)
    assert 2.5 * 24 <= full_at - first_warning(free_at, every=every) <= 4.5 * 24


def test_one_that_takes_under_a_day_is_seen_after_six_hours():
    assert first_warning(lambda hour: 30 - max(hour - 50, 0) * 38 / 24) <= 50 + 6


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize(
    "free_at",
    [
        lambda hour: 12 - hour % 24 * 0.4,
        lambda hour: 12 - (hour + 9) % 24 * 0.4,
        lambda hour: 3 + abs(hour % 24 - 12) * 0.2,
        lambda hour: 12 - 8 * (hour % 24 in (2, 3, 4)),
        lambda hour: 20 - 17 * (hour > 50),
        lambda hour: 20 - 17 * min(max(hour - 50, 0), 3) / 3,
        lambda hour: 6,
    ],
    ids=["sawtooth", "from its middle", "waves", "a nightly job", "a download", "of three hours", "85 % used"],
)
def test_it_does_not_cry_wolf(free_at, every):
    assert first_warning(free_at, every=every) is None


def test_snapshots_every_four_hours_give_one_notice_with_their_folder_and_its_cure(world):
    on_a_disk(world, notify_command=(pager := Pager(world)).path, notify="[]")
    client = world.serve()
    for copy in range(32):
        put(world, f".hermes/state-snapshots/{stamp(world)}/state.db", 6)
        wait_for_a_reading(world, 4)
        if copy == 20:
            assert client.status({})["alerts"] == []
        if copy == 27:
            notice = pager.wait("growing")
            world.stop()
            client = world.serve()
    (alert,) = until(lambda: client.status({})["alerts"])
    assert pager.states().count("growing") == 1 and alert["forecast"] and alert["seconds_to_full"] < 2 * DAY
    assert 3 * 6 * 6 * MIB <= notice["free_bytes"] <= 4 * 6 * 6 * MIB
    assert "state-snapshots has lately gained" in notice["message"] and "MiB a day it is full in" in notice["message"]
    grown = world.json("du", "--since", "2d")["entries"][0]
    assert grown["path"] == str(world.home / "state-snapshots") and 48 * MIB <= grown["bytes"] <= 96 * MIB
    chart = world.cli("trend").stdout.partition("\n\n")[0]
    assert max(map(len, chart.splitlines())) <= 36 and chart.count("[") > 8 and "a day it is full in" in chart
    assert follow(world, notice["command"]) > 100 * MIB and len(list((world.home / "state-snapshots").iterdir())) >= 8
    until(lambda: not client.status({})["alerts"])
