"""The journals that a process has open. Opening one reads snapshots and the entries after them, so each is kept."""

from collections.abc import Callable

from safla.projections.journal import Journal
from safla.projections.redaction import Redactor
from safla.storage.ledger import Ledger
from safla.storage.queries import Line


class Journals:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._open: dict[tuple[Line, object], Journal] = {}

    def get(self, line: Line, redact_setting: object, redactor: Callable[[], Redactor]) -> Journal:
        """A journal redacts in one way for life, so each `redact` setting has its own."""
        with self.ledger.database.lock:
            if (line, redact_setting) not in self._open:
                self._open[line, redact_setting] = Journal(self.ledger, line, redactor())
            return self._open[line, redact_setting]
