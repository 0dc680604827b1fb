"""Scopes, redaction and forgetting."""

import re

import pytest
from worlds import (
    WORDS,
    Switch,
    answer,
    call,
    model,
    send_mail,
    sent,
    shouter,
    stored_bytes,
    tickets,
    worker,
    write_csv,
)

from safla import InputError, ModelError, Tools

pytestmark = pytest.mark.both(slow=True)


def mask(text):
    return re.sub(r"\S+@\S+", "[email]", text)


def test_scopes_never_see_each_other(make):
    scripted = shouter("Acme wants capitals.")
    agent = make(model=scripted)
    given = agent.ask("acme's private ticket", scope="acme")
    agent.feedback(given.id, 0, expected="acme's desk", note="acme's note")
    agent.policy("acme").pin("L1")
    start = scripted.calls
    for scope in ("globex", None):
        agent.feedback(agent.ask("private ticket", scope=scope).id, 0, note="Wrong.")
    assert not any("acme" in request.prompt.lower() for request in scripted.requests[start:])
    assert "acme's desk" in agent.advise("private ticket", scope="acme").text
    with pytest.raises(InputError, match="no answer with the id"):
        agent.feedback(given.id, 1, scope="globex")


def test_redaction_comes_before_anything_is_stored_and_the_caller_gets_the_real_answer(make, db):
    scripted = model(lambda ask: {"rationale": ask.task, "answer": ask.task.split()[-1]}, "Write to ann@example.org.")
    agent = make(model=scripted, redact=mask)
    given = agent.ask("reply to ann@example.org")
    assert given.text == "ann@example.org"
    agent.feedback(
        given.id, 0, expected="bob@example.org", note="not ann@example.org", metadata={"by": "eve@example.org"}
    )
    assert agent.run([{"text": "reply to cy@example.org", "label": "cy@example.org"}]).mean_reward == 1
    agent.remember([{"text": "from di@example.org", "label": "x"}])
    agent.teach("Ask ed@example.org.")
    assert b"@example.org" not in stored_bytes(db)
    assert b"reply to [email]" in stored_bytes(db)


def test_memory_never_serves_an_answer_that_redaction_changed(make):
    agent = make(redact=mask)
    agent.feedback(agent.ask("who handles refunds").id, expected="ann@example.org")
    agent.remember([{"text": "who handles loans", "label": "bob@example.org"}])
    assert [agent.ask(f"who handles {what}").value for what in ("refunds", "loans")] == [None, None]


def test_a_hook_that_only_python_has_is_never_skipped_by_the_command_line(make, safla, db):
    given = make(redact=lambda text: text.replace("secret", "")).ask("hello")
    assert "as a Python object" in safla("feedback", given.id, "--note", "a secret", code=2).stderr
    assert b"a secret" not in stored_bytes(db)


@pytest.mark.parametrize("how", ["id", "containing"])
def test_a_forgotten_case_is_gone_from_the_bytes_and_its_lessons_are_flagged(make, db, sql, how):
    secret = "Zebulon Quixote lost his card in Tashkent"
    lessons = iter(["Remember that Zebulon rang twice.", "Shout the word."])
    scripted = model(
        lambda ask: {"rationale": "Like Zebulon's." if "Zebulon" in ask.prompt else "r", "answer": "x"},
        lambda _: {"critique": "Zebulon was failed.", "lesson": next(lessons, None)},
    )
    agent, bystander = make(model=scripted, scorer="exact", learning={"answer_from_memory": False}), make()
    first = agent.ask(secret, user="u1")
    agent.feedback(first.id, 0, expected="cards", note="Zebulon rang twice.", share=True)
    agent.feedback(agent.ask(secret, user="u1").id, 0, note="Again.", share=True)
    agent.run([{"text": "someone lost his card", "label": "cards"}, {"text": secret, "label": "cards"}])
    assert "Zebulon" in bystander.advise("lost his card").text

    forgotten = agent.forget(first.id) if how == "id" else agent.forget(containing="zebulon quixote")

    # The dataset's row is not the user's, so an id only reports it.
    assert (len(forgotten.cases), len(forgotten.duplicate_cases)) == ((2, 1) if how == "id" else (3, 0))
    assert forgotten.flagged_lessons == ["L1", "L2"]
    for duplicate_id in forgotten.duplicate_cases:
        agent.forget(duplicate_id)
    assert not re.search(b"Zebulon|Tashkent", stored_bytes(db))
    for one in (agent, bystander, make()):
        advice = one.advise("lost his card").text
        assert "Zebulon" not in advice
        assert "someone lost" in advice
        assert [(lesson.status, lesson.flagged) for lesson in one.lessons()] == [("retired", True), ("trial", True)]
    assert sql("SELECT state_repr, state_embedding, reward FROM events WHERE answer_id = ?", first.id) == [
        (None, None, 0)
    ]
    with pytest.raises(InputError, match="was forgotten"):
        agent.feedback(first.id, 1)


def test_a_runs_scope_is_not_the_next_commands(safla, make):
    safla("run", write_csv("t.csv", tickets(3)), WORDS, "--set", "scope=acme")
    assert safla("advise", tickets(1)[0]["text"]).stdout.strip() == ""
    theirs, ours = make(scope="b").ask("theirs"), make(scope="a")
    for touch in (lambda: ours.feedback(theirs.id, 1), lambda: ours.forget(theirs.id)):
        with pytest.raises(InputError, match="with the id"):
            touch()


def test_redaction_holds_for_the_agent_until_it_is_turned_off(make, db):
    make(redact=mask).ask("hello")
    make().ask("from ann@example.org")
    assert b"ann@" not in stored_bytes(db)
    make(redact=False).ask("from bob@example.org")
    assert b"bob@" in stored_bytes(db)


def test_errors_and_peoples_answers_are_redacted_too(make, db):
    switch, agent = Switch(), make(model=model("on"), redact=mask, safety={"ask": ["flip"]})
    switch.step = lambda *_: {}["ann@example.org"]
    agent.run(switch)
    agent.resume(reject="ask ann@example.org")
    with pytest.raises(Exception, match="KeyError"):
        agent.resume(approve=True)
    assert b"ann@" not in stored_bytes(db)


def test_an_action_never_runs_with_a_placeholder_in_it(make):
    agent = make(model=worker(*(call("send_mail", to=f"{name}@example.org") for name in "ab")), redact=mask)
    assert agent.run(Tools("Write.", tools=[send_mail])).pending["calls"][0]["args"] == {"to": "a@example.org"}
    agent.resume(approve=True)
    later = make(model=worker(answer("Sent.")))
    with pytest.raises(InputError, match="Edit the action to fill it in"):
        later.resume(approve=True)
    assert later.resume(edit={"to": "b@example.org"}).status == "finished"
    assert sent() == ["a@example.org", "b@example.org"]


def test_forgetting_leaves_shared_labels_stock_remarks_and_other_customers(make):
    agent = make(model=model("billing_support"), redact=mask, learning={"answer_from_memory": False})
    agent.teach("Never send refunds to the wrong department.")
    gone = agent.ask("refund for ann@example.org")
    agent.feedback(gone.id, 0, expected="billing_support", note="wrong department")
    for task in ("refund for bob@example.org", "second bill", "third bill"):
        agent.feedback(agent.ask(task).id, 1, share=True)
    with pytest.raises(InputError, match="is redacted before it is stored"):
        agent.forget(containing="ann@example.org")
    assert agent.forget(gone.id, dry_run=True) == agent.forget(gone.id)
    assert agent.advise("bill").text.count("billing_support") == 3
    assert agent.lessons()[0].status == "pinned"


def test_a_forgotten_answer_that_memory_reused_goes_too(make, db):
    first = make(model=model("Jane Roe, your parcel goes to 12 Elm Street")).ask("where does my parcel go")
    agent = make()
    agent.feedback(first.id, 1, share=True)
    reused = agent.ask("where does the parcel go")
    assert reused.text == first.text
    agent.feedback(reused.id, 1)
    agent.forget(first.id)
    assert b"Elm Street" not in stored_bytes(db)


def test_a_run_goes_on_after_its_open_episode_is_forgotten(make):
    rows = [{"text": f"customer number {name}", "label": "x"} for name in ("one", "two")]
    agent = make(model=worker(ModelError("down"), "x"))
    with pytest.raises(ModelError):
        agent.run(rows)
    agent.forget(containing="number one")
    assert (agent.resume().status, agent.result().iterations) == ("finished", 1)
    agent = make(model=worker(call("send_mail", to="ann"), answer("x")))
    agent.run(Tools(path=rows, tools=[send_mail]))
    agent.forget(containing="number one")
    assert (agent.resume().status, sent()) == ("finished", [])


def test_a_task_with_tools_is_redacted_and_forgotten_like_any_other(make, db):
    agent = make(model=worker(call("send_mail", to="Zebulon Quux")), redact=mask)
    agent.run(Tools("Refund Zebulon Quux, of zq@example.org", tools=[send_mail]))
    assert b"zq@" not in stored_bytes(db)
    agent.forget(containing="Zebulon Quux")
    assert b"Zebulon" not in stored_bytes(db)
    assert (agent.resume().pending, sent()) == (None, [])


def test_an_answer_that_only_memory_repeated_goes_with_the_correction_that_gave_it(make, db):
    agent = make()
    corrected = agent.ask("where does she live")
    agent.feedback(corrected.id, expected="Quixote Street West")
    assert {agent.ask(f"where does she live {number}").text for number in range(6)} == {"Quixote Street West"}
    agent.forget(corrected.id)
    assert b"Quixote" not in stored_bytes(db)
