"""Who may call a real server, from where, how often, and with how much."""

import re

import pytest
from safla_server import KEYS, REVIEW_KEY, SERVE_KEY, bearer, serving

from safla import InputError
from safla.server.options import Keys, ServerOptions
from safla.testing import ScriptedModel

SERVE = {SERVE_KEY}
REVIEW = {REVIEW_KEY}
ANYONE = {None, "wrong", SERVE_KEY, REVIEW_KEY}
KEYS_BY_ROUTE = {
    "POST /v1/chat/completions": SERVE,
    "GET /v1/models": SERVE,
    "GET /v1/models/{model}": SERVE,
    "POST /v1/ask": SERVE,
    "POST /v1/advise": SERVE,
    "POST /v1/feedback": SERVE,
    "GET /v1/queue": REVIEW,
    "POST /v1/queue/{id}": REVIEW,
    "DELETE /v1/queue/{id}": REVIEW,
    "GET /v1/lessons": REVIEW,
    "POST /v1/lessons": REVIEW,
    "POST /v1/lessons/{id}/{change}": REVIEW,
    "GET /v1/candidates": REVIEW,
    "POST /v1/candidates": REVIEW,
    "POST /v1/candidates/{id}/{change}": REVIEW,
    "GET /v1/versions": REVIEW,
    "POST /v1/rollback": REVIEW,
    "GET /v1/answers": REVIEW,
    "GET /v1/answers/{id}": REVIEW,
    "POST /v1/answers/{id}/feedback": REVIEW,
    "DELETE /v1/answers/{id}/feedback": REVIEW,
    "POST /v1/forget": REVIEW,
    "GET /v1/agents": REVIEW,
    "GET /v1/overview": REVIEW,
    "GET /metrics": SERVE | REVIEW,
    "GET /healthz": ANYONE,
    "POST /v1/session": ANYONE,
    "DELETE /v1/session": ANYONE,
}
PAGES = ["/", "/overview", "/changes", "/answers", "/answers/some-id"]
QUESTION = {"task": "My card is lost"}


@pytest.fixture
def agent(make):
    return make(model=ScriptedModel("billing"))


def test_every_route_takes_its_own_key_and_no_other(agent):
    with serving(agent, keys=KEYS) as http:
        paths = http.ok("GET", "/openapi.json")["paths"]
        assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == KEYS_BY_ROUTE.keys()
        for route, allowed in KEYS_BY_ROUTE.items():
            method, path = route.split()
            for key in ANYONE:
                # The body is no JSON, so the key must be checked before it is read.
                headers = bearer(key) | {"Content-Type": "application/json"}
                status = http.request(method, re.sub(r"\{\w+\}", "x", path), headers=headers, content=b"{").status_code
                refusal = 403 if key in SERVE | REVIEW else 401
                assert status in ((200, 204, 400, 404) if key in allowed else (refusal,)), (route, key)


def test_the_pages_need_the_review_key(agent):
    with serving(agent, keys=KEYS) as http:
        for path in PAGES:
            statuses = [
                http.get(path, headers=bearer(key)).status_code for key in (None, "wrong", SERVE_KEY, REVIEW_KEY)
            ]
            assert statuses == [401, 401, 401, 200]


@pytest.mark.parametrize("keys", [Keys(serve=SERVE_KEY), Keys(review=REVIEW_KEY)], ids=["serve", "review"])
def test_one_key_alone_leaves_no_route_open(agent, keys):
    with serving(agent, keys=keys) as http:
        for headers in ({}, {"Authorization": "Bearer"}, {"Authorization": "Bearer None"}):
            assert http.post("/v1/ask", json=QUESTION, headers=headers).status_code == 401
            assert http.get("/v1/queue", headers=headers).status_code == 401
        assert http.post("/v1/session", json={"key": ""}).status_code == 401


def test_signing_in_gives_a_cookie_that_only_reviews_and_does_not_hold_the_key(agent):
    with serving(agent, keys=KEYS) as http:
        assert [http.post("/v1/session", json={"key": key}).status_code for key in ("wrong", SERVE_KEY)] == [401, 403]
        assert not http.cookies
        cookie = http.post("/v1/session", json={"key": REVIEW_KEY}).headers["set-cookie"]
        assert "HttpOnly" in cookie and REVIEW_KEY not in cookie
        assert http.get("/v1/queue").status_code == 200
        assert http.post("/v1/ask", json=QUESTION).status_code == 403
        assert http.post("/v1/forget", json={"id": "x"}, headers={"Origin": "http://other.example"}).status_code == 403
        http.delete("/v1/session")
        assert http.get("/v1/queue").status_code == 401


def test_a_sign_in_ends_when_it_is_old_or_the_key_is_changed(agent, monkeypatch):
    with serving(agent, keys=KEYS) as http:
        cookie = {"Cookie": http.post("/v1/session", json={"key": REVIEW_KEY}).headers["set-cookie"].split(";")[0]}
        port = http.base_url.port
    for keys, status in [(KEYS, 200), (Keys(SERVE_KEY, "another-review-key"), 401)]:
        with serving(agent, keys=keys, port=port) as http:
            assert http.get("/v1/queue", headers=cookie).status_code == status
    monkeypatch.setattr("safla.server.access.SIGN_IN_SECONDS", -1)
    with serving(agent, keys=KEYS, port=port) as http:
        assert http.get("/v1/queue", headers=cookie).status_code == 401


def test_with_no_keys_no_other_site_and_no_proxy_gets_through(agent):
    from_elsewhere = [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "127.0.0.1.other.example"},
        {"X-Forwarded-For": "192.0.2.1"},
    ]
    with serving(agent) as http:
        for headers in from_elsewhere:
            for reply in (
                http.post("/v1/ask", json=QUESTION, headers=headers),
                http.get("/v1/answers", headers=headers),
            ):
                assert reply.status_code == 403, headers
                assert "access-control-allow-origin" not in reply.headers
        # A form can send this with no permission, and old browsers add no header to it.
        assert http.post("/v1/ask", content='{"task": "Hi"}', headers={"Content-Type": "text/plain"}).status_code == 400
        assert agent.answers() == []
        for headers in ({}, {"Origin": http.url}, {"Host": "localhost"}, bearer("the-providers-own-key")):
            assert http.post("/v1/ask", json=QUESTION, headers=headers).status_code == 200
        followed_link = http.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
        assert followed_link.status_code == 200
        assert "frame-ancestors 'none'" in followed_link.headers["content-security-policy"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.org"])
def test_with_no_keys_only_loopback_may_be_chosen(host):
    with pytest.raises(InputError, match="SAFLA_SERVE_KEY"):
        ServerOptions(host=host)
    assert SERVE_KEY not in repr(ServerOptions(host=host, keys=KEYS))


def test_too_large_a_body_is_refused_whether_or_not_it_says_its_size(agent):
    body = b'{"task": "' + b"word " * 4000 + b'"}'
    with serving(agent, max_body_mb=0.01) as http:
        for content in (body, iter([body[:100], body[100:]])):
            reply = http.post("/v1/ask", content=content, headers={"Content-Type": "application/json"})
            assert (reply.status_code, reply.json()["error"]["code"]) == (413, "request_too_large")
        assert agent.answers() == []
        assert http.post("/v1/ask", json=QUESTION).status_code == 200


def test_each_key_has_its_own_rate_and_wrong_keys_use_up_neither(agent, monkeypatch):
    monkeypatch.setattr("safla.server.access.WRONG_KEYS_A_MINUTE", 3)
    with serving(agent, keys=KEYS, rate_limit=2) as http:
        assert [http.get("/v1/models", headers=bearer("wrong")).status_code for _ in range(4)] == [401, 401, 401, 429]
        replies = [http.post("/v1/ask", json=QUESTION, headers=bearer(SERVE_KEY)) for _ in range(3)]
        assert [reply.status_code for reply in replies] == [200, 200, 429]
        assert 1 <= int(replies[-1].headers["retry-after"]) <= 60
        assert replies[-1].json()["error"]["type"] == "rate_limit_error"
        assert http.get("/v1/queue", headers=bearer(REVIEW_KEY)).status_code == 200
        assert http.get("/healthz").status_code == 200
    assert len(agent.answers()) == 2
