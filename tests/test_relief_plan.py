"""Generated caches on a real small disk: each step of relief is used only when the earlier ones cannot do."""

import os
import shutil
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st
from support.world import MIB, SOAK

from hermesd_tmp.cache.disks import disks_of
from hermesd_tmp.cache.homes import Homes
from hermesd_tmp.cache.runtime import Runtime
from hermesd_tmp.cleanup.pauses import Pauses
from hermesd_tmp.cleanup.relief import Relief
from hermesd_tmp.cleanup.run import Actor
from hermesd_tmp.cleanup.runaways import Runaways
from hermesd_tmp.cleanup.sweep import sweep
from hermesd_tmp.linux.clock import file_time
from hermesd_tmp.rules.fall import Fall
from hermesd_tmp.rules.space import Amount
from hermesd_tmp.survey.scan import Scope

MARK = 16 * MIB
SIZES = st.lists(st.integers(2, 5), max_size=3)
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
        "runaway": st.sampled_from(["pause", "pause", "warn"]),
        "log_tail": st.sampled_from(["1M", "1M", "off"]),
    }
)


def test_each_step_only_when_the_earlier_ones_cannot_do(small_disk, monkeypatch):
    world, steps_seen = small_disk, set()
    monkeypatch.setattr(os, "environ", dict(world.env))

    @settings(max_examples=1000 if SOAK else 60)
    @given(CACHES, SETTINGS, st.sampled_from([2, 3, 6, 10, 15, 17]))
    def check(cache, chosen, megabytes_free):
        for path in world.home.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        world.configure(min_free=MARK, **chosen)
        homes = Homes(str(world.home), Runtime())
        home, pauses = homes.find(), Pauses(homes)

        def make(kind, hours):
            return [
                world.write(f"hermes_{kind}{n}", bytes(size * MIB), hours=hours) for n, size in enumerate(cache[kind])
            ]

        world.mkdir(world.cache)
        make("trash", 100)
        sweep(home, Actor.TIMER, Scope())
        expired, idle = make("expired", 100), make("idle", 30)
        log = world.write("a.log", b"x" * (cache["log"] * MIB))
        fall = Fall(file_time(), max(cache["leak"], 1) * 2 * MIB, False)
        leaked = [world.write(f"hermes-leak-{n}", bytes(2 * MIB), hours=2 - n / 10) for n in range(cache["leak"])]
        with open(world.home / "download", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, world.free() - megabytes_free * MIB)
        home.inventory.rescan()
        before, disk = world.free(), disks_of([home])[home.cache.file_system]

        Relief().for_pressure(disk.path, disk.roots, fall)

        def gone(paths):
            return [not path.exists() for path in paths]

        trash_left, is_trimmed = len(home.trash.items()), b"\0" in log.read_bytes()
        can_trim = cache["log"] and chosen["log_tail"] != "off"
        used = [trash_left < len(cache["trash"]), any(gone(expired)), is_trimmed, any(gone(idle)), any(gone(leaked))]
        spent = [not trash_left, all(gone(expired)), is_trimmed or not can_trim]
        gains = [
            sum(cache["trash"]),
            sum(cache["expired"]),
            (cache["log"] - 2) * is_trimmed,
            sum(cache["idle"]) * all(gone(idle)),
        ]
        for step, is_used in enumerate(used):
            if is_used:
                assert before < MARK and all(spent[:step])
                assert (
                    before + sum(gains[:step]) * MIB
                    < (MARK if step == 4 or (step == 3 and is_trimmed) else 2 * MARK) + MIB
                )
                steps_seen.add(step)
        assert can_trim or not is_trimmed
        assert gone(leaked) == sorted(gone(leaked), reverse=True) and not any(gone(leaked[-2:]))
        assert any(gone(leaked)) or world.free() >= MARK or not leaked or chosen["leaks"] == "warn"
        assert chosen["leaks"] == "evict" or not any(gone(leaked))

        with (
            open(world.cache / "data.bin", "wb", 0) as data,
            subprocess.Popen(["sleep", "600"], stdout=data, start_new_session=True) as writer,
        ):
            runaways = Runaways(pauses)
            for _ in range(2):
                runaways.look(disk, Amount(MARK, 0))
                is_critical = world.free() < MARK / 4
                data.write(bytes(min(world.free() * 2 // 3, MARK // 7)))
            is_paused = [row["pid"] for row in pauses.rows()] == [writer.pid]
            writer.kill()
        assert is_paused == (is_critical and chosen["runaway"] == "pause")
        steps_seen.update([5] * is_paused)
        homes.close()

    check()
    assert steps_seen == set(range(6))
