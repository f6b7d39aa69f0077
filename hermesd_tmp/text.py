r"""File names as text.

A name is bytes, and JSON, terminals and the journal want text. There is one escape: `\xNN` is the byte NN.
It is used for bytes that are not UTF-8, and for a backslash that would otherwise read as such an escape.
Text for people uses it for unprintable characters too, so a name can be pasted back into a command.
"""

import os
import re
from collections.abc import Sequence

NAMED = 3  # of a list, in a notice
CHAT_COMMANDS = (
    *("status", "du", "trend", "history", "ls", "explain", "clean", "rm", "prune"),
    *("restore", "pin", "unpin", "resume", "stop", "config", "doctor", "help"),
)


def escape(name: str) -> str:
    """Turn a file name into valid Unicode that `unescape` turns back."""
    if name.isascii() and "\\x" not in name:
        return name
    return re.sub(rb"\\(?=x[0-9a-f]{2})", rb"\\x5c", os.fsencode(name)).decode("utf-8", "backslashreplace")


def unescape(text: str) -> str:
    """Turn a name or path from a result into the one that the file system knows."""
    if text.isascii() and "\\x" not in text:
        return text
    raw = text.encode("utf-8", "surrogateescape")
    return os.fsdecode(re.sub(rb"\\x([0-9a-f]{2})", lambda match: bytes([int(match[1], 16)]), raw))


def printable(text: str) -> str:
    """Make text safe for one line of a terminal or a log."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _as_bytes(char) for char in text)


def shown(name: str) -> str:
    """A file name, as it stands in a message."""
    return printable(escape(name))


def quoted(value: object) -> str:
    """A rejected value, short enough for a message."""
    text = str(value)
    return f'"{printable(text if len(text) <= 80 else text[:77] + "...")}"'


def cut(text: str, most: int = 60) -> str:
    """Both ends of a name say most about it."""
    return text if len(text) <= most else f"{text[: most // 2 - 3]}...{text[-(most // 2) :]}"


def as_data(escaped: str, most: int = 60) -> str:
    """A name among sentences for a model, which must not take it for one of them."""
    return '"' + inert(cut(printable(escaped), most)).replace('"', r"\x22") + '"'


def named(escaped: str) -> str:
    """A name among sentences for a person. It has quotes only if it needs them."""
    text = cut(printable(escaped), 100)
    return text if re.fullmatch(r"[\w./*?@+:=%~-]+", text) else '"' + text.replace('"', r"\x22") + '"'


def some_of(escaped: Sequence[str], count: int) -> str:
    """The first few of so many names."""
    first = [named(name) for name in escaped[:NAMED]]
    return ", ".join(first) + (f" and {count - len(first):,} more" if count > len(first) else "")


def inert(text: str) -> str:
    """Without what a chat or Hermes would act on even in a code block: fences, tags, mentions and attachments."""
    active = r"(?i)[`<]|@(?=everyone|here|channel|room|all\b)|(?<=media):|(?<=\[)\["
    return re.sub(active, lambda match: _as_bytes(match[0]), text)


def for_a_chat(text: str, user: str) -> str:
    """With our commands as they are typed there, and with `~` for the user's home."""
    text = re.sub(rf"(?<![^\s'\"(]){re.escape(user)}/", "~/", text) if user else text
    return re.sub(rf"(?<![\w/'\"-])hermesd-tmp(?= (?:{'|'.join(CHAT_COMMANDS)})\b)", "/tempfiles", text)


def is_plain(escaped: str) -> bool:
    """Whether it reaches a person unchanged through every channel."""
    return "\\" not in escaped and inert(printable(escaped)) == escaped


def shell_word(escaped: str) -> str:
    """A name as an argument for one of our commands, in any shell and through any chat."""
    word = re.sub(r"[][*?]", r"[\g<0>]", escaped).replace("[]]", "]")  # or it would be a glob
    word = re.sub(r"'|^-|\\(?!x[0-9a-f]{2})", lambda match: _as_bytes(match[0]), inert(printable(word)))
    return word if re.fullmatch(r"[\w./@+:=%-]+", word) else f"'{word}'"


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("ry") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def _as_bytes(char: str) -> str:
    errors = "surrogateescape" if "\udc80" <= char <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in char.encode("utf-8", errors))
