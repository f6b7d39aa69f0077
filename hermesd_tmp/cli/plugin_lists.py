"""The lists `plugins.enabled` and `plugins.disabled`, in the bytes of a config.yaml."""

from typing import Any

from hermesd_tmp.cli import yaml_edits
from hermesd_tmp.cli.config_file import UnprovenError, Values, load, proven
from hermesd_tmp.settings.document import decode, parse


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
    return proven(data, proposals, [_with(values, "enabled", each) for each in ([*enabled, name], [name, *enabled])])


def withdrawing(data: bytes, name: str) -> bytes:
    return _without(data, "enabled", name)


def _without(data: bytes, key: str, name: str) -> bytes:
    while True:
        values = load(data)
        if name not in (items := list(listed(section(values), key))):
            return data
        items.remove(name)
        proposals = yaml_edits.removals(decode(data), parse(data), ("plugins", key), name, with_keys=key == "enabled")
        data = proven(data, proposals, [_with(values, key, items), *([] if items else _lacking(values, key))])


def _with(values: Values, key: str, items: list[Any]) -> Values:
    """A copy, so that whatever shares the list through an alias is expected to stay as it is."""
    return values | {"plugins": section(values) | {key: items}}


def _lacking(values: Values, key: str) -> list[Values]:
    rest = {name: value for name, value in section(values).items() if name != key}
    others = {name: value for name, value in values.items() if name != "plugins"}
    return [others | {"plugins": rest} if rest else others]
