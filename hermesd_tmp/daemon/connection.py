"""The connected clients. Each one's requests are answered in order, and it is not read from while it is not reading."""

import asyncio
import select
import time
import traceback
from collections.abc import Iterator
from typing import Any, cast

from hermesd_tmp import protocol
from hermesd_tmp.daemon.threads import on_loop, run_in_pool
from hermesd_tmp.daemon.worker import Workers
from hermesd_tmp.errors import Cancelled, Error
from hermesd_tmp.events import Emit, Event, Topic
from hermesd_tmp.linux.syscalls import trim_heap
from hermesd_tmp.linux.waiting import WouldWait
from hermesd_tmp.protocol import Json
from hermesd_tmp.quantities import MIB
from hermesd_tmp.service.calls import Call, Service
from hermesd_tmp.service.methods import prepare
from hermesd_tmp.text import escape

MOST_UNREAD = MIB  # of notifications; answers are bounded by not reading further requests
_MANY_PIECES = 20
_QUIET = 10.0  # between two log messages about refused clients
_TURN = 16  # requests, before other clients get theirs
_BUFFER = memoryview(bytearray(64 * 1024))  # shared: it is emptied before the loop reads again


class Clients:
    def __init__(self, service: Service, workers: Workers, emit: Emit) -> None:
        self.service, self.workers, self.emit = service, workers, emit
        self.connected: dict[Connection, asyncio.Task[None]] = {}  # to the task that sets it up
        self.subscribers: dict[Connection, str | None] = {}  # to the home that it follows, or None for all
        self.last_heard = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._refused_at = float("-inf")

    def publish(self, fields: dict[str, object]) -> None:
        """From any thread."""
        line = protocol.encode(protocol.notification("event", fields))
        on_loop(self._loop, self._deliver, fields.get("home"), line)

    def tick(self) -> None:
        """A subscriber that has only closed its sending side stays. Drop those who have really gone."""
        for connection in [each for each in self.subscribers if each.has_hung_up and each.has_left()]:
            connection.transport.abort()

    def forget(self, connection: "Connection") -> None:
        self.connected.pop(connection, None)
        self.subscribers.pop(connection, None)

    def refuse(self, message: str) -> None:
        if time.monotonic() - self._refused_at >= _QUIET:
            self._refused_at = time.monotonic()
            self.emit(Event(Topic.CLIENT_REFUSED, message))

    def _deliver(self, home: object, line: bytes) -> None:
        for connection, wanted in list(self.subscribers.items()):
            if wanted in (None, home):
                connection.notify(line)


class Connection(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self, clients: Clients, pid: int) -> None:
        self.last_heard = time.monotonic()
        self.has_hung_up = False
        self.is_gone = False
        self._clients, self._pid = clients, pid
        self._loop = asyncio.get_running_loop()
        self._lines = protocol.Lines()
        self._task: asyncio.Task[None] | None = None
        self._is_writable = asyncio.Event()
        self._is_writable.set()
        self._held_back: bytearray | None = None  # events, while half an answer has been sent

    @property
    def is_working(self) -> bool:
        return self._task is not None

    def has_left(self) -> bool:
        """Whether the client has closed both directions, which goes unnoticed while it is not being read from."""
        poller = select.poll()
        try:
            poller.register(self.transport.get_extra_info("socket"), 0)
        except (ValueError, OSError):
            return True
        return bool(poller.poll(0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_gone = True
        self._is_writable.set()
        self._clients.forget(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self.last_heard = self._clients.last_heard = time.monotonic()
        self._lines.feed(bytes(_BUFFER[:nbytes]))
        self._pump()

    def eof_received(self) -> bool:
        self.has_hung_up = True
        self._lines.feed(b"\n")
        self._pump()
        return True  # `echo request | socat` still waits for its answer

    def pause_writing(self) -> None:
        self._is_writable.clear()

    def resume_writing(self) -> None:
        self._is_writable.set()
        self._loop.call_soon(self._pump)

    def notify(self, line: bytes) -> None:
        if self.transport.is_closing():
            return
        if self.transport.get_write_buffer_size() + len(self._held_back or b"") > MOST_UNREAD:
            self._clients.refuse(f"Dropped pid {self._pid}, which is not reading its events")
            self.transport.abort()
        elif self._held_back is None:
            self.transport.write(line)
        else:
            self._held_back += line

    def _pump(self) -> None:
        for _ in range(_TURN):
            if self._task or not self._is_writable.is_set() or self.transport.is_closing():
                break
            try:
                line = self._lines.take()
                if line is None:
                    if not self.has_hung_up:
                        self.transport.resume_reading()
                    elif self not in self._clients.subscribers:
                        self.transport.close()
                    return
                if line.strip():
                    self._handle(protocol.decode(line))
            except Error as error:
                self._send(protocol.failure(None, error))
        else:
            self._loop.call_soon(self._pump)
        self.transport.pause_reading()

    def _handle(self, message: Any) -> None:
        step = message if isinstance(message, list) else self._begin(message)
        if isinstance(step, list | Call):
            self._task = self._loop.create_task(self._answer_later(message, step))
        else:
            self._send(step)

    def _begin(self, request: Any) -> Json | Call | None:
        """The response, or a call that the loop cannot run, or None for a notification."""
        try:
            protocol.check_request(request)
        except Error as error:
            return protocol.failure(protocol.id_of(request), error)
        try:
            call = prepare(
                self._clients.service, request["method"], request.get("params"), self._pid, self._send_progress
            )
            return call if call.needs_worker else self._success(request, call, call.run())
        except WouldWait:
            return call
        except Exception as error:
            return self._failure(request, error)

    async def _finish(self, request: Any, step: Json | Call | None) -> Json | None:
        if not isinstance(step, Call):
            return step

        def work() -> Json:
            # A queue of questions from clients that have left would hold up everybody else.
            return {} if step.method.is_question and self.has_left() else step.run()

        try:
            if not step.needs_worker:
                return self._success(request, step, await run_in_pool(work, step.method.deadline))
            try:
                home = step.find_home()
            except WouldWait:
                home = await run_in_pool(step.find_home)
            return self._success(request, step, await self._clients.workers.of(home).run(work))
        except Exception as error:
            return self._failure(request, error)

    def _success(self, request: Json, call: Call, result: Json) -> Json | None:
        if request["method"] == "subscribe" and not self.is_gone:
            self._clients.subscribers[self] = escape(call.home.path) if "home" in call.params else None
        return protocol.success(request["id"], result) if "id" in request else None

    async def _answer_later(self, message: Any, step: Call | list[Any]) -> None:
        try:
            if isinstance(step, Call):
                response = await self._finish(message, step)
                if response and isinstance(response.get("result", {}).get("entries"), Iterator):
                    await self._send_in_pieces(response)
                else:
                    self._send(response)
                return
            responses = []
            for request in step:
                if response := await self._finish(request, self._begin(request)):
                    responses.append(response)
                await asyncio.sleep(0)
            self._send(responses)
        finally:
            self._task = None
            self.last_heard = time.monotonic()
            self._loop.call_soon(self._pump)

    def _failure(self, request: Json, error: Exception) -> Json | None:
        if not isinstance(error, Error):
            message = f"{request['method']} failed unexpectedly: {error!r}"
            trace = "".join(traceback.format_exception(error))
            self._clients.emit(Event(Topic.TASK_FAILED, message, {"traceback": trace}))
            error = Error("internal", message, "this is a bug; the daemon's log has the traceback")
        return protocol.failure(request["id"], error) if "id" in request else None

    def _send(self, response: object) -> None:
        if response and not self.transport.is_closing():
            self.transport.write(protocol.encode(response))

    async def _send_in_pieces(self, response: Json) -> None:
        """As fast as the client reads, with other clients served in between."""
        self._held_back, count = bytearray(), 0
        for count, piece in enumerate(protocol.pieces(response)):  # noqa: B007
            if self.transport.is_closing():
                break
            self.transport.write(piece)
            await asyncio.sleep(0)
            await self._is_writable.wait()
        events, self._held_back = self._held_back, None
        self.notify(bytes(events))
        if count > _MANY_PIECES:
            self._loop.call_later(0.1, run_in_pool, trim_heap)

    def _send_progress(self, report: Json) -> None:
        """On the worker. Whoever was watching the progress and has gone, pressed Ctrl-C."""
        if self.is_gone:
            raise Cancelled
        self._loop.call_soon_threadsafe(self.notify, protocol.encode(protocol.notification("progress", report)))
