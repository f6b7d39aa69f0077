"""The systemd user units: their text for this installation, and the user's manager."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hermesd_tmp.errors import Error
from hermesd_tmp.settings.homes import user_name
from hermesd_tmp.settings.live import MANAGED_VARIABLE
from hermesd_tmp.text import shown

SERVICE, SOCKET = "hermesd-tmp.service", "hermesd-tmp.socket"
ALL = (SOCKET, SERVICE, "hermesd-tmp-notify.socket", "hermesd-tmp-notify.service")


def unit_directories() -> list[Path]:
    """Where units may have been written. The first is where the manager looks: its XDG_CONFIG_HOME, not the shell's."""
    listed = systemctl("show", "--property=UnitPath", "--value").stdout
    words = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', listed)  # quoted as for a shell, where that is needed
    paths = [Path(bare or re.sub(r"\\(.)", r"\1", quoted)) for quoted, bare in words]
    managers = [path.with_name("user") for path in paths if path.name == "user.control"][:1]
    configs = (os.environ.get("XDG_CONFIG_HOME", ""), str(Path.home() / ".config"))
    return list(dict.fromkeys([*managers, *(Path(each, "systemd/user") for each in configs if each.startswith("/"))]))


def own_command() -> list[str]:
    """How to start this very installation."""
    script = os.path.realpath(sys.argv[0])  # not the link on the PATH, which uninstall removes
    if os.path.basename(script) == "hermesd-tmp" and os.access(script, os.X_OK):
        return [script]
    return [sys.executable, "-m", "hermesd_tmp"]


def environment(root: str) -> dict[str, str]:
    """What the daemon needs from this shell to read the same settings."""
    managed = os.environ.get(MANAGED_VARIABLE, "").strip()
    return {"HERMES_HOME": root} | ({MANAGED_VARIABLE: os.path.abspath(managed)} if managed else {})


def unit_text(name: str, command: list[str], root: str) -> str:
    package = Path(__file__).parents[1]
    source = package / "units" if (package / "units").is_dir() else package.parent / "systemd"  # a wheel, or a clone
    if re.search(r"""['"\\]""", command[0]):  # systemd refuses these in an executable's path, however it is quoted
        command = ["/bin/sh", "-c", 'exec "$0" "$@"', *command]
    # systemd expands $ in arguments, but not in the executable's path.
    words = [_quote(command[0]), *(_quote(word).replace("$", "$$") for word in command[1:])]
    settings = "".join(f"Environment={_quote(f'{name}={value}')}\n" for name, value in environment(root).items())
    start = f"{settings}ExecStart={' '.join(words)}"
    return re.sub(r"(?m)^ExecStart=\S+", lambda _: start, (source / name).read_text())


def systemctl(*arguments: str, user: bool = True) -> subprocess.CompletedProcess[str]:
    command = ["systemctl", *(["--user"] if user else []), *arguments]
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="surrogateescape", timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def must(*arguments: str) -> None:
    done = systemctl(*arguments)
    if done.returncode:
        message = f"systemctl --user {' '.join(arguments)} failed: {' '.join(done.stderr.split())}"
        raise Error("systemd", message, "see journalctl --user -u hermesd-tmp")


def has_manager() -> bool:
    return systemctl("show", "--property=Version").returncode == 0


def has_user_units() -> bool:
    """Under sudo or cron no manager answers, although one may run them."""
    return any((directory / SERVICE).exists() for directory in unit_directories())


def state_of(unit: str, user: bool = True) -> tuple[bool, str]:
    """Whether a unit is enabled, and its active state."""
    output = systemctl("show", "--property=UnitFileState,ActiveState", unit, user=user).stdout
    found = dict(line.split("=", 1) for line in output.splitlines() if "=" in line)
    return found.get("UnitFileState", "").startswith("enabled"), found.get("ActiveState", "unknown")


def template_instance() -> str | None:
    """The system unit that serves this user, if one is enabled or running."""
    # systemctl escapes only what no unit's name can hold. systemd-escape does more.
    for unfit in (rb"[^\w:.@\\-]", rb"[^\w:.]"):
        instance = re.sub(unfit, lambda found: rb"\x%02x" % found[0][0], os.fsencode(user_name())).decode()
        enabled, state = state_of(unit := f"hermesd-tmp@{instance}.service", user=False)
        if enabled or state == "active":
            return unit
    return None


def is_lingering() -> bool:
    return os.path.exists(f"/var/lib/systemd/linger/{user_name()}")


def _quote(word: str) -> str:
    if not word.isprintable():
        raise Error("usage", f"{shown(word)} cannot stand in a unit file", "use a path of printable characters")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
