"""A scratch home with a daemon in it, and the instruments."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import trees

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
        # Beside a hidden process, a plain prune would only move the sandboxes to the trash.
        self.cleaners = {"hermesd-tmp": lambda: self.client.prune(empty_trash=True)}
        for name, arguments in peers.items():
            if not shutil.which(name):
                sys.exit(f"the benchmark needs {name}")
            self.cleaners[name] = lambda command=(name, *arguments): self.run(*command)

    def cpu_of(self, work):
        """The daemon's seconds for some work, and for what that leaves it to do."""
        self.settle()
        before = self.cpu_seconds()
        work()
        self.settle()
        return self.cpu_seconds() - before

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
    def serving(self, settle=True, command=(COMMAND, "serve")):
        with self.started(*command) as self.daemon, self.connect() as self.client:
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
        return time.clock_gettime(~self.daemon.pid << 3 | 2)  # with the threads that have ended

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
