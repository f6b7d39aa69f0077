"""Running another program, within a time limit."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from hermesd_tmp.errors import Error
from hermesd_tmp.linux.syscalls import memfd_create
from hermesd_tmp.text import printable, shown

_BEAT = 0.02


def run(
    command: Sequence[str],
    env: Mapping[str, str],
    patience: float,
    failure: str,
    text: str = "",
    heartbeat: Callable[[], None] = lambda: None,
) -> None:
    """Raises an Error that is named `failure`.

    Both streams are files in memory: the disk may be full, and a pipe would wait for the command's own children.
    """
    name, deadline = shown(os.path.basename(command[0])), time.monotonic() + patience
    with open(memfd_create("input"), "w+b") as given, open(memfd_create("output"), "w+b") as output:
        given.write(text.encode())
        given.seek(0)
        try:
            child = subprocess.Popen(command, stdin=given, stdout=output, stderr=output, env=env, process_group=0)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise Error(failure, f"{shown(command[0])} cannot be run: {cause}", "check its path and mode") from None
        try:
            while (code := child.poll()) is None:
                if time.monotonic() > deadline:
                    raise Error(failure, f"{name} took over {patience:g} s", "run it by hand to see why")
                time.sleep(_BEAT)
                heartbeat()
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        if code:
            output.seek(max(output.seek(0, os.SEEK_END) - 1000, 0))
            said = printable(output.read().decode(errors="replace").strip().rpartition("\n")[2][-300:])
            raise Error(failure, f"{name} exited with {code}: {said}" if said else f"{name} exited with {code}")
