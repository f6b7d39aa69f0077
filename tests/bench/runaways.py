"""How often an endless writer is stopped in time, and what a quiet job beside it notices.

It mounts, so bench.py runs it in namespaces of its own. Arguments after the scratch directory choose file systems,
loads and writers by name; `idle` measures the daemon at rest instead.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from rig import COMMAND, Rig

from hermesd_tmp.hermes_plugin.environment import MARKER

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.writers import ENDLESS, ON_A_PTY

MIB, TRIES, ROOM = 1 << 20, int(os.environ.get("TRIES", "3")), 250
MKFS = {"ext4": ["-qF", "-m0", "-N40000"], "xfs": ["-qf"], "btrfs": ["-qf", "-m", "single"]}
LOADS = {"quiet": 0, "busy": 2 * os.cpu_count()}
RECORD = os.environ.get("RECORD")
DAEMON = [sys.executable, Path(__file__).with_name("record.py"), RECORD] if RECORD else [COMMAND, "serve"]
# Until its input ends. It adds up the times for which it was not let run.
QUIET = """
import select, sys, time
lost, last = 0, time.monotonic()
while not select.select([0], [], [], 0.01)[0]:
    gap, last = time.monotonic() - last, time.monotonic()
    lost += gap * (gap > 0.04)
print(lost)
"""


@contextlib.contextmanager
def disk(top, kind, room=ROOM):
    """1 GiB."""
    os.mkdir(top)
    with open(image := f"{top}.img", "wb") as file:
        file.truncate(1024 * MIB)
    subprocess.run([f"mkfs.{kind}", *MKFS[kind], image], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, top], check=True)
    try:
        with open(f"{top}/ballast", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(top).free - room * MIB)
        Path(top, "seed").write_bytes(os.urandom(2 * MIB))
        yield
    finally:
        subprocess.run(["umount", "-l", top], check=True)
        os.rmdir(top)
        os.unlink(image)


def one_run(rig, name):
    """Whether it was paused before any write failed, the MiB left, and the quiet job's delay."""
    os.mkdir(work := f"{rig.cache}/work")
    env = rig.env | {"TMPDIR": rig.cache, "SEED": f"{rig.top}/seed", MARKER: rig.home}
    options = {"cwd": work, "env": env, "start_new_session": True, "stdin": subprocess.PIPE, "text": True}
    argv = [*([sys.executable, "-c", ON_A_PTY] if name == "a pty" else []), "sh", "-c", ENDLESS[name]]
    quiet = subprocess.Popen([sys.executable, "-c", QUIET], stdout=subprocess.PIPE, **options)
    errors = Path(f"{rig.top}.errors")
    with open(errors, "w") as file, subprocess.Popen(argv, stderr=file, **options) as writer:
        deadline = time.monotonic() + 60
        while not (paused := rig.client.status({})["paused"]) and time.monotonic() < deadline:
            if b"space" in errors.read_bytes() or writer.poll() is not None:
                break
            time.sleep(0.5)
        time.sleep(0.3)
        in_time = bool(paused) and not any(word in errors.read_text() for word in ("space", "ran on", "is full"))
        left = shutil.disk_usage(rig.top).free / MIB
        try:
            delay = float(quiet.communicate(timeout=5)[0])
        except subprocess.TimeoutExpired:
            delay = float("inf")
            quiet.kill()
        rig.client.stop()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(writer.pid, signal.SIGKILL)
    errors.unlink()
    time.sleep(0.1)
    shutil.rmtree(work)
    subprocess.run(["sync", "-f", rig.top], check=True)
    time.sleep(1.5)  # the daemon takes its reserve again
    return in_time, left, delay


def at_rest(top):
    for pile in (0, 2000):
        with disk(f"{top}/disk", "ext4", room=80):
            rig = Rig(f"{top}/disk")
            os.makedirs(output := f"{rig.home}/cron/output/job")
            for hour in range(pile):
                Path(output, time.strftime("%F_%H-%M-%S.md", time.gmtime(1.7e9 + 3600 * hour))).write_text("done")
            with rig.serving():
                time.sleep(20)
                before = rig.cpu_seconds()
                time.sleep(60)
                cost = f"{(rig.cpu_seconds() - before) / 60:.3%} of a core, {rig.memory('VmRSS'):.1f} MB"
        print(f"idle on a disk that lives under its mark, with a pile of {pile:,} files: {cost}")


def main(top, *chosen):
    def among(names):
        return [name for name in names if name in chosen] or list(names)

    runs = []
    for load in among(LOADS):
        with contextlib.ExitStack() as stack:
            for _ in range(LOADS[load]):
                spin = ["sh", "-c", "while kill -0 $PPID; do :; done"]
                stack.callback(stack.enter_context(subprocess.Popen(spin, start_new_session=True)).kill)
            for kind in among(MKFS):
                print(f"{kind}, {load}: stopped in time, MiB left, longest delay of a quiet job")
                with disk(f"{top}/disk", kind), (rig := Rig(f"{top}/disk")).serving(command=DAEMON):
                    # XFS and btrfs make inodes as they go, so there empty files take minutes to fill a disk.
                    for name in (name for name in among(ENDLESS) if kind == "ext4" or name != "empty files"):
                        runs += (these := [one_run(rig, name) for _ in range(TRIES)])
                        in_time, left, delays = zip(*these, strict=True)
                        print(
                            f"  {name:17}{sum(in_time)} of {TRIES}{median(left):6.1f}{max(delays):6.2f} s", flush=True
                        )
    in_time, _, delays = zip(*runs, strict=True)
    print(f"in all: {sum(in_time)} of {len(runs)}; delay {median(delays):.2f} s, at most {max(delays):.2f} s")


if __name__ == "__main__":
    at_rest(sys.argv[1]) if sys.argv[2:] == ["idle"] else main(*sys.argv[1:])
