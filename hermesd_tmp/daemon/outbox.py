"""Notices on their way: one queue for each channel, in order, tried again after a failure. It belongs to the loop."""

import asyncio
import collections
import dataclasses
import functools
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from hermesd_tmp.cache.home import Home
from hermesd_tmp.daemon.threads import run_in_pool
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Problem, Topic
from hermesd_tmp.notify import handoff
from hermesd_tmp.notify.announcer import Memory
from hermesd_tmp.notify.episodes import Notice
from hermesd_tmp.notify.wording import on_the_wire
from hermesd_tmp.quantities import HOUR, MINUTE

_RETRIES = (5, 15, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR)
_MOST_WAITING = 20


@dataclass(slots=True)
class _Letter:
    subject: object
    home: Home
    notice: Notice
    time: float
    failures: int = 0


@dataclass(slots=True)
class _Queue:
    letters: collections.deque[_Letter] = field(default_factory=lambda: collections.deque(maxlen=_MOST_WAITING))
    is_sending: bool = False
    retry_at: float = 0.0


class Outbox:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.failures: dict[str, Problem] = {}  # by channel; replaced, never changed
        self._queues: dict[str, _Queue] = collections.defaultdict(_Queue)
        self._channels: dict[Home, list[str]] = {}

    def follow(self, channels: dict[Home, list[str]]) -> None:
        """At each tick, with the channels that the settings have now."""
        self._channels = channels
        self.failures = {key: each for key, each in self.failures.items() if any(key in c for c in channels.values())}
        for channel in self._queues:
            self._send_next(channel)

    def post(self, subject: object, homes: Iterable[Home], notice: Notice) -> None:
        """Each channel gets it once, from the first of the homes that has it."""
        senders: dict[str, Home] = {}
        for home in homes:
            senders = dict.fromkeys(self._channels.get(home, ()), home) | senders
        for channel, home in senders.items():
            queue = self._queues[channel]
            for letter in (each for each in queue.letters if each.subject is subject):
                letter.notice = _outdated(letter)
            queue.letters.append(_Letter(subject, home, notice, home.runtime.clock()))
            queue.retry_at = 0.0
            self._send_next(channel)

    def _send_next(self, channel: str) -> None:
        queue = self._queues[channel]
        letter = queue.letters[0] if queue.letters and not queue.is_sending else None
        if letter and letter.home.runtime.clock() >= queue.retry_at:
            queue.is_sending, notice = True, on_the_wire(letter.notice, letter.home, letter.time)
            send = functools.partial(handoff.send, letter.home.path, channel, notice)
            run_in_pool(send, handoff.DEADLINE).add_done_callback(functools.partial(self._sent, channel, letter))

    def _sent(self, channel: str, letter: _Letter, outcome: "asyncio.Future[str | None]") -> None:
        queue, home, title = self._queues[channel], letter.home, letter.notice.title
        queue.is_sending, error = False, outcome.exception()
        self.failures = {key: each for key, each in self.failures.items() if key != channel}
        if error is None and outcome.result():
            home.emit(Topic.NOTICE_SENT, f"Sent to {channel}: {title}", channel=channel)
            if self.memory.keep(letter.subject):
                run_in_pool(self.memory.ledger.flush)
        elif error and not (isinstance(error, Error) and error.name == "not_found"):
            message = f"a notice could not be sent to {channel}: {error}"
            self.failures |= {channel: Problem("notify", message, "hermesd-tmp doctor --notify sends a test")}
            letter.failures += 1
            may_retry = letter.failures <= len(_RETRIES)
            fate = "it is tried again" if may_retry else "it is given up"
            home.emit(Topic.NOTICE_FAILED, f"A{message[1:]}; {fate}", channel=channel)
            if may_retry:
                queue.retry_at = home.runtime.clock() + _RETRIES[letter.failures - 1]
                return
        if letter in queue.letters:
            queue.letters.remove(letter)
        self._send_next(channel)


def _outdated(letter: _Letter) -> Notice:
    """It still tells what happened. But its command may do harm by now: a pid is soon another process's."""
    if not (notice := letter.notice).command:
        return notice
    when = time.strftime("%F %R", time.localtime(letter.time))
    message = notice.message.rpartition("\n")[0] or notice.message
    return dataclasses.replace(notice, message=f"{message}\nThat was at {when}; a newer notice follows.", command="")
