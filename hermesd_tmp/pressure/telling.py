"""Saying which job it was, and what it was writing. This decides nothing, and may take a while."""

import os
import time
from collections.abc import Sequence

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import mounts, process, writers
from hermesd_tmp.linux.disk import birth_time, file_time
from hermesd_tmp.linux.syscalls import link_of
from hermesd_tmp.pressure import policy
from hermesd_tmp.pressure.jobs import Job
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.sample import Gauge
from hermesd_tmp.prune.trim import is_log
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.state.ledger import Incident
from hermesd_tmp.text import escape, printable
from hermesd_tmp.usage.fall import Fall
from hermesd_tmp.usage.written import most_written

_SEEN = 8  # this part of a fall is enough, since a search may not get through a flooded directory
_STAYS = 0.5  # of the job's life; a process that is younger is only one turn of a loop


def pause(pauses: Pauses, paused: Paused, job: Job, disk: Disk, gauge: Gauge, state: policy.State) -> None:
    pid, path = job.members[0].process.pid, disk.path
    try:
        record = state.records[job.members[0].process.session]
        taken = min(record.taken, policy.CLOSE * state.last.floor)  # any more is in files that it has finished
        pid, path = _writer_and_path(job, paused.pids(), disk, gauge, taken, record.last_fall)
    finally:
        named = next((each for each in paused.members if process.pid_if_alive(each) == pid), paused.process)
        pauses.tell(job.home, paused._replace(process=named, path=path, program=process.program_of(pid)))


def delay(job: Job, disk: Disk, gauge: Gauge, taken: int) -> None:
    pid, path = _writer_and_path(job, [each.process.pid for each in job.members], disk, gauge, taken)
    program, since = process.program_of(pid), job.home.runtime.clock()
    message = f"Process {pid} ({program or '?'}) was stopped for a moment, as it was about to fill the disk with {path}"
    fields = {"pid": pid, "command": process.command_of(pid), "path": escape(path), "since": since, "program": program}
    job.home.emit(Topic.JOB_DELAYED, printable(message), **fields)


def would_pause(job: Job, disk: Disk, gauge: Gauge, taken: int) -> None:
    pids = [each.process.pid for each in job.members]
    programs = {pid: process.program_of(pid) for pid in pids}  # it runs on, and may soon have failed
    pid, path = _writer_and_path(job, pids, disk, gauge, taken)
    cause = f"{programs[pid] or 'a job'} was filling the disk"
    now, end = job.home.runtime.clock(), "it would have been paused"
    job.home.top.store.ledger.note(Incident("pause", now, path, cause, now, end, pid, programs[pid], dry_run=True))
    job.home.emit(Topic.WOULD_ACT, printable(f"Would pause process {pid}: {cause} with {path}"), path=escape(path))


def _writer_and_path(
    job: Job, pids: Sequence[int], disk: Disk, gauge: Gauge, taken: int, last_fall: tuple[float, int] | None = None
) -> tuple[int, str]:
    """`pids` has parents first. A closed file names no writer, so only those of the job's last fall count as its."""
    unit, device = policy.BLOCK if gauge.of_inodes else 1, disk.device
    fall = Fall(job.started, taken // unit, gauge.of_inodes)
    files = [file for file in writers.open_files(device, pids) if file.is_written]
    large = [file for file in files if file.bytes >= fall.lost / 2 and not fall.of_inodes]
    files = sorted(large, key=lambda file: (bool(is_log(os.path.basename(file.path))), -file.bytes)) or files
    holders = [file.pid for file in files if file.path == files[0].path]
    lasting = (pid for pid in reversed(pids) if pid in holders and _age(pid) >= _STAYS * _age(pids[0]))
    pid = next(lasting, pids[0])
    if large:
        return pid, files[0].path
    usual = [root.real_path for home in disk.answering().homes for root in home.caches.managed()]
    usual += [link_of(f"/proc/{pid}/cwd") or "/", job.home.top.real_path, os.path.realpath("/tmp")]
    tops = [*(os.path.dirname(file.path) for file in files[:2]), *usual]
    of_others = {file.path for file in writers.open_files(device)} - {file.path for file in files}
    since, least = job.started, fall.lost / 2
    if last_fall:
        since, least = file_time() - (time.monotonic() - last_fall[0]) - policy.LEAD, last_fall[1] / unit / _SEEN

    def is_its(path: str, found: os.stat_result) -> bool:
        return found.st_ctime >= since and path not in of_others

    for top in (top for top in dict.fromkeys(tops) if mounts.table().holding(top).device == device and top != "/"):
        grown = most_written(top, fall, lambda: None, is_wanted=is_its)
        if grown and (grown.files if fall.of_inodes else grown.bytes) >= least:
            largest = os.path.join(grown.path, grown.largest)
            is_one_file = os.path.isfile(largest) and os.path.getsize(largest) > max(grown.bytes, fall.lost) / 2
            return pid, largest if is_one_file and not fall.of_inodes else _outermost(grown.path, job.started, usual)
    return pid, files[0].path if files else disk.path


def _outermost(folder: str, since: float, limits: Sequence[str]) -> str:
    """Of it and the folders above it that were made `since`."""
    above = os.path.dirname(folder)
    while {folder, above}.isdisjoint(["/", *limits]) and (birth_time(above) or 0) >= since:
        folder, above = above, os.path.dirname(above)
    return folder


def _age(pid: int) -> float:
    found = process.find(pid)
    return process.uptime() - found.started_after_boot if found else 0.0
