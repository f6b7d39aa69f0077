"""What people and programs have said they want kept: pins and session leases."""

import math

from hermesd_tmp.cache.home import Store
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk, process
from hermesd_tmp.rules import names
from hermesd_tmp.rules.units import format_duration
from hermesd_tmp.rules.verdict import Evidence, Facts
from hermesd_tmp.state.ledger import Session
from hermesd_tmp.state.pins import Pin
from hermesd_tmp.survey.entry import Entry

KEEP_MARKER_EVIDENCE: Evidence = {"detail": f"it holds a {names.KEEP_MARKER} file", "path": names.KEEP_MARKER}


def lease_of(session: Session, now: float) -> Evidence | None:
    """Why a session is leased, if it is. Raises OSError if that cannot be told."""
    for holder in session.holders.split():
        if pid := process.pid_if_alive(holder):
            command = process.command_of(pid)
            return {"detail": f"its session is held (pid {pid}, {command})", "pid": pid, "command": command}
    if session.until > now:
        return {"detail": f"its lease runs for another {format_duration(session.until - now)}", "until": session.until}
    return None


class Holds:
    def __init__(self, store: Store, now: float) -> None:
        self._store, self._now = store, now
        self._pins_failure: OSError | None = None
        self._ledger_failure = ""
        self.pins: dict[str, Pin] = {}
        self.sessions: dict[str, Session] = {}
        self._born = now
        try:
            self.pins = store.pins.all()
        except OSError as error:
            self._pins_failure = error
        try:
            self.sessions = store.ledger.sessions()
            self._born = store.ledger.get("born") or now
        except Error as error:
            self._ledger_failure = error.message
        self.names = self.pins.keys() | self.sessions.keys()

    def add_to(self, surveyed: list[Entry], latest: bool = False) -> None:
        """Add holds to entries of one folder: from what was read at the start or, with `latest`, what is there now."""
        if not surveyed:
            return
        opened = surveyed[0].opened
        whole = opened.folder.prefix[:-1] if opened.folder.is_results else ""
        try:
            if self._pins_failure:
                raise self._pins_failure.with_traceback(None)
            pins = self._store.pins.among(opened.folder, [entry.stem for entry in surveyed]) if latest else self.pins
            shared = whole and (self._store.pins.get(whole) if latest else self.pins.get(whole))
            is_marked = whole and disk.exists(opened.fd, names.KEEP_MARKER)
            for entry in surveyed:
                facts = entry.facts
                if shared:
                    self._add_pin(facts, shared)
                if facts.name in pins:
                    self._add_pin(facts, pins[facts.name])
                if is_marked:
                    facts.holds["pinned"] = KEEP_MARKER_EVIDENCE
                if entry.has_directory and names.is_session(entry.stem):
                    self._add_session(facts, latest)
        except (OSError, Error) as error:
            for entry in surveyed:
                entry.facts.holds["unsure"] = {"detail": f"its pins and leases could not be checked ({error})"}

    def _add_pin(self, facts: Facts, pin: Pin) -> None:
        if pin.until <= self._now:
            return
        if pin.reason == "user_owned":
            facts.holds[pin.reason] = {"detail": "terminal.temp_dir or TERMINAL_TEMP_DIR made it yours, until unpin"}
        elif pin.until == math.inf:
            facts.holds[pin.reason] = {"detail": "it is pinned"}
        else:
            left = format_duration(pin.until - self._now)
            facts.holds[pin.reason] = {"detail": f"it is pinned for another {left}", "until": pin.until}

    def _add_session(self, facts: Facts, latest: bool) -> None:
        if self._ledger_failure:
            facts.holds["unsure"] = {"detail": self._ledger_failure}
            return
        session = self._store.ledger.session(facts.name) if latest else self.sessions.get(facts.name)
        if session is None:
            # Its record may have gone with an earlier ledger, so it counts as active when this one began.
            facts.held = self._born
        elif lease := lease_of(session, self._now):
            facts.holds["leased"] = lease
            facts.held = session.seen
        else:
            facts.held = max(session.seen, session.until)
