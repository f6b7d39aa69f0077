"""How often a writer is stopped in time. It mounts, so bench.py runs it in namespaces of its own."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from statistics import median

from rig import Rig

MIB, TRIES = 1 << 20, 10
PACED = f"""{sys.executable} -c '
import os, time
while os.write(1, bytes(262144)):
    time.sleep(0.006)'"""
WRITERS = [
    ("40 MiB/s", 128, f"{PACED} > data.bin"),
    ("four at 40 MiB/s", 128, f"for n in 1 2 3 4; do {PACED} > data$n & done; wait"),
    ("yes", 1024, "yes > data.bin"),
    ("yes", 256, "yes > data.bin"),
    ("yes", 64, "yes > data.bin"),
    ("split into 1 MiB files", 1024, "mkdir parts; split -a6 -b1M /dev/zero parts/"),
]


def room_left(top, megabytes, script, wait):
    """Bytes, once the disk has come to rest."""
    os.mkdir(top)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "small", top], check=True)
    rig = Rig(top)
    with rig.serving():
        time.sleep(wait)
        options = {"cwd": rig.cache, "env": rig.env | {"TMPDIR": rig.cache}, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(["sh", "-c", script], start_new_session=True, **options) as writer:
            before = None
            while (free := shutil.disk_usage(top).free) != before or free > megabytes * MIB / 2:
                before = free
                time.sleep(0.5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(writer.pid, signal.SIGKILL)
    subprocess.run(["umount", "-l", top], check=True)
    os.rmdir(top)
    return free


def main(top):
    for busy in (0, 2 * os.cpu_count()):
        print(f"writers that were stopped in time, beside {busy} busy processes")
        with contextlib.ExitStack() as stack:
            for _ in range(busy):
                loop = stack.enter_context(
                    subprocess.Popen(["sh", "-c", "while kill -0 $PPID; do :; done"], start_new_session=True)
                )
                stack.callback(loop.kill)
            for title, megabytes, script in WRITERS:
                left = [room_left(f"{top}/disk", megabytes, script, n / TRIES / 5) / MIB for n in range(TRIES)]
                in_time = sum(each > 0.25 for each in left)
                print(
                    f"  {title}, on {megabytes} MiB: {in_time} of {TRIES}, with {median(left):.0f} MiB left", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1])
