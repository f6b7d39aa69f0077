"""Where temp files go."""

import os
import shutil
import subprocess
import sys

import pytest

ORDER = ["config", "TERMINAL_TEMP_DIR", "TMPDIR", "TMP", "TEMP"]


@pytest.mark.parametrize("daemon", [False, True])
def test_every_step_wins_over_the_next(world, daemon):
    folders = {name: str(world.mkdir(world.top / name)) for name in ORDER}
    world.configure(temp_dir=folders.pop("config"))
    if daemon:
        world.serve(env={"TMPDIR": str(world.top)})  # the daemon's own must not matter
    for source in ORDER:
        assert world.json("resolve", env=folders) == {
            "path": str(world.top / source),
            "source": source,
            "managed": False,
            "warnings": [],
        }
        folders.pop(source, None)
        world.configure()
    shutil.rmtree(world.cache)
    assert world.json("resolve") == {"path": str(world.cache), "source": "default", "managed": True, "warnings": []}
    assert world.cache.stat().st_mode & 0o777 == 0o700
    world.cache.chmod(0o500)
    found = world.json("resolve")
    assert (found["path"], found["source"], found["managed"]) == ("/tmp", "fallback", False)
    assert f"{world.cache} is skipped: it is not writable" in found["warnings"][0]


def test_every_skipped_value_is_named_with_its_cause(world):
    file, closed = world.write(world.top / "file"), world.mkdir(world.top / "closed")
    closed.chmod(0o500)
    world.configure(temp_dir="${UNSET}/tmp")
    env = {"TERMINAL_TEMP_DIR": "tmp", "TMPDIR": f"{world.top}/missing", "TMP": str(file), "TEMP": str(closed)}
    found = world.json("resolve", env=env)
    assert found["source"] == "default"
    assert [warning.partition(";")[0] for warning in found["warnings"]] == [
        'terminal.temp_dir "${UNSET}/tmp" is skipped: the variable "UNSET" is not set',
        'TERMINAL_TEMP_DIR "tmp" is skipped: it is a relative path',
        f'TMPDIR "{world.top}/missing" is skipped: it does not exist',
        f'TMP "{file}" is skipped: it is not a directory',
        f'TEMP "{closed}" is skipped: it is not writable',
    ]
    assert not (world.top / "missing").exists()


@pytest.mark.parametrize("value", ["~/é b/", "${HOME}/é b", "${env:HOME}/é b//"])
def test_expansion(world, value):
    world.mkdir(world.top / "é b")
    world.configure(temp_dir=value)
    assert world.cli("resolve").stdout == f"{world.top}/é b\n"


@pytest.mark.parametrize(
    "content",
    [
        b'export TMPDIR="${BASE}/\xc3\xa9 b"  # note\r\n',
        "SUB='é b'\nTMPDIR=${env:BASE}/${SUB}\n".encode("utf-16"),
        "TMPDIR=~/é b".encode("utf-8-sig"),
        "KEY=secret\nTMPDIR=~/é b\n".encode("latin-1"),
    ],
)
def test_dotenv_comes_before_the_callers_environment(world, content):
    world.mkdir(world.top / "é b")
    world.write(world.home / ".env", content)
    found = world.serve().resolve({"TMPDIR": str(world.top), "BASE": str(world.top), "HOME": str(world.top)})
    assert (found["path"], found["warnings"]) == (f"{world.top}/é b", [])


def test_accents_work_in_an_ascii_locale(world):
    world.configure(temp_dir=world.mkdir(world.top / "é b"))
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert world.cli("resolve", env=env).stdout == f"{world.top}/é b\n"
    assert os.path.isdir(world.json("new", env=env)["path"]) and world.cli("status", env=env).stdout


def test_dotenv_mistakes_are_named_and_no_secret_is(world):
    world.write(world.home / ".env", 'KEY=secret\nTMP=${TYPO}/tmp\nTMPDIR="/unclosed\n')
    found = world.json("resolve")
    assert found["source"] == "default"
    assert ".env line 3: TMPDIR" in found["warnings"][0] and '"TYPO" is not set' in found["warnings"][1]
    assert "secret" not in str(found)


def test_the_daemons_environment_counts_only_when_none_is_sent(world):
    client = world.serve(env={"TMPDIR": str(world.top)})
    assert (client.call("resolve")["source"], client.resolve({})["source"]) == ("TMPDIR", "default")


def test_what_is_not_the_users_choice_is_passed_over(world):
    scratch = str(world.mkdir(world.home / "cache/scratch"))
    session = world.json("new")["path"]
    for env in ({"TMPDIR": ""}, {"TMPDIR": scratch, "HERMES_SCRATCH_DIR": scratch}, {"TMPDIR": session}):
        found = world.json("resolve", env=env)
        assert (found["source"], found["warnings"]) == ("default", [])
    assert world.json("resolve", env={"TMPDIR": f"{world.cache}/"})["managed"]


def test_ram_and_long_paths_are_honoured_with_a_warning(world):
    long = world.mkdir(world.top / ("x" * 50))
    found = world.json("resolve", env={"TMPDIR": str(long)})
    assert found["path"] == str(long) and "too long to hold a Unix socket" in found["warnings"][0]
    found = world.json("resolve", env={"TMPDIR": "/dev/shm"})
    assert found["path"] == "/dev/shm" and "in RAM" in found["warnings"][0]


def test_a_symlinked_cache_is_the_users(world):
    old = world.write(world.top / "elsewhere/hermes_old", hours=500)
    world.cache.rmdir()
    world.cache.symlink_to(old.parent)
    found = world.json("resolve")
    assert (found["path"], found["managed"], "symlink" in found["warnings"][0]) == (str(world.cache), False, True)
    world.serve()
    assert world.json("prune", "--older-than", "0")["removed"] == 0 and old.exists()


def test_a_symlinked_home_is_ordinary(world):
    (world.top / "link").symlink_to(world.home)
    env = {"HERMES_HOME": str(world.top / "link")}
    world.job("old", 100)
    world.write("hermes_used", hours=100)
    world.python("", env={"TMPDIR": f"{world.top}/link/cache/terminal/hermes_used"})
    assert world.json("resolve", env=env)["managed"]
    assert world.json("prune", env=env)["kept"] == {"in_use": 1} and world.names() == ["hermes_used"]


def test_windows_gets_the_same_default_without_any_linux_module(tmp_path):
    """Simulated: the platform's name is changed, and the modules that Windows lacks cannot be imported."""
    code = (
        "import logging, socket, sys, yaml, dotenv\n"
        "sys.platform = 'win32'; del socket.AF_UNIX\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'pwd', 'resource', 'hermesd_tmp.linux']))\n"
        "import os; del os.geteuid\n"
        "import hermesd_tmp; print(hermesd_tmp.resolve_temp_dir())\n"
        "for call in (hermesd_tmp.cleanup_terminal_temp_cache, hermesd_tmp.Client().status):\n"
        "    try: call()\n"
        "    except hermesd_tmp.Error as error: print(error.name)"
    )
    env = {"LOCALAPPDATA": f"{tmp_path}\\Local", "TEMP": str(tmp_path), "HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed == f"{tmp_path}/Local/hermes/cache/terminal\nunsupported\nunsupported\n"
