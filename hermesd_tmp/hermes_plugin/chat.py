"""`/tempfiles`: the command line, in a chat. Hermes lets only authorised users reach a slash command."""

import os
import shutil
import subprocess
from collections.abc import Awaitable, Callable
from typing import Any

from .daemon import root_of
from .starter import for_our_command, installation

NAME = "tempfiles"
NOTICE_VARIABLE = "HERMESD_TMP_NOTICE"  # set for the `hermes send` that delivers one
_PATIENCE = 300.0
_MISSING = "The command hermesd-tmp cannot be run. On that machine, run hermesd-tmp install --hermes again."
_tasks: set[object] = set()


def run(text: str, home: str, env: dict[str, str]) -> str:
    """In a process of its own, so it works without a daemon too."""
    command = installation().get("command") or [shutil.which("hermesd-tmp") or "hermesd-tmp"]
    profile = "default" if home == root_of(home) else os.path.basename(home)
    argv, env = [*command, "chat", "--profile", profile, "--", text], for_our_command(env, root_of(home))
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, cwd="/", timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return f"That took over {_PATIENCE:g} seconds, and was given up. /{NAME} history shows what has been done."
    except (OSError, ValueError):
        return _MISSING
    return done.stdout.decode(errors="replace").strip() or _MISSING


def off_the_loop(work: Callable[[], str]) -> str | Awaitable[str]:
    """A gateway of 0.19.0 calls a command on its event loop, and awaits what that returns."""
    import asyncio  # here, since the commands import this package too

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return work()
    return asyncio.to_thread(work)


def let_past_a_busy_chat(gateway: Any, source: Any, answer: Callable[[str, str | None], str]) -> None:
    """Hermes takes a plugin's command in a busy chat for a message, and interrupts the turn. This steps in front.

    It relies on Hermes's insides, and raises, with nothing changed, if those have changed.
    """
    import asyncio

    if hasattr(gateway, "_adapter_for_source"):  # 0.19.0
        adapter, is_authorised = gateway._adapter_for_source(source), gateway._is_user_authorized
    else:
        adapter, is_authorised = gateway.adapters.get(source.platform), gateway._is_user_authorized_for_source
    refusal = gateway._check_slash_access
    usual = adapter._busy_session_handler
    if usual is None or getattr(usual, "is_ours", False):
        return

    async def reply(event: Any) -> None:
        text = refusal(event.source, NAME)
        text = text or await asyncio.to_thread(answer, event.get_command_args(), getattr(event.source, "profile", None))
        thread = {"thread_id": event.source.thread_id} if event.source.thread_id else None
        await adapter.send(event.source.chat_id, text, reply_to=event.message_id, metadata=thread)

    async def handler(event: Any, *more: object, **options: object) -> object:
        if event.get_command() != NAME or not is_authorised(event.source):
            return await usual(event, *more, **options)
        _tasks.add(task := asyncio.ensure_future(reply(event)))
        task.add_done_callback(_tasks.discard)
        return True

    vars(handler)["is_ours"] = True
    adapter.set_busy_session_handler(handler)


def keep_out_of_the_conversation() -> None:
    """`hermes send` would copy a notice, with its file names, into the transcript as the assistant's own words."""
    import importlib

    vars(importlib.import_module("gateway.mirror"))["mirror_to_session"] = lambda *_, **__: False
