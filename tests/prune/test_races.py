"""Things that happen between the survey and the removal, or in the middle of it."""

import os
import shutil

import pytest
from support.world import snapshot, until

from hermesd_tmp.linux import process, removal
from hermesd_tmp.protocol import plain
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.remove import Remover
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.sweep import sweep
from hermesd_tmp.service.pinning import pin
from hermesd_tmp.service.sessions import open_session


@pytest.fixture(params=["prune", "timer"])
def sweep_with(request, home, monkeypatch):
    """Sweep, doing something just after an entry has been judged to go."""

    def run(meanwhile):
        remove = Remover.remove

        def late(self, *arguments):
            meanwhile(self)
            return remove(self, *arguments)

        monkeypatch.setattr(Remover, "remove", late)
        return plain(sweep(home, Actor(request.param), Scope()))

    return run


@pytest.mark.parametrize("path", ["hermes_bg_a.log", "hermes_bg_a.exit", "hermes_d/a/b/file", "hermes_d/a/b/new"])
def test_a_writer_that_resumes_loses_nothing(world, sweep_with, path):
    if path.startswith("hermes_bg"):
        world.job("a", 100, exit=None)
    else:
        world.write("hermes_d/a/b/file", hours=100)
    expected = {}

    def write(_):
        with open(world.cache / path, "a") as file:
            file.write("more\n")
        expected.update(snapshot(world.cache))

    result = sweep_with(write)
    assert (result["removed"], result["kept"], snapshot(world.cache)) == (0, {"active": 1}, expected)


def test_a_process_that_moves_in_is_seen_within_a_second(world, sweep_with):
    directory = world.write("hermes_d/file", hours=100).parent

    def move_in(_):
        world.spawn("sleep", "600", cwd=directory)
        entered = world.now()
        until(lambda: world.now() > entered + 1)

    assert sweep_with(move_in)["kept"] == {"in_use": 1}


def test_a_late_pin_holds(world, home, sweep_with):
    name = world.job("a", 100)
    assert sweep_with(lambda _: pin(home, name, None))["kept"] == {"pinned": 1}


def test_a_late_lease_holds(world, home, sweep_with):
    open_session(home, str(world.cache), "build", None, None)
    world.advance(100)
    assert sweep_with(lambda _: open_session(home, str(world.cache), "build", None, 60))["kept"] == {"leased": 1}


def test_no_pin_is_acknowledged_between_the_last_check_and_the_act(world, home, monkeypatch):
    world.write("hermes_a", hours=100)
    take, answers = Remover._take, []

    def pin_first(self, entry, to_trash):
        answers.append(world.json("pin", "hermes_a", code=None))
        return take(self, entry, to_trash)

    monkeypatch.setattr(Remover, "_take", pin_first)
    assert sweep(home, Actor.PRUNE, Scope()).removed == 1 and answers[0]["error"]["name"] == "busy"


def test_a_directory_that_goes_back_never_replaces_a_new_one(world, home, monkeypatch):
    world.write("hermes_d/file", "old", hours=100)
    finish = Remover._finish

    def write_and_make_anew(self, *arguments):
        with open(next(world.doomed.iterdir()) / "file", "a") as file:
            file.write(" and more")
        world.mkdir("hermes_d")
        return finish(self, *arguments)

    monkeypatch.setattr(Remover, "_finish", write_and_make_anew)
    assert sweep(home, Actor.PRUNE, Scope()).kept == {"active": 1}
    assert os.listdir(world.cache / "hermes_d") == []
    assert [path.read_text() for path in world.cache.glob("hermes_d.kept-*/file")] == ["old and more"]
    (told,) = [each for each in world.emitted if str(each.topic) == "entry.set.aside"]
    assert told.fields["name"] == "hermes_d" and str(next(world.cache.glob("hermes_d.kept-*"))) in told.message


def test_a_location_that_is_named_in_mid_sweep_is_the_users(world, sweep_with):
    for name in "ab":
        world.write(f"hermes_{name}/file", hours=100)

    def name_both(_):
        world.write(world.home / "profiles/work/.env", f"TMP={world.cache}/hermes_a\nTEMP={world.cache}/hermes_b\n")
        changed = world.now()
        until(lambda: world.now() > changed + 0.06)

    assert sweep_with(name_both)["kept"] == {"user_owned": 1}


def test_what_hermes_prunes_first_is_no_error_and_not_ours(world, sweep_with):
    world.job("a", 100)
    world.write("hermes_d/file", hours=100)

    def prune_all(_):
        for path in world.cache.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    result = sweep_with(prune_all)
    assert (result["removed"], result["errors"], result["kept"]) == (0, [], {})


def test_a_longer_max_age_stops_the_sweep(world, sweep_with):
    world.write("hermes_a/file", hours=100)
    world.write("hermes_b/file", hours=100)

    def lengthen(_):
        world.configure(max_age="30d")
        changed = world.now()
        until(lambda: world.now() > changed + 0.06)

    result = sweep_with(lengthen)
    assert (result["removed"], result["complete"]) == (1, False)


@pytest.mark.parametrize("swap", ["symlink", "move"])
@pytest.mark.parametrize("step", range(1, 5))
def test_a_directory_swapped_in_mid_removal_leads_nowhere_outside(world, step, swap):
    for branch in "ab":
        world.write(f"t/{branch}/c/d/file")
        world.write(world.top / f"outside/{branch}/c/d/precious")
    before, pulses = snapshot(world.top / "outside"), []

    def heartbeat():
        pulses.append(None)
        for branch in "ab" if len(pulses) == step else "":
            # Moved beside the precious ones, where a walk that climbed blindly would go on.
            away = world.top / "outside/moved" if swap == "move" else world.cache / "away"
            (world.cache / "t" / branch).rename(f"{away}-{branch}")
            (world.cache / "t" / branch).symlink_to(world.top / "outside" / branch)

    fd = os.open(world.cache, os.O_RDONLY)
    removal.remove(fd, "t", heartbeat)
    os.close(fd)
    assert len(pulses) >= step and before.items() <= snapshot(world.top / "outside").items()


def test_removal_itself_stops_at_a_bind_mount(world):
    precious = world.write(world.top / "data/precious")
    world.mount("--bind", precious.parent, "t/mounted")
    world.write("t/other")
    fd = os.open(world.cache, os.O_RDONLY)
    failures = removal.remove(fd, "t", lambda: None)
    os.close(fd)
    assert "busy" in failures[0] and precious.exists() and os.listdir(world.cache / "t") == ["mounted"]


def test_a_job_still_counts_as_running_after_the_clock_steps_forward(world, home, monkeypatch):
    from hermesd_tmp.cache.homes import Homes

    world.job("a", 100, pid=os.getpid(), exit=None)
    assert sweep(home, Actor.PRUNE, Scope()).kept == {"running": 1}
    stepped = process.boot_time() + 7 * 86400
    monkeypatch.setattr(process, "boot_time", lambda: stepped)
    world.advance(7 * 24)
    restarted = Homes(home.path, home.runtime).find()
    assert sweep(restarted, Actor.PRUNE, Scope()).kept == {"running": 1}
    restarted.close()
