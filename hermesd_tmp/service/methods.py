"""Every method, once. The daemon and the in-process commands both call it."""

import contextlib
import errno
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hermesd_tmp import __version__, protocol
from hermesd_tmp.cache.home import Env, Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.cleanup.restore import restore
from hermesd_tmp.cleanup.run import Actor
from hermesd_tmp.cleanup.sweep import sweep
from hermesd_tmp.cleanup.warming import warm_pinned
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Topic
from hermesd_tmp.linux import disk, mounts, process
from hermesd_tmp.report import advice, alerts, entries, status
from hermesd_tmp.rules.problems import Problem
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.rules.text import escape, quoted, shown
from hermesd_tmp.rules.units import format_size
from hermesd_tmp.service import locations, placing, sessions
from hermesd_tmp.service import params as types
from hermesd_tmp.service.params import Param
from hermesd_tmp.service.pinning import pin, unpin
from hermesd_tmp.settings.resolve import Resolution
from hermesd_tmp.survey.scan import Scope

Json = dict[str, Any]
_MOST_SAID = 16
_CHECK_PATH = "check that path, its permissions and its file system"


def _at_once(_: Home, work: Callable[[], None]) -> None:
    with contextlib.suppress(OSError, Error):
        work()


class Service(NamedTuple):
    homes: Homes
    pauses: Pauses
    upkeep: Callable[[Home], status.Upkeep] | None = None  # in a daemon
    stalled_for: Callable[[Home], float] = lambda _: 0.0  # seconds for which its work has shown no progress
    afterwards: Callable[[Home, Callable[[], None]], None] = _at_once  # work for the worker that no answer waits for


@dataclass(slots=True)
class Call:
    """A request whose params have been checked."""

    method: "Method"
    params: Json
    service: Service
    asker: int  # the caller's pid as /proc has it, or 0 if it cannot be seen from here
    notify: Callable[[Json], None] | None  # sends the caller a progress report
    home: Home = field(init=False)

    @property
    def needs_worker(self) -> bool:
        trait = self.method.on_worker
        return trait if isinstance(trait, bool) else self.params.get(trait, False)

    def find_home(self) -> Home:
        try:
            self.home = self.service.homes.find(path := self.params.get("home"))
        except OSError as error:
            raise Error("io_error", f"{shown(path or 'the home')}: {error.strerror}", _CHECK_PATH) from None
        return self.home

    def run(self) -> Json:
        params = {name: value for name, value in self.params.items() if name != "home"}
        self.find_home()
        try:
            return self.method.handler(self, **params)
        except OSError as error:
            raise _named(self, error, self.home.path) from None


class Method(NamedTuple):
    handler: Callable[..., Json]
    params: dict[str, Param]
    on_worker: bool | str  # whether it reads or changes trees, or the param that makes it do so
    is_question: bool  # it is not worth answering once the caller has left


METHODS: dict[str, Method] = {}
_HOME = Param(types.ABSOLUTE, "the Hermes home or profile; by default the one that the daemon was started for")
_ENV = Param(types.ENVIRONMENT, "the caller's environment; by default the daemon's own")
_FOR_HERMES = Param(types.BOOLEAN, "go by what place says, instead of resolve")
_ENTRY = Param(types.PATH, "an absolute path in an entry, or the entry's name", required=True)


def prepare(
    service: Service, name: str, given: object, asker: int, notify: Callable[[Json], None] | None = None
) -> Call:
    method = METHODS.get(name)
    if method is None:
        raise Error("method_not_found", f"there is no method {quoted(name)}", types.suggest(name, METHODS))
    return Call(method, types.check(name, method.params, given), service, asker, notify)


def _method(
    wire_name: str, /, on_worker: bool | str = False, is_question: bool = False, **params: Param
) -> Callable[[Callable[..., Json]], None]:
    def register(handler: Callable[..., Json]) -> None:
        METHODS[wire_name] = Method(handler, params | {"home": _HOME}, on_worker, is_question)

    return register


@_method("ping")
def _ping(call: Call) -> Json:
    """Say who is answering."""
    who = {"version": __version__, "protocol": protocol.VERSION, "pid": os.getpid(), "home": escape(call.home.path)}
    return who | {"stalled_for": round(call.service.stalled_for(call.home), 1)}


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
    found = locations.locate(call.service.homes, call.home, env)
    return _located(found, found.path)


@_method("place", env=_ENV, trouble=Param(types.LABEL, "why the last answer could not be followed"))
def _place(call: Call, env: Env = None, trouble: str = "") -> Json:
    """Say where Hermes itself is to write, or why its TMPDIR is best left alone."""
    home = call.home
    call.service.pauses.note_hermes(call.asker)
    where, unchanged = placing.place(call.service.homes, home, env)
    message = f"the plugin could not point Hermes at {shown(where.path)}: {trouble}"
    home.plugin_trouble = Problem("plugin", message, "check that path, and /var/tmp") if trouble else None
    why = unchanged and f"Hermes's TMPDIR stays {shown(where.path)}, because {unchanged}"
    if (said := str(home.plugin_trouble or why or "")) and said not in home.said:
        home.said = {said, *list(home.said)[:_MOST_SAID]}
        home.emit(Topic.TMPDIR_UNCHANGED, said, path=escape(where.path))
    ceiling = placing.git_ceiling(home, where.path)
    result = {"path": escape(where.path), "source": where.source, "managed": where.managed, "warnings": where.warnings}
    return result | {"unchanged": protocol.plain(unchanged), "git_ceiling": ceiling and escape(ceiling)}


@_method(
    "session.open",
    name=Param(types.LABEL, "the same name gives the same directory, and renews it"),
    pid=Param(types.PID, "keep the directory while this process lives"),
    ttl=Param(types.DURATION, "keep the directory for this long"),
    need=Param(types.SIZE, "fail at once if this much does not fit"),
    env=_ENV,
    for_hermes=_FOR_HERMES,
)
def _session_open(
    call: Call,
    name: str = "",
    pid: int | None = None,
    ttl: float | None = None,
    need: int = 0,
    env: Env = None,
    for_hermes: bool = False,
) -> Json:
    """Hand out a private temp directory."""
    found = _locate(call, env, for_hermes)
    if need and (space := disk.space_at(found.path)).total and space.free < need:
        raise _no_space(call, found.path, f"{format_size(need)} do not fit", need - space.free)
    if for_hermes and call.home.is_session(found.path):
        ttl = None  # a conversation under `run` lasts as long as that session
    holder = process.as_seen_here(pid, by=call.asker) if pid and call.asker else None
    if pid and not call.asker:
        found.warnings.append(
            f"pid {pid} is outside the daemon's pid namespace and cannot hold the session; give a ttl"
        )
    elif pid and not holder:
        raise Error("not_found", f"there is no process {pid} to hold the session", "give a live pid, or a ttl")
    try:
        path, warnings = sessions.open_session(call.home, found.path, name, holder, ttl)
    except OSError as error:
        raise _named(call, error, found.path) from None
    except Error as error:
        if isinstance(code := error.data.get("errno"), int) and code:  # the ledger has no room
            raise _named(call, OSError(code, os.strerror(code)), call.home.path) from None
        raise
    found.warnings.extend(warnings)
    return _located(found, path)


@_method(
    "session.close",
    on_worker="delete",
    path=Param(types.ABSOLUTE, "what session.open returned", required=True),
    delete=Param(types.BOOLEAN, "delete the directory now, for good"),
)
def _session_close(call: Call, path: str, delete: bool = False) -> Json:
    """End a session's lease. Its files stay for max_age, unless deleted."""
    if not delete:
        sessions.close_session(call.home, path)
    freed = sessions.delete_session(call.home, path, call.asker) if delete else 0
    return {"path": escape(path), "deleted": delete, "freed_bytes": freed}


@_method("job.open", env=_ENV)
def _job_open(call: Call, env: Env = None) -> Json:
    """Name the log, pid and exit files of a background job. Only the log is created."""
    found = locations.locate(call.service.homes, call.home, env)
    try:
        job_id, base = sessions.open_job(found.path)
    except OSError as error:
        raise _named(call, error, found.path) from None
    paths = {suffix: escape(f"{base}.{suffix}") for suffix in ("log", "pid", "exit")}
    return {"id": job_id, **paths, "source": found.source, "managed": found.managed, "warnings": found.warnings}


@_method("status", env=_ENV, for_hermes=_FOR_HERMES)
def _status(call: Call, env: Env = None, for_hermes: bool = False) -> Json:
    """Report on the cache, the disk and the daemon, from what is already known."""
    homes = call.service.homes
    found = _locate(call, env, for_hermes, create=False)
    if call.service.upkeep is None:
        homes.discover()
        call.service.pauses.load()
    upkeep = (call.service.upkeep or status.without_daemon)(call.home)
    problems = [*call.service.pauses.problems(), *upkeep.problems, *status.problems_of(call.home), *homes.problems]
    result = _located(found, found.path) | status.status(call.home, found.path, upkeep, problems)
    result["warnings"] += [*(alert["message"] for alert in result["alerts"]), *map(str, problems)]
    result["paused"] = call.service.pauses.rows()
    return result


@_method(
    "list",
    on_worker=True,
    is_question=True,
    sort=Param(types.one_of(entries.SORTS), "largest first (the default), oldest first, or by name"),
    limit=Param(types.COUNT, "at most this many; by default all"),
    env=_ENV,
)
def _list(call: Call, sort: str = "size", limit: int | None = None, env: Env = None) -> Json:
    """List the entries, each with its verdict."""
    return _warned(call, entries.list_entries(call.home, sort, limit, Scope(call.asker, env, thorough=True)))


@_method("explain", on_worker=True, is_question=True, path=_ENTRY, env=_ENV)
def _explain(call: Call, path: str, env: Env = None) -> Json:
    """Say why an entry stays or goes, or when and why it went."""
    return _warned(call, entries.explain(call.home, path, Scope(call.asker, env, thorough=True)))


@_method(
    "prune",
    on_worker=True,
    dry_run=Param(types.BOOLEAN, "only say what would go"),
    older_than=Param(types.DURATION, "instead of max_age; what is held stays all the same"),
    age_by=Param(types.one_of(("auto", "mtime")), "instead of the setting"),
    empty_trash=Param(types.BOOLEAN, "delete all of the trash too"),
    progress=Param(types.BOOLEAN, "send progress notifications meanwhile"),
    env=_ENV,
)
def _prune(call: Call, progress: bool = False, env: Env = None, **options: Any) -> Json:
    """Delete what has expired, now and for good."""
    scope = Scope(call.asker, env, options.pop("older_than", None), options.pop("age_by", None))
    swept = sweep(call.home, Actor.PRUNE, scope, progress=call.notify if progress else None, **options)
    result = _warned(call, protocol.plain(swept))
    if swept.saw_nobody:
        result["warnings"].append("no other process can be seen from this pid namespace, so only open files counted")
    if not result["complete"]:
        result["warnings"].append("the settings changed, so the prune stopped early; run it again")
    return result


@_method("pin", path=_ENTRY, ttl=Param(types.DURATION, "for this long; by default until unpin"))
def _pin(call: Call, path: str, ttl: float | None = None) -> Json:
    """Keep an entry, however idle."""
    result = pin(call.home, name := entries.entry_named(call.home, path), ttl)
    # Hermes may prune before the next sweep.
    call.service.afterwards(call.home, lambda: warm_pinned(call.home, name))
    return result


@_method("unpin", path=_ENTRY)
def _unpin(call: Call, path: str) -> Json:
    """Let an entry age again."""
    return unpin(call.home, entries.path_named(call.home, path))


@_method("history", on_worker=True, is_question=True, limit=Param(types.COUNT, "at most this many; by default 100"))
def _history(call: Call, limit: int = 100) -> Json:
    """List what was removed, newest first."""
    call.home.migrate()
    return _warned(call, {"entries": entries.history(call.home, limit), "time": call.home.runtime.clock()})


@_method("restore", on_worker=True, name=_ENTRY)
def _restore(call: Call, name: str) -> Json:
    """Bring an entry back from the trash, and restart its clock. Never overwrites."""
    name, paths, warnings = restore(call.home, entries.path_named(call.home, name))
    return {"name": escape(name), "paths": [escape(path) for path in paths], "warnings": warnings}


@_method("resume", pids=Param(types.PIDS, "these, and whoever was paused with them; by default all"))
def _resume(call: Call, pids: list[int] | None = None) -> Json:
    """Let processes go on that were paused for filling a disk. They are not paused again."""
    return {"resumed": call.service.pauses.resume(pids or None, "you said so", for_good=True)}


@_method("subscribe")
def _subscribe(call: Call) -> Json:
    """Receive `event` notifications on this connection: for the given home, or else for all."""
    if call.service.upkeep is None:
        raise Error("no_daemon", "events need a running daemon", "start one with hermesd-tmp install or serve")
    return {"subscribed": True}


def _locate(call: Call, env: Env, for_hermes: bool, create: bool = True) -> Resolution:
    if for_hermes:
        return placing.place(call.service.homes, call.home, env, create).where
    return locations.locate(call.service.homes, call.home, env, create)


def _located(found: Resolution, path: str) -> Json:
    warnings = found.warnings + locations.too_long(path)
    return {"path": escape(path), "source": found.source, "managed": found.managed, "warnings": warnings}


def _warned(call: Call, result: Json) -> Json:
    problems = map(str, [*status.problems_of(call.home), *call.service.homes.problems])
    return result | {"warnings": [*locations.config_warnings(call.home.live.current()), *problems]}


def _no_space(call: Call, directory: str, what: str, need: int = 0) -> Error:
    home = call.home
    if call.service.upkeep:
        helpful = next((alert.advice for alert in call.service.upkeep(home).alerts if alert.managed), None)
    else:  # no daemon has been measuring
        home.inventory.rescan(measure=True)
        helpful = advice.advise(home, [home.cache], (), Amount(need, 0))
    is_here = mounts.mount_at(directory).device == home.cache.file_system
    return alerts.no_space(home, directory, what, helpful if is_here else None)


def _named(call: Call, error: OSError, directory: str) -> Error:
    if error.errno in disk.FULL:
        return _no_space(call, directory, "your disk quota is used up" if error.errno == errno.EDQUOT else "no room")
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return Error("busy", "out of file descriptors", "close idle connections, or raise LimitNOFILE")
    where = shown(error.filename if isinstance(error.filename, str) else directory)
    return Error("io_error", f"{where}: {error.strerror}", _CHECK_PATH)
