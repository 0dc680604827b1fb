"""The shapes that SAFLA stores: one type for each kind of ledger entry, the runs, and the graph's state."""
