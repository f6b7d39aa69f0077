"""Putting the plugin into a Hermes home, and taking it out. Hermes's own command edits its config."""

import os
import shutil
import subprocess
from pathlib import Path

from hermesd_tmp import __version__
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.settings.document import Flaw, Node, parse
from hermesd_tmp.settings.homes import root_of

NAME = "hermesd-tmp"


def directory(home: str) -> Path:
    return Path(home, "plugins", NAME)


def files() -> dict[str, str]:
    about = "Keeps temp files on real disk, through the hermesd-tmp daemon"
    return {
        "plugin.yaml": f'name: {NAME}\nversion: "{__version__}"\ndescription: {about}\n',
        "__init__.py": (Path(__file__).parents[1] / "hermes_plugin/__init__.py").read_text(),
    }


def is_current(home: str) -> bool:
    try:
        return all((directory(home) / name).read_text() == text for name, text in files().items())
    except (OSError, UnicodeError):
        return False


def is_enabled(home: str) -> bool:
    def child(node: Node, key: str) -> Node:
        pairs = node.pairs() if node.kind == "mapping" else []
        return next((value for name, value in reversed(pairs) if name.text == key), Node("null", 0))

    try:
        with open(f"{home}/config.yaml", "rb") as file:
            plugins = child(parse(file.read(1 << 20)), "plugins")
    except (OSError, Flaw):
        return False
    enabled, disabled = ([item.text for item in child(plugins, key).children] for key in ("enabled", "disabled"))
    return NAME in enabled and NAME not in disabled


def write(home: str) -> None:
    directory(home).mkdir(parents=True, exist_ok=True)
    for name, text in files().items():
        (directory(home) / name).write_text(text)


def add(home: str) -> Finding:
    write(home)
    if not is_enabled(home) and (trouble := _hermes(home, "enable")):
        fix = f"hermes plugins enable {NAME}"
        return Finding("warn", "plugin", f"added to {directory(home)}, but not enabled: {trouble}", fix)
    return Finding("ok", "plugin", f"enabled in {directory(home)}; Hermes loads it at its next start")


def remove(home: str) -> Finding:
    if is_enabled(home):
        _hermes(home, "disable")  # a name left in the list is harmless
    if directory(home).is_symlink():
        directory(home).unlink()
    else:
        shutil.rmtree(directory(home))
    return Finding("ok", "plugin", f"removed {directory(home)}")


def _hermes(home: str, verb: str) -> str:
    """What went wrong, if anything."""
    if not shutil.which("hermes"):
        return "hermes is not on PATH"
    root = root_of(home)
    command = ["hermes", "--profile", "default" if home == root else os.path.basename(home), "plugins", verb, NAME]
    try:
        # With no input, Hermes takes its default for "may it override built-in tools?", which is no.
        env = os.environ | {"HERMES_HOME": root}
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return f"hermes said {' '.join((done.stderr or done.stdout).split())[-200:]}" if done.returncode else ""
