"""Which paths form an entry, and what an entry is called.

An entry is a child of one of the FOLDERS, except that the files of a job form one entry together.
Its name is its folder's prefix plus its stem. Which of its possible members exist is a bit mask.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

RESULTS = "hermes-results"
SECRET_PREFIX = "hermes-snap-"
KEEP_MARKER = ".hermes-keep"
# Where doomed/ cannot be reached (a full disk, another file system), a directory takes this prefix in place.
STAGING_PREFIX = ".hermesd-tmp-doomed-"
SESSION_ALPHABET = "abcdefghijklmnopqrstuvwxyz234567"
KINDS = ("job", "session", "sandbox", "result", "snapshot", "directory", "file")

LOG, EXIT, PLAIN, PID = 1, 2, 4, 8
# The order of removal. The pid goes last, so that what a crash leaves can still be told to be running.
_SUFFIXES = ((LOG, ".log"), (EXIT, ".exit"), (PLAIN, ""), (PID, ".pid"))
ANY_MEMBER = LOG | EXIT | PLAIN | PID
_SUFFIXES_OF = [tuple(suffix for bit, suffix in _SUFFIXES if mask & bit) for mask in range(ANY_MEMBER + 1)]
_TO_ALPHABET = SESSION_ALPHABET.encode() * 8
_JOB_BITS = {"log": LOG, "exit": EXIT, "pid": PID}

_is_job = re.compile(r"hermes_bg_[A-Za-z0-9_-]+").fullmatch
_is_session = re.compile(f"s-[{SESSION_ALPHABET}]{{8}}").fullmatch
_family = re.compile(
    r"hermes[-_][a-z]+[-_]|tmp\.?|\.?[A-Za-z]+[-_.]|\.?[A-Za-z]{3,}(?=[0-9]+(?:\.|$))|\.",
).match


class Folder(NamedTuple):
    key: str  # its name under pins/ and trash/
    area: str  # the word in `manage` that turns it on
    path: str  # below <home>/cache
    prefix: str  # what the names of its entries start with

    @property
    def is_results(self) -> bool:
        return self.path != self.area


TERMINAL = Folder("terminal", "terminal", "terminal", "")
# Longest path and prefix first.
FOLDERS = (
    Folder("scratch-results", "scratch", f"scratch/{RESULTS}", f"scratch/{RESULTS}/"),
    Folder("scratch", "scratch", "scratch", "scratch/"),
    Folder("terminal-results", "terminal", f"terminal/{RESULTS}", f"{RESULTS}/"),
    TERMINAL,
)
AREAS = ("terminal", "scratch")


def stem_of(child: str) -> str:
    stem, _, suffix = child.rpartition(".")
    return stem if suffix in _JOB_BITS and _is_job(stem) else child


def group(children: Iterable[str]) -> dict[str, int]:
    """A folder's listing as entries: stem to member mask."""
    entries: dict[str, int] = {}
    mask_of = entries.get
    for child in children:
        stem, _, suffix = child.rpartition(".")
        if suffix in _JOB_BITS and ((mask := mask_of(stem, 0)) not in (0, PLAIN) or _is_job(stem)):
            entries[stem] = mask | _JOB_BITS[suffix]
        else:
            entries[child] = mask_of(child, 0) | PLAIN
    return entries


def members(stem: str, mask: int) -> list[str]:
    return [stem + suffix for suffix in _SUFFIXES_OF[mask]]


def possible_members(stem: str) -> list[str]:
    return members(stem, ANY_MEMBER) if _is_job(stem) else [stem]


def entry_at(path: str) -> str | None:
    """The name of the entry that a normalised path below `<home>/cache` lies in."""
    for folder in FOLDERS:
        if path.startswith(folder.path + "/"):
            child = path[len(folder.path) + 1 :].partition("/")[0]
            if child:
                return folder.prefix + stem_of(child)
    return None


def split(name: str) -> tuple[Folder, str]:
    folder = next(folder for folder in FOLDERS if name.startswith(folder.prefix))
    return folder, name[len(folder.prefix) :]


def is_session(stem: str) -> bool:
    return _is_session(stem) is not None


def session_stem(entropy: bytes) -> str:
    """Ten characters, since the path has to leave room for a Unix socket."""
    return "s-" + entropy[:8].translate(_TO_ALPHABET).decode()


def is_hermes_own(folder: Folder, stem: str) -> bool:
    return stem.startswith(("hermes_", "hermes-")) or folder.is_results


def kind_of(folder: Folder, stem: str, mask: int, is_directory: bool) -> str:
    if folder.is_results:
        return "result"
    if mask != PLAIN:
        return "job"
    if not is_directory:
        return "snapshot" if stem.startswith(SECRET_PREFIX) else "file"
    if is_session(stem):
        return "session"
    return "sandbox" if stem.startswith(("hermes_sandbox_", "hermes_exec_")) else "directory"


def family_of(name: str) -> str:
    """The start that the names from one leak share, such as `pip-` or `tmp`; empty if there is none."""
    folder, slash, stem = name.rpartition("/")
    match = None if folder.endswith(RESULTS) else _family(stem)
    return folder + slash + (match[0] if match else "")
