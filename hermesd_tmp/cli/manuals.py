"""The man page, the shell completions and the journal catalog, from the tables that the program runs on.

For a package: python -m hermesd_tmp.cli.manuals PREFIX
"""

import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermesd_tmp import __version__
from hermesd_tmp.cli.commands import COMMANDS, COMMON, EXAMPLES, NAMES_AMONG, PROGRAM, SHORT, SUMMARY, Command
from hermesd_tmp.events import LOGGED

Option = tuple[str, dict[str, Any]]
MAN_PAGE = f"share/man/man1/{PROGRAM}.1"


def options_of(command: Command) -> list[Option]:
    return [option for option in (*command.arguments, *COMMON) if option[0].startswith("--")]


def _with_values() -> list[str]:
    return sorted({flag for each in COMMANDS.values() for flag, option in options_of(each) if "metavar" in option})


def man_page() -> Iterator[str]:
    def roff(text: str) -> str:
        return text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")

    def arguments(listed: tuple[Option, ...]) -> Iterator[str]:
        for name, option in listed:
            flag = rf"\fB{roff(', '.join(filter(None, (SHORT.get(name), name))))}\fR " if name.startswith("--") else ""
            yield from (".TP", rf"{flag}\fI{roff(option.get('metavar', ''))}\fR", roff(option["help"]))

    yield f'.TH HERMESD-TMP 1 "" "{PROGRAM} {__version__}" "User Commands"'
    yield from (".SH NAME", rf"{PROGRAM} \- {roff(SUMMARY)}")
    yield from (".SH SYNOPSIS", rf"\fB{roff(PROGRAM)}\fR \fICOMMAND\fR ...")
    yield ".SH DESCRIPTION"
    yield "Hands out temp paths under ~/.hermes/cache/terminal, and removes what has been idle there for 72 hours."
    yield "What is in use stays, and a directory that you chose is never pruned."
    yield from (".SH OPTIONS", *arguments(COMMON), ".SH COMMANDS")
    for name, command in COMMANDS.items():
        yield from (f".SS {name}", roff(command.summary[0].upper() + command.summary[1:]) + ".")
        yield from (*arguments(command.arguments), ".PP", ".EX", roff(command.examples), ".EE")
    yield from (".SH ENVIRONMENT", ".TP", ".B HERMES_HOME", "The Hermes home, instead of ~/.hermes.")
    yield from (".TP", ".B HERMESD_TMP_SOCKET", "The one socket to listen on and connect to.")
    yield from (".TP", ".B TERMINAL_TEMP_DIR, TMPDIR, TMP, TEMP")
    yield "Where temp files go, unless terminal.temp_dir is set."
    yield from (".SH FILES", ".TP", ".I ~/.hermes/config.yaml", "terminal.temp_dir, and the section hermesd_tmp.")
    yield from (".TP", ".I /usr/share/doc/hermesd-tmp/", "The full manual.")
    yield from (".SH EXIT STATUS", "0 for success, 1 for a failure, 2 for bad usage or config.")
    yield from (".SH EXAMPLES", ".EX", roff(EXAMPLES), ".EE", ".SH SEE ALSO", "journalctl(1), systemctl(1)")


def bash() -> Iterator[str]:
    yield "_hermesd_tmp() {"
    yield '    local cur=${COMP_WORDS[COMP_CWORD]} prev=${COMP_WORDS[COMP_CWORD-1]} word words="" command=""'
    yield '    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do'
    yield f"        case $word in {'|'.join(COMMANDS)}) command=$word; break ;; esac"
    yield "    done"
    yield '    case "$command $prev" in'
    for name, command in COMMANDS.items():
        for flag, option in options_of(command):
            if "choices" in option:
                yield f'        "{name} {flag}") words="{" ".join(option["choices"])}" ;;'
        flags = " ".join(flag for flag, _ in options_of(command))
        yield f'        "{name} "*) [[ $cur = -* ]] && words="{flags} --help" ;;'
    yield f'        *) words="{" ".join(COMMANDS)} --help --version" ;;'
    yield "    esac"
    yield '    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$cur")'
    yield f"    [[ -z $words && $cur != [./~-]* && $prev != @({'|'.join(_with_values())}) ]] || return 0"
    yield f"    case $command in {'|'.join(NAMES_AMONG)})"
    yield "        while IFS= read -r word; do"  # never through compgen, which would expand a name like $(this)
    yield """            [[ $word = "$cur"* ]] && printf -v word %q "$word" && COMPREPLY+=("$word")"""
    yield f'        done < <({PROGRAM} complete "$command" 2>/dev/null)'
    yield "    esac"
    yield "}"
    yield f"complete -o default -F _hermesd_tmp {PROGRAM}"


def zsh() -> Iterator[str]:
    def plain(text: str) -> str:
        return text.replace("'", "'\\''").replace(":", r"\:")

    yield from (f"#compdef {PROGRAM}", "_hermesd_tmp_names() {")
    yield f'    local -a names=(${{(f)"$({PROGRAM} complete $words[1] 2>/dev/null)"}})'
    yield from ("    compadd -a names || _files", "}", "local -a verbs=(")
    yield from (f"    '{name}:{plain(command.summary)}'" for name, command in COMMANDS.items())
    yield from (")", "if (( CURRENT == 2 )); then _describe command verbs; return; fi")
    yield from ("shift words; (( CURRENT-- ))", "case $words[1] in")
    for name, command in COMMANDS.items():
        specs = []
        for flag, option in options_of(command):
            value = f":{option['metavar']}:({' '.join(option.get('choices', ()))})" if "metavar" in option else ""
            specs.append(f"'{flag}[{plain(option['help'])}]{value}'")
        rest = "'*:entry:_hermesd_tmp_names'" if name in NAMES_AMONG else "'*:file:_files'"
        yield f"    {name}) _arguments {' '.join(specs)} {rest} ;;"
    yield "esac"


def fish() -> Iterator[str]:
    for name, command in COMMANDS.items():
        yield f'complete -c {PROGRAM} -f -n __fish_use_subcommand -a {name} -d "{command.summary}"'
        if name in NAMES_AMONG:
            names = f"({PROGRAM} complete {name} 2>/dev/null)"
            yield f"complete -c {PROGRAM} -f -n '__fish_seen_subcommand_from {name}' -a '{names}'"
        for flag, option in options_of(command):
            value = f' -x -a "{" ".join(option.get("choices", ()))}"' if "metavar" in option else ""
            when = f"__fish_seen_subcommand_from {name}"
            yield f'complete -c {PROGRAM} -n "{when}" -l {flag[2:]}{value} -d "{option["help"]}"'


def catalog() -> Iterator[str]:
    for kind in LOGGED.values():
        if kind.advice:
            yield from (f"-- {kind.message_id}", f"Subject: {kind.subject}", f"Defined-By: {PROGRAM}")
            yield f"Documentation: man:{PROGRAM}(1)"
            yield from ("", textwrap.fill(kind.advice, 76, break_on_hyphens=False), "")


def files() -> dict[str, str]:
    """By their paths below a prefix."""
    found = {
        MAN_PAGE: man_page(),
        f"share/bash-completion/completions/{PROGRAM}": bash(),
        f"share/zsh/site-functions/_{PROGRAM}": zsh(),
        f"share/fish/vendor_completions.d/{PROGRAM}.fish": fish(),
        f"lib/systemd/catalog/{PROGRAM}.catalog": catalog(),
    }
    return {path: "\n".join(lines) + "\n" for path, lines in found.items()}


if __name__ == "__main__":
    for path, text in files().items():
        file = Path(sys.argv[1], path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
