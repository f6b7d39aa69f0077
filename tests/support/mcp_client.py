"""The official MCP client, of version 1 or 2, on the server whose command is in the arguments.

It prints what it has negotiated. Then it reads lines of `[tool, arguments]`, and prints each result.
"""

import asyncio
import contextlib
import importlib.metadata
import json
import os
import sys

import mcp


@contextlib.asynccontextmanager
async def connected(server):
    if hasattr(mcp, "Client"):
        async with mcp.Client(server) as client:
            yield client, client.protocol_version
    else:
        async with mcp.stdio_client(server) as streams, mcp.ClientSession(*streams) as client:
            yield client, (await client.initialize()).protocolVersion


def say(value):
    print(json.dumps(value, default=lambda model: model.model_dump(by_alias=True, exclude_none=True)), flush=True)


async def main():
    server = mcp.StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with connected(server) as (client, revision):
        say(
            {"sdk": importlib.metadata.version("mcp"), "revision": revision, "tools": (await client.list_tools()).tools}
        )
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                say(await client.call_tool(*json.loads(line)))
            except Exception as error:
                say({"refused": str(error)})


asyncio.run(main())
