"""Generated caches on a real small disk: each step of relief is used only when the earlier ones cannot do."""

import os
import random
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st
from support.reclaiming import Reclaiming
from support.world import MIB, SOAK

from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.linux.disk import file_time
from hermesd_tmp.prune.account import Actor
from hermesd_tmp.prune.scan import Scope
from hermesd_tmp.prune.sweep import sweep
from hermesd_tmp.usage.fall import Fall

MARK, FLOOR = 16 * MIB, 128 * MIB // 100
SIZES = st.just([]) | st.lists(st.integers(2, 5), max_size=3)
CACHES = st.fixed_dictionaries(
    {
        "trash": SIZES,
        "expired": SIZES,
        "idle": SIZES,
        "log": st.sampled_from([0, 4, 12]),
        "leak": st.sampled_from([0, 7]),
    }
)
SETTINGS = st.fixed_dictionaries(
    {
        "leaks": st.sampled_from(["evict", "evict", "warn"]),
        "log_tail": st.sampled_from(["1M", "1M", "off"]),
    }
)


def test_each_step_only_when_the_earlier_ones_cannot_do(small_disk, monkeypatch):
    world, steps_seen = small_disk, set()
    monkeypatch.setattr(os, "environ", dict(world.env))

    @settings(max_examples=1000 if SOAK else 120, derandomize=not SOAK)
    @given(CACHES, SETTINGS, st.sampled_from([0.5, 0.5, 1, 1, 3, 10, 15, 17]))
    def check(cache, chosen, megabytes_free):
        for path in world.home.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        world.configure(min_free=MARK, **chosen)
        homes = Homes(str(world.home), Runtime())
        home = homes.find()

        def make(kind, hours):
            return [
                world.write(f"hermes_{kind}{n}", bytes(size * MIB), hours=hours) for n, size in enumerate(cache[kind])
            ]

        world.mkdir(world.cache)
        make("trash", 100)
        sweep(home, Actor.TIMER, Scope())
        expired, idle = make("expired", 100), make("idle", 30)
        log = world.write("a.log", b"")
        fall = Fall(file_time(), max(cache["leak"], 1) * 2 * MIB, False)
        # Seeded, as a few random names can pass for a numbered series.
        names = [f"hermes-leak-{random.Random(n).randbytes(4).hex()}" for n in range(cache["leak"])]
        leaked = [world.write(name, bytes(2 * MIB), hours=2 - n / 10) for n, name in enumerate(names)]
        with open(world.home / "download", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, world.free() - int((megabytes_free + cache["log"]) * MIB))
        home.inventory.rescan()
        reclaiming = Reclaiming(home, fall)
        with open(log, "ab", 0) as file:
            reclaiming.note_logs()
            file.write(b"x" * (cache["log"] * MIB))
            before = world.free()
            reclaiming.reclaim(FLOOR) if before < FLOOR else reclaiming.relieve(None)

        def gone(paths):
            return [not path.exists() for path in paths]

        trash_left, is_trimmed = len(home.store.trash.items()), b"\0" in log.read_bytes()
        can_trim, is_log_the_cause = cache["log"] and chosen["log_tail"] != "off", cache["log"] * MIB >= fall.lost / 2
        used = [trash_left < len(cache["trash"]), any(gone(expired)), any(gone(idle)), is_trimmed, any(gone(leaked))]
        spent = [not trash_left, all(gone(expired))]
        gains = [sum(cache["trash"]), sum(cache["expired"]), sum(cache["idle"]) * all(gone(idle))]
        for step in (step for step, is_used in enumerate(used) if is_used):
            assert before < MARK and all(spent[:step])
            assert before + sum(gains[:step]) * MIB < [2 * MARK, 2 * MARK, 2 * MARK, FLOOR, 4 * FLOOR][step] + MIB / 4
            steps_seen.add(step)
        assert before < FLOOR or not (is_trimmed or any(gone(leaked)) or (is_log_the_cause and any(gone(idle))))
        assert not (is_trimmed and (any(gone(idle)) or any(gone(leaked)))) and (can_trim or not is_trimmed)
        assert gone(leaked) == sorted(gone(leaked), reverse=True) and not any(gone(leaked[-2:]))
        assert world.free() >= FLOOR or not (can_trim or (leaked and chosen["leaks"] == "evict"))
        assert chosen["leaks"] == "evict" or not any(gone(leaked))
        homes.close()

    check()
    assert steps_seen == set(range(5))
