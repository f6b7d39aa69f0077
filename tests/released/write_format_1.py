"""Writes format-1.tar.gz, on commit c224eef alone. Of interface.json, keep the latest release's.

usage: PYTHONPATH=tests python tests/released/write_format_1.py
"""

import json
import sys
import tarfile
from pathlib import Path

from support.interface import interface_of
from support.world import HOUR, REPO, World

HERE = Path(__file__).parent
WRITTEN_AT = 2_000_000_000  # ahead of any real ctime, so that unpacking the files does not make them new


def fill(world, home):
    cache, client = home / "cache/terminal", world.connect(home)
    for name in ("lasting", "timed", "timed.db", "lapsed", "mine/tmp/file", "hermes-results/pinned.txt"):
        world.write(cache / name, hours=1)
    world.write(home / "cache/scratch/pinned", hours=1)
    for name in ("lasting", "hermes-results/pinned.txt", "scratch/pinned"):
        client.pin(name)
    for name, ttl in (("timed", "30d"), ("timed.db", "30d"), ("lapsed", "5h")):
        client.pin(name, ttl)
    client.resolve({"TERMINAL_TEMP_DIR": str(cache / "mine/tmp")})
    sessions = {
        "leased": client.session_open("build", ttl="30d", env={})["path"],
        "unleased": client.session_open(env={})["path"],
    }
    world.write(cache / "hermes_pruned", hours=100)
    client.prune()
    for name in ("hermes_bg_a.log", "hermes_bg_a.pid", "hermes_bg_a.exit", "hermes_tree/a/b", "hermes-results/r.txt"):
        world.write(cache / name, f"was {name}\n", hours=100)
    return {role: Path(path).name for role, path in sessions.items()}


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith("-shm") else member


def main(program, name="format-1.tar.gz"):
    world = World(program)
    (HERE / "interface.json").write_text(json.dumps(interface_of(world), indent=1, sort_keys=True) + "\n")
    world.close()

    world = World(program)
    world.advance((WRITTEN_AT - world.now()) / HOUR)
    homes = {"default": world.home, "work": world.mkdir(world.home / "profiles/work")}
    for home in homes.values():
        world.configure(home=home, manage="[terminal, scratch]")
    world.serve()
    sessions = {profile: fill(world, home) for profile, home in homes.items()}
    world.next_sweep(hours=1.1)
    world.connect(homes["work"]).list()
    world.daemon.kill()  # so that the ledger's newest rows are still in its write-ahead log
    world.write(world.home / "about.json", json.dumps({"written_at": world.now(), "sessions": sessions}))
    with tarfile.open(HERE / name, "w:gz") as archive:
        archive.add(world.home, ".hermes", filter=anonymous)
    world.close()


if __name__ == "__main__":
    import support.world

    support.world.IS_ROOT = False  # as the user who can read the clone
    main([sys.executable, str(REPO / "tests/support/launch.py")])
