"""`hermesd-tmp mcp`, through the official client: the newest, and the 1.26 that Hermes pins."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import world as worlds
from support.world import HERMES_BIN, MIB, REPO, request, require, until, usually

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture
def world(monkeypatch, program):
    """As the user who runs the tests, since that is who can read the venvs with the SDK."""
    monkeypatch.setattr(worlds, "IS_ROOT", False)
    world = worlds.World([sys.executable, program[1]])
    yield world
    log = world.log()
    world.close()
    assert "Traceback" not in log, log


def converse(world, *argv, **options):
    """A process, and a function that sends it a line of JSON and returns the next one."""
    with open(world.top / "log", "ab") as log:
        process = world.spawn(*argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, bufsize=0, **options)

    def ask(*messages):
        process.stdin.writelines(json.dumps(each).encode() + b"\n" for each in messages)
        return json.loads(process.stdout.readline())

    return process, ask


class Agent:
    def __init__(self, world, python=sys.executable):
        self.process, self.ask = converse(world, python, REPO / "tests/support/mcp_client.py", *world.program, "mcp")
        world.cleanup.callback(self.leave)
        self.greeting = self.ask()

    def text(self, tool, arguments, is_error):
        result = self.ask([tool, arguments])
        assert result["isError"] == is_error, result
        return result["content"][0]["text"]

    def use(self, tool, **arguments):
        return json.loads(self.text(tool, arguments, False))

    def fails(self, tool, **arguments):
        return self.text(tool, arguments, True)

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0


def bare_server(world, **options):
    process, ask = converse(world, *world.program, "mcp", **options)
    assert ask(request("initialize", **HELLO))["result"]["serverInfo"]["name"] == "hermesd-tmp"
    ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    opened = ask(ready, request("tools/call", 2, name="temp_dir"))
    return process, json.loads(opened["result"]["content"][0]["text"])["path"]


@pytest.mark.parametrize("sdk", usually(["1.26", "newest"], "newest"))
def test_every_tool(either, sdk):
    require(sdk == "newest" or (HERMES_BIN / "mcp").exists(), "needs Hermes's MCP client: run make hermes")
    world = either
    agent = Agent(world, sys.executable if sdk == "newest" else HERMES_BIN / "python")
    assert agent.greeting["sdk"].startswith("1.26.") == (agent.greeting["revision"] < "2026-07-28") == (sdk == "1.26")
    hints = {tool["name"]: tool["annotations"] for tool in agent.greeting["tools"]}
    assert list(hints) == ["temp_dir", "pin", "explain", "restore", "space", "offers"] and world.names() == []
    assert not any(each["destructiveHint"] for each in hints.values())

    assert "Only the user" in agent.use("offers")["note"]
    directory = Path(agent.use("temp_dir")["path"])
    assert directory.parent == world.cache and directory.stat().st_mode & 0o777 == 0o700
    assert agent.use("temp_dir") == {"path": str(directory)}
    assert agent.use("explain", path=str(directory))["reason"] == "leased"

    results = world.write("results/a", bytes(MIB))
    assert agent.use("pin", path=str(results), duration="7d")["until"] > world.now()
    assert world.json("explain", "results")["reason"] == "pinned"
    space = until(lambda: (found := agent.use("space"))["cache_bytes"] >= MIB and found)
    assert space["path"] == str(world.cache) and space["free_bytes"] > 0

    old = world.write("hermes_old", "kept\n")
    if not world.daemon:
        world.serve()
        world.next_sweep(hours=100)
        world.stop()
    else:
        world.next_sweep(hours=100)
    gone = agent.use("explain", path=str(old))
    assert not old.exists() and gone["restorable"] and gone["message"].endswith("the tool restore")
    assert agent.use("restore", path=str(old))["paths"] == [str(old)] and old.read_text() == "kept\n"


def test_the_lease_lasts_as_long_as_the_server_whatever_the_daemon_does(world):
    world.serve()
    agent = Agent(world)
    directory = agent.use("temp_dir")["path"]
    world.stop()
    assert agent.use("temp_dir")["path"] == directory
    world.serve()
    assert agent.use("explain", path=directory)["reason"] == "leased"
    world.end(world.daemon)
    world.serve()
    assert world.next_sweep(hours=1000)["kept"] == {"leased": 1}
    os.rmdir(directory)
    assert agent.use("temp_dir")["path"] == directory and os.path.isdir(directory)
    world.stop()
    world.advance(1000)
    agent.leave()
    assert world.json("prune")["kept"] == {"active": 1}
    world.advance(73)
    world.cli("prune")
    assert world.names() == []


def test_a_daemon_that_dies_in_the_middle_of_a_call(world):
    prelude = "import hermesd_tmp.service.sessions as s; s.open_session = lambda *_: os._exit(1)"
    world.serve(env={"TEST_PRELUDE": prelude})
    assert os.path.isdir(Agent(world).use("temp_dir")["path"]) and world.daemon.wait(30) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_server_and_its_lease(world, number):
    world.program = ["env", "--default-signal", *world.program]
    server, directory = bare_server(world)
    server.send_signal(number)
    assert server.wait(30) == -number and world.json("explain", directory)["reason"] == "active"


def test_warnings_stay_off_the_wire_and_hermes_is_not_needed(world):
    home = world.top / "no hermes"
    server, directory = bare_server(world, env={"HERMES_HOME": str(home), "TMPDIR": "/nonexistent"})
    server.stdin.close()
    assert (server.stdout.read(), server.wait(30)) == (b"", 0)
    assert home in Path(directory).parents and 'TMPDIR "/nonexistent" is skipped' in world.log()


def test_no_argument_of_another_process_reaches_the_model(world):
    paths = [world.mkdir(name) for name in ("cwd", "argument", "shared/claude-1")]
    world.python("'hunter2'", cwd=paths[0])
    world.spawn("sh", "-c", f"sleep 600; : {paths[1]}/f --token=hunter2")
    holder = world.spawn("sh", "-c", "sleep 600; : hunter2")
    session = world.cli("new", "--pid", holder.pid).stdout.strip()
    job = world.job("a", 0, pid=holder.pid, exit=None)
    agent = Agent(world)
    for path in map(str, (*paths[:2], session, job)):
        assert "hunter2" in world.json("explain", path)["message"]
        told = agent.text("explain", {"path": path}, False)
        assert "hunter2" not in told and "(pid " in told


def test_bad_calls_say_what_is_wrong_and_the_server_goes_on(world):
    agent = Agent(world)
    world.write(os.fsdecode(b"caf\xe9"))
    assert "pin needs path" in agent.fails("pin")
    assert "not a string" in agent.fails("explain", path=["/a"])
    assert 'no argument "ttl"' in agent.fails("pin", path="x", ttl="1d")
    assert "has no unit" in agent.fails("pin", path="x", duration="7")
    assert "not in the managed cache" in agent.fails("pin", path=str(world.top))
    assert "path cannot be" in agent.fails("explain", path="/a\0b")
    assert "not in the trash" in agent.fails("restore", path="nothing")
    assert 'no tool "rm"' in agent.ask(["rm", {"path": "x"}])["refused"]
    assert agent.use("pin", path=rf"{world.cache}/caf\xe9", duration=None)["name"] == r"caf\xe9"


@pytest.mark.parametrize(
    ("origin", "wanted"),
    [
        ({"url": "file://{top}/my%20clone", "dir_info": {}}, ["{top}/my clone[mcp]"]),
        ({"url": "file://{top}/my%20clone", "dir_info": {"editable": True}}, ["--editable", "{top}/my clone[mcp]"]),
        ({"url": "file://{top}/gone", "dir_info": {}}, ["/path/to/clone[mcp]"]),
        (
            {"url": "https://example.invalid/r", "vcs_info": {"vcs": "git", "requested_revision": "v1"}},
            ["hermesd-tmp[mcp] @ git+https://example.invalid/r@v1"],
        ),
        ({}, ["/path/to/clone[mcp]"]),
    ],
)
@pytest.mark.parametrize("in_venv", [True, False])
def test_without_the_extra_it_says_how_to_get_it(world, origin, wanted, in_venv):
    world.mkdir(world.top / "my clone")
    world.write(world.top / "venv/bin/pip")
    about = world.top / "lib/hermesd_tmp-1.dist-info"
    world.write(about / "METADATA", "Name: hermesd-tmp\n")
    world.write(about / "direct_url.json", json.dumps(origin).replace("{top}", str(world.top)))
    prefix = repr(f"{world.top}/venv") if in_venv else "sys.base_prefix"
    env = {"TEST_PRELUDE": f"sys.modules['mcp'] = None; sys.prefix = {prefix}", "PYTHONPATH": str(about.parent)}
    done = world.cli("mcp", env=env, code=1)
    installer = [f"{world.top}/venv/bin/pip", "install"] if in_venv else ["pipx", "install", "--force"]
    assert done.stdout == "" and "needs the extra [mcp]" in done.stderr
    assert shlex.split(done.stderr.partition("\n  run: ")[2]) == installer + [
        each.format(top=world.top) for each in wanted
    ]


def test_nothing_else_loads_the_sdk(world):
    env = {"TEST_PRELUDE": "import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"}
    world.serve(env=env)
    loaded = [world.cli(*command, env=env).stderr for command in (["new"], ["resolve", "--export"], ["status"])]
    world.stop()
    for modules in map(str.split, [*loaded, world.log()]):
        assert "hermesd_tmp.client" in modules and not {"mcp", "pydantic"} & set(modules)
