"""The lists `plugins.enabled` and `plugins.disabled`, in the bytes of a config.yaml.

`hermes plugins enable` saves the file without its comments, and saves the defaults over one that does not parse.
So the text is edited here, and an edit stands only if PyYAML reads the result as the original but for the name.
"""

import contextlib
from collections.abc import Iterable
from typing import Any

import yaml

from hermesd_tmp.cli import yaml_edits
from hermesd_tmp.settings.document import LOADER, Flaw, decode, encoding_of, flaw_from, parse, require_keys

Values = dict[Any, Any]


class UnprovenError(Exception):
    """No edit was found that changes only the name."""


class _Loader(LOADER):  # type: ignore[misc,valid-type]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # PyYAML's own, for 2025-13-01 or !!bool maybe
            cause = f"this is not a valid {node.tag.rpartition(':')[2]}"
            raise Flaw(node.start_mark.line + 1, cause, "correct it, or put it in quotes") from None


def load(data: bytes) -> Values:
    """The file as Hermes reads it, which is stricter than the daemon about tags, anchors and documents."""
    require_keys(parse(data), "the file")  # also keeps deep nesting and alias bombs from the loader
    try:
        return yaml.load(decode(data), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        raise flaw_from(error, decode(data)) from None
    except RecursionError:
        raise Flaw(1, "the merges with << nest too deeply", "flatten them") from None


def section(values: Values) -> Values:
    plugins = values.get("plugins")
    return plugins if isinstance(plugins, dict) else {}


def listed(plugins: Values, key: str) -> list[Any]:
    items = plugins.get(key)
    return items if isinstance(items, list) else []


def enabling(data: bytes, name: str) -> bytes:
    data = _without(data, "disabled", name)
    values = load(data)
    enabled = listed(section(values), "enabled")
    if name in enabled:
        return data
    if section(values).get("enabled") not in (None, enabled) or values.get("plugins") not in (None, section(values)):
        raise UnprovenError
    proposals = yaml_edits.additions(decode(data), parse(data), ("plugins", "enabled"), name)
    return _proven(data, proposals, [_with(values, "enabled", each) for each in ([*enabled, name], [name, *enabled])])


def withdrawing(data: bytes, name: str) -> bytes:
    return _without(data, "enabled", name)


def _without(data: bytes, key: str, name: str) -> bytes:
    while True:
        values = load(data)
        if name not in (items := list(listed(section(values), key))):
            return data
        items.remove(name)
        proposals = yaml_edits.removals(decode(data), parse(data), ("plugins", key), name, with_keys=key == "enabled")
        data = _proven(data, proposals, [_with(values, key, items), *([] if items else _lacking(values, key))])


def _with(values: Values, key: str, items: list[Any]) -> Values:
    """A copy, so that whatever shares the list through an alias is expected to stay as it is."""
    return values | {"plugins": section(values) | {key: items}}


def _lacking(values: Values, key: str) -> list[Values]:
    rest = {name: value for name, value in section(values).items() if name != key}
    others = {name: value for name, value in values.items() if name != "plugins"}
    return [others | {"plugins": rest} if rest else others]


def _proven(data: bytes, proposals: Iterable[str], expected: list[Values]) -> bytes:
    mark, codec = encoding_of(data)
    for text in proposals:
        with contextlib.suppress(Flaw):
            if load(edited := mark + text.encode(codec)) in expected:
                return edited
    raise UnprovenError
