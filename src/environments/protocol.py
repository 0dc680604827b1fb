"""The environment protocol: `start` gives a task, and `step` takes an action and scores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from types import MappingProxyType
from typing import Any, Protocol

from safla.config import Effect
from safla.errors import InputError, SaflaError
from safla.records.tasks import Task
from safla.safety.rules import Call

Scorer = Callable[[str, Any, Any], float | None]
"""Takes the task, the answer and the expected answer."""


@dataclass(frozen=True)
class Observation:
    """What an environment shows the agent before an action.

    Args:
        text: All that the policy sees.
        state: Any JSON value. It is recorded and handed back to `step`, so a run can be resumed or forked.
        distribution: The state as shares, for measuring drift.

    Example:
        >>> observation = Observation("Double 21.", state=21)
        >>> observation.state
        21
    """

    text: str
    state: Any = None
    distribution: Sequence[float] | None = None
    task: Task | None = field(default=None, repr=False, compare=False)
    """Internal: the task of a caller or of a row, of which `text` is the text."""


def recorded_fields(observation: Observation) -> dict[str, Any]:
    """A deep copy, since an environment may go on changing its state in place. A task has entries of its own."""
    fields = asdict(replace(observation, task=None))
    del fields["task"]
    return fields


@dataclass(frozen=True)
class ToolWork:
    """What a step with tools came to. `ResultEntry` has the meaning of each field."""

    unproven: bool = False
    outputs: Sequence[str] | None = None
    ending: str | None = None
    succeeded: bool | None = None
    verified: bool | None = None
    answer: Any = None
    summary: Any = None
    sources: Sequence[str] | None = None
    missing: str | None = None
    findings: str | None = None


@dataclass(frozen=True)
class Outcome:
    """What came of an action.

    Args:
        reward: Its score, within the environment's `reward_range`. None means not scored.
        text: What happened. The model that acts reads it, and so does the model that writes lessons.
        done: Whether the episode is over.
        next: What the policy sees next. After a finished episode, it begins the next one in place of `start`.
        expected: The right answer, if the agent may learn it now.
        facts: The values that the checks of goals and constraints can read.
        outage: Something beyond the agent spoiled the episode, such as a time-out, so nothing is learned from it.

    Example:
        >>> Outcome(reward=0.0, expected="42").done
        True
        >>> Outcome(text="Too low.", done=False, next=Observation("Guess again.")).next.text
        'Guess again.'
    """

    reward: float | None = None
    text: str = ""
    done: bool = True
    next: Observation | None = None
    expected: Any = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    outage: bool = False
    work: ToolWork = field(default=ToolWork(), repr=False)
    """Internal: what the `tools` environment adds to the result."""


class NotDone(SaflaError):
    """Raised by `step` when it is certain that the action had no effect, so that a resumed run may repeat it."""


class Rules(Protocol):
    """Plays the policy and the reflector where no model is configured."""

    def act(self, observation: Observation, lessons: list[str]) -> tuple[Any, str]:
        """The action and its rationale."""

    def reflect(self, facts: Mapping[str, Any]) -> tuple[str, str | None]:
        """The critique and the lesson."""


class TaskRows(Protocol):
    def is_masked(self, number: int) -> bool:
        """Whether redaction has changed the row's task."""


class Environment:
    """What an agent acts on: `start` gives a task, and `step` takes an action and scores it.

    Subclass it, or write any object with `start` and `step`. Everything else is optional.

    Attributes:
        size: How many episodes there are, if that is known.
        reward_range: The lowest and the highest reward.
        instructions: Added to the agent's own.
        choices: The only actions that it takes.
        answer_schema: A JSON Schema that each action must fit.
        repeatable: An action may safely run twice. Otherwise a person is asked when a crash leaves it unknown
            whether one ran.
        rewindable: All that actions change is in `Observation.state`. Otherwise a fork asks a person before it
            first acts.
        max_steps: An episode is ended after this many iterations.
        action_name: What the rules in `[safety]` call its actions.
        effect: An `irreversible` action needs a person. The text of a `read_only` one is never taken for a command.

    Example:
        >>> from safla import Agent
        >>> from safla.testing import ScriptedModel, word_embeddings
        >>> class Doubling(Environment):
        ...     size = 2
        ...
        ...     def start(self, episode):
        ...         return Observation(f"Double {episode}.", state=episode)
        ...
        ...     def step(self, observation, action):
        ...         return Outcome(reward=float(action == str(2 * observation.state)))
        >>> with Agent(model=ScriptedModel(["0", "2"]), embeddings=word_embeddings, db="doubling.db") as agent:
        ...     agent.run(Doubling()).mean_reward
        1.0
    """

    size: int | None = None
    reward_range: tuple[float, float] = (0.0, 1.0)
    instructions: str = ""
    choices: Sequence[str] | None = None
    answer_schema: Mapping[str, Any] | None = None
    repeatable: bool = False
    rewindable: bool = False
    max_steps: int | None = None
    action_name: str = "act"
    effect: Effect = "reversible"

    # The rest of the attributes are for the built-in environments.
    tool_specs: list[dict[str, Any]] | None = None
    default_strategies: Mapping[str, str] = MappingProxyType({})
    """Used where the agent has none of its own."""
    scorer: Scorer | None = None
    rules: Rules | None = None
    fingerprint: str | None = None
    dataset: TaskRows | None = None
    """The rows that its tasks come from."""

    def start(self, episode: int) -> Observation | None:
        """Begin an episode. Returns its first observation, or None when there are no more episodes.

        Args:
            episode: Its number, counted from 0.

        Example:
            >>> class Spelling(Environment):
            ...     def start(self, episode):
            ...         words = ["cat", "dog"]
            ...         return Observation(f"Spell {words[episode]}.") if episode < len(words) else None
            >>> Spelling().start(1).text
            'Spell dog.'
        """
        raise NotImplementedError

    def step(self, observation: Observation, action: Any) -> Outcome:
        """Take an action that has passed the gate, and say what came of it.

        Args:
            observation: What the policy was shown, with the `state` that was recorded.
            action: Its answer: text, or a JSON value where there is an `answer_schema`.

        Example:
            >>> class Doubling(Environment):
            ...     def step(self, observation, action):
            ...         return Outcome(reward=float(action == str(2 * observation.state)))
            >>> Doubling().step(Observation("Double 4.", state=4), "8").reward
            1.0
        """
        raise NotImplementedError

    def skip(self, observation: Observation) -> Outcome:
        """The outcome when no action was taken, as when one was denied. It must not act.

        By default the episode goes on, with the lowest reward.

        Args:
            observation: What the policy was shown.

        Example:
            >>> outcome = Environment().skip(Observation("Double 4."))
            >>> outcome.reward, outcome.done
            (0.0, False)
        """
        return Outcome(reward=self.reward_range[0], done=False)

    def close(self) -> None:
        """Release what it holds. SAFLA calls this when the run returns, on an environment that it built itself.

        Example:
            >>> class Connected(Environment):
            ...     def close(self):
            ...         print("Disconnected.")
            >>> Connected().close()
            Disconnected.
        """

    def why_invalid(self, action: Any) -> str | None:
        """Why the action could not run at all."""
        return None

    def can_repeat(self, action: Any) -> bool:
        """Whether taking this very action again does no harm."""
        return self.repeatable

    def calls(self, action: Any) -> list[Call]:
        """The action as the gate, and a person, see it."""
        return [Call(self.action_name, {"action": action}, self.effect, inert=self.effect == "read_only")]

    def from_calls(self, action: Any, calls: list[Call]) -> Any:
        """The action after a person edited its calls."""
        if calls[0].name != self.action_name or set(calls[0].args) != {"action"}:
            raise InputError(f'An edit must keep the name {self.action_name!r}, with the arguments {{"action": ...}}.')
        return calls[0].args["action"]


_PUBLIC = (
    *("start", "step", "skip", "close", "size", "reward_range", "instructions", "choices", "answer_schema"),
    *("repeatable", "rewindable", "max_steps", "action_name", "effect"),
)


def adapted(candidate: Any) -> Environment:
    """Any object with `start` and `step` as an `Environment`, with the defaults for what it lacks."""
    if isinstance(candidate, Environment):
        return candidate
    if not all(callable(getattr(candidate, name, None)) for name in ("start", "step")):
        raise InputError(f"A {type(candidate).__name__} is not an environment: it needs `start` and `step` methods.")
    environment = Environment()
    for name in _PUBLIC:
        if hasattr(candidate, name):
            setattr(environment, name, getattr(candidate, name))
    return environment
