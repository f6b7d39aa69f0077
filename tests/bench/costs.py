"""Whether cost follows the work: each part does the same work beside little and beside much. Times are CPU time."""

import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import trees
from rig import COMMAND, FILES, RUNS, timed

from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.linux import mounts, process
from hermesd_tmp.quantities import DAY, HOUR
from hermesd_tmp.state.measurements import Reading, Sizes
from hermesd_tmp.usage import sizes
from hermesd_tmp.usage.record import BUDGET

MIB = 1 << 20
IDLE_PROCESSES = """
import os, sys
for _ in range(2000):
    if not os.fork():
        files = [os.open("/dev/null", os.O_RDONLY) for _ in range(100)]
        for fd in files:
            os.set_inheritable(fd, True)
        os.execvp("cat", ["cat"])
print(flush=True)
sys.stdin.read()
"""


def bench_runaways(rig):
    script = Path(__file__).with_name("runaways.py")
    for part in (["idle"], []):
        subprocess.run(["unshare", "--mount", sys.executable, script, rig.top, *part], check=True)


def bench_churn(rig):
    for entries in (FILES, 10 * FILES):
        trees.flat(rig.cache, entries, content="")
        with rig.serving():
            before, start = rig.cpu_seconds(), time.monotonic()
            for number in range(3000):
                trees.touch(f"{rig.cache}/tmp{number}", 0)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{rig.cache}/tmp{number - 50}")
                time.sleep(max(start + number / 100 - time.monotonic(), 0))
            share = (rig.cpu_seconds() - before) / (time.monotonic() - start)
            print(f"100 files made and deleted a second, beside {entries:,} entries: {share:.2%} of a core")


def bench_profiles(rig):
    def one_round():
        for home in homes:
            rig.client.call("prune", home=home, env={})

    results = []
    for count in (20, 80):
        homes = [f"{rig.home}/profiles/p{number}" for number in range(count)]
        for home in homes:
            os.makedirs(f"{home}/cache/terminal", exist_ok=True)
            os.makedirs(f"{home}/tmp", exist_ok=True)
            Path(home, "config.yaml").write_text(f"terminal: {{temp_dir: {home}/tmp}}\n")
        with rig.serving():
            results.append((rig.cpu_seconds(), median(rig.cpu_of(one_round) for _ in range(5))))
    for title, few, many in zip(("a start and its sweeps", "a round of prunes"), *results, strict=True):
        print(f"{title}, over 20 and 80 profiles: {few:.2f} s and {many:.2f} s, {many / few:.1f} x")


def add_pins(rig, count):
    """As files, which is quicker than asking for each."""
    os.makedirs(pins := f"{rig.home}/cache/hermesd-tmp/pins/terminal", exist_ok=True)
    for number in range(count):
        trees.touch(f"{pins}/hermes_pinned_{number}", 0)
        trees.touch(f"{rig.cache}/hermes_pinned_{number}", 0)


def prune_of(rig, directories, files):
    times = []
    for _ in range(3):
        for number in range(directories):
            trees.sandbox(f"{rig.cache}/hermes_sandbox_{number}", files, trees.OLD)
        times.append(rig.cpu_of(rig.client.prune))
        assert not os.path.exists(f"{rig.cache}/hermes_sandbox_0")
    return median(times)


def bench_pins(rig):
    def one_pin():
        return rig.cpu_of(lambda: [rig.client.pin("wanted") for _ in range(200)]) / 200

    trees.touch(f"{rig.cache}/wanted", 0)
    with rig.serving():
        pin_alone, alone = one_pin(), prune_of(rig, 4000, 1)
        add_pins(rig, 4000)
        beside = prune_of(rig, 4000, 1)
    print(f"prune of 4,000 directories: {alone:.2f} s, beside 4,000 pins {beside:.2f} s, {beside / alone:.2f} x")
    add_pins(rig, FILES)
    with rig.serving():
        print(f"one pin: {pin_alone * 1e3:.2f} ms, among 100,000 {one_pin() * 1e3:.2f} ms")


def bench_processes(rig):
    with rig.serving():
        alone = prune_of(rig, 300, 100)
        with subprocess.Popen([sys.executable, "-c", IDLE_PROCESSES], stdin=-1, stdout=-1) as crowd:
            crowd.stdout.readline()
            time.sleep(3)
            among = prune_of(rig, 300, 100)
    print(f"prune of 300 sandboxes: {alone:.2f} s, among 2,000 processes {among:.2f} s, {among / alone:.1f} x")


def bench_links(rig):
    trees.sandbox(store := f"{rig.top}/store", 3 * FILES, 0)
    for entries in (100, 1):
        for number, name in enumerate(os.listdir(store)):
            os.makedirs(package := f"{rig.cache}/venv{number % entries}/{number // 10_000}", exist_ok=True)
            os.link(f"{store}/{name}", f"{package}/{name}")
        with rig.serving():
            rig.cpu_of(lambda: rig.client.status({}))
            held = rig.memory("VmRSS")
            rig.cpu_of(lambda: rig.client.prune(older_than=0))
            figures = (
                f"{held:.0f} MB, once pruned {rig.memory('VmRSS'):.0f} MB, at the peak {rig.memory('VmHWM'):.0f} MB"
            )
            print(f"memory with 300,000 hard links in {entries} of the entries: {figures}")


def bench_ls(rig):
    trees.flat(rig.cache, FILES)
    with rig.serving():
        listing = multiprocessing.Process(target=lambda: rig.connect().list())
        listing.start()
        stall = max(rig.open_latencies(lambda _: listing.is_alive(), pause=0.01))
        rig.settle()
        figures = f"{rig.memory('VmRSS'):.0f} MB afterwards, at the peak {rig.memory('VmHWM'):.0f} MB"
        print(f"ls of 100,000 entries: {figures}; the slowest session.open took {stall * 1e3:.0f} ms")
    trees.flat(rig.cache, 3 * FILES)
    with rig.serving():
        for options in ({}, *({"sort": sort, "limit": 20} for sort in ("size", "age", "name"))):
            seconds = rig.cpu_of(lambda options=options: rig.client.call("list", **options))
            print(f"ls of 300,000 entries, {options or 'all'}: {seconds:.2f} s")


def bench_growth(rig):
    def measure():
        """Wall seconds and peak MB of the process that the daemon starts."""
        question = json.dumps([[rig.top], [], BUDGET, os.getpid()]).encode()
        command, pipe, start = process.python_calling(sizes.__name__, "answer"), subprocess.PIPE, time.monotonic()
        command[3] += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr)"
        answer, peak = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe).communicate(question)
        return time.monotonic() - start, int(peak) * 1024 / 1e6, Sizes(*json.loads(answer))

    made, walls = 0, []
    for files in (FILES, 10 * FILES):
        for number in range(made, made := files // 100):  # with random names, which compress worst
            os.makedirs(directory := f"{rig.top}/work/{number // 100}/{os.urandom(20).hex()}")
            for name in range(100):
                trees.touch(f"{directory}/{name}", 0)
        os.sync()
        runs = [(*measure(), timed(lambda: rig.run("du", "-sx", rig.top))) for _ in range(RUNS)]
        wall, peak, theirs = (median(run[column] for run in runs) for column in (0, 1, 3))
        found = runs[-1][2]
        assert not found.cut
        walls.append(wall)
        print(f"measuring {files:,} files: {wall:.2f} s, {wall / theirs:.2f} x du -x, in {peak:.1f} MB")
    print(f"  ten times the files: {walls[1] / walls[0]:.1f} x; once a day: {found.seconds / DAY:.4%} of a core")
    store, now, disk = Homes(rig.home, Runtime(time.time)).find().store, time.time(), mounts.mount_at(rig.top).point
    for hour in range(365 * 24, 0, -1):
        store.measurements.add(reading := Reading(disk, now - hour * HOUR, 10**10 + hour, 10**6))
        if not hour % 6:
            store.measurements.add(reading._replace(time=reading.time + 1), found)
            store.measurements.flush()
    print(f"  a year, with four measurements a day: {os.path.getsize(store.ledger.path) / 1e6:.1f} MB")
    with rig.serving():
        for command in (["du", "--since", "7d"], ["trend", "--days", "365"]):
            seconds = median(timed(lambda command=command: rig.run(COMMAND, *command)) for _ in range(RUNS))
            print(f"  {' '.join(command)}: {seconds:.2f} s")
