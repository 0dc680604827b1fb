"""One agent's runs on the rows of an evaluation. They are on a branch of the ledger that nothing else sees."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from safla.environments.single import Idle
from safla.learning.answers import key
from safla.projections.view import View
from safla.records.iterations import AuditEntry, ClaimEntry, DecisionEntry
from safla.records.runs import Run
from safla.runtime import environments, opening
from safla.runtime.context import Context
from safla.runtime.journals import Journals
from safla.runtime.open_run import OpenRun
from safla.runtime.setup import Setup
from safla.service.driving import Driver, ProgressListener, drive
from safla.service.evaluation_calls import Purse
from safla.service.evaluation_figures import AnsweredRow, Sitting
from safla.service.evaluation_rows import Exam, ExamQuestions, LabelledRow
from safla.service.evaluation_subjects import Subject
from safla.service.results import RunResult
from safla.storage.database import Database
from safla.storage.ledger import Ledger

NO_STAND_INS = {"learning": {"answer_from_memory": False, "max_disagreement": 0}}


@dataclass(frozen=True)
class Examiner:
    exam: Exam
    purse: Purse
    seed: int
    lanes: int
    on_progress: ProgressListener | None

    def examine(self, subject: Subject) -> Sitting:
        """Ask every row as the agent serves it. Then give the best model those that a stand-in took."""
        if self.purse.spent_limit():
            return Sitting(subject.setup.settings.name, served={}, alone={}, in_memory=set())
        with _apart(subject.setup) as setup:
            run = _start_branch(setup, self.seed)
            context = Context(OpenRun(setup, run, setup.journal(setup.ledger.line(run)), Idle()), {})
            if subject.change:
                subject.change(context)
            return self._examine_on_branch(_frozen(setup), context)

    def _examine_on_branch(self, setup: Setup, context: Context) -> Sitting:
        run = context.opened.run
        with context.reading() as now:
            rows = [replace(row, expected=now.names.of(row.expected)) for row in self.exam.rows]
            known_tasks = {key(case.task) for case in now.policy.memory.cases if not case.label}
            lent_choices = self.exam.labels if _lacks_choices(setup, now) else None
        in_memory = {row.number for row in rows if key(context.journal.redact(row.task.text)) in known_tasks}

        served = self._answer(setup, run, ExamQuestions(rows, self.exam.scorer, lent_choices))
        alone = dict(served)
        stood_in = [row for row in rows if row.number in served and served[row.number].stood_in]
        for row in stood_in:
            del alone[row.number]
        if stood_in and not self.purse.spent_limit():
            second_run = setup.ledger.add_run(run.agent, "eval", self.seed, parent=run)
            questions = ExamQuestions(stood_in, self.exam.scorer, lent_choices)
            alone |= self._answer(setup.changed(NO_STAND_INS), second_run, questions)
        return Sitting(
            agent=run.agent,
            served=served,
            alone=alone if setup.models.tiers else None,
            in_memory=in_memory,
            choices=lent_choices or context.form().choices,
            choices_from_data=lent_choices is not None,
        )

    def _answer(self, setup: Setup, run: Run, questions: ExamQuestions) -> dict[int, AnsweredRow]:
        setup = self.purse.paying_for(setup)
        with setup.ledger.database.holding(run.id):
            result = self._drive(setup, run, questions)
            # A run gives up on a model whose replies cannot be used, but here that is what is being measured.
            while result.stop_reason == "unusable_replies" and result.episodes < len(questions.rows):
                result = self._drive(setup, run, questions)
        self.purse.close_run(result)
        return {answered.row: answered for answered in _answered_rows(setup, run, questions.rows)}

    def _drive(self, setup: Setup, run: Run, questions: ExamQuestions) -> RunResult:
        opened = opening.open_run(setup, run, questions, self.lanes)
        return drive(Driver(), opened, self.lanes, self.on_progress)


@contextmanager
def _apart(setup: Setup) -> Iterator[Setup]:
    """With journals of its own, so that the agent does not keep the branch's in memory.

    An agent that the database does not hold has learned nothing. It gets a temporary database, since storing it would
    make these settings its default ones.
    """
    if setup.settings.name in setup.ledger.agents():
        yield replace(setup, journals=Journals(setup.ledger))
        return
    with TemporaryDirectory() as folder, closing(Database(Path(folder) / "evaluation.db")) as database:
        temporary = replace(setup, journals=Journals(Ledger(database)))
        opening.register(temporary, as_default=False)
        yield temporary


def _start_branch(setup: Setup, seed: int) -> Run:
    ledger = setup.ledger
    name = setup.settings.name
    with ledger.database.transaction():
        # This changes nothing, but refuses embeddings other than the agent's.
        ledger.register(name, setup.models.embeddings_name, ledger.agents()[name], used=False)
        return ledger.add_run(name, "eval", seed, forked_at=ledger.last_entry_id())


def _frozen(setup: Setup) -> Setup:
    """It also meets no goal, which would end the run, and calls no webhook. Its prompts stay as they are."""
    changes = {
        "learning": {"enabled": False},
        "goals": [goal.model_dump(exclude={"check"}) for goal in setup.settings.goals],
        "monitor": {"interval": 0, "webhook": None, "webhook_env": None},
    }
    return setup.changed(changes).with_environment({"kind": environments.PASSED_OBJECT})


def _lacks_choices(setup: Setup, now: View) -> bool:
    """Only a new agent does. One that serves with none is tested with none, since a list would flatter it."""
    has_own_form = setup.settings.choices is not None or setup.settings.answer_schema is not None
    is_new = not len(now.policy.memory.cases) and not now.policy.drift.tasks_seen
    return is_new and not has_own_form


def _answered_rows(setup: Setup, run: Run, rows: Sequence[LabelledRow]) -> Iterator[AnsweredRow]:
    """Those that got a score."""
    best = next(reversed(setup.models.tiers), None)
    asked: dict[str, LabelledRow] = {}
    decisions: dict[str, DecisionEntry] = {}
    for entry in setup.ledger.of_run(run, ClaimEntry, DecisionEntry, AuditEntry):
        match entry:
            case ClaimEntry(number=int(position)):
                asked[entry.episode] = rows[position]
            case DecisionEntry():
                decisions[entry.episode] = entry
            case AuditEntry() if entry.score is not None:
                yield _answered(asked[entry.episode], decisions[entry.episode], entry.score, best)


def _answered(row: LabelledRow, decision: DecisionEntry, score: float, best: str | None) -> AnsweredRow:
    is_from_memory = decision.source == "memory" or decision.overruled
    return AnsweredRow(
        row=row.number,
        task=row.task.readable,
        expected=row.expected,
        answer=decision.action,
        score=score,
        source="memory" if is_from_memory else decision.model or decision.route,
        stood_in=best is not None and (is_from_memory or decision.route != best),
        confidence=decision.confidence,
        failure=decision.failure,
    )
