"""What `/tempfiles` runs: commands of the command line, with their output made fit for a phone."""

import contextlib
import io
import os
import shlex
from collections.abc import Callable

from hermesd_tmp.cli import layout
from hermesd_tmp.cli.commands import ALIASES, COMMANDS
from hermesd_tmp.text import CHAT_COMMANDS, for_a_chat, inert, printable, quoted

_WIDTH, _LONGEST = 40, 1800  # characters; Discord takes 2,000 in a message
_ROWS = ("--limit", "10")
_AS_TYPED = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2014": "--", "\u2013": "--"})


def answer(text: str, profile: str | None, run: Callable[[list[str]], int]) -> str:
    """Commands may follow each other, with `;` between them, as in the advice of a notice."""
    said, layout.fixed_width = io.StringIO(), _WIDTH
    try:
        lines = _split(text.translate(_AS_TYPED))
    except ValueError:
        return "A quote is not closed. A name with a space or an apostrophe goes in double quotes."
    if unknown := next((name for name, *_ in lines if name not in CHAT_COMMANDS), None):
        return f"There is no command {inert(quoted(unknown))} in a chat. /tempfiles help lists them."
    if any(name == "config" and "notify_command" in " ".join(words) for name, *words in lines):
        return "notify_command names a program to run, so it can only be read or set in a shell."
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        for name, *arguments in lines:
            if name == "help" and not arguments:
                print(_help())
                continue
            defaults = [*(("--profile", profile) if profile else ()), *(_ROWS if name in ("ls", "history") else ())]
            try:
                code = run([name, *defaults, *(each for each in arguments if each != "--json")])
            except SystemExit:  # argparse has said why
                code = 2
            if code and name != "stop":  # the job may have ended by now, and its files still have to go
                break
    text = for_a_chat(said.getvalue(), os.path.expanduser("~"))
    return f"```\n{_shortened([inert(printable(line)) for line in text.splitlines()])}\n```"


def _split(text: str) -> list[list[str]]:
    words = shlex.shlex(text, posix=True, punctuation_chars=";")
    words.whitespace_split, words.commenters, words.escape = True, "", ""  # \xNN stands for a byte of a name
    lines: list[list[str]] = [[]]
    for word in words:
        if word == ";":
            lines.append([])
        elif lines[-1]:
            lines[-1].append(word)
        elif word.lower() not in ("/tempfiles", "hermesd-tmp"):
            lines[-1].append(ALIASES.get(word.lower(), word.lower()))
    return [line for line in lines if line] or [["status"]]


def _help() -> str:
    rows = [layout.wrap(COMMANDS[name].summary, f"{name:8} ") for name in CHAT_COMMANDS]
    return "\n".join(["/tempfiles COMMAND", *rows])


def _shortened(lines: list[str]) -> str:
    """From the middle, since the last lines say what to do."""
    lines, dropped = [line[: _LONGEST // 4] for line in lines], 0
    while sum(len(line) + 1 for line in lines) > _LONGEST:
        count = max(len(lines) // 20, 1)
        del lines[-count - 3 : -3]
        dropped += count
    return "\n".join([*lines[:-3], f"({dropped:,} lines left out)", *lines[-3:]] if dropped else lines)
