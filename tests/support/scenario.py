"""The daemon's main job as one scenario, for every way of installing it."""

from support.world import until

PLANT = """
mkdir -p "$CACHE" "$CHOSEN"; cd "$CACHE"
job() { for s in log pid exit; do echo 0 > hermes_bg_$1.$s; touch -d "$2 hours ago" hermes_bg_$1.$s; done; }
touch -d '9 days ago' "$CHOSEN/nine-days"
job young 71
touch hermes_bg_chatty.log; touch -d '100 hours ago' hermes_bg_chatty.pid hermes_bg_chatty.exit
mkdir -p hermes_sandbox_a/b/c; touch hermes_sandbox_a/b/c/fresh hermes_sandbox_a/old
touch -d '100 hours ago' hermes_sandbox_a/old hermes_sandbox_a/b/c hermes_sandbox_a/b hermes_sandbox_a
job stale 73
"""
STAYS = sorted(
    [f"hermes_bg_{name}.{suffix}" for name in ("young", "chatty") for suffix in ("log", "pid", "exit")]
    + ["hermes_sandbox_a"]
)


def check_main_job(world):
    chosen = world.mkdir(world.top / "chosen")
    world.configure(temp_dir=chosen, interval="200ms")
    world.serve()
    world.sh(PLANT, env={"CACHE": str(world.cache), "CHOSEN": str(chosen)})
    world.swept_since(world.now())
    until(lambda: world.names() == STAYS)
    assert (world.cache / "hermes_sandbox_a/old").exists()
    assert (world.cache / "hermes_sandbox_a/b/c/fresh").exists()
    assert (chosen / "nine-days").exists()
    assert world.cli("resolve").stdout == f"{chosen}\n"
