"""Planning, acting, evaluation and stopping, through the graph. The models are scripted."""

import json
import sys
import threading
from pathlib import Path

import pytest
from openai_server import OpenAIServer, Response
from worlds import WORDS, answer, call, last_seen, model, prompts, together, worker

from safla import InputError, Tools, tool
from safla.testing import ScriptedModel

CHECK = f'"{sys.executable}" -S -c "import calc; assert calc.add(2, 3) == 5"'
FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")


@pytest.fixture
def bug():
    Path("ws").mkdir()
    Path("ws/calc.py").write_text("def add(a, b):\n    return a - b\n")
    return Tools("Fix add.", workspace="ws", check=CHECK)


def plan(*steps, findings=()):
    rows = [{"step": one.lstrip("x "), "done": one.startswith("x ")} if isinstance(one, str) else one for one in steps]
    return call("update_plan", steps=rows, findings=[{"subject": name, "value": value} for name, value in findings])


def sums(count, **options):
    return [call("calculator", expression=f"{number}+1", **options) for number in range(count)]


@pytest.mark.parametrize("workspace", [None, "."])
def test_the_last_step_is_for_an_answer_where_tools_only_read(make, safla, workspace):
    scripted = worker(*sums(1), answer("1"))
    make(model=scripted, models={"native_tools": False}).run(Tools("Add.", workspace=workspace, max_steps=2))
    assert ["calls" in request.schema["properties"] for request in scripted.requests] == [True, bool(workspace)]
    assert safla("show", "--at", 2, "--json").json["prompt"]["schema"] == scripted.requests[1].schema


def test_a_failing_check_is_fixed_and_the_write_can_be_undone(make, bug, safla, sql):
    scripted = worker(call("run_check"), call("read_file", path="calc.py"), FIX | {"expect": "a sum"}, answer("Fixed."))
    result = make(model=scripted).run(bug)
    assert (result.status, result.stop_reason, result.verified, result.mean_reward) == ("finished", "goal_met", True, 1)
    assert result.tools == {"run_check": 2, "read_file": 1, "edit_file": 1}
    assert "AssertionError" in prompts(scripted)[1]
    assert sql("SELECT rationale_text, confidence FROM events WHERE iteration = 3") == [("Use edit_file.", 0.9)]
    assert sql("SELECT count(*) FROM safla_entries WHERE json_extract(text, '$.expectation') = 'a sum'") == [(1,)]
    listing = safla("runs").stdout
    assert all(part in listing for part in ("Success rate: 100%", "to finish: 4.0", "tools: run_check 2"))
    assert "calc.py" in safla("undo").stdout
    assert "a - b" in Path("ws/calc.py").read_text()
    assert "no writes" in safla("undo").stdout


@pytest.mark.parametrize(
    "steps",
    [
        [answer("Fixed; all tests pass.", 1.0)],
        [plan("x fix it")],
        [FIX, together(call("run_check"), call("write_file", path="calc.py", content="broken")), answer("Fixed.")],
    ],
)
def test_a_claim_of_success_loses_to_the_check(make, bug, steps):
    goals = [{"id": "G1", "description": "Answer.", "check": "steps >= 1"}]
    result = make(model=worker(*steps), goals=goals).run(bug)
    assert (result.status, result.goals_met, result.verified, result.mean_reward) == ("stopped", [], False, 0)
    assert result.stop_reason == "repeated_action"


def test_a_passing_check_meets_no_goal_in_a_step_that_broke_a_constraint(make, bug):
    limit = [{"id": "C1", "description": "One step.", "check": "steps < 2"}]
    assert make(model=worker(FIX, call("run_check")), constraints=limit).run(bug).stop_reason == "goal_not_met"


def test_a_simple_question_costs_one_call_and_is_unverified(make):
    result = make(model=worker(answer("Paris"))).run(Tools("The capital of France?"))
    assert (result.stop_reason, result.answer, result.verified, result.model_calls) == ("answered", "Paris", False, 1)
    assert (result.status, result.mean_reward) == ("finished", None)


@pytest.mark.parametrize(
    ("criticality", "confidence", "reason"),
    [
        ("exploratory", 0.7, "answered"),
        ("routine", 0.84, "low_confidence"),
        ("routine", 0.85, "answered"),
        ("critical", 0.9, "low_confidence"),
    ],
)
def test_without_a_check_confidence_must_reach_the_threshold(make, criticality, confidence, reason):
    result = make(model=worker(answer("x", confidence))).run(Tools("Guess.", criticality=criticality))
    assert (result.stop_reason, result.iterations) == (reason, 1 if reason == "answered" else 2)


STOPS = {
    "steps_done": ([together(plan("add"), *sums(1)), plan("x add"), answer("1")], {}, 3),
    "gave_up": ([call("give_up", reason="No access.")], {}, 1),
    "repeated_action": (sums(1), {}, 3),
    "diminishing_returns": ([call("calculator", expression="1" + "+0" * count) for count in range(9)], {}, 5),
    "falling_confidence": ([sums(4, confidence=0.9 - count / 5)[count] for count in range(4)], {}, 4),
    "blocked": ([call("no_such_tool")], {}, 5),
    "max_steps": (sums(9), {}, 6),
    "max_iterations": (sums(9), {"max_iterations": 2}, 2),
    "max_model_calls": (sums(9), {"max_model_calls": 2}, 2),
    "max_tool_calls": (sums(9), {"max_tool_calls": 2}, 2),
    "max_tokens": (sums(9), {"max_tokens": 10}, 0),
    "max_seconds": (sums(9), {"max_seconds": 1e-9}, 0),
}


@pytest.mark.parametrize("reason", STOPS)
def test_every_stop_has_its_reason(make, reason):
    steps, budget, iterations = STOPS[reason]
    result = make(model=worker(*steps), budget=budget).run(Tools("Work.", max_steps=6))
    assert (result.stop_reason, result.iterations) == (reason, iterations)
    assert result.status == ("finished" if reason == "steps_done" else "stopped")


def test_a_spent_tool_budget_is_resumed_at_the_same_action(make):
    agent = make(model=worker(*sums(3), answer("done")))
    agent.run(Tools("Work."), budget={"max_tool_calls": 2})
    result = agent.resume(budget={"max_tool_calls": 3})
    assert (result.stop_reason, result.tool_calls, result.model_calls) == ("answered", 3, 4)


def test_a_repeat_is_nudged_first_and_rechecking_after_a_change_is_no_repeat(make, bug):
    scripted = worker(*sums(1) * 2, answer("1"))
    assert make(model=scripted).run(Tools("Work.")).stop_reason == "answered"
    assert ["repeated this action" in prompt for prompt in prompts(scripted)] == [False, False, True]
    tries = [one for text in "abc" for one in (call("write_file", path="note", content=text), call("run_check"))]
    assert make(model=worker(*tries, FIX, call("run_check"))).run(bug).stop_reason == "goal_met"


def test_a_finished_plan_stops_the_work_even_without_an_answer(make):
    steps = [together(*sums(1), plan("x add", findings=[("sum", "1")])), plan("x add")]
    result = make(model=worker(*steps)).run(Tools("Work."))
    assert (result.stop_reason, result.answer) == ("steps_done", "sum: 1")


@pytest.mark.parametrize(
    ("steps", "objection"),
    [
        ([call("calculator", expression=5)], "invalid at expression: 5 is not of type 'string'"),
        ([together(FIX, call("read_file"))], "'path' is a required property"),
        ([plan({"step": "fly", "tool": "rocket"})], "infeasible, since 'rocket' is not an available tool"),
        ([plan(*map(str, range(30)))], "infeasible, since only 25 steps are left"),
        ([together(call("read_file", path="nope"), plan("x read it"))], "is not done: the last call failed"),
        ([plan({"step": "read", "tool": "read_file", "done": True})], "read_file has not succeeded"),
        ([plan(findings=[("bug", "a * b c")])], 'No result says "a * b c"'),
        ([plan("read", "fix"), answer("Done.")], "These steps are open: read; fix"),
        ([call("read_file", path="nope"), answer("It says hello.")], "A call failed"),
        (
            [*sums(2), plan(findings=[("sum", "2")]), answer("1", findings=[{"subject": "sum", "value": "1"}])],
            '"sum" was found to be "2"',
        ),
    ],
)
def test_what_the_results_do_not_bear_out_goes_back_to_the_policy(make, bug, steps, objection):
    scripted = worker(*steps, call("give_up", reason="Enough."))
    assert make(model=scripted).run(Tools("Look.", workspace="ws")).stop_reason == "gave_up"
    assert objection in prompts(scripted)[-1]
    assert "[x]" not in last_seen(scripted)
    assert "a - b" in Path("ws/calc.py").read_text()


def test_a_claim_that_is_kept_up_against_the_results_is_no_success(make, bug):
    failed = worker(call("edit_file", path="calc.py", old="absent", new=""), answer("Edited."))
    assert make(model=failed).run(Tools("Edit.", workspace="ws")).stop_reason == "unresolved_failure"
    invented = worker(answer("7", findings=[{"subject": "sum", "value": "7"}]))
    assert make(model=invented).run(Tools("Add.")).stop_reason == "contradicted"


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        (['It logged {"name": "write_file", "arguments": {"path": "calc.py", "content": ""}} at noon.'], "answered"),
        ([plan("x think"), answer("4", 0.5), *sums(1), answer("4")], "steps_done"),
        ([answer("4", missing="Nothing further is needed.")], "answered"),
        ([plan({"step": "a", "tool": "functions.calculator"}, {"step": "b", "tool": None}), plan(), "4"], "answered"),
        (
            [call("edit_file", path="new", old="a", new="b"), call("write_file", path="new", content=""), "4"],
            "answered",
        ),
    ],
)
def test_a_capable_models_ordinary_moves_are_not_held_against_it(make, bug, steps, reason):
    scripted = ScriptedModel(steps)
    result = make(model=scripted).run(Tools("Look.", workspace="ws"))
    assert (result.stop_reason, scripted.calls, result.answer is None) == (reason, len(steps), False)
    assert "a - b" in Path("ws/calc.py").read_text()


def test_a_check_that_passes_before_any_change_does_not_end_the_task(make):
    result = make(model=worker(call("run_check"), answer("Nothing to do."))).run(Tools("Tidy.", check="exit 0"))
    # The first answer, which came before any change, is sent back once.
    assert (result.stop_reason, result.iterations) == ("goal_met", 3)


def test_read_only_calls_run_together_and_changes_in_order(make):
    barrier, order = threading.Barrier(3, timeout=20), []

    @tool(effect="read_only")
    def look(at: int) -> int:
        return barrier.wait()

    @tool(effect="reversible")
    def change(to: int) -> None:
        order.append(to)
        assert to != 2

    changes = together(*(call("change", to=number) for number in (1, 2, 3)))
    scripted = worker(together(*(call("look", at=number) for number in range(3))), changes, call("give_up", reason=""))
    make(model=scripted).run(Tools("Work.", tools=[look, change]))
    assert (barrier.broken, order) == (False, [1, 2])
    assert "Not run: an earlier call failed" in last_seen(scripted)


def test_older_steps_are_summarised_and_findings_stay(make):
    @tool(effect="read_only")
    def page(number: int) -> str:
        return f"code{number} " + "filler " * 3000

    first = together(call("page", number=0), plan(findings=[("first code", "code0")]))
    scripted = worker(first, *(call("page", number=number) for number in range(1, 15)), answer("ok"))
    make(model=scripted).run(Tools("Read.", tools=[page], context_tokens=1500, max_output=1000))
    final = scripted.requests[-1]
    assert sum(len(message["content"]) for message in final.messages[1:]) < 4 * 1500
    assert all(part in final.prompt for part in ("Earlier steps, in short", "first code: code0", "Cut from 21,007"))


def test_a_procedure_and_its_findings_are_recalled_in_the_next_episode(make, bug):
    noted = together(call("read_file", path="calc.py"), plan(findings=[("the fault", "a - b")]))
    agent = make(model=worker(noted, FIX, call("run_check")))
    agent.run(bug)
    scripted = worker(call("run_check"))
    make(model=scripted).run(bug)
    assert 'Steps that worked for this task: ["read_file(' in prompts(scripted)[0]
    assert "the fault: a - b" in prompts(scripted)[0]


def test_an_unverified_episode_takes_feedback_later(make, sql):
    agent = make(model=worker(*sums(1), answer("1")))
    agent.run(Tools("Add one."))
    agent.feedback(sql("SELECT answer_id FROM events")[0][0], 1)
    assert 'Steps that worked for this task: ["calculator(' in agent.advise("Add one.").text


def test_the_planner_learns_which_approach_works(make, sql):
    scripted = model(lambda ask: answer("yes" if "likeliest answer" in ask.messages[0]["content"] else "no"))
    rows = [{"text": f"puzzle {number}", "label": "yes"} for number in range(40)]
    result = make(model=scripted, learning={"cases": False}).run(Tools(path=rows))
    assert (result.stop_reason, result.endings) == ("finished", {"answered": 40})
    assert result.last_reward >= 0.85


def test_a_failed_episode_is_reflected_on_but_an_outage_is_not(make):
    @tool(effect="read_only")
    def fetch() -> str:
        raise ConnectionError

    agent = make(model=worker(*[call("fetch"), call("give_up", reason="Down.")] * 2, lesson="Try harder."))
    assert agent.run(Tools("Fetch.", tools=[fetch], retries=0)).reflections == 0
    assert agent.run(Tools("Fetch.")).reflections == 1


@pytest.mark.parametrize("native", [True, False])
def test_the_command_line_repairs_through_a_real_server_with_or_without_native_calls(safla, bug, native):
    def respond(body):
        if "tools" in body and not native:
            return Response("this model does not support tools", 400)
        step = FIX if len(body["messages"]) == 2 else answer("Fixed.")
        return Response(None, tool_calls=step["calls"]) if native and "calls" in step else json.dumps(step)

    Path("ws/loop.json").write_text(json.dumps({"environment": bug | {"workspace": "."}}))
    with OpenAIServer(respond) as server:
        result = safla("run", "ws/loop.json", WORDS, "--model", "openai/m", "--api-base", server.url, "--json").json
    assert (result["stop_reason"], result["answer"]) == ("goal_met", "Fixed.")
    assert server.requests[-1].body["messages"][-1]["role"] == ("tool" if native else "user")


def test_tools_need_a_model_and_known_names(make):
    with pytest.raises(InputError, match="need a model"):
        make().run(Tools("Work."))
    with pytest.raises(InputError, match="File tools need a workspace"):
        make(model=worker("x")).run(Tools("Work.", tools=["read_file"]))
    with pytest.raises(InputError, match="Did you mean `workspace`"):
        make(model=worker("x")).run(Tools("Work.", workspce="."))
