"""A small process that outlives this one and its process group, to let stopped processes go on."""

import os
import subprocess
from collections.abc import Sequence


class Sentinel:
    def __init__(self, command: Sequence[str], delay: int) -> None:
        # It reads until our end of the pipe is gone.
        script = (
            'while IFS="|" read -r one two; do pids=$one last=$two; done; [ "$pids" ] && kill -CONT $pids 2>/dev/null; '
            f'[ "$last" ] && sleep {delay} && exec "$@" $last'
        )
        self._argv = ["/bin/sh", "-c", script, "hermesd-tmp-guard", *command]
        self._process: subprocess.Popen[bytes] | None = None

    def post(self, arguments: Sequence[str], pids: Sequence[int]) -> None:
        """These words follow the command from now on; with none, it is not run. The pids get SIGCONT without delay.

        Only the first call has to fork. A line has to fit the pipe, so for over 1,100 words there is no sentinel.
        """
        for _ in range(2):
            if self._write(f"{' '.join(map(str, pids))}|{' '.join(arguments)}\n".encode()):
                return
            self.dismiss()

    def _write(self, line: bytes) -> bool:
        """False if it cannot be started, has died, or does not read."""
        try:
            self._process = self._process or subprocess.Popen(
                self._argv, bufsize=0, stdin=subprocess.PIPE, cwd="/", start_new_session=True
            )
            assert self._process.stdin
            os.set_blocking(self._process.stdin.fileno(), False)
            return self._process.stdin.write(line) == len(line)
        except OSError:
            return False

    def dismiss(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()
