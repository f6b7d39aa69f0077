"""The lists `plugins.enabled` and `plugins.disabled`, in the bytes of a config.yaml."""

from typing import Any

from hermesd_tmp.cli import yaml_edits
from hermesd_tmp.cli.config_file import UnprovenError, Values, load, proven, section, with_value
from hermesd_tmp.settings.document import decode, parse


def listed(plugins: Values, key: str) -> list[Any]:
    items = plugins.get(key)
    return items if isinstance(items, list) else []


def enabling(data: bytes, name: str) -> bytes:
    data = _without(data, "disabled", name)
    values, path = load(data), ("plugins", "enabled")
    enabled = listed(section(values, "plugins"), "enabled")
    if name in enabled:
        return data
    if section(values, "plugins").get("enabled") not in (None, enabled):
        raise UnprovenError
    expected = with_value(values, path, [*enabled, name]), with_value(values, path, [name, *enabled])
    return proven(data, yaml_edits.additions(decode(data), parse(data), path, name), *expected)


def withdrawing(data: bytes, name: str) -> bytes:
    return _without(data, "enabled", name)


def _without(data: bytes, key: str, name: str) -> bytes:
    while True:
        values, path = load(data), ("plugins", key)
        if name not in (items := list(listed(section(values, "plugins"), key))):
            return data
        items.remove(name)
        proposals = yaml_edits.removals(decode(data), parse(data), path, name, with_keys=key == "enabled")
        data = proven(data, proposals, with_value(values, path, items), with_value(values, path, items or None))
