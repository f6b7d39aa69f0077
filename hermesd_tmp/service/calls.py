"""The table of methods, and one call of one of them. `methods` fills the table."""

import contextlib
import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import disk
from hermesd_tmp.linux.space import Amount
from hermesd_tmp.linux.waiting import POOL_DEADLINE
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.reserve import Reserve
from hermesd_tmp.protocol import Json
from hermesd_tmp.report import advice, alerts, status
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.service import params as types
from hermesd_tmp.service.params import Param
from hermesd_tmp.text import shown

_CHECK_PATH = "check that path, its permissions and its file system"


def _at_once(_: Home, work: Callable[[], None]) -> None:
    with contextlib.suppress(OSError, Error):  # another process is at work, and the answer stands
        work()


class Service(NamedTuple):
    homes: Homes
    pauses: Pauses
    reserve: Reserve
    upkeep: Callable[[Home], status.Upkeep] | None = None  # in a daemon
    stalled_for: Callable[[Home], float] = lambda _: 0.0  # seconds for which its work has shown no progress
    afterwards: Callable[[Home, Callable[[], None]], None] = _at_once  # work for the worker that no answer waits for
    alerts: Callable[[Home], Sequence[Alert]] = lambda _: ()
    alert_guard: Callable[[], None] = lambda: None  # a command is about to run


@dataclass(slots=True)
class Call:
    """A request whose params have been checked."""

    method: "Method"
    params: Json
    service: Service
    asker: int  # the caller's pid as /proc has it, or 0 if it cannot be seen from here
    notify: Callable[[Json], None] | None  # sends the caller a progress report
    home: Home = field(init=False)

    @property
    def needs_worker(self) -> bool:
        trait = self.method.on_worker
        return trait if isinstance(trait, bool) else self.params.get(trait, False)

    def find_home(self) -> Home:
        try:
            self.home = self.service.homes.find(path := self.params.get("home"))
        except OSError as error:
            raise Error("io_error", f"{shown(path or 'the home')}: {error.strerror}", _CHECK_PATH) from None
        return self.home

    def run(self) -> Json:
        params = {name: value for name, value in self.params.items() if name != "home"}
        self.find_home()
        try:
            if self.method.needs_cache:
                self.home.caches.follow_cache_dir()
            return self.method.handler(self, **params)
        except OSError as error:
            raise named_error(self, error, self.home.path) from None


class Method(NamedTuple):
    handler: Callable[..., Json]
    params: dict[str, Param]
    on_worker: bool | str  # whether it reads or changes trees, or the param that makes it do so
    is_question: bool  # it is not worth answering once the caller has left
    deadline: float  # for one that waits beside the loop
    needs_cache: bool  # else it never waits for the disk of a cache_dir


METHODS: dict[str, Method] = {}
_HOME = Param(types.ABSOLUTE, "the Hermes home or profile; by default the one that the daemon was started for")


def method(
    wire_name: str,
    /,
    on_worker: bool | str = False,
    is_question: bool = False,
    deadline: float = POOL_DEADLINE,
    needs_cache: bool = True,
    **params: Param,
) -> Callable[[Callable[..., Json]], Callable[..., Json]]:
    def register(handler: Callable[..., Json]) -> Callable[..., Json]:
        METHODS[wire_name] = Method(handler, params | {"home": _HOME}, on_worker, is_question, deadline, needs_cache)
        return handler

    return register


def no_space(call: Call, directory: str, what: str, need: int = 0) -> Error:
    home = call.home
    if call.service.upkeep:
        helpful = next((alert.advice for alert in call.service.alerts(home) if alert.managed), None)
    else:  # no daemon has been measuring
        home.inventory.rescan(measure=True)
        helpful = advice.advise(home, [home.caches.current], advice.Blame(), Amount(need, 0))
    return alerts.no_space(home, directory, what, helpful)


def named_error(call: Call, error: OSError, directory: str) -> Error:
    if error.errno in disk.FULL:
        return no_space(call, directory, "your disk quota is used up" if error.errno == errno.EDQUOT else "no room")
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return Error("busy", "out of file descriptors", "close idle connections, or raise LimitNOFILE")
    where = shown(error.filename if isinstance(error.filename, str) else directory)
    return Error("io_error", f"{where}: {error.strerror}", _CHECK_PATH)
