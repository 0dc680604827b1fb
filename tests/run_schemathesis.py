# /// script
# requires-python = ">=3.14"
# dependencies = ["schemathesis==4.32.5"]
# ///
"""The schemathesis CLI, with a hook that gives three in four requests real names and ids, so that they get past a 404.

`uv run --script` gives it its own environment: schemathesis and langgraph-api need incompatible jsonschema-rs versions.
"""

import itertools
import os

import schemathesis
import schemathesis.cli

ANSWER = os.environ["KNOWN_ANSWER"]
IDS_BY_ROUTE = {"answers": ANSWER, "queue": f"label-{ANSWER}", "lessons": "L1", "candidates": "L1"}
turns = itertools.count()


@schemathesis.hook
def before_call(context, case, kwargs):
    if next(turns) % 4 == 0:
        return
    if "id" in case.path_parameters:
        case.path_parameters["id"] = IDS_BY_ROUTE[case.path.split("/")[2]]
    for values in (case.query, case.body):
        if isinstance(values, dict):
            values.pop("agent", None)
            values.pop("scope", None)
    if not isinstance(case.body, dict):
        return
    if case.path == "/v1/feedback":
        case.body["id"] = ANSWER
    if case.path == "/v1/chat/completions" and isinstance(case.body.get("messages"), list):
        case.body |= {"model": "default", "messages": [*case.body["messages"][:1], {"role": "user", "content": "Hi"}]}


if __name__ == "__main__":
    schemathesis.cli.schemathesis()
