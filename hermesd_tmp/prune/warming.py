"""Shielding held entries from Hermes's own pruners, which spare whatever has a fresh mtime at its top."""

import contextlib
import itertools
import math
import os
import stat

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.linux import disk, process
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.scan import Scope, Survey, surveying
from hermesd_tmp.prune.verdict import WANTED, WARM_AFTER, may_be_warmed
from hermesd_tmp.quantities import MINUTE

_STAMP_EVERY = 10 * MINUTE  # Hermes leaves scratch alone while its stamp is under an hour old


def keep_warm(home: Home, survey: Survey, entry: Entry) -> None:
    with contextlib.suppress(OSError):  # it has gone, or is another user's
        _refresh(home, survey, entry)


def _refresh(home: Home, survey: Survey, entry: Entry) -> None:
    """In a shared folder it is the top that gets the new mtime. The entries keep theirs, so it needs no note."""
    opened, top = entry.opened, [*entry.opened.upwards()][-1:]
    # Of a job any one member will do. A hard link's mtime is that of a file outside the cache too.
    usable = [(name, s) for name, s in entry.members.items() if s.st_nlink == 1 or stat.S_ISDIR(s.st_mode)]
    fd = (top[0] if top else opened).fd
    member, found = (".", os.fstat(fd)) if top else next(iter(usable), ("", None))
    if found is None or found.st_mtime > survey.now - WARM_AFTER or opened.folder.root not in names.AREAS:
        return
    processes = survey.processes.fresh()
    use = processes.uses.get(entry.facts.name) or processes.use_of(opened.folder)
    reader = os.path.basename(process.command_of(use.pid).partition(" ")[0]) if use and use.how == "open" else None
    if may_be_warmed(entry.facts.kind, survey.now - found.st_mtime, reader, home.hermes_prunes):
        os.utime(member, (found.st_atime, survey.now), dir_fd=fd, follow_symlinks=False)
        if not top:
            survey.times.note_refresh(entry.facts.name, found, os.lstat(member, dir_fd=fd))


def warm_pinned(home: Home, name: str | None = None) -> None:
    """What has just been pinned, or else all that is pinned in a scratch directory that no sweep visits."""
    root = home.caches.root_of(name) if name else home.caches.roots["scratch"]
    if not home.hermes_prunes or (name is None and root.is_managed):
        return
    with surveying(home, Scope(max_age=math.inf, roots=[root])) as survey:
        if name is None:
            survey.holds.read_pins()
        # A pinned folder may have no entry to stand for it.
        folders = (survey.folders.at(f"{each}/") for each in ([name] if name else survey.holds.pins))
        wholes = (survey.whole(opened) for opened in folders if opened)
        for entry in filter(None, itertools.chain([survey.entry(name)] if name else survey.entries(), wholes)):
            if entry.facts.holds.keys() & WANTED:
                keep_warm(home, survey, entry)
        home.store.ledger.flush(
            survey.times.changes(lambda each: each == name if name else home.caches.root_of(each) is root)
        )


def hold_off_hermes(home: Home) -> None:
    """Where scratch is managed, our rules replace Hermes's. If the daemon stops, Hermes takes over within the hour."""
    root, now = home.caches.roots["scratch"], home.runtime.clock()
    if root.is_managed and home.settings.mode == "act" and (opened := root.open()):
        with contextlib.closing(opened):
            if not disk.exists(opened.fd, names.PRUNE_STAMP):
                os.close(os.open(names.PRUNE_STAMP, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=opened.fd))
            if abs(os.lstat(names.PRUNE_STAMP, dir_fd=opened.fd).st_mtime - now) > _STAMP_EVERY:
                os.utime(names.PRUNE_STAMP, (now, now), dir_fd=opened.fd, follow_symlinks=False)
