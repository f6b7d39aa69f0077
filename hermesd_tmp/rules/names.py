"""Which paths form an entry, and what an entry is called.

An entry is a child of one of the FOLDERS, except that the files of a job form one entry together.
Its name is its folder's prefix plus its stem. Which of its possible members exist is a bit mask.
"""

import re
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import NamedTuple

RESULTS = "hermes-results"
SECRET_PREFIX = "hermes-snap-"
KEEP_MARKER = ".hermes-keep"
MARKERS = (".gitignore", "CACHEDIR.TAG")  # at the top of a root; they are no entries
PRUNE_STAMP = ".last_prune"  # Hermes's own, in scratch; no entry either
# Where doomed/ cannot be reached (a full disk, another file system), a directory takes this prefix in place.
STAGING_PREFIX = ".hermesd-tmp-doomed-"
SESSION_ALPHABET = "abcdefghijklmnopqrstuvwxyz234567"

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


class Kind(StrEnum):
    JOB = auto()
    SESSION = auto()
    SANDBOX = auto()
    RESULT = auto()
    SNAPSHOT = auto()
    DIRECTORY = auto()
    FILE = auto()


class Folder(NamedTuple):
    """A directory whose children are entries: a root itself, or the results folder in it."""

    key: str  # its name under pins/ and trash/
    root: str
    prefix: str  # what the names of its entries start with
    is_results: bool = False


AREAS = ("terminal", "scratch")
PROFILE_ROOT = "profile-tmp"  # what Hermes writes under a named profile, which its export must not take
ROOTS = {"terminal": "terminal", "scratch": "scratch", PROFILE_ROOT: "terminal"}  # to the area that `manage` names
FOLDERS = tuple(
    folder
    for root, prefix in ((root, "" if root == "terminal" else f"{root}/") for root in ROOTS)
    for folder in (Folder(root, root, prefix), Folder(f"{root}-results", root, f"{prefix}{RESULTS}/", True))
)
TERMINAL = FOLDERS[0]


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


def entry_at(path: str) -> str:
    """The entry that a normalised path lies in, both relative to their root."""
    child, _, rest = path.partition("/")
    return f"{RESULTS}/{stem_of(rest.partition('/')[0])}" if child == RESULTS and rest else stem_of(child)


def split(name: str) -> tuple[Folder, str]:
    folder = next(folder for folder in reversed(FOLDERS) if name.startswith(folder.prefix))
    return folder, name[len(folder.prefix) :]


def is_session(stem: str) -> bool:
    return _is_session(stem) is not None


def session_stem(entropy: bytes) -> str:
    """Ten characters, since the path has to leave room for a Unix socket."""
    return "s-" + entropy[:8].translate(_TO_ALPHABET).decode()


def is_hermes_own(folder: Folder, stem: str) -> bool:
    return stem.startswith(("hermes_", "hermes-")) or folder.is_results


def kind_of(folder: Folder, stem: str, mask: int, is_directory: bool) -> Kind:
    if folder.is_results:
        return Kind.RESULT
    if mask != PLAIN:
        return Kind.JOB
    if not is_directory:
        return Kind.SNAPSHOT if stem.startswith(SECRET_PREFIX) else Kind.FILE
    if is_session(stem):
        return Kind.SESSION
    return Kind.SANDBOX if stem.startswith(("hermes_sandbox_", "hermes_exec_")) else Kind.DIRECTORY


def family_of(name: str) -> str:
    """The start that the names from one leak share, such as `pip-` or `tmp`; empty if there is none."""
    folder, slash, stem = name.rpartition("/")
    match = None if folder.endswith(RESULTS) else _family(stem)
    return folder + slash + (match[0] if match else "")
