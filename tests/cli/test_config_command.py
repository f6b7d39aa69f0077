"""`config get`, `set` and `unset` check a value first, and change nothing else in config.yaml."""

import pytest
import yaml

from hermesd_tmp.cli.configure import _change
from hermesd_tmp.settings.config import KEYS

HEAD = "# Mine, é 😀.\nmodel: 'x'   # why\n"


@pytest.fixture
def edited(world):
    def edit(before, key, value, ending="\n", codec="utf-8"):
        file = world.write(world.home / "config.yaml", before.replace("\n", ending).encode(codec))
        _change(str(world.home), key.split(".", 1), value)
        return file.read_bytes().decode(codec).replace(ending, "\n")

    return edit


@pytest.mark.parametrize(("ending", "codec"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HEAD, f"{HEAD}hermesd_tmp:\n  undo: 2h\n"),
        ("hermesd_tmp:  # ours\nb: 1\n", "hermesd_tmp:  # ours\n  undo: 2h\nb: 1\n"),
        (
            "hermesd_tmp:\n    mode: act # m\n\n# b\nb: 1\n",
            "hermesd_tmp:\n    mode: act # m\n    undo: 2h\n\n# b\nb: 1\n",
        ),
        ("hermesd_tmp:\n  undo:   '1h'  # short\n", "hermesd_tmp:\n  undo: 2h  # short\n"),
        ("hermesd_tmp:\n  undo: # none\n  mode: act\n", "hermesd_tmp:\n  undo: 2h # none\n  mode: act\n"),
        ("hermesd_tmp:\n  undo: |\n    1h\nb: 1\n", "hermesd_tmp:\n  undo: 2h\nb: 1\n"),
        ("hermesd_tmp:\n  undo: # a\n  - x # b\n  - '#'\n", "hermesd_tmp:\n  undo: 2h\n  # a\n  # b\n"),
        ("hermesd_tmp: {mode: act}\n", "hermesd_tmp: {mode: act, undo: 2h}\n"),
        ("hermesd_tmp: {undo: 1h, mode: act}\n", "hermesd_tmp: {undo: 2h, mode: act}\n"),
        ("a: &a 1h\nhermesd_tmp:\n  undo: *a\n", "a: &a 1h\nhermesd_tmp:\n  undo: 2h\n"),
    ],
)
def test_set(edited, before, after, ending, codec):
    assert edited(before, "undo", "2h", ending, codec) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (HEAD, HEAD),
        (f"{HEAD}hermesd_tmp:\n  undo: 2h\n", f"{HEAD}hermesd_tmp:\n"),
        ("hermesd_tmp:\n  undo: 2h # why\n  mode: act\n", "hermesd_tmp:\n  # why\n  mode: act\n"),
        ("hermesd_tmp:\n  undo: 1h\n  mode: act\n  undo:\n", "hermesd_tmp:\n  mode: act\n"),
        ("hermesd_tmp:\n  undo:\n  - a # b\n  - c\nd: 1\n", "hermesd_tmp:\n  # b\nd: 1\n"),
        ("hermesd_tmp: {undo: 1h, mode: act}\n", "hermesd_tmp: {mode: act}\n"),
    ],
)
def test_unset(edited, before, after):
    assert edited(before, "undo", None) == after


def test_the_daemon_follows_and_get_says_what_counts(world):
    file, client = world.write(world.home / "config.yaml", HEAD), world.serve()
    assert world.cli("config", "get", "max_age").stdout == "72h\n"
    assert world.cli("config", "set", "hermesd_tmp.max_age", "1d", "12h").stdout == "max_age: 1d 12h\n"
    world.cli("config", "set", "notify", "desktop,hermes:telegram:#ops")
    world.cli("config", "set", "retain.~/.hermes/cron/output/*/*", "14d")
    world.cli("config", "set", "retain.~/.hermes/out/a.*", "2d")
    world.cli("config", "set", "undo", "off")
    settings = client.status({})["settings"]
    assert (settings["max_age"], settings["undo"], settings["notify"][1]) == (36 * 3600, 0, "hermes:telegram:#ops")
    world.cli("config", "unset", "retain.~/.hermes/out/a.*")
    assert yaml.safe_load(file.read_text())["hermesd_tmp"]["retain"] == {"~/.hermes/cron/output/*/*": "14d"}
    assert file.read_text().startswith(HEAD) and set(world.json("config", "get")["settings"]) == set(KEYS)
    assert world.cli("config", "unset", "max_age").stdout == "max_age: 72h\n"


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        (HEAD, ["set", "max_age", "72"], "has no unit"),
        (HEAD, ["set", "max-age", "72h"], "did you mean max_age?"),
        (HEAD, ["set", "max_age"], "set KEY VALUE"),
        (HEAD, ["set", "max_age", ""], "set KEY VALUE"),
        (HEAD, ["set", "mode", "watch\nmodel: y"], "is not a mode"),
        (HEAD, ["set", "undo", "${UNSET}"], "is not set"),
        (HEAD, ["set", "retain.~/*", "1d"], "is too wide"),
        (HEAD, ["set", "cache_dir", "~"], "somebody's files"),
        ("a: [\n", ["set", "undo", "1h"], "line"),
        ("hermesd_tmp: &a {undo: 1h}\nb: *a\n", ["set", "undo", "2h"], "could change more"),
        ("hermesd_tmp: {retain: '~/.hermes/a/*: 1d'}\n", ["set", "retain.~/.hermes/b/*", "2d"], "could change more"),
    ],
)
def test_what_is_refused_leaves_the_file_alone(world, text, arguments, cause):
    file = world.write(world.home / "config.yaml", text)
    assert cause in world.cli("config", *arguments, code=2).stderr and file.read_text() == text


def test_a_mistake_can_be_mended(world):
    world.write(world.home / "config.yaml", "hermesd_tmp:\n  max_age: 72\n  maxsize: 1G\n")
    assert "is an unknown key" in world.cli("config", "set", "max_age", "72h").stderr
    assert not world.cli("config", "unset", "maxsize").stderr and world.json("status")["config_error"] is None


def test_an_administrator_s_value_is_named(world):
    world.write(world.top / "managed/config.yaml", "hermesd_tmp: {max_age: 9d}\n")
    done = world.cli("config", "set", "max_age", "2d")
    assert done.stdout == "max_age: 9d\n" and "is overridden" in done.stderr
