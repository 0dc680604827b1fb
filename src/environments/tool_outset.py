"""The look round that a person would take before starting: the files, and what the check says."""

import re
from contextlib import suppress

from safla.config import Safety
from safla.environments.assignment import Assignment
from safla.records.outset import Outset
from safla.safety import rules
from safla.tools import check
from safla.tools.attempt import attempt, error_text
from safla.tools.definition import Tool, ToolError
from safla.tools.running import running_step
from safla.tools.toolbox import Toolbox

MAX_CONTENTS = 4000
"""In characters, for all the files that are shown. A file is shown whole or not at all."""
MAX_NAMES_TRIED = 50
_FILE_NAME = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.\w{1,10}\b")


def look_round(box: Toolbox, safety: Safety, assignment: Assignment, task: str) -> Outset:
    check_output, check_passed = _first_check(box, assignment)
    shown = _named_files(box, assignment, task) or _named_files(box, assignment, check_output)
    workspace = box.workspace
    shows_a_file_to_change = workspace is not None and not all(map(workspace.is_protected, shown))
    return Outset(
        files=workspace.overview() if workspace and _may_call(box, assignment, "list_files") else "",
        check_output=check_output,
        contents="\n\n".join(f"{name}:\n```\n{content.rstrip()}\n```" for name, content in shown.items()),
        has_check=assignment.has_check and not assignment.has_expected_answers,
        check_passed=check_passed,
        is_repair=bool(check_output) and not check_passed and shows_a_file_to_change,
        tools_for_approval=[name for name in assignment.tools if _needs_approval(box.tools[name], safety)],
    )


def _needs_approval(tool: Tool, safety: Safety) -> bool:
    return tool.effect == "irreversible" or rules.listed(tool.name, safety.ask)


def _named_files(box: Toolbox, assignment: Assignment, text: str) -> dict[str, str]:
    """The contents of the files that the text names, in its order."""
    if box.workspace is None:
        return {}
    names = list(dict.fromkeys(_FILE_NAME.findall(text)))[:MAX_NAMES_TRIED]
    shown = {}
    room = MAX_CONTENTS
    for name in box.workspace.listed_among(names):
        if not _may_call(box, assignment, "read_file", path=name):
            continue
        with suppress(ToolError, OSError):
            content = box.workspace.read_file(name)
            if len(content) <= room:
                shown[name] = content
                room -= len(content)
    return shown


def _first_check(box: Toolbox, assignment: Assignment) -> tuple[str, bool]:
    """Its output, which is empty if it was not run, and whether it passed."""
    if not assignment.has_check or not _may_call(box, assignment, check.NAME):
        return "", False
    run_check = box.tools[check.NAME]
    try:
        return attempt(run_check, {}, run_check.timeout), True
    except (ToolError, OSError) as error:
        return error_text(error), False


def _may_call(box: Toolbox, assignment: Assignment, name: str, **args: str) -> bool:
    """Only where the policy has the built-in tool, and the gate would let it make the same call."""
    is_built_in = name in assignment.tools and name in box.built_in
    return is_built_in and running_step().allows_unasked(box.tools[name].call(args))
