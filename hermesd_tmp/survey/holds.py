"""What people and programs have said they want kept: pins and session leases."""

import math

from hermesd_tmp.cache.home import Home
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, process
from hermesd_tmp.rules import names
from hermesd_tmp.rules.units import format_duration
from hermesd_tmp.rules.verdict import Evidence, Facts, Reason
from hermesd_tmp.state.leases import Lease
from hermesd_tmp.state.pins import Pin
from hermesd_tmp.survey.entry import Entry
from hermesd_tmp.survey.times import Times

KEEP_MARKER_EVIDENCE = Evidence(f"it holds a {names.KEEP_MARKER} file", names.KEEP_MARKER)


def lease_of(session: Lease, now: float) -> Evidence | None:
    """Why a session is leased, if it is. Raises OSError if that cannot be told."""
    for holder in session.holders.split():
        if pid := process.pid_if_alive(holder):
            command = process.command_of(pid)
            return Evidence(f"its session is held (pid {pid}, {command})", pid=pid, command=command)
    if session.until > now:
        return Evidence(f"its lease runs for another {format_duration(session.until - now)}", until=session.until)
    return None


class Holds:
    def __init__(self, home: Home, now: float, times: Times) -> None:
        self._home, self._now, self._times = home, now, times
        self._max_age = home.settings.max_age
        self._pins_failure = self._ledger_failure = ""
        self.pins: dict[str, Pin] = {}
        self.sessions: dict[str, Lease] = {}
        try:
            self.pins = home.pins.all()
        except OSError as error:
            self._pins_failure = f"its pins could not be checked ({error})"
        try:
            self.sessions = home.leases.all()
        except (OSError, Error) as error:
            self._ledger_failure = f"its lease could not be checked ({error})"
        self.names = self.pins.keys() | self.sessions.keys()

    def add_to(self, entries: list[Entry], latest: bool = False) -> None:
        """Add holds to entries of one folder: from what was read at the start or, with `latest`, what is there now."""
        if not entries:
            return
        folder, fd, _ = entries[0].opened
        pin_on = self._home.pins.get if latest and folder.key else self.pins.get
        try:
            shared = folder.is_results and pin_on(folder.prefix[:-1])
            is_marked = folder.is_results and disk.exists(fd, names.KEEP_MARKER)
            for entry in entries:
                facts = entry.facts
                if self._pins_failure:
                    facts.holds[Reason.UNSURE] = Evidence(self._pins_failure)
                if shared:
                    self._add_pin(facts, shared)
                if pin := pin_on(facts.name):
                    self._add_pin(facts, pin)
                if is_marked:
                    facts.holds[Reason.PINNED] = KEEP_MARKER_EVIDENCE
                if entry.has_directory and names.is_session(entry.stem):
                    self._add_session(facts, latest)
        except (OSError, Error) as error:
            for entry in entries:
                entry.facts.holds[Reason.UNSURE] = Evidence(f"its pins and leases could not be checked ({error})")

    def _add_pin(self, facts: Facts, pin: Pin) -> None:
        if pin.until <= self._now:
            return
        if pin.reason is Reason.USER_OWNED:
            facts.holds[pin.reason] = Evidence("terminal.temp_dir or TERMINAL_TEMP_DIR made it yours, until unpin")
        elif pin.until == math.inf:
            facts.holds[pin.reason] = Evidence("it is pinned")
        else:
            left = format_duration(pin.until - self._now)
            facts.holds[pin.reason] = Evidence(f"it is pinned for another {left}", until=pin.until)

    def _add_session(self, facts: Facts, latest: bool) -> None:
        if self._ledger_failure:
            facts.holds[Reason.UNSURE] = Evidence(self._ledger_failure)
            return
        session = self._home.leases.get(facts.name) if latest else self.sessions.get(facts.name)
        if session is None:
            # Its record may have been lost, so it counts as active when the records began.
            facts.held = self._times.believed(facts.name, self._home.leases.born or self._now)
            return
        facts.held = self._times.believed(facts.name, session.seen)
        until = session.until and session.until + facts.held - session.seen  # the same clock set both
        if lease := lease_of(session._replace(until=until), self._now):
            facts.holds[Reason.LEASED] = lease
        elif facts.held > self._now - self._max_age and any(map(process.is_out_of_sight, session.holders.split())):
            # Not for ever, since that namespace may be a container's that has ended.
            facts.holds[Reason.UNSURE] = Evidence("its holder is in a pid namespace that cannot be seen from here")
        else:
            facts.held = max(facts.held, until)
