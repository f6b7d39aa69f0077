"""`resolve --export`: lines for a shell's rc file.

Every shell evaluates them, so they come whole or not at all, and soon. Where the cache would serve worse than /tmp,
the variables stay unset.
"""

import os
import shlex
import sys
from argparse import Namespace

from hermesd_tmp.cli import output, variables
from hermesd_tmp.client import Client
from hermesd_tmp.hermes_plugin.environment import CEILING, TEMP
from hermesd_tmp.linux import probes, process
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.settings.placement import directory_at, drawback
from hermesd_tmp.settings.resolve import unusable
from hermesd_tmp.text import escape, printable, shown, unescape

_PATIENCE = 3.0  # a login waits for this; systemd may only now be starting the daemon
_NAMES = (*TEMP, *variables.OF_AGENTS, CEILING, variables.RECORD)


def export(home: str, args: Namespace) -> int:
    before, given = dict(os.environ), variables.as_given(os.environ)
    after, warnings = _follow(home, given) if given.get("TMPDIR") else _resolve(home, given, args)
    changes = {name: after.get(name) for name in _NAMES if name in after or name in before}
    changes = {name: value for name, value in changes.items() if name not in given or value != given[name]}
    if args.json:
        escaped = {name: value and escape(value) for name, value in changes.items()}
        output.print_json({"variables": escaped, "warnings": warnings})
    else:
        line = _for_fish if (_parent() if args.export == "auto" else args.export) == "fish" else _for_sh
        lines = [line(name, value) for name, value in changes.items()]
        text = "".join(f"{printable(each) if sys.stdout.isatty() else each}\n" for each in lines)
        sys.stdout.buffer.write(os.fsencode(text))
    output.warn(warnings)
    return 0


def _follow(home: str, given: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """TMPDIR is the user's, or that of `run` or of Hermes. The other variables go where it goes."""
    path = given["TMPDIR"]
    is_usable = path.startswith("/") and Reach(home, lambda _: None).can_touch(path) and not unusable(path)
    short = variables.spelled(path) if is_usable else None
    return variables.pointed_at(short, given) if short else given, []


def _resolve(home: str, given: dict[str, str], args: Namespace) -> tuple[dict[str, str], list[str]]:
    """Its own warnings are left to `resolve` and `doctor`, as each new shell would repeat them."""
    for name in os.environ.keys() - given.keys():  # an earlier answer would count as the user's choice
        del os.environ[name]
    with Client(home, timeout=_PATIENCE, clock=args.clock) as client:
        found = client.resolve()
    path = unescape(found["path"])
    if found["source"] == "fallback":
        why = "the cache cannot be used; hermesd-tmp resolve says why"
    elif not (why := _drawback(path, found["managed"])):
        if short := variables.spelled(path):
            env = variables.pointed_at(short, given)
            return variables.with_ceiling(path, env) if found["managed"] else env, []
        why = f"{shown(path)} is too long to hold Unix sockets, and no link to it can be made in /var/tmp or /tmp"
    return given, [f"TMPDIR is not set, because {why}"]


def _drawback(path: str, is_managed: bool) -> str:
    """Looked at from this process, which may have other mounts and rights than the daemon."""
    if is_managed and os.stat(path).st_uid != os.geteuid():
        return f"{shown(path)} is another user's; check HOME and HERMES_HOME"
    if refusal := probes.socket_refusal(path):
        return f"no Unix socket can be bound in {shown(path)} ({refusal}); see hermesd-tmp doctor"
    return str(drawback(directory_at(path), directory_at("/tmp"), is_chosen=not is_managed) or "")


def _parent() -> str:
    """The shell that is asking. $SHELL is only the one that the user logs in with."""
    return os.fsdecode(process.read_if_there(f"/proc/{os.getppid()}/comm").strip())


def _for_sh(name: str, value: str | None) -> str:
    return f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};"


def _for_fish(name: str, value: str | None) -> str:
    if value is None:
        return f"set -e -g {name};"
    quoted = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"set -gx {name} '{quoted}';"
