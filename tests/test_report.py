"""The report, in a real browser."""

from contextlib import closing
from pathlib import Path

import pytest
from worlds import answer, call, model, send_mail, shouter, shouting, worker

from safla import Tools
from safla.report import page as report
from safla.report.facts import gather
from safla.service.iterations import Iteration
from safla.storage.database import Database
from safla.storage.ledger import Ledger

pytestmark = pytest.mark.xdist_group("browser")
NASTY = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b>"


@pytest.fixture
def opened(browser, safla):
    """Opens a report. The test fails on any console error, and on any request but that for the file."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))

    def open_report(*arguments):
        safla("report", *arguments, "-o", "report.html")
        page.goto(Path("report.html").resolve().as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


@pytest.mark.slow
def test_a_learning_run_shows_its_curve_lesson_cost_comparison_and_trace(make, opened, safla):
    agent = make(model=shouter(f"Shout {NASTY}"), strategies=["concise"])
    run = agent.run([{"text": NASTY, "label": "<i>x</i>"}, *shouting(59)])
    fork = agent.fork(at=50, learning={"lessons": False})
    page = opened(run.run_id, "--against", fork.run_id)
    assert page.inner_text("h1") == "It got better"
    assert (page.locator("#curve polyline").count(), page.locator("#curve .mark.good").count()) == (2, 1)
    assert all(part in page.inner_text("#lessons") for part in (NASTY, "active", "pairs"))
    assert all(part in page.inner_text("main") for part in ("Duels for trials", "concise", "50 iterations are shared"))
    assert (page.locator("img, main i").count(), page.inner_text("#count")) == (0, "50 of 60")
    page.fill("#search", "ONERROR")
    assert NASTY in page.inner_text("#trace")
    page.fill("#search", "")
    page.check("#wrong")
    assert page.locator("#trace tr").count() == round(60 * (1 - run.mean_reward))
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    assert all(part in safla("show", run.run_id).stdout for part in ("It got better", "█", "L1"))


@pytest.mark.slow
def test_a_tool_run_shows_its_ending_tools_and_approvals(make, opened):
    agent = make(model=worker(call("nope"), call("send_mail", to=NASTY), answer("Sent.")))
    agent.run(Tools("Write.", tools=[send_mail]))
    agent.resume(approve=True)
    page = opened()
    assert page.inner_text("h1") == "Answered, but not verified"
    assert all(part in page.inner_text("#actions") for part in ("answered", "there is no tool", "onerror", "approved"))


def test_an_empty_run_says_so(make, opened):
    make().learn()
    assert opened().inner_text("h1") == "Nothing has run yet"


def test_the_trend_has_students_interval_and_not_the_normal_one(make, safla):
    # 3 of the first 10 are right, and 7 of the last 10. The standard error of the gain is 0.2160, and t with 18 degrees
    # of freedom is 2.101, so the margin is 0.454. With 1.96 it would be 0.423.
    labels = ["yes"] * 3 + ["no"] * 7 + ["yes"] * 7 + ["no"] * 3
    rows = [{"text": f"ticket {number}", "label": label} for number, label in enumerate(labels)]
    make(model=model("yes"), learning={"enabled": False}).run(rows)
    shown = safla("show").stdout
    assert "No clear change" in shown
    assert "+0.40, with a 95% interval of -0.05 to +0.85." in shown


@pytest.mark.slow
def test_thirty_thousand_wordy_iterations_stay_under_ten_megabytes(make, db, monkeypatch):
    make().run(shouting(1))
    text = "<é> it's long " * 20
    with closing(Database(db)) as database:
        ledger = Ledger(database)
        facts = gather(ledger, ledger.run())
        facts.iterations = [
            Iteration(
                number, f"r12345678-{number}", task=text, action=text, result=text, source="openai/gpt-5", reward=1
            )
            for number in range(1, 30_001)
        ]
        monkeypatch.setattr(report, "gather", lambda *_: facts)
        page = report.render(ledger, ledger.run())
    assert len(page.encode()) < 10_000_000
    assert "r12345678-30000" in page
