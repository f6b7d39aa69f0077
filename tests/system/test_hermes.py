"""The real, unmodified Hermes from `make hermes`, against a scripted model."""

import json
import os
import tarfile
from pathlib import Path

import pytest
from support.model import scripted_model
from support.world import HERMES_BIN, REPO, until, usually

CALLS = [
    ("terminal", {"command": 'mktemp -t foreground.XXXX; ls "${TMPDIR:-/nowhere}"'}),
    ("terminal", {"command": "mktemp -t background.XXXX", "background": True}),
    ("execute_code", {"code": "import os; print('sandbox', __file__, os.environ['HERMES_RPC_SOCKET'])"}),
    ("temp_files", {"action": "dir"}),
    ("temp_files", {"action": "space"}),
]


@pytest.fixture
def world(hermes_world):
    return hermes_world


def chat(world, calls, config="", env=None, profile="default", prefix=()):
    home = world.home if profile == "default" else world.home / "profiles" / profile
    with scripted_model(calls) as (url, answers):
        model = f"model: {{provider: custom, default: mock, base_url: '{url}', api_key: x, context_length: 128000}}\n"
        world.write(home / "config.yaml", f"{model}security: {{tirith_enabled: false}}\n{config}")
        found = world.json("install", "--hermes", "--profile", profile, code=None)["findings"]
        assert (found[0]["check"], found[0]["level"]) == ("plugin", "ok"), found
        (home / "plugins/hermesd-tmp/installation.json").unlink()  # the test starts the daemon, if it wants one
        toolsets = "terminal,code_execution,hermesd_tmp"
        assert (
            "All done."
            in world.run(
                *prefix, "hermes", "-p", profile, "chat", "-Q", "--yolo", "-t", toolsets, "-q", "go", env=env
            ).stdout
        )
    return answers


@pytest.mark.parametrize("chosen", usually([False, True], False))
def test_hermes_writes_where_the_daemon_says(world, chosen):
    place = world.mkdir(world.top / "chosen") if chosen else world.cache
    world.serve()
    foreground, _, code, directory, space = chat(world, CALLS, f"terminal: {{temp_dir: {place}}}" * chosen)
    assert f"{place}/foreground." in foreground and "hermes-snap-" in foreground
    until(lambda: list(place.glob("background.*")))
    script, socket = (Path(word) for word in json.loads(code)["output"].split()[1:])
    assert script.parents[1].resolve() == socket.parent.resolve() == place and len(str(socket.parent)) <= 23
    session = json.loads(directory)["path"]
    assert os.path.dirname(session) == str(place) and json.loads(space)["free_bytes"] > 0
    assert [str(path) for path in place.glob("s-*")] == [session]
    if not chosen:
        assert world.json("explain", session)["reason"] == "leased"
    assert "ok    plugin" in world.cli("doctor").stdout


def test_checkpoints_go_by_hermes_s_own_command_and_the_model_only_lists_them(world):
    homes = world.home, world.home / "profiles/work"
    world.run("hermes", "profile", "create", "work", "--no-alias")
    own, other = (world.write(home / "checkpoints/store/objects/pack/a", bytes(3 << 20)) for home in homes)
    world.serve()
    (listed,) = chat(world, [("temp_files", {"action": "offers"})])
    (offer,) = (each for each in json.loads(listed)["offers"] if each["path"] == str(world.home / "checkpoints"))
    assert own.exists() and "Only the user" in listed
    world.write(world.home / "active_profile", "work")
    world.cli("clean", offer["id"])
    assert not own.exists() and other.exists()


# The longest path that Hermes's cloud browser binds, made by its own function.
BROWSER = """
import socket, os
from hermesd_tmp.hermes_plugin import register
from unittest.mock import Mock
from tools.browser_tool import _socket_safe_tmpdir
register(Mock())
os.mkdir(directory := os.path.join(_socket_safe_tmpdir(), "agent-browser-" + "x" * 30))
path = os.path.join(directory, "x" * 29 + ".sock")
assert len(path) - len(_socket_safe_tmpdir()) == 103 - 23 and len(path) <= 103
socket.socket(socket.AF_UNIX).bind(path)
"""


def test_the_browsers_socket_fits(world):
    world.serve()
    world.run(HERMES_BIN / "python", "-c", BROWSER, env={"PYTHONPATH": str(REPO)})
    assert list(world.cache.glob("agent-browser-*/*.sock"))


def test_a_profile_with_a_long_name_gets_real_disk_and_exports_no_secret(world):
    name = "code-reviewer-of-the-payments-team"
    world.run("hermes", "profile", "create", name, "--no-alias")
    world.write(world.home / "profiles" / name / ".env", "MY_SECRET=hunter2\n")
    world.serve()
    export = (
        f"grep -l hunter2 $TMPDIR/hermes-snap-* && {HERMES_BIN}/hermes profile export {name} -o {world.top}/p.tar.gz"
    )
    listed, code = chat(world, [("terminal", {"command": export}), CALLS[2]], profile=name)
    assert "hermes-snap-" in listed and world.home in Path(json.loads(code)["output"].split()[1]).resolve().parents
    with tarfile.open(world.top / "p.tar.gz") as archive:
        assert not [each.name for each in archive if each.isfile() and "snap" in each.name]


def test_under_run_rm_nothing_outlives_the_chat(world):
    world.serve()
    foreground, *_ = chat(world, [CALLS[0], *CALLS[2:]], prefix=[*world.program, "run", "--rm", "--"])
    assert f"{world.cache}/s-" in foreground and world.names() == []


def test_with_the_daemon_stopped_the_chat_completes(world):
    own = world.mkdir(world.top / "own")
    foreground, _, code = chat(world, CALLS[:3], env={"TMPDIR": str(own)})
    assert f"{own}/foreground." in foreground and f"sandbox {own}/" in code and world.names() == []


def test_hermes_config_set_reaches_the_daemon(world):
    client = world.serve()
    for key, value in (("max_age", "48h"), ("undo", "off"), ("manage", "terminal,scratch")):
        world.run("hermes", "config", "set", f"hermesd_tmp.{key}", value)
    assert client.status({})["settings"] == {
        "notify": ["desktop"],
        "max_age": 172800,
        "interval": 3600,
        "undo": 0,
        "manage": ["terminal", "scratch"],
    }


def test_hermess_own_triplets_are_kept_while_running_and_pruned_afterwards(world):
    code = """
from tools.environments.local import LocalEnvironment
from tools.process_registry import process_registry
job = process_registry.spawn_via_env(LocalEnvironment(cwd="."), "until [ -e ~/finish ]; do sleep 0.05; done; exit 4")
print(job.id)
"""
    world.serve()
    event = world.events()
    world.cleanup.callback((world.top / "finish").touch)
    name = (
        "hermes_bg_" + world.run(HERMES_BIN / "python", "-c", code, env={"TMPDIR": str(world.cache)}).stdout.split()[-1]
    )
    assert world.next_sweep(hours=100)["kept"]["running"] == 1
    (world.top / "finish").touch()
    assert event("job.exited", name=name)["code"] == 4
    world.next_sweep(hours=73)
    assert not list(world.cache.glob("hermes_bg_*"))


def test_hermess_disk_cleanup_plugin_leaves_temp_files_alone(world):
    """It goes by a list of its own, which is dated back here. A turn that has made a test file sets it off."""
    config, listed = "plugins: {enabled: [disk-cleanup]}\n", world.home / "disk-cleanup/tracked.json"
    world.serve()
    folder, earlier = world.write("site/index.html").parent, world.write("earlier")
    other = world.write(world.home / "cache/web/page")
    world.cli("pin", folder)
    world.spawn("sleep", "600", cwd=folder)
    world.write(world.home / "config.yaml", config)
    (finding,) = [each for each in world.json("doctor", code=None)["findings"] if each["check"] == "cleaners"]
    assert (finding["level"], finding["fix"]) == ("warn", "hermesd-tmp install --hermes")

    chat(world, [("terminal", {"command": f"ls {folder} {world.cache} {world.home}/cache {other}"})], config)
    items = json.loads(listed.read_text())
    assert [each["path"] for each in items] == [str(other)]
    items.append(items[0] | {"path": str(earlier)})  # as from before our plugin was installed
    listed.write_text(json.dumps([each | {"timestamp": "2020-01-01T00:00:00+00:00"} for each in items]))
    chat(world, [("terminal", {"command": f"touch {world.home}/test_it.py"})], config)
    assert not other.exists() and (folder / "index.html").exists() and earlier.exists()
    for command in (["install", "--hermes"], ["doctor"]):
        (finding,) = [each for each in world.json(*command, code=None)["findings"] if each["check"] == "cleaners"]
        assert finding["level"] == "note" and "keeps it out" in finding["message"]


def test_nor_does_it_tidy_a_cache_dir_in_the_home_while_the_daemon_is_down(world):
    config = f"plugins: {{enabled: [disk-cleanup]}}\nhermesd_tmp: {{cache_dir: {world.home}/fast}}\n"
    world.write(world.home / "config.yaml", config)
    empty, work = (Path(world.json("new")["path"]) for _ in range(2))
    command = f"touch {work}/test_a.py {world.home}/test_b.py"
    chat(world, [("terminal", {"command": command})], config)
    assert not (world.home / "test_b.py").exists() and (work / "test_a.py").exists() and empty.exists()
