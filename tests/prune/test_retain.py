"""`retain`: files outside the cache age as entries do, and a rule reaches no further than it says."""

import json

import pytest
from support.homes import offers, on_a_disk, pile, put
from support.world import DAY, MIB, until

RULE = '{"~/.hermes/cron/output/*/*": 14d}'


@pytest.fixture
def world(world):
    return on_a_disk(world, retain=RULE)


def left(paths):
    return [each.exists() for each in paths]


def test_they_age_as_entries_do(world):
    old, opened, pinned = (put(world, f".hermes/cron/output/job/{name}.md") for name in ("old", "open", "pinned"))
    folder, beside = put(world, ".hermes/cron/output/job/run/a"), put(world, ".hermes/cron/output/README")
    world.python(f"f = open({str(opened)!r})")
    world.cli("pin", pinned)
    world.advance(15 * 24)
    young = put(world, ".hermes/cron/output/job/young.md", hours=13 * 24)
    client = world.serve()
    assert "matches 5 entries, 2 of them (2.0 MiB) idle for 14 days" in world.logged("The new retain rule")
    assert "2 of them (2.0 MiB) idle for 14 days, which would go" in world.cli("doctor", code=None).stdout
    assert str(old) in world.cli("prune", "--dry-run").stdout and old.exists()
    assert world.next_sweep()["removed"] == 2
    assert left([old, folder, opened, pinned, young, beside]) == [False, False, True, True, True, True]
    assert [client.explain(each)["reason"] for each in (opened, pinned, young)] == ["in_use", "pinned", "active"]
    assert client.explain(young)["expires_at"] == pytest.approx(young.stat().st_mtime + 14 * DAY)
    assert client.explain(old)["restorable"] and client.explain(folder)["removed"]
    rows = {(each["name"], each["restorable"]) for each in client.history()["entries"]}
    assert rows == {(str(old), True), (str(folder.parent), True)}
    world.cli("restore", old, folder)
    assert old.stat().st_size == folder.stat().st_size == MIB and world.next_sweep()["removed"] == 0
    assert client.status({})["entries"] == 0


def test_a_wildcard_takes_nothing_from_a_checkout(world):
    world.configure(retain='{"~/project/*": 1d}')
    mine = put(world, "project/main.py"), put(world, "project/.git/HEAD")
    world.advance(48)
    assert "is a git checkout" in world.cli("prune").stderr and all(left(mine))


@pytest.mark.parametrize("name", ["~/.hermes/cron/output/job", "~/.hermes/cron/output/job/*", "old \udcff.md"])
def test_what_went_comes_back_after_its_rule_and_its_folder_have_gone(world, name):
    old = put(world, ".hermes/cron/output/job/old \udcff.md")
    world.advance(15 * 24)
    assert world.json("prune")["trashed_bytes"] == MIB
    old.parent.rmdir()
    world.configure()
    world.cli("restore", name)
    assert old.exists()


def test_the_trash_lets_go_of_them_in_time(world):
    put(world, ".hermes/cron/output/job/old.md", 5)
    world.advance(15 * 24)
    world.cli("prune")
    world.advance(25)
    assert world.json("prune")["freed_bytes"] == 5 * MIB and not list(world.state.rglob("*path-*"))


def test_older_than_is_for_the_cache_alone_and_the_longest_rule_counts(world):
    world.configure(retain='{"~/.hermes/out/*": 1d, "~/.hermes/out/keep-*": 90d, "~/.hermes/out/a/mine": off}')
    paths = [put(world, f".hermes/out/{name}") for name in ("x", "keep-1", "a/mine", ".hidden")]
    assert world.json("prune", "--older-than", "0")["removed"] == 0
    world.advance(48)
    world.cli("prune")
    assert left(paths) == [False, True, True, True]


def test_watch_mode_only_writes_it_down(world):
    world.configure(retain=RULE, mode="watch")
    old = put(world, ".hermes/cron/output/job/old.md")
    world.advance(15 * 24)
    client = world.serve()
    world.next_sweep()
    assert old.exists() and [each["path"] for each in until(lambda: client.history()["incidents"])] == [str(old)]


@pytest.mark.parametrize("at", ["output", "output/job", "output/job/entry"])
@pytest.mark.parametrize("how", ["symlink", "mount"])
def test_a_symlink_or_a_mount_leads_nowhere(world, how, at):
    mine = [put(world, f"Documents/{name}") for name in ("a", "b/c", "d/e/f")]
    place = world.mkdir((world.home / "cron" / at).parent) / at.rpartition("/")[2]
    place.symlink_to(world.user / "Documents") if how == "symlink" else world.mount("--bind", mine[0].parent, place)
    world.advance(15 * 24)
    world.cli("prune", "--empty-trash")
    assert all(left(mine))


def test_a_home_that_is_a_symlink_is_followed(world):
    old = put(world, ".hermes/cron/output/job/old.md")
    world.home.rename(world.user / "real")
    world.home.symlink_to("real")
    world.advance(15 * 24)
    assert world.json("prune")["removed"] == 1 and world.json("explain", old)["restorable"]
    world.cli("restore", old)
    assert old.exists()


@pytest.mark.parametrize(
    "pattern",
    [
        *("/", "/*", "~", "~/*", "~/*/*", "~/.*", "~/Documents", "~/*/notes/*", "/tmp/*", "/etc/foo*"),
        *("~/.hermes", "~/.hermes/*", "~/.hermes/*/*", "~/.hermes/state*", "~/.hermes/*.md", "~/.hermes/cron/*"),
        *("~/.hermes/memories/*", "~/.hermes/cache/*", "~/.hermes/profiles/*", "~/.hermes/profiles/work/*"),
        *("${HOME}/.hermes/./*", "~/.claude/*", "~/.codex/*/*"),
    ],
)
def test_a_pattern_that_is_too_wide_is_refused_with_its_line(world, pattern):
    world.configure(retain=f"\n    {json.dumps(pattern)}: 1d")
    mine = [put(world, path, 0.01) for path in (".hermes/state.db", ".hermes/memories/MEMORY.md", "Documents/a")]
    world.advance(15 * 24)
    said = world.cli("prune", "--dry-run").stderr
    assert "config.yaml line 3" in said and "is too wide" in said and "no retain rule applies" in said
    assert world.json("prune", "--dry-run")["retained"] == [] and all(left(mine))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("14d", "is not a path with an age"),
        ('{"cron/output/*": 14d}', "is not an absolute path"),
        ('{"~/.hermes/out/**": 14d}', "could lead anywhere"),
        ('{"~/.hermes/out/../*": 14d}', "could lead anywhere"),
        ('{"~/.hermes/out/*": 14}', "has no unit"),
        ('{"~/.hermes/out/*": 0}', "would delete everything"),
        ('{"~/.hermes/out/*.{md,txt}": 1d}', "only a shell knows"),
        ('["~/.hermes/out/*"]', "is a list"),
    ],
)
def test_a_bad_rule_is_named_and_pauses_nothing(world, value, cause):
    world.configure(retain=value)
    world.write("hermes_old", hours=100)
    assert cause in world.cli("prune").stderr and world.names() == []


@pytest.mark.parametrize(
    "path", [".hermes/state.db.malformed-backup-{}", ".hermes/profiles/work/cron/output/a [1]/{}.md"]
)
def test_the_line_that_clean_shows_keeps_that_pile_down(world, path):
    members, others = pile(world, path), [put(world, ".hermes/state.db"), put(world, path.format("2025-tax-records"))]
    (offer,) = offers(world).values()
    world.configure(retain=f"\n    {offer['retain']}")
    world.advance(30 * 24)
    world.cli("prune")
    assert not any(left(members)) and all(left(others))
