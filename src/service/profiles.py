"""An agent as it stands now, for someone who is to judge its answers."""

from dataclasses import dataclass

from safla.records.words import LOOPS_SCOPE
from safla.service.agents import OpenAgent


@dataclass(frozen=True)
class Profile:
    name: str
    model: str | None
    """The best one."""
    instructions: str
    """Those in force, which may have been promoted."""
    choices: list[str]
    multi_label: bool
    structured: bool
    score_range: tuple[float, float]
    scope: str
    """That of a call which names none."""
    scopes: list[str]


def profile_of(agent: OpenAgent) -> Profile:
    context = agent.context(None)
    settings = context.settings
    form = context.form()
    with context.reading() as now:
        scopes = {settings.scope, *now.branch.scopes.last_entries}
    return Profile(
        name=settings.name,
        model=next(reversed(context.models.tiers), None),
        instructions=settings.instructions,
        choices=list(form.choices or ()),
        multi_label=form.multi_label,
        structured=form.schema is not None,
        score_range=settings.score_range,
        scope=settings.scope,
        scopes=sorted(scope for scope in scopes if not scope.endswith(LOOPS_SCOPE)),
    )
