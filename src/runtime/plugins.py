"""The user's own code: functions that settings name, and objects that were passed in Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from safla.config import PYTHON, loopfile
from safla.errors import InputError
from safla.models.protocol import Unusable


@dataclass(frozen=True)
class Plugins:
    agent: str
    folder: Path
    """Modules beside the loop file are found too."""
    objects: dict[str, Any]
    """By the names that stand for them in the settings."""

    def load(self, name: str) -> Any:
        if not name.startswith(PYTHON):
            return loopfile.imported(name, self.folder)
        if name not in self.objects:
            raise InputError(
                f"Agent {self.agent!r} was given `{name.removeprefix(PYTHON)}` as a Python object. "
                "Go on from Python and pass it again, or name a replacement with --model or --set."
            )
        return self.objects[name]

    def typed(self, answer: Any) -> Any:
        """The answer as an instance of the pydantic model, where the agent was given one."""
        model = self.objects.get(PYTHON + "answer_schema")
        try:
            return model.model_validate(answer) if model else answer
        except ValidationError as error:
            raise Unusable(f"the answer is not a valid {error.title}") from None
