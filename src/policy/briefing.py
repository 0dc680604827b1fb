"""From the ledger to what the policy's prompt is made of. A recorded decision holds enough to do this again."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from safla.config import Loop, ToolsSettings
from safla.environments.protocol import Environment
from safla.learning.answers import key
from safla.learning.cases import Case
from safla.learning.strategies import BUILT_IN
from safla.models import prompts, tool_prompts
from safla.models.answer_form import Form
from safla.models.passages import joined
from safla.models.prompts import Briefing, PastStep
from safla.models.protocol import Request
from safla.policy import history
from safla.policy.form import answer_form, under_terms
from safla.policy.private_fields import public_case
from safla.policy.visibility import Audience
from safla.projections.journal import Journal
from safla.projections.tasks import TasksAtHand, redacted, stored_task
from safla.projections.view import View
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.outset import Outset
from safla.records.tasks import Task


@dataclass(frozen=True)
class Briefer:
    journal: Journal
    settings: Loop
    environment: Environment
    tasks_at_hand: TasksAtHand = field(default_factory=TasksAtHand)

    @property
    def strategies(self) -> dict[str, str]:
        """The prompt variants to choose among, by name."""
        return self.settings.strategy_texts or dict(self.environment.default_strategies)

    @property
    def charter(self) -> str:
        return prompts.charter(self.settings, self.environment.instructions)

    def brief(self, now: View, observation: ObservationEntry, decision: DecisionEntry) -> Briefing:
        """`decision` names the lessons, the cases and the strategy."""
        task = observation.text or ""
        briefing = self.opening(now, task, decision.lessons, decision.cases, decision.strategy)
        # A prompt of format 1 or 2 has no origin, and is rebuilt as it was sent: with whole cases, and no dates.
        binding = briefing.cases
        if observation.origin:
            audience = Audience(
                observation.user_key, observation.labels_only, is_local=observation.origin != "end_user"
            )
            binding = list(filter(audience.is_bound_by, binding))
            briefing = self.restrict(now, briefing, audience, decision.lessons, observation.at.partition("T")[0])
        form = self._exclude_wrong_answers(briefing.form, observation, binding)
        earlier_steps = []
        if observation.step_number:
            count = observation.step_number if form.tools else history.LATEST_STEPS
            earlier_steps = history.past_steps(self.journal, observation.episode, count)
        whole = None
        if observation.has_parts:
            whole = self.tasks_at_hand.of(observation.episode) or stored_task(self.journal, observation.episode)
        if form.tools:
            log = history.worklog_in(observation)
            outset = (earlier_steps[0].outset if earlier_steps else log.outset) or {}
            briefing = replace(briefing, outset=Outset(**outset), is_short=log.is_short)
        briefing = replace(briefing, form=form, steps=earlier_steps, last=decision.last, watched=decision.watched)
        return self.with_task(briefing, whole)

    def restrict(
        self, now: View, briefing: Briefing, audience: Audience, lesson_ids: Sequence[str], today: str
    ) -> Briefing:
        """Return `briefing` with only the text that `audience` may have in its prompt."""
        briefing = replace(briefing, today=today, labels_only=audience.labels_only)
        cases = [audience.mask_case(case, briefing.is_label) for case in briefing.cases if audience.can_use_case(case)]
        has_private_lesson = not all(now.lesson(lesson_id).is_public for lesson_id in lesson_ids)
        is_confidential = has_private_lesson or any(map(audience.must_not_repeat, cases))
        return replace(briefing, cases=cases, is_confidential=is_confidential)

    def with_task(self, briefing: Briefing, whole: Task | None) -> Briefing:
        """For a task that is more than its text."""
        if whole is None:
            return briefing
        form = under_terms(briefing.form, whole, rationale=self.settings.models.rationale, watched=briefing.watched)
        return replace(briefing, form=form, whole=whole)

    def opening(
        self, now: View, task: str, lesson_ids: Sequence[str], case_ids: Sequence[str], strategy: str | None
    ) -> Briefing:
        """For a task of which nothing else is known."""
        form = answer_form(self.settings, self.environment, now)
        # Copies, since the prompt is built after other lanes have gone on changing the cases.
        cases = [replace(case) for case in map(now.policy.memory.cases.get, case_ids) if case]
        if self.settings.learning.review == "first":
            cases = [_without_models_words(case, is_closed=bool(form.choices) and not form.tools) for case in cases]
        cases = [_as_shown(case, form, self.settings.learning.private_fields) for case in cases]
        lessons = [now.lesson(lesson_id).text for lesson_id in lesson_ids]
        return Briefing(self.charter, task, form, lessons, (BUILT_IN | self.strategies).get(strategy or ""), cases)

    def request(self, briefing: Briefing) -> Request:
        models = self.settings.models
        environment = self.settings.environment
        if briefing.watched and briefing.whole and briefing.whole.terms:
            return prompts.as_it_came(briefing.whole)
        if briefing.form.tools and isinstance(environment, ToolsSettings):
            return tool_prompts.policy(briefing, native=models.native_tools, tokens=environment.context_tokens)
        return prompts.policy(briefing, rationale=models.rationale)

    def in_first_layout(self, briefing: Briefing, request: Request) -> Request:
        """The request as release 0.1.0 sent it, with the records at the end of the system prompt. It is only shown."""
        records = tool_prompts.records(briefing) if briefing.form.tools else prompts.records(briefing)
        system, *turns = request.messages
        messages = [system | {"content": joined([system["content"], records])}]
        messages += [turn | {"content": turn["content"].removeprefix(request.preface)} for turn in turns]
        return replace(request, messages=messages, preface="")

    def as_stored(self, briefing: Briefing) -> Briefing:
        """The briefing that another process would rebuild, which has only the redacted texts."""
        redact = self.journal.redact
        steps = [PastStep(**redact(asdict(step))) for step in briefing.steps]
        whole = redacted(briefing.whole, redact) if briefing.whole else None
        outset = Outset(**redact(asdict(briefing.outset)))
        return replace(briefing, task=redact(briefing.task), steps=steps, whole=whole, outset=outset)

    def _exclude_wrong_answers(self, form: Form, observation: ObservationEntry, cases: list[Case]) -> Form:
        """Return `form` without the choices that were wrong for this very task."""
        stored_task = self.journal.entry(observation.id, ObservationEntry).text or ""
        own_cases = [case for case in cases if case.task.strip() == stored_task.strip()]
        wrong = {key(answer) for case in own_cases for answer in case.wrong}
        return (
            replace(form, excluded=[choice for choice in form.choices or () if key(choice) in wrong]) if wrong else form
        )


def remove_private(
    now: View, user_key: int | None, case_ids: Sequence[str], lesson_ids: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the ids of those cases and lessons that a free reply to `user_key` may repeat."""
    audience = Audience(user_key)
    cases = filter(None, map(now.policy.memory.cases.get, case_ids))
    public_lessons = [lesson_id for lesson_id in lesson_ids if now.lesson(lesson_id).is_public]
    return [case.id for case in cases if not audience.must_not_repeat(case)], public_lessons


def _as_shown(case: Case, form: Form, private_fields: Sequence[str]) -> Case:
    if form.multi_label and isinstance(case.answer, str):
        # It is from before answers were sets, and would show the wrong form.
        return replace(case, answer=[case.answer])
    return public_case(case, private_fields) if private_fields else case


def _without_models_words(case: Case, *, is_closed: bool) -> Case:
    """A choice is the user's own word, whoever picked it."""
    if is_closed:
        return replace(case, findings=None)
    return replace(case, findings=None, wrong=[], answer=case.answer if case.verified else None)
