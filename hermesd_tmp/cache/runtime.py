"""What the cache needs from the process that it runs in. The defaults suit a one-off command."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from hermesd_tmp.events import Emit


@dataclass(frozen=True, slots=True)
class Runtime:
    clock: Callable[[], float] = time.time
    is_daemon: bool = False
    emit: Emit = lambda _: None
    heartbeat: Callable[[], None] = lambda: None  # long work is making progress; may raise Cancelled
    run_urgent_work: Callable[[], None] = lambda: None  # long work is between two entries, where other work may cut in
