"""What a person or a program means by a path, an entry's name, a session's name or a glob."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable

from hermesd_tmp import names
from hermesd_tmp.cache.caches import Caches
from hermesd_tmp.cache.copies import copies_of
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.roots import open_folders, ways_to
from hermesd_tmp.errors import Error
from hermesd_tmp.linux.waiting import may_wait
from hermesd_tmp.prune import retained
from hermesd_tmp.state.origins import CONVERSATION
from hermesd_tmp.text import shown

Matcher = Callable[[str], str | None]  # of an entry's name: the part of it that matches
_in_a_profile = re.compile(r"/profiles?[/-]([a-z0-9_-]+)(?:/cache/\w+|\.tmp|/tmp)/").search
_is_glob = re.compile(r"[*?[]").search


def entry_named(home: Home, path: str) -> str:
    """The entry or shared folder that is meant by an absolute path, or by a name as `list` gives it."""
    return home.caches.name_at(path_named(home, path))


def path_named(home: Home, path: str, in_trash: bool = False) -> str:
    """The same in the form of a name, but not cut off at the entry."""
    home.store.migrate()
    if path.startswith("/"):
        named = next(iter(home.caches.paths_at(path)), None) or _outside(home, path)
    else:
        given, named = path, (path := os.path.normpath(path))
        is_unknown = not _leaves(path) and not _is_known(home, path)
        if is_unknown and (session := session_named(home, given)):
            return path_named(home, session)
        if is_unknown and in_trash and (outside := _by_its_last_part(home, path)):
            return outside
        if not home.caches.root_of(path).prefix and not _leaves(path) and (others := _other_caches(home.caches)):
            may_wait()
            named = _in_which_cache(home, path, [path, *(other + path for other in others)], in_trash)
    if named is None or _leaves(named):
        if (other := _in_a_profile(path)) and other[1] != os.path.basename(home.path):
            raise Error("not_managed", f"{shown(path)} is in the cache of another profile", f"add --profile {other[1]}")
        if trouble := home.caches.trouble:
            raise Error("not_managed", f"{shown(path)} is in no managed cache now: {trouble.message}", trouble.fix)
        cache = home.caches.current.path
        where = "is the cache itself" if path == cache else f"is not in the managed cache {shown(cache)}"
        raise Error("not_managed", f"{shown(path)} {where}", "see hermesd-tmp ls, which lists its entries")
    return named


def _outside(home: Home, path: str) -> str | None:
    """What a rule of `retain` matches, or has matched."""
    may_wait()
    real = ways_to(path, home.reach)[:2][-1]
    if found := retained.entry_at(home, real):
        return found[0]
    is_known = real != "/" and (
        home.store.pins.get(real) or home.store.ledger.history(1, real) or _is_in_trash(home, real)
    )
    is_glob = _is_glob(real) and any(fnmatch.fnmatchcase(name, real) for name in _in_trash(home))
    return real if is_known or is_glob else None


def _by_its_last_part(home: Home, name: str) -> str | None:
    """Something from outside the cache that is in the trash."""
    outside = (batch for batch in home.store.trash.batches() if not batch.folder.root)
    found = {batch.folder.prefix + name for batch in outside if name in batch.entries()}
    return found.pop() if len(found) == 1 else None


def _other_caches(caches: Caches) -> list[str]:
    """The prefixes of the roots that are "the cache" to a user too, so that a name will do without them."""
    return [root.prefix for root in caches.roots.values() if root.prefix and root.area == caches.default.area]


def _in_which_cache(home: Home, name: str, candidates: list[str], in_trash: bool) -> str:
    """With a cache_dir, a name that two caches have is refused. Else the default cache comes first."""
    for is_known in (_is_in_trash, _exists) if in_trash else (_exists, _is_in_trash):
        found = [each for each in candidates if is_known(home, each)]
        if len(found) > 1 and any(home.caches.root_of(each).place for each in found):
            paths = " or ".join(shown(home.caches.path_of(each)) for each in found)
            raise Error("invalid_params", f"{shown(name)} is in more than one cache", f"give its path: {paths}")
        if found:
            return found[0]
    is_own = _is_glob(name) or home.store.pins.get(name) or home.store.ledger.history(1, name)
    return name if is_own else home.caches.current.prefix + name


def _leaves(path: str) -> bool:
    return path.partition("/")[0] in (".", "..")


def _is_known(home: Home, path: str) -> bool:
    return _exists(home, path) or _is_in_trash(home, path)


def _exists(home: Home, path: str) -> bool:
    name = home.caches.name_at(path)
    return home.reach.can_touch(os.path.dirname(home.caches.path_of(name))) and bool(home.caches.members_of(name))


def _is_in_trash(home: Home, path: str) -> bool:
    return bool(copies_of(home.caches.root_of(path), path))


def session_named(home: Home, name: str) -> str | None:
    """The path of the session with this name. A conversation's id will do without its prefix."""
    try:
        found = [lease for lease in home.store.leases.all().values() if lease.name in (name, CONVERSATION + name)]
    except (OSError, Error):
        return None
    lease = max(found, key=lambda each: (each.name == name, each.seen), default=None)
    return lease and (lease.key if lease.key.startswith("/") else home.caches.path_of(lease.key))


def matcher(home: Home, pattern: str) -> Matcher:
    """A name that exists stands for itself. In a glob, `*` stops at a slash, and a folder has all that is below it."""
    path = path_named(home, pattern)
    is_glob = _is_glob(path) and not _is_known(home, path)
    parts = [re.compile(fnmatch.translate(part if is_glob else glob.escape(part))).match for part in path.split("/")]

    others = _other_caches(home.caches) if is_glob and not pattern.startswith("/") else []

    def match(name: str) -> str | None:
        root = home.caches.root_of(name).prefix
        for skipped in ("", root) if root in others else ("",):
            *above, last = start = name.removeprefix(skipped).split("/")[: len(parts)]
            found = skipped + "/".join(start)
            fits = len(start) == len(parts) and all(part(each) for part, each in zip(parts, above, strict=False))
            if fits and len(found) > len(root) and any(map(parts[-1], names.possible_members(last))):
                return found
        return None

    return match


def exactly(home: Home, path: str) -> list[str]:
    """The entry that has this very name or member, if one has. It takes no listing."""
    folder, member = names.split(path)
    with open_folders(home.caches.managed()) as folders:
        is_entry = folders.holding(name := folder.prefix + names.stem_of(member)) is not None
    return [name] if is_entry and _exists(home, path) else []


def in_cache(home: Home) -> list[str]:
    with open_folders(home.caches.managed()) as folders:
        return [opened.folder.prefix + stem for opened, listing in folders.walk() for stem in listing.entries]


def _in_trash(home: Home) -> list[str]:
    return [batch.folder.prefix + stem for batch in home.store.trash.batches() for stem in batch.entries()]


PLACES: dict[str, Callable[[Home], Iterable[str]]] = {
    "cache": in_cache,
    "trash": _in_trash,
    "pins": lambda home: home.store.pins.all(),
    "sessions": lambda home: [lease.name for lease in home.store.leases.all().values() if lease.name],
}


def matching(home: Home, pattern: str, among: str) -> list[str]:
    """Among sessions, it gives the path of the one that has this very name."""
    if among != "sessions":
        return sorted(set(filter(None, map(matcher(home, pattern), PLACES[among](home)))))
    return [path] if (path := session_named(home, pattern)) else sorted(fnmatch.filter(PLACES[among](home), pattern))
