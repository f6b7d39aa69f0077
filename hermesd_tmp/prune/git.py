"""What a git repository has that is nowhere else. Only the process that `checkouts` starts imports this.

It uses dulwich's index, objects and refs. The layers above those run the filters that a checkout's config names.
"""

import builtins
import contextlib
import functools
import hashlib
import json
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dulwich.config import ConfigFile
from dulwich.index import Index, IndexEntry, cleanup_mode
from dulwich.object_store import DiskObjectStore, iter_tree_contents, peel_sha
from dulwich.objects import S_ISGITLINK, Commit, ObjectID
from dulwich.refs import HEADREF, DiskRefsContainer, Ref
from dulwich.repo import read_gitfile

from hermesd_tmp.names import GIT

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply")
_SIGNS = {"locked": "it is locked", "index.lock": "it is locked", "logs/refs/stash": "it has a stash"}
_SIGNS |= dict.fromkeys(_UNFINISHED, "a merge, rebase or the like is under way")


def answer() -> None:
    """A line of JSON for each: the arguments in, and what `unsaved_work` says out."""
    _keep_access_times()
    for line in sys.stdin:
        try:
            path, managed = json.loads(line)
            found = unsaved_work(Path(path), managed)
        except Exception:  # dulwich has no common class for a damaged or newer format
            found = "it could not be read"
        sys.stdout.write(json.dumps(found) + "\n")
        sys.stdout.flush()


def unsaved_work(path: Path, managed: list[str]) -> str:
    """Of a checkout, or of a bare repository. `managed` are the real paths of the directories that are pruned."""
    is_bare = not os.path.lexists(path / GIT)
    git = path if is_bare else _git_directory(path)
    if git is None:
        return ""
    for name, what in _SIGNS.items():
        if os.path.lexists(git / name):
            return what
    common = _common_directory(git)
    with open(common / "config", "rb") as file:
        config = ConfigFile.from_file(file)
    if config.get("core", "repositoryformatversion") != b"0":
        return "it could not be read, as it uses reftable, SHA-256, a partial clone or another extension"
    if git == common and any(_is_checked_out(each) for each in _worktrees(common)):
        return "another worktree depends on it"
    with contextlib.closing(DiskObjectStore(common / "objects")) as objects:
        if not is_bare:
            index = dict(Index(git / "index").items())
            staged = {name: (it.mode, it.sha) if isinstance(it, IndexEntry) else None for name, it in index.items()}
            if staged != _committed(objects, _head(git)):
                return "it has staged changes"
            if _differs(path, git, {name: it for name, it in index.items() if isinstance(it, IndexEntry)}):
                return "it has changed, untracked or ignored files"
        passing = tuple(_passing_remotes(path, config, managed))
        if not _has_own_commits(objects, git, common, passing):
            return ""
        return f"it has commits that no {'lasting remote' if passing else 'remote'} has"


def _passing_remotes(checkout: Path, config: ConfigFile, managed: list[str]) -> Iterator[bytes]:
    """The prefixes of their refs. A remote that is gone, or is itself a temp directory, saves nothing."""
    for section in config.sections():
        url = os.fsdecode(config[section].get(b"url") or b"").removeprefix("file://")
        if section[0] != b"remote" or not url or ":" in url.partition("/")[0]:
            continue
        real = os.path.realpath(checkout / os.path.expanduser(url))
        is_there = os.path.exists(real) or os.path.exists(f"{real}.git")
        if not is_there or any(real.startswith(f"{top}/") for top in managed):
            yield b"refs/remotes/%s/" % section[-1]


def _git_directory(checkout: Path) -> Path | None:
    """None for a mere file of that name, such as uv puts into its cache."""
    if (checkout / GIT).is_dir():
        return checkout / GIT
    with open(checkout / GIT, "rb") as file:
        try:
            return checkout / read_gitfile(file)
        except ValueError:
            return None


def _common_directory(git: Path) -> Path:
    """A linked worktree has the objects and refs of another."""
    return _named_in(git, "commondir") if os.path.lexists(git / "commondir") else git


def _worktrees(common: Path) -> list[Path]:
    """The git directories of the linked ones."""
    top = common / "worktrees"
    return [top / name for name in os.listdir(top)] if os.path.lexists(top) else []


def _is_checked_out(worktree: Path) -> bool:
    return os.path.lexists(_named_in(worktree, "gitdir"))


def _named_in(git: Path, name: str) -> Path:
    with open(git / name, "rb") as file:
        return git / os.fsdecode(file.read().rstrip(b"\r\n"))


def _head(git: Path) -> ObjectID | None:
    """None before the first commit."""
    return DiskRefsContainer(_common_directory(git), git).follow(HEADREF)[1]


def _committed(objects: DiskObjectStore, head: ObjectID | None) -> dict[bytes, tuple[int, ObjectID]]:
    tree = _commit(objects, head).tree if head else None
    return {each.path: (each.mode, each.sha) for each in iter_tree_contents(objects, tree)}


def _commit(objects: DiskObjectStore, name: ObjectID) -> Commit:
    found = objects[name]
    assert isinstance(found, Commit)
    return found


def _differs(checkout: Path, git: Path, index: dict[bytes, IndexEntry]) -> bool:
    """A submodule's own files are left to the question about it."""
    indexed_at = os.stat(git / "index").st_mtime_ns if index else 0
    missing = {name for name, entry in index.items() if not entry.skip_worktree and not S_ISGITLINK(entry.mode)}
    for name, found in _files(os.fsencode(checkout)):
        path, entry = checkout / os.fsdecode(name), index.get(name)
        if entry is None:
            return True
        if stat.S_ISDIR(found.st_mode):
            inner = _git_directory(path)
            if not inner or _head(inner) != entry.sha:
                return True
        elif found.st_mtime_ns > indexed_at or not _is_as_indexed(path, found, entry, indexed_at):
            return True
        missing.discard(name)
    submodules = (checkout / os.fsdecode(name) for name, entry in index.items() if S_ISGITLINK(entry.mode))
    return bool(missing) or not all(path.is_dir() for path in submodules)


def _is_as_indexed(path: Path, found: os.stat_result, entry: IndexEntry, indexed_at: int) -> bool:
    """As for git, equal times prove it only if they are older than the index."""
    if cleanup_mode(found.st_mode) != entry.mode:
        return False
    times = divmod(found.st_mtime_ns, 10**9), divmod(found.st_ctime_ns, 10**9)
    if times == (entry.mtime, entry.ctime) and found.st_size == entry.size and found.st_mtime_ns < indexed_at:
        return True
    blob = hashlib.sha1(b"blob %d\0" % found.st_size, usedforsecurity=False)
    if stat.S_ISLNK(found.st_mode):
        blob.update(os.readlink(os.fsencode(path)))
    else:
        with open(path, "rb") as file:
            hashlib.file_digest(file, lambda: blob)
    return blob.hexdigest().encode() == entry.sha


def _files(top: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    """By their paths below the top. A checkout inside it is given as one."""
    pending, git = [b""], GIT.encode()
    while pending:
        prefix = pending.pop()
        for name in (prefix + each for each in os.listdir(top + b"/" + prefix) if each != git):
            found = os.lstat(top + b"/" + name)
            if stat.S_ISDIR(found.st_mode) and not os.path.lexists(b"/".join([top, name, git])):
                pending.append(name + b"/")
            else:
                yield name, found


def _has_own_commits(objects: DiskObjectStore, git: Path, common: Path, passing: tuple[bytes, ...]) -> bool:
    """As `git log --all HEAD --not --remotes`, which includes the heads of other worktrees."""
    refs = DiskRefsContainer(common, git)
    directories = [each / "refs" for each in {common, git} if os.path.lexists(each / "refs")]
    loose = (Ref(b"refs/" + name) for each in directories for name, _ in _files(os.fsencode(each)))
    names = {*loose, *refs.get_packed_refs()}
    remote = {name for name in names if name.startswith(b"refs/remotes/") and not name.startswith(passing)}
    heads = map(_head, [common, *_worktrees(common)])
    own = {peel_sha(objects, tip)[1].id for tip in [*heads, *(refs[name] for name in names - remote)] if tip}
    pending = [tip for name in remote if (tip := refs.follow(name)[1])]
    seen = set(pending)
    for name in pending:
        own.discard(name)
        if not own:
            break
        parents = [each for each in _commit(objects, name).parents if each not in seen]
        seen.update(parents)
        pending += filter(objects.__contains__, parents)  # a shallow clone lacks some
    return bool(own)


def _keep_access_times() -> None:
    """For this process. dulwich has no such option, and an atime tells whether the member of a leak was used."""
    real_open, real_listdir = os.open, os.listdir

    def opener(path: Any, flags: int, mode: int = 0o600) -> int:
        own = os.O_NOATIME if os.geteuid() in (0, os.stat(path).st_uid) else 0
        return real_open(path, flags | os.O_NONBLOCK | own, mode)

    def listdir(path: Any) -> list[Any]:
        fd = opener(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            return [os.fsencode(name) if isinstance(path, bytes) else name for name in real_listdir(fd)]
        finally:
            os.close(fd)

    vars(os).update(open=opener, listdir=listdir)
    vars(builtins).update(open=functools.partial(open, opener=opener))
