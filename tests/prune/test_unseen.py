"""Where a use, or a record of one, cannot be read, nothing is lost."""

import json
import threading

import pytest
from support.world import IS_ROOT, MIB, USER, require, until

from hermesd_tmp.prune import origins
from hermesd_tmp.state.jobs import Stored
from hermesd_tmp.state.origins import Command

NOT_DUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
WITH_A_CAPABILITY = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
WITH_A_CAPABILITY += ["--inh-caps=+wake_alarm", "--ambient-caps=+wake_alarm"]


def hide_in(world, directory, how="non-dumpable"):
    if how == "non-dumpable":
        return world.python(NOT_DUMPABLE, cwd=directory)
    require(IS_ROOT, "needs root")
    ids = WITH_A_CAPABILITY if how == "a capability" else ["setpriv", f"--reuid={USER}", "--regid=7", "--clear-groups"]
    process = world.spawn(*ids, "sleep", "600", cwd=directory, user=0)
    until(lambda: world.run("ps", "-o", "comm=", process.pid).stdout == "sleep\n")
    return process


@pytest.mark.parametrize("command", [["prune"], ["rm", "*"]], ids=["prune", "rm"])
@pytest.mark.parametrize("how", ["non-dumpable", "a capability", "another group"])
def test_a_directory_goes_by_way_of_the_trash_and_a_file_as_ever(world, how, command):
    world.write("work/notes", "mine")
    world.write("file")
    hidden = hide_in(world, world.cache / "work", how)
    world.advance(100)
    said = " ".join(world.cli(*command).stdout.split())
    assert f"work went to the trash for 24 hours, as process {hidden.pid} " in said and "restore work" in said
    assert world.names() == [] and not world.json("explain", "file")["restorable"]
    world.cli("restore", "work")
    assert (world.cache / "work/notes").read_text() == "mine"
    world.end(hidden)
    assert world.json("rm", "work")["entries"][0]["action"] == "deleted"


def test_an_ssh_login_is_no_cause(world):
    world.write("work/notes")
    world.python(f"{NOT_DUMPABLE}; ctypes.CDLL(None).prctl(15, b'sshd', 0, 0, 0)")
    assert world.json("rm", "work")["entries"][0]["action"] == "deleted"


def test_a_full_disk_takes_the_files_and_leaves_the_directory(small_disk):
    world = small_disk
    world.write("hermes_work/data", bytes(20 * MIB), hours=50)
    world.write("hermes_file", bytes(20 * MIB), hours=40)
    hide_in(world, world.cache / "hermes_work")
    world.serve()
    event = world.events()
    world.fill_to(5 * MIB)
    assert "Gone for good: hermes_file." in event("space.low", forecast=False)["message"]
    assert world.names() == ["hermes_work"]


@pytest.mark.parametrize("command", [["prune", "--older-than", "0"], ["rm", "work"]], ids=["prune", "rm"])
def test_a_full_disk_takes_it_from_the_trash_only_if_it_was_named(small_disk, command):
    world = small_disk
    world.write("work/data", bytes(20 * MIB))
    hide_in(world, world.cache / "work")
    assert ("takes it from the trash sooner" in world.json(*command)["entries"][0]["spared"]) == ("rm" in command)
    client, event = world.serve(), world.events()
    world.fill_to(5 * MIB)
    event("space.low", forecast=False)
    assert client.explain("work")["restorable"] == ("prune" in command)


def test_an_emptied_list_of_leases_is_damage(world):
    world.cli("new", "--ttl", "5d")
    (world.state / "leases").write_text("")
    assert world.json("prune", "--older-than", "0")["removed"] == 0


def test_doctor_says_what_the_daemon_sees(world):
    def finding(**options):
        return next(each for each in world.json("doctor", code=None, **options)["findings"] if each["check"] == "/proc")

    hidden, able = hide_in(world, world.top, "a capability"), {"prefix": WITH_A_CAPABILITY, "user": 0}
    world.serve()
    assert (
        "the daemon cannot see" in finding(**able)["message"] and f"{hidden.pid} (sleep)" in finding(**able)["message"]
    )
    world.stop()
    world.serve(**able)
    assert finding()["level"] == "ok"


@pytest.mark.parametrize("record", ["jobs.json", "uses", "pins"])
def test_with_a_record_that_cannot_be_read_everything_stays(world, record):
    world.write("hermes_a", hours=100)
    world.cli("pin", world.write("hermes_b"))
    path = world.state / record
    if not path.exists():
        world.write(path, "")
    path.chmod(0)
    assert world.json("prune")["removed"] == 0 and world.json("explain", "hermes_a")["reason"] == "unsure"
    path.chmod(0o700)
    assert world.json("prune")["removed"] == 1


def test_a_pause_that_cannot_be_written_down_is_known_all_the_same(world, home):
    world.mkdir(world.state / "jobs.json/in the way")
    with pytest.raises(OSError):
        home.store.jobs.write(stored := Stored(["a Hermes"]))
    assert home.store.jobs.read() == stored


def test_a_use_is_not_forgotten_while_its_entry_cannot_be_read(world):
    world.write("hermes_a", hours=100)
    world.write(world.state / "uses", json.dumps(["hermes_a", world.now()]))
    world.cache.chmod(0o600)
    world.cli("prune", code=None)
    world.cache.chmod(0o700)
    assert world.json("prune")["kept"] == {"active": 1}


def test_no_command_is_lost_while_the_log_is_rewritten(world, home, monkeypatch):
    def report(owner):
        with home.store.entry_lock():
            home.store.commands.add(Command(owner, None, "sh", world.now(), world.now()))

    late, write = threading.Thread(target=report, args=["late"]), home.store.state.write

    def report_meanwhile(path, *arguments, **options):
        if path.endswith("/commands"):
            late.start()
            late.join(0.3)
        write(path, *arguments, **options)

    report("early")
    monkeypatch.setattr(origins, "_TIDY_EVERY", 0)
    monkeypatch.setattr(home.store.state, "write", report_meanwhile)
    origins.tidy(home)
    late.join()
    assert [each.owner for each in home.store.commands.read().all] == ["early", "late"]
