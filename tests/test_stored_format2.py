"""Databases and exports that the release of format 2 wrote open with nothing missing."""

import pytest
from recording import cast, format2, pauses
from recording.reading import assert_same

RESUMED_RUN_FIELDS = ("run_id", "status", "stop_reason", "iterations", "episodes", "scored", "answer", "tools")
"""Fields of a run's result that do not depend on whether memory or the model answers."""
TRIAL_STATISTICS = ("pairs", "evidence", "interval", "progress")
"""Fields of a lesson that are recomputed from the stored duels, by the current stopping rule."""


def get_lesson_statuses(agent):
    return {lesson.text: lesson.status for lesson in agent.lessons()}


@pytest.mark.parametrize("name", format2.WRITERS)
def test_a_database_has_the_answers_feedback_lessons_and_runs_that_its_release_read(name):
    expected = format2.restore_database(name)["contents"]
    assert expected["runs"] or expected["events"]
    for lesson in expected.get("shouter", {}).get("lessons", []):
        for field in TRIAL_STATISTICS:
            del lesson[field]
    assert_same(expected, format2.read_contents(), additions=True)


@pytest.mark.parametrize("name", format2.PAUSED_RUNS)
def test_a_paused_run_resumes_to_the_result_of_its_release(name):
    expected = format2.restore_database(name)["resumed"]
    expected["results"] = [{field: result[field] for field in RESUMED_RUN_FIELDS} for result in expected["results"]]
    actual = pauses.ALL[name].resume()
    assert actual["results"][-1]["pending"] is None
    assert_same(expected, actual, additions=True)


@pytest.mark.parametrize("name", ["gateway", "python"])
def test_held_feedback_can_be_approved(name):
    format2.restore_database(name)
    with format2.open_support_agent() as agent:
        [item] = agent.queue(kind="feedback")
        agent.resolve(item.id, approve=True)
        assert agent.explain(item.answer_id).expected == "Eve gets 500 euros back."
        assert agent.queue(kind="feedback") == []


def test_a_lesson_from_a_dataset_run_still_changes_answers():
    format2.restore_database("dataset")
    with format2.open_shouter_agent() as agent:
        assert agent.ask("zebra").text == "ZEBRA!"


def test_exported_lessons_load_with_their_statuses():
    with cast.agent("importer") as agent:
        agent.policy().load(format2.DIRECTORY / "served_lessons.lessons.json")
        assert get_lesson_statuses(agent) == {
            "Shout the word.": "active",
            "Mention the loyalty discount to anyone who complains.": "trial",
            "Be polite.": "pinned",
        }


@pytest.mark.parametrize(
    ("name", "expected_statuses"),
    [
        ("dataset", {"Shout the word.": "active"}),
        ("served_lessons", {"Shout the word.": "active", "Be polite.": "pinned"}),
    ],
)
def test_an_exported_policy_imports_its_instructions_lessons_and_corrections(name, expected_statuses):
    with cast.agent("importer") as agent:
        imported = agent.import_policy(format2.DIRECTORY / f"{name}.policy.json")
        assert agent.export_prompt().startswith("Repeat the word.")
        assert get_lesson_statuses(agent) == expected_statuses
        assert imported.corrections == 17
