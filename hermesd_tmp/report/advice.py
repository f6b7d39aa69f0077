"""The one command that would free space now, and how much."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.errors import Error
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.rules.text import counted, escape, printable
from hermesd_tmp.rules.units import HOUR, MIB, MINUTE, format_size
from hermesd_tmp.survey.scan import Scope, surveying

_AGES = {"24h": 24 * HOUR, "6h": 6 * HOUR, "1h": HOUR, "10min": 10 * MINUTE, "1min": MINUTE, "0": 0}


@dataclass(frozen=True, slots=True)
class Advice:
    command: str
    bytes: int
    inodes: int
    loses: str

    def __str__(self) -> str:
        amount = format_size(self.bytes) if self.bytes >= MIB else counted(self.inodes, "inode")
        return f"To free {amount}, at the cost of {self.loses}, run: {self.command}"


def advise(home: Home | None, roots: Sequence[Root], files: Sequence[OpenFile], need: Amount) -> Advice | None:
    """The gentlest that meets the need, or else the one that frees most. `files` are those that are to blame."""
    options = [*(_prunes(home, roots) if home else ()), *_endings(files)]
    useful = [each for each in options if each.bytes >= MIB or (need.inodes and each.inodes)]
    enough = (each for each in useful if each.bytes >= need.bytes and each.inodes >= need.inodes)
    return next(enough, None) or max(useful, key=lambda each: each.inodes if need.inodes else each.bytes, default=None)


def _prunes(home: Home, roots: Sequence[Root]) -> Iterable[Advice]:
    totals, names_left = {age: [0, 0, 0] for age in _AGES}, dict[int, int]()
    scope = Scope(max_age=0, roots=[root for root in roots if root.is_managed], patience=1)
    with contextlib.suppress(OSError, Error), surveying(home, scope) as survey:
        for entry in survey.entries():
            if not (verdict := survey.judge(entry)).keep and not survey.has_unsaved_work(entry):
                gain = max(entry.size.freed(names_left) - survey.unfreeable(entry), 0), entry.size.inodes, 1
                for age in (age for age in _AGES if survey.now - verdict.last_activity >= _AGES[age]):
                    totals[age] = [so_far + more for so_far, more in zip(totals[age], gain, strict=True)]
    has_profiles = os.path.isdir(f"{home.top.path}/profiles")
    profile = f" --profile {'default' if home is home.top else os.path.basename(home.path)}" * has_profiles
    for age, (size, inodes, count) in totals.items() if not home.live.current().problem else ():
        which = f"has been idle for {age}" if _AGES[age] else "is not in use, however new"
        loses = f"all that {which} ({counted(count, 'entry')}, for good)"
        yield Advice(f"hermesd-tmp prune{profile} --older-than {age}", size, inodes, loses)


def _endings(files: Sequence[OpenFile]) -> Iterable[Advice]:
    for file in {file.key: file for file in files}.values():
        command = f"kill {' '.join(sorted({str(each.pid) for each in files if each.key == file.key}))}"
        if file.is_deleted:
            yield Advice(command, file.bytes, 1, "the process that holds a deleted file")
        elif printable(escape(file.path)) == file.path:  # else the command could not be pasted
            yield Advice(f"{command}; rm {shlex.quote(file.path)}", file.bytes, 1, "that job and its file")
