"""Which of the sources that searches returned an answer rests on."""

from collections.abc import Sequence

from safla.environments.tool_actions import ToolAction
from safla.learning.answers import key
from safla.tools.running import running_step


def retrieved_source(citation: str, retrieved: Sequence[str]) -> str | None:
    """The source that a citation means. It may be in brackets, and may leave out the file's suffix."""
    wanted = key(citation).strip("[]")
    return next((source for source in retrieved if wanted in (key(source), key(source).rpartition(".")[0])), None)


def sources_of(action: ToolAction, retrieved: Sequence[str], max_steps: int) -> list[str]:
    """Those that the answer cites and that were truly retrieved. If none is, those whose passage holds the answer."""
    meant = [retrieved_source(citation, retrieved) for citation in action.sources]
    if cited := [source for source in meant if source]:
        return list(dict.fromkeys(cited))
    answer = key(action.answer_or_blank)
    if not retrieved or not answer:
        return []
    holding = [passage for passage in _passages_shown(max_steps) if answer in key(passage)]
    return [source for source in retrieved if any(passage.startswith(f"[{source}]") for passage in holding)]


def _passages_shown(max_steps: int) -> list[str]:
    outputs = [output for step in running_step().facts.past_steps(max_steps) for output in step.evidence]
    return [passage for output in outputs for passage in output.split("\n\n")]
