"""A stand-in for Hermes: it loads the plugin, then evaluates one expression a line and prints the value as JSON."""

import json
import os
import sys
import tempfile
import types

from hermesd_tmp import hermes_plugin

hermes_plugin.daemon.PATIENCE = hermes_plugin.daemon.FIRST_PATIENCE = 2
hermes = sys.modules["hermes_constants"] = types.SimpleNamespace(home=os.path.expanduser("~/.hermes"))
hermes.get_hermes_home = lambda: hermes.home
hermes.register_hook = lambda name, hook: setattr(hermes, name, hook)
hermes.register_tool = lambda handler, check_fn, **_: vars(hermes).update(
    has_tool=check_fn(), tool=lambda **args: json.loads(handler(args, session_id="chat"))
)


def turn(home=None):
    """What children get, and what Hermes itself uses."""
    hermes.home = home or hermes.home
    hermes.pre_llm_call(session_id="chat", anything_new=1)
    return os.environ.get("TMPDIR"), tempfile.gettempdir()


hermes_plugin.register(hermes)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
