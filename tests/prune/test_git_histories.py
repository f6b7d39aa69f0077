"""What counts as unsaved work, against what git itself says of generated histories."""

import contextlib
import os
import random
import subprocess

import pytest
from support.world import SOAK, require_programs, usually

from hermesd_tmp.prune.checkouts import Checkouts

WORK = [
    "echo {n} >> {file}",
    "rm {file}",
    "chmod +x {file}",
    "mkdir -p d{k}; echo {n} > d{k}/new",
    "ln -sfn {n} link",
    "git mv {file} moved{k}",
    "git rm -q --cached {file}",
    "echo {n} > intent; git add -N intent",
    "echo {n} >> {file}; git add -A",
    "echo {n} >> {file}; git add -A; git -c user.name= commit -qm x",
    "echo {n} >> {file}; git stash -qu",
    "git reset -q --soft HEAD~; git status",
    "git reset -q HEAD~",
    "git merge -q --squash origin/b{k}",
    "git merge -q --no-edit origin/b{k}",
    "git cherry-pick origin/b{k}",
    "git checkout -q --detach",
    "git checkout -qB b{k}",
    "git checkout -q b{k}",
    "git tag -fam x t{k}",
    "git notes add -fm {n}",
    "git gc -q",
    "git update-index --index-version 4",
    *["echo {n} >> {file}; git add -A; git commit -qm x", "git commit -q --amend -m {n}"] * 2,
]
SAVING = [
    "git add -A; git commit -qm x",
    "git reset -q --hard; git clean -qfd",
    "git stash clear",
    "git push -q origin HEAD:refs/heads/p{n}",
    "git for-each-ref --format='%(refname)' refs/heads refs/tags refs/notes"
    " | while read -r ref; do git push -q origin $ref^0:refs/heads/p{n}/$ref; done",
]
SHOW = "git status --porcelain; git stash list; git log --oneline --all HEAD --not --remotes"
UNDER_WAY = "ls .git | grep -E '^(MERGE|CHERRY_PICK)_HEAD$'"


@pytest.mark.parametrize("seed", usually(range(200 if SOAK else 12), *range(4)))
def test_it_is_unsaved_exactly_when_git_shows_something(tmp_path, seed):
    require_programs("git")
    chance = random.Random(seed)
    (tmp_path / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.invalid\n")

    def sh(script, cwd=tmp_path / "work"):
        env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "GIT_OPTIONAL_LOCKS": "0"}
        return subprocess.run(["sh", "-c", script], cwd=cwd, env=env, capture_output=True, text=True).stdout

    sh(
        "git init -qb main origin; cd origin; mkdir d; echo > a; echo > b; echo > d/c; git add -A; git commit -qm x;"
        "for k in 0 1 2; do git checkout -qb b$k main; echo $k >> a; git commit -qam $k; done; git checkout -q main;"
        f"cd ..; git clone -q {chance.choice(['', '--depth 1 --no-single-branch'])} file://$PWD/origin work",
        tmp_path,
    )
    done, answers = [], set()
    with contextlib.closing(Checkouts(lambda: None)) as checkouts:
        for _ in range(6):
            for step in [
                *chance.choices(WORK, k=chance.randint(1, 4)),
                *(it for it in SAVING if chance.random() < 0.8),
            ]:
                done.append(step.format(n=len(done), k=chance.randrange(3), file=chance.choice(["a", "b", "d/c"])))
                sh(done[-1])
                shown, found = sh(f"{SHOW}; {UNDER_WAY}"), checkouts.unsaved_work(str(tmp_path / "work"))
                assert bool(found) == bool(shown), (found, shown, done)
                answers.add(bool(found))
    assert answers == {False, True}
