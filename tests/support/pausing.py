"""A job that wants more room than there is."""

import signal
import subprocess

import pytest

from hermesd_tmp.linux import process
from support.world import until

# For tests that race the guard or take both cores. One worker runs them in turn, as two at once overload the machine.
ONE_AT_A_TIME = pytest.mark.xdist_group("writers")

# Numbered blocks of 256 KiB, at about 20 MiB a second. It fails at the first write that does.
WRITER = """
import sys, time
for number in range(int(sys.argv[1])):
    assert sys.stdout.buffer.raw.write(b"%07d\\n" % number * 32768) == 262144
    time.sleep(0.005)
    time.sleep(0.007)  # the floor of a small disk lasts it only 60 ms
"""


def start(world, path=None, blocks=320, argv=None, **options):
    """With 60 MiB of room, it wants 80."""
    with open(path or world.cache / "data.bin", "wb") as file:
        world.own(file.name)
        argv = argv or [world.program[0], "-c", WRITER]
        options = {"env": {"TMPDIR": str(world.cache)}} | options
        return world.spawn(*argv, blocks, stdout=file, stderr=subprocess.DEVNULL, **options)


def ends_well(writer):
    """For one that would fail with no daemon."""
    until(lambda: writer.poll() is not None, what="the end of a writer, as if it outran the guard")
    assert writer.returncode == 0, "it outran the guard"


def is_stopped(pid):
    """A shell whose child is stopped between vfork and exec has the signal pending instead."""
    pending = int(process.read_proc(f"/proc/{pid}/status").partition(b"ShdPnd:")[2].split()[0], 16)
    return bool(pending >> signal.SIGSTOP - 1 & 1) or process.find(pid).is_stopped


def in_session(session):
    return sorted(each.pid for each in map(process.find, process.pids()) if each and each.session == session)
