"""Saying which job it was, and what it was writing. This decides nothing, and may take a while."""

import os
from collections.abc import Sequence

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import mounts, process, writers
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

_STAYS = 0.5  # of the job's life; a process that is younger is only one turn of a loop


def pause(pauses: Pauses, paused: Paused, job: Job, disk: Disk, gauge: Gauge, taken: int) -> None:
    pid, path = job.members[0].process.pid, disk.path
    try:
        pid, path = _writer_and_path(job, paused.pids(), disk, gauge, taken)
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


def _writer_and_path(job: Job, pids: Sequence[int], disk: Disk, gauge: Gauge, taken: int) -> tuple[int, str]:
    """`pids` has parents first."""
    fall, device = Fall(job.started, taken // (policy.BLOCK if gauge.of_inodes else 1), gauge.of_inodes), disk.device
    files = [file for file in writers.open_files(device, pids) if file.is_written]
    large = [file for file in files if file.bytes >= fall.lost / 2 and not fall.of_inodes]
    files = sorted(large, key=lambda file: (bool(is_log(os.path.basename(file.path))), -file.bytes)) or files
    holders = [file.pid for file in files if file.path == files[0].path]
    lasting = (pid for pid in reversed(pids) if pid in holders and _age(pid) >= _STAYS * _age(pids[0]))
    pid = next(lasting, pids[0])
    if large:
        return pid, files[0].path
    tops = [os.path.dirname(file.path) for file in files[:2]]
    tops += [root.real_path for home in disk.answering().homes for root in home.caches.managed()]
    tops += [link_of(f"/proc/{pid}/cwd") or "/", job.home.top.real_path, os.path.realpath("/tmp")]
    of_others = {file.path for file in writers.open_files(device)} - {file.path for file in files}
    for top in (top for top in dict.fromkeys(tops) if mounts.table().holding(top).device == device and top != "/"):
        grown = most_written(top, fall, lambda: None, but=of_others)
        if grown and (grown.files if fall.of_inodes else grown.bytes) >= fall.lost / 2:
            largest = os.path.join(grown.path, grown.largest)
            is_one_file = os.path.isfile(largest) and os.path.getsize(largest) > grown.bytes / 2 and not fall.of_inodes
            return pid, largest if is_one_file else grown.path
    return pid, files[0].path if files else disk.path


def _age(pid: int) -> float:
    found = process.find(pid)
    return process.uptime() - found.started_after_boot if found else 0.0
