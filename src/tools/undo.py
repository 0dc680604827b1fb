"""Writing files so that it can be undone. Earlier contents are kept beside the database, by their hash."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from safla.errors import InputError
from safla.files.writing import drafting
from safla.projections.journal import Journal
from safla.records.calls import UndoEntry, WriteEntry
from safla.records.entry import Place
from safla.records.runs import Run
from safla.tools.running import running_step


@dataclass
class _WrittenFile:
    """A file's contents are known by their hashes. None stands for no file."""

    path: Path
    original: str | None
    versions: set[str | None]
    """The original, and each content that the run wrote."""
    changed_between_writes: bool = False

    def add(self, entry: WriteEntry) -> None:
        if entry.before not in self.versions:
            self.changed_between_writes = True
        self.versions.add(entry.after)

    def was_changed_by_others(self) -> bool:
        if self.changed_between_writes or _hash(self.path) not in self.versions:
            return True
        # A link has taken its place, or that of one of its folders.
        return self.path.resolve() != self.path

    def restore(self, undo_folder: Path) -> None:
        if self.original:
            _replace(self.path, (undo_folder / self.original).read_bytes())
        else:
            self.path.unlink(missing_ok=True)


def write(file: Path, content: bytes) -> None:
    journal = running_step().calls
    before = _hash(file)
    if before:
        _replace(journal.undo_folder / before, file.read_bytes(), mode=0o600)
    # Recorded first: a write that a crash cut short can still be undone.
    journal.record(WriteEntry(before=before, after=hashlib.sha256(content).hexdigest(), path=str(file)))
    _replace(file, content)


def revert(journal: Journal, run: Run) -> list[str]:
    """Put back every file that the run or its team wrote, or none if one has been changed since."""
    files = _written_since_last_undo(journal, run)
    undo_folder = journal.ledger.database.backend.folder("undo")
    for file in files:
        if file.was_changed_by_others():
            raise InputError(f"{file.path} has changed since run {run.id} first wrote it. Nothing was undone.")
        if file.original and _hash(undo_folder / file.original) != file.original:
            raise InputError(f"The earlier content of {file.path} is missing from {undo_folder}. Nothing was undone.")
    try:
        for file in files:
            file.restore(undo_folder)
    except OSError as error:
        raise InputError(f"Cannot restore {error.filename}: {error.strerror}. Fix that, and undo again.") from None
    if files:
        journal.append(UndoEntry(), Place(run_id=run.id))
    return sorted(str(file.path) for file in files)


def _written_since_last_undo(journal: Journal, run: Run) -> list[_WrittenFile]:
    ledger = journal.ledger
    run_ids = [run.id, *(child.id for child in ledger.runs(parent_id=run.id, kind="child"))]
    files: dict[str, _WrittenFile] = {}
    for entry in ledger.search(journal.line, WriteEntry, UndoEntry, run_ids=run_ids):
        if not isinstance(entry, WriteEntry):
            files.clear()
            continue
        if entry.path is None or entry.masked:
            raise InputError(f"Run {run.id} wrote a file whose name was redacted or erased. Nothing was undone.")
        if entry.path not in files:
            files[entry.path] = _WrittenFile(Path(entry.path), original=entry.before, versions={entry.before})
        files[entry.path].add(entry)
    return list(files.values())


def _hash(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None


def _replace(file: Path, content: bytes, mode: int = 0o666) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with drafting(file) as draft:
        draft.touch(mode)
        draft.write_bytes(content)
