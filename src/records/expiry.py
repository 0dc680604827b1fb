"""The entry that says which texts have outlived `retention_days`, and how their entries read from then on."""

from collections.abc import Sequence
from dataclasses import replace

from safla.records import codec, copies
from safla.records.entry import Entry
from safla.records.feedback import AlertEntry


class ExpiryEntry(Entry, kind="expiry", charged=False, bounds_fork=False):
    """These entries of its scope read as erased at once. Their rows follow, a few at a time. Every branch sees it."""

    entries: Sequence[int]


class SweepEntry(Entry, kind="sweep", charged=False, bounds_fork=False):
    """A round of retention has ended: the rows of every earlier expiry are erased, in all scopes."""


def erased[R: Entry](entry: R) -> R:
    """The entry as it reads once its row is erased."""
    if isinstance(entry, AlertEntry):
        return copies.without(entry, lambda _: True)
    return replace(codec.without(entry, {text.field for text in codec.texts(entry)}), vector=None)
