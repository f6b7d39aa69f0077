"""`watch`: events as they happen, across restarts of the daemon."""

import json
import sys
import time
from typing import NoReturn

from hermesd_tmp.cli.commands import PATIENCE
from hermesd_tmp.cli.render import event_line
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import locks
from hermesd_tmp.settings.homes import root_of

_RETRY = 0.05


def watch(home: str, as_json: bool) -> NoReturn:
    """With no daemon at its start, it fails."""
    has_watched = False
    while True:
        events = None
        with Client(home, in_process=False, timeout=PATIENCE) as client:
            try:
                events = client.subscribe()
                if has_watched or sys.stderr.isatty():
                    print("The daemon is back." if has_watched else "Watching; Ctrl-C ends it.", file=sys.stderr)
                has_watched = True
                for event in events:
                    print(json.dumps(event) if as_json else event_line(event), flush=True)
            except Error:
                if not has_watched:
                    raise
                if events is not None:
                    print("The daemon has gone; waiting for it.", file=sys.stderr)
        time.sleep(_RETRY)
        # To connect to systemd's socket would start a daemon that somebody has just stopped.
        while not locks.is_held(root_of(home), locks.Lock.DAEMON):
            time.sleep(_RETRY)
