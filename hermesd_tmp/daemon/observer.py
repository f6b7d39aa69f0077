"""The part of a tick that touches the disk. It runs beside the loop, and hands it a frozen picture."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from hermesd_tmp.cache.disks import disks_of
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.daemon.repair import Repair
from hermesd_tmp.errors import Error
from hermesd_tmp.events import Emit, Event, Problem, Topic
from hermesd_tmp.linux.mounts import mount_at
from hermesd_tmp.linux.space import Space, space_at
from hermesd_tmp.pressure.guard import Orders
from hermesd_tmp.pressure.jobs import Signs
from hermesd_tmp.pressure.pauses import Pauses
from hermesd_tmp.pressure.reserve import Reserve
from hermesd_tmp.prune.warming import hold_off_hermes
from hermesd_tmp.quantities import format_duration
from hermesd_tmp.service import locations
from hermesd_tmp.settings.live import Current
from hermesd_tmp.text import shown


class Condition(NamedTuple):
    """Of one home."""

    current: Current
    space: Space
    is_left_alone: bool  # it may be being deleted
    channels: list[str]


class Observation(NamedTuple):
    homes: Mapping[Home, Condition]
    orders: Orders


class Observer:
    def __init__(self, homes: Homes, pauses: Pauses, reserve: Reserve, emit: Emit) -> None:
        self._homes, self._pauses, self._reserve, self._emit = homes, pauses, reserve, emit
        self._known: dict[Home, tuple[Current, Repair]] = {}
        self._problems: list[Problem] = []

    def observe(self, reload: bool, socket_is_lost: bool) -> Observation:
        conditions = {}
        for home in [home for home in self._homes.discover() if not home.health.guest_of]:
            with contextlib.suppress(OSError):  # the next `discover` names it
                conditions[home] = self._condition(home, reload, socket_is_lost)
        self._known = {home: self._known[home] for home in conditions}
        self._pauses.review()
        for problem in self._homes.problems:
            if problem not in self._problems:
                self._emit(Event(Topic.PROFILE_UNREADABLE, str(problem)))
        self._problems = self._homes.problems
        return Observation(conditions, self._orders(conditions))

    def _condition(self, home: Home, reload: bool, socket_is_lost: bool) -> Condition:
        previous, repair = self._known.get(home) or (None, Repair(home))
        is_left_alone = repair.has_to_wait(socket_is_lost and home is home.top)
        if (current := home.live.current(force=reload)) is not previous:
            self._adopt(home, previous, current, is_left_alone)
        if not is_left_alone:
            with contextlib.suppress(OSError):  # the disk is full
                hold_off_hermes(home)
        if home is home.top and not (is_left_alone or current.problem):
            self._reserve.tend()
        self._known[home] = current, repair
        return Condition(current, space_at(home.caches.current.path), is_left_alone, home.channels)

    def _orders(self, homes: Mapping[Home, Condition]) -> Orders:
        top = self._homes.find(self._homes.root)
        settings = {home: each.current.settings for home, each in homes.items()}
        pausing = [home for home in homes if settings[home].may_pause]
        watching = [home for home in homes if settings[home].runaway == "pause" and home not in pausing]
        return Orders(disks_of(homes), Signs.of(top, homes), pausing, watching, mount_at(top.path).device)

    def _adopt(self, home: Home, previous: Current | None, current: Current, is_left_alone: bool) -> None:
        settings, said = current.settings, locations.config_warnings(current)
        if current.problem:
            home.emit(Topic.CONFIG_BAD, said[0])
        elif previous and (previous.problem or previous.settings != settings):
            ages = f"max_age {format_duration(settings.max_age)}, interval {format_duration(settings.interval)}"
            home.emit(Topic.CONFIG_LOADED, f"New settings apply to {shown(home.path)}: {ages}")
        for warning in said[bool(current.problem) :]:
            home.emit(Topic.CONFIG_WARNING, warning)
        if previous and previous.settings.temp_dir != settings.temp_dir:
            locations.forget_chosen(home)
        if is_left_alone:
            return
        if settings.cache_dir:
            home.caches.follow_cache_dir(may_create=True)
        if settings.temp_dir or settings.cache_dir or home is self._homes.find():
            with contextlib.suppress(Error):  # no location can be used, as each request is told
                self._warn_of_location(home, len(said), create=previous is None)
        home.live.remember()

    def _warn_of_location(self, home: Home, said: int, create: bool) -> None:
        found = locations.locate(self._homes, home, None, create)
        for warning in found.warnings[said:] + locations.too_long(found.path):
            if warning != str(home.caches.trouble):  # that one is logged as it arises
                home.emit(Topic.LOCATION_WARNING, warning)
