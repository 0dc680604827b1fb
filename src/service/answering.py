"""Answering one task, or giving advice on it to an agent that is not ours."""

from dataclasses import dataclass, replace
from typing import Any

from safla import limits
from safla.errors import InputError, ModelError, NotFound
from safla.learning import label_sets
from safla.learning.answers import as_text
from safla.projections.journal import Journal
from safla.projections.spending import Spending
from safla.records import codec
from safla.records.calls import UsageEntry
from safla.records.entry import Place
from safla.records.feedback import ReplyEntry
from safla.records.iterations import DecisionEntry, ObservationEntry, ResultEntry
from safla.records.tasks import Task
from safla.runtime.context import Context
from safla.runtime.reader import Reader
from safla.runtime.receipts import AnsweredMeanwhile, Receipt
from safla.service import passes
from safla.service.agents import OpenAgent


@dataclass(frozen=True)
class Answer:
    """What `Agent.ask` and `Agent.advise` return.

    Example:
        >>> from safla import Agent
        >>> from safla.testing import ScriptedModel, word_embeddings
        >>> answer = Agent(model=ScriptedModel("cards"), embeddings=word_embeddings).ask("My card is lost")
        >>> answer.text, answer.source
        ('cards', 'scripted')
    """

    id: str
    """Give this to `feedback`."""
    text: str
    rationale: str
    confidence: float | None
    value: Any
    """The answer as a JSON value, or as an instance of the agent's pydantic model. None if there was no answer."""
    source: str
    """`memory`, `advice`, or the name of the model that answered."""
    strategy: str | None
    lessons: list[str]
    """The ids of those that were in the prompt."""
    needs_person: bool = False
    """Its confidence is below `learning.hand_off`. No confidence counts as 0."""
    tokens: int = 0
    """Of every model's reply that went into it."""
    cost_usd: float | None = 0.0
    """Of the same replies. None where a price is unknown."""


@dataclass(frozen=True)
class PastAnswer:
    """A finished episode."""

    decision: DecisionEntry
    """Its first."""
    result: ResultEntry
    """Its last."""

    @property
    def place(self) -> Place:
        """Where what is said of it later is recorded: at its last iteration, but in no lane."""
        return Place(
            run_id=self.decision.run_id,
            scope=self.decision.scope,
            episode=self.decision.episode,
            claim_id=self.result.claim_id,
            iteration=self.result.iteration,
        )


@dataclass(frozen=True)
class Manner:
    """How a task is put to the agent."""

    scope: str | None = None
    strategy: str | None = None
    advises: bool = False
    watch_only: bool = False
    request_key: str | None = None
    """A request that comes again with this key gets the first one's answer."""


@dataclass(frozen=True)
class Response:
    answer: Answer
    decision: DecisionEntry
    is_repeat: bool
    """It was given before, under the same key."""


def ask(
    agent: OpenAgent, task: Task, reader: Reader | None = None, *, scope: str | None = None, strategy: str | None = None
) -> Answer:
    answer = respond(agent, task, Manner(scope, strategy), reader).answer
    return answer if answer.value is None else replace(answer, value=agent.setup.plugins.typed(answer.value))


def advise(agent: OpenAgent, task: Task, *, scope: str | None = None, strategy: str | None = None) -> Answer:
    return respond(agent, task, Manner(scope, strategy, advises=True)).answer


def respond(agent: OpenAgent, task: Task, manner: Manner, reader: Reader | None = None) -> Response:
    context = open_question(agent, task, manner.scope)
    journal = context.journal
    while True:
        receipt = _receipt_for(context, task, manner)
        if receipt and receipt.answer_id:
            decision = journal.original(journal.episode(receipt.answer_id, DecisionEntry)[0].id, DecisionEntry)
            return Response(_answer_from(agent, decision), decision, is_repeat=True)
        opened = replace(context.opened.for_caller(reader), watch_only=manner.watch_only, receipt=receipt)
        try:
            state = passes.one_pass(
                opened, {"scope": context.scope, "strategy": manner.strategy, "advise": manner.advises}
            )
        except AnsweredMeanwhile:
            if reader and reader.text_seen:
                raise
            continue
        decision = journal.original(state["step"]["decision"], DecisionEntry)
        return Response(_answer_from(agent, decision), decision, is_repeat=False)


def record_reply(agent: OpenAgent, answer_id: str, answer: Any, *, from_tools: bool = False) -> None:
    """After advice: record what the user's own agent said."""
    limits.check(answer, "The answer")
    context = agent.context(None)
    with context.writing():
        past = find_answer(context.journal, answer_id, agent.bound_scope(None))
        if past.decision.source != "advice":
            raise InputError(f"{answer_id!r} is not the id of a piece of advice.")
        if agent.settings.multi_label and answer is not None:
            answer = label_sets.read(answer)
        context.journal.append(ReplyEntry(answer=codec.as_stored(answer), from_tools=from_tools), past.place)


def find_answer(journal: Journal, answer_id: str, scope: str | None, *, even_forgotten: bool = False) -> PastAnswer:
    """With a scope, another tenant's answer is not found."""
    match journal.episode(str(answer_id), DecisionEntry, ResultEntry):
        case [DecisionEntry(iteration=int()) as first, *_, ResultEntry() as last] if scope in (None, first.scope):
            if not even_forgotten and journal.entry(first.observation, ObservationEntry).text is None:
                raise NotFound(f"The answer {answer_id!r} was forgotten or has expired, so it takes no feedback.")
            return PastAnswer(first, last)
    raise NotFound(
        f"Agent {journal.line.agent!r} gave no answer with the id {answer_id!r}. Check the id, the scope and --db; "
        "a fork's answers take no feedback."
    )


def open_question(agent: OpenAgent, task: Task, scope: str | None) -> Context:
    """Where the pass that answers the task begins."""
    context = agent.context(scope, task)
    agent.become_default()
    return context


def check_usable(decision: DecisionEntry) -> None:
    if decision.skipped == "unusable":
        raise ModelError(decision.failure)


def text_of(decision: DecisionEntry, *, multi_label: bool) -> str:
    answer = decision.action
    if answer is None or (multi_label and answer == []):
        return ""
    return as_text(label_sets.as_cell(answer) if multi_label else answer)


def _receipt_for(context: Context, task: Task, manner: Manner) -> Receipt | None:
    """Metadata does not count, since that of a retry may hold a new time."""
    if not manner.request_key:
        return None
    asked = [task.value, task.context, task.terms and task.terms.parameters, manner.strategy, manner.advises]
    if task.user is not None:
        asked.append(task.user)
    return Receipt.of(context.settings.name, context.scope, manner.request_key, asked).looked_up(context.journal)


def _answer_from(agent: OpenAgent, decision: DecisionEntry) -> Answer:
    check_usable(decision)
    has_answer = decision.action is not None
    confidence = decision.confidence if has_answer else 0.0
    is_unsure = (confidence or 0) < agent.settings.learning.hand_off
    spending = _spent_on(agent.setup.journal(), decision)
    return Answer(
        id=decision.episode,
        text=text_of(decision, multi_label=agent.settings.multi_label),
        rationale=decision.rationale or decision.failure or "",
        confidence=confidence,
        value=decision.action,
        source=decision.model or decision.source,
        strategy=decision.strategy,
        lessons=list(decision.lessons),
        needs_person=is_unsure and decision.source != "advice",
        tokens=spending.tokens,
        cost_usd=spending.known_cost,
    )


def _spent_on(journal: Journal, decision: DecisionEntry) -> Spending:
    """By the time of a retry, the episode may also hold a reflection's calls."""
    spending = Spending()
    for usage in journal.episode(decision.episode, UsageEntry):
        if usage.id < decision.id:
            spending.end_call(usage)
    return spending
