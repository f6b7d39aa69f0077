"""Commands under the real systemd that systemd-box boots."""

import json
import os
import subprocess

from support import interpreter
from support.world import REPO, until


class Box:
    def __init__(self, build, **env):
        self.command = REPO / "tests/support/systemd-box"
        shared = [build] if interpreter.PREFIX.is_relative_to("/usr") else [build, interpreter.PREFIX]
        binds = " ".join(f"{path}:{path}" for path in shared)
        self.env = os.environ | {"SDBOX_NAME": f"ht{os.getpid()}", "SDBOX_BIND": binds} | env

    def sh(self, script, user="agent", code=0):
        command = [self.command, "exec", "-u", user, "bash", "-ec", script]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert code is None or done.returncode == code, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def json(self, script):
        return json.loads(self.sh(script))

    def journal(self, *matches):
        found = until(lambda: self.sh(f"journalctl --quiet -o json {' '.join(matches)}", "root"), 120)
        return [json.loads(line) for line in found.splitlines()]
