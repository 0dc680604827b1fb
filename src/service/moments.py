"""Going back to an iteration: what the run knew then, and the prompt that it sent."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from safla.config import Loop
from safla.environments.protocol import Environment
from safla.learning import marks
from safla.learning.answers import digest, key
from safla.learning.cases import Case
from safla.models.prompts import Briefing
from safla.policy import reasons
from safla.policy.briefing import Briefer
from safla.projections.journal import Journal
from safla.projections.view import View
from safla.records.iterations import DecisionEntry, ObservationEntry
from safla.records.runs import Run
from safla.records.versions import VersionEntry
from safla.runtime.setup import Setup
from safla.service import iterations
from safla.service.iterations import Iteration
from safla.storage.ledger import Ledger

Origin = Literal["given", "feedback", "model", "choice"]
"""Of a case: a right answer that was given, a score or a note, a model's unjudged answer, or a choice's own name."""


@dataclass(frozen=True)
class LessonThen:
    id: str
    text: str
    status: str
    shown: bool


@dataclass(frozen=True)
class CaseThen:
    id: str
    task: str
    answer: Any
    wrong: list[Any]
    origin: Origin


@dataclass(frozen=True)
class PolicyThen:
    version: int
    instructions: str
    lessons: list[LessonThen]
    strategy: str | None
    cases_known: int
    cases_shown: list[CaseThen]


@dataclass(frozen=True)
class PromptThen:
    messages: list[dict[str, Any]]
    schema: dict[str, Any] | None
    tools: list[dict[str, Any]]
    exact: bool
    """As far as can be told, it is the very prompt that was sent."""


@dataclass(frozen=True)
class Moment:
    iteration: Iteration
    environment_state: Any
    policy: PolicyThen
    prompt: PromptThen | None
    """None where no model was asked."""
    reason: str
    """Why its source gave the action."""
    memorys_cases: list[CaseThen]
    """Where the action was memory's: those that it came from."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "state": asdict(self.iteration) | {"environment": self.environment_state},
            "policy": asdict(self.policy),
            "prompt": asdict(self.prompt) if self.prompt else None,
        }


def at(ledger: Ledger, run: Run, number: int) -> Moment:
    """The state, the policy and the prompt with which an iteration's action was chosen."""
    by_number = {iteration.iteration: iteration for iteration in iterations.of_run(ledger, run)}
    if number not in by_number:
        raise iterations.no_such_iteration(run, number, list(by_number))
    return of_iteration(ledger, run, by_number[number])


def of_iteration(ledger: Ledger, run: Run, iteration: Iteration, own: Loop | None = None) -> Moment:
    """`own` are the caller's settings, which may have sent a prompt without ever being stored."""
    line = ledger.line(run)
    decisions = ledger.of_episode(line, iteration.id, DecisionEntry)
    decision = next(decision for decision in decisions if decision.iteration == iteration.iteration)
    journal = Journal(ledger, line, until=decision.seen)
    observation = journal.entry(decision.observation, ObservationEntry)
    with journal.reading() as branch:
        now = View(branch, run, decision.scope)
        briefers = _possible_briefers(journal, now, decision, own)
        briefing, prompt = _rebuilt(briefers, now, observation, decision)
        behind_memory = reasons.cases_behind_memory(now.policy, observation, decision, briefing.form)
        return Moment(
            iteration=iteration,
            environment_state=observation.state,
            policy=_policy_then(now, decision, briefing),
            prompt=prompt,
            reason=reasons.why(now.policy, observation, decision),
            memorys_cases=[_case_then(case) for case in behind_memory],
        )


def _possible_briefers(journal: Journal, now: View, decision: DecisionEntry, own: Loop | None) -> list[Briefer]:
    """The likeliest first. The standing run has no settings of its own, so there may be several."""
    ledger = journal.ledger
    environment = Environment()
    if entry := ledger.settings_entry(now.run, until=decision.id):
        vars(environment).update(vars(entry.environment))
        return [Briefer(journal, Setup.from_stored(ledger, entry.settings).settings, environment)]
    latest = Setup.from_stored(ledger, ledger.agents()[now.run.agent]).settings
    known = [latest] if own is None else [latest, own]
    known += [earlier for settings in known for earlier in _with_earlier_choices(settings, now)]
    versions = [entry for entry in ledger.search(journal.line, VersionEntry) if entry.part == "instructions"]
    # Two deployments can serve side by side, so the instructions may also be those of another version.
    in_force = [entry.value for entry in reversed(versions) if entry.version <= decision.version]
    replaced = [entry.before for entry in versions]
    texts = dict.fromkeys(text for text in [*in_force, *replaced] if text is not None)
    earlier = [settings.model_copy(update={"instructions": text}) for text in texts for settings in known]
    return [Briefer(journal, settings, environment) for settings in [*earlier, *known]]


def _with_earlier_choices(settings: Loop, now: View) -> list[Loop]:
    """Choices come and go. Memory knows those that had been used by then, though not their order in the settings."""
    used = now.policy.memory.choices
    if not settings.choices or not used:
        return []
    in_todays_order = [choice for choice in settings.choices if key(choice) in used]
    return [settings.model_copy(update={"choices": choices}) for choices in (in_todays_order, list(used.values()))]


def _rebuilt(
    briefers: list[Briefer], now: View, observation: ObservationEntry, decision: DecisionEntry
) -> tuple[Briefing, PromptThen | None]:
    """By the first briefer that gives the prompt that was sent, or else by the likeliest."""
    if decision.source != "model":
        return briefers[0].brief(now, observation, decision), None
    inexact = []
    for briefer in briefers:
        briefing = briefer.brief(now, observation, decision)
        prompt = _prompt_then(briefer, briefing, decision)
        if prompt.exact:
            return briefing, prompt
        inexact.append((briefing, prompt))
    return inexact[0]


def _case_then(case: Case) -> CaseThen:
    return CaseThen(case.id, marks.unmarked(case.task), case.answer, list(case.wrong), _origin_of(case))


def _origin_of(case: Case) -> Origin:
    if case.label:
        return "choice"
    if case.weak:
        return "model"
    return "given" if case.verified else "feedback"


def _policy_then(now: View, decision: DecisionEntry, briefing: Briefing) -> PolicyThen:
    policy = now.policy
    shared = [now.lesson(lesson_id) for lesson_id in decision.lessons if lesson_id not in policy.book.lessons]
    lessons = [*shared, *policy.book.live.values()]
    return PolicyThen(
        version=decision.version,
        instructions=briefing.charter,
        lessons=[
            LessonThen(lesson.id, lesson.text, lesson.status, lesson.id in decision.lessons) for lesson in lessons
        ],
        strategy=decision.strategy,
        cases_known=len([case for case in policy.memory.cases if not case.label]),
        cases_shown=[_case_then(case) for case in briefing.cases],
    )


def _prompt_then(briefer: Briefer, briefing: Briefing, decision: DecisionEntry) -> PromptThen:
    request = briefer.request(briefing).as_sent(plain=decision.plain)
    if digest(request.messages) != decision.prompt:
        as_released = briefer.in_first_layout(briefing, request)
        if digest(as_released.messages) == decision.prompt:
            request = as_released
    is_whole = not decision.prompt_redacted and len(briefing.cases) == len(decision.cases)
    exact = is_whole and digest(request.messages) == decision.prompt
    return PromptThen(request.messages, request.schema, request.tools, exact)
