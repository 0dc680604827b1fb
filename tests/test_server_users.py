"""`user` and `share` over HTTP, against a real server."""

import pytest
from safla_server import serving
from worlds import model

from safla.projections.tasks import stored_task
from safla.records.iterations import ObservationEntry
from safla.records.users import hash_user
from safla.service.agents import held_by

MESSAGES = [{"role": "user", "content": "When does my order ship?"}]


@pytest.fixture
def agent(make):
    return make(name="shop", model=model("It ships on Monday."))


def get_observation(agent, answer_id):
    return held_by(agent).setup.journal().episode(answer_id, ObservationEntry)[0]


def get_user(agent, answer_id):
    user = stored_task(held_by(agent).setup.journal(), answer_id).user
    assert get_observation(agent, answer_id).user_key == hash_user(user)
    return user


def test_a_chat_completion_names_its_user_in_order_of_precedence(agent):
    everything = {"safety_identifier": "safety", "user": "body", "metadata": {"user_id": "metadata"}}
    requests = [
        ({"X-Safla-User": "header"}, everything, "header"),
        ({"X-Safla-User": ""}, everything, "safety"),
        ({}, everything | {"safety_identifier": " "}, "body"),
        ({}, {"metadata": {"user_id": 17}}, "17"),
        ({}, {}, None),
    ]
    with serving(agent) as client:
        for headers, fields, expected in requests:
            body = {"model": "shop", "messages": MESSAGES, **fields}
            assert (
                get_user(agent, client.ok("POST", "/v1/chat/completions", json=body, headers=headers)["id"]) == expected
            )


@pytest.mark.parametrize("route", ["/v1/ask", "/v1/advise"])
def test_a_task_over_http_is_an_end_users_even_if_it_names_none(agent, route):
    requests = [({"X-Safla-User": "header"}, {"user": "body"}, "header"), ({}, {"user": 0}, "0"), ({}, {}, None)]
    with serving(agent) as client:
        for headers, fields, expected in requests:
            answer = client.ok("POST", route, json={"task": "Where is it?", **fields}, headers=headers)
            assert get_user(agent, answer["id"]) == expected
            assert get_observation(agent, answer["id"]).origin == "end_user"


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_header_with_accents_names_the_same_user_as_the_body(agent, encoding):
    with serving(agent) as client:
        answer = client.ok("POST", "/v1/ask", json={"task": "Hi"}, headers={"X-Safla-User": "José".encode(encoding)})
    assert get_user(agent, answer["id"]) == "José"


def test_an_ambiguous_or_mistyped_user_is_refused(agent):
    with serving(agent) as client:
        twice = client.post("/v1/ask", json={"task": "Hi"}, headers=[("X-Safla-User", "a"), ("X-Safla-User", "b")])
        mistyped = client.post("/v1/ask", json={"task": "Hi", "user": True})
    assert (twice.status_code, mistyped.status_code) == (400, 400)
    assert "Expected one X-Safla-User header" in twice.json()["error"]["message"]
    assert "user" in mistyped.json()["error"]["message"]
    assert agent.answers() == []
