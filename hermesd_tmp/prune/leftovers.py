"""What Hermes has left in a directory that is not managed, such as /tmp."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.linux import mounts, process, tree
from hermesd_tmp.linux.process import is_hermes
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Survey
from hermesd_tmp.prune.verdict import Evidence, Reason


def listing(directory: int) -> dict[str, int]:
    """Stem to member mask, of what has one of Hermes's names, is this user's, and is no symlink."""

    def is_ours(member: str) -> bool:
        with contextlib.suppress(OSError):
            if not mounts.remote_among(directory, [member]):
                found = os.lstat(member, dir_fd=directory)
                return found.st_uid == os.geteuid() and not stat.S_ISLNK(found.st_mode)
        return False

    named = {stem: mask for stem, mask in names.group(os.listdir(directory)).items() if names.is_hermes_temp(stem)}
    return {stem: mask for stem, mask in named.items() if all(map(is_ours, names.members(stem, mask)))}


def entries(survey: Survey, opened: OpenFolder, chosen: Sequence[str]) -> Iterator[Entry]:
    """Each with its holds. `chosen` are the real paths of the user's own locations."""
    for stem in sorted(listing(opened.fd)):
        if entry := survey.entry(opened.folder.prefix + stem):
            holds = entry.facts.holds
            if any(f"{path}/".startswith(f"{opened.path}/{stem}/") for path in chosen):
                holds[Reason.USER_OWNED] = Evidence("your settings point into it")
            if entry.facts.kind is names.Kind.SNAPSHOT and (pid := _hermes_from_before(entry.facts.modified)):
                holds[Reason.IN_USE] = Evidence(f"it may be the shell of a running Hermes (pid {pid})", pid=pid)
            if not survey.judge(entry).keep and _has_foreign_files(entry):
                holds[Reason.UNSURE] = Evidence("part of it belongs to another user")
            yield entry


def _hermes_from_before(moment: float) -> int | None:
    """Without the plugin, Hermes does not keep its snapshot open."""
    for pid in process.pids():
        with contextlib.suppress(OSError):
            is_candidate = is_hermes(process.argv_of(pid)) and process.is_ours(pid)
            if (
                is_candidate
                and (found := process.find(pid))
                and process.boot_time() + found.started_after_boot <= moment
            ):
                return pid
    return None


def _has_foreign_files(entry: Entry) -> bool:
    owners = {found.st_uid for found in entry.members.values()}
    with contextlib.suppress(OSError):
        if entry.has_directory:
            tree.stats_below(
                entry.opened.fd, entry.stem, lambda stats: owners.update(s.st_uid for s in stats), lambda: None
            )
    return owners != {os.geteuid()}
