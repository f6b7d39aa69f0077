"""What a survey has seen of one entry."""

import os
from dataclasses import dataclass

from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.linux.tree import Size, Trail
from hermesd_tmp.linux.uses import Use
from hermesd_tmp.prune.processes import evidence_of
from hermesd_tmp.prune.verdict import Evidence, Facts, Reason
from hermesd_tmp.text import escape


@dataclass(slots=True)
class Entry:
    opened: OpenFolder
    stem: str
    facts: Facts
    members: dict[str, os.stat_result]  # in the order of removal
    absent: list[str]  # members that a job may yet get
    size: Size  # whole only if the entry has expired, or if the survey is thorough
    has_directory: bool = False
    fingerprint: int = 0  # of everything below its directories
    may_hold_secrets: bool = False
    has_closed: bool = False  # directories, which have not been read
    checkouts: tuple[Trail, ...] = ()  # of git, and its bare repositories

    def in_use(self, use: Use) -> None:
        if Reason.IN_USE not in self.facts.holds:
            self.facts.holds[Reason.IN_USE] = evidence_of(use)

    def unsure(self, path: str, error: OSError) -> None:
        detail = f"{escape(path)} could not be checked ({error.strerror})"
        self.facts.holds[Reason.UNSURE] = Evidence(detail, escape(path))
