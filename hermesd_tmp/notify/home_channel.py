"""Which platforms have a home channel, as `/sethome` or Hermes's settings give them one."""

import os
import re

from hermesd_tmp.errors import Error
from hermesd_tmp.settings.document import Flaw, Node, parse
from hermesd_tmp.settings.live import LiveSettings

_variable = re.compile("([A-Z_]+?)_HOME_(?:CHANNEL|ROOM|ADDRESS)").fullmatch
_RENAMED = {"qq": "qqbot"}
_LAST = ("email", "sms")  # they are slow, or cost money


def platforms(home: str, with_environment: bool) -> list[str]:
    """Best first. A container has the settings of the root home in its environment."""
    live = LiveSettings(home)
    try:
        top = parse(live.own_config()[1])
        keys = {entry.key.text: entry.value for entry in top.entries()}
        blocks = keys.get("platforms", Node("null", 0)).entries()
        inner = [
            (name.text, key.text) for name, block, _ in blocks for key, value, _ in block.entries() if value.texts()
        ]
    except (Error, Flaw):
        keys, inner = {}, []
    values = {name: node.text for name, node in keys.items()} | (dict(os.environ) if with_environment else {})
    values |= dict(live.current().envfile.bindings)
    named = [found[1].lower() for name, value in values.items() if value.strip() and (found := _variable(name))]
    named += [name for name, key in inner if key == "home_channel"]
    return sorted(dict.fromkeys(_RENAMED.get(name, name) for name in named), key=_LAST.__contains__)
