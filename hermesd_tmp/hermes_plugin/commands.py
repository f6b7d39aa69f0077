"""Reading a tool call: its program, and the paths that it may lead to. It is never run or rewritten."""

import contextlib
import glob
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping

from .programs import program_of, without_wrappers

_MOST_PATHS, _MOST_TEXT, _MOST_MATCHES = 200, 65536, 5
_PLAIN = ". : [ [[ cd chmod echo export false for ls mkdir mktemp printf pushd pwd rm set sleep source test touch true"
_KEYWORDS = ("{", "!", "if", "then", "else", "elif", "while", "until", "do")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-[^}]*)?\}|\$(\w+)")
_EXPORTED = re.compile(r"""(?m)^(?:declare -x|export) (\w+)="?([^"\n]*)""")
_ASSIGNED = re.compile(r"""(?<![\w-])(\w+)=["']?([^\s"';&|]+)""")
_WORDS = re.compile(r"""(?:\\ |[^\s"'`;:,=&|<>(){}\[\]\\])+""")
_QUOTED = re.compile(r""""([^"\n]*/[^"\n]*)"|'([^'\n]*/[^'\n]*)'""")
_CD = re.compile(r"""\b(?:cd|pushd) +["']?([^\s"';&|)]+)""")


def variables_of(snapshots: set[str], env: Mapping[str, str]) -> dict[str, str]:
    """Those that a command finds: what earlier ones have exported is in the shell's snapshot."""
    found = dict(env)
    for path in snapshots:
        with contextlib.suppress(OSError), open(path, errors="replace") as file:  # a command is replacing it
            found |= _EXPORTED.findall(file.read(1 << 20))
    return found


def program_in(command: str, cwd: str, variables: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The first that does more than prepare, and where it is. A word that is no program here may be a secret."""
    last: tuple[str | None, str | None] = None, None
    for words in _simple_commands(_expand(command[:_MOST_TEXT].partition("<<")[0], variables)):
        if not (words := list(without_wrappers([word for word in words if word not in _KEYWORDS]))):
            continue
        where = os.path.join(cwd, words[0]) if "/" in words[0] else shutil.which(words[0], path=variables.get("PATH"))
        if where and (program := program_of(words)):
            if program.split()[0] not in _PLAIN.split():
                return program, where
            last = program, where
    return last


def paths_in(args: object, cwd: str, variables: Mapping[str, str]) -> list[str]:
    """Any word may be a symlink, so the daemon is given them all: absolute ones first."""
    texts = []
    for text in _strings(args):
        assigned = dict(variables)
        for name, value in _ASSIGNED.findall(text := text[:_MOST_TEXT]):
            assigned[name] = _expand(value, assigned)
        texts.append(_expand(text, assigned))
    words = [word for text in texts for word in _words_of(text)]
    bases = [cwd, *(os.path.join(cwd, os.path.expanduser(each)) for text in texts for each in _CD.findall(text)[:3])]
    if any("TMPDIR" in text or "gettempdir" in text for text in texts):  # a script joins a name to it
        bases[1:1] = filter(None, [variables.get("TMPDIR")])
    words += [match for word in words[:_MOST_PATHS] if word[0] == "/" and "*" in word for match in _matches(word)]
    words.sort(key=lambda word: (not word.startswith(("/", "~")), "/" not in word))
    paths = dict.fromkeys(bases)
    for word in dict.fromkeys(words):
        if len(paths) >= _MOST_PATHS:
            break
        paths |= dict.fromkeys(
            os.path.join(base, os.path.expanduser(word) if word[:2] == "~/" else word) for base in bases[:4]
        )
    return [path for path in paths if path.startswith("/") and len(path) < 1024 and path.isprintable()]


def _matches(pattern: str) -> list[str]:
    """To look over many, as `du -s *` does, is not to use them."""
    found = [] if "/*" in pattern else list(itertools.islice(glob.iglob(pattern), _MOST_MATCHES + 1))
    return found if len(found) <= _MOST_MATCHES else []


def _words_of(text: str) -> Iterator[str]:
    if "\n" not in text and text.startswith(("/", "~/")):
        yield text
    yield from (double or single for double, single in _QUOTED.findall(text))
    for each in (text, text.replace('"/', "/")) if '"/' in text else (text,):  # "$TMPDIR"/name
        yield from (word.replace("\\ ", " ") for word in _WORDS.findall(each) if word[0] != "-")


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Only to paths: any other value could be a secret."""

    def value(match: re.Match[str]) -> str:
        known = variables.get(match[1] or match[2], "")
        return known if known.startswith("/") else match[0]

    return _VARIABLE.sub(value, text)


def _simple_commands(text: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(text.replace("\\\n", " ")[:4096], posix=True, punctuation_chars="();<>|&\n`")
    lexer.whitespace, lexer.whitespace_split = " \t\r", True
    words: list[str] = []
    with contextlib.suppress(ValueError):  # an open quote; the words before it stay
        words.extend(lexer)
    runs = itertools.groupby(words, lambda word: bool(word) and not word.strip("();|&\n`"))
    return (list(run) for is_operator, run in runs if not is_operator)


def _strings(value: object, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list) and depth < 4:
        for each in list(value.values() if isinstance(value, dict) else value)[:_MOST_PATHS]:
            yield from _strings(each, depth + 1)
