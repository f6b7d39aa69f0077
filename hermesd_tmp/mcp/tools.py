"""The tools. None deletes, and since their results leave the machine, none has the arguments of another process."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin.tool import expanded, explanation, offers, space
from hermesd_tmp.linux.waiting import once_measured
from hermesd_tmp.protocol import Json
from hermesd_tmp.text import quoted, unescape

_PAUSES = (0.1, 0.5, 2.0)  # before each new try: a daemon that is dying may still accept a connection
_PATIENCE_AT_EXIT = 1.0  # the agent is waiting, and the lease ends with this process anyway


class Tool(NamedTuple):
    description: str
    is_read_only: bool
    required: Mapping[str, str] = {}  # each argument is a string; by name, what it means
    optional: Mapping[str, str] = {}

    def schema(self) -> Json:
        arguments = {**self.required, **self.optional}
        properties = {name: {"type": "string", "description": about} for name, about in arguments.items()}
        return {"type": "object", "properties": properties, "required": [*self.required]}


_PATH = {"path": "The absolute path of a temp file or directory."}
TOOLS = {
    "temp_dir": Tool(
        "Get a private temp directory on real disk. Use it instead of /tmp, which may be RAM. Each call gives the same "
        "one. It is kept while this session runs, and afterwards is deleted once idle for days.",
        is_read_only=False,
    ),
    "pin": Tool(
        "Keep a temp file or directory from being deleted, however idle. The whole temp entry that it is in stays.",
        is_read_only=False,
        required=_PATH,
        optional={"duration": "How long, like 12h or 7d. Default: until the user unpins it."},
    ),
    "explain": Tool("Say why a temp path is kept, or when and why it was deleted.", is_read_only=True, required=_PATH),
    "restore": Tool(
        "Bring back a temp path that has lately expired. Never overwrites.", is_read_only=False, required=_PATH
    ),
    "space": Tool("Check the free disk space for temp files, as before a large download or build.", is_read_only=True),
    "offers": Tool("List what has been filling the disk, and what the user could delete.", is_read_only=True),
}


class Tools:
    """For one thread at a time. Each call connects anew, so the daemon may come and go between two."""

    def __init__(self, connect: Callable[..., Client]) -> None:
        self._connect = connect
        self._session = f"mcp-{os.urandom(4).hex()}"  # by its name, a directory that was deleted is made again
        self._leased: set[str] = set()  # more than one if the settings have changed

    def call(self, name: str, arguments: Json) -> Json:
        """Raises Error."""
        checked = _checked(name, arguments)
        for pause in _PAUSES if name != "restore" else ():  # the others can be done twice
            try:
                return self._call(name, checked)
            except Error as error:
                if error.name != "disconnected":
                    raise
            time.sleep(pause)
        return self._call(name, checked)

    def close(self) -> None:
        """So that the directory's idle time counts from now."""
        for path in self._leased:
            with contextlib.suppress(Error), self._connect(_PATIENCE_AT_EXIT) as client:  # it has been released
                client.session_close(unescape(path))

    def _call(self, name: str, arguments: dict[str, str]) -> Json:
        path = expanded(unescape(arguments.get("path", "")))
        with self._connect() as client:
            match name:
                case "temp_dir":
                    return self._open(client)
                case "pin":
                    return client.pin(path, arguments.get("duration"))
                case "explain":
                    return explanation(client.explain(path), "the tool restore")
                case "offers":
                    return offers(client.clean())
                case "restore":
                    return client.restore(path)
            return space(once_measured(client.status), [note["text"] for note in client.call("brief")["notes"]])

    def _open(self, client: Client) -> Json:
        session = client.session_open(self._session, pid=os.getpid())
        if session["path"] not in self._leased:
            self._leased.add(session["path"])
            with contextlib.suppress(OSError):  # nobody reads it
                sys.stderr.writelines(f"hermesd-tmp: warning: {each}\n" for each in session["warnings"])
        return {"path": session["path"]}


def _checked(name: str, arguments: Json) -> dict[str, str]:
    """Models send null or "" for what they mean to leave out."""
    tool, given = TOOLS[name], {key: value for key, value in arguments.items() if value not in (None, "")}
    known = [*tool.required, *tool.optional]
    for key, value in given.items():
        if key not in known:
            hint = f"it takes {' and '.join(known) or 'none'}"
            raise Error("invalid_params", f"{name} has no argument {quoted(key)}", hint)
        if not isinstance(value, str):
            raise Error("invalid_params", f"{key} is {quoted(value)}, which is not a string", "see the tool's schema")
    for key in tool.required.keys() - given.keys():
        raise Error("invalid_params", f"{name} needs {key}", "see the tool's schema")
    return given
