"""The daemon beside systemd-tmpfiles, tmpreaper and find, on the same trees, interleaved. Prints medians.

The daemon is already running; without one, a command also pays for starting Python.

usage: bench.py [PART...], where a part is the name of a function bench_*, here or in costs.py
"""

import compileall
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import costs
import trees
from rig import COMMAND, FILES, RUNS, Rig, timed

import hermesd_tmp


def race(rig, title, files_after, prepare=lambda: None):
    times = {name: [] for name in rig.cleaners}
    for _ in range(RUNS):
        for name, clean in rig.cleaners.items():
            prepare()
            # The daemon would spend a core on a peer's deletions, so it is paused for them.
            if name != "hermesd-tmp":
                rig.run("kill", "-STOP", str(rig.daemon.pid))
            times[name].append(timed(clean))
            rig.run("kill", "-CONT", str(rig.daemon.pid))
            assert trees.count(rig.cache) == files_after, name
            rig.settle()
    print(title)
    for name, each in times.items():
        ratio = median(each) / median(times["systemd-tmpfiles"])
        print(f"  {name:18}{median(each):7.3f} s  {ratio:5.2f} x   ({min(each):.3f} to {max(each):.3f})")


def bench_sweep(rig):
    for half in (0, 1):
        trees.mixed(rig.cache, FILES, half, trees.YOUNG)
    with rig.serving():
        race(rig, "100,000 files, nothing expired", trees.count(rig.cache))


def bench_active(rig):
    trees.active(rig.cache)
    with rig.serving():
        race(rig, "200 active sandboxes of 500 files", FILES)


def bench_prune(rig):
    """A second deleting thread would gain only about a tenth, by a microbenchmark."""
    trees.mixed(rig.cache, FILES, 0, trees.YOUNG)
    with rig.serving():
        race(rig, "100,000 files, half expired", trees.count(rig.cache), rig.add_expired_half)


def bench_fresh(rig):
    trees.mixed(rig.cache, FILES, 0, trees.YOUNG)
    with rig.serving():
        left = trees.count(rig.cache)
        race(rig, "the same, the moment that they were made", left, lambda: trees.mixed(rig.cache, FILES, 1, trees.OLD))


def bench_hooks(rig):
    """With a stand-in for Hermes, which is all that calls them."""
    measure = """
import statistics, time
call = {"tool_name": "terminal", "args": {"command": "cd $TMPDIR/x && npm test"}, "session_id": "a"}
result, times = json.dumps({"output": "a line of output\\n" * 1000, "exit_code": 0}), []
for _ in range(300):
    start = time.perf_counter()
    hermes.pre_tool_call(**call)
    time.sleep(0.01)
    hermes.post_tool_call(**call, result=result)
    hermes.transform_tool_result(**call, result=result)
    times.append(time.perf_counter() - start - 0.01)
    time.sleep(0.01)
cuts = statistics.quantiles(times, n=100)
print(f"the plugin's hooks, for one tool call: {cuts[49] * 1e3:.2f} ms, p99 {cuts[98] * 1e3:.2f} ms")
"""
    stand_in = Path(__file__).parents[1].joinpath("support/stand_in.py").read_text()
    with rig.serving():
        subprocess.run([sys.executable, "-c", stand_in + measure], env=rig.env, stdin=subprocess.DEVNULL, check=True)


def bench_open(rig):
    """A lone call has to wake a sleeping process. Under load, the calls share the interpreter with the worker."""

    def p99(times):
        return f"{quantiles(times, n=100)[98] * 1e3:.1f} ms ({len(times)} calls)"

    with rig.serving():
        for title, pause, calls in (("back to back", 0, 1000), ("20 ms apart", 0.02, 40)):
            ours, theirs = [], []
            for _ in range(RUNS):
                ours += rig.open_latencies(lambda count, calls=calls: count < calls, pause)
                time.sleep(1)
                rig.settle()
                for _ in range(min(calls, 200)):
                    theirs.append(timed(lambda: rig.run("mktemp", "-d", "-p", rig.top)))
                    time.sleep(pause)
            ours, theirs = median(ours), median(theirs)
            print(
                f"session.open, {title}: {ours * 1e6:.0f} us, mktemp -d: {theirs * 1e6:.0f} us, {ours / theirs:.2f} x"
            )
        with rig.flooded():
            print("  p99 under the log flood:", p99(rig.open_latencies(lambda count: count < 3000)))
        trees.mixed(rig.cache, FILES, 0, trees.YOUNG)
        times = []
        for _ in range(3):
            rig.add_expired_half()
            pruning = multiprocessing.Process(target=lambda: rig.connect().prune())
            pruning.start()
            times += rig.open_latencies(lambda _, process=pruning: process.is_alive())
        print("  p99 during the prune:", p99(times))
        rig.add_expired_half()
    with rig.serving(settle=False):
        times = rig.open_latencies(lambda count: count < 1000)
        print(f"  p99 while a sweep fills the trash: {p99(times)}, at worst {max(times) * 1e3:.0f} ms")


def bench_new(rig):
    with rig.serving():
        pairs = [
            (timed(lambda: rig.run(COMMAND, "new")), timed(lambda: rig.run(sys.executable, "-c", "")))
            for _ in range(40)
        ]
    ours, bare = (median(column) for column in zip(*pairs, strict=True))
    print(f"hermesd-tmp new: {ours * 1e3:.1f} ms, python -c '': {bare * 1e3:.1f} ms, {ours / bare:.2f} x")


def bench_memory(rig):
    def busy(when):
        rig.client.prune()
        rig.client.status({})
        rig.settle()
        assert rig.client.status({})["entries"] == FILES
        print(f"  with 100,000 entries {when}: {rig.memory('VmRSS'):.1f} MB, at the peak {rig.memory('VmHWM'):.1f} MB")

    with rig.serving():
        print(f"memory, idle: {rig.memory('VmRSS'):.1f} MB")
        trees.flat(rig.cache, FILES)
        rig.settle()
        busy("made while it watches")
    with rig.serving():
        busy("found at its start")


def bench_cpu(rig):
    def share(seconds=60):
        before = rig.cpu_seconds()
        time.sleep(seconds)
        return f"{(rig.cpu_seconds() - before) / seconds:.3%}"

    with rig.serving():
        time.sleep(10)
        print("CPU, idle:", share())
        with rig.flooded():
            print("  under two logs of 100,000 lines a second:", share())


def bench_scale(rig):
    results = []
    for files in (FILES // 10, FILES):
        trees.mixed(rig.cache, files, 0, trees.YOUNG)
        with rig.serving():
            prunes = [rig.add_expired_half(files) or timed(rig.client.prune) for _ in range(RUNS)]
            trees.mixed(rig.cache, files, 1, trees.YOUNG)
            results.append((median(rig.settle() or timed(rig.client.prune) for _ in range(2 * RUNS)), median(prunes)))
        rig.run("find", rig.cache, "-mindepth", "1", "-delete")
    print(
        f"ten times the files: sweep {results[1][0] / results[0][0]:.1f} x, prune {results[1][1] / results[0][1]:.1f} x"
    )


def bench_stop(rig):
    for half in (0, 1):
        trees.mixed(rig.cache, FILES, half, trees.OLD)
    times = []
    for _ in range(RUNS):
        with rig.serving(settle=False):
            time.sleep(0.2)
            times.append(timed(lambda: (rig.daemon.terminate(), rig.daemon.wait())))
    assert trees.count(rig.cache), "the sweeps finished first"
    print(f"SIGTERM in mid-sweep: {median(times) * 1e3:.0f} ms, at worst {max(times) * 1e3:.0f} ms")


def main():
    found = globals() | vars(costs)
    benches = {name.removeprefix("bench_"): bench for name, bench in found.items() if name.startswith("bench_")}
    compileall.compile_dir(hermesd_tmp.__path__[0], quiet=1)  # as an installed package is
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t: ")
    processes = sum(name.isdigit() for name in os.listdir("/proc"))
    versions = f"Linux {platform.release()}, Python {platform.python_version()}"
    print(f"{os.cpu_count()} x {cpu}, {versions}, {processes} processes")
    for name in sys.argv[1:] or benches:
        with tempfile.TemporaryDirectory(prefix="ht", dir="/var/tmp") as top:
            benches[name](Rig(top))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
