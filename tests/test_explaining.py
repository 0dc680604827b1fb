"""Finding an answer again, and saying why it was given."""

from datetime import UTC, datetime, timedelta

import pytest
from recording import ledgers

from safla import InputError
from safla.models.protocol import Unavailable
from safla.storage import queries
from safla.testing import ScriptedModel

PICTURE = "data:image/png;base64,aGVsbG8gcGljdHVyZQ=="
CHAT = [
    {"role": "user", "content": "Where is the Straße branch?"},
    {"role": "assistant", "content": "Shall I look?"},
    {"role": "user", "content": "Yes please"},
]
FIELDS = {"subject": 'Said "100% off"', "order": 4711, "photo": PICTURE}


def ids(answers):
    return [answer.id for answer in answers]


def reasons_of(agent, answers):
    return [agent.explain(answer.id).reason for answer in answers]


@pytest.mark.both(slow=True)
def test_an_answer_is_found_by_any_part_of_its_task_its_answer_its_metadata_or_its_date(make):
    agent = make(model=ScriptedModel(["billing", "branches", "offers"]))
    plain = agent.ask("ÉCLAIR a_b", context=["The bakery is shut."], metadata={"user": "ada", "paid": True, "n": 1})
    chat = agent.ask(CHAT, metadata={"user": "adam"})
    fields = agent.ask(FIELDS)
    assert ids(agent.answers()) == ids([fields, chat, plain])
    assert ids(agent.answers(limit=1)) == [fields.id]
    for text, expected in {
        "éclair": [plain],
        "STRASSE": [chat],
        "shall i": [chat],
        "BAKERY": [plain],
        'said "100%': [fields],
        "4711": [fields],
        "Offers": [fields],
        "%": [fields],
        "_": [plain],
        "s_id": [],
        "content": [],
        "ada": [chat, plain],
        "paid": [],
    }.items():
        assert ids(agent.answers(text)) == ids(expected), text
    assert ids(agent.answers(metadata={"user": "ada", "n": 1.0})) == [plain.id]
    assert agent.answers(metadata={"paid": 1}) == agent.answers(metadata={"missing": None}) == []
    assert agent.answers("bakery", {"user": "adam"}) == []
    assert len(agent.answers(since="1h")) == 3
    assert agent.answers(since=datetime.now(UTC) + timedelta(seconds=1)) == agent.answers(until="1h") == []
    [given] = agent.answers("branch")
    assert (given.task, given.answer, given.source, given.metadata) == (CHAT, "branches", "scripted", {"user": "adam"})


def test_only_the_answers_that_a_tenant_was_given_and_still_has_are_listed(make):
    agent = make(model=ScriptedModel("billing"))
    kept = agent.ask("I was charged twice", scope="acme")
    forgotten = agent.ask("Ada lost her card", scope="acme")
    other = agent.ask("I was charged once", scope="globex")
    agent.forget(forgotten.id)
    agent.propose(instructions="Route it well.", scope="acme")
    agent.learn(scope="acme")
    agent.evaluate([{"text": "A test row", "label": "billing"}], scope="acme")
    assert ids(agent.answers(scope="acme")) == ids(make(scope="acme").answers()) == [kept.id]
    assert agent.answers() == []
    with pytest.raises(InputError, match="was forgotten"):
        agent.explain(forgotten.id)
    for stranger in (make(scope="acme"), make(name="another")):
        with pytest.raises(InputError, match="no answer with the id"):
            stranger.explain(other.id)


def test_a_page_reads_neither_pictures_nor_other_answers(make, monkeypatch):
    agent = make(model=ScriptedModel("billing"))
    wanted = agent.ask(FIELDS)
    others = [agent.ask(f"Another task, number {number}") for number in range(5)]
    read = []
    entry_from = queries.entry_from
    monkeypatch.setattr(queries, "entry_from", lambda row: read.append(entry_from(row)) or read[-1])
    monkeypatch.setattr("safla.storage.task_search.PAGE", 2)
    assert ids(agent.answers("4711")) == [wanted.id]
    assert {entry.episode for entry in read} == {wanted.id}
    assert "picture" not in {entry.kind for entry in read}
    assert ids(agent.answers(limit=None)) == ids([*reversed(others), wanted])


@pytest.mark.parametrize("arguments", [{"containing": 7}, {"metadata": "ada"}, {"limit": 0}, {"since": "soon"}])
def test_a_bad_search_is_refused(make, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        make().answers(**arguments)


@pytest.mark.both(slow=True)
def test_an_old_answer_is_explained_as_it_was_then(make):
    model = ScriptedModel("billing")
    agent = make(model=model)
    agent.remember([{"text": "Yes please, the branch", "label": "branches"}])
    lesson = agent.teach("Be brief.")
    answer = agent.ask(CHAT)
    agent.feedback(answer.id, score=0, expected="branches", note="Wrong team.", wait=False)
    agent.feedback(answer.id, score=1, key="slip", wait=False)
    agent.withdraw(answer.id, key="slip")
    agent.feedback(answer.id, note="Rude!", trusted=False)
    agent.policy().retire(lesson.id)
    later = make("Other instructions.", model=ScriptedModel("cards"))
    later.ask("Hello")
    explanation = later.explain(answer.id)
    assert (explanation.prompt, explanation.prompt_is_exact) == (model.requests[0].messages, True)
    assert [(shown.text, shown.status) for shown in explanation.lessons] == [("Be brief.", "pinned")]
    assert [(case.answer, case.origin) for case in explanation.cases] == [("branches", "given")]
    assert [(piece.note, piece.held) for piece in explanation.feedback] == [("Wrong team.", False), ("Rude!", True)]
    assert (explanation.source, explanation.score, explanation.expected) == ("scripted", 0, "branches")


@pytest.mark.parametrize("task", ["Hello", FIELDS, [{"role": "system", "content": "Be kind."}, *CHAT]])
def test_the_prompt_is_the_one_that_was_sent(make, safla, task):
    model = ScriptedModel("billing")
    agent = make(model=model, choices=["billing", "cards"])
    agent.teach("Be brief.")
    answer = agent.ask(task, context=["It is shut."], metadata={"ticket": 7}, scope="acme")
    shown = safla("show", answer.id, "--json").json
    assert (shown["prompt"], shown["prompt_is_exact"]) == (model.requests[0].messages, True)
    assert (shown["task"], shown["context"], shown["metadata"]) == (task, ["It is shut."], {"ticket": 7})


@pytest.mark.parametrize("hidden_as", ["[name]", "ada"])
def test_an_explanation_holds_nothing_that_redaction_took_out(make, safla, hidden_as):
    agent = make(model=ScriptedModel("Dear Ada"), redact=lambda text: text.replace("Ada", hidden_as))
    answer = agent.ask([{"role": "user", "content": "I am Ada"}], context="Ada paid.", metadata={"user": "Ada"})
    agent.feedback(answer.id, note="Ada left.", wait=False)
    assert "Ada" not in repr([agent.explain(answer.id), agent.answers()]) + safla("show", answer.id).stdout
    assert not agent.explain(answer.id).prompt_is_exact
    assert "No answer" in safla("answers", "--containing", "nothing").stdout


def test_a_search_for_what_is_redacted_says_so(make):
    agent = make(model=ScriptedModel("billing"), redact=lambda text: text.replace("Ada", "[name]"))
    agent.ask("I am Ada", metadata={"user": "Ada"})
    for arguments in ({"containing": "Ada"}, {"metadata": {"user": "Ada"}}):
        with pytest.raises(InputError, match="redacted before it is stored"):
            agent.answers(**arguments)


def test_a_forgotten_case_and_a_lesson_that_quoted_it_leave_the_explanations_of_other_answers(make):
    agent = make(model=ScriptedModel("billing"))
    private = agent.ask("Lovelace says her card is lost")
    agent.feedback(private.id, expected="cards", note="Lovelace is a VIP.", wait=False)
    agent.teach("Greet Lovelace by name.")
    answer = agent.ask("He says his card is lost")
    assert "Lovelace says" in repr(agent.explain(answer.id).prompt)
    agent.forget(containing="Lovelace")
    explanation = agent.explain(answer.id)
    assert "Lovelace" not in repr(explanation)
    assert not explanation.prompt_is_exact


def test_the_prompt_of_a_streamed_answer_is_the_one_that_was_sent(make):
    model = ScriptedModel("It is on Main Street.")
    agent = make(model=model)
    assert "".join(agent.stream(CHAT)) == "It is on Main Street."
    explanation = agent.explain(agent.answers()[0].id)
    assert (explanation.prompt, explanation.prompt_is_exact) == (model.requests[0].messages, True)


def test_a_prompt_has_the_choices_of_its_time(make):
    model = ScriptedModel("billing")
    answer = make(model=model, choices=["cards", "billing"]).ask("I was charged twice")
    changed = make(model=ScriptedModel("billing"), choices=["billing", "loans"])
    changed.ask("Hello")
    explanation = changed.explain(answer.id)
    assert (explanation.prompt, explanation.prompt_is_exact) == (model.requests[0].messages, True)


def test_a_prompt_that_cannot_be_rebuilt_is_said_to_be_inexact(make, safla):
    answer = make(model=ScriptedModel("billing")).ask("I was charged twice")
    changed = make(model=ScriptedModel("billing"), constraints=[{"id": "calm", "description": "Stay calm."}])
    changed.ask("Hello")
    assert not changed.explain(answer.id).prompt_is_exact
    assert "not exact" in safla("show", answer.id).stdout


def test_an_answer_from_memory_names_the_cases_that_voted_for_it(make):
    agent = make()
    assert "no answer" in agent.explain(agent.ask("Hello").id).reason
    rows = [("my card is lost", "cards"), ("my card is late", "cards"), ("my loan is late", "loans")]
    agent.remember([{"text": text, "label": label} for text, label in rows])
    explanation = agent.explain(agent.ask("my card is gone").id)
    assert (explanation.source, explanation.prompt) == ("memory", None)
    assert {case.task for case in explanation.cases if case.origin == "given"} == {"my card is lost", "my card is late"}


def test_a_set_of_labels_from_memory_names_the_cases_that_voted_for_it(make):
    agent = make(multi_label=True, choices=["pets", "spa", "wifi"])
    rows = [("wifi in the spa", "spa, wifi"), ("wifi at the spa pool", "spa, wifi"), ("are dogs welcome", "pets")]
    agent.remember([{"text": text, "label": label} for text, label in rows])
    explanation = agent.explain(agent.ask("is there wifi near the spa").id)
    assert {case.task for case in explanation.cases} == {"wifi in the spa", "wifi at the spa pool"}


def test_a_correction_that_overrules_the_model_is_named(make):
    agent = make(model=ScriptedModel("billing"), choices=["billing", "cards"])
    corrected = agent.ask("my new card has not arrived yet")
    agent.feedback(corrected.id, expected="cards", wait=False)
    explanation = agent.explain(agent.ask("my new card has still not arrived yet").id)
    assert (explanation.answer, explanation.cases[0].id) == ("cards", corrected.id)
    assert "overruled" in explanation.reason


def test_a_fallback_is_named(make):
    down = ScriptedModel([Unavailable("down")], name="first")
    agent = make(models={"policy": [down, ScriptedModel("billing", name="second")], "retries": 0})
    assert "the fallback second" in agent.explain(agent.ask("Hello").id).reason


@pytest.mark.slow
@pytest.mark.parametrize(("from_memory", "stand_in"), [(True, "Memory stood in"), (False, "A cheaper model stood in")])
def test_a_stand_in_and_its_spot_checks_are_told_apart(make, from_memory, stand_in):
    tiers = [ScriptedModel("billing", name="small"), ScriptedModel("billing", name="large")]
    learning = {"answer_from_memory": from_memory, "max_disagreement": 0.3}
    agent = make(models={"tiers": tiers}, choices=["billing", "cards"], learning=learning)
    answers = [
        agent.ask(f"I was charged twice for order {'abcdefghij'[n % 10]}{'klmnopqr'[n // 10]}") for n in range(80)
    ]
    cheap_source = "memory" if from_memory else "small"
    stood_in = [answer for answer in answers if answer.source == cheap_source]
    checked = [answer for answer in answers[answers.index(stood_in[0]) :] if answer.source == "large"]
    assert reasons_of(agent, stood_in[-1:])[0].startswith(stand_in)
    assert any("spot check" in reason for reason in reasons_of(agent, checked))
    assert "spot check" not in reasons_of(agent, answers[:1])[0]
    if from_memory:
        assert "model" in {case.origin for case in agent.explain(stood_in[-1].id).cases}


def test_the_commands_find_and_explain_an_answer(make, safla):
    answer = make(model=ScriptedModel("offers")).ask(FIELDS, metadata={"ticket": 7})
    assert ids_in(safla("answers", "--metadata", '{"ticket": 7}', "--json")) == [answer.id]
    assert answer.id in safla("answers", "--containing", "OFF").stdout
    assert "No answer" in safla("answers", "--scope", "acme").stdout
    shown = safla("show", answer.id).stdout
    assert "order: 4711" in shown
    assert "base64" not in shown
    assert safla("show", answer.id, "--json").json["task"] == FIELDS
    assert "--at goes with a run" in safla("show", answer.id, "--at", 1, code=2).output
    assert "no answer with the id" in safla("show", "s0-1", code=2).output


def ids_in(result):
    return [row["id"] for row in result.json]


@pytest.mark.slow
def test_the_answers_of_the_first_release_are_found_and_explained(safla):
    ledgers.restore("serving")
    explanations = [safla("show", answer_id, "--json").json for answer_id in ids_in(safla("answers", "--json"))[:4]]
    assert any(explanation["prompt"] and explanation["prompt_is_exact"] for explanation in explanations)
