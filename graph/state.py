"""The state that the nodes pass on. It is defined in `records/state.py`, since checkpoints store it.

The graph adds the keys of a caller's input to it.
"""

from safla.records.state import Change, Input, State, Verdict
from safla.runtime.channels import GraphInput, GraphState

__all__ = ["Change", "GraphInput", "GraphState", "Input", "State", "Verdict"]
