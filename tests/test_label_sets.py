"""With `multi_label`, an answer is a set of labels, which may be empty."""

import json
import random
from pathlib import Path
from statistics import fmean

import pytest
from worlds import WORDS, model, prompts, write_csv

from safla import InputError
from safla.environments.scorers import label_set
from safla.files.tables import Table
from safla.learning import label_sets

LABELS = ["parking", "pets", "spa", "wifi"]
NO_LESSONS = {"lessons": False}
ROWS = [
    {"text": "is there parking for my van", "label": "parking"},
    {"text": "parking for two cars", "label": "parking"},
    {"text": "are pets and dogs welcome", "label": "pets"},
    {"text": "pets such as dogs", "label": "pets"},
    {"text": "spa and wifi", "label": "wifi, spa"},
    {"text": "wifi in the spa", "label": "Spa,wifi"},
    {"text": "good morning", "label": "[]"},
    {"text": "good morning to you", "label": "[]"},
]


def named_in(text):
    return [label for label in LABELS if label in text]


@pytest.fixture
def tagger(make):
    def agent(policy=None, **settings):
        settings = {"multi_label": True, "choices": LABELS, "learning": NO_LESSONS} | settings
        return make("Tag the message.", **settings, **({} if policy is None else {"model": model(policy)}))

    return agent


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("wifi, spa,", ["spa", "wifi"]),
        ("Spa, spa", ["Spa"]),
        ("停车、宠物", ["停车", "宠物"]),
        ('["a, b", "c"]', ["a, b", "c"]),
        ("['wifi', 'spa']", ["spa", "wifi"]),
        ("[]", []),
        ("007", ["007"]),
        ({"wifi", "spa"}, ["spa", "wifi"]),
        ([2, 1], ["1", "2"]),
    ],
)
def test_a_set_is_read_as_people_and_programs_write_it(written, labels):
    assert label_sets.read(written) == labels


def test_any_set_comes_back_from_its_cell():
    rng = random.Random(0)
    for _ in range(500):
        texts = ["".join(rng.choices("ab ,、[]'\"", k=rng.randint(1, 4))) for _ in range(rng.randint(0, 3))]
        labels = label_sets.read(texts)
        assert label_sets.read(label_sets.as_cell(labels)) == labels


@pytest.mark.parametrize(
    ("answer", "expected", "score"),
    [
        (["b", "a"], "A, b", 1),
        ([], "[]", 1),
        (["a", "b"], ["b", "c"], 1 / 3),
        ([], ["a"], 0),
        (["a"], [], 0),
        ({"a": 1}, [], 0),
        (None, [], 0),
    ],
)
def test_the_set_scorer_is_the_share_of_labels_in_common(answer, expected, score):
    assert label_set(answer, expected) == score


def test_a_datasets_choices_are_its_single_labels_and_order_does_not_count(make):
    scripted = model(lambda ask: named_in(ask.task)[::-1])
    result = make(model=scripted, multi_label=True, learning=NO_LESSONS).run(ROWS)
    assert (result.scored, result.mean_reward) == (8, 1)
    assert scripted.requests[0].schema["properties"]["answer"]["items"]["enum"] == LABELS


def test_memory_gives_a_set_that_no_case_has_and_the_empty_one(tagger):
    agent = tagger()
    agent.remember(ROWS)
    assert agent.ask("parking for my cars, and are pets such as dogs welcome").value == ["parking", "pets"]
    nothing = agent.ask("a good morning to all")
    assert (nothing.value, nothing.text, nothing.source) == ([], "", "memory")


def test_memory_does_not_repeat_a_set_that_was_wrong_for_the_task(tagger):
    agent = tagger()
    agent.remember(ROWS)
    first = agent.ask("spa wifi please")
    agent.feedback(first.id, score=0)
    assert first.value == ["spa", "wifi"] != agent.ask("spa wifi please").value


@pytest.mark.parametrize(("said", "labels"), [("wifi, SPA", ["spa", "wifi"]), (["none"], []), ([], [])])
def test_a_models_answer_is_put_in_order(tagger, said, labels):
    answer = tagger(lambda ask: said).ask("hello")
    assert (answer.value, answer.text) == (labels, ", ".join(labels))


@pytest.mark.parametrize(("expected", "score", "labels"), [("wifi, spa", 0.5, ["spa", "wifi"]), ([], 0, [])])
def test_a_correction_is_scored_by_its_overlap_and_is_given_next_time(tagger, expected, score, labels):
    agent = tagger(lambda ask: ["spa"])
    assert agent.feedback(agent.ask("what is free").id, expected=expected).score == score
    again = agent.ask("what is free")
    assert (again.value, again.source) == (labels, "memory")


@pytest.mark.parametrize(("expected", "cause"), [("spa, gym", "'gym' is not one of"), ([["spa"]], "list of texts")])
def test_a_correction_that_is_no_set_of_the_choices_is_refused(tagger, expected, cause):
    agent = tagger(lambda ask: ["spa"])
    with pytest.raises(InputError, match=cause):
        agent.feedback(agent.ask("what is free").id, expected=expected)


def test_a_bad_cell_is_named_by_its_line(tagger):
    Path("rows.jsonl").write_text('{"text": "a", "label": ["spa"]}\n{"text": "b", "label": {"spa": true}}\n')
    with pytest.raises(InputError, match=r"rows\.jsonl.*2.*list of texts"):
        tagger().run("rows.jsonl")


def test_a_blank_cell_is_no_label_yet_and_draws_a_warning_where_it_may_mean_the_empty_set(tagger, caplog):
    blank = {"text": "hello", "label": ""}
    assert tagger().run([*ROWS, blank]).scored == 8
    assert "[]" not in caplog.text
    assert tagger().run([*ROWS[:6], blank]).scored == 6
    assert caplog.text.count("Write [] where no label applies") == 1


def test_a_label_is_renamed_within_sets(tagger):
    agent = tagger()
    agent.remember(ROWS)
    agent.relabel("wifi", "internet")
    assert agent.ask("spa and wifi").value == agent.ask("the spa wifi").value == ["internet", "spa"]


def test_single_labels_that_were_learned_earlier_serve_as_sets(make):
    make().remember(ROWS[:4])
    assert make(multi_label=True).ask("parking for a van").value == ["parking"]
    scripted = model(lambda ask: [])
    make(multi_label=True, model=scripted).ask("parking for a van")
    assert '"answer": ["parking"]' in prompts(scripted)[0]


def test_a_policy_with_sets_moves_to_another_database(tagger):
    agent = tagger()
    agent.remember(ROWS)
    agent.export_policy("policy.json", corrections=True)
    other = tagger(db="other.db")
    other.import_policy("policy.json")
    assert [other.ask(task).value for task in ("spa and wifi", "good morning")] == [["spa", "wifi"], []]


def test_an_evaluation_counts_each_label(tagger):
    result = tagger(lambda ask: ["spa"] if "spa" in ask.task or "van" in ask.task else []).evaluate(ROWS)
    counts = {row.label: (row.right, row.missed, row.extra) for row in result.by_label}
    assert counts == {"parking": (0, 2, 0), "pets": (0, 2, 0), "spa": (2, 0, 1), "wifi": (0, 2, 0)}
    assert result.mean_reward == 3 / 8


def test_a_sheet_of_answers_has_commas_and_only_what_was_changed_comes_back(safla):
    write_csv("rows.csv", ROWS)
    safla("run", "rows.csv", "--multi-label", "-o", "out.csv", WORDS)
    assert "Micro-F1" in safla("show").output
    sheet = [dict(row.values) for row in Table("out.csv")]
    assert [row["answer"] for row in sheet[5:]][::2] == ["spa, wifi", "[]"]
    sheet[5]["answer"] = "WiFi,spa"
    sheet[7]["answer"] = "spa, pets"
    write_csv("marked.csv", [{"id": row["id"], "answer": row["answer"]} for row in sheet])
    assert safla("feedback", "--file", "marked.csv", "--json").json["recorded"] == 1
    assert safla("ask", "good morning to you", "--json").json["value"] == ["pets", "spa"]


@pytest.mark.usefixtures("seeded_ids")
def test_a_set_is_typed_at_the_queue(tagger, safla, sql, monkeypatch):
    monkeypatch.setattr("safla.cli.queue._has_terminal", lambda: True)
    tagger(lambda ask: ["spa"]).ask("what is free")
    safla("queue", input="ewif, spa\n" + "y\n")
    (stored,) = sql("SELECT text FROM safla_entries WHERE kind = 'feedback'")
    assert json.loads(stored[0])["expected"] == ["spa", "wifi"]


def messages(count, rng):
    return [f"{' and '.join(rng.sample(LABELS, rng.randint(1, 2)))} please, room {number}" for number in range(count)]


@pytest.mark.slow
def test_memory_earns_a_place_for_sets_with_no_feedback(tagger):
    agent = tagger(lambda ask: named_in(ask.task), learning=NO_LESSONS | {"answer_from_memory": True})
    tasks = messages(300, random.Random(0))
    answers = list(map(agent.ask, tasks))
    assert sum(answer.source == "memory" for answer in answers[-100:]) > 50
    assert fmean(answer.value == named_in(task) for answer, task in zip(answers, tasks, strict=True)) >= 0.97


@pytest.mark.slow
def test_memory_never_stands_in_for_sets_without_known_labels(tagger):
    agent = tagger(lambda ask: ["room 12"], choices=False, learning=NO_LESSONS | {"answer_from_memory": True})
    assert {agent.ask(task).source for task in messages(120, random.Random(0))} == {"scripted"}


@pytest.mark.slow
def test_a_model_that_is_partly_right_is_not_replaced_by_a_worse_memory(tagger):
    rng = random.Random(0)
    labels = list("abcdefghijklmnop")
    right = {task: rng.sample(labels, 3) for task in messages(400, rng)}
    agent = tagger(lambda ask: right[ask.task][:1], choices=labels)
    scores = []
    for task, expected in right.items():
        scores.append(agent.feedback(agent.ask(task).id, expected=expected).score)
    assert fmean(scores[-200:]) > 1 / 3 - 0.03
