"""What the cache needs from the process that it runs in. The defaults suit a one-off command."""

import time
from collections.abc import Callable
from dataclasses import dataclass


def _nothing(*_: object, **__: object) -> None:
    pass


@dataclass(frozen=True, slots=True)
class Runtime:
    clock: Callable[[], float] = time.time
    report: Callable[..., None] = _nothing  # (event, message, **fields), for the log
    publish: Callable[..., None] = _nothing  # (event, **fields), for subscribers
    heartbeat: Callable[[], None] = _nothing  # long work is making progress; may raise Cancelled
    run_urgent_work: Callable[[], None] = _nothing  # long work is between two entries, where urgent work may cut in
    bulk: Callable[[str], None] = _nothing  # a great many entries of this home are about to go
