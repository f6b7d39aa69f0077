"""A real Hermes gateway, with two conversations, through a mock ntfy server."""

import contextlib
import json
import os
import shlex
import sqlite3
import subprocess
import tarfile
import types
from pathlib import Path

import pytest
from support.container import as_a_command, daemon_of, kill
from support.homes import pile, put, stamp
from support.model import scripted_model
from support.ntfy import ntfy_server
from support.world import MIB, until

ROUTES = (
    "gateway: {multiplex_profiles: true, profile_routes: [{name: b, platform: ntfy, chat_id: bob, profile: work}]}\n"
)


@pytest.fixture
def world(hermes_world):
    return hermes_world


@pytest.fixture
def start(world):
    """Starts a gateway. `tell(who, tool, **arguments)` has the model make that call, and returns its result."""
    calls, requests, command = [], [], as_a_command(world)
    (url, answers), chat = (
        world.cleanup.enter_context(scripted_model(calls, requests)),
        world.cleanup.enter_context(ntfy_server()),
    )
    base = f"model: {{provider: custom, default: mock, base_url: '{url}', api_key: x, context_length: 128000}}\n"
    base += "security: {tirith_enabled: false}\napprovals: {mode: 'off'}\nplugins: {enabled: [hermesd-tmp]}\n"
    queued = "display: {busy_input_mode: queue}\n"  # a turn ends a moment after its reply

    world.cleanup.callback(lambda: print(chat.replies, world.log()))

    def configure(more="", home=world.home):
        world.write(home / "config.yaml", base + ("" if "display:" in more else queued) + more)

    def tell(who, tool, **arguments):
        calls[:], done = [(tool, arguments)], chat.replies.count("All done.")
        chat.say(who, "go")
        until(lambda: chat.replies.count("All done.") > done)
        return json.loads(answers[-1])

    def type_in(text, answer, who="alice"):
        before = len(chat.replies)
        chat.say(who, text)
        return until(lambda: [each for each in chat.replies[before:] if answer in each], what=answer)[0]

    def start(config="", dotenv="", starts_daemon=False):
        configure(config)
        names = f"NTFY_SERVER_URL={chat.url}\nNTFY_TOPIC=alice\nNTFY_ALLOWED_USERS=alice,bob\nNTFY_HOME_CHANNEL=alice\n"
        world.write(world.home / ".env", names + dotenv)
        world.run(command, "install", "--hermes")
        for home in () if starts_daemon else (world.home, *world.home.glob("profiles/*")):
            world.write(home / "plugins/hermesd-tmp/installation.json", json.dumps({"command": [str(command)]}))
        with open(world.top / "gateway.log", "w") as log:
            world.spawn("hermes", "gateway", "run", stdout=log, stderr=subprocess.STDOUT)
        assert chat.has_listener.wait(120), (world.top / "gateway.log").read_text()
        return types.SimpleNamespace(
            tell=tell,
            chat=chat,
            calls=calls,
            type_in=type_in,
            requests=requests,
            sh=lambda who, command: tell(who, "terminal", command=command)["output"],
        )

    start.configure = configure
    return start


def test_a_gateway_that_starts_before_the_daemon_and_outlives_changes(world, start):
    own, stale, chosen = (world.mkdir(world.top / name) for name in ("own", "stale", "chosen"))
    world.env["TMP"] = str(own)
    gateway = start()
    assert gateway.sh("alice", "echo $TMP") == str(own)

    world.serve()
    start.configure(f"terminal: {{temp_dir: {chosen}}}\n")
    sessions = {gateway.tell(who, "temp_files", action="dir")["path"] for who in ("alice", "bob")}
    assert len(sessions) == 2 and {os.path.dirname(path) for path in sessions} == {str(chosen)}
    with open(world.home / ".env", "a") as file:  # which the gateway loads over its environment at every turn
        file.write(f"TMPDIR={stale}\n")
    assert gateway.sh("alice", "echo $TMPDIR $TMP; export TEMP=/mine") == f"{chosen} {chosen}"
    start.configure(f"terminal: {{temp_dir: {world.cache}}}\n")
    assert gateway.sh("bob", "echo $TMPDIR $TEMP") == f"{world.cache} /mine"


def test_prune_spares_the_shell_of_a_live_gateway(world, start):
    world.serve()
    gateway = start()
    dead = world.write("hermes-snap-of-a-chat-that-crashed.sh")
    made = Path(gateway.sh("alice", "export REMEMBERED=yes; mktemp"))
    kept = world.json("prune", "--older-than", "0")["kept"]
    assert kept == {"in_use": 1} and not made.exists() and not dead.exists()
    assert gateway.sh("bob", "echo $REMEMBERED") == "yes"


def test_one_gateway_serves_two_profiles_and_an_export_holds_no_secret(world, start):
    world.run("hermes", "profile", "create", "work", "--no-alias")
    # Each profile listens, and takes whatever it hears for its own.
    start.configure("platforms: {ntfy: {extra: {token: deaf}}}\n", home=world.home / "profiles/work")
    world.serve()
    gateway = start(ROUTES)
    for _ in range(2):
        made = {who: gateway.sh(who, "export KEY=hunter2; mktemp") for who in ("bob", "alice")}
        assert world.json("pin", "--profile", "work", made["bob"])["name"].startswith("profile-tmp/")
        assert Path(made["alice"]).parent == world.cache
    assert [path for path in world.home.rglob("hermes-snap-*") if b"hunter2" in path.read_bytes()]
    world.run("hermes", "profile", "export", "work", "-o", world.top / "work.tar.gz")
    with tarfile.open(world.top / "work.tar.gz") as archive:
        assert not [name for name in archive.getnames() if "hermes-snap-" in name]
    world.run("hermes", "profile", "import", world.top / "work.tar.gz", "--name", "copy")


def test_a_conversation_fills_the_disk_and_the_chat_and_the_model_are_told(world, start):
    world.mount("-t", "tmpfs", "-o", "size=256m", "small", world.cache)
    world.serve()
    gateway = start(f"terminal: {{temp_dir: {world.cache}}}\nhermesd_tmp: {{notify: ['hermes:ntfy']}}\n")

    def notices():
        return [text for text in gateway.chat.replies if text.startswith("hermesd-tmp on ")]

    gateway.sh("alice", "true")
    with contextlib.closing(sqlite3.connect(world.home / "state.db")) as db, db:  # as /title does
        db.execute("UPDATE sessions SET title = 'Nightly export'")
    job = "while head -c 512K /dev/zero; do sleep 0.005; done > $TMPDIR/export.bin"
    gateway.tell("alice", "terminal", command=f"sh -c {shlex.quote(job)} - --token=hunter2", background=True)
    (message,) = until(notices)
    assert "export.bin" in message and "Nightly export" in message and "hunter2" not in message
    gateway.sh("alice", "true")
    assert "hermesd-tmp: the disk under" in json.dumps(gateway.requests[-1]["messages"])
    gateway.chat.say("bob", "/tempfiles")
    assert "export.bin" in until(lambda: [text for text in gateway.chat.replies if "Temp files: " in text])[0]
    command = message.strip("`\n").rpartition("\n")[2]
    gateway.chat.say("alice", command)
    until(lambda: notices()[1:])
    gateway.sh("alice", "true")
    said = [each["content"] or "" for each in gateway.requests[-1]["messages"] if each["role"] == "assistant"]
    assert "All done." in said and "hermesd-tmp on" not in "".join(said)
    assert len(notices()) == 2 and "has room again" in notices()[1]
    assert world.client.status({})["free_bytes"] > 250 * MIB
    failed = gateway.sh("alice", "fallocate -l 1G $TMPDIR/too-large")
    assert "No space left" in failed and "\nhermesd-tmp: " in failed


def test_a_foreground_command_that_cannot_fit_is_explained_to_the_model(world, start):
    world.small_disk("ext4", world.home, megabytes=1024, inodes=20_000)
    world.fill_to(300 * MIB)
    world.serve()
    gateway = start()
    line = f"yes | head -c 2G > {world.cache}/export.bin"
    for tool, arguments in (
        ("terminal", {"command": line}),
        ("execute_code", {"code": f"import os; os.system({line!r})"}),
    ):
        told = json.dumps(gateway.tell("alice", tool, **arguments))
        assert "this command was ended because it was filling the disk" in told and "export.bin" in told
        pause = next(each for each in world.client.history()["incidents"] if each["kind"] == "pause")
        print(f"{tool}: explained {pause['until'] - pause['time']:.1f} s after the pause")
        assert gateway.sh("alice", f"rm {world.cache}/export.bin; echo $?") == "0" and "timed out" not in told


def test_a_job_under_a_pty_is_paused_and_its_shell_notices_nothing(world, start):
    world.small_disk("ext4", world.home, megabytes=1024, inodes=20_000)
    world.fill_to(300 * MIB)
    world.serve()
    gateway = start()
    line = f"head -c 400M /dev/zero > {world.cache}/data; echo $? > {world.top}/code"
    gateway.tell("alice", "terminal", command=line, background=True, pty=True)
    assert "data" in world.logged("is paused") and world.free() and not (world.top / "code").exists()
    (world.home / "download").unlink()
    assert until(lambda: (world.top / "code").exists() and (world.top / "code").read_text()) == "0\n"


def test_a_disk_at_zero_bytes_is_cured_by_a_chat_message(world, start):
    world.small_disk("ext4", world.home, megabytes=1024, inodes=20_000)
    world.serve()
    gateway = start()
    gateway.sh("alice", "true")
    world.fill_to(30 * MIB)
    for is_second in (False, True):  # it takes what was given back after the first
        world.sh("cat /dev/zero >> download 2>/dev/null || true", cwd=world.home)
        until(lambda: is_second or world.free() >= MIB)  # noqa: B023
    assert world.free() < MIB / 16
    assert gateway.sh("alice", f"rm {world.home}/download; echo $?") == "0" and world.free() > 900 * MIB


def test_a_command_in_a_busy_chat_interrupts_nothing_and_a_stranger_gets_none(world, start):
    world.serve()
    gateway, mine = start("display: {busy_input_mode: interrupt}\n"), world.write("mine")
    gateway.calls[:] = [("terminal", {"command": f"cd {world.top}; touch began; until [ -e go ]; do sleep 0.1; done"})]
    gateway.chat.say("alice", "go")
    until((world.top / "began").exists)
    gateway.chat.say("mallory", "/tempfiles rm mine")
    assert "mine" in gateway.type_in("/tempfiles ls", "SIZE")
    world.write(world.top / "go")
    until(lambda: "All done." in gateway.chat.replies)
    messages = gateway.requests[-1]["messages"]
    assert json.loads(messages[-1]["content"])["exit_code"] == 0 and "/tempfiles" not in json.dumps(messages[1:])
    assert mine.exists()


def test_a_review_of_the_skills_does_not_take_the_note(world, start):
    world.mount("-t", "tmpfs", "-o", "size=256m", "small", world.cache)
    client = world.serve()
    gateway = start("skills: {creation_nudge_interval: 1}\nhermesd_tmp: {notify: off}\n")
    waits = f"until {world.top}/bin/hermesd-tmp status --json | grep -q min_free_inodes; do sleep 0.1; done"
    gateway.calls[:] = [("terminal", {"command": f"fallocate -l 240M {world.cache}/big; {waits}"})]
    gateway.type_in("go", "All done.")
    until(lambda: [each for each in gateway.requests if "Review the conversation" in json.dumps(each["messages"][-1])])
    assert client.status({})["alerts"]
    gateway.calls.clear()
    gateway.type_in("and now?", "All done.")
    turn = next(each["messages"][-1] for each in gateway.requests if "and now?" in json.dumps(each["messages"][-1]))
    assert "is nearly full" in json.dumps(turn)


def test_a_whole_night_from_the_chat_alone(world, start):
    world.small_disk("ext4", world.home, megabytes=8192, inodes=20_000)
    world.user, gateway = world.top, start(starts_daemon=True)
    client, chat = world.connect(), gateway.chat
    kill(world)
    until(lambda: daemon_of(world))

    def notices():
        return [text for text in chat.replies if text.startswith("hermesd-tmp on ")]

    while not client.status({})["alerts"]:
        copy = put(world, f".hermes/state-snapshots/{stamp(world)}/state.db", 0)
        world.run("fallocate", "-l", "200M", copy)
        world.advance(4)
        until(lambda: client.trend()["disks"][0]["points"][-2]["time"] > world.now() - 600)
    (notice,) = until(notices)
    assert "state-snapshots" in notice and client.status({})["alerts"][0]["seconds_to_full"] > 2.5 * 86400
    before, command = world.free(), notice.strip("`\n").rpartition("\n")[2]
    cured, looked_back = gateway.type_in(command, "Freed"), gateway.type_in("/tempfiles history --limit 2", "cleaned")
    assert world.free() > before + 2000 * MIB and "state-snapshots" in looked_back and not gateway.requests
    print(notice, command, cured, "/tempfiles history --limit 2", looked_back, sep="\n\n")


def test_a_notice_s_remedy_works_on_a_disk_at_zero_bytes(world, start):
    world.small_disk("ext4", world.home, megabytes=1024, inodes=20_000)
    world.user = world.top
    world.serve()
    gateway = start("hermesd_tmp: {reserve: off}\n")
    gateway.sh("alice", "true")
    pile(world, ".hermes/dumps/{}.bin", 10, 20)
    offer = next(line for line in gateway.type_in("/tempfiles clean", "pile-").split("\n") if line.startswith("pile-"))
    world.sh("cat /dev/zero >> download 2>/dev/null || true", cwd=world.home)
    gateway.type_in(f"/tempfiles clean {offer.split()[0]}", "Freed")
    assert world.free() > 150 * MIB
