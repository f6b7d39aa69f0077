"""Jobs: the process sessions that an agent started. Finding them, stopping them and letting them go on."""

import os
import re
import signal
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.hermes_plugin.environment import MARKER
from hermesd_tmp.linux import mounts, process, signals, writers
from hermesd_tmp.linux.process import Process, is_hermes
from hermesd_tmp.pressure.policy import Work

_PATIENCE = 0.02  # with a process that has to run before the next signal is safe
_NEW_FOR, _TRUSTED = 1.0, 0.25  # a process of this age that is in no job seldom joins one
_variables = re.compile(rb"(?:^|\0)(TMPDIR|%s)=(/[^\0]*)" % MARKER.encode()).findall


class Member(NamedTuple):
    process: Process
    identity: str
    ran: int  # its CPU time
    home: Home | None  # that its environment names
    has_marker: bool
    is_hermes: bool
    is_unbuffered: bool  # Python, as Hermes runs it in the background
    good_until: float = 0.0  # since boot; it is not looked at again before


class Job(NamedTuple):
    home: Home
    members: Sequence[Member]  # parents first

    @property
    def started(self) -> float:
        return self.members[0].process.started

    def has_run(self) -> bool:
        """Since it was read."""
        return any(process.cpu_time(each.process.pid) != each.ran for each in self.members)

    def reads_from(self, member: Member) -> bool:
        """Whether that one's standard output is a pipe to another member."""
        others = [each.process.pid for each in self.members if each.identity != member.identity]
        return writers.is_piped_to(member.process.pid, others)

    def written(self, in_ram: bool) -> int:
        return sum(writers.bytes_written(each.process.pid, in_ram) for each in self.members)

    def work(self, disk: Disk) -> Work:
        pids, in_ram = [each.process.pid for each in self.members], disk.type in mounts.IN_RAM
        written = self.written(in_ram)
        ran = sum(pids) + sum(each.ran for each in self.members)
        if not (in_ram or disk.type == "xfs"):
            return Work(ran, written)
        files = {file.key: file for file in writers.open_files(disk.device, pids)}.values()
        return Work(ran, written, sum(file.bytes for file in files), in_ram, sum(file.ahead for file in files))


class Signs(NamedTuple):
    """By which an environment names a home. Comparing them touches no disk."""

    top: Home
    directories: Mapping[str, Home]  # the managed ones, each with a slash at its end
    chosen: Mapping[str, Home]  # the same for those of the user's, which only say whose a marked job is

    @classmethod
    def of(cls, top: Home, homes: Collection[Home]) -> "Signs":
        roots = [(root, home) for home in homes for root in home.caches.managed()]
        managed = {f"{path}/": home for root, home in roots for path in (root.path, root.real_path)}
        chosen = {f"{path}/": home for home in homes for path in home.health.chosen if path not in top.health.chosen}
        return cls(top, managed, chosen)


class Jobs:
    """For one thread. A process is read again only if it has run."""

    def __init__(self) -> None:
        self._signs: Signs | None = None
        self._members: dict[int, Member] = {}

    def find(self, signs: Signs, hermeses: Collection[str]) -> dict[int, Job]:
        """By session."""
        before, self._members, self._signs = self._members if signs == self._signs else {}, {}, signs
        sessions: dict[int, list[Member]] = {}
        now = process.uptime()
        for pid in process.pids():
            member = before.get(pid)
            if not (member and now < member.good_until):
                ran = process.cpu_time(pid)
                member = member if member and ran and member.ran == ran else _read(pid, ran, signs)
            if member:
                self._members[pid] = member
                sessions.setdefault(member.process.session, []).append(member)
        own, jobs = process.own_pid(), {}
        for session, members in sessions.items():
            is_hermes_s = any(each.is_hermes or each.identity in hermeses for each in members)
            job = None if is_hermes_s else _job(session, members)
            if job and not any(own in (each.process.pid, each.process.parent) for each in job.members):
                jobs[session] = job
            else:
                for each in members:
                    if each.good_until <= now and each.process.started_after_boot < now - _NEW_FOR:
                        self._members[each.process.pid] = each._replace(good_until=now + _TRUSTED)
        return jobs


def stop(members: Sequence[Member], jobs: Mapping[int, Job]) -> Iterator[Member]:
    """Yields those that it has stopped. One that is stopped already is not ours to let go.

    A shell with job control must be in state T before its child is, or it would run the rest of its line.
    """
    groups = dict[int, int]()
    for member in _safe_to_signal(members, jobs):
        if (found := process.find(member.process.pid)) and not found.is_stopped:
            if groups.get(found.parent, found.group) != found.group:
                signals.wait_until_stopped(found.parent, _PATIENCE)
            if signals.send(member.identity, signal.SIGSTOP):
                groups[found.pid] = found.group
                yield member


def _safe_to_signal(members: Sequence[Member], jobs: Mapping[int, Job]) -> Iterator[Member]:
    """A signal cuts a write to a full pipe short, and unbuffered Python drops the rest without a word.

    So it comes after its reader, and needs no signal if it then waits for that.
    """
    later = []
    for member in members:
        if member.is_unbuffered and jobs[member.process.session].reads_from(member):
            later.append(member)
        else:
            yield member
    yield from (each for each in later if not signals.waits_for_pipe(each.process.pid, _PATIENCE))


def go_on(identities: Iterable[str]) -> None:
    """Children first, for the same shell's sake."""
    for identity in sorted(identities, key=process.age_rank, reverse=True):
        signals.send(identity, signal.SIGCONT)


def _read(pid: int, ran: int, signs: Signs) -> Member | None:
    try:
        if not (found := process.find(pid)):
            return None
        is_ours = not found.is_kernel and process.is_ours(pid)
        argv = process.argv_of(pid) if is_ours else [""]
        environ = process.read_if_there(f"/proc/{pid}/environ") if is_ours else b""
    except OSError:
        return None
    named, is_python = dict(_variables(environ)), os.path.basename(argv[0]).startswith("python")
    is_unbuffered = is_python and (b"PYTHONUNBUFFERED=" in environ or "-u" in argv)
    has_marker = os.fsdecode(named.get(MARKER.encode(), b"")) in (signs.top.path, signs.top.real_path)
    temp = os.path.normpath(os.fsdecode(named.get(b"TMPDIR", b""))) + "/"
    known = [*signs.directories.items(), *(signs.chosen.items() if has_marker else ())]
    homes = (home for directory, home in known if temp.startswith(directory))
    home = next(homes, signs.top if has_marker else None)
    return Member(found, found.identity, ran, home, has_marker, is_hermes(argv), is_unbuffered)


def _job(session: int, members: list[Member]) -> Job | None:
    """In a session that it does not lead, such as a cron job's, only what the agent's command started is the job."""
    if not (home := next((each.home for each in members if each.home), None)):
        return None
    members.sort(key=lambda each: (each.process.start_ticks, each.process.pid))
    leader = next((each for each in members if each.process.pid == session), None)
    if any(each.process.has_terminal for each in members) and not (leader or members[0]).has_marker:
        return None
    if not (leader and leader.home):
        family: set[int] = set()
        for each in members:
            family.update([each.process.pid] if each.home or each.process.parent in family else ())
        members = [each for each in members if each.process.pid in family]
    return Job(home, [each for each in members if each.process.pid != 1])
