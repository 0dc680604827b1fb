"""Find an outage's cause in logs. The model is scripted unless one is named: python incident.py openai/gpt-6-luna"""

import sys
import tempfile
from pathlib import Path

from safla import Agent, Tools
from safla.testing import ScriptedModel

LOGS = {
    "api.log": "14:01 INFO 200 /pay\n14:03 ERROR 500 /pay: no free database connection\n",
    "deploys.log": "09:10 web v41: new banner\n14:02 api v88: pool_size 50 -> 5\n",
}


def plan(*done, **findings):
    names = ["Find the first error", "Find what changed before it"]
    steps = [{"step": name, "done": ticked} for name, ticked in zip(names, done, strict=True)]
    noted = [{"subject": subject, "value": value} for subject, value in findings.items()]
    return {"name": "update_plan", "args": {"steps": steps, "findings": noted}}


SCRIPT = [
    {"calls": [plan(False, False), {"name": "search_files", "args": {"text": "error"}}]},
    {"calls": [plan(True, False, began="14:03"), {"name": "read_file", "args": {"path": "deploys.log"}}]},
    {"calls": [plan(True, True, change="pool_size 50 -> 5")]},
    {"answer": "api v88 cut the connection pool from 50 to 5.", "confidence": 0.9},
]

with tempfile.TemporaryDirectory() as folder:
    for name, lines in LOGS.items():
        Path(folder, name).write_text(lines)
    reading = Tools("Why did payments fail?", workspace=folder, tools=["list_files", "read_file", "search_files"])

    with Agent(model=sys.argv[1:] or ScriptedModel(SCRIPT), db=Path(folder, ".safla", "safla.db")) as agent:
        result = agent.run(reading)
        print(result.stop_reason, result.answer)
        # > steps_done api v88 cut the connection pool from 50 to 5.
