"""Open and close, again and again: nothing may keep growing."""

import os
from pathlib import Path

import pytest
from support.world import MIB, SOAK, until

ROUNDS, CYCLES = (10, 10_000) if SOAK else (6, 500)


@pytest.mark.soak
def test_memory_descriptors_threads_and_the_ledger_level_off(world):
    client, readings = world.serve(), []
    for _ in range(ROUNDS):
        for cycle in range(CYCLES):
            path = client.session_open(pid=os.getpid(), env={})["path"]
            Path(path, "file").touch()
            client.session_close(path, delete=cycle % 2 == 0)
            if cycle % 500 == 499:
                client.prune(older_than=0)
        until(lambda: client.status({})["entries"] == 0)
        client.list()  # the worker is idle after this
        status = dict(line.split(":") for line in Path(f"/proc/{world.daemon.pid}/status").read_text().splitlines())
        readings.append(
            {
                "memory": int(status["VmRSS"].split()[0]) * 1024,
                "threads": int(status["Threads"]),
                "descriptors": len(os.listdir(f"/proc/{world.daemon.pid}/fd")),
                "ledger": (world.state / "ledger.sqlite").stat().st_size,
            }
        )
    print(*readings, sep="\n")
    half, end = readings[ROUNDS // 2], readings[-1]
    # In the short run the history is still filling up to its bound.
    allowed = {"memory": 2 * MIB, "threads": 1, "descriptors": 4, "ledger": 32768 if SOAK else MIB // 4}
    assert {key: end[key] - half[key] for key in allowed if end[key] - half[key] > allowed[key]} == {}
