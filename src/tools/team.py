"""The tool with which a lead gives a part of its task to a sub-agent."""

from collections.abc import Callable, Mapping

from safla.config import Member
from safla.tools.definition import Tool, ToolError
from safla.tools.documents import Found
from safla.tools.retries import DELEGATE
from safla.tools.running import SubAgentEnding, running_step
from safla.tools.threads import CALL_KEY


def delegate_tool(team: Mapping[str, Member], environment_for: Callable[[Member, str], object]) -> Tool:
    """`environment_for` is given a member and its task."""

    def delegate(agent: str, task: str) -> str:
        member = team[agent]
        ending = running_step().delegate(agent, member, environment_for(member, task), f"{CALL_KEY.get()}/child")
        return _report(agent, ending)

    members = " ".join(f"{name}: {member.instructions}" for name, member in team.items())
    schema = {
        "type": "object",
        "properties": {"agent": {"type": "string", "enum": list(team)}, "task": {"type": "string", "minLength": 1}},
        "required": ["agent", "task"],
        "additionalProperties": False,
    }
    description = (
        "Give a part of the task to a sub-agent, which sees only what you write. Calls in one step run in parallel. "
        f"Then check that no part is missing, and merge the results. The sub-agents: {members}"
    )
    return Tool(DELEGATE, description, schema, delegate, effect="reversible", repeatable=True, affects=0, inert=True)


def _report(agent: str, end: SubAgentEnding) -> Found:
    """What the lead reads of a sub-agent's work. Raises `ToolError` if that work failed."""
    result = end.result
    last_word = result.answer or result.text or ""
    if not end.succeeded:
        raise ToolError(f"{agent} stopped short ({end.ending}), so this part is missing. Its last word: {last_word}")
    lines = [f"{agent}: {last_word}"]
    if result.sources:
        lines.append(f"Sources: {', '.join(result.sources)}")
    if result.missing:
        lines.append(f"Still missing: {result.missing}")
    report = Found("\n".join(lines))
    report.sources = list(result.sources or ())
    return report
