"""The tools on standard input and output. The SDK speaks every revision, and keeps stray output off the wire."""

import asyncio
import json
import signal
from concurrent.futures import ThreadPoolExecutor

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from hermesd_tmp import __version__
from hermesd_tmp.errors import Error
from hermesd_tmp.mcp.tools import TOOLS, Tool, Tools
from hermesd_tmp.text import quoted


def serve(tools: Tools) -> None:
    """Until standard input ends."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # asyncio would wait for the thread that reads standard input
    with ThreadPoolExecutor(1) as worker:  # a call may wait for the disk, and pings are answered meanwhile
        asyncio.run(_serve(tools, worker))


async def _serve(tools: Tools, worker: ThreadPoolExecutor) -> None:
    async def list_tools(_: ServerRequestContext, __: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_listed(name, tool) for name, tool in TOOLS.items()])

    async def call_tool(_: ServerRequestContext, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {quoted(params.name)}; use {', '.join(TOOLS)}")
        try:
            result = await asyncio.wrap_future(worker.submit(tools.call, params.name, params.arguments or {}))
        except Error as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=json.dumps(result, ensure_ascii=False))])

    server = Server("hermesd-tmp", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def _listed(name: str, tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(read_only_hint=tool.is_read_only, destructive_hint=False, open_world_hint=False)
    return types.Tool(name=name, description=tool.description, input_schema=tool.schema(), annotations=hints)
