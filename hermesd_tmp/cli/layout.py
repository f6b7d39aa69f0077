"""Text for a terminal: wrapped between words, and in colour. A pipe gets whole lines and no colour."""

import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import TextIO

from hermesd_tmp.text import printable

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "1;31", "32", "33", "36"
UNLIMITED = 1 << 30
_WIDEST_PROSE = 100
_NARROWEST_CELL = 14
_CUT = "Some cells are cut short or left out; a pipe or --json has them all."
_WORD = re.compile("(?:^|(?<= ))(?:hermesd-tmp )?[^ ]*")  # a command's name stays with the program's
_ESCAPE = re.compile("\x1b\\[[0-9;]*m")
fixed_width: int | None = None  # for a chat


def columns(stream: TextIO | None = None) -> int:
    if fixed_width:
        return fixed_width
    if not (stream := stream or sys.stdout).isatty():
        return UNLIMITED
    wanted = os.environ.get("COLUMNS", "")
    return max(int(wanted) if wanted.isdigit() else os.get_terminal_size(stream.fileno()).columns or 80, 40)


def paint(text: str, colour: str | None, stream: TextIO | None = None) -> str:
    is_wanted = (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and text and is_wanted else text


def width_of(text: str) -> int:
    text = _ESCAPE.sub("", text)
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def wrap(text: str, first: str = "", indent: int | None = None, stream: TextIO | None = None) -> str:
    """After the label `first`. A word too long for a line gets one of its own, from the left edge if need be."""
    if (most := columns(stream)) == UNLIMITED:
        return first + text
    margin, most = width_of(first) if indent is None else indent, min(most, _WIDEST_PROSE)
    is_command = text.startswith("run: ")  # it has to stay fit for pasting
    if is_command and fixed_width:
        return first + text
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|[^ ])+""", text) if is_command else _WORD.findall(text) or [""]
    lines, ending = [first + words[0]], " \\" if is_command else ""
    if first.strip() and width_of(lines[0]) > most:
        lines = [first.rstrip(), " " * min(margin, max(most - width_of(words[0]), 0)) + words[0]]
    for word in words[1:]:
        if width_of(f"{lines[-1]} {word}{ending}") <= most:
            lines[-1] += f" {word}"
        else:
            lines[-1] += ending
            lines.append(" " * min(margin, max(most - width_of(word), 0)) + word)
    return "\n".join(lines)


def prose(*sentences: str) -> str:
    return "\n".join(wrap(printable(sentence)) for sentence in sentences)


def table(
    rows: Sequence[Sequence[str]],
    right: Sequence[int] = (),
    head: Sequence[str] = (),
    optional: Sequence[int] = (),
    flexible: Sequence[int] = (),
    colours: dict[str, str] | None = None,
    margin: int = 0,
) -> list[str]:
    """The last column is a name. It is never cut, so that it can be pasted, but may move to a line of its own.

    To fit a terminal, the `optional` columns go, in that order, and the `flexible` ones are cut.
    """
    cells = [[printable(cell) for cell in row] for row in ([head, *rows] if head else rows)]
    if not cells:
        return []
    limit, count = columns() - margin, len(cells[0]) - 1
    widths = {column: max(width_of(row[column]) for row in cells) for column in range(count)}
    if fixed_width:  # a chat has no space for a column that says nothing
        widths = {column: width for column, width in widths.items() if any(row[column] != "-" for row in rows)}
    usual_name = min(sorted(width_of(row[-1]) for row in cells)[len(cells) * 3 // 4], limit // 3)
    is_cut = _fit(widths, limit - usual_name, optional, flexible)
    lines = []
    for number, row in enumerate(cells):
        line = ""
        for column, width in widths.items():
            cell = _cut(row[column], width)
            cell, padding = paint(cell, (colours or {}).get(cell)), " " * (width - width_of(cell))
            line += f"{padding}{cell}  " if column in right else f"{cell}{padding}  "
        fits = width_of(line + row[-1]) <= limit
        parts = [line + row[-1]] if fits else [line.rstrip(), " " * max(min(4, limit - width_of(row[-1])), 0) + row[-1]]
        lines += [paint(part.rstrip(), BOLD if head and not number else None) for part in parts]
    return [*lines, paint(_CUT, DIM)] if is_cut and not fixed_width else lines


def _fit(widths: dict[int, int], limit: int, optional: Sequence[int], flexible: Sequence[int]) -> bool:
    """True if anything had to give."""

    def excess() -> int:
        return sum(widths.values()) + 2 * len(widths) - limit

    def slack() -> dict[int, int]:
        return {
            column: widths[column] - _NARROWEST_CELL for column in flexible if widths.get(column, 0) > _NARROWEST_CELL
        }

    has_to = excess() > 0 and bool(optional or slack())
    for column in optional:
        if excess() > sum(slack().values()) // 2:
            widths.pop(column, None)  # a chat has already left out an empty one
    while excess() > 0 and (spare := slack()):
        widths[max(spare, key=spare.__getitem__)] -= 1
    return has_to


def _cut(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    while width_of(text) > width - 3:
        text = text[:-1]
    return f"{text}..."
