"""The pure decisions, as tables."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.world import DAY, HOUR, MIB

from hermesd_tmp import Error, names
from hermesd_tmp.cache.marks import marks, worse_of
from hermesd_tmp.cache.trash import Item
from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.pressure.relief_rules import Step, has_filled_the_disk, helps, is_enough_to_matter, restores_the_mark
from hermesd_tmp.prune.trim import gain_from, hole_in
from hermesd_tmp.prune.verdict import HOLDS, Facts, judge
from hermesd_tmp.quantities import GIB, format_duration, format_size, parse_duration, parse_size
from hermesd_tmp.settings.values import MinFree, Settings
from hermesd_tmp.text import escape, shown, unescape
from hermesd_tmp.usage.forecast import Episode, advance, fill_rate


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1h 30min", 5400),
        ("1h30m", 5400),
        ("3D", 3 * DAY),
        ("72 Hours", 72 * HOUR),
        ("0", 0),
        ("1.5h", 5400),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("72", "no unit"),
        ("1h 30", "no unit"),
        ("1M", "month"),
        ("-1h", "not a duration"),
        ("", "not a"),
        ("3x", "unit"),
    ],
)
def test_bad_durations(text, cause):
    with pytest.raises(Error, match=cause):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"), [("500M", 500 * MIB), ("5 GB", 5 * 10**9), ("5gib", 5 * GIB), ("1.5k", 1536), ("12", 12)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


def test_human_units():
    assert [format_size(n) for n in (0, 1023, 1024, MIB - 1, 397 * GIB)] == [
        "0 B",
        "1023 B",
        "1.0 KiB",
        "1.0 MiB",
        "397 GiB",
    ]
    assert [format_duration(n) for n in (1, 120, 73 * HOUR, 9 * DAY)] == ["1 second", "2 minutes", "73 hours", "9 days"]


@given(st.lists(st.sampled_from([b"\\", b"x", b"5c", b"ff", b"\xff", b"\n", b"\xc3", b"\xa9"]) | st.binary(max_size=3)))
def test_the_escape_round_trips_and_is_valid_text(parts):
    name = os.fsdecode(b"".join(parts))
    assert escape(name).encode("utf-8").decode() == escape(name)
    assert unescape(escape(name)) == unescape(shown(name)) == name
    assert shown(name).isprintable()


def test_only_true_job_files_are_grouped():
    listing = ["hermes_bg_a-1.log", "hermes_bg_a-1.pid", "hermes_bg_a.b.log", "hermes_bg_.log", "x.log", ".pid"]
    plain = dict.fromkeys(listing[2:], names.PLAIN)
    assert names.group(listing) == {"hermes_bg_a-1": names.LOG | names.PID, **plain}
    assert names.members("j", names.LOG | names.EXIT | names.PID)[-1] == "j.pid"


@pytest.mark.parametrize(
    ("modified", "arrived", "held", "reason"),
    [(1, 0, 0, "active"), (73, 1, 0, "arrived"), (73, 73, 1, "active"), (73, 73, 73, "expired"), (71, 0, 0, "active")],
)
def test_verdict_by_age(modified, arrived, held, reason):
    now = 1000 * HOUR
    modified, arrived, held = (now - hours * HOUR if hours else 0 for hours in (modified, arrived, held))
    verdict = judge(Facts("a", "file", modified, "a", arrived, held, {}), 72 * HOUR, now)
    assert (verdict.reason, verdict.keep) == (reason, reason != "expired")


def test_the_first_hold_is_the_reason():
    order = ["pinned", "leased", "running", "in_use", "user_owned", "mount", "unsure"]
    assert list(HOLDS) == order
    for index, reason in enumerate(order):
        holds = {each: {} for each in reversed(order[index:])}
        assert judge(Facts("a", "file", 0, "a", 0, 0, holds), 1, DAY)[:2] == (True, reason)


NOW = 1000 * HOUR


def item(name, hours, megabytes, inodes=1):
    return Item(name, NOW - hours * HOUR, int(megabytes * MIB), inodes)


def test_relief_evicts_nothing_when_the_cache_cannot_help():
    need, mark, short = Amount(GIB, 0), Amount(1000 * MIB, 0), Space(900 * MIB, 100 * GIB, 0, 0)
    offers = [Amount(megabytes * MIB, 1) for megabytes in (99, 100)]
    assert [is_enough_to_matter(each, need, mark) for each in offers] == [False, True]
    assert [restores_the_mark(each, short, mark) for each in offers] == [False, True]
    assert not helps(Step.EVICT, item("snapshot", 40, 4)._replace(shared=5 * MIB), need)


@pytest.mark.parametrize(
    ("cache", "then", "is_cause"), [(60, None, True), (40, None, False), (40, (30, 11), True), (40, (39, 11), False)]
)
def test_whether_the_cache_has_filled_the_disk(cache, then, is_cause):
    assert has_filled_the_disk(Amount(cache, 0), Space(1, 100, 0, 0), Amount(1, 0), then) == is_cause


def test_relief_for_inodes_takes_small_entries_and_trims_no_log():
    small, log = item("a", 40, 0.5, 50), item("log", 0, 1000, 0)
    assert is_enough_to_matter(Amount(0, 50), Amount(0, 60), Amount(0, 50)) and helps(Step.EVICT, small, Amount(0, 60))
    assert not helps(Step.EVICT, small, Amount(GIB, 0)) and not helps(Step.PURGE, log, Amount(0, 60))


@pytest.mark.parametrize(
    ("change", "megabytes"),
    [
        ({}, 10),
        ({"size": 65 * MIB}, 0),
        ({"allocated": 66 * MIB}, 1),
        ({"links": 2}, 0),
    ],
)
def test_what_trimming_gains(change, megabytes):
    log = {"size": 75 * MIB, "allocated": 75 * MIB, "links": 1} | change
    assert gain_from(**log, log_tail=64 * MIB) == max(megabytes * MIB - 4096, 0)  # a block is for the line in the gap


def test_a_hole_leaves_head_and_tail():
    assert hole_in(100 * MIB + 5, 64 * MIB) == (MIB, 35 * MIB)
    assert hole_in(GIB, float("inf"))[1] == 0


def test_marks():
    default = Settings().min_free
    assert marks(Space(0, 1000 * GIB, 0, 1000), default) == (2 * GIB, 20)
    assert marks(Space(0, 10 * GIB, 0, 0), default) == (GIB, 0)
    assert marks(Space(0, 10 * GIB, 0, 1000), MinFree(0, 0)) == (0, 0)


def test_an_episode_does_not_flap_around_the_mark():
    episode, states = Episode(), []
    for second, free in enumerate([101, 99, 101, 99, 110, 110, 110, 110, 110, 200, 200, 200, 200, 101]):
        episode = advance(episode, Space(free, 1000, 0, 0), Amount(100, 0), second)
        states.append(episode.low)
    assert states == [False] + [True] * 11 + [False] * 2


def test_the_worse_of_two_readings_goes_by_what_is_short():
    few_inodes, few_bytes = Space(900, 1000, 5, 1000), Space(800, 1000, 15, 1000)
    assert worse_of(few_inodes, few_bytes, Amount(100, 20)) == few_inodes
    assert worse_of(few_inodes, few_bytes, Amount(850, 20)) == few_bytes


def test_a_fall_that_began_between_two_polls_is_not_understated():
    samples = [(0, 200 * MIB), (15, 197 * MIB), (16, 167 * MIB)]
    assert fill_rate(samples) == 30 * MIB


def test_a_burst_is_no_trend():
    steady = [(second, 80 * GIB - second * 100 * MIB) for second in range(60)]
    burst = [(second, 80 * GIB - max(second - 54, 0) * 100 * MIB) for second in range(60)]
    assert (fill_rate(steady), fill_rate(burst)) == (100 * MIB, 0)
