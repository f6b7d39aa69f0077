"""Hermes's managed scope, and ${VAR} in settings."""

import shutil
import time

import pytest
from support.world import DAY, HOUR, until

from hermesd_tmp.cli.units import SERVICE, unit_text
from hermesd_tmp.settings.live import GRACE, LiveSettings
from hermesd_tmp.settings.resolve import candidates
from hermesd_tmp.settings.values import Settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(tmp_path / "etc"))
    return tmp_path


def load(home, own="", managed="", own_env="", managed_env=""):
    for name, text in {
        "config.yaml": own,
        "etc/config.yaml": managed,
        ".env": own_env,
        "etc/.env": managed_env,
    }.items():
        (home / name).write_text(text)
    return LiveSettings(str(home)).current()


def test_it_overrides_key_by_key(home):
    own = "terminal: {temp_dir: /own}\nhermesd_tmp: {max_age: 1, undo: 1h}\n"
    current = load(home, own, "terminal: {temp_dir: /theirs}\nhermesd_tmp: {max_age: 90d}\n")
    assert (current.settings, current.problem) == (Settings("/theirs", max_age=90 * DAY, undo=HOUR), None)
    assert [(each.path, each.offered) for each in candidates(current, {})] == [("/theirs", True), ("/own", False)]
    assert ["is overridden by line" in message for message, _ in current.warnings] == [True, True]


def test_an_empty_managed_section_overrides_nothing_and_an_empty_key_shortens_nothing(home):
    own = "hermesd_tmp: {max_age: 90d}\n"
    assert load(home, own, "hermesd_tmp:\n").settings.max_age == 90 * DAY
    assert "the default could remove more" in str(load(home, own, "hermesd_tmp:\n  max_age:\n").problem)


@pytest.mark.parametrize("managed", ["a: 1\nb: {", "hermesd_tmp:\n  max_age: 90\n"])
def test_a_flaw_there_pauses_and_names_that_file(home, managed):
    current = load(home, "terminal: {temp_dir: /own}\n", managed)
    assert f"{home}/etc/config.yaml line 2" in str(current.problem) and current.settings.temp_dir == "/own"


def test_its_env_file_wins_and_the_users_location_is_still_theirs(home):
    current = load(home, own_env="BASE=/b\nTMPDIR=/own\n", managed_env="TMPDIR=${BASE}/theirs\n")
    found = candidates(current, {"TMPDIR": "/shell"})
    assert [(each.path, each.lasting, each.offered) for each in found] == [
        ("/b/theirs", True, True),
        ("/own", True, False),
    ]
    assert found[0].label == "TMPDIR in the managed .env"


@pytest.mark.parametrize(("own_env", "managed_env", "days"), [("", "", 5), ("N=6", "", 6), ("N=6", "N=7", 7)])
def test_where_a_variable_comes_from(home, monkeypatch, own_env, managed_env, days):
    monkeypatch.setenv("N", "5")
    monkeypatch.setenv("AREA", "scratch")
    current = load(home, "hermesd_tmp:\n  max_age: ${N}d\n  manage: ['${AREA}']\n", "", own_env, managed_env)
    assert (current.settings, current.problem) == (Settings(max_age=days * DAY, manage=("scratch",)), None)


@pytest.mark.parametrize(("line", "cause"), [("AGE=", '"AGE" is not set'), ("AGE=9", '(from "${AGE}"): "9" has no')])
def test_a_bad_variable_pauses(home, line, cause):
    assert cause in str(load(home, "hermesd_tmp:\n  max_age: ${AGE}\n", own_env=line).problem)


@pytest.mark.parametrize("own", ["", "hermesd_tmp: {max_age: 1h}\n"])
def test_a_managed_key_that_vanishes_still_applies_for_a_while(home, own):
    load(home, own, "hermesd_tmp: {max_age: 90d}\n")
    now = [time.time()]
    live = LiveSettings(str(home), lambda: now[0])
    live.current()
    shutil.rmtree(home / "etc")
    assert live.current().settings.max_age == 90 * DAY
    now[0] = time.time() + GRACE + 1
    assert live.current().settings.max_age == (HOUR if own else 72 * HOUR)


def test_the_unit_gets_the_directory(home):
    assert f'\nEnvironment="HERMES_MANAGED_DIR={home}/etc"\nExecStart=' in unit_text(SERVICE, ["/bin/x"], "/h")


def test_the_daemon_follows_both_managed_files(world):
    managed = world.top / "etc"
    world.env["HERMES_MANAGED_DIR"] = str(managed)
    world.serve()
    world.write(managed / ".env", "AGE=90d\n")
    world.write(managed / "config.yaml", "hermesd_tmp:\n  max_age: ${AGE}\n")
    world.logged("max_age 90 days")
    world.job("old", 100)
    assert world.json("prune")["removed"] == 0
    world.write(managed / ".env", "AGE=4d\n")
    world.logged("max_age 4 days")
    world.advance(2)
    until(lambda: not world.names())
