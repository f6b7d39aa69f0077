"""Short work that may have to wait, beside the loop. If it hangs, only that thread is lost."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from hermesd_tmp.errors import Error
from hermesd_tmp.linux.pool import Pool
from hermesd_tmp.linux.waiting import POOL_DEADLINE

_T = TypeVar("_T")
_pool = Pool("pool", 32)


def run_in_pool(work: Callable[[], _T], deadline: float = POOL_DEADLINE) -> "asyncio.Future[_T]":
    loop = asyncio.get_running_loop()
    future: asyncio.Future[_T] = loop.create_future()
    late = Error(
        "timeout", f"a file system has not answered for {deadline:g} s", "see hermesd-tmp status, and try again"
    )
    timer = loop.call_later(deadline, _complete, future, None, late)
    future.add_done_callback(lambda _: timer.cancel())
    _pool.submit(lambda: None if future.done() else run_for(future, work))
    return future


def run_for(future: "asyncio.Future[_T]", work: Callable[[], _T]) -> None:
    """Do the work on this thread, and hand its outcome to the future's loop."""
    try:
        outcome: tuple[_T | None, Exception | None] = work(), None
    except Exception as error:
        outcome = None, error
    on_loop(future.get_loop(), _complete, future, *outcome)


def on_loop(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: object) -> None:
    with contextlib.suppress(RuntimeError):  # it has closed
        loop.call_soon_threadsafe(callback, *arguments)


def _complete(future: "asyncio.Future[Any]", result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
