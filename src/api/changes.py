"""The methods of `Agent` for putting a change on trial."""

from typing import Any

from safla.service import candidates, improving
from safla.service.agents import AgentHolder, PathLike
from safla.service.candidate_views import Candidate
from safla.service.driving import ProgressListener
from safla.signatures import Text


class ChangeMethods(AgentHolder):
    def propose(
        self,
        *,
        instructions: Text | None = None,
        lesson: Text | None = None,
        model: Any = None,
        margin: float = 0,
        scope: str | None = None,
    ) -> Candidate:
        """Put one change on trial. `learn` answers its duels, and the `queue` asks for their labels.

        Args:
            instructions: In place of the whole of the present ones.
            lesson: It becomes active once it passes.
            model: A name or a model object.
            margin: Pass it if it is no worse than this, on a scale of 0 to 1, as for a cheaper model.
            scope: The tenant whose stored tasks it is tried on.

        Example:
            >>> agent.propose(model="openai/gpt-6-luna", margin=0.02).status
            'trial'
        """
        return candidates.propose(
            self._open, instructions=instructions, lesson=lesson, model=model, margin=margin, scope=scope
        )

    def improve(
        self,
        data: PathLike | Any = None,
        *,
        scope: str | None = None,
        on_progress: ProgressListener | None = None,
        **settings: Any,
    ) -> Candidate | None:
        """Have new instructions written, and try them on other tasks. None where no draft was better.

        Args:
            data: A data file, rows, a data frame or a `Dataset`. By default, the failures and notes so far.
            scope: The tenant whose tasks are used.
            on_progress: As for `run`.
            **settings: Changes for this run alone, such as a `budget`.

        Example:
            >>> from safla.testing import ScriptedModel
            >>> receipt = agent.feedback(agent.ask("My card is lost").id, 0, note="Cards have a team.", wait=False)
            >>> agent.improve(reflector=ScriptedModel("Route each ticket. Lost cards go to cards.")).kind
            'instructions'
        """
        improvement = improving.improve(self._open, data, scope=scope, settings=settings, on_progress=on_progress)
        return improving.candidate_of(improvement)

    def candidates(self, *, scope: str | None = None) -> list[Candidate]:
        """List the lessons, instructions and models that are or were on trial, each with its evidence.

        Args:
            scope: The tenant.

        Example:
            >>> candidate = agent.propose(lesson="Refunds go to billing.")
            >>> [(candidate.id, candidate.labels) for candidate in agent.candidates()]
            [('L1', 0)]
        """
        return candidates.candidates(self._open, scope)

    def promote(self, id: str, *, scope: str | None = None) -> Candidate:
        """Put a candidate that has passed into the policy, as a version that `policy().rollback` undoes.

        Args:
            id: That of the candidate.
            scope: The tenant that it was proposed for. Instructions and models then hold for every tenant.

        Example:
            >>> for candidate in agent.candidates():
            ...     if candidate.status == "passed":
            ...         agent.promote(candidate.id)
        """
        return candidates.promote(self._open, id, scope)

    def discard(self, id: str, *, scope: str | None = None) -> Candidate:
        """End a candidate's trial, so that it costs no more calls or labels.

        Args:
            id: That of the candidate.
            scope: The tenant that it was proposed for.

        Example:
            >>> agent.discard(agent.propose(instructions="Be brief.").id).status
            'failed'
        """
        return candidates.discard(self._open, id, scope)
