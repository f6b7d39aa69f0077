"""The command line as a person meets it."""

import contextlib
import os
import pty
import re
import termios

import pytest
from support.world import MIB

LONG = "a-directory-with-a-long-name-as-pytest-or-npm-make-them"


def on_a_terminal(world, *arguments, env=None):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process = world.spawn(*world.program, *arguments, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        text = b""
        while chunk := screen.read(4096):
            text += chunk
    process.wait()
    return text.decode().replace("\r\n", "\n").replace("\r\x1b[K", "")


@pytest.fixture
def busy(small_disk):
    world = small_disk
    world.job("proc_0123456789ab", 100)
    world.serve()
    world.cli("run", "--name", "the nightly build of the whole monorepo", "--", "true")
    world.write(f"{LONG}/data", bytes(30 * MIB))
    world.python("f = open('data')", cwd=world.cache / LONG)
    event = world.events()
    world.fill_to(2 * MIB)
    event("space.low")
    return world


def words_in(text):
    """Without figures and spans of time, which move on between two runs."""
    return re.findall(r"[^\s\d]+", re.sub(r"\d+\s+(second|minute|hour|day)s?", "", text))


def test_output_fits_80_columns_and_breaks_no_word(busy):
    commands = [
        "status",
        "ls",
        "history",
        "doctor",
        "du",
        "help",
        "help rm",
        f"explain {LONG}",
        f"rm {LONG}",
        "rm typo",
    ]
    for command in map(str.split, [*commands, "prune -n --older-than 0", "new --need 1G"]):
        shown = on_a_terminal(busy, *command, env={"NO_COLOR": "1"})
        assert "\x1b" not in shown and [line for line in shown.split("\n") if len(line) > 80] == [], command
        if command[0] in ("explain", "rm", "new"):
            piped = busy.cli(*command, code=None)
            assert words_in(shown) == words_in(piped.stdout + piped.stderr)


def test_colour_only_on_a_terminal_and_a_cut_is_said(busy):
    for command in ("status", "ls", "doctor"):
        assert "\x1b[" in on_a_terminal(busy, command) and "\x1b" not in busy.cli(command, code=None).stdout
    assert "cut short" in on_a_terminal(busy, "ls") and LONG in on_a_terminal(busy, "ls")
    assert "and 1 more" in busy.cli("ls", "--limit", "1").stdout


def test_help_and_near_misses(world):
    assert re.search(r"free space:\n  rm ", world.cli("help").stdout)
    assert "--older-than" in world.cli("help", "prune").stdout and world.cli("list").stdout == "The cache is empty.\n"
    assert "did you mean status?" in world.cli("stauts", code=2).stderr


def test_several_names_and_globs(either):
    for name in ("pip-1", "pip-2", "a", "b"):
        either.write(name)
    assert either.cli("pin", "pip-*", "typo", "a", code=1).stdout.count("Pinned") == 3
    assert [row["reason"] for row in either.json("explain", "a", "b")["results"]] == ["pinned", "active"]
    assert either.cli("unpin", "*").stdout.count("Unpinned") == 3
    assert sorted(either.cli("complete", "pin").stdout.split()) == either.names()


def test_doctor_shows_the_settings_of_every_profile(world):
    work = world.mkdir(world.home / "profiles/work")
    world.configure(home=work, max_age="90d")
    world.configure(home=world.mkdir(world.home / "profiles/bad"), max_age="72")
    shown = world.cli("doctor", code=1).stdout
    assert "max_age=72h" in shown and "profile work: max_age=90d" in shown and re.search("fail.*profile bad", shown)
