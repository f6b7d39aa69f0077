"""Accepting clients, within limits, and sending events to those who subscribe."""

import asyncio
import contextlib
import os
import resource
import socket
import time

from hermesd_tmp import protocol
from hermesd_tmp.client import peer_of
from hermesd_tmp.daemon.aside import on_loop
from hermesd_tmp.daemon.connection import Connection
from hermesd_tmp.daemon.worker import Workers
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Emit, Event, Topic
from hermesd_tmp.service.calls import Service

MAX_CONNECTIONS = 1024
_OWN_DESCRIPTORS = 128  # that clients can never take from a sweep
_STALLED = 5.0  # at the limit, a connection that has been silent this long makes way
_QUIET = 10.0  # between two log messages about refused clients


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OWN_DESCRIPTORS
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class Server:
    def __init__(self, service: Service, workers: Workers, emit: Emit) -> None:
        self.service, self.workers, self.emit = service, workers, emit
        self.subscribers: dict[Connection, str | None] = {}  # to the home that it follows, or None for all
        self.last_heard = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._connections: dict[Connection, asyncio.Task[None]] = {}
        self._listener: socket.socket | None = None
        self._refused_at = float("-inf")
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = MAX_CONNECTIONS if soft < 0 else min(MAX_CONNECTIONS, max(soft - _OWN_DESCRIPTORS, soft // 4))

    def listen(self, listener: socket.socket | None) -> None:
        if self._listener is not None:
            self._loop.remove_reader(self._listener)
        self._listener = listener
        if listener is not None:
            listener.setblocking(False)
            self._loop.add_reader(listener, self._accept, listener)

    def publish(self, fields: dict[str, object]) -> None:
        """From any thread."""
        line = protocol.encode(protocol.notification("event", fields))
        on_loop(self._loop, self._deliver, fields.get("home"), line)

    def tick(self) -> None:
        """A subscriber that has only closed its sending side stays. Drop those who have really gone."""
        for connection in [each for each in self.subscribers if each.has_hung_up and each.has_left()]:
            connection.transport.abort()

    def forget(self, connection: Connection) -> None:
        self._connections.pop(connection, None)
        self.subscribers.pop(connection, None)

    def refuse(self, message: str) -> None:
        if time.monotonic() - self._refused_at >= _QUIET:
            self._refused_at = time.monotonic()
            self.emit(Event(Topic.CLIENT_REFUSED, message))

    def _deliver(self, home: object, line: bytes) -> None:
        for connection, wanted in list(self.subscribers.items()):
            if wanted in (None, home):
                connection.notify(line)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(32):
            try:
                client, _address = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                # Out of descriptors. The backlog holds the client; asking again at once would spin.
                self.refuse(f"Cannot accept connections for now: {error.strerror}")
                self._loop.remove_reader(listener)
                self._loop.call_later(0.1, lambda: self.listen(self._listener))
                return
            client.setblocking(False)
            pid, uid = peer_of(client)
            if uid not in (0, os.geteuid()):
                error_ = Error("forbidden", f"this daemon does not serve uid {uid}", "run your own")
                self._turn_away(client, pid, error_)
            elif len(self._connections) >= self._limit and not self._make_way():
                self._turn_away(client, pid, Error("busy", f"{self._limit} clients are connected", "try again"))
            else:
                connection = Connection(self, pid)
                self._connections[connection] = self._loop.create_task(self._adopt(connection, client))

    async def _adopt(self, connection: Connection, client: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, client)
        except OSError:
            client.close()
            self.forget(connection)

    def _make_way(self) -> bool:
        idle = (each for each in self._connections if not each.is_working and each not in self.subscribers)
        stalest = min(idle, key=lambda each: each.last_heard, default=None)
        if stalest is None or time.monotonic() - stalest.last_heard < _STALLED or not self._connections[stalest].done():
            return False
        stalest.transport.abort()
        self.forget(stalest)
        return True

    def _turn_away(self, client: socket.socket, pid: int, error: Error) -> None:
        self.refuse(f"Refused pid {pid}: {error.message}")
        with client, contextlib.suppress(OSError):
            client.send(protocol.encode(protocol.failure(None, error)))
            client.recv(65536)  # closing over unread data would reset the connection
