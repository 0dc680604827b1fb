"""What a user's replacement for a node is given."""

from collections.abc import Callable
from typing import Any

from safla.environments.protocol import Outcome
from safla.errors import InputError
from safla.models.replies import Proposal
from safla.nodes import execute, gate, select_action
from safla.records.runs import StopEntry
from safla.records.state import State
from safla.runtime.context import Context
from safla.runtime.lanes import Node
from safla.service.lessons import Curator
from safla.signatures import JsonValue, Text, checked_methods


@checked_methods
class Stage:
    """The node that a replacement stands in for. `build_graph` hands one to each replacement.

    Each method records what it does, and gives the update for the replacement to return.

    Example:
        >>> from safla import Agent
        >>> from safla.graph import build_graph
        >>> from safla.testing import word_embeddings
        >>> def select_action(state, stage):
        ...     return stage.act(100)
        >>> agent = Agent(environment={"kind": "counter"}, embeddings=word_embeddings)
        >>> build_graph(nodes={"select_action": select_action}).invoke({}, context=agent)["progress"]["reward"]
        100.0
    """

    def __init__(self, name: str, node: Node, context: Context) -> None:
        self._name = name
        self._node = node
        self._context = context

    @property
    def task(self) -> str | None:
        """What the policy sees, once `perceive` has run."""
        step = self._context.step
        return step.observation.text if "observation" in step.ids else None

    @property
    def action(self) -> Any:
        """What is about to be done, once `select_action` has run."""
        step = self._context.step
        return step.action if "decision" in step.ids else None

    @property
    def reward(self) -> float | None:
        """The iteration's reward, once `audit` has run."""
        audit = self._context.step.audit
        return audit.reward if audit else None

    def run(self) -> State:
        """Run the built-in node.

        Example:
            >>> def audit(state, stage):
            ...     print("Auditing", stage.action)
            ...     return stage.run()
        """
        return self._node(self._context.state, self._context)

    def act(self, action: JsonValue, rationale: Text = "", confidence: float | None = None) -> State:
        """In `select_action`: decide in the policy's place. The action still goes through the gate.

        Args:
            action: Any JSON value that the environment takes.
            rationale: Why, for the record.
            confidence: From 0 to 1.

        Example:
            >>> def select_action(state, stage):
            ...     return stage.act("cards") if "card" in stage.task else stage.run()
        """
        self._only_in("select_action")
        return select_action.select_action(self._context.state, self._context, Proposal(action, rationale, confidence))

    def deny(self, reason: Text | None) -> State:
        """In `gate` or `approve`: refuse the action.

        Args:
            reason: What the policy is told.

        Example:
            >>> def gate(state, stage):
            ...     return stage.deny("Too large a step.") if stage.action > 100 else stage.run()
        """
        self._only_in("gate", "approve")
        return gate.deny(self._context, reason or "")

    def ask(self, reason: Text | None) -> State:
        """In `gate`: ask a person. The gate runs again once they approve, and this then runs the built-in one.

        Args:
            reason: What the person is told.

        Example:
            >>> def gate(state, stage):
            ...     return stage.ask("A large step.") if stage.action > 50 else stage.run()
        """
        self._only_in("gate")
        return self.run() if self._context.step.approval else gate.ask(self._context, reason or "")

    def outcome(self, outcome: Outcome) -> State:
        """In `execute`: record a result in the environment's place.

        Args:
            outcome: What came of the action.

        Example:
            >>> from safla import Outcome
            >>> def execute(state, stage):
            ...     return stage.outcome(Outcome(reward=1.0, text="A dry run."))
        """
        self._only_in("execute")
        result = execute.record_result(self._context, outcome)
        return {"verdict": "allow", **execute.state_after(self._context, result)}

    def teach(self, text: Text) -> State:
        """In `reflect`: put a lesson on trial, and then run the built-in node.

        Args:
            text: The lesson. One that the agent already has is left as it is.

        Example:
            >>> def reflect(state, stage):
            ...     return stage.teach("Take small steps.") if stage.reward == 0 else stage.run()
        """
        self._only_in("reflect")
        curator = Curator(lambda: self._context)
        if all(lesson.text != text.strip() for lesson in curator.lessons()):
            curator.teach(text, trial=True)
        return self.run()

    def stop(self, reason: Text) -> State:
        """In `monitor`: end the run.

        Args:
            reason: The run's `stop_reason`.

        Example:
            >>> def monitor(state, stage):
            ...     return stage.stop("good_enough") if (stage.reward or 0) > 60 else stage.run()
        """
        self._only_in("monitor")
        self._context.recorder.append(StopEntry(reason=reason))
        return {"stop_reason": reason}

    def _only_in(self, *names: str) -> None:
        if self._name not in names:
            raise InputError(f"That method is for a replacement of {' or '.join(names)}, and this one is {self._name}.")


Replacement = Callable[[State, Stage], State | None]


def replaced(name: str, node: Node, replacement: Replacement) -> Node:
    def replacing_node(state: State, context: Context) -> State:
        update = replacement(state, Stage(name, node, context))
        if update is None and name not in ("reflect", "update_policy"):
            raise InputError(f"The replacement for {name} must return an update, such as that of `stage.run()`.")
        return update or {"changes": []}

    replacing_node.__doc__ = replacement.__doc__
    return replacing_node
