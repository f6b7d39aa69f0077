"""`uninstall --purge`: removing all that is ours, and saying what is left."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from hermesd_tmp.cache.home import Home
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cache.trash import total
from hermesd_tmp.cli.findings import Finding
from hermesd_tmp.hermes_plugin import links, starter
from hermesd_tmp.linux import locks, uses
from hermesd_tmp.linux.syscalls import link_of
from hermesd_tmp.names import is_within
from hermesd_tmp.prune import purging
from hermesd_tmp.quantities import format_size
from hermesd_tmp.report import naming
from hermesd_tmp.settings.mentions import SECTION
from hermesd_tmp.settings.resolve import candidates
from hermesd_tmp.state.directory import discard
from hermesd_tmp.text import NAMED, counted, escape, shown, some_of


def purge(root: str, runtime: Runtime) -> Iterator[Finding]:
    if locks.is_held(root, locks.Lock.DAEMON):
        message = "a daemon still runs for this home, and would write its state again"
        yield Finding("fail", "purge", message, "stop it, and run hermesd-tmp uninstall --purge again")
        return
    homes = sorted(Homes(root, runtime).discover(), key=lambda home: home.parent is None)
    yield from _links(homes)
    for home in homes:
        kept = {batch.path for batch in home.store.trash.batches(with_orphans=True) if purging.is_kept(batch)}
        items, entries = home.store.trash.items(), naming.in_cache(home)
        spared = [item for item in items if item.batch in kept]
        failures = purging.purge(home)
        yield from (Finding("fail", "purge", failure, "check its owner and mode") for failure in failures)
        if not failures:
            trash = f"{counted(len(items) - len(spared), 'entry')} of the trash"
            yield Finding("ok", "purge", f"removed the history, the pins and {trash} of {shown(home.path)}")
        if entries:
            where = " and ".join(dict.fromkeys(shown(home.caches.root_of(name).path) for name in entries))
            message = f"{counted(len(entries), 'entry')} in {where}, which nothing prunes now"
            yield Finding("note", "left", f"{message}, with the .gitignore, CACHEDIR.TAG and ../.env that shield them")
        if spared:
            which = some_of([escape(item.name) for item in spared[:NAMED]], len(spared))
            message = f"{format_size(total(spared).bytes)} in the trash that is unsaved work, may be in use, "
            message += f"or is from outside the cache: {which}"
            yield Finding("note", "left", f"{message}, as in {shown(spared[0].batch)}", "hermesd-tmp restore NAME")
        config, data = home.live.own_config()
        if SECTION.encode() in data:
            yield Finding("note", "left", f"the section {SECTION} in {shown(config)}")
    for path in (f"{root}/{starter.LOG}", f"{root}/{starter.LOG}.1"):
        discard(path)


def _links(homes: Sequence[Home]) -> Iterator[Finding]:
    """Those of another Hermes home stay, and one that a running process has as its TMPDIR."""
    ours = [root.path for home in homes for root in home.caches.roots.values()]
    ours += [each.path for home in homes for each in candidates(home.live.current(), os.environ) if each.path]
    named = [use.path for use in uses.scan([], lambda: None).named if use.how == "tmpdir"]
    for directory in links.directories():
        for link in (f"{directory}/{name}" for name in os.listdir(directory)):
            target = link_of(link)
            if any(is_within(target, each) for each in ours):
                if any(is_within(path, link) for path in named):
                    yield Finding("note", "left", f"the link {link}, which a running process has as its TMPDIR")
                else:
                    os.unlink(link)
        with contextlib.suppress(OSError):  # it has others
            os.rmdir(directory)
