"""The one command that would free space now, and how much."""

import contextlib
import fnmatch
import math
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Root
from hermesd_tmp.errors import Error
from hermesd_tmp.linux.inodes import InodeMap
from hermesd_tmp.linux.writers import OpenFile
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.rules.text import counted, escape, is_plain, named, shell_word
from hermesd_tmp.rules.units import HOUR, MIB, MINUTE, format_size
from hermesd_tmp.survey.leaks import Leak
from hermesd_tmp.survey.scan import Scope, surveying

_AGES = {"24h": 24 * HOUR, "6h": 6 * HOUR, "1h": HOUR, "10min": 10 * MINUTE, "1min": MINUTE, "0": 0}
_GENTLE = 3  # the first so many of them cost less than ending a job


@dataclass(frozen=True, slots=True)
class Advice:
    command: str
    bytes: int
    inodes: int
    loses: str

    @property
    def promise(self) -> str:
        amount = format_size(self.bytes) if self.bytes >= MIB else counted(self.inodes, "inode")
        return f"To free {amount}, at the cost of {self.loses},"

    def __str__(self) -> str:
        return f"{self.promise} run: {self.command}"


class Blame(NamedTuple):
    files: Sequence[OpenFile] = ()
    since: float = math.inf  # an entry that was written after this may be the cause
    leak: Leak | None = None
    paused: Sequence[tuple[str, Sequence[int]]] = ()  # what they were writing, and their pids


def advise(home: Home | None, roots: Sequence[Root], blame: Blame, need: Amount) -> Advice | None:
    """The first that meets the need, or else the one that frees most. What is to blame goes before anything else."""
    removals, prunes = _deletions(home, roots, blame) if home else ([], [])
    endings = list(_endings(blame))
    options = [*endings, *removals, *prunes] if blame.paused else [*removals, *prunes[:_GENTLE], *endings, *prunes]
    useful = [each for each in options if each.bytes >= MIB or (need.inodes and each.inodes)]
    enough = (each for each in useful if each.bytes >= need.bytes and each.inodes >= need.inodes)
    return next(enough, None) or max(useful, key=lambda each: each.inodes if need.inodes else each.bytes, default=None)


def command_for(home: Home, name: str) -> str:
    """The start of a command that acts on this home, whichever profile is active."""
    has_profiles = os.path.isdir(f"{home.top.path}/profiles")
    profile = f" --profile {'default' if home is home.top else os.path.basename(home.path)}" * has_profiles
    return f"hermesd-tmp {name}{profile}"


def _deletions(home: Home, roots: Sequence[Root], blame: Blame) -> tuple[list[Advice], list[Advice]]:
    """Those by `rm`, and those by `prune`."""
    by_age, family, names_left = {age: [0, 0, 0] for age in _AGES}, [0, 0, 0], InodeMap()
    newest, prefix = Advice("", 0, 0, ""), blame.leak.prefix if blame.leak else None
    scope = Scope(max_age=0, roots=[root for root in roots if root.is_managed], patience=1)
    with contextlib.suppress(OSError, Error), surveying(home, scope) as survey:
        for entry in survey.entries():
            if (verdict := survey.judge(entry)).keep or survey.has_unsaved_work(entry):
                continue
            name, size = entry.facts.name, max(entry.size.freed(names_left) - survey.unfreeable(entry), 0)
            sums = [by_age[age] for age in _AGES if survey.now - verdict.last_activity >= _AGES[age]]
            for each in (*sums, *[family] * bool(prefix and fnmatch.fnmatchcase(name, f"{prefix}*"))):
                each[:] = each[0] + size, each[1] + entry.size.inodes, each[2] + 1
            if verdict.last_activity >= blame.since and (size, entry.size.inodes) > (newest.bytes, newest.inodes):
                command = f"{command_for(home, 'rm')} {shell_word(escape(name))}"
                newest = Advice(command, size, entry.size.inodes, named(escape(name)))
    if home.live.current().problem:
        return [], []
    removals = [newest] * bool(newest.command)
    if prefix and is_plain(prefix) and "[" not in prefix:
        command = f"{command_for(home, 'rm')} {shlex.quote(f'{prefix}*')}"
        removals.append(Advice(command, family[0], family[1], f"the {counted(family[2], 'entry')} of that name"))
    prunes = []
    for age, (size, inodes, count) in by_age.items():
        which = f"has been idle for {age}" if _AGES[age] else "is not in use, however new"
        loses = f"all that {which} ({counted(count, 'entry')}, for good)"
        prunes.append(Advice(f"{command_for(home, 'prune')} --older-than {age}", size, inodes, loses))
    return removals, prunes


def _endings(blame: Blame) -> Iterable[Advice]:
    for file in {file.key: file for file in blame.files}.values():
        pids = {each.pid for each in blame.files if each.key == file.key}
        pids.update(pid for path, paused in blame.paused if path == file.path for pid in paused)
        command = f"kill {' '.join(map(str, sorted(pids)))}"
        if file.is_deleted:
            yield Advice(command, file.bytes, 1, "the process that holds a deleted file")
        elif not file.path.endswith("\n"):  # a shell would drop that from what printf gives
            yield Advice(f"{command}; rm {_for_a_shell(file.path)}", file.bytes, 1, "that job and its file")


def _for_a_shell(path: str) -> str:
    if is_plain(escape(path)):
        return shlex.quote(path)
    spelt = re.sub(rb"[^\w/. -]", lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    return f"\"$(printf '{spelt.decode()}')\""
