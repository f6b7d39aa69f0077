"""What the trash has for a path, as the entries that it would be today.

An entry went into the trash as the settings of that day had it. So it may now be a whole shared folder, or a part of
a larger entry.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from hermesd_tmp import names
from hermesd_tmp.cache.folders import can_divide
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.cache.trash import entries_in
from hermesd_tmp.names import Folder
from hermesd_tmp.settings.shared_folders import SharedFolders


class Copy(NamedTuple):
    directory: str  # in the trash; it stands for the entry's folder
    time: float


Copies = dict[str, dict[str, Copy]]  # by entry name, then by member


def copies_of(root: Root, path: str) -> Copies:
    """The newest copy of each member of the entries that a path lies in, or that lie below it. Newest first.

    The path has the form of an entry's name. A crash can leave a job's members in two batches.
    """
    found: Copies = {}
    shared = root.shared
    for batch in reversed(root.trash.batches()):
        if batch.folder.root == root.folder.root:
            for name, member, directory in _search(batch.folder, batch.path, path, shared):
                found.setdefault(name, {}).setdefault(member, Copy(directory, batch.time))
    return found


def _search(folder: Folder, directory: str, path: str, shared: SharedFolders) -> Iterator[tuple[str, str, str]]:
    if folder.prefix.startswith(f"{path}/"):
        stems = list(entries_in(directory))
    elif path.startswith(folder.prefix):
        stems = [names.stem_of(path.removeprefix(folder.prefix).partition("/")[0])]
    else:
        return
    for stem in stems:
        below, copy = folder.child(stem), f"{directory}/{stem}"
        if shared.reach(below.below) and can_divide(copy, below.is_results) and entries_in(copy):
            yield from _search(below, copy, path, shared)
        else:
            members = [member for member in names.possible_members(stem) if os.path.lexists(f"{directory}/{member}")]
            yield from ((folder.prefix + stem, member, directory) for member in members)
