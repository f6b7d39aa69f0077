"""The files that tell git and backup tools to leave a directory out."""

import contextlib
import os
from collections.abc import Iterable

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
    """One that is there already may be the user's, and stays as it is."""
    for name in names:
        with contextlib.suppress(OSError):
            fd = os.open(path := f"{directory}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                os.write(fd, _CONTENT[name])
            except OSError:
                os.unlink(path)
            finally:
                os.close(fd)


def unmark(directory: str, names: Iterable[str] = MARKERS) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            with open(os.open(path := f"{directory}/{name}", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                is_ours = file.read(4096) == _CONTENT[name]
            if is_ours:
                os.unlink(path)
