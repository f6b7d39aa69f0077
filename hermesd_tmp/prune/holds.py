"""What people and programs have said they want kept: pins and session leases, and the uses that agents report.

A pin holds the entry that it names, all below it, and the entry that it lies in. So it holds whatever
`shared_folders` was when it was made. A lease holds the entry that its session lies in, too.
"""

import math
from collections.abc import Callable, Sequence

from hermesd_tmp import names
from hermesd_tmp.cache.folders import OpenFolder
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import Spellings
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, process
from hermesd_tmp.prune.entry import Entry
from hermesd_tmp.prune.times import Times
from hermesd_tmp.prune.verdict import Evidence, Facts, Reason
from hermesd_tmp.quantities import format_duration
from hermesd_tmp.state.jobs import Paused
from hermesd_tmp.state.leases import Lease
from hermesd_tmp.state.ledger import Incident
from hermesd_tmp.state.pins import Pin
from hermesd_tmp.text import escape

KEEP_MARKER_EVIDENCE = Evidence(f"it holds a {names.KEEP_MARKER} file", names.KEEP_MARKER)


class PausedWork:
    """What a paused job may have made. It is idle only because the job is, so it does not age."""

    def __init__(self, home: Home, jobs: Sequence[Paused]) -> None:
        pauses = home.top.store.ledger.pauses() if jobs else []
        self._jobs = [(job, pids[0], _written_by_others(home, job, pauses)) for job in jobs if (pids := job.pids())]

    def add_to(self, entry: Entry) -> None:
        facts, tops = entry.facts, entry.members.values()
        for job, oldest, of_others in self._jobs:
            start, stop = job.made
            if facts.name in of_others and not entry.has_directory:
                continue
            if not any(start <= each <= stop for each in (facts.modified, *(top.st_ctime for top in tops))):
                continue
            if job.until is None:
                pid = process.pid_if_alive(job.process) or oldest
                detail = f"a paused job may have made it (pid {pid}; hermesd-tmp stop {pid} ends that)"
                facts.holds.setdefault(Reason.RUNNING, Evidence(detail, pid=pid, command=process.command_of(pid)))
            else:
                facts.held = max(facts.held, job.until)


def _written_by_others(home: Home, job: Paused, pauses: Sequence[Incident]) -> set[str]:
    """The entries that other jobs were paused for, at the same time as this one. They may have been ended since."""
    own = job.pids()
    others = [each for each in pauses if each.pid not in own]
    paths = [each.path for each in others if each.time >= job.made[0] and (each.until or math.inf) > job.since]
    names = {name for path in paths for name in home.caches.entries_at(path)}
    return names.difference(home.caches.entries_at(job.path))


def lease_of(session: Lease, now: float) -> Evidence | None:
    """Why a session is leased, if it is. Raises OSError if that cannot be told."""
    for holder in session.holders.split():
        if pid := process.pid_if_alive(holder):
            command = process.command_of(pid)
            return Evidence(f"its session is held (pid {pid}, {command})", pid=pid, command=command)
    if session.until > now:
        return Evidence(f"its lease runs for another {format_duration(session.until - now)}", until=session.until)
    return None


def _marker_over(opened: OpenFolder) -> Evidence | None:
    for each in opened.upwards():
        if disk.exists(each.fd, names.KEEP_MARKER):
            folder = escape(each.folder.prefix[:-1])
            return Evidence(f"{folder} holds a {names.KEEP_MARKER} file", f"{folder}/{names.KEEP_MARKER}")
    return None


class Holds:
    def __init__(self, home: Home, now: float, times: Times, heeds_pauses: bool) -> None:
        self._home, self._now, self._times = home, now, times
        self._max_age, self._paused = home.settings.max_age, PausedWork(home, ())
        self._pins_failure = self._ledger_failure = ""
        try:
            self._paused = PausedWork(home, home.top.store.jobs.read().paused if heeds_pauses else ())
        except OSError as error:
            self._pins_failure = f"the paused jobs could not be checked ({error})"
        self.pins: dict[str, Pin] = {}  # empty until `read_pins`; until then each is looked up on disk
        self._has_pins = False
        self.sessions: dict[str, Lease] = {}
        self._uses: dict[str, float] = {}
        try:
            self._uses = home.store.uses.all()
        except OSError as error:
            self._pins_failure = f"its uses could not be checked ({error})"
        try:
            self.sessions = home.store.leases.all()
        except (OSError, Error) as error:
            self._ledger_failure = f"its lease could not be checked ({error})"
        self._pins_inside: dict[str, dict[str, Pin]] = {}
        self._sessions_inside: dict[str, list[str]] = {}  # the keys, by each other name that the session lies under
        spellings = Spellings(home.caches.roots.values() if any(key[:1] == "/" for key in self.sessions) else ())
        for key in self.sessions:
            path = found[1] if (found := spellings.spell(key)) else key
            if "/" in path and path[0] != "/":
                for name in {path, *names.split(path)[0].names} - {key}:
                    self._sessions_inside.setdefault(name, []).append(key)
        self.names = {*self._uses, *self.sessions, *self._sessions_inside}

    def read_pins(self) -> None:
        """For work on many entries."""
        if self._has_pins:
            return
        self._has_pins = True
        try:
            self.pins = self._home.store.pins.all()
        except OSError as error:
            self._pins_failure = f"its pins could not be checked ({error})"
        for name, pin in self.pins.items():
            for above in names.split(name)[0].names:
                self._pins_inside.setdefault(above, {})[name] = pin
        self.names.update(self.pins, self._pins_inside)

    def may_cover(self, opened: OpenFolder) -> bool:
        """Whether a pin or a marker may hold all that is in a folder."""
        try:
            return any(name in self.pins for name in opened.folder.names) or _marker_over(opened) is not None
        except OSError:
            return True

    def add_to(self, entries: list[Entry], latest: bool = False) -> None:
        """Add holds to entries of one folder: from what was read at the start or, with `latest`, what is there now."""
        if not entries:
            return
        opened = entries[0].opened
        from_disk = latest or not self._has_pins
        pin_on = self._home.store.pins.get if from_disk else self.pins.get
        pins_inside = self._home.store.pins.inside if from_disk else self._pins_inside.get
        lease_on = self._home.store.leases.get if latest else self.sessions.get
        try:
            above = {name: pin for name in opened.folder.names if (pin := pin_on(name))}
            marker = _marker_over(opened)
            uses = self._home.store.uses.all() if from_disk else self._uses
            has_pins = not (from_disk and len(entries) > 1 and self._home.store.pins.has_none_in(opened.folder))
            for entry in entries:
                facts = entry.facts
                if self._pins_failure:
                    facts.holds[Reason.UNSURE] = Evidence(self._pins_failure)
                inside = pins_inside(facts.name) if entry.has_directory else None
                for name, each in (above | inside if inside else above).items():
                    self._add_pin(facts, each, escape(name))
                if has_pins and (pin := pin_on(facts.name)):
                    self._add_pin(facts, pin)
                if marker:
                    facts.holds[Reason.PINNED] = marker
                if entry.has_directory:
                    if names.is_session(entry.stem):
                        self._add_session(facts, lease_on)
                    for session in filter(None, map(lease_on, self._sessions_inside.get(facts.name, ()))):
                        self._add_lease(facts, session)
                self._paused.add_to(entry)
                if facts.name in uses:
                    facts.used = self._times.believed(facts.name, uses[facts.name])
                    facts.held = max(facts.held, facts.used)
        except (OSError, Error) as error:
            for entry in entries:
                entry.facts.holds[Reason.UNSURE] = Evidence(f"its pins and leases could not be checked ({error})")

    def _add_pin(self, facts: Facts, pin: Pin, on: str | None = None) -> None:
        """`on` is what has the pin, if that is not the entry itself."""
        if pin.until <= self._now:
            return
        what = on or "it"
        if pin.is_user_owned:
            detail = f"terminal.temp_dir or TERMINAL_TEMP_DIR made {what} yours, until unpin"
            facts.holds[Reason.USER_OWNED] = Evidence(detail, on)
        elif pin.until == math.inf:
            facts.holds[Reason.PINNED] = Evidence(f"{what} is pinned", on)
        else:
            left = format_duration(pin.until - self._now)
            facts.holds[Reason.PINNED] = Evidence(f"{what} is pinned for another {left}", on, until=pin.until)

    def _add_session(self, facts: Facts, lease_on: Callable[[str], Lease | None]) -> None:
        if self._ledger_failure:
            facts.holds[Reason.UNSURE] = Evidence(self._ledger_failure)
        elif session := lease_on(facts.name):
            self._add_lease(facts, session)
        else:  # its record may have been lost, so it counts as active when the records began
            facts.held = self._times.believed(facts.name, self._home.store.leases.born or self._now)

    def _add_lease(self, facts: Facts, session: Lease) -> None:
        seen = self._times.believed(facts.name, session.seen)
        until = session.until and session.until + seen - session.seen  # the same clock set both
        facts.held = max(facts.held, seen)
        if lease := lease_of(session._replace(until=until), self._now):
            facts.holds[Reason.LEASED] = lease
        elif seen > self._now - self._max_age and any(map(process.is_out_of_sight, session.holders.split())):
            # Not for ever, since that namespace may be a container's that has ended.
            facts.holds[Reason.UNSURE] = Evidence("its holder is in a pid namespace that cannot be seen from here")
        else:
            facts.held = max(facts.held, until)
