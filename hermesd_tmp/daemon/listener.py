"""Locking a home, and the socket that clients find its daemon on."""

import contextlib
import os
import socket
import stat

from hermesd_tmp.client import Client, at_address
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import locks, probes
from hermesd_tmp.linux.disk import FULL, leads_to
from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.settings.homes import UNSAVED, socket_paths
from hermesd_tmp.state.directory import StateDirectory, discard
from hermesd_tmp.text import shown

BACKLOG = 1024
ACTIVATED_FD = 3


class DaemonLock:
    """One daemon for a home, whatever socket each would listen on."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._fd: int | None = None

    def is_held(self) -> bool:
        return locks.is_held(self._root, locks.Lock.DAEMON)

    def renew(self) -> None:
        """Take the lock, or take it again if the home has been replaced. Raises if another daemon has it."""
        try:
            if self._fd is not None and os.path.samestat(os.stat(self._root), os.fstat(self._fd)):
                return
            fd = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return
        is_first, pid = self._fd is None, None
        has_lock = locks.take(fd, locks.Lock.DAEMON, 0.05)
        if is_first and not is_activated():  # a daemon of format 1 holds another kind of lock, but it answers
            with contextlib.suppress(Error), Client(self._root, timeout=1, in_process=False) as client:  # none does
                pid = client.ping()["pid"]
        if pid or not has_lock:
            os.close(fd)
            hint = "use it, or stop it first (systemctl --user stop hermesd-tmp.socket hermesd-tmp)"
            who = f" (pid {pid})" if pid else ""
            raise Error("already_running", f"a daemon{who} is already running for {shown(self._root)}", hint)
        if self._fd is not None:
            os.close(self._fd)
        self._fd = fd


def is_activated() -> bool:
    return os.environ.get("LISTEN_PID") == str(os.getpid()) and os.environ.get("LISTEN_FDS", "0") != "0"


class Listener:
    def __init__(self, state: StateDirectory) -> None:
        self.socket: socket.socket | None = None
        self.path = ""
        self._state, self._root = state, state.home
        # The socket of last resort is a link to one that backups skip: a socket would make them incomplete.
        self._link, self._target = f"{state.path}/sock", f"{UNSAVED}/daemon.sock"
        self._bound: os.stat_result | None = None  # None for systemd's socket, which is systemd's to mind

    def is_lost(self) -> bool:
        return self.socket is None or (self._bound is not None and not self._is_in_place())

    @property
    def is_in_home(self) -> bool:
        return self.path.startswith(f"{self._root}/")

    def open(self) -> None:
        """Leaves `socket` None on a disk too full for it: freeing space comes first, and the next tick retries."""
        self.close()
        if is_activated():
            self.socket = socket.socket(fileno=ACTIVATED_FD)
            self.socket.set_inheritable(False)
            self.path = os.fsdecode(self.socket.getsockname())
            return
        causes = []
        for path in socket_paths(self._root):
            try:
                try:
                    self._bind(path)
                except OSError as error:
                    if not self._state.spend_spares(error):
                        raise
                    self._bind(path)
            except OSError as error:
                if error.errno in FULL:
                    return
                causes.append(f"{shown(path)}: {error.strerror or error}")
            else:
                return
        raise Error("no_socket", f"cannot listen on {'; '.join(causes)}", "set HERMESD_TMP_SOCKET to a free path")

    def close(self) -> None:
        if self._is_in_place():
            discard(os.path.realpath(self.path))
            if self.path == self._link:
                discard(self._link)
        if self.socket is not None:
            self.socket.close()
        self.socket = self._bound = None

    def _is_in_place(self) -> bool:
        return self._bound is not None and leads_to(self.path, self._bound)

    def _bind(self, path: str) -> None:
        real = f"{self._state.path}/{self._target}" if path == self._link else path
        if real != path:
            self._state.ensure(insist=True)
            os.close(self._state.open(os.path.dirname(real)))
        _clear_stale(real)
        if real != path and not os.path.islink(path):
            _clear_stale(path)
            os.symlink(self._target, path)
        listener = socket.socket(socket.AF_UNIX)
        try:
            os.fchmod(listener.fileno(), 0o600)  # the file takes this mode from the start
            at_address(real, listener.bind)
            listener.listen(BACKLOG)
            self.socket, self.path, self._bound = listener, path, os.stat(path)
        except OSError:
            listener.close()
            raise


def _clear_stale(path: str) -> None:
    parent, name = os.path.split(path)
    with closing_fd(os.open(parent, os.O_PATH | os.O_DIRECTORY)) as directory:
        try:
            if not stat.S_ISSOCK(os.lstat(name, dir_fd=directory).st_mode):
                raise FileExistsError("it exists and is not a socket")
            if probes.is_listening(directory, name):
                raise FileExistsError("another daemon is listening there")
            os.unlink(name, dir_fd=directory)
        except FileNotFoundError:
            return
