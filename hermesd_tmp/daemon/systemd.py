"""Telling systemd how the daemon is doing.

sdnotify encodes latin-1, blocks on a full queue, never reconnects and swallows every error, so that a READY=1
can be lost without a trace. This wrapper sends ASCII, does not wait long, and connects again after a failure.
"""

import os

from sdnotify import SystemdNotifier


class Notifier:
    def __init__(self) -> None:
        self._notifier: SystemdNotifier | None = None
        self._status = ""
        usec = os.environ.get("WATCHDOG_USEC", "")
        is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self.watchdog_seconds = int(usec) / 1e6 if usec.isdigit() and is_ours else 0.0

    def send(self, state: str) -> bool:
        if not os.environ.get("NOTIFY_SOCKET"):
            return True
        try:
            if self._notifier is None:
                self._notifier = SystemdNotifier(debug=True)
                self._notifier.socket.settimeout(0.05)
            self._notifier.notify(state.encode("ascii", "backslashreplace").decode())
        except OSError:
            if self._notifier is not None:
                self._notifier.socket.close()
            self._notifier = None
            return False
        return True

    def set_status(self, text: str) -> None:
        if text != self._status and self.send(f"STATUS={text[:300]}"):
            self._status = text
