"""Shielding held entries from Hermes's own pruners, which spare whatever has a fresh mtime at its top."""

import contextlib
import math
import os
import stat

from hermesd_tmp.cache.home import Home
from hermesd_tmp.rules import names
from hermesd_tmp.rules.units import MINUTE
from hermesd_tmp.rules.verdict import WARM_AFTER, Reason, may_be_warmed
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.scan import Scope, Survey, surveying

_STAMP_EVERY = 10 * MINUTE  # Hermes leaves scratch alone while its stamp is under an hour old


def keep_warm(home: Home, survey: Survey, entry: Entry) -> None:
    folder, fd, _ = entry.opened
    # Of a job any one member will do. A hard link's mtime is that of a file outside the cache too.
    usable = [(name, s) for name, s in entry.members.items() if s.st_nlink == 1 or stat.S_ISDIR(s.st_mode)]
    member, found = (".", os.fstat(fd)) if folder.is_results else next(iter(usable), ("", None))
    if found is None or found.st_mtime > survey.now - WARM_AFTER or folder.root == names.PROFILE_ROOT:
        return
    use = survey.processes.fresh().uses.get(entry.facts.name)
    if may_be_warmed(entry.facts.kind, is_read=bool(use and use.how == "open"), hermes_prunes=home.hermes_prunes):
        with contextlib.suppress(OSError):
            os.utime(member, (found.st_atime, survey.now), dir_fd=fd, follow_symlinks=False)
            if not folder.is_results:
                survey.times.note_refresh(entry.facts.name, found, os.lstat(member, dir_fd=fd))


def warm_pinned(home: Home, name: str | None = None) -> None:
    """One entry that has just been pinned, or else all those in a scratch directory that no sweep visits."""
    root = home.root_of(name) if name else home.roots["scratch"]
    if not home.hermes_prunes or (name is None and root.is_managed):
        return
    with surveying(home, Scope(max_age=math.inf, roots=[root])) as survey:
        for entry in filter(None, [survey.entry(name)] if name else survey.entries()):
            if entry.facts.holds.keys() & {Reason.PINNED, Reason.USER_OWNED}:
                keep_warm(home, survey, entry)
        home.ledger.flush(survey.times.changes(lambda each: each == name if name else home.root_of(each) is root))


def hold_off_hermes(home: Home) -> None:
    """Where scratch is managed, our rules replace Hermes's. If the daemon stops, Hermes takes over within the hour."""
    root, now = home.roots["scratch"], home.runtime.clock()
    with contextlib.suppress(OSError):
        if root.is_managed and (opened := root.open(root.folders[0])):
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
                if not os.access(names.PRUNE_STAMP, os.F_OK, dir_fd=opened.fd, follow_symlinks=False):
                    os.close(os.open(names.PRUNE_STAMP, flags, 0o600, dir_fd=opened.fd))
                if abs(os.lstat(names.PRUNE_STAMP, dir_fd=opened.fd).st_mtime - now) > _STAMP_EVERY:
                    os.utime(names.PRUNE_STAMP, (now, now), dir_fd=opened.fd, follow_symlinks=False)
            finally:
                os.close(opened.fd)
