"""What ages, and how it goes."""

import json
import os

import pytest
from support.scenario import check_main_job
from support.world import IS_ROOT, MIB, OTHER_USER, require, require_programs, snapshot

from hermesd_tmp import escape


def test_the_timer_prunes_what_is_stale_and_nothing_else(world):
    check_main_job(world)


def test_the_daemon_sweeps_at_start_and_then_hourly(world):
    world.job("stale", 73)
    world.job("young", 71)
    world.serve()
    assert world.names() == ["hermes_bg_young.exit", "hermes_bg_young.log", "hermes_bg_young.pid"]
    assert world.next_sweep(hours=1.1)["removed"] == 1 and world.names() == []


def test_each_result_ages_alone_and_their_folder_stays(world):
    world.write("hermes-results/new.txt")
    world.write("hermes-results/old.txt", hours=100)
    assert [entry["name"] for entry in world.json("prune")["entries"]] == ["hermes-results/old.txt"]
    world.json("prune", "--older-than", "0")
    assert snapshot(world.cache).keys() == {"hermes-results"}


def test_an_unpacked_archive_has_arrived(world):
    world.write("unpacked/src/a.c", hours=5000)
    world.write(".hidden", hours=5000)
    assert world.json("prune")["kept"] == {"arrived": 2}
    assert "--age-by mtime" in world.cli("explain", "unpacked").stdout
    assert world.json("prune", "--dry-run", "--age-by", "mtime")["removed"] == 2
    world.advance(73)
    assert world.json("prune")["removed"] == 2


def test_an_mtime_far_ahead_is_not_believed(world):
    world.write("hermes_future/file", hours=-24 * 365)
    world.write("hermes_file", hours=-24 * 365)
    assert world.json("prune")["kept"] == {"active": 2}
    world.advance(73)
    assert world.json("prune")["removed"] == 2


def test_looking_changes_no_timestamp(world):
    world.job("live", 100, pid=world.python("").pid, exit=None)
    paths = [world.write("hermes_dir/file", hours=10), *world.cache.iterdir()]
    before = [(s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.lstat, paths)]
    for command in (["prune"], ["ls"], ["explain", "hermes_bg_live"], ["status"]):
        world.cli(*command)
    assert [(s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.lstat, paths)] == before


AWKWARD = {
    "read-only": "mkdir -p t/mod/a; echo x > t/mod/a/go.mod; chmod -R a-w t",
    "closed": "mkdir -p t/a/b; echo x > t/a/b/f; chmod 0 t/a/b/f t/a/b t/a",
    "closed-top": "mkdir -p t/a; chmod 0 t",
    "unsearchable": "mkdir -p t/a/b; chmod 400 t/a",
    "specials": "mkdir t; mkfifo t/fifo top; truncate -s 1T t/sparse; ln -s loop t/loop",
    "dead-socket": """mkdir t; python3 -c "import socket as s; [s.socket(1).bind(n) for n in ('t/s', 's')]" """,
    "deep": """python3 -c "import os; [(os.mkdir('level'), os.chdir('level')) for _ in range(5000)]" """,
}


@pytest.mark.parametrize("script", AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("way", ["prune", "timer"])
def test_removal_copes_with_what_agents_leave(world, script, way):
    world.sh(script)
    few_descriptors = ["prlimit", "--nofile=48"]
    if way == "prune":
        world.advance(73)
        assert world.json("prune", prefix=few_descriptors)["errors"] == []
    else:
        world.advance(73)
        world.serve(prefix=few_descriptors)
        assert world.names() == [] and os.listdir(world.trash)
        world.next_sweep(hours=25)
        assert os.listdir(world.trash) == []
    assert world.names() == world.listed(world.doomed) == []


def test_removal_follows_no_link(world):
    outside = world.write(world.top / "outside/precious").parent
    world.sh(f"mkdir t; ln -s {outside} t/dir; ln -s {outside} top; ln -s {outside} hermes-results")
    before = snapshot(outside)
    assert world.json("prune", "--older-than", "0")["removed"] == 3
    assert (world.names(), snapshot(outside)) == ([], before)


def test_sizes_are_blocks_and_only_the_last_link_frees_them(world):
    world.sh(f"""
        mkdir a b c; head -c 1M /dev/zero > a/f; ln a/f a/g; ln a/f b/f
        head -c 2M /dev/zero > c/f; ln c/f {world.top}/kept; truncate -s 1G c/sparse""")
    assert {e["name"]: e["bytes"] // MIB for e in world.json("ls")["entries"]} == {"a": 1, "b": 1, "c": 2}
    assert world.json("status")["bytes"] // MIB == 3
    dry, real = (world.json("prune", "--older-than", "0", *flag) for flag in (["--dry-run"], []))
    assert dry["freed_bytes"] == real["freed_bytes"] and real["freed_bytes"] // MIB == 1


def test_a_name_stays_text_everywhere(world):
    require_programs("jq")
    name = os.fsdecode(b"hermes_\xff\n\x1b[31m\\x41")
    world.write(name, hours=100)
    listed = world.run("jq", "-c", ".entries[0].name", input=world.cli("ls", "--json").stdout).stdout
    assert json.loads(listed) == escape(name) == "hermes_\\xff\n\x1b[31m\\x5cx41"
    shown = r"hermes_\xff\x0a\x1b[31m\x5cx41"
    assert world.cli("ls").stdout.endswith(f" {shown}\n")
    world.serve()
    assert shown in world.logged("Removed") and "\x1b" not in world.log()
    assert shown in world.cli("history").stdout
    world.cli("restore", shown)
    assert world.names() == [name]


def test_what_cannot_be_removed_is_reported_and_the_rest_goes(world):
    require(IS_ROOT, "a second user needs root")
    stuck = world.write("hermes_stuck/closed/theirs/file", hours=100)
    os.chown(stuck.parent, OTHER_USER, OTHER_USER)
    stuck.parents[1].chmod(0)
    world.job("old", 100)
    result = world.json("prune", code=1)
    assert [entry["name"] for entry in result["entries"]] == ["hermes_bg_old"]
    assert result["errors"][0]["name"] == "hermes_stuck" and "Permission denied" in result["errors"][0]["error"]


def test_a_sweep_logs_a_thousand_removals_and_a_summary(world):
    for number in range(1100):
        world.write(f"hermes_{number}", b"", hours=100)
    world.serve()
    assert "removed 1,100 entries" in world.logged("Swept")
    assert world.log().count("Removed hermes_") == 1000
    assert len(world.client.history(2000)["entries"]) == 1100


def test_the_python_api(world):
    world.job("old", 73)
    world.job("live", 73, pid=world.python("").pid, exit=None)
    world.write("unpacked", hours=73)
    mine = world.write("mine", hours=73)
    code = f"import hermesd_tmp as h; f = open('{mine}'); print(h.resolve_temp_dir(), h.cleanup_terminal_temp_cache())"
    printed = world.run(world.program[0], "-", input=code, env={"PYTHONPATH": os.path.dirname(world.program[1])})
    assert printed.stdout == f"{world.cache} 4\n"
    assert world.names() == ["hermes_bg_live.log", "hermes_bg_live.pid", "mine"]
