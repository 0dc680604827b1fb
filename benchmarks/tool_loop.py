"""SAFLA's tool loop beside a bare one, with the same model, tools and steps: on small repairs, and on sums.

python benchmarks/tool_loop.py DATA --model openai/NAME --api-base URL
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import real_model
import repairs
from common import fresh, table

from safla import Tools
from safla.environments import scorers
from safla.models.protocol import Model, Request
from safla.tools import check
from safla.tools.calculator import calculator
from safla.tools.definition import Tool, as_tool
from safla.tools.workspace import Workspace

MEASURED_SUMS = slice(0, 20)
PRACTICE_SUMS = slice(100, 106)
# The bare loop needs these hints. Without them, SmolLM3 writes its calls as text, or edits files that it has not read.
BARE_SYSTEM_PROMPT = (
    "You are an agent. Use the tools to do the task, one call at a time, each between <tool_call> and </tool_call>. "
    "Then give your answer."
)
READ_FIRST = "First call read_file. Then call edit_file. Do not explain."


@dataclass(frozen=True)
class Job:
    task: str
    max_steps: int
    workspace: Path | None = None
    """A repair has one. A sum has the calculator instead."""


Loop = Callable[[Model, Job], str]


def bare_loop(model: Model, job: Job) -> str:
    tools = {tool.name: tool for tool in tools_for(job)}
    specs = [{"type": "function", "function": tool.spec} for tool in tools.values()]
    messages = [
        {"role": "system", "content": BARE_SYSTEM_PROMPT},
        {"role": "user", "content": f"{job.task}\n\n{READ_FIRST}" if job.workspace else job.task},
    ]
    for step in range(job.max_steps):
        reply = model.complete(Request("policy", list(messages), tools=specs))
        if not reply.tool_calls:
            return reply.text
        # Only the first call is made, since a small model's later ones rest on guesses.
        call = reply.tool_calls[0]
        try:
            output = tools[call["name"]].run(**call["args"])
        except Exception as error:
            output = f"Error: {error}"
        function = {"name": call["name"], "arguments": json.dumps(call["args"])}
        made = {"id": f"call{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": reply.text, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": output})
    return ""


def safla_loop(model: Model, job: Job) -> str:
    names = [tool.name for tool in tools_for(job)]
    repair = {"workspace": job.workspace, "check": repairs.CHECK, "protect": ["test_*"]} if job.workspace else {}
    with fresh(model=model) as agent:
        result = agent.run(Tools(job.task, tools=names, max_steps=job.max_steps, **repair), learning={"enabled": False})
    return str(result.answer or "")


def tools_for(job: Job) -> list[Tool]:
    """SAFLA's own. Outside a run, the file tools keep nothing for `undo`, and the check is simply waited for."""
    if job.workspace is None:
        return [as_tool(calculator)]
    described = check.check_tool(repairs.CHECK, job.workspace, timeout=60, variables=(), max_output=8000)
    files = WorkspaceWithoutUndo(str(job.workspace), ["test_*"])
    return [*files.tools(), replace(described, run=partial(check_output, job.workspace))]


class WorkspaceWithoutUndo(Workspace):
    def _write(self, file: Path, content: str) -> str:
        file.write_text(content, encoding="utf-8")
        return f"Wrote {self.name(file)}."


def check_output(folder: Path) -> str:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    process = subprocess.run(repairs.CHECK, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
    verdict = f"The check failed (exit code {process.returncode})." if process.returncode else "The check passed."
    return f"{verdict}\n{process.stdout}".strip()


def solves_repairs(loop: Loop, model: Model, options: argparse.Namespace) -> Iterator[bool]:
    """Whatever a loop says, a repair counts only if its test passes afterwards."""
    for repair in repairs.PRACTICE if options.practice else repairs.MEASURED:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            repair.write_to(folder)
            loop(model, Job(repair.task, options.steps, folder))
            yield check_output(folder).startswith("The check passed")


def solves_sums(loop: Loop, model: Model, options: argparse.Namespace) -> Iterator[bool]:
    lines = Path(options.data, "formula", "test.jsonl").read_text(encoding="utf-8").splitlines()
    for row in map(json.loads, lines[PRACTICE_SUMS if options.practice else MEASURED_SUMS]):
        yield scorers.number(loop(model, Job(row["context"], options.steps)), row["target"]) == 1


LOOPS = {"bare": bare_loop, "safla": safla_loop}
PARTS = {"repairs": solves_repairs, "sums": solves_sums}


def measured(options: argparse.Namespace) -> Iterator[list[object]]:
    for part in options.parts:
        for loop in options.loops:
            model = real_model.CachedModel(options)
            solved = list(PARTS[part](LOOPS[loop], model, options))
            which = "".join("+" if is_solved else "-" for is_solved in solved)
            yield [part, loop, f"{sum(solved)} of {len(solved)}", which, model.calls, f"{model.tokens:,}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--loops", nargs="+", choices=list(LOOPS), default=list(LOOPS))
    parser.add_argument("--steps", type=int, default=5, help="the most model calls for one task")
    parser.add_argument("--practice", action="store_true", help="use the tasks that are set aside for tuning")
    real_model.add_arguments(parser)
    table(["Tasks", "Loop", "Solved", "Which", "Model calls", "Tokens"], measured(parser.parse_args()))


if __name__ == "__main__":
    main()
