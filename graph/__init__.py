"""The SAFLA graph. `wiring.py` has its shape, and `edges.py` its decisions.

`graph` is what langgraph.json serves: the server brings its own checkpointer.
"""

# The one import that runs upward: a graph that anyone can invoke needs the service to find its agent.
from safla.service.graphs import Stage, build_graph

graph = build_graph()

__all__ = ["Stage", "build_graph", "graph"]
