"""Taking back a person's ruling on an item of the queue: what the kinds of item share."""

from collections.abc import Sequence

from safla.errors import InputError
from safla.records.candidates import DuelResultEntry
from safla.records.entry import Entry, Place
from safla.records.feedback import FeedbackEntry
from safla.records.held import ResolutionEntry
from safla.records.revisions import RetractionEntry
from safla.runtime.context import Context
from safla.service import withdrawal


def take_back(context: Context, rulings: Sequence[Entry], taught: Sequence[FeedbackEntry]) -> None:
    """`rulings` are the entries that took the item out of the queue. They are all of one episode."""
    withdrawal.retract(context, taught)
    if rulings:
        retraction = RetractionEntry(feedback=[], totals={}, rulings=[ruling.id for ruling in rulings])
        place = Place(run_id=context.opened.run.id, scope=rulings[0].scope, episode=rulings[0].episode)
        context.journal.append(retraction, place)


def written_with[R: Entry](context: Context, ruling: ResolutionEntry | DuelResultEntry, entry_type: type[R]) -> list[R]:
    """What still stands of that which the ruling wrote. Feedback that it only repeated is not among it."""
    if ruling.ruled_after is None:
        raise InputError(
            "An earlier release recorded this decision, so it cannot be taken back. "
            f"`safla withdraw {ruling.episode}` withdraws the answer's feedback."
        )
    entries = context.journal.episode(ruling.episode, entry_type)
    return [entry for entry in entries if ruling.ruled_after < entry.id < ruling.id]


def erased(item_id: str) -> InputError:
    return InputError(f"The text of {item_id} has been erased, so it cannot return to the queue.")
