"""The plugin against the real daemon, with a stand-in for Hermes. tests/system runs the real Hermes."""

import functools
import os
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.plugin import load_plugin
from support.world import HOUR, IS_ROOT, OTHER_USER, USER, require, require_programs, until


@pytest.fixture
def load(world):
    return functools.partial(load_plugin, world)


def test_the_lease_is_a_ttl_that_each_turn_renews(world, load):
    client, ask = world.serve(), load()
    assert ask("[os.environ[name] for name in ('TMPDIR', 'TMP', 'TEMP')]") == [str(world.cache)] * 3
    path = ask("hermes.tool(action='dir')")["path"]
    world.advance(20)
    ask("turn()")
    evidence = client.explain(path)["evidence"]
    assert "pid" not in evidence and evidence["until"] == pytest.approx(world.now() + 24 * HOUR, abs=60)
    assert (
        ask(f"hermes.tool(action='pin', path={path!r})")["pinned"] and ask("hermes.tool(action='space')")["free_bytes"]
    )
    assert "not in the managed cache" in ask("hermes.tool(action='pin', path='/etc')")["error"]


@pytest.mark.parametrize("source", ["config", "TMPDIR"])
@pytest.mark.parametrize("length", [23, 24, 58, 59])
def test_hermes_gets_at_most_23_bytes_and_its_children_58(world, load, source, length):
    chosen = str(world.mkdir(f"{world.top}/".ljust(length, "x")))
    world.configure(temp_dir=chosen if source == "config" else None)
    world.serve()
    children, own = load(env={"TMPDIR": chosen} if source == "TMPDIR" else {})("turn()")
    assert len(own) <= 23 and os.path.realpath(own) == chosen and (own == chosen) == (length == 23)
    assert children == (chosen if length <= 58 else own) and os.listdir(chosen) == []


def test_holds_and_commands_understand_the_link(world, load):
    world.serve()
    ask = load()
    link = ask("turn()")[1]
    for name in ("a", "b", "c"):
        world.mkdir(name)
    world.spawn("sleep", "600", env={"TMPDIR": f"{link}/a"})
    world.spawn("sh", "-c", f"sleep 600; ls {link}/b/file; :")
    assert world.json("pin", f"{link}/c")["name"] == "c"
    assert world.json("prune", "--older-than", "0")["kept"] == {"in_use": 2, "pinned": 1}
    assert os.path.dirname(world.json("new", env={"TMPDIR": link})["path"]) == str(world.cache)
    os.unlink(link)  # as a cleaner of /var/tmp might
    assert ask("hermes.pre_tool_call() or os.path.realpath(tempfile.gettempdir())") == str(world.cache)


@pytest.mark.parametrize("trap", ["theirs", "open to all", "symlink", "both theirs"])
def test_a_link_directory_that_is_not_the_users_own_is_never_used(world, load, trap):
    require(IS_ROOT, "a second user needs root")
    user = 62100 + os.getpid() % 800  # whose link directories no other test uses
    subprocess.run(["chown", "-R", f"{user}:{user}", world.top], check=True)
    traps = [Path(f"{parent}/ht-{user}") for parent in ("/var/tmp", "/tmp")]
    world.cleanup.callback(subprocess.run, ["rm", "-rf", *traps])
    for each in traps[: 1 + (trap == "both theirs")]:
        each.symlink_to(world.mkdir(world.top / "elsewhere")) if trap == "symlink" else each.mkdir()
        each.chmod(0o777 if trap == "open to all" else 0o755)
        os.chown(each, *[OTHER_USER if "theirs" in trap else user] * 2)
    world.serve(user=user)
    children, own = load(user=user)("turn()")
    assert children == str(world.cache) and os.listdir(traps[0]) == []
    if trap == "both theirs":
        assert (
            own == "/tmp"
            and world.logged("no link directory")
            and "no link directory" in world.cli("doctor", user=user).stdout
        )
    else:
        assert os.path.dirname(own) == str(traps[1])


@pytest.mark.parametrize(
    ("kind", "said"), [("small", "holds only 48.0 MiB"), ("noexec", "noexec"), ("sockets", "no Unix socket")]
)
def test_where_the_cache_would_be_worse_tmpdir_is_left_alone(world, load, kind, said):
    if kind == "sockets":
        world.small_disk("tmpfs", world.home, megabytes=6000)
        world.mkdir(world.cache)
        prelude = "import socket\nbind = socket.socket.bind\ndef refuse(self, path):\n"
        prelude += (
            "    if path.startswith('/proc'): raise OSError(95, 'Operation not supported')\n    bind(self, path)\n"
        )
        world.env["TEST_PRELUDE"] = prelude + "socket.socket.bind = refuse"
    else:
        world.mount(
            "-t",
            "tmpfs",
            "-o",
            f"uid={USER}," + ("size=48m" if kind == "small" else "size=6g,noexec"),
            "none",
            world.home,
        )
    world.serve()
    assert load()("turn()") == [None, "/tmp"] and world.names() == []
    assert world.logged(said) and said in world.cli("doctor").stdout
    assert world.json("resolve")["managed"]


def test_each_turn_gets_its_own_profiles_directory_outside_that_profile(world, load):
    reviewer = world.mkdir(world.home / "profiles/code-reviewer")
    world.configure(home=reviewer, max_age="1h")
    world.serve()
    ask = load()
    for _ in range(2):
        children, own = ask(f"turn({str(reviewer)!r})")
        directory, session = Path(own).resolve(), Path(ask("hermes.tool(action='dir')")["path"])
        assert Path(children).resolve() == directory == session.parent and world.home in directory.parents
        assert reviewer not in directory.parents and ask(f"turn({str(world.home)!r})")[0] == str(world.cache)
    assert ask(f"turn({str(reviewer)!r}) and hermes.post_llm_call() or os.environ['TMPDIR']") == str(world.cache)
    old, pinned = (world.write(directory / name, hours=2) for name in ("hermes_old", "hermes_pinned"))
    inside = {"env": {"HERMES_HOME": str(reviewer), "TMPDIR": children}}
    assert world.json("resolve", **inside)["path"] == f"{reviewer}/cache/terminal"
    assert world.json("pin", "hermes_pinned", **inside)["name"] == "profile-tmp/hermes_pinned"
    world.advance(1.1)
    until(lambda: not old.exists())
    assert world.json("restore", old, **inside)["paths"] == [str(old)] and pinned.exists()


def test_a_profiles_directory_follows_a_rename_and_ages_after_a_deletion(world, load):
    profiles = world.home / "profiles"
    world.serve()
    ask = load()
    for name in ("work", "play"):
        directory = Path(ask(f"turn({str(world.mkdir(profiles / name))!r})")[1]).resolve()
        world.cli("pin", "--profile", name, world.write(directory / "notes", name))
    world.stop()
    (profiles / "work").rename(profiles / "job")
    shutil.rmtree(profiles / "play")
    world.cli("prune")
    assert world.json("explain", "--profile", "job", "notes")["reason"] == "pinned"
    assert [path.read_text() for path in world.cache.glob("profile-play-*/notes")] == ["play"]


def test_what_a_gateway_loads_over_the_variables_is_undone(world, load):
    chosen, stale = (world.mkdir(world.top / name) for name in ("chosen", "stale"))
    world.configure(temp_dir=chosen)
    world.serve()
    ask = load()
    for hook in ("turn()", "hermes.pre_tool_call()"):
        assert ask(f"[os.environ.update(TMPDIR={str(stale)!r}), {hook}, os.environ['TMPDIR']]")[-1] == str(chosen)
    world.configure()
    assert ask("turn()")[0] == str(stale)


def test_under_run_the_files_go_with_the_session(world, load):
    world.serve()
    ask = load(*world.program, "run", "--rm", "--")
    children, own = ask("turn()")
    assert Path(children).parent == world.cache and len(own) <= 23 and os.path.realpath(own) == children
    assert ask("hermes.tool(action='dir')")["path"].startswith(f"{children}/") and ask("tempfile.mkdtemp()")
    ask.process.stdin.close()
    assert ask.process.wait() == 0 and world.names() == [] and world.logged("under hermesd-tmp run")


@pytest.mark.parametrize("is_managed", [False, True])
def test_hermess_scratch_is_left_to_it_only_if_it_is_managed(world, load, is_managed):
    scratch = str(world.mkdir(world.home / "cache/scratch"))
    world.configure(manage="[terminal, scratch]" if is_managed else "[terminal]")
    world.serve()
    children, own = load(env=dict.fromkeys(["TMPDIR", "TMP", "TEMP", "HERMES_SCRATCH_DIR"], scratch))("turn()")
    assert children == os.path.realpath(own) == (scratch if is_managed else str(world.cache)) and len(own) <= 23


def test_a_temp_directory_is_no_part_of_a_repository_of_the_home(world, load):
    require_programs("git")
    world.sh("git init -q", cwd=world.home)
    world.serve()
    script = 'cd "$(mktemp -d)"; git rev-parse --git-dir 2>/dev/null || echo none'
    ask = load(env={"GIT_CEILING_DIRECTORIES": "/mine"})
    assert ask(f"os.popen({script!r}).read()") == world.cli("run", "--", "sh", "-c", script).stdout == "none\n"
    assert ask("os.environ['GIT_CEILING_DIRECTORIES']").startswith("/mine:")


def test_a_script_in_a_temp_directory_does_not_find_hermess_keys(world, load):
    world.write(world.home / ".env", "API_KEY=hunter2\n")
    world.serve()
    assert load()("turn()")[0] == str(world.cache)
    script = world.write("tmp.a/script.py", "import dotenv, os; dotenv.load_dotenv(); print(os.environ.get('API_KEY'))")
    assert world.run(world.program[0], script, env={"PYTHONPATH": os.path.dirname(world.program[1])}).stdout == "None\n"


def test_a_path_that_needs_quotes_is_given_as_the_link(world, load):
    world.configure(temp_dir=(chosen := world.mkdir(world.top / "my own temp")))
    world.serve()
    children, own = load()("turn()")
    assert children == own and Path(own).resolve() == chosen


def test_with_the_daemon_down_it_changes_nothing_until_there_is_one(world, load):
    ask = load()
    assert (ask("turn()"), ask("hermes.has_tool")) == ([None, "/tmp"], False) and "error" in ask(
        "hermes.tool(action='dir')"
    )
    world.serve()
    assert ask("hermes.pre_gateway_dispatch() or (os.environ['TMPDIR'], hermes.has_tool)") == [str(world.cache), True]
    world.stop()
    assert ask("turn()")[0] == str(world.cache)


def test_it_waits_longer_once_for_a_daemon_that_is_being_started(world):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(world.socket))
        listener.listen()
        world.own(world.socket)
        code = "from hermesd_tmp.hermes_plugin import *\nfrom unittest.mock import Mock\nimport os\n"
        code += "from hermesd_tmp.hermes_plugin import daemon; daemon.PATIENCE = 0.001; daemon.FIRST_PATIENCE = 60\n"
        code += "register(Mock()); print(os.environ.get('TMPDIR'))"
        env = {"PYTHONPATH": os.path.dirname(world.program[1])}
        hermes = world.spawn(world.program[0], "-c", code, env=env, stdout=subprocess.PIPE, text=True)
        assert select.select([listener], [], [], 30)[0]
        script = f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" serve 3<&{listener.fileno()}'
        world.spawn("bash", "-c", script, "-", *world.program, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL)
        assert hermes.stdout.read() == f"{world.cache}\n"


def test_a_slow_daemon_is_given_up_on_and_not_waited_for_again(world, load):
    world.serve()
    world.freeze(world.daemon)
    ask = load()
    assert not ask("hermes.has_tool")
    world.daemon.send_signal(signal.SIGCONT)
    assert (ask("turn()"), ask("hermes.has_tool")) == ([None, "/tmp"], False)
