"""config.yaml as people save it, and as they get it wrong."""

import math
import os

import pytest
from support.world import DAY, HOUR, MIB, until

from hermesd_tmp.rules.policy import MinFree, Settings
from hermesd_tmp.settings.live import LiveSettings

CLEAN = "model: x\nterminal:\n  temp_dir: /tmp/é b\nhermesd_tmp:\n  max_age: 48h\n  undo: off\n"
EXPECTED = Settings(temp_dir="/tmp/é b", max_age=48 * HOUR, undo=0)


def load(tmp_path, content):
    (tmp_path / "config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return LiveSettings(str(tmp_path)).current()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# note\n" + CLEAN.replace("48h", "48h  # two days") + "other:\n...\n",
        CLEAN.replace("off", "no"),
        CLEAN.replace("off", "False"),
        CLEAN.replace("off", "'OFF'"),
        CLEAN + "  max_size:\n",
        CLEAN + "model: !!python/tuple [a]\nmodel: twice\n",
        """{"terminal": {temp_dir: '/tmp/é b'}, hermesd_tmp: {"max_age": "2d", undo: false}}""",
        "base: &b {max_age: 48h, undo: 1h}\nterminal: {temp_dir: /tmp/é b}\nhermesd_tmp:\n  <<: *b\n  undo: off\n",
    ],
)
def test_every_way_of_saving_gives_the_clean_result(tmp_path, content):
    current = load(tmp_path, content)
    assert (current.settings, current.problem) == (EXPECTED, None)


@pytest.mark.parametrize("content", ["", "# nothing\n", "terminal:\nhermesd_tmp:\n", "hermesd_tmp: {}\n", "---\n"])
def test_empty_sections_give_the_defaults(tmp_path, content):
    assert load(tmp_path, content)[::2] == (Settings(), None)


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("min_free: 5%", "min_free", MinFree(math.inf, 0.05)),
        ("min_free: off", "min_free", MinFree(0, 0)),
        ("log_tail: off", "log_tail", math.inf),
        ("max_size: 500M", "max_size", 500 * MIB),
        ("manage: [scratch, terminal]", "manage", ("terminal", "scratch")),
        ("manage: '[terminal, scratch]'", "manage", ("terminal", "scratch")),
        ("manage: []", "manage", ()),
    ],
)
def test_values(tmp_path, line, key, value):
    assert getattr(load(tmp_path, f"hermesd_tmp:\n  {line}\n").settings, key) == value


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("hermesd_tmp:\n  max_age: 72\n", 'line 2: hermesd_tmp.max_age: "72" has no unit; write 72h'),
        ("hermesd_tmp:\n  max_age: 0\n", "line 2: .*--older-than 0"),
        ("hermesd_tmp:\n  max_age: 1M\n", "line 2: .*month"),
        ("hermesd_tmp:\n  max_size: 10\n", "line 2: .*no unit"),
        ("hermesd_tmp:\n\tmax_age: 72h\n", "line 2: a tab"),
        ("hermesd_tmp:\n  max_age: 1h\n  max_age: 9d\n", "line 3: .*duplicate of line 2"),
        ("hermesd_tmp: {}\nhermesd_tmp: {}\n", "line 2: .*duplicate of line 1"),
        ("terminal:\n  temp_dir: /a\n  temp_dir: /b\n", "line 3: .*duplicate"),
        ("hermesd_tmp:\n  max_age: [1h]\n", "line 2: hermesd_tmp.max_age is a list"),
        ("hermesd_tmp:\n  max_age:9d\n", "line 2: .*space after the colon"),
        ("terminal:\n  temp_dir: 5\n", "line 2: .*not a path"),
        ("hermesd_tmp:\n  maxage: 9d\n", "line 2: .*did you mean max_age"),
        ("hermesd-tmp:\n  max_age: 9d\n", "line 1: .*did you mean hermesd_tmp"),
        ("terminal:\n  tempdir: /a\n", "line 2: .*did you mean temp_dir"),
        ("hermesd_tmp:\nmax_age: 9d\n", "line 2: .*outside its section"),
        ("hermesd_tmp.max_age: 9d\n", "line 1: .*dotted"),
        ("hermesd_tmp:\n  manage: [/home]\n", "line 2: .*cannot be managed"),
        ("a: 1\nb: caf\xe9\n".encode("latin-1"), "line 2: .*not UTF-8"),
        ("a: 1\nb: \0\n", "line 2: .*control character"),
        ("a: 1\n---\nb: 2\n", "line 3: .*second YAML document"),
        pytest.param(BOMB, "line 7: aliases expand", id="bomb"),
        pytest.param("a: " + "[" * 100_000, "line 1: .*nest", id="deep"),
        pytest.param("#" * (MIB + 1), "is over 1 MiB", id="large"),
    ],
)
def test_a_flaw_is_named_with_file_line_and_cause(tmp_path, content, message):
    with pytest.raises(Exception, match=f"config.yaml {message}"):
        raise load(tmp_path, content).problem


def test_a_fifo_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "config.yaml")
    assert "not a regular file" in str(LiveSettings(str(tmp_path)).current().problem)


def test_a_bad_config_deletes_nothing_and_still_hands_out_paths(world):
    chosen = world.mkdir(world.top / "chosen")
    world.job("old", 100)
    world.configure(temp_dir=chosen, max_age=72)
    assert "config.yaml line 4" in world.cli("prune", code=2).stderr
    resolved = world.cli("resolve")
    assert (resolved.stdout, "line 4" in resolved.stderr) == (f"{chosen}\n", True)
    assert len(world.names()) == 3


def test_the_daemon_pauses_on_a_bad_config_and_resumes_without_a_restart(world):
    chosen = world.mkdir(world.top / "chosen")
    world.configure(temp_dir=chosen)
    client = world.serve()
    world.write(world.home / "config.yaml", "terminal: [\n")
    world.logged("Nothing is removed until")
    world.job("old", 100)
    world.advance(2)
    world.cli("prune", code=2)
    status = client.status({})
    assert (status["path"], status["next_sweep"], len(world.names())) == (str(chosen), None, 3)
    assert "config.yaml line" in status["warnings"][0]
    world.configure(max_age="4d")
    until(lambda: not world.names())
    assert client.status({})["settings"]["max_age"] == 4 * DAY
