"""Accuracy by field and by label, in the terminal."""

from typing import TYPE_CHECKING

from safla.cli import output

if TYPE_CHECKING:
    from safla.service.breakdown import FieldAccuracy, LabelAccuracy

ROWS_SHOWN = 10


def show_breakdown(fields: list[FieldAccuracy], labels: list[LabelAccuracy], basis: str = "") -> None:
    from safla.service.breakdown import micro_f1

    if fields:
        output.say("\nAccuracy by field, the least accurate first")
        rows = [(output.one_line(row.field), row.answers, f"{row.accuracy:.1%}") for row in fields]
        output.table(["Field", "Answers", "Right"], rows[:ROWS_SHOWN])
    if labels:
        output.say(f"\nMicro-F1 is {micro_f1(labels):.3f}. The labels with the most mistakes")
        counts = [(output.one_line(row.label), row.right, row.missed, row.extra, f"{row.f1:.2f}") for row in labels]
        output.table(["Label", "Right", "Missed", "Extra", "F1"], counts[:ROWS_SHOWN])
    if basis and (fields or labels):
        output.say(basis)
