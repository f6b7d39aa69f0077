"""Work that fits is left alone, however far under the mark it takes the disk."""

from support.world import MIB, until


def disk_with(world, megabytes, free):
    world.small_disk("ext4", world.home, megabytes=megabytes, inodes=50_000)
    world.mkdir(world.cache)
    world.fill_to(free * MIB)
    world.serve()
    return {"TMPDIR": str(world.cache)}


def test_an_unpacked_log_keeps_every_line(world):
    env = disk_with(world, 20 * 1024, 2150)
    script = "for n in $(seq 50); do yes $n | head -c 5M; sleep 0.02; done > access.log"
    world.sh(script, env=env)
    world.logged("under the mark")
    assert world.sh("tr -d '\\0' < access.log | wc -c") == f"{250 * MIB}\n"


def test_the_parts_of_a_running_script_stay(world):
    env = disk_with(world, 1024, 180)
    for _ in range(30):
        world.sh("head -c 4M /dev/zero > $(mktemp); sleep 0.1", env=env)
        world.advance(1 / 60)
    until(lambda: world.client.status({})["alerts"])
    assert len(world.names()) == 30


def test_the_frames_of_a_render_that_has_ended_stay(world):
    env = disk_with(world, 1024, 180)
    world.sh("for n in $(seq -w 0001 0030); do head -c 4M /dev/zero > frame_$n.png; sleep 0.05; done", env=env)
    world.next_sweep()
    until(lambda: world.client.status({})["alerts"])
    assert len(world.names()) == 30
