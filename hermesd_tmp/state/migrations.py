"""From formats 1 and 2 to format 3, on first use. Leases and paused jobs leave the ledger, and the trash moves.

The ledger goes first: a daemon of format 1 keeps it locked, so nothing moves under one. Each later step is one rename,
and what has not moved yet is still read where it is. So a migration can be cut short anywhere, or find the disk full.
"""

import contextlib
import json
import os
import sqlite3

from hermesd_tmp.linux import mounts, process
from hermesd_tmp.state import markers
from hermesd_tmp.state.directory import StateDirectory, discard
from hermesd_tmp.state.jobs import JobFile, Paused
from hermesd_tmp.state.leases import Lease, Leases
from hermesd_tmp.state.pins import Pins


def move_leases(db: sqlite3.Connection, leases: Leases, now: float, write: bool) -> None:
    """Within the transaction that gives the ledger its new version. Without `write`, they are only read."""
    rows = db.execute("SELECT key, name, seen, until, holders FROM sessions").fetchall()
    born = db.execute("SELECT value FROM meta WHERE key = 'born'").fetchone()
    leases.adopt([Lease(os.fsdecode(row[0]), *row[1:]) for row in rows], json.loads(born[0]) if born else now, write)
    if write:
        db.execute("DROP TABLE sessions")
        db.execute("ALTER TABLE history ADD COLUMN origin TEXT")


def move_paused(db: sqlite3.Connection, jobs: JobFile) -> None:
    """Within the same transaction. Format 2 has a row for each process, and those of one job have one path."""
    rows: dict[tuple[str, bool], dict[str, float]] = {}
    for identity, since, path, is_resumed in db.execute("SELECT process, since, path, resumed FROM paused").fetchall():
        if process.pid_if_alive(identity):
            rows.setdefault((os.fsdecode(path), bool(is_resumed)), {})[identity] = since
    paused = []
    for (path, is_resumed), times in rows.items():
        members, since = sorted(times, key=process.age_rank), max(times.values())
        oldest = process.find(process.pid_if_alive(members[0]) or 0)
        made, device = (oldest.started if oldest else since, since + 1), mounts.table().holding(path).device
        job = Paused(members[-1], members, since, path, None, made, path, device)
        paused.append(job._replace(until=since, is_exempt=True) if is_resumed else job)
    if paused:
        jobs.write(jobs.read()._replace(paused=paused))
    db.execute("DROP TABLE paused")


def move_files(state: StateDirectory, pins: Pins) -> None:
    if not os.path.isdir(state.path):
        return
    markers.mark(state.path, [markers.GIT])
    with contextlib.suppress(OSError):  # on a full disk the links stay, and are read as they are
        pins.replace_links()
    for part in ("trash", "doomed"):
        with contextlib.suppress(OSError):  # there is none, or some of it has to stay
            _move_all(state, part)
    # A clone of the root home has a copy of the link to its socket, and an export of it could not be imported.
    if len(state.places) > 1 and os.path.islink(link := f"{state.path}/sock"):
        discard(link)


def _move_all(state: StateDirectory, part: str) -> None:
    old = f"{state.path}/{part}"
    for name in [] if os.path.islink(old) else os.listdir(old):
        any(_move(state, f"{old}/{name}", f"{place}/{part}") for place in state.places)
    os.rmdir(old)


def _move(state: StateDirectory, path: str, directory: str) -> bool:
    try:
        os.close(state.open(directory))
        os.rename(path, f"{directory}/{os.path.basename(path)}")
    except OSError:
        return False
    return True
