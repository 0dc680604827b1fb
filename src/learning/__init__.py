"""The mathematics of learning. Nothing here does I/O."""
