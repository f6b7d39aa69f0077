"""Everything that a program can rely on, as a sorted list of lines. A release may add lines, and never lose one."""

import inspect
import re

import hermesd_tmp
from hermesd_tmp import Client


def fields(prefix, value):
    """The path and JSON type of every field. A null says only that the field is there."""
    yield prefix
    if isinstance(value, dict):
        for key, each in value.items():
            yield from fields(f"{prefix}.{key}", each)
    elif isinstance(value, list):
        for each in value:
            yield from fields(f"{prefix}[]", each)
    elif value is not None:
        yield f"{prefix}: {'number' if type(value) in (int, float) else type(value).__name__}"


def python_api():
    public = {name: getattr(hermesd_tmp, name) for name in hermesd_tmp.__all__}
    public |= {f"Client.{name}": value for name, value in vars(Client).items() if callable(value) and name[0] != "_"}
    for name, function in public.items():
        yield f"python {name}"
        for position, each in enumerate(inspect.signature(function).parameters.values()):
            where = position if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
            yield f"python {name}({where} {each.name}{'' if each.default is each.empty else f'={each.default!r}'})"


def command_line(world):
    for command in re.findall(r"(?m)^  ([a-z]+)  +[a-z]", world.cli("--help").stdout):
        yield f"command {command}"
        options = world.cli(command, "--help").stdout.partition("examples:")[0]
        yield from (f"command {command} {flag}" for flag in re.findall(r"(?m)^  (?:-[a-gi-z], )?(--[a-z-]+)", options))


def socket_api(world):
    world.job("trashed", 100)
    world.write(world.home / "cache/scratch/a")
    client = world.serve()
    stream = world.connect().subscribe(timeout=30)
    for name, method in client.describe()["methods"].items():
        yield from (f"method {name}({key}, required={param['required']})" for key, param in method["params"].items())

    for number in range(5):
        world.write(f"leak-{number}")
    job = world.job("ended", 0)
    world.write("hermes_old", hours=100)
    session = client.session_open(pid=world.spawn("sleep", "600").pid, env={})
    results = [
        ("ping", client.ping()),
        ("resolve", client.resolve({"TMPDIR": "relative"})),
        ("session.open", session),
        ("explain", client.explain(session["path"])),
        ("explain", client.explain("hermes_bg_trashed")),
        ("session.close", client.session_close(session["path"])),
        ("job.open", client.job_open({})),
        ("pin", client.pin(job, "1h")),
        ("explain", client.explain(job)),
        ("list", client.list()),
        ("unpin", client.unpin(job)),
        ("prune", client.prune()),
        ("history", client.history()),
        ("restore", client.restore("hermes_bg_trashed")),
    ]
    seen = set()
    while len(seen) < 4:
        seen.add((event := next(stream))["event"])
        results.append((f"event {event['event']}", event))
    world.configure(min_free="99.999%", min_idle="1y")
    results.append(("event space.low", next(event for event in stream if event["event"] == "space.low")))
    results.append(("status", client.status({})))
    world.configure(min_free="1M", min_idle="1y")
    results.append(("event space.ok", next(event for event in stream if event["event"] == "space.ok")))
    world.stop()
    results += [("status", world.json("status")), ("doctor", world.json("doctor"))]
    results.append(("error", world.json("new", "--need", "4000P", code=1)))
    for name, result in results:
        # What fills these lists and counts depends on the machine and on the moment.
        yield from (line for line in fields(name, result) if not re.search(r"(writers|open|growing)\[|kept\.", line))


def interface_of(world):
    lines = {*python_api(), *command_line(world), *socket_api(world)}
    return sorted(line for line in lines if not re.search(r"(seconds_to_full|largest\[\]\.(pid|command)):", line))
