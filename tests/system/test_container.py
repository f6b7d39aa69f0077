"""The manual's recipe for Hermes's Docker image, in namespaces with that image's user and paths."""

import os
import re
import shlex
import subprocess
import sys

from support import interpreter
from support.model import scripted_model
from support.ntfy import ntfy_server
from support.world import HERMES_BIN, IS_ROOT, REPO, require, until

UID = 10000
PYTHON = os.path.realpath(sys.executable)
# As pid 1. On its way out it tells every process to stop, as s6 does.
INIT = """
mount -t tmpfs -o mode=755 image /opt; mkdir /opt/data /opt/hermes /opt/bin /opt/wheels
mount --bind {volume} /opt/data; mount --bind {packages} /opt/hermes; mount --bind {wheels} /opt/wheels
cp {hermes} /opt/bin/hermes
mount -t tmpfs -o mode=1777 tmp /tmp
trap '[ $$ = 1 ] && kill -TERM -1; sleep 2; exit' USR1
setpriv --reuid={uid} --regid={uid} --clear-groups sh -ec {command} &
wait $!
"""


def test_the_recipe_survives_a_new_container(world, build, system_python):
    require(IS_ROOT and (HERMES_BIN / "hermes").exists(), "needs root, and Hermes: run make hermes")
    interpreter.open_to_all()
    volume, wheels = world.mkdir(world.top / "volume"), world.mkdir(world.top / "wheels")
    subprocess.run([system_python, "-m", "pip", "wheel", "-q", "-w", wheels, build / "source"], check=True)
    (packages,) = HERMES_BIN.parent.glob("lib/python*/site-packages")
    start = "import site; site.addsitedir('/opt/hermes'); from hermes_cli.main import main; main()"
    hermes = world.write(world.top / "hermes", f"#!{PYTHON}\n{start}\n")
    hermes.chmod(0o755)
    url, _ = world.cleanup.enter_context(scripted_model([]))
    model = f"model: {{provider: custom, default: mock, base_url: '{url}', api_key: x, context_length: 128000}}\n"
    world.write(volume / "config.yaml", f"{model}security: {{tirith_enabled: false}}\n")
    subprocess.run(["chown", "-R", f"{UID}:{UID}", volume], check=True)
    world.env = {"HOME": "/opt/data", "HERMES_HOME": "/opt/data", "PATH": "/opt/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
    world.env |= {"NTFY_TOPIC": "ann", "NTFY_ALLOWED_USERS": "ann"}
    world.env |= {"NTFY_HOME_CHANNEL": "ann", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/opt/wheels"}

    def container(command):
        paths = {"volume": volume, "packages": packages, "wheels": wheels, "hermes": hermes}
        script = INIT.format(uid=UID, command=shlex.quote(command), **paths)
        return ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script]

    recipe = re.search(r"sh -ec '(.*?)'", (REPO / "docs/operating.md").read_text(), re.S)[1]
    said = world.run(*container(recipe.replace("SOURCE", "hermesd-tmp")), user=0, cwd="/").stdout
    assert "the plugin starts the daemon" in said and "home channel on ntfy" in said
    for _ in range(2):
        chat = world.cleanup.enter_context(ntfy_server())
        world.env["NTFY_SERVER_URL"] = chat.url
        running = world.spawn(*container("exec hermes gateway run"), user=0, cwd="/", stdout=subprocess.DEVNULL)
        assert chat.has_listener.wait(120)
        log = volume / "logs/hermesd-tmp.log"
        until(lambda: log.read_text().count(" serves ") > log.read_text().count("Stopping"))  # noqa: B023
        chat.say("ann", "/tempfiles doctor")
        report = " ".join(until(lambda: [text for text in chat.replies if "plugin" in text])[0].split())  # noqa: B023
        assert "answers as pid" in report and "loaded by Hermes" in report and "home channel on ntfy" in report
        subprocess.run(["pkill", "-USR1", "-P", str(running.pid)], check=True)
        running.wait(60)
        assert (volume / "cache/hermesd-tmp/stopped").exists()
