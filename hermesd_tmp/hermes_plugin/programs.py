"""What may be said of a command: its program, and a verb from a fixed list. Any other word could be a secret.

The daemon uses this too.
"""

import os
import re
from collections.abc import Sequence

_VERBS = """add apply archive build check checkout ci clone compile compose convert create deploy dev download exec
    export fetch generate get import init install pack package pull push run save serve start sync test train
    update upgrade venv wheel"""
_WRAPPERS = ("sudo", "env", "exec", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout", "command")
_MODULES = ("pip", "pytest", "venv", "build", "unittest")
_is_name = re.compile(r"\w[\w.+-]{0,31}", re.ASCII).fullmatch
_is_preamble = re.compile(r"(?s)\w+=.*|[0-9.]+[smhd]?").fullmatch


def without_wrappers(argv: Sequence[str]) -> Sequence[str]:
    """From the program on. A wrapper with options counts as the program, since an option's value may follow."""
    start = 0
    while start < len(argv) - 1 and not argv[start + 1].startswith("-") and argv[start] in _WRAPPERS:
        start += 1
    while start < len(argv) and _is_preamble(argv[start]):
        start += 1
    return without_wrappers(argv[start:]) if start else argv


def program_of(argv: Sequence[str]) -> str | None:
    """Like `npm install`."""
    words = list(without_wrappers(argv[:64])[:4])
    if words and not os.path.isabs(words[0]):
        words[:1] = words[0].split()  # a process may have given itself a title, all in one
    if not words or not _is_name(name := os.path.basename(words[0].partition(" -")[0])):
        return None
    if name.startswith("python") and words[1:2] == ["-m"] and "".join(words[2:3]) in _MODULES:
        return program_of(words[2:])
    return f"{name} {words[1]}" if words[1:] and words[1] in _VERBS.split() else name
