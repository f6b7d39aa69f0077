"""What grew: the measurements, their difference, and the warning that states it."""

import json
import os
import subprocess
import sys

import pytest
from support.homes import follow, offers, on_a_disk, pile, put, stamp, wait_for_a_reading
from support.world import DAY, HOUR, MIB, until

from hermesd_tmp.linux import process
from hermesd_tmp.state.measurements import Reading, Sizes, thinned
from hermesd_tmp.usage.growth import baseline, changes
from hermesd_tmp.usage.sizes import Walk


@pytest.fixture
def world(world):
    return on_a_disk(world)


def measure(*tops, seconds=60):
    return Sizes(*Walk([], seconds, lambda: None).run([str(top) for top in tops]))


def grown(world, before, **options):
    found = changes(before, measure(world.home, world.user, **options), [f"{world.home}/", f"{world.user}/"], [])
    return {os.path.relpath(each.path, world.user): round(each.bytes / MIB) for each in found}


def serve_measured(world):
    """Else the first measurement could hold a part of what is written next."""
    client = world.serve()
    wait_for_a_reading(world, 0)
    return client


def low(world, event):
    alert = event("space.low", forecast=False)
    return alert, {os.path.relpath(each["path"], world.user): each["bytes"] / MIB for each in alert["grew"]}


def test_a_large_database_that_is_written_is_not_blamed_for_a_cache(world):
    database = put(world, ".hermes/state.db", 120)
    client, event, began = serve_measured(world), world.events(), world.now()
    world.python(f"f = open({str(database)!r}, 'ab', 0); f.write(b'message')")
    for number in range(12):
        put(world, f".cache/uv/archive-v0/{number}/lib.so", 10)
    alert, causes = low(world, event)
    assert list(causes) == [".cache/uv"] and causes[".cache/uv"] >= 100 and "state.db" not in alert["message"]
    assert alert["grew"][0]["since"] <= began and stamp(world, 0, "since %Y-") in alert["message"]
    note = client.brief(failed_at=began)["notes"][0]["text"] + client.brief()["notes"][0]["text"]
    assert ".cache/uv" in note and "state.db" not in note
    for answer in (client.status({})["alerts"][0]["grew"], client.clean()["grew"], client.du(since="1h")["entries"]):
        assert answer[0]["path"] == str(world.user / ".cache/uv")


def test_two_folders_are_both_named_with_their_whole_growth(world):
    serve_measured(world)
    event = world.events()
    for day in range(4):
        if day:  # one taken just as the writing begins would count as the start of the fall
            world.next_sweep(25)
        for job in "ab":
            put(world, f".hermes/cron/output/{job}/{day}.md", 16)
        put(world, f".hermes/downloads/{day}", 20 if day < 3 else 46)
    assert low(world, event)[1] == pytest.approx({".hermes/cron/output": 128, ".hermes/downloads": 106}, abs=1)


def test_what_still_grows_is_named_before_a_larger_download_of_last_week(world):
    serve_measured(world)
    event = world.events()
    put(world, "film/a", 140)
    for day in range(4):
        world.next_sweep(25)
        put(world, f".hermes/copies/{day}", 24)
    assert list(low(world, event)[1]) == [".hermes/copies", "film"]


def test_a_disk_that_was_full_before_the_daemon_came_has_its_largest_named_with_a_cure(world):
    pile(world, ".hermes/dumps/{}.bin", 10, 24)
    client = world.serve()
    (alert,) = until(lambda: client.status({})["alerts"])
    assert f"The largest that was measured is {world.home}/dumps" in alert["message"]
    assert follow(world, alert["advice"]["command"]) == pytest.approx(192 * MIB, abs=MIB)


def test_a_warning_does_not_search_another_disk_for_a_cure(world):
    world.small_disk("tmpfs", other := world.user / ".codex", megabytes=256)
    pile(world, ".codex/dumps/{}.bin", 10, 24)
    os.symlink("nowhere", link := other / "dumps/current")  # a search reads it, which no flag keeps from its atime
    os.utime(link, (0, 0), follow_symlinks=False)
    put(world, "film", 240)
    client = world.serve()
    (alert,) = until(lambda: client.status({})["alerts"])
    assert alert["advice"] is None and link.lstat().st_atime == 0
    assert list(offers(world)) == [".codex/dumps"] and link.lstat().st_atime > 0


def test_a_growing_database_gets_no_offer_but_its_owner_s_remedy(world):
    put(world, ".hermes/state.db", 10)
    serve_measured(world)
    event = world.events()
    put(world, ".hermes/state.db", 240)
    alert, causes = low(world, event)
    assert list(causes) == [".hermes/state.db"] and alert["advice"] is None
    assert "None of it is offered for removal; try hermes sessions prune" in alert["message"]


def test_a_repair_that_never_succeeds(world):
    database = put(world, ".hermes/state.db", 30)
    serve_measured(world)
    event = world.events()
    copies = pile(world, ".hermes/state.db.malformed-backup-{}", 7, 29.5, every=1, form="%Y%m%d_%H%M%S")
    alert, causes = low(world, event)
    assert list(causes) == [".hermes/state.db.malformed-backup-*"]
    assert alert["message"].endswith(f"run: {alert['advice']['command']}")
    assert follow(world, alert["advice"]["command"]) == pytest.approx(alert["advice"]["bytes"], abs=MIB)
    assert database.exists() and [each.exists() for each in copies] == [False] * 5 + [True] * 2
    event("space.ok")


def test_du_since_has_what_grew_and_shrank_without_a_daemon_too(world):
    old = put(world, "old/film", 30)
    assert "no earlier measurement" in world.cli("du", "--since", "2d").stdout
    world.advance(48)
    put(world, "work/a/one", 20), put(world, "work/b/two", 10), old.unlink()
    rows = [each for each in world.json("du", "--since", "2d")["entries"] if str(world.user) in each["path"]]
    assert [(os.path.basename(each["path"]), each["bytes"] // MIB) for each in rows] == [("work", 30), ("old", -30)]
    assert rows[0]["until"] - rows[0]["since"] == pytest.approx(2 * DAY, abs=HOUR)
    inside = world.cli("du", "--since", "2d", world.user / "work").stdout
    assert "+20.0 MiB" in inside and "~/work/b" in inside and "~/old" not in inside
    assert "has no unit" in world.cli("du", "--since", "2", code=None).stderr


def test_a_hard_link_counts_once_and_one_new_copy_does_not_stand_for_its_folder(world):
    put(world, ".hermes/copies/1/a", 5)
    before = measure(world.home, world.user)
    os.link(put(world, ".hermes/copies/2/a", 20), world.home / "copies/2/b")
    assert grown(world, before) == {".hermes/copies": 20}


def test_measuring_changes_no_time_and_enters_no_mount_or_symlink(world):
    put(world, "a/b/c", 2, hours=100)
    world.mount("-t", "tmpfs", "other", world.user / "a/mounted")
    (world.user / "a/mounted/large").write_bytes(bytes(9 * MIB))
    (world.user / "a/link").symlink_to("/usr")
    for path in ("a/b", "a"):
        world.age(world.user / path, 100)
    times = [os.lstat(world.user / path) for path in ("a", "a/b", "a/b/c")]
    assert measure(world.user).of[f"{world.user}/a/"][0] // MIB == 2
    assert [os.lstat(world.user / path) for path in ("a", "a/b", "a/b/c")] == times


def test_a_hung_mount_is_passed_over(world):
    server = world.fuse(world.home / "remote")
    world.freeze(server)
    pile(world, ".hermes/dumps/{}.bin")
    world.serve()
    assert world.json("clean")["offers"] and world.json("du", "--since", "1h")["disks"]


def test_past_the_budget_it_says_what_was_left_out_and_blames_none_of_that(world):
    put(world, ".hermes/a", 1)
    world.sh("mkdir many; cd many; seq 3000 | xargs touch", cwd=world.user)
    put(world, "zz/large", 50)
    walk = Walk([], 60, lambda: setattr(walk, "_left", 0))
    before = Sizes(*walk.run([str(world.home), str(world.user)]))
    assert f"{world.user}/" in before.cut
    put(world, ".hermes/b", 7)
    assert grown(world, before) == {".hermes/b": 7}


SLOW = "import hermesd_tmp.daemon.outlook as outlook; outlook._QUICK = 0"


def test_a_large_home_is_measured_by_another_process(world):
    client = world.serve(env={"TEST_PRELUDE": SLOW})
    until(lambda: client.du(since=0)["disks"])
    assert "failed" not in world.log()


def test_that_process_runs_at_idle_priority(world):
    *command, code, top = process.python_calling("hermesd_tmp.usage.sizes", "answer")
    code += "; import os; print(os.sched_getscheduler(0), file=sys.stderr)"
    question = json.dumps([[str(world.user)], [], 60, os.getpid()])
    done = subprocess.run([sys.executable, *command[1:], code, top], input=question, capture_output=True, text=True)
    assert f"{world.user}/" in json.loads(done.stdout)[0] and int(done.stderr) == os.SCHED_IDLE


def test_a_year_is_thinned_to_a_few_hundred_and_keeps_its_start():
    kept = []
    for hour in range(0, 365 * 24, 6):
        kept = thinned([*kept, *(Reading("/", hour * HOUR + sizes, 0, 0, sizes) for sizes in (0, 1))], hour * HOUR + 1)
    times = sorted(each.time for each in kept if each.has_sizes)
    assert len(times) < 65 and len(kept) < 500 and times[0] == 1 and times[-1] > 364 * DAY


def test_growth_counts_from_when_the_disk_last_had_most_room():
    *earlier, latest = (Reading("/", day * DAY, free, 0) for day, free in enumerate([50, 900, 899, 600, 300, 100]))
    assert baseline(earlier, latest, False).time == 2 * DAY
