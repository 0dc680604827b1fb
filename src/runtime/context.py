"""What a node is given: a few named parts, each with one job."""

from contextlib import AbstractContextManager

from safla.models.answer_form import Form
from safla.policy.briefing import Briefer
from safla.policy.form import answer_form
from safla.projections.view import View
from safla.records.entry import Place
from safla.records.state import State
from safla.runtime.metering import MeteredCalls
from safla.runtime.open_run import OpenRun
from safla.runtime.recorder import Recorder
from safla.runtime.step_entries import StepEntries


class Context:
    """An open run, seen from where one node stands in it.

    What was learned, and how far the run has come, are shared between lanes. They are reached only through
    `with context.reading() as now` or `with context.writing() as now`, which hold the lock.
    """

    def __init__(self, opened: OpenRun, state: State) -> None:
        self.opened = opened
        """The run, its environment, its budget and its observers."""
        self.state = state
        self.settings = opened.setup.settings
        self.scope = state.get("scope", self.settings.scope)
        self.models = opened.setup.models
        self.journal = opened.journal
        """Reads any entry, and redacts."""
        self.step = StepEntries(opened.journal, state.get("step", {}))
        """Reads the entries of the iteration at hand."""
        self.lease = opened.lease(state.get("lane"))
        self.recorder = Recorder(
            opened.journal, self.lease, self._place(), opened.run.lead_id, state.get("resumed", False)
        )
        """Writes entries."""
        self.briefer = Briefer(opened.journal, self.settings, opened.environment, opened.tasks_at_hand)
        """Puts prompts together."""

    def at(self, update: State) -> Context:
        """The same run, seen after this change of state."""
        return Context(self.opened, self.state | update)

    def reading(self) -> AbstractContextManager[View]:
        return self.opened.reading(self.scope)

    def writing(self) -> AbstractContextManager[View]:
        return self.opened.writing(self.scope)

    def form(self) -> Form:
        """What an answer must look like."""
        with self.reading() as now:
            return answer_form(self.settings, self.opened.environment, now)

    def has_no_more_tasks(self, now: View) -> bool:
        size = self.opened.environment.size
        return self.state.get("exhausted", False) or (size is not None and now.progress.outcomes.episodes_begun >= size)

    def metered_calls(self) -> MeteredCalls:
        return MeteredCalls(self.opened, self.recorder)

    @property
    def action_key(self) -> str:
        """The same for every try at one action."""
        return f"{self.opened.run.id}-{self.state['step']['claim']}"

    def _place(self) -> Place:
        return Place(
            run_id=self.opened.run.id,
            scope=self.scope,
            lane=self.state.get("lane"),
            tick=self.state.get("tick"),
            episode=self.state.get("episode", {}).get("id", ""),
            claim_id=self.step.ids.get("claim"),
            iteration=self.step.ids.get("iteration"),
        )
