"""One notice, through one channel. What is run comes from the settings, never from whoever asks."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from hermesd_tmp.errors import Error
from hermesd_tmp.linux.syscalls import memfd_create
from hermesd_tmp.notify.episodes import URGENT
from hermesd_tmp.settings.channels import CHAT, COMMAND, DESKTOP, channels_of, command_of
from hermesd_tmp.settings.homes import STATE, root_of
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.text import inert, printable, shown

PATIENCE = 60.0
_HERMES = "hermes-path"  # in the state directory: where `install` found it, since a service has another PATH


def deliver(home: str, channel: str, notice: dict[str, Any]) -> bool:
    """False if there is no desktop to show it."""
    root = root_of(home)
    settings = [LiveSettings(path).current().settings for path in (home, root)]
    if channel not in channels_of(*settings):
        raise Error("not_found", f"{channel} is no longer in the settings")
    body = "\n".join(filter(None, (notice["message"], notice["command"])))
    if channel == DESKTOP:
        from hermesd_tmp.notify import desktop

        return desktop.show(notice["title"], body, notice["state"] in URGENT)
    if channel == COMMAND:
        program, *arguments = command_of(*settings)
        _run([os.path.expanduser(program), *arguments], json.dumps(notice) + "\n", home)
    else:
        profile = "default" if home == root or settings[0].notify is None else os.path.basename(home)
        command = [_find_hermes(root), "--profile", profile, "send", "--to", channel.removeprefix(CHAT)]
        _run(command, f"hermesd-tmp on {inert(notice['host'])}: {notice['title']}\n```\n{inert(body)}\n```", root)
    return True


def remember_hermes(root: str) -> None:
    if found := shutil.which("hermes"):
        with contextlib.suppress(OSError), open(f"{root}/{STATE}/{_HERMES}", "wb") as file:
            file.write(os.fsencode(os.path.abspath(found)))


def _find_hermes(root: str) -> str:
    places = ["hermes", os.path.expanduser("~/.local/bin/hermes"), f"{root}/hermes-agent/venv/bin/hermes"]
    with contextlib.suppress(OSError), open(f"{root}/{STATE}/{_HERMES}", "rb") as file:
        places.insert(0, os.fsdecode(file.read(4096)))
    if found := next(filter(None, map(shutil.which, places)), None):
        return found
    raise Error("delivery", "hermes was not found", "run hermesd-tmp install in a shell that has it on its PATH")


def _run(command: Sequence[str], text: str, home: str) -> None:
    """Both streams are files in memory: the disk may be full, and a pipe would wait for the command's own children."""
    name = shown(os.path.basename(command[0]))
    with open(memfd_create("notice"), "w+b") as given, open(memfd_create("output"), "w+b") as output:
        given.write(text.encode())
        given.seek(0)
        env = os.environ | {"HERMES_HOME": home}
        try:
            child = subprocess.Popen(command, stdin=given, stdout=output, stderr=output, env=env, process_group=0)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise Error("delivery", f"{shown(command[0])} cannot be run: {cause}", "check its path and mode") from None
        try:
            code = child.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            raise Error("delivery", f"{name} took over {PATIENCE:g} s", "run it by hand to see why") from None
        if code:
            output.seek(max(output.seek(0, os.SEEK_END) - 1000, 0))
            said = printable(output.read().decode(errors="replace").strip().rpartition("\n")[2][-300:])
            raise Error("delivery", f"{name} exited with {code}: {said}" if said else f"{name} exited with {code}")
