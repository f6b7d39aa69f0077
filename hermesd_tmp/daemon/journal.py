"""Logging: structlog to the journal's native socket under systemd, and to standard error otherwise.

Standard output would give the journal no fields, and a newline in a file name would forge an entry.
A thread does the writing, behind a bounded queue, so that a slow reader never stalls the daemon.
"""

import contextlib
import logging
import os
import queue
import socket
import threading
import time
from collections.abc import MutableMapping
from typing import Any

import structlog

from hermesd_tmp.events import ERROR, INFO, LOGGED, NOTICE, WARNING, WITH_LINES, Event, Topic
from hermesd_tmp.hermes_plugin.starter import LONGEST_LOG
from hermesd_tmp.text import printable

JOURNAL_SOCKET = "/run/systemd/journal/socket"
_QUEUE = 5000
_LONGEST_FIELD = 8000  # the journal refuses a datagram of a few hundred kB
_LEVELS = {ERROR: ("error", 31), WARNING: ("warning", 33), NOTICE: ("notice", 36), INFO: ("info", 2)}

_RENAMED = {"name": "entry", "home": "hermes_home"}

_Fields = dict[str, str]


def journal_socket() -> str | None:
    """The journal's socket, if standard error leads there too."""
    found = os.fstat(2)
    return JOURNAL_SOCKET if os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}" else None


class Log:
    def __init__(self, journal: str | None, stream: int = 2, file: str | None = None) -> None:
        """`file` is where the stream leads, if it is ours to keep short."""
        self._journal, self._stream, self._file = journal, stream, file
        self._is_terminal = os.isatty(stream)
        self._colour = self._is_terminal and not os.environ.get("NO_COLOR")
        self._queue: queue.Queue[_Fields | None] = queue.Queue(_QUEUE)
        self._dropped = 0
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.settimeout(5)
        self._logger = structlog.BoundLogger(self, [_as_journal_fields], {})
        self._thread = threading.Thread(target=self._write_all, name="log", daemon=True)
        self._thread.start()

    def write(self, event: Event) -> None:
        if event.message:
            self._logger.msg(str(event.topic), **{**event.fields, "message": event.message})

    def msg(self, **fields: str) -> None:
        """Where structlog delivers."""
        try:
            self._queue.put_nowait(fields)
        except queue.Full:
            self._dropped += 1

    def capture_libraries(self) -> None:
        write = self.write

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                message = f"{record.name}: {record.getMessage()}"
                write(Event(Topic.LIBRARY_WARNING, message, {"traceback": self.format(record)}))

        logging.basicConfig(level=logging.WARNING, handlers=[Handler()])

    def close(self, patience: float) -> None:
        with contextlib.suppress(queue.Full):  # nobody reads the log
            self._queue.put_nowait(None)
        self._thread.join(patience)

    def _write_all(self) -> None:
        with self._socket:
            while (fields := self._queue.get()) is not None:
                self._write(fields)
                if self._dropped and self._queue.empty():
                    dropped, self._dropped = self._dropped, 0
                    message = f"{dropped:,} log messages were dropped, as nothing was reading them"
                    self.write(Event(Topic.LOG_DROPPED, message))

    def _write(self, fields: _Fields) -> None:
        priority = int(fields["PRIORITY"])
        message = fields["MESSAGE"].replace("\n", "\n  " if self._is_terminal else " ")  # a file has a line for each
        if self._journal:
            try:
                self._socket.sendto(b"".join(map(_encode, fields.items())), self._journal)
                return
            except OSError:
                line = f"<{priority}>{message}"
        else:
            word, colour = _LEVELS[priority]
            level = f"\x1b[{colour}m{word:7}\x1b[0m" if self._colour else f"{word:7}"
            line = f"{time.strftime('%F %T')} {level} {message}"
            if priority == ERROR and "TRACEBACK" in fields:
                line += f" [{fields['TRACEBACK']}]"
        with contextlib.suppress(OSError):  # nobody reads it, or its disk is full
            os.write(self._stream, f"{line}\n".encode())
        if self._file and os.fstat(self._stream).st_size > LONGEST_LOG:
            self._rotate(self._file)

    def _rotate(self, file: str) -> None:
        try:
            os.replace(file, f"{file}.1")
            fresh = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError:  # it has been deleted, or the disk is full
            os.ftruncate(self._stream, 0)
            return
        for stream in (1, self._stream):
            os.dup2(fresh, stream)
        os.close(fresh)


def _as_journal_fields(_: object, __: str, event: MutableMapping[str, Any]) -> _Fields:
    kind = LOGGED[event["event"]]
    event = {**event, "message_id": kind.message_id, "priority": kind.priority, "syslog_identifier": "hermesd-tmp"}
    scalars = {key: value for key, value in event.items() if isinstance(value, str | int | float)}
    fields = {_RENAMED.get(key, key).upper(): printable(str(value)[:_LONGEST_FIELD]) for key, value in scalars.items()}
    if event["event"] in map(str, WITH_LINES):
        fields["MESSAGE"] = "\n".join(map(printable, event["message"][:_LONGEST_FIELD].split("\n")))
    return fields


def _encode(field: tuple[str, str]) -> bytes:
    name, value = (each.encode() for each in field)
    separator = b"\n" + len(value).to_bytes(8, "little") if b"\n" in value else b"="
    return name + separator + value + b"\n"
