"""An open directory whose children are entries."""

import os
from typing import NamedTuple

from hermesd_tmp.linux.mounts import remote_among
from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder

_SPECIAL = (names.RESULTS, names.PRUNE_STAMP, *names.MARKERS)


class OpenFolder(NamedTuple):
    folder: Folder
    fd: int
    path: str

    def listing(self) -> tuple[dict[str, int], list[str]]:
        """The entries here (stem to member mask), and what interrupted removals have left."""
        entries = names.group(os.listdir(self.fd))
        others = [stem for stem in entries if (stem[0] == "." or stem in _SPECIAL) and not self.is_entry(stem)]
        for child in others:
            del entries[child]
        return entries, [child for child in others if child.startswith(names.STAGING_PREFIX)]

    def is_entry(self, stem: str) -> bool:
        if stem not in _SPECIAL or self.folder.is_results:
            return not stem.startswith(names.STAGING_PREFIX)
        if stem == names.PRUNE_STAMP:
            return self.folder.root != "scratch"
        if stem in names.MARKERS or remote_among(self.fd, [stem]):
            return False
        return os.path.islink(f"{self.path}/{stem}") or not os.path.isdir(f"{self.path}/{stem}")
