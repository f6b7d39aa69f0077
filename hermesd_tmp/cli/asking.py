"""The commands that ask the daemon one thing, or one thing for each name, and print the answer."""

from __future__ import annotations

import os
import sys

from hermesd_tmp.cli import output
from hermesd_tmp.cli.commands import NAMES_AMONG
from hermesd_tmp.errors import Error
from hermesd_tmp.settings.homes import area_path
from hermesd_tmp.text import escape, printable, shown, unescape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable

    from hermesd_tmp.client import Client
    from hermesd_tmp.protocol import Json


def ask(client: Client, args: Namespace) -> int:
    for_each: dict[str, Callable[[str], Json]] = {
        "explain": client.explain,
        "pin": lambda name: client.pin(name, args.ttl),
        "unpin": client.unpin,
        "restore": client.restore,
    }
    if args.command in for_each:
        return _for_each(client, args, for_each[args.command])
    if args.command == "complete":
        place = NAMES_AMONG[args.topic]
        for among in (place, "sessions") if place == "cache" else (place,):
            print("".join(f"{printable(name)}\n" for name in client.match("*", among)["names"]), end="")
        return 0
    return present(args, _call(client, args))


def present(args: Namespace, result: Json) -> int:
    if args.json:
        output.print_json(result)
    elif args.command in ("resolve", "new"):
        output.print_path(result["path"])
    else:
        from hermesd_tmp.cli import layout
        from hermesd_tmp.cli.render import RENDERERS, without_arguments

        result = without_arguments(result) if layout.fixed_width else result
        is_filtered = args.command == "ls" and bool(args.names or args.owner)
        print(RENDERERS[args.command](result | {"is_filtered": is_filtered, "profile": args.profile}), flush=True)
    output.warn(result.get("warnings", ()))
    return 1 if result.get("errors") or result.get("held") else 0


def status(client: Client) -> Json:
    from hermesd_tmp.linux.waiting import once_measured

    return once_measured(client.status)


def _call(client: Client, args: Namespace) -> Json:
    match args.command:
        case "resolve":
            return client.resolve()
        case "new":
            return client.session_open(args.name, pid=args.pid, ttl=args.ttl, need=args.need)
        case "release":
            return client.session_close(_session(client, args.path), args.delete)
        case "status":
            return status(client)
        case "ls":
            return client.list(
                args.sort, args.limit, globs=[_path(client, each) for each in args.names], owner=args.owner
            )
        case "history":
            return client.history(args.limit)
        case "resume":
            return client.resume(*args.pids)
        case "stop":
            return client.stop(*args.pids)
        case "rm":
            names = [_path(client, each) for each in args.names]
            return client.remove(*names, owner=args.owner, dry_run=args.dry_run, after=args.after, before=args.before)
        case "clean":
            return client.clean(*args.ids, dry_run=args.dry_run)
        case "du":
            return client.du(args.path and os.path.expanduser(args.path), args.since)
        case "trend":
            return client.trend(args.days)
        case "adopt":
            return client.adopt(args.path, args.yes)
    return _prune(client, args)


def _for_each(client: Client, args: Namespace, call: Callable[[str], Json]) -> int:
    """One that fails does not stop the others. With several names or a glob, the JSON is a list under `results`."""
    results, code, seen = [], 0, set()
    for given in (_path(client, each) for each in args.names):
        names = [given]
        try:
            if any(sign in given for sign in "*?["):
                names = [unescape(name) for name in client.match(given, NAMES_AMONG[args.command])["names"]] or names
            if len(args.names) == 1 and names == [given]:
                return present(args, call(given))
        except Error as error:
            if len(args.names) == 1:
                raise _if_glob(error, given) from None
        for name in (name for name in names if name not in seen):
            seen.add(name)
            try:
                results.append(result := call(name))
                if args.json:
                    output.warn(result.get("warnings", ()))
                else:
                    present(args, result)
            except Error as error:
                if error.name in ("timeout", "disconnected", "invalid_params"):
                    raise
                results.append({"name": escape(name), **output.as_result(error := _if_glob(error, name))})
                code = max(code, output.fail(error))
    if args.json:
        output.print_json({"results": results})
    return code


def _if_glob(error: Error, name: str) -> Error:
    is_glob = error.name == "not_found" and any(sign in name for sign in "*?")
    return Error(error.name, f"{shown(name)} matches nothing", error.hint) if is_glob else error


def _session(client: Client, text: str) -> str:
    path = _path(client, text, is_name_ok=False)
    if text and not _is_listed(path) and not text.startswith("/"):
        return next((each for each in map(unescape, client.match(text, "sessions")["names"]) if each[0] == "/"), path)
    return path


def _path(client: Client, text: str, is_name_ok: bool = True) -> str:
    """What a person typed: an entry's name (perhaps pasted with its escapes), or a path from here."""
    text = os.path.expanduser(text) if text.startswith("~/") else text  # in quotes, or in a chat
    in_cache = os.path.join(cache := area_path(client.home), text)
    if text != unescape(text) and not (_is_listed(text) or _is_listed(in_cache)):
        text = unescape(text)
    if not text or text.startswith("/"):
        return text
    cwd = os.getcwd()
    is_here = _is_listed(text) and ("/" in text or _is_in_a_cache(cwd, cache))
    if is_here or text.partition("/")[0] in (".", "..") or (not is_name_ok and _is_listed(text)):
        return os.path.join(cwd, text)
    return text if is_name_ok else in_cache


def _is_in_a_cache(directory: str, default: str) -> bool:
    from hermesd_tmp.names import PRIVATE

    above = (directory.rsplit("/", up)[0] for up in range(directory.count("/")))
    is_in_home = f"{directory}/".startswith(os.path.realpath(os.path.dirname(default)) + "/")
    return is_in_home or any(os.path.lexists(f"{each}/{PRIVATE}") for each in above)


def _is_listed(path: str) -> bool:
    """Whether it exists, without touching it: it may be a mount that hangs."""
    directory, name = os.path.split(path.rstrip("/"))
    try:
        return name in (".", "..") or name in os.listdir(directory or ".")
    except OSError:
        return os.path.lexists(path)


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
            before=args.before,
            age_by=args.age_by,
            empty_trash=args.empty_trash,
            on_progress=show,
        )
    finally:
        if on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
