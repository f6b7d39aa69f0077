"""Who made each entry, and that what a conversation goes on using stays."""

import contextlib
import os
import sqlite3
import time

import pytest
from support.plugin import load_plugin
from support.world import MIB, until

from hermesd_tmp.hermes_plugin.commands import program_in


@pytest.fixture
def ask(world):
    world.serve()
    ask = load_plugin(world)
    ask("turn()")
    return ask


def origins(world, *arguments, command="ls"):
    return {row["name"]: (row["owner"], row["program"]) for row in world.json(command, *arguments)["entries"]}


def test_every_command_names_the_conversation_and_the_program(world, ask):
    with contextlib.closing(sqlite3.connect(world.home / "state.db")) as db, db:
        db.execute("CREATE TABLE sessions AS SELECT 'chat' AS id, 'Fix the build' AS title")
    world.write("stranger")
    until(lambda: time.time() > (world.cache / "stranger").stat().st_ctime + 0.05)
    made = os.path.basename(
        ask("terminal('f=$(mktemp); truncate -s 0 $f; dd of=$f bs=2M count=1 < /dev/zero 2>&-; echo $f')")["output"]
    )
    assert origins(world) == {made: ("hermes:chat", "truncate"), "stranger": (None, None)}
    for command in (["ls"], ["explain", made], ["status"]):
        assert "Fix the build" in world.cli(*command).stdout, command
    for owner in ("Fix the build", "chat", "hermes:chat"):
        assert list(origins(world, "--owner", owner)) == [made]
    world.stop()
    assert world.json("rm", "--owner", "Fix the build")["freed_bytes"] == 2 * MIB and world.names() == ["stranger"]
    assert "Fix the build" in world.cli("history").stdout and "Fix the build" in world.cli("explain", made).stdout


def test_where_commands_overlap_the_owner_is_uncertain(world):
    client, since = world.serve(), time.time()
    for owner in ("a", "b"):
        client.attribute(owner, program="make", since=since, running=True)
    world.write("whose")
    assert world.json("ls")["entries"][0]["owner_uncertain"] and "probably" in world.cli("explain", "whose").stdout
    for owner in ("a", "b"):
        world.cli("rm", "--owner", owner, code=1)
    assert world.names() == ["whose"]


@pytest.mark.parametrize(
    "use",
    [
        "terminal('{path}/bin/tool')",
        "terminal('cksum \"$TMPDIR\"/{name}/bin/tool')",
        "terminal('cd ${{TMPDIR}} && {name}/bin/tool')",
        "terminal('$TMPDIR/{name}*/bin/tool')",
        "terminal('true', code='open(os.path.join(tempfile.gettempdir(), `{name}`))')",
        "terminal('bin/tool', workdir='{path}')",
        "terminal('~/link/bin/tool')",
        "terminal('PATH={path}/bin:$PATH tool')",
        "terminal('true', path='{path}/bin/tool')",
    ],
)
def test_what_is_used_at_20_40_and_60_hours_is_there_at_75(world, ask, use):
    path = ask("terminal('d=$(mktemp -d); cp -rL /bin/true $d/tool; mkdir $d/bin; mv $d/tool $d/bin; echo $d')")[
        "output"
    ]
    ask("terminal('mktemp -d')")
    (world.top / "link").symlink_to(path)
    for _ in range(3):
        world.advance(20)
        assert ask(use.format(path=path, name=os.path.basename(path)))["exit_code"] == 0
    world.stop()
    world.advance(15)
    world.serve()
    assert (
        world.names() == [os.path.basename(path)] and "last used it 15 hours ago" in world.cli("explain", path).stdout
    )
    world.next_sweep(60)
    assert world.names() == []


def test_a_conversation_gets_a_directory_only_when_it_asks(world, ask):
    ask("[notes(name) for name in 'abc']")
    assert world.names() == []
    path = ask("hermes.tool(action='dir')")["path"]
    assert origins(world) == {os.path.basename(path): ("hermes:chat", None)}


def test_commands_take_a_sessions_name(either):
    path = either.cli("run", "--name", "build", "--", "sh", "-c", "echo $TMPDIR").stdout.strip()
    name = os.path.basename(path)
    assert origins(either, "build") == {name: ("build", "sh")} and either.json("new", "--name", "build")["path"] == path
    assert [either.json(command, "build")["name"] for command in ("explain", "pin", "unpin")] == [name] * 3
    assert either.json("release", "build")["path"] == path and either.json("rm", "build")["removed"] == 1


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("cd /x && TOKEN=s3cret timeout 5 git clone https://u:s3cret@host/r", "git clone"),
        ("git s3cret", "git"),
        ("s3cret", None),
        ("export A=s3cret; sh -c 'x s3cret'", "sh"),
        ("cat <<E\ngit clone\nE", "cat"),
    ],
)
def test_only_a_program_is_taken_from_a_command(command, program):
    assert program_in(command, "/", {"PATH": os.environ["PATH"]})[0] == program


def test_the_daemon_drops_arguments_whoever_sends_them(world):
    world.serve().attribute("a", program="curl -H s3cret", since=time.time() - 1, paths=[world.cache / "s3cret"])
    assert b"curl" in (stored := (world.state / "commands").read_bytes()) and b"s3cret" not in stored
