"""Answer a two-hop question. The model is scripted unless one is named: python documents.py openai/gpt-6-luna"""

import sys
import tempfile
from pathlib import Path

from safla import Agent, Tools
from safla.testing import ScriptedModel

PAGES = {
    "ledger.md": "# Ledger service\nIt records payments. It is owned by the [Heron team](heron.md).",
    "heron.md": "# Heron team\nIt works from Lisbon, and is on call in European hours.",
    "search.md": "# Search service\nIt is owned by the Otter team.",
}
SCRIPT = [
    {"answer": "Not known yet.", "missing": "which team owns the ledger service", "confidence": 0.1},
    {"answer": "Lisbon", "sources": ["ledger.md", "heron.md"], "confidence": 0.95},
]

with tempfile.TemporaryDirectory() as folder:
    for name, text in PAGES.items():
        Path(folder, name).write_text(text)

    with Agent(model=sys.argv[1:] or ScriptedModel(SCRIPT), db=Path(folder, ".safla", "safla.db")) as agent:
        result = agent.run(Tools("Where does the team that owns the ledger service work?", documents=folder))
        print(result.answer, result.sources)
        # > Lisbon ['ledger.md', 'heron.md']
