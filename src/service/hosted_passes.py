"""A question or feedback that comes as the graph's input. It is the pass of `Agent.ask` or `Agent.feedback`, but the
caller invokes the graph, so what those do before and after it is done around its first and last nodes."""

import secrets
from collections import OrderedDict
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import AIMessage

from safla import processes
from safla.environments.single import Question
from safla.errors import InputError
from safla.projections import tasks
from safla.projections.journal import Journal
from safla.records.calls import StandInEntry
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry, ResultEntry
from safla.records.state import SinglePass, State
from safla.records.users import hash_user
from safla.records.work_view import empty_view
from safla.runtime import showing
from safla.runtime.channels import GraphState
from safla.runtime.lanes import LAST_NODE, NodeInLane
from safla.runtime.open_run import OpenRun
from safla.service import answering, feedback, graph_inputs, hosting
from safla.service.agents import OpenAgent
from safla.service.feedback import Feedback
from safla.service.graph_inputs import Purpose

_LOCK = processes.new_lock()
_UNDER_WAY: OrderedDict[str, OpenRun] = OrderedDict()
"""By the pass's key. Only these know a task as it was before redaction."""


def begin(node: NodeInLane, state: GraphState, given: Any, purpose: Purpose) -> GraphState:
    """Run the first node. The pass takes nothing over from the thread but its scope, strategy and chat."""
    agent = hosting.find_agent(given)
    scope = state.get("scope") or None
    single: SinglePass = {"key": secrets.token_hex(8), "purpose": purpose, "scope": scope or ""}
    start: GraphState = {"single": single, "lane": None, "episode": {}, "step": {}, "done": True, "carry": None}
    start |= {"adopt": None, "exhausted": False, "duelling": False, "recorded": None, "asked": None}
    if purpose == "feedback":
        opened, start["recorded"], receipt = _record_feedback(agent, state["feedback"], scope)
        view = empty_view() | {"shared": receipt.shared, "notice": receipt.notice}
    else:
        asked = start["asked"] = graph_inputs.asked_in(state)
        task = graph_inputs.task_of(asked, state["messages"])
        context = answering.open_question(agent, task, scope)
        opened, start["scope"] = context.opened, context.scope
        view = empty_view() | {"task": showing.shown_task(tasks.redacted(task, context.journal.redact))}
    if purpose == "messages":
        if state.get("heard_in", start["scope"]) != start["scope"]:
            raise InputError(f"This thread's chat is that of the scope {state['heard_in']!r}. Start a new thread.")
        asked["user"] = _resolve_chat_user(opened.journal, state.get("chat_episode"), task.user)
        start |= {"heard": state["messages"][-1].id, "heard_in": start["scope"]}
    shown = showing.as_update(view)
    update = node.run(cast(GraphState, {**state, **start, **shown}), opened)
    _keep(single, opened)
    return cast(GraphState, {**start, **shown, **update} if purpose == "feedback" else {**start, **update, **shown})


def carry_on(node: NodeInLane, state: GraphState, opened: OpenRun) -> GraphState:
    """Run a later node."""
    single = state["single"]
    if node.name == "perceive":
        opened = replace(opened, environment=Question(graph_inputs.task_of(state.get("asked"), state["messages"])))
    elif single["purpose"] != "feedback":
        check_not_forgotten(opened, state)
        if _has_gone_further(opened, state):
            opened = fork(opened, state["watermark"])
    _keep(single, opened)
    update = cast(GraphState, node.run(state, opened))
    if node.name == "perceive":
        update["asked"] = None
        if single["purpose"] == "messages":
            update["chat_episode"] = (state | update)["episode"]["id"]
    if node.name == LAST_NODE:
        with _LOCK:
            _UNDER_WAY.pop(single["key"], None)
        update |= _ending(opened, state, single)
    return update


def cleared_for_loop(state: GraphState, given: Any) -> GraphState:
    """What a pass left in the thread's state, undone. The input may name a run to carry on."""
    if not state.get("single"):
        return {}
    cleared: GraphState = {"single": {}, "lane": 0, "recorded": None, "asked": None, "stop_reason": None}
    # With no tick, a run takes its state from the ledger.
    cleared["tick"] = 0
    if state["run_id"] and hosting.ledger_for(given).run(state["run_id"]).kind == "serve":
        cleared["run_id"] = ""
    return cleared


def find_run(state: GraphState, given: Any) -> OpenRun:
    with _LOCK:
        opened = _UNDER_WAY.get(state["single"]["key"])
    if opened and opened.run.id == state["run_id"] and not opened.setup.ledger.database.closed:
        return opened
    agent, run = hosting.agent_of_run(state["run_id"], given)
    journal = agent.setup.journal(agent.ledger.line(run))
    return replace(agent.context(None).opened, run=replace(run, seed=agent.seed), journal=journal)


def fork(opened: OpenRun, point: int) -> OpenRun:
    """Like the agent's standing run, it has no settings of its own. What it records teaches the agent nothing."""
    ledger = opened.setup.ledger
    run = ledger.add_run(opened.run.agent, "serve", opened.run.seed, parent=opened.run, forked_at=point)
    return replace(opened, run=run, journal=opened.setup.journal(ledger.line(run)))


def check_not_forgotten(opened: OpenRun, state: State) -> None:
    observation = state.get("step", {}).get("observation")
    with opened.reading():
        if observation and opened.journal.entry(observation, ObservationEntry).text is None:
            raise InputError("The task at this checkpoint was forgotten, so nothing can go on from it.")


def _record_feedback(agent: OpenAgent, given: Any, scope: str | None) -> tuple[OpenRun, int, Feedback]:
    """Feedback that was sent before waits for nothing. The pass then shows the answer's latest."""
    remark = graph_inputs.remark_of(given)
    context = agent.context(scope)
    recorded = feedback.record(context, remark, agent.bound_scope(scope))
    entry_id = recorded.waiting[0] if recorded.waiting else context.journal.episode(remark.id, FeedbackEntry)[-1].id
    return context.opened, entry_id, recorded.receipt


def _resolve_chat_user(journal: Journal, previous_episode: str | None, user: str | None) -> str | None:
    """Return the user of a chat's turn. Once a turn has named one, later turns inherit it and cannot name another."""
    observations = journal.episode(previous_episode, ObservationEntry) if previous_episode else []
    if not observations or observations[0].user_key is None:
        return user
    if user is None:
        previous_task = tasks.stored_task(journal, observations[0].episode, with_pictures=False)
        user = previous_task.user if previous_task else None
        if hash_user(user) != observations[0].user_key:
            raise InputError("This thread's chat has a user whose id is stored redacted. Send `user` with each turn.")
    if hash_user(user) != observations[0].user_key:
        raise InputError("This thread's chat belongs to another `user`. Start a new thread.")
    return user


def _has_gone_further(opened: OpenRun, state: State) -> bool:
    """Whether this is a replay of an old checkpoint, which must not give the answer a second decision or result."""
    entries = opened.journal.episode(state["episode"]["id"], DecisionEntry, ResultEntry, StandInEntry)
    return any(entry.id > state["watermark"] for entry in entries)


def _ending(opened: OpenRun, state: GraphState, single: SinglePass) -> GraphState:
    if single["purpose"] == "feedback":
        # It was taken in the answer's scope, which must not become that of the thread's next question.
        return {"scope": single["scope"]}
    decision = opened.journal.original(state["step"]["decision"], DecisionEntry)
    answering.check_usable(decision)
    if single["purpose"] == "task":
        return {}
    reply = AIMessage(answering.text_of(decision, multi_label=opened.setup.settings.multi_label), id=decision.episode)
    return {"messages": [reply], "heard": reply.id}


def _keep(single: SinglePass, opened: OpenRun) -> None:
    with _LOCK:
        _UNDER_WAY[single["key"]] = opened
        _UNDER_WAY.move_to_end(single["key"])
        if len(_UNDER_WAY) > hosting.KEPT:
            _UNDER_WAY.popitem(last=False)
