"""The plugin in a stand-in for Hermes, which evaluates one expression at a time."""

import json
import os
import subprocess

from support.world import REPO

STAND_IN = (REPO / "tests/support/stand_in.py").read_text()


def load_plugin(world, *prefix, env=None, installed=False, before="", **options):
    """`installed` takes the copy in the home. `before` is code that runs before the plugin registers."""
    env = {"PYTHONPATH": os.path.dirname(world.program[1]), "TEST_BEFORE": before} | (env or {})
    env |= {"TEST_PLUGIN": str(world.home / "plugins/hermesd-tmp")} if installed else {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    hermes = world.spawn(*prefix, world.program[0], "-c", STAND_IN, env=env, **pipes, **options)

    def ask(expression):
        hermes.stdin.write(f"{expression}\n")
        return json.loads(hermes.stdout.readline())

    ask.process = hermes
    return ask
