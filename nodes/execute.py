"""The only stage that acts on the environment."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

from safla.environments.protocol import NotDone, Observation, Outcome, recorded_fields
from safla.errors import EnvironmentFailed
from safla.learning.answers import same_action
from safla.nodes import gate
from safla.policy.review import REDACTED
from safla.records.approvals import AbortEntry, ConsentEntry, IntentEntry, RequestEntry, consent_key
from safla.records.iterations import NextObservation, ResultEntry
from safla.records.state import State
from safla.records.words import Skipped
from safla.runtime import episodes
from safla.runtime.context import Context
from safla.runtime.environments import calling_environment
from safla.runtime.team import SubAgentWaits

UNSURE = "An earlier try at this action began, and it is unknown whether it took effect. Approve to run it again."
EDITED = "A person changed your action to the one shown. That was their decision: do not undo it or make up for it."
NOT_REWOUND = (
    "This is a fork, and its environment cannot be rewound: what the original run did later is still there. "
    "Approve to act on it as it is now."
)


def execute(state: State, context: Context) -> State:
    """Act on the environment. An action that cannot safely be repeated is journalled before and after."""
    if earlier := context.recorder.earlier(ResultEntry):
        return {"verdict": "allow", **state_after(context, earlier)}
    action = context.step.action
    if reason := _reason_to_ask(context, action) or _record_intent(context, action):
        return gate.ask(context, reason)
    context.lease.check()
    try:
        with calling_environment("step"):
            outcome = context.opened.environment.step(context.step.seen, action)
    except NotDone:
        context.recorder.append(AbortEntry())
        raise
    except SubAgentWaits as waiting:
        return gate.wait_for(context, _relayed(context, waiting))
    was_edited = context.step.approval is not None and not same_action(action, context.step.decision.action)
    result = record_result(context, outcome, edited=action if was_edited else None)
    return {"verdict": "allow", **state_after(context, result)}


def record_result(
    context: Context, outcome: Outcome, *, skipped: Skipped | None = None, edited: Any = None
) -> ResultEntry:
    """Every iteration has one result, whether or not its action was taken."""
    environment = context.opened.environment
    _check_outcome(outcome, environment.reward_range)
    steps = context.state["episode"]["steps"]
    is_last_step = steps >= (environment.max_steps or math.inf)
    is_cut_short = is_last_step and not outcome.done
    following = None
    if outcome.next and not is_cut_short:
        following = NextObservation(**recorded_fields(outcome.next))
    tells_of_edit = edited is not None and not outcome.done
    entry = ResultEntry(
        decision=context.step.ids["decision"],
        source=context.step.decision.source,
        reward=None if outcome.reward is None else float(outcome.reward),
        done=bool(outcome.done) or is_cut_short,
        steps=steps,
        skipped=skipped,
        outage=bool(outcome.outage),
        text=f"{outcome.text}\n\n{EDITED}".strip() if tells_of_edit else str(outcome.text),
        expected=outcome.expected,
        facts=dict(outcome.facts) or None,
        edited=edited,
        next=following,
        **vars(outcome.work),
    )
    return context.recorder.once(entry)


def state_after(context: Context, result: ResultEntry) -> State:
    update: State = {"step": {**context.step.ids, "result": result.id}, "done": result.done}
    return update | episodes.after_result(context.state, result)


def _reason_to_ask(context: Context, action: Any) -> str | None:
    """Why an action that passed the gate needs a person after all."""
    is_masked = context.step.action_is_masked
    if not is_masked and not context.opened.run.is_fork:
        return None
    if all(call.effect == "read_only" for call in context.opened.environment.calls(action)):
        return None
    return REDACTED if is_masked else _reason_to_ask_in_fork(context)


def _reason_to_ask_in_fork(context: Context) -> str | None:
    run_id = context.opened.run.id
    approval = context.step.approval
    if approval and approval.run_id != run_id:
        return f"This was approved for run {approval.run_id}, and not for its fork."
    if context.opened.environment.rewindable or context.journal.find(consent_key(run_id), ConsentEntry):
        return None
    if not approval or context.step.request.reason != NOT_REWOUND:
        return NOT_REWOUND
    context.recorder.append(ConsentEntry(), key=consent_key(run_id))
    return None


def _record_intent(context: Context, action: Any) -> str | None:
    """Put on the disk that the action is about to run. If it may have run already, return the reason to ask instead."""
    if context.opened.environment.can_repeat(action):
        return None
    approval = context.step.ids.get("approval")
    with context.writing() as now:
        earlier = now.progress.lanes[context.state["lane"] or 0].intent
        # Only an approval given since that try lets the action run again.
        if earlier and earlier.approval == approval:
            return UNSURE
        context.recorder.append(IntentEntry(approval=approval))
    context.journal.ledger.database.flush()
    return None


def _relayed(context: Context, waiting: SubAgentWaits) -> RequestEntry:
    """The sub-agent's request, as the lead's own."""
    request = context.journal.original(waiting.request.id, RequestEntry)
    return replace(request, relays=(request.run_id, request.id), reason=f"{waiting.agent}: {request.reason}")


def _check_outcome(outcome: Any, reward_range: tuple[float, float]) -> None:
    if not isinstance(outcome, Outcome) or not isinstance(outcome.next, Observation | None):
        raise EnvironmentFailed("The environment's `step` must return an Outcome, whose `next` is an Observation.")
    reward: Any = outcome.reward
    if hasattr(reward, "item"):
        reward = reward.item()
    lowest, highest = reward_range
    if reward is not None and not (isinstance(reward, Real) and lowest <= float(reward) <= highest):
        raise EnvironmentFailed(f"The reward {reward!r} is not a number within the reward_range {list(reward_range)}.")
