"""What happens, as one kind of event that feeds both the journal and subscribers.

The journal catalog is generated from this table. A MESSAGE_ID is public: people filter by it, so it never changes.
"""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from hermesd_tmp.errors import Error

ERROR, WARNING, NOTICE, INFO = 3, 4, 5, 6


class About(NamedTuple):
    message_id: str  # empty for what is never logged
    priority: int
    subject: str
    advice: str = ""


class Topic(Enum):
    ENTRY_CREATED = About("", INFO, "An entry has appeared")
    JOB_EXITED = About("", INFO, "A job has ended")
    DAEMON_STARTED = About("22feb57868694dd8a38a75262c9cc305", INFO, "The daemon is answering")
    DAEMON_STOPPING = About("677dac9487924e0fb39b5b526e320213", INFO, "The daemon is stopping")
    CONFIG_LOADED = About("6e97d0ed6e334ad0b812f57080b649e7", INFO, "New settings apply")
    CONFIG_BAD = About(
        "c2f809a84f5d4b1e813742724a9974ae",
        ERROR,
        "config.yaml or .env cannot be read",
        "Paths are still handed out from the last good settings, but nothing is removed. The message names the "
        "file, the line and the cause. Correct it; no restart is needed.",
    )
    CONFIG_WARNING = About(
        "e3b7a52d80c94f16a7d4916c2f0b58ae",
        WARNING,
        "Part of config.yaml does not count",
        "A key is doubled, misplaced or overridden in a harmless way. The message has the line and a fix.",
    )
    LOCATION_WARNING = About(
        "13efe16699b7438888c6fb354c39c033",
        WARNING,
        "Temp files may not go where you expect",
        "A configured directory was skipped, is in RAM, or is too long to hold a Unix socket. hermesd-tmp doctor "
        "shows each candidate and its fix.",
    )
    TMPDIR_UNCHANGED = About(
        "7d41c0b9e65a4e28b3f9a0d2c86e17b4",
        NOTICE,
        "The plugin leaves Hermes's TMPDIR alone",
        "The cache would serve Hermes worse than the directory that it has, or that one is managed already. The "
        "message says which, and hermesd-tmp doctor has the fix.",
    )
    SWEEP_FINISHED = About("0539e65f56d3429288dad767b434c776", INFO, "A sweep has finished")
    ENTRY_REMOVED = About(
        "a2b310c6aff24159af6be6ec9c791f5d",
        INFO,
        "An entry was removed",
        "Nothing was using it. hermesd-tmp explain NAME says why it went. If ACTION is trashed, hermesd-tmp restore"
        " NAME brings it back until the undo period ends.",
    )
    ENTRY_RESTORED = About("b035474378ce400eb91f11f2315225ee", INFO, "An entry was restored from the trash")
    SESSION_DELETED = About("1338db4a6bda4b7f9907e82628d07028", INFO, "A session was deleted at its owner's request")
    REMOVE_FAILED = About(
        "7adc9fd8f0d644aba807b62f55b89bf5",
        WARNING,
        "Something could not be removed",
        "The usual causes are files of another user, an immutable attribute and a read-only file system. What is "
        "left is tried again at every sweep.",
    )
    ENTRY_SET_ASIDE = About(
        "5b0e7c3f21a94d68b4c9e17fa2d8063c",
        WARNING,
        "An entry's earlier contents have another name",
        "It was written to while it was being removed, so it stays, but its name had been taken again. Nothing is "
        "lost: PATH has what was in it.",
    )
    ENTRY_STUCK = About(
        "9e52c7a14b8d4306a1f6d03b7c25e894",
        WARNING,
        "A large entry does not go",
        "It is over 10 MiB and expired a week ago, but something holds it or it cannot be removed. The message and "
        "hermesd-tmp doctor have the cause and the fix. If you want it, pin it.",
    )
    TRASH_PURGED = About(
        "3e38ed18d2304153be3576f0ee858c0d",
        NOTICE,
        "Trash was deleted early to make room",
        "Free space fell under min_free, or the cache grew past max_size. What was deleted cannot be restored.",
    )
    LOG_TRIMMED = About(
        "e07f320205244cfb9ceb2b4091ef8d99",
        WARNING,
        "The middle of a runaway log was freed",
        "A log had taken the disk to its floor. Its first MiB and its last log_tail bytes are intact, the middle now "
        "reads as one line that says so and zero bytes, and the job goes on. "
        "Set hermesd_tmp.log_tail to off to prevent this.",
    )
    LOG_UNTRIMMABLE = About(
        "7878928117484961a596a4d9c028229b",
        WARNING,
        "A runaway log cannot be trimmed",
        "The log is left whole, since truncating it would lose its start and confuse its writer. Stop the job, or "
        "make it write less.",
    )
    JOB_PAUSED = About(
        "a94e27d1c05b4f83b6d8e3f7125c90ab",
        WARNING,
        "A job that was filling the disk is paused",
        "Nothing else could make room, and its next writes would have failed. It goes on by itself once there is room. "
        "hermesd-tmp resume PID lets it go on now, and hermesd-tmp stop PID ends it. Set hermesd_tmp.runaway to "
        "warn to prevent this.",
    )
    JOB_DELAYED = About(
        "c05d7e1b94a3462f8b17e6a0f3d92c48",
        NOTICE,
        "A process was stopped for a moment",
        "It had taken the disk to its floor, and went on as soon as room had been made. This is "
        "logged once for a job. Set hermesd_tmp.runaway to warn to prevent this.",
    )
    JOB_RESUMED = About("3f6b08e5d7a2491c8e40b9c6a1d5f372", NOTICE, "A paused process goes on")
    WOULD_ACT = About(
        "91c6f4a07d2b4e58a3f1b8d05e7c6294",
        NOTICE,
        "Something would have been removed or paused",
        "hermesd_tmp.mode is watch, so nothing was. hermesd-tmp history lists these. Set mode to act to do them.",
    )
    SPACE_FILLING = About(
        "d9287a2d3ac7404f9aa5bdeee0fd7161",
        WARNING,
        "A disk will soon be full",
        "Free space is falling steadily. The message names what is growing and who writes it. Nothing is removed "
        "early until free space is under min_free.",
    )
    SPACE_LOW = About(
        "f611b3072155414998d289d7cc657091",
        WARNING,
        "A disk is nearly full",
        "Free bytes or inodes are under the mark. The daemon has freed what is safe to free in its own cache; it "
        "never touches a directory that you chose. hermesd-tmp status shows what is left.",
    )
    SPACE_OK = About("003aacf3590e4ed6839d63f9ac52c185", NOTICE, "A disk has room again")
    BUDGET_EXCEEDED = About(
        "6a01c925db7f41e7ba15d6a56e53ff66",
        WARNING,
        "The cache is over max_size",
        "What remains is in use, pinned, younger than min_idle or smaller than 1 MiB. hermesd-tmp ls shows the "
        "reasons.",
    )
    LEDGER_DAMAGED = About(
        "7be61cc2f28f4732a3527ebef83c27ca",
        WARNING,
        "The ledger was damaged and has been set aside",
        "The history is lost. Leases, pins and the trash are not. The .damaged file can be deleted.",
    )
    MOUNT_HUNG = About(
        "5b0d6f0c1e2a4f7d9a3c8e61b47d20f5",
        WARNING,
        "A mount does not answer",
        "Its server or FUSE process has stopped. An entry that holds it is kept, a temp directory on it is skipped, "
        "and all else goes on. Bring the server back, or unmount it with umount -l.",
    )
    PROFILE_UNREADABLE = About(
        "c8a1e4937f0b4d56b2e7d05a9136fc48",
        WARNING,
        "A profile cannot be read",
        "Nothing in it is pruned or watched until it can be; the other profiles are not affected. Check its owner, its "
        "mode and its mount.",
    )
    WATCHER_DEGRADED = About(
        "c49c30bd66204633a773c96952e29edb",
        WARNING,
        "inotify is not available",
        "The daemon scans instead, so events come later. Raise fs.inotify.max_user_instances or max_user_watches; "
        "the daemon goes back to inotify by itself.",
    )
    WATCHER_RECOVERED = About(
        "2a181916eed6455fa50ed51b1908181d", NOTICE, "The watcher has caught up after losing events"
    )
    CLIENT_REFUSED = About(
        "f88ddd834a0d46a1983c762d800e892d",
        WARNING,
        "A client was turned away",
        "It belongs to another user, or the daemon has no connection to spare, or it stopped reading its events.",
    )
    TASK_FAILED = About(
        "7f021be62f324709a7644b0f0ddeecfb",
        ERROR,
        "Background work failed",
        "It is tried again at its next turn, and nothing is removed in the meantime. The message has the cause.",
    )
    NOTICE_SENT = About("b6f3d8e0271a4c59894e5a7cd1f2063b", INFO, "A notice was delivered")
    NOTICE_FAILED = About(
        "48a0e9c3f57b4d12b3c6817e2d94af05",
        WARNING,
        "A notice could not be delivered",
        "It is tried again, at longer and longer intervals. hermesd-tmp doctor --notify sends a test through each "
        "channel.",
    )
    LOG_DROPPED = About(
        "ed641fca340f4951a6e1f0f69efc9d3c",
        WARNING,
        "Log messages were dropped",
        "The journal or standard error was not being read. hermesd-tmp history still has every removal.",
    )
    LIBRARY_WARNING = About(
        "1d087d071485488fb4dbe21681ccbc5f",
        WARNING,
        "A library reported a problem",
        "The message comes from asyncio or watchdog. If it recurs, report it with the lines around it.",
    )

    def __str__(self) -> str:
        return self.name.lower().replace("_", ".")


class Event(NamedTuple):
    topic: Topic
    message: str  # for people; without one, the event is not logged
    fields: Mapping[str, object] = {}  # as they go on the wire


WITH_LINES = (Topic.SPACE_LOW, Topic.SPACE_FILLING)  # in any other message, a line end is part of a name
Emit = Callable[[Event], None]
LOGGED = {str(topic): topic.value for topic in Topic if topic.value.message_id}
# What subscribers hear, and under which name.
PUBLISHED = {Topic.SPACE_FILLING: "space.low"} | {
    Topic[name]: str(Topic[name])
    for name in (
        "ENTRY_CREATED",
        "ENTRY_REMOVED",
        "JOB_EXITED",
        "SWEEP_FINISHED",
        "SPACE_LOW",
        "SPACE_OK",
        "JOB_PAUSED",
        "JOB_RESUMED",
        "CONFIG_BAD",
        "CONFIG_LOADED",
        "LOG_TRIMMED",
        "TRASH_PURGED",
        "ENTRY_STUCK",
    )
}


@dataclass(frozen=True, slots=True)
class Problem:
    """A warning that stands until its cause is gone."""

    code: str  # for programs, and the name of doctor's check
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message}; {self.fix}" if self.fix else self.message


class Failures:
    """Of work that recurs. One is logged when it first comes, and not at every try."""

    def __init__(self, work: str, emit: Callable[..., None]) -> None:
        self.last = ""
        self._work, self._emit = work, emit

    def note(self, error: BaseException | None) -> None:
        before, self.last = self.last, f"{self._work} failed: {error}" if error else ""
        if error and self.last != before and not (isinstance(error, Error) and error.name == "bad_config"):
            trace = None if isinstance(error, Error | OSError) else "".join(traceback.format_exception(error))
            self._emit(Topic.TASK_FAILED, self.last, traceback=trace)
