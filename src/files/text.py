"""Opens a text file however it was saved: any common encoding, with or without a BOM, and any line ends."""

import codecs
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from safla.errors import InputError

_BLOCK_BYTES = 1 << 15
_SAMPLE_BYTES = 1 << 18
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_NOT_UTF_8 = "[\udc80-\udcff]"


def with_home(path: str) -> Path:
    """With `~` as the home folder. A name such as `~$book.xlsx`, which is no user's, stays as it is."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        return Path(path)


def read_text(path: Path) -> str:
    """The whole of a small text file, with `\\n` line ends and no BOM."""
    with open_text(path, find_encoding(path)) as file:
        return file.read().lstrip("\ufeff")


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a file to stream it with `\\n` line ends. A failure to open or decode it is an `InputError`."""
    with _explained(path), path.open(encoding=encoding) as file:
        yield file


def find_encoding(path: Path) -> str:
    """The codec that reads a text file. For UTF-8 that is `utf-8-sig`, whether or not the file has a BOM."""
    from charset_normalizer import from_bytes

    sample = _sample(path)
    # The library ranks readings by how tidy they look, and so takes a short UTF-8 file for Windows-1252 or UTF-16.
    # Looks are therefore left to settle only the byte order of UTF-16 without a BOM, whose first letter has a NUL.
    is_wide = b"\0" in sample[:2]
    reading = from_bytes(
        sample,
        cp_isolation=["utf_16_le", "utf_16_be", "utf_32"] if is_wide else ["utf_8", "utf_16", "utf_32", "cp1252"],
        chunk_size=512 if is_wide else 1,
        steps=1,
        threshold=math.inf,
        preemptive_behaviour=False,
    ).best()
    if reading is None or _is_binary(str(reading)):
        workbook = ", nor a whole workbook without a password" if path.suffix.lower() == ".xlsx" else ""
        raise InputError(
            f"{path} is not a text file{workbook}, or it is cut short or in an unknown encoding. "
            "Unpack it, or save it as UTF-8 text."
        )
    if "\0" in str(reading):
        where = _first_line_with("\0", path)
        raise InputError(f"{where}: a NUL byte is not text. Remove it, or export the file again.")
    if reading.encoding == "cp1252":
        _refuse_wrong_accents(sample, path)
    return "utf-8-sig" if reading.encoding == "utf_8" else codecs.lookup(reading.encoding).name


def _sample(path: Path) -> bytes:
    """The file's opening, and its first blocks that are not plain ASCII: the first accent may be on the last line."""
    with _explained(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a file.")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device, which cannot be read twice. Save it to a file first.")
        with path.open("rb") as file:
            sample = bytearray(file.read(_BLOCK_BYTES))
            while block := file.read(_BLOCK_BYTES):
                if not block.isascii() or b"\0" in block:
                    sample += block
                # Stopping after other bytes could cut a character in half.
                if len(sample) >= _SAMPLE_BYTES and sample[-2:].isascii():
                    break
    return bytes(sample)


def _is_binary(text: str) -> bool:
    return text.startswith(("%PDF-", "PK\x03\x04")) or len(_CONTROL_CHARACTER.findall(text)) > 2 + len(text) / 50


def _refuse_wrong_accents(sample: bytes, path: Path) -> None:
    """Almost any bytes decode as Windows-1252, so a file in another encoding would be misread without a word."""
    accents = len(re.findall(rb"[\x80-\xff]", sample))
    # Western accents stand alone or in pairs; Cyrillic, Greek and Asian text comes in runs.
    accents_in_runs = sum(len(run) for run in re.findall(rb"[\x80-\xff]{4,}", sample))
    if accents > 8 and accents_in_runs > accents / 3:
        where = _first_line_with(_NOT_UTF_8, path)
        raise InputError(f"{where}: this is neither UTF-8 nor Windows-1252. Save the file as UTF-8.")
    lines = sample.decode(errors="surrogateescape").split("\n")
    if lines[0].startswith("\ufeff") or any(not line.isascii() and not re.search(_NOT_UTF_8, line) for line in lines):
        raise _mixed_encodings(path)


def _mixed_encodings(path: Path) -> InputError:
    where = _first_line_with(_NOT_UTF_8, path)
    return InputError(f"{where}: this line is not UTF-8, though the rest is. Retype it and save as UTF-8.")


def _first_line_with(pattern: str, path: Path) -> str:
    """The place to name in an error."""
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        places = (f"{path}, line {number}" for number, line in enumerate(file, 1) if re.search(pattern, line))
        return next(places, str(path))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8":
            raise _mixed_encodings(path) from None
        raise InputError(f"{path} is cut short or in an unknown encoding. Save it again as UTF-8.") from None
