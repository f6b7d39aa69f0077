"""Which paths form an entry, and what an entry is called.

An entry is a child of a folder, except that the files of a job form one entry together. A folder is a root, or a
directory of a shared folder above its entries; see `shared`.
Its name is its folder's prefix plus its stem. Which of its possible members exist is a bit mask.
"""

import re
from collections.abc import Iterable
from enum import StrEnum, auto
from typing import NamedTuple

RESULTS = "hermes-results"
SECRET_PREFIX = "hermes-snap-"
KEEP_MARKER = ".hermes-keep"
GIT = ".git"
MARKERS = (".gitignore", "CACHEDIR.TAG")  # at the top of a root; they are no entries
PRUNE_STAMP = ".last_prune"  # Hermes's own, in scratch; no entry either
# Where doomed/ cannot be reached (a full disk, another disk), a directory takes this prefix in place.
STAGING_PREFIX = ".hermesd-tmp-doomed-"
PRIVATE = ".hermesd-tmp"  # in a cache_dir: its mark, its trash and the profiles' directories
NOT_IN_CACHE_DIR = (PRIVATE, "lost+found")  # no entries there
CACHE_DIR = "cachedir-"  # with the id of a cache_dir, the key of a root in it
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
is_cache_dir = re.compile(f"{CACHE_DIR}[{SESSION_ALPHABET}]{{4}}").fullmatch
_is_stored_key = re.compile(r"(.+?)(?:(-results)|-shared-([1-9]))?").fullmatch
_is_outside_key = re.compile("path-([0-9]{1,4})").fullmatch
# A UUID, a hash, a time or a date, shown as a glob.
_random = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{12}|[0-9a-f]{8,11}[-_.]|[0-9]{4}-[0-9]{2}-[0-9]{2}").match
# What Hermes 0.19.0 makes in its temp directory. A clone called hermes-agent is none of it.
is_hermes_temp = re.compile(
    r"hermes_bg_[\w-]+|hermes-(snap-.+\.sh(\.tmp.*)?|cwd-\w+\.txt|results)|hermes_(rpc_\w+\.sock|voice)"
    r"|hermes_(sandbox|exec|prompt|shrink|profile_import|dist_(install|preview|update))_\w+(\.\w+)?"
    r"|hermes-(bws|local-stt|desktop-voice|ssh-bulk|sync-back|syntax-check|skills-safe|update)-\w{8}(\.\w+)?"
).fullmatch
_family = re.compile(
    r"hermes[-_][a-z]+[-_]|tmp\.?|_[A-Z]+|\.?[A-Za-z]+[-_.]|[A-Za-z']+ |\.?[A-Za-z]{3,}(?=[0-9]+(?:\.|$))|\.",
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
    """A directory whose children are entries."""

    root: str  # empty for a directory outside the caches, whose entries have their paths as names
    prefix: str  # what the names of its entries start with
    below: str = ""  # its path in the root

    @property
    def is_results(self) -> bool:
        return self.below == RESULTS

    @property
    def key(self) -> str:
        """Its name under pins/ and trash/. All the folders at one depth share one, but for the results folder.

        So a stored path reads `pins/terminal-shared-2/claude-1000/project/session`, or `pins/path-2/home/ann/dump`.
        """
        if not self.root:
            return f"path-{len(self.below_key)}"
        if not self.below:
            return self.root
        return f"{self.root}-results" if self.is_results else f"{self.root}-shared-{self.below.count('/') + 1}"

    @property
    def below_key(self) -> list[str]:
        """The directories that lead from its key to its entries, under pins/ and trash/."""
        if not self.root:
            return self.prefix.split("/")[1:-1]
        return self.below.split("/") if self.below and not self.is_results else []

    @property
    def names(self) -> list[str]:
        """Its own, in the form of an entry's, and those of the folders above it. A root has none."""
        return [self.prefix.rsplit("/", up)[0] for up in range(1, self.below.count("/") + 2)] if self.below else []

    def child(self, name: str) -> "Folder":
        below = f"{self.below}/{name}".removeprefix("/") if self.root else ""
        return Folder(self.root, f"{self.prefix}{name}/", below)


AREAS = ("terminal", "scratch")
PROFILE_ROOT = "profile-tmp"  # what Hermes writes under a named profile, which its export must not take
ROOTS = ("terminal", "scratch", PROFILE_ROOT)  # and one for each cache_dir
TERMINAL = Folder("terminal", "")


def root_folder(key: str) -> Folder | None:
    if key == TERMINAL.root:
        return TERMINAL
    return Folder(key, f"{key}/") if key in ROOTS or is_cache_dir(key) else None


def stored_as(key: str) -> tuple[Folder, int] | None:
    """The folder that a name under pins/ or trash/ stands for, and how many directories further its entries lie."""
    if match := _is_outside_key(key):
        return Folder("", "/"), int(match[1])
    match = _is_stored_key(key)
    root = root_folder(match[1]) if match else None
    if not match or not root:
        return None
    return root.child(RESULTS) if match[2] else root, int(match[3] or 0)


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


def split(name: str) -> tuple[Folder, str]:
    """By the name alone, so that what is stored under a name means the same whatever the settings are."""
    above, slash, stem = name.rpartition("/")
    if not slash:
        return TERMINAL, stem
    if name.startswith("/"):
        return Folder("", above + slash), stem
    root = root_folder(above.partition("/")[0]) or TERMINAL
    return Folder(root.root, above + slash, above[len(root.prefix) :]), stem


def is_within(path: str, top: str) -> bool:
    """Whether it is `top`, or lies below it."""
    return f"{path}/".startswith(f"{top}/")


def is_always_whole(child: str) -> bool:
    """Whether no setting can make a folder of it."""
    is_special = child in ("", ".", "..") or child.startswith(STAGING_PREFIX)
    return is_special or is_session(child) or _is_job(stem_of(child)) is not None


def is_session(stem: str) -> bool:
    return _is_session(stem) is not None


def session_stem(entropy: bytes) -> str:
    """Ten characters, since the path has to leave space for a Unix socket."""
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
    if (match := _random(stem)) and not split(name)[0].below:
        return folder + slash + re.sub("[0-9a-f]", "?", match[0])
    match = None if folder.endswith(RESULTS) else _family(stem)
    if not match and slash and not split(name)[0].below:
        return ""  # the runs in a shared folder are alike, and the children of a root are not
    return folder + slash + (match[0] if match else "")
