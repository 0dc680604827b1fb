"""Multi-step work with tools: reason, act, observe, evaluate. The model's claims are held against the results."""

import copy
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from safla.config import Member, Safety
from safla.environments import tool_actions
from safla.environments.assignment import Assignment
from safla.environments.dataset import Dataset
from safla.environments.protocol import Environment, Observation, Outcome
from safla.environments.tool_actions import ToolAction
from safla.environments.tool_endings import rule_on
from safla.environments.tool_outcomes import StepReport, outcome_of
from safla.environments.tool_outset import look_round
from safla.environments.tool_steps import FinishedCall, enter_refused_calls, enter_step
from safla.environments.worklog import THRESHOLDS, Worklog
from safla.learning.answers import as_text
from safla.models.tool_prompts import APPROACHES, GIVE_UP, PLAN
from safla.safety import rules
from safla.safety.rules import Call
from safla.tools import check, documents, team
from safla.tools.retries import DELEGATE
from safla.tools.running import running_step
from safla.tools.toolbox import Toolbox

MAX_DENIALS = 5
"""This many denied actions in a row end the episode."""
MAX_REPEATS = 2
"""When an action has had the same result this often, the policy is nudged. Once more ends the episode."""


class ToolUse(Environment):
    """Its actions are the JSON form of `ToolAction`, and the state of its observations is a `Worklog`."""

    default_strategies = APPROACHES

    def __init__(
        self, box: Toolbox, safety: Safety, tasks: Dataset | str, stack: ExitStack, *, is_delegated: bool = False
    ) -> None:
        settings = box.settings
        if settings.team and not is_delegated:
            delegate = team.delegate_tool(settings.team, self._for_member)
            box = replace(box, tools=box.tools | {DELEGATE: delegate})
        self._box = box
        self._safety = safety
        self._stack = stack
        self._offered = [name for name in box.tools if rules.in_scope(name, safety)]
        self._assignment = Assignment(
            tasks=tasks,
            max_steps=settings.max_steps,
            plan_after=settings.plan_after,
            context_tokens=settings.context_tokens,
            tools=self._offered,
            least_confidence=THRESHOLDS[settings.criticality],
            has_check=check.NAME in box.tools and not is_delegated,
            is_delegated=is_delegated,
        )
        self.tool_specs = [*(box.tools[name].spec for name in self._offered), PLAN, GIVE_UP]
        self.rewindable = all(tool.effect == "read_only" for tool in box.tools.values())
        self.max_steps = settings.max_steps
        self.size = 1
        if isinstance(tasks, Dataset):
            self.dataset = tasks
            self.size = tasks.size
            self.choices = tasks.choices
            self.fingerprint = tasks.fingerprint

    def close(self) -> None:
        self._stack.close()

    def start(self, episode: int) -> Observation:
        task = self._assignment.task(episode)
        outset = look_round(self._box, self._safety, self._assignment, task.text)
        is_short = self._assignment.plan_after > 0
        log = Worklog(episode, is_short=is_short, check_passed_at_first=outset.check_passed, outset=asdict(outset))
        return Observation(task.text, asdict(log), task=task)

    def step(self, observation: Observation, action: Any) -> Outcome:
        log = _worklog(observation)
        log.refused = 0
        calls = self.calls(action)
        finished = [FinishedCall(call, result) for call, result in zip(calls, self._box.run(calls), strict=True)]
        step = enter_step(log, ToolAction.from_json(action), finished, self._assignment)
        ruling = rule_on(step, log, self._assignment)

        text = "\n\n".join(step.outputs)
        log.characters += len(as_text(action)) + len(text)
        # To stop while the check fails is one and the same move, whatever the words.
        only_stops = self._assignment.has_check and step.action.has_answer
        repeats = log.repeated("stop" if only_stops else action, text, changed=step.changed_something)
        warning_sign = log.warning_sign(step.confidence)
        ending = ruling.ending or _ending_by_repeats(repeats) or warning_sign
        if ending is None:
            text = "\n\n".join([text, *ruling.remarks])
        report = StepReport(
            ending, needs_nudge=repeats == MAX_REPEATS, action=step.action, text=text.strip(), outputs=step.outputs
        )
        return outcome_of(report, log, self._assignment)

    def skip(self, observation: Observation) -> Outcome:
        facts = running_step().facts
        action = facts.decision.action
        log = _worklog(observation)
        if facts.was_denied:
            log.refused += 1
        repeats = 0
        if action is not None and not self.why_invalid(action):
            enter_refused_calls(log, self.calls(action))
            if not facts.was_denied:
                repeats = log.repeated(action, "rejected", changed=False)
        ending = "blocked" if log.refused >= MAX_DENIALS else _ending_by_repeats(repeats)
        report = StepReport(ending, needs_nudge=repeats == MAX_REPEATS, was_unusable=action is None)
        return outcome_of(report, log, self._assignment)

    def why_invalid(self, action: Any) -> str | None:
        return tool_actions.why_calls_are_invalid(ToolAction.from_json(action), self._box.tools, self._offered)

    def calls(self, action: Any) -> list[Call]:
        """The action's real calls, and then those that it implies: a search for what is missing, and the check."""
        proposed = ToolAction.from_json(action)
        tools = self._box.tools
        calls = [tools[call.name].call(tools[call.name].as_meant(call.args)) for call in proposed.real_calls]
        if proposed.missing and documents.NAME in self._offered:
            calls.append(tools[documents.NAME].call({"query": proposed.missing}, implied=True))
        ends_with_check = bool(calls) and calls[-1].name == check.NAME
        if self._assignment.has_check and not ends_with_check and proposed.claims_to_be_done:
            calls.append(tools[check.NAME].call({}, implied=True))
        return calls

    def from_calls(self, action: Any, calls: list[Call]) -> Any:
        edited = tool_actions.edited_calls(ToolAction.from_json(action), calls, self._box.tools)
        return action | {"calls": [asdict(call) for call in edited]} if edited else action

    def can_repeat(self, action: Any) -> bool:
        return self._box.can_repeat(self.calls(action))

    def _for_member(self, member: Member, task: str) -> ToolUse:
        """A sub-agent's environment. It has the tools that it was lent, or else all, and cannot delegate further."""
        lent = self._box.tools if member.tools is None else member.tools
        tools = {name: tool for name, tool in self._box.tools.items() if name in lent and name != DELEGATE}
        environment = ToolUse(replace(self._box, tools=tools), self._safety, task, ExitStack(), is_delegated=True)
        environment.dataset = self.dataset
        return environment


def _worklog(observation: Observation) -> Worklog:
    """A copy, since the observation's own state is that of a recorded entry."""
    log = Worklog(**copy.deepcopy(observation.state))
    log.steps = running_step().facts.number
    return log


def _ending_by_repeats(repeats: int) -> str | None:
    return "repeated_action" if repeats > MAX_REPEATS else None
