"""Handing out session directories and job files, and taking sessions back."""

import contextlib
import os
import stat
import time

from hermesd_tmp.cache.home import Store
from hermesd_tmp.cache.roots import entry_lock
from hermesd_tmp.cleanup.staging import Staging
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import process, removal, tree, usage
from hermesd_tmp.linux.mounts import mounts_within, read_mounts
from hermesd_tmp.rules import names
from hermesd_tmp.rules.text import printable, shown
from hermesd_tmp.rules.units import format_size
from hermesd_tmp.state.ledger import Event, Session
from hermesd_tmp.survey.processes import evidence_of

_ATTEMPTS = 20
_PRIME = (1 << 40) - 87


def open_session(store: Store, directory: str, name: str, pid: int | None, ttl: float | None) -> tuple[str, list[str]]:
    """The session's path, and warnings."""
    holder = process.find(pid) if pid else None
    if pid and holder is None:
        raise Error("not_found", f"there is no process {pid} to hold the session", "give a live pid, or a ttl")
    now = store.host.clock()
    for attempt in range(_ATTEMPTS):
        path = f"{directory.rstrip('/')}/{_stem(store, name, attempt)}"
        session = Session(
            store.session_key(path), name, now, now + ttl if ttl else 0, holder.identity if holder else ""
        )
        try:
            if _open_named(store, path, session) if name else _open_new(store, path, session):
                return path, []
        except Error as error:
            if not error.data.get("newer"):
                raise
            if _make(path) or (name and _is_own_directory(path)):
                return path, [str(error)]  # every session is kept in this case, so the lease holds
    raise Error("exists", f"every name tried in {shown(directory)} is taken", "use another session name")


def _open_new(store: Store, path: str, session: Session) -> bool:
    """The lease is there before the directory is, so no sweep can come between them."""
    if not store.ledger.add(session):
        return False
    is_made = False
    try:
        is_made = _make(path)
    finally:
        if not is_made:
            store.ledger.forget([session])
    return is_made


def _open_named(store: Store, path: str, session: Session) -> bool:
    with _entry_lock_for(store, session.key):
        old = store.ledger.session(session.key)
        if not (_make(path) or (_is_own_directory(path) and (old is None or old.name in (session.name, "")))):
            return False
        if old:
            holders = {*filter(process.pid_if_alive, old.holders.split()), *session.holders.split()}
            session = session._replace(until=max(session.until, old.until), holders=" ".join(holders))
        store.ledger.save(session)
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


def close_session(store: Store, path: str) -> Session:
    key = store.session_key(path)
    with _entry_lock_for(store, key):
        session = store.ledger.session(key) if names.is_session(os.path.basename(path)) else None
        if session is None:
            name = "not_managed" if os.path.lexists(path) else "not_found"
            hint = "give a path that hermesd-tmp new printed"
            raise Error(name, f"{shown(path)} is not a session directory that was handed out here", hint)
        session = session._replace(seen=store.host.clock(), until=0, holders="")
        store.ledger.save(session)
    return session


def delete_session(store: Store, path: str, asker: int) -> int:
    """End a session and delete its directory, unless something other than its lease holds it. Returns its bytes."""
    session = close_session(store, path)
    parent, stem = os.path.split(path)
    size = tree.Size()
    with contextlib.ExitStack() as stack:
        try:
            fd = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, fd)
            top = tree.measure(fd, stem, size, store.host.heartbeat)
        except FileNotFoundError:
            store.ledger.forget([session])
            return 0
        if not stat.S_ISDIR(top.st_mode):
            raise Error("not_managed", f"{shown(path)} is no longer a directory", "remove it yourself")
        stack.enter_context(store.cleanup_lock())
        obstacle = _process_in(store, path, asker) or _mount_in(path)
        with _entry_lock_for(store, session.key):
            if obstacle := obstacle or _claim_on(store, session, path):
                hint = "its lease has ended, and its files stay"
                raise Error("busy", f"{shown(path)} was not deleted: {printable(obstacle)}", hint)
            # No sweep visits a location of the user's, so nothing is left there under another name.
            in_cache = not session.key.startswith("/")
            staging = stack.enter_context(contextlib.closing(Staging(store)))
            where = staging.set_aside(fd, stem) if in_cache else (fd, stem)
        if failures := removal.remove(*where, store.host.heartbeat):
            raise Error("io_error", f"could not delete {printable('; '.join(failures))}", "check who owns those files")
    store.ledger.forget([session])
    if in_cache:
        store.inventory.drop(session.key, "released")
        event = Event(store.host.clock(), session.key, "session", "deleted", "released", "release", size.bytes, 0)
        store.ledger.record(event)
        store.ledger.flush()
    message = f"Deleted the session {shown(path)} ({format_size(size.bytes)}) at its owner's request"
    store.report("session.deleted", message, entry=shown(session.key), bytes=size.bytes)
    return size.freed({})


def _stem(store: Store, name: str, attempt: int) -> str:
    """Random, or worked out from the name, so that a name finds its directory even after the ledger is lost."""
    if not name:
        return names.session_stem(os.urandom(8))
    number = int.from_bytes(os.fsencode(f"{attempt} {store.real_home} {name}")) * 0x9E3779B97F4A7C15 % _PRIME
    return names.session_stem(bytes(number >> shift & 31 for shift in range(0, 40, 5)))


def _entry_lock_for(store: Store, key: str) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if key.startswith("/") else entry_lock(store.home, names.split(key)[0])


def _claim_on(store: Store, session: Session, path: str) -> str:
    if os.path.lexists(f"{path}/{names.KEEP_MARKER}"):
        return f"it holds a {names.KEEP_MARKER} file"
    store.settings_for_removal()
    pin = None if session.key.startswith("/") else store.pins.all().get(session.key)
    if pin and pin.until > store.host.clock():
        return "it is pinned" if pin.reason == "pinned" else "your temp_dir points into it"
    return "" if store.ledger.session(session.key) == session else "it has just been opened again"


def _mount_in(path: str) -> str:
    parent, stem = os.path.split(os.path.realpath(path))
    inside = (mount for below, mount in mounts_within(read_mounts(), parent) if below.partition("/")[0] == stem)
    return next((f"it is part of the mount at {mount.point}" for mount in inside), "")


def _process_in(store: Store, path: str, asker: int) -> str:
    """A process, other than the asker and its ancestors, that is using the directory."""
    parent, stem = os.path.split(path)
    askers = process.lineage(asker or os.getpid())

    def first_use(view: usage.Usage) -> usage.Use | None:
        return next((use for use in view.uses if use.path.partition("/")[0] == stem and use.pid not in askers), None)

    # A view under a second old will do if no process has started since, and it shows the directory unused.
    stamp = (parent, process.newest_pid(), int(time.monotonic()))
    if store.recent_view is None or store.recent_view[0] != stamp or first_use(store.recent_view[1]):
        store.recent_view = stamp, usage.scan({parent, os.path.realpath(parent)}, store.host.heartbeat)
    use = first_use(store.recent_view[1])
    return str(evidence_of(use)["detail"]) if use else ""
