"""The operations, each written once. The Python API, the CLI and the MCP server are thin doors to them."""
