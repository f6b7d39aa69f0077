"""What a paused job may have made. It is idle only because the job is, so it does not age."""

import os
from collections.abc import Collection, Iterable

from hermesd_tmp.linux import process
from hermesd_tmp.rules.verdict import Evidence, Facts, Reason
from hermesd_tmp.state.jobs import Paused


class PausedWork:
    def __init__(self, jobs: Iterable[Paused]) -> None:
        self._jobs = [(each, pids[0]) for each in jobs if (pids := each.pids())]

    def add_to(self, facts: Facts, tops: Collection[os.stat_result]) -> None:
        for job, oldest in self._jobs:
            start, stop = job.made
            if not any(start <= each <= stop for each in (facts.modified, *(top.st_ctime for top in tops))):
                continue
            if job.until is None:
                pid = process.pid_if_alive(job.process) or oldest
                detail = f"a paused job may have made it (pid {pid}; hermesd-tmp stop {pid} ends that)"
                facts.holds.setdefault(Reason.RUNNING, Evidence(detail, pid=pid, command=process.command_of(pid)))
            else:
                facts.held = max(facts.held, job.until)
