"""What the routes' bodies, queries and replies have in common."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from safla import limits

Name = Annotated[str, AfterValidator(partial(limits.checked_name, what="It"))]
Text = Annotated[str, AfterValidator(partial(limits.checked_text, what="It"))]
Share = Annotated[
    bool | None, Field(description="True lets every user's requests use the task and this feedback. False prevents it.")
]

LONGEST_PAGE = 200


class Body(BaseModel):
    """A field that it does not know is refused, and no value is turned into another type."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Whose(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: Name | None = Field(default=None, description="Its name. A server with one agent needs none.")
    scope: Name | None = Field(default=None, description="The tenant.")


class AgentBody(Whose, Body):
    pass


WhoseQuery = Annotated[Whose, Query()]


class Paging(Whose):
    limit: int = Field(default=50, ge=1, le=LONGEST_PAGE)
    cursor: str = Field(default="0", pattern="^[0-9]{1,9}$", description="The `next` of the page before.")

    @property
    def end(self) -> int:
        return int(self.cursor) + self.limit


PagingQuery = Annotated[Paging, Query()]


class Page[T](BaseModel):
    data: list[T]
    next: str | None = Field(description="The `cursor` of the next page, or null after the last.")


def page_of[T](items: Sequence[T], paging: Paging) -> Page[T]:
    has_more = len(items) > paging.end
    return Page(data=list(items[int(paging.cursor) : paging.end]), next=str(paging.end) if has_more else None)
