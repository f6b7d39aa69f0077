"""A person is told: once for each episode and state, through each channel, and with a command that helps."""

import json
import os
import shlex
import subprocess

import pytest
from support.notices import AWKWARD, Pager, desktop
from support.plugin import load_plugin
from support.world import DAY, HOUR, IS_ROOT, MIB, require, until

from hermesd_tmp.notify.episodes import State, Told

GROWING = "import sys, time\nwhile True: sys.stdout.buffer.raw.write(bytes(262144)); time.sleep(0.005)"


@pytest.fixture
def pager(world):
    return Pager(world)


def follow(world, notice):
    world.run("sh", "-c", notice["command"].replace("hermesd-tmp", shlex.join(world.program)))


def test_one_notice_its_command_and_the_all_clear(small_disk, pager):
    world = small_disk
    world.configure(notify_command=f"[{pager.path}, -v]", runaway="warn")
    world.serve()
    world.cli("run", "--name", "nightly", "--", "sh", "-c", "fallocate -l 122M $TMPDIR/dump")
    notice = pager.wait("low")
    assert (notice["owner"], notice["program"], pager.calls()[0][0]) == ("nightly", "sh", ["-v"])
    assert notice["name"] in notice["message"] and "in the session nightly" in notice["message"]
    assert len(notice["message"].split("\n")) <= 6
    follow(world, notice)
    pager.wait("ok")
    assert pager.states() == ["low", "ok"] and world.names() == []


def test_a_reminder_comes_after_an_hour(small_disk, pager):
    world = small_disk
    world.configure(notify_command=pager.path)
    world.serve()
    world.fill_to(2 * MIB)
    first = pager.wait("low")
    world.next_sweep()
    assert pager.wait("low", 2)["time"] - first["time"] >= HOUR and pager.states() == ["low", "low"]


def test_reminders_back_off_and_a_cure_that_recurs_is_told_hourly():
    told, sent = Told(), []
    for hour in range(80):
        if told.is_due({State.LOW}, hour * HOUR):
            told.tell({State.LOW}, hour * HOUR)
            sent.append(hour)
    assert sent == [0, 1, 3, 7, 15, 31, 55, 79] and told.is_due({State.LOW, State.PAUSED}, 79 * HOUR)
    told = Told()
    told.tell({State.TRIMMED}, DAY)
    assert told.end() and not told.end()
    assert [told.is_due({State.TRIMMED}, DAY + later) for later in (600, HOUR)] == [False, True]


def test_an_install_on_a_nearly_empty_disk_sends_nothing(world, pager):
    world.small_disk("tmpfs", world.home, megabytes=2048, inodes=200_000)
    world.mkdir(world.cache)
    world.configure(notify_command=pager.path)
    world.serve()
    event = world.events()
    unpack = """
for package in range(600):
    os.makedirs(directory := f"app/node_modules/p{package}")
    for file in range(50):
        with open(f"{directory}/{file}.js", "wb") as f:
            f.write(bytes(12000))
    time.sleep(0.015)
"""
    world.python(unpack, cwd=world.cache)
    assert event("space.low")["forecast"]  # the journal and subscribers do hear of it
    world.cli("doctor", "--notify")
    assert pager.states() == ["test"]


def test_an_awkward_name_stays_text_and_a_token_stays_here(small_disk, pager):
    world, chat = small_disk, Pager(small_disk, "hermes")
    shown = desktop(world)
    world.configure(notify="[desktop, 'hermes:telegram']", notify_command=pager.path)
    world.fill_to(60 * MIB)
    world.serve()
    ask = load_plugin(world, env={"TMPDIR": str(world.cache)})
    job = f"{world.program[0]} -c {shlex.quote(GROWING)} --token=hunter2 > $TMPDIR/{shlex.quote(AWKWARD)} 2>&-"
    pid = int(ask(f"terminal({f'KEY=hunter2 setsid {job} & echo $!'!r})")["output"])
    world.cleanup.callback(subprocess.run, ["sh", "-c", f"grep -q hunter2 /proc/{pid}/cmdline && kill -9 {pid}"])
    notice = pager.wait("paused")
    (arguments, text), (*_, title, body, _, hints, _) = until(chat.calls)[0], until(lambda: shown)[0]
    assert arguments == ["--profile", "default", "send", "--to", "telegram"] and hints["urgency"] == ("y", 2)
    assert notice["name"] == AWKWARD and notice["owner"] == "hermes:chat"
    note = ask("notes()")
    for said in (text, body, note, ask("hermes.slash('')")):
        assert "$(touch x)\\x0a" in said and "<b>" not in said
    assert text.count("`") == 6 and "@everyone" not in text and "MEDIA:" not in text
    follow(world, notice)
    pager.wait("ok")
    assert world.names() == [] and not list(world.top.rglob("x"))
    stored = b"".join(path.read_bytes() for path in world.state.rglob("*") if path.is_file())
    assert b"hunter2" not in stored and "hunter2" not in json.dumps([pager.calls(), chat.calls(), body, title, note])


def test_a_failed_delivery_is_logged_and_tried_again(small_disk, pager):
    world, chat = small_disk, Pager(small_disk, "hermes")
    world.configure(notify="hermes:telegram", notify_command=pager.path)
    world.write(world.home / ".env", "TELEGRAM_HOME_CHANNEL=1\n")
    world.write(pager.down)
    world.serve()
    world.fill_to(2 * MIB)
    assert "page exited with 7: unreachable" in world.logged("it is tried again")
    until(chat.calls)  # one channel does not hold up another
    assert "could not be sent to command" in world.cli("doctor").stdout
    pager.down.unlink()
    world.advance(0.1)
    pager.wait("low")
    until(lambda: not world.client.status({})["problems"])


def test_a_command_that_hangs_holds_up_nothing(small_disk):
    world = small_disk
    world.configure(notify_command=f"[sh, -c, 'echo $$ > {world.top}/pid; read _ < {world.top}/fifo']")
    world.sh(f"mkfifo {world.top}/fifo")
    client, event = world.serve(), world.events()
    world.fill_to(2 * MIB)
    until((world.top / "pid").exists)
    (world.home / "download").unlink()
    assert event("space.ok") and client.session_open()["path"]
    world.stop()
    (world.top / "fifo").write_text("\n")


def test_without_a_desktop_it_is_silent(small_disk):
    world = small_disk
    world.serve()
    assert "there is no desktop here" in world.cli("doctor", "--notify").stdout
    world.fill_to(2 * MIB)
    world.logged("under the mark")
    assert world.client.notify("desktop")["delivered"] is False and "could not be sent" not in world.log()


def test_a_bad_config_and_its_repair(world, pager):
    world.configure(notify_command=pager.path)
    world.serve()
    event = world.events()
    world.configure(notify_command=pager.path, max_age="hunter2")
    assert "max_age" in event("config.bad")["message"]
    notice = pager.wait("config")
    assert "line 3" in notice["message"] and "hunter2" not in notice["message"]
    world.configure(notify_command=pager.path, max_age="4d")
    pager.wait("ok")


@pytest.mark.parametrize("value", ["telegram", "[desktop, pigeon]", "{a: b}"])
def test_a_bad_channel_is_a_warning_and_pauses_nothing(world, value):
    world.configure(notify=value)
    world.job("old", 100)
    assert "hermesd_tmp.notify" in world.cli("prune").stderr and world.names() == []


@pytest.mark.parametrize("settings", [{}, {"max_size": "20M", "min_free": "off"}])
def test_an_early_eviction(small_disk, pager, settings):
    world = small_disk
    world.configure(notify_command=pager.path)
    world.write("hermes_old", bytes(40 * MIB), hours=30)
    world.serve()
    event = world.events()
    world.configure(notify_command=pager.path, **settings)
    world.fill_to(5 * MIB)
    assert event("entry.removed")["reason"] == ("budget" if settings else "pressure")
    assert "hermesd-tmp history" in json.dumps(pager.wait("evicted"))


def test_a_trim(small_disk, pager):
    world = small_disk
    world.configure(notify_command=pager.path, log_tail="1M")
    world.serve()
    event = world.events()
    with open(world.write("server.log"), "ab") as log:
        world.spawn(world.program[0], "-c", GROWING, stdout=log)
    assert event("log.trimmed")["name"] == pager.wait("trimmed")["name"] == "server.log"


def test_a_stuck_entry_gets_one_notice_and_a_line_in_doctor(world, pager):
    world.configure(notify_command=pager.path)
    for name, megabytes, days in (("stuck", 11, 11), ("small", 9, 11), ("young", 11, 9), ("pinned", 11, 11)):
        world.write(f"hermes_{name}/data", bytes(megabytes * MIB), hours=24 * days)
    holder = world.python("files = [open(f'{d}/data') for d in os.listdir() if d[0] == 'h']", cwd=world.cache)
    world.cli("pin", "hermes_pinned")
    world.serve()
    notice = pager.wait("stuck")
    assert notice["name"] == "hermes_stuck" and f"pid {holder.pid}" in notice["message"]
    world.stop()
    world.serve()
    world.next_sweep()
    (finding,) = [each for each in world.json("doctor")["findings"] if each["check"] == "stuck"]
    assert "hermes_stuck/data open" in finding["message"] and "explain hermes_stuck" in finding["fix"]
    world.cli("doctor", "--notify")
    assert pager.states() == ["stuck", "test"]


def test_so_does_one_that_cannot_be_removed(world):
    require(IS_ROOT, "needs root")
    world.small_disk("ext4", world.home)
    path = world.write("hermes_fixed", bytes(11 * MIB), hours=300)
    subprocess.run(["chattr", "+i", path], check=True)
    world.serve()
    until(lambda: world.client.status({})["stuck"])
    assert f"look in {path} for another owner or an immutable attribute" in world.cli("doctor").stdout


def test_a_profile_has_the_channels_of_the_root(world, pager):
    world.configure(notify="off", notify_command=pager.path)
    world.mkdir(world.home / "profiles/work")
    world.cli("doctor", "--notify", "--profile", "work")
    assert [os.path.basename(notice["home"]) for notice in pager.notices()] == ["work"]


def test_a_steady_fall_on_a_half_full_disk_is_forecast(small_disk, pager):
    world = small_disk
    world.configure(notify_command=pager.path)
    world.fill_to(60 * MIB)
    world.serve()
    with open(world.write("data.bin"), "ab") as file:
        world.spawn(world.program[0], "-c", GROWING.replace("0.005", "0.25"), stdout=file)
    assert pager.wait("filling")["name"] == "data.bin" and pager.states() == ["filling"]


def test_a_disk_that_flaps_is_not_told_every_time():
    told, sent = Told(), []
    for minute in range(1, 60):
        if told.is_due({State.LOW}, DAY + minute * 60):
            told.tell({State.LOW}, DAY + minute * 60)
            sent.append(minute)
        told.end()
    assert sent == [1, 2, 3, 33]


def test_nor_is_a_job_that_is_paused_anew_every_minute():
    told, sent = Told(), []
    for minute in range(1, 60):
        told.recur(State.PAUSED)
        if told.is_due({State.LOW, State.PAUSED}, DAY + minute * 60):
            told.tell({State.LOW, State.PAUSED}, DAY + minute * 60)
            sent.append(minute)
    assert sent == [1, 2, 3, 33]
