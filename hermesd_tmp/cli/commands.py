"""The commands and their options, as one table. The parser, the man page and the completions are made from it."""

from __future__ import annotations

import argparse

from hermesd_tmp.errors import Error
from hermesd_tmp.text import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROGRAM = "hermesd-tmp"
PATIENCE = 20.0  # seconds for which a command waits on a daemon that shows no progress
SUMMARY = "keep Hermes Agent's temp files on real disk, and prune only what is dead"
EXAMPLES = """\
hermesd-tmp install --hermes     set up the daemon and the Hermes plugin
hermesd-tmp run --rm -- make     run a command in its own temp directory
hermesd-tmp status               see the disk, the cache and what fills it
hermesd-tmp clean                see what could go"""


class Command:
    def __init__(self, summary: str, examples: str, *arguments: tuple[str, dict[str, Any]]) -> None:
        self.summary, self.examples, self.arguments = summary, examples, arguments


def _option(name: str, metavar: str, about: str, **more: Any) -> tuple[str, dict[str, Any]]:
    return name, {"metavar": metavar, "help": about, **more}


def _flag(name: str, about: str) -> tuple[str, dict[str, Any]]:
    return name, {"action": "store_true", "help": about}


_ENTRIES = _option("names", "ENTRY", "its name, a path in it, a session's name, or a glob", nargs="+")
_OWNER = _option("--owner", "OWNER", "only those of this conversation, by title or id, or of this session")
_DRY_RUN = _flag("--dry-run", "only say what would go")
_NAME = _option("--name", "NAME", "the same name gives the same directory, and renews it")
_NEED = _option("--need", "SIZE", "fail at once unless this much is free")
_BEFORE = _option("--before", "SECONDS", "only what was last active before this Unix time", type=int)
_LIMIT = _option("--limit", "N", "show at most this many", type=int)
COMMON = (
    _flag("--json", "print the result as JSON"),
    _option("--profile", "NAME", "use this Hermes profile instead of the active one"),
)

COMMANDS = {
    "serve": Command("run the daemon in the foreground", "HERMES_HOME=/var/tmp/demo hermesd-tmp serve"),
    "resolve": Command(
        "print the temp directory",
        'cd "$(hermesd-tmp resolve)"\neval "$(hermesd-tmp resolve --export)"\nhermesd-tmp resolve --export | source',
        _option(
            "--export",
            "SHELL",
            "print lines that set TMPDIR and other agents' variables, for sh or fish; auto goes by the shell that asks",
            nargs="?",
            const="auto",
            choices=("auto", "sh", "fish"),
        ),
    ),
    "mcp": Command("serve MCP on standard input and output, for any agent", "claude mcp add tmp -- hermesd-tmp mcp"),
    "new": Command(
        "print a new session directory",
        "dir=$(hermesd-tmp new --pid $$)\nhermesd-tmp new --name build --ttl 7d --need 5G",
        _NAME,
        _option("--pid", "PID", "keep it while this process lives", type=int),
        _option("--ttl", "TIME", "keep it for this long"),
        _NEED,
    ),
    "release": Command(
        "end a session's lease",
        'hermesd-tmp release "$dir" --delete',
        _option("path", "PATH", "what new printed, or the session's name"),
        _flag("--delete", "delete the directory now, for good"),
    ),
    "run": Command(
        "run a command with TMPDIR, TMP and TEMP in a session of its own",
        "hermesd-tmp run --rm -- make test\ntail -f $(hermesd-tmp run --detach -- npm run dev)",
        _flag("--rm", "delete the directory when the command ends"),
        _flag("--detach", "run it as a background job, and print the path of its log"),
        _NAME,
        _NEED,
        _option("argv", "-- COMMAND", "the command and its arguments", nargs=argparse.REMAINDER),
    ),
    "status": Command(
        "show the disk, the cache and the daemon",
        "hermesd-tmp status --json | jq .free_bytes\nhermesd-tmp status --check",
        _flag("--check", "one line, and exit 0 (ok), 1 (warning), 2 (critical) or 3 (unknown)"),
        _flag("--prometheus", "metrics in Prometheus's text format"),
    ),
    "ls": Command(
        "list the entries, who made each, and why it is kept",
        "hermesd-tmp ls --sort age --limit 20\nhermesd-tmp ls 'tmp.*' --owner 'Fix the build'",
        _option("names", "GLOB", "only the entries that match", nargs="*"),
        _option("--sort", "ORDER", "size (the default), age or name", choices=("size", "age", "name")),
        _LIMIT,
        _OWNER,
    ),
    "du": Command(
        "show what takes the room where agents write, or what grew",
        "hermesd-tmp du\nhermesd-tmp du /tmp\nhermesd-tmp du --since 2d",
        _option("path", "PATH", "look inside this directory instead", nargs="?"),
        _option("--since", "TIME", "show what grew and shrank in this time, such as 2d"),
    ),
    "trend": Command(
        "chart free space, and say when the disk will be full",
        "hermesd-tmp trend --days 30",
        _option("--days", "N", "how far back; by default 14", type=int),
    ),
    "clean": Command(
        "list what could go, in the cache and beyond, or take some of it",
        "hermesd-tmp clean\nhermesd-tmp clean pile-k3j2abx --dry-run",
        _option("ids", "ID", "of an offer that is to go for good", nargs="*"),
        _DRY_RUN,
    ),
    "explain": Command("say why an entry stays, goes or went", "hermesd-tmp explain hermes_bg_proc_3f2a", _ENTRIES),
    "history": Command("list removals, pauses, trims and low spells", "hermesd-tmp history --limit 20", _LIMIT),
    "watch": Command("print events as they happen", """hermesd-tmp watch --json | jq 'select(.event=="job.exited")'"""),
    "prune": Command(
        "delete what has expired, for good but for unsaved work",
        "hermesd-tmp prune --dry-run\nhermesd-tmp prune --older-than 12h --empty-trash",
        _DRY_RUN,
        _option("--older-than", "TIME", "instead of max_age; what is in use or pinned still stays"),
        _BEFORE,
        _option("--age-by", "CLOCK", "mtime: do not count when an entry arrived", choices=("auto", "mtime")),
        _flag("--empty-trash", "delete all of the trash too"),
    ),
    "rm": Command(
        "delete entries, for good but for unsaved work; what is held stays",
        "hermesd-tmp rm tmp.1zRBOY31Bl 'pip-*'\nhermesd-tmp rm --owner 'Fix the build' --dry-run",
        (_ENTRIES[0], _ENTRIES[1] | {"nargs": "*", "help": "its name or path, a session's name, or a glob"}),
        _OWNER,
        _option("--after", "SECONDS", "only what was last active after this Unix time", type=int),
        _BEFORE,
        _DRY_RUN,
    ),
    "adopt": Command(
        "list what Hermes has left in /tmp, or move it to the trash",
        "hermesd-tmp adopt\nhermesd-tmp adopt --yes",
        _option("path", "DIR", "look there instead of in /tmp", nargs="?"),
        _flag("--yes", "move the expired ones to the trash"),
    ),
    "pin": Command(
        "keep an entry, however idle",
        "hermesd-tmp pin ~/.hermes/cache/terminal/results --for 14d",
        _ENTRIES,
        _option("--for", "TIME", "for this long, instead of until unpin", dest="ttl"),
    ),
    "unpin": Command("let an entry age again", "hermesd-tmp unpin results", _ENTRIES),
    "restore": Command(
        "bring an entry back from the trash",
        "hermesd-tmp restore hermes_bg_proc_3f2a",
        _option("names", "ENTRY", "as history shows it, the path that it had, or a glob", nargs="+"),
    ),
    "resume": Command(
        "let jobs go on that were paused for filling a disk",
        "hermesd-tmp resume 8961",
        _option("pids", "PID", "as status shows it; by default all", nargs="*", type=int),
    ),
    "stop": Command(
        "end a paused job, with all its processes",
        "hermesd-tmp stop 8961",
        _option("pids", "PID", "as status shows it; by default all", nargs="*", type=int),
    ),
    "install": Command(
        "set the daemon up, under systemd or else through the plugin",
        "hermesd-tmp install --hermes\nhermesd-tmp install --hermes --watch",
        _flag("--hermes", "add and enable the Hermes plugin too"),
        _flag("--watch", "set mode: watch, in which it only records what it would do"),
    ),
    "uninstall": Command(
        "remove the units and the plugin, and leave the data",
        "hermesd-tmp uninstall --purge",
        _flag("--purge", "remove the history, the pins, the trash and the links too; temp files and unsaved work stay"),
    ),
    "config": Command(
        "show or change a setting, keeping the comments in config.yaml",
        "hermesd-tmp config set max_age 48h\nhermesd-tmp config set 'retain.~/.hermes/cron/output/*/*' 14d\n"
        "hermesd-tmp config get\nhermesd-tmp config unset max_age",
        _option("action", "ACTION", "get, set or unset", choices=("get", "set", "unset")),
        _option("key", "KEY", "under hermesd_tmp; retain.GLOB is one rule", nargs="?"),
        _option("value", "VALUE", "for set", nargs="*"),
    ),
    "doctor": Command(
        "check the set-up, and say how to fix it",
        "hermesd-tmp doctor",
        _flag("--notify", "send a test notice through each channel"),
    ),
    "help": Command(
        "show this, or a command's options",
        "hermesd-tmp help prune",
        _option("topic", "COMMAND", "the one to explain", nargs="?"),
    ),
}
GROUPS = {
    "look": ("status", "ls", "du", "trend", "explain", "history", "watch"),
    "free space": ("rm", "clean", "prune", "adopt", "resume", "stop"),
    "keep": ("pin", "unpin", "restore"),
    "get a temp directory": ("run", "new", "release", "resolve", "mcp"),
    "set up": ("install", "uninstall", "config", "doctor", "serve", "help"),
}
ALIASES = {"list": "ls", "remove": "rm", "delete": "rm"}
SHORT = {"--dry-run": "-n", "--yes": "-y"}
# Where the names for each command's arguments come from.
NAMES_AMONG = dict.fromkeys(("ls", "explain", "rm", "pin"), "cache") | {
    "unpin": "pins",
    "restore": "trash",
    "release": "sessions",
}


# For systemd, the plugin and the completions, not for people.
HIDDEN = {
    "chat": Command("answer /tempfiles", "hermesd-tmp chat -- 'du --since 2d'", _option("text", "TEXT", "as typed")),
    "deliver": Command("deliver the daemon's notices", "systemctl --user start hermesd-tmp-notify.socket"),
    "complete": Command(
        "print the names that a command takes",
        "hermesd-tmp complete pin",
        _option("topic", "COMMAND", "such as pin", choices=NAMES_AMONG),
    ),
}


def _formatter(prog: str) -> argparse.HelpFormatter:
    return argparse.RawDescriptionHelpFormatter(prog, width=78)  # without a width, argparse imports shutil


def _parser(prog: str, summary: str, examples: str, *arguments: tuple[str, dict[str, Any]]) -> argparse.ArgumentParser:
    epilog = "examples:\n  " + examples.replace("\n", "\n  ")
    parser = argparse.ArgumentParser(prog, None, summary, epilog, formatter_class=_formatter, allow_abbrev=False)
    for name, options in (*COMMON, *arguments):
        parser.add_argument(*filter(None, [SHORT.get(name)]), name, **options)
    return parser


def command_parser(name: str) -> argparse.ArgumentParser:
    command = (COMMANDS | HIDDEN)[name]
    return _parser(f"{PROGRAM} {name}", command.summary, command.examples, *command.arguments)


def main_parser() -> argparse.ArgumentParser:
    from hermesd_tmp import __version__

    listing = "".join(
        f"\n\n{title}:" + "".join(f"\n  {name:11}{COMMANDS[name].summary}" for name in names)
        for title, names in GROUPS.items()
    )
    parser = _parser(PROGRAM, SUMMARY + listing, EXAMPLES)
    parser.usage = f"{PROGRAM} [--json] [--profile NAME] COMMAND [--help] ..."
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    parser.add_argument("command", metavar="COMMAND", help=argparse.SUPPRESS)
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    """Only the parser of the command in hand is built, which saves `new` a tenth of its time."""
    index = 0
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] == "--profile" else 1
    name = argv[index] if index < len(argv) else ""
    name = ALIASES.get(name, name)
    if name not in COMMANDS | HIDDEN or {"--version", "--help", "-h"}.intersection(argv[:index]):
        parser = main_parser()
        if not argv:
            parser.exit(2, parser.format_help())
        parser.parse_args(argv[: index + 1])
        _refuse(name)
    parser, rest = command_parser(name), argv[:index] + argv[index + 1 :]
    is_mixed = name in (*NAMES_AMONG, "clean", "config") and "--" not in rest  # options may stand between the names
    arguments = parser.parse_intermixed_args(rest) if is_mixed else parser.parse_args(rest)
    if name == "help":
        if (topic := ALIASES.get(arguments.topic, arguments.topic)) and topic not in COMMANDS:
            _refuse(topic)
        (command_parser(topic) if topic else main_parser()).parse_args(["--help"])
    arguments.command = name
    return arguments


def _refuse(name: str) -> None:
    import difflib

    near = [ALIASES.get(each, each) for each in difflib.get_close_matches(name[:40], [*COMMANDS, *ALIASES], 1)]
    hint = f"did you mean {near[0]}?" if near else f"{PROGRAM} help lists them"
    raise Error("usage", f"there is no command {quoted(name)}", hint)
