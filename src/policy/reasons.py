"""Why memory or a certain model gave a past action. The policy that is passed in is as it was at the decision."""

from safla.learning import marks
from safla.learning.cases import Case
from safla.learning.index import Points
from safla.models.answer_form import Form
from safla.policy.form import get_known_labels, labels_of
from safla.policy.question import Question
from safla.policy.recall import search_cases
from safla.policy.suggestion import suggest
from safla.policy.visibility import Audience
from safla.projections.policy import Policy
from safla.records.iterations import DecisionEntry, ObservationEntry

SUPPORTERS_SHOWN = 5
BEYOND_WORDS = {"context": "a context", "conversation": "earlier turns", "picture": "a picture"}
WITHIN_BOUND = "differed from the best model no more than learning.max_disagreement allows"
EARNED = f"labels had shown it to be no worse or, with answer_from_memory = true, it had {WITHIN_BOUND}"


def why(policy: Policy, observation: ObservationEntry, decision: DecisionEntry) -> str:
    """In a sentence."""
    match decision.source:
        case "given":
            return "The action was given from outside, by a person or a replaced node."
        case "advice":
            return "This was advice for your own agent, which gave the answer."
        case "rules":
            return "No model was configured, so the environment's own rules answered."
        case "memory":
            return _why_memory(observation, decision)
        case "model":
            return _why_model(policy, observation, decision) + _on_fallback(decision)


def cases_behind_memory(
    policy: Policy, observation: ObservationEntry, decision: DecisionEntry, form: Form
) -> list[Case]:
    """Where the action was memory's: the corrections that it rested on, and the nearest other cases with its answer."""
    vote = observation.vote
    if vote is None or not (decision.source == "memory" or decision.overruled):
        return []
    named = filter(None, map(policy.memory.cases.get, [*(vote.corrections or ()), vote.voter or ""]))
    return list(dict.fromkeys([*named, *_supporters(policy, observation, form)[:SUPPORTERS_SHOWN]]))


def _supporters(policy: Policy, observation: ObservationEntry, form: Form) -> list[Case]:
    """The ledger names only the nearest, so the vote is taken again. Format 1 voted in another way."""
    vote = observation.vote
    if vote is None or vote.gap is None or observation.text is None or observation.vector is None:
        return []
    basis = observation.basis
    text = "" if observation.text_is_masked else observation.text
    question = Question(
        text,
        labels_of(form),
        labels_are_learned=True,
        basis=basis,
        is_read_whole=False,
        hide_own=False,
        # Formats 1 and 2 used every case.
        audience=Audience(
            observation.user_key, observation.labels_only or not observation.origin, has_model=bool(basis)
        ),
        known_labels=get_known_labels(policy, form, observation.text, observation.user_key, ""),
        correction_basis=observation.correction_basis or basis,
        multi_label=form.multi_label,
    )
    again = suggest(
        policy, question, search_cases(policy, question, Points.of_task(observation.text, observation.vector))
    )
    return list(again.supporters) if again and again.vote.digest == vote.digest else []


def _why_memory(observation: ObservationEntry, decision: DecisionEntry) -> str:
    vote = observation.vote
    if vote is None or decision.skipped:
        return "No model was configured, and memory had no answer."
    if vote.standing == "corrected":
        return "This very task had been corrected, so memory gave the correction."
    if vote.standing == "closed":
        return f"Memory stood in by a vote of similar cases. Where it was this sure, {EARNED}."
    if vote.gap is None:
        return "Memory answered by a vote of similar cases."
    if not vote.picks:
        return "No model was configured, and memory knew this very task."
    return "No model was configured, so memory answered by a vote of similar cases."


def _why_model(policy: Policy, observation: ObservationEntry, decision: DecisionEntry) -> str:
    if decision.skipped == "unusable":
        return "A model was asked, but its reply could not be used."
    if decision.watched:
        memorys_part = "would have answered" if decision.would_stand_in else "would not have answered"
        return f"SAFLA only watched, so the model answered with nothing that was learned. Memory {memorys_part}."
    if decision.overruled:
        return f"The model was asked, but memory overruled it. {decision.rationale or ''}".strip()
    if decision.chance is not None and decision.chance < 1:
        stand_in = decision.shadow.tier if decision.shadow else "Memory"
        return f"This was a spot check. {stand_in} could have answered, but the best model was asked, to compare them."
    if decision.route in policy.stand_ins.on(observation.basis).tiers:
        return f"A cheaper model stood in. On similar tasks, {decision.route} had {WITHIN_BOUND}."
    if decision.would_stand_in:
        return "The model answered. Memory is in shadow, and would have answered with answer_from_memory = true."
    return f"The model answered{_why_not_memory(observation)}."


def _why_not_memory(observation: ObservationEntry) -> str:
    """Empty where the records do not say, as for work with tools and in format 1."""
    if observation.basis is None:
        return ""
    if parts := sorted(marks.parts(observation.text or "") & BEYOND_WORDS.keys()):
        return f", since memory answers a task with {BEYOND_WORDS[parts[0]]} only if its own label was corrected"
    if observation.vote is None:
        return ", since memory had no answer of its own"
    if observation.vote.standing is None:
        return ", since memory may not stand in for a task like this"
    return ", since memory had not earned this task, or was not allowed to answer"


def _on_fallback(decision: DecisionEntry) -> str:
    if decision.model in (None, decision.route):
        return ""
    return f" {decision.route} gave no usable reply, so the fallback {decision.model} took its place."
