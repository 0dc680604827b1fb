"""The settings of an agent."""

import json
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from safla.config.checks import Check
from safla.config.environments import EnvironmentSettings
from safla.config.extra import Extra
from safla.config.fields import Import, Name, Pattern, Range, ScorerName, Section, Url, Variable
from safla.learning import fields
from safla.learning.strategies import BUILT_IN


class Goal(Section):
    id: Name
    """Its name in results and in the `goals` table."""
    description: str
    """Shown to the policy and the reflector."""
    check: str | None = None
    """An expression over the outcome's facts, such as `value >= 100`."""

    @field_validator("check")
    @classmethod
    def _parses(cls, source: str | None) -> str | None:
        if source is not None:
            Check(source)
        return source


class Endpoint(Section):
    name: Name
    """A LiteLLM model name."""
    api_base: Url | None = None
    """The address of an OpenAI-compatible server."""
    api_key_env: Variable | None = None
    """The environment variable that holds its key."""
    input_price: float | None = Field(default=None, ge=0)
    """USD for a million input tokens, where LiteLLM does not know it."""
    output_price: float | None = Field(default=None, ge=0)
    """USD for a million output tokens."""
    reasoning_effort: Name | None = None
    """For this chat model, in place of that of `[models]`."""
    extra: Extra | None = None
    """For this chat model, in place of that of `[models]`."""


Choice = Name | Endpoint | Annotated[list[Name | Endpoint], Field(min_length=1)]


class Models(Section):
    policy: Choice | None = None
    """The model that acts, or a list of fallbacks in order."""
    tiers: list[Choice] | None = Field(default=None, min_length=1)
    """In place of `policy`: models in order of cost, chosen by their measured reward."""
    reflector: Choice | None = None
    """The model that writes lessons and judges. By default the policy, or the last tier."""
    embeddings: Name | Endpoint = "local"
    """`local`, a folder that holds the local model, a LiteLLM embedding model, or `"package.module:function"`."""
    api_base: Url | None = None
    """The address of an OpenAI-compatible server, for the chat models given by name alone."""
    api_key_env: Variable | None = None
    """The environment variable that holds their key."""
    input_price: float | None = Field(default=None, ge=0)
    """USD for a million input tokens, where LiteLLM does not know it."""
    output_price: float | None = Field(default=None, ge=0)
    """USD for a million output tokens."""
    rationale: bool = True
    """Ask the policy for its reasons and confidence. `false` asks for the answer alone, which saves tokens."""
    native_tools: bool = True
    """`false` asks for tool calls as JSON. That is also what a server that rejects tools gets."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """Left to the provider by default."""
    max_output_tokens: int | None = Field(default=4096, gt=0)
    """The longest reply, with any reasoning. Unless you set it, a model that reasons gets 25,000 tokens more."""
    timeout: float = Field(default=120, gt=0)
    """Seconds to wait for one request."""
    retries: int = Field(default=2, ge=0)
    """Further tries after a failure that may pass."""
    cooldown: float = Field(default=60, ge=0)
    """Seconds for which a model that failed gives way to its fallbacks."""
    reasoning_effort: Name | None = None
    """How long chat models reason, in the provider's words, such as `none`, `low` or `high`."""
    extra: Extra = {}
    """Further options for LiteLLM's chat requests, such as `seed`, `extra_body` or `extra_headers`."""

    @field_validator("embeddings")
    @classmethod
    def _no_chat_options(cls, embeddings: str | Endpoint) -> str | Endpoint:
        if isinstance(embeddings, Endpoint) and (embeddings.reasoning_effort or embeddings.extra):
            raise ValueError("`reasoning_effort` and `extra` are for chat models only")
        return embeddings

    @model_validator(mode="after")
    def _one_policy(self) -> Self:
        if self.policy and self.tiers:
            raise ValueError("give `policy` or `tiers`, not both")
        return self


class Learning(Section):
    enabled: bool = True
    """`false` freezes the policy: it is used, and nothing changes it."""
    evidence: Literal["trial", "step"] = "trial"
    """How a lesson is accepted: by a trial, or by the classic one-step rule."""
    epsilon: float = Field(default=0.1, ge=0, le=1)
    """The JSD above which drift lets a lesson in."""
    lessons: bool = True
    """Write lessons and put them in prompts."""
    share_lessons: bool | None = None
    """Lessons taught with no scope serve every tenant. On by default, except for an agent made by release 0.1.0."""
    review: bool | Literal["first"] = False
    """Hold each accepted lesson until a person approves it. `"first"` holds it before it reaches any live prompt."""
    max_trials: int = Field(default=4, gt=0)
    """Lessons on their first trial at once."""
    lesson_tokens: int = Field(default=600, gt=0)
    """The most tokens of lessons in one prompt."""
    feedback_deadline: int | None = Field(default=None, gt=0)
    """How many further answers a trial waits for feedback. By default it follows how late feedback has come."""
    replay: bool = True
    """Settle trials by duels on stored tasks."""
    replay_budget: float = Field(default=0.5, ge=0)
    """In a `run`: calls for lessons' duels, for each task that a model answered, on top of a first 100."""
    scorer: ScorerName | None = None
    """Scores duels. By default the dataset's. `judge` also settles those that have no label."""
    cases: bool = True
    """Put similar cases in prompts. `false` also stops answers from memory where there is a model."""
    examples: int = Field(default=5, ge=0, le=50)
    """Cases in one prompt."""
    private_fields: list[Name] = []
    """Fields of structured answers that are left out of the cases in prompts, and of what lessons are written from."""
    max_cases: int = Field(default=100_000, gt=0)
    """Cases kept in each scope. Those unused for longest go first."""
    answer_from_memory: bool | Literal["shadow"] = "shadow"
    """`"shadow"` applies corrections of labels, and takes other calls from the model only once a random sample of
    labels shows that memory is no worse. `true` takes them within `max_disagreement`. `false` turns both off."""
    max_disagreement: float = Field(default=0.05, ge=0, le=1)
    """The share of a stand-in's answers that may differ from the best model's, unless that one is shown wrong."""
    hand_off: float = Field(default=0, ge=0, le=1)
    """Below this confidence, an answer's `needs_person` is true. No confidence counts as 0."""
    exploration: float = Field(default=0.03, ge=0, le=1)
    """How often a cheaper tier is still compared on the kinds of task where it has done badly."""
    bandit: Literal["thompson", "greedy"] = "thompson"
    """How a strategy is chosen: contextual Thompson sampling, or ε-greedy."""


class Safety(Section):
    allow: list[str] | None = None
    """If given, the only actions that may run."""
    deny: list[str] = []
    """Actions that never run."""
    ask: list[str] = []
    """Actions that always need a person."""
    deny_destructive: bool = True
    """Deny a call whose arguments hold a command such as `rm -rf` or `DROP TABLE`."""
    deny_patterns: list[Pattern] = []
    """Regular expressions that no argument may match, whatever its case or spacing."""
    max_blast: Literal["low", "medium", "high"] = "high"
    """An action that changes more than 1, 10 or 100 things needs a person."""
    rate_limits: dict[str, Annotated[int, Field(gt=0)]] = {}
    """The most calls a minute in one run, by name or pattern."""
    rules: list[Import] = []
    """Your own rules, as `"package.module:function"`."""


class Budget(Section):
    max_iterations: int | None = Field(default=None, gt=0)
    """Actions taken."""
    max_model_calls: int | None = Field(default=None, gt=0)
    """Requests to chat models, with retries, reflection and duels."""
    max_tool_calls: int | None = Field(default=None, gt=0)
    """Calls that the gate clears, with retries."""
    max_tokens: int | None = Field(default=None, gt=0)
    """Input and output tokens."""
    max_cost_usd: float | None = Field(default=None, gt=0)
    """Needs a known price for every model."""
    max_seconds: float | None = Field(default=None, gt=0)
    """Time spent running; pauses do not count."""
    daily_cost_usd: float | None = Field(default=None, gt=0)
    """For all the agent's calls to chat models in one UTC day, in every process. It binds `ask` too."""
    learning_share: float = Field(default=0.1, ge=0)
    """After its first 100 calls, learning that nobody asked for spends at most this share of the serving tokens."""


class Monitor(Section):
    drift_threshold: float = Field(default=0.5, ge=0, le=1)
    """Alert above this JSD, where the environment supplies its own distribution."""
    tokens_per_iteration: int = Field(default=20_000, gt=0)
    """Alert when one iteration takes more tokens."""
    interval: float = Field(default=0, ge=0)
    """Seconds between iterations."""
    webhook: Url | None = None
    """Each alert is posted here as JSON."""
    webhook_env: Variable | None = None
    """The environment variable that holds that URL, where it is a secret."""


def check_json_schema(schema: dict[str, Any], *, any_pattern: bool = False) -> None:
    """Raises ValueError, for pydantic to say where it stands. With `any_pattern`, Python need not read its patterns."""
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        validator: Any = validator_for(schema)
        validator.check_schema(schema, format_checker=None if any_pattern else validator.FORMAT_CHECKER)
    except SchemaError as error:
        raise ValueError(f"is not a JSON Schema: {error.message}") from None
    except TypeError, AttributeError, OverflowError, ValueError:
        raise ValueError("is not a JSON Schema: a keyword has the wrong kind of value") from None
    if re.search(r'"\$ref": "[^#]', json.dumps(schema)):
        raise ValueError("a $ref must point inside the schema")


class Loop(Section):
    """A SAFLA loop file."""

    name: Name = "default"
    """Runs with the same name and database share what is learned."""
    instructions: str = ""
    """What the agent is to do."""
    instructions_file: Name | None = None
    """In place of `instructions`: a text file that holds them."""
    goals: list[Goal] = []
    """A run stops when every goal that has a check is met."""
    constraints: list[Goal] = []
    """An iteration that breaks one gets the lowest reward and meets no goal."""
    choices: Annotated[list[Name], Field(min_length=1)] | Literal[False] | None = None
    """The only answers allowed. By default a dataset's labels, where they repeat; `false` allows any."""
    multi_label: bool = False
    """An answer is a set of the choices, which may be empty. Its scorer is `set`."""
    answer_schema: dict[str, Any] | str | None = None
    """A JSON Schema for structured answers, or the path of one."""
    score_range: Range = (0, 1)
    """The lowest and highest score that `feedback` takes."""
    scope: str = ""
    """The tenant whose cases and lessons are used, unless a call names another."""
    redact: Import | Literal[False] | None = None
    """`"package.module:function"`, from text to text. All passes through it before it is stored. `false` lifts it."""
    retention_days: float | None = Field(default=None, gt=0, le=36_500)
    """Older texts are erased, except those of cases in use."""
    strategies: dict[str, str] | list[str] = {}
    """Prompt variants to choose among: a table of name = text, or a list of built-in names."""
    environment: EnvironmentSettings | None = None
    models: Models = Models()
    learning: Learning = Learning()
    safety: Safety = Safety()
    budget: Budget = Budget()
    monitor: Monitor = Monitor()

    @model_validator(mode="before")
    @classmethod
    def _number_plain_goals(cls, values: Any) -> Any:
        """A goal or a constraint may be plain text, and then gets an id such as G1 or C1."""
        if not isinstance(values, dict):
            return values
        for section, letter in (("goals", "G"), ("constraints", "C")):
            if isinstance(values.get(section), list):
                numbered = [
                    {"id": f"{letter}{number}", "description": goal} if isinstance(goal, str) else goal
                    for number, goal in enumerate(values[section], 1)
                ]
                values = {**values, section: numbered}
        return values

    @field_validator("answer_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | str | None) -> dict[str, Any] | str | None:
        if isinstance(schema, dict):
            check_json_schema(schema)
        return schema

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        ids = Counter(goal.id for goal in [*self.goals, *self.constraints])
        if repeated := next((name for name, count in ids.items() if count > 1), None):
            raise ValueError(f"the id {repeated!r} is used twice among goals and constraints")
        if isinstance(self.strategies, list) and (unknown := set(self.strategies) - set(BUILT_IN)):
            raise ValueError(f"strategies: {min(unknown)!r} is not built in; those are {', '.join(BUILT_IN)}")
        if self.choices and self.answer_schema:
            raise ValueError("give `choices` or `answer_schema`, not both")
        if self.multi_label and self.answer_schema:
            raise ValueError("give `multi_label` or `answer_schema`, not both")
        return self

    @model_validator(mode="after")
    def _private_fields_exist(self) -> Self:
        """A misspelt one would hide nothing."""
        if not isinstance(self.answer_schema, dict):
            return self
        for name in self.learning.private_fields:
            if not fields.may_be_in(self.answer_schema, name.rpartition(".")[2]):
                raise ValueError(f"learning.private_fields: `answer_schema` has no field {name!r}")
        return self

    @property
    def strategy_texts(self) -> dict[str, str]:
        if isinstance(self.strategies, dict):
            return self.strategies
        return {name: BUILT_IN[name] for name in self.strategies}
