"""The service without a daemon: in the caller's process or, for root, in a child that has become the home's owner."""

import json
import os
import signal
import traceback
from collections.abc import Callable, Iterator

from hermesd_tmp import protocol
from hermesd_tmp.cache import cache_dirs
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.errors import Error
from hermesd_tmp.linux import process, uses
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.reserve import Reserve
from hermesd_tmp.protocol import Json
from hermesd_tmp.service.calls import METHODS, Service
from hermesd_tmp.service.methods import prepare
from hermesd_tmp.settings.homes import root_of
from hermesd_tmp.settings.owner import Owner, become
from hermesd_tmp.state.directory import StateDirectory

Progress = Callable[[Json], None] | None


class Local:
    def __init__(self, home: str, clock: Callable[[], float]) -> None:
        self._home, self._clock = home, clock
        self._service: Service | None = None

    def close(self) -> None:
        if self._service:
            self._service.homes.close()

    def call(self, method: str, params: Json, on_progress: Progress) -> Json:
        if self._service is None:
            homes = Homes(self._home, Runtime(self._clock))
            self._service = Service(homes, Pauses(homes), Reserve(homes.find(homes.root)))
        result = prepare(self._service, method, params, process.own_pid(), on_progress).run()
        return {key: list(value) if isinstance(value, Iterator) else value for key, value in result.items()}

    def call_as(self, owner: Owner, method: str, params: Json, on_progress: Progress) -> Json:
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                os.close(reader)
                self._answer(writer, owner, method, params)
            finally:
                os._exit(0)
        os.close(writer)
        try:
            with open(reader, "rb") as lines:
                for message in map(json.loads, lines):
                    if "error" in message:
                        raise protocol.error_in(message)
                    if "result" in message:
                        return dict(message["result"])
                    if on_progress:
                        on_progress(message["params"])
            raise Error(
                "internal", f"the process that acted as uid {owner[0]} has died", "run the command as that user"
            )
        finally:
            os.kill(child, signal.SIGINT)
            os.waitpid(child, 0)

    def _answer(self, fd: int, owner: Owner, method: str, params: Json) -> None:
        with open(fd, "wb") as pipe:

            def send(message: Json) -> None:
                pipe.write(protocol.encode(message))
                pipe.flush()

            try:
                if getattr(METHODS.get(method), "on_worker", False):
                    top = root_of(self._home)
                    others = [each.path for each in cache_dirs.listed(StateDirectory(top))]
                    uses.seen_as_root += uses.scan({top, os.path.realpath(top), *others}, lambda: None).uses
                become(owner)
                self._service = None
                result = self.call(method, params, lambda report: send(protocol.notification("progress", report)))
                self.close()
                send(protocol.success(None, result))
            except Error as error:
                send(protocol.failure(None, error))
            except Exception:
                send(protocol.failure(None, Error("internal", traceback.format_exc(), "run the command as its owner")))
