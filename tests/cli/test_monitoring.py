"""`status` for monitoring systems, and `watch`."""

import signal
import subprocess

from support.world import MIB, require_programs, until


def test_promtool_accepts_the_metrics(either):
    require_programs("promtool")
    either.write("a", bytes(MIB))
    text = either.cli("status", "--prometheus").stdout
    either.run("promtool", "check", "metrics", input=text)
    values = {line.partition("{")[0]: float(line.split()[-1]) for line in text.splitlines() if line[0] != "#"}
    assert (values["hermesd_tmp_cache_bytes"], values["hermesd_tmp_up"]) == (MIB, bool(either.daemon))


def test_check_is_0_1_2_and_3(small_disk):
    world = small_disk

    def check(code, *more):
        (line,) = world.cli("status", "--check", *more, code=code).stdout.splitlines()
        return line

    assert check(1).startswith("HERMESD-TMP WARNING - no daemon")
    world.serve()
    assert check(0).startswith("HERMESD-TMP OK - ")
    world.fill_to(0)
    assert check(2).startswith("HERMESD-TMP CRITICAL - ")
    assert all(check(3, *more).startswith("HERMESD-TMP UNKNOWN - ") for more in (["--profile", "none"], ["--typo"]))
    world.freeze(world.daemon)
    assert "no progress" in check(3)
    world.daemon.send_signal(signal.SIGKILL)
    assert check(2)


def test_watch_outlives_a_restart(world):
    world.serve()
    with open(out := world.top / "out", "w") as file:
        watch = world.spawn(*world.program, "watch", "--json", stdout=file, stderr=subprocess.DEVNULL)
    for end in ("terminate", "kill", None):
        until(lambda: world.client.prune() and '"actor": "prune"' in out.read_text())
        if end:
            getattr(world.daemon, end)()
            world.daemon.wait()
            out.write_text("")
            world.serve()
    assert watch.poll() is None


def test_check_covers_every_profile_and_a_path_says_whose_it_is(world):
    work = world.mkdir(world.home / "profiles/work")
    world.configure(home=work, max_age="72")
    world.serve()
    assert "(config)" in world.cli("status", "--check", code=1).stdout
    assert "--profile work" in world.cli("rm", world.write(work / "cache/terminal/a"), code=1).stderr
