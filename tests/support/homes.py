"""A user's home on a small disk of its own, and what piles up in it."""

import os
import shlex
import time

from support.world import HOUR, MIB, until


def on_a_disk(world, megabytes=256, kind="tmpfs", **settings):
    world.small_disk(kind, top := world.top / "disk", megabytes=megabytes, inodes=40_000)
    world.user, world.home, world.env["HOME"] = top, top / ".hermes", str(top)
    world.cache, world.state = world.home / "cache/terminal", world.home / "cache/hermesd-tmp"
    world.mkdir(world.cache)
    world.configure(reserve="off", **settings)
    return world


def put(world, path, megabytes=1, hours=0):
    """Below the user's home."""
    return world.write(world.user / path, bytes(int(megabytes * MIB)), hours=hours)


def stamp(world, hours=0, form="%Y%m%d-%H%M%S"):
    return time.strftime(form, time.localtime(world.now() - hours * HOUR))


def pile(world, path, count=10, megabytes=1, every=24, form="%Y%m%d-%H%M%S"):
    """`{}` in the path stands for the time. Oldest first."""
    ages = [every * number for number in range(count, 0, -1)]
    return [put(world, path.format(stamp(world, hours, form)), megabytes, hours) for hours in ages]


def offers(world, **options):
    """By path below the user's home. An ordinary user's /var/tmp has the worlds of other tests in it."""
    listed = world.json("clean", **options)["offers"]
    return {os.path.relpath(each["path"], world.user): each for each in listed if str(world.top) in each["path"]}


def follow(world, command):
    """Returns what that has freed."""
    before = world.free()
    world.run("sh", "-c", command.replace("hermesd-tmp", shlex.join(world.program)))
    return world.free() - before


def wait_for_a_reading(world, hours):
    world.advance(hours)
    until(
        lambda: [each for each in world.client.trend()["disks"][0]["points"][:-1] if each["time"] > world.now() - HOUR]
    )
