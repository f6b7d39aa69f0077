"""The files that tell git and backup tools to leave a directory out."""

import contextlib
import os
from collections.abc import Iterable

from hermesd_tmp.linux.syscalls import closing_fd
from hermesd_tmp.names import MARKERS

GIT, BACKUP = MARKERS
DOTENV = ".env"  # above a cache: a script in it that looks upwards for one would find Hermes's, with its keys
_CONTENT = {
    DOTENV: b"# Written by hermesd-tmp. It hides the .env above from scripts in temp directories.\n",
    # With a bare `*`, tools that read the .gitignore files above a project would ignore all of one that lies in here.
    GIT: b"# Written by hermesd-tmp.\n/*\n",
    BACKUP: b"Signature: 8a477f597d28d172789f06886806bc55\n# Written by hermesd-tmp. See https://bford.info/cachedir/\n",
}


def mark(directory: str, names: Iterable[str] = MARKERS) -> None:
    for name in names:
        with contextlib.suppress(OSError):  # the disk is full, or one is there already, which may be the user's
            _create(f"{directory}/{name}", _CONTENT[name])


def unmark(directory: str, names: Iterable[str] = MARKERS) -> None:
    for name in names:
        with contextlib.suppress(OSError):  # it is not there
            _remove(f"{directory}/{name}", _CONTENT[name])


def _create(path: str, content: bytes) -> None:
    with closing_fd(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as fd:
        try:
            os.write(fd, content)
        except OSError:
            os.unlink(path)


def _remove(path: str, content: bytes) -> None:
    with closing_fd(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as fd:
        if os.read(fd, 4096) == content:
            os.unlink(path)
