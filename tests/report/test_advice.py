"""Whatever is advised is one of our own commands, and running it leaves the user's files whole."""

import ast
import os
import re
import sqlite3
import subprocess

import pytest
from support import pausing
from support.advice import alert_of_a_pause, follow
from support.world import MIB, REPO, require_programs, until

from hermesd_tmp.linux import process
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.usage.leak_rules import narrowest_glob

APPENDING = ["sh", "-c", 'exec "$0" -c "$1" 320 >> "$2"']


def advised(world, alert):
    """Every command in the warning, in doctor's fixes, in a model's notes and in the hint of an error."""
    texts = [alert["message"], *(each["fix"] for each in world.json("doctor", code=None)["findings"])]
    texts += [note["text"] for note in world.client.call("brief")["notes"]]
    texts.append(world.json("new", "--need", "1G", code=1)["error"]["hint"])
    assert not [text for text in texts if re.search(r"(?<!hermesd-tmp )\b(rm|kill)\b", text)]
    return list(dict.fromkeys(found[1] for text in texts if (found := re.search(r"run: (.*)$", text))))


@pytest.fixture
def database(small_disk):
    path = small_disk.home / "customers.db"
    with sqlite3.connect(path) as db:
        db.execute("CREATE TABLE t AS SELECT zeroblob(?) AS row", [60 * MIB])
    db.close()
    small_disk.own(path)
    return path, path.read_bytes()


def test_a_job_that_appends_to_the_users_file_is_stopped_and_the_file_stays(small_disk, database):
    world, (path, before) = small_disk, database
    client = world.serve()
    job = world.spawn(*APPENDING, world.program[0], pausing.WRITER, path, env={"TMPDIR": str(world.cache)})
    (alert,) = until(lambda: [each for each in client.status({})["alerts"] if each["paused"]], what="is paused")
    assert alert["advice"]["command"] == f"hermesd-tmp stop {job.pid}" and "keep its files" in alert["message"]
    follow(world, advised(world, alert))
    assert job.wait(30) and path.read_bytes().startswith(before)


def test_ending_a_paused_job_frees_its_deleted_file(tight):
    world = tight
    argv = ["sh", "-c", 'rm "$3"; exec "$0" -c "$1" "$2"', world.program[0], pausing.WRITER, 320]
    job = pausing.start(world, argv=argv, blocks=world.cache / "data.bin")
    (alert,) = until(lambda: [each for each in world.client.status({})["alerts"] if each["paused"]], what="is paused")
    assert alert["advice"]["bytes"] > 50 * MIB
    follow(world, advised(world, alert))
    assert job.wait(30) and world.free() > 50 * MIB


@pytest.mark.parametrize("where", ["the cache", "the home", "a deleted file"])
def test_a_program_that_is_no_job_is_named_and_nothing_ends_it(small_disk, database, where):
    world, (path, before) = small_disk, database
    world.serve()
    event = world.events()
    code = f"f = open(\"it's big\", 'wb'); {where == 'a deleted file'} and os.unlink(f.name)\n"
    code += f"os.posix_fallocate(f.fileno(), 0, {world.free() - 6 * MIB})"
    writer = world.python(code, cwd=world.home if where == "the home" else world.cache)
    alert, free = event("space.low", forecast=False), world.free()
    assert "it's big" in alert["message"]
    follow(world, advised(world, alert))
    assert process.find(writer.pid) and path.read_bytes() == before and world.free() < free + 2 * MIB


def test_a_pin_is_not_given_up_for_an_entry_that_would_stay(small_disk):
    world = small_disk
    world.write("data", bytes(40 * MIB))
    world.cli("pin", "data")
    world.python("f = open('data')", cwd=world.cache)
    world.fill_to(6 * MIB)
    (alert,) = world.json("status")["alerts"]
    assert "unpin" not in alert["message"]


def test_advice_says_that_a_hidden_process_may_be_using_a_directory(small_disk):
    world = small_disk
    world.write("work/data", bytes(40 * MIB))
    world.python("import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)", cwd=world.cache / "work")
    world.fill_to(6 * MIB)
    (alert,) = world.json("status")["alerts"]
    assert alert["advice"]["loses"] == "work, which a process that cannot be read may be using"


def test_a_small_file_that_is_only_named_like_a_leak_is_not_advised_away(small_disk):
    world = small_disk
    world.fill_to(30 * MIB)
    client = world.serve()
    mine = world.write("tmp.report2024", hours=1)
    world.sh("for n in $(seq 10); do head -c 2M /dev/zero > $(mktemp -p .); sleep 0.1; done")
    (alert,) = until(lambda: [each for each in client.status({})["alerts"] if each["family"] and each["advice"]])
    assert "of the leak" in alert["advice"]["loses"]
    follow(world, [alert["advice"]["command"]])
    assert mine.exists() and len(world.names()) < 11


def test_one_stranger_in_a_long_leak_does_not_cost_all_that_is_new(small_disk):
    world = small_disk
    world.fill_to(30 * MIB)
    client = world.serve()
    world.write("tmp.report2024", b"x")
    world.write("notes", b"x")
    world.sh("for n in $(seq 200); do head -c 100K /dev/zero > $(mktemp -p .); sleep 0.005; done")
    (alert,) = until(lambda: [each for each in client.status({})["alerts"] if each["family"] and each["advice"]])
    assert alert["advice"]["command"].startswith("hermesd-tmp rm 'tmp.??????????' --after ")
    assert alert["advice"]["loses"].endswith(", 1 of them no part of the leak")


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("$(tr -d - < /proc/sys/kernel/random/uuid).bin", "customer_export_2026.csv"),
        ("part$((n += 1))", "partners.csv"),
        ("$(mktemp)", "tmp.Ab3dE9xQz1"),
    ],
    ids=["random", "numbered", "mktemp"],
)
@pausing.ONE_AT_A_TIME
def test_an_advised_glob_takes_nothing_that_only_starts_alike(tight_and_large, name, theirs):
    world = tight_and_large
    arrived = world.write(theirs, bytes(3 * MIB), hours=0.1).stat().st_ctime
    until(lambda: file_time() > arrived + 0.2)  # a process's start is known only to a tenth of a second
    script = f"while :; do head -c 3M /dev/zero > {name}; sleep 0.05; done"
    job = world.spawn("sh", "-ec", script, cwd=world.cache, env={"TMPDIR": str(world.cache)})
    alert = alert_of_a_pause(world)
    world.write(later := f"{theirs}.later")
    follow(world, [alert["advice"]["command"]])
    assert job.wait(30) and {theirs, later} <= set(world.names()) and world.free() > 40 * MIB


@pytest.mark.parametrize(
    ("prefix", "names", "expected"),
    [
        ("tmp.", ["tmp.aB3dE9xQz1", "tmp.Zq81LmN0pw"], "tmp.??????????"),
        ("part", ["part9", "part10"], "part[0-9]*"),
        ("frame_", ["frame_0009.png", "frame_0010.png"], "frame_[0-9]???.png"),
        ("????????????", ["0123456789abcd.bin", "fedcba98765432.bin"], "??????????????.bin"),
        ("????????????", ["0123456789abcd", "fedcba9876543210"], ""),
        ("a[", ["a[1]", "a[2]"], ""),
        ("--owner=", ["--owner=1", "--owner=2"], ""),
    ],
)
def test_the_glob_for_some_names(prefix, names, expected):
    assert narrowest_glob(prefix, names) == expected


def keeps_a_part(world, megabytes):
    """A job that has closed a file, and will come back for it."""
    code = f"open('part', 'wb').write(bytes({megabytes * MIB}))"
    return world.python(code, cwd=world.cache, env={"TMPDIR": str(world.cache)})


def test_what_a_running_job_has_made_is_not_advised_away(small_disk):
    world = small_disk
    world.job("older", hours=0.01, log=bytes(30 * MIB))
    job = keeps_a_part(world, 40)
    world.fill_to(6 * MIB)
    follow(world, [world.json("status")["alerts"][0]["advice"]["command"]])
    assert world.names() == ["part"]
    world.fill_to(6 * MIB)
    assert world.json("status")["alerts"][0]["advice"] is None
    world.end(job)
    assert world.json("status")["alerts"][0]["advice"]["command"].startswith("hermesd-tmp rm part --before ")


def test_until_it_has_been_idle_for_min_idle(small_disk):
    keeps_a_part(small_disk, 40)
    small_disk.fill_to(6 * MIB)
    small_disk.advance(25)
    assert small_disk.json("status")["alerts"][0]["advice"]["bytes"] == 40 * MIB


@pytest.mark.parametrize("target", ["$(mktemp)", "$HOME/.hermes/out$((n += 1))"])
@pausing.ONE_AT_A_TIME
def test_the_advice_for_a_paused_job_leaves_its_neighbour_s_files(tight_and_large, target):
    world, env = tight_and_large, {"TMPDIR": str(tight_and_large.cache)}
    world.python(f"open('tmp.N31ghb0ur5', 'wb').write(bytes({2 * MIB}))", cwd=world.cache, env=env)
    job = world.spawn("sh", "-ec", f"while :; do head -c 2M /dev/zero > {target}; sleep 0.05; done", env=env)
    alert = alert_of_a_pause(world)
    follow(world, advised(world, alert))
    assert job.wait(30) and "tmp.N31ghb0ur5" in world.names()


@pytest.mark.parametrize(
    ("script", "path"),
    [
        ('exec "$0" -c "$1" 400 > data', "cache/terminal/data"),
        ("mkdir -p a/b; while :; do fallocate -l 1M a/b/$((n += 1)); sleep 0.03; done", "cache/terminal/a"),
        ("mkdir -p a/b; exec 3>a/b/0; while fallocate -l 1M a/b/$((n += 1)); do sleep .03; done", "cache/terminal/a"),
        ("while :; do head -c 1M /dev/zero > part$((n += 1)); sleep 0.03; done", "cache/terminal"),
        ("cd ../../work; while :; do head -c 1M /dev/zero > part$((n += 1)); sleep 0.03; done", "work"),
    ],
    ids=["a file", "a directory", "a directory with an open file", "a series", "a series elsewhere"],
)
@pausing.ONE_AT_A_TIME
def test_a_larger_file_that_somebody_has_finished_meanwhile_is_neither_named_nor_advised_away(
    tight_and_large, script, path
):
    world, download = tight_and_large, tight_and_large.home / "download"
    world.mkdir(world.home / "work")
    options = {"cwd": world.cache, "stdin": subprocess.PIPE, "env": {"TMPDIR": str(world.cache)}}
    job = world.spawn("sh", "-ec", f"read -r go || :; {script}", world.program[0], pausing.WRITER, **options)
    os.truncate(download, download.stat().st_size - 200 * MIB)
    world.sh("head -c 200M /dev/zero > theirs")
    job.stdin.close()
    assert f"with {world.home}/{path};" in world.logged("is paused")
    alert = alert_of_a_pause(world)
    follow(world, advised(world, alert)[:1])
    assert job.wait(30) and world.names() == ["theirs"]


@pausing.ONE_AT_A_TIME
def test_a_pause_tells_all_that_the_job_s_folder_has_gained(tight_and_large):
    world, work = tight_and_large, tight_and_large.mkdir(tight_and_large.home / "work")
    until(lambda: world.client.status({})["alerts"])
    pausing.start(world, work / "data")
    alert = alert_of_a_pause(world)
    assert alert["grew"][0]["bytes"] >= (work / "data").stat().st_size


@pytest.mark.parametrize("place", ["the cache", "the home"])
@pausing.ONE_AT_A_TIME
def test_with_two_paused_jobs_the_advice_ends_the_lesser_only_to_free_a_directory(tight_and_large, place):
    world = tight_and_large
    top = world.cache if place == "the cache" else world.home
    argv = "sh", "-c", 'read -r go; exec "$0" -c "$1" 120 > data', world.program[0], pausing.WRITER
    lesser = world.spawn(*argv, cwd=world.mkdir(top / "b"), stdin=subprocess.PIPE, env={"TMPDIR": str(world.cache)})
    worst = pausing.start(world, world.mkdir(top / "a") / "data")
    world.logged("is paused")
    lesser.stdin.close()
    both = until(lambda: [it for it in world.client.status({})["alerts"] if len(it["paused"]) == 2], what="is paused")
    follow(world, [both[0]["advice"]["command"]])
    assert worst.wait(30)
    if place == "the cache":
        assert lesser.wait(30) and world.names() == ["b"]
    else:
        assert lesser.poll() is None and (top / "a/data").exists()


@pytest.mark.parametrize(
    "script",
    [
        "fallocate -l 40M part; exec sleep 600",
        "(head -c 40M /dev/zero > part &); exec sleep 600",
        "fallocate -l 40M part; sleep 0.1; sleep 600 &",
    ],
)
def test_nor_is_what_it_has_made_without_a_count_of_its_writes(small_disk, script):
    world = small_disk
    job = world.spawn("sh", "-c", script, cwd=world.cache, env={"TMPDIR": str(world.cache)})
    until(lambda: world.free() < 90 * MIB and (job.poll() == 0 or "exec" in script))
    world.fill_to(6 * MIB)
    assert world.json("status")["alerts"][0]["advice"] is None


@pausing.ONE_AT_A_TIME
def test_nor_is_a_directory_that_it_may_share_with_a_paused_job(tight_and_large):
    world, shared = tight_and_large, tight_and_large.mkdir("shared")
    world.python("open('shared/part', 'w').write('x')", cwd=world.cache, env={"TMPDIR": str(world.cache)})
    job = pausing.start(world, shared / "data")
    alert = alert_of_a_pause(world)
    follow(world, advised(world, alert))
    assert job.wait(30) and (shared / "part").exists()


@pausing.ONE_AT_A_TIME
def test_a_file_in_a_directory_is_told_with_the_size_and_the_cost_of_all_of_that(tight_and_large):
    world, shared = tight_and_large, tight_and_large.mkdir("shared")
    world.write(shared / "notes", bytes(20 * MIB))
    pausing.start(world, shared / "data")
    alert = alert_of_a_pause(world)
    assert alert["advice"]["loses"] == "the paused job and all that is in shared"
    assert alert["paused"][0]["bytes"] == alert["advice"]["bytes"] > (shared / "data").stat().st_size + 19 * MIB


def test_an_old_job_that_has_written_little_does_not_stand_in_the_way_of_advice(small_disk):
    world = small_disk
    world.python("", env={"TMPDIR": str(world.cache)})
    world.advance(2)
    world.write("download", bytes(5 * MIB))
    world.fill_to(6 * MIB)
    assert world.json("status")["alerts"][0]["advice"]["command"].startswith("hermesd-tmp rm download --before ")


@pytest.mark.parametrize("script", ["git init -q work", "mkdir work; touch work/.hermes-keep"])
@pausing.ONE_AT_A_TIME
def test_no_space_is_promised_from_a_directory_that_would_stay_or_only_move(tight_and_large, script):
    require_programs("git")
    tight_and_large.sh(script)
    job = pausing.start(tight_and_large, tight_and_large.cache / "work/data")
    advice = alert_of_a_pause(tight_and_large)["advice"]
    assert (advice["command"], advice["bytes"]) == (f"hermesd-tmp stop {job.pid}", 0)


@pausing.ONE_AT_A_TIME
def test_a_live_file_may_be_called_deleted(tight_and_large):
    tight_and_large.write("mail", bytes(2 * MIB))
    pausing.start(tight_and_large, tight_and_large.cache / "mail (deleted)")
    follow(tight_and_large, [alert_of_a_pause(tight_and_large)["advice"]["command"]])
    assert tight_and_large.names() == ["mail"]


def test_a_glob_spares_its_like_in_another_cache(small_disk):
    world = small_disk
    world.configure(cache_dir=world.top / "large")
    other = os.path.dirname(world.cli("new").stdout.strip())
    world.configure()
    world.fill_to(30 * MIB)
    client, leak = world.serve(), "for n in 1 2 3 4 5; do head -c 2M /dev/zero > $(mktemp -p .); sleep 0.1; done"
    world.sh(leak)
    mine = world.write(f"{other}/tmp.Ab3dEf9hIj", b"result")
    world.sh(leak)
    (alert,) = until(lambda: [each for each in client.status({})["alerts"] if each["family"] and each["advice"]])
    follow(world, [alert["advice"]["command"]])
    assert mine.exists() and len(world.names()) < 10


def test_a_prune_counts_what_it_takes_on_another_disk_but_promises_none_of_its_space(world):
    world.small_disk("tmpfs", disk := world.top / "small", megabytes=128)
    world.write("elsewhere", bytes(5 * MIB))
    world.configure(cache_dir=disk / "cache")
    cache = os.path.dirname(world.cli("new").stdout.strip())
    for name in "abcdefghijkl":
        world.write(f"{cache}/{name}", bytes(10 * MIB))
    world.advance(2)
    advice = world.json("status")["alerts"][0]["advice"]
    removed = world.json(*advice["command"].split()[1:])["removed"]
    assert f"({removed} entries" in advice["loses"] and advice["bytes"] // MIB == 120


def test_no_text_of_the_product_has_a_raw_command():
    raw, found = re.compile(r"(?:[;:`]|sudo|run|use|ordinary) +(?:rm|kill|pkill)\b|^(?:rm|kill) "), []
    for path in (REPO / "hermesd_tmp").rglob("*.py"):
        tree = ast.parse(path.read_text())
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
        found += [(path.name, text) for text in texts if isinstance(text, str) and raw.search(text)]
    assert found == []
