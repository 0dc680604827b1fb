"""The settings of each kind of environment."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Discriminator, Field, Tag, field_validator, model_validator

from safla.config.fields import IMPORT, Effect, Import, Name, Range, ScorerName, Section, Url, Variable


class DatasetSettings(Section):
    kind: Literal["dataset"] = "dataset"
    path: str
    """The data file."""
    input: str | list[str] | None = None
    """The column or columns that the policy sees: names, paths or numbers. Found by name where that is evident."""
    expected: str | None = None
    """The column with the right answer. Found by name where that is evident."""
    scorer: ScorerName | None = None
    """`exact`, `number`, `f1`, `json`, `set`, `any`, `assert`, `result`, `judge` or `"package.module:function"`."""
    reveal: Literal["answer", "score"] = "answer"
    """What the agent learns after acting."""
    context: str | list[str] | None = None
    """The column or columns that the model is shown, and that nothing is learned from."""
    metadata: str | list[str] | None = None
    """The column or columns that are kept with each answer, and that no model sees."""
    score: str | Literal[False] | None = None
    """In a log, the column with each answer's score. Found by name. With `false`, every answer is taken as right."""
    note: str | None = None
    """In a log, the column that says what was wrong. Found by name."""
    header: bool | None = None
    """Whether the first row names the columns. By default it does, unless they are named by number."""
    user: str | None = None
    """The column with each row's end user. Found by name, such as `user_id`."""
    share: bool | None = None
    """Whether any user's requests may use the rows. By default not those of a log, a trace or a file with user ids."""


class CounterSettings(Section):
    kind: Literal["counter"]
    start: int = 0
    """The first value."""
    target: int = Field(default=100, gt=0)
    """The value with the highest reward."""
    limit: int = 120
    """The value is capped here, and going past it earns nothing."""


class HttpSettings(Section):
    kind: Literal["http"]
    url: Url
    """Each action is posted here."""
    state: Any = None
    """The state that an episode starts in. Without it, the URL is asked with GET."""
    token_env: Variable | None = None
    """The environment variable that holds a bearer token for the URL."""
    timeout: float = Field(default=30, gt=0)
    """Seconds to wait for the server."""
    reward_range: Range = (0, 1)
    """The lowest and highest reward that the server gives."""
    idempotent: bool = False
    """The server acts once for each `Idempotency-Key`, so a post may be repeated after a crash."""
    effect: Effect = "reversible"
    """With `irreversible`, each post needs a person."""


class McpServer(Section):
    command: Name | None = None
    """The program that serves it over stdio."""
    args: list[str] = []
    """Its arguments."""
    env: list[Variable] = []
    """The names of the environment variables that it may have."""
    url: Url | None = None
    """In place of `command`: its address."""
    token_env: Variable | None = None
    """The environment variable that holds a bearer token for the URL."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give `command` or `url`")
        return self


class Member(Section):
    instructions: Name
    """What the sub-agent does. The lead reads this too."""
    tools: list[str] | None = None
    """The lead's tools that it may use. By default all."""


class ToolsSettings(Section):
    kind: Literal["tools"]
    task: Name | None = None
    """What is to be done."""
    path: str | None = None
    """In place of `task`: a data file with a task in each row."""
    input: str | list[str] | None = None
    """As for a dataset."""
    expected: str | None = None
    """As for a dataset."""
    scorer: ScorerName | None = None
    """As for a dataset."""
    reveal: Literal["answer", "score"] = "answer"
    """As for a dataset."""
    context: str | list[str] | None = None
    """As for a dataset."""
    metadata: str | list[str] | None = None
    """As for a dataset."""
    score: str | Literal[False] | None = None
    """As for a dataset."""
    note: str | None = None
    """As for a dataset."""
    header: bool | None = None
    """As for a dataset."""
    user: str | None = None
    """As for a dataset."""
    share: bool | None = None
    """As for a dataset."""
    workspace: str | None = None
    """The folder that the file tools work in."""
    protect: list[str] = []
    """Files and folders in it that may be read and not changed, such as `"tests"` or `"*.lock"`."""
    documents: str | None = None
    """The folder that `search_documents` reads. By default the workspace."""
    check: Name | None = None
    """A shell command, run in the workspace. Exit code 0 means that the task is done."""
    check_env: list[Variable] = []
    """The names of further environment variables that the check may have."""
    check_timeout: float = Field(default=300, gt=0)
    """Seconds for the check."""
    tools: list[Name] | None = None
    """Your own, as `"package.module:function"`. Naming any built-in tool, or none at all, leaves the others out."""
    mcp_servers: dict[str, McpServer] = {}
    """MCP servers, by name."""
    effects: dict[str, Effect] = {}
    """What a tool does, by name, where it does not say or says wrongly."""
    team: dict[str, Member] = {}
    """Sub-agents, by name."""
    criticality: Literal["exploratory", "routine", "critical"] = "routine"
    """Without a check, an answer needs a confidence of 0.70, 0.85 or 0.95."""
    max_steps: int = Field(default=25, gt=0, le=1000)
    """Iterations for one task."""
    plan_after: int = Field(default=10, ge=0)
    """Steps after which a task counts as long, and the model is asked for a plan and findings. With 0, it always is."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for one call."""
    max_output: int = Field(default=8000, ge=200)
    """Characters kept of one call's result."""
    context_tokens: int = Field(default=12_000, ge=200)
    """Tokens of earlier steps in a prompt. Older ones are summarised."""
    retries: int = Field(default=2, ge=0, le=8)
    """Further tries after a failure that may pass, where the tool is safe to repeat."""
    backoff: float = Field(default=1, ge=0)
    """Seconds before the first of them. It doubles each time."""
    refresh: Import | None = None
    """Called with a tool's name when its credentials were refused."""
    healing: list[Import] = []
    """Your own healing rules."""

    @field_validator("mcp_servers", mode="before")
    @classmethod
    def _named(cls, servers: Any) -> Any:
        """A list of servers is as good as a table."""
        if not isinstance(servers, list) or not all(isinstance(server, dict) for server in servers):
            return servers
        return {
            str(server.get("name", f"server{number}")): {key: value for key, value in server.items() if key != "name"}
            for number, server in enumerate(servers, 1)
        }

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if (self.task is None) == (self.path is None):
            raise ValueError("give `task`, or `path` for a file of tasks")
        return self


class OwnSettings(Section):
    """Any other key is passed to the factory."""

    model_config = ConfigDict(extra="allow")
    kind: str = Field(pattern=f"^{IMPORT}$")
    """`"package.module:factory"`."""


def _kind(value: Any) -> str | None:
    kind = value.get("kind", "dataset") if isinstance(value, dict) else getattr(value, "kind", None)
    return "own" if ":" in str(kind) else str(kind)


EnvironmentSettings = Annotated[
    Annotated[DatasetSettings, Tag("dataset")]
    | Annotated[CounterSettings, Tag("counter")]
    | Annotated[HttpSettings, Tag("http")]
    | Annotated[ToolsSettings, Tag("tools")]
    | Annotated[OwnSettings, Tag("own")],
    Discriminator(
        _kind,
        custom_error_type="kind",
        custom_error_message='kind must be dataset, tools, counter, http or "package.module:factory"',
    ),
]
