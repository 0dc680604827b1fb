"""Writing drafts of the instructions and trying them on examples, under a run's budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from safla.environments.protocol import Scorer
from safla.errors import InputError
from safla.learning import copying, lessons
from safla.learning.answers import as_text, key
from safla.models import prompts, rewriting
from safla.models.answer_form import demands
from safla.models.critic_prompts import Mistake
from safla.models.prompts import Briefing
from safla.models.protocol import Unusable
from safla.models.rewriting import Commission
from safla.policy.private_fields import public_mistake
from safla.projections.provenance import Provenance
from safla.projections.tasks import stored_task
from safla.records.tasks import Task
from safla.runtime import sharing
from safla.runtime.answerers import proposal_in
from safla.runtime.context import Context
from safla.runtime.environments import calling_environment
from safla.runtime.questions import question_for
from safla.runtime.running_step import running
from safla.safety import budgets
from safla.service.improving_examples import Example

SHARE_OF_BUDGET = 0.5
"""The rest is for the duels."""
TRIES = 2
"""A writer whose draft copies an example is told so, once."""


@dataclass(frozen=True)
class Attempt:
    """How an example was answered."""

    example: Example
    answer: str
    score: float | None
    """None where it was not answered afresh, and this is the answer that drew a complaint."""
    failure: str | None = None
    """Why the reply was unusable."""

    @property
    def mistake(self) -> Mistake:
        return self.example.mistake(self.answer, self.score)


class Drafting:
    def __init__(self, context: Context, scorer: Scorer | None, after_call: Callable[[], None]) -> None:
        reflector = context.models.reflector
        if reflector is None:
            raise InputError("Instructions are written by a model. Set models.policy, or use --model.")
        self.context = context
        self.present = context.settings.instructions.strip()
        self.seen: set[Example] = set()
        """All that had a part in writing or choosing a draft."""
        self.drafts_asked = 0
        self.setback: str | None = None
        """Why the latest draft that came to nothing did."""
        self._reflector = reflector
        self._scorer = scorer
        self._after_call = after_call
        self._form = context.form()
        self._shown: dict[Example, Mistake] = {}
        self._attempts: dict[tuple[str, Example], Attempt] = {}

    def can_score(self, example: Example) -> bool:
        return self._scorer is not None and example.expected is not None

    def has_spent_its_share(self) -> bool:
        budget = self.context.opened.budget
        with self.context.reading() as now:
            return any(share >= SHARE_OF_BUDGET for share in budgets.shares(budget, now.spending).values())

    def why_no_answer_was_usable(self) -> str | None:
        """The latest cause, or None if any was."""
        failures = [attempt.failure for attempt in self._attempts.values()]
        return failures[-1] if failures and all(failures) else None

    def attempt(self, instructions: str, example: Example) -> Attempt:
        """The best model's answer with these instructions. It is paid for once."""
        if (instructions, example) not in self._attempts:
            self.seen.add(example)
            self._attempts[instructions, example] = self._answer(instructions, example)
            self._after_call()
        return self._attempts[instructions, example]

    def rewrite(self, instructions: str, failures: Sequence[Attempt]) -> str | None:
        """A draft that is new and copies no example. Otherwise None, and `setback` says why."""
        self.seen.update(failure.example for failure in failures)
        self._shown.update({failure.example: failure.mistake for failure in failures})
        private_fields = self.context.settings.learning.private_fields
        mistakes = [public_mistake(failure.mistake, private_fields) for failure in failures]
        # As in reflection, every other look at wholly wrong free answers is at the right ones alone.
        is_pairs_turn = self.drafts_asked % 2 == 0 and self._form.choices is None
        pairs = is_pairs_turn and all(mistake.is_wholly_wrong for mistake in mistakes)
        self.drafts_asked += 1
        try:
            draft = self._own_words(Commission(instructions, self._form, mistakes, pairs))
        except Unusable as error:
            self.setback = str(error)
            return None
        if key(draft) == key(instructions):
            self.setback = "the reflector left the instructions as they were"
            return None
        return draft

    def _own_words(self, commission: Commission) -> str:
        read = partial(rewriting.instructions, present=commission.instructions)
        shown = [mistake.shown for mistake in self._shown.values()]
        public = [self.context.briefer.charter, *demands(self._form)]
        for _ in range(TRIES):
            draft, _model = self.context.metered_calls().ask(self._reflector, rewriting.request(commission), read)
            self._after_call()
            commission = replace(commission, copied=copying.copied(draft, shown, public))
            if commission.copied is None:
                return draft
        raise Unusable(f"the reflector's draft was refused, since it copies {commission.copied} from a user's text")

    def _answer(self, instructions: str, example: Example) -> Attempt:
        context = self.context
        best_model = next(reversed(context.models.tiers.values()))
        task = (example.episode and stored_task(context.journal, example.episode)) or example.task
        briefing = self._briefing(instructions, task)
        read = partial(proposal_in, context, briefing=briefing)
        try:
            proposal, _ = context.metered_calls().ask(best_model, context.briefer.request(briefing), read)
        except Unusable as error:
            return Attempt(example, f"(no answer: {error})", 0.0, str(error))
        with running(context), calling_environment("scorer"):
            score = self._scorer(task.with_context, proposal.action, example.expected) if self._scorer else None
        return Attempt(example, as_text(proposal.action), float(score or 0))

    def _briefing(self, instructions: str, task: Task) -> Briefing:
        """With the accepted lessons that an end user would get, but no cases, which would give the answers away."""
        settings = self.context.settings
        charter = prompts.charter(settings.model_copy(update={"instructions": instructions}))
        with self.context.reading() as now:
            provenance = Provenance("end_user" if task.is_private else "environment", task.user_key)
            audience = question_for(self.context, now.policy, task.text, task, provenance, hide_own=True).audience
            usable = filter(audience.can_use_lesson, sharing.live_lessons(self.context, now))
            accepted = [lesson for lesson in usable if lesson.accepted]
        briefing = self.context.briefer.with_task(Briefing(charter, task.text, self._form), task)
        if not accepted:
            return briefing
        relevant = lessons.recall(accepted, self.context.models.embed(task.text), settings.learning.lesson_tokens)
        return replace(briefing, lessons=[lesson.text for lesson in relevant])
