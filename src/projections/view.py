"""The projections as one run and one scope see them."""

from dataclasses import dataclass

from safla.learning.lessons import Lesson
from safla.projections.branch import Projections
from safla.projections.in_flight import Amount
from safla.projections.lessonbook import Lessonbook
from safla.projections.policy import Policy
from safla.projections.progress import Progress
from safla.projections.renames import Names
from safla.projections.spending import Spending
from safla.records.runs import Run
from safla.records.words import NO_SCOPE


@dataclass(frozen=True)
class View:
    """It is handed out by `reading` and `writing`, and is good until their block ends."""

    branch: Projections
    run: Run
    scope: str

    @property
    def policy(self) -> Policy:
        return self.branch.policies[self.scope]

    @property
    def unscoped_book(self) -> Lessonbook:
        return self.branch.policies[NO_SCOPE].book

    def lesson(self, lesson_id: str) -> Lesson:
        """One that an entry of this scope names: its own, or a shared one. No two scopes have the same id."""
        return self.policy.book.lessons.get(lesson_id) or self.unscoped_book.lessons[lesson_id]

    @property
    def names(self) -> Names:
        """What the scope's renamed labels are called today."""
        return self.branch.revisions.names(self.scope)

    @property
    def progress(self) -> Progress:
        return self.branch.runs[self.run.id]

    @property
    def spending(self) -> Spending:
        """What counts against the budget. For a sub-agent, that is its lead's."""
        return self.branch.runs[self.run.lead_id or self.run.id].spending

    @property
    def held_in_flight(self) -> Amount:
        """The most that calls in flight may add to `spending`."""
        return self.branch.in_flight.held_by_run(self.run.lead_id or self.run.id)
