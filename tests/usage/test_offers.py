"""`clean`: what is offered, what never is, and that an id takes what was shown and no more."""

import os
import random
import shutil
import string
import sys
import zipfile

import pytest
from support.homes import follow, offers, on_a_disk, pile, put, stamp
from support.world import MIB, require_programs, snapshot

from hermesd_tmp import protocol
from hermesd_tmp.usage.tools import TOOLS

CRON = "%Y-%m-%d_%H-%M-%S"


@pytest.fixture
def world(world):
    return on_a_disk(world)


def take(world, offer, *flags, **options):
    return world.json("clean", offer["id"], *flags, **options)


def left(paths):
    return [each.exists() for each in paths]


def randomly_named(world, path, count=8, megabytes=1):
    letters = random.Random(2)
    names = ("7q" + "".join(letters.choices(string.ascii_letters + string.digits, k=8)) for _ in range(count))
    paths = [put(world, path.format(name), megabytes, hours=count - number) for number, name in enumerate(names)]
    for number, each in enumerate(paths):
        world.age(each.parent, count - number)
    return paths


@pytest.fixture
def uv(world):
    """A cache that the real uv has filled with two packages. One is hard-linked into a venv."""
    shutil.copy(shutil.which("uv", path=os.path.dirname(sys.executable)), world.mkdir(world.top / "bin"))
    world.env["PATH"] = f"{world.top}/bin:{world.env['PATH']}"
    for name in ("kept", "dropped"):
        with zipfile.ZipFile(wheel := world.top / f"{name}-1-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{name}.py", f"#{name}".ljust(20 * MIB))  # uv stores equal files once
            archive.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr(f"{name}-1.dist-info/RECORD", "")
        script = f"uv venv -q -p {world.program[0]} {name}; uv pip install -q --offline -p {name} --link-mode hardlink"
        world.sh(f"{script} {wheel}", cwd=world.user)
    shutil.rmtree(world.user / "dropped")


@pytest.mark.parametrize("daemon", [False, True])
def test_a_whole_home(world, uv, daemon):
    output = [pile(world, f".hermes/cron/output/{job}/{{}}.md", 90, 0.125, form=CRON) for job in ("a1b2c3", "d4e5f6")]
    pile(world, "Pictures/IMG_{}.jpg"), pile(world, ".hermes/memories/{}.md"), put(world, ".hermes/state.db", 20)
    if daemon:
        world.serve()
    own = {name: found for name, found in snapshot(world.user).items() if not name.startswith(".hermes/cache")}
    listed = offers(world)
    assert list(listed) == [".cache/uv", ".hermes/cron/output"]
    assert listed[".hermes/cron/output"]["retain"] == '"~/.hermes/cron/output/*/????-??-??_??-??-??.md": 10d'
    shown = world.cli("clean").stdout
    assert all(each["id"] in shown for each in listed.values()) and listed[".hermes/cron/output"]["retain"] in shown
    for offer in listed.values():
        assert take(world, offer, "--dry-run")["freed_bytes"] == offer["bytes"] == pytest.approx(20 * MIB, abs=MIB)
    assert snapshot(world.user).items() >= own.items()
    for offer in listed.values():
        assert follow(world, f"hermesd-tmp clean {offer['id']}") == pytest.approx(offer["bytes"], abs=MIB)
    assert [left(each) for each in output] == [[False] * 81 + [True] * 9] * 2
    rest = {name: found for name, found in own.items() if not name.startswith((".cache", ".hermes/cron"))}
    assert snapshot(world.user).items() >= rest.items()
    world.sh("kept/bin/python -c 'import kept'", cwd=world.user)
    assert "hermesd-tmp clean asked for that" in world.json("explain", output[0][0])["message"]


def test_a_cache_that_a_program_runs_from_is_not_cleaned(world, uv):
    offer = offers(world)[".cache/uv"]
    world.python("pass", cwd=next((world.user / ".cache/uv/archive-v0").iterdir()))
    assert offers(world) == {} and "a process is using" in take(world, offer, code=1)["errors"][0]["error"]
    assert (world.user / ".cache/uv/archive-v0").exists()


def test_pip(world):
    require_programs("/usr/bin/pip3")
    put(world, ".cache/pip/http/a/b/download", 12), put(world, ".cache/pip/mine.txt", 3)
    offer = offers(world)[".cache/pip"]
    assert take(world, offer)["freed_bytes"] == pytest.approx(offer["bytes"], abs=MIB) and offer["bytes"] // MIB == 12
    assert (world.user / ".cache/pip/mine.txt").exists()


def test_updates_leave_git_packs_and_npm_downloads(world):
    require_programs("/usr/bin/npm")
    world.write(world.user / "package/package.json", '{"name": "a", "version": "1.0.0"}')
    world.write(world.user / "package/data", random.randbytes(20 * MIB))
    world.env["npm_config_update_notifier"] = "false"
    world.sh("npm pack --offline --cache ../packing; rm -r ../packing data", cwd=world.user / "package")
    put(world, ".hermes/hermes-agent/.git/HEAD", 0)
    world.fill_to(80 * MIB)
    world.serve()
    event = world.events()
    world.sh("npm cache add --offline ./a-1.0.0.tgz", cwd=world.user / "package")
    packs = pile(world, ".hermes/hermes-agent/.git/objects/pack/tmp_pack_{}", 8, 5)
    alert = event("space.low", forecast=False)
    causes = [os.path.relpath(each["path"], world.user) for each in alert["grew"]]
    assert causes == [".hermes/hermes-agent/.git/objects/pack", ".npm"] and "git gc" in alert["message"]
    assert list(offers(world)) == [".npm"]
    assert follow(world, alert["advice"]["command"]) == pytest.approx(20 * MIB, abs=MIB) and all(left(packs))


def test_a_tool_that_fails_or_hangs_is_an_error_with_its_cause(world):
    put(world, ".npm/_cacache/a", 5)
    world.env["PATH"] = f"{world.top}/bin:{world.env['PATH']}"
    hasty = {"TEST_PRELUDE": "import hermesd_tmp.service.cleaning as cleaning; cleaning._TOOL_PATIENCE = 2"}
    for script, env, said in (
        ("echo no lock; exit 3", {}, "exited with 3: no lock"),
        ("sleep 600", hasty, "took over"),
    ):
        world.write(world.top / "bin/npm", f"#!/bin/sh\n{script}").chmod(0o755)
        assert said in world.cli("clean", offers(world)[".npm"]["id"], env=env, code=1).stdout


def test_the_client_knows_every_tool():
    assert tuple(tool.name for tool in TOOLS) == protocol.TOOLS


@pytest.mark.parametrize(
    ("path", "form"),
    [
        (".hermes/state-snapshots/{}/state.db", "%Y%m%d-%H%M%S"),
        (".hermes/profiles/work/cron/output/job/{}.md", CRON),
        (".hermes/sessions/request_dump_{}_a1b2c3.json", "%Y%m%d_%H%M%S"),
        (".hermes/next/months/hermes/run-{}.json", "%Y-%m-%dT%H:%M:%S"),
        (".hermes/backups/hermes-{}.zip", "%Y-%m-%d"),
        (".hermes/config.yaml.bak.{}", "%s"),
        (".codex/log/codex-{}.log", "%Y%m%d"),
        (".openclaw/it's [a] \udcff\n/dump {}", "%Y%m%d%H%M%S"),
    ],
)
def test_piles(world, path, form):
    members = pile(world, path, form=form)
    (offer,) = offers(world).values()
    assert follow(world, f"hermesd-tmp clean {offer['id']}") == pytest.approx(8 * MIB, abs=MIB / 4)
    assert left(members) == [False] * 8 + [True] * 2


@pytest.mark.parametrize(
    "path", [".hermes/staging/{}/a", ".hermes/tmp{}/a", ".hermes/cache/terminal/tmp.{}/a", ".claude/debug/a-{}.txt"]
)
def test_piles_with_random_names(world, path):
    members = randomly_named(world, path.replace("staging/", "staging/update-"))
    world.advance(1)
    (offer,) = offers(world).values()
    take(world, offer)
    assert left(members) == [False] * 6 + [True] * 2


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("backups/mine-{}.tar", "%Y%m%d-%H%M%S"),
        (".hermes/camera/IMG_{}.jpg", "%Y%m%d_%H%M%S"),
        (".hermes/camera/{}/IMG_1.HEIC", "%Y%m%d_%H%M%S"),
        (".hermes/tmp/scan-{}.png", "%Y%m%d_%H%M%S"),
        (".hermes/daily/{}.md", "%Y-%m-%d"),
        (".hermes/tmp/tax-return-{}.pdf", "%Y-%m-%d"),
        (".hermes/tmp/wallet-{}.key", "%Y-%m-%d"),
        (".hermes/outputs/{}/pytorch_model.bin", "%Y%m%d_%H%M%S"),
        (".hermes/runs/{}.gpx", "%Y%m%d_%H%M%S"),
        (".hermes/takeout-{}Z.zip", "%Y%m%dT%H%M%S"),
        (".hermes/backups/{}/package.json", "%Y%m%d%H%M%S"),
        (".hermes/zettel/{}.md", "%Y%m%d%H%M%S"),
        (".hermes/prices/{}.json", "%Y-%m-%d"),
        (".hermes/ledgers/{}.db", "%Y%m%d%H%M%S"),
        (".hermes/schema/{}.sql", "%Y%m%d%H%M%S"),
        (".hermes/app/releases/{}/main.py", "%Y%m%d%H%M%S"),
        (".hermes/memories/backup-{}.json", "%Y%m%d%H%M%S"),
        (".hermes/skills/a/output/{}.json", "%Y%m%d%H%M%S"),
        (".hermes/sessions/{}_a1b2c3.jsonl", "%Y%m%d_%H%M%S"),
        (".hermes/backups/{}/.git/HEAD", "%Y%m%d%H%M%S"),
        (".hermes/tmp/weights-000%d.bin{}", ""),
        (".hermes/output/part-{}.bin", "000%d"),
        (".openclaw/workspace/logs/{}.txt", "%Y%m%d%H%M%S"),
    ],
)
def test_what_only_looks_like_a_pile(world, path, form):
    for day in range(1, 11):
        put(world, path.replace("%d", f"{day:02}").format(stamp(world, day * 24, form)), hours=day * 24)
    assert offers(world) == {}


def test_nor_is_a_store_a_project_or_a_marked_folder(world):
    for number in range(10):
        put(world, f".hermes/tmp/blobs/sha256-{random.Random(number).randbytes(32).hex()}", hours=number)
    randomly_named(world, ".hermes/cron/output/job-{}/a"), randomly_named(world, ".hermes/store/pkg-{}/a")
    for sign in ("package.json", "pyvenv.cfg", ".git/HEAD", ".hermes-keep"):
        put(world, f".hermes/{len(sign)}/{sign}", 0), pile(world, f".hermes/{len(sign)}/deep/dumps/{{}}.bin")
    assert offers(world) == {}


def test_a_name_that_somebody_chose_is_no_member_of_a_random_pile(world):
    mine = [put(world, f".hermes/tmp/work-{name}/a", hours=99) for name in ("myinvoices", "MyProjects", "results_v2")]
    members = randomly_named(world, ".hermes/tmp/work-{}/a")
    world.advance(1)
    (offer,) = offers(world).values()
    shown = world.cli("clean", offer["id"], "-n").stdout
    assert members[0].parent.name in shown and offer["retain"] is None
    take(world, offer)
    assert all(left(mine)) and left(members) == [False] * 6 + [True] * 2


@pytest.mark.parametrize(
    ("megabytes", "stay"),
    [([2] * 6 + [0] * 3, "....xxxxx"), ([2] * 5 + [0] * 7, "xxxxxxxxxxxx"), ([9] + [1] * 6, "xxxxxxx")],
    ids=["the last have failed", "most have failed", "increments"],
)
def test_a_usable_backup_always_stays(world, megabytes, stay):
    members = [put(world, f".hermes/backups/{stamp(world, 99 - n)}.tar", size) for n, size in enumerate(megabytes)]
    for offer in offers(world).values():
        take(world, offer)
    assert left(members) == [each == "x" for each in stay]


def test_the_member_that_a_symlink_names_stays(world):
    members = pile(world, ".hermes/snapshots/{}/a")
    (world.home / "snapshots/current").symlink_to(members[1].parent.name)
    take(world, *offers(world).values())
    assert left(members[:3]) == [False, True, False]


def test_piles_are_found_where_the_hermes_home_is_the_user_s_too(world):
    pile(world, ".hermes/dumps/{}.bin")
    assert list(offers(world, env={"HOME": str(world.home), "HERMES_HOME": str(world.home)})) == [".hermes/dumps"]


def test_each_database_keeps_its_own_newest_dumps(world):
    stopped = [put(world, f".hermes/dumps/db1-{stamp(world, 1000 - hour)}.gz") for hour in range(3)]
    pile(world, ".hermes/dumps/db2-{}.gz")
    take(world, *offers(world).values())
    assert all(left(stopped))


def test_an_id_leaves_what_has_grown_old_since(world):
    jobs = [pile(world, f".hermes/output/{job}/{{}}.md", every=every) for job, every in (("a", 1), ("b", 24))]
    (offer,) = offers(world).values()
    for _ in range(3):
        world.advance(24)
        jobs = [[*members, put(world, members[0].parent / f"{stamp(world)}.md")] for members in jobs]
    assert take(world, offer)["freed_bytes"] == offer["bytes"]
    assert [left(members) for members in jobs] == [[False] * 8 + [True] * 5] * 2


def test_what_is_open_stays_whenever_it_was_opened(world):
    members = pile(world, ".hermes/dumps/{}.bin")
    first = offers(world)[".hermes/dumps"]
    reader = world.python(f"f = open({str(members[0])!r})")
    second = offers(world)[".hermes/dumps"]
    assert second["bytes"] == 7 * MIB and take(world, first, "--dry-run")["taken"][0]["kept"] == 1
    world.end(reader)
    assert "has changed" in take(world, second, code=None)["error"]["message"] and all(left(members))


@pytest.mark.parametrize("change", ["rewritten", "symlink", "swapped", "mount", "marker"])
def test_an_id_takes_nothing_that_has_changed(world, change):
    members, dumps = pile(world, ".hermes/dumps/{}/a"), world.home / "dumps"
    offer = offers(world)[".hermes/dumps"]
    shutil.copytree(dumps, mine := world.user / "mine")
    world.run("chown", "-R", "--reference", dumps, mine, user=0)
    if change == "rewritten":
        members[3].write_text("new work")
    elif change == "mount":
        world.mount("--bind", mine, dumps)
    elif change == "marker":
        put(world, dumps / ".hermes-keep", 0)
    else:
        dumps.rename(world.user / "moved")
        dumps.symlink_to(mine) if change == "symlink" else mine.rename(dumps)
    assert "has changed or gone" in take(world, offer, code=None)["error"]["message"] and all(left(members))


def test_one_bad_id_takes_nothing(world):
    members = pile(world, ".hermes/dumps/{}.bin")
    refused = world.cli("clean", offers(world)[".hermes/dumps"]["id"].upper(), "all", code=None)
    assert refused.returncode and '"all" is not an offer' in refused.stderr and all(left(members))


def test_it_works_on_a_disk_with_no_byte_free(world):
    members = pile(world, ".hermes/dumps/{}/a")
    world.fill_to(0)
    take(world, offers(world)[".hermes/dumps"])
    assert left(members) == [False] * 8 + [True] * 2


def test_the_middle_of_a_log_as_far_as_it_was_shown(world):
    world.configure(log_tail="2M")
    log = world.write(world.home / "logs/mcp-stderr.log", b"a line\n\n" * (20 * MIB // 8))
    world.write(world.home / "logs/data.log", b"SQLite format 3\0" + bytes(20 * MIB))
    (offer,) = offers(world).values()
    with open(log, "ab") as file:
        file.write(b"a later\n" * (10 * MIB // 8))
    assert follow(world, f"hermesd-tmp clean {offer['id']}") == pytest.approx(17 * MIB, abs=MIB / 4)
    text = log.read_bytes()
    assert b"\0" not in text[:MIB] + text[18 * MIB :] and b"hermesd-tmp removed" in text


def test_the_trash_what_has_expired_and_unsaved_work_which_is_called_so(world):
    require_programs("git")
    world.write("old", bytes(3 * MIB)), world.write("clone/work", bytes(2 * MIB))
    world.sh("git init -q clone")
    world.advance(100)
    assert [each["bytes"] // MIB for each in world.json("clean")["offers"] if each["kind"] == "expired"] == [3]
    world.serve()
    world.write("hermes_expired", bytes(MIB), hours=100), world.write("young", bytes(MIB))
    listed = [each for each in world.json("clean")["offers"] if str(world.top) in each["path"]]
    assert [(each["kind"], each["bytes"] // MIB) for each in listed] == [("trash", 3), ("expired", 1), ("unsaved", 2)]
    assert "unsaved work" in listed[2]["loses"] and "clone" in listed[2]["loses"]
    assert follow(world, f"hermesd-tmp clean {listed[0]['id']} {listed[1]['id']}") // MIB in (3, 4)
    assert world.names() == ["young"]
    world.cli("restore", "clone")


@pytest.mark.parametrize("sign", [".hermes-keep", ".git/HEAD", "out/.git/HEAD"])
def test_a_temp_dir_in_a_project_or_a_marked_folder_has_no_pile(world, sign):
    pile(world, "mine/out/backups/db-{}.sql")
    world.configure(temp_dir=world.user / "mine/out")
    assert list(offers(world)) == ["mine/out/backups"]
    put(world, f"mine/{sign}", 0)
    assert not offers(world)


def test_a_link_to_a_member_may_lead_through_another_link(world):
    members = pile(world, ".hermes/snapshots/{}/a")
    (world.user / "alias").symlink_to(".hermes")
    (world.home / "snapshots/current").symlink_to(world.user / "alias/snapshots" / members[1].parent.name)
    take(world, *offers(world).values())
    assert left(members[:3]) == [False, True, False]


@pytest.mark.parametrize("own", ["notes/a", "site/.git/HEAD"])
def test_no_suggested_rule_reaches_a_folder_that_is_somebody_s_own(world, own):
    for job in "ab":
        pile(world, f".hermes/output/{job}/{{}}.md")
    put(world, f".hermes/output/{own}", 0)
    assert sorted(each["retain"].split("/")[3] for each in offers(world).values()) == ["a", "b"]


def test_a_log_that_has_more_than_doubled_since_frees_what_was_shown(world):
    world.configure(log_tail="2M")
    log = world.write(world.home / "logs/a.log", b"a line\n\n" * (20 * MIB // 8))
    (offer,) = offers(world).values()
    with open(log, "ab") as file:
        file.write(b"a later\n" * (30 * MIB // 8))
    before, said = world.free(), take(world, offer)["freed_bytes"]
    assert said == pytest.approx(offer["bytes"], abs=MIB) == world.free() - before
