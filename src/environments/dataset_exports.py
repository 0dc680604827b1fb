"""An export of answers holds its run's data, with columns of SAFLA's own beside it."""

from collections.abc import Iterator

from safla.files.columns import loose
from safla.files.rows import Row
from safla.files.tables import Table

EXPORTED_ANSWER = ("answer", "confidence", "id", "correction", "score", "note")
"""The columns that an export of answers adds to each row."""
WHOLE_TASK = ("task", "context", "metadata")
"""The columns in which an export gives a task. Together, they need not be named."""
PRIVATE_COLUMN = "safla_private"
"""In SAFLA's own exports: true for each row that must not be shared when the file is read again."""
USER_COLUMN = "safla_user"
"""Beside `PRIVATE_COLUMN`: the row's end user, if it has one."""
_RENAMED = (*EXPORTED_ANSWER, "expected", "metadata")


class DataOfExport(Table):
    """The data alone, with the names that its columns had before the export."""

    def __init__(self, export: Table) -> None:
        vars(self).update(vars(export))
        self._export = export
        self._headings: dict[str, str] = {}
        for heading in export.columns:
            name = heading.removeprefix("source_")
            was_renamed = loose(name) in _RENAMED and name not in self._headings
            if heading not in EXPORTED_ANSWER:
                self._headings[name if was_renamed else heading] = heading
        self.columns = list(self._headings)

    def heading(self, name: str) -> str:
        """What the export calls a column of the data, or a path into one."""
        return self._headings.get(name, name)

    def __iter__(self) -> Iterator[Row]:
        for row in self._export:
            yield Row(row.line, {name: row.values.get(heading) for name, heading in self._headings.items()})


def holds_exported_answers(table: Table) -> bool:
    return set(EXPORTED_ANSWER) <= set(table.columns)
