"""YAML as a tree of text with line numbers.

The file is Hermes's, so most of it is none of our business: tags are not interpreted, aliases are not expanded,
and scalars stay text. The tree is built from the parser's events, because PyYAML's composer recurses.
"""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import yaml

from hermesd_tmp.errors import Error
from hermesd_tmp.text import quoted, shown

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # as Hermes chooses
MAX_DEPTH = 100
MAX_NODES = 1_000_000  # with aliases expanded; more than a 1 MiB file holds without them
_NULLS = ("", "~", "null", "Null", "NULL")


class Flaw(Exception):
    def __init__(self, line: int, cause: str, hint: str, is_managed: bool = False) -> None:
        super().__init__(cause)
        self.line, self.cause, self.hint = line, cause, hint
        self.is_managed = is_managed  # whether it is in the managed scope's file

    def placed(self, is_managed: bool) -> "Flaw":
        return Flaw(self.line, self.cause, self.hint, is_managed)

    def adding(self, consequence: str) -> "Flaw":
        return Flaw(self.line, f"{self.cause}: {consequence}", self.hint, self.is_managed)

    def as_error(self, path: str) -> Error:
        return Error("bad_config", f"{shown(path)} line {self.line}: {self.cause}", self.hint)


class Entry(NamedTuple):
    key: "Node"
    value: "Node"
    hidden_by: int  # the line of the equal key that counts instead, or 0


@dataclass(slots=True)
class Node:
    kind: str  # null, text, list or mapping
    line: int
    text: str = ""
    children: list["Node"] = field(default_factory=list)  # of a mapping: key, value, key, value
    weight: int = 1
    start: int = 0  # where it stands in the decoded text
    end: int = 0
    style: str = ""  # a scalar's quote or indicator, "flow" for brackets, or "alias"

    def entries(self) -> list[Entry]:
        """A mapping's keys as PyYAML reads them: `<<` is merged in, and of two equal keys the last counts.

        A duplicate is listed as hidden. A merged key that is overridden is left out: that is what merging is for.
        """
        best_first: list[tuple[Node, Node, Node]] = []
        pending = [self] if self.kind == "mapping" else []
        while pending:
            owner = pending.pop()
            if owner.kind != "mapping":
                raise Flaw(owner.line, "<< is given something other than keys", "give it the alias of a mapping")
            own = []
            for key, value in zip(owner.children[::2], owner.children[1::2], strict=True):
                if key.text == "<<" and not key.style:
                    pending += reversed(value.children) if value.kind == "list" else [value]
                else:
                    own.append((owner, key, value))
            best_first += reversed(own)
        winners: dict[str, tuple[Node, Node]] = {}
        found = []
        for owner, key, value in best_first:
            winning_owner, winner = winners.setdefault(key.text, (owner, key))
            if winning_owner is owner:
                found.append(Entry(key, value, 0 if winner is key else winner.line))
        return found[::-1]

    def texts(self) -> list[str]:
        """Every scalar in or below this node."""
        found, pending = [], [self]
        while pending:
            node = pending.pop()
            if node.kind == "text":
                found.append(node.text)
            pending += reversed(node.children)
        return found


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The byte order mark, if there is one, and the codec for what follows it."""
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8"):
        if data.startswith(mark := "\ufeff".encode(codec)):
            return mark, codec
    return b"", "utf-8"


def decode(data: bytes) -> str:
    """Text as editors save it: UTF-8, or what a byte order mark says. Raises UnicodeDecodeError."""
    mark, codec = encoding_of(data)
    return data[len(mark) :].decode(codec)


def parse(data: bytes) -> Node:
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Flaw(line, "this is not UTF-8", "save the file as UTF-8") from None
    try:
        return _build(text)
    except yaml.MarkedYAMLError as error:
        raise flaw_from(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise Flaw(line, "a control character is not allowed", "remove it, and save the file as UTF-8") from None


def flaw_from(error: yaml.MarkedYAMLError, text: str) -> Flaw:
    lines = re.split(r"\r\n?|\n", text)
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if "\t" in lines[index][: len(lines[index]) - len(lines[index].lstrip())]:
        return Flaw(index + 1, "a tab is used to indent", "indent with spaces")
    begun = error.context_mark
    context = f" ({error.context} from line {begun.line + 1})" if begun and begun.line != index else ""
    return Flaw(index + 1, f"{error.problem}{context}", "correct the YAML")


def require_keys(node: Node, name: str) -> None:
    if node.kind not in ("null", "mapping"):
        cause = f"{name} holds {quoted(node.text) if node.kind == 'text' else 'a list'} instead of keys"
        raise Flaw(node.line, cause, 'write "key: value" lines, with a space after the colon')


def _build(text: str) -> Node:
    top = Node("list", 1)
    stack: list[tuple[Node, str | None]] = [(top, None)]
    anchors: dict[str | None, Node] = {}
    for event in yaml.parse(text, Loader=LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 0
        start, end = (mark.index if mark else 0 for mark in (event.start_mark, event.end_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_DEPTH:
                raise Flaw(line, f"this nests deeper than {MAX_DEPTH} levels", "flatten it")
            kind = "mapping" if isinstance(event, yaml.MappingStartEvent) else "list"
            stack.append((Node(kind, line, start=start, style="flow" if event.flow_style else ""), event.anchor))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node, anchor = stack.pop()
            node.end = end if node.style or not node.children else node.children[-1].end  # not the comments after it
            anchors[anchor] = node
        elif isinstance(event, yaml.ScalarEvent):
            null = (not event.style and event.value in _NULLS) or event.tag == "tag:yaml.org,2002:null"
            node = anchors[event.anchor] = Node("null", line) if null else Node("text", line, event.value)
            node.start, node.end, node.style = start, end, event.style or ""
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Flaw(line, f"the alias *{event.anchor} names nothing above it", "define it, or quote the value")
            node = replace(anchors[event.anchor], start=start, end=end, style="alias")
        else:
            continue
        parent = stack[-1][0]
        parent.children.append(node)
        parent.weight += node.weight
        if parent.weight > MAX_NODES:
            raise Flaw(line, "aliases expand to over a million values", "remove the nested aliases")
    documents = [node for node in top.children if node.kind != "null"]
    if len(documents) > 1:
        raise Flaw(documents[1].line, "a second YAML document starts here", "remove the --- above it")
    return (documents or top.children or [Node("null", 1)])[0]
