"""Asking whether a git checkout has unsaved work. A short-lived process reads it, and takes dulwich's 20 MB along."""

import contextlib
import json
import select
import subprocess
import time
from collections.abc import Callable, Sequence

from hermesd_tmp.linux import process

_LONGEST = 120.0  # seconds, for one checkout
_STALLED = 5.0  # without running, as on a mount that hangs
_BEAT_MS = 50


class Checkouts:
    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self._heartbeat = heartbeat
        self._reader: subprocess.Popen[bytes] | None = None

    def unsaved_work(self, path: str, managed: Sequence[str] = ()) -> str:
        """What it has, in a few words, or nothing. One that cannot be read counts as unsaved."""
        try:
            return str(json.loads(self._ask([path, managed])))
        except (OSError, ValueError):
            self.close()
            return "it could not be read"

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader and reader.stdin and reader.stdout:
            reader.kill()
            reader.stdin.close()
            reader.stdout.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # a hung mount may not let it die
                reader.wait(1)

    def _ask(self, question: object) -> bytes:
        reader = self._reader = self._reader or _start()
        assert reader.stdin and reader.stdout
        reader.stdin.write(json.dumps(question).encode() + b"\n")
        answers = select.poll()
        answers.register(reader.stdout, select.POLLIN)
        start = ran_at = time.monotonic()
        ran_for = 0
        while not answers.poll(_BEAT_MS):
            self._heartbeat()
            now, latest = time.monotonic(), process.cpu_time(reader.pid)
            if latest != ran_for or not latest:
                ran_at, ran_for = now, latest
            if now > min(ran_at + _STALLED, start + _LONGEST):
                raise TimeoutError
        return reader.stdout.readline()


def _start() -> subprocess.Popen[bytes]:
    """Its working directory must not hold an entry."""
    return subprocess.Popen(
        process.python_calling("hermesd_tmp.prune.git", "answer"),
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=process.helper_environment(),
    )
