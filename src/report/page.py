"""The report as one HTML file that needs no network."""

import base64
import hashlib
from functools import partial
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from safla.records.runs import Run
from safla.report import chart, figures, trace
from safla.report.chart import Chart, Point
from safla.report.facts import gather
from safla.service import comparison
from safla.service.breakdown import micro_f1
from safla.service.iterations import Iteration
from safla.storage.ledger import Ledger

HERE = Path(__file__).parent


def render(ledger: Ledger, run: Run, against: Run | None = None) -> str:
    facts = gather(ledger, run)
    other = gather(ledger, against) if against else None
    sides = [facts, other] if other else [facts]
    last = max((step.iteration for side in sides for step in side.iterations), default=0)
    low = min(side.bounds[0] for side in sides)
    high = max(side.bounds[1] for side in sides)
    window = chart.window(len(facts.rewards))
    script = (HERE / "trace.js").read_text(encoding="utf-8")
    return _template().render(
        facts=facts,
        result=facts.result,
        activity=facts.activity,
        other=other,
        compared=comparison.compare(ledger, against, run) if against else None,
        curve=Chart(last, low, high, height=280),
        window=window,
        lines=[chart.smoothed(side.rewards, window) for side in sides],
        memory_chart=Chart(last, low=0, high=1, height=150),
        memory_line=_share_from_memory(facts.iterations),
        sources=facts.episodes_by(lambda step: step.source),
        strategies=facts.episodes_by(lambda step: step.strategy),
        trace=trace.rows(facts.iterations),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _template() -> Template:
    templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.filters |= {
        "n": lambda value, spec=",": figures.number(value, spec),
        "usd": partial(figures.cost, unknown="unknown"),
        "short": figures.short,
        "micro_f1": micro_f1,
    }
    return templates.get_template("page.html")


def _share_from_memory(iterations: list[Iteration]) -> list[Point]:
    """Empty where memory answered always or never."""
    points = [Point(step.iteration, 1.0 if step.source == "memory" else 0.0) for step in iterations]
    if len({point.value for point in points}) < 2:
        return []
    return chart.smoothed(points, chart.window(len(points)))
