"""Finding another program. A service has a shorter PATH than a person, so the usual places are tried too."""

import contextlib
import os
import shutil
from collections.abc import Mapping

from hermesd_tmp.settings.homes import STATE

_HERMES = "hermes-path"  # in the state directory: where `install` found it
_IN_A_HOME = ("hermes-agent/venv/bin", "bin", "node/bin")


def find_program(name: str, root: str, env: Mapping[str, str]) -> str | None:
    places = [name, f"{name}3", os.path.expanduser(f"~/.local/bin/{name}"), os.path.expanduser(f"~/.cargo/bin/{name}")]
    places += [f"{root}/{directory}/{name}" for directory in _IN_A_HOME]
    if name == "hermes":
        with contextlib.suppress(OSError), open(f"{root}/{STATE}/{_HERMES}", "rb") as file:  # before `install`
            places.insert(0, os.fsdecode(file.read(4096)))
    return next(filter(None, (shutil.which(each, path=env.get("PATH")) for each in places)), None)


def remember_hermes(root: str) -> None:
    if found := shutil.which("hermes"):
        with contextlib.suppress(OSError), open(f"{root}/{STATE}/{_HERMES}", "wb") as file:  # a full disk
            file.write(os.fsencode(os.path.abspath(found)))
