"""The methods that `Agent` inherits, one file for each job. Their examples use the `agent` of its own example."""
