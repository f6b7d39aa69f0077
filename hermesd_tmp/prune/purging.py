"""For `uninstall --purge`: deleting what is ours in a home. No entry goes, and nothing that the trash spares."""

import os

from hermesd_tmp import names
from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.trash import Batch
from hermesd_tmp.linux import removal, tree
from hermesd_tmp.linux.tree import open_if_there
from hermesd_tmp.state import markers


def purge(home: Home) -> list[str]:
    """The state, the trash and the markers. Returns the failures. A profile has to come before its root home."""
    trash, places = home.store.trash, home.store.trash.other_places
    kept = [batch.path for batch in trash.batches(with_orphans=True) if is_kept(batch)]
    kept += [] if home.parent else _spared_of_profiles(home)
    kept += [root.path for root in home.caches.roots.values() if root.place and _has_entries(root.path)]
    failures = []
    with home.store.cleanup_lock():
        for root in home.caches.roots.values():
            if not os.path.islink(root.path) and not _has_entries(root.path):  # else they still keep secrets out of git
                markers.unmark(root.path)
        if not any(_has_entries(root.path) for root in home.caches.roots.values() if not root.place):
            markers.unmark(os.path.dirname(home.caches.default.path), [markers.DOTENV])
        for place in (*places, *trash.own_places[:-1], home.store.state.path):
            failures += _remove_all_but(place, kept)
        for private in {os.path.dirname(place) for place in places}:
            if os.listdir(private) == ["mark"]:
                failures += _remove_all_but(private, [])
    return failures


def is_kept(batch: Batch) -> bool:
    """What `retain` has taken was never a temp file."""
    return bool(batch.mark) or not batch.folder.root


def _spared_of_profiles(home: Home) -> list[str]:
    """Their purge has left nothing else in their places."""
    above = os.path.dirname(home.store.state.places[0])
    paths = [f"{above}/{name}" for name in tree.list_at(os.path.realpath(above)) if name.startswith("profile-")]
    return [path for path in paths if path not in home.store.state.orphans()]


def _has_entries(directory: str) -> bool:
    return bool(tree.list_at(directory).keys() - {*names.MARKERS, *names.NOT_IN_CACHE_DIR})


def _remove_all_but(path: str, kept: list[str]) -> list[str]:
    if path in kept:
        return []
    if any(each.startswith(f"{path}/") for each in kept):
        return [failure for name in os.listdir(path) for failure in _remove_all_but(f"{path}/{name}", kept)]
    with open_if_there(os.path.realpath(os.path.dirname(path))) as parent:
        return [] if parent is None else removal.remove(parent, os.path.basename(path), lambda: None)
