"""Generated caches, pruned by the real daemon and held against a plain model of the rules."""

import contextlib
import os
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st
from support.world import SOAK, snapshot

from hermesd_tmp import unescape

NAMES = st.sampled_from(["a", "b c", ".d", "é\n", os.fsdecode(b"\xff"), "-x", "y.log", "\\x41"])
HOURS = st.sampled_from([1, 71, 73, 73, 73, 100, 100, 100, 5000, 5000])
LEAVES = st.tuples(st.sampled_from(["file", "fifo", "symlink", "hardlink"]), HOURS)
TREES = st.recursive(
    LEAVES,
    lambda below: st.tuples(st.just("dir"), HOURS, st.sampled_from([0o755, 0o555]), st.dictionaries(NAMES, below)),
    max_leaves=8,
)
JOBS = st.tuples(st.just("job"), st.dictionaries(st.sampled_from(["log", "pid", "exit"]), HOURS, min_size=1))
CACHES = st.lists(st.tuples(NAMES, TREES | JOBS, st.sampled_from([None, None, None, "pin", "open"])), max_size=6)


def build(world, path, node):
    """Returns the age of its newest part."""
    kind, hours, *rest = node
    youngest = hours
    if kind == "dir":
        path.mkdir()
        youngest = min([hours, *(build(world, path / name, child) for name, child in rest[1].items())])
        path.chmod(rest[0])
    elif kind == "hardlink":
        os.link(world.top / f"outside/{hours}", path)
        return hours
    else:
        {
            "file": path.touch,
            "fifo": lambda: os.mkfifo(path),
            "symlink": lambda: path.symlink_to(world.top / "outside"),
        }[kind]()
    world.own(path)
    world.age(path, hours)
    return youngest


def test_prune_removes_exactly_what_has_expired(world):
    for hours in (1, 71, 73, 100, 5000):
        world.write(world.top / f"outside/{hours}", hours=hours)
    outside = snapshot(world.top / "outside")
    world.configure(age_by="mtime")
    client = world.serve()
    world.spawn("sleep", "3000")

    @settings(max_examples=1500 if SOAK else 150)
    @given(CACHES)
    def check(cache):
        with contextlib.ExitStack() as holds:
            holds.callback(subprocess.run, ["sh", "-c", "chmod -R u+w .; find . -mindepth 1 -delete"], cwd=world.cache)
            expired = {}
            for number, (name, node, hold) in enumerate(cache):
                name = f"hermes_bg_{number}" if node[0] == "job" else f"{name}{number}"
                parts = {f"{name}.{s}": ("file", h) for s, h in node[1].items()} if node[0] == "job" else {name: node}
                age = min([build(world, world.cache / part, each) for part, each in parts.items()])
                if hold == "pin":
                    client.pin(name)
                    holds.callback(client.unpin, name)
                elif hold == "open" and node[0] in ("job", "file"):
                    holds.enter_context(open(world.cache / next(iter(parts))))
                elif age > 72:
                    expired[name] = parts
            gone = {part for parts in expired.values() for part in parts}
            before = snapshot(world.cache)

            dry = client.prune(dry_run=True)
            assert snapshot(world.cache) == before
            real = client.prune()

            assert snapshot(world.cache) == {path: v for path, v in before.items() if path.split("/")[0] not in gone}
            assert snapshot(world.top / "outside") == outside
            assert sorted(unescape(entry["name"]) for entry in real["entries"]) == sorted(expired)
            assert [entry["name"] for entry in dry["entries"]] == [entry["name"] for entry in real["entries"]]
            assert (dry["kept"], dry["freed_bytes"], real["errors"]) == (real["kept"], real["freed_bytes"], [])
            assert not world.listed(world.doomed)

    check()
