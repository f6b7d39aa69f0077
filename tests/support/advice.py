"""Getting advice, and following it."""

import shlex

from support.world import until


def alert_of_a_pause(world):
    return until(lambda: [each for each in world.client.status({})["alerts"] if each["paused"]], what="is paused")[0]


def follow(world, commands):
    for command in commands:
        assert all(each.startswith("hermesd-tmp ") for each in command.split("; "))
        world.run("sh", "-c", command.replace("hermesd-tmp", shlex.join(world.program)), code=None)
