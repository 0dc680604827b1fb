"""What follows from the ledger's entries, kept up to date one entry at a time. `dispatch.py` says what goes where."""
