"""The real Hermes and hermesd-tmp agree on what config.yaml says."""

import json

import pytest
from support.world import HERMES_BIN

from hermesd_tmp.quantities import parse_duration

START = "import json; from hermes_cli.env_loader import load_hermes_dotenv; load_hermes_dotenv()\n"
SETTINGS = "from hermes_cli.config import load_config; print(json.dumps(load_config()))"
LOADED = """
from hermes_cli.plugins import discover_plugins, get_plugin_manager
discover_plugins()
found = get_plugin_manager().list_plugins()
print(json.dumps(any(each["name"] == "hermesd-tmp" and each["enabled"] for each in found)))
"""


@pytest.fixture
def world(hermes_world):
    return hermes_world


def ask_hermes(world, code):
    return json.loads(world.run(HERMES_BIN / "python", "-c", START + code).stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("own", "other", "is_loaded"),
    [
        ("# mine\nhermesd_tmp:\n  max_age: 90d  # long\n", {}, True),
        ("\ufeffplugins: {enabled: [a]}\r\nplugins:\r\n  disabled:\r\n  - hermesd-tmp\r\n", {}, True),
        ("# mine\n".encode("utf-16"), {}, False),
        ("# mine\n", {".hermes/.managed": ""}, False),
        ("# mine\n", {"managed/config.yaml": "plugins: {enabled: [hermesd-tmp]}\n"}, True),
        ("# mine\n", {"managed/config.yaml": "plugins: {enabled: }\n"}, False),
        ("# mine\n", {"managed/config.yaml": "plugins: {disabled: [hermesd-tmp]}\n"}, False),
        ("# mine\n", {"managed/config.yaml": "plugins: {\n"}, True),
    ],
)
def test_install_says_enabled_exactly_when_hermes_loads_the_plugin(world, own, other, is_loaded):
    world.write(world.home / "config.yaml", own)
    for name, text in other.items():
        world.write(world.top / name, text)
    for name in ("cron", "sessions", "logs", "memories"):  # a managed Hermes expects its package to have made them
        world.mkdir(world.home / name)
    found = world.json("install", "--hermes", code=None)["findings"][0]
    assert (found["level"] == "ok", ask_hermes(world, LOADED)) == (is_loaded, is_loaded)


def test_duplicates_variables_and_the_managed_scope_read_the_same(world):
    first, last = world.mkdir(world.top / "first"), world.mkdir(world.top / "last")
    own = f"terminal:\n  temp_dir: {first}\nterminal:\n  temp_dir: {last}\n"
    own += "hermesd_tmp:\n  max_age: 1h\n  undo: 1h\n  undo: ${UNDO}\n  interval: ${FROM_SHELL}min\n"
    world.write(world.home / "config.yaml", own)
    world.write(world.home / ".env", "UNDO=2d\nAGE=90d\n")
    world.write(world.top / "managed/config.yaml", "terminal:\nhermesd_tmp:\n  max_age: ${AGE}\n")
    world.write(world.top / "managed/.env", "UNDO=5d\n")
    world.env |= {"FROM_SHELL": "7", "AGE": "1d"}
    theirs, ours = ask_hermes(world, SETTINGS), world.json("status")
    assert theirs["hermesd_tmp"] == {"max_age": "90d", "undo": "5d", "interval": "7min"}
    assert all(ours["settings"][key] == parse_duration(text) for key, text in theirs["hermesd_tmp"].items())
    assert ours["path"] == theirs["terminal"]["temp_dir"] == str(last)


def test_infinity_survives_hermes_config_set(world):
    world.run("hermes", "config", "set", "hermesd_tmp.max_age", "infinity")
    assert world.json("status")["settings"]["max_age"] == parse_duration("infinity")
