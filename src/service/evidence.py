"""Evidence as it stands in a file of lessons or of a policy."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, model_validator

from safla.learning.measured import Measured


class FilePart(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Evidence(FilePart):
    effect: float | None = None
    interval: tuple[float, float] | None = None
    samples: NonNegativeInt = 0
    pairs: NonNegativeInt = 0
    labels: NonNegativeInt = 0

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.interval and self.interval[0] > self.interval[1]:
            raise ValueError("the interval must be [lowest, highest]")
        return self

    @property
    def measured(self) -> Measured | None:
        """None where no trial measured anything."""
        if self.effect is None and not (self.samples or self.pairs or self.labels):
            return None
        interval = list(self.interval) if self.interval else None
        return Measured(self.effect, interval, self.samples, self.pairs, self.labels)


def measured_in(row: Mapping[str, Any]) -> Measured | None:
    """A file of lessons loads whatever its figures say, so those that make no sense are passed over."""
    try:
        return Evidence.model_validate({name: row[name] for name in Evidence.model_fields if name in row}).measured
    except ValidationError:
        return None
