"""The trash, the history, and what survives the loss of the ledger."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from support.world import snapshot, until


def test_what_the_timer_expired_comes_back_byte_for_byte(world):
    world.job("a", 100, log=os.urandom(5000))
    world.write("hermes-results/r.txt", hours=100)
    world.sh("mkdir -p work/ro; head -c 9M /dev/urandom > work/ro/f; ln -s ro/f work/l; chmod a-w work/ro work")
    before = snapshot(world.cache)
    world.advance(73)
    client = world.serve()
    assert world.names() == ["hermes-results"]
    answer = client.explain(world.cache / "work/ro/f")
    assert (answer["keep"], answer["reason"], answer["restorable"]) == (False, "expired", True)
    names = [entry["name"] for entry in client.history()["entries"] if entry["restorable"]]
    for name in names:
        world.cli("restore", name)
    assert len(names) == 3 and snapshot(world.cache) == before
    assert world.next_sweep(hours=71)["removed"] == 0
    assert world.json("restore", "work", code=1)["error"]["name"] == "not_found"


def test_restore_never_overwrites(world):
    name = world.job("a", 100)
    world.serve()
    world.write(f"{name}.pid", "mine")
    assert world.json("restore", name, code=1)["error"]["name"] == "exists"
    assert world.names() == [f"{name}.pid"] and (world.cache / f"{name}.pid").read_text() == "mine"
    (world.cache / f"{name}.pid").unlink()
    assert len(world.json("restore", name)["paths"]) == 3


def test_secrets_never_reach_the_trash(world):
    for path in ("hermes-snap-1.sh", "hermes_run/hermes-snap-2.sh", "hermes_closed/x/hermes-snap-3.sh"):
        world.write(path, "export KEY=hunter2", hours=100)
    (world.cache / "hermes_closed/x").chmod(0)
    world.serve()
    assert world.names() == []
    assert world.json("restore", "hermes_closed") and (world.cache / "hermes_closed/x").stat().st_mode & 0o777 == 0
    world.sh("chmod 700 hermes_closed/x")
    assert not [path for path, (_, content) in snapshot(world.home).items() if b"hunter2" in (content or b"")]
    assert not world.json("explain", "hermes-snap-1.sh")["restorable"]


def test_the_trash_expires_and_prune_leaves_it_alone(world):
    first = world.job("first", 100)
    world.job("second", 60)
    client = world.serve()
    world.next_sweep(hours=13)
    by_hand = world.job("by_hand", 100)
    assert client.prune()["freed_bytes"] == 3 * 4096
    assert [entry["restorable"] for entry in client.history()["entries"]] == [False, True, True]
    assert not client.explain(by_hand)["restorable"]
    world.next_sweep(hours=12)
    assert "cannot be restored" in client.explain(first)["message"]
    assert client.prune(empty_trash=True)["freed_bytes"] == 3 * 4096
    assert os.listdir(world.trash) == []


@pytest.mark.parametrize("cause", ["undo off", "another file system"])
def test_without_a_trash_entries_are_deleted(world, cause):
    if cause == "undo off":
        world.configure(undo="off")
    else:
        world.small_disk("tmpfs", world.cache)
    world.job("a", 100)
    world.write("hermes_d/file", hours=100)
    assert [entry["action"] for entry in world.serve().history()["entries"]] == ["deleted"] * 2
    assert world.names() == []


@pytest.mark.parametrize("damage", [lambda data: b"garbage" * 999, lambda data: data[:1024] + b"\xff" * 8192])
def test_a_damaged_ledger_costs_no_pin_no_session_and_no_trash(world, damage):
    world.job("trashed", 100)
    session = os.path.basename(world.serve().session_open("mine", ttl="30d", env={})["path"])
    world.cli("pin", world.write("hermes_pinned"))
    world.write("hermes_dead")
    world.stop()
    ledger = world.state / "ledger.sqlite"
    ledger.write_bytes(damage(ledger.read_bytes()))
    world.configure(undo="30d")
    world.advance(200)
    client = world.serve()
    assert world.logged("ledger was damaged") and "damaged ledger" in client.status({})["warnings"][0]
    assert world.names() == ["hermes_pinned", session]
    assert "hermes_bg_trashed" in world.cli("history").stdout and client.restore("hermes_bg_trashed")
    assert client.session_open("mine", env={})["path"].endswith(session)


def test_a_ledger_from_a_newer_release_is_left_untouched(world):
    session = os.path.basename(world.json("new")["path"])
    ledger = world.state / "ledger.sqlite"
    with contextlib.closing(sqlite3.connect(ledger)) as db:
        db.execute("PRAGMA user_version=99")
    before = ledger.read_bytes()
    world.job("old", 0)
    world.advance(100)
    result = world.json("prune")
    assert (result["kept"], world.names()) == ({"unsure": 1}, [session]) and "newer release" in result["warnings"][0]
    assert "newer release" in world.cli("new").stderr and ledger.read_bytes() == before


def test_damaged_leases_cost_no_session(world):
    leased, torn = (os.path.basename(world.json("new", "--ttl", "30d")["path"]) for _ in range(2))
    leases = world.state / "leases"
    leases.write_bytes(leases.read_bytes()[:-20])
    later = os.path.basename(world.json("new", "--ttl", "30d")["path"])
    world.advance(100)
    reasons = {entry["name"]: entry["reason"] for entry in world.json("ls")["entries"]}
    assert reasons == {leased: "leased", torn: "active", later: "leased"} and world.json("prune")["removed"] == 0
    world.advance(73)
    assert [entry["name"] for entry in world.json("prune")["entries"]] == [torn]


def test_looking_stores_nothing(world):
    world.job("old", 100)
    for command in (["ls"], ["explain", "hermes_bg_old"], ["history"], ["status"], ["prune", "--dry-run"]):
        world.cli(*command)
    assert not world.state.exists() and len(os.listdir(world.cache)) == 3


def test_a_profiles_trash_follows_a_rename_and_expires_after_the_profile(world):
    profiles = world.home / "profiles"
    for name in ("work", "play"):
        world.write(profiles / name / "cache/terminal/hermes_a", name, hours=100)
    world.serve()
    until(lambda: not list(profiles.glob("*/cache/terminal/hermes_a")))
    world.stop()
    assert not list(profiles.rglob("hermes_a"))
    (profiles / "work").rename(profiles / "job")
    shutil.rmtree(profiles / "play")
    assert Path(world.json("restore", "--profile", "job", "hermes_a")["paths"][0]).read_text() == "work"
    world.advance(25)
    world.cli("prune")
    assert not list(world.state.rglob("*play*"))


def test_a_profile_on_another_disk_has_its_own_trash(world):
    work = world.home / "profiles/work"
    world.small_disk("tmpfs", work)
    old = world.write(work / "cache/terminal/hermes_a", hours=100)
    world.serve()
    until(lambda: not old.exists())
    assert world.json("restore", "--profile", "work", "hermes_a") and old.exists()
