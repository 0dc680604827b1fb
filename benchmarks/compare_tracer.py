"""TRACER, which fits a classifier to a model's logged answers, on the rows and vectors of `feedback.py`.

uv run --with tracer-llm==0.3.3 python benchmarks/compare_tracer.py FILE [--model NAME] [--shuffles N]
"""

import argparse
import json
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import tracer
from common import embed, table
from feedback import LAST, UNREADABLE

AGREEMENT = 0.95
"""The counterpart of SAFLA's default `max_disagreement`."""
TREE_MODELS = ("dt", "rf", "et", "gbt", "xgb")


@dataclass(frozen=True)
class Figures:
    right: float
    no_call: float


def routed(rows: list[dict[str, Any]], model: str) -> Figures:
    """The model answers all but the last rows. TRACER is fitted to those answers, and routes the rest."""
    answers = [row["answers"][model] or UNREADABLE for row in rows]
    vectors = np.array(embed([row["text"].strip() for row in rows]))
    logged = len(rows) - LAST
    config = tracer.FitConfig(AGREEMENT, (AGREEMENT,), verbose=False, skip_candidates=TREE_MODELS)
    handled = 0
    with tempfile.TemporaryDirectory() as folder:
        traces = Path(folder, "traces.jsonl")
        lines = [json.dumps({"input": rows[number]["text"], "teacher": answers[number]}) for number in range(logged)]
        traces.write_text("\n".join(lines), encoding="utf-8")
        if tracer.fit(traces, folder, vectors[:logged], config).manifest.selected_method:
            batch = tracer.load_router(folder).predict_batch(vectors[logged:])
            for number in np.flatnonzero(batch["handled"]):
                answers[logged + number] = batch["labels"][number]
                handled += 1
    return Figures(fmean(answer == row["label"] for answer, row in zip(answers, rows, strict=True)), handled / LAST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="gpt-4")
    parser.add_argument("--shuffles", type=int, default=10)
    options = parser.parse_args()
    rows = [json.loads(text) for text in options.file.read_text(encoding="utf-8").splitlines()]
    runs = [routed(random.Random(seed).sample(rows, len(rows)), options.model) for seed in range(options.shuffles)]
    right = f"{fmean(run.right for run in runs):.2%}"
    no_call = f"{fmean(run.no_call for run in runs):.1%}"
    table(
        ["Right", "No call", "No call, by shuffle"], [[right, no_call, " ".join(f"{run.no_call:.0%}" for run in runs)]]
    )


if __name__ == "__main__":
    main()
