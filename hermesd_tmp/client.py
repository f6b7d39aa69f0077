"""The client: it talks to the daemon that serves a home or, with none, runs the same service in-process.

While a daemon answers, this imports nothing heavy: `hermesd-tmp new` has to start about as fast as Python does.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import time

from hermesd_tmp import protocol
from hermesd_tmp.errors import Error
from hermesd_tmp.settings.homes import active_home, socket_paths
from hermesd_tmp.text import escape, shown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Any

    from hermesd_tmp.protocol import Json
    from hermesd_tmp.service.local import Local
    from hermesd_tmp.settings.owner import Owner

    StrPath = str | os.PathLike[str]

_LONGEST_ADDRESS = 107
_SEE_JOURNAL = "see journalctl --user -u hermesd-tmp"


def at_address(path: str, use: Callable[[str], None]) -> None:
    """Call bind or connect with a socket path of any length."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        use(path)
        return
    directory = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        use(f"/proc/self/fd/{directory}/{os.path.basename(path)}")
    finally:
        os.close(directory)


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end."""
    credentials = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")
    return credentials[0], credentials[1]


def _escaped(paths: Iterable[StrPath]) -> list[str] | None:
    return [escape(os.fspath(path)) for path in paths] or None


class Client:
    """One connection, for one thread. Methods return the protocol's results and raise `Error`.

    Paths go in as Python paths. In results they are in the protocol's escape; see `hermesd_tmp.unescape`.
    With `in_process=False`, a missing daemon is the error `no_daemon`. `clock` is for calls that run in-process.
    A call takes as long as it needs, but gives up once the daemon has shown no progress for `timeout` seconds.
    Root, given another user's home, acts as that user.
    """

    def __init__(
        self,
        home: StrPath | None = None,
        *,
        profile: str | None = None,
        socket_path: StrPath | None = None,
        timeout: float = 30.0,
        in_process: bool = True,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.home = os.path.abspath(home) if home is not None else active_home(profile)
        self.socket_path: str | None = None  # of the daemon that answered last
        self._paths = [os.fspath(socket_path)] if socket_path is not None else None
        self._timeout, self._in_process, self._clock = timeout, in_process, clock
        self._socket: socket.socket | None = None
        self._received = bytearray()
        self._local: Local | None = None
        self._last_id = 0

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._disconnect()
        if self._local is not None:
            self._local.close()
            self._local = None

    def call(self, method: str, /, *, on_progress: Callable[[Json], None] | None = None, **params: Any) -> Json:
        """Call any method, with params as they go on the wire."""
        if sys.platform != "linux":
            raise Error("unsupported", "this needs Linux", "elsewhere, only hermesd_tmp.resolve_temp_dir() works")
        params = {name: value for name, value in params.items() if value is not None}
        params.setdefault("home", escape(self.home))
        if self._socket is not None and (result := self._exchange(method, params, on_progress)) is not None:
            return result
        for path in self._paths or socket_paths(self.home, as_client=True, owner=(self._owner() or (None,))[0]):
            if self._connect(path):
                try:
                    if (result := self._exchange(method, params, on_progress)) is not None:
                        return result
                except Error as error:
                    if error.name != "wrong_home" or self._paths or params["home"] != escape(self.home):
                        raise
                    self._disconnect()
        self.socket_path = None
        if not self._in_process or self._paths:
            raise Error("no_daemon", f"no daemon serves {shown(self.home)}", "run hermesd-tmp install, or serve")
        return self._run_here(method, params, on_progress)

    def ping(self) -> Json:
        return self.call("ping")

    def sight(self) -> Json:
        return self.call("sight")

    def describe(self) -> Json:
        return self.call("describe")

    def resolve(self, env: Mapping[str, str] | None = None) -> Json:
        return self.call("resolve", env=self._env(env))

    def place(self, env: Mapping[str, str] | None = None) -> Json:
        return self.call("place", env=self._env(env))

    def session_open(
        self,
        name: str | None = None,
        *,
        pid: int | None = None,
        ttl: float | str | None = None,
        need: int | str | None = None,
        env: Mapping[str, str] | None = None,
        create: bool | None = None,
    ) -> Json:
        return self.call("session.open", name=name, pid=pid, ttl=ttl, need=need, create=create, env=self._env(env))

    def session_close(self, path: StrPath, delete: bool = False) -> Json:
        return self.call("session.close", path=escape(os.path.abspath(path)), delete=delete)

    def job_open(self, env: Mapping[str, str] | None = None) -> Json:
        return self.call("job.open", env=self._env(env))

    def status(self, env: Mapping[str, str] | None = None) -> Json:
        return self.call("status", env=self._env(env))

    def list(
        self,
        sort: str | None = None,
        limit: int | None = None,
        *,
        globs: Iterable[StrPath] = (),
        owner: str | None = None,
    ) -> Json:
        return self.call("list", sort=sort, limit=limit, globs=_escaped(globs), owner=owner, env=self._env())

    def match(self, glob: StrPath, among: str | None = None) -> Json:
        return self.call("match", glob=escape(os.fspath(glob)), among=among)

    def explain(self, path: StrPath) -> Json:
        return self.call("explain", path=escape(os.fspath(path)), env=self._env())

    def prune(
        self,
        *,
        dry_run: bool = False,
        older_than: float | str | None = None,
        age_by: str | None = None,
        empty_trash: bool = False,
        on_progress: Callable[[Json], None] | None = None,
        before: float | None = None,
    ) -> Json:
        options = {"dry_run": dry_run, "older_than": older_than, "age_by": age_by, "empty_trash": empty_trash}
        options["before"] = before
        return self.call("prune", on_progress=on_progress, progress=bool(on_progress), env=self._env(), **options)

    def remove(
        self,
        *names: StrPath,
        owner: str | None = None,
        dry_run: bool = False,
        after: float | None = None,
        before: float | None = None,
    ) -> Json:
        options: Json = {"owner": owner, "dry_run": dry_run, "after": after, "before": before}
        return self.call("remove", names=_escaped(names), env=self._env(), **options)

    def adopt(self, path: StrPath | None = None, yes: bool = False) -> Json:
        return self.call("adopt", path=path and escape(os.path.abspath(path)), yes=yes, env=self._env())

    def clean(self, *ids: str, dry_run: bool = False) -> Json:
        """A tool's own command runs from this process, since it might not work in the daemon's sandbox."""
        if self._in_process and any(each.strip().lower().partition("-")[0] in protocol.TOOLS for each in ids):
            params = {"ids": [*ids], "dry_run": dry_run, "env": self._env(), "home": escape(self.home)}
            return self._run_here("clean", params, None)
        return self.call("clean", ids=[*ids] or None, dry_run=dry_run, env=self._env())

    def du(self, path: StrPath | None = None, since: float | str | None = None) -> Json:
        return self.call("du", path=path and escape(os.path.abspath(path)), since=since)

    def trend(self, days: int | None = None) -> Json:
        return self.call("trend", days=days)

    def pin(self, path: StrPath, ttl: float | str | None = None) -> Json:
        return self.call("pin", path=escape(os.fspath(path)), ttl=ttl)

    def unpin(self, path: StrPath) -> Json:
        return self.call("unpin", path=escape(os.fspath(path)))

    def history(self, limit: int | None = None) -> Json:
        return self.call("history", limit=limit)

    def restore(self, name: StrPath) -> Json:
        return self.call("restore", name=escape(os.fspath(name)))

    def resume(self, *pids: int) -> Json:
        return self.call("resume", pids=[*pids] or None)

    def stop(self, *pids: int) -> Json:
        return self.call("stop", pids=[*pids] or None)

    def make_room(self) -> Json:
        return self.call("make_room")

    def attribute(
        self,
        owner: str | None = None,
        *,
        title: str | None = None,
        program: str | None = None,
        since: float | None = None,
        until: float | None = None,
        running: bool | None = None,
        paths: Iterable[StrPath] = (),
    ) -> Json:
        times = {"since": since, "until": until, "running": running}
        named = _escaped(map(os.path.abspath, paths))
        return self.call("attribute", on_progress=None, owner=owner, title=title, program=program, paths=named, **times)

    def brief(self, failed_at: float | None = None, paths: Iterable[StrPath] = (), summary: bool = False) -> Json:
        named = _escaped(map(os.path.abspath, paths))
        return self.call("brief", failed_at=failed_at, paths=named, summary=summary, env=self._env())

    def notify(self, channel: str, dry_run: bool = False) -> Json:
        return self.call("notify", channel=channel, dry_run=dry_run or None)

    def subscribe(self, timeout: float | None = None) -> Iterator[Json]:
        """Events from this moment on. The connection is theirs from now; use another Client for calls."""
        self.call("subscribe")

        def events() -> Iterator[Json]:
            while True:
                yield (self._await(watchful=True) if timeout is None else self._receive_within(timeout))["params"]

        return events()

    def _connect(self, path: str) -> bool:
        deadline = time.monotonic() + self._timeout
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(self._timeout)
        while True:
            try:
                at_address(path, connection.connect)
                break
            except BlockingIOError:  # its backlog is full
                if time.monotonic() > deadline:
                    connection.close()
                    raise Error("busy", f"the daemon at {shown(path)} accepts no connection", "try again") from None
                time.sleep(0.01)
            except OSError:
                connection.close()
                return False
        # The environment is about to be sent, so whoever listens must be us or root (systemd).
        if os.geteuid() and peer_of(connection)[1] not in (0, os.geteuid()):
            connection.close()
            return False
        self._socket, self.socket_path = connection, path
        return True

    def _disconnect(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        self._received.clear()

    def _exchange(self, method: str, params: Json, on_progress: Callable[[Json], None] | None) -> Json | None:
        """The result, or None if the daemon had gone before the request could be sent."""
        assert self._socket is not None
        self._last_id += 1
        try:
            self._socket.sendall(protocol.encode(protocol.notification(method, params) | {"id": self._last_id}))
        except OSError:
            self._disconnect()
            return None
        while True:
            message = self._await(watchful=method != "ping")
            if "error" in message and message["id"] in (self._last_id, None):
                raise protocol.error_in(message)
            if message.get("id") == self._last_id:
                result: Json = message["result"]
                return result
            if on_progress and message.get("method") == "progress":
                on_progress(message["params"])

    def _await(self, watchful: bool) -> Json:
        """The next message. While there is none, a second connection asks whether the daemon is getting anywhere."""
        if not watchful:
            return self._receive_within(self._timeout)
        while (message := self._receive(self._timeout / 2)) is None:
            try:
                with Client(self.home, socket_path=self.socket_path, timeout=self._timeout / 2) as other:
                    if other.ping().get("stalled_for", 0) < self._timeout:
                        continue
            except Error as error:
                if error.name == "busy" and other.socket_path:
                    continue  # it has answered that it is full
            return self._receive_within(0.001, self._timeout)
        return message

    def _receive_within(self, seconds: float, in_all: float | None = None) -> Json:
        if (message := self._receive(seconds)) is None:
            self._disconnect()
            raise Error("timeout", f"the daemon has shown no progress for {in_all or seconds:g} s", _SEE_JOURNAL)
        return message

    def _receive(self, timeout: float) -> Json | None:
        searched = 0
        try:
            while (end := self._received.find(b"\n", searched)) < 0:
                if self._socket is None:
                    raise ConnectionError
                if self._socket.gettimeout() != timeout:
                    self._socket.settimeout(timeout)
                searched = len(self._received)
                self._received += self._socket.recv(65536)
                if len(self._received) == searched:
                    raise ConnectionError
        except TimeoutError:
            return None
        except OSError:
            self._disconnect()
            raise Error("disconnected", "the daemon closed the connection", _SEE_JOURNAL) from None
        message: Json = json.loads(self._received[:end])
        del self._received[: end + 1]
        return message

    def _run_here(self, method: str, params: Json, on_progress: Callable[[Json], None] | None) -> Json:
        from hermesd_tmp.service.local import Local

        self._local = self._local or Local(self.home, self._clock)
        if owner := self._owner():
            return self._local.call_as(owner, method, params, on_progress)
        return self._local.call(method, params, on_progress)

    def _owner(self) -> Owner | None:
        if sys.platform != "linux" or os.geteuid():
            return None
        from hermesd_tmp.settings.owner import owner_of

        return owner_of(self.home)

    def _env(self, env: Mapping[str, str] | None = None) -> dict[str, str]:
        if env is None and (owner := self._owner()):
            from hermesd_tmp.settings.owner import environment_of

            env = environment_of(owner)
        return {escape(name): escape(value) for name, value in (os.environ if env is None else env).items()}
