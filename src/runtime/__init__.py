"""What a node is given, and what surrounds it: set-up, runs, lanes, leases and forks. Start with `context.py`."""
