"""The plugin against the real daemon, with a stand-in for Hermes. tests/system runs the real Hermes."""

import json
import os
import signal
import tempfile
import types

import pytest
from support.world import HOUR

from hermesd_tmp import hermes_plugin


@pytest.fixture
def load(world, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(world.env))
    monkeypatch.setattr(tempfile, "tempdir", "/tmp")
    monkeypatch.setattr(os, "geteuid", lambda: world.top.stat().st_uid)
    monkeypatch.setattr(hermes_plugin, "PATIENCE", 2)

    def load():
        hermes = types.SimpleNamespace()
        hermes.register_hook = lambda name, hook: setattr(hermes, name, hook)
        hermes.register_tool = lambda handler, check_fn, **_: vars(hermes).update(
            has_tool=check_fn, tool=lambda **args: json.loads(handler(args, session_id="chat"))
        )
        hermes_plugin.register(hermes)
        return hermes

    return load


def test_the_lease_is_a_ttl_that_each_turn_renews(world, load):
    client = world.serve()
    hermes = load()
    assert {os.environ[name] for name in ("TMPDIR", "TMP", "TEMP")} == {tempfile.gettempdir()} == {str(world.cache)}
    path = hermes.tool(action="dir")["path"]
    world.advance(20)
    hermes.pre_llm_call(session_id="chat", anything_new=1)
    evidence = client.explain(path)["evidence"]
    assert "pid" not in evidence and evidence["until"] == pytest.approx(world.now() + 24 * HOUR, abs=60)
    assert hermes.tool(action="pin", path=path)["pinned"] and hermes.tool(action="space")["free_bytes"] > 0
    assert "not in the managed cache" in hermes.tool(action="pin", path="/etc")["error"]


def test_it_follows_the_settings_but_never_to_a_path_too_long_for_a_socket(world, load):
    world.serve()
    hermes = load()
    for name, is_set in (("short", True), ("long" * 15, False)):
        chosen = world.mkdir(world.top / name)
        world.configure(temp_dir=chosen)
        hermes.pre_llm_call(session_id="chat")
        assert os.environ.get("TMPDIR") == (str(chosen) if is_set else None) and os.listdir(chosen) == []


def test_with_the_daemon_down_it_changes_nothing_until_there_is_one(world, load):
    hermes = load()
    assert (os.environ.get("TMPDIR"), hermes.has_tool()) == (None, False) and "error" in hermes.tool(action="dir")
    world.serve()
    hermes.pre_llm_call(session_id="chat")
    assert (os.environ["TMPDIR"], hermes.has_tool()) == (str(world.cache), True)


def test_a_slow_daemon_is_given_up_on_and_not_waited_for_again(world, load):
    world.serve()
    world.daemon.send_signal(signal.SIGSTOP)
    hermes = load()
    world.daemon.send_signal(signal.SIGCONT)
    hermes.pre_llm_call(session_id="chat")
    assert (os.environ.get("TMPDIR"), hermes.has_tool()) == (None, False)
