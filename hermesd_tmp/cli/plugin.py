"""Putting the plugin into a Hermes home, and taking it out: its files, and its name in config.yaml."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from hermesd_tmp import __version__
from hermesd_tmp.cli import config_file, plugin_lists, units
from hermesd_tmp.cli.config_file import Values, section
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.cli.plugin_lists import listed
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin import HOOKS, disk_cleanup, starter, tool
from hermesd_tmp.settings.document import Flaw, encoding_of
from hermesd_tmp.settings.envfile import expand
from hermesd_tmp.settings.homes import PLUGIN
from hermesd_tmp.settings.live import LiveSettings

NAME = os.path.basename(PLUGIN)


def directory(home: str) -> Path:
    return Path(home, PLUGIN)


def files() -> dict[str, str]:
    about = "Keeps temp files on real disk, through the hermesd-tmp daemon"
    provides = f"provides_tools: [{tool.SCHEMA['name']}]\nprovides_hooks: [{', '.join(HOOKS)}]\n"
    return {
        "plugin.yaml": f'name: {NAME}\nversion: "{__version__}"\ndescription: {about}\n{provides}',
        **{path.name: path.read_text() for path in sorted((Path(__file__).parents[1] / "hermes_plugin").glob("*.py"))},
    }


def is_current(home: str) -> bool:
    try:
        return all((directory(home) / name).read_text() == text for name, text in files().items())
    except (OSError, UnicodeError):
        return False


def is_enabled(home: str, name: str = NAME) -> bool:
    """Whether Hermes would load it."""
    live = LiveSettings(home)
    return not _missing_steps(live, _in_force(live), name)


def other_cleaners(home: str) -> Iterator[Finding]:
    if not is_enabled(home, disk_cleanup.NAME):
        return
    message = f"Hermes's {disk_cleanup.NAME} plugin is on, and deletes temp files after a week, pinned or in use"
    if is_enabled(home) and is_current(home):
        yield Finding("note", "cleaners", f"{message}. Once Hermes has loaded our plugin, that keeps it out of them")
    else:
        yield Finding("warn", "cleaners", f"{message}. Our plugin would keep it out", "hermesd-tmp install --hermes")


def write(home: str) -> None:
    directory(home).mkdir(parents=True, exist_ok=True)
    for name, text in files().items() if not is_current(home) else ():  # their times say when it changed
        (directory(home) / name).write_text(text)


def describe_installation(home: str, starts: bool) -> None:
    """For the plugin: how to run our command, and whether it has to start the daemon."""
    (directory(home) / starter.INSTALLATION).write_text(json.dumps({"command": units.own_command(), "starts": starts}))


def starts_the_daemon(home: str) -> bool:
    return bool(starter.installation(str(directory(home))).get("starts")) and is_enabled(home)


def is_isolated(home: str) -> bool:
    """Whether later Hermes runs plugins in a process of their own."""
    return str(_in_force(LiveSettings(home)).get("isolation")).strip().lower() == "host"


def add(home: str) -> Finding:
    live = LiveSettings(home)
    path, data, own = _own(live)
    managed_path, managed = _managed(live)
    write(home)

    def not_enabled(trouble: str, fix: str) -> Finding:
        return Finding("warn", "plugin", f"added to {directory(home)}, but not enabled: {trouble}", fix)

    steps = _missing_steps(live, own | managed)
    if steps.keys() & managed.keys():
        fix = " and ".join(f"{step} in {managed_path if key in managed else path}" for key, step in steps.items())
        return not_enabled(f"{managed_path} overrides your list", f"have your administrator {fix}")
    if steps and (trouble := config_file.edit(home, live, lambda data: plugin_lists.enabling(data, NAME))):
        return not_enabled(f"{path} is left as it is, because {trouble}", " and ".join(steps.values()))
    if not is_enabled(home):
        if not _is_utf8(data):
            return not_enabled(f"Hermes ignores {path}, because it is not UTF-8", "save the file as UTF-8")
        return not_enabled(f"Hermes cannot use the lists under plugins in {path}", "leave only plugins' names in them")
    return Finding("ok", "plugin", f"enabled in {directory(home)}; Hermes loads it at its next start")


def remove(home: str) -> Iterator[Finding]:
    """A name that has to stay in the list is harmless, so no config stands in the way."""
    is_installed = directory(home).is_dir()
    if is_installed:
        if directory(home).is_symlink():
            directory(home).unlink()
        else:
            shutil.rmtree(directory(home))
        yield Finding("ok", "plugin", f"removed {directory(home)}")
    live, fix = LiveSettings(home), f"remove {NAME} from plugins.enabled"
    try:
        path, _, own = _own(live)
    except Error as error:
        if is_installed:
            yield Finding("warn", "plugin", f"{error.message}. The file is left as it is", f"{error.hint}, and {fix}")
        return
    if NAME in listed(own, "enabled"):
        if trouble := config_file.edit(home, live, lambda data: plugin_lists.withdrawing(data, NAME)):
            yield Finding("warn", "plugin", f"{path} is left as it is, because {trouble}", fix)
        else:
            yield Finding("ok", "plugin", f"removed its name from {path}")


def _in_force(live: LiveSettings) -> Values:
    """What Hermes finds under `plugins`."""
    try:
        _, data, own = _own(live)
    except Error:
        data, own = b"", {}
    return (own if _is_utf8(data) else {}) | _managed(live)[1]


def _own(live: LiveSettings) -> tuple[str, bytes, Values]:
    """The path of the home's config.yaml, its bytes, and what stands under `plugins`."""
    path, data, values = config_file.read(live)
    return path, data, section(values, "plugins")


def _managed(live: LiveSettings) -> tuple[str, Values]:
    """A list in the managed scope replaces the user's. Hermes passes over a managed file that it cannot read."""
    try:
        path, data = live.managed_config()
        return path, section(config_file.load(data), "plugins") if _is_utf8(data) else {}
    except (Error, Flaw):
        return "", {}


def _is_utf8(data: bytes) -> bool:
    return encoding_of(data)[1] == "utf-8"


def _missing_steps(live: LiveSettings, plugins: Values, name: str = NAME) -> dict[str, str]:
    """What has to change before Hermes loads the plugin, by list."""
    env = live.current().envfile.over_our_own()

    def names(key: str) -> list[str]:
        items = listed(plugins, key)
        if any(isinstance(item, list | dict) for item in items):
            return []  # Hermes drops such a list whole
        return [expand(str(item), env)[0] for item in items]

    steps = {}
    if name not in names("enabled"):
        steps["enabled"] = f"add {name} to the list plugins.enabled (plugins: {{enabled: [{name}]}})"
    if name in names("disabled"):
        steps["disabled"] = f"remove {name} from plugins.disabled"
    return steps
