"""The commands and their options, as one table. The parser, the man page and the completions are made from it."""

from __future__ import annotations

import argparse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROGRAM = "hermesd-tmp"
PATIENCE = 20.0  # seconds for which a command waits on a daemon that shows no progress
SUMMARY = "keep Hermes Agent's temp files on real disk, and prune only what is dead"
EXAMPLES = """\
hermesd-tmp install --hermes     set up the daemon and the Hermes plugin
hermesd-tmp run --rm -- make     run a command in a temp directory of its own
hermesd-tmp status               see the disk, the cache and what fills it
hermesd-tmp prune --dry-run      see what would go"""


class Command:
    def __init__(self, summary: str, examples: str, *arguments: tuple[str, dict[str, Any]]) -> None:
        self.summary, self.examples, self.arguments = summary, examples, arguments


def _option(name: str, metavar: str, about: str, **more: Any) -> tuple[str, dict[str, Any]]:
    return name, {"metavar": metavar, "help": about, **more}


def _flag(name: str, about: str) -> tuple[str, dict[str, Any]]:
    return name, {"action": "store_true", "help": about}


_ENTRY = _option("path", "PATH", "a path in the cache, or an entry's name")
_NEED = _option("--need", "SIZE", "fail at once unless this much is free")
_LIMIT = _option("--limit", "N", "show at most this many", type=int)
COMMON = (
    _flag("--json", "print the result as JSON"),
    _option("--profile", "NAME", "use this Hermes profile instead of the active one"),
)

COMMANDS = {
    "serve": Command("run the daemon in the foreground", "HERMES_HOME=/var/tmp/demo hermesd-tmp serve"),
    "resolve": Command("print the temp directory", 'export TMPDIR="$(hermesd-tmp resolve)"'),
    "new": Command(
        "print a new session directory",
        "dir=$(hermesd-tmp new --pid $$)\nhermesd-tmp new --name build --ttl 7d --need 5G",
        _option("--name", "NAME", "the same name gives the same directory, and renews it"),
        _option("--pid", "PID", "keep it while this process lives", type=int),
        _option("--ttl", "TIME", "keep it for this long"),
        _NEED,
    ),
    "release": Command(
        "end a session's lease",
        'hermesd-tmp release "$dir" --delete',
        _option("path", "PATH", "what new printed"),
        _flag("--delete", "delete the directory now, for good"),
    ),
    "run": Command(
        "run a command with TMPDIR, TMP and TEMP in a session of its own",
        "hermesd-tmp run --rm -- make test\ntail -f $(hermesd-tmp run --detach -- npm run dev)",
        _flag("--rm", "delete the directory when the command ends"),
        _flag("--detach", "run it as a background job, and print the path of its log"),
        _NEED,
        _option("argv", "-- COMMAND", "the command and its arguments", nargs=argparse.REMAINDER),
    ),
    "status": Command("show the disk, the cache and the daemon", "hermesd-tmp status --json | jq .free_bytes"),
    "ls": Command(
        "list the entries, and why each is kept",
        "hermesd-tmp ls --sort age --limit 20",
        _option("--sort", "ORDER", "size (the default), age or name", choices=("size", "age", "name")),
        _LIMIT,
    ),
    "explain": Command("say why an entry stays, goes or went", "hermesd-tmp explain hermes_bg_proc_3f2a", _ENTRY),
    "history": Command("list what was removed, newest first", "hermesd-tmp history --limit 20", _LIMIT),
    "watch": Command("print events as they happen", """hermesd-tmp watch --json | jq 'select(.event=="job.exited")'"""),
    "prune": Command(
        "delete what has expired, now and for good",
        "hermesd-tmp prune --dry-run\nhermesd-tmp prune --older-than 12h --empty-trash",
        _flag("--dry-run", "only say what would go"),
        _option("--older-than", "TIME", "instead of max_age; what is in use or pinned still stays"),
        _option("--age-by", "CLOCK", "mtime: do not count when an entry arrived", choices=("auto", "mtime")),
        _flag("--empty-trash", "delete all of the trash too"),
    ),
    "pin": Command(
        "keep an entry, however idle",
        "hermesd-tmp pin ~/.hermes/cache/terminal/results --for 14d",
        _ENTRY,
        _option("--for", "TIME", "for this long, instead of until unpin", dest="ttl"),
    ),
    "unpin": Command("let an entry age again", "hermesd-tmp unpin results", _ENTRY),
    "restore": Command(
        "bring an entry back from the trash",
        "hermesd-tmp restore hermes_bg_proc_3f2a",
        _option("path", "NAME", "as history shows it, or the path that it had"),
    ),
    "resume": Command(
        "let jobs go on that were paused for filling a disk",
        "hermesd-tmp resume 8961",
        _option("pids", "PID", "as status shows it; by default all", nargs="*", type=int),
    ),
    "install": Command(
        "install, enable and start the systemd user units",
        "hermesd-tmp install --hermes",
        _flag("--hermes", "add and enable the Hermes plugin too"),
    ),
    "uninstall": Command("remove the units and the plugin, and leave the data", "hermesd-tmp uninstall"),
    "doctor": Command("check the set-up, and say how to fix it", "hermesd-tmp doctor"),
}


# For systemd and the completions, not for people.
HIDDEN = {"deliver": Command("deliver the daemon's notices", "systemctl --user start hermesd-tmp-notify.socket")}


def _formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.RawDescriptionHelpFormatter(prog, width=100)  # without a width, argparse imports shutil


def _parser(prog: str, summary: str, examples: str, *arguments: tuple[str, dict[str, Any]]) -> argparse.ArgumentParser:
    epilog = "examples:\n  " + examples.replace("\n", "\n  ")
    parser = argparse.ArgumentParser(prog, None, summary, epilog, formatter_class=_formatter, allow_abbrev=False)
    for name, options in (*COMMON, *arguments):
        parser.add_argument(name, **options)
    return parser


def command_parser(name: str) -> argparse.ArgumentParser:
    command = (COMMANDS | HIDDEN)[name]
    return _parser(f"{PROGRAM} {name}", command.summary, command.examples, *command.arguments)


def main_parser() -> argparse.ArgumentParser:
    from hermesd_tmp import __version__

    listing = "".join(f"\n  {name:11}{command.summary}" for name, command in COMMANDS.items())
    parser = _parser(PROGRAM, f"{SUMMARY}\n\ncommands:{listing}", EXAMPLES)
    parser.usage = f"{PROGRAM} [--json] [--profile NAME] COMMAND [--help] ..."
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Only the parser of the command in hand is built, which saves `new` a tenth of its time."""
    index = 0
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] == "--profile" else 1
    name = argv[index] if index < len(argv) else ""
    if name not in COMMANDS | HIDDEN or "--version" in argv[:index]:
        parser = main_parser()
        if not argv:
            parser.exit(2, parser.format_help())
        parser.parse_args(argv[: index + 1])
    arguments = command_parser(name).parse_args(argv[:index] + argv[index + 1 :])
    arguments.command = name
    return arguments
