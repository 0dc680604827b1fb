"""Each sub-agent works in a child run of this same graph, under the lead's budget and gate."""

from dataclasses import replace

from safla.config import Member
from safla.environments.protocol import Environment
from safla.errors import ModelError, SaflaError
from safla.projections.progress import Progress
from safla.records.approvals import RequestEntry
from safla.records.runs import DelegationEntry
from safla.runtime.context import Context
from safla.runtime.open_run import OpenRun
from safla.runtime.opening import open_run
from safla.safety.budgets import BudgetSpent
from safla.tools.running import SubAgentEnding


class SubAgentWaits(SaflaError):
    """A sub-agent needs a person, so its lead must ask one."""

    def __init__(self, agent: str, request: RequestEntry) -> None:
        super().__init__(f"{agent} needs a person.")
        self.agent = agent
        self.request = request


def delegate(lead: Context, agent: str, member: Member, environment: Environment, key: str) -> SubAgentEnding:
    child = _open_child(lead, agent, member, environment, key)
    with child.reading() as now:
        has_ended = now.progress.outcomes.ending is not None
    if not has_ended and lead.opened.drive_child:
        lead.opened.drive_child(child)
    with child.reading() as now:
        return _ending(agent, now.progress)


def _open_child(lead: Context, agent: str, member: Member, environment: Environment, key: str) -> OpenRun:
    ledger = lead.journal.ledger
    lead_run = lead.opened.run
    with lead.writing():
        entry = lead.journal.find(key, DelegationEntry)
        if entry is None:
            run = ledger.add_run(lead_run.agent, "child", lead_run.seed, parent=lead_run)
            entry = lead.recorder.append(DelegationEntry(child=run.id, agent=agent), key=key)
    changes = {
        "instructions": member.instructions,
        "goals": [],
        "scope": lead.scope,
        "choices": False,
        "answer_schema": None,
        # The team counts as one episode, so only the lead learns.
        "learning": {"enabled": False, "cases": False},
        "monitor": {"interval": 0},
    }
    if lead.settings.multi_label:
        changes["multi_label"] = False
    with lead.writing():
        lead.lease.check()
        child = open_run(lead.opened.setup.changed(changes), ledger.run(entry.child), environment)
    return replace(child, budget=lead.opened.budget, halt=lead.opened.halt, lead=lead.lease)


def _ending(agent: str, progress: Progress) -> SubAgentEnding:
    """Raises where the sub-agent stopped before its task ended, since the lead must then stop too."""
    lane = progress.lanes[0]
    outcomes = progress.outcomes
    if lane.request:
        raise SubAgentWaits(agent, lane.request)
    if outcomes.ending is not None and outcomes.last_result is not None:
        return SubAgentEnding(outcomes.ending, bool(outcomes.succeeded), outcomes.last_result)
    if lane.stop and lane.stop.reason == "unusable_replies":
        raise ModelError(f"{agent}: {lane.stop.message}")
    raise BudgetSpent(lane.stop.reason if lane.stop else "interrupted")
