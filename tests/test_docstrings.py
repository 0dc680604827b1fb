"""Every public class and method has a docstring with its purpose, its arguments and an example that runs."""

import doctest
import inspect

import pytest

import safla
from safla import Agent, testing
from safla.graph import Stage, build_graph
from safla.integrations.langchain import SaflaMiddleware
from safla.service.lessons import Curator
from safla.testing import ScriptedModel, word_embeddings

ENVIRONMENT_METHODS = ("start", "step", "skip", "close")
"""Its other methods are SAFLA's own business, as are those of its subclasses."""


def public_objects():
    named = [getattr(safla, name) for name in safla.__all__] + [getattr(testing, name) for name in testing.__all__]
    yield from (*named, Curator, Stage, build_graph, SaflaMiddleware)
    yield from (getattr(safla.Environment, name) for name in ENVIRONMENT_METHODS)
    for owner in (Agent, Curator, Stage, safla.Lesson, safla.RunResult):
        yield from (member for name, member in inspect.getmembers(owner, inspect.isroutine) if not name.startswith("_"))


def arguments_of(thing):
    """A record's fields are described beside each of them."""
    if inspect.isclass(thing) and (hasattr(thing, "__dataclass_fields__") or "__init__" not in vars(thing)):
        return []
    if thing in (Curator, Stage):
        return []
    return [name for name in inspect.signature(thing).parameters if name != "self"]


@pytest.mark.parametrize("thing", list(public_objects()), ids=lambda thing: thing.__qualname__)
def test_a_docstring_names_each_argument_and_its_example_runs(thing, make):
    docstring = inspect.cleandoc(thing.__doc__ or "")
    for name in arguments_of(thing):
        assert f"{name}:" in docstring
    agent = make("Route each ticket to a team.", model=ScriptedModel("billing"))
    known = vars(inspect.getmodule(thing)) | {"agent": agent, "Agent": Agent, "word_embeddings": word_embeddings}
    example = doctest.DocTestParser().get_doctest(docstring, known, thing.__qualname__, None, None)
    assert example.examples
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0
