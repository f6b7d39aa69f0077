"""Accepting clients, within limits."""

import asyncio
import contextlib
import os
import resource
import socket
import time

from hermesd_tmp import protocol
from hermesd_tmp.client import peer_of
from hermesd_tmp.daemon.connection import Clients, Connection
from hermesd_tmp.errors import Error

MAX_CONNECTIONS = 1024
_OWN_DESCRIPTORS = 128  # that clients can never take from a sweep
_STALLED = 5.0  # at the limit, a connection that has been silent this long makes way


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OWN_DESCRIPTORS
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):  # a sandbox forbids it
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


class Server:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._loop = asyncio.get_running_loop()
        self._listener: socket.socket | None = None
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = MAX_CONNECTIONS if soft < 0 else min(MAX_CONNECTIONS, max(soft - _OWN_DESCRIPTORS, soft // 4))

    def listen(self, listener: socket.socket | None) -> None:
        if self._listener is not None:
            self._loop.remove_reader(self._listener)
        self._listener = listener
        if listener is not None:
            listener.setblocking(False)
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(32):
            try:
                client, _address = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                # Out of descriptors. The backlog holds the client; asking again at once would spin.
                self._clients.refuse(f"Cannot accept connections for now: {error.strerror}")
                self._loop.remove_reader(listener)
                self._loop.call_later(0.1, lambda: self.listen(self._listener))
                return
            client.setblocking(False)
            pid, uid = peer_of(client)
            if uid not in (0, os.geteuid()):
                error_ = Error("forbidden", f"this daemon does not serve uid {uid}", "run your own")
                self._turn_away(client, pid, error_)
            elif len(self._clients.connected) >= self._limit and not self._make_way():
                self._turn_away(client, pid, Error("busy", f"{self._limit} clients are connected", "try again"))
            else:
                connection = Connection(self._clients, pid)
                self._clients.connected[connection] = self._loop.create_task(self._adopt(connection, client))

    async def _adopt(self, connection: Connection, client: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: connection, client)
        except OSError:
            client.close()
            self._clients.forget(connection)

    def _make_way(self) -> bool:
        connected = self._clients.connected
        idle = (each for each in connected if not each.is_working and each not in self._clients.subscribers)
        stalest = min(idle, key=lambda each: each.last_heard, default=None)
        if stalest is None or time.monotonic() - stalest.last_heard < _STALLED or not connected[stalest].done():
            return False
        stalest.transport.abort()
        self._clients.forget(stalest)
        return True

    def _turn_away(self, client: socket.socket, pid: int, error: Error) -> None:
        self._clients.refuse(f"Refused pid {pid}: {error.message}")
        with client:
            with contextlib.suppress(OSError):  # it has left
                client.send(protocol.encode(protocol.failure(None, error)))
            with contextlib.suppress(OSError):  # it has sent nothing yet
                client.recv(65536)  # closing over unread data would reset the connection
