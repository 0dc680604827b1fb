"""Opening the agents that a server is to serve, in whichever process."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from safla.errors import InputError
from safla.service import agents
from safla.service.agents import OpenAgent
from safla.storage.database import Database
from safla.storage.ledger import Ledger


@dataclass(frozen=True)
class AgentSource:
    """All of it is JSON, so that it can be handed to a worker."""

    files: list[str]
    name: str | None
    changes: dict[str, Any]
    db: str | None

    @contextmanager
    def opened(self) -> Iterator[list[OpenAgent]]:
        """With no loop file, it is the agent that the database holds, or a new one."""
        if self.name and len(self.files) > 1:
            raise InputError("--agent names one agent. With several loop files, give each its own `name`.")
        with ExitStack() as stack:
            if not self.files:
                ledger = Ledger(stack.enter_context(closing(Database(self.db))))
                stored = agents.from_ledger(ledger, self.name, self.changes, may_create=True)
                yield [stack.enter_context(closing(stored))]
                return
            changes = self.changes | {"name": self.name} if self.name else self.changes
            opened = [stack.enter_context(closing(agents.from_file(file, changes, self.db))) for file in self.files]
            _refuse_shared_name(opened)
            yield opened


def _refuse_shared_name(opened: list[OpenAgent]) -> None:
    [(name, count)] = Counter(agent.settings.name for agent in opened).most_common(1)
    if count > 1:
        raise InputError(f"{count} loop files are for the agent {name!r}. Give each its own `name`.")
