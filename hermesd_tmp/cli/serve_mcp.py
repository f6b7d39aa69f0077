"""`mcp`: starting the server or, without the SDK, saying how this installation gets it."""

import contextlib
import importlib.metadata
import json
import os
import shlex
import sys
import urllib.parse
from argparse import Namespace

from hermesd_tmp.cli import output
from hermesd_tmp.cli.commands import PATIENCE
from hermesd_tmp.cli.layout import wrap
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.mcp.tools import Tools


def serve_mcp(home: str, args: Namespace) -> int:
    try:
        from hermesd_tmp.mcp.server import serve
    except ImportError as error:
        message = f"the MCP server needs the extra [mcp], with version 2 of the SDK ({error.name} cannot be imported)"
        command = _install_command()
        status = output.fail(Error("unsupported", message, "install it", command=command), args.json)
        print(wrap(f"run: {command}", "  ", stream=sys.stderr), file=sys.stderr)
        return status
    tools = Tools(lambda timeout=PATIENCE: Client(home, timeout=timeout, clock=args.clock))
    with contextlib.closing(tools):
        serve(tools)
    return 0


def _install_command() -> str:
    """From where this installation came. By its name alone, pip would look on PyPI, where the project is not."""
    try:
        origin = json.loads(importlib.metadata.distribution("hermesd-tmp").read_text("direct_url.json") or "{}")
    except (importlib.metadata.PackageNotFoundError, ValueError):
        origin = {}
    url, source = urllib.parse.urlsplit(origin.get("url", "")), ["/path/to/clone[mcp]"]
    if vcs := origin.get("vcs_info"):
        revision = f"@{vcs['requested_revision']}" if "requested_revision" in vcs else ""
        source = [f"hermesd-tmp[mcp] @ {vcs['vcs']}+{origin['url']}{revision}"]
    elif url.scheme == "file" and os.path.exists(path := urllib.parse.unquote(url.path)):
        source = [f"{path}[mcp]"]
        if origin.get("dir_info", {}).get("editable"):
            source.insert(0, "--editable")
    # A system package has no venv to add to, and a venv of pipx has no pip of its own.
    has_pip = sys.prefix != sys.base_prefix and os.path.exists(f"{sys.prefix}/bin/pip")
    return shlex.join([*([f"{sys.prefix}/bin/pip", "install"] if has_pip else ["pipx", "install", "--force"]), *source])
