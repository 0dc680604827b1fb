"""Fix a failing check. The model is scripted unless one is named: python repair_bug.py openai/gpt-6-luna"""

import sys
import tempfile
from pathlib import Path

from safla import Agent, Tools
from safla.testing import ScriptedModel

SCRIPT = [
    {"calls": [{"name": "run_check"}, {"name": "read_file", "args": {"path": "prices.py"}}]},
    {"calls": [{"name": "edit_file", "args": {"path": "prices.py", "old": "* percent", "new": "* percent / 100"}}]},
    {"answer": "The discount was not divided by 100.", "confidence": 0.9},
]

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "prices.py").write_text("def discounted(price, percent):\n    return price - price * percent\n")
    Path(folder, "check.py").write_text("from prices import discounted\n\nassert discounted(200, 10) == 180\n")
    work = Tools("Make the check pass.", workspace=folder, check=f'"{sys.executable}" check.py', protect=["check.py"])

    with Agent(model=sys.argv[1:] or ScriptedModel(SCRIPT), db=Path(folder, ".safla", "safla.db")) as agent:
        result = agent.run(work)
        print(result.stop_reason, "verified" if result.verified else "unverified")
        # > goal_met verified
        print([Path(path).name for path in agent.undo()])
        # > ['prices.py']
