"""Every method, once. The daemon and the in-process commands both call it."""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from hermesd_tmp import __version__, protocol
from hermesd_tmp.cache.home import Env
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin.programs import program_of
from hermesd_tmp.linux import process, uses
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.linux.space import space_at
from hermesd_tmp.linux.waiting import may_wait, once_measured
from hermesd_tmp.notify import handoff, wording
from hermesd_tmp.pressure.pauses import Ending
from hermesd_tmp.protocol import Json
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.restore import restore
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.sweep import sweep
from hermesd_tmp.prune.warming import warm_pinned
from hermesd_tmp.quantities import format_size
from hermesd_tmp.report import briefs, entries, naming, shortlist, status, stuck, trends
from hermesd_tmp.service import cleaning, locations, placing, removing, sessions
from hermesd_tmp.service import params as types
from hermesd_tmp.service.attributing import attribute
from hermesd_tmp.service.calls import METHODS, Call, Method, Service, method, named_error, no_space
from hermesd_tmp.service.params import Param
from hermesd_tmp.service.pinning import pin, unpin
from hermesd_tmp.service.spans import Span
from hermesd_tmp.settings.resolve import Resolution
from hermesd_tmp.state.origins import Command
from hermesd_tmp.text import cut, escape, printable, quoted
from hermesd_tmp.usage.du import du

_ENV = Param(types.ENVIRONMENT, "the caller's environment; by default the daemon's own")
_FOR_HERMES = Param(types.BOOLEAN, "go by what place says, instead of resolve")
_BEFORE = Param(types.TIME, "only what was last active before this")
_DRY_RUN = Param(types.BOOLEAN, "only say what would go")
_OWNER = Param(types.LABEL, "only the entries of this conversation, by id or title, or of this session")
_ENTRY = Param(types.PATH, "an absolute path in an entry, or the entry's name", required=True)


def prepare(
    service: Service, name: str, given: object, asker: int, notify: Callable[[Json], None] | None = None
) -> Call:
    if (found := METHODS.get(name)) is None:
        raise Error("method_not_found", f"there is no method {quoted(name)}", types.suggest(name, METHODS))
    return Call(found, types.check(name, found.params, given), service, asker, notify)


@method("ping", needs_cache=False)
def _ping(call: Call) -> Json:
    """Say who is answering."""
    who = {"version": __version__, "protocol": protocol.VERSION, "pid": os.getpid(), "home": escape(call.home.path)}
    return who | {"stalled_for": round(call.service.stalled_for(call.home), 1)}


@method("sight", needs_cache=False)
def _sight(call: Call) -> Json:
    """List the user's processes whose working directory the daemon cannot see, and those that are Hermes."""
    closed = [pid for pid in uses.scan([], lambda: None).closed if pid != call.asker]
    hermes = list(filter(None, map(process.pid_if_alive, call.service.pauses.stored.hermeses)))
    return {"hidden": [{"pid": pid, "program": process.program_of(pid)} for pid in closed], "hermes": hermes}


@method("describe", needs_cache=False)
def _describe(call: Call) -> Json:
    """List every method with its params."""

    def about(each: Method) -> Json:
        params = {
            name: {"type": param.type.name, "required": param.required, "description": param.about}
            for name, param in each.params.items()
        }
        return {"description": each.handler.__doc__, "params": params}

    return {"protocol": protocol.VERSION, "methods": {name: about(each) for name, each in METHODS.items()}}


@method("resolve", env=_ENV)
def _resolve(call: Call, env: Env = None) -> Json:
    """Say where temp files go, and why there."""
    found = locations.locate(call.service.homes, call.home, env)
    return _located(found, found.path)


@method("place", env=_ENV, trouble=Param(types.LABEL, "why the last answer could not be followed"))
def _place(call: Call, env: Env = None, trouble: str = "") -> Json:
    """Say where Hermes itself is to write, or why its TMPDIR is best left alone."""
    home = call.home
    call.service.pauses.note_hermes(call.asker)
    where, unchanged = placing.place(call.service.homes, home, env)
    placing.report(home, where.path, unchanged, trouble)
    ceiling = placing.git_ceiling(home.caches, where.path)
    result = {"path": escape(where.path), "source": where.source, "managed": where.managed, "warnings": where.warnings}
    result["job_marker"] = escape(home.top.path)
    return result | {"unchanged": protocol.plain(unchanged), "git_ceiling": ceiling and escape(ceiling)}


@method(
    "session.open",
    name=Param(types.LABEL, "the same name gives the same directory, and renews it"),
    pid=Param(types.PID, "keep the directory while this process lives"),
    ttl=Param(types.DURATION, "keep the directory for this long"),
    need=Param(types.SIZE, "fail at once if this much does not fit"),
    env=_ENV,
    for_hermes=_FOR_HERMES,
    create=Param(types.BOOLEAN, "with false, only renew the named session if it is there"),
)
def _session_open(
    call: Call,
    name: str = "",
    pid: int | None = None,
    ttl: float | None = None,
    need: int = 0,
    env: Env = None,
    for_hermes: bool = False,
    create: bool = True,
) -> Json:
    """Hand out a private temp directory."""
    found = _locate(call, env, for_hermes)
    if not create and not sessions.exists(call.home, found.path, name):
        raise Error("not_found", f"there is no session {quoted(name)} to renew", "leave out create")
    if need and (space := space_at(found.path)).total and space.free < need:
        raise no_space(call, found.path, f"{format_size(need)} do not fit", need - space.free)
    if for_hermes and call.home.caches.is_session(found.path):
        ttl = None  # a conversation under `run` lasts as long as that session
    holder = process.as_seen_here(pid, by=call.asker) if pid and call.asker else None
    if pid and not call.asker:
        found.warnings.append(
            f"pid {pid} is outside the daemon's pid namespace and cannot hold the session; give a ttl"
        )
    elif pid and not holder:
        raise sessions.no_such_holder(pid)
    try:
        path, warnings = sessions.open_session(call.home, found.path, name, holder, ttl)
    except OSError as error:
        is_state = str(error.filename).startswith(f"{call.home.path}/") and not found.path.startswith(call.home.path)
        raise named_error(call, error, call.home.path if is_state else found.path) from None
    except Error as error:
        if isinstance(code := error.data.get("errno"), int) and code:  # the ledger has no space
            raise named_error(call, OSError(code, os.strerror(code)), call.home.path) from None
        raise
    found.warnings.extend(warnings)
    return _located(found, path)


@method(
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


@method("job.open", env=_ENV)
def _job_open(call: Call, env: Env = None) -> Json:
    """Name the log, pid and exit files of a background job. Only the log is created."""
    found = locations.locate(call.service.homes, call.home, env)
    try:
        job_id, base = sessions.open_job(found.path)
    except OSError as error:
        raise named_error(call, error, found.path) from None
    paths = {suffix: escape(f"{base}.{suffix}") for suffix in ("log", "pid", "exit")}
    return {"id": job_id, **paths, "source": found.source, "managed": found.managed, "warnings": found.warnings}


@method("status", env=_ENV, for_hermes=_FOR_HERMES)
def _status(call: Call, env: Env = None, for_hermes: bool = False) -> Json:
    """Report on the cache, the disk and the daemon, from what is already known."""
    homes = call.service.homes
    found = _locate(call, env, for_hermes, create=False)
    if call.service.upkeep is None:
        homes.discover()
        call.service.pauses.load()
        upkeep = status.without_daemon(call.home, call.service.pauses.on)
    else:
        upkeep = call.service.upkeep(call.home)
    problems = [*call.service.pauses.problems(), *upkeep.problems, *status.problems_of(call.home), *homes.problems]
    problems += [*map(stuck.problem_of, stuck.standing(call.home)), *homes.bad_configs(but=call.home)]
    result = _located(found, found.path) | status.status(call.home, found.path, upkeep, problems)
    result["warnings"] += [*(alert["message"] for alert in result["alerts"]), *map(str, problems)]
    return result | {"paused": call.service.pauses.rows(), "reserve": call.service.reserve.status()}


@method(
    "list",
    on_worker=True,
    is_question=True,
    sort=Param(types.one_of(shortlist.SORTS), "largest first (the default), oldest first, or by name"),
    limit=Param(types.COUNT, "at most this many; by default all"),
    globs=Param(types.PATHS, "only the entries that match one of these"),
    owner=_OWNER,
    env=_ENV,
)
def _list(
    call: Call,
    sort: str = "size",
    limit: int | None = None,
    globs: Sequence[str] = (),
    owner: str = "",
    env: Env = None,
) -> Json:
    """List the entries, each with its verdict."""
    scope = Scope(call.asker, env, thorough=True)
    return _warned(call, entries.list_entries(call.home, sort, limit, scope, globs, owner))


@method(
    "match",
    glob=Param(types.PATH, "a glob, a name or a path", required=True),
    among=Param(types.one_of(naming.PLACES), "by default the cache"),
)
def _match(call: Call, glob: str, among: str = "cache") -> Json:
    """Give the names that a glob matches."""
    may_wait()
    return {"names": [escape(name) for name in naming.matching(call.home, glob, among)]}


@method("explain", on_worker=True, is_question=True, path=_ENTRY, env=_ENV)
def _explain(call: Call, path: str, env: Env = None) -> Json:
    """Say why an entry stays or goes, or when and why it went."""
    return _warned(call, entries.explain(call.home, path, Scope(call.asker, env, thorough=True)))


@method(
    "prune",
    on_worker=True,
    dry_run=_DRY_RUN,
    older_than=Param(types.DURATION, "instead of max_age; what is held stays all the same"),
    before=_BEFORE,
    age_by=Param(types.one_of(("auto", "mtime")), "instead of the setting"),
    empty_trash=Param(types.BOOLEAN, "delete all of the trash too"),
    progress=Param(types.BOOLEAN, "send progress notifications meanwhile"),
    env=_ENV,
)
def _prune(call: Call, progress: bool = False, before: float = math.inf, env: Env = None, **options: Any) -> Json:
    """Delete what has expired, now and for good."""
    span = Span(call.home, before=before)
    scope = Scope(call.asker, env, options.pop("older_than", None), options.pop("age_by", None), before=span.before)
    swept = sweep(call.home, Actor.PRUNE, scope, progress=call.notify if progress else None, **options)
    result = _warned(call, protocol.plain(swept))
    result["warnings"] += [f"retain: {each.skipped}" for each in swept.retained if each.skipped]
    if swept.saw_nobody:
        result["warnings"].append("no other process can be seen from this pid namespace, so only open files counted")
    if not result["complete"]:
        result["warnings"].append("the settings changed, so the prune stopped early; run it again")
    return result


@method(
    "remove",
    on_worker=True,
    names=Param(types.PATHS, "entries, by name, path or glob"),
    owner=_OWNER,
    after=Param(types.TIME, "only what was last active after this"),
    before=_BEFORE,
    dry_run=_DRY_RUN,
    env=_ENV,
)
def _remove(
    call: Call, names: Sequence[str] = (), owner: str = "", dry_run: bool = False, env: Env = None, **times: float
) -> Json:
    """Delete entries now and for good, however young. What is held stays."""
    return _warned(call, removing.remove(call.home, names, owner, Span(call.home, **times), dry_run, call.asker, env))


@method(
    "adopt",
    on_worker=True,
    path=Param(types.ABSOLUTE, "where to look; by default /tmp"),
    yes=Param(types.BOOLEAN, "move the expired ones to the trash"),
    env=_ENV,
)
def _adopt(call: Call, path: str = "/tmp", yes: bool = False, env: Env = None) -> Json:
    """List what Hermes has left outside the cache."""
    return _warned(call, removing.adopt(call.service.homes, call.home, path, not yes, call.asker, env))


@method(
    "clean",
    on_worker=True,
    ids=Param(types.LABELS, "the offers to take; without any, they are listed"),
    dry_run=_DRY_RUN,
    env=_ENV,
)
def _clean(call: Call, ids: Sequence[str] = (), dry_run: bool = False, env: Env = None) -> Json:
    """List what could go, in the cache and beyond it, or delete some of that for good."""
    homes, scope = call.service.homes, Scope(call.asker, env)
    result = cleaning.take(homes, scope, ids, dry_run) if ids else cleaning.listing(homes, scope)
    return result | {"warnings": result["warnings"] + _warned(call, {})["warnings"]}


@method(
    "du",
    on_worker=True,
    is_question=True,
    path=Param(types.ABSOLUTE, "look inside this directory"),
    since=Param(types.DURATION, "give what has grown and shrunk in this time, instead of the sizes"),
)
def _du(call: Call, path: str | None = None, since: float | None = None) -> Json:
    """Say what takes the space where agents write."""
    homes = call.service.homes
    return du(homes, path) if since is None else trends.since(homes.discover(), since, path)


@method("trend", days=Param(types.COUNT, "how far back; by default 14"))
def _trend(call: Call, days: int = 14) -> Json:
    """Give free space over time, and say when each disk will be full."""
    may_wait()
    return trends.trend(call.service.homes.discover(), days)


@method("pin", path=_ENTRY, ttl=Param(types.DURATION, "for this long; by default until unpin"))
def _pin(call: Call, path: str, ttl: float | None = None) -> Json:
    """Keep an entry, however idle."""
    result = pin(call.home, name := naming.entry_named(call.home, path), ttl)
    # Hermes may prune before the next sweep.
    call.service.afterwards(call.home, lambda: warm_pinned(call.home, name))
    return result


@method("unpin", path=_ENTRY)
def _unpin(call: Call, path: str) -> Json:
    """Let an entry age again."""
    return unpin(call.home, naming.path_named(call.home, path))


@method("history", on_worker=True, is_question=True, limit=Param(types.COUNT, "at most this many; by default 100"))
def _history(call: Call, limit: int = 100) -> Json:
    """List what was removed, and the pauses, trims and low spells, newest first."""
    call.home.store.migrate()
    rows = entries.history(call.home.store, limit + 1)
    incidents = [
        each._replace(path=escape(each.path))._asdict() for each in call.home.top.store.ledger.incidents(limit + 1)
    ]
    lists = {"entries": rows[:limit], "incidents": incidents[:limit], "more": max(len(rows), len(incidents)) > limit}
    return _warned(call, lists | {"time": call.home.runtime.clock()})


@method("restore", on_worker=True, name=_ENTRY)
def _restore(call: Call, name: str) -> Json:
    """Bring an entry back from the trash, and restart its clock. Never overwrites."""
    name, paths, warnings = restore(call.home, naming.path_named(call.home, name, in_trash=True))
    return {"name": escape(name), "paths": [escape(path) for path in paths], "warnings": warnings}


@method("resume", pids=Param(types.PIDS, "these, and whoever was paused with them; by default all"))
def _resume(call: Call, pids: list[int] | None = None) -> Json:
    """Let processes go on that were paused for filling a disk. They are not paused again."""
    return {"resumed": call.service.pauses.resume(pids or None, "you said so", for_good=True)}


@method(
    "stop",
    pids=Param(types.PIDS, "the paused jobs that these belong to; by default all"),
    foreground=Param(types.BOOLEAN, "only if they have been paused for foreground_wait; the note then says why"),
)
def _stop(call: Call, pids: list[int] | None = None, foreground: bool = False) -> Json:
    """End paused jobs, with all their processes. Their files stay."""
    pauses, wait = call.service.pauses, call.home.settings.foreground_wait
    if not foreground:
        return {"stopped": pauses.end(pids or None, Ending.STOP), "note": None}
    began = max((each.made[0] for each in pauses.current if not pids or set(pids) & set(each.pids())), default=math.inf)
    rows = pauses.end(pids or None, Ending.FOREGROUND, call.home.runtime.clock() - wait)
    return {"stopped": rows, "note": briefs.after_stop(call.home, rows[0], began, wait).text if rows else None}


@method("make_room", needs_cache=False)
def _make_room(call: Call) -> Json:
    """Give back one piece of the reserve, if the disk of the Hermes home is full."""
    may_wait()
    return {"freed_bytes": call.service.reserve.give_if_full()}


@method(
    "attribute",
    owner=Param(types.LABEL, "the conversation or session that ran a command"),
    title=Param(types.TEXT, "what people call that"),
    program=Param(types.TEXT, "like npm install; any other argument is dropped"),
    since=Param(types.TIME, "when the command began; by default now"),
    until=Param(types.TIME, "when it ended; by default now"),
    running=Param(types.BOOLEAN, "it has not ended; the same owner and since will report that"),
    paths=Param(types.ABSOLUTES, "in its arguments, and its working directory"),
)
def _attribute(call: Call, running: bool = False, paths: Sequence[str] = (), **given: Any) -> Json:
    """Give an owner to the entries that appeared during a command, and count those that it named as used now."""
    program, now = program_of(given.get("program", "").split()), file_time()
    title = cut(printable(" ".join(given.get("title", "").split())), 80) or None
    since = given.get("since", now)
    command = Command(
        given.get("owner"), title, program, since, given.get("until", time.time() if "since" in given else 0)
    )
    if running:
        call.service.alert_guard()
    used = attribute(call.service.homes, call.home, command, paths, running, call.asker)
    return {"used": [escape(name) for name in used]}


@method(
    "brief",
    failed_at=Param(types.TIME, "when a command began that has met ENOSPC or EDQUOT"),
    paths=Param(types.ABSOLUTES, "those that it named"),
    summary=Param(types.BOOLEAN, "the status instead, as text for a chat"),
    env=_ENV,
)
def _brief(
    call: Call, failed_at: float | None = None, paths: Sequence[str] = (), summary: bool = False, env: Env = None
) -> Json:
    """Say what a model should know: at the start of its turn, or after a command has run out of space."""
    if summary:
        may_wait()
        fresh = once_measured(lambda: _status(call, env, for_hermes=True))
        return {"notes": [protocol.plain(briefs.summary(fresh))]}
    alerts = call.service.alerts(call.home)
    if failed_at is None:
        return {"notes": protocol.plain(briefs.notes(call.home, alerts, call.service.pauses.rows(), env or {}))}
    may_wait()
    return {"notes": [protocol.plain(briefs.after_failure(call.home, alerts, paths, failed_at))]}


@method(
    "notify",
    deadline=handoff.DEADLINE,
    channel=Param(types.LABEL, "as status lists it", required=True),
    dry_run=Param(types.BOOLEAN, "only say who would get it"),
)
def _notify(call: Call, channel: str, dry_run: bool = False) -> Json:
    """Send a test notice through one channel, and wait for the outcome."""
    may_wait()
    notice = None if dry_run else wording.on_the_wire(wording.TEST, call.home, call.home.runtime.clock())
    to = handoff.send(call.home.path, channel, notice)
    return {"channel": channel, "delivered": bool(to and notice), "to": to}


@method("subscribe", needs_cache=False)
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
