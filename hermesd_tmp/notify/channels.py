"""One notice, through one channel. What is run comes from the settings, never from whoever asks."""

import json
import os
from collections.abc import Sequence
from typing import Any

from hermesd_tmp.errors import Error
from hermesd_tmp.linux import running
from hermesd_tmp.notify.episodes import URGENT
from hermesd_tmp.settings.channels import CHAT, COMMAND, DESKTOP, channels_of, command_of
from hermesd_tmp.settings.homes import root_of
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.programs import find_program
from hermesd_tmp.text import inert

PATIENCE = 60.0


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
        if not (hermes := find_program("hermes", root, os.environ)):
            hint = "run hermesd-tmp install in a shell that has it on its PATH"
            raise Error("delivery", "hermes was not found", hint)
        command = [hermes, "--profile", profile, "send", "--to", channel.removeprefix(CHAT)]
        _run(command, f"hermesd-tmp on {inert(notice['host'])}: {notice['title']}\n```\n{inert(body)}\n```", root)
    return True


def _run(command: Sequence[str], text: str, home: str) -> None:
    running.run(command, os.environ | {"HERMES_HOME": home}, PATIENCE, "delivery", text)
