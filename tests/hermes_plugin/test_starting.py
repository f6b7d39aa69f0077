"""Without systemd, the plugin starts the daemon; and `uninstall` ends that."""

import os
import signal
from pathlib import Path

import pytest
from support.container import as_a_command, daemon_of, kill
from support.plugin import load_plugin
from support.world import MIB, require_programs, until

from hermesd_tmp.linux import process

# How often the plugin has looked whether a daemon answers, and what it has slept in between.
COUNTED = """
starter, naps = hermes_plugin.starter, []
starter.time = types.SimpleNamespace(monotonic=time.monotonic, sleep=lambda s: (naps.append(s), time.sleep(0.01)))
"""


@pytest.fixture
def installed(world):
    command = as_a_command(world)
    assert "the plugin starts the daemon" in world.run(command, "install", "--hermes").stdout

    def load(before=COUNTED, **options):
        ask = load_plugin(world, installed=True, before=before, **options)
        ask("'it has registered'")
        return ask

    return load


def looks_again(ask):
    before = ask("len(naps)")
    until(lambda: ask("len(naps)") > before + 3)


def test_it_starts_one_for_all_that_is_no_job_and_again_after_a_kill(world, installed):
    assert daemon_of(world) is None
    ask = installed(env={"TMP_HERMESD_JOB": str(world.home), "TMPDIR": str(world.cache), "NOTIFY_SOCKET": "/none"})
    pid, other = until(lambda: daemon_of(world)), installed()
    environ = Path(f"/proc/{pid}/environ").read_text()
    assert not [name for name in ("TMP_HERMESD_JOB=", "TMPDIR=", "NOTIFY_SOCKET=") if name in environ]
    found = process.find(pid)
    assert ask.process.pid not in (found.parent, found.session) and daemon_of(world) == pid
    assert other("turn()[0]") == str(world.cache)
    said = world.cli("doctor", code=None).stdout
    assert "the plugin starts and restarts the daemon" in said and "loaded by Hermes" in said
    world.end(other.process)
    kill(world)
    again = until(lambda: daemon_of(world))
    world.end(ask.process)
    assert again != pid and daemon_of(world) == again
    assert "serves" in (world.home / "logs/hermesd-tmp.log").read_text()


def test_one_that_was_stopped_stays_so_until_install(world, installed):
    ask = installed()
    kill(world, signal.SIGTERM)
    looks_again(ask), looks_again(installed())
    assert daemon_of(world) is None and "told to stop" in world.cli("doctor", code=None).stdout
    world.run(world.top / "bin/hermesd-tmp", "install")
    until(lambda: daemon_of(world))


def test_a_stop_of_the_whole_service_is_not_the_user_s(world, installed):
    world.end(installed(env={"INVOCATION_ID": "first"}).process)
    kill(world, signal.SIGTERM)
    installed(env={"INVOCATION_ID": "second"})
    until(lambda: daemon_of(world))


def test_one_that_fails_is_tried_less_and_less_often_and_its_log_is_bounded(world, installed):
    failing = world.write(world.top / "failing", "#!/bin/sh\nhead -c 700K /dev/zero\n")
    failing.chmod(0o755)
    world.write(world.home / "plugins/hermesd-tmp/installation.json", f'{{"command": ["{failing}"], "starts": true}}')
    ask = installed(COUNTED + "starter._STARTS_WITHIN = 0")
    until(lambda: ask("len(naps)") > 12)
    assert ask("naps[:11]") == [2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]
    assert (world.home / "logs/hermesd-tmp.log").stat().st_size < 5 * MIB


def test_the_daemon_keeps_its_own_log_short(world, installed):
    log = world.write(world.home / "logs/hermesd-tmp.log", b"x" * (MIB - 10))
    installed()
    until(lambda: log.with_name("hermesd-tmp.log.1").exists() and log.exists() and "Swept" in log.read_text())
    assert log.stat().st_size < 10_000


def test_it_starts_on_a_disk_with_no_byte_free(world):
    world.small_disk("tmpfs", world.home)
    world.run(as_a_command(world), "install", "--hermes")
    world.fill_to(0)
    load_plugin(world, installed=True)
    until(lambda: daemon_of(world))


def test_it_gives_way_to_a_daemon_that_somebody_else_starts(world, installed):
    world.end(installed().process)
    until(lambda: daemon_of(world))
    world.serve(wait=False)
    until(lambda: daemon_of(world) == world.daemon.pid)
    assert not (world.state / "stopped").exists()


def test_none_is_started_where_systemd_has_it(world):
    world.write(world.top / ".config/systemd/user/hermesd-tmp.service")
    assert "login session" in world.run(as_a_command(world), "install", "--hermes", code=1).stdout
    assert load_plugin(world, installed=True)("threading.active_count()") == 1 and daemon_of(world) is None


def test_uninstall_stops_it_for_good(world, installed):
    ask = installed()
    until(lambda: daemon_of(world))
    assert "stopped" in world.cli("uninstall").stdout
    until(lambda: not ask("sys.modules['hermesd_tmp_plugin_state'].starter._thread.is_alive()"))
    assert daemon_of(world) is None


def test_install_watch_acts_on_nothing_and_history_says_what_it_would_have_done(world):
    profile = world.mkdir(world.home / "profiles/work")
    old = [world.write(home / "cache/terminal/old", hours=100) for home in (world.home, profile)]
    world.run(as_a_command(world), "install", "--hermes", "--watch")
    world.advance(7 * 24)
    load_plugin(world, installed=True)
    until(lambda: world.cli("history").stdout.count("it would have been removed") == 2)
    assert all(each.exists() for each in old)


def test_purge_takes_what_is_ours_and_says_what_it_left(world):
    require_programs("git")
    work = world.mkdir(world.home / "profiles/work")
    world.configure(home=work, cache_dir=world.top / "other")
    world.write("expired"), world.write("clone/work"), world.sh("git init -q clone")
    world.advance(100)
    client = world.serve()
    client.pin(world.write("mine"))
    world.cli("new", "--profile", "work")
    ask = load_plugin(world)
    link = Path(ask("turn()[1]"))
    assert "still runs" in world.cli("uninstall", "--purge", code=1).stdout and (world.state / "pins").exists()
    world.stop(), world.end(ask.process)
    said = world.cli("uninstall", "--purge").stdout
    assert world.names() == ["mine"] and f"1 entry in {world.cache}" in said and "unsaved work" in said
    files = [path for top in (world.state, work / "cache/hermesd-tmp") for path in top.rglob("*") if path.is_file()]
    assert files and all("/clone/" in str(path) for path in files) and not os.path.lexists(link)
    assert len(list((world.top / "other").rglob("s-*"))) == 1
    world.cli("restore", "clone")
    assert (world.cache / "clone/work").exists()


def test_purge_is_for_no_single_profile_and_keeps_what_retain_has_taken(world):
    world.configure(retain='{"~/data/*.csv": 1d}')
    mine = world.write(world.top / "data/a.csv")
    world.advance(48)
    world.cli("prune")
    assert "all profiles" in world.cli("uninstall", "--purge", "--profile", "default", code=2).stderr
    assert "a.csv" in world.cli("uninstall", "--purge").stdout
    world.cli("restore", mine)
    assert mine.exists()


def test_purge_of_an_empty_cache_leaves_nothing(world):
    world.configure(cache_dir=world.top / "other")
    world.serve(), world.stop()
    world.cli("uninstall", "--purge")
    assert not [path for path in (world.home / "cache").rglob("*") if path.is_file()]
    assert not world.state.exists() and os.listdir(world.top / "other") == []
