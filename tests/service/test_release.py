"""Whoever deletes, the same holds apply."""

import os
from pathlib import Path

import pytest
from support.world import MIB, until, usually

BIND = "import socket; os.chdir(os.environ['DIRECTORY']); s = socket.socket(1); s.bind('s'); s.listen(); os.chdir('/')"
HOLDS = {
    "socket": (lambda world, path: world.python(BIND, env={"DIRECTORY": str(path)}), "live socket"),
    "marker": (lambda world, path: world.write(path / ".hermes-keep"), ".hermes-keep"),
    "mount": (lambda world, path: world.mount("--bind", world.mkdir(world.top / "data"), path / "in"), "mount at"),
    "mounted elsewhere": (lambda world, path: world.mount("--bind", path, world.top / "view"), "mount at"),
    "argument": (lambda world, path: world.spawn("sh", "-c", "sleep 600; :", path), "as an argument"),
}


@pytest.mark.parametrize("place", usually(["cache", "temp_dir", "linked cache"], "cache"))
@pytest.mark.parametrize(("hold", "said"), HOLDS.values(), ids=HOLDS)
def test_release_spares_what_prune_spares(world, place, hold, said):
    if place == "temp_dir":
        world.configure(temp_dir=world.mkdir(world.top / "chosen"))
    elif place == "linked cache":
        world.cache.rmdir()
        world.cache.symlink_to(world.mkdir(world.top / "elsewhere"))
    held, free = (Path(world.json("new")["path"]) for _ in range(2))
    precious = world.write(held / "precious")
    hold(world, held)
    error = world.json("release", held, "--delete", code=1)["error"]
    assert (error["name"], said in error["message"], precious.exists()) == ("busy", True, True)
    assert world.json("release", free, "--delete")["deleted"] and not free.exists()


def test_its_owner_may_delete_a_session_that_it_is_using(either):
    script = 'cd "$("$@" new)"; exec 3>file 4<.; flock 4; "$@" release "$PWD" --delete'
    either.run("sh", "-ec", script, "-", *either.program)
    assert either.names() == []


@pytest.mark.parametrize("way", ["max_size", "pressure", "timer", "release"])
def test_every_way_of_deleting_records_what_another_profile_points_to(world, way):
    world.small_disk("tmpfs", world.cache)
    client = world.serve()
    mine = Path(client.session_open(env={})["path"]) if way == "release" else world.cache / "hermes_mine"
    precious = world.write(mine / "tmp/file", bytes(8 * MIB), hours=50)
    other = world.write("hermes_other", bytes(8 * MIB), hours=50)
    world.write(world.home / "profiles/work/.env", f"TERMINAL_TEMP_DIR={precious.parent}\n")
    if way == "release":
        assert "made it yours" in world.cli("release", mine, "--delete", code=1).stderr
    else:
        world.configure(**{"max_size": {"max_size": "1M"}, "pressure": {"min_free": "60M"}}.get(way, {"max_age": "1h"}))
        world.advance(2 * (way == "timer"))
        until(lambda: not other.exists())
    world.stop()
    assert precious.exists() and os.listdir(world.state / "pins/terminal") == [mine.name]
