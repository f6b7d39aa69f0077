"""The values of `notify` and `notify_command`. `config set` writes a string, so text is a list too."""

import json
import re
import shlex

from hermesd_tmp.errors import refusal
from hermesd_tmp.quantities import OFF
from hermesd_tmp.settings.values import Settings

KEYS = ("notify", "notify_command")
_OFF = [[word] for word in (*OFF, "none")]
DESKTOP, HOME_CHANNEL, CHAT, COMMAND = "desktop", "hermes", "hermes:", "command"
DEFAULT = (DESKTOP, HOME_CHANNEL)


def parse_notify(text: str) -> tuple[str, ...]:
    words = [word for item in _items(text) for word in re.split(r"[,\s]+", item) if word]
    if [word.lower() for word in words] in _OFF:
        return ()
    channels = []
    for word in words:
        kind, colon, target = word.partition(":")
        channels.append(channel := kind.lower() + colon + target)
        if channel not in DEFAULT and not re.fullmatch(rf"{CHAT}\w\S*", channel):
            hint = f"write {DESKTOP}, {HOME_CHANNEL}, {CHAT}telegram (or another target of hermes send), or off"
            raise refusal(word, "is not a place to send notices to", hint)
    return tuple(dict.fromkeys(channels))


def parse_command(text: str) -> tuple[str, ...]:
    try:
        words = _items(text) if text.startswith("[") else shlex.split(text)
    except ValueError:
        raise refusal(text, "has an unclosed quote", "write [/path/to/program, argument]") from None
    return () if [word.lower() for word in words] in _OFF else tuple(words)


def _items(text: str) -> list[str]:
    try:
        if isinstance(items := json.loads(text), list):
            return [str(item) for item in items]
    except (ValueError, RecursionError):
        pass
    return [word for item in text.strip("[]").split(",") if (word := item.strip().strip("'\""))]


def channels_of(own: Settings, root: Settings, *, has_plugin: bool = True) -> list[str]:
    default = DEFAULT if has_plugin else (DESKTOP,)
    listed = next((each.notify for each in (own, root) if each.notify is not None), default)
    return [*listed, COMMAND] if command_of(own, root) else list(listed)


def command_of(own: Settings, root: Settings) -> tuple[str, ...]:
    return (root if own.notify_command is None else own).notify_command or ()
