"""How what was learned is put to use: recall, routing, briefing, feedback and the acceptance rules.

Nothing here writes to the ledger. The nodes record what these functions work out.
"""
