"""The protocol, as a client sees it."""

import json
import os
import socket
import subprocess

import pytest
from support.world import IS_ROOT, MIB, OTHER_USER, REPO, request, require, require_programs

from hermesd_tmp import Client, Error


def test_a_request_typed_into_socat_gets_its_answer(world):
    require_programs("socat")
    world.serve()
    typed = '{"jsonrpc":"2.0","id":"a","method":"resolve"}\r\n\n{"jsonrpc":"2.0","id":2,"method":"list"}'
    lines = world.run("socat", "-t30", "-", f"UNIX-CONNECT:{world.socket}", input=typed).stdout.splitlines()
    first, second = map(json.loads, lines)
    assert (first["id"], first["result"]["path"], second["result"]["entries"]) == ("a", str(world.cache), [])


BAD = [
    (b"hello\n", -32700, "parse_error"),
    (b'"\xff"\n', -32700, "parse_error"),
    (b'{"jsonrpc":"2.0","id":1e999,"method":"ping"}\n', -32700, "parse_error"),
    (b"[" * 100_000 + b"\n", -32600, "invalid_request"),
    (b"x" * (3 * MIB) + b"\n", -32600, "too_large"),
    ([], -32600, "invalid_request"),
    (5, -32600, "invalid_request"),
    ({"id": 1, "method": "ping"}, -32600, "invalid_request"),
    (request("ping", id=True), -32600, "invalid_request"),
    (request("pong"), -32601, "method_not_found"),
    (request("ping") | {"params": [1]}, -32602, "invalid_params"),
    (request("prune", dryrun=True), -32602, "invalid_params"),
    (request("prune", dry_run="false"), -32602, "invalid_params"),
    (request("prune", older_than="72"), -32602, "invalid_params"),
    (request("prune", older_than=-1), -32602, "invalid_params"),
    (request("session.open", pid=True), -32602, "invalid_params"),
    (request("resolve", env={"TMPDIR": 1}), -32602, "invalid_params"),
    (request("explain"), -32602, "invalid_params"),
    (request("pin", path="a\0b"), -32602, "invalid_params"),
    (request("pin", path="../../config.yaml"), -32000, "not_managed"),
    (request("restore", name=".."), -32000, "not_managed"),
    (request("session.open", pid=2**30), -32000, "not_found"),
    (request("prune", home="/var/empty"), -32000, "wrong_home"),
]


def test_bad_requests_get_a_named_error_and_nobody_else_notices(world):
    bystander, wire = world.serve(), world.wire()
    for message, code, name in BAD:
        error = wire.ask(message)["error"]
        assert (error["code"], error["data"]["name"]) == (code, name) and error["data"]["hint"]
        assert bystander.ping()["pid"] == wire.ask(request("ping"))["result"]["pid"] == world.daemon.pid


def test_batches_and_notifications(world):
    world.serve()
    wire, silent = world.wire(), {"jsonrpc": "2.0", "method": "session.open"}
    wire.send(silent)
    wire.send([silent, silent | {"method": "nothing"}])
    answers = wire.ask([request("list", 1), silent, 7, request("ping", None)])
    assert [(answer["id"], "result" in answer) for answer in answers] == [(1, True), (None, False), (None, True)]
    assert answers[0]["result"]["total"] == 2


def test_describe_and_the_manual_know_every_method(world):
    methods = world.serve().describe()["methods"]
    assert set(methods) == {
        "ping",
        "describe",
        "resolve",
        "place",
        "session.open",
        "session.close",
        "job.open",
        "status",
        "clean",
        "du",
        "trend",
        "list",
        "match",
        "remove",
        "adopt",
        "stop",
        "make_room",
        "sight",
        "attribute",
        "brief",
        "notify",
        "explain",
        "prune",
        "pin",
        "unpin",
        "history",
        "restore",
        "resume",
        "subscribe",
    }
    manual = (REPO / "docs/protocol.md").read_text()
    for name, method in methods.items():
        row = next(line for line in manual.splitlines() if line.startswith(f"| `{name}`"))
        assert all(f"`{param}`" in row for param in method["params"].keys() - {"home"}), name


def test_another_user_is_refused(world):
    require(IS_ROOT, "a second user needs root")
    require_programs("socat")
    world.serve()
    assert world.socket.stat().st_mode & 0o777 == 0o600
    world.socket.chmod(0o666)
    answer = world.run("socat", "-u", f"UNIX-CONNECT:{world.socket}", "-", user=OTHER_USER).stdout
    assert json.loads(answer)["error"]["data"]["name"] == "forbidden"


def test_a_second_daemon_exits_with_a_clear_message(world):
    client = world.serve()
    assert f"(pid {world.daemon.pid}) is already running for {world.home}" in world.cli("serve", code=1).stderr
    assert "already running" in world.cli("serve", code=1, env={"HERMESD_TMP_SOCKET": f"{world.top}/other"}).stderr
    assert "another daemon" in world.cli("serve", code=1, env={"HERMES_HOME": f"{world.top}/other"}).stderr
    client.close()
    assert client.ping()["pid"] == world.daemon.pid


def test_a_stale_socket_is_no_obstacle_and_a_file_is_not_replaced(world):
    world.write(world.socket, "mine")
    assert "not a socket" in world.cli("serve", code=1).stderr and world.socket.read_text() == "mine"
    world.socket.unlink()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(world.socket))
    world.own(world.socket)
    assert world.json("resolve")["managed"] and world.serve().ping()
    world.stop()
    assert not world.socket.exists()


def test_each_command_finds_the_daemon_of_its_own_home(world):
    del world.env["HERMESD_TMP_SOCKET"]
    world.env["XDG_RUNTIME_DIR"] = str(world.top)
    world.socket = world.top / "hermesd-tmp.sock"
    world.serve()
    old = world.job("old", 100)
    other = {"HERMES_HOME": str(world.top / ("long" * 30))}
    assert world.json("prune", env=other)["removed"] == 0 and world.json("status", env=other)["daemon"] is None
    second = world.spawn(*world.program, "serve", env=other, stderr=subprocess.PIPE)
    assert b"cache/hermesd-tmp/sock" in second.stderr.readline()
    assert world.json("status", env=other)["daemon"]["pid"] == second.pid
    assert world.json("prune")["entries"][0]["name"] == old


def test_sessions(world):
    client = world.serve()
    path = client.session_open("build", env={})["path"]
    assert os.path.dirname(path) == str(world.cache) and len(os.path.basename(path)) <= 10
    assert os.stat(path).st_mode & 0o777 == 0o700
    assert client.session_open("build", ttl=60, env={})["path"] == path != client.session_open("other", env={})["path"]
    assert client.explain(path)["reason"] == "leased"
    client.session_close(path)
    assert client.explain(path)["reason"] == "active"
    world.write(f"{path}/file")
    assert client.session_close(path, delete=True)["freed_bytes"] == 8192 and not os.path.exists(path)


def test_a_session_stays_leased_while_any_of_its_holders_lives(world):
    client, first, second = world.serve(), world.spawn("sleep", "600"), world.spawn("sleep", "600")
    for holder in (first, second):
        path = client.session_open("shared", pid=holder.pid, env={})["path"]
    world.end(second)
    assert client.explain(path)["evidence"]["pid"] == first.pid


def test_delete_takes_only_a_session_that_nothing_else_holds(world):
    client = world.serve()
    pinned, used, swapped = (client.session_open(env={})["path"] for _ in range(3))
    client.pin(pinned)
    world.spawn("sleep", "600", cwd=used)
    precious = world.write(world.top / "outside/precious")
    os.rmdir(swapped)
    os.symlink(precious.parent, swapped)
    foreign = (world.cache, world.mkdir("s-aaaaaaaa"), precious.parent, swapped)
    for path, name in {pinned: "busy", used: "busy", **dict.fromkeys(foreign, "not_managed")}.items():
        with pytest.raises(Error) as refusal:
            client.session_close(path, delete=True)
        assert refusal.value.name == name and os.path.exists(path)
    assert precious.exists()


def test_a_session_in_the_users_directory_never_ages_but_can_be_deleted(world):
    chosen = world.mkdir(world.top / "chosen")
    world.configure(temp_dir=chosen)
    session = world.serve().session_open(env={})
    world.next_sweep(hours=1000)
    assert not session["managed"] and os.listdir(chosen) == [os.path.basename(session["path"])]
    world.cli("release", session["path"], "--delete")
    assert os.listdir(chosen) == []


def test_job_open_creates_only_the_log(world):
    job = world.serve().job_open({})
    base = f"{world.cache}/hermes_bg_{job['id']}"
    assert [job[key] for key in ("log", "pid", "exit")] == [f"{base}.log", f"{base}.pid", f"{base}.exit"]
    assert world.names() == [os.path.basename(job["log"])]


def test_a_client_outlives_a_restart(world):
    client = world.serve()
    world.stop()
    with pytest.raises(Error, match="no daemon"), Client(world.home, socket_path=world.socket) as alone:
        alone.ping()
    world.serve()
    assert client.ping()["pid"] == world.daemon.pid
