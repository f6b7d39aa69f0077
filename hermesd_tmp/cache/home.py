"""One Hermes home or profile: what it is, with its `Store`, its `Caches` and its `Health` as parts."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from hermesd_tmp.cache.caches import Caches
from hermesd_tmp.cache.inventory import Inventory
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cache.store import Store
from hermesd_tmp.events import Event, Problem, Topic
from hermesd_tmp.linux.reach import Reach
from hermesd_tmp.settings.channels import channels_of
from hermesd_tmp.settings.homes import has_plugin, profile_name
from hermesd_tmp.settings.live import LiveSettings
from hermesd_tmp.settings.values import Settings
from hermesd_tmp.text import escape

Env = Mapping[str, str] | None
_RECENT = 256


@dataclass(slots=True)
class Health:
    """How a home is doing. None of it is stored. Each field has one file that writes it, and any thread may read it."""

    remote: str  # the device that might hang under it
    guest_of: str | None = None  # the home whose cache this one has by a symlink
    chosen: tuple[str, ...] = ()  # locations of the user's that have been handed out, oldest first
    plugin_trouble: Problem | None = None  # what the plugin last could not do
    said: frozenset[str] = frozenset()  # of why it left TMPDIR alone
    recent: collections.deque[str] = field(default_factory=lambda: collections.deque(maxlen=_RECENT))  # newest last


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Home:
    path: str
    real_path: str
    parent: "Home | None"  # the root home, if this is a profile
    runtime: Runtime
    reach: Reach
    live: LiveSettings
    store: Store
    caches: Caches
    inventory: Inventory
    health: Health
    emit: Callable[..., None]  # a topic, a message and the fields of an event
    record_locations: Callable[[Env], None]  # those of every profile, since one may point into another's cache

    @property
    def top(self) -> "Home":
        return self.parent or self

    @property
    def settings(self) -> Settings:
        """The last good ones. Enough to look, not to remove."""
        return self.live.current().settings

    @property
    def hermes_prunes(self) -> bool:
        """Whether a Hermes with pruners of its own runs here. Those make a scratch directory at every start."""
        return any(_is_listed(home.caches.roots["scratch"].path) for home in (self, self.top))

    @property
    def channels(self) -> list[str]:
        is_installed = has_plugin(self.path) or has_plugin(self.top.path)
        return channels_of(self.settings, self.top.settings, has_plugin=is_installed)

    def command(self, name: str) -> str:
        """The start of a command that acts on this home, whichever profile is active."""
        if not os.path.isdir(f"{self.top.path}/profiles"):
            return f"hermesd-tmp {name}"
        return f"hermesd-tmp {name} --profile {profile_name(self.path)}"

    def recent_paths(self) -> list[str]:
        """Where to look first for what is growing: what the watcher has lately named. From any thread."""
        tops = {root: root.real_path for root in self.caches.roots.values()}
        located = ((self.caches.root_of(name), name) for name in dict.fromkeys(list(self.health.recent)[::-1]))
        return [f"{tops[root]}/{name.removeprefix(root.prefix)}" for root, name in located if root in tops]

    def tidy(self) -> None:
        self.store.migrate(again=True)
        self.live.remember()
        self.store.measurements.flush()
        self.store.state.fill_spares()
        for root in self.caches.roots.values():
            with contextlib.suppress(OSError):  # its mount hangs, or it is not there
                self.caches.mend_markers(root)

    def close(self) -> None:
        self.store.close(self.caches.session_parents)


def open_home(
    path: str, parent: Home | None, runtime: Runtime, reach: Reach, record_locations: Callable[[Env], None]
) -> Home:
    emit = functools.partial(_emit, runtime, escape(path))
    live = LiveSettings(path, runtime.clock, reach.check)
    store = Store(path, parent.store if parent else None, runtime, reach, emit)
    caches = Caches(path, parent.path if parent else None, store, live, reach, emit)
    inventory, health = Inventory(caches.managed, runtime, emit), Health(reach.remote_under(caches.default.path))
    real_path = os.path.realpath(path)
    return Home(path, real_path, parent, runtime, reach, live, store, caches, inventory, health, emit, record_locations)


def _emit(runtime: Runtime, home: str, topic: Topic, message: str = "", /, **fields: object) -> None:
    runtime.emit(Event(topic, message, fields | {"home": home}))


def _is_listed(path: str) -> bool:
    """Without touching it, as it may be a mount that hangs."""
    try:
        return os.path.basename(path) in os.listdir(os.path.dirname(path))
    except OSError:
        return False
