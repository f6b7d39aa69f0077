"""A git checkout with work that is nowhere else."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support.world import MIB, require_programs, usually

GIT = "git -c user.name=t -c user.email=t@example.invalid -c protocol.file.allow=always"
COMMIT = f"{GIT} commit -qm x"
# A clone of ~/origin, with everything pushed.
CHECKOUT = f"""
    [ -d ~/origin ] || (git init -qb main ~/origin; cd ~/origin; mkdir src; echo one > src/a; ln -s src/a link
        yes | head -c 8M > big; git add -A; {COMMIT}; {GIT} tag -am x v1; git checkout -qb side; echo s > s
        git add s; {COMMIT}; git checkout -q --detach main; git config uploadpack.allowFilter true)
    target=$1; shift; git clone -qb main "$@" file://$HOME/origin "$target"; cd "$target"; sleep 0.02
"""
WORKTREE = "checkout ~/repo; git worktree add -q ~/.hermes/cache/terminal/work"
SUBMODULE = f"checkout work; {GIT} submodule -q add ~/origin sub; {COMMIT}; git push -q origin HEAD:with-sub"
NEW = f"touch b; sleep 0.02; git add b; {COMMIT}"
PUSH = "git push -q origin HEAD:refs/heads/new"
UNSAVED = {
    "edited": "checkout work; echo two > src/a",
    "edited with its time put back": "checkout work; cp -p src/a ~/a; echo two > src/a; touch -r ~/a src/a",
    "edited and assumed unchanged": "checkout work; echo two > src/a; git update-index --assume-unchanged src/a",
    "deleted": "checkout work; rm src/a",
    "made executable": "checkout work; chmod +x src/a",
    "untracked": "checkout work; touch src/new",
    "ignored": "checkout work; echo .env > .git/info/exclude; touch .env",
    "one level down": "checkout work/repo; echo two > src/a",
    "staged two levels down": "checkout work/a/b; echo two > src/a; sleep 0.02; git add -A",
    "twenty levels down": f"checkout work{'/a' * 20}; {NEW}",
    "under a name that is no text": f"""checkout "$(printf 'work/a\\377\\nb')"; {NEW}""",
    "staged": "checkout work; echo two > src/a; sleep 0.02; git add -A",
    "no identity": "checkout work; touch b; git add b; git -c user.useConfigOnly=true commit -qm x 2>&- || :",
    "a failing hook": f"checkout work; ln -s /bin/false .git/hooks/commit-msg; {NEW} || :",
    "squashed": f"checkout work; {GIT} merge -q --squash origin/side",
    "merging": f"checkout work; {GIT} merge -q --no-ff --no-commit -s ours origin/side 2>&1",
    "edited before another commit": f"checkout work; echo longer > src/a; {NEW}; {PUSH}",
    "untracked before another commit": f"checkout work; touch new; {NEW}; {PUSH}",
    "same size before another commit": f"checkout work; echo two > src/a; sleep 1.1; {NEW}; {PUSH}",
    "soft reset": f"checkout work; {NEW}; sleep 0.02; git reset -q --soft HEAD~; git status",
    "stashed": f"checkout work; echo two > src/a; {GIT} stash -q",
    "not pushed": f"checkout work; {NEW}",
    "not pushed, and packed": f"checkout work; {NEW}; git gc -q",
    "on another branch": f"checkout work; git checkout -qb other; {NEW}; git checkout -q main",
    "on a detached head": f"checkout work; git checkout -q --detach; {NEW}",
    "under a tag": f"checkout work; {NEW}; {GIT} tag -am x v2; git reset -q --hard origin/main",
    "in another worktree": f"checkout work; git worktree add -q --detach ~/o; cd ~/o; {NEW}; rm -r ~/o",
    "in a shallow clone": f"checkout work --depth 1; {NEW}",
    "in a submodule": f"{SUBMODULE}; cd sub; git checkout -qb other; {NEW}; git checkout -q -",
    "a submodule at another commit": f"{SUBMODULE}; git -C sub checkout -q origin/side",
    "pushed to a remote that is gone": f"checkout work; {NEW}; {PUSH}; rm -r ~/origin",
    "its own remote": f"checkout work; {NEW}; git remote add me .; git fetch -q me",
    "pushed to another temp directory": f"""checkout work/a; {NEW}; git clone -q . ../b; git remote add b ../b
        git fetch -q b""",
    "no remote": f"git init -q work; cd work; {NEW}",
    "a bare repository": "checkout ~/repo; git clone -q --bare . ~/.hermes/cache/terminal/work",
    "a bare repository that was pushed to": "git init -q --bare work; checkout ~/repo; git push -q $OLDPWD/work main",
    "with a worktree elsewhere": "checkout work; git worktree add -q --detach ~/other",
    "index version 4": "checkout work; echo more >> src/a; sleep 0.02; git update-index --index-version 4",
    "never committed": "git init -q work; touch work/a",
    "locked worktree": f"{WORKTREE} --lock",
    "worktree without its repository": f"{WORKTREE}; rm -rf ~/repo",
    "a newer index": "checkout work; printf '\\5' | dd of=.git/index bs=1 seek=7 conv=notrunc status=none",
    "a split index": "checkout work; git update-index --split-index; echo two > src/a; git add -A",
    "a damaged pack": "checkout work; chmod u+w .git/objects/pack/*; truncate -s 20 .git/objects/pack/*.pack",
    "a pipe for an index": "checkout work; rm .git/index; mkfifo .git/index",
    "reftable": "checkout work; git config core.repositoryformatversion 1; git config extensions.refStorage reftable",
    "SHA-256": "git init -q --object-format=sha256 work",
    "a partial clone": "checkout work --filter=blob:none",
}
SAVED = {
    "cloned": "checkout work",
    "cloned deep down": "checkout work/a/b/c; git status",
    "pushed": f"checkout work; {NEW}; {PUSH}",
    "with a remote on the network": "checkout work; git remote set-url origin git@example.invalid:a/b",
    "with another remote that is gone": "checkout work; git remote add old ~/origin; git fetch -q old\n"
    "git remote set-url old ~/gone",
    "behind its remote": "checkout work; git checkout -q side; git reset -q --hard HEAD~; git gc -q",
    "shallow": "checkout work --depth 1 --no-tags -b side",
    "sparse": "checkout work --sparse",
    "with a submodule": SUBMODULE,
    "with a submodule that is not checked out": f"{SUBMODULE}; mv ../work ~/first; cd ..; checkout work -b with-sub",
    "worktree": WORKTREE,
    "version 4": "checkout work; git update-index --index-version 4",
    "with other times": "checkout work; find . -exec touch -hd '9 days ago' {} +",
    "empty": "git init -q work",
    "a mere file named .git": "mkdir work; touch work/.git work/a",
}


def make(world, script):
    require_programs("git")
    world.sh(f"checkout() {{ {CHECKOUT} }}; {script}")


@pytest.mark.parametrize("case", [*UNSAVED, *SAVED])
def test_it_is_told_from_saved_work(world, case):
    make(world, (UNSAVED | SAVED)[case])
    assert world.json("explain", "work")["unsaved"] == (case in UNSAVED)


@pytest.mark.parametrize(
    "case", usually([*UNSAVED, *SAVED], "edited", "twenty levels down", "a bare repository", "cloned")
)
def test_prune_puts_it_into_the_trash_and_says_so(world, case):
    make(world, (UNSAVED | SAVED)[case])
    is_unsaved = case in UNSAVED
    assert world.json("explain", "work")["unsaved"] == is_unsaved
    assert ("would go to the trash" in world.cli("prune", "--older-than", "0", "--dry-run").stdout) == is_unsaved
    assert ("restore work" in world.cli("prune", "--older-than", "0").stdout) == is_unsaved
    assert world.names() == [] and world.json("explain", "work")["restorable"] == is_unsaved


def test_so_it_does_under_the_name_of_a_job_s_file_among_many_jobs(world):
    for number in range(20):
        world.job(f"proc_{number}", 100)
    checkouts = ["hermes_bg_a.log", "hermes_bg_b.pid", "hermes_bg_c.exit"]
    make(world, "; ".join(f"git init -q {name}; echo work > {name}/notes" for name in checkouts))
    assert world.json("prune", "--older-than", "0")["removed"] == 23
    for name in checkouts:
        world.cli("restore", name)
        assert (world.cache / name / "notes").read_text() == "work\n"


def test_the_way_back_names_the_profile(world):
    cache = world.mkdir(world.home / "profiles/p/cache/terminal")
    make(world, f"cd {cache}; {UNSAVED['edited']}")
    hint = world.cli("rm", "work", "--profile", "p").stdout.partition("back: hermesd-tmp ")[2]
    world.cli(*hint.split())
    assert (cache / "work/src/a").read_text() == "two\n"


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
        assert "most in\nexpired. Once" in event("space.low")["message"]
        assert {e["name"] for e in client.history()["entries"] if e["restorable"]} == {"expired"}
        assert world.names() == ["work"]
        if left:
            event("space.ok")


def stamps(top):
    """Reading them moves no atime."""
    found, fd = {}, os.open(top, os.O_RDONLY | os.O_NOATIME)
    names = os.listdir(fd)
    os.close(fd)
    for path in (top / name for name in names):
        each = path.lstat()
        found[path] = each.st_mtime_ns, each.st_ctime_ns, 0 if path.is_symlink() else each.st_atime_ns
        found |= stamps(path) if not path.is_symlink() and path.is_dir() else {}
    return found


def test_reading_it_runs_nothing_and_changes_no_time(world):
    trap = f"touch {world.top}/ran"
    config = ("filter.x.clean", "filter.x.process", "core.fsmonitor", "diff.x.textconv", "core.sshCommand")
    script = f"checkout work; {NEW}; {PUSH}; echo '* filter=x diff=x' > .git/info/attributes; "
    script += "".join(f"git config {key} '{trap}'; " for key in config)
    script += f"for each in post-index-change reference-transaction; do echo '{trap}' > .git/hooks/$each; done; "
    script += f"""echo "open('{world.top}/ran', 'w')" > ~/json.py; chmod +x .git/hooks/*; """
    make(world, script + "find . -depth -exec touch -hd '9 days ago' {} +")
    before = stamps(world.cache)
    assert not world.json("explain", "work")["unsaved"]
    assert stamps(world.cache) == before and not (world.top / "ran").exists()
    world.sh("git status", cwd=world.cache / "work", code=None)
    assert (world.top / "ran").exists()


def test_a_repository_on_a_mount_that_hangs_is_unsaved_and_holds_up_nothing(world):
    server = world.fuse(world.top / "remote")
    make(world, WORKTREE.replace("~/repo", "~/remote/repo"))
    assert not world.json("explain", "work")["unsaved"]
    world.write("other", hours=100)
    world.freeze(server)
    world.cleanup.callback(server.send_signal, signal.SIGCONT)
    actions = {each["name"]: each["action"] for each in world.json("prune", "--older-than", "0")["entries"]}
    assert actions == {"work": "trashed", "other": "deleted"}


def test_the_daemon_keeps_neither_dulwich_nor_its_reader(world):
    make(world, UNSAVED["not pushed"])
    assert "commits that no remote has" in world.serve().explain("work")["message"]
    assert "dulwich" not in (Path(f"/proc/{world.daemon.pid}/maps")).read_text()
    assert not world.run("pgrep", "-P", world.daemon.pid, code=1).stdout


@pytest.mark.parametrize(
    "inside", ["checkout work/closed/repo", "mkdir -p work/closed; touch work/closed/.hermes-keep"]
)
def test_what_a_closed_directory_hides_is_not_lost(world, inside):
    make(world, f"{inside}; chmod 0 {world.cache}/work/closed")
    assert "a closed directory in it holds a ." in world.json("rm", "work", code=1)["errors"][0]["error"]
    assert world.names() == ["work"] and not (world.cache / "work/closed").stat().st_mode & 0o777


def test_emptying_the_trash_names_it(world):
    make(world, UNSAVED["not pushed"])
    world.cli("rm", "work")
    assert "would leave the trash for good: work." in world.cli("prune", "--empty-trash", "--dry-run").stdout
    assert world.json("prune", "--empty-trash")["purged_unsaved"] == ["work"]
