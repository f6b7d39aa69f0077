"""YAML as a tree of text with line numbers.

The file is Hermes's, so most of it is none of our business: tags are not interpreted, aliases are not expanded,
and scalars stay text. The tree is built from the parser's events, because PyYAML's composer recurses.
"""

import codecs
from dataclasses import dataclass, field

import yaml

MAX_DEPTH = 100
MAX_NODES = 1_000_000  # with aliases expanded; more than a 1 MiB file holds without them
_NULLS = ("", "~", "null", "Null", "NULL")


class Flaw(Exception):
    def __init__(self, line: int, cause: str, hint: str) -> None:
        super().__init__(cause)
        self.line, self.cause, self.hint = line, cause, hint


@dataclass(slots=True)
class Node:
    kind: str  # null, text, list or mapping
    line: int
    text: str = ""
    children: list["Node"] = field(default_factory=list)  # of a mapping: key, value, key, value
    weight: int = 1

    def pairs(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))


def decode(data: bytes) -> str:
    """Text as editors save it: UTF-8, or what a byte order mark says. Raises UnicodeDecodeError."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32")
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def parse(data: bytes) -> Node:
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        raise Flaw(data.count(b"\n", 0, error.start) + 1, "this is not UTF-8", "save the file as UTF-8") from None
    try:
        return _build(text)
    except yaml.MarkedYAMLError as error:
        lines = text.split("\n")
        index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        if "\t" in lines[index][: len(lines[index]) - len(lines[index].lstrip())]:
            raise Flaw(index + 1, "a tab is used to indent", "indent with spaces") from None
        begun = error.context_mark
        context = f" ({error.context} from line {begun.line + 1})" if begun and begun.line != index else ""
        raise Flaw(index + 1, f"{error.problem}{context}", "correct the YAML") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise Flaw(line, "a control character is not allowed", "remove it, and save the file as UTF-8") from None


def _build(text: str) -> Node:
    top = Node("list", 1)
    stack: list[tuple[Node, str | None]] = [(top, None)]
    anchors: dict[str | None, Node] = {}
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        line = event.start_mark.line + 1 if event.start_mark else 0
        if isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_DEPTH:
                raise Flaw(line, f"this nests deeper than {MAX_DEPTH} levels", "flatten it")
            stack.append((Node("mapping" if isinstance(event, yaml.MappingStartEvent) else "list", line), event.anchor))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node, anchor = stack.pop()
            anchors[anchor] = node
        elif isinstance(event, yaml.ScalarEvent):
            null = not event.style and event.value in _NULLS
            node = anchors[event.anchor] = Node("null", line) if null else Node("text", line, event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Flaw(line, f"the alias *{event.anchor} names nothing above it", "define it, or quote the value")
            node = anchors[event.anchor]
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
    return documents[0] if documents else Node("null", 1)
