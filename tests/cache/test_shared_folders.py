"""Folders in which a program keeps all its runs, each of which ages alone."""

import os
import shutil

import pytest
from support.world import HOUR, MIB, require_programs, snapshot, until, usually

from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.cleanup import cleaning
from hermesd_tmp.prune.remove import Remover
from hermesd_tmp.prune.scan import Scope, Survey
from hermesd_tmp.prune.sweep import sweep
from hermesd_tmp.service.pinning import pin
from hermesd_tmp.settings.homes import profile_root

TOP, PROJECT = "claude-1000", "claude-1000/project"
ONE, TWO, OTHER = f"{PROJECT}/one", f"{PROJECT}/two", f"{TOP}/other/three"


def runs(world, *names, content=b"x\n"):
    """Written now, and then left for longer than max_age."""
    for name in names:
        world.write(f"{name}/tasks/a.output", content)
    world.advance(100)


def reasons(world, *arguments):
    return {entry["name"]: entry["reason"] for entry in world.json("ls", *arguments)["entries"]}


def pruned(world, **options):
    result = world.json("prune", **options)
    assert result["errors"] == []
    return sorted(entry["name"] for entry in result["entries"])


def share(world, value, **settings):
    world.configure(shared_folders=value, **settings)


def expire(world):
    """Into the trash, as only the daemon does it."""
    world.serve()
    world.stop()


def test_a_session_every_twenty_hours_does_not_pile_up(world):
    client = world.serve()
    for number in range(8):
        world.write(f"{PROJECT}/{number}/tasks/a.output", bytes(10 * MIB))
        world.next_sweep(hours=20)
    assert sorted(os.listdir(world.cache / PROJECT)) == ["5", "6", "7"]
    until(lambda: (status := client.status({}))["entries"] == 3 and status["bytes"] // MIB == 30)
    history = [(entry["name"], entry["restorable"]) for entry in world.json("history")["entries"]]
    assert history[0] == (f"{PROJECT}/4", True) and history[-1] == (f"{PROJECT}/0", False)


@pytest.mark.parametrize("root", ["terminal", "scratch", "profile-tmp"])
def test_what_the_entries_are_in_every_root(world, root):
    profile = world.mkdir(world.home / "profiles/work")
    share(world, "{my-tool-*: 1}", manage="[terminal, scratch]", home=profile)
    top = profile / "cache" / root
    if root == "profile-tmp":
        top = world.mkdir(profile_root(str(world.home), "work"))
    outside = world.write(world.top / "outside/run/precious").parents[1]
    entries = [ONE, f"{TOP}/note", "pytest-of-me/pytest-0", "my-tool-a/run", "claude-code", "claude-7"]
    for name in entries:
        world.write(top / name if name in (f"{TOP}/note", "claude-7") else top / name / "deep/file")
    for link in ("pytest-of-me/pytest-current", f"{TOP}/link", "my-tool-link"):
        (top / link).symlink_to(outside)
        entries.append(link)
    prefix = "" if root == "terminal" else f"{root}/"
    assert reasons(world, "--profile", "work") == {prefix + name: "active" for name in entries}
    world.advance(100)
    world.cli("pin", top / ONE / "deep/file", "--profile", "work")
    result = world.json("prune", "--profile", "work")
    assert (result["removed"], result["kept"]) == (len(entries) - 1, {"pinned": 1})
    assert (outside / "run/precious").exists()


def test_no_glob_makes_a_folder_of_a_session_or_of_another_roots_name(world):
    share(world, "{'*': 1}")
    session = world.json("new", "--ttl", "30d")["path"]
    runs(world, session, "scratch", "plain")
    assert reasons(world) == {os.path.basename(session): "leased", "scratch": "expired", "plain/tasks": "expired"}


HOLDS = {
    "pin": (lambda world, path: world.cli("pin", path), "pinned"),
    "marker": (lambda world, path: world.write(path / ".hermes-keep", hours=100), "pinned"),
    "setting": (lambda world, path: world.configure(temp_dir=path), "user_owned"),
    "cwd": (lambda world, path: world.python("", cwd=path), "in_use"),
    "tmpdir": (lambda world, path: world.python("", env={"TMPDIR": str(path)}), "in_use"),
    "open": (lambda world, path: world.python("os.open('.', 0); os.chdir('/')", cwd=path), "in_use"),
    "argument": (lambda world, path: world.python(f"# {path} "), "in_use"),
    "unseen flock": (
        lambda world, path: world.python(
            "import ctypes, fcntl; ctypes.CDLL(None).prctl(4, 0); fcntl.flock(os.open('.', 0), fcntl.LOCK_SH)", cwd=path
        ),
        "in_use",
    ),
    "bound elsewhere": (lambda world, path: world.mount("--bind", path, world.top / "elsewhere"), "mount"),
    "mounted on": (lambda world, path: world.mount("--bind", path, path), "mount"),
}


@pytest.mark.parametrize("on", usually([TOP, PROJECT], PROJECT))
@pytest.mark.parametrize("hold", HOLDS)
def test_a_hold_on_a_directory_holds_all_below_it(world, hold, on):
    empty = world.mkdir(f"{TOP}/empty")
    runs(world, ONE, TWO, OTHER)
    take, reason = HOLDS[hold]
    take(world, world.cache / on)
    assert pruned(world) == ([] if on == TOP else [OTHER]) and empty.exists() == (on == TOP)
    assert [world.json("explain", name)["reason"] for name in (ONE, on)] == [reason, reason]


@pytest.mark.parametrize("hold", HOLDS)
def test_a_hold_on_one_entry_holds_no_other(world, hold):
    runs(world, ONE, TWO)
    take, reason = HOLDS[hold]
    take(world, world.cache / ONE / "tasks")
    assert pruned(world) == [TWO] and reasons(world) == {ONE: reason}


@pytest.mark.parametrize("hold", ["argument", "cwd", "unseen flock"])
def test_a_use_of_the_results_folder_itself_holds_nothing(world, hold):
    HOLDS[hold][0](world, world.write("hermes-results/old", hours=100).parent)
    assert pruned(world) == ["hermes-results/old"]


@pytest.mark.parametrize(("text", "reason"), [("", "pinned"), ("user_owned", "user_owned")])
def test_what_an_earlier_release_stored_under_the_folders_name_holds(world, text, reason):
    runs(world, ONE)
    world.write(world.state / "pins/terminal" / TOP, text)
    assert pruned(world) == [] and reasons(world) == {ONE: reason}
    assert f"until you unpin {TOP}" in world.cli("unpin", ONE).stderr
    assert world.json("unpin", TOP)["was_pinned"] and pruned(world) == [ONE]


@pytest.mark.parametrize("depth", [0, 1, 3])
@pytest.mark.parametrize("hold", ["pin", "marker"])
def test_a_pin_outlasts_a_change_of_depth(world, hold, depth):
    runs(world, ONE)
    HOLDS[hold][0](world, world.cache / ONE)
    share(world, f"{{claude-*: {depth}}}")
    assert pruned(world) == [] and set(reasons(world).values()) == {"pinned"}


def test_unpin_takes_the_path_that_pin_took(world):
    runs(world, ONE, TWO)
    for name in (ONE, TWO):
        world.cli("pin", name)
    share(world, "{claude-*: 0}")
    first = world.json("unpin", f"{ONE}/tasks")
    assert first["was_pinned"] and first["pinned"] and TWO in first["warnings"][0] and pruned(world) == []
    assert not world.json("unpin", TOP)["pinned"] and pruned(world) == [TOP]


def test_pins_are_plain_files_at_any_length_and_leave_nothing(world):
    names = [f"{TOP}/a.db/b.db", f"{TOP}/a.db", f"{TOP}/{'p' * 250}/{'s' * 250}", TOP]
    runs(world, names[0], names[2])
    for name in names:
        assert world.json("pin", name)["name"] == name
    stored = list((world.state / "pins").rglob("*"))
    assert sum(path.is_file() for path in stored) == 4 and not [path for path in stored if path.name.endswith(".db")]
    for name in (TOP, names[1]):
        world.cli("unpin", name)
    assert reasons(world) == {names[0]: "pinned", names[2]: "pinned"}
    for name in (names[0], names[2]):
        world.cli("unpin", name)
    assert not list((world.state / "pins").glob("*/*"))


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (2, 2)])
def test_a_lease_outlasts_a_change_of_depth(world, before, after):
    share(world, f"{{tool: {before}}}")
    path = world.json("new", "--ttl", "30d", env={"TMPDIR": str(world.mkdir("tool"))})["path"]
    runs(world, path)
    share(world, f"{{tool: {after}}}")
    assert pruned(world) == [] and list(reasons(world).values()) == ["leased"]
    world.cli("release", "--delete", path)
    assert not os.path.exists(path)


def test_empty_directories_go_once_idle(world):
    for name in (PROJECT, f"{TOP}/used", "pytest-of-me", "hermes-results"):
        world.mkdir(name)
    user = world.python("", env={"TMPDIR": f"{world.cache}/{TOP}/used/not-yet"})
    everything = snapshot(world.cache).keys()
    assert pruned(world) == [] and snapshot(world.cache).keys() == everything
    world.advance(73)
    assert world.json("prune", "--dry-run") and snapshot(world.cache).keys() == everything
    assert pruned(world) == [] and snapshot(world.cache).keys() == {TOP, f"{TOP}/used", "hermes-results"}
    world.end(user)
    assert pruned(world) == [] and world.names() == ["hermes-results"]


def test_an_empty_directory_that_is_pinned_at_the_last_moment_stays(world, home, monkeypatch):
    project, whole = world.mkdir(PROJECT), Survey.whole
    world.advance(100)
    monkeypatch.setattr(Survey, "whole", lambda *arguments: (whole(*arguments), pin(home, PROJECT, None))[0])
    sweep(home, Actor.PRUNE, Scope())
    assert project.exists()


@pytest.mark.parametrize("meanwhile", ["pinned", "moved away", "replaced by a symlink"])
def test_a_directory_above_an_entry_changes_at_the_last_moment(world, home, monkeypatch, meanwhile):
    runs(world, ONE)
    remove, place = Remover.remove, world.cache / PROJECT if meanwhile == "pinned" else world.top / "saved"

    def late(self, *arguments):
        pin(home, TOP, None) if meanwhile == "pinned" else (world.cache / PROJECT).rename(place)
        if meanwhile == "replaced by a symlink":
            (world.cache / PROJECT).symlink_to(place)
        return remove(self, *arguments)

    monkeypatch.setattr(Remover, "remove", late)
    assert sweep(home, Actor.PRUNE, Scope()).removed == 0 and (place / "one/tasks/a.output").exists()


def test_a_directory_that_becomes_a_checkout_at_the_last_moment_is_not_taken_apart(world, home, monkeypatch):
    runs(world, ONE)
    remove = Remover.remove
    monkeypatch.setattr(Remover, "remove", lambda *arguments: world.mkdir(f"{PROJECT}/.git") and remove(*arguments))
    assert sweep(home, Actor.PRUNE, Scope()).removed == 0 and (world.cache / ONE).exists()


def test_a_tree_that_is_moved_in_has_arrived(world):
    file = world.write(world.top / "old/notes", hours=100)
    world.age(file.parent, 100)
    changed = file.lstat().st_ctime
    until(lambda: world.now() > changed + 0.05)
    moved = file.parent.rename(world.mkdir(TOP) / "old")
    answer = world.json("explain", f"{TOP}/old/notes")
    assert (answer["reason"], answer["last_activity"]) == ("arrived", moved.lstat().st_ctime)


def test_a_directory_that_cannot_be_emptied_piece_by_piece_is_one_entry(world):
    runs(world, ONE, OTHER)
    (world.cache / PROJECT).chmod(0o500)
    assert pruned(world) == [f"{TOP}/other/three", PROJECT]


@pytest.mark.parametrize("point", [TOP, PROJECT, ONE])
def test_a_hung_mount_is_never_touched(either, point):
    runs(either, ONE, "pytest-of-me/pytest-0")
    either.freeze(either.fuse(point))
    result = either.json("prune", "--older-than", "0")
    assert result["kept"] == {"mount": 1} and reasons(either) == {point: "mount"}
    assert either.json("explain", ONE)["reason"] == "mount" and either.json("pin", ONE)["name"] == point


@pytest.mark.parametrize("checkout", [PROJECT, ONE, f"{ONE}/repo"])
def test_a_checkout_goes_whole_and_its_unsaved_work_into_the_trash(world, checkout):
    require_programs("git")
    world.sh(f"git init -q {checkout}; mkdir {checkout}/src; echo work > {checkout}/src/a")
    name, before = min(checkout, ONE), snapshot(world.cache)
    world.advance(100)
    user = world.python("", cwd=world.cache / checkout / "src")
    assert reasons(world) == {name: "in_use"}
    world.end(user)
    assert pruned(world) == [name]
    assert world.json("restore", f"{checkout}/src/a")["name"] == name and snapshot(world.cache) == before


def test_secrets_never_enter_the_trash(world):
    for name in (f"{TOP}/hermes-snap-a", f"{PROJECT}/hermes-snap-b", f"{ONE}/hermes-snap-c"):
        world.write(name)
    runs(world, ONE)
    expire(world)
    assert [path.name for path in world.trash.rglob("*") if path.is_file()] == ["a.output"]
    assert not list(world.cache.rglob("hermes-snap-*"))


@pytest.mark.parametrize(("before", "after"), [(2, 2), (0, 2), (2, 0), (1, 3), (3, 1)])
def test_restore_brings_back_a_folder_at_any_depth_and_restarts_every_clock(world, before, after):
    share(world, f"{{claude-*: {before}}}")
    runs(world, ONE, TWO, OTHER)
    files = {name: found for name, found in snapshot(world.cache).items() if found[1]}
    expire(world)
    shutil.rmtree(world.cache / TOP, ignore_errors=True)
    share(world, f"{{claude-*: {after}}}")
    assert world.json("explain", ONE)["restorable"]
    assert world.json("restore", TOP)["name"] == TOP
    assert pruned(world) == [] and files.items() <= snapshot(world.cache).items() and os.listdir(world.trash) == []


def test_a_folder_that_went_whole_comes_back_by_entry_and_overwrites_nothing(world):
    for name in ("one", "two", "three"):
        world.write(world.trash / f"{int(world.now() * 1000) // 10**5}00000.terminal.abcd/{PROJECT}/{name}/file", "old")
    new = world.write(f"{TWO}/file", "new")
    assert world.json("restore", f"{ONE}/file")["paths"] == [str(world.cache / ONE)]
    rest = world.json("restore", TOP)
    assert rest["paths"] == [f"{world.cache}/{PROJECT}/three"] and TWO in rest["warnings"][0]
    assert world.json("restore", TOP, code=1)["error"]["name"] == "exists" and new.read_text() == "new"


def test_restore_follows_no_symlink(world):
    runs(world, ONE)
    expire(world)
    (world.cache / PROJECT).rmdir()
    (world.cache / PROJECT).symlink_to(outside := world.mkdir(world.top / "outside"))
    assert "no longer a directory" in world.cli("restore", ONE, code=None).stderr and os.listdir(outside) == []


def test_the_trash_expires_without_a_trace(world):
    runs(world, ONE, OTHER)
    world.mkdir(world.trash / f"{int(world.now() * 1000)}.terminal-shared-2.abcd/{TOP}")
    client = world.serve()
    until(lambda: client.status({})["trash"]["entries"] == 2)
    world.next_sweep(hours=25)
    assert os.listdir(world.trash) == []


def test_max_size_takes_the_trash_and_then_the_oldest_run(world):
    runs(world, OTHER, content=bytes(4 * MIB))
    expire(world)
    for name, hours in ((ONE, 50), (TWO, 30)):
        world.write(f"{name}/file", bytes(4 * MIB), hours)
    world.configure(max_size="6MiB")
    world.serve()
    until(lambda: os.listdir(world.cache / PROJECT) == ["two"])
    assert os.listdir(world.trash) == []


def test_events_follow_new_directories(world):
    client, event = world.serve(), world.events()
    for name in (ONE, TWO, OTHER):
        world.write(f"{name}/file")
        assert event("entry.created")["name"] == name
    (world.cache / PROJECT).rename(world.top / "away")
    assert {event("entry.removed")["name"] for _ in range(2)} == {ONE, TWO}
    share(world, "{claude-*: 0}")
    assert event("entry.created")["name"] == TOP
    until(lambda: client.status({})["entries"] == 1)


@pytest.mark.parametrize("held", [ONE, PROJECT, f"{TOP}/empty"])
@pytest.mark.parametrize("hold", ["pin", "cwd"])
def test_the_top_is_kept_warm_and_the_entries_keep_their_age(world, hold, held):
    world.mkdir(world.home / "cache/scratch")
    world.mkdir(held)
    for name in (ONE, "pytest-of-me/pytest-0"):
        world.write(f"{name}/file")
    HOLDS[hold][0](world, world.cache / held)
    world.advance(10)
    world.serve()
    assert [name for name in snapshot(world.cache) if (world.cache / name).lstat().st_mtime > world.now() - HOUR] == [
        TOP
    ]


@pytest.mark.soak
def test_thousands_of_directories_need_few_descriptors(world):
    count, limit = 2000, ["prlimit", "--nofile=128"]
    world.sh(f"seq -f {TOP}/%g/run {count} | xargs mkdir -p")
    world.advance(100)
    assert world.json("ls", prefix=limit)["total"] == count
    client = world.serve(prefix=limit)
    assert client.status({})["last_sweep"]["removed"] == count
    assert len(client.restore(TOP)["paths"]) == count
    world.write(f"{TOP}/1000/new")
    until(lambda: client.status({})["entries"] == count + 1)
    assert len(os.listdir(f"/proc/{world.daemon.pid}/task")) < 50


def test_entries_stay_usable_after_their_folder_was_closed(world, home):
    runs(world, *(f"{TOP}/{number}/run" for number in range(100)))
    with cleaning(home, Actor.PRUNE, Scope()) as run:
        first, *rest = run.survey.entries()
        os.rename(first.opened.path, world.top / "saved")
        assert all(os.listdir(entry.opened.fd) == ["run"] for entry in rest)
        assert sum(run.remove([entry]) for entry in (first, *rest)) == 99
    assert (world.top / "saved/run").exists() and run.result.errors == []
