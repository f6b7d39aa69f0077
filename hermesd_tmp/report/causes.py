"""What grew, as a warning states it."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hermesd_tmp.quantities import format_size
from hermesd_tmp.text import counted, named


@dataclass(frozen=True, slots=True)
class GrownFolder:
    path: str
    bytes: int
    files: int
    largest: str


@dataclass(frozen=True, slots=True)
class Cause:
    """Something that grew between two measurements."""

    path: str
    bytes: int
    files: int
    largest: str  # in a folder, the child that has the largest part; else empty
    is_mostly_there: bool
    since: float | None  # None if it was there at the first measurement
    offers: Sequence[str] | None = None  # the ids of those that would free some of it, if they were looked for
    remedy: str | None = None  # its owner's

    @property
    def gain(self) -> str:
        return format_size(self.bytes) + (f" in {counted(self.files, 'file')}" if self.files > 1 else "")

    def lines(self) -> list[str]:
        most = f", most in {named(self.largest)}" if self.is_mostly_there else ""
        if self.since is None:
            lines = [f"The largest that was measured is {named(self.path)}, with {self.gain}{most}."]
        else:
            since = time.strftime("%F %R", time.localtime(self.since))
            lines = [f"{named(self.path)} has lately gained {self.gain} (since {since}){most}."]
        if self.offers is not None and not self.offers:
            lines.append("None of it is offered for removal" + (f"; try {self.remedy}." if self.remedy else "."))
        return lines

    def as_folder(self) -> GrownFolder:
        path, largest = (self.path, self.largest) if self.largest else os.path.split(self.path)
        return GrownFolder(path, self.bytes, self.files, largest)
