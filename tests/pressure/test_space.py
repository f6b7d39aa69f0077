"""A filling disk, on real small file systems."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.pausing import ONE_AT_A_TIME, ends_well
from support.reclaiming import Reclaiming
from support.world import IS_ROOT, MIB, REPO, require, until

from hermesd_tmp import Error
from hermesd_tmp.cache.inventory import Inventory
from hermesd_tmp.cache.runtime import Runtime


@pytest.fixture(params=["tmpfs", "ext4"])
def disk(request, world):
    """The home, with its cache and its state, on 64 MiB."""
    world.small_disk(request.param, world.home)
    world.mkdir(world.cache)
    return world


def exhaust(world, what):
    world.mkdir(world.home / "outside")
    with pytest.raises(OSError, match="No space"):
        if what == "bytes":
            world.fill_to(0)
        for number in itertools.count():
            (world.home / f"outside/{number}").write_bytes(b"x" * (what == "bytes"))
    found = os.statvfs(world.home)
    assert (found.f_bavail if what == "bytes" else found.f_favail) == 0


@pytest.mark.parametrize("what", ["bytes", "inodes"])
@pytest.mark.parametrize("state", ["ledger", "pins only", "none"])
def test_on_a_full_disk_it_starts_answers_and_frees_space(disk, what, state):
    del disk.env["HERMESD_TMP_SOCKET"]  # so that the socket needs an inode of this disk too
    disk.socket = disk.state / "sock"
    for number in range(100):
        disk.write(f"hermes_dead/{number}", bytes(160 * 1024), hours=100)
    disk.write("hermes_pinned/file", bytes(2 * MIB), hours=200)
    stays = ["hermes_pinned"]
    if state == "none":
        disk.write("hermes_pinned/.hermes-keep", hours=200)
    else:
        disk.cli("pin", "hermes_pinned")
    if state == "ledger":
        stays.append(os.path.basename(disk.json("new", "--ttl", "9d")["path"]))
    assert (disk.state / "ledger.sqlite").exists() == (state == "ledger")
    exhaust(disk, what)
    client = disk.serve()
    until(lambda: disk.names() == stays and disk.free() > 8 * MIB and os.statvfs(disk.home).f_favail > 50)
    assert client.session_open(ttl=60, env={}) and client.explain("hermes_pinned")["reason"] == "pinned"
    assert client.explain("hermes_dead")["reason"] == "expired" and "damaged" not in disk.log()
    client.prune()
    assert len(list(disk.state.glob("reserve-*"))) == 6


def test_prune_needs_no_daemon_and_no_room(disk):
    disk.write("hermes_dead/file", bytes(8 * MIB), hours=100)
    exhaust(disk, "bytes")
    assert disk.json("prune")["freed_bytes"] >= 8 * MIB and disk.names() == []


def test_eviction_goes_oldest_first_and_stops_at_the_target(disk):
    disk.configure(min_free="5M")
    for hours in (60, 50, 40, 30, 23):
        disk.write(f"hermes_{hours}/file", bytes(3 * MIB), hours=hours)
    for name in ("pinned", "open"):
        disk.write(f"hermes_{name}", bytes(3 * MIB), hours=70)
    disk.write("hermes_small", hours=70)
    disk.write("hermes_trashed", bytes(2 * MIB), hours=100)
    client = disk.serve()
    client.pin("hermes_pinned")
    disk.python("f = open('hermes_open')", cwd=disk.cache)
    event = disk.events()
    disk.fill_to(3 * MIB)
    assert event("space.low")["freed_bytes"] >= 8 * MIB
    assert disk.names() == [f"hermes_{name}" for name in (23, 30, 40, "open", "pinned", "small")]
    assert [(e["name"], e["action"], e["reason"]) for e in client.history(3)["entries"]] == [
        ("hermes_50", "deleted", "pressure"),
        ("hermes_60", "deleted", "pressure"),
        ("hermes_trashed", "purged", "pressure"),
    ]
    event("space.ok")
    disk.fill_to(MIB)
    event("space.low")
    assert disk.names() == [f"hermes_{name}" for name in (23, "open", "pinned", "small")]


def test_max_size_counts_the_trash_and_evicts_the_oldest(world):
    for hours in (100, 60, 50, 40, 1):
        world.write(f"hermes_{hours}", bytes(3 * MIB), hours=hours)
    world.configure(max_size="10M")
    client = world.serve()
    until(lambda: world.names() == ["hermes_1", "hermes_40", "hermes_50"])
    assert client.explain("hermes_60")["reason"] == "budget" and os.listdir(world.trash) == []
    world.configure(max_size="1M")
    world.logged("over max_size (1.0 MiB), and nothing more is safe")
    assert world.names() == ["hermes_1"]


# 128 MiB of numbered lines, at about 25 MiB a second, and without O_APPEND as Hermes's jobs write.
WRITER = """
import os, sys, time
log = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
for number in range(512):
    assert os.write(log, b"%07d\\n" % number * 32768) == 262144
    time.sleep(0.01)
"""


def test_a_job_writes_twice_the_disk_and_ends_well(disk):
    disk.configure(min_free="24M", log_tail="4M")
    client, event = disk.serve(), disk.events()
    log = Path(client.job_open({})["log"])
    writer = disk.spawn(disk.program[0], "-c", WRITER, log, env={"TMPDIR": str(disk.cache)})
    alert = event("space.low")
    culprit = alert["growing"][0]
    assert (alert["cause"], culprit["name"], culprit["pid"]) == ("cache", log.stem, writer.pid)
    assert culprit["growth"] > MIB and 0 <= alert["seconds_to_full"] < 600 and "python" in culprit["command"]
    assert f"pid {writer.pid}" in disk.logged("is full in") and log.stem in client.status({})["warnings"][-1]
    ends_well(writer)
    content, lines = log.read_bytes(), [b"%07d\n" % number * 32768 for number in (0, 1, 2, 3, *range(496, 512))]
    assert len(content) == 128 * MIB and content[:MIB] + content[-4 * MIB :] == b"".join(lines)
    assert client.history()["entries"][0]["action"] == "trimmed"


@pytest.mark.parametrize(
    "obstacle", [None, "no holes", "pinned", "not growing", "not the cause", "hard link", "user_owned", "mount"]
)
def test_some_logs_are_left_whole(world, home, obstacle):
    world.small_disk("tmpfs", world.top / "disk" if obstacle == "no holes" else world.cache)
    if obstacle == "no holes":
        world.fuse(world.cache, source=world.top / "disk")
    world.configure(log_tail="1M", min_free="99%")
    log = world.write("hermes_bg_a.log", b"x" * (4 * MIB))
    if obstacle == "pinned":
        world.cli("pin", log)
    elif obstacle == "hard link":
        os.link(log, world.cache / "other-name")
    elif obstacle == "user_owned":
        world.write(world.home / "profiles/work/.env", f"TERMINAL_TEMP_DIR={log}\n")
    elif obstacle == "mount":
        world.write(world.top / "view")
        world.mount("--bind", log, world.top / "view")
    home.inventory.rescan()
    reclaiming = Reclaiming(home)
    with open(log, "ab", 0) as file:
        reclaiming.note_logs()
        file.write(b"x" * (4 * MIB))
        if obstacle == "not growing":
            os.utime(log, (0, world.now() - 70))
        elif obstacle == "not the cause":
            world.write("download", bytes(12 * MIB))
        for _ in range(3):
            reclaiming.reclaim(under=63 * MIB)
    assert (set(log.read_bytes()) == {ord("x")}, log.stat().st_size) == (obstacle is not None, 8 * MIB)
    assert sum("cannot punch holes" in event.message for event in world.emitted) == (obstacle == "no holes")


def test_a_log_whose_holds_cannot_be_checked_is_left_whole(world, home):
    world.small_disk("tmpfs", world.cache)
    world.configure(log_tail="1M", min_free="99%")
    log = world.write("hermes_bg_a.log", b"x" * (8 * MIB))
    world.write(world.state / "pins", "not a directory")
    home.inventory.rescan()
    reclaiming = Reclaiming(home)
    with open(log, "ab", 0) as file:
        reclaiming.note_logs()
        file.write(b"x" * (4 * MIB))
        reclaiming.reclaim(under=63 * MIB)
    assert world.json("explain", log)["reason"] == "unsure" and set(log.read_bytes()) == {ord("x")}


def test_when_the_cause_lies_elsewhere_nothing_is_deleted(disk):
    disk.configure(min_free="20M")
    disk.write("hermes_idle", bytes(MIB + 4096), hours=50)
    disk.job("live", 0)
    before = disk.names()
    client, event = disk.serve(), disk.events()
    hog = disk.python(
        "import tempfile; f = tempfile.TemporaryFile(dir='.'); os.posix_fallocate(f.fileno(), 0, 50 << 20)",
        cwd=disk.home,
    )
    alert = event("space.low")
    assert (alert["cause"], alert["deleted_open"][0]["pid"], disk.names()) == ("elsewhere", hog.pid, before)
    assert "Deleted but still open" in disk.logged("The cause lies elsewhere")
    assert client.status({})["pressure"] and "LOW" in disk.cli("status").stdout
    disk.end(hog)
    event("space.ok")
    assert not client.status({})["pressure"] and disk.log().count("lies elsewhere") == 1


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_filling_temp_dir_is_warned_about_and_not_touched(world, kind):
    chosen = world.top / "chosen"
    world.small_disk(kind, chosen)
    world.configure(temp_dir=chosen, log_tail="1M")
    old = world.write(chosen / "hermes_old", bytes(8 * MIB), hours=500)
    world.serve()
    event = world.events()
    writer = world.python("f = open('hermes_bg_a.log', 'wb'); f.write(b'x' * (52 << 20)); f.flush()", cwd=chosen)
    alert = event("space.low")
    assert (alert["path"], alert["managed"], alert["writers"][0]["pid"]) == (str(chosen), False, writer.pid)
    assert "nothing in it is ever removed" in world.logged("The disk under")
    assert old.exists() and (chosen / "hermes_bg_a.log").read_bytes() == b"x" * (52 * MIB)


def test_relief_cuts_into_the_measuring_of_a_large_tree(world, home):
    world.write("tree/a/b/file")
    calls = []

    def run_urgent_work():
        calls.append(None)
        if len(calls) == 3:
            (world.cache / "tree").rename(world.top / "evicted")

    inventory = Inventory(home.caches.managed, Runtime(run_urgent_work=run_urgent_work), home.emit)
    inventory.update(["tree"])
    assert len(calls) >= 3 and inventory.records == {}


def test_steady_growth_is_warned_about_before_the_mark(world):
    world.small_disk("tmpfs", world.home, megabytes=256)
    world.mkdir("leak")
    world.serve()
    event = world.events()
    code = "import time; f = open('leak/a', 'wb', 0)\nwhile f.write(bytes(200_000)): time.sleep(0.05)"
    writer = world.spawn(world.program[0], "-c", code, cwd=world.cache)
    alert = event("space.low")
    assert alert["forecast"] and alert["free_bytes"] > alert["min_free_bytes"]
    assert (alert["growing"][0]["name"], alert["growing"][0]["pid"]) == ("leak", writer.pid)


def test_a_pin_works_on_a_full_disk_that_a_writer_keeps_trying(any_disk):
    world, names = any_disk, [f"hermes_{number}" for number in range(3)]
    for name in names:
        world.write(name)
    world.configure(min_free="off")
    client = world.serve()
    script = "while :; do head -c 64M /dev/zero >> big; echo x > small$((n += 1)); done 2>/dev/null"
    world.spawn("sh", "-c", script, cwd=world.home)
    until(lambda: world.free() < MIB)
    for name, ttl in zip(names, ("1h", None, "2h"), strict=True):
        assert client.pin(name, ttl)["pinned"] and client.explain(name)["reason"] == "pinned"


ON_TMPFS = [
    "pressure/test_space.py",
    "pressure/test_leaks.py",
    "report/test_warnings.py",
    pytest.param("pressure/test_logs.py", marks=ONE_AT_A_TIME),
    pytest.param("pressure/test_pausing.py", marks=ONE_AT_A_TIME),
]


@pytest.mark.parametrize("file", ON_TMPFS[:1] if IS_ROOT else ON_TMPFS)
def test_without_root_the_tests_on_tmpfs_run_in_a_user_namespace(file):
    require(not os.environ.get("IN_USER_NAMESPACE"), "this is that run")
    enter = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "--mount"]
    require(not subprocess.run([*enter, "true"], capture_output=True).returncode, "needs user namespaces")
    # Root has run them all itself, and only checks that this way works.
    wanted = "tmpfs and job_writes_twice" if IS_ROOT else "not ext4 and not btrfs and not xfs"
    env = {name: value for name, value in os.environ.items() if not name.startswith(("NO_SKIPS", "PYTEST"))}
    command = [*enter, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", wanted, f"tests/{file}"]
    done = subprocess.run(command, cwd=REPO, env=env | {"IN_USER_NAMESPACE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout


def test_what_does_not_fit_fails_by_name(disk):
    disk.write("hermes_big", bytes(30 * MIB))
    error = disk.json("new", "--need", "50M", code=1)["error"]
    assert (error["name"], error["largest"][0]["name"]) == ("no_space", "hermes_big")
    assert (
        "hermes_big (30.0 MiB)" in error["message"]
        and "rm hermes_big" in error["hint"]
        and error["free_bytes"] < 50 * MIB
    )
    assert disk.names() == ["hermes_big"] and disk.json("new", "--need", "5M")
    client = disk.serve()
    exhaust(disk, "inodes")
    for call in (client.session_open, client.job_open):
        with pytest.raises(Error, match=r"no free inodes.*hermes_big") as refusal:
            call(env={})
        assert refusal.value.name == "no_space"


@pytest.mark.parametrize("first_to_fail", ["os.mkdir = refuse", "os.posix_fallocate = refuse; sqlite3.connect = fail"])
def test_a_used_up_quota_is_no_space(world, first_to_fail):
    """Injected: a real quota needs a kernel with a quota format."""
    prelude = f"""
import sqlite3
def refuse(*_): raise OSError({errno.EDQUOT}, "Disk quota exceeded")
def fail(*_, **__): raise sqlite3.OperationalError("disk I/O error")
{first_to_fail}"""
    error = world.json("new", env={"TEST_PRELUDE": prelude}, code=1)["error"]
    assert error["name"] == "no_space" and "quota" in error["message"]
