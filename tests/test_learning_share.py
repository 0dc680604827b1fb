"""`budget.learning_share`, measured by the tokens that the model itself counts."""

import itertools
import json
from pathlib import Path

import pytest
from safla_server import serving
from servers import until
from worlds import processes

from safla import Agent
from safla.models.protocol import Reply, Unavailable
from safla.projections import learning_usage
from safla.service import learner, learner_duels
from safla.service.agents import held_by
from safla.testing import word_embeddings

FREE_CALL_COUNT = 4
SHARE = 0.1
NOTE = "Too vague."


class CountingModel:
    """It logs each call to a file, so that several processes can share one count."""

    name = "counting"

    def __init__(self, *, writes_lessons=False, reports_usage=True):
        self.writes_lessons = writes_lessons
        self.reports_usage = reports_usage
        self.is_reflector_down = False
        self._lesson_numbers = itertools.count()
        self._seen_tasks = set()

    def complete(self, request):
        is_serving = request.role == "policy" and request.task not in self._seen_tasks
        if request.role == "policy":
            self._seen_tasks.add(request.task)
            text = json.dumps({"rationale": "None.", "answer": "We will look into it.", "confidence": 0.5})
        elif self.is_reflector_down:
            raise Unavailable("down")
        else:
            lesson = f"Follow rule_{next(self._lesson_numbers)}." if self.writes_lessons else None
            text = json.dumps({"critique": "Vague.", "lesson": lesson})
        input_tokens, output_tokens = len(request.prompt) // 4, 20
        with Path("calls.jsonl").open("a") as log:
            log.write(json.dumps([is_serving, input_tokens + output_tokens]) + "\n")
        return Reply(text, input_tokens, output_tokens) if self.reports_usage else Reply(text, 0, 0)


def read_tokens():
    """The total for serving, and a list with those of each learning call."""
    calls = [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]
    return sum(tokens for is_serving, tokens in calls if is_serving), [
        tokens for is_serving, tokens in calls if not is_serving
    ]


def assert_within_share():
    serving_tokens, learning_tokens = read_tokens()
    assert 0 < sum(learning_tokens[FREE_CALL_COUNT:]) <= SHARE * serving_tokens


def build_task(index):
    return f"Order {index} has not arrived. " + "Please tell me where the parcel is now. " * 30


def complain(agent, index, **options):
    agent.feedback(agent.ask(build_task(index), **options).id, 0, note=NOTE, **options)


def get_budget(agent, scope=None):
    return agent.performance(scope=scope)["learning_budget"]


@pytest.fixture(autouse=True)
def shorten_free_calls_and_intervals(monkeypatch):
    monkeypatch.setattr(learning_usage, "FREE_CALL_COUNT", FREE_CALL_COUNT)
    monkeypatch.setattr(learner, "BETWEEN_ROUNDS", 0.02)
    monkeypatch.setattr(learner_duels, "SHORTEST_GAP", 0.02)
    monkeypatch.setattr(learner_duels, "LONGEST_GAP", 0.1)


@pytest.mark.parametrize("reports_usage", [True, False])
def test_all_tenants_share_one_budget_across_restarts(make, reports_usage):
    scripted = CountingModel(reports_usage=reports_usage)
    for start in (0, 25):
        agent = make(model=scripted)
        for index in range(start, start + 25):
            complain(agent, index, scope=f"tenant{index}")
        agent.close()
    assert_within_share()


def test_deferred_failures_are_reported_and_are_learned_from_once_traffic_has_paid(make, safla, caplog):
    agent = make(model=CountingModel(writes_lessons=True))
    for index in range(FREE_CALL_COUNT + 2):
        complain(agent, index, scope=f"tenant{index}")
    complain(agent, 100)
    assert (agent.lessons(), get_budget(agent)["is_waiting"]) == ([], True)
    assert [alert["limit"] for alert in agent.result().alerts] == ["learning_share"]
    assert "waits for more traffic" in caplog.text
    assert "Background learning waits" in safla("performance").stdout

    answers = [agent.ask(build_task(index)) for index in range(200, 240)]
    assert not get_budget(agent)["is_waiting"]
    agent.feedback(answers[0].id, 1)
    assert [source["task"] for source in agent.policy().origin(agent.lessons()[0].id)["sources"]] == [build_task(100)]


def test_a_prompt_above_the_estimate_is_refused_and_its_failure_is_kept(make):
    agent = make(model=CountingModel(writes_lessons=True))
    for index in range(FREE_CALL_COUNT):
        agent.feedback(agent.ask(f"task {index}", scope="short").id, 0, note=NOTE, scope="short")
    for index in range(30):
        agent.ask(build_task(index))
    agent.close()
    agent = make("Be helpful. " * 1000, model=CountingModel(writes_lessons=True))
    complain(agent, 100)
    assert (len(read_tokens()[1]), agent.lessons()) == (FREE_CALL_COUNT, [])
    agent.learn(budget={"max_model_calls": 1})
    assert len(agent.lessons()) == 1


def test_requested_learning_is_exempt_and_uses_no_free_call(make):
    agent = make(model=CountingModel(writes_lessons=True), budget={"learning_share": 0})
    for index in range(8):
        agent.feedback(agent.ask(build_task(index)).id, 0, note=NOTE, wait=False)
    agent.learn()
    result = agent.run([{"text": f"row {index}", "label": f"Answer {index}."} for index in range(5)])
    assert len(read_tokens()[1]) > 2 * FREE_CALL_COUNT
    assert (get_budget(agent)["free_calls_left"], get_budget(agent)["charged_tokens"]) == (FREE_CALL_COUNT, 0)
    assert list(result.budget) == ["max_model_calls"]


def test_advice_earns_budget_by_its_estimated_tokens(make):
    agent = make(model=CountingModel())
    for index in range(60):
        advice = agent.advise(build_task(index), scope=f"tenant{index}")
        agent.feedback(advice.id, 0, note=NOTE, scope=f"tenant{index}")
    task_tokens = sum(len(build_task(index)) / 4 for index in range(60))
    assert get_budget(agent)["serving_tokens"] == pytest.approx(task_tokens, rel=0.01)
    assert 0 < sum(read_tokens()[1][FREE_CALL_COUNT:]) <= SHARE * task_tokens


def test_an_outage_uses_no_free_call(make):
    scripted = CountingModel()
    scripted.is_reflector_down = True
    agent = make(model=scripted, models={"retries": 0})
    complain(agent, 0)
    assert agent.result().reflector_error
    assert get_budget(agent)["free_calls_left"] == FREE_CALL_COUNT


def complain_in_process(directory, database, start):
    learning_usage.FREE_CALL_COUNT = FREE_CALL_COUNT
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        with Agent("Help.", model=CountingModel(), embeddings=word_embeddings, db=database) as agent:
            for index in range(start, start + 20):
                complain(agent, index, scope=f"tenant{index}")


@pytest.mark.slow
def test_concurrent_processes_share_one_budget(db):
    workers = [processes.Process(target=complain_in_process, args=(Path.cwd(), db, start)) for start in (0, 100, 200)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert_within_share()


def send_request(client, index, *, has_complaint, **fields):
    answer = client.ok("POST", "/v1/ask", json={"task": build_task(index), **fields})
    if has_complaint:
        client.ok("POST", "/v1/feedback", json={"id": answer["id"], "score": 0, "note": NOTE, **fields})


def is_learner_waiting(client):
    return client.ok("GET", "/v1/overview")["learning_budget"]["is_waiting"]


def test_a_server_keeps_reflection_and_duels_within_the_share_but_answers_a_proposal(make):
    agent = make(model=CountingModel(writes_lessons=True))
    with serving(agent) as client:
        for index in range(80):
            send_request(client, index, has_complaint=index % 20 == 0)
        until(lambda: get_budget(agent)["charged_tokens"] and is_learner_waiting(client))
        assert_within_share()
        assert any(candidate.duels for candidate in agent.candidates())
        assert "budget.learning_share" in agent.candidates()[0].reason
        assert f'safla_learning_waiting{{agent="{held_by(agent).settings.name}"}} 1.0' in client.get("/metrics").text

        charged_tokens = get_budget(agent)["charged_tokens"]
        client.ok("POST", "/v1/candidates", json={"lesson": "Apologise first."})
        until(lambda: agent.candidates()[-1].duels == 80)
        assert get_budget(agent)["charged_tokens"] == charged_tokens


def test_a_server_returns_to_an_idle_tenant_once_other_tenants_have_paid(make):
    agent = make(model=CountingModel(writes_lessons=True), learning={"replay": False})
    for index in range(FREE_CALL_COUNT):
        complain(agent, index, scope=f"tenant{index}")
    with serving(agent) as client:
        send_request(client, 100, has_complaint=True, scope="idle")
        until(lambda: agent.result().alerts)
        assert not agent.lessons(scope="idle")
        for index in range(200, 240):
            send_request(client, index, has_complaint=False, scope="busy")
        until(lambda: agent.lessons(scope="idle"))
    assert_within_share()
