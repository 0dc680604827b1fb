"""Recordings of what SAFLA stores, shows and sends. They use the public surface and raw SQL, and nothing else."""
