"""The guard's policy, on a simulated disk and on samples that the benchmark has recorded."""

import copy
import gzip
import itertools
import json
import os
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.simulated_disk import MIB, Program, simulate
from support.world import REPO, SOAK

from hermesd_tmp.cache.marks import floors
from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.pressure import policy
from hermesd_tmp.pressure.policy import Pause, Sample, Work

SEEDS = range(3000 if SOAK else int(os.environ.get("SEEDS", 60)))
GIB = 1024 * MIB


def some_writer(chance, floor, **more):
    """From a thirtieth of a floor a second to twenty floors; steady, or in bursts of up to a third of one."""
    speed = min(floor * 10 ** chance.uniform(0, 1.3), 1.5e9)
    if chance.random() < 0.5:
        return Program(speed, wakes_at=chance.random(), **more)
    burst = floor * chance.uniform(0.1, 0.33)
    return Program(min(speed * 4, 1.5e9), burst, chance.uniform(0.01, 0.3), wakes_at=chance.random(), **more)


def bystanders(chance, floor):
    kinds = [
        lambda: Program(burst=0, sleep=1000),
        lambda: Program(burst=0, sleep=10 ** chance.uniform(-2, 0)),
        lambda: Program(burst=0, sleep=1000, is_busy=True),
        lambda: Program(2e8, 2 * MIB, chance.uniform(0.02, 0.5), is_tidy=True, is_net=chance.random() < 0.7),
        lambda: Program(floor * chance.uniform(0.5, 10), is_elsewhere=True),
    ]
    return [chance.choice(kinds)() for _ in range(chance.randint(1, 5))]


def recorded(name):
    with gzip.open(REPO / f"tests/samples/{name}.jsonl.gz") as lines:
        for at, free, floor, jobs, is_reclaiming in map(json.loads, lines):
            found = {job: Work(*work) for job, *work in jobs or ()}
            yield Sample(at, free, floor, found, jobs is not None, is_reclaiming)


def cases():
    for seed in SEEDS:
        chance = random.Random(seed)
        yield seed, chance, chance.choice([10 * MIB, 64 * MIB])


def test_work_that_ends_over_the_floor_is_never_paused_and_nothing_is_reclaimed():
    for seed, chance, floor in cases():
        free = floor * chance.uniform(2, 9)
        job = some_writer(chance, floor)
        job.total = free - floor * 1.3 - job.speed * policy.LAST_STOP * 9 / 8
        _, reclaims = simulate(seed, [job], free, floor)
        assert job.written >= job.total and not job.is_paused and job.delay < 1.5 and not reclaims, seed


def test_an_endless_job_is_paused_before_the_disk_is_full_and_a_quiet_one_hardly_waits():
    for seed, chance, floor in cases():
        job, quiet = some_writer(chance, floor), Program(burst=0, sleep=chance.choice([0.01, 1, 1000]))
        free, _ = simulate(seed, [quiet, job], floor * chance.uniform(4, 9), floor)
        assert job.is_paused and free > floor / 4 and not quiet.is_paused and quiet.delay < 1, seed


def test_among_busy_jobs_it_is_the_endless_one_that_is_paused():
    """Three in ten leave no trace in the write counts."""
    in_time = wrong = 0
    for seed, chance, floor in cases():
        job, others = some_writer(chance, floor, is_counted=chance.random() < 0.7), bystanders(chance, floor)
        simulate(seed, [*others, job], floor * chance.uniform(4, 9), floor)
        in_time, wrong = in_time + job.is_paused, wrong + any(each.is_paused for each in others)
    print(f"{in_time} of {len(SEEDS)} in time, and a bystander paused in {wrong}")
    assert in_time >= 0.93 * len(SEEDS) and wrong <= len(SEEDS) // 300


def assert_no_job_is_paused(scenario, **timing):
    """`scenario` gives the jobs, and a writer that is none."""
    wrong = 0
    for seed, chance, floor in cases():
        jobs, outsider = scenario(chance, floor)
        simulate(seed, [*jobs, outsider], floor * chance.uniform(2, 9), floor, **timing)
        wrong += any(each.is_paused for each in jobs)
    print(f"a bystander paused in {wrong} of {len(SEEDS)}")
    assert wrong <= len(SEEDS) // 300


def test_no_job_is_paused_for_what_somebody_else_writes():
    assert_no_job_is_paused(lambda chance, floor: (bystanders(chance, floor), some_writer(chance, floor, is_job=False)))


def allocator(chance, floor, **more):
    """A shell loop of fallocate and sleep."""
    step, sleep, tail = floor * chance.uniform(0.1, 0.4), 10 ** chance.uniform(-1.7, -0.7), chance.uniform(0.002, 0.015)
    return Program(1e12, step, sleep, is_counted=False, tail=tail, wakes_at=chance.random(), **more)


@pytest.mark.parametrize("neighbour", [None, 1000, 0.5, 0.01])
def test_a_loop_that_allocates_is_paused_at_any_pace_and_its_neighbour_is_not(neighbour):
    """The neighbour sleeps for so long at a time."""
    in_time = wrong = 0
    for seed, chance, floor in cases():
        job, others = allocator(chance, floor), [Program(burst=0, sleep=neighbour)] if neighbour else []
        simulate(seed, [*others, job], floor * chance.uniform(6, 9), floor, reading=0.002)
        in_time, wrong = in_time + job.is_paused, wrong + any(each.is_paused for each in others)
    print(f"{in_time} of {len(SEEDS)} in time, and a bystander paused in {wrong}")
    assert in_time >= 0.93 * len(SEEDS) and wrong <= len(SEEDS) // 300


def with_a_journal(chance, floor, **more):
    """A loop of small transactions, each written twice."""
    row, sleep = floor * 10 ** chance.uniform(-2.5, -1.3), chance.uniform(0.01, 0.1)
    return Program(chance.uniform(6e7, 3e8), 2.1 * row, sleep, replaces=0.004, keeps=1 / 2.1, **more)


@pytest.mark.parametrize("has_neighbour", [False, True])
def test_so_is_a_slow_one_that_writes_everything_twice(has_neighbour):
    in_time = wrong = 0
    for seed, chance, floor in cases():
        job = with_a_journal(chance, floor)
        others = [Program(1e8, floor / 3000, 0.2, total=floor / 20)] if has_neighbour else []
        free, _ = simulate(seed, [*others, job], floor * chance.uniform(1.3, 2), floor, seconds=90)
        in_time, wrong = in_time + (job.is_paused and free > floor / 8), wrong + any(each.is_paused for each in others)
    print(f"{in_time} of {len(SEEDS)} in time, and a bystander paused in {wrong}")
    assert in_time >= 0.93 * len(SEEDS) and wrong <= len(SEEDS) // 300


def test_so_is_one_that_computes_between_an_allocation_and_its_rest():
    in_time = 0
    for seed, chance, floor in cases():
        job = allocator(chance, floor)
        job.sleep = chance.uniform(0.1, 0.5)
        job.tail = job.sleep * chance.uniform(0.1, 0.7)
        simulate(seed, [Program(burst=0, sleep=1), job], floor * chance.uniform(4, 6), floor, reading=0.002)
        in_time += job.is_paused
    print(f"{in_time} of {len(SEEDS)} in time")
    assert in_time >= 0.93 * len(SEEDS)


@pytest.mark.parametrize("is_job", [True, False])
def test_a_writer_that_rests_for_longer_than_jobs_are_watched(is_job):
    """Beside it, a job sleeps or writes about as much to another disk."""
    for seed, chance, floor in itertools.islice(cases(), len(SEEDS) // 5):
        writer = Program(1e12, floor * chance.uniform(0.2, 0.3), chance.uniform(5.5, 8), is_job=is_job, wakes_at=6)
        other = chance.choice([Program(burst=0, sleep=0.5), Program(writer.burst / writer.sleep, is_elsewhere=True)])
        simulate(seed, [other, writer], floor * chance.uniform(1.8, 2.2), floor, seconds=100)
        assert writer.is_paused == is_job and not other.is_paused, seed


@pytest.mark.parametrize("longest", [0.2, 2])
def test_no_job_is_paused_for_somebody_else_s_loop(longest):
    def scenario(chance, floor):
        jobs, loop = bystanders(chance, floor)[: chance.choice([1, 5])], allocator(chance, floor, is_job=False)
        return jobs, replace(loop, sleep=0.02 * (longest / 0.02) ** chance.random())

    assert_no_job_is_paused(scenario, reading=0.002)


def rewriter(chance, floor, largest=0.25):
    """It makes a file anew and moves it over the old one, as a build or a checkpoint does."""
    size, sleep = floor * chance.uniform(0.05, largest), 10 ** chance.uniform(-2, -0.7)
    is_busy = chance.random() < 0.4
    return Program(chance.uniform(2e8, 8e8), size, sleep, replaces=chance.uniform(0.003, 0.02), is_busy=is_busy)


def test_beside_a_job_that_keeps_replacing_a_file_only_the_endless_one_is_paused():
    in_time = wrong = 0
    for seed, chance, floor in cases():
        job, other = some_writer(chance, floor), rewriter(chance, floor)
        simulate(seed, [other, job], floor * chance.uniform(4, 6), floor, reading=0.003)
        in_time, wrong = in_time + job.is_paused, wrong + other.is_paused
    print(f"{in_time} of {len(SEEDS)} in time, and a bystander paused in {wrong}")
    assert in_time >= 0.93 * len(SEEDS) and wrong <= len(SEEDS) // 300


def test_so_are_two_modest_ones_beside_a_job_that_replaces_a_large_file():
    in_time = wrong = 0
    for seed, chance, floor in cases():
        jobs = [Program(floor * chance.uniform(0.2, 2), wakes_at=chance.random()) for _ in range(2)]
        other = rewriter(chance, floor, largest=0.5)
        simulate(seed, [other, *jobs], floor * chance.uniform(4, 6), floor, reading=0.003)
        in_time += all(job.is_paused for job in jobs) and not other.has_failed
        wrong += other.is_paused
    print(f"{in_time} of {len(SEEDS)} in time, and a bystander paused in {wrong}")
    assert in_time >= 0.93 * len(SEEDS) and wrong <= len(SEEDS) // 300


@pytest.mark.parametrize("neighbours", ["slower ones", "unpacking"])
def test_nor_do_the_others_take_the_last_of_what_a_paused_job_has_left(neighbours):
    """Each of those that unpack would fit without it, but needs more than the floor."""
    in_time = 0
    for seed, chance, floor in cases():
        speed = chance.uniform(2, 10) * floor
        others = [Program(speed / chance.uniform(10, 30)), Program(speed / chance.uniform(40, 100))]
        if neighbours == "unpacking":
            sizes = [floor * chance.uniform(1.1, 1.6) for _ in others]
            others = [Program(chance.uniform(1, 4) * floor, size, 0.05, is_tidy=True) for size in sizes]
        jobs = [*others, Program(speed)]
        simulate(seed, jobs, floor * chance.uniform(6, 9), floor, reading=0.003)
        in_time += jobs[-1].is_paused and not any(job.has_failed for job in jobs)
    print(f"{in_time} of {len(SEEDS)} in time")
    assert in_time >= 0.93 * len(SEEDS)


@pytest.mark.parametrize("has_outsider", [False, True])
def test_jobs_that_only_replace_files_are_never_paused(has_outsider):
    wrong = 0
    for seed, chance, floor in cases():
        jobs = [rewriter(chance, floor, largest=0.7) for _ in range(2)]
        other = some_writer(chance, floor, is_job=False) if has_outsider else Program(1, is_job=False)
        free = sum(job.burst for job in jobs) + floor * chance.uniform(1, 2 + 3 * has_outsider)
        simulate(seed, [*jobs, other], free, floor, seconds=3 + 7 * has_outsider, reading=0.003)
        wrong += any(job.is_paused for job in jobs)
    print(f"one paused in {wrong} of {len(SEEDS)}")
    assert wrong <= len(SEEDS) // 300


def test_on_an_overloaded_machine_a_job_that_is_slow_to_start_writing_is_still_found():
    """A loop of orphans, which leave no write counts. Samples are 25 ms apart."""
    in_time = wrong = 0
    for seed, chance, floor in cases():
        job, others = Program(100 * MIB, is_counted=False, lead=chance.uniform(0.02, 0.05)), bystanders(chance, floor)
        simulate(seed, [job], 400 * MIB, 64 * MIB, reading=0.015, lateness=0.01)
        outsider = some_writer(chance, floor, is_job=False)
        simulate(seed, [*others, outsider], floor * chance.uniform(2, 9), floor, reading=0.015, lateness=0.01)
        in_time, wrong = in_time + job.is_paused, wrong + any(each.is_paused for each in others)
    print(f"{in_time} of {len(SEEDS)} in time, and a bystander paused in {wrong}")
    assert in_time >= 0.93 * len(SEEDS) and wrong <= len(SEEDS) // 300


@pytest.mark.parametrize(
    ("count", "sleep", "floor"), [(2, 0.02, 5), (4, 0.02, 5), (4, 0.1, 5), (8, 0.02, 10), (12, 0.3, 5)]
)
def test_jobs_that_fill_it_together_are_all_paused(count, sleep, floor):
    crowd = [Program(1e9, MIB, sleep, wakes_at=sleep * number / count) for number in range(count)]
    simulate(1, crowd, 12 * floor * MIB, floor * MIB)
    assert all(each.is_paused for each in crowd)


@pytest.mark.parametrize("sleep", [0.03, 0.037, 0.045])
def test_so_are_jobs_that_write_in_step(sleep):
    for seed in range(10):
        crowd = [Program(1e9, MIB / 4, sleep, wakes_at=0.003 * number) for number in range(3)]
        simulate(seed, crowd, 60 * MIB, 10 * MIB)
        assert all(each.is_paused for each in crowd), seed


@pytest.mark.parametrize(("ahead", "is_held"), [(30, True), (0, False)])
def test_in_its_turn_a_job_is_blamed_for_writing_into_space_that_xfs_gave_it_ahead(ahead, is_held):
    """Free space stands still. With nothing allocated ahead, its writes have gone to another disk."""

    def sample(tick):
        written = min(tick, 20) * MIB
        work = Work(min(tick, 20), written, 40 * MIB, ahead=max(ahead * MIB - written, 0))
        return Sample(tick / 100, 5 * MIB, 10 * MIB, {1: work, 2: Work(0, 0, 0)})

    records = dict.fromkeys((1, 2), policy.Record(0, 0, writes=50 * MIB))
    state = replace(policy.start(sample(0)), records=records, churn=8 * MIB, rivals=frozenset(records))
    state.turn, state.unclaimed = policy.Turn((1, 2)), 100 * MIB
    for tick in range(1, 40):
        state, _ = policy.step(state, sample(tick))
    assert list(state.held) == ([1] if is_held else [])


def test_what_went_before_a_stop_is_not_put_down_to_somebody_else():
    """The last 0.72 MiB are too little to count as a fall until the rate has decayed."""
    first = Sample(0, 13 * MIB, 10 * MIB, {1: Work(0, 0)})
    stop = first._replace(free=first.free - int(0.72 * MIB))
    state = replace(policy.start(stop), level=first, rate=42 * MIB, stopped_at=0.0)
    for tick in range(1, 13):
        state, _ = policy.step(state, stop._replace(at=tick * 0.005))
        assert not state.is_outsider
    assert state.level.free < first.free


def test_a_loop_of_allocations_is_one_fall_and_not_a_stranger_s_bursts():
    """Each takes 8 MiB between two samples, which makes the rate seem high and the step small beside it."""
    state = None
    for tick in range(70):
        sample = Sample(tick * 0.0125, (300 - tick // 3 * 8) * MIB, 64 * MIB, {1: Work(tick, 0)})
        state, _ = policy.step(state or policy.start(sample), sample)
        assert tick < 3 or (state.fall and not state.doubt)


def test_a_guilty_job_that_has_waited_for_its_trial_runs_on_to_the_floor():
    """It has not run for a while, but only because it was stopped. Each further trial would delay the others."""
    sample = Sample(1.0, 50 * MIB, 10 * MIB, {1: Work(0, 100 * MIB)})
    guilty = policy.Record(ran_at=0.8, woke_at=0.7, points=policy.POINTS, taken=100 * MIB)
    state = replace(policy.start(sample), rate=1e9, records={1: guilty}, released_at=1.0)
    assert policy.line(state) == sample.floor
    assert policy.line(replace(state, released_at=0.8)) == 40 * MIB


def test_somebody_else_s_large_allocation_does_not_make_a_slow_job_look_fast():
    job = Program(1e9, MIB, 0.15, total=8 * MIB, wakes_at=0.25)
    simulate(1, [job, Program(2e11, total=175 * MIB, is_job=False, wakes_at=0.2)], 200 * MIB, 10 * MIB)
    assert job.written == job.total and not job.is_paused


def test_nor_does_it_count_as_that_job_s_overrun():
    """The guard first sees the loss when a job starts, which has written 10 MiB by the time that it is stopped."""
    state = policy.start(Sample(0.9, 7 * GIB, 64 * MIB, has_jobs=False))
    state, actions = policy.step(state, Sample(1, 150 * MIB, 64 * MIB, {1: Work(0, 0)}))
    assert actions == [policy.Stop()]
    for tick in range(1, 60):
        state, actions = policy.step(state, Sample(1 + tick / 200, 140 * MIB, 64 * MIB, {1: Work(1, 10 * MIB)}))
        assert not (state.held or actions)


@pytest.mark.parametrize(("size", "is_paused"), [(3, False), (20, False), (39, True)])
def test_under_the_floor_a_job_may_take_most_of_what_it_finds(size, is_paused):
    job = Program(50 * MIB, total=size * MIB, wakes_at=0.5)
    simulate(1, [job], 40 * MIB, 64 * MIB)
    assert job.is_paused == is_paused and not job.has_failed


@pytest.mark.parametrize("name", ["ext4", "xfs", "btrfs"])
def test_on_recorded_samples_only_the_writer_is_paused_and_in_time(name):
    """Each has a quiet job and then an endless one, in three runs. tests/bench/record.py wrote them."""
    state, paused = None, []
    for sample in recorded(name):
        before = copy.deepcopy(state := state or policy.start(sample)) if len(paused) < 1 else None
        after, actions = policy.step(state, sample)
        assert before in (None, state)
        state, is_in_time = after, MIB < sample.free < 3.5 * sample.floor
        paused += [(each.job == max(sample.jobs), is_in_time) for each in actions if isinstance(each, Pause)]
    assert paused == [(True, True)] * 3


def test_recorded_jobs_in_step_are_held_together_at_the_floor():
    """Three on tmpfs, whose counts are read a few writes later than free space. Nothing stopped them for good."""
    state = None
    for sample in recorded("in_step"):
        state, _ = policy.step(state or policy.start(sample), sample)
        if state.held:
            break
    assert len(state.held) == 3 and sample.floor / 2 < sample.free < sample.floor * 1.3


@given(st.integers(0, 1 << 42))
def test_polling_outruns_the_fastest_writer(headroom):
    delay = policy.delay(policy.start(Sample(0, 64 * MIB + headroom, 64 * MIB)))
    assert delay == 0.1 or delay * 4e9 <= headroom + 1
    assert delay >= 10 or headroom < 40e9


def test_a_disk_that_stands_still_is_read_seldom_and_its_jobs_never():
    state = policy.start(Sample(0, 5 * MIB, 10 * MIB))
    for second in range(1, 10):
        state, actions = policy.step(state, Sample(second, 5 * MIB, 10 * MIB, has_jobs=False))
        assert not actions
    assert policy.delay(state) == 0.5 and not policy.is_close(state, 5 * MIB)


@pytest.mark.parametrize(
    ("total", "mark", "expected"),
    [
        (GIB, GIB // 10, (GIB // 100, 1000)),
        (64 * GIB, 2 * GIB, (64 * MIB, 97)),
        (GIB, MIB, (MIB, 1000)),
        (GIB, 0, (0, 0)),
    ],
)
def test_the_floor(total, mark, expected):
    assert floors(Space(0, total, 0, 100_000), Amount(mark, 2000 if mark else 0)) == expected
