"""Entries that keep arriving, faster than they expire."""

import os
import random
import string
import subprocess
import uuid

import pytest
from support.world import MIB, until

from hermesd_tmp.rules.fall import History
from hermesd_tmp.rules.leaks import is_series, named_like
from hermesd_tmp.rules.names import family_of
from hermesd_tmp.rules.space import Amount, Space

FORMS = {
    "files": lambda world, number, size: world.write(f".{number:016x}-00000000.so", os.urandom(size)),
    "uuids": lambda world, number, size: world.write(f"{uuid.uuid4()}.png", bytes(size)),
    "reports": lambda world, number, size: world.write(f"report_{number * 7919}.json", bytes(size)),
    "directories": lambda world, number, size: [
        world.write(f"pip-{number:x}/a/{part}", bytes(size // 4)) for part in range(4)
    ],
}


def leak(world, form, count, size, minutes=20):
    """As the daemon would have the time to look between two, it is given that."""
    for number in range(count):
        FORMS[form](world, number, size)
        world.sync()
        world.advance(minutes / 60)
        if world.free() < 3 * world.mark:
            seen = world.now()
            until(lambda: world.now() > seen + 0.15)  # noqa: B023
            until(lambda: world.sync() or world.free() >= world.mark)


def evicted(world):
    return [(entry["name"], entry["reason"]) for entry in world.client.history(10_000)["entries"]][::-1]


def test_the_disk_never_fills_and_the_oldest_go(any_disk):
    any_disk.write("notes", bytes(2 * MIB))
    any_disk.serve()
    leak(any_disk, "files", 30, any_disk.mark // 2)
    gone = evicted(any_disk)
    assert len(gone) > 10 and gone == [(f".{number:016x}-00000000.so", "leak") for number in range(len(gone))]
    assert "notes" in any_disk.names() and "one of a leak" in any_disk.cli("explain", gone[0][0]).stdout


@pytest.mark.parametrize(
    ("form", "count", "size"), [("directories", 30, 6 * MIB), ("uuids", 30, 6 * MIB), ("files", 60, MIB // 2)]
)
def test_directories_and_small_members(small_disk, form, count, size):
    if size < MIB:
        small_disk.fill_to(2 * small_disk.mark)
    small_disk.serve()
    leak(small_disk, form, count, size, minutes=5)
    assert {reason for _, reason in evicted(small_disk)} == {"leak"}


def test_a_series_stays_while_its_maker_runs(small_disk):
    world, loop = small_disk, "while read n; do head -c 6M /dev/zero > $TMPDIR/shard-$n.bin; echo; done"
    world.serve()
    job = world.spawn("sh", "-c", loop, env={"TMPDIR": str(world.cache)}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    count = 0
    while world.free() >= world.mark:
        os.write(job.stdin.fileno(), b"%02d\n" % count)
        job.stdout.readline()
        world.advance(0.3)
        count += 1
    until(lambda: "is leaking" in world.log())
    assert len(world.names()) == count
    job.stdin.close()
    until(lambda: "shard-00.bin" not in world.names())


def test_a_leak_of_inodes(world):
    world.small_disk("tmpfs", world.home, inodes=2000)
    world.mkdir(world.cache)
    world.serve()
    for batch in range(260):
        world.sh(f"seq -f lock-{batch}-%g 10 | xargs touch")
        world.advance(0.1)
        if os.statvfs(world.home).f_favail < 100:
            seen = world.now()
            until(lambda: world.now() > seen + 0.12 and os.statvfs(world.home).f_favail >= 40)  # noqa: B023
    assert evicted(world)[0][0].startswith("lock-0-") and evicted(world)[0][1] == "leak"


def test_only_members_that_nobody_wants_go(small_disk):
    world, size = small_disk, 6 * MIB
    world.serve()
    for number in range(19):
        world.write(f"tmp.{number:02}/file", bytes(size), hours=0.01)
        if number == 17:
            world.cli("pin", "tmp.00")
            world.spawn("sleep", "600", cwd=world.cache / "tmp.01")
            world.sh("cat tmp.02/file >/dev/null; git init -q tmp.03")
            world.advance(1)
    world.write("tmp.19/file", bytes(size))
    until(lambda: world.free() >= 2 * world.mark)
    assert [name for name, _ in evicted(world)] == [f"tmp.{number:02}" for number in (4, 5, 6)]


def test_the_young_and_the_newest_two_stay(small_disk):
    world = small_disk
    world.configure(min_free="100M")
    world.serve()
    for number in range(5):
        world.write(f"tmp.{number}", bytes(6 * MIB))
    assert world.logged("under the mark") and len(world.names()) == 5
    world.advance(0.2)
    until(lambda: world.names() == ["tmp.3", "tmp.4"])


@pytest.mark.parametrize("obstacle", ["leaks: warn", "min_idle: 24h", "download", "download with the prefix"])
def test_nothing_goes(small_disk, obstacle):
    world = small_disk
    world.write(world.home / "config.yaml", f"hermesd_tmp: {{{obstacle}}}\n" * (":" in obstacle))
    world.serve()
    event = world.events()
    leak(world, "directories", 18 if ":" in obstacle else 6, 6 * MIB if ":" in obstacle else 2 * MIB)
    if ":" in obstacle:
        FORMS["directories"](world, 99, 12 * MIB)
    else:
        world.fill_to(world.mark // 2, "cache/terminal/pip-big" if "prefix" in obstacle else "download")
    alert = event("space.low", forecast=False)
    assert evicted(world) == [] and alert["cause"] == ("elsewhere" if obstacle == "download" else "cache")
    assert ("leaking into the cache: 19 entries named pip-*" in alert["message"]) == (":" in obstacle)


def test_what_only_shares_the_prefix_stays(small_disk):
    others = {"report_final.md": 12, "report_template.json": 6 * MIB, "report_2.json": 100}
    for name, size in others.items():
        small_disk.write(name, bytes(size))
    small_disk.serve()
    leak(small_disk, "reports", 24, 6 * MIB)
    assert evicted(small_disk)[0] == ("report_0.json", "leak") and others.keys() <= set(small_disk.names())


def test_a_trickle_is_not_blamed_for_a_download(small_disk):
    world = small_disk
    world.serve()
    event = world.events()
    leak(world, "files", 6, world.mark // 5)
    world.fill_to(world.mark // 2)
    event("space.low", forecast=False)
    for number in (6, 7):
        FORMS["files"](world, number, world.mark // 5)
    until(lambda: world.client.status({})["alerts"][0]["free_bytes"] < world.mark / 5)
    world.json("new", "--need", "1G", code=1)  # behind relief, on the worker
    assert evicted(world) == []


@pytest.mark.parametrize(
    ("readings", "lost"),
    [
        ([(0, 900), (1, 110), (2, 100), (3, 80)], 30),
        ([(0, 900), (1, 60), (2, 30)], 870),
        ([(0, 900), (1, 60), (4000, 60), (4001, 30)], 30),
    ],
)
def test_a_fall_reaches_back_to_the_mark_within_an_hour(readings, lost):
    history, mark = History(), Amount(100, 0)
    for at, free in readings:
        history.add(at, space := Space(free, 1000, 0, 0), mark)
    assert history.fall(space, mark).lost == lost


def names_by(form, count):
    chance = random.Random(1)

    def word(length, alphabet=string.ascii_lowercase + string.digits + "_"):
        return "".join(chance.choices(alphabet, k=length))

    def fields(n):
        unique = uuid.UUID(int=chance.getrandbits(128))
        shared = {"uuid": unique, "hex": unique.hex[:8], "word": word(8), "pid": chance.randrange(9000, 11000)}
        return shared | {"n": n, "row": n // 7, "column": n % 7, "set": ("test", "train")[n % 2], "half": n // 2}

    return [form.format(**fields(n)) for n in range(count)]


SERIES = ["batch_{n}000.jsonl", "tile_{row}_{column}.png", "part-{n:05}-{uuid}.parquet", "split_{set}_{half}.bin"]
RANDOM = ["tmp{word}.wav", "{uuid}.png", "{hex}_audio.wav", "job-{pid}-{word}", "Ann's [draft] {pid}.png"]
RANDOM += ["Screenshot 2026-12-26 {pid}.png", "2026-12-26T{hex}-page.html"]


@pytest.mark.parametrize("count", [20, 500])
@pytest.mark.parametrize("form", SERIES + RANDOM)
def test_telling_a_family_and_a_series_by_their_names(form, count):
    names = names_by(form, count)
    assert is_series(names) == (form in SERIES)
    assert len(prefixes := set(map(family_of, names))) == 1 and "" not in prefixes
    is_alike = named_like(names[-5:])
    assert all(map(is_alike, names)) and not any(is_alike(f"{names[0][:5]}{rest}") for rest in ("v2.md", "my notes"))
