"""Formats that are not read. Each is refused by name, where it would otherwise be read line by line as tasks."""

import re
from pathlib import Path

from safla.errors import InputError

_SPREADSHEET = "a kind of spreadsheet"
_PACKED = ("a gzip archive", "a zip archive", "a bzip2 archive", "an xz archive", "a zstd archive", "an archive")

_BY_OPENING = {
    rb"\x1f\x8b": "a gzip archive",
    rb"BZh\d1AY": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a zstd archive",
    rb"%PDF-": "a PDF document",
    rb"SQLite format 3\0": "a SQLite database",
    rb"ARROW1|FEA1": "an Arrow file",
    rb"Obj\x01": "an Avro file",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"\{\\rtf": "an RTF document",
}
_BY_SUFFIX = {
    ".xls .xlsb .ods .numbers": _SPREADSHEET,
    ".doc .docx .odt": "a Word or OpenDocument text",
    ".zip": "a zip archive",
    ".tar .7z .rar": "an archive",
    ".arrow .feather": "an Arrow file",
    ".orc": "an ORC file",
    ".spacy": "a spaCy file",
    ".yml .yaml": "YAML",
    ".html .htm": "HTML",
    ".xml .tmx .xlf .xliff": "XML",
    ".toml": "TOML",
    ".sql": "SQL",
    ".arff": "ARFF",
    ".conll .conllu .iob": "CoNLL",
    ".eml .mbox": "e-mail",
    ".ipynb": "a notebook",
}
_BY_TEXT = {
    r"(?i)<!doctype html|<html[\s>]|<table[\s>]": "HTML",
    r"<\?xml\s": "XML",
    r"%YAML|---\n(- )?\w+:\s": "YAML",
    r"(?i)(%.*\n|\n)*@relation\s": "ARFF",
    r"__label__\S+ ": "fastText's format",
    r"(.*\n){0,5}?.*\|.*\n\|? ?:?-{3,}:? ?\|[-:| ]*\n": "a Markdown table",
    r"version https://git-lfs": "a Git LFS pointer",
}


def opening_of(path: Path) -> bytes:
    """Empty where the file cannot be read, which the reader of text goes on to explain."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(32)
    except OSError:
        return b""


def refuse_by_opening_or_suffix(path: Path, opening: bytes) -> None:
    for pattern, name in _BY_OPENING.items():
        if re.match(pattern, opening):
            raise _refusal(path, name)
    for suffixes, name in _BY_SUFFIX.items():
        if opening and path.suffix.lower() in suffixes.split():
            raise _refusal(path, name)


def refuse_by_text(path: Path, start: str) -> None:
    for pattern, name in _BY_TEXT.items():
        if re.match(pattern, start[:2000]):
            raise _refusal(path, name)


def _refusal(path: Path, name: str) -> InputError:
    if name in _PACKED:
        advice = "Unpack it."
    elif name == _SPREADSHEET:
        advice = "Save it as xlsx or CSV."
    elif "LFS" in name:
        advice = "Fetch the data with `git lfs pull`."
    else:
        advice = "Convert it to CSV, JSON Lines, xlsx or Parquet."
    return InputError(f"{path} is {name}, which SAFLA does not read. {advice}")
