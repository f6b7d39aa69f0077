"""What keeps the cost down must not change an answer. The benchmark has the figures."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pausing import ends_well
from support.world import MIB, request, until, usually

from hermesd_tmp.linux import uses
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.prune.scan import Scope, surveying
from hermesd_tmp.report import sorting
from hermesd_tmp.report.shortlist import shortlist

# As TEST_PRELUDE: a survey of everything never gets anywhere.
ENDLESS_SURVEY = """
from hermesd_tmp.prune.scan import Survey
from hermesd_tmp.report import entries
Survey.entries = entries.in_order = lambda *_, **__: time.sleep(600)
"""
LOGGER = """
import sys, time
for _ in range(1600):
    assert sys.stdout.buffer.raw.write(bytes(262144)) == 262144
    time.sleep(0.005)
"""


def test_a_fast_log_is_trimmed_while_the_worker_is_busy(world):
    world.small_disk("tmpfs", world.home, megabytes=256)
    slow = world.write("slow.log", bytes(70 * MIB))
    world.serve(env={"TEST_PRELUDE": ENDLESS_SURVEY})
    world.python("f = open('slow.log', 'ab')", cwd=world.cache)
    world.wire().send(request("list"))
    with open(world.write("job.log"), "ab") as log:
        ends_well(world.spawn(world.program[0], "-c", LOGGER, stdout=log, env={"TMPDIR": str(world.cache)}))
    assert "job.log" in world.logged("from the middle") and slow.stat().st_blocks * 512 == 70 * MIB


def test_a_long_list_comes_whole_with_no_event_inside_it(world):
    world.sh("seq 9000 | xargs touch")
    world.serve()
    reader = world.wire()
    reader.ask(request("subscribe"))
    reader.send(request("list", sort="name"))
    assert reader.lines.peek(1)
    world.write("meanwhile")
    until(lambda: world.client.status({})["entries"] == 9001)  # while the reader does not read
    names = [row["name"] for row in reader.read()["result"]["entries"]]
    assert names == sorted(map(str, range(1, 9001))) and reader.read()["params"]["name"] == "meanwhile"
    assert [len(each["result"]["entries"]) for each in reader.ask([request("list", limit=5000)])] == [5000]
    assert json.loads(world.cli("ls", "--json", "--limit", "0").stdout)["total"] == 9001


@pytest.mark.parametrize("sort", ["size", "age", "name"])
def test_a_limit_gives_the_start_of_the_whole_list(world, sort):
    for number in range(12):
        world.write(f"file{number}", bytes(number % 5 * 9000), hours=number)
        world.write(f"folder{number}/inner/file", bytes(number % 4 * 11000), hours=number + 0.3)
        world.write(f"pytest-of-ann/pytest-{number}", bytes(number % 3 * 13000), hours=number + 0.5)
        world.job(number, hours=number + 0.7, log=bytes(number % 6 * 7000))
    world.write(os.fsdecode(b"\xff"), bytes(36000))
    client = world.serve()
    for globs in ([], ["f*"]):
        whole = client.call("list", sort=sort, globs=globs)
        for limit in (0, 1, 5, 20, 60):
            part = client.call("list", sort=sort, globs=globs, limit=limit)
            assert (part["entries"], part["total"]) == (whole["entries"][:limit], 24 if globs else 49)


@pytest.mark.parametrize("sort", ["size", "age", "name"])
def test_a_short_list_surveys_few_entries(world, home, sort):
    for number in range(300):
        world.write(f"hermes_file{number}", bytes(number * 50), hours=number / 10)
    for number in range(5):
        world.write(f"hermes_sandbox_{number}/inner/file")
        world.age(f"hermes_sandbox_{number}", 50)
    with surveying(home, Scope(thorough=True)) as survey:
        opened, listing = next(survey.folders.walk())
        assert 5 <= len(list(shortlist(survey, opened, listing.entries, sort, 5, lambda: None))) <= 10


def test_the_oldest_are_found_though_their_tops_mislead(world):
    for number in range(6):
        world.job(number, hours=10 + number)
        world.write(f"hermes_sandbox_{number}/inner/file", hours=number)
        world.age(f"hermes_sandbox_{number}", 50)
    warmed = world.job("warmed", hours=30)
    world.cli("pin", warmed)
    client = world.serve()
    assert (world.cache / f"{warmed}.log").stat().st_mtime > world.now() - 3600
    names = [each["name"] for each in client.call("list", sort="age", limit=3)["entries"]]
    assert names == [warmed, "hermes_bg_5", "hermes_bg_4"]


@given(st.lists(st.tuples(st.integers(), st.text())), st.none() | st.integers(0, 9))
def test_rows_come_in_order(rows, limit):
    before, sorting._RUN = sorting._RUN, 3
    try:
        assert list(sorting.in_order(iter(rows), limit)) == sorted(rows)[:limit]
    finally:
        sorting._RUN = before


@given(st.lists(st.tuples(st.sampled_from([0, 1, 509, 1018, 2**64 - 1]), st.none() | st.integers(0, 2**64 - 1))))
def test_an_inode_map_is_a_mapping(steps):
    ours, plain = InodeMap(), {}
    for inode, value in steps:
        if value is None:
            assert ours.pop(inode, None) == plain.pop(inode, None)
        else:
            ours[inode] = plain[inode] = value
    assert dict(ours.pairs()) == dict(ours) == plain and len(ours) == len(plain)


def test_a_file_with_several_names_counts_once_for_as_long_as_one_is_left(world):
    first = world.write("a/x", bytes(MIB))
    for path in ("a/y", "b/x", "c"):
        world.mkdir(os.path.dirname(path))
        os.link(first, world.cache / path)
    client = world.serve()
    for name, megabytes, freed in (("a", 1, 0), ("c", 1, 0), ("b", 0, 1)):
        assert client.remove(name)["freed_bytes"] // MIB == freed and client.status({})["bytes"] // MIB == megabytes


def test_a_later_view_of_proc_shows_what_has_been_opened_since(world):
    path = world.write("file")
    code = "import threading\ndef wait():\n    global f; input(); f = open('file'); print(flush=True)\n"
    holder = world.python(code + "threading.Thread(target=wait).start()", cwd=world.cache, stdin=subprocess.PIPE)
    idle = world.python("f = open('file')", cwd=world.cache)

    def holders(view):
        return {use.pid for use in view.uses if use.path == str(path)}

    first = uses.scan([str(world.cache)], lambda: None)
    os.write(holder.stdin.fileno(), b"\n")
    holder.stdout.readline()
    assert holders(first) == {idle.pid}
    assert holders(uses.scan([str(world.cache)], lambda: None, first)) == {idle.pid, holder.pid}


def test_among_many_profiles_a_new_location_counts_at_once(world):
    profiles = [world.mkdir(world.home / f"profiles/p{number}") for number in range(20)]
    client = world.serve()
    for number, profile in enumerate(profiles[:5]):
        client.prune()
        mine = world.mkdir(f"mine{number}")
        world.write(profile / ".env", f"TERMINAL_TEMP_DIR={mine}\n")
        assert client.prune(older_than=0)["removed"] == 0


def test_a_prune_cuts_into_measuring_and_takes_what_is_being_measured(world):
    world.write("hermes_tree/a/b")
    prelude = """
from hermesd_tmp.linux import tree
def measure(parent, name, size, between, real=tree.measure):
    fd = os.open(name, os.O_RDONLY, dir_fd=parent)
    open("measuring", "w").close()
    while os.path.exists(".hermes/cache/terminal/hermes_tree"):
        between()
        time.sleep(0.01)
    os.close(fd)
    return real(parent, name, size, between)
tree.measure = measure
"""
    client = world.serve(env={"TEST_PRELUDE": prelude})
    until((world.top / "measuring").exists)
    assert client.prune(older_than=0)["removed"] == 1
    assert until(lambda: (status := client.status({}))["measured_at"] and status)["entries"] == 0


@pytest.mark.parametrize("directory", usually(["x", "."], "."))
def test_a_writer_of_many_files_is_paused_and_named_beside_a_large_cache(world, directory):
    world.small_disk("tmpfs", world.home, megabytes=512, inodes=200_000)
    world.mkdir("x")
    world.sh("seq -f idle%g.txt 50000 | xargs touch")
    client, event = world.serve(), world.events()
    until(lambda: client.status({})["measured_at"])
    code = """
import time
for number in range(900):
    with open(f"tmp.{number * 7919:x}", "wb") as file:
        file.write(bytes(1 << 20))
    time.sleep(0.03)
"""
    writer = world.spawn(world.program[0], "-c", code, env={"TMPDIR": str(world.cache)}, cwd=world.cache / directory)
    assert event("job.paused")["pid"] == writer.pid and world.free()
    assert until(lambda: [each for each in client.status({})["alerts"] if each["paused"]])[0]["cause"] == "cache"
