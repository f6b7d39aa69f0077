"""The MCP server, for any agent. Only `server` imports the SDK, which is an extra."""
