"""The prompt that the agent has come to, as plain text for use without SAFLA."""

import logging
from collections.abc import Sequence
from pathlib import Path

from safla.files import writing
from safla.learning.lessons import Lesson
from safla.models import prompts
from safla.models.answer_form import demands
from safla.models.passages import joined, listed
from safla.runtime import sharing
from safla.service.agents import OpenAgent, PathLike

FORMATS = (".md", ".txt")
SOME_TASKS_HEADING = "Follow each of these rules only for the kind of task that it speaks of:"
UNAPPROVED_LESSONS = (
    "Lessons left out, since a model wrote them from end users' requests: %s. "
    "Read each, and approve it with `safla lessons approve ID`."
)


def export_prompt(agent: OpenAgent, path: PathLike | None = None, *, scope: str | None = None) -> str:
    """It holds no user's task: a lesson about only some tasks comes without the examples that say which.

    Nothing checks the replies to an exported prompt, so it has only public lessons, even where the answers are labels.
    """
    context = agent.context(scope)
    with context.reading() as now:
        own = [lesson for lesson in now.policy.book.lessons.values() if is_proven(lesson)]
        proven = sorted([*sharing.shared_lessons(context, now), *own], key=lambda lesson: lesson.origin)
        unapproved_ids = [lesson.id for lesson in proven if not lesson.is_public]
        proven = [lesson for lesson in proven if lesson.is_public]
        briefing = prompts.Briefing(
            context.briefer.charter,
            task="",
            form=context.form(),
            lessons=[lesson.text for lesson in proven if lesson.radius is None],
        )
        about_some_tasks = [lesson.text for lesson in proven if lesson.radius is not None]
    parts = [briefing.charter, *demands(briefing.form), *prompts.guidance(briefing)]
    prompt = joined([*parts, listed(SOME_TASKS_HEADING, about_some_tasks)])
    if path is not None:
        check_target(agent, Path(path), FORMATS)
        with writing.replacing(Path(path)) as draft:
            draft.write_text(prompt + "\n", encoding="utf-8")
    if unapproved_ids:
        logging.getLogger("safla").warning(UNAPPROVED_LESSONS, ", ".join(unapproved_ids))
    return prompt


def is_proven(lesson: Lesson) -> bool:
    """Active or pinned. An active lesson that is being tested again still counts."""
    return lesson.accepted and lesson.status != "provisional"


def check_target(agent: OpenAgent, path: Path, formats: Sequence[str]) -> None:
    """A prompt that took the place of the instructions' own file would show each lesson twice."""
    data_file = getattr(agent.settings.environment, "path", None)
    inputs = (agent.ledger.database.name, agent.settings.instructions_file, data_file)
    writing.check_target(path, formats, keep=[file for file in inputs if file])
