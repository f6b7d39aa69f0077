"""An open directory whose children are entries."""

import os
from typing import NamedTuple

from hermesd_tmp.rules import names
from hermesd_tmp.rules.names import Folder


class OpenFolder(NamedTuple):
    folder: Folder
    fd: int
    path: str

    def listing(self) -> tuple[dict[str, int], list[str]]:
        """The entries here (stem to member mask), and what interrupted removals have left."""
        entries = names.group(os.listdir(self.fd))
        others = [stem for stem in entries if (stem[0] == "." or stem == names.RESULTS) and not self.is_entry(stem)]
        for child in others:
            del entries[child]
        return entries, [child for child in others if child.startswith(names.STAGING_PREFIX)]

    def is_entry(self, stem: str) -> bool:
        if stem == names.RESULTS and not self.folder.is_results:
            return os.path.islink(f"{self.path}/{stem}") or not os.path.isdir(f"{self.path}/{stem}")
        return not stem.startswith(names.STAGING_PREFIX)
