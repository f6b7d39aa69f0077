"""The command line, with and without a daemon."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from support.world import IS_ROOT, MIB, REPO, USER, require, until, usually

from hermesd_tmp import __version__
from hermesd_tmp.cli.commands import COMMANDS


def test_help_and_version(world):
    assert world.cli("--version").stdout == f"hermesd-tmp {__version__}\n"
    overview, manual = world.cli("--help").stdout, (REPO / "docs/commands.md").read_text()
    for name, command in COMMANDS.items():
        assert (
            f"\n  {name} " in overview and f"hermesd-tmp {name}" in world.cli(name, "-h").stdout.split("examples:")[1]
        )
        assert f"`{name}" in manual and all(flag in manual for flag, _ in command.arguments if flag.startswith("--"))


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "free space:"),
        (["sweep"], 2, "there is no command"),
        (["prune", "--dry"], 2, "unrecognized"),
        (["prune", "--older-than", "72"], 2, "has no unit"),
        (["new", "--need", "lots"], 2, "not a size"),
        (["run"], 2, "needs a command"),
        (["--profile", "nope", "ls"], 2, "no profile"),
        (["explain", "/etc"], 1, "not in the managed cache"),
        (["explain", "nothing"], 1, "no record"),
        (["pin", "nothing"], 1, "not in the cache"),
        (["watch"], 1, "no daemon"),
        (["run", "--", "no-such-command"], 127, "cannot run"),
        (["run", "--detach", "--", "/etc/passwd"], 126, "cannot run"),
    ],
)
def test_failures_have_a_status_and_a_cause(world, arguments, code, message):
    done = world.cli(*arguments, code=code)
    assert (done.stdout, message in done.stderr, world.names()) == ("", True, [])


def test_ls_and_status(either):
    either.write("hermes_sandbox_a/big", bytes(2 * MIB), hours=3)
    for number in range(50):
        either.write(f"hermes-snap-{number}.sh", hours=5)
    assert either.cli("ls", "--limit", "2").stdout.splitlines() == [
        "   SIZE  KIND         IDLE  REASON  EXPIRES      OWNER  PROGRAM  NAME",
        "2.0 MiB  sandbox   3 hours  active  in 69 hours  -      -        hermes_sandbox_a",
        "4.0 KiB  snapshot  5 hours  active  in 67 hours  -      -        hermes-snap-0.sh",
        "and 49 more",
    ]
    expected = ["2.2 MiB in 51 entries", "2.0 MiB  active      hermes_sandbox_a", "200 KiB  50 entries  hermes-snap-*"]

    def settled():  # a file that was first seen empty is growing, until it is measured again
        shown = either.cli("status").stdout
        return all(line in shown for line in expected) and "growing" not in shown and shown

    screen = until(settled)
    assert "% used" in screen and "on disk; managed" in screen
    assert screen.count("hermes-snap-") == 1


def test_paths_may_be_relative(either):
    either.write("work/sub/file")
    for cwd, path in [(either.top, "work"), (either.cache / "work", "sub"), (either.home, "cache/terminal/work/")]:
        assert either.json("explain", path, cwd=cwd)["name"] == "work"


@pytest.mark.parametrize("flags", [[], ["--rm"]])
def test_run(either, flags):
    script = 'cat > "$TMPDIR/f"; cat "$TMP/f"; echo "$TEMP"; "$@" explain "$TMPDIR"; "$@" new; exit 7'
    done = either.cli("run", *flags, "--", "sh", "-c", script, "-", *either.program, input="typed\n", code=7)
    typed, session, explained, inner = done.stdout.splitlines()
    assert typed == "typed" and "its session is held" in explained
    assert Path(session).parent == Path(inner).parent == either.cache
    assert os.path.exists(session) != bool(flags)


@pytest.mark.parametrize("flags", [[], ["--rm"]])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_run_passes_signals_both_ways(world, flags, number):
    command = [*world.program, "run", *flags, "--", "sh", "-c", "grep SigIgn /proc/$$/status; exec sleep 600"]
    running = world.spawn("env", "--default-signal", *command, stdout=subprocess.PIPE)
    assert int(running.stdout.readline().split()[1], 16) & 0x7FFFFFFF == 0
    running.send_signal(number)
    assert running.wait() == -number and len(world.names()) == (not flags)


def test_run_keeps_the_terminal_and_ctrl_c_arrives_once(world):
    master, slave = pty.openpty()
    code = (
        "import os, signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2, 15]); print('tty', os.isatty(0), flush=True)\n"
        "first = s.sigwaitinfo([2]); os.kill(os.getppid(), 0); print('got', first.si_code, flush=True)\n"
        "print('then', s.sigwaitinfo([2, 15]).si_signo)"
    )
    command = [*world.program, "run", "--rm", "--", world.program[0], "-c", code]
    running = world.spawn("setsid", "-c", *command, stdin=slave, stdout=slave, start_new_session=False)
    with open(master, "rb", 0) as terminal, open(slave):
        assert terminal.readline() == b"tty True\r\n"
        os.write(master, b"\x03")
        assert terminal.readline().endswith(b"got 128\r\n")
        running.terminate()
        assert (terminal.readline(), running.wait()) == (b"then 15\r\n", 0)


@pytest.mark.parametrize("closed", usually([">&-", "<&- >&- 2>&-"], "<&- >&- 2>&-"))
@pytest.mark.parametrize("flags", [[], ["--rm"], ["--detach"], ["--detach", "--rm"]])
def test_run_with_closed_streams(either, flags, closed):
    is_detached, shell = "--detach" in flags, ["sh", "-c", f'"$@" {closed}', "-"]
    script = "echo out; exit 3" if is_detached else "test -e /proc/$$/fd/1 || exit 3"
    either.cli("run", *flags, "--", "sh", "-c", script, prefix=shell, code=0 if is_detached else 3)
    if is_detached:
        assert until(lambda: [text for path in either.cache.glob("*.exit") if (text := path.read_text())]) == ["3\n"]
        assert [path.read_text() for path in either.cache.glob("*.log")] == ["out\n"]
    assert len(list(either.cache.glob("s-*"))) == ("--rm" not in flags)
    for command in (["new"], ["ls", "--json"], ["prune"]):
        either.cli(*command, prefix=shell)


@pytest.mark.parametrize("command", [["status"], ["status", "--json"], ["--help"], ["explain", "--json", "nothing"]])
@pytest.mark.parametrize("redirection", [">/dev/full", "1</dev/null"])
def test_output_that_cannot_be_written(world, command, redirection):
    assert (
        "cannot write the output" in world.cli(*command, prefix=["sh", "-c", f'"$@" {redirection}', "-"], code=1).stderr
    )


@pytest.mark.parametrize("own_proc", [[], ["--mount-proc"]])
def test_a_holder_in_a_child_pid_namespace(world, own_proc):
    require(IS_ROOT, "namespaces need root")
    client = world.serve()
    enter = ["unshare", "--pid", "--fork", "--kill-child", *own_proc, "setpriv", f"--reuid={USER}", f"--regid={USER}"]
    script = 'sleep 600 & "$@" new --pid $!; "$@" new --pid $$; exec "$@" run -- sh -c "echo \\$TMPDIR; exec sleep 601"'
    inside = world.spawn(
        *enter, "--clear-groups", "sh", "-c", script, "-", *world.program, user=0, stdout=subprocess.PIPE
    )
    paths = [inside.stdout.readline().decode().strip() for _ in range(3)]
    until(
        lambda: (
            [client.explain(path)["evidence"]["command"] for path in paths] == ["sleep 600", "sleep 601", "sleep 601"]
        )
    )
    world.end(inside)
    until(lambda: {client.explain(path)["reason"] for path in paths} == {"active"})


def test_run_rm_spares_a_child_that_is_still_at_work(world):
    done = world.cli("run", "--rm", "--", "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!")
    world.cleanup.callback(os.kill, int(done.stdout), signal.SIGKILL)
    assert "was not deleted" in done.stderr and len(world.names()) == 1


def test_run_detach_writes_a_real_triplet(either):
    job = either.json("run", "--detach", "--rm", "--", "sh", "-c", "echo out; echo err >&2; exec sleep 600")
    log, pid, code = (Path(job[key]) for key in ("log", "pid", "exit"))
    try:
        until(lambda: log.read_text() == "out\nerr\n")
        assert either.json("prune", "--older-than", "0")["kept"] == {"running": 1, "leased": 1}
    finally:
        os.kill(int(pid.read_text()), signal.SIGTERM)
    until(lambda: code.exists() and code.read_text() == "143\n")
    assert not os.path.exists(job["session"])


def test_a_long_prune_shows_progress_on_a_terminal(either):
    master, slave = pty.openpty()
    either.sh("seq -f hermes_%g 30000 | xargs touch -d '9 days ago'")
    pruning = either.spawn(*either.program, "prune", stdout=subprocess.PIPE, stderr=slave)
    with open(master, "rb", 0) as terminal, open(slave):
        assert b" of 30,000, " in terminal.read(4096)
        assert b"Removed 30,000 entries" in pruning.communicate()[0]


def test_the_client_path_imports_nothing_heavy(world):
    world.serve()
    command = [world.program[0], "-X", "importtime", "-m", "hermesd_tmp", "new"]
    lines = world.run(*command, env={"PYTHONPATH": os.path.dirname(world.program[1])}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "hermesd_tmp.client" in imported
    assert not imported & {"asyncio", "structlog", "watchdog", "yaml", "dotenv", "sqlite3", "typing", "dataclasses"}


def test_doctor_fails_only_for_what_is_broken(world):
    def findings(code):
        return {(each["level"], each["check"]): each for each in world.json("doctor", code=code)["findings"]}

    assert "nothing is pruned" in findings(0)["warn", "daemon"]["message"]
    world.serve()
    assert {level for level, _ in findings(0)} == {"ok", "note"} and world.names() == []
    world.mkdir(world.top / "t")
    world.configure(temp_dir="~/t")
    assert findings(0)["warn", "hermes"]["fix"] == f"write {world.top}/t instead"
    world.configure(temp_dir="/dev/shm/no-such-directory")
    assert "mkdir" in findings(1)["fail", "location"]["fix"]
    world.configure(max_age=5)
    assert "line 2" in findings(1)["fail", "config"]["message"]


def test_install_without_systemd_says_what_to_run(world):
    said = world.cli("install", code=1).stdout
    assert f"HERMES_HOME={world.home} " in said and " serve" in said
    assert "ok    plugin" in world.cli("install", "--hermes").stdout
    assert not (world.top / ".config").exists() and (world.home / "plugins/hermesd-tmp/plugin.yaml").exists()
    world.cli("uninstall")
    assert os.listdir(world.home / "plugins") == []


def test_a_command_that_the_running_daemon_lacks_says_to_finish_the_upgrade(world):
    world.serve(env={"TEST_PRELUDE": "from hermesd_tmp.service.methods import METHODS; del METHODS['trend']"})
    error = world.cli("trend", code=1).stderr
    assert "the daemon is of an older version" in error and "hermesd-tmp install" in error
