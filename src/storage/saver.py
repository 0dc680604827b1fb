"""LangGraph's checkpointers, for both the command line and the LangGraph server, which is async."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from safla.awaiting import in_own_thread
from safla.records.work_view import is_edited
from safla.storage.backend import Connection

# By default, loading a checkpoint can call any function that the database names.
SERDE = JsonPlusSerializer(allowed_msgpack_modules=None)


def _add_default_namespace(config: Any) -> Any:
    """The savers require `checkpoint_ns`, which the LangGraph server omits in `update_state` with a `checkpoint_id`."""
    return {**config, "configurable": {"checkpoint_ns": "", **config["configurable"]}}


class Checkpoints(BaseCheckpointSaver[str]):
    fence: Callable[[], None] | None = None
    """Raises where the writer has lost its lane."""
    redact: Callable[[Any, dict[str, Any], bool], dict[str, Any]] | None = None
    """Gives what may be stored of some channels. It is told the request's config, and whether a person wrote `view`."""

    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        if self.fence:
            self.fence()
        if self.redact:
            by_person = metadata.get("source") in ("update", "fork") or is_edited(checkpoint["channel_values"])
            checkpoint = checkpoint | {"channel_values": self.redact(config, checkpoint["channel_values"], by_person)}
        return super().put(_add_default_namespace(config), checkpoint, metadata, new_versions)

    def put_writes(self, config: Any, writes: Sequence[tuple[str, Any]], *args: Any, **kwargs: Any) -> None:
        if self.fence:
            self.fence()
        if self.redact:
            by_person = all(name != "tick" for name, _ in writes)
            writes = [(name, self.redact(config, {name: value}, by_person)[name]) for name, value in writes]
        # An error's message can quote a user. The ledger has it, redacted and erasable.
        kept = [(name, Exception(type(value).__name__) if name == "__error__" else value) for name, value in writes]
        super().put_writes(_add_default_namespace(config), kept, *args, **kwargs)

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        return await in_own_thread(self.get_tuple, *args, **kwargs)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        for saved in await in_own_thread(lambda: list(self.list(*args, **kwargs))):
            yield saved

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        return await in_own_thread(self.put, *args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await in_own_thread(self.put_writes, *args, **kwargs)

    async def adelete_thread(self, thread_id: str) -> None:
        await in_own_thread(self.delete_thread, thread_id)


class SqliteCheckpoints(Checkpoints, SqliteSaver):
    """On the ledger's connection: with one of its own, each would empty the other's page cache at every write."""

    def __init__(self, database: Connection) -> None:
        self._database = database
        super().__init__(database.driver, serde=SERDE)

    @property
    def conn(self) -> Any:
        return self._database.driver

    @conn.setter
    def conn(self, _: Any) -> None:
        """None is kept, since a fork closes it."""

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[Any]:
        turn = self._database.transaction() if transaction else self._database.lock
        with turn, closing(self.conn.cursor()) as cursor:
            yield cursor
