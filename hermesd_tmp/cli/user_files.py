"""The command, its man page and its completions, in the user's own directories, for an installation without a package.

What was written is listed in one file. Nothing else is ever replaced or removed.
"""

import contextlib
import json
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from hermesd_tmp.cli import manuals, units
from hermesd_tmp.cli.commands import PROGRAM
from hermesd_tmp.cli.findings import Finding


def add() -> Iterator[Finding]:
    command = units.own_command()
    if command == [f"/usr/bin/{PROGRAM}"]:
        return  # a package has put them all in place
    ours, path = _written(), [Path(each) for each in os.get_exec_path() if each]
    files = {_shared(name): text for name, text in manuals.files().items() if name.startswith("share/")}
    bins = [Path.home() / ".local/bin", Path.home() / "bin"]
    program = next((each for each in bins if each in path), bins[0]) / PROGRAM
    if os.path.realpath(program) != os.path.realpath(command[0]) or program in ours:
        files[program] = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
    for file, text in files.items():
        try:
            if os.path.lexists(file) and file not in ours:
                raise FileExistsError(0, "it exists, and is not from this installation")
            file.parent.mkdir(parents=True, exist_ok=True)
            _note(ours := ours | {file})
            file.unlink(missing_ok=True)
            if file == program and len(command) == 1:
                file.symlink_to(command[0])
            else:
                file.write_text(text)
                file.chmod(0o755 if file == program else 0o644)
        except OSError as error:
            yield Finding(
                "warn", "command", f"{file} was not written: {error.strerror}", "remove it, and install again"
            )
    yield from _reachable(program, path)


def remove() -> Iterator[Finding]:
    if ours := _written():
        for file in (*ours, _list()):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it has other files
            _list().parent.rmdir()
        yield Finding("ok", "command", "removed what install had put on the PATH, the man page and the completions")


def _reachable(program: Path, path: list[Path]) -> Iterator[Finding]:
    shell = os.path.basename(os.environ.get("SHELL", ""))
    if program.parent in path:
        yield Finding("ok", "command", f"{shutil.which(PROGRAM) or program} is on your PATH, with its man page")
    else:
        line = f"fish_add_path {program.parent}" if shell == "fish" else f'export PATH="{program.parent}:$PATH"'
        message = f"it is in {program.parent}, which is not on this shell's PATH; many systems add it at the next login"
        yield Finding("note", "command", message, line)
    if shell == "zsh":
        line = f"fpath+=({_shared('share/zsh/site-functions')})"
        yield Finding("note", "command", "zsh finds the completions with this before compinit in ~/.zshrc", line)


def _shared(name: str) -> Path:
    """man looks beside each directory on the PATH. The shells follow XDG_DATA_HOME."""
    data = os.environ.get("XDG_DATA_HOME", "") if name != manuals.MAN_PAGE else ""
    return (Path(data) if data.startswith("/") else Path.home() / ".local/share") / name.removeprefix("share/")


def _list() -> Path:
    return Path.home() / ".local/share" / PROGRAM / "installed.json"


def _written() -> set[Path]:
    try:
        return {Path(each) for each in json.loads(_list().read_text())}
    except (OSError, ValueError, TypeError):
        return set()


def _note(files: set[Path]) -> None:
    _list().parent.mkdir(parents=True, exist_ok=True)
    _list().write_text(json.dumps(sorted(map(str, files))))
