"""config.yaml as people save it, and as they get it wrong."""

import json
import math
import os
import re

import pytest
import yaml
from support.world import DAY, HOUR, MIB, until

from hermesd_tmp.quantities import MAX_DURATION
from hermesd_tmp.settings.envfile import EnvFile
from hermesd_tmp.settings.live import Current, LiveSettings
from hermesd_tmp.settings.resolve import candidates
from hermesd_tmp.settings.values import MinFree, Settings

CLEAN = "model: x\nterminal:\n  temp_dir: /tmp/é b\nhermesd_tmp:\n  max_age: 48h\n  undo: off\n"
EXPECTED = Settings(temp_dir="/tmp/é b", max_age=48 * HOUR, undo=0)


@pytest.fixture(autouse=True)
def no_managed_scope(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(tmp_path / "none"))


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
    assert load(tmp_path, content) == Current(Settings(), EnvFile(), None)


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
        ("max_age: infinity", "max_age", MAX_DURATION),
        ("interval: infinity", "interval", MAX_DURATION),
        ("undo: Infinity", "undo", MAX_DURATION),
        ("min_idle: 'infinity'", "min_idle", MAX_DURATION),
        ("max_size: infinity", "max_size", math.inf),
        ("log_tail: infinity", "log_tail", math.inf),
    ],
)
def test_values(tmp_path, line, key, value):
    assert getattr(load(tmp_path, f"hermesd_tmp:\n  {line}\n").settings, key) == value


@pytest.mark.parametrize(
    "value",
    [
        '{"my-tool-*": 1, my-tool-big: 3, "claude-*": 0}',
        "\n    my-tool-big: 3\n    my-tool-*: '1'\n    claude-*: off",
        """'{"my-tool-*": 1, "my-tool-big": 3, "claude-*": 0}'""",
        """\"{'my-tool-*': 1, my-tool-big: 3, claude-[0-9]*: 0}\" """,
        "my-tool-*=1,my-tool-big=3,claude-*=0",
    ],
)
def test_shared_folders_add_to_the_built_in_ones(tmp_path, value):
    current = load(tmp_path, f"hermesd_tmp:\n  shared_folders: {value}\n")
    expected = {"my-tool-a": 1, "my-tool-big": 3, "claude-1000": 0, "pytest-of-me": 1, "hermes-results": 1, "other": 0}
    assert current.problem is None
    assert {name: current.settings.shared_folders.depth_of(name) for name in expected} == expected


@pytest.mark.parametrize("rest", ["", "  shared_folders:\n", "  shared_folders:\n    a: 1\n"])
def test_a_shared_folder_that_was_turned_off_stays_off_while_the_file_may_be_cut(tmp_path, rest):
    file, later = tmp_path / "config.yaml", [0]
    file.write_text("hermesd_tmp:\n  shared_folders:\n    a: 1\n    claude-*: 0\n")
    first = LiveSettings(str(tmp_path))
    first.current()
    (tmp_path / "cache/hermesd-tmp").mkdir(parents=True)
    first.remember()
    file.write_text(f"hermesd_tmp:\n{rest}")
    live = LiveSettings(str(tmp_path), lambda: file.stat().st_ctime + later[0])
    assert live.current().settings.shared_folders.depth_of("claude-1000") == 0
    later[0] = 61
    assert live.current().settings.shared_folders.depth_of("claude-1000") == 2


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("hermesd_tmp:\n  max_age: 72\n", 'line 2: hermesd_tmp.max_age: "72" has no unit; write 72h'),
        ("hermesd_tmp:\n  max_age: 0\n", "line 2: .*--older-than 0"),
        ("hermesd_tmp:\n  max_age: 1M\n", "line 2: .*month"),
        ("hermesd_tmp:\n  max_size: 10\n", "line 2: .*no unit"),
        ("hermesd_tmp:\n\tmax_age: 72h\n", "line 2: a tab"),
        ("hermesd_tmp:\n  max_age: 90d\nhermesd_tmp:\n  undo: 1h\n", "line 2: .*block at line 3: the default could"),
        ("hermesd_tmp:\n  max_age: 90\nhermesd_tmp:\n", "line 2: .*hidden"),
        ("hermesd_tmp:\n  max_age: 90d\n  max_age:\n", "line 2: .*duplicate at line 3"),
        ("hermesd_tmp:\n  maxage: 90d\nhermesd_tmp:\n", "line 2: .*did you mean max_age"),
        ("terminal:\n  max_age: 90d\n", "line 2: .*outside its section"),
        ("hermesd_tmp:\n  interval: never\n", "line 2: .*or infinity"),
        ("hermesd_tmp:\n  interval: 0\n", "line 2: .*too short"),
        ("hermesd_tmp:\n  min_free: infinity\n", "line 2: .*can never be free"),
        ("hermesd_tmp:\n  max_age: infinity 1h\n", "line 2: .*not a duration"),
        ("hermesd_tmp:\n  max_age: ${NO_SUCH}\n", 'line 2: .*"NO_SUCH" is not set; set it in .env'),
        ("hermesd_tmp:\n  max_age: ${NO_SUCH:-9d}\n", "line 2: .*without a default"),
        ("hermesd_tmp:\n  max_age: [1h]\n", "line 2: hermesd_tmp.max_age is a list"),
        ("hermesd_tmp:\n  max_age:9d\n", "line 2: .*space after the colon"),
        ("hermesd_tmp:\n  maxage: 9d\n", "line 2: .*did you mean max_age"),
        ("hermesd-tmp:\n  max_age: 9d\n", "line 1: .*did you mean hermesd_tmp"),
        ("hermesd_tmp:\nmax_age: 9d\n", "line 2: .*outside its section"),
        ("hermesd_tmp.max_age: 9d\n", "line 1: .*dotted"),
        ("hermesd_tmp:\n  manage: [/home]\n", "line 2: .*cannot be managed"),
        ("hermesd_tmp:\n  shared_folders:\n    a: 1\n    b: deep\n", 'line 4: .*"deep" is not a depth for "b"'),
        ("hermesd_tmp:\n  shared_folders: {a: -1}\n", "line 2: .*not a depth.*write 1 to 8"),
        ("hermesd_tmp:\n  shared_folders: {a: 9}\n", "line 2: .*not a depth"),
        ("hermesd_tmp:\n  shared_folders: {a/b: 1}\n", "line 2: .*is a path"),
        ("hermesd_tmp:\n  shared_folders: {'': 1}\n", "line 2: .*cannot be the name"),
        ("hermesd_tmp:\n  shared_folders:\n    a:\n", "line 3: .*not a name with a depth"),
        ("hermesd_tmp:\n  shared_folders: my-tool\n", "line 2: .*not a name with a depth"),
        ("hermesd_tmp:\n  shared_folders: [a]\n", "line 2: .*is a list; write {"),
        ("hermesd_tmp:\n  shared_folders: {a: 0, a: 1}\n", "line 2: .*two depths"),
        ("hermesd_tmp:\n  shared_folders: {claude-*: 0}\nhermesd_tmp:\n", "line 2: .*the default could remove more"),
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


@pytest.mark.parametrize(
    ("content", "warning", "settings", "kept"),
    [
        ("terminal: {temp_dir: /a}\nterminal: {cwd: .}\n", "line 2: terminal is a duplicate of line 1", {}, ["/a"]),
        ("terminal: {cwd: .}\nterminal: {temp_dir: /b}\n", "line 2: .*duplicate", {"temp_dir": "/b"}, []),
        ("terminal:\n  temp_dir: /a\n  temp_dir: /b\n", "line 2: .*duplicate at line 3", {"temp_dir": "/b"}, ["/a"]),
        ("terminal: {temp_dir: /a}\nterminal:\n", "line 1: terminal.temp_dir is hidden", {}, ["/a"]),
        ("hermesd_tmp: {}\nhermesd_tmp: {}\n", "line 2: .*duplicate of line 1", {}, []),
        ("hermesd_tmp:\n  max_age: 1h\n  max_age: 9d\n", "line 2: .*duplicate", {"max_age": 9 * DAY}, []),
        ("hermesd_tmp:\n  max_age: 9d\n  max_age: 1h\n", '"1h" applies instead of "9d"', {"max_age": HOUR}, []),
        ("hermesd_tmp: {max_age: 9}\nhermesd_tmp: {max_age: 9d}\n", "line 1: .*hidden", {"max_age": 9 * DAY}, []),
        ("hermesd_tmp: {max_age: 1h}\nhermesd_tmp: {undo: off}\n", "line 1: .*max_age is hidden", {"undo": 0}, []),
        ("hermesd_tmp: {interval: 30, max_age: 9d}\n", "line 1: .*no unit", {"max_age": 9 * DAY}, []),
        ("hermesd_tmp: {intervall: 5min}\n", "did you mean interval", {}, []),
        ("hermesd-tmp:\n", "did you mean hermesd_tmp", {}, []),
        ("max_size: 5GiB\n", "outside its section", {}, []),
        ("terminal:\n  temp_dir: 5\n", "line 2: .*not a path", {}, []),
        ("terminal:\n  temp_dir: [/a, /b]\n", "line 2: .*is a list", {}, ["/a", "/b"]),
        ("terminal:\n  temp_dir:/a\n", "line 2: .*space after the colon", {}, ["/a"]),
        ("terminal: local\n", "line 1: .*instead of keys", {}, []),
        ("terminal:\n  tempdir: /a\n", "line 2: .*did you mean temp_dir", {}, ["/a"]),
        ("terminal.temp_dir: /a\n", "line 1: .*dotted", {}, ["/a"]),
        ("temp_dir: ~/a\n", "line 1: .*outside its section", {}, ["/home/x/a"]),
        ("hermesd_tmp:\n  temp_dir: /a\n", "did you mean terminal.temp_dir", {}, ["/a"]),
    ],
)
def test_a_flaw_that_cannot_change_what_goes_is_a_warning(tmp_path, content, warning, settings, kept):
    current = load(tmp_path, content)
    assert (current.problem, current.settings) == (None, Settings(**settings))
    assert any(re.search(warning, f"{message}; {fix}") for message, fix in current.warnings), current.warnings
    assert [each.path for each in candidates(current, {"HOME": "/home/x"}) if each.lasting and not each.offered] == kept


@pytest.mark.parametrize("merges", ["<<: [*a, *b]", "<<: *b, <<: *a", "max_age: 9d, <<: *b", "<<: {<<: *b, <<: *a}"])
def test_merges_rank_as_in_pyyaml(tmp_path, merges):
    content = f"a: &a {{max_age: 9d}}\nb: &b {{max_age: 1h}}\nhermesd_tmp: {{{merges}}}\n"
    assert yaml.safe_load(content)["hermesd_tmp"] == {"max_age": "9d"}
    assert load(tmp_path, content) == Current(Settings(max_age=9 * DAY), EnvFile(), None)


@pytest.mark.parametrize("on_the_way", ["", "model: x\n", "terminal:\n  temp_dir: /tmp"])
def test_a_half_written_file_is_not_the_last_good_one(tmp_path, on_the_way):
    live = LiveSettings(str(tmp_path))
    for text in (CLEAN, on_the_way, "terminal: [\n"):
        (tmp_path / "config.yaml").write_text(text)
        current = live.current(force=True)
    assert current.problem and current.settings == EXPECTED


def test_nor_is_an_empty_one_where_temp_dir_was_the_only_setting(tmp_path):
    live = LiveSettings(str(tmp_path))
    for text in ("terminal:\n  temp_dir: /mine\n", "", "terminal: [\n"):
        (tmp_path / "config.yaml").write_text(text)
        current = live.current(force=True)
    assert current.problem and current.settings.temp_dir == "/mine"


def test_a_new_warning_is_a_change(tmp_path):
    live = LiveSettings(str(tmp_path))
    assert live.current() is live.current(force=True)
    (tmp_path / "config.yaml").write_text("terminal:\nterminal:\n")
    assert live.current().warnings


def test_a_second_terminal_block_pauses_nothing_and_the_first_temp_dir_stays(world):
    mine = world.write("mine/notes", hours=100).parent
    world.job("old", 100)
    world.write(world.home / "config.yaml", f"terminal:\n  temp_dir: {mine}\nterminal:\n  backend: local\n")
    assert world.json("resolve")["path"] == str(world.cache)
    assert world.json("prune")["kept"] == {"user_owned": 1} and world.names() == ["mine"]


def test_infinity_keeps_everything_and_stays_finite(world):
    world.configure(max_age="infinity", interval="infinity", undo="infinity", min_idle="infinity", age_by="mtime")
    os.utime(world.write("ancient"), (-(2**31), -(2**31)))
    world.serve()
    assert world.json("prune")["removed"] == world.json("prune", "--older-than", "infinity")["removed"] == 0
    session = world.json("new", "--ttl", "infinity")["path"]
    for command in (["status"], ["ls"], ["explain", session], ["pin", session, "--for", "infinity"], ["doctor"]):
        assert world.cli(*command, code=None).stdout
        assert "error" not in json.loads(world.cli(*command, "--json", code=None).stdout, parse_constant=pytest.fail)
    assert "5,000 years" in world.cli("status").stdout and "ancient" in world.names()
    assert "not a size" in world.cli("new", "--need", "infinity", code=2).stderr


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


def test_a_second_terminal_block_does_not_stop_relief_on_a_full_disk(world):
    world.small_disk("tmpfs", world.home)
    mine = world.write("mine/notes", bytes(8 * MIB), hours=60).parent
    world.write("hermes_idle", bytes(8 * MIB), hours=50)
    world.write(world.home / "config.yaml", f"terminal:\n  temp_dir: {mine}\nterminal:\n  backend: local\n")
    world.advance(50)
    world.serve()
    world.write(world.home / "filler", bytes(46 * MIB))
    until(lambda: world.names() == ["mine"])
