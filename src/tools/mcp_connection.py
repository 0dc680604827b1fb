"""One connection to an MCP server, behind ordinary blocking calls."""

import logging
import os
import shlex
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from pydantic import ValidationError

from safla.config import McpServer
from safla.tools import mcp_http
from safla.tools.definition import ToolError

LONGEST_LOG_LINE = 200
_QUIET = logging.NullHandler()
"""With no handler, the SDK's warnings and tracebacks would be printed beside the errors that say the same."""


class Connection:
    """It cannot be mended: once it is `lost`, a new one takes its place."""

    def __init__(self, settings: McpServer, variables: dict[str, str], folder: Path, timeout: float) -> None:
        """`variables` are those of the environment that the server is given."""
        self.variables = variables
        self.lost = False
        self._settings = settings
        self._folder = folder
        self._timeout = timeout
        self._token = variables[settings.token_env] if settings.token_env else None
        self._stack = ExitStack()
        self._log = self._stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115

    def open(self) -> None:
        logging.getLogger("mcp.client").addHandler(_QUIET)
        # The SDK's check of a result drops it, and may send a request whose failure would pass for the call's own.
        client = Client(self._transport(), read_timeout_seconds=self._timeout, validate_tool_results=False)
        self._portal = self._stack.enter_context(start_blocking_portal())
        with mcp_http.keeping_status(self._token):
            self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(client))

    def close(self) -> None:
        self.lost = True
        with suppress(Exception):
            self._stack.close()

    def send[T](self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Raises `ConnectionError` or `TimeoutError` where no reply came, and otherwise a `ToolError`."""
        try:
            with mcp_http.keeping_status(self._token):
                return self._portal.call(request, self._client)
        except mcp_http.SessionExpired:
            self.lost = True
            raise
        except RequestTimeoutError:
            raise TimeoutError(f"the MCP server gave no reply in {self._timeout:g} s") from None
        except ValidationError as error:
            raise ToolError(f"The MCP server's reply breaks the protocol: {_first_problem(error)}") from None
        except (MCPError, RuntimeError, CancelledError) as error:
            if self.lost or isinstance(error, ConnectionClosedError):
                self.lost = True
                raise ConnectionError("the connection was closed") from error
            raise ToolError(str(error)) from None

    def reason(self, error: Exception) -> str:
        """The last line of the server's log, or else the error's own words, with no secret in it."""
        cause = mcp_http.innermost(error)
        self._log.seek(0)
        log_lines = self._log.read().strip().splitlines()
        reason = log_lines[-1] if log_lines else str(cause) or type(cause).__name__
        for secret in filter(None, self.variables.values()):
            reason = reason.replace(secret, "[key]")
        return reason[:LONGEST_LOG_LINE]

    def _transport(self) -> Any:
        settings = self._settings
        if settings.url:
            return mcp_http.transport(settings.url, self._token, self._timeout)
        command = settings.command or ""
        if settings.args:
            program, *args = [command, *settings.args]
        else:
            program, *args = shlex.split(command, posix=os.name != "nt")
        variables = {name: self.variables[name] for name in settings.env}
        process = StdioServerParameters(command=program, args=args, env=variables, cwd=self._folder)
        return stdio_client(process, self._log)


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
