"""Each reason to keep an idle entry: it holds, `explain` names the evidence, and it ends."""

import mmap
import os
import shutil
import subprocess

import pytest
from support.world import HOUR, IS_ROOT, OTHER_USER, USER, require, until

from hermesd_tmp.linux import process
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.sweep import sweep
from hermesd_tmp.service.sessions import open_session


def kept(world, name, reason, **options):
    """The entry outlasts a prune, for this reason. Returns the evidence."""
    assert world.json("prune", **options)["kept"] == {reason: 1}
    answer = world.json("explain", name, **options)
    assert (answer["keep"], answer["reason"]) == (True, reason)
    return answer["evidence"]


def goes(world):
    world.advance(73)
    assert world.json("prune")["removed"] == 1 and world.names() == []


# The path is built at run time, so that it is in no process's arguments.
AT = "os.chdir(os.environ['DIRECTORY']); "
THREAD = """
import ctypes, threading
ready = threading.Event()
def work():
    assert ctypes.CDLL(None).unshare({flag}) == 0
    {action}
    ready.set()
    time.sleep(600)
threading.Thread(target=work).start()
ready.wait()
"""
USES = {
    "open": (AT + "f = open('sub/file'); os.chdir('/')", "open"),
    "writing": (AT + "f = open('sub/file', 'a'); os.chdir('/')", "writing"),
    "deleted": (AT + "f = open('sub/file'); os.unlink('sub/file'); os.chdir('/')", "open"),
    "cwd": (AT + "os.chdir('sub')", "cwd"),
    "flock": (AT + "import fcntl; fcntl.flock(os.open('.', 0), fcntl.LOCK_SH); os.chdir('/')", "open"),
    "mapped": (
        AT + "import ctypes; f = os.open('sub/file', 0); ctypes.CDLL(None).mmap(0, 2, 1, 1, f, 0)\n"
        "os.close(f); os.chdir('/')",
        "mapped",
    ),
    "socket": (AT + "import socket; s = socket.socket(1); s.bind('sub/s'); s.listen(); os.chdir('/')", "socket"),
    "beyond-path-max": (AT + "[(os.mkdir('d' * 200), os.chdir('d' * 200)) for _ in range(30)]", "cwd"),
    "thread-cwd": (THREAD.format(flag=0x200, action=AT + "os.chdir('sub')"), "cwd"),
    "thread-descriptor": (THREAD.format(flag=0x400, action="os.open(os.environ['DIRECTORY'] + '/sub', 0)"), "open"),
    "mapped-with-newline": (
        AT + "import ctypes; f = os.open('sub/a\\nb', os.O_CREAT | os.O_RDWR); os.write(f, b'x')\n"
        "ctypes.CDLL(None).mmap(0, 1, 1, 1, f, 0); os.close(f); os.chdir('/')",
        "mapped",
    ),
    "main-thread-gone": (
        AT + "import ctypes, threading; threading.Thread(target=time.sleep, args=[600]).start()\n"
        "print(flush=True); ctypes.CDLL(None).pthread_exit(0)",
        "cwd",
    ),
}


@pytest.mark.parametrize(("code", "how"), USES.values(), ids=USES)
def test_in_use(world, code, how):
    world.write("work/sub/file")
    user = world.python(code, env={"DIRECTORY": str(world.cache / "work")})
    world.advance(100)
    evidence = kept(world, "work", "in_use")
    assert evidence["how"] == how
    if how != "socket":
        assert evidence["pid"] == user.pid and "python" in evidence["command"]
    world.end(user)
    goes(world)


def test_a_mapped_file_in_an_entry_with_a_newline_in_its_name(world):
    world.write("a\nb/file")
    code = "import ctypes; f = os.open('a\\nb/file', 0); ctypes.CDLL(None).mmap(0, 2, 1, 1, f, 0); os.close(f)"
    world.python(code, cwd=world.cache)
    world.advance(100)
    assert kept(world, "a\nb", "in_use")["how"] == "mapped"


def test_arguments_count_after_the_main_thread_has_ended(world):
    work = world.mkdir("work")
    code = "import ctypes, threading, time; threading.Thread(target=time.sleep, args=[600]).start()\n"
    user = world.spawn(world.program[0], "-c", f"{code}ctypes.CDLL(None).pthread_exit(0)", work)
    until(lambda: not process.read_proc(f"/proc/{user.pid}/cmdline") and process.find(user.pid))
    until(lambda: b") Z " in process.read_proc(f"/proc/{user.pid}/stat"))
    world.advance(100)
    assert kept(world, "work", "in_use")["pid"] == user.pid


def test_a_root_directory_is_in_use(world):
    require(IS_ROOT, "chroot needs root")
    world.mkdir("jail")
    world.python("os.chroot(os.environ['JAIL'])", env={"JAIL": str(world.cache / "jail")}, user=0)
    os.chown(world.cache, 0, 0)
    world.advance(100)
    assert kept(world, "jail", "in_use", user=0)["how"] == "root"


NOT_DUMPABLE = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)\n"


@pytest.mark.parametrize("hidepid", [0, 1, 2])
def test_what_a_non_dumpable_process_holds(world, hidepid):
    require(IS_ROOT, "mounting needs root")
    script = f"mount -t proc -o hidepid={hidepid} proc /proc && "
    script += f'exec setpriv --reuid={USER} --regid={USER} --clear-groups "$@"'
    inside = {"prefix": ["unshare", "--mount", "sh", "-c", script, "-"], "user": 0}
    world.write("work/deep/file")
    world.spawn("sleep", "600")  # so that /proc does not look empty
    holder = world.python(NOT_DUMPABLE + "f = open('work/deep/file')", cwd=world.cache)
    world.job("quiet", 0, pid=holder.pid, exit=None)
    world.json("new", "--pid", holder.pid, **inside)
    world.json("new", "--pid", holder.pid)
    world.advance(100)
    assert world.json("prune", **inside)["kept"] == {"in_use": 1, "leased": 2, "running": 1}
    assert ("hidepid" if hidepid else "non-dumpable") in world.cli("doctor", **inside).stdout
    world.end(holder)
    world.advance(73)
    assert world.json("prune", **inside)["removed"] == 4


@pytest.mark.parametrize("how", ["exe", "tmpdir", "argument", "script"])
def test_in_use_by_name(world, how):
    work = world.mkdir("work")
    shutil.copy("/bin/sleep", work)
    user = {
        "exe": lambda: world.spawn("sleep", "600", executable=work / "sleep"),
        "tmpdir": lambda: world.spawn("sleep", "600", env={"TMPDIR": f"{work}/"}),
        "argument": lambda: world.spawn("sh", "-c", "sleep 600; :", f"--out={work}/result"),
        "script": lambda: world.spawn("sh", "-c", f"sleep 600; ls '{work}'; ls"),
    }[how]()
    world.advance(100)
    assert kept(world, "work", "in_use")["pid"] == user.pid
    world.end(user)
    goes(world)


@pytest.mark.parametrize("spelling", ["short/file", "home/cache/terminal/work", ".hermes/cache/../cache/terminal/work"])
@pytest.mark.parametrize("how", ["tmpdir", "argument"])
def test_in_use_by_another_spelling(world, how, spelling):
    (world.top / "short").symlink_to(world.mkdir("work"))
    (world.top / "home").symlink_to(".hermes")
    path = f"{world.top}/{spelling}"
    user = world.spawn(
        "sh", "-c", "sleep 600; :", f"--out={path}" * (how == "argument"), env={"TMP": path * (how == "tmpdir")}
    )
    world.advance(100)
    assert kept(world, "work", "in_use")["how"] == how
    world.end(user)
    goes(world)


def test_another_processs_descriptor_path_is_not_read_as_our_own(world):
    world.write("hermes_a/file", hours=100)
    world.spawn("sh", "-c", "sleep 600; :", *(f"/dev/fd/{fd}/hermes_a" for fd in range(3, 12)))
    assert world.json("prune")["removed"] == 1


def test_a_lease_holds_across_pid_namespaces_without_a_daemon(world):
    require(IS_ROOT, "namespaces need root")
    enter = [
        "unshare",
        "-pf",
        "--kill-child",
        "--mount-proc",
        "setpriv",
        f"--reuid={USER}",
        f"--regid={USER}",
        "--clear-groups",
    ]
    outer = world.spawn("sleep", "600")
    world.cli("new", "--pid", outer.pid)
    inner = world.spawn(
        *enter, "sh", "-c", '"$@" new --pid $$; exec sleep 600', "-", *world.program, user=0, stdout=subprocess.PIPE
    )
    inner.stdout.readline()
    world.write("file")
    result = world.json("prune", "--older-than", "0", prefix=enter, user=0)
    assert result["kept"] == {"unsure": 2} and "no other process" in result["warnings"][0]
    assert world.json("prune", "--older-than", "0")["kept"] == {"leased": 2}
    for holder in (outer, inner):
        world.end(holder)
    until(lambda: world.advance(73) or (world.cli("prune") and not world.names()))


@pytest.mark.parametrize("daemon", [False, True])
def test_asking_about_an_entry_is_not_using_it(world, daemon):
    if daemon:
        world.serve()
    path = world.write("hermes_a", hours=100)
    world.spawn("sleep", "600", env={"TMPDIR": str(world.cache)})
    world.spawn("sh", "-c", "sleep 600; :", f"{path}-another")
    assert world.json("explain", path, prefix=["sh", "-c", '"$@"; :', "-"])["reason"] == "expired"


def test_running(world):
    server = world.spawn("sleep", "600")
    name = world.job("quiet", 100, pid=server.pid, exit=None)
    assert kept(world, f"{name}.log", "running")["pid"] == server.pid
    expected = f"hermes_bg_quiet: kept. Idle for 4 days, but its job is running (pid {server.pid}, sleep 600).\n"
    assert world.cli("explain", name).stdout == expected
    server.kill()
    until(lambda: process.find(server.pid) is None)  # a zombie by now, which is not running
    goes(world)


def test_a_reused_or_foreign_pid_protects_nothing(world):
    # The pid goes in through a mapping whose page is already dirty, so that the file's ctime stays behind.
    world.job("reused", 100, pid=" " * 10, exit=None)
    with open(world.cache / "hermes_bg_reused.pid", "r+b") as file, mmap.mmap(file.fileno(), 0) as page:
        page[0:1] = b" "
        written = os.fstat(file.fileno()).st_ctime
        until(lambda: world.now() > written + 1.2)
        page[:10] = b"%10d" % world.spawn("sleep", "600").pid
        assert os.fstat(file.fileno()).st_ctime == written
    for name, pid in {"init": 1, "kernel": 2, "zero": 0, "junk": "x", "huge": 10**30, "negative": -1}.items():
        world.job(name, 100, pid=pid, exit=None)
    if IS_ROOT:
        world.job("theirs", 100, pid=world.spawn("sleep", "600", user=OTHER_USER).pid, exit=None)
    world.job("ended", 100, pid=world.spawn("sleep", "600").pid, exit=0)
    world.advance(73)
    assert world.json("prune")["kept"] == {} and world.names() == []


def test_leased_by_a_process_across_a_restart(world):
    holder = world.spawn("sleep", "600")
    path = world.serve().session_open(pid=holder.pid, env={})["path"]
    world.daemon.kill()
    world.advance(100)
    world.serve()
    assert kept(world, path, "leased")["pid"] == holder.pid
    world.stop()
    world.end(holder)
    world.age(path, 100)
    world.advance(71)
    kept(world, path, "active")  # it counts from when it was last held
    goes(world)


def test_a_lease_does_not_pass_to_the_next_owner_of_the_pid(world, home):
    for change in (lambda who: who.replace(":", ":1", 1), lambda who: who.replace("-", "+")):
        key = os.path.basename(open_session(home, str(world.cache), "", os.getpid(), None)[0])
        session = home.store.leases.get(key)
        home.store.leases.save(session._replace(holders=change(session.holders)))
    world.advance(73)
    assert sweep(home, Actor.PRUNE, Scope()).removed == 2


def test_leased_for_a_time(world):
    path = world.json("new", "--ttl", "10d")["path"]
    world.advance(9 * 24)
    assert kept(world, path, "leased")["until"] == pytest.approx(world.now() + 24 * HOUR, abs=60)
    world.advance(25)
    kept(world, path, "active")
    goes(world)


def test_pinned_across_a_restart(world):
    world.serve()
    path = world.write("hermes_a/file", hours=100)
    world.cli("pin", path)
    world.daemon.kill()
    world.serve()
    world.stop()
    world.advance(1000)
    assert kept(world, "hermes_a", "pinned")["detail"] == "it is pinned"
    world.cli("unpin", "hermes_a")
    goes(world)


def test_pinned_for_a_time(world):
    name = world.job("a", 100)
    world.cli("pin", f"{name}.pid", "--for", "2d")
    assert "until" in kept(world, name, "pinned")
    goes(world)
    assert os.listdir(world.state / "pins/terminal") == []


@pytest.mark.parametrize(
    ("first", "second", "hours"), [(None, "1h", None), ("9h", "1h", 9), ("1h", "9h", 9), ("1h", None, None)]
)
def test_a_pin_is_never_shortened(either, first, second, hours):
    either.write("hermes_a.db")
    for ttl in (first, second):
        result = either.json("pin", "hermes_a.db", *(["--for", ttl] if ttl else []))
    until = hours and pytest.approx(either.now() + hours * HOUR, abs=60)
    assert result["until"] == either.json("explain", "hermes_a.db")["evidence"].get("until") == until
    assert bool(result["warnings"]) == (second == "1h")
    assert either.json("unpin", "hermes_a.db")["was_pinned"]
    assert either.json("pin", "hermes_a.db", "--for", "1h")["until"] < either.now() + 2 * HOUR


def test_a_program_that_calls_in_process_keeps_its_posix_locks(world):
    world.job("a", 100, pid=world.spawn("sleep", "600").pid, exit=None)
    for name in ("hermes_file", "hermes_dir/file"):
        world.write(name, hours=100)
    code = """
import fcntl, os, hermesd_tmp
files = [open(name, "r+") for name in ("hermes_file", "hermes_dir/file", "hermes_bg_a.pid")]
for file in files:
    fcntl.lockf(file, fcntl.LOCK_EX)
with hermesd_tmp.Client() as client:
    print(sorted(entry["reason"] for entry in client.list()["entries"]), client.prune()["removed"])
    client.status(), client.status(), client.explain("hermes_file")
print(["POSIX" in open(f"/proc/self/fdinfo/{file.fileno()}").read() for file in files])
"""
    assert world.library(code, cwd=world.cache) == "['in_use', 'in_use', 'running'] 0\n[True, True, True]\n"


def test_pinned_by_a_marker(world):
    marker = world.write("hermes_a/.hermes-keep", hours=100)
    assert kept(world, "hermes_a", "pinned")["path"] == ".hermes-keep"
    assert ".hermes-keep" in world.cli("unpin", "hermes_a").stderr
    marker.unlink()
    goes(world)


def test_a_pin_on_the_results_folder_holds_for_all_in_it(world):
    world.write("hermes-results/a.txt", hours=100)
    world.cli("pin", "hermes-results")
    assert kept(world, "hermes-results/a.txt", "pinned")


@pytest.mark.parametrize("by", ["config", "request", "symlink"])
def test_user_owned(world, by):
    mine = world.write("hermes_mine/tmp/file", hours=100).parent
    (world.top / "link").symlink_to(mine)
    if by == "request":
        assert not world.json("resolve", env={"TERMINAL_TEMP_DIR": str(mine)})["managed"]
    else:
        world.configure(temp_dir=mine if by == "config" else world.top / "link")
        assert world.json("unpin", mine)["pinned"]
    kept(world, mine, "user_owned")
    world.configure()
    assert "temp_dir" in kept(world, mine, "user_owned")["detail"]
    world.cli("unpin", mine)
    goes(world)


@pytest.mark.parametrize("command", [["prune"], ["ls"], ["explain", "hermes_mine"]])
def test_the_daemon_learns_of_a_temp_dir_from_whoever_asks_for_a_verdict(world, command):
    client = world.serve()
    mine = world.write("hermes_mine/file", hours=100).parent
    world.cli(*command, env={"TERMINAL_TEMP_DIR": str(mine)})
    assert client.prune()["kept"] == {"user_owned": 1}


@pytest.mark.parametrize("kind", ["bind", "tmpfs", "top", "source"])
def test_mount(world, kind):
    data = world.write(world.top / "data/precious").parent
    inner = world.mkdir("work/a b")
    point = {
        "bind": lambda: world.mount("--bind", data, inner),
        "tmpfs": lambda: world.mount("-t", "tmpfs", "none", inner),
        "top": lambda: world.mount("--bind", data, inner.parent),
        "source": lambda: world.mount("--bind", inner, world.top / "view"),
    }[kind]()
    world.advance(100)
    assert kept(world, "work", "mount")["path"] == str(point)
    subprocess.run(["umount", point], check=True)
    goes(world)
    assert (data / "precious").exists()


@pytest.mark.parametrize("mode", [0o700, 0o755])
def test_unsure(world, mode):
    require(IS_ROOT, "a second user needs root")
    theirs = world.write("hermes_a/theirs/file", hours=100).parent
    os.chown(theirs, OTHER_USER, OTHER_USER)
    theirs.chmod(mode)
    assert "hermes_a/theirs" in kept(world, "hermes_a", "unsure")["detail"]
    world.own(theirs)
    goes(world)


def test_unsure_without_proc(world):
    world.job("old", 100)
    prelude = "import hermesd_tmp.linux.uses as u; u.pids = lambda: os.listdir('/proc/nowhere')"
    assert "/proc could not be read" in kept(world, "hermes_bg_old", "unsure", env={"TEST_PRELUDE": prelude})["detail"]


@pytest.mark.parametrize(
    ("name", "code", "how"),
    [
        ("top", "f = open('top')", "lease"),
        ("dir", "f = open('dir/deep/file')", "lease"),
        ("dir", "import fcntl; fcntl.flock(os.open('dir/deep', 0), fcntl.LOCK_SH)", "flock"),
    ],
)
def test_with_proc_blinded_by_a_user_namespace(world, name, code, how):
    blinded = {"prefix": ["unshare", "--user", "--map-current-user"]}
    require(not world.run(*blinded["prefix"], "true", code=None).returncode, "needs user namespaces")
    world.write("top" if name == "top" else "dir/deep/file")
    user = world.python(code, cwd=world.cache)
    world.advance(100)
    assert kept(world, name, "in_use", **blinded)["how"] == how
    assert "user namespace" in world.cli("doctor", **blinded).stdout
    world.end(user)
    assert world.json("prune", **blinded)["removed"] == 1


def test_a_directory_whose_lock_file_names_a_live_process(world):
    """As pytest marks a run."""
    runner = world.spawn("sleep", "600")
    world.write("pytest-of-ann/pytest-0/.lock", str(runner.pid))
    world.write("locked/.lock", "no pid")
    assert world.json("prune", "--older-than", "0")["kept"] == {"running": 1}
    runner.kill()
    runner.wait()
    assert [entry["name"] for entry in world.json("prune", "--older-than", "0")["entries"]] == [
        "pytest-of-ann/pytest-0"
    ]
