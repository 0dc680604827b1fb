"""OpenAI's request for a chat completion, as far as we can honour it. Any other parameter is refused."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from safla.config.loop import check_json_schema
from safla.errors import InputError
from safla.records.tasks import Task
from safla.server.end_user import select_user
from safla.server.shapes import Body, Name

NOT_FOR_THE_MODEL = {"model", "messages", "scope", "metadata", "stream", "stream_options"}
WITH_ONE_VALUE = {"n", "logprobs", "modalities"}
"""Each is taken only with the value that changes nothing."""


def _only(allowed: Any, reason: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if value != allowed:
            raise ValueError(f"SAFLA {reason}. Leave it out")
        return value

    return check


def _checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    # A `pattern` that Python cannot read is left to the provider, but one that picks properties is not.
    check_json_schema(schema, any_pattern="patternProperties" not in str(schema))
    if schema.get("type") != "object":
        raise ValueError('must have "type": "object"')
    return schema


class NamedSchema(Body):
    name: Name
    description: str | None = None
    schema_: Annotated[dict[str, Any], AfterValidator(_checked_schema)] = Field(alias="schema")
    strict: bool | None = None


class PlainFormat(Body):
    type: Literal["text", "json_object"]


class SchemaFormat(Body):
    type: Literal["json_schema"]
    json_schema: NamedSchema


class Function(Body):
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(Body):
    type: Literal["function"]
    function: Function


class StreamOptions(Body):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class ChatRequest(Body):
    model: Name = Field(description="The agent's name, or else the name of its model.")
    messages: list[dict[str, Any]] = Field(examples=[[{"role": "user", "content": "My card has not arrived"}]])
    scope: Name | None = Field(default=None, description="SAFLA's own: the tenant.")
    metadata: dict[str, Any] | None = Field(default=None, description="Kept with the answer. No model sees it.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    response_format: Annotated[PlainFormat | SchemaFormat, Field(discriminator="type")] | None = None
    tools: list[Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    max_tokens: int | None = Field(default=None, ge=1, le=10**9)
    max_completion_tokens: int | None = Field(default=None, ge=1, le=10**9)
    stop: str | list[str] | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    logit_bias: dict[str, int] | None = None
    seed: int | None = None
    reasoning_effort: Name | None = None
    verbosity: Name | None = None
    service_tier: Name | None = None
    prompt_cache_key: Name | None = None
    prompt_cache_retention: Name | None = None
    safety_identifier: Name | None = Field(default=None, description="The end user. It overrides `user`.")
    store: bool | None = None
    user: Name | None = Field(default=None, description="The end user. It is also stored as `metadata.user`.")

    n: Annotated[int | None, AfterValidator(_only(1, "gives one answer to each request"))] = None
    logprobs: Annotated[bool | None, AfterValidator(_only(False, "has no log probabilities for an answer"))] = None
    modalities: Annotated[list[str] | None, AfterValidator(_only(["text"], "answers in text alone"))] = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """A null asks for nothing, whatever its name."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def build_task(self, header_user: str | None) -> Task:
        given = self.model_dump(by_alias=True, exclude_none=True, exclude=NOT_FOR_THE_MODEL | WITH_ONE_VALUE)
        parameters = {name: value for name, value in given.items() if value not in ([], {})}
        if not self.store:
            # That is the default, and not every provider knows the name.
            parameters.pop("store", None)
        user = select_user(header_user, self.safety_identifier, self.user)
        return Task.of_completion(self.messages, parameters, self._metadata_with_user(), user)

    def _metadata_with_user(self) -> dict[str, Any]:
        metadata = dict(self.metadata or {})
        if self.user and metadata.setdefault("user", self.user) != self.user:
            raise InputError("`user` is kept as `metadata.user`, which has another value here. Rename that one.")
        return metadata
