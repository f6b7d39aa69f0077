"""The mount table of this process. Only it shows a bind mount on the same device."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple


class Mount(NamedTuple):
    device: str
    root: str  # the directory of its file system that it shows
    point: str
    type: str


def read_mounts() -> list[Mount]:
    with open("/proc/self/mountinfo", "rb") as file:
        rows = [line.split(b" ") for line in file.read().split(b"\n") if line]
    return [Mount(_text(row[2]), _text(row[3]), _text(row[4]), _text(row[row.index(b"-", 6) + 1])) for row in rows]


def mount_holding(mounts: list[Mount], path: str) -> Mount | None:
    """The mount that a real path lies on. Of several on one point, the last covers the others."""
    holding = (mount for mount in reversed(mounts) if _below(path, mount.point) is not None)
    return max(holding, key=lambda mount: len(mount.point), default=None)


def mount_at(path: str) -> Mount:
    """The mount that a path lies on, or will."""
    return mount_holding(read_mounts(), os.path.realpath(path)) or Mount("", "/", "/", "")


def mounts_within(mounts: list[Mount], directory: str) -> Iterator[tuple[str, Mount]]:
    """Paths below a real directory, relative to it, that are mounted on or are bind-mounted elsewhere."""
    host = mount_holding(mounts, directory)
    inside = os.path.normpath(f"{host.root.rstrip('/')}/{_below(directory, host.point)}") if host else ""
    for mount in mounts:
        shown_elsewhere = _below(mount.root, inside) if host and mount.device == host.device else None
        for path in filter(None, (_below(mount.point, directory), shown_elsewhere)):
            yield path, mount


def _below(path: str, directory: str) -> str | None:
    prefix = directory.rstrip("/") + "/"
    return path[len(prefix) :] if f"{path}/".startswith(prefix) else None


def _text(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))
