"""Starting, stopping, and what systemd and the journal are told."""

import os
import signal
import sys

import pytest
from support.world import REPO, request, until, wait_for

from hermesd_tmp.daemon.journal import Log
from hermesd_tmp.events import LOGGED, WARNING, Event, Topic

# The worker stops making progress while the file `hang` exists.
HANG = """
import hermesd_tmp.prune.scan as survey
look = survey.Survey.batches
def hanging(*arguments):
    while os.path.exists("hang"):
        print(end="", file=open("hanging", "w"))
        time.sleep(0.01)
    return look(*arguments)
survey.Survey.batches = hanging
"""
HOLD_CLEANUP_LOCK = (
    "from hermesd_tmp.linux import locks; assert locks.take(os.open('.hermes', 0), locks.Lock.CLEANUP, 9)"
)


def test_the_product_runs_on_the_python_of_the_tests(world):
    assert world.cli("--version", env={"TEST_PRELUDE": "print(sys.version)"}).stdout.startswith(f"{sys.version}\n")


def test_systemd_hears_of_each_stage(world, datagrams):
    world.home = world.top / "家"  # not latin-1, which sdnotify would choke on
    world.write(world.home / "config.yaml", "[")
    world.serve(wait=False, env={"NOTIFY_SOCKET": datagrams.getsockname(), "HERMES_HOME": str(world.home)})
    assert "removal paused" in wait_for(datagrams, "STATUS=")
    wait_for(datagrams, "READY=1")
    world.daemon.send_signal(signal.SIGHUP)
    assert "MONOTONIC_USEC=" in wait_for(datagrams, "RELOADING=1")
    wait_for(datagrams, "READY=1")
    world.stop()
    wait_for(datagrams, "STOPPING=1")


def test_a_hung_worker_starves_the_watchdog_but_not_the_clients(world, datagrams):
    env = {"NOTIFY_SOCKET": datagrams.getsockname(), "WATCHDOG_USEC": "400000", "TEST_PRELUDE": HANG}
    world.write("hang-on-me")
    client = world.serve(env=env)
    wait_for(datagrams, "WATCHDOG=1")
    hang = world.write(world.top / "hang")
    world.advance(100)
    until((world.top / "hanging").exists)
    datagrams.settimeout(1)
    with pytest.raises(TimeoutError):
        for _ in range(200):
            datagrams.recv(4096)
    assert client.status({})["entries"] == 1 and client.session_open(env={})
    hang.unlink()
    datagrams.settimeout(30)
    wait_for(datagrams, "WATCHDOG=1")


def test_it_is_ready_while_another_process_has_the_cache(world):
    world.job("old", 100)
    sweeper = world.python(HOLD_CLEANUP_LOCK, env={"PYTHONPATH": os.path.dirname(world.program[1])})
    assert world.serve(wait=False).status({})["entries"] == 1
    world.end(sweeper)
    until(lambda: not world.names())


def test_questions_from_clients_that_have_left_are_not_worked_on(world):
    world.write(hang := world.top / "hang")
    counting = "import hermesd_tmp.report.entries as q; q.history = lambda *_: os.write(2, b'asked\\n') and []"
    client = world.serve(wait=False, env={"TEST_PRELUDE": HANG + counting})
    until((world.top / "hanging").exists)
    wire = world.wire()
    wire.send(request("history"))
    client.ping()
    wire.close()
    hang.unlink()
    client.history()
    assert world.log().count("asked") == 1


def test_sigterm_ends_it_even_with_the_worker_stuck(world):
    world.write(world.top / "hang")
    world.job("old", 100)
    world.serve(wait=False, env={"TEST_PRELUDE": HANG})
    until((world.top / "hanging").exists)
    world.stop()
    assert len(world.names()) == 3


def test_sigterm_does_not_wait_for_the_end_of_a_sweep(world):
    world.sh("seq -f hermes_%g 40000 | xargs touch -d '9 days ago'")
    world.serve(wait=False)
    world.logged("Removed")
    world.stop()
    left = len(world.names())
    assert 0 < left < 40000 and world.serve().status({})["last_sweep"]["removed"] == left


def test_the_journal_gets_fields_and_no_forged_ones(datagrams):
    log = Log(datagrams.getsockname())
    log.write(Event(Topic.ENTRY_REMOVED, "Removed a\nPRIORITY=0", {"name": "x" * 600_000, "bytes": 5, "absent": None}))
    fields = dict(line.split("=", 1) for line in datagrams.recv(1 << 20).decode().splitlines())
    log.close(30)
    assert (fields["PRIORITY"], fields["BYTES"], fields["MESSAGE"]) == ("6", "5", r"Removed a\x0aPRIORITY=0")
    assert fields["MESSAGE_ID"] == LOGGED["entry.removed"].message_id and "ABSENT" not in fields


def test_without_its_journal_the_log_goes_to_standard_error(tmp_path):
    reader, writer = os.pipe()
    log = Log(str(tmp_path / "gone"), writer)
    log.write(Event(Topic.SPACE_LOW, "Nearly full"))
    assert os.read(reader, 100) == b"<4>Nearly full\n"
    log.close(30)
    os.close(reader)
    os.close(writer)


def test_a_slow_journal_costs_messages_and_says_so(datagrams):
    log = Log(datagrams.getsockname())
    for _ in range(20_000):
        log.write(Event(Topic.ENTRY_REMOVED, "Removed"))
    while b"EVENT=log.dropped" not in (message := datagrams.recv(65536)):
        pass
    log.close(30)
    assert b"log messages were dropped" in message


def test_every_event_has_an_id_and_every_warning_an_explanation():
    assert len({kind.message_id for kind in LOGGED.values()}) == len(LOGGED)
    manual = (REPO / "docs/operating.md").read_text()
    for name, kind in LOGGED.items():
        assert (kind.advice or kind.priority > WARNING) and f"`{name}`" in manual and kind.message_id in manual
