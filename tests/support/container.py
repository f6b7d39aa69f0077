"""An installation without systemd, in which the plugin starts the daemon."""

import contextlib
import os
import signal
from pathlib import Path

from hermesd_tmp import Error
from hermesd_tmp.linux import process
from support.world import until


def as_a_command(world):
    """`install` records how it was run. This is the product with the test's clock, under its real name."""
    launch = f"import sys\nsys.path.insert(0, {os.path.dirname(world.program[1])!r})\n"
    script = f"#!{world.program[0]}\n{launch}{Path(world.program[1]).read_text()}"
    (command := world.write(world.top / "bin/hermesd-tmp", script)).chmod(0o755)
    return command


def daemon_of(world):
    with contextlib.suppress(Error), contextlib.closing(world.connect()) as client:
        return client.ping()["pid"]
    return None


def kill(world, number=signal.SIGKILL):
    found = process.find(pid := until(lambda: daemon_of(world)))
    os.kill(pid, number)
    until(lambda: not process.pid_if_alive(found.identity))
    return pid
