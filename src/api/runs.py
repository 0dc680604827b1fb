"""The methods of `Agent` for starting runs, and carrying them on."""

from typing import Any

from safla.service import runs
from safla.service.agents import AgentHolder, PathLike
from safla.service.approvals import PersonsAnswer
from safla.service.driving import ProgressListener
from safla.service.results import RunResult
from safla.service.runs import RunOptions
from safla.signatures import JsonValue, Text


class RunMethods(AgentHolder):
    def run(
        self,
        environment: PathLike | Any = None,
        *,
        seed: int | None = None,
        concurrency: int = 1,
        on_progress: ProgressListener | None = None,
        **settings: Any,
    ) -> RunResult:
        """Work through an environment's tasks, and learn from their rewards.

        Args:
            environment: An `Environment`, `Dataset` or `Tools`, a data file, rows or a data frame. By default, that of
                the agent's settings.
            seed: By default the agent's.
            concurrency: How many episodes are worked on at once.
            on_progress: Called with the result so far, up to ten times a second.
            **settings: Changes for this run alone.

        Example:
            >>> agent.run([{"text": "I was charged twice", "label": "billing"}]).mean_reward
            1.0
        """
        options = RunOptions(environment, settings, on_progress)
        return runs.start(self._open, options, seed=seed, concurrency=concurrency)

    def resume(
        self,
        run_id: str | None = None,
        environment: PathLike | Any = None,
        *,
        approve: bool = False,
        reject: Text | None = None,
        edit: JsonValue = None,
        request: int | None = None,
        concurrency: int | None = None,
        on_progress: ProgressListener | None = None,
        **settings: Any,
    ) -> RunResult:
        """Carry on a run that stopped, failed, was killed or waits for a person.

        Args:
            run_id: By default the latest.
            environment: In a new process, pass one that was a Python object again.
            approve: Let the waiting action run.
            reject: Refuse it, for this reason. The reason is feedback.
            edit: Run it with these arguments instead.
            request: Answer only the request with this id, and fail if another one is waiting.
            concurrency: It can rise, and not fall.
            on_progress: As for `run`.
            **settings: Changes, such as a larger `budget`.

        Example:
            >>> rows = [{"text": "I was charged twice", "label": "billing"}]
            >>> agent.run(rows, safety={"ask": ["answer"]}).status
            'waiting'
            >>> agent.resume(approve=True).status
            'finished'
        """
        options = RunOptions(environment, settings, on_progress)
        answer = PersonsAnswer(approve, reject, edit, request)
        return runs.resume(self._open, run_id, options, answer, concurrency=concurrency)

    def fork(
        self,
        run_id: str | None = None,
        environment: PathLike | Any = None,
        *,
        at: int,
        action: JsonValue = None,
        seed: int | None = None,
        on_progress: ProgressListener | None = None,
        **settings: Any,
    ) -> RunResult:
        """Start a new run that knows only what this one knew at an earlier point. Nothing that it learns comes back.

        Args:
            run_id: By default the latest.
            environment: As for `resume`.
            at: The last iteration that the fork keeps. With 0 it starts from the beginning.
            action: Take this action next, in place of the policy's.
            seed: By default the original's.
            on_progress: As for `run`.
            **settings: What to do differently, such as another `model`.

        Example:
            >>> agent.run([{"text": "My card is lost", "label": "cards"}]).mean_reward
            0.0
            >>> agent.fork(at=0, action="cards").mean_reward
            1.0
        """
        options = RunOptions(environment, settings, on_progress)
        return runs.fork(self._open, run_id, options, at=at, action=action, seed=seed)

    def learn(
        self, *, scope: str | int | None = None, on_progress: ProgressListener | None = None, **settings: Any
    ) -> RunResult:
        """Reflect on the feedback that did not wait, then answer duels and settle what it can, under one budget.

        Args:
            scope: The tenant whose trials are settled.
            on_progress: As for `run`.
            **settings: Changes for this run alone, such as a `budget`.

        Example:
            >>> receipt = agent.feedback(agent.ask("I was charged twice").id, 1, wait=False)
            >>> agent.learn().status
            'finished'
        """
        return runs.learn(self._open, scope, RunOptions(None, settings, on_progress))

    def result(self, run_id: str | None = None) -> RunResult:
        """Say where a run stands. It may be running in another process.

        Args:
            run_id: By default the latest.

        Example:
            >>> started = agent.run([{"text": "I was charged twice", "label": "billing"}])
            >>> agent.result().run_id == started.run_id
            True
        """
        return runs.result(self._open, run_id)

    def undo(self, run_id: str | None = None) -> list[str]:
        """Put back the files that a run wrote, or none if one has been changed since. Returns their paths.

        Args:
            run_id: By default the latest.

        Example:
            >>> result = agent.run([{"text": "I was charged twice", "label": "billing"}])
            >>> agent.undo()
            []
        """
        return runs.undo(self._open, run_id)
