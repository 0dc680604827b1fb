"""Who can give an action: a model, memory, an environment's rules, or advice for another agent."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from safla.errors import ModelError
from safla.learning.answers import as_text, digest, same_answer
from safla.models import prompts, replies, tool_replies, verbatim
from safla.models.prompts import Briefing
from safla.models.protocol import Refused, Rejected, Reply, Request, Unavailable, Unusable
from safla.models.replies import Proposal
from safla.models.usage import estimated_tokens
from safla.policy.form import get_known_labels, join_instructions, labels_of
from safla.policy.routing import memory_may_answer
from safla.records.calls import Thinking
from safla.records.completions import CompletionEntry
from safla.records.iterations import DecisionEntry, Shadow
from safla.records.words import Source
from safla.runtime.context import Context
from safla.runtime.metering import MeteredCalls
from safla.runtime.sending import StreamingSender
from safla.safety.budgets import BudgetSpent


@dataclass
class Attempt:
    """What came of asking for an action. `DecisionEntry` has the meaning of each field."""

    proposal: Proposal | None = None
    failure: str | None = None
    """Why there is no proposal."""
    model: str | None = None
    tokens: int = 0
    caller_tokens: int = 0
    prompt: int | None = None
    prompt_redacted: bool = False
    plain: bool = False
    shadow: Shadow | None = None
    thinking: Thinking | None = None
    completion: CompletionEntry | None = None
    is_comparable: bool = True
    """The reply is a whole answer, which memory may learn from and be compared with."""
    is_withheld: bool = False
    """The prompt was confidential and the reply was no label. It must be asked for again without the private text."""


def from_model(context: Context, plan: DecisionEntry, briefing: Briefing) -> Attempt:
    calls = context.metered_calls()
    if briefing.is_confidential:
        return _ask_for_label(context, calls, plan, briefing)
    attempt = _asked(context, calls, plan, briefing)
    if attempt.proposal is None and _may_ask_verbatim(context, briefing):
        return _asked(context, calls, plan, replace(briefing, form=replace(briefing.form, verbatim=True)))
    return attempt


def _ask_for_label(context: Context, calls: MeteredCalls, plan: DecisionEntry, briefing: Briefing) -> Attempt:
    """Ask with other users' text in the prompt, and keep nothing of the reply but its label.

    A provider's error message can quote the prompt, so it is not passed on either.
    """
    try:
        attempt = _asked(context, calls, plan, briefing)
    except Rejected, Refused:
        return Attempt(tokens=calls.tokens, is_withheld=True)
    except Unavailable as error:
        logging.getLogger("safla").warning("%s", error)
        raise Unavailable(f"{plan.route} is unavailable. The log has its message.", error.retry_after) from None
    proposal = attempt.proposal
    if proposal is None or not is_known_label(context, briefing, context.step.observation.user_key, proposal.action):
        return Attempt(tokens=calls.tokens, is_withheld=True)
    confidence = None if proposal.confidence is None else round(proposal.confidence, 2)
    completion = attempt.completion and replace(attempt.completion, message=None)
    return replace(attempt, proposal=Proposal(proposal.action, "", confidence), thinking=None, completion=completion)


def is_known_label(context: Context, briefing: Briefing, user_key: int | None, answer: Any) -> bool:
    instructions = join_instructions(briefing.charter, briefing.whole)
    with context.reading() as now:
        labels = get_known_labels(now.policy, briefing.form, briefing.task, user_key, instructions)
    return labels is not None and labels.contains(answer)


def _may_ask_verbatim(context: Context, briefing: Briefing) -> bool:
    """A refusal or a filtered reply fits no form of ours, but the caller of a chat completion expects to get it."""
    form = briefing.form
    terms = briefing.whole.terms if briefing.whole else None
    reader = context.opened.reader
    if terms is None or form.verbatim or (reader and reader.text_seen):
        return False
    return not (form.choices or form.multi_label) and form.schema == terms.schema


def _asked(context: Context, calls: MeteredCalls, plan: DecisionEntry, briefing: Briefing) -> Attempt:
    attempt = Attempt()
    request = context.briefer.request(briefing)
    sender = _streaming_sender(context, briefing)
    last_reply: Reply | None = None

    def read(reply: Reply) -> Proposal:
        nonlocal last_reply
        last_reply = reply
        attempt.plain = attempt.plain or reply.plain
        attempt.prompt = digest(request.as_sent(plain=reply.plain).messages)
        proposal = proposal_in(context, reply, briefing)
        if sender:
            sender.confirm(_text_for_reader(request, reply, proposal))
        attempt.thinking = reply.thinking
        return proposal

    try:
        attempt.proposal, attempt.model = calls.ask(context.models.tiers[plan.route], request, read, sender)
    except Rejected:
        raise
    except Unusable as error:
        attempt.failure = str(error)
    if plan.shadow and attempt.proposal:
        attempt.shadow = _compared(context, calls, briefing, plan.shadow, attempt.proposal)
    attempt.tokens = calls.tokens
    if request.terms and last_reply:
        attempt.completion = _completion(request, last_reply, calls.output_tokens)
        attempt.is_comparable = _is_whole_answer(last_reply) and not request.terms.tool_names
    attempt.prompt_redacted = _digest_hides_redaction(context, briefing, request, attempt)
    return attempt


def from_memory(context: Context, plan: DecisionEntry, briefing: Briefing) -> Attempt:
    observation = context.step.observation
    if observation.vote is None or observation.suggestion is None:
        return Attempt(failure="no model is configured, and memory has no answer")
    return Attempt(Proposal(observation.suggestion, "From similar cases.", observation.vote.confidence))


def from_rules(context: Context, plan: DecisionEntry, briefing: Briefing) -> Attempt:
    rules = context.opened.environment.rules
    if rules is None:
        return from_memory(context, plan, briefing)
    action, rationale = rules.act(context.step.seen, briefing.lessons)
    return Attempt(Proposal(action, rationale, 1.0))


def as_advice(context: Context, plan: DecisionEntry, briefing: Briefing) -> Attempt:
    advice = prompts.advice(briefing)
    task = briefing.whole.with_context if briefing.whole else briefing.task
    return Attempt(Proposal(advice), caller_tokens=estimated_tokens(task + advice))


ANSWERERS: dict[Source, Callable[[Context, DecisionEntry, Briefing], Attempt]] = {
    "model": from_model,
    "memory": from_memory,
    "rules": from_rules,
    "advice": as_advice,
}


def _text_for_reader(request: Request, reply: Reply, proposal: Proposal) -> str:
    return reply.text if request.verbatim else as_text(proposal.action)


def _is_whole_answer(reply: Reply) -> bool:
    return verbatim.finish_reason_of(reply) == "stop" and bool(reply.text.strip())


def _completion(request: Request, reply: Reply, output_tokens: int) -> CompletionEntry:
    if not request.verbatim:
        return CompletionEntry(output_tokens=output_tokens)
    finish_reason = verbatim.finish_reason_of(reply)
    return CompletionEntry(output_tokens=output_tokens, finish_reason=finish_reason, message=verbatim.message_of(reply))


def _streaming_sender(context: Context, briefing: Briefing) -> StreamingSender | None:
    """Only a `Question` has a reader. Its answer makes no call, so the gate has nothing in it to deny."""
    reader = context.opened.reader
    if reader is None:
        return None
    reader.check()
    reader.answer_id = context.state["episode"]["id"]
    is_text = briefing.form.verbatim or not briefing.form.is_constrained
    shows_pieces = is_text and not briefing.is_confidential and not _may_be_overruled(context)
    return StreamingSender(context.journal.redact, reader, shows_pieces=shows_pieces)


def _may_be_overruled(context: Context) -> bool:
    """Whether `select_action` could give memory's answer in place of whatever the model says."""
    vote = context.step.observation.vote
    if vote is None or context.opened.watch_only or not memory_may_answer(context.settings.learning):
        return False
    return bool(vote.corrections) or vote.standing == "closed"


def _compared(
    context: Context, calls: MeteredCalls, briefing: Briefing, shadow: Shadow, best: Proposal
) -> Shadow | None:
    """Ask the cheaper tier too. Whatever goes wrong with that, the best model's answer is still given."""
    chain = context.models.tiers[shadow.tier]
    try:
        cheaper, _ = calls.ask(
            chain, context.briefer.request(briefing), lambda reply: proposal_in(context, reply, briefing)
        )
    except BudgetSpent:
        return None
    except Unusable, ModelError:
        return replace(shadow, disagreed=True)
    return replace(shadow, disagreed=not same_answer(cheaper.action, best.action, labels_of(briefing.form)))


def proposal_in(context: Context, reply: Reply, briefing: Briefing) -> Proposal:
    """Raises `Unusable`, which sends the request to the next model of the chain."""
    form = briefing.form
    if form.verbatim:
        return verbatim.proposal(reply, form)
    proposal = tool_replies.proposal(reply, form) if form.tools else replies.proposal(reply, form)
    answer = proposal.action.get("answer") if form.tools else proposal.action
    if answer is not None and form.schema:
        context.opened.setup.plugins.typed(answer)
    return proposal


def _digest_hides_redaction(context: Context, briefing: Briefing, request: Request, attempt: Attempt) -> bool:
    """Whether the prompt that can be rebuilt from the ledger differs from the one sent, and yet has its digest."""
    if context.journal.redact.hook is None or attempt.prompt is None:
        return False
    rebuilt = context.briefer.request(context.briefer.as_stored(briefing)).as_sent(plain=attempt.plain).messages
    return digest(rebuilt) == attempt.prompt and rebuilt != request.as_sent(plain=attempt.plain).messages
