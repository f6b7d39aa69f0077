"""A service that systemd starts while another daemon has the home waits for its turn.

Failing would not do: each client starts it again, until the service and its socket hit the start limit for good.
"""

import contextlib
import select
import signal
import socket
import sys

from hermesd_tmp import protocol
from hermesd_tmp.daemon.listener import ACTIVATED_FD, DaemonLock, is_activated
from hermesd_tmp.daemon.systemd import Notifier
from hermesd_tmp.errors import Error

_PERIOD = 0.5


def take(lock: DaemonLock) -> None:
    """Raises Error if another daemon has the lock, unless the socket is systemd's."""
    try:
        lock.renew()
    except Error as error:
        if not is_activated():
            raise
        _stand_by(lock, error.message)


def _stand_by(lock: DaemonLock, cause: str) -> None:
    # Clients go on to the next socket after this error, and so reach the other daemon.
    refusal = Error("wrong_home", f"the service stands by, as {cause}", "stop that daemon, and the service takes over")
    print(f"Standing by: {cause}", file=sys.stderr, flush=True)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the settings have yet to be read
    notifier, is_ready = Notifier(), False
    with socket.fromfd(ACTIVATED_FD, socket.AF_UNIX, socket.SOCK_STREAM) as listener:
        while True:
            notifier.set_status(f"Standing by: {cause}")
            is_ready = is_ready or notifier.send("READY=1")
            notifier.send("WATCHDOG=1")
            is_asked = select.select([listener], [], [], _PERIOD)[0]
            if not lock.is_held():
                with contextlib.suppress(Error):  # a third daemon has been first
                    return lock.renew()  # whoever has asked is still in the backlog
            if is_asked:
                with contextlib.suppress(OSError, Error):  # it has left, or has sent no request
                    _refuse(listener, refusal)


def _refuse(listener: socket.socket, refusal: Error) -> None:
    with listener.accept()[0] as connection, connection.makefile("rb") as lines:
        connection.settimeout(_PERIOD)
        request = protocol.decode(lines.readline(protocol.MAX_REQUEST))
        connection.sendall(protocol.encode(protocol.failure(protocol.id_of(request), refusal)))
