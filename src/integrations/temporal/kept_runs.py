"""What a worker keeps between turns: each agent's projections, and each run's settings and models."""

from collections import OrderedDict
from dataclasses import dataclass, replace

from safla.config import Budget
from safla.environments.single import Idle
from safla.errors import InputError
from safla.models.chain import Chain
from safla.runtime.journals import Journals
from safla.runtime.open_run import OpenRun
from safla.runtime.setup import Setup
from safla.storage.ledger import Ledger

MAX_RUNS = 32


@dataclass(frozen=True)
class _KeptRun:
    opened: OpenRun
    settings_id: int
    """The entry that it was opened with."""

    def is_current(self) -> bool:
        """A resume may have changed the run's settings."""
        with self.opened.reading() as now:
            return now.progress.settings is not None and now.progress.settings.id == self.settings_id


class KeptRuns:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._journals: dict[tuple[str, str | None], Journals] = {}
        """By agent and redaction hook. A run that names no hook takes its agent's, which can change meanwhile."""
        self._chains: dict[str, Chain] = {}
        self._runs: OrderedDict[str, _KeptRun] = OrderedDict()
        """The latest used last."""

    def get(self, run_id: str) -> OpenRun:
        """The run, with no environment yet: each turn builds its own."""
        with self._ledger.database.lock:
            kept = self._runs.pop(run_id, None)
            if kept is None or not kept.is_current():
                kept = self._open(run_id)
            self._runs[run_id] = kept
            if len(self._runs) > MAX_RUNS:
                self._runs.popitem(last=False)
            return kept.opened

    def _open(self, run_id: str) -> _KeptRun:
        run = self._ledger.run(run_id)
        entry = self._ledger.settings_entry(run)
        if entry is None:
            raise InputError(f"Run {run_id} has no settings, so a worker cannot run it.")
        setup = Setup.from_stored(self._ledger, entry.settings)
        journals = self._journals.setdefault((run.agent, setup.redaction_hook()), Journals(self._ledger))
        setup = replace(setup, journals=journals, chains=self._chains)
        journal = setup.journal(self._ledger.line(run))
        return _KeptRun(OpenRun(setup, run, journal, Idle(), Budget.model_validate(entry.budget)), entry.id)
