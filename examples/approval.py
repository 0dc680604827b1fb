"""A refund waits for a person. The model is scripted unless one is named: python approval.py openai/gpt-6-luna"""

import sys
import tempfile
from pathlib import Path

from safla import Agent, Tools, tool
from safla.testing import ScriptedModel

SCRIPT = [
    {"calls": [{"name": "refund", "args": {"order": "A17", "euros": 80}}]},
    {"answer": "The order is refunded.", "confidence": 0.95},
]


@tool(effect="irreversible")
def refund(order: str, euros: float) -> str:
    """Send money back to the customer."""
    print(f"Refunding {euros:g} euros")
    return f"Refunded {euros:g} euros for {order}."


with (
    tempfile.TemporaryDirectory() as folder,
    Agent(model=sys.argv[1:] or ScriptedModel(SCRIPT), db=Path(folder, "safla.db")) as agent,
):
    result = agent.run(Tools("Order A17, of 80 euros, arrived broken. Refund it.", tools=[refund]))
    print(result.status, result.pending["calls"])
    # > waiting [{'name': 'refund', 'args': {'order': 'A17', 'euros': 80}}]

    # The person allows half. `approve=True` and `reject="why"` are the other answers.
    agent.resume(result.run_id, edit={"order": "A17", "euros": 40})
    # > Refunding 40 euros
