"""Whether a git checkout holds work that is nowhere else. It is told by reading: git would run the checkout's hooks."""

import importlib
import os
import stat
import struct
from collections.abc import Callable
from typing import NamedTuple

from hermesd_tmp.linux import tree
from hermesd_tmp.rules.names import GIT

_LARGEST_INDEX = 64 << 20
_LARGEST_TO_HASH = 16 << 20
_ENTRY = struct.Struct(">8xII8xI8xI20sH")  # mtime in two parts, mode, size, SHA-1 and flags
_SUBMODULE = 0o160000


class _Tracked(NamedTuple):
    mtime_ns: int
    mode: int
    size: int
    blob: bytes


class _Found(Exception):
    pass


def has_unsaved_work(path: str, reach: Callable[[str], None], heartbeat: Callable[[], None]) -> bool:
    """It is locked, has a stash or staged changes, or has files that its index lacks or knows otherwise.

    What cannot be told counts as unsaved.
    """
    try:
        git = f"{path}/{GIT}"
        reach(git)
        if not os.path.isdir(git):  # a linked worktree
            if not (text := os.fsdecode(_read(git, 4096))).startswith("gitdir:"):
                return False
            reach(git := os.path.join(path, text.removeprefix("gitdir:").strip()))
        if any(os.path.lexists(f"{git}/{name}") for name in ("locked", "index.lock", "logs/refs/stash")):
            return True
        if not os.path.exists(f"{git}/index"):
            return _differs(path, 0, {}, reach, heartbeat)
        indexed_at, moves = os.stat(f"{git}/index").st_mtime_ns, f"{git}/logs/HEAD"
        tracked, has_staged = _parse(_read(f"{git}/index", _LARGEST_INDEX), os.path.exists(moves))
        return has_staged or _was_soft_reset(moves, indexed_at) or _differs(path, indexed_at, tracked, reach, heartbeat)
    except (OSError, struct.error, ValueError, IndexError):
        return True


def _was_soft_reset(moves: str, indexed_at: int) -> bool:
    """Then the index has what the commit that was left had."""
    if not os.path.exists(moves) or os.stat(moves).st_mtime_ns <= indexed_at:
        return False
    last = _read(moves, _LARGEST_INDEX).rstrip(b"\n").rpartition(b"\n")[2]
    return b"\treset: " in last and last[:40] != last[41:81]


def _differs(
    path: str,
    indexed_at: int,
    tracked: dict[str, _Tracked],
    reach: Callable[[str], None],
    heartbeat: Callable[[], None],
) -> bool:
    def visit(directory: int, trail: tree.Trail) -> list[str]:
        subdirectories = []
        prefix = "".join(f"{name}/" for name in _names_in(trail)[1:])
        for children in tree.children(directory, heartbeat):
            for name, found in children.items():
                known = tracked.get(prefix + name)
                if name == GIT:
                    continue
                if not stat.S_ISDIR(found.st_mode):
                    if (
                        known is None
                        or found.st_mtime_ns > indexed_at
                        or not _is_as_tracked(directory, name, found, known)
                    ):
                        raise _Found
                elif not known or known.mode != _SUBMODULE:
                    subdirectories.append(name)
                elif os.path.lexists(f"{path}/{prefix}{name}/{GIT}"):
                    submodules.append(f"{path}/{prefix}{name}")
        return subdirectories

    submodules: list[str] = []
    top = os.open(path, tree.DIRECTORY)
    try:
        tree.walk(top, ".", lambda parent, trail: tree.open_directory(parent, trail[1]), visit)
    except _Found:
        return True
    finally:
        os.close(top)
    return any(has_unsaved_work(each, reach, heartbeat) for each in submodules)


def _names_in(trail: tree.Trail | None) -> list[str]:
    names = []
    while trail:
        trail, name = trail
        names.append(name)
    return names[::-1]


def _is_as_tracked(directory: int, name: str, found: os.stat_result, known: _Tracked) -> bool:
    if not stat.S_ISREG(found.st_mode) or (found.st_mtime_ns, found.st_size) == (known.mtime_ns, known.size):
        return True
    if known.size not in (0, found.st_size) or found.st_size > _LARGEST_TO_HASH:  # git writes 0 for a size in doubt
        return False
    hashlib = importlib.import_module("hashlib")  # only now, as it brings OpenSSL's 3 MB
    content = _read(f"/proc/self/fd/{directory}/{name}", _LARGEST_TO_HASH)
    return bool(hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).digest() == known.blob)


def _parse(data: bytes, has_commits: bool) -> tuple[dict[str, _Tracked], bool]:
    """The files of an index, and whether any is staged. Raises for a split index, or one that is not of SHA-1."""
    version, tracked, position, name = int.from_bytes(data[4:8]), {}, 12, b""
    if data[:4] != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    for _ in range(int.from_bytes(data[8:12])):
        seconds, nanoseconds, mode, size, blob, flags = _ENTRY.unpack_from(data, position)
        start, kept = position + _ENTRY.size + (2 if flags & 0x4000 else 0), b""
        if version == 4:  # a name is the last one, less so many bytes, plus the rest
            cut = -1
            while (cut := (cut + 1) << 7 | data[start] & 0x7F) >= 0 and data[(start := start + 1) - 1] & 0x80:
                pass
            kept = name[: len(name) - cut]
        end = data.index(b"\0", start)
        name, position = kept + data[start:end], end + 1 if version == 4 else position + ((end - position + 8) & ~7)
        if not name or min(len(name), 0xFFF) != flags & 0xFFF:
            raise ValueError
        tracked[os.fsdecode(name)] = _Tracked(seconds * 10**9 + nanoseconds, mode, size, blob)
    while data[position : position + 4] not in (b"TREE", b""):
        position += 8 + int.from_bytes(data[position + 4 : position + 8])
    # `git add` marks the cached tree as invalid, with a count of -1, until the next commit.
    cached = data[position : position + 11]
    return tracked, cached.endswith(b"\0-1") if cached else bool(tracked) and not has_commits


def _read(path: str, most: int) -> bytes:
    flags = os.O_RDONLY | os.O_NONBLOCK | (os.O_NOATIME if os.stat(path).st_uid == os.geteuid() else 0)
    with open(os.open(path, flags), "rb") as file:
        return file.read(most) or b""
