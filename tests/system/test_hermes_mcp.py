"""The MCP server in the real Hermes's `mcp_servers`, without the plugin."""

import json
from pathlib import Path

from support.model import scripted_model
from support.world import HERMES_BIN, require, until


def test_hermes_uses_the_tools(hermes_world):
    world = hermes_world
    require((HERMES_BIN / "mcp").exists(), "needs Hermes's MCP client: run make hermes")
    world.serve()
    results = str(world.write("results"))
    calls = [("temp_dir", {}), ("pin", {"path": results}), ("explain", {"path": results}), ("space", {})]
    with scripted_model([(f"mcp__tmp__{name}", arguments) for name, arguments in calls]) as (url, answers):
        server = {"command": world.program[0], "args": [*world.program[1:], "mcp"], "env": world.env}
        config = {
            "model": {"provider": "custom", "default": "mock", "base_url": url, "api_key": "x"}
            | {"context_length": 128000},
            "security": {"tirith_enabled": False},
            "mcp_servers": {"tmp": server},
            "mcp_discovery_timeout": 120,
        }
        world.write(world.home / "config.yaml", json.dumps(config))
        assert "All done." in world.run("hermes", "chat", "-Q", "--yolo", "-q", "go").stdout
    directory, pinned, explained, space = (
        json.loads(json.loads(text[text.index("{") : text.rindex("}") + 1])["result"]) for text in answers
    )
    assert Path(directory["path"]).parent == world.cache and pinned["pinned"] and explained["reason"] == "pinned"
    assert space["free_bytes"] > 0
    until(lambda: world.json("explain", directory["path"])["reason"] == "active")
