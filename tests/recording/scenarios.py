"""Seeded uses of SAFLA. Each works in an empty folder, and returns what its caller saw."""

import itertools
import json
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from recording import cast
from recording.cast import agent, answer, call, model, player, router, shouter, tickets, words, write_csv
from recording.reading import command, query
from safla import Dataset, Outcome, Tools
from safla.graph import build_graph

COUNTER = {
    "goals": [{"id": "G1", "description": "Reach 100.", "check": "value >= 100"}],
    "constraints": [{"id": "C1", "description": "Stay within 120.", "check": "value <= 120"}],
    "environment": {"kind": "counter"},
    "learning": {"evidence": "step"},
}
TEAM = {"north": {"instructions": "You are north."}, "south": {"instructions": "You are south.", "tools": []}}


def dataset():
    """Choices, memory that earns its share, and answers corrected in a file."""
    with agent("dataset", model=router(blind_to="loans")) as routing:
        result = routing.run(write_csv("tickets.csv", tickets(24)), seed=1)
        command("export", "answers", "-o", "answers.jsonl")
        rows = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
        Path("answers.jsonl").unlink()
        corrected = routing.import_feedback([rows[0] | {"correction": "login"}, rows[1] | {"score": 0.5}])
        return [result, corrected, routing.lessons(), routing.performance()]


def narrow_lesson():
    """A lesson for one kind of task, on a randomised trial, and handed on to another agent."""
    narrow = {"critique": "Loans go astray.", "lesson": "Loans go to the lending desk.", "only_like": [1, 2, 3]}
    learning = {"cases": False, "replay": False}
    with agent("narrow", model=router(lesson=narrow, blind_to="loans"), learning=learning) as routing:
        seen = [routing.run(tickets(22, seed=2)), routing.lessons()]
        routing.policy().pin("L1")
        routing.policy().export("lessons.json")
    with agent("heir") as heir:
        return [*seen, heir.policy().load("lessons.json"), *(heir.advise(text) for text in cast.TOPICS.values())]


def memory_alone():
    """No model: remembered history, a full memory, scores without answers, and a row with no answer."""
    with agent("memory", learning={"max_cases": 8}) as remembering:
        count = remembering.remember(tickets(6, seed=2))
        rows = [*tickets(8), {"text": "card chip", "label": ""}]
        return [count, remembering.run(Dataset(rows, reveal="score")), remembering.ask("loan repay")]


def tiers():
    models = [router("small", blind_to="login"), router("large")]
    learning = {"cases": False, "lessons": False, "exploration": 0.2}
    with agent("tiers", tiers=models, learning=learning) as tiered:
        return [tiered.run(write_csv("tickets.csv", tickets(20)), seed=2), tiered.performance()]


def strategies():
    variants = {"loud": "Shout it.", "quiet": "Whisper it."}
    seen = []
    for bandit in ("thompson", "greedy"):
        learning = {"bandit": bandit, "lessons": False}
        with agent(bandit, model=shouter(), strategies=variants, learning=learning, seed=3) as choosing:
            seen += [choosing.run(words(10)), choosing.ask("hello", strategy="quiet"), choosing.performance()]
    return seen


def trial():
    """A lesson accepted by replay and held for review, a new model that tries it again, and a person's changes."""
    with agent("trial", model=shouter(), learning={"review": True}) as learner:
        seen = [learner.run(write_csv("words.csv", words(17))), learner.lessons()]
        policy = learner.policy()
        policy.approve("L1")
        learner.teach("Be polite.")
        learner.teach("Be brief.", trial=True)
        policy.export("lessons.json")
        seen += [
            policy.rollback(1),
            policy.versions(),
            policy.origin("L1"),
            json.loads(Path("lessons.json").read_text()),
        ]
    with agent("trial", model=shouter(name="newer")) as renewed:
        seen += [renewed.feedback(renewed.ask("word90").id, 1), renewed.lessons()]
    with agent("heir", model=shouter()) as heir:
        return [*seen, heir.policy().load("lessons.json"), heir.ask("word91")]


def classic():
    """The one-step rule with a model, on a dataset and on feedback."""
    lessons = (f"Follow rule {number}." for number in itertools.count())
    scripted = router(lesson=lambda _: next(lessons), blind_to="loans")
    with agent("classic", model=scripted, learning={"evidence": "step", "cases": False}) as learner:
        result = learner.run(tickets(8))
        return [result, learner.feedback(learner.ask("loan repay").id, 0.4), learner.lessons()]


def counter():
    with agent("counter", "", monitor={"drift_threshold": 0.3}, **COUNTER) as counting:
        return [counting.run(), counting.run(), counting.lessons()]


def serving():
    """Every kind of feedback, in two scopes, with reflection left for `learn`, and a frozen policy."""
    with agent("serving", model=shouter(), scorer="exact", score_range=[1, 5]) as server:
        answers = [server.ask(row["text"]) for row in words(16)]
        seen = [*answers, *(server.feedback(one.id, 1, expected=f"{one.text.upper()}!", wait=False) for one in answers)]
        seen.append(server.learn())
        first, second = (server.ask(task, scope="acme") for task in ("good day", "good night"))
        seen += [
            server.feedback(first.id, signal="positive", key="ann", metadata={"channel": "web"}),
            server.feedback(first.id, signal="positive", key="ann"),
            server.feedback(first.id, better_than=second.id),
            server.feedback(second.id, implicit="edited", type="delayed"),
            server.feedback(second.id, note="Too quiet."),
            *(server.feedback(second.id, expected=text) for text in ("sleep well", "bye", "sleep well")),
        ]
        advice = server.advise("good evening", scope="acme")
        server.answered(advice.id, "evening")
        seen += [advice, server.feedback(advice.id, 5), server.performance(), server.performance(scope="acme")]
    with agent("serving", model=shouter(), learning={"enabled": False}) as frozen:
        return [*seen, frozen.feedback(frozen.ask("word50").id, 0, expected="other"), frozen.run(words(2, 60))]


def structured():
    """A schema, a judge, an unusable reply, and alerts for tokens and for a budget."""
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    rows = [{"text": f"I live in {city}", "label": {"city": city}} for city in ("Oslo", "Lima", "Nowhere", "Pune")]
    scripted = model(lambda request: answer({} if "Nowhere" in request.task else {"city": "Oslo"}))
    limits = {"monitor": {"tokens_per_iteration": 50}, "budget": {"max_iterations": 4}}
    with agent("structured", "Find the city.", model=scripted, answer_schema=schema, **limits) as extractor:
        seen = [extractor.run(rows), extractor.ask("I live in Rome")]
    with agent("judged", model=shouter(), models={"rationale": False}) as judged:
        return [*seen, judged.run(Dataset(words(2), scorer="judge"))]


def failed_reflections():
    """An outage, a reply that cannot be read, no lesson, one too long, one that stays, and its twin."""
    replies = iter([cast.outage(None), {"nothing": 1}, None, "word " * 400, "Mind the gap.", "Mind the gap."])
    with agent("reflections", model=shouter(lambda _: next(replies, None))) as learner:
        for number, scope in enumerate(["down", "garbled", "empty", "long", "twins", "twins"]):
            learner.feedback(learner.ask(f"word{number}", scope=scope).id, 0, note=f"Wrong {number}.")
        return [learner.result(), learner.learn(scope="down"), learner.lessons(scope="twins")]


def approvals():
    """A denial, then an approval, a rejection and an edit."""
    mails = [call("send_mail", to=name) for name in ("rm -rf /", "ann", "bob", "cy")]
    with agent("approvals", model=player(*mails, answer("Sent."), lesson="Ask before you write.")) as mailer:
        return [
            mailer.run(Tools("Write to everyone.", tools=[cast.send_mail])),
            mailer.resume(approve=True),
            mailer.resume(reject="Not Bob."),
            mailer.resume(edit={"to": "di"}),
            Path("effects.log").read_text(),
        ]


def healing():
    """Retries and a fallback that works, and then an outage, with tool calls asked for as JSON."""
    work = Tools("Is it open?", tools=[cast.fetch, cast.mirror], retries=1, backoff=0)
    with agent("healing", model=player(call("fetch", page="shop"), answer("Open."))) as reader:
        healed = reader.run(work)
    scripted = player(call("fetch", page="lost"), call("give_up", reason="It is down."))
    with agent("healing", model=scripted, models={"native_tools": False}) as reader:
        return [healed, reader.run(work)]


def repair():
    """A plan, findings, writes and a check. The work is undone, and recalled when it is done again."""
    Path("project").mkdir()
    Path("project/calc.py").write_text("def add(a, b):\n    return a - b\n")
    findings = [{"subject": "the fault", "value": "a - b"}]
    steps = [
        call("read_file", path="calc.py"),
        call("update_plan", steps=[{"step": "fix it", "tool": "edit_file", "done": False}], findings=findings),
        call("run_check"),
        call("write_file", path="note.txt", content="fixing"),
        call("edit_file", path="calc.py", old="a - b", new="a + b"),
        call("run_check"),
    ]
    work = Tools("Fix add.", workspace="project", check="grep -q 'a + b' calc.py")
    with agent("repair", model=player(*steps)) as repairer:
        return [repairer.run(work), repairer.undo(), repairer.run(work)]


def documents():
    """Scored tasks from a file, answered from documents, with a last step that offers no tools."""
    Path("pages").mkdir()
    Path("pages/hours.md").write_text("# Hours\n\nThe shop opens at nine.\n")
    rows = [{"text": "When does the shop open?", "label": "nine"}, {"text": "When does it shut?", "label": "five"}]
    scripted = player(call("search_documents", query="shop hours"), answer("nine", sources=["hours.md"]))
    with agent("documents", model=scripted) as reader:
        return [reader.run(Tools(path=write_csv("questions.csv", rows), documents="pages", max_steps=2))]


def team_lead():
    parts = [call("delegate", agent="north", task="Do n."), call("delegate", agent="south", task="Do s.")]
    members = {
        "You are north.": [call("send_mail", to="ann"), call("send_mail", to="bob"), answer("N")],
        "You are south.": [call("calculator", expression="6*7"), answer("S")],
    }
    return agent("team", model=player(*parts, answer("merged"), team=members))


def team():
    """One delegate at a time, with approvals relayed through the lead."""
    with team_lead() as lead:
        first = lead.run(Tools("Do both.", team=TEAM, tools=[cast.send_mail]))
        return [first, lead.resume(approve=True), lead.resume(edit={"to": "di"})]


def privacy():
    """Redaction, and forgetting a case that one lesson quotes and that other answers had in view."""
    scripted = model(lambda request: f"about {request.task}", "Zebediah would like a loan: say loans.")
    with agent("privacy", model=scripted, redact=cast.mask_numbers) as discreet:
        card = discreet.ask("card 4929 was lost")
        discreet.feedback(card.id, 1, metadata={"phone": "5550"})
        loan = discreet.ask("Zebediah would like a loan")
        discreet.feedback(loan.id, 0, expected="loans", note="Call 5551.")
        seen = [card, discreet.ask("Mary wants a big loan"), discreet.ask("card 1111 was lost")]
        seen += [discreet.forget(loan.id, dry_run=True), discreet.forget(containing="Zebediah")]
        return [*seen, discreet.lessons(), discreet.advise("Tom wants a big loan")]


def forks():
    """With no change, with an action, of a fork, and of an environment that cannot be rewound."""
    with agent("forks", model=router(blind_to="loans")) as forking:
        run = forking.run(write_csv("tickets.csv", tickets(6)))
        changed = forking.fork(run.run_id, at=2, action="login")
        seen = [run, changed, forking.fork(changed.run_id, at=4, seed=9, learning={"cases": False})]
        seen += [forking.fork(run.run_id, at=0), command("compare", run.run_id, changed.run_id)]
    with agent("switch", model=model(lambda _: "on"), environment={"kind": "recording.cast:Switch"}) as flipping:
        return [*seen, flipping.run(), flipping.fork(at=2), flipping.resume(approve=True)]


def drift():
    """Reward falls: the alarm tries an accepted lesson again, and lets a new one in provisionally."""
    numbers = itertools.count()

    def lesson(_):
        return f"Adapt in way {next(numbers)}." if query("SELECT id FROM safla_entries WHERE kind = 'alert'") else None

    Path("old.json").write_text('{"lessons": [{"text": "An old truth.", "status": "active"}]}')
    with agent("drift", model=model(lambda _: "x", lesson), learning={"cases": False}) as drifting:
        for number in range(75):
            if number == 50:
                drifting.policy().load("old.json")
            drifting.feedback(drifting.ask(f"task {number}").id, float(number < 50))
        return [drifting.result(), drifting.lessons()]


def own_graph():
    """Each method of `Stage`, and a fork that LangGraph makes from a checkpoint."""
    nodes = {
        "select_action": lambda state, stage: stage.act(state["tick"], f"It says {stage.task}", 0.5),
        "gate": lambda state, stage: stage.deny("Too small.") if stage.action < 5 else stage.run(),
        "execute": lambda state, stage: stage.outcome(Outcome(50, "Half way.")),
        "reflect": lambda state, stage: stage.teach("Take large steps."),
        "monitor": lambda state, stage: stage.stop("enough") if stage.reward == 50 else stage.run(),
    }
    graph = build_graph(InMemorySaver(), nodes=nodes)
    config = {"configurable": {"thread_id": "own"}}
    with agent("own", environment={"kind": "counter"}) as counting:
        states = [graph.invoke({}, config, context=counting)]
        earlier = next(state for state in graph.get_state_history(config) if state.next == ("perceive",))
        states.append(graph.invoke(None, graph.update_state(earlier.config, {}), context=counting))
    return [{key: state[key] for key in ("run_id", "node", "stop_reason", "scope")} for state in states]


ALL = {
    scenario.__name__: scenario
    for scenario in (
        dataset,
        narrow_lesson,
        memory_alone,
        tiers,
        strategies,
        trial,
        classic,
        counter,
        serving,
        structured,
        failed_reflections,
        approvals,
        healing,
        repair,
        documents,
        team,
        privacy,
        forks,
        drift,
        own_graph,
    )
}
