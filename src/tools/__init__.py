"""The tools of the `tools` environment: their definitions, the built-in ones, and running them."""
