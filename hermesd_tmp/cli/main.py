"""The entry point. Each command imports what it needs, and no more."""

from __future__ import annotations

import io
import os
import sys
import time

from hermesd_tmp.cli import output
from hermesd_tmp.cli.commands import PATIENCE, parse
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.rules.text import unescape
from hermesd_tmp.settings.homes import active_home, area_path, configured_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable

    from hermesd_tmp.protocol import Json

_FRESH_FIGURES = 0.5  # how long `status` waits for them


def main(argv: list[str] | None = None, clock: Callable[[], float] = time.time) -> int:
    _fill_closed_streams()
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv, clock)
        finally:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return 141
        return output.fail(Error("io_error", f"cannot write the output: {error.strerror}", "check where it leads"))


def _run(argv: list[str], clock: Callable[[], float]) -> int:
    args = parse(argv)
    args.clock = clock
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.platform != "linux":
            raise Error("unsupported", "the commands need Linux", "use hermesd_tmp.resolve_temp_dir() from Python")
        return _dispatch(args)
    except Error as error:
        return output.fail(error, args.json)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        raise
    except OSError as error:
        sys.stdout.flush()  # fails again if that was the cause
        return output.fail(Error("io_error", str(error), "check that path and its permissions"), args.json)


def _fill_closed_streams() -> None:
    """Else the next file to be opened would become a standard stream. A command that is run finds them closed again."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            if (null := os.open(os.devnull, os.O_RDWR)) != fd:
                os.dup2(null, fd, inheritable=False)
                os.close(null)
            setattr(sys, name, os.fdopen(fd, "w" if fd else "r", closefd=False))


def _act_as_owner(home: str) -> None:
    from hermesd_tmp.settings.owner import become, owner_of

    if owner := owner_of(home):
        become(owner)


def _dispatch(args: Namespace) -> int:
    if args.command == "serve":
        return _serve(active_home(args.profile) if args.profile else configured_home(), args.clock)
    if args.command == "deliver":
        from hermesd_tmp.delivery import handoff

        handoff.serve()
        return 0
    home = active_home(args.profile)
    if args.command == "run":
        from hermesd_tmp.cli.run import run

        return run(home, args)
    if args.command in ("install", "uninstall", "doctor"):
        import hermesd_tmp.service.local  # noqa: F401 (the owner may be unable to read it)
        from hermesd_tmp.cli import doctor, findings, install

        _act_as_owner(home)
        work = {"install": install.install, "uninstall": install.uninstall, "doctor": doctor.examine}[args.command]
        return findings.present(work(home, args), args.json)
    with Client(home, in_process=args.command != "watch", timeout=PATIENCE, clock=args.clock) as client:
        if args.command == "watch":
            return _watch(client, args.json)
        result = _call(client, args)
    if args.json:
        output.print_json(result)
    elif args.command in ("resolve", "new"):
        output.print_path(result["path"])
    else:
        from hermesd_tmp.cli.render import RENDERERS

        print(RENDERERS[args.command](result), flush=True)
    output.warn(result.get("warnings", ()))
    return 1 if result.get("errors") else 0


def _call(client: Client, args: Namespace) -> Json:
    match args.command:
        case "resolve":
            return client.resolve()
        case "new":
            return client.session_open(args.name, pid=args.pid, ttl=args.ttl, need=args.need)
        case "release":
            return client.session_close(_path(client, args.path, is_name_ok=False), args.delete)
        case "status":
            return _status(client)
        case "ls":
            return client.list(args.sort, args.limit)
        case "explain":
            return client.explain(_path(client, args.path))
        case "history":
            return client.history(args.limit)
        case "pin":
            return client.pin(_path(client, args.path), args.ttl)
        case "unpin":
            return client.unpin(_path(client, args.path))
        case "resume":
            return client.resume(*args.pids)
        case "restore":
            return client.restore(_path(client, args.path))
    return _prune(client, args)


def _path(client: Client, text: str, is_name_ok: bool = True) -> str:
    """What a person typed: an entry's name (perhaps pasted with its escapes), or a path from here."""
    in_cache = os.path.join(cache := area_path(client.home), text)
    if text != unescape(text) and not (_is_listed(text) or _is_listed(in_cache)):
        text = unescape(text)
    if not text or text.startswith("/"):
        return text
    cwd = os.getcwd()
    is_here = _is_listed(text) and ("/" in text or f"{cwd}/".startswith(os.path.realpath(os.path.dirname(cache)) + "/"))
    if is_here or text.partition("/")[0] in (".", "..") or (not is_name_ok and _is_listed(text)):
        return os.path.join(cwd, text)
    return text if is_name_ok else in_cache


def _is_listed(path: str) -> bool:
    """Whether it exists, without touching it: it may be a mount that hangs."""
    directory, name = os.path.split(path.rstrip("/"))
    try:
        return name in (".", "..") or name in os.listdir(directory or ".")
    except OSError:
        return os.path.lexists(path)


def _status(client: Client) -> Json:
    """The method never waits for a scan. A person would rather wait a moment than read old figures."""
    result = client.status()
    measured_at, deadline = result["measured_at"], time.monotonic() + _FRESH_FIGURES
    while result["refreshing"] and result["measured_at"] == measured_at and time.monotonic() < deadline:
        time.sleep(0.02)
        result = client.status()
    return result


def _prune(client: Client, args: Namespace) -> Json:
    from hermesd_tmp.cli.render import progress_line

    def show(report: Json) -> None:
        print(f"\r{progress_line(report)}\x1b[K" if on_terminal else "", end="", file=sys.stderr, flush=True)

    on_terminal = sys.stderr.isatty()
    try:
        # Progress is asked for even when it is not shown: by it the daemon learns of a Ctrl-C, and stops.
        return client.prune(
            dry_run=args.dry_run,
            older_than=args.older_than,
            age_by=args.age_by,
            empty_trash=args.empty_trash,
            on_progress=show,
        )
    finally:
        if on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _watch(client: Client, as_json: bool) -> int:
    from hermesd_tmp.cli.render import event_line

    events = client.subscribe()
    if sys.stderr.isatty():
        print("Watching; Ctrl-C ends it.", file=sys.stderr)
    for event in events:
        if as_json:
            output.print_json(event)
        else:
            print(event_line(event), flush=True)
    return 0


def _serve(home: str, clock: Callable[[], float]) -> int:
    # The daemon opens no network socket, and asyncio can do without OpenSSL's 4 MB.
    sys.modules.setdefault("ssl", None)  # type: ignore[arg-type]
    from hermesd_tmp.daemon.main import serve

    _act_as_owner(home)
    serve(home, clock)
    return 0
