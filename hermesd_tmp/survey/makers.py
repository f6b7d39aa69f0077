"""Processes whose temp files go to a managed directory, and how much each has written."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.linux import process, writers
from hermesd_tmp.rules.pausing import is_hermes, is_script


class Maker(NamedTuple):
    process: process.Process
    home: Home


def home_of(homes: Sequence[Home], paths: Iterable[str]) -> Home | None:
    """The first that manages one of these paths."""
    for path in paths:
        for home in homes:
            real = home.reach.resolve(path) or path
            if any(root.holds(real) for root in home.managed_roots()):
                return home
    return None


def find(homes: Sequence[Home], pids: Iterable[int], open_files: Sequence[writers.OpenFile] = ()) -> list[Maker]:
    """By their TMPDIR, or by one of these files. Never Hermes, whose count has all that its commands ever wrote."""
    makers, known = [], dict[str, Home | None]()
    for pid in pids:
        with contextlib.suppress(OSError):
            if pid == process.own_pid() or not process.is_ours(pid):
                continue
            paths = [*writers.temp_directories(pid), *(os.path.dirname(f.path) for f in open_files if f.pid == pid)]
            known |= {path: home_of(homes, [path]) for path in paths if path not in known}
            home = next(filter(None, map(known.get, paths)), None)
            if home and (found := process.find(pid)) and not is_hermes(process.argv_of(pid)):
                makers.append(Maker(found, home))
    return makers


def scripts(pids: Iterable[int]) -> list[process.Process]:
    """A script's own descriptors do not show where its short-lived children write."""
    found = []
    for pid in pids:
        with contextlib.suppress(OSError):
            if process.is_ours(pid) and is_script(process.argv_of(pid)):
                found += [each for each in [process.find(pid)] if each and not each.has_terminal]
    return found
