"""`forget` erases what `answers` lists, with the later turns and the copies, and nothing of other users."""

import json
import random
import re
from dataclasses import dataclass, replace

import pytest
from recording import format2, ledgers
from test_graph_input import Thread, texts
from worlds import chat, model, stored_bytes

from safla import InputError
from safla.records.users import hash_user

pytestmark = pytest.mark.both(slow=True)

STOCK_REPLY = "Please wait five working days."
COMMON_QUESTION = "When do you open?"
SYSTEM_PROMPT = "You help a shop's customers."
SECRET = "My passport is X9912345"
NO_LEARNING = {"lessons": False, "answer_from_memory": False}


def make_agent(make, reply=STOCK_REPLY, **settings):
    return make(model=model(reply), **{"learning": NO_LEARNING} | settings)


def get_ids(answers):
    return sorted(answer.id for answer in answers)


def list_answers(agent, **arguments):
    return {answer.id: answer for answer in agent.answers(limit=None, **arguments)}


def mask_emails(text):
    return re.sub(r"\S+@\S+", "[email]", text)


@dataclass
class SentRequest:
    id: str
    user: str | None
    marker: str | None
    """A unique word in its latest turn and in its reply. None for the common question."""
    turns: list[str]
    """With its reply."""
    ancestor_ids: set[str]
    """The earlier turns of its conversation."""


def send_random_traffic(make, rng):
    """Return the agent and its requests. Users share a system prompt, a common question and a stock reply."""
    pending_replies = []
    agent = make_agent(make, lambda _: pending_replies[-1])
    requests = []
    for number in range(24):
        # Without a marker, an anonymous first turn does not identify its conversation.
        continuable = [request for request in requests if request.marker]
        parent = rng.choice(continuable) if continuable and rng.random() < 0.4 else None
        user = parent.user if parent else rng.choice(["u1", "u11", "u2", None, None])
        marker = f"zq{number:03}x" if parent or rng.random() < 0.7 else None
        topic = rng.choice(["parcel", "Straße", "Rene\u0301e", "content"])
        text = f"About {topic}, {marker}" if marker else COMMON_QUESTION
        pending_replies.append(rng.choice([STOCK_REPLY, f"Noted as {marker}."]) if marker else STOCK_REPLY)
        turns = [*(parent.turns if parent else []), text]
        tasks = [chat(*turns), chat(*turns, system=SYSTEM_PROMPT)] + ([] if parent else [text, {"subject": text}])
        answer = agent.ask(rng.choice(tasks), user=user, metadata={"channel": rng.choice(["web", "mail"])})
        if rng.random() < 0.3:
            note = rng.choice(["Too slow.", f"See {marker}." if marker else "Too slow."])
            agent.feedback(answer.id, 0, note=note, trusted=rng.random() < 0.5, share=False)
        ancestor_ids = parent.ancestor_ids | {parent.id} if parent else set()
        requests.append(SentRequest(answer.id, user, marker, [*turns, pending_replies[-1]], ancestor_ids))
    return agent, requests


def choose_search(rng, requests):
    marker = rng.choice([request.marker for request in requests if request.marker])
    text = rng.choice(["STRASSE", "REN\u00c9E", "content", "subject", "assistant", "too slow", "do you open", "shop's"])
    user = rng.choice(["u1", "u11", "u2"])
    return rng.choice(
        [
            {"containing": marker.upper()},
            {"containing": text},
            {"user": user},
            {"user": user, "containing": text},
            {"user": user, "metadata": {"channel": "web"}},
            {"metadata": {"channel": "mail"}, "containing": text},
        ]
    )


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))])
def test_forget_erases_the_listed_answers_and_their_later_turns_and_changes_no_other_answer(make, db, seed):
    rng = random.Random(seed)
    agent, requests = send_random_traffic(make, rng)
    erased_ids = set()
    for _ in range(4):
        search = choose_search(rng, requests)
        answers_before = list_answers(agent)
        listed_ids = set(list_answers(agent, **search))
        later_turn_ids = {request.id for request in requests if request.ancestor_ids & listed_ids} - erased_ids
        expected_ids = listed_ids | later_turn_ids

        assert set(agent.forget(**search).cases) == expected_ids, search

        retained = {answer_id: answer for answer_id, answer in answers_before.items() if answer_id not in expected_ids}
        assert list_answers(agent) == retained, search
        erased_ids |= expected_ids
        stored_markers = {marker.decode() for marker in re.findall(rb"zq\d{3}x", stored_bytes(db))}
        assert stored_markers == {request.marker for request in requests if request.id in retained} - {None}, search
    assert erased_ids


@pytest.mark.parametrize("text", ["content", "role", "user", "assistant", "subject", "function", "find_parcel", "123"])
def test_keys_roles_tool_names_and_hashes_do_not_match(make, text):
    agent = make_agent(make)
    call = {"id": "call_123", "type": "function", "function": {"name": "find_parcel", "arguments": '{"subject": "a"}'}}
    tool_turns = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_123", "content": '{"content": "late"}'},
    ]
    user = next("u" * length for length in range(1, 999) if "123" in str(hash_user("u" * length)))
    agent.ask([*chat("Hi", "Yes?", "Help", system=SYSTEM_PROMPT), *tool_turns], user=user)
    agent.ask({"subject": "A bill"}, metadata={"role": "guest"})
    agent.remember([{"text": chat("Hi", "Yes?", "A loan"), "label": "loans"}])
    thread = Thread(agent)
    thread.say("Good morning")
    answers_before = list_answers(agent)
    match = agent.ask(f"The {text} was wrong")

    assert get_ids(agent.answers(text)) == agent.forget(containing=text).cases == [match.id]

    assert list_answers(agent) == answers_before
    assert texts(thread.say("Again"))[:2] == ["Good morning", STOCK_REPLY]


def test_a_key_that_is_data_and_json_source_are_found(make):
    agent = make_agent(make)
    keyed = agent.ask({"ann@example.org": "owner"})
    source = agent.ask('{"order": 7, "name": "Jos\\u00e9"}')
    for text, expected in {"ann@example": keyed, '"order": 7': source, "josé": source}.items():
        assert get_ids(agent.answers(text)) == agent.forget(containing=text, dry_run=True).cases == [expected.id]


@pytest.mark.parametrize(("user", "other_user"), [("ann", "bob"), ("ann", None), (None, "bob"), (None, None)])
def test_another_users_identical_question_and_reply_are_retained(make, user, other_user):
    agent = make_agent(make)
    forgotten = agent.ask(chat(COMMON_QUESTION, system=SYSTEM_PROMPT), user=user)
    duplicate = agent.ask(chat(COMMON_QUESTION, system=SYSTEM_PROMPT), user=other_user)
    agent.ask(chat(COMMON_QUESTION, STOCK_REPLY, "And on Sundays?", system=SYSTEM_PROMPT), user=other_user)
    agent.ask(chat("Hello", system=f"Customers often ask: {COMMON_QUESTION}"), user=other_user)
    agent.teach(f"Remember: {SYSTEM_PROMPT}")
    answers_before = list_answers(agent)

    result = agent.forget(forgotten.id)

    assert (result.cases, result.duplicate_cases) == ([forgotten.id], [duplicate.id])
    del answers_before[forgotten.id]
    assert list_answers(agent) == answers_before
    assert agent.lessons()[0].status == "pinned"


def test_an_id_also_erases_the_same_task_of_the_same_user(make):
    agent = make_agent(make)
    repeats = [agent.ask(SECRET, user="ann") for _ in range(2)]
    other_task = agent.ask(COMMON_QUESTION, user="ann")
    assert agent.forget(repeats[1].id).cases == get_ids(repeats)
    assert get_ids(agent.answers()) == [other_task.id]


@pytest.mark.parametrize(("user", "later_user"), [("ann", "ann"), ("ann", None), (None, "ann"), (None, None)])
@pytest.mark.parametrize(
    "history",
    [
        chat(SECRET, "I have noted X9912345.", "Thanks"),
        chat(SECRET, "A reply that the client edited.", "Thanks"),
        chat("Dropped", "I have noted X9912345.", "Thanks")[1:],
    ],
    ids=["whole", "edited_reply", "truncated"],
)
def test_a_later_turn_that_repeats_the_forgotten_turn_or_reply_is_erased(make, db, user, later_user, history):
    agent = make_agent(make, lambda request: "I have noted X9912345." if request.task == SECRET else STOCK_REPLY)
    unrelated_first = agent.ask(chat(COMMON_QUESTION), user=later_user)
    first = agent.ask(chat(SECRET), user=user)
    later_turn = agent.ask(history, user=later_user)
    unrelated = agent.ask(chat(COMMON_QUESTION, STOCK_REPLY, "Thanks"), user=later_user)
    if user != later_user and "edited" in str(history):
        # Nothing links the two but a sentence that a stranger may have sent too.
        assert agent.forget(first.id).cases == [first.id]
        return
    assert agent.forget(first.id).cases == get_ids([first, later_turn])
    assert get_ids(agent.answers()) == get_ids([unrelated_first, unrelated])
    assert b"X9912345" not in stored_bytes(db)


def test_a_users_later_request_that_embeds_the_forgotten_turn_is_erased(make, db):
    agent = make_agent(make)
    first = agent.ask(SECRET, user="ann")
    in_system_prompt = agent.ask(chat("Any news?", system=f"Earlier, she said: {SECRET}."), user="ann")
    in_context = agent.ask("And now?", context=[f"History: {SECRET}"], user="ann")
    assert agent.forget(first.id).cases == get_ids([first, in_system_prompt, in_context])
    assert b"X9912345" not in stored_bytes(db)


def test_the_users_other_conversation_with_the_same_turn_and_reply_is_retained(make):
    agent = make_agent(make)
    second_turns = []
    for opening in (SECRET, COMMON_QUESTION):
        agent.ask(chat(opening), user="ann")
        second_turns.append(agent.ask(chat(opening, STOCK_REPLY, "Thanks"), user="ann"))
    third_turns = [
        agent.ask(chat(opening, STOCK_REPLY, "Thanks", STOCK_REPLY, "Bye"), user="ann")
        for opening in (SECRET, COMMON_QUESTION)
    ]
    assert agent.forget(second_turns[0].id).cases == get_ids([second_turns[0], third_turns[0]])


def test_copies_are_erased_and_the_other_users_requests_and_own_replies_are_retained(make, db):
    correction = "Write to Zebulon at 12 Elm Street"

    def reply(request):
        answer = f"{correction}, please." if correction in request.prompt else STOCK_REPLY
        return {"rationale": answer, "answer": answer, "confidence": 0.9}

    agent = make_agent(make, reply)
    forgotten = agent.ask("where does my parcel go", user="ann")
    agent.feedback(forgotten.id, expected=correction, share=True)
    model_copy = agent.ask("where does the parcel go", user="bob")
    memory_copy = make().ask("where does my parcel go", user="cy")
    advice = agent.advise("where does a parcel go", user="di")
    assert all(correction in answer.text for answer in (model_copy, memory_copy, advice))
    agent.feedback(memory_copy.id, expected=correction, share=False)
    agent.answered(advice.id, STOCK_REPLY)
    agent.teach(f"One answer is: {correction}.")
    answers_before = list_answers(agent)

    result = agent.forget(user="ann")

    assert (result.cases, result.flagged_lessons) == ([forgotten.id], ["L1"])
    assert b"Zebulon" not in stored_bytes(db)
    answers_after = list_answers(agent)
    assert answers_after[model_copy.id] == replace(answers_before[model_copy.id], answer=None)
    assert answers_after[memory_copy.id] == replace(answers_before[memory_copy.id], answer=None, expected=None)
    assert answers_after[advice.id].task == "where does a parcel go"


def test_a_reply_that_contains_the_forgotten_reply_without_having_seen_it_is_retained(make):
    agent = make_agent(make, lambda request: STOCK_REPLY if "passport" in request.task else f"Sorry. {STOCK_REPLY}")
    agent.ask(SECRET, user="ann")
    thread = Thread(agent)
    thread.say(COMMON_QUESTION)
    agent.forget(user="ann")
    assert [answer.answer for answer in agent.answers()] == [f"Sorry. {STOCK_REPLY}"]
    assert texts(thread.say("Again"))[:2] == [COMMON_QUESTION, f"Sorry. {STOCK_REPLY}"]


@pytest.mark.parametrize(
    ("reply", "is_retained"),
    [(STOCK_REPLY, True), ("It was sent to Jane Roe today.", False), ("We have noted your diabetes there.", False)],
)
def test_a_models_repeated_reply_is_a_copy_only_if_it_may_have_the_users_data(make, reply, is_retained):
    agent = make_agent(make, reply)
    forgotten = agent.ask("where is my parcel for diabetes", user="ann")
    agent.feedback(forgotten.id, 1, share=True)
    other = agent.ask("where is my parcel", user="bob")
    assert [case.id for case in agent.explain(other.id).cases] == [forgotten.id]
    agent.forget(user="ann")
    assert [answer.answer for answer in agent.answers()] == [reply if is_retained else None]


def test_another_users_duel_is_retained(make):
    agent = make_agent(make, lambda request: "In five days." if "Be brief" in request.prompt else STOCK_REPLY)
    agent.ask(SECRET, user="ann")
    agent.ask(COMMON_QUESTION, user="bob")
    agent.propose(instructions="Be brief.")
    agent.learn()
    assert len(agent.queue(kind="duel")) == 2
    agent.forget(user="ann")
    assert [item.task for item in agent.queue(kind="duel")] == [COMMON_QUESTION]


def test_forgetting_a_user_erases_the_id_and_its_key_from_every_record(make, db):
    user = "zquser-7"
    agent = make_agent(make)
    asked = agent.ask("A first task", user=user)
    in_metadata = agent.advise("A second task", metadata={"user_id": user})
    agent.feedback(asked.id, expected="zqheld", trusted=False)
    other = agent.ask("A third task", user=f"{user}7x".upper())
    agent.feedback(other.id, 0, note="zqnote", metadata={"user": user})
    agent.feedback(other.id, 0, note="zqheldnote", metadata={"user": user}, trusted=False)
    thread = Thread(agent)
    config = thread.config | {"metadata": {"user_id": user}}
    in_thread = thread.send({"task": "A fourth task", "user": user}, config)["view"]["id"]
    Thread(agent, "paused").send({"task": "zqpaused", "user": user}, interrupt_before=["perceive"])
    expected_ids = sorted([asked.id, in_metadata.id, in_thread])
    assert {answer.id: answer.user for answer in agent.answers(user=user)} == dict.fromkeys(expected_ids, user)
    assert str(hash_user(user)).encode() in stored_bytes(db)

    assert agent.forget(user=user).cases == expected_ids

    assert not re.findall(rb"zq[a-z]{4}|" + str(hash_user(user)).encode(), stored_bytes(db))
    assert [(answer.task, answer.answer) for answer in agent.answers()] == [("A third task", STOCK_REPLY)]
    assert agent.queue(kind="feedback") == []


def test_users_whose_ids_are_redacted_to_one_placeholder_stay_distinct(make, db):
    agent = make_agent(make, redact=mask_emails)
    ann, bob = (agent.ask(COMMON_QUESTION, user=f"{name}@example.org") for name in ("ann", "bob"))
    assert [(answer.id, answer.user) for answer in agent.answers(user="ann@example.org")] == [(ann.id, "[email]")]
    assert agent.forget(user="[email]").cases == []
    assert agent.forget(ann.id, dry_run=True).cases == agent.forget(user="ann@example.org").cases == [ann.id]
    assert get_ids(agent.answers()) == [bob.id]
    assert str(hash_user("ann@example.org")).encode() not in stored_bytes(db)


@pytest.mark.parametrize(("name", "text"), [("gateway", b"812 euros"), ("python", b"gold plan")])
def test_a_user_is_found_by_metadata_in_a_database_of_format_2(name, text):
    format2.restore_database(name)
    assert text in stored_bytes(".safla/safla.db")
    with format2.open_support_agent() as agent:
        answers_before = list_answers(agent)
        [answer] = agent.answers(user="ann")
        assert (answer.user, agent.forget(user="ann").cases) == ("ann", [answer.id])
        del answers_before[answer.id]
        assert list_answers(agent) == answers_before
    assert text not in stored_bytes(".safla/safla.db")


def test_the_result_names_the_other_scopes_that_still_have_the_text(make):
    agent = make_agent(make)
    answer = agent.ask(SECRET, user="ann", metadata={"chat": 88}, scope="acme")
    agent.ask(f"Again: {SECRET.upper()}")
    agent.ask("Hello", user="ann", scope="same_user")
    agent.ask("Hello", metadata={"chat": 88}, scope="same_chat")
    agent.ask(chat(COMMON_QUESTION), user="anna", metadata={"chat": 881}, scope="unrelated")
    agent.teach("Mind X9912345.", scope="lesson")

    def get_other_scopes(**arguments):
        return agent.forget(**arguments, scope="acme", dry_run=True).other_scopes

    assert get_other_scopes(id=answer.id) == [""]
    assert get_other_scopes(containing="x9912345") == ["", "lesson"]
    assert get_other_scopes(containing="content") == []
    assert get_other_scopes(metadata={"chat": 88}) == ["", "same_chat"]
    assert agent.forget(user="ann", scope="acme").other_scopes == ["", "same_user"]
    assert len(agent.answers(user="ann", scope="same_user")) == 1


def test_the_commands_take_a_user(make, safla):
    agent = make_agent(make)
    ann, bob = (agent.ask(COMMON_QUESTION, user=user) for user in ("ann", "bob"))
    agent.ask("Hello", user="ann", scope="acme")
    assert [(row["id"], row["user"]) for row in safla("answers", "--user", "ann", "--json").json] == [(ann.id, "ann")]
    assert "bob" in safla("answers").stdout
    assert re.search(r"User\W+bob", safla("show", bob.id).stdout)
    assert "are retained: 1" in safla("forget", ann.id, "--dry-run").stdout
    assert "Other scopes still have it: 'acme'" in safla("forget", "--user", "ann").stdout
    assert get_ids(agent.answers()) == [bob.id]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"user": " "}, "`user` must not be blank"),
        ({"user": "", "containing": "open"}, "`user` must not be blank"),
        ({"user": True}, "`user`"),
        ({"user": "ann", "id": "s1-0"}, "Give either"),
        ({"user": "ann", "containing": " "}, "`containing`"),
        ({"user": "ann", "containing": "op"}, "`containing`"),
        ({"user": "ann", "scope": "acme", "everything": True}, "give no id"),
    ],
)
def test_invalid_arguments_erase_nothing(make, arguments, message):
    agent = make_agent(make)
    agent.ask(COMMON_QUESTION, user="ann")
    with pytest.raises(InputError, match=message):
        agent.forget(**arguments)
    assert len(agent.answers()) == 1


def test_a_copy_is_erased_when_its_case_has_the_id_of_another_users_request(make, db):
    correction = "Write to Zebulon at 12 Elm Street"
    agent = make_agent(make, lambda request: correction if correction in request.prompt else STOCK_REPLY)
    agent.feedback(agent.ask("where does my parcel go", user="ann").id, expected=correction, share=True)
    agent.feedback(agent.ask("where does my parcel go", user="bob").id, note="Be polite.", share=True)
    assert agent.ask("where does the parcel go", user="cy").text == correction
    agent.forget(user="ann")
    assert b"Zebulon" not in stored_bytes(db)
    assert [answer.user for answer in agent.answers()] == ["cy", "bob"]


@pytest.mark.parametrize("redact", [False, mask_emails], ids=["plain", "redacted"])
def test_a_user_is_found_in_remembered_rows(make, sql, redact):
    agent = make_agent(make, redact=redact)
    agent.remember([{"text": f"{name} is late", "label": "post", "user_id": f"{name}@example.org"} for name in "ab"])
    assert len(agent.forget(user="a@example.org").cases) == 1
    stored_text = str(sql("SELECT text FROM safla_entries"))
    assert ("a is late" in stored_text, "b is late" in stored_text) == (False, True)
    assert str(hash_user("a@example.org")) not in stored_text


def test_the_replays_of_a_case_in_a_database_of_format_1_are_erased_with_it(make, sql):
    ledgers.restore("trial")
    path = ".safla/safla.db"
    [(agent_name, claim), *_] = sql(
        "SELECT agent, data FROM safla_entries WHERE data LIKE '%\"replay\":{%' AND kind = 'claim'", path=path
    )
    case_id = json.loads(claim)["replay"]["case"]
    [(task,)] = sql("SELECT state_repr FROM events WHERE answer_id = ?", case_id, path=path)
    count_replays = "SELECT count(*) FROM safla_entries WHERE episode LIKE 'replay-%' AND text LIKE ?"
    assert sql(count_replays, f'%"{task}"%', path=path) != [(0,)]
    make(name=agent_name, db=path).forget(case_id)
    assert sql(count_replays, f'%"{task}"%', path=path) == [(0,)]
