"""The file tools. They cannot leave the workspace, by `..` or by a link."""

import codecs
import difflib
import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from safla import processes
from safla.errors import InputError
from safla.files.text import find_encoding, read_text
from safla.tools import undo
from safla.tools.definition import Tool, ToolError, as_tool

# Secrets, and what would let a write run code or change the rules.
HIDDEN = (".git", ".hg", ".safla", ".ssh", ".env", ".env.*", ".netrc")
UNLISTED = ("__pycache__", "node_modules", ".venv", ".*_cache")
MAX_FILE = 5_000_000
MAX_LISTED = 500
MAX_IN_OVERVIEW = 60
MAX_MATCHES = 100
MAX_MATCH_LENGTH = 300
MAX_LINES_COMPARED = 5000


class Workspace:
    """A folder that the policy may read and change. The docstrings of the five tools go into its prompt."""

    def __init__(self, root: str, protect: Sequence[str] = (), database: str = "") -> None:
        self.root = Path(root).resolve()
        if not self.root.is_dir():
            raise InputError(f"The folder {root} does not exist. Check the path.")
        patterns = [posixpath.normpath(pattern.replace("\\", "/")).casefold() for pattern in protect]
        self._protect = [*patterns, *(pattern.lstrip("/").removeprefix("**/") for pattern in patterns)]
        self._database = database
        self._changing = processes.new_lock()
        """Sub-agents share the workspace."""

    def tools(self) -> list[Tool]:
        reading = [self.list_files, self.read_file, self.search_files]
        return [
            *(as_tool(method, effect="read_only", inert=True) for method in reading),
            as_tool(self.write_file, effect="reversible", inert=True, repeatable=True),
            as_tool(self.edit_file, effect="reversible", inert=True),
        ]

    def list_files(self, path: str = ".") -> str:
        """List the files under a folder of the workspace."""
        names = map(self.name, self.files(path))
        return _first_lines(names, MAX_LISTED, "(There are more. Name a folder.)") or "There are no files."

    def read_file(self, path: str, start_line: int = 1, lines: int | None = None) -> str:
        """Read a text file, or some of its lines."""
        first = max(start_line - 1, 0)
        end = first + lines if lines else None
        every_line = self.text(self._inside(path)).splitlines(keepends=True)
        if every_line and first >= len(every_line):
            return f"(There is no line {start_line}. The file ends at line {len(every_line)}.)"
        return "".join(every_line[first:end]) or "(empty)"

    def search_files(self, text: str, path: str = ".") -> str:
        """Find the lines that contain a text, whatever its case."""
        matches = (match for file in self.files(path) for match in self._matches(file, text))
        return _first_lines(matches, MAX_MATCHES, "(There are more. Narrow the search.)") or "No line contains it."

    def write_file(self, path: str, content: str) -> str:
        """Create a file, or replace all of it."""
        with self._changing:
            return self._write(self._writable(path), content)

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace a text that occurs exactly once in a file."""
        file = self._writable(path)
        old = old.replace("\r\n", "\n")
        with self._changing:
            content = self.text(file)
            count = content.count(old) if old else 0
            if count != 1:
                raise ToolError(f"`old` occurs {count} times in {path}, and must occur once.{_nearest(old, content)}")
            return self._write(file, content.replace(old, new))

    def overview(self) -> str:
        """Every file of a small workspace, or the top level of a large one."""
        files = list(islice(self.files(), MAX_IN_OVERVIEW + 1))
        if len(files) <= MAX_IN_OVERVIEW:
            names = (self.name(file) + (" (read-only)" if self._protected(file) else "") for file in files)
            return "\n".join(names) or "There are no files."
        paths = (path for path in sorted(self.root.iterdir()) if path.exists() and self._visible(path.resolve()))
        top = (path.name + "/" if path.is_dir() else path.name for path in paths if not _among(path.name, UNLISTED))
        return "\n".join([*islice(top, MAX_IN_OVERVIEW), "(There are more. Use list_files.)"])

    def listed_among(self, paths: Sequence[str]) -> list[str]:
        """Those that `list_files` would list, by the names that it would give them."""
        names = []
        for path in paths:
            # Such as a name that is too long, or a link that leads to itself.
            with suppress(ToolError, OSError, RuntimeError):
                if (file := self._inside(path)).is_file():
                    names.append(self.name(file))
        return [name for name in dict.fromkeys(names) if not any(_among(part, UNLISTED) for part in name.split("/"))]

    def is_protected(self, path: str) -> bool:
        return self._protected(self._inside(path))

    def files(self, path: str = ".") -> Iterator[Path]:
        start = self._inside(path)
        if not start.exists():
            raise ToolError(f"{path} does not exist.")
        if start.is_file():
            yield start
        for folder, folders, names in os.walk(start):
            folders[:] = sorted(name for name in folders if not _among(name, HIDDEN + UNLISTED))
            for file in (Path(folder, name) for name in sorted(names)):
                if file.is_file() and self._visible(file.resolve()):
                    yield file

    def name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def text(self, file: Path) -> str:
        if file.is_file() and file.stat().st_size > MAX_FILE:
            raise ToolError(f"{self.name(file)} is over {MAX_FILE:,} bytes.")
        try:
            return read_text(file)
        except InputError as error:
            raise ToolError(str(error).replace(f"{self.root}{os.sep}", "")) from None

    def _matches(self, file: Path, text: str) -> Iterator[str]:
        try:
            content = self.text(file)
        except ToolError:
            return
        for number, line in enumerate(content.splitlines(), 1):
            if text.casefold() in line.casefold():
                yield f"{self.name(file)}:{number}: {line.strip()[:MAX_MATCH_LENGTH]}"

    def _visible(self, real: Path) -> bool:
        if not real.is_relative_to(self.root) or (self._database and str(real).startswith(self._database)):
            return False
        return not any(_among(part, HIDDEN) for part in real.relative_to(self.root).parts)

    def _inside(self, path: str) -> Path:
        real = (self.root / path).resolve()
        if not self._visible(real):
            raise ToolError(f"{path} is outside the workspace, or off limits.")
        return real

    def _writable(self, path: str) -> Path:
        file = self._inside(path)
        if self._protected(file):
            raise ToolError(f"{path} is protected, and cannot be changed.")
        if file.exists() and not file.is_file():
            raise ToolError(f"{path} is not a file.")
        return file

    def _protected(self, file: Path) -> bool:
        """Whether it is read-only, or a pattern names it or a folder above it."""
        places = [place for place in (file, *file.parents) if place.is_relative_to(self.root)]
        names = [name for place in places for name in (self.name(place), place.name, place.as_posix())]
        if any(_among(name, self._protect) for name in names):
            return True
        return file.exists() and not file.stat().st_mode & stat.S_IWUSR

    def _write(self, file: Path, content: str) -> str:
        undo.write(file, _encoded_like(file, content))
        return f"Wrote {self.name(file)}."


def _encoded_like(file: Path, content: str) -> bytes:
    """In the file's own encoding and line ends, which reading it hid."""
    if not file.exists():
        return content.encode(errors="replace")
    try:
        raw = file.read_bytes()
        encoding = find_encoding(file)
        if encoding == "utf-8-sig" and not raw.startswith(codecs.BOM_UTF8):
            encoding = "utf-8"
        if "\r\n" in raw.decode(encoding):
            content = content.replace("\r\n", "\n").replace("\n", "\r\n")
        return content.encode(encoding)
    except InputError, UnicodeError:
        return content.encode(errors="replace")


def _nearest(old: str, content: str) -> str:
    """What the file has where a text that is not in it was probably meant to be."""
    if old in content:
        return ""
    wanted = old.strip().partition("\n")[0][:MAX_MATCH_LENGTH]
    lines = [line for line in content.splitlines()[:MAX_LINES_COMPARED] if len(line) <= MAX_MATCH_LENGTH]
    closest = difflib.get_close_matches(wanted, lines, n=1)
    return f" The nearest line is:\n{closest[0]}" if closest else ""


def _first_lines(lines: Iterator[str], limit: int, notice: str) -> str:
    """Up to `limit` lines, and the notice if any were left out."""
    shown = list(islice(lines, limit))
    if next(lines, None) is not None:
        shown.append(notice)
    return "\n".join(shown)


def _among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.casefold(), pattern) for pattern in patterns)
