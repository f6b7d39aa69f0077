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
        try:
            found = None if mounts.remote_among(directory, [member]) else os.lstat(member, dir_fd=directory)
        except OSError:
            return False
        return found is not None and found.st_uid == os.geteuid() and not stat.S_ISLNK(found.st_mode)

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
    running = (process.find(pid) for pid in process.pids() if is_hermes(process.argv_of(pid)) and process.is_ours(pid))
    since_boot = moment - process.boot_time()
    return next((each.pid for each in running if each and each.started_after_boot <= since_boot), None)


def _has_foreign_files(entry: Entry) -> bool:
    owners: set[int] = set()
    with contextlib.suppress(OSError):  # it has gone, or is a job, which has only files
        tree.stats_of(
            entry.opened.fd, entry.stem, lambda _, it: owners.update(s.st_uid for s in it.values()), lambda: None
        )
    return owners | {found.st_uid for found in entry.members.values()} != {os.geteuid()}
