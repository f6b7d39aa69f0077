"""The plugin in a stand-in for Hermes, which evaluates one expression at a time."""

import json
import os
import subprocess

from support.world import REPO

STAND_IN = (REPO / "tests/support/stand_in.py").read_text()


def load_plugin(world, *prefix, env=None, **options):
    env = {"PYTHONPATH": os.path.dirname(world.program[1])} | (env or {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    hermes = world.spawn(*prefix, world.program[0], "-c", STAND_IN, env=env, **pipes, **options)

    def ask(expression):
        hermes.stdin.write(f"{expression}\n")
        return json.loads(hermes.stdout.readline())

    ask.process = hermes
    return ask
