"""`install --hermes` and `uninstall` change the plugin's name in config.yaml, and nothing else."""

import os

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.world import snapshot

from hermesd_tmp.cli.config_file import rewrite
from hermesd_tmp.cli.plugin_lists import UnprovenError, enabling, withdrawing

NAME = "hermesd-tmp"
BLOCK = f"plugins:\n  enabled:\n    - {NAME}\n"
COMMENTED = "# Mine, é 😀.\nmodel: 'x'   # why\n\nhermesd_tmp:\n  max_age: 90d\n# the end\n"

# What stands between « and » is what the file gains.
REVERSIBLE = [
    f"«{BLOCK}»",
    f"# only a comment\n«{BLOCK}»",
    f"{COMMENTED}«{BLOCK}»",
    f"a: 1«\n{BLOCK.rstrip()}»",
    f"a:\n    b: 1\n«plugins:\n    enabled:\n        - {NAME}\n»",
    f"  a: 1\n«  plugins:\n    enabled:\n      - {NAME}\n»",
    f"%YAML 1.1\n---\na: 1\n«{BLOCK}»...\n",
    f"---\n«{BLOCK}»",
    f"---\n«{BLOCK}»...\n",
    f"a: |+\n  text\n\n«{BLOCK}»",
    f"«{BLOCK}»a: |\n  no newline",
    f"plugins:\n   disabled: [a]\n«   enabled:\n      - {NAME}\n»\n# next\nb: 1\n",
    f"# é 😀\nplugins:\n  enabled:\n  - a  # first\n«  - {NAME}\n»  # - b\nb: 1\n",
    f"plugins:\n  enabled:\n    -   'a'«\n    -   {NAME}»",
    f"plugins:\n  enabled: &e\n    - a\n«    - {NAME}\n»",
    f"x: &x a\nplugins:\n  enabled:\n    - *x\n«    - {NAME}\n»",
    f"plugins:\n  enabled: [«{NAME}»]  # none\n",
    f"plugins: {{enabled: [a, b«, {NAME}»]}}\n",
    f"plugins:\n  enabled: [\n    a«, {NAME}»,  # first\n  ]\n",
    f'{{"plugins": {{"enabled": ["a"«, "{NAME}"»]}}}}',
    f"plugins: {{enabled: [{NAME}]}}\nplugins: {{enabled: [b«, {NAME}»]}}\n",
    f"plugins:\n  enabled: [a]\n  enabled: [b«, {NAME}»]\n",
    f"base: &b {{disabled: [a]}}\nplugins:\n  <<: *b\n«  enabled:\n    - {NAME}\n»",
]


@pytest.mark.parametrize("text", REVERSIBLE)
@pytest.mark.parametrize(
    ("ending", "codec"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")]
)
def test_the_file_gains_the_name_and_loses_it_again(text, ending, codec):
    head, _, rest = text.partition("«")
    gained, _, tail = rest.partition("»")
    ending = ending if "\n" in head + tail else "\n"
    before, after = (each.replace("\n", ending).encode(codec) for each in (head + tail, head + gained + tail))
    assert enabling(before, NAME) == enabling(after, NAME) == after
    assert withdrawing(after, NAME) == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("plugins:  # none\nb: 1\n", "plugins:  # none\n  enabled:\n    - N\nb: 1\n"),
        ("plugins:\n  enabled:\n  # - a\n", "plugins:\n  enabled:\n    - N\n  # - a\n"),
        ("plugins: null # no\n", "plugins: {enabled: [N]} # no\n"),
        ("plugins:\n  enabled: ~\n", "plugins:\n  enabled: [N]\n"),
        ("plugins: {}\n", "plugins: {enabled: [N]}\n"),
        ("plugins: {enabled: }\n", "plugins: {enabled: [N]}\n"),
        ("{}\n", "{plugins: {enabled: [N]}}\n"),
        ('{"a": 1}', '{"a": 1, "plugins": {"enabled": ["N"]}}'),
        ("plugins: {enabled: [a]}\nplugins:\n", "plugins: {enabled: [a]}\nplugins:\n  enabled:\n    - N\n"),
        ("plugins: {enabled: [], disabled: [N, a, 'N']}\n", "plugins: {enabled: [N], disabled: [a]}\n"),
        ("plugins:\n  enabled: [N]\n  disabled:\n  - N\n", "plugins:\n  enabled: [N]\n  disabled: []\n"),
        (
            "plugins:\n  enabled: []\n  disabled:\n  - N  # slow\n  - a\n",
            "plugins:\n  enabled: [N]\n  disabled:\n  # slow\n  - a\n",
        ),
    ],
)
def test_other_shapes(before, after):
    before, after = (text.replace("N", NAME).encode() for text in (before, after))
    assert enabling(before, NAME) == after
    assert NAME.encode() not in withdrawing(after, NAME)


@pytest.mark.parametrize(
    "text",
    [
        "plugins: [a]\n",
        "plugins: {enabled: a}\n",
        "plugins: {enabled: &e [a]}\nother: *e\n",
        "other: &e [a]\nplugins: {enabled: *e}\n",
        "other: &p {enabled: [a]}\nplugins: {<<: *p}\n",
    ],
)
def test_an_edit_that_would_change_more_is_not_made(text):
    with pytest.raises(UnprovenError):
        enabling(text.encode(), NAME)


NAMES = st.none() | st.lists(st.sampled_from(["a", "b-c", "#", "é\n", NAME]), max_size=3)


@given(
    st.fixed_dictionaries({}, optional={"enabled": NAMES, "disabled": NAMES, "x": st.text(max_size=3)}),
    st.fixed_dictionaries(
        {
            "default_flow_style": st.sampled_from([None, True, False]),
            "default_style": st.sampled_from([None, "'"]),
            "indent": st.integers(2, 6),
            "width": st.sampled_from([15, 80]),
            "explicit_end": st.booleans(),
            "line_break": st.sampled_from(["\n", "\r\n"]),
        }
    ),
)
def test_whatever_pyyaml_writes_can_be_edited(plugins, style):
    edited = enabling(yaml.safe_dump({"a": "x", "plugins": plugins}, **style).encode(), NAME)
    found = yaml.safe_load(edited)["plugins"]
    assert NAME in found["enabled"] and NAME not in (found.get("disabled") or [])
    left = yaml.safe_load(withdrawing(edited, NAME)).get("plugins", {}).get("enabled", [])
    assert left == [name for name in plugins.get("enabled") or [] if name != NAME]


@pytest.fixture
def world(world):
    world.env["HERMES_MANAGED_DIR"] = str(world.top / "etc")
    return world


def install(world, **options):
    return next(
        f for f in world.json("install", "--hermes", code=None, **options)["findings"] if f["check"] == "plugin"
    )


def test_a_linked_config_keeps_its_link_mode_and_owner(world):
    real = world.write(world.top / "dotfiles/hermes.yaml", COMMENTED)
    real.chmod(0o640)
    (world.home / "config.yaml").symlink_to("../dotfiles/hermes.yaml")
    before = real.stat()
    assert install(world)["level"] == "ok" and real.read_text() == COMMENTED + BLOCK
    after = real.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert install(world)["level"] == "ok" and real.stat().st_ino == after.st_ino
    world.cli("uninstall")
    assert real.read_text() == COMMENTED and (world.home / "config.yaml").is_symlink()
    assert os.listdir(real.parent) == [real.name]


def test_a_profile_without_a_config_gets_a_private_one(world):
    config = world.mkdir(world.home / "profiles/work") / "config.yaml"
    world.cli("install", "--hermes", "--profile", "work")
    assert (config.read_text(), config.stat().st_mode & 0o777) == (BLOCK, 0o600)
    assert not (world.home / "config.yaml").exists()


@pytest.mark.parametrize(
    "text", ["b: {c: 1", "\tb: 1\n", "b: *none\n", "b: !!python/tuple [1]\n", "b: 2025-13-01\n", "---\n"]
)
def test_with_a_config_that_does_not_parse_nothing_is_touched(world, text):
    config = world.write(world.home / "config.yaml", content := f"hermesd_tmp: {{max_age: 90d}}\n{text}")
    world.write(world.home / "plugins/hermesd-tmp/plugin.yaml", "version: old\n")
    world.write(world.top / "bin/systemctl", '#!/bin/sh\ntouch "$HOME/asked"\nexit 1\n').chmod(0o755)
    before = snapshot(world.top)
    said = world.cli("install", "--hermes", code=2, env={"PATH": f"{world.top}/bin:/usr/bin:/bin"})
    assert f"{config} line 2: " in said.stderr and not said.stdout and snapshot(world.top) == before
    assert "line 2" in world.cli("uninstall").stdout
    assert config.read_text() == content and os.listdir(world.home / "plugins") == []


@pytest.mark.parametrize(
    ("script", "env", "cause"),
    [
        ("touch .managed", {}, ".managed exists"),
        (":", {"HERMES_MANAGED": "nixos"}, "HERMES_MANAGED"),
        ("chmod 444 config.yaml", {}, "read-only"),
        ("ln config.yaml twin", {}, "hard links"),
        ("mkdir store; mv config.yaml store; ln -s store/config.yaml; chmod 555 store", {}, "Permission denied"),
        ("echo 'plugins: {enabled: a}' >>config.yaml", {}, "not a plain list"),
        ("mkdir ../etc; echo 'plugins: {enabled: [a]}' >../etc/config.yaml", {}, "etc/config.yaml overrides"),
    ],
)
def test_where_it_may_not_write_it_says_what_to_add(world, script, env, cause):
    config = world.write(world.home / "config.yaml", COMMENTED)
    world.sh(script, cwd=world.home)
    before = config.read_bytes()
    found = install(world, env=env)
    assert found["level"] == "warn" and "not enabled" in found["message"] and cause in found["message"]
    assert f"add {NAME} to the list plugins.enabled" in found["fix"] and config.read_bytes() == before


def test_a_managed_config_that_has_the_name_is_enough(world):
    world.write(world.home / ".managed")
    config = world.write(world.home / "config.yaml", BLOCK)
    assert install(world)["level"] == "ok"
    assert f"fix: remove {NAME}" in world.cli("uninstall").stdout and config.read_text() == BLOCK


def test_a_save_that_comes_in_between_is_not_overwritten(tmp_path):
    (path := tmp_path / "config.yaml").write_text("theirs")
    with pytest.raises(OSError, match="changed it meanwhile"):
        rewrite(str(path), b"ours", lambda: False)
    assert path.read_text() == "theirs" and os.listdir(tmp_path) == [path.name]
