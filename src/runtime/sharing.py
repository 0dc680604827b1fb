"""The lessons that a person taught with no scope, which serve every tenant."""

from safla.learning.answers import key
from safla.learning.lessons import Lesson
from safla.projections.view import View
from safla.records.words import LOOPS_SCOPE, NO_SCOPE
from safla.runtime.context import Context


def takes_shared_lessons(context: Context) -> bool:
    is_tenant = context.scope != NO_SCOPE and not context.scope.endswith(LOOPS_SCOPE)
    return is_tenant and context.opened.setup.shares_lessons


def shared_lessons(context: Context, now: View) -> list[Lesson]:
    """Those that reach this tenant. One that the tenant also has, for every task, would only be said twice."""
    taught = [lesson for lesson in now.unscoped_book.live.values() if lesson.taught and lesson.accepted]
    if not taught or not takes_shared_lessons(context):
        return []
    own = {key(lesson.text) for lesson in now.policy.book.live.values() if lesson.accepted and lesson.radius is None}
    return [lesson for lesson in taught if key(lesson.text) not in own]


def live_lessons(context: Context, now: View) -> list[Lesson]:
    """All that a prompt of this scope can draw on, with its own lessons that are on trial."""
    if not context.settings.learning.lessons:
        return []
    return [*shared_lessons(context, now), *now.policy.book.live.values()]
