"""Editing config.yaml as text.

Hermes's own commands save the file without its comments, and save the defaults over one that does not parse.
So an edit is made here, and stands only if PyYAML reads the result as the original but for that change.
"""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import yaml

from hermesd_tmp.settings.document import LOADER, Flaw, decode, encoding_of, flaw_from, parse, require_keys
from hermesd_tmp.settings.live import LiveSettings

Values = dict[Any, Any]


class UnprovenError(Exception):
    """No edit was found that changes nothing else."""


class _Loader(LOADER):  # type: ignore[misc,valid-type]
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # PyYAML's own, for 2025-13-01 or !!bool maybe
            cause = f"this is not a valid {node.tag.rpartition(':')[2]}"
            raise Flaw(node.start_mark.line + 1, cause, "correct it, or put it in quotes") from None


def load(data: bytes) -> Values:
    """The file as Hermes reads it, which is stricter than the daemon about tags, anchors and documents."""
    require_keys(parse(data), "the file")  # also keeps deep nesting and alias bombs from the loader
    try:
        return yaml.load(decode(data), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        raise flaw_from(error, decode(data)) from None
    except RecursionError:
        raise Flaw(1, "the merges with << nest too deeply", "flatten them") from None


def read(live: LiveSettings) -> tuple[str, bytes, Values]:
    """A home's own config.yaml: its path, its bytes and what they say. Raises Error if it does not parse."""
    path, data = live.own_config()
    try:
        return path, data, load(data)
    except Flaw as flaw:
        raise flaw.as_error(path) from None


def section(values: Any, *path: str) -> Values:
    """The keys below these. Anything else there counts as none."""
    for name in path:
        values = values.get(name) if isinstance(values, dict) else None
    return values if isinstance(values, dict) else {}


def with_value(values: Any, path: Sequence[str], value: object) -> Any:
    """None drops the key, and those above it that have nothing else.

    It is a copy, so that whatever shares a part through an alias is expected to stay as it is.
    """
    if not path:
        return value
    if not isinstance(values, dict | None):
        raise UnprovenError
    changed = (values or {}) | {path[0]: with_value((values or {}).get(path[0]), path[1:], value)}
    return {key: each for key, each in changed.items() if key != path[0] or each not in (None, {})}


def proven(data: bytes, proposals: Iterable[str], *expected: Values, dropping: Sequence[str] = ()) -> bytes:
    """The first proposal that reads as one of those expected, with the key at `dropping` left out."""
    mark, codec = encoding_of(data)
    for text in proposals:
        try:
            found = load(edited := mark + text.encode(codec))
            if (with_value(found, dropping, None) if dropping else found) in expected:
                return edited
        except Flaw:
            continue
    raise UnprovenError


def edit(home: str, live: LiveSettings, change: Callable[[bytes], bytes]) -> str:
    """Why config.yaml was not changed, if it was not. It has to parse."""
    if os.path.exists(f"{home}/.managed"):
        return f"a package manager writes it ({home}/.managed exists)"
    if os.environ.get("HERMES_MANAGED", "").strip():
        return "a package manager writes it (HERMES_MANAGED is set)"
    path, data = live.own_config()
    try:
        if (edited := change(data)) != data:
            os.makedirs(home, 0o700, exist_ok=True)
            rewrite(path, edited, lambda: live.own_config()[1] == data)
    except UnprovenError:
        return "that key is not a plain list or value of its own, so an edit could change more"
    except OSError as error:
        return f"it cannot be replaced: {error.strerror}"
    return ""


def rewrite(path: str, data: bytes, is_unchanged: Callable[[], bool]) -> None:
    """Replace a user's file in one step, with all else about it as it was. On OSError, it is unchanged.

    A symlink is followed, and a missing file is made private.
    """
    real = os.path.realpath(path)
    directory = os.path.dirname(real)
    old = os.stat(real) if os.path.exists(real) else None
    if old and not (old.st_mode & stat.S_IWUSR and os.access(real, os.W_OK)):  # a rename would not ask
        raise OSError(errno.EACCES, "it is read-only")
    if old and old.st_nlink > 1:
        raise OSError(errno.EMLINK, "it has other hard links, which would keep the old text")
    fd, fresh = tempfile.mkstemp(prefix=f".{os.path.basename(real)}.", dir=directory)
    try:
        with open(fd, "wb") as file:
            if old:
                os.fchown(fd, old.st_uid, old.st_gid)
                shutil.copystat(real, fresh)  # the mode, ACL and other attributes
            elif os.geteuid() == 0:
                owner = os.stat(directory)
                os.fchown(fd, owner.st_uid, owner.st_gid)
            file.write(data)
            file.flush()
            os.utime(fd)
            os.fsync(fd)
        if not is_unchanged():
            raise OSError(errno.EAGAIN, "another program changed it meanwhile")
        os.replace(fresh, real)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(fresh)
