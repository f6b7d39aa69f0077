"""SIGKILL at seeded points of a leak's eviction and of a pause."""

import os
import random
import signal
import subprocess

import pytest
from support.world import DIE, MIB, SOAK, until

# As TEST_PRELUDE: the daemon kills itself just before or after its Nth step of pausing or resuming.
DIE_PAUSING = """
import itertools
from hermesd_tmp.linux import signals
from hermesd_tmp.linux.sentinel import Sentinel
from hermesd_tmp.pressure import pauses
from hermesd_tmp.state.jobs import JobFile
pauses.SENTINEL_WAITS = 2
points = itertools.count()
def mortal(call):
    def wrapped(*arguments):
        is_step = any(arguments[1:])
        is_step and next(points) == {point} and os.kill(os.getpid(), 9)
        result = call(*arguments)
        is_step and next(points) == {point} and os.kill(os.getpid(), 9)
        return result
    return wrapped
signals.send, JobFile.write, Sentinel.post = map(mortal, (signals.send, JobFile.write, Sentinel.post))
"""
WRITER = """
import sys, time
for number in range(320):
    block = b"%07d\\n" % number * 32768
    while block:
        try:
            block = block[sys.stdout.buffer.raw.write(block) :]
        except OSError:
            time.sleep(0.05)
    time.sleep(0.005)
"""


@pytest.mark.parametrize("point", range(40) if SOAK else random.Random(1).sample(range(40), 3))
def test_a_kill_during_a_leak_eviction(small_disk, point):
    world = small_disk
    arm = f"""
from hermesd_tmp.usage import leak_rules as leaks
def armed(*arguments, real=leaks.is_series):
    leaks.is_series = real
    exec({DIE.format(point=point)!r}, globals())
    return real(*arguments)
leaks.is_series = armed
"""
    world.fill_to(5 * MIB)
    world.serve(env={"TEST_PRELUDE": arm})
    made = {}
    while world.daemon.poll() is None:
        assert len(made) < 80, "it was never killed"
        name = f"pip-{os.urandom(3).hex()}"
        made[name] = [world.write(f"{name}/{part}", bytes(MIB // 8)) for part in ("a", "b/c")]
        if len(made) == 1:
            world.client.pin(name)
        world.advance(0.5)
        seen = world.now()
        until(lambda: world.daemon.poll() or (world.free() >= world.floor / 2 and world.now() > seen + 0.1))  # noqa: B023
    assert world.daemon.returncode == -signal.SIGKILL
    order, left = list(made), world.names()
    assert {order[0], *order[-2:]} <= set(left) and all(
        p.stat().st_size == MIB // 8 for name in left for p in made[name]
    )
    world.serve()
    assert world.names() == left and not world.listed(world.doomed) and "damaged" not in world.log()


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("point", range(24) if SOAK else [3, 8])
def test_a_kill_during_a_pause(small_disk, point, is_restarted):
    world = small_disk
    world.fill_to(60 * MIB)
    world.serve(env={"TEST_PRELUDE": DIE_PAUSING.format(point=point)})
    with open(path := world.write("data.bin", b""), "wb") as file:
        writer = world.spawn(
            world.program[0], "-c", WRITER, stdout=file, stderr=subprocess.DEVNULL, env={"TMPDIR": str(world.cache)}
        )
    until(lambda: world.daemon.poll() or "is paused" in world.log())
    (world.home / "download").unlink()
    assert world.daemon.wait(30) == -signal.SIGKILL
    if is_restarted:
        world.serve()
    assert writer.wait(60) == 0
    assert path.read_bytes() == b"".join(b"%07d\n" % number * 32768 for number in range(320))
    until(lambda: world.json("status")["paused"] == [])
