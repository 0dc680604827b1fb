"""The database: the ledger, its migrations, the checkpoints and the locks."""
