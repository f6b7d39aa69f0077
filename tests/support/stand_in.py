"""A stand-in for Hermes: it loads the plugin, then evaluates one expression a line and prints the value as JSON."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
import time  # noqa: F401 (for the expressions)
import types

if installed := os.environ.get("TEST_PLUGIN"):  # as Hermes loads it
    spec = importlib.util.spec_from_file_location("installed", f"{installed}/__init__.py")
    hermes_plugin = sys.modules["installed"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(hermes_plugin)
else:
    from hermesd_tmp import hermes_plugin

hermes_plugin.daemon.PATIENCE = hermes_plugin.daemon.FIRST_PATIENCE = 2
hermes = sys.modules["hermes_constants"] = types.SimpleNamespace(home=os.path.expanduser("~/.hermes"))
hermes.get_hermes_home = lambda: hermes.home
hermes.register_hook = lambda name, hook: setattr(hermes, name, hook)
hermes.register_command = lambda name, handler, **_: vars(hermes).update(slash=handler)
hermes.register_tool = lambda handler, check_fn, **_: vars(hermes).update(
    has_tool=check_fn(), tool=lambda **args: json.loads(handler(args, session_id="chat"))
)


def turn(home=None):
    """What children get, and what Hermes itself uses."""
    hermes.home = home or hermes.home
    hermes.pre_llm_call(session_id="chat", anything_new=1)
    return os.environ.get("TMPDIR"), tempfile.gettempdir()


def notes(session="chat"):
    return (hermes.pre_llm_call(session_id=session) or {}).get("context")


def background(command, session="other"):
    call = {"tool_name": "terminal", "args": {"command": command, "background": True}, "session_id": session}
    hermes.pre_tool_call(**call, tool_call_id="2")
    pid = subprocess.Popen(["bash", "-c", command], start_new_session=True).pid
    hermes.post_tool_call(**call, tool_call_id="2")
    return pid


def terminal(command, session="chat", **more):
    """What the model gets back, once the daemon has had the reports."""
    call = {"tool_name": "terminal", "args": {"command": command, **more}, "session_id": session, "tool_call_id": "1"}
    hermes.pre_tool_call(**call)
    done = subprocess.run(
        ["bash", "-c", command], capture_output=True, text=True, cwd=more.get("workdir"), start_new_session=True
    )
    result = json.dumps({"output": (done.stdout + done.stderr).strip(), "exit_code": done.returncode})
    hermes.post_tool_call(**call, result=result)
    result = hermes.transform_tool_result(**call, result=result) or result
    reported = threading.Event()
    hermes.slash.__self__._reporter._later(reported.set)
    reported.wait()
    return json.loads(result)


exec(os.environ.get("TEST_BEFORE", ""))
hermes_plugin.register(hermes)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
