"""Channels that a test can read: `notify_command`, a stand-in for `hermes send`, and a desktop."""

import json
import subprocess
import threading

from jeepney import DBusAddress, MessageType, new_method_call, new_method_return
from jeepney.io.blocking import open_dbus_connection

from support.world import IS_ROOT, USER, require_programs, until

AWKWARD = "$(touch x)\n<b>`id` @everyone MEDIA:x"


class Pager:
    """A program that keeps what it is given, and fails while the file `down` exists."""

    def __init__(self, world, name="page"):
        self.path, self.down, self._log = (world.top / f"bin/{name}{end}" for end in ("", ".down", ".log"))
        keep = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()]))"
        script = f'[ -e {self.down} ] && echo unreachable && exit 7\n{world.program[0]} -c "{keep}" "$@" >> {self._log}'
        world.write(self.path, f"#!/bin/sh\n{script}\n").chmod(0o755)
        world.env["PATH"] = f"{self.path.parent}:{world.env['PATH']}"

    def calls(self):
        text = self._log.read_text() if self._log.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def notices(self):
        return [json.loads(text) for _, text in self.calls()]

    def states(self):
        return [notice["state"] for notice in self.notices()]

    def wait(self, state, count=1):
        return until(lambda: [each for each in self.notices() if each["state"] == state][count - 1 :])[0]


def desktop(world):
    """A real session bus with a notification service that takes markup. Returns what that has been sent."""
    require_programs("dbus-daemon")
    address, shown = world.env["DBUS_SESSION_BUS_ADDRESS"], []
    policy = '<policy context="default"><allow user="*"/><allow own="*"/><allow send_destination="*"/>'
    config = f'<busconfig><listen>{address}</listen>{policy}<allow receive_sender="*"/></policy></busconfig>'
    path = world.write(world.top / "bus.conf", config)
    command = ["dbus-daemon", f"--config-file={path}", "--print-address"]
    if IS_ROOT:  # the bus turns away a user who has no account
        accounts = world.write(world.top / "passwd", f"root:x:0:0::/:/bin/sh\ntest:x:{USER}:{USER}::/:/bin/sh\n")
        command[:0] = "unshare", "-m", "sh", "-c", f'mount --bind {accounts} /etc/passwd; exec "$@"', "-"
    daemon = world.spawn(*command, stdout=subprocess.PIPE, user=0)
    daemon.stdout.readline()
    bus = open_dbus_connection(address)
    itself = DBusAddress("/org/freedesktop/DBus", *["org.freedesktop.DBus"] * 2)
    bus.send_and_get_reply(new_method_call(itself, "RequestName", "su", ("org.freedesktop.Notifications", 0)))

    def serve():
        while True:
            try:
                message = bus.receive()
            except OSError:
                return
            if message.header.message_type is MessageType.method_call:
                shown.extend([message.body] * bool(message.body))
                bus.send(new_method_return(message, *(("u", (1,)) if message.body else ("as", (["body-markup"],)))))

    thread = threading.Thread(target=serve)
    thread.start()
    world.cleanup.callback(lambda: (world.end(daemon), thread.join(), bus.close()))
    return shown
