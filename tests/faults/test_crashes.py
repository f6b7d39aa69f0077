"""SIGKILL at seeded points of opening, pinning, sweeping, trashing and restoring."""

import contextlib
import os
import random
import signal
import subprocess

from support.world import DIE, SOAK, snapshot, until

from hermesd_tmp import Error


def test_every_entry_is_whole_or_gone_and_every_promise_holds(world):
    seeded, kills = random.Random(6), 0
    promised = {}
    world.configure(age_by="mtime")
    world.spawn("sleep", "3000")
    while kills < (200 if SOAK else 30):
        tag = f"{seeded.getrandbits(32):08x}"
        jobs = [world.job(f"{tag}{number}", 100) for number in range(2)]
        trees = [f"tree{tag}{number}" for number in range(2)]
        for tree in trees:
            for path in ("a", "b/c", "b/d/e"):
                world.write(f"{tree}/{path}", tag, hours=100)
        whole, fresh = snapshot(world.cache / trees[0]), world.write(f"fresh{tag}")

        env = {"TEST_PRELUDE": DIE.format(point=seeded.randrange(110))}
        doomed = world.spawn(*world.program, "serve", env=env, stderr=subprocess.DEVNULL)
        restored = []
        with contextlib.suppress(Error), world.connect() as client:
            until(lambda: doomed.poll() is not None or answers(client))  # noqa: B023
            promised[client.session_open(ttl="9d", env={})["path"]] = "leased"
            client.pin(fresh)
            promised[str(fresh)] = "pinned"
            client.list()  # waits behind the first sweep
            for name in (jobs[0], trees[0]):
                restored += client.restore(name)["paths"]
            client.prune(empty_trash=True)
        kills += doomed.poll() == -signal.SIGKILL or died(doomed)
        world.end(doomed)

        assert fresh.exists() and all(map(os.path.exists, restored))
        for tree in trees:
            for copy in [*world.cache.glob(tree), *world.trash.glob(f"*/{tree}")]:
                assert snapshot(copy) == whole

        client = world.serve()
        for job in jobs:
            assert len(list(world.cache.glob(f"{job}.*"))) in (0, 3)
        assert not world.listed(world.doomed) and not list(world.cache.glob(".h*"))
        reasons = {f"{world.cache}/{entry['name']}": entry["reason"] for entry in client.list()["entries"]}
        assert promised.items() <= reasons.items() and "expired" not in reasons.values()
        client.prune(older_than=0, empty_trash=True)
        world.stop()
        client.close()
    assert "damaged" not in world.log()


def answers(client):
    with contextlib.suppress(Error):
        return client.ping()
    return None


def died(process):
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(0.1) == -signal.SIGKILL
    return False
