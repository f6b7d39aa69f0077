"""Nothing that hermesd-tmp stores trips Hermes's backup, export, import or clone."""

import shutil
import tarfile
import zipfile

import pytest
from support.world import until


@pytest.fixture
def world(hermes_world):
    """A daemon on its socket of last resort, and two homes with a lease, pins and trash each."""
    world = hermes_world
    del world.env["HERMESD_TMP_SOCKET"]
    world.socket = world.state / "sock"
    world.run("hermes", "profile", "create", "work", "--no-alias")
    homes = [world.home, world.home / "profiles/work"]
    olds = [world.write(home / "cache/terminal/hermes_trashed", hours=100) for home in homes]
    world.serve()
    until(lambda: not any(old.exists() for old in olds))
    for home in homes:
        client = world.connect(home)
        world.write(client.session_open(ttl="9d", env={})["path"] + "/file")
        client.pin(world.write(home / "cache/terminal/lasting"))
        client.pin(world.write(home / "cache/terminal/notes.db", b""), "9d")
    return world


def reasons(world, profile):
    return sorted(entry["reason"] for entry in world.json("ls", "--profile", profile)["entries"])


def test_backup(world):
    said = world.run("hermes", "backup", "-o", world.top / "backup.zip").stdout
    names = zipfile.ZipFile(world.top / "backup.zip").namelist()
    assert "incomplete" not in said.lower() and not [name for name in names if "hermes_trashed" in name]
    assert world.client.status({})["reserve"]["bytes"] and not [name for name in names if "reserve.tmp" in name]
    world.stop()
    shutil.rmtree(world.home)
    world.run("hermes", "import", "--force", world.top / "backup.zip")
    assert reasons(world, "default") == reasons(world, "work") == ["leased", "pinned", "pinned"]


def test_export_and_import(world):
    world.run("hermes", "profile", "export", "work", "-o", world.top / "work.tar.gz")
    with tarfile.open(world.top / "work.tar.gz") as archive:
        assert not [name for name in archive.getnames() if "hermes_trashed" in name]
    world.run("hermes", "profile", "import", world.top / "work.tar.gz", "--name", "copy")
    assert reasons(world, "copy") == ["leased", "pinned", "pinned"]


def test_an_export_of_the_root_home_has_no_reserve(world):
    world.run("hermes", "profile", "export", "default", "-o", world.top / "default.tar.gz")
    with tarfile.open(world.top / "default.tar.gz") as archive:
        assert world.client.status({})["reserve"]["bytes"] and "reserve.tmp" not in " ".join(archive.getnames())


def test_a_clone_of_everything_and_its_deletion(world):
    world.run("hermes", "profile", "create", "clone", "--clone-all", "--no-alias")
    assert reasons(world, "clone") == ["leased", "pinned", "pinned"]
    assert not list((world.home / "profiles/clone").rglob("hermes_trashed"))
    assert not list((world.home / "profiles/clone").rglob("reserve.tmp"))
    world.run("hermes", "profile", "export", "clone", "-o", world.top / "clone.tar.gz")
    world.run("hermes", "profile", "import", world.top / "clone.tar.gz", "--name", "copy")
    world.run("hermes", "profile", "delete", "clone", "--yes")
    world.next_sweep(hours=2)
    assert not (world.home / "profiles/clone").exists()
