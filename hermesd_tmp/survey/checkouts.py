"""Whether a git checkout holds work that is nowhere else. It is told by reading: git would run the checkout's hooks."""

import os
import stat
import struct
from collections.abc import Callable
from typing import NamedTuple

from hermesd_tmp.linux import tree

GIT = ".git"
_LARGEST_INDEX = 64 << 20
_ENTRY = struct.Struct(">24xI8xI20xH")  # mode, size and flags, with SHA-1


class _Index(NamedTuple):
    sizes: dict[str, int]
    has_staged: bool


class _Found(Exception):
    pass


def has_unsaved_work(path: str, reach: Callable[[str], None], heartbeat: Callable[[], None]) -> bool:
    """It is locked, has files that are newer than its index or differ from it in size, or has staged changes.

    What cannot be told counts as unsaved.
    """
    try:
        git = f"{path}/{GIT}"
        reach(git)
        if not os.path.isdir(git):  # a linked worktree
            if not (text := os.fsdecode(_read(git, 4096))).startswith("gitdir:"):
                return False
            reach(git := os.path.join(path, text.removeprefix("gitdir:").strip()))
        if any(os.path.lexists(f"{git}/{name}") for name in ("locked", "index.lock")):
            return True
        if not os.path.exists(f"{git}/index"):
            return _differs(path, 0, {}, heartbeat)
        index = _parse(_read(f"{git}/index", _LARGEST_INDEX), os.path.exists(f"{git}/logs/HEAD"))
        return index.has_staged or _differs(path, os.stat(f"{git}/index").st_mtime_ns, index.sizes, heartbeat)
    except OSError:
        return True


def _differs(path: str, indexed_at: int, sizes: dict[str, int], heartbeat: Callable[[], None]) -> bool:
    def visit(directory: int, trail: tree.Trail) -> list[str]:
        subdirectories = []
        prefix = f"{tree.spell(trail)}/".removeprefix("./")
        for children in tree.children(directory, heartbeat):
            for name, found in children.items():
                if name == GIT:
                    continue
                if stat.S_ISDIR(found.st_mode):
                    subdirectories.append(name)
                elif found.st_mtime_ns > indexed_at or sizes.get(prefix + name, found.st_size) != found.st_size:
                    raise _Found
        return subdirectories

    top = os.open(path, tree.DIRECTORY)
    try:
        tree.walk(top, ".", lambda parent, trail: tree.open_directory(parent, trail[1]), visit)
    except _Found:
        return True
    finally:
        os.close(top)
    return False


def _parse(data: bytes, has_commits: bool) -> _Index:
    """Versions 2 and 3. Of any other, nothing is known."""
    sizes, position = {}, 12
    try:
        if data[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
            return _Index({}, False)
        for _ in range(int.from_bytes(data[8:12])):
            mode, size, flags = _ENTRY.unpack_from(data, position)
            start = position + _ENTRY.size + (2 if flags & 0x4000 else 0)
            end = data.index(b"\0", start)
            if min(end - start, 0xFFF) != flags & 0xFFF:
                return _Index({}, False)
            if size and stat.S_ISREG(mode):  # git writes 0 for a size that it does not trust
                sizes[os.fsdecode(data[start:end])] = size
            position += (end - position + 8) & ~7
        while data[position : position + 4] not in (b"TREE", b""):
            position += 8 + int.from_bytes(data[position + 4 : position + 8])
    except (struct.error, ValueError):
        return _Index({}, False)
    # `git add` marks the cached tree as invalid, with a count of -1, until the next commit.
    cached = data[position : position + 11]
    return _Index(sizes, cached.endswith(b"\0-1") if cached else bool(sizes) and not has_commits)


def _read(path: str, most: int) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(most) or b""
