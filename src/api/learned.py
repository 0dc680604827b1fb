"""The methods of `Agent` for seeing, adding to, moving and erasing what it has learned."""

from collections.abc import Mapping
from typing import Any

from safla.service import erasure, lessons, memory, policy_export, policy_import, prompt_export, reembedding
from safla.service.agents import AgentHolder, PathLike
from safla.service.answer_filter import AnswerFilter
from safla.service.erasure import Forgotten
from safla.service.lesson_views import Lesson
from safla.service.lessons import Curator
from safla.service.policy_import import ImportedPolicy
from safla.service.relabelling import Relabelled, relabel
from safla.signatures import Text


class LearnedMethods(AgentHolder):
    def teach(self, text: Text, *, trial: bool = False, scope: str | None = None) -> Lesson:
        """Add a lesson of your own.

        Args:
            text: A sentence or two, as an order to the agent.
            trial: Test it like any other lesson. Otherwise it is pinned, and goes into every prompt.
            scope: The tenant that it is for. With none, `learning.share_lessons` gives it to every tenant.

        Example:
            >>> agent.teach("Refunds go to billing.").status
            'pinned'
        """
        return self.policy(scope).teach(text, trial=trial)

    def lessons(self, *, scope: str | None = None) -> list[Lesson]:
        """List the lessons, each with its status and its measured effect.

        Args:
            scope: The tenant.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.", trial=True)
            >>> [(lesson.id, lesson.status) for lesson in agent.lessons()]
            [('L1', 'trial')]
        """
        return self.policy(scope).lessons()

    def policy(self, scope: str | None = None) -> Curator:
        """Get the object that pins, retires, approves, compares, rolls back, exports and imports lessons.

        Args:
            scope: The tenant.

        Example:
            >>> agent.policy().version
            0
        """
        return lessons.curator(self._open, scope)

    def export_prompt(self, path: PathLike | None = None, *, scope: str | None = None) -> str:
        """Give the instructions in force with the proven lessons, as plain text for use without SAFLA.

        Args:
            path: Also write it to this `.md` or `.txt` file.
            scope: The tenant.

        Example:
            >>> lesson = agent.teach("Refunds go to billing.")
            >>> agent.export_prompt().splitlines()[-1]
            '- Refunds go to billing.'
        """
        return prompt_export.export_prompt(self._open, path, scope=scope)

    def export_policy(self, path: PathLike, *, corrections: bool = False, scope: str | None = None) -> None:
        """Write the instructions, the choices and the proven lessons, with their evidence, for `import_policy`.

        Args:
            path: A `.json` file.
            corrections: Also the tasks whose right answers were given.
            scope: The tenant.

        Example:
            >>> agent.export_policy("policy.json")
        """
        policy_export.export_policy(self._open, path, corrections=corrections, scope=scope)

    def import_policy(self, path: PathLike, *, scope: str | None = None, share: bool = False) -> ImportedPolicy:
        """Put an exported policy in force, whole or not at all. Returns what changed.

        Args:
            path: A file that `export_policy` wrote.
            scope: The tenant that gets all but the instructions, which are the whole agent's.
            share: Approve all its lessons for end users, and share all its corrections with every user.

        Example:
            >>> agent.export_policy("policy.json")
            >>> Agent(db="production.db", embeddings=word_embeddings).import_policy("policy.json").instructions
            True
        """
        return policy_import.import_policy(self._open, path, scope=scope, share=share)

    def remember(self, source: PathLike | Any, *, scope: str | None = None, **columns: Any) -> int:
        """Seed memory from labelled history, with no chat model. Returns how many cases were new or changed.

        Args:
            source: A data file, rows or a data frame.
            scope: The tenant.
            **columns: As for `Dataset`, such as `input`, `expected`, `user` and `share`.

        Example:
            >>> agent.remember([{"text": "My card is lost", "label": "cards"}])
            1
        """
        return memory.remember(self._open, source, columns, scope=scope)

    def relabel(self, old: Text, new: Text, *, scope: str | None = None) -> Relabelled:
        """Rename a label in all that was learned. Returns whether it was `merged`, and the `flagged_lessons`.

        Args:
            old: The label. Feedback that still uses this name counts for the new one.
            new: Its new name, or a label that exists, to merge it into.
            scope: The tenant.

        Example:
            >>> count = agent.remember([{"text": "My card is lost", "label": "cards"}])
            >>> agent.relabel("cards", "lost_card").merged
            False
            >>> "Good answer: lost_card" in agent.advise("My card is lost").text
            True
        """
        return relabel(self._open, old, new, scope=scope)

    def forget(
        self,
        id: str | None = None,
        *,
        containing: Text | None = None,
        metadata: Mapping[str, Any] | None = None,
        user: str | int | None = None,
        scope: str | None = None,
        everything: bool = False,
        dry_run: bool = False,
    ) -> Forgotten:
        """Erase for good what `answers` lists for the same arguments, with the later turns that repeat it.

        Returns the erased `cases`, the `flagged_lessons` that were drawn from them, the retained `duplicate_cases`,
        and the `other_scopes` that still have the text.

        Args:
            id: That of an answer. Its user's other requests with the same task are erased too.
            containing: In place of an id: only the cases that contain this text.
            metadata: In place of an id: only the cases whose metadata has exactly these values.
            user: In place of an id: only this end user's cases.
            scope: The tenant.
            everything: In place of an id: erase all the texts of the tenant that `scope` names, its lessons too.
            dry_run: Only say what would go.

        Example:
            >>> answer = agent.ask("Ada Lovelace was charged twice")
            >>> agent.forget(containing="Lovelace").cases == [answer.id]
            True
        """
        answer_filter = AnswerFilter.from_arguments(containing, metadata, user)
        return erasure.forget(self._open, id, answer_filter, scope=scope, everything=everything, dry_run=dry_run)

    def reembed(self) -> int:
        """Move all that was learned, in every scope, to this agent's embedding model. Returns the number of vectors.

        Example:
            >>> from safla.testing import word_embeddings
            >>> with Agent(db="moved.db", embeddings=lambda texts: word_embeddings(texts)[:, :64]) as old:
            ...     count = old.remember([{"text": "lost card", "label": "cards"}])
            >>> with Agent(db="moved.db", embeddings=word_embeddings) as new:
            ...     new.reembed(), new.ask("lost card").text
            (1, 'cards')
        """
        return reembedding.reembed(self._open)
