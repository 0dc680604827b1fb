"""The pages of `safla serve`, in real Chromium against a real server."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect
from safla_server import KEY_VARIABLES, KEYS, REVIEW_KEY, command, serving
from worlds import Switch, model

from safla.demo import routing
from safla.testing import ScriptedModel

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]
PATIENCE_MS = 60_000
PLAIN = {"lessons": False, "cases": False}
TEAMS = ["billing", "cards", "loans"]
PIXEL = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', (event) => console.error(event.violatedDirective))"

expect.set_options(timeout=PATIENCE_MS)


class Reviewer:
    """A person at the keyboard. `trouble` gathers console messages, errors, and requests to any other host."""

    def __init__(self, browser, url, width=1200):
        self.url = url
        self.trouble = []
        self.page = browser.new_page(viewport={"width": width, "height": 800})
        self.page.set_default_timeout(PATIENCE_MS)
        self.page.add_init_script(REPORT_VIOLATIONS)
        self.page.on("console", lambda message: self.trouble.append(message.text))
        self.page.on("pageerror", self.trouble.append)
        self.page.route(re.compile(f"^(?!{re.escape(url)}/)"), self._refuse)
        self.main = self.page.get_by_role("main")
        self.dialog = self.page.get_by_role("dialog")
        self.keys = self.page.keyboard

    def _refuse(self, route):
        self.trouble.append(route.request.url)
        route.abort()

    def expect_refusals(self, *statuses):
        """The browser logs each failed request, and these were meant to fail."""
        assert [int(re.search(r"status of (\d+)", line)[1]) for line in self.trouble] == list(statuses)
        self.trouble.clear()

    def item(self):
        """The queue's item, once it takes a decision."""
        ready = self.page.locator("[data-id][aria-busy=false]")
        ready.wait_for()
        return ready

    def decide(self, *keys):
        """Presses the keys, and waits for the item to go. Returns its id."""
        item_id = self.item().get_attribute("data-id")
        for key in keys:
            self.keys.press(key)
        expect(self.page.locator(f"[data-id='{item_id}']")).to_have_count(0)
        return item_id

    def press(self, name, role="button", within=None):
        """Reaches the control with the Tab key alone, and presses Enter."""
        control = (within or self.page).get_by_role(role, name=name).first
        control.wait_for()
        for _ in range(200):
            if control.evaluate("(control) => control === document.activeElement"):
                return self.keys.press("Enter")
            self.keys.press("Tab")
        pytest.fail(f"The Tab key never reaches {name!r}.")

    def open(self, name):
        self.press(name, "link", self.page.get_by_role("navigation", name="Pages"))
        self.wait_for(name)

    def wait_for(self, title):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)
        expect(self.main).to_have_attribute("aria-busy", "false")

    def unfold(self):
        self.page.evaluate("document.querySelectorAll('details').forEach((details) => details.open = true)")

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text)


@pytest.fixture
def reviewing(browser, make):
    """Serves agents, or takes a server's address, and opens a page of it. Any trouble fails the test."""
    reviewers = []

    def review(*agents, url=None, path="/", width=1200, **options):
        url = url or stack.enter_context(serving(*agents, **options)).url
        reviewer = Reviewer(browser, url, width)
        stack.callback(reviewer.page.close)
        reviewers.append(reviewer)
        reviewer.page.goto(url + path)
        return reviewer

    with ExitStack() as stack:
        yield review
    assert [line for reviewer in reviewers for line in reviewer.trouble] == []


def answering(make, answer, *tasks, **settings):
    agent = make(model=ScriptedModel({"answer": answer}), learning=PLAIN, **settings)
    for task in tasks:
        agent.ask(task)
    return agent


def with_a_duel(make, task, present, proposed, *, scope=None, **settings):
    scripted = ScriptedModel(lambda request: {"answer": proposed if "Be kind" in request.prompt else present})
    agent = make(model=scripted, learning=PLAIN, **settings)
    agent.ask(task, scope=scope)
    agent.propose(instructions=f"Be kind. {present}", scope=scope)
    agent.learn(scope=scope)
    return agent


def corrections(agent):
    return {given.task: given.expected for given in agent.answers() if given.expected is not None}


def settle_duels_until_one_passes(reviewer):
    passed = reviewer.page.get_by_text("C1 has passed its trial")
    for _ in range(40):
        expect(reviewer.page.locator("[data-id^=duel][aria-busy=false]").or_(passed).first).to_be_visible()
        if passed.is_visible():
            return
        task, *answers = reviewer.item().locator(".prose").all_inner_texts()
        right = routing.right_team(task)
        reviewer.decide(str(answers.index(right) + 1) if right in answers else "t")
    pytest.fail("The candidate has not passed after 40 duels.")


def test_the_demo_is_reviewed_by_keyboard_from_signing_in_to_forgetting_an_answer(reviewing):
    quick = "models.embeddings=safla.testing:word_embeddings"
    with command("demo", "--serve", "--set", quick, environment=KEY_VARIABLES) as server:

        def read(path):
            return server.client.ok("GET", f"/v1/{path}", REVIEW_KEY)["data"]

        reviewer = reviewing(url=server.client.url)
        page = reviewer.page
        expect(page.get_by_label("Review key")).to_be_focused()
        page.wait_for_load_state("load")
        reviewer.keys.type(f"{REVIEW_KEY}\n")
        reviewer.wait_for("Review")
        reviewer.expect_refusals(401)

        reviewer.press("Labels", "link")
        reviewer.sees("Was this answer right?")
        labelled = reviewer.decide("y").removeprefix("label-")
        assert server.client.ok("GET", f"/v1/answers/{labelled}", REVIEW_KEY)["score"] == 1

        reviewer.press("Duels", "link")
        settle_duels_until_one_passes(reviewer)
        reviewer.keys.press("z")
        expect(page.get_by_text("C1 has passed its trial")).to_have_count(0)
        settle_duels_until_one_passes(reviewer)
        reviewer.keys.press("p")
        reviewer.wait_for("Changes")
        candidate = page.get_by_role("article", name="C1")
        expect(candidate).to_contain_text(re.compile(r"Passed.*Mended \d+ tasks"))

        reviewer.press("Promote")
        reviewer.press("Promote", within=reviewer.dialog)
        expect(candidate).to_contain_text("In use")
        assert read("agents")[0]["instructions"] == routing.BETTER_INSTRUCTIONS

        reviewer.press("Roll back")
        reviewer.press("Roll back", within=reviewer.dialog)
        expect(candidate).not_to_contain_text("In use")
        assert read("agents")[0]["instructions"] == routing.INSTRUCTIONS

        reviewer.open("Overview")
        expect(page.get_by_role("region", name="Accuracy", exact=True)).to_contain_text(
            re.compile(r"\d+%95% interval: \d+% to \d+%It rests on \d+ random labels")
        )
        expect(page.get_by_role("img", name="Accuracy over time")).to_be_visible()
        expect(page.get_by_role("img", name="Money saved each day")).to_be_visible()

        reviewer.open("Answers")
        reviewer.keys.type("/new teapot\n")
        expect(reviewer.main.get_by_role("listitem")).to_have_count(1)
        reviewer.press("teapot", "link")
        reviewer.wait_for("Why this answer")
        reviewer.keys.press("f")
        expect(reviewer.dialog).to_contain_text("Forget 1 case?")
        assert len(read("answers?containing=new teapot")) == 1
        reviewer.press("Forget", within=reviewer.dialog)
        reviewer.wait_for("Answers")
        assert read("answers?containing=new teapot") == []
        expect(page.get_by_text("1 case was forgotten")).to_be_visible()
        page.close()


def test_a_users_answers_are_filtered_and_forgotten(make, reviewing):
    agent = make(model=model("billing"), learning=PLAIN)
    user = "<b>ann</b>"
    for task, asker in [("My bill", user), ("My card", user), ("My bill", "bob")]:
        agent.ask(task, user=asker)
    agent.ask("My loan", user=user, scope="acme")
    reviewer = reviewing(agent, path="/answers?user=bob&from=2020-01-01")
    reviewer.sees("User bob")
    expect(reviewer.page.get_by_role("button", name="Forget")).to_have_count(0)

    reviewer.page.get_by_label("From", exact=True).fill("")
    reviewer.page.get_by_label("User", exact=True).fill(user)
    reviewer.keys.press("Enter")
    expect(reviewer.main.get_by_role("listitem")).to_have_count(2)
    reviewer.sees(f"User {user}")
    reviewer.press("Forget this user")
    expect(reviewer.dialog).to_contain_text("Forget 2 cases?")
    expect(reviewer.dialog).to_contain_text("Other scopes still have it, and are not changed: “acme”.")
    reviewer.press("Forget", within=reviewer.dialog)
    expect(reviewer.main.get_by_role("listitem")).to_have_count(1)
    assert [answer.user for answer in agent.answers()] == ["bob"]


def test_a_wrong_key_is_refused_and_the_right_one_is_kept_nowhere_that_a_script_can_read(make, reviewing):
    reviewer = reviewing(make(), path="/changes", keys=KEYS)
    page = reviewer.page
    page.get_by_label("Review key").fill("not the key")
    reviewer.keys.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the review key")
    page.get_by_label("Review key").fill(REVIEW_KEY)
    reviewer.keys.press("Enter")
    reviewer.wait_for("Changes")
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]

    reviewer.press("Sign out")
    expect(page.get_by_label("Review key")).to_be_visible()
    reviewer.expect_refusals(401, 401, 401)


def test_a_sign_in_that_has_expired_leads_back_to_the_sign_in_page(make, reviewing):
    reviewer = reviewing(answering(make, "cards", "my card"), keys=KEYS)
    reviewer.page.get_by_label("Review key").fill(REVIEW_KEY)
    reviewer.keys.press("Enter")
    reviewer.item()
    reviewer.page.context.clear_cookies()
    reviewer.keys.press("y")
    expect(reviewer.page.get_by_label("Review key")).to_be_visible()
    reviewer.expect_refusals(401, 401, 401)


def test_one_key_labels_an_answer_and_undo_brings_it_back(make, reviewing):
    agent = answering(make, "cards", "my loan", choices=TEAMS)
    reviewer = reviewing(agent)
    item_id = reviewer.decide("1")
    assert corrections(agent) == {"my loan": "billing"}
    reviewer.sees("1 of 20", "Labelled “billing”")

    reviewer.keys.press("z")
    expect(reviewer.item()).to_have_attribute("data-id", item_id)
    assert corrections(agent) == {}
    reviewer.sees("0 of 20")

    reviewer.decide("s")
    reviewer.press("Bring back 1 skipped item")
    reviewer.decide("3")
    assert corrections(agent) == {"my loan": "loans"}


def test_a_double_press_a_held_key_and_a_modifier_decide_nothing_unseen(make, reviewing):
    agent = answering(make, "cards", "one", "two", "three", choices=TEAMS)
    reviewer = reviewing(agent)
    reviewer.item()
    reviewer.keys.press("Alt+n")
    reviewer.keys.press("Control+y")
    # However slow the machine, this second press comes just as the next item appears.
    reviewer.page.evaluate(
        """() => {
            const stage = document.querySelector("[data-id]").parentNode;
            const press = () => stage.dispatchEvent(new KeyboardEvent("keydown", { key: "y", bubbles: true }));
            new MutationObserver(press).observe(stage, { childList: true });
        }"""
    )
    reviewer.keys.down("y")
    reviewer.sees("1 of 20")
    reviewer.item()
    reviewer.keys.down("y")
    reviewer.keys.up("y")
    reviewer.decide("s")
    reviewer.item()
    assert [given.score for given in agent.answers() if given.score is not None] == [1]


def test_one_of_77_labels_is_found_by_typing_and_the_letters_are_no_shortcuts(make, reviewing):
    labels = [f"topic_{number}" for number in range(74)] + ["card_arrival", "lost_or_stolen_card", "unsynced_card"]
    agent = answering(make, "topic_0", "my card is gone", choices=labels)
    reviewer = reviewing(agent)
    shown = reviewer.item().get_by_role("group", name="Labels").get_by_role("button")
    expect(shown).to_have_count(77)
    reviewer.keys.type("/unsyn")
    expect(shown).to_have_text(["unsynced_card"])
    reviewer.keys.press("Escape")
    expect(shown).to_have_count(77)
    reviewer.keys.type("/CARD")
    expect(shown).to_have_text(["card_arrival", "lost_or_stolen_card", "unsynced_card"])
    reviewer.decide("ArrowDown", "Enter")
    assert corrections(agent) == {"my card is gone": "lost_or_stolen_card"}


def test_a_set_of_labels_is_corrected_starting_from_those_that_were_given(make, reviewing):
    agent = answering(make, ["billing", "cards"], "my card and my loan", choices=TEAMS, multi_label=True)
    reviewing(agent).decide("1", "3", "Enter")
    assert corrections(agent) == {"my card and my loan": ["cards", "loans"]}


def test_a_structured_answer_is_corrected_as_json_and_a_slip_is_explained(make, reviewing):
    schema = {"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}
    agent = answering(make, {"total": 5}, "an invoice for 7", answer_schema=schema)
    reviewer = reviewing(agent)
    reviewer.item()
    reviewer.keys.press("e")
    editor = reviewer.page.get_by_label("The right answer")
    expect(editor).to_be_focused()
    assert json.loads(editor.input_value()) == {"total": 5}
    editor.fill("{total: 7")
    reviewer.keys.press("Control+Enter")
    reviewer.sees("not valid JSON")
    editor.fill('{"total": "seven"}')
    reviewer.keys.press("Control+Enter")
    expect(reviewer.main.get_by_role("alert")).to_contain_text("is not of type 'number'")
    reviewer.expect_refusals(400)
    editor.fill('{"total": 7}')
    reviewer.decide("Control+Enter")
    assert corrections(agent) == {"an invoice for 7": {"total": 7}}


def test_a_duel_marks_the_words_that_differ_and_its_verdict_can_be_undone(make, reviewing):
    agent = with_a_duel(make, "Where is it?", "It ships on Monday by post.", "Sorry! It ships on Friday by post.")
    reviewer = reviewing(agent)
    sides = reviewer.item().locator(".side")
    marked = [side.locator("mark").all_text_contents() for side in sides.all()]
    assert sorted(marked) == [["Monday"], ["Sorry! ", "Friday"]]
    left, right = (side.bounding_box() for side in sides.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    expect(reviewer.item()).not_to_contain_text(re.compile("C1|candidate", re.IGNORECASE))

    item_id = reviewer.decide("ArrowLeft" if "Friday" in marked[0] else "ArrowRight")
    assert len(agent.candidates()[0].mended) == 1
    reviewer.keys.press("z")
    expect(reviewer.item()).to_have_attribute("data-id", item_id)
    assert (agent.candidates()[0].mended, agent.candidates()[0].open) == ([], 1)


def test_an_action_is_approved_only_after_a_question_and_cannot_be_undone(make, reviewing):
    agent = make(model=model("on"), safety={"ask": ["flip"]})
    agent.run(Switch(episodes=1))
    reviewer = reviewing(agent)
    expect(reviewer.item()).to_contain_text("Calls flip")
    reviewer.keys.press("y")
    expect(reviewer.dialog).to_contain_text("cannot be undone")
    reviewer.keys.press("Enter")
    expect(reviewer.dialog).to_have_count(0)
    assert len(agent.queue(kind="action")) == 1

    reviewer.keys.press("y")
    reviewer.press("Approve", within=reviewer.dialog)
    reviewer.sees("Action approved")
    assert agent.queue(kind="action") == []
    expect(reviewer.page.get_by_role("button", name="Undo")).to_be_disabled()


def test_a_conversation_folds_its_system_prompt_and_loads_no_remote_picture(make, reviewing):
    remote = "https://pictures.invalid/receipt.png"
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in (PIXEL, remote)]
    task = [
        {"role": "system", "content": "You are the shop's helper."},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, *pictures]},
    ]
    item = reviewing(answering(make, "A receipt.", task)).item()
    expect(item.get_by_text("What is this?")).to_be_visible()
    expect(item.get_by_text("You are the shop's helper.")).to_be_hidden()
    expect(item.get_by_role("img")).to_have_attribute("src", PIXEL)
    expect(item).to_contain_text(remote)


def test_an_answer_is_corrected_and_the_correction_is_taken_back(make, reviewing):
    agent = answering(make, "cards", "my loan", choices=TEAMS, score_range=[1, 5])
    [given] = agent.answers()
    reviewer = reviewing(agent, path=f"/answers/{given.id}")
    reviewer.sees(agent.explain(given.id).reason)
    reviewer.keys.type("e3")
    reviewer.sees("Corrected to")
    assert [(one.expected, one.score) for one in agent.answers()] == [("loans", 0)]
    reviewer.press("Take it back")
    reviewer.dialog.get_by_role("button", name="Take back").click()
    expect(reviewer.main).not_to_contain_text("Corrected to")
    assert corrections(agent) == {}


CORRECTION = "It ships on Friday."
NOTICE = "No later request can use this feedback"


def build_free_text_agent(make, user):
    """Returns the agent, and the id of its one answer."""
    agent = make(model=model("It ships on Monday."), learning={"lessons": False})
    return agent, agent.ask("When does it ship?", user=user).id


def get_stored_shares(agent, answer_id):
    return [feedback.share for feedback in agent.explain(answer_id).feedback]


def get_reached_users(agent):
    return [user for user in ("ann", "bob") if CORRECTION in agent.advise("When does it ship?", user=user).text]


@pytest.mark.parametrize("path", ["/", "/answers/{id}"])
@pytest.mark.parametrize(
    ("user", "question", "keys", "outcome", "expected"),
    [
        ("ann", "Only the user ann", [], "It is not shared.", ["ann"]),
        ("ann", "Only the user ann", ["Tab", "ArrowRight"], "It is shared with everyone.", ["ann", "bob"]),
        (None, "reaches no later request unless it is shared", [], NOTICE, []),
    ],
)
def test_a_free_text_correction_is_private_unless_the_reviewer_shares_it(
    make, reviewing, path, user, question, keys, outcome, expected
):
    agent, answer_id = build_free_text_agent(make, user)
    reviewer = reviewing(agent, path=path.format(id=answer_id))
    reviewer.item() if path == "/" else reviewer.wait_for("Why this answer")
    reviewer.keys.press("e")
    expect(reviewer.main.get_by_role("radio", name=question)).to_be_checked()
    reviewer.page.get_by_label("The right answer").fill(CORRECTION)
    for key in [*keys, "Control+Enter"]:
        reviewer.keys.press(key)
    expect(reviewer.main.locator(".sharing")).to_contain_text(outcome)
    expect(reviewer.main).not_to_contain_text(re.compile("share=|--share|`"))
    assert get_reached_users(agent) == expected
    is_shared = "bob" in expected
    assert get_stored_shares(agent, answer_id) == [is_shared]
    reviewer.page.goto(f"{reviewer.url}/answers/{answer_id}")
    reviewer.sees("It is shared with everyone." if is_shared else "It is not shared.")


def test_counting_feedback_does_not_grant_its_request_to_share_unless_the_reviewer_chooses_so(make, reviewing):
    agent, answer_id = build_free_text_agent(make, "ann")
    agent.feedback(answer_id, expected=CORRECTION, share=True, trusted=False)
    reviewer = reviewing(agent, path="/?kind=feedback")
    reviewer.sees("Asked to share it")
    reviewer.decide("y")
    assert get_reached_users(agent) == ["ann"]
    reviewer.keys.press("z")
    reviewer.item().get_by_role("radio", name="Everyone").check()
    reviewer.decide("y")
    reviewer.sees("It is shared with everyone.")
    assert get_reached_users(agent) == ["ann", "bob"]


def test_a_known_label_takes_one_key_and_applies_to_other_users(make, reviewing):
    agent = make(model=model("cards"), choices=TEAMS, learning={"lessons": False})
    answer_id = agent.ask("my loan", user="ann").id
    reviewer = reviewing(agent)
    expect(reviewer.item().get_by_role("radio")).to_have_count(0)
    reviewer.sees("A correction applies to every user.")
    reviewer.decide("3")
    assert get_stored_shares(agent, answer_id) == [None]
    assert agent.ask("my loan", user="bob").text == "loans"
    reviewer.page.goto(f"{reviewer.url}/answers/{answer_id}")
    expect(reviewer.main.locator(".sharing")).to_have_text("It applies to every user.")


def test_a_request_to_share_a_known_label_has_no_default_audience(make, reviewing):
    agent = make(model=model("cards"), choices=TEAMS, learning={"lessons": False})
    answer_id = agent.ask("my loan", user="ann").id
    agent.feedback(answer_id, expected="loans", share=True, trusted=False)
    reviewer = reviewing(agent, path="/?kind=feedback")
    reviewer.item()
    reviewer.keys.press("y")
    reviewer.sees("Choose whom this is for first.")
    reviewer.item().get_by_role("radio", name="Only the user ann").check()
    reviewer.decide("y")
    assert get_stored_shares(agent, answer_id) == [False]


@pytest.mark.parametrize("settings", [{}, {"choices": TEAMS}])
@pytest.mark.parametrize("roles", [["system", "user"], ["user"]])
def test_the_form_says_that_a_correction_is_limited_to_its_system_prompt(make, reviewing, settings, roles):
    task = [{"role": role, "content": "Route my loan."} for role in roles]
    reviewer = reviewing(answering(make, "cards", task, **settings))
    reviewer.item()
    reviewer.keys.press("e")
    hint = reviewer.main.get_by_text("only to requests with exactly this system prompt").filter(visible=True)
    expect(hint).to_have_count(roles.count("system"))


def build_agent_with_private_lesson(make):
    agent = make(model=model("It ships on Monday."), reflector=model(None, "Check the courier's schedule."))
    agent.feedback(agent.ask("When does it ship?", user="ann").id, 0, expected=CORRECTION, note="Wrong day.")
    return agent


@pytest.mark.parametrize(("verb", "status"), [("Approve", "On trial, in half of the prompts"), ("Pin", "Pinned")])
def test_a_private_lesson_is_shown_as_withheld_and_is_released_only_after_a_warning(make, reviewing, verb, status):
    agent = build_agent_with_private_lesson(make)
    reviewer = reviewing(agent, path="/changes")
    row = reviewer.main.get_by_role("listitem", name="Lesson L1")
    expect(row).to_contain_text("in no end user's prompt")
    row.get_by_role("button", name=verb).click()
    expect(reviewer.dialog).to_contain_text("may carry their data")
    reviewer.dialog.get_by_role("button", name="Cancel").click()
    assert [lesson.reach for lesson in agent.lessons()] == ["none"]
    row.get_by_role("button", name=verb).click()
    reviewer.dialog.get_by_role("button", name=verb).click()
    expect(row.locator(".badge")).to_have_text(status)
    expect(row.get_by_role("button", name="Approve")).to_have_count(0)
    assert [lesson.reach for lesson in agent.lessons()] == ["all"]


def test_an_active_lesson_that_is_withheld_is_not_shown_as_in_use(make, reviewing):
    lessons = [{"text": "Be exact.", "status": "active", "shared": False}]
    Path("policy.json").write_text(json.dumps({"safla_policy": 1, "lessons": lessons}))
    agent = make()
    agent.import_policy("policy.json")
    reviewer = reviewing(agent, path="/changes")
    row = reviewer.main.get_by_role("listitem", name="Lesson L1")
    expect(row.locator(".badge")).to_contain_text("used only where the reply is a label")
    row.get_by_role("button", name="Approve").click()
    reviewer.dialog.get_by_role("button", name="Approve").click()
    expect(row.locator(".badge")).to_have_text("In use")


def test_an_item_that_another_browser_has_open_is_reported_as_reserved(make, reviewing):
    first = reviewing(build_agent_with_private_lesson(make), path="/?kind=lesson")
    first.item()
    second = reviewing(url=first.url, path="/?kind=lesson")
    second.sees("Reserved by someone else")
    first.decide("y")
    second.sees("Nothing waits under Lessons")
    second.page.close()


def test_a_lesson_from_an_end_users_request_waits_for_approval(make, reviewing):
    lesson = "Check the courier's schedule before naming a day."
    agent = make(model=model("It ships on Monday."), reflector=model(None, lesson))
    agent.feedback(agent.ask("When does it ship?", user="ann").id, 0, expected=CORRECTION, note="Wrong day.")
    reviewer = reviewing(agent, path="/?kind=lesson")
    reviewer.sees(lesson, "check it for their data")

    def is_advised():
        """A lesson on trial is in a random half of the prompts."""
        return any(lesson in agent.advise("When does it ship?", user="bob").text for _ in range(20))

    assert not is_advised()
    reviewer.decide("y")
    assert is_advised()


def test_a_users_id_is_text_and_fits_a_phone(make, reviewing):
    agent, _ = build_free_text_agent(make, nasty("user"))
    reviewer = reviewing(agent, width=375)
    reviewer.item()
    reviewer.keys.press("e")
    expect(reviewer.main.get_by_role("group", name="Whom is this for?")).to_contain_text(nasty("user"))
    assert reviewer.page.locator("#bad, img[src=x], body script").count() == 0
    assert reviewer.page.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_address_of_no_answer_leads_to_the_search(make, reviewing):
    reviewer = reviewing(answering(make, "cards", "my card"), path="/answers/none")
    reviewer.press("Search the answers", "link")
    reviewer.sees("my card")
    reviewer.expect_refusals(404)


def test_the_complaints_are_listed_with_their_notes(make, reviewing):
    agent = answering(make, "cards", "my loan", "my card", choices=TEAMS)
    reviewer = reviewing(agent, path="/answers")
    reviewer.press("Complaints", "link")
    reviewer.sees("No complaints")
    agent.feedback(agent.answers("loan")[0].id, 0, note=nasty("note"))
    reviewer.page.reload()
    reviewer.sees("my loan", "<b id=bad>note</b>")
    expect(reviewer.main).not_to_contain_text("my card")


def test_a_long_list_of_answers_comes_a_page_at_a_time(make, reviewing):
    reviewer = reviewing(answering(make, "cards", *(f"ticket {number}" for number in range(30))), path="/answers")
    expect(reviewer.main.get_by_role("listitem")).to_have_count(25)
    reviewer.press("Show more")
    expect(reviewer.main.get_by_role("listitem")).to_have_count(30)
    expect(reviewer.main.get_by_role("listitem").last).to_contain_text("ticket 0")


def test_a_change_is_proposed_and_discarded_and_a_lesson_is_taught_and_retired(make, reviewing):
    agent = answering(make, "cards", "my card")
    reviewer = reviewing(agent, path="/changes")
    reviewer.wait_for("Changes")
    reviewer.keys.press("n")
    reviewer.press("Start the trial")
    expect(reviewer.dialog).to_contain_text("has those instructions already")
    reviewer.expect_refusals(400)
    reviewer.dialog.get_by_label("New instructions").fill("Be brief.")
    reviewer.dialog.get_by_label("Margin").fill("2")
    reviewer.keys.press("Enter")
    reviewer.sees("On trial")
    assert [(candidate.text, candidate.margin) for candidate in agent.candidates()] == [("Be brief.", 0.02)]
    reviewer.page.get_by_role("button", name="Discard").click()
    reviewer.press("Discard", within=reviewer.dialog)
    reviewer.sees("1 candidate did not pass")

    reviewer.press("Teach a lesson")
    reviewer.dialog.get_by_label("The lesson").fill("Refunds go to billing.")
    reviewer.press("Teach it")
    reviewer.press("Retire")
    reviewer.sees("1 retired lesson")
    assert [(lesson.text, lesson.status) for lesson in agent.lessons()] == [("Refunds go to billing.", "retired")]


def test_the_agent_and_the_tenant_are_picked_and_stay_in_the_address(make, reviewing):
    first = answering(make, "cards", "a task of the first", name="first")
    second = answering(make, "cards", "a task of nobody's", name="second")
    second.ask("a task of acme's", scope="acme")
    reviewer = reviewing(first, second)
    page = reviewer.page
    reviewer.sees("a task of the first")
    expect(page.get_by_label("Tenant")).to_have_count(0)
    page.get_by_label("Agent", exact=True).select_option("second")
    page.get_by_label("Tenant").select_option("acme")
    reviewer.sees("a task of acme's")
    reviewer.open("Answers")
    expect(page).to_have_url(f"{reviewer.url}/answers?agent=second&scope=acme")
    expect(reviewer.main.get_by_role("listitem")).to_have_text([re.compile("a task of acme's")])
    page.go_back()
    reviewer.wait_for("Review")


def test_each_empty_page_says_what_to_do_and_the_queue_fills_by_itself(make, reviewing):
    agent = answering(make, "cards")
    reviewer = reviewing(agent)
    advice = {
        "Overview": f"Point your OpenAI client at {reviewer.url}/v1",
        "Changes": "Propose new instructions, a lesson or another model",
        "Answers": f"Point your OpenAI client at {reviewer.url}/v1",
        "Review": "Nothing waits for you",
    }
    for name, text in advice.items():
        reviewer.open(name)
        reviewer.sees(text)
    agent.ask("my card")
    expect(reviewer.item()).to_contain_text("my card")

    reviewer.open("Overview")
    accuracy = reviewer.page.get_by_role("region", name="Accuracy", exact=True)
    expect(accuracy).to_contain_text(re.compile("Not known.*Label some answers"))
    expect(accuracy).not_to_contain_text("%")


def test_watching_shows_what_memory_would_have_answered_and_saved(make, reviewing):
    agent = make(model=model("cards"), choices=TEAMS, name="triage")
    with serving(agent, watch_only=True) as client:

        def ask():
            request = {"model": "triage", "messages": [{"role": "user", "content": "my loan"}]}
            return client.ok("POST", "/v1/chat/completions", json=request)["id"]

        agent.feedback(ask(), 0, expected="loans")
        ask()
        reviewer = reviewing(url=client.url, path="/overview")
        page = reviewer.page
        expect(page.get_by_text("Every request goes to the model as it came")).to_be_visible()
        expect(page.get_by_role("region", name="Memory would have answered")).to_contain_text("1of 2 watched")
        reviewer.sees("1 was a person's correction")
        expect(page.get_by_role("region", name="It would have saved")).to_contain_text("$0.00")
        reviewer.open("Answers")
        reviewer.press("Memory would have answered", "link")
        reviewer.sees("The agent answeredcards", "Memory would have answeredloans")
        page.close()


def test_the_overview_shows_negative_savings_what_memory_would_save_and_that_learning_waits(
    make, reviewing, monkeypatch
):
    monkeypatch.setattr("safla.projections.learning_usage.FREE_CALL_COUNT", 1)
    unpriced = model("cards")
    priced = ScriptedModel(lambda request: replace(unpriced.complete(request), cost_usd=0.25))
    agent = make(model=priced, choices=TEAMS, budget={"learning_share": 0})
    answers = [agent.ask(f"my card {index}") for index in range(100)]
    for given in answers[:4]:
        agent.feedback(given.id, 0, note="Wrong team.")
    shadow_count = agent.performance()["saved"]["with_memory"]["answers"]
    page = reviewing(agent, path="/overview").page
    for name, text in {
        "Extra calls": "Extra calls1in 100 answers, after 1 call for learning",
        "Net cost": "Net cost$0.25",
        "With memory on, it would save": f"${0.25 * (shadow_count - 1):.2f}",
        "Learning waits for its budget": "safla learn",
    }.items():
        expect(page.get_by_role("region", name=name, exact=True)).to_contain_text(text)
    chart = page.get_by_role("img", name="Money saved each day")
    assert chart.locator("text").all_text_contents()[:3] == ["-$0.30", "-$0.15", "$0.00"]
    expect(chart.locator("rect.series-1").last).to_have_attribute("y", "0%")


def test_a_bar_chart_draws_positive_and_negative_values_on_opposite_sides_of_zero(make, reviewing):
    page = reviewing(make(), path="/overview").page
    bars = page.evaluate("""async () => {
        const { barChart } = await import("/static/charts.js");
        const columns = [4, -2].map((value) => ({ label: "day", values: [value] }));
        const rectangles = barChart("Net", ["Net"], columns)[1].querySelectorAll("rect");
        return [...rectangles].map((bar) => [bar.getAttribute("y"), bar.getAttribute("height")]);
    }""")
    assert bars == [["0%", "50%"], ["50%", "25%"]]


def nasty(name):
    return f"<b id=bad>{name}</b><img src=x onerror=alert(1)><script>alert(1)</script>{'W' * 40}"


def test_html_is_text_on_every_page_and_nothing_is_wider_than_a_phone(make, reviewing):
    task, present, proposed, lesson, note, scope = map(nasty, ["task", "old", "new", "lesson", "note", "scope"])
    agent = with_a_duel(make, task, present, proposed, scope=scope, choices=[present, proposed])
    [given] = agent.answers(scope=scope)
    agent.feedback(given.id, 0, expected=proposed, note=note, scope=scope, trusted=False)
    agent.teach(lesson, scope=scope)
    reviewer = reviewing(agent, width=375)
    page = reviewer.page

    def check(*texts):
        reviewer.sees(*texts)
        reviewer.unfold()
        assert page.locator("#bad, img[src=x], body script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375

    page.get_by_label("Tenant").select_option(label=scope)
    check("Which answer is better?", task, present, proposed)
    reviewer.decide("1")
    check("An end user said", task, present, proposed, note)
    reviewer.decide("s")
    check("Was this answer right?", task, present, proposed)
    reviewer.decide("2")
    check("Labelled “<b id=bad>new</b>", task)
    reviewer.open("Overview")
    check("Accuracy over time")
    reviewer.open("Changes")
    check(task, present, proposed, lesson)
    reviewer.open("Answers")
    page.get_by_role("searchbox").fill(task)
    reviewer.keys.press("Enter")
    reviewer.press("Forget all with this text")
    expect(reviewer.dialog).to_contain_text(task)
    check(task, present)
    reviewer.keys.press("Escape")
    reviewer.press("task", "link")
    reviewer.wait_for("Why this answer")
    check(task, present, proposed, note)
