"""The REST routes of a real server."""

import json

import pytest
from safla_server import serving
from servers import until

from safla.testing import ScriptedModel

TEAMS = ["billing", "cards"]
NO_LESSON = {"critique": "", "lesson": None}


def by_instructions(request):
    return "cards" if "Cards have a team." in request.prompt else "billing"


@pytest.fixture
def agent(make):
    return make(name="triage", model=ScriptedModel(by_instructions), reflector=ScriptedModel(NO_LESSON), choices=TEAMS)


@pytest.fixture
def http(agent):
    with serving(agent) as client:
        yield client


def ask(http, task="My card is lost", **more):
    return http.ok("POST", "/v1/ask", json={"task": task, **more})


def every_page(http, path, **query):
    page = http.ok("GET", path, params=query)
    items = page["data"]
    while page["next"]:
        page = http.ok("GET", path, params=query | {"cursor": page["next"]})
        assert len(page["data"]) <= query["limit"]
        items += page["data"]
    return items


def test_ask_and_feedback_use_the_names_of_the_python_api(http, agent):
    answer = ask(
        http, {"subject": "Card", "body": "It is lost"}, context=["Cards take a week."], metadata={"ticket": 7}
    )
    assert answer.keys() == vars(agent.ask("Another")).keys()
    receipt = http.ok("POST", "/v1/feedback", json={"id": answer["id"], "score": 0, "expected": "cards"})
    assert (receipt["signal"], receipt["duplicate"]) == ("negative", False)
    [given] = agent.answers(metadata={"ticket": 7})
    assert (given.id, given.expected) == (answer["id"], "cards")


def test_advice_has_the_lessons_and_calls_no_model(http):
    http.ok("POST", "/v1/lessons", json={"text": "Refunds go to billing."})
    advice = http.ok("POST", "/v1/advise", json={"task": "I want a refund"})
    assert (advice["source"], advice["tokens"]) == ("advice", 0)
    assert "Refunds go to billing." in advice["text"]


def test_every_write_that_is_sent_twice_counts_once(http, sql):
    answer = ask(http)
    other = ask(http, "I was charged twice")
    writes = [
        ("/v1/ask", {"task": "Where is my refund?", "metadata": {"sent": 1}}),
        ("/v1/advise", {"task": "Where is my refund?"}),
        ("/v1/feedback", {"id": answer["id"], "score": 0}),
        ("/v1/feedback", {"id": answer["id"], "note": "Wrong!", "trusted": False}),
        (f"/v1/answers/{answer['id']}/feedback", {"expected": "cards"}),
        (f"/v1/queue/label-{other['id']}", {"approve": True}),
        ("/v1/lessons", {"text": "Refunds go to billing."}),
        ("/v1/lessons/L1/retire", {}),
        ("/v1/lessons/L1/pin", {}),
        ("/v1/rollback", {"version": 0}),
        ("/v1/candidates", {"lesson": "Be brief."}),
        ("/v1/candidates/L2/discard", {}),
    ]
    of_requests = "SELECT count(*) FROM safla_entries WHERE kind IN ({})".format(
        "'decision', 'feedback', 'held_feedback', 'retraction', 'lesson', 'verdict', 'candidate'"
    )
    for number, (path, body) in enumerate(writes):
        key = {"Idempotency-Key": str(number)}
        before = sql(of_requests)
        first = http.ok("POST", path, json=body, headers=dict(key))
        after = sql(of_requests)
        second = http.ok("POST", path, json=body, headers=dict(key))
        assert before != after == sql(of_requests), path
        assert first.get("id") == second.get("id")


def test_a_request_whose_process_died_before_its_result_is_answered_afresh(http, sql, monkeypatch):
    monkeypatch.setattr("safla.runtime.receipts.WAIT_FOR_RESULT", 0)

    def send():
        return http.ok("POST", "/v1/ask", json={"task": "My card"}, headers={"Idempotency-Key": "1"})["id"]

    cut_off = send()
    sql("DELETE FROM safla_entries WHERE kind = 'result'")
    assert cut_off != send() == send()


def test_feedback_is_reflected_on_in_the_background(make):
    reflector = ScriptedModel({"critique": "It missed the card.", "lesson": "Cards have a team."})
    agent = make(model=ScriptedModel("billing"), reflector=reflector)
    with serving(agent) as http:
        http.ok("POST", "/v1/feedback", json={"id": ask(http)["id"], "score": 0, "note": "That is for cards."})
        lessons = until(lambda: http.ok("GET", "/v1/lessons")["data"])
    assert [lesson["text"] for lesson in lessons] == ["Cards have a team."]


@pytest.mark.parametrize(
    ("options", "marked"), [({}, {"trusted": False}), ({"untrusted_feedback": True}, {"trusted": True})]
)
def test_untrusted_feedback_teaches_only_once_a_reviewer_approves(agent, options, marked):
    with serving(agent, **options) as http:
        http.ok("POST", "/v1/feedback", json={"id": ask(http)["id"], "expected": "cards", **marked})
        assert ask(http)["text"] == "billing"
        page = http.ok("GET", "/v1/queue", params={"kind": "feedback"})
        assert page["waiting"]["feedback"] == 1
        http.ok("POST", f"/v1/queue/{page['data'][0]['id']}", json={"approve": True})
        assert ask(http)["text"] == "cards"


def test_a_programs_feedback_cannot_replace_a_reviewers(http):
    answer = ask(http)
    http.ok("POST", f"/v1/queue/label-{answer['id']}", json={"expected": "cards"})
    reply = http.post("/v1/feedback", json={"id": answer["id"], "expected": "billing", "key": "queue/label"})
    assert reply.status_code == 400
    assert ask(http)["text"] == "cards"


def test_a_label_can_be_undone(http):
    ask(http)
    [item] = http.ok("GET", "/v1/queue")["data"]
    assert http.ok("POST", f"/v1/queue/{item['id']}", json={"expected": "cards"})["resolved"]
    assert http.ok("GET", "/v1/queue")["data"] == []
    assert http.ok("DELETE", f"/v1/queue/{item['id']}") == {"reopened": True}
    assert http.ok("GET", "/v1/queue")["data"] == [item]
    assert ask(http)["text"] == "billing"


def test_a_correction_changes_the_next_answer_until_it_is_taken_back(http):
    path = f"/v1/answers/{ask(http)['id']}"
    http.ok("POST", f"{path}/feedback", json={"expected": "cards", "score": 0})
    assert ask(http)["text"] == "cards"
    assert [given["expected"] for given in http.ok("GET", path)["feedback"]] == ["cards"]
    assert http.ok("DELETE", f"{path}/feedback")["count"] == 1
    assert ask(http)["text"] == "billing"


@pytest.mark.both(slow=True)
def test_the_complaints_can_be_listed_alone(http, agent, db):
    said = {
        "unscored": {},
        "praised": {"score": 1, "note": "Thanks"},
        "withdrawn": {"note": "Never mind"},
        "scored low": {"score": 0},
        "corrected": {"expected": "cards"},
        "noted": {"note": "Wrong team"},
    }
    ids = {task: agent.ask(task).id for task in said}
    for task, feedback in said.items():
        if feedback:
            agent.feedback(ids[task], **feedback)
    agent.withdraw(ids["withdrawn"])
    listed = http.ok("GET", "/v1/answers", params={"complaints": True})["data"]
    assert [(given["task"], given["note"]) for given in listed] == [
        ("noted", "Wrong team"),
        ("corrected", None),
        ("scored low", None),
    ]


def test_a_reviewer_takes_back_a_programs_feedback_by_its_key_or_all_of_it(http):
    answer_id = ask(http)["id"]
    path = f"/v1/answers/{answer_id}/feedback"
    http.ok("POST", "/v1/feedback", json={"id": answer_id, "expected": "cards"})
    http.ok("POST", "/v1/feedback", json={"id": answer_id, "score": 0, "key": "ada"})
    assert http.ok("DELETE", path, params={"key": "ada"})["count"] == 1
    assert ask(http)["text"] == "cards"
    assert http.ok("DELETE", path)["count"] == 1
    assert ask(http)["text"] == "billing"


@pytest.mark.slow
def test_a_candidate_is_duelled_settled_promoted_and_rolled_back(http):
    for number in range(40):
        ask(http, f"Card number {number} is lost")
    name = http.ok("POST", "/v1/candidates", json={"instructions": "Cards have a team."})["id"]
    assert http.post(f"/v1/candidates/{name}/promote").status_code == 400

    def settle_one():
        for duel in http.ok("GET", "/v1/queue", params={"kind": "duel", "limit": 1})["data"]:
            http.ok("POST", f"/v1/queue/{duel['id']}", json={"best": duel["options"].index("cards")})
        [candidate] = http.ok("GET", "/v1/candidates")["data"]
        return candidate["status"] == "passed" and candidate

    assert until(settle_one)["mended"][0]["after"] == "cards"
    assert http.ok("POST", f"/v1/candidates/{name}/promote")["status"] == "active"
    assert ask(http, "Something new")["text"] == "cards"
    [version] = http.ok("GET", "/v1/versions")["data"]
    http.ok("POST", "/v1/rollback", json={"version": version["version"] - 1})
    assert ask(http, "Something else")["text"] == "billing"


def test_pages_hold_every_item_once(http):
    ids = [ask(http, f"Question {number}")["id"] for number in range(7)]
    lessons = [http.ok("POST", "/v1/lessons", json={"text": f"Rule {word}."})["id"] for word in "abcde"]
    assert [given["id"] for given in every_page(http, "/v1/answers", limit=3)] == ids[::-1]
    assert [lesson["id"] for lesson in every_page(http, "/v1/lessons", limit=2)] == lessons
    assert sorted(item["answer_id"] for item in every_page(http, "/v1/queue", limit=3)) == sorted(ids)


def test_new_answers_do_not_shift_a_page(http):
    ids = [ask(http, f"Question {number}")["id"] for number in range(4)]
    first = http.ok("GET", "/v1/answers", params={"limit": 2})
    ask(http, "A later one")
    second = http.ok("GET", "/v1/answers", params={"limit": 2, "cursor": first["next"]})
    assert ([given["id"] for given in second["data"]], second["next"]) == ([ids[1], ids[0]], None)


@pytest.mark.both(slow=True)
def test_an_answer_is_found_explained_and_forgotten(http, db):
    answer = ask(http, "Ada Lovelace was charged twice", metadata={"ticket": 7})
    ask(http)
    for query in ({"containing": "lovelace"}, {"metadata": json.dumps({"ticket": 7}), "since": "1h"}):
        assert [given["id"] for given in http.ok("GET", "/v1/answers", params=query)["data"]] == [answer["id"]]
    assert "Lovelace" in http.ok("GET", f"/v1/answers/{answer['id']}")["prompt"][-1]["content"]
    assert http.ok("POST", "/v1/forget", json={"id": answer["id"], "dry_run": True})["cases"] == [answer["id"]]
    assert http.get(f"/v1/answers/{answer['id']}").status_code == 200
    http.ok("POST", "/v1/forget", json={"containing": "Lovelace"})
    assert http.get(f"/v1/answers/{answer['id']}").status_code == 404


def test_a_users_answers_are_listed_and_forgotten(http):
    ann, bob = (ask(http, user=user) for user in ("ann", "bob"))
    ask(http, user="ann", scope="acme")
    listed = http.ok("GET", "/v1/answers", params={"user": "ann"})["data"]
    assert [(answer["id"], answer["user"]) for answer in listed] == [(ann["id"], "ann")]
    assert http.ok("GET", f"/v1/answers/{bob['id']}")["user"] == "bob"
    assert http.post("/v1/forget", json={"user": ""}).status_code == 400
    result = http.ok("POST", "/v1/forget", json={"user": "ann"})
    assert (result["cases"], result["other_scopes"]) == ([ann["id"]], ["acme"])
    assert [answer["id"] for answer in http.ok("GET", "/v1/answers")["data"]] == [bob["id"]]


def test_a_scope_sees_only_its_own(http):
    answer = ask(http, scope="acme")
    assert http.ok("GET", "/v1/answers")["data"] == []
    assert len(http.ok("GET", "/v1/answers", params={"scope": "acme"})["data"]) == 1
    assert http.post("/v1/feedback", json={"id": answer["id"], "score": 1, "scope": "zeta"}).status_code == 404
    assert http.ok("GET", "/v1/agents")["data"][0]["scopes"] == ["", "acme"]


def test_with_several_agents_a_question_names_one_and_an_id_finds_its_own(make, agent):
    other = make(name="french", model=ScriptedModel("Bonjour"), reflector=ScriptedModel(NO_LESSON))
    with serving(agent, other) as http:
        assert "triage, french" in http.post("/v1/ask", json={"task": "Hello"}).json()["error"]["message"]
        answer = ask(http, "Hello", agent="french")
        http.ok("POST", "/v1/feedback", json={"id": answer["id"], "expected": "Salut", "share": True})
        assert [ask(http, "Hello", agent=name)["text"] for name in ("french", "triage")] == ["Salut", "billing"]
        shared_model = {"model": "scripted", "messages": [{"role": "user", "content": "Hello"}]}
        assert "Several agents" in http.post("/v1/chat/completions", json=shared_model).text


BAD_REQUESTS = [
    ("/v1/ask", b"{", 400, "not valid JSON"),
    ("/v1/ask", b"[]", 400, "JSON object"),
    ("/v1/ask", b"{}", 400, "`task`"),
    ("/v1/ask", b'{"task": " "}', 400, "must be some text"),
    ("/v1/ask", b'{"task": "Hi", "contxt": 1}', 400, "`contxt`"),
    ("/v1/ask", b'{"task": "Hi", "agent": "other"}', 404, "triage"),
    ("/v1/ask", b'{"task": "Hi", "scope": "a\\u0000"}', 400, "`scope`"),
    ("/v1/ask", b'{"task": "Hi", "strategy": "guess"}', 400, "strategy"),
    ("/v1/ask", b'{"task": "Hi", "context": ' + b"[" * 5000 + b"]" * 5000 + b"}", 400, "nested over 64 deep"),
    ("/v1/ask", b'{"task": "Hi", "context": ' + b"[" * 500_000 + b"]" * 500_000 + b"}", 400, "body"),
    ("/v1/feedback", b'{"id": "nothing", "score": 1}', 404, "no answer"),
    ("/v1/feedback", b'{"id": "nothing", "score": NaN}', 400, "`score`"),
    ("/v1/feedback", b'{"id": "nothing", "trusted": "false"}', 400, "`trusted`"),
    ("/v1/queue/label-nothing", b'{"approve": true}', 404, "no item"),
    ("/v1/candidates", b'{"model": "python:policy"}', 400, "model's name"),
    ("/v1/candidates/C9/promote", b"{}", 404, "no candidate"),
    ("/v1/forget", b"{}", 400, "Give either"),
    ("/v1/embeddings", b"{}", 404, "openapi.json"),
    ("/v1/chat/completions", b'{"model": "triage", "messages": []}', 400, "messages"),
]


def test_a_bad_request_is_told_its_cause_and_writes_nothing(http, sql):
    ask(http)
    before = sql("SELECT count(*) FROM safla_entries")
    for path, body, status, cause in BAD_REQUESTS:
        reply = http.post(path, content=body, headers={"Content-Type": "application/json"})
        assert reply.json()["error"].keys() == {"message", "type", "param", "code"}
        assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True), reply.text
    assert sql("SELECT count(*) FROM safla_entries") == before


def test_half_a_character_in_any_text_is_no_failure(make):
    half = "cut \ud83d"
    model = ScriptedModel(half)
    with serving(make(model=model, reflector=ScriptedModel(NO_LESSON))) as http:

        def post(path, body):
            reply = http.post(path, content=json.dumps(body), headers={"Content-Type": "application/json"})
            assert reply.status_code == 200, reply.text
            return reply.json()

        answer = post("/v1/ask", {"task": half, "context": half, "metadata": {"note": half}})
        post("/v1/feedback", {"id": answer["id"], "expected": half, "note": half})
        chat = {"model": "default", "messages": [{"role": "user", "content": half}]}
        post("/v1/chat/completions", chat)
        post("/v1/chat/completions", chat | {"stop": half})
        assert http.ok("GET", f"/v1/answers/{answer['id']}")["task"] == "cut ?"
        assert len(http.ok("GET", "/v1/queue")["data"]) == 3


def test_an_agent_with_no_model_says_what_a_chat_needs(make):
    with serving(make()) as http:
        reply = http.post(
            "/v1/chat/completions", json={"model": "default", "messages": [{"role": "user", "content": "Hi"}]}
        )
    assert (reply.status_code, "--model" in reply.text) == (502, True)


def test_a_verbatim_reply_of_an_agent_with_sets_of_labels_is_read_as_a_set(make):
    agent = make(model=ScriptedModel(["cards, billing", "I cannot say."]), choices=TEAMS, multi_label=True)
    with serving(agent) as http:
        for task, written in [("Both", "cards, billing"), ("Neither", "I cannot say.")]:
            chat = {"model": "default", "max_tokens": 9, "messages": [{"role": "user", "content": task}]}
            assert http.ok("POST", "/v1/chat/completions", json=chat)["choices"][0]["message"]["content"] == written
    assert [given.answer for given in agent.answers()] == ["I cannot say.", TEAMS]
