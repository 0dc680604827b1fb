"""Running a step's calls once the gate has cleared them. Reads run in parallel, and no change runs twice."""

from collections.abc import Collection, Sequence
from concurrent.futures import wait
from dataclasses import asdict, dataclass
from functools import partial
from itertools import groupby

from safla.config import ToolsSettings
from safla.records.calls import ToolEntry
from safla.records.words import ERASED
from safla.safety.rules import Call
from safla.tools.definition import Tool
from safla.tools.retries import DELEGATE, Remedies, Result, Tries
from safla.tools.running import running_step
from safla.tools.threads import CALL_KEY, in_thread
from safla.tools.workspace import Workspace


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool]
    settings: ToolsSettings
    remedies: Remedies
    workspace: Workspace | None = None
    built_in: Collection[str] = ()
    """Which of the tools are ours. A user's tool can take the name of one."""

    def run(self, calls: Sequence[Call]) -> list[Result]:
        """One result for each call. After a change fails, later changes are left out, since they may rest on it."""
        results: list[Result] = []
        a_change_failed = False
        for are_parallel, indexes in groupby(range(len(calls)), lambda index: _is_parallel(calls[index])):
            if are_parallel:
                futures = [in_thread(partial(self._run_once, index, calls[index])) for index in indexes]
                wait(futures)
                results += [future.result() for future in futures]
                continue
            for index in indexes:
                if a_change_failed:
                    result = Result(ok=False, output="Not run: an earlier call failed.")
                else:
                    result = self._run_once(index, calls[index])
                results.append(result)
                a_change_failed = not result.ok
        return results

    def can_repeat(self, calls: Sequence[Call]) -> bool:
        """Whether running these calls again does no harm. One whose result is in the ledger will not run at all."""
        journal = running_step().calls
        return all(
            self.tools[call.name].safe_to_repeat or journal.earlier(journal.key(index, call))
            for index, call in enumerate(calls)
        )

    def _run_once(self, index: int, call: Call) -> Result:
        """A call that changes something is journalled, and a later try at its step is given the same result."""
        journal = running_step().calls
        key = journal.key(index, call)
        is_journalled = call.effect != "read_only"
        if is_journalled and (earlier := journal.earlier(key)):
            return _as_journalled(earlier)
        CALL_KEY.set(key)
        result = Tries(call, self.tools, self.settings, self.remedies).run()
        if is_journalled:
            journal.record(ToolEntry(name=call.name, **asdict(result)), key)
        return result


def _is_parallel(call: Call) -> bool:
    return call.effect == "read_only" or call.name == DELEGATE


def _as_journalled(entry: ToolEntry) -> Result:
    if entry.output is None:
        return Result(ok=False, output=ERASED)
    return Result(ok=bool(entry.ok), output=entry.output, sources=list(entry.sources or ()), outage=bool(entry.outage))
