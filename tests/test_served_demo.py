"""`safla demo --serve`: its scripted model, and the work that it leaves for a visitor."""

import socket
from pathlib import Path

import pytest
from safla_server import command

from safla.cli import served_demo
from safla.demo import routing
from safla.server.options import ServerOptions

QUICK = ("--set", "models.embeddings=safla.testing:word_embeddings")


def share_right(instructions):
    tickets = routing.tickets()
    return sum(routing.route(ticket, instructions) == team for ticket, team in tickets.items()) / len(tickets)


def test_the_better_instructions_mend_the_blind_spots_and_spoil_an_answer():
    assert share_right(routing.INSTRUCTIONS) == pytest.approx(9 / 12)
    assert 0.95 < share_right(routing.BETTER_INSTRUCTIONS) < 1


@pytest.mark.parametrize(
    ("ticket", "team"),
    [
        ("Where has my parcel got to?", "delivery"),
        ("I cannot remember my PASSWORD", "account access"),
        ("Do you have a coupon for me?", "discounts"),
        ("¿?", routing.FALLBACK_TEAM),
    ],
)
def test_a_ticket_that_is_no_sample_is_routed_by_its_words(ticket, team):
    assert routing.route(ticket, routing.INSTRUCTIONS) == team


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--port", 8701], "Add --serve"),
        (["--serve", "--json"], "leave out --json"),
        (["--serve", "--model", "openai/gpt-6-luna"], "safla serve --model"),
    ],
)
def test_options_that_do_not_go_together_are_refused(safla, arguments, advice):
    assert advice in safla("demo", *arguments, code=2).stderr


def test_a_port_that_is_taken_is_reported_before_any_seeding(safla):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = safla("demo", "--serve", "--port", taken.getsockname()[1], code=2).stderr
    assert "Choose another --port" in said
    assert "sample tickets" not in said


def test_the_browser_is_opened_at_the_address_that_listens(monkeypatch):
    opened = []
    monkeypatch.setattr("click.launch", opened.append)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        options = ServerOptions(port=listening.getsockname()[1])
        served_demo._open_browser(options)
    assert opened == [options.url]


@pytest.mark.slow
def test_it_needs_no_key_leaves_work_of_each_sort_and_keeps_nothing(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = {"TMPDIR": str(scratch), "SAFLA_DB": "real.db"}
    with command("demo", "--serve", environment=environment) as server:
        client = server.client
        said = server.log.read_text()
        assert "scripted" in said and client.url in said
        assert "budget_warning" not in said

        queue = client.ok("GET", "/v1/queue")
        assert queue["data"][0]["kind"] == "duel"
        assert queue["waiting"]["feedback"] == 3
        assert client.ok("GET", "/v1/queue?kind=label")["data"]
        [candidate] = client.ok("GET", "/v1/candidates")["data"]
        assert (candidate["status"], candidate["labels"]) == ("trial", 0)

        overview = client.ok("GET", "/v1/overview?days=14")
        assert overview["accuracy"]["rests_on"] == "random_labels"
        assert overview["saved"]["with_memory"]["answers"] > 0
        assert len([day for day in overview["days"] if day["answers"]]) >= 13
        times = [answer["at"] for answer in client.ok("GET", "/v1/answers?limit=200")["data"]]
        assert times == sorted(times, reverse=True)

        request = {"model": "support-demo", "messages": [{"role": "user", "content": "Has my parcel been shipped?"}]}
        assert client.ok("POST", "/v1/chat/completions", json=request)["choices"][0]["message"]["content"] == "delivery"

        for item in client.ok("GET", "/v1/queue?kind=feedback")["data"]:
            assert item["answer"] != item["feedback"]["expected"]
            client.ok("POST", f"/v1/queue/{item['id']}", json={"approve": True})
            assert client.ok("POST", "/v1/ask", json={"task": item["task"]})["text"] == item["feedback"]["expected"]
    assert server.process.returncode == 0
    assert list(tmp_path.rglob("*.db")) == []


@pytest.mark.slow
def test_a_named_database_keeps_its_true_times_and_is_seeded_once():
    for _ in range(2):
        with command("demo", "--serve", "--db", "kept.db", *QUICK) as server:
            overview = server.client.ok("GET", "/v1/overview")
            assert 300 < overview["answers"] < 400
            assert not any(day["answers"] for day in overview["days"][:-2])
    assert Path("kept.db").exists()
