"""Built artefacts, and a real systemd to put them under."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import interpreter
from support import world as worlds
from support.box import Box
from support.world import HERMES_BIN, IS_ROOT, REPO, require, require_programs

SYSTEM_PYTHON = "/usr/bin/python3"
MAINTAINER = "Test Build <test@example.org>"


def call(*argv, **options):
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def hermes_world(monkeypatch, program):
    """As the user who runs the tests, since that is who can read Hermes's venv."""
    require((HERMES_BIN / "hermes").exists(), "needs Hermes: run make hermes")
    monkeypatch.setattr(worlds, "IS_ROOT", False)
    world = worlds.World([sys.executable, program[1]])
    world.env["PATH"] = f"{HERMES_BIN}:{world.env['PATH']}"
    yield world
    world.close()


@pytest.fixture(scope="session")
def build():
    """A directory that every user can read, holding a git repository of the working tree."""
    require_programs("git")
    require((REPO / ".git").exists(), "needs a git clone")
    with tempfile.TemporaryDirectory(prefix="ht-build", dir="/var/tmp") as name:
        top = Path(name)
        top.chmod(0o755)
        for file in call("git", "ls-files", "-co", "--exclude-standard", cwd=REPO).splitlines():
            if (REPO / file).exists():
                (top / "source" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(REPO / file, top / "source" / file)
        git = ["git", "-C", top / "source", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init", "-q"], ["add", "-A"], ["-c", "commit.gpgsign=false", "commit", "-qm", "Snapshot"]):
            call(*git, *command)
        yield top


@pytest.fixture(scope="session")
def system_python():
    is_usable = os.path.exists(SYSTEM_PYTHON)
    is_usable = is_usable and not subprocess.run([SYSTEM_PYTHON, "-c", "import tomllib, ensurepip, pip"]).returncode
    require(is_usable, f"needs {SYSTEM_PYTHON}, 3.11 or later, with venv and pip")
    return SYSTEM_PYTHON


@pytest.fixture(scope="session")
def make_venv(build):
    python = os.path.realpath(sys.executable)
    if IS_ROOT:
        interpreter.open_to_all()

    def make(name, requirement):
        call(python, "-m", "venv", build / name)
        call(build / name / "bin/pip", "install", "--quiet", requirement, cwd="/")
        return build / name

    return make


@pytest.fixture(scope="session")
def wheel_venv(build, make_venv):
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", build / "dist", build / "source")
    return make_venv("from wheel 100%", next((build / "dist").glob("*.whl")))  # a path that needs quoting


@pytest.fixture(scope="session")
def deb(build, system_python):
    require_programs("dpkg-deb")
    has_libraries = not subprocess.run([system_python, "-c", "import jeepney, yaml"]).returncode
    require(has_libraries, "needs python3-jeepney and python3-yaml")
    env = os.environ | {"DEBEMAIL": MAINTAINER, "DEBFULLNAME": ""}
    call(build / "source/packaging/build-deb", build / "dist", env=env)
    return next((build / "dist").glob("*.deb"))


@pytest.fixture
def box(build):
    require(IS_ROOT, "booting systemd needs root")
    require_programs("systemctl", "dbus-daemon", "unshare", "nsenter")
    require(os.path.exists("/usr/lib/systemd/user/dbus.socket"), "needs dbus-user-session and libpam-systemd")
    box = Box(build)
    booted = subprocess.run([box.command, "up"], env=box.env, capture_output=True, text=True)
    require(booted.returncode == 0, f"systemd does not boot here: {booted.stderr}")
    yield box
    call(box.command, "down", env=box.env)
