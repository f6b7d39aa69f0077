"""The daemon's life: start, tick, reload, stop."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping

from hermesd_tmp import __version__
from hermesd_tmp.cache.disks import Disk
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.daemon import standby
from hermesd_tmp.daemon.connection import Clients
from hermesd_tmp.daemon.disk_monitor import DiskMonitor, end_spells
from hermesd_tmp.daemon.journal import Log, journal_socket
from hermesd_tmp.daemon.listener import DaemonLock, Listener
from hermesd_tmp.daemon.observer import Condition, Observation, Observer
from hermesd_tmp.daemon.outbox import Outbox
from hermesd_tmp.daemon.schedule import Schedule
from hermesd_tmp.daemon.server import Server, raise_descriptor_limit
from hermesd_tmp.daemon.systemd import Notifier
from hermesd_tmp.daemon.takeover import end_plugin_s_daemon, forget_stop, note_stop
from hermesd_tmp.daemon.tasks import Task
from hermesd_tmp.daemon.threads import on_loop, run_in_pool
from hermesd_tmp.daemon.watcher import Watcher
from hermesd_tmp.daemon.worker import ORDINARY, Workers, heartbeat, run_urgent_work
from hermesd_tmp.errors import Error
from hermesd_tmp.events import PUBLISHED, Event, Failures, Topic
from hermesd_tmp.hermes_plugin import starter
from hermesd_tmp.linux import probes
from hermesd_tmp.linux.waiting import forbid_waiting
from hermesd_tmp.notify.announcer import HomeAnnouncer, Memory
from hermesd_tmp.pressure.guard import Guard
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.reserve import Reserve
from hermesd_tmp.quantities import format_size
from hermesd_tmp.report.alerts import Alert
from hermesd_tmp.report.status import Upkeep
from hermesd_tmp.service.calls import Service
from hermesd_tmp.settings.homes import root_of
from hermesd_tmp.text import counted, printable, shown

# A tick costs up to 2 ms of CPU time, so at one a second it would be over the idle budget of 0.1 %.
TICK, QUIET_TICK, QUIET_AFTER = 1.0, 6.0, 10.0
# The loop gives up the GIL at each system call, and waits this long to get it back from a busy worker.
_SWITCH_INTERVAL = 0.0001


def serve(home: str, clock: Callable[[], float] = time.time) -> None:
    """Run until SIGTERM or SIGINT. Raises Error or OSError if it cannot start."""
    root = root_of(home)
    os.makedirs(root, 0o700, exist_ok=True)
    lock = DaemonLock(root)
    if not (log_file := os.environ.get(starter.LOG_VARIABLE)):
        end_plugin_s_daemon(root)
    standby.take(lock)
    forget_stop(root)
    raise_descriptor_limit()
    probes.ignore_sigio()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.freeze()
    log = Log(journal_socket(), file=log_file)
    log.capture_libraries()

    async def run() -> None:
        await Daemon(home, clock, lock, log).run()

    try:
        asyncio.run(run())
    finally:
        log.close(0.2)


class Daemon:
    def __init__(self, home: str, clock: Callable[[], float], lock: DaemonLock, log: Log) -> None:
        self._loop = asyncio.get_running_loop()
        self._clock, self._lock, self._log = clock, lock, log
        self._workers = Workers(self._loop, lambda: self._guard.is_in_haste)
        self._notifier = Notifier()
        runtime = Runtime(clock, True, self._emit, heartbeat, run_urgent_work)
        self._homes = Homes(home, runtime)
        self._top = self._homes.find(self._homes.root)
        self._pauses, reserve = Pauses(self._homes, self._pauses_change), Reserve(self._top)
        self._guard = Guard(self._top, self._pauses, reserve)
        self._watcher = Watcher(self._emit, self._guard.alert)
        self._observer = Observer(self._homes, self._pauses, reserve, self._emit)
        self._schedules: dict[Home, Schedule] = {}
        self._monitors: dict[str, DiskMonitor] = {}
        self._listener = Listener(self._top.store.state)
        live = self._upkeep, self._workers.silent_for, self._afterwards, self._alerts, self._guard.alert
        self._clients = Clients(Service(self._homes, self._pauses, reserve, *live), self._workers, self._emit)
        self._server = Server(self._clients)
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._timer: asyncio.Handle | None = None
        self._is_ready = False  # as far as systemd has been told
        self._is_open = self._must_reload = self._is_observing = False
        self._observed = asyncio.Event()
        self._failures = Failures("Upkeep", self._top.emit)
        self._outbox = Outbox(Memory(self._top.store.ledger))  # last, as reading the ledger may emit an event
        end_spells(self._top.store.ledger)

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._stop)
        self._loop.add_signal_handler(signal.SIGHUP, self._reload)
        try:
            self._listener.open()
            where = shown(self._listener.path) or "no socket yet, as the disk is full"
            message = f"hermesd-tmp {__version__} serves {shown(self._homes.root)} on {where}"
            self._emit(Event(Topic.DAEMON_STARTED, message))
            forbid_waiting()
            self._tick()
            await self._observed.wait()
            # Clients wait in the backlog until the entries are listed, so that a subscriber misses nothing.
            while not self._stopped.done() and not all(each.measuring.has_listed for each in self._schedules.values()):
                await asyncio.sleep(0.002)
            self._is_open = True
            self._server.listen(self._listener.socket)
            self._tell_systemd()
            self._tick()
            self._feed_watchdog()
            await self._stopped
        finally:
            self._notifier.send("STOPPING=1")
            if self._timer:
                self._timer.cancel()
            self._guard.close()
            self._follow({}, {})
            with contextlib.suppress(OSError, Error):  # the home hangs, and the sentinel knows the jobs
                await run_in_pool(self._pauses.sync)
            self._server.listen(None)
            self._listener.close()
            self._workers.stop(self._homes.close, 0.4)
            self._watcher.close()

    def _stop(self, error: Error | None = None) -> None:
        if self._stopped.done():
            return
        if error:
            self._stopped.set_exception(error)
        else:
            self._emit(Event(Topic.DAEMON_STOPPING, "Stopping"))
            note_stop(self._top.store.state)
            self._stopped.set_result(None)

    def _reload(self) -> None:
        self._notifier.send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        self._is_ready, self._must_reload = False, True
        self._tick()

    def _tick(self) -> None:
        if self._is_observing:
            return
        if self._timer:
            self._timer.cancel()
        self._is_observing, reload, self._must_reload = True, self._must_reload, False

        def observe() -> tuple[Observation, bool]:
            self._lock.renew()
            is_lost = self._listener.is_lost()
            return self._observer.observe(reload, is_lost and self._listener.is_in_home), is_lost

        run_in_pool(observe).add_done_callback(self._act)

    def _act(self, observed: "asyncio.Future[tuple[Observation, bool]]") -> None:
        self._is_observing = False
        self._observed.set()
        is_quiet = not self._pauses.current and time.monotonic() - self._clients.last_heard >= QUIET_AFTER
        delay = QUIET_TICK if is_quiet else TICK
        try:
            observation, socket_is_lost = observed.result()
            if self._stopped.done():
                return
            self._follow(observation.homes, observation.orders.disks)
            self._guard.follow(observation.orders, dict(self._monitors))
            for home, schedule in self._schedules.items():
                delay = min(delay, schedule.tick(observation.homes[home]))
            top = observation.homes.get(self._top)
            if socket_is_lost and self._is_open and not (self._listener.is_in_home and top and top.is_left_alone):
                self._server.listen(None)
                self._listener.open()
                self._server.listen(self._listener.socket)
            self._failures.note(None)
        except Exception as error:
            if isinstance(error, Error) and error.name == "already_running":
                self._stop(error)
            else:
                self._failures.note(error)
        self._clients.tick()
        if self._is_open and not self._must_reload:
            self._tell_systemd()
        self._timer = self._loop.call_later(0 if self._must_reload else delay, self._tick)

    def _follow(self, homes: Mapping[Home, Condition], disks: Mapping[str, Disk]) -> None:
        """Keep one schedule for each home, and one monitor for each disk."""
        self._outbox.follow({home: each.channels for home, each in homes.items()})
        for home, schedule in list(self._schedules.items()):
            if home not in homes or schedule.worker is not self._workers.of(home):
                self._schedules.pop(home).measuring.stop()
        for home, condition in homes.items():
            if home not in self._schedules:
                self._schedules[home] = Schedule(home, condition, self._workers.of(home), self._watcher, self._outbox)
        for device in self._monitors.keys() - disks.keys():
            self._monitors.pop(device).stop()
        for device, disk in disks.items():
            if device not in self._monitors:
                worker = self._workers.of(next(iter(disk.roots or disk.paths)))
                self._monitors[device] = DiskMonitor(disk, worker, self._pauses, self._top, self._outbox)
            self._monitors[device].watch(disk)

    def _upkeep(self, home: Home) -> Upkeep:
        """From any thread."""
        if (schedule := self._schedules.get(home)) is None:  # it is new, or cannot be read
            self._loop.call_soon_threadsafe(self._tick)
            return Upkeep({"pid": os.getpid()}, self._clock(), refreshing=True)

        def update_alerts() -> None:
            for monitor in self._monitors.values():
                monitor.update_alert()

        return schedule.upkeep(self._alerts(home), list(self._outbox.failures.values()), update_alerts)

    def _alerts(self, home: Home) -> list[Alert]:
        """From any thread."""
        return [alert for each in list(self._monitors.values()) if (alert := each.alert_for(home))]

    def _pauses_change(self) -> None:
        """From any thread."""
        self._guard.alert()
        for monitor in list(self._monitors.values()):
            monitor.nudge()

    def _afterwards(self, home: Home, work: Callable[[], None]) -> None:
        """From any thread."""
        on_loop(
            self._loop, lambda: Task("Work after a request", self._workers.of(home), ORDINARY, home.emit).start(work)
        )

    def _tell_systemd(self) -> None:
        totals = [home.inventory.summary.total for home in self._schedules]
        entries = counted(sum(total.entries for total in totals), "entry")
        status = f"{entries}, {format_size(sum(total.bytes for total in totals))}"
        for home, schedule in self._schedules.items():
            if schedule.condition.current.problem:
                status += f"; removal paused by a bad config in {shown(home.path)}"
        status += "".join(f"; {problem.message}" for problem in self._homes.problems)
        if any(monitor.alerts for monitor in self._monitors.values()):
            status += "; a disk is filling"
        if paused := self._pauses.rows():
            status += f"; {counted(len(paused), 'writer')} paused"
        self._notifier.set_status(printable(status))
        self._is_ready = self._is_ready or self._notifier.send("READY=1")

    def _feed_watchdog(self) -> None:
        """A hung loop never gets here. A hung worker is seen by its silence."""
        if period := self._notifier.watchdog_seconds:
            if self._workers.main.silent_for() < period:
                self._notifier.send("WATCHDOG=1")
            self._loop.call_later(period / 5, self._feed_watchdog)

    def _announce(self, event: Event) -> None:
        for schedule in self._schedules.values():
            schedule.announcer.hear(event.topic, event.fields)

    def _emit(self, event: Event) -> None:
        """From any thread."""
        self._log.write(event)
        if HomeAnnouncer.is_news(event):
            on_loop(self._loop, self._announce, event)
        if self._clients.subscribers and (name := PUBLISHED.get(event.topic)):
            self._clients.publish({"event": name, "time": self._clock(), "message": event.message, **event.fields})
