"""A distinct marker goes in by every door and field. None may be left in the database's bytes."""

import re

import pytest
from test_graph_input import Thread
from worlds import answer, call, model, send_mail, stored_bytes, worker, write_csv

from safla import InputError, ModelError, Tools

pytestmark = pytest.mark.both(slow=True)

MARKER = r"zq[a-z]+|77700\d\d"


def hide(text):
    return re.sub(MARKER, "[hidden]", text)


def markers_in(db):
    stored = stored_bytes(db)
    return {marker for marker in MARKERS if marker.encode() in stored}


_WORDS = """
    task field name context meta metakey system turn expected note theirs fbmeta fbkey held heldnote heldmeta withdrawn
    replaced reply resolved former row labela labelb rowmeta remembered wrong lognote sheet exam duel toolwork argument
    refusal graph graphnote error
"""
MARKERS = {f"zq{word}" for word in _WORDS.split()} | {"7770001", "7770002"}


def echo(request):
    """It repeats what it was shown of others, as a model may."""
    seen = " ".join(sorted(set(re.findall(MARKER, request.prompt))))
    said = "zqduel" if "Be brief" in request.prompt else "fine"
    return {"rationale": f"I saw {seen}", "answer": said, "confidence": 0.9}


def give_answers_and_feedback(agent):
    first = agent.ask("about zqtask", context="see zqcontext", metadata={"by": "zqmeta", "zqmetakey": 7770001})
    agent.feedback(first.id, 0, expected="zqexpected", note="zqnote", metadata={"by": "zqfbmeta", "zqfbkey": 7770002})
    second = agent.ask({"subject": "about zqfield", "zqname": "x"})
    agent.feedback(second.id, expected="zqheld", note="zqheldnote", metadata={"by": "zqheldmeta"}, trusted=False)
    agent.feedback(second.id, expected="zqreplaced", key="ann")
    agent.feedback(second.id, expected="zqwithdrawn", key="ann")
    agent.ask({"subject": "about zqfield", "zqname": "y"})
    agent.withdraw(second.id, key="ann")
    chat = agent.ask([{"role": "system", "content": "zqsystem"}, {"role": "user", "content": "about zqturn"}])
    agent.import_feedback([{"id": chat.id, "expected": "zqsheet"}])
    agent.feedback(agent.advise("about advice").id, 1, answer="zqtheirs")
    agent.answered(agent.advise("about more advice").id, "zqreply")
    agent.feedback(agent.ask("about renaming").id, expected="zqformer")
    agent.ask("about the queue")
    agent.resolve(next(item for item in agent.queue() if item.kind == "label").id, expected="zqresolved")


def plant(make, **settings):
    agent = make(model=model(echo, ModelError("It choked on zqerror.")), **settings)
    agent.feedback(agent.ask("about zqerror").id, 0, note="zqerror")
    give_answers_and_feedback(agent)
    if "redact" not in settings:
        agent.relabel("zqformer", "cards")
    agent.propose(instructions="Be brief.")
    agent.learn()
    thread = Thread(agent)
    asked = thread.send({"task": "about zqgraph"})
    thread.send({"feedback": {"id": asked["view"]["id"], "score": 0, "note": "zqgraphnote"}})
    agent.remember([{"text": "about history", "label": "zqremembered"}])
    agent.remember(
        write_csv("log.csv", [{"input": "about a log", "output": "zqwrong", "score": 0, "note": "zqlognote"}])
    )
    agent.evaluate([{"text": "about zqexam", "label": "cards"}])

    tooled = make(model=worker(call("send_mail", to="zqargument"), answer("Done.")), **settings)
    tooled.run(Tools("Write about zqtoolwork.", tools=[send_mail]))
    tooled.resume(reject="zqrefusal")
    rows = [
        {"text": f"about zqrow {n}", "label": ["zqlabela", "zqlabelb"][n % 2], "by": "zqrowmeta"} for n in range(12)
    ]
    labelled = make(environment={"path": str(write_csv("rows.csv", rows)), "metadata": "by"}, **settings)
    labelled.run()
    return agent


@pytest.mark.slow
def test_redaction_reaches_every_door_and_field(make, db):
    plant(make, redact=hide)
    assert markers_in(db) == set()


@pytest.mark.slow
def test_forgetting_each_case_by_its_task_reaches_every_door_and_field(make, db):
    agent = plant(make)
    assert markers_in(db) == MARKERS
    agent.forget(containing="about")
    assert markers_in(db) == set()


@pytest.mark.slow
def test_a_forgotten_tenant_leaves_no_text_and_others_keep_theirs(make, db):
    other = make(scope="globex")
    other.feedback(other.ask("about a parcel").id, expected="post")
    agent = plant(make, scope="acme")
    agent.teach("Mind zqnote.")
    assert markers_in(db) == MARKERS
    assert agent.forget(scope="acme", everything=True, dry_run=True) == other.forget(scope="acme", everything=True)
    assert markers_in(db) == set()
    assert (agent.advise("about zqtask").text, agent.queue(limit=1)[0].task) == ("", "about zqtask")
    assert {lesson.status for lesson in agent.lessons()} == {"retired"}
    assert other.ask("about a parcel").text == "post"


def test_the_command_forgets_a_tenant_only_when_it_is_named(make, safla, db):
    given = make().ask("about zqtask", scope="acme")
    assert "name its scope" in safla("forget", "--everything", code=2).stderr
    with pytest.raises(InputError, match="give no id"):
        make().forget(given.id, scope="acme", everything=True)
    assert safla("forget", "--scope", "acme", "--everything", "--json").json["cases"] == [given.id]
    assert markers_in(db) == set()


@pytest.mark.parametrize("secret", ["A. Sample, 12 Sample Street", "555-019922", "Ann Lee", "王芳"])
def test_a_correction_that_was_taken_for_a_label_goes_with_its_case(make, db, secret):
    agent = make()
    agent.remember([{"text": f"row {n}", "label": ["billing", "cards"][n % 2]} for n in range(4)])
    given = agent.ask("how do I reach the customer")
    agent.feedback(given.id, expected=secret, share=True)
    assert agent.ask("reach the customer how?").text == secret
    agent.forget(given.id)
    assert secret.encode() not in stored_bytes(db)


def test_a_short_answer_that_another_user_got_by_themselves_stays(make):
    agent = make(model=model("yes"))
    gone, other = agent.ask("refund"), agent.ask("is a refund possible")
    agent.teach("Explain each refund.")
    agent.forget(gone.id)
    assert [(one.id, one.answer) for one in agent.answers()] == [(other.id, "yes")]
    assert agent.lessons()[0].status == "pinned"


@pytest.mark.parametrize(
    ("stored", "sought"), [("Rene\u0301e", "Ren\u00e9e"), ("Ren\u00e9e", "RENE\u0301E"), ("王伟", "王伟")]
)
def test_a_name_is_found_however_it_is_encoded(make, db, stored, sought):
    agent = make(model=model("cards"))
    named = agent.ask(f"a letter from {stored} today")
    assert [found.id for found in agent.answers(sought)] == [named.id]
    assert agent.forget(containing=sought).cases == [named.id]
    assert stored.encode() not in stored_bytes(db)


@pytest.mark.parametrize("trusted", [True, False])
def test_a_case_is_found_by_the_metadata_of_its_feedback(make, trusted):
    agent = make(model=model("cards"))
    rated = agent.ask("my card is lost")
    agent.ask("my loan is late")
    agent.feedback(rated.id, 0, metadata={"user": "u88"}, trusted=trusted)
    assert agent.forget(metadata={"user": "u88"}).cases == [rated.id]
