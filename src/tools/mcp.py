"""The tools of MCP servers."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from mcp import Client
from mcp.types import CallToolResult
from mcp.types import Tool as McpTool

from safla.config import McpServer
from safla.errors import InputError
from safla.models.protocol import legal_tool_name
from safla.tools.definition import Tool
from safla.tools.mcp_connection import Connection
from safla.tools.mcp_http import SessionExpired, StatusError
from safla.tools.mcp_results import result_text

LEAST_TIMEOUT = 30
"""Seconds. A server may take longer to start than a call is allowed to run."""


class Server:
    """One MCP server. It connects when it is made, and again after the connection is lost."""

    def __init__(self, name: str, settings: McpServer, folder: Path, timeout: float) -> None:
        self._name = name
        self._settings = settings
        self._folder = folder
        self._timeout = max(timeout, LEAST_TIMEOUT)
        self._connecting = threading.Lock()
        self._closed = False
        self._in_use: list[Connection] = []
        """The connection of each call that is under way."""
        self._connection = self._new_connection()
        with self._explained():
            self._connection.open()

    def close(self) -> None:
        self._closed = True
        for connection in {self._connection, *self._in_use}:
            connection.close()

    def tools(self) -> Iterator[Tool]:
        cursor = None
        while True:
            with self._explained():
                page = self._connection.send(partial(Client.list_tools, cursor=cursor))
            yield from map(self._as_tool, page.tools)
            cursor = page.next_cursor
            if not cursor:
                return

    def _as_tool(self, offered: McpTool) -> Tool:
        read_only = offered.annotations is not None and offered.annotations.read_only_hint
        return Tool(
            legal_tool_name(offered.name),
            offered.description or "",
            offered.input_schema,
            partial(self._call, offered),
            effect="read_only" if read_only else "irreversible",
        )

    def _call(self, tool: McpTool, /, **args: Any) -> str:
        try:
            result = self._send_call(tool.name, args)
        except SessionExpired:
            # The tool did not run, so even one that is not repeatable can be called again.
            result = self._send_call(tool.name, args)
        return result_text(result, tool.output_schema)

    def _send_call(self, tool: str, args: dict[str, Any]) -> CallToolResult:
        try:
            with self._live_connection() as connection:
                return connection.send(lambda client: client.call_tool(tool, args))
        except (ConnectionError, InputError) as error:
            raise ConnectionError(f"the MCP server {self._name!r} is gone") from error

    @contextmanager
    def _live_connection(self) -> Iterator[Connection]:
        with self._connecting:
            if self._closed:
                raise ConnectionError("the run has ended")
            # A refresh may have put a new token in the environment.
            if self._connection.lost or self._connection.variables != self._read_variables():
                self._reconnect()
            connection = self._connection
            self._in_use.append(connection)
        try:
            yield connection
        finally:
            with self._connecting:
                self._in_use.remove(connection)
                if connection is not self._connection:
                    self._close_if_unused(connection)

    def _close_if_unused(self, connection: Connection) -> None:
        """Calls that run side by side must each get their own reply, which says whether they ran."""
        if connection not in self._in_use:
            connection.close()

    def _reconnect(self) -> None:
        self._close_if_unused(self._connection)
        self._connection = self._new_connection()
        try:
            self._connection.open()
        except Exception as error:
            self._connection.close()
            if isinstance(error, StatusError):
                raise
            raise ConnectionError("it could not be reached again") from error

    def _new_connection(self) -> Connection:
        return Connection(self._settings, self._read_variables(), self._folder, self._timeout)

    def _read_variables(self) -> dict[str, str]:
        """The environment's variables that the server is given."""
        names = [name for name in (*self._settings.env, self._settings.token_env) if name]
        for name in names:
            if name not in os.environ:
                raise InputError(f"The MCP server {self._name!r} needs the variable {name}, which is not set.")
        return {name: os.environ[name] for name in names}

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn any failure into one line for the user, and close the connection."""
        try:
            yield
        except Exception as error:
            reason = self._connection.reason(error)
            self.close()
            remedy = "Try again later" if isinstance(error, StatusError) and error.may_pass else "Check its settings"
            raise InputError(f"Cannot use the MCP server {self._name!r}: {reason}. {remedy}.") from None
