"""A lead splits a task between two sub-agents. The model is scripted unless one is named: python team.py MODEL"""

import sys
import tempfile
from pathlib import Path

from safla import Agent, Tools
from safla.testing import ScriptedModel

TEAM = {
    "accountant": {"instructions": "You work out costs.", "tools": ["calculator"]},
    "writer": {"instructions": "You write short, plain copy.", "tools": []},
}
PARTS = {"accountant": "What do 12 seats at 19 euros cost?", "writer": "Thank the customer in one sentence."}


def script(request):
    if request.task == PARTS["accountant"]:
        return {"calls": [{"name": "calculator", "args": {"expression": "12 * 19"}}]}
    if request.task == PARTS["writer"]:
        return {"answer": "Thank you for asking.", "confidence": 0.9}
    if request.task == "228":
        return {"answer": "228 euros", "confidence": 0.99}
    if len(request.messages) == 2:
        return {"calls": [{"name": "delegate", "args": {"agent": name, "task": task}} for name, task in PARTS.items()]}
    return {"answer": "Thank you for asking. Twelve seats cost 228 euros.", "confidence": 0.95}


with (
    tempfile.TemporaryDirectory() as folder,
    Agent(model=sys.argv[1:] or ScriptedModel(script), db=Path(folder, "safla.db")) as agent,
):
    result = agent.run(Tools("Write a quote for 12 seats at 19 euros.", team=TEAM), budget={"max_model_calls": 20})
    print(result.answer)
    # > Thank you for asking. Twelve seats cost 228 euros.
    print(len(result.children), "sub-agents,", result.model_calls, "model calls")
    # > 2 sub-agents, 5 model calls
