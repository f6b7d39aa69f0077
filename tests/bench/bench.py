"""The daemon beside systemd-tmpfiles, tmpreaper and find, on the same trees, interleaved. Prints medians.

usage: bench.py [sweep] [active] [prune] [open] [new] [memory] [cpu] [scale] [stop]
"""

import compileall
import contextlib
import json
import multiprocessing
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import trees

import hermesd_tmp
from hermesd_tmp import Client, Error

RUNS, FILES = 5, 100_000
COMMAND = str(Path(sys.executable).with_name("hermesd-tmp"))
FLOOD = """
import os, sys, time
log, start = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), time.monotonic()
for batch in range(100_000):
    for _ in range(100):
        os.write(log, b"a line of a chatty log\\n")
    time.sleep(max(start + batch / 1000 - time.monotonic(), 0))
"""


class Rig:
    """A scratch home, with a daemon in it while `serving`."""

    def __init__(self, top):
        self.top, self.home, self.cache = top, f"{top}/.hermes", f"{top}/.hermes/cache/terminal"
        self.env = {"PATH": os.environ["PATH"], "HOME": top, "HERMESD_TMP_SOCKET": f"{top}/sock"}
        os.makedirs(self.cache)
        Path(top, "tmpfiles.conf").write_text(f"e {self.cache} - - - mM:72h\n")
        peers = {
            "systemd-tmpfiles": ["--clean", f"{top}/tmpfiles.conf"],
            "tmpreaper": ["--mtime", "--mtime-dir", "--runtime=0", "72h", self.cache],
            "find": [
                self.cache,
                "-mindepth",
                "1",
                "(",
                "-type",
                "f",
                "-mmin",
                "+4320",
                "-o",
                "-type",
                "d",
                "-empty",
                ")",
                "-delete",
            ],
        }
        self.cleaners = {"hermesd-tmp": lambda: self.client.prune()}
        for name, arguments in peers.items():
            if not shutil.which(name):
                sys.exit(f"the benchmark needs {name}")
            self.cleaners[name] = lambda command=(name, *arguments): self.run(*command)

    def run(self, *command):
        subprocess.run(command, env=self.env, check=True, stdout=subprocess.DEVNULL)

    @contextlib.contextmanager
    def started(self, *command):
        with subprocess.Popen(command, env=self.env, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextlib.contextmanager
    def serving(self, settle=True):
        with self.started(COMMAND, "serve") as self.daemon, self.connect() as self.client:
            while True:
                with contextlib.suppress(Error):
                    self.client.ping()
                    break
                time.sleep(0.01)
            if settle:
                self.settle()
            yield

    @contextlib.contextmanager
    def flooded(self):
        with contextlib.ExitStack() as stack:
            for name in "ab":
                stack.enter_context(self.started(sys.executable, "-c", FLOOD, f"{self.cache}/hermes_bg_{name}.log"))
            time.sleep(1)
            yield

    def connect(self):
        return Client(self.home, socket_path=f"{self.top}/sock")

    def cpu_seconds(self):
        tasks = Path(f"/proc/{self.daemon.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    def memory(self, field):
        status = Path(f"/proc/{self.daemon.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def settle(self):
        """Wait until the daemon is idle, so that it takes no processor from whatever is timed next."""
        before = -1
        while (now := self.cpu_seconds()) - before > 0.005:
            before = now
            time.sleep(0.3)

    def add_expired_half(self, files=FILES):
        trees.mixed(self.cache, files, 1, trees.OLD)
        os.sync()
        self.settle()

    def open_latencies(self, go_on, pause=0.001):
        """Seconds for each session.open on one connection."""
        line = json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": "session.open", "params": {"pid": os.getpid(), "env": self.env}}
        )
        times = []
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"{self.top}/sock")
            while go_on(len(times)):
                start = time.perf_counter()
                connection.sendall(line.encode() + b"\n")
                answer = connection.recv(4096)
                times.append(time.perf_counter() - start)
                assert b'"result"' in answer, answer
                if pause:
                    time.sleep(pause)
        return times


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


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
    trees.mixed(rig.cache, FILES, 0, trees.YOUNG)
    with rig.serving():
        race(rig, "100,000 files, half expired", trees.count(rig.cache), rig.add_expired_half)


def bench_open(rig):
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
    benches = {name.removeprefix("bench_"): bench for name, bench in globals().items() if name.startswith("bench_")}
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
