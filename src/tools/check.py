"""The check command. It runs code that the agent wrote, so it gets none of our keys."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from safla.tools.definition import Tool, ToolError, as_tool
from safla.tools.running import running_step

NAME = "run_check"
INHERITED = (
    *("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV", "CONDA_PREFIX"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP", "TMP", "USERPROFILE"),
)


def check_tool(command: str, folder: Path, *, timeout: float, variables: Sequence[str], max_output: int) -> Tool:
    """`variables` names the environment variables that the command gets beside `INHERITED`."""

    def run_check() -> str:
        """Run the check. The task is done when it passes."""
        process = _start(command, folder, variables)
        tail = bytearray()
        # The sentence before the output must fit within `max_output` too.
        tail_length = max(max_output - 100, 100)
        reader = threading.Thread(target=_keep_tail, args=(process.stdout, tail, tail_length), daemon=True)
        reader.start()
        try:
            exit_code = _wait(process, timeout)
        finally:
            _kill_with_children(process)
        reader.join(2)
        output = tail.decode(errors="replace").strip()
        if exit_code == 0:
            return f"The check passed.\n{output}".strip()
        ending = f"stopped after {timeout:g} s" if exit_code is None else f"exit code {exit_code}"
        raise ToolError(f"The check failed ({ending}).\n{output}".strip())

    return as_tool(run_check, effect="reversible", repeatable=True, affects=0, timeout=timeout + 10)


def _start(command: str, folder: Path, variables: Sequence[str]) -> subprocess.Popen[bytes]:
    environment = {name: os.environ[name] for name in (*INHERITED, *variables) if name in os.environ}
    # Python would reuse the bytecode of a file that was edited within the second and kept its size.
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    return subprocess.Popen(
        command,
        shell=True,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def _wait(process: subprocess.Popen[bytes], timeout: float) -> int | None:
    """The exit code, or None if time ran out. Raises `Halted` if the run is interrupted meanwhile."""
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        running_step().sleep(0.02)
    return process.returncode


def _kill_with_children(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
    process.wait()


def _keep_tail(pipe: IO[bytes], tail: bytearray, length: int) -> None:
    with pipe:
        while chunk := os.read(pipe.fileno(), 1 << 16):
            tail += chunk
            del tail[:-length]
