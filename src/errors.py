"""The errors that SAFLA raises on purpose. Each message is one line: what happened, where, and what to do."""


class SaflaError(Exception):
    """The base of every error that is not a bug in SAFLA.

    Example:
        >>> from safla import SaflaError
        >>> try:
        ...     agent.ask("")
        ... except SaflaError as error:
        ...     print(error)
        A task must be some text, a dict of fields, or a list of chat messages.
    """

    run_id: str | None = None
    """The run that it stopped, which can be resumed."""


class InputError(SaflaError, ValueError):
    """A file, setting or argument is wrong.

    Example:
        >>> agent.feedback(agent.ask("My card is lost").id, score=7)
        Traceback (most recent call last):
        safla.errors.InputError: A score must be a number from 0 to 1; got 7.
    """


class NotFound(InputError):
    """An id or a name leads to nothing."""


# The LangGraph server hides the message of an error that is of none of a few built-in types.
class ModelError(SaflaError, RuntimeError):
    """No configured model gave a usable reply, or the daily budget forbids calling one.

    Example:
        >>> from safla.testing import ScriptedModel, word_embeddings
        >>> Agent(model=ScriptedModel("fees"), choices=["cards"], embeddings=word_embeddings).ask("My card is lost")
        Traceback (most recent call last):
        safla.errors.ModelError: scripted: the answer is not one of the choices
    """


class StorageError(SaflaError, RuntimeError):
    """The database cannot be used, or another process holds the run.

    Example:
        >>> agent.close()
        >>> agent.ask("My card is lost")
        Traceback (most recent call last):
        safla.errors.StorageError: The agent's database ... was closed.
    """


class Fenced(StorageError):
    """Someone else has taken over the lane."""


class Halted(SaflaError):
    """The run was told to stop while it waited."""


class EnvironmentFailed(SaflaError, RuntimeError):
    """The environment or its scorer raised."""


def described(error: Exception) -> str:
    """Our own messages stand alone. Another's needs its type."""
    return str(error) if isinstance(error, SaflaError) else f"{type(error).__name__}: {error}"
