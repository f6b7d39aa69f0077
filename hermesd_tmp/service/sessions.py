"""Handing out session directories and job files, and taking sessions back."""

import math
import os
import stat

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.store import Store
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import process
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.cleanup import cleaning
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.quantities import format_size
from hermesd_tmp.state.leases import Lease
from hermesd_tmp.text import escape, printable, shown

_ATTEMPTS = 20
_PRIME = (1 << 40) - 87


def open_session(home: Home, directory: str, name: str, pid: int | None, ttl: float | None) -> tuple[str, list[str]]:
    """The session's path, and warnings."""
    now, holder = home.runtime.clock(), _identity_of(pid) if pid else ""
    for attempt in range(_ATTEMPTS):
        path = f"{directory.rstrip('/')}/{_stem(home, name, attempt)}"
        session = Lease(home.caches.session_key(path), name, now, now + ttl if ttl else 0, holder)
        try:
            if _open_named(home.store, path, session) if name else _open_new(home.store, path, session):
                home.store.sync_soon(home.caches.session_parents)
                return path, []
        except Error as error:
            if not error.data.get("newer"):
                raise
            if _make(path) or (name and _is_own_directory(path)):
                return path, [str(error)]  # every session is kept in this case, so the lease holds
    raise Error("exists", f"every name tried in {shown(directory)} is taken", "use another session name")


def no_such_holder(pid: int) -> Error:
    return Error("not_found", f"there is no process {pid} to hold the session", "give a live pid, or a ttl")


def _identity_of(pid: int) -> str:
    if found := process.find(pid):
        return found.identity
    raise no_such_holder(pid)


def exists(home: Home, directory: str, name: str) -> bool:
    paths = (f"{directory.rstrip('/')}/{_stem(home, name, attempt)}" for attempt in range(_ATTEMPTS))
    return bool(name) and any(map(os.path.isdir, paths))


def _open_new(store: Store, path: str, session: Lease) -> bool:
    """The lease is there before the directory is, so no sweep can come between them."""
    if not store.leases.add(session):
        return False
    is_made = False
    try:
        is_made = _make(path)
    finally:
        if not is_made:
            store.leases.tidy(gone=[session])
    return is_made


def _open_named(store: Store, path: str, session: Lease) -> bool:
    with store.entry_lock():
        old = store.leases.get(session.key)
        if not (_make(path) or (_is_own_directory(path) and (old is None or old.name in (session.name, "")))):
            return False
        if old:
            alive = {it for it in old.holders.split() if process.pid_if_alive(it) or process.is_out_of_sight(it)}
            holders = " ".join(alive.union(session.holders.split()))
            session = session._replace(until=max(session.until, old.until), holders=holders)
        store.leases.save(session)
    return True


def _make(path: str) -> bool:
    try:
        os.mkdir(path, 0o700)
    except FileExistsError:
        return False
    return True


def _is_own_directory(path: str) -> bool:
    found = os.lstat(path)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()


def open_job(directory: str) -> tuple[str, str]:
    """A new job's id, and the path that its three files start with."""
    job_id = f"proc_{os.urandom(6).hex()}"
    base = os.path.join(directory, f"hermes_bg_{job_id}")
    os.close(os.open(f"{base}.log", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    return job_id, base


def close_session(home: Home, path: str) -> Lease:
    home.reach.check(path)
    key = home.caches.session_key(path)
    with home.store.entry_lock():
        session = home.store.leases.get(key) if names.is_session(os.path.basename(path)) else None
        if session is None:
            name = "not_managed" if os.path.lexists(path) else "not_found"
            hint = "give a path that hermesd-tmp new printed"
            raise Error(name, f"{shown(path)} is not a session directory that was handed out here", hint)
        session = session._replace(seen=home.runtime.clock(), until=0, holders="")
        home.store.leases.end(session)
    home.store.sync_soon(home.caches.session_parents)
    return session


def delete_session(home: Home, path: str, asker: int) -> int:
    """End a session and delete its directory, unless something other than its asker holds it. Returns its bytes."""
    session = close_session(home, path)
    scope = Scope(asker, max_age=-math.inf, roots=[home.caches.root_of_session(session.key, path)], is_owner=True)
    with cleaning(home, Actor.RELEASE, scope) as run:
        if entry := run.survey.entry(session.key):
            if not entry.has_directory and not entry.facts.holds:
                raise Error("not_managed", f"{shown(path)} is no longer a directory", "remove it yourself")
            run.remove([entry])
    if errors := run.result.errors:
        raise Error("io_error", f"could not delete {errors[0].error}", "check who owns those files")
    if entry and (run.result.kept or not run.result.complete):
        hold = entry.facts.holds.get(run.survey.judge(entry).reason)
        cause = printable(hold.detail) if hold else "it, or the config, has just changed"
        raise Error("busy", f"{shown(path)} was not deleted: {cause}", "its lease has ended, and its files stay")
    home.store.leases.tidy(gone=[session])
    for removal in run.result.entries:
        message = f"Deleted the session {shown(path)} ({format_size(removal.bytes)}) at its owner's request"
        home.emit(Topic.SESSION_DELETED, message, name=escape(session.key), bytes=removal.bytes)
    return run.result.freed_bytes


def _stem(home: Home, name: str, attempt: int) -> str:
    """Random, or worked out from the name, so that a name finds its directory even after its lease is lost."""
    if not name:
        return names.session_stem(os.urandom(8))
    number = int.from_bytes(os.fsencode(f"{attempt} {home.real_path} {name}")) * 0x9E3779B97F4A7C15 % _PRIME
    return names.session_stem(bytes(number >> shift & 31 for shift in range(0, 40, 5)))
