"""Removing the directories of a shared folder once they are empty and idle.

Each is judged as an entry would be, and goes by rmdir, which fails if anything has been put into it meanwhile.
"""

import contextlib
import os

from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cleanup.run import Cleanup, SettingsChanged
from hermesd_tmp.survey.entry import Entry


def remove_if_unused(run: Cleanup, opened: OpenFolder) -> Entry | None:
    """Returns the facts about an empty folder that has to stay. Hermes counts on its results folder being there."""
    home, survey = run.home, run.survey
    with contextlib.suppress(OSError):
        if opened.folder.is_results or os.listdir(opened.fd) or not (entry := survey.whole(opened)):
            return None
        if survey.judge(entry).keep:
            return entry
        current = home.live.current()
        if current.problem:
            raise current.problem
        if current.settings != survey.settings:
            raise SettingsChanged
        home.record_locations(None)
        survey.add_uses([entry])
        with home.entry_lock():
            survey.holds.add_to([entry], latest=True)
            if not survey.judge(entry).keep and opened.is_in_place():
                before = entry.members[entry.stem]
                if os.fstat(opened.fd).st_mtime_ns == before.st_mtime_ns:
                    os.rmdir(entry.stem, dir_fd=entry.opened.fd)
    return None
