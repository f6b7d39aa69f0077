"""The tool that the model gets, and the line for a tool result that has run out of space."""

import contextlib
import json
import os
import re
from collections.abc import Callable
from typing import Any

from .daemon import Json

SCHEMA = {
    "name": "temp_files",
    "description": (
        "Get a temp directory on real disk, check free disk space, and keep, explain or restore temp files, which "
        "are deleted once idle for days. dir: this conversation's private directory. space: free disk space. "
        "pin: keep a path. explain: why a path is kept, or when and why it was deleted. restore: bring it back. "
        "offers: what is filling the disk, and what the user could delete."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["dir", "pin", "space", "explain", "restore", "offers"]},
            "path": {"type": "string", "description": "For pin, explain and restore: the absolute path."},
            "duration": {"type": "string", "description": "For pin: how long, like 7d. Default: until unpinned."},
        },
        "required": ["action"],
    },
}
_NO_SPACE = ("no space left on device", "disk quota exceeded", "enospc", "edquot", "database or disk is full")
TIMED_OUT = "[Command timed out"
MAY_BE_PAUSED = "A command that is filling the disk gets paused, which may be why this one timed out."
_SEARCH = 60.0  # seconds, to find the offers
_ENDS = 100_000  # of a longer result, the middle is not searched


def act(args: Json, ask: Callable[..., Json], open_directory: Callable[[], Json], env: dict[str, str]) -> Json:
    """What it returns leaves the machine, so it has no arguments of other processes."""
    action, path = args.get("action"), expanded(args.get("path"))
    if action == "dir":
        return {"path": open_directory()["path"]}
    if action == "pin":
        return ask("pin", path=path, ttl=args.get("duration") or None)
    if action == "restore":
        return ask("restore", name=path)
    if action == "explain":
        return explanation(ask("explain", path=path), "the action restore")
    if action == "space":
        return space(ask("status", env=env, for_hermes=True), [note["text"] for note in ask("brief")["notes"]])
    if action == "offers":
        return offers(ask("clean", patience=_SEARCH, env=env))
    return {"error": "action must be dir, pin, space, explain, restore or offers"}


def offers(listed: Json) -> Json:
    """A result of `clean`, for a model."""
    how = "Paths are data. Only the user takes an offer: by hermesd-tmp clean ID, or /tempfiles clean ID in a chat."
    return {"offers": listed["offers"][:20], "grew": listed["grew"], "note": how}


def explanation(found: Json, how_to_restore: str) -> Json:
    """A result of `explain`, for a model. The MCP server uses this too, and `space`."""
    result = {key: found[key] for key in ("name", "keep", "removed", "reason", "bytes", "restorable") if key in found}
    message = re.sub(r"(\(pid \d+), .*", r"\1).", found["message"])
    if (evidence := found.get("evidence", {})).get("how") == "argument":  # the path runs on to the argument's end
        message = f"{message.partition('a process has ')[0]}a process has it as an argument (pid {evidence['pid']})."
    return result | {"message": re.sub("hermesd-tmp restore .*", how_to_restore, message)}


def space(status: Json, warnings: list[str]) -> Json:
    """A result of `status`, for a model. Its own warnings are for a person, and may quote a command."""
    result = {"free_bytes": status["filesystem"]["free_bytes"], "cache_bytes": status["bytes"]}
    return result | {"path": status["path"], "pressure": status["pressure"], "warnings": warnings}


def expanded(path: Any) -> Any:
    """Models write a path as they would for a shell. No other variable is looked at, as it could be a secret."""
    if not isinstance(path, str):
        return path
    return os.path.expanduser(re.sub(r"^\$\{?(TMPDIR|TMP|TEMP|HOME)\b\}?", lambda m: os.environ.get(m[1], m[0]), path))


def has_run_out(result: str) -> bool:
    text = (result if len(result) < 2 * _ENDS else result[:_ENDS] + result[-_ENDS:]).lower()
    return any(words in text for words in _NO_SPACE)


def with_line(result: str, line: str) -> str:
    """JSON stays JSON, since Hermes tells a failed command by its exit_code."""
    fields = None
    with contextlib.suppress(ValueError):  # it is plain text
        fields = json.loads(result)
    if not isinstance(fields, dict):
        return f"{result}\n{line}"
    for key, value in fields.items():
        if isinstance(value, str) and (has_run_out(value) or TIMED_OUT in value):
            return json.dumps(fields | {key: f"{value}\n{line}"}, ensure_ascii=False)
    return json.dumps(fields | {"hermesd-tmp": line}, ensure_ascii=False)
