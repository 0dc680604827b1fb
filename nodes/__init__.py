"""The stages of the loop, one to a file. Each takes the state and its context, and returns what it changed."""
