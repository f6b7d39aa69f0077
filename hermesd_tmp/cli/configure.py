"""`config get`, `set` and `unset`: one key of our section, with the rest of config.yaml left as it is."""

import json
import math
import re
import time
from argparse import Namespace
from collections.abc import Sequence

import yaml

from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cli import config_file, output, yaml_edits
from hermesd_tmp.cli.config_file import load, proven, section, with_value
from hermesd_tmp.errors import Error
from hermesd_tmp.quantities import format_size, spell_duration
from hermesd_tmp.service.params import suggest
from hermesd_tmp.settings import retain, shared_folders
from hermesd_tmp.settings.channels import DEFAULT
from hermesd_tmp.settings.config import KEYS, read_config, settings_from
from hermesd_tmp.settings.document import decode, parse
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.mentions import SECTION
from hermesd_tmp.settings.values import Settings
from hermesd_tmp.text import printable, quoted, shown


def configure(home: str, args: Namespace) -> int:
    if bool("".join(args.value).strip()) != (args.action == "set") or not (args.key or args.action == "get"):
        raise Error("usage", "config takes get [KEY], set KEY VALUE or unset KEY", "see hermesd-tmp help config")
    key, _, item = (args.key or "").removeprefix(f"{SECTION}.").partition(".")
    if key and (key not in KEYS or (item and key not in (retain.KEY, shared_folders.KEY))):
        if args.action != "unset" or key not in section(config_file.read(LiveSettings(home))[2], SECTION):
            raise Error("usage", f"there is no setting {quoted(args.key)}", suggest(key, KEYS))
    elif args.action == "set":
        assign(home, [key, item] if item else [key], " ".join(args.value))
    if args.action == "unset":
        _change(home, [key, item] if item else [key], None)
    values, warnings = _in_force(home, key)
    if args.json:
        output.print_json({"settings": values, "warnings": warnings})
    elif args.action == "get" and key:
        print(printable(values[key]))
    else:
        print("\n".join(printable(f"{name}: {value}") for name, value in values.items()) or f"Removed {key}.")
    output.warn(warnings)
    return 0


def assign(home: str, path: Sequence[str], text: str) -> None:
    """Raises Error, with nothing changed, if the value is no good or the file cannot be edited safely."""
    is_plain = re.fullmatch(r"[A-Za-z0-9/][\w%./ -]*", text := text.strip()) and text.lower() != "null"
    value = text if is_plain else json.dumps(text, ensure_ascii=False)
    alone = yaml_edits.flow([SECTION, *path], value).encode(errors="surrogateescape")
    config = read_config(alone, env=LiveSettings(home).current().envfile.over_our_own(), home=home)
    if flaw := config.flaw or next(iter(config.warnings), None):
        raise Error("bad_config", flaw.cause, flaw.hint)
    if directory := settings_from("", config.written).cache_dir:
        _check_cache_dir(home, directory)
    _change(home, path, value)


def _check_cache_dir(home: str, directory: str) -> None:
    served = Homes(home, Runtime(time.time)).find()
    try:
        if directory != served.caches.default.path:
            served.store.cache_dirs.open(directory, served.caches.tenant, may_create=False)
    except Error as error:
        if error.name != "not_found":  # the daemon makes it
            raise Error("bad_config", f"{shown(directory)} cannot be the cache: {error.message}", error.hint) from None


def spelt(settings: Settings) -> dict[str, str]:
    """As they could be written. Of notify_command only the program, as a key may follow it."""

    def size(value: float) -> str:
        return format_size(value).replace(" ", "") if 0 < value < math.inf else "off"

    share, limit = settings.min_free.share, settings.min_free.size
    marks = [size(limit)] if limit < math.inf else []
    if 0 < share < 1:
        marks.append(f"{share * 100:g}%")
    found = {key: spell_duration(getattr(settings, key)) for key in ("max_age", "interval", "undo", "min_idle")}
    found["min_free"] = marks[0] if len(marks) == 1 else f"min({','.join(marks)})"
    found |= {key: size(getattr(settings, key)) for key in ("max_size", "log_tail")}
    found |= {key: getattr(settings, key) for key in ("age_by", "leaks", "runaway", "mode")}
    found["reserve"] = "auto" if settings.reserve is None else size(settings.reserve)
    wait = settings.foreground_wait
    found["foreground_wait"] = "off" if wait == math.inf else spell_duration(wait)
    found |= {"cache_dir": settings.cache_dir} if settings.cache_dir else {}
    found["manage"] = "+".join(settings.manage) or "none"
    globs = {rule.glob: rule.depth for rules in settings.shared_folders.lists for rule in rules if rule.glob}
    found |= {"shared_folders": "+".join(f"{glob}:{depth}" for glob, depth in globs.items())} if globs else {}
    return found | ({"notify_command": settings.notify_command[0]} if settings.notify_command else {})


def _in_force(home: str, key: str) -> tuple[dict[str, str], list[str]]:
    """As they are written, or else the default."""
    live = LiveSettings(home)
    config = read_config(live.own_config()[1], live.managed_config()[1], live.current().envfile.over_our_own(), home)
    values = dict.fromkeys(KEYS, "none") | spelt(settings_from("", config.written)) | {"notify": ", ".join(DEFAULT)}
    values |= {name: text for name, text in config.written.items() if name in KEYS}
    values |= {} if key else {"notify_command": values["notify_command"].partition(" ")[0]}  # a key may follow it
    current = live.current()
    warnings = [*(f"{message}; {fix}" for message, fix in current.warnings), *filter(None, [current.problem])]
    return {name: text for name, text in values.items() if key in ("", name)}, list(map(str, warnings))


def _change(home: str, path: Sequence[str], value: str | None) -> None:
    def edit(data: bytes) -> bytes:
        if value is not None:
            proposals = yaml_edits.assignments(decode(data), parse(data), full, value)
            return proven(data, proposals, with_value(load(data), full, yaml.safe_load(value)))
        while path[-1] in section(load(data), *full[:-1]):  # a duplicate may come to light
            proposals = yaml_edits.deletions(decode(data), parse(data), full)
            data = proven(data, proposals, with_value(load(data), full, None), dropping=full)
        return data

    full, live = [SECTION, *path], LiveSettings(home)
    file, _, _ = config_file.read(live)
    if trouble := config_file.edit(home, live, edit):
        raise Error("bad_config", f"{shown(file)} is left as it is, because {trouble}", "edit it by hand")
