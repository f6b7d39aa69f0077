"""What was released keeps working: its interface, and what it stored."""

import contextlib
import json
import sqlite3
import subprocess
import types

import pytest
from support.interface import interface_of
from support.world import DAY, DIE, HOUR, IS_ROOT, REPO, SOAK, USER, snapshot, until, usually

from hermesd_tmp.linux import process

RELEASED = REPO / "tests/released"


def test_no_method_param_field_flag_or_signature_is_lost(world):
    assert set(json.loads((RELEASED / "interface.json").read_text())) - set(interface_of(world)) == set()


@pytest.fixture
def format_1(world):
    return unpack(world, 1)


def unpack(world, version):
    """A root home and the profile `work`, as that format's release left them when it was killed."""
    archive = RELEASED / f"format-{version}.tar.gz"
    subprocess.run(["tar", "-xzf", archive, "--warning=no-timestamp", "-C", world.top], check=True)
    if IS_ROOT:
        subprocess.run(["chown", "-hR", f"{USER}:{USER}", world.home], check=True)
    about = types.SimpleNamespace(**json.loads((world.home / "about.json").read_text()))
    world.advance((about.written_at - world.now()) / HOUR + 6)
    return about


def check_whole(world, about, profile):
    def ask(*arguments):
        return world.json(*arguments, "--profile", profile)

    leased, unleased = (about.sessions[profile][role] for role in ("leased", "unleased"))
    assert {entry["name"]: entry["reason"] for entry in ask("ls")["entries"]} == {
        **dict.fromkeys(["lasting", "timed", "timed.db", "hermes-results/pinned.txt", "scratch/pinned"], "pinned"),
        "mine": "user_owned",
        leased: "leased",
        unleased: "active",
        "lapsed": "active",
    }
    for name in ("timed", "timed.db", leased):
        assert ask("explain", name)["evidence"]["until"] == pytest.approx(about.written_at + 30 * DAY, abs=2 * HOUR)
    assert sorted((e["name"], e["action"], e["restorable"]) for e in ask("history")["entries"]) == [
        ("hermes-results/r.txt", "trashed", True),
        ("hermes_bg_a", "trashed", True),
        ("hermes_pruned", "deleted", False),
        ("hermes_tree", "trashed", True),
    ]
    cache = world.cache if profile == "default" else world.home / "profiles" / profile / "cache/terminal"
    for name in ("hermes_bg_a.exit", "hermes_tree/a/b", "hermes-results/r.txt"):
        ask("restore", name)
        assert (cache / name).read_text() == f"was {name}\n"


@pytest.mark.parametrize("daemon", [False, True])
@pytest.mark.parametrize("profile", ["default", "work"])
@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_format_opens_whole(world, version, profile, daemon):
    about = unpack(world, version)
    if daemon:
        world.serve()
    check_whole(world, about, profile)
    state = world.state if profile == "default" else world.home / "profiles/work/cache/hermesd-tmp"
    assert not [path for path in state.rglob("*") if path.is_symlink() or path.name.endswith((".db", "-wal", "-shm"))]
    assert not (state / "trash").exists()
    with contextlib.closing(sqlite3.connect(state / "ledger.sqlite")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (3,)


@pytest.mark.parametrize("point", usually(range(0, 30, 1 if SOAK else 3), 3, 12, 21))
def test_a_migration_can_be_killed_anywhere(world, format_1, point):
    killed = world.cli("ls", "--profile", "work", env={"TEST_PRELUDE": DIE.format(point=point)}, code=None)
    assert killed.returncode == -9
    check_whole(world, format_1, "work")


@pytest.mark.parametrize("was_killed", [False, True])
def test_format_1_gives_room_on_a_disk_that_is_too_full_to_migrate(world, format_1, was_killed):
    if not was_killed:
        code = "import sqlite3; db = sqlite3.connect('ledger.sqlite'); db.execute('PRAGMA user_version'); db.close()"
        world.run(world.program[0], "-c", code, cwd=world.state)
    world.sh("rm hermesd-tmp/reserve-*; cp -a .. ../../copy", cwd=world.home / "cache")
    world.small_disk("tmpfs", world.home)
    world.sh("cp -a copy/. .hermes; seq -f .hermes/%g 3000 | xargs touch 2>/dev/null || true", cwd=world.top)
    assert world.json("new", code=1)["error"]["name"] == "no_space"
    world.advance(100)
    kept = world.json("prune", "--dry-run")["kept"]
    assert kept == {"leased": 1, "pinned": 5, "user_owned": 1} == world.json("prune")["kept"]
    assert world.json("new") and world.json("explain", format_1.sessions["default"]["leased"])["reason"] == "leased"


def test_nothing_is_lost_while_a_migration_is_impossible(world, format_1):
    """A daemon of format 1 keeps the ledger open."""
    old = world.python(
        "import sqlite3; db = sqlite3.connect('ledger.sqlite'); db.execute('SELECT * FROM meta').fetchall()",
        cwd=world.state,
    )
    before = snapshot(world.state / "pins"), snapshot(world.state / "trash")
    result = world.json("prune", "--older-than", "0", "--dry-run")
    assert result["kept"] == {"pinned": 5, "unsure": 2, "user_owned": 1} and "ledger" in result["warnings"][0]
    assert (snapshot(world.state / "pins"), snapshot(world.state / "trash")) == before
    world.end(old)
    check_whole(world, format_1, "default")


def test_format_2_is_read_and_gives_room_on_a_disk_that_is_too_full_to_migrate(world):
    about = unpack(world, 2)
    world.sh("rm hermesd-tmp/reserve-* hermesd-tmp/*-journal; cp -a .. ../../copy", cwd=world.home / "cache")
    world.small_disk("tmpfs", world.home)
    world.sh("cp -a copy/. .hermes; seq -f .hermes/%g 3000 | xargs touch 2>/dev/null || true", cwd=world.top)
    assert len(world.json("history")["entries"]) == 4
    world.advance(100)
    assert world.json("prune")["kept"] == {"leased": 1, "pinned": 5, "user_owned": 1}
    assert world.json("explain", about.sessions["default"]["leased"])["reason"] == "leased"


def test_a_job_that_format_2_has_paused_is_still_known(world):
    unpack(world, 2)
    job = world.spawn("sleep", "600")
    world.freeze(job)
    with contextlib.closing(sqlite3.connect(world.state / "ledger.sqlite")) as db, db:
        row = process.find(job.pid).identity, world.now(), bytes(world.cache / "data.bin")
        db.execute("INSERT INTO paused VALUES (?, ?, ?, 0)", row)
    assert [(each["pid"], each["path"]) for each in world.json("status")["paused"]] == [(job.pid, row[2].decode())]
    world.serve()
    assert "there is room again" in world.logged("goes on") and until(lambda: not process.find(job.pid).is_stopped)
