"""Too many clients, bad clients, and several pruners at once."""

import contextlib
import json
import os
import random
import resource
import subprocess

from support.world import SOAK, request, until

from hermesd_tmp import Error


def descriptors(world):
    return len(os.listdir(f"/proc/{world.daemon.pid}/fd"))


def test_a_thousand_clients_at_once_and_the_limit(world):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    world.serve(prefix=["prlimit", "--nofile=1024:4096"])
    idle = descriptors(world)
    wires = [world.wire() for _ in range(1023)]
    for wire in wires:
        wire.send(request("session.open"))
    assert len({wire.read()["result"]["path"] for wire in wires}) == 1023
    for wire in wires:
        wire.ask(request("subscribe"))
    world.client.ping()
    assert world.wire().read()["error"]["data"]["name"] == "busy"
    for wire in wires:
        wire.close()
    until(lambda: descriptors(world) <= idle + 2)


def test_stalled_clients_make_way_and_cannot_starve_a_sweep(world):
    world.serve(prefix=["prlimit", "--nofile=160"])
    for _ in range(200):
        with contextlib.suppress(OSError):
            world.wire().send(b'{"half a request')
    world.job("old", 71)
    world.advance(2)
    until(lambda: not world.names())
    until(lambda: not world.cli("resolve", code=None).returncode)


def test_clients_that_never_read_or_vanish(world):
    client, seeded = world.serve(), random.Random(6)
    idle = descriptors(world)
    deaf, subscriber = world.wire(), world.wire()
    subscriber.ask(request("subscribe"))
    deaf.socket.setblocking(False)
    sent = 0
    with contextlib.suppress(BlockingIOError):
        while sent < 50_000_000:
            sent += deaf.socket.send(json.dumps(request("describe")).encode() + b"\n")
            if sent % 97 == 0:
                client.ping()
    assert sent < 5_000_000  # the daemon has stopped reading, instead of piling up answers
    for _ in range(3000 if SOAK else 300):
        with contextlib.closing(world.wire()) as wire:
            line = json.dumps(request(seeded.choice(["list", "prune", "subscribe", "status"]))).encode() + b"\n"
            wire.send(line[: seeded.choice([5, len(line)])])
    client.list()  # waits behind the prunes, which run although their callers have left
    world.sh("seq 20000 | xargs touch")
    until(lambda: client.status({})["entries"] == 20000)
    deaf.close()
    until(lambda: descriptors(world) <= idle + 2 and not subscribed(subscriber))


def subscribed(wire):
    try:
        wire.send(b"\n")
    except BrokenPipeError:
        return False
    return True


def test_running_out_of_descriptors_loses_nothing(world):
    world.write("hermes_used/file", hours=71)
    world.write("hermes_pinned", hours=71)
    world.job("dead", 71)
    world.spawn("sleep", "600", cwd=world.cache / "hermes_used")
    client = world.serve()
    client.pin("hermes_pinned")
    limit = ["prlimit", f"--pid={world.daemon.pid}"]
    for room in range(descriptors(world) - 3, descriptors(world) + 6):
        world.run(*limit, f"--nofile={room}:")
        waiting = world.wire()
        try:
            client.prune(older_than="1h")
        except Error as error:
            assert error.name in ("busy", "bad_config") and "descriptors" in str(error).replace(
                "open files", "descriptors"
            )
        assert {"hermes_used", "hermes_pinned"} <= set(world.names()) and client.ping()
        world.run(*limit, "--nofile=1024:")
        assert waiting.ask(request("ping"))["result"]
        waiting.close()
    world.next_sweep(hours=2)
    assert world.names() == ["hermes_pinned", "hermes_used"] and "unexpectedly" not in world.log()


def test_two_prunes_and_an_in_process_command_at_once(world):
    world.serve()
    count = 5000 if SOAK else 500
    world.sh(f"""
        seq -f hermes_d%g {count} | xargs mkdir; seq -f hermes_d%g/f {count} | xargs touch -d '9 days ago'
        seq -f hermes_d%g {count} | xargs touch -d '9 days ago'; touch fresh""")
    alone = {"HERMESD_TMP_SOCKET": f"{world.top}/none"}
    commands = [("prune", {}), ("prune", {}), ("prune", alone), ("new", alone), ("ls", alone)]
    running = [world.spawn(*world.program, name, "--json", env=env, stdout=subprocess.PIPE) for name, env in commands]
    results = [json.loads(each.communicate()[0]) for each in running]
    assert [each.returncode for each in running] == [0] * 5
    assert sum(result["removed"] for result in results[:3]) == count
    assert world.names() == ["fresh", os.path.basename(results[3]["path"])]
