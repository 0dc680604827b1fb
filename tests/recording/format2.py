"""The databases in stored/format2: how they were written, and how a test restores and reads one.

Only a release that writes format 2, such as commit 9b241eb, can record them. In tests/, run that release's interpreter:
`RELEASE/.venv/bin/python -m recording.format2`. Existing dumps are never overwritten.

NAME.sql.gz is the database. NAME.json.gz has the files beside it, and what the release read from it.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from safla_server import KEYS, REVIEW_KEY, SERVE_KEY, serving

from recording import cast, ledgers, pauses
from recording.reading import DB, STORED, command, neutral, query, save, save_text
from safla.testing import ScriptedModel

DIRECTORY = STORED / "format2"
EXPORTS = ("lessons.json", "policy.json")
PAUSED_RUNS = ("waiting", "spent")
"""Keys of `pauses.ALL`."""
FALLBACK_REPLY = "Please contact our help desk, and we will look into it."
ORDER_TOOL = {"type": "function", "function": {"name": "get_order", "parameters": {"type": "object"}}}
ROUTING_PROMPT = {"role": "system", "content": "Reply with the name of a team."}


def restore_database(name):
    """Write the dump `name` to .safla/safla.db in the working directory, and return its recording."""
    return ledgers.restore(name, DIRECTORY)


def open_support_agent(**settings):
    """Open the free-text agent of the `gateway` and `python` dumps."""

    def reply(request):
        if request.role == "reflector":
            return {"critique": "The model lacks the customer's record.", "lesson": None}
        return "Your parcel goes to 12 Quince Lane." if request.messages[-1]["role"] == "tool" else FALLBACK_REPLY

    return cast.agent("support", "Help the customer.", **{"model": ScriptedModel(reply), **settings})


def open_router_agent(**settings):
    """Open the label agent of the `gateway` and `python` dumps. Its model always answers `billing`."""
    defaults = {"model": cast.model(lambda _: "billing"), "choices": ["billing", "cards", "loans"]}
    return cast.agent("router", **defaults | settings)


def open_shouter_agent(lesson="Shout the word.", **settings):
    """Open the agent of the `served_lessons` and `dataset` dumps. Its reflector proposes `lesson`."""
    return cast.agent("shouter", "Repeat the word.", **{"model": cast.shouter(lesson), **settings})


def write_gateway_traffic():
    with open_support_agent() as support, open_router_agent() as router, serving(support, router, keys=KEYS) as http:

        def complete(model, *messages, **parameters):
            turns = [{"role": "user", "content": turn} if isinstance(turn, str) else turn for turn in messages]
            body = {"model": model, "messages": turns, **parameters}
            return http.ok("POST", "/v1/chat/completions", SERVE_KEY, json=body)

        def send_feedback(answer, **fields):
            http.ok("POST", "/v1/feedback", SERVE_KEY, json={"id": answer["id"], **fields})

        send_feedback(complete("support", "What is my balance?", user="ann"), expected="Your balance is 812 euros.")
        send_feedback(complete("support", "When does my contract end?"), expected="Your contract ends on 3 March.")
        send_feedback(complete("support", "My passport is X99812. Am I verified?", user="cyd"), score=1)
        send_feedback(complete("support", "I am Dee Okafor. Why was I charged?"), score=0, note="Dee paid in May.")
        held = complete("support", "Can I get a refund?", user="eve")
        send_feedback(held, expected="Eve gets 500 euros back.", trusted=False)
        reviewed = complete("support", "What are your opening hours?", user="fay")
        correction = {"expected": "We open at nine, and close at five."}
        http.ok("POST", f"/v1/answers/{reviewed['id']}/feedback", REVIEW_KEY, json=correction)
        complete("support", "Is my locker code still 7731?", user="gus")

        call = {"id": "call_1", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
        tool_turns = [
            "Where is my parcel?",
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "Bob Marsh, 12 Quince Lane, card ending 4417"},
        ]
        send_feedback(complete("support", *tool_turns, tools=[ORDER_TOOL], user="bob"), score=0)

        send_feedback(complete("router", ROUTING_PROMPT, "Ann lost her card", user="ann"), expected="cards")
        send_feedback(complete("router", ROUTING_PROMPT, "I want a mortgage"), expected="loans")
        asked = http.ok("POST", "/v1/ask", SERVE_KEY, json={"agent": "router", "task": "The chip is broken"})
        send_feedback(asked, expected="cards")


def write_python_traffic():
    with open_support_agent() as support:
        support.feedback(support.ask("Which team handles a lost card?").id, expected="cards")
        support.feedback(support.ask("What is my balance?").id, expected="Your balance is 812 euros.")
        named = support.ask("Which plan am I on?", metadata={"user_id": "ann"})
        support.feedback(named.id, expected="gold plan")
        with_context = support.ask("Am I overdue?", context="Bob Marsh owes 90 euros.")
        support.feedback(with_context.id, expected="overdue")
        turns = [("user", "I am Cyd Lowe."), ("assistant", "Hello."), ("user", "Which branch is mine?")]
        conversation = support.ask([{"role": role, "content": content} for role, content in turns])
        support.feedback(conversation.id, expected="north branch")
        support.feedback(support.ask("My passport is X99812. Am I verified?").id, score=1)
        support.feedback(support.ask("Can I get a refund?").id, expected="Eve gets 500 euros back.", trusted=False)
        support.remember([{"text": "What are your opening hours?", "label": "We open at nine, and close at five."}])
    with open_router_agent() as router:
        router.feedback(router.ask("The chip is broken").id, expected="cards")
        router.feedback(router.ask("I want a mortgage", metadata={"user": "ann"}).id, expected="loans")


def write_served_lessons():
    with open_shouter_agent() as shouter:
        for row in cast.words(17):
            answer = shouter.ask(row["text"], metadata={"user": f"user-{row['text']}"})
            shouter.feedback(answer.id, expected=row["label"], wait=False)
        shouter.learn()
    with open_shouter_agent("Mention the loyalty discount to anyone who complains.") as shouter:
        answer = shouter.ask("too expensive", metadata={"user": "ann"})
        shouter.feedback(answer.id, score=0, note="Offer something.")
        shouter.teach("Be polite.")
        export_policy(shouter)


def write_dataset_run():
    with open_shouter_agent() as shouter:
        shouter.run(pauses.word_file())
        export_policy(shouter)


def export_policy(agent):
    agent.policy().export("lessons.json")
    agent.export_policy("policy.json", corrections=True)


WRITERS = {
    "gateway": write_gateway_traffic,
    "python": write_python_traffic,
    "served_lessons": write_served_lessons,
    "dataset": write_dataset_run,
} | {name: pauses.ALL[name].make for name in PAUSED_RUNS}


def read_contents():
    """Return the answers, feedback, lessons and runs of the working directory's database, through the CLI and views."""
    contents = {"runs": command("runs"), "events": query("SELECT * FROM events ORDER BY run_id, iteration")}
    for row in query("SELECT name FROM safla_agents ORDER BY name"):
        option = f"--agent={row['name']}"
        answers = command("answers", option)
        contents[row["name"]] = {
            "answers": answers,
            "feedback": {answer["id"]: command("show", answer["id"])["feedback"] for answer in answers},
            "held_feedback": command("queue", "--kind=feedback", option),
            "lessons": command("lessons", option),
        }
    return contents


def record_database(name):
    with ledgers.empty_folder():
        WRITERS[name]()
        command("prune", "--keep", 1)
        with closing(sqlite3.connect(DB)) as connection:
            save_text(DIRECTORY / f"{name}.sql.gz", neutral("\n".join(connection.iterdump())))
        for export in filter(Path.exists, map(Path, EXPORTS)):
            shutil.copy(export, DIRECTORY / f"{name}.{export}")
        recording = {"files": {path.name: path.read_text(encoding="utf-8") for path in Path().glob("*.csv")}}
    save(DIRECTORY / f"{name}.json.gz", recording)
    with ledgers.empty_folder():
        restore_database(name)
        recording["contents"] = read_contents()
        if name in PAUSED_RUNS:
            recording["resumed"] = pauses.ALL[name].resume()
    save(DIRECTORY / f"{name}.json.gz", recording)


if __name__ == "__main__":
    for missing_name in sorted(WRITERS.keys() - ledgers.names(DIRECTORY)):
        record_database(missing_name)
