"""Every method, once. The daemon and the in-process commands both call it."""

import errno
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hermesd_tmp import __version__, protocol
from hermesd_tmp.cache.home import Store
from hermesd_tmp.cleanup import trash
from hermesd_tmp.cleanup.sweep import Order, sweep
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk
from hermesd_tmp.report import alerts
from hermesd_tmp.report import entries as queries
from hermesd_tmp.report.status import ledger_warnings
from hermesd_tmp.rules.text import escape, quoted, shown
from hermesd_tmp.rules.units import format_size
from hermesd_tmp.service import locations as locate
from hermesd_tmp.service import params as types
from hermesd_tmp.service import sessions
from hermesd_tmp.service.homes import Home, Homes
from hermesd_tmp.service.params import Param
from hermesd_tmp.service.pinning import pin, unpin
from hermesd_tmp.settings.resolve import Resolution

Json = dict[str, Any]
Env = Mapping[str, str] | None


@dataclass(slots=True)
class Call:
    """A request whose params have been checked."""

    method: "Method"
    params: Json
    homes: Homes
    home: Home
    asker: int  # the caller's pid, or 0 for this process
    notify: Callable[[Json], None] | None  # sends the caller a progress report

    @property
    def store(self) -> Store:
        return self.home.store

    @property
    def is_slow(self) -> bool:
        """Whether it reads or changes trees, and so belongs on the worker."""
        return self.method.slow or self.params.get("delete", False)

    def run(self) -> Json:
        try:
            return self.method.handler(self, **self.params)
        except OSError as error:
            raise _named(self, error, self.store.home) from None


class Method(NamedTuple):
    handler: Callable[..., Json]
    params: dict[str, Param]
    slow: bool


METHODS: dict[str, Method] = {}
_HOME = Param(types.ABSOLUTE, "the Hermes home or profile; by default the one that the daemon was started for")
_ENV = Param(types.ENVIRONMENT, "the caller's environment; by default the daemon's own")
_ENTRY = Param(types.PATH, "an absolute path in an entry, or the entry's name", required=True)


def prepare(
    homes: Homes, name: str, given: object, asker: int = 0, notify: Callable[[Json], None] | None = None
) -> Call:
    method = METHODS.get(name)
    if method is None:
        raise Error("method_not_found", f"there is no method {quoted(name)}", types.suggest(name, METHODS))
    params = types.check(name, method.params, given)
    return Call(method, params, homes, homes.find(params.pop("home", None)), asker, notify)


def _method(wire_name: str, /, slow: bool = False, **params: Param) -> Callable[[Callable[..., Json]], None]:
    def register(handler: Callable[..., Json]) -> None:
        METHODS[wire_name] = Method(handler, params | {"home": _HOME}, slow)

    return register


@_method("ping")
def _ping(call: Call) -> Json:
    """Say who is answering."""
    return {"version": __version__, "protocol": protocol.VERSION, "pid": os.getpid(), "home": escape(call.store.home)}


@_method("describe")
def _describe(call: Call) -> Json:
    """List every method with its params."""

    def about(method: Method) -> Json:
        params = {
            name: {"type": param.type.name, "required": param.required, "description": param.about}
            for name, param in method.params.items()
        }
        return {"description": method.handler.__doc__, "params": params}

    return {"protocol": protocol.VERSION, "methods": {name: about(method) for name, method in METHODS.items()}}


@_method("resolve", env=_ENV)
def _resolve(call: Call, env: Env = None) -> Json:
    """Say where temp files go, and why there."""
    found = locate.locate(call.homes, call.store, env)
    return _located(found, found.path)


@_method(
    "session.open",
    name=Param(types.LABEL, "the same name gives the same directory, and renews it"),
    pid=Param(types.PID, "keep the directory while this process lives"),
    ttl=Param(types.DURATION, "keep the directory for this long"),
    need=Param(types.SIZE, "fail at once if this much does not fit"),
    env=_ENV,
)
def _session_open(
    call: Call, name: str = "", pid: int | None = None, ttl: float | None = None, need: int = 0, env: Env = None
) -> Json:
    """Hand out a private temp directory."""
    found = locate.locate(call.homes, call.store, env)
    if need and (space := disk.space_at(found.path)).total and space.free < need:
        raise _no_space(call, found.path, f"{format_size(need)} do not fit")
    try:
        path, warnings = sessions.open_session(call.store, found.path, name, pid, ttl)
    except OSError as error:
        raise _named(call, error, found.path) from None
    except Error as error:
        if isinstance(code := error.data.get("errno"), int) and code:  # the ledger has no room
            raise _named(call, OSError(code, os.strerror(code)), call.store.home) from None
        raise
    found.warnings.extend(warnings)
    return _located(found, path)


@_method(
    "session.close",
    path=Param(types.ABSOLUTE, "what session.open returned", required=True),
    delete=Param(types.BOOLEAN, "delete the directory now, for good"),
)
def _session_close(call: Call, path: str, delete: bool = False) -> Json:
    """End a session's lease. Its files stay for max_age, unless deleted."""
    if not delete:
        sessions.close_session(call.store, path)
    freed = sessions.delete_session(call.store, path, call.asker) if delete else 0
    return {"path": escape(path), "deleted": delete, "freed_bytes": freed}


@_method("job.open", env=_ENV)
def _job_open(call: Call, env: Env = None) -> Json:
    """Name the log, pid and exit files of a background job. Only the log is created."""
    found = locate.locate(call.homes, call.store, env)
    try:
        job_id, base = sessions.open_job(found.path)
    except OSError as error:
        raise _named(call, error, found.path) from None
    paths = {suffix: escape(f"{base}.{suffix}") for suffix in ("log", "pid", "exit")}
    return {"id": job_id, **paths, "source": found.source, "managed": found.managed, "warnings": found.warnings}


@_method("status", env=_ENV)
def _status(call: Call, env: Env = None) -> Json:
    """Report on the cache, the disk and the daemon, from what is already known."""
    found = locate.locate(call.homes, call.store, env)
    overview = call.home.overview
    if call.home.schedule:
        upkeep = call.home.schedule()
    else:
        overview.refresh()
        overview.check_space([f"{call.store.home}/cache/terminal", found.path])
        upkeep = {
            "daemon": None,
            "next_sweep": None,
            "watcher": {"mode": "none", "healthy": False},
            "refreshing": False,
        }
    status = _located(found, found.path) | overview.status(found.path) | upkeep
    status["warnings"] += overview.warnings()
    return status


@_method(
    "list",
    slow=True,
    sort=Param(types.one_of(queries.SORTS), "largest first (the default), oldest first, or by name"),
    limit=Param(types.COUNT, "at most this many; by default all"),
    env=_ENV,
)
def _list(call: Call, sort: str = "size", limit: int | None = None, env: Env = None) -> Json:
    """List the entries, each with its verdict."""
    locate.record_locations(call.homes, env)
    return _warned(call, queries.list_entries(call.store, sort, limit, call.asker))


@_method("explain", slow=True, path=_ENTRY, env=_ENV)
def _explain(call: Call, path: str, env: Env = None) -> Json:
    """Say why an entry stays or goes, or when and why it went."""
    locate.record_locations(call.homes, env)
    return _warned(call, queries.explain(call.store, path, call.asker))


@_method(
    "prune",
    slow=True,
    dry_run=Param(types.BOOLEAN, "only say what would go"),
    older_than=Param(types.DURATION, "instead of max_age; what is held stays all the same"),
    age_by=Param(types.one_of(("auto", "mtime")), "instead of the setting"),
    empty_trash=Param(types.BOOLEAN, "delete all of the trash too"),
    progress=Param(types.BOOLEAN, "send progress notifications meanwhile"),
    env=_ENV,
)
def _prune(call: Call, progress: bool = False, env: Env = None, **options: Any) -> Json:
    """Delete what has expired, now and for good."""
    locate.record_locations(call.homes, env)
    order = Order("prune", asker=call.asker, progress=call.notify if progress else None, **options)
    result = _warned(call, sweep(call.store, order))
    if not result["complete"]:
        result["warnings"].append("the settings changed, so the prune stopped early; run it again")
    return result


@_method("pin", path=_ENTRY, ttl=Param(types.DURATION, "for this long; by default until unpin"))
def _pin(call: Call, path: str, ttl: float | None = None) -> Json:
    """Keep an entry, however idle."""
    return pin(call.store, queries.entry_named(call.store, path), ttl)


@_method("unpin", path=_ENTRY)
def _unpin(call: Call, path: str) -> Json:
    """Let an entry age again."""
    return unpin(call.store, queries.entry_named(call.store, path))


@_method("history", slow=True, limit=Param(types.COUNT, "at most this many; by default 100"))
def _history(call: Call, limit: int = 100) -> Json:
    """List what was removed, newest first."""
    return _warned(call, {"entries": queries.history(call.store, limit), "time": call.store.host.clock()})


@_method("restore", slow=True, name=_ENTRY)
def _restore(call: Call, name: str) -> Json:
    """Bring an entry back from the trash, and restart its clock. Never overwrites."""
    name = queries.entry_named(call.store, name)
    return {"name": escape(name), "paths": [escape(path) for path in trash.restore(call.store, name)]}


@_method("subscribe")
def _subscribe(call: Call) -> Json:
    """Receive `event` notifications on this connection: for the given home, or else for all."""
    if call.home.schedule is None:
        raise Error("no_daemon", "events need a running daemon", "start one with hermesd-tmp install or serve")
    return {"subscribed": True}


def _located(found: Resolution, path: str) -> Json:
    warnings = found.warnings + locate.too_long(path)
    return {"path": escape(path), "source": found.source, "managed": found.managed, "warnings": warnings}


def _warned(call: Call, result: Json) -> Json:
    return result | {"warnings": locate.config_warnings(call.store.live.current()) + ledger_warnings(call.store)}


def _no_space(call: Call, directory: str, what: str) -> Error:
    if call.home.schedule is None:  # no daemon has been measuring
        call.store.inventory.remeasure(call.store.settings().manage, everything=True)
    return alerts.no_space(call.store, directory, what)


def _named(call: Call, error: OSError, directory: str) -> Error:
    if error.errno in disk.FULL:
        return _no_space(call, directory, "your disk quota is used up" if error.errno == errno.EDQUOT else "no room")
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return Error("busy", "out of file descriptors", "close idle connections, or raise LimitNOFILE")
    where = shown(error.filename if isinstance(error.filename, str) else directory)
    return Error("io_error", f"{where}: {error.strerror}", "check that path, its permissions and its file system")
