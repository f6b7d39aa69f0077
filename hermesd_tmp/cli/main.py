"""The entry point. Each command imports what it needs, and no more."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import time

from hermesd_tmp.cli import asking, output
from hermesd_tmp.cli.commands import PATIENCE, parse
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.settings.homes import active_home, configured_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable

    from hermesd_tmp.protocol import Json

_CHECK_PATIENCE = 6.0  # monitoring systems give a plugin ten seconds


def main(argv: list[str] | None = None, clock: Callable[[], float] = time.time) -> int:
    gc.set_threshold(20_000)  # a start and a sweep make many objects, and next to no cycles
    atexit.register(gc.freeze)  # so none need be searched at the exit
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
    def work() -> int:
        args = parse(argv)
        args.clock, wants_json[0] = clock, args.json
        if sys.platform != "linux":
            raise Error("unsupported", "the commands need Linux", "use hermesd_tmp.resolve_temp_dir() from Python")
        return _dispatch(args)

    wants_json = [False]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _as_a_check(work) if {"status", "--check"} <= set(argv) and "run" not in argv else work()
    except Error as error:
        return output.fail(error, wants_json[0])
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        raise
    except OSError as error:
        sys.stdout.flush()  # fails again if that was the cause
        return output.fail(Error("io_error", str(error), "check that path and its permissions"), wants_json[0])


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
        from hermesd_tmp.notify import handoff

        handoff.serve()
        return 0
    if args.command == "chat":
        from hermesd_tmp.cli.chat import answer

        print(answer(args.text, args.profile, lambda argv: _run(argv, args.clock)))
        return 0
    if args.command == "status" and (args.check or args.prometheus):
        return _monitor(args)
    home = active_home(args.profile)
    if args.command == "run":
        from hermesd_tmp.cli.run import run

        return run(home, args)
    if args.command == "resolve" and args.export:
        from hermesd_tmp.cli.export import export

        return export(home, args)
    if args.command == "mcp":
        from hermesd_tmp.cli.serve_mcp import serve_mcp

        return serve_mcp(home, args)
    if args.command in ("install", "uninstall", "doctor"):
        import hermesd_tmp.service.local  # noqa: F401 (the owner may be unable to read it)
        from hermesd_tmp.cli import doctor, findings, install

        _act_as_owner(home)
        work = {"install": install.install, "uninstall": install.uninstall, "doctor": doctor.examine}[args.command]
        return findings.present(work(home, args), args.json)
    if args.command == "config":
        from hermesd_tmp.cli.configure import configure

        _act_as_owner(home)
        return configure(home, args)
    if args.command == "du" and args.since is None:
        return asking.present(args, _du(home, args))
    if args.command == "watch":
        from hermesd_tmp.cli.watch import watch

        watch(home, args.json)
    with Client(home, timeout=PATIENCE, clock=args.clock) as client:
        try:
            return asking.ask(client, args)
        except Error as error:
            if error.name == "method_not_found":
                raise _older_daemon(error.name) from None
            raise


def _older_daemon(name: str) -> Error:
    return Error(name, "the daemon is of an older version", "run hermesd-tmp install")


def _du(home: str, args: Namespace) -> Json:
    from hermesd_tmp.cache.homes import Homes
    from hermesd_tmp.cache.runtime import Runtime
    from hermesd_tmp.usage.du import du

    return du(Homes(home, Runtime(args.clock)), args.path and os.path.abspath(os.path.expanduser(args.path)))


def _monitor(args: Namespace) -> int:
    from hermesd_tmp.cli import monitoring

    if args.json or (args.check and args.prometheus):
        raise Error("usage", "--check, --prometheus and --json exclude each other", "give one of them")
    with Client(active_home(args.profile), timeout=_CHECK_PATIENCE, clock=args.clock) as client:
        status = asking.status(client)
    if "config_error" not in status:
        raise _older_daemon("unsupported")
    code, text = monitoring.check(status) if args.check else (0, "\n".join(monitoring.prometheus(status)))
    print(text)
    return code


def _as_a_check(work: Callable[[], int]) -> int:
    """Whatever goes wrong, a monitoring system must not take it for a full disk."""
    from hermesd_tmp.cli.monitoring import UNKNOWN, line

    try:
        return work()
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code:
            return 0
        print(line(UNKNOWN, "bad usage" if isinstance(error, SystemExit) else str(error)))
        return UNKNOWN


def _serve(home: str, clock: Callable[[], float]) -> int:
    # The standard library can do without these, which the daemon never uses. OpenSSL alone takes 4 MB.
    for unused in ("ssl", "bz2", "lzma", "_uuid", "_pickle"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    from hermesd_tmp.daemon.main import serve

    _act_as_owner(home)
    serve(home, clock)
    return 0
