"""Ways to set or drop a key in YAML text, or an item of a list, that leave every other character alone.

These are proposals, best first. Anchors, block scalars and document markers can make any of them wrong, so the
caller parses each and takes the first that means what it should.
"""

import json
import re
from collections.abc import Iterator, Sequence

from hermesd_tmp.settings.document import Entry, Node

_BREAK = re.compile(r"\r\n?|\n")
_COLON = re.compile(r"[ \t]*:")
_DASH = re.compile(r"(?<=[\r\n])( *-)( *)")


def assignments(text: str, top: Node, path: Sequence[str], value: str) -> Iterator[str]:
    """Give the key at `path` a value that fits on one line. Comments within the old one stay, below it."""
    if len(trail := _trail(top, path)) < len(path):
        yield from additions(text, top, path, value, is_item=False)
    elif colon := _COLON.match(text, trail[-1].key.end):
        key, old, _ = trail[-1]
        comments = [" " * _column(text, key.start) + each for each in _comments(text, colon.end(), old)]
        changed = _splice(text, colon.end(), max(_end(text, old), colon.end()), f" {value}")
        yield _insert(changed, _next_line(changed, colon.end()), comments) if comments else changed


def deletions(text: str, top: Node, path: Sequence[str]) -> Iterator[str]:
    """Drop the key at `path`. Comments stay."""
    if len(trail := _trail(top, path)) == len(path):
        key, old, _ = trail[-1]
        end = max(_end(text, old), found.end() if (found := _COLON.match(text, key.end)) else key.end)
        comma = re.compile(r"\s*,[ \t]*").match(text, end)
        changed = _cut(text, key.start, comma.end() if comma else end)
        comments = [" " * _column(text, key.start) + each for each in _comments(text, key.end, old)]
        yield _insert(changed, _line_start(text, key.start), comments) if comments else changed


def flow(keys: Sequence[str], value: str, quote: str = "") -> str:
    for key in reversed(keys):
        value = f"{{{_key(key, quote)}: {value}}}"
    return value


def additions(text: str, top: Node, path: Sequence[str], item: str, is_item: bool = True) -> Iterator[str]:
    """Add `item` to the list at `path`, or else as its value, and the keys that are missing on the way."""

    def inline(quote: str) -> str:
        return flow(missing, f"[{quote}{item}{quote}]" if is_item else item, quote)

    def block(indent: int) -> list[str]:
        keys = [f"{_key(key)}:" for key in missing]
        lines = [*keys, f"- {item}"] if is_item else [*keys[:-1], f"{keys[-1]} {item}"]
        return [" " * (indent + depth * step) + line for depth, line in enumerate(lines)]

    trail = _trail(top, path)
    node, missing = trail[-1].value if trail else top, path[len(trail) :]
    step = next((step for _, value, _ in top.entries() if (step := _indent(text, value) - _indent(text, top)) > 0), 2)
    if node.style == "flow" and node.kind == ("mapping" if missing else "list"):
        quote = node.children[0].style if node.children and node.children[0].style in ("'", '"') else ""
        new = inline(quote)[1:-1]
        if node.children:
            yield _splice(text, node.children[-1].end, node.children[-1].end, f", {new}")
            yield _splice(text, node.children[0].start, node.children[0].start, f"{new}, ")
        else:
            yield _splice(text, node.end - 1, node.end - 1, new)
    elif node.kind == "null":
        lines = block(_column(text, trail[-1].key.start) + step if trail else 0)
        if not trail:
            yield _insert(text, len(text), lines)
            yield _insert(text, _line_start(text, node.start), lines)
        yield _insert(text, _next_line(text, node.end), lines)
        gap = " " if text.endswith(":", 0, node.start) else ""
        yield _splice(text, node.start, node.end, gap + inline(""))
    elif node.kind == "mapping" and missing and not node.style:
        lines = block(_indent(text, node))
        if not trail:
            yield _insert(text, len(text), lines)
        yield _insert(text, _next_line(text, node.end), lines)
        yield _insert(text, _line_start(text, node.children[0].start), lines)
    elif node.kind == "list" and not missing and (dash := _DASH.search(text, _line_start(text, node.start))):
        lines = [f"{dash[1]}{dash[2] or ' '}{item}"]
        yield _insert(text, _next_line(text, node.end), lines)
        yield _insert(text, dash.start(), lines)


def removals(text: str, top: Node, path: Sequence[str], item: str, with_keys: bool) -> Iterator[str]:
    """Take `item` out of the list at `path` once. `with_keys` also drops the bare keys that held only it."""
    trail = _trail(top, path)
    node = trail[-1].value if len(trail) == len(path) else Node("null", 0)
    index = next((index for index, child in enumerate(node.children) if child.text == item), None)
    if index is None:
        return
    found = node.children[index]
    if node.style == "flow":
        if index and re.fullmatch(r"\s*,\s*", text[node.children[index - 1].end : found.start]):
            yield _splice(text, node.children[index - 1].end, found.end, "")
        comma = re.compile(r"\s*,[ \t]*").match(text, found.end)
        yield _cut(text, found.start, comma.end() if comma else found.end)
        return
    dash = text.rfind("-", 0, found.start)
    if dash < 0 or "#" in text[_line_start(text, dash) : found.start]:
        return
    without = _cut(text, dash, found.end)
    if len(node.children) > 1:
        yield without
        return
    for depth in range(len(trail) if with_keys else 0):
        if re.fullmatch(r"""(?:["']?\w+["']?:\s+)+""", text[trail[depth].key.start : dash]):
            yield _cut(text, trail[depth].key.start, found.end)
    if colon := re.compile(r"[ \t]*:(?:[ \t]+[&!]\S*)*").match(without, trail[-1].key.end):
        yield _splice(without, colon.end(), colon.end(), " []")


def _trail(node: Node, path: Sequence[str]) -> list[Entry]:
    """The entries along a path, as far as they exist."""
    trail = []
    for name in path:
        entry = next((entry for entry in node.entries() if entry.key.text == name and not entry.hidden_by), None)
        if entry is None:
            break
        trail.append(entry)
        node = entry.value
    return trail


def _key(name: str, quote: str = "") -> str:
    return f"{quote}{name}{quote}" if re.fullmatch(r"[a-z_]+", name) else json.dumps(name, ensure_ascii=False)


def _end(text: str, node: Node) -> int:
    """A block scalar's own end lies after its line break."""
    return len(text[: node.end].rstrip())


def _comments(text: str, start: int, node: Node) -> list[str]:
    """Those from `start` to the end of the node."""
    scalars, pending = [], [node]
    while pending:
        each = pending.pop()
        scalars += [(each.start, each.end)] if each.kind == "text" and each.start >= start else []
        pending += each.children
    edges = [start, *(edge for span in sorted(scalars) for edge in span), node.end]
    between = "".join(text[begin:end] for begin, end in zip(edges[::2], edges[1::2], strict=True))
    return re.findall(r"#[^\r\n]*", between)


def _indent(text: str, node: Node) -> int:
    """The column of a block mapping's keys."""
    return _column(text, node.children[0].start) if node.kind == "mapping" and not node.style else 0


def _column(text: str, position: int) -> int:
    return position - _line_start(text, position)


def _line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def _next_line(text: str, position: int) -> int:
    """The first start of a line at or after `position`, or the end of the text."""
    if not _column(text, position):
        return position
    found = _BREAK.search(text, position)
    return found.end() if found else len(text)


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]


def _insert(text: str, position: int, lines: list[str]) -> str:
    """Whole lines, ended like the one above. A file without a final newline stays without."""
    ending = (_BREAK.findall(text, 0, position)[-1:] or _BREAK.findall(text) or ["\n"])[0]
    new = ending.join(lines)
    return _splice(text, position, position, ending + new if _column(text, position) else new + ending)


def _cut(text: str, start: int, end: int) -> str:
    """Remove a span, and its line too if nothing else is on it. A comment stays."""
    first, after = _line_start(text, start), _next_line(text, end)
    if text[first:start].strip():
        return _splice(text, start, end, "")
    if rest := text[end:after].lstrip():
        return _splice(text, start, after, rest)
    if _column(text, after):  # the last line had no newline, so the new last line has none
        return text[:first].removesuffix("\n").removesuffix("\r")
    return _splice(text, first, after, "")
