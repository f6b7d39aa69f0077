"""A git checkout with work that is nowhere else."""

import os
import shutil

import pytest
from support.world import MIB, require_programs

COMMIT = "git -c user.name=t -c user.email=t@example.invalid commit -qm x"
CHECKOUT = (
    f"git init -q $1; cd $1; mkdir src; echo one > src/a; head -c 8M /dev/zero > big; git add -A; {COMMIT}; sleep 0.02"
)
WORKTREE = f"git init -q ~/repo; git -C ~/repo {COMMIT[4:]} --allow-empty; git -C ~/repo worktree add -q $PWD/work"
UNSAVED = {
    "edited": "checkout work; echo two > src/a",
    "untracked": "checkout work; touch src/new",
    "one level down": "checkout work/repo; echo two > src/a",
    "staged": "checkout work; echo two > src/a; sleep 0.02; git add -A",
    "edited before another commit": f"checkout work; echo longer > src/a; touch b; sleep 0.02; git add b; {COMMIT}",
    "untracked before another commit": f"checkout work; touch new b; sleep 0.02; git add b; {COMMIT}",
    "same size before another commit": f"checkout work; echo two > src/a; touch b; sleep 1.1; git add b; {COMMIT}",
    "soft reset": f"checkout work; touch b; git add b; {COMMIT}; sleep 0.02; git reset -q --soft HEAD~",
    "stashed": "checkout work; echo two > src/a; git -c user.name=t -c user.email=t@example.invalid stash -q",
    "index version 4": "checkout work; echo more >> src/a; sleep 0.02; git update-index --index-version 4",
    "never committed": "git init -q work; touch work/a",
    "locked worktree": f"{WORKTREE} --lock",
    "worktree without its repository": f"{WORKTREE}; touch work/a; rm -rf ~/repo",
}
SAVED = {
    "committed": "checkout work",
    "cloned": "checkout ~/repo; cd - >/dev/null; git clone -q ~/repo work; git -C work status",
    "worktree": WORKTREE,
    "version 4": "checkout work; git update-index --index-version 4",
    "with other times": "checkout work; find . -exec touch -d '9 days ago' {} +",
    "too deep": "checkout work/a/b; echo two > src/a",
}


def make(world, script):
    require_programs("git")
    world.sh(f"checkout() {{ {CHECKOUT}; }}; {script}")


@pytest.mark.parametrize("case", [*UNSAVED, *SAVED])
def test_prune_puts_it_into_the_trash_and_says_so(world, case):
    make(world, (UNSAVED | SAVED)[case])
    is_unsaved = case in UNSAVED
    assert world.json("explain", "work")["unsaved"] == is_unsaved
    assert ("would go to the trash" in world.cli("prune", "--older-than", "0", "--dry-run").stdout) == is_unsaved
    assert ("restore work" in world.cli("prune", "--older-than", "0").stdout) == is_unsaved
    assert world.names() == [] and world.json("explain", "work")["restorable"] == is_unsaved


def test_it_stays_there_for_thirty_days(world):
    make(world, UNSAVED["edited"])
    world.advance(73)
    client = world.serve()
    assert "restored for 30 days" in world.logged("Removed work")
    world.next_sweep(hours=29 * 24)
    assert client.explain("work")["restorable"]
    world.next_sweep(hours=25)
    assert not client.explain("work")["restorable"]


@pytest.mark.parametrize("way", ["undo off", "--empty-trash", "release"])
def test_it_goes_for_good_on_request(world, way):
    if way == "undo off":
        world.configure(undo="off")
    session = world.json("new")["path"]
    make(world, f"cd {session}; {UNSAVED['edited']}")
    world.cli(
        *(
            ["release", session, "--delete"]
            if way == "release"
            else ["prune", "--older-than=0", *[way] * (way[0] == "-")]
        )
    )
    assert world.names() == world.listed(world.trash) == []


def test_where_the_trash_cannot_take_it_it_stays(world):
    world.small_disk("tmpfs", world.cache)
    make(world, UNSAVED["edited"])
    assert "unsaved work" in world.cli("prune", "--older-than", "0", code=1).stdout
    assert world.names() == ["work"] and (world.cache / "work/src/a").read_text() == "two\n"


def test_it_is_neither_evicted_nor_purged_to_make_room(world):
    world.small_disk("tmpfs", world.home)
    world.mkdir(world.cache)
    world.configure(min_free="8M")
    make(world, UNSAVED["edited"].replace("work", "expired"))
    world.advance(47)
    world.write("plain", bytes(12 * MIB), hours=47)
    make(world, UNSAVED["edited"] + "; touch -d '47 hours' big")
    world.advance(26)
    client, event = world.serve(), world.events()
    assert world.names() == ["work"]
    for left in (5 * MIB, 0):
        with open(world.home / f"download{left}", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(world.home).free - left)
        event("space.low")
        assert {e["name"] for e in client.history()["entries"] if e["restorable"]} == {"expired"}
        assert world.names() == ["work"]
        if left:
            event("space.ok")
