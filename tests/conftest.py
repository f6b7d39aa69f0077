import collections
import compileall
import ctypes
import importlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support import apart, interpreter  # noqa: E402
from support.world import IS_ROOT, MIB, REPO, SOAK, World  # noqa: E402

CLONE_NEWNS = 0x20000
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=3000 if SOAK else 200,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Mounts made by the tests stay in a namespace of their own, and this machine's Hermes is not read."""
    os.environ["HERMES_MANAGED_DIR"] = "/nonexistent"
    if IS_ROOT:
        if ctypes.CDLL(None).unshare(CLONE_NEWNS):
            pytest.exit("as root, the tests need a mount namespace of their own; run them as an ordinary user here")
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    apart.note_surroundings()
    apart.overlook_surroundings()


def pytest_collection_modifyitems(items):
    """The longest come first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "system")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, but NO_SKIPS is set: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    """One line for each cause of a skip. `ARGS=-rs` names the tests."""
    causes = collections.Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for cause, count in causes.most_common():
        terminalreporter.write_line(f"{count:5} skipped: {cause.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session")
def program():
    """The command, in a place that the unprivileged user can read wherever the clone and its Python are."""
    with tempfile.TemporaryDirectory(prefix="ht-lib", dir="/var/tmp") as top:
        for name in ("hermesd_tmp", "sdnotify", "yaml", "watchdog", "structlog", "dotenv", "jeepney", "dulwich"):
            shutil.copytree(importlib.import_module(name).__path__[0], f"{top}/{name}")
        shutil.copytree(REPO / "systemd", f"{top}/systemd")
        for name in ("launch.py", "apart.py"):
            shutil.copy(REPO / "tests/support" / name, top)
        compileall.compile_dir(top, quiet=1)
        python = sys.executable
        if IS_ROOT:
            interpreter.open_to_all()
            subprocess.run([os.path.realpath(python), "-m", "venv", "--without-pip", f"{top}/.venv"], check=True)
            python = f"{top}/.venv/bin/python3"
        subprocess.run(["chmod", "-R", "a+rX", top], check=True)
        yield [python, f"{top}/launch.py"]


@pytest.fixture
def world(program):
    threads = threading.active_count()
    world = World(program)
    yield world
    log = world.log()
    world.close()
    assert "Traceback" not in log, log
    assert str(world.top) not in Path("/proc/self/mountinfo").read_text()
    assert threading.active_count() <= threads


@pytest.fixture(params=["alone", "with a daemon"])
def either(request, world):
    if request.param != "alone":
        world.serve()
    return world


@pytest.fixture(params=["tmpfs", "ext4", "btrfs", "xfs"])
def any_disk(request, world):
    """The home on about 256 MiB of each file system. `mark` and `floor` are the default ones there."""
    world.small_disk(request.param, world.home, megabytes=256, inodes=20_000)
    world.mkdir(world.cache)
    world.mark = shutil.disk_usage(world.home).total // 10
    world.floor = world.mark // 10
    return world


@pytest.fixture
def small_disk(world):
    """The same on tmpfs alone, for what no file system has a say in."""
    world.small_disk("tmpfs", world.home, megabytes=128, inodes=20_000)
    world.mkdir(world.cache)
    world.mark, world.floor = 128 * MIB // 10, 128 * MIB // 100
    return world


@pytest.fixture
def tight(small_disk):
    small_disk.fill_to(60 * MIB)
    small_disk.serve()
    return small_disk


@pytest.fixture
def tight_and_large(world):
    """With a floor of 10 MiB. On a busy machine a smaller one can be crossed between two readings."""
    world.small_disk("tmpfs", world.home, megabytes=1024)
    world.mkdir(world.cache)
    world.fill_to(60 * MIB)
    world.serve()
    return world


@pytest.fixture
def datagrams(world):
    """Stands in for systemd's notification socket, or the journal's."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(world.top / "datagrams"))
        world.own(world.top / "datagrams")
        receiver.settimeout(30)
        yield receiver


@pytest.fixture
def home(world, monkeypatch):
    """The home in this process, for tests that have to step in at an exact moment."""
    from hermesd_tmp.cache.homes import Homes
    from hermesd_tmp.cache.runtime import Runtime

    monkeypatch.setattr(os, "environ", dict(world.env))
    homes = Homes(str(world.home), Runtime(clock=world.now, emit=world.emitted.append))
    yield homes.find()
    homes.close()
