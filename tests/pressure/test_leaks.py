"""Entries that keep arriving, faster than they expire."""

import os
import random
import select
import shutil
import string
import subprocess
import uuid

import pytest
from support.world import MIB, require_programs, until

from hermesd_tmp.linux.space import Amount, Space
from hermesd_tmp.names import family_of
from hermesd_tmp.usage.fall import History
from hermesd_tmp.usage.leak_rules import is_series, named_like

SIZE = 256 * 1024  # a fifth of the floor of `small_disk`


def rest(number):
    return f"{random.Random(number).getrandbits(64):016x}"


FORMS = {
    "files": lambda world, number, size: world.write(f".{rest(number)}-00000000.so", os.urandom(size)),
    "uuids": lambda world, number, size: world.write(f"{uuid.uuid4()}.png", bytes(size)),
    "reports": lambda world, number, size: world.write(f"report_{int(rest(number), 16) % 999983}.json", bytes(size)),
    "directories": lambda world, number, size: [
        world.write(f"pip-{rest(number)}/a/{part}", bytes(size // 4)) for part in range(4)
    ],
}


def serve_near_the_floor(world):
    world.fill_to(5 * world.floor)
    return world.serve()


def leak(world, form, count, size=SIZE, minutes=20):
    """As the daemon would have the time to look between two, it is given that."""
    for number in range(count):
        FORMS[form](world, number, size)
        world.sync()
        world.advance(minutes / 60)
        if world.free() < 2 * world.floor:
            seen = world.now()
            until(lambda: world.now() > seen + 0.15)  # noqa: B023
            until(lambda: world.sync() or world.free() >= world.floor * 3 / 4)


def behind_relief(world):
    seen = world.now()
    until(lambda: world.now() > seen + 0.5)
    world.client.list()


def evicted(world):
    return [(entry["name"], entry["reason"]) for entry in world.client.history(10_000)["entries"]][::-1]


@pytest.mark.parametrize("kind", ["tmpfs", "ext4", "btrfs", "xfs"])
def test_the_disk_never_fills_and_the_oldest_go(world, kind):
    world.small_disk(kind, world.home, megabytes=256, inodes=20_000)
    world.mkdir(world.cache)
    world.floor = shutil.disk_usage(world.home).total // 100
    world.write("notes", bytes(2 * MIB))
    world.fill_to(60 * MIB)
    world.serve()
    leak(world, "files", 90, world.floor // 3)
    gone = evicted(world)
    assert len(gone) > 10 and gone == [(f".{rest(number)}-00000000.so", "leak") for number in range(len(gone))]
    assert "notes" in world.names() and "one of a leak" in world.cli("explain", gone[0][0]).stdout


@pytest.mark.parametrize(
    ("form", "count", "size"), [("directories", 40, SIZE), ("uuids", 40, SIZE), ("files", 200, SIZE // 8)]
)
def test_directories_and_small_members(small_disk, form, count, size):
    serve_near_the_floor(small_disk)
    leak(small_disk, form, count, size, minutes=5)
    assert {reason for _, reason in evicted(small_disk)} == {"leak"}


def test_nothing_goes_over_the_floor(small_disk):
    small_disk.serve()
    leak(small_disk, "uuids", 40, 3 * MIB)
    assert "is leaking" in small_disk.logged("under the mark") and evicted(small_disk) == []


def test_a_series_stays_though_its_maker_has_ended(small_disk):
    world = small_disk
    serve_near_the_floor(world)
    for count in range(1, 24):
        world.write(f"shard-{count:02}.bin", bytes(SIZE))
        world.advance(0.3)
    behind_relief(world)
    assert world.free() < world.floor * 3 / 4 and len(world.names()) == count


def test_what_was_born_in_the_life_of_a_stopped_job_stays(small_disk):
    world, loop = small_disk, f"while read n; do head -c {SIZE} /dev/zero > $(mktemp); echo; done"
    serve_near_the_floor(world)
    job = world.spawn("sh", "-c", loop, env={"TMPDIR": str(world.cache)}, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    count = 0
    while world.free() >= world.floor and "is paused" not in world.log():
        os.write(job.stdin.fileno(), b"\n")
        until(lambda: select.select([job.stdout], [], [], 0)[0] or "is paused" in world.log())
        count += "is paused" not in world.log() and len(os.read(job.stdout.fileno(), 1))
        world.advance(0.3)
    behind_relief(world)
    assert len(world.names()) >= count > 9 and evicted(world) == []


def test_a_leak_of_inodes(world):
    world.small_disk("tmpfs", world.home, inodes=4000)
    world.mkdir(world.cache)
    world.serve()
    for _ in range(500):
        world.sh("for random in $(od -An -N36 -tx4 /dev/urandom); do : > lock-$$-$((n += 1))$random; done")
        world.advance(0.02)
        if os.statvfs(world.home).f_favail < 80:
            seen = world.now()
            until(lambda: world.now() > seen + 0.12 and os.statvfs(world.home).f_favail >= 20)  # noqa: B023
    assert evicted(world)[0][0].startswith("lock-") and evicted(world)[0][1] == "leak"


def test_only_members_that_nobody_wants_go(small_disk):
    world, names = small_disk, [f"tmp.{rest(number)}" for number in range(30)]
    serve_near_the_floor(world)
    for number, name in enumerate(names):
        world.write(f"{name}/file", bytes(SIZE), hours=0.01)
        if number == 17:
            world.cli("pin", names[0])
            world.spawn("sleep", "600", cwd=world.cache / names[1])
            world.sh(f"cat {names[2]}/file >/dev/null; git init -q --template= {names[3]}")
            world.advance(1)
        if world.free() < world.floor:
            break
    until(lambda: world.free() >= 3 * world.floor)
    assert (gone := [name for name, _ in evicted(world)]) == names[4 : 4 + len(gone)] and len(gone) <= 14


def test_the_young_and_the_newest_two_stay(small_disk):
    world, names = small_disk, [f"tmp.{rest(number)}" for number in range(5)]
    world.fill_to(6 * MIB)
    world.serve()
    for name in names:
        world.write(name, bytes(MIB + 100_000))
    behind_relief(world)
    assert len(world.names()) == 5
    world.advance(0.2)
    until(lambda: world.names() == sorted(names[3:]))


@pytest.mark.parametrize("obstacle", ["leaks: warn", "min_idle: 24h", "download", "download with the prefix"])
def test_nothing_goes(small_disk, obstacle):
    world = small_disk
    world.write(world.home / "config.yaml", f"hermesd_tmp: {{{obstacle}}}\n" * (":" in obstacle))
    world.serve()
    event = world.events()
    leak(world, "directories", 18 if ":" in obstacle else 6, 6 * MIB if ":" in obstacle else 2 * MIB)
    if ":" in obstacle:
        FORMS["directories"](world, 99, world.free() - MIB)
    else:
        world.fill_to(world.floor // 2, "cache/terminal/pip-big" if "prefix" in obstacle else "download")
    alert = event("space.low", forecast=False)
    behind_relief(world)
    assert evicted(world) == [] and alert["cause"] == ("elsewhere" if obstacle == "download" else "cache")
    assert ("leaking into the cache: 19 entries named pip-*" in alert["message"]) == (":" in obstacle)


def test_what_only_shares_the_prefix_stays(small_disk):
    others = {"report_final.md": 12, "report_template.json": SIZE, "report_2.json": 100}
    for name, size in others.items():
        small_disk.write(name, bytes(size))
    serve_near_the_floor(small_disk)
    leak(small_disk, "reports", 30)
    first = f"report_{int(rest(0), 16) % 999983}.json"
    assert evicted(small_disk)[0] == (first, "leak") and others.keys() <= set(small_disk.names())


def test_a_trickle_is_not_blamed_for_a_download(small_disk):
    world = small_disk
    world.serve()
    event = world.events()
    leak(world, "files", 6, world.mark // 5)
    world.fill_to(world.mark // 2)
    event("space.low", forecast=False)
    for number in (6, 7):
        FORMS["files"](world, number, world.mark // 4 - SIZE)
    until(lambda: world.client.status({})["alerts"][0]["free_bytes"] < 2 * world.floor)
    behind_relief(world)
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


def test_clones_with_commits_all_arrive_though_the_floor_is_reached(small_disk):
    """Each step is a command of its own, so no job's life spares them."""
    require_programs("git")
    world, git = small_disk, "git -c user.name=t -c user.email=t@example.invalid"
    seed = f"head -c {SIZE} /dev/urandom > data; git add data; {git} commit -qm x"
    world.sh(f"git init -q origin; cd origin; {seed}; git clone -q --no-local . ~/.hermes/probe", cwd=world.top)
    size = int(world.sh("du -sB1 probe", cwd=world.home).split()[0])
    world.serve()
    until(lambda: world.client.status({})["reserve"]["bytes"])
    world.fill_to(12 * size + world.floor * 3 // 4)
    clone = 'cd "$(mktemp -d)"; git clone -q --no-local ~/origin .; git checkout -qb fix$$; '
    clone += f"{git} commit -qm x --allow-empty"
    for _ in range(12):
        world.sh(clone, env={"TMPDIR": str(world.cache)})
        world.advance(0.3)
        behind_relief(world)
    assert world.client.status({})["reserve"]["bytes"] < world.floor and evicted(world) == []
    world.sh("for each in tmp.*; do git -C $each push -q origin HEAD; done")
    assert len(world.sh("git -C ~/origin branch --list 'fix*'").splitlines()) == 12
