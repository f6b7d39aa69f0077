"""`resolve --export` in real shells, and the variables that `run` sets for other agents."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from support.world import IS_ROOT, require, require_programs

TEMP, OF_AGENTS = ("TMPDIR", "TMP", "TEMP"), ("CLAUDE_CODE_TMPDIR", "BUN_TMPDIR")
ALL = (*TEMP, *OF_AGENTS)
SH, FISH = 'eval "$(hermesd-tmp resolve --export)"', "hermesd-tmp resolve --export | source"
NO_LINKS = {"TEST_PRELUDE": "from hermesd_tmp.hermes_plugin import links; links._PARENTS = ()"}


@pytest.fixture
def world(world):
    command = world.write(world.top / "bin/hermesd-tmp", f'#!/bin/sh\nexec {shlex.join(world.program)} "$@"\n')
    command.chmod(0o755)
    world.env["PATH"] = f"{command.parent}:{world.env['PATH']}"
    return world


def after(world, script=SH, shell="sh", **options):
    """The environment of a shell's commands once it has run a script. `world.said` is its standard error."""
    require_programs(shell)
    done = world.run(shell, "-c" if shell == "fish" else "-euc", f"{script}\nenv -0", **options)
    world.said = done.stderr
    return dict(each.split("=", 1) for each in done.stdout.split("\0")[:-1])


def places(env, names=ALL):
    return {env.get(name) for name in names}


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_a_shell_gets_every_variable_on_a_machine_without_hermes(world, shell):
    shutil.rmtree(world.home)
    env = after(world, FISH if shell == "fish" else SH, shell, env={"SHELL": "/bin/sh" if shell == "fish" else "fish"})
    assert places(env, (*ALL, "GIT_CEILING_DIRECTORIES")) == {str(world.cache)}
    assert world.said == "" and world.names() == []


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
@pytest.mark.parametrize(
    "name", ["a'b''\"$(id)`id`", "\\'\\\\ (id){,}*!;\\", "a\n\tb\n_", os.fsdecode(b"\xff\xc3\xa9\\x41")]
)
def test_quoting_holds_for_any_path(world, shell, name):
    path = str(world.mkdir(world.top / name))
    env = after(world, FISH if shell == "fish" else SH, shell, env=NO_LINKS | {"TERMINAL_TEMP_DIR": path})
    assert places(env) == {path} and "GIT_CEILING_DIRECTORIES" not in env


def test_the_syntax_can_be_named_and_there_is_json(either):
    assert f"set -gx TMPDIR '{either.cache}';\n" in either.cli("resolve", "--export", "fish").stdout
    assert f"export TMPDIR={either.cache};\n" in either.cli("resolve", "--export=sh").stdout
    assert places(either.json("resolve", "--export")["variables"]) == {str(either.cache)}
    assert either.cli("resolve", "--export", "csh", code=2).stdout == ""


def test_evaluating_it_again_changes_nothing(either):
    once = after(either, env={"GIT_CEILING_DIRECTORIES": "/mine"})
    assert once["GIT_CEILING_DIRECTORIES"] == f"/mine:{either.cache}"
    assert after(either, f"{SH}; {SH}", env=once) == once and either.said == ""


def test_a_nested_shell_follows_the_settings_as_they_are_now(world):
    outer = after(world)
    other = after(world, env=outer | {"HERMES_HOME": f"{world.top}/other"})
    assert places(other) == {f"{world.top}/other/cache/terminal"}
    world.configure(temp_dir=(chosen := world.mkdir(world.top / "chosen")))
    inner = after(world, env=outer)
    world.configure()
    assert places(inner) == {str(chosen)} and places(after(world, env=inner)) == {str(world.cache)}


@pytest.mark.parametrize("script", [f"export BUN_TMPDIR=/mine; {SH}", f"{SH}; export BUN_TMPDIR=/mine; {SH}"])
def test_a_variable_that_the_user_has_set_stays(world, script):
    env = after(world, script)
    assert env["BUN_TMPDIR"] == "/mine" and places(env, ALL[:4]) == {str(world.cache)}
    inside = after(world, "exec hermesd-tmp run -- env -0", env=env)
    assert inside["BUN_TMPDIR"] == "/mine" and places(inside, ALL[:4]) == {str(world.cache / world.names()[0])}


def test_the_others_follow_the_users_own_tmpdir(world):
    own = str(world.mkdir(world.top / "own"))
    world.configure(temp_dir=world.mkdir(world.top / "for-hermes"))
    assert places(after(world, f"{SH}; export TMPDIR={own}; {SH}")) == {own}
    broken = after(world, env={"TMPDIR": "/nonexistent"})
    assert broken["TMPDIR"] == "/nonexistent" and places(broken, ALL[1:]) == {None}


@pytest.mark.parametrize("outer", [":", SH, "export TMPDIR=$HOME"])
def test_under_run_all_point_at_the_session_even_after_an_rc_file(world, outer):
    inner = shlex.quote(f"{SH}; env -0")
    env = after(world, f"{outer}; exec hermesd-tmp run -- hermesd-tmp run --rm -- sh -c {inner}")
    assert len(places(env)) == 1 and Path(env["TMPDIR"]).name.startswith("s-") and not os.path.exists(env["TMPDIR"])
    assert env["GIT_CEILING_DIRECTORIES"] == str(world.cache)


@pytest.mark.parametrize("name", ["h" * 70, "a b"])
def test_a_path_that_is_long_or_needs_quotes_gets_a_link(world, name):
    world.env["HERMES_HOME"] = str(world.top / name)
    cache = world.top / name / "cache/terminal"
    env = after(world)
    (link,) = places(env)
    assert Path(link).readlink() == cache and world.said == "" and after(world, env=env) == env
    world.library(f"import socket; socket.socket(socket.AF_UNIX).bind('{link}/{'s' * 80}')")
    assert json.loads(world.cli("resolve", "--json", env=env).stdout)["managed"]
    inside = after(world, "exec hermesd-tmp run -- env -0", env=env)
    session = Path(inside["TMPDIR"])
    assert session.parent == cache and places(inside, OF_AGENTS) == {f"{link}/{session.name}"}


def test_a_long_path_without_a_link_is_not_handed_out(world):
    world.env |= NO_LINKS | {"HERMES_HOME": str(world.top / ("h" * 70))}
    assert places(after(world)) == {None} and "too long" in world.said
    assert places(after(world, "exec hermesd-tmp run -- env -0"), OF_AGENTS) == {None}


@pytest.mark.parametrize("shell", ["sh", "fish"])
@pytest.mark.parametrize(("options", "why"), [("size=16m", "holds only"), ("size=1000t,noexec", "noexec")])
def test_a_cache_that_is_worse_than_tmp_is_taken_back(world, shell, options, why):
    outer = after(world)
    world.mount("-t", "tmpfs", "-o", options, "worse", world.home)
    world.own(world.home)
    env = after(world, FISH if shell == "fish" else SH, shell, env=outer)
    assert places(env, (*ALL, "HERMESD_TMP_EXPORTED")) == {None} and why in world.said
    inside = after(world, "exec hermesd-tmp run -- env -0")
    assert places(inside, OF_AGENTS) == {None if why == "noexec" else inside["TMPDIR"]}


def test_a_cache_without_sockets_is_not_handed_out(world):
    prelude = "import socket\ndef bind(*_): raise OSError(95, 'Not supported')\nsocket.socket.bind = bind"
    assert places(after(world, env={"TEST_PRELUDE": prelude})) == {None} and "no Unix socket" in world.said


def test_root_does_not_get_a_users_cache(world):
    require(IS_ROOT, "needs root")
    assert places(after(world, user=0)) == {None} and "another user's" in world.said


@pytest.mark.parametrize("trouble", ["hung daemon", "no profile", "no cache", "no command"])
def test_a_failure_leaves_the_shell_working(world, trouble):
    if trouble == "hung daemon":
        world.serve()
        world.freeze(world.daemon)
    elif trouble == "no profile":
        world.write(world.home / "active_profile", "gone")
    elif trouble == "no cache":
        world.env["HERMES_HOME"] = str(world.write(world.top / "file"))
    else:
        (world.top / "bin/hermesd-tmp").unlink()
    assert places(after(world)) == {None} and "hermesd-tmp" in world.said


def test_a_bad_config_is_not_repeated_by_every_shell(world):
    world.configure(max_age="72")
    assert places(after(world)) == {str(world.cache)} and world.said == ""
