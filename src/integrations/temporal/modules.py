"""The user's own modules on a worker, which outlives runs and imports each name only once."""

import importlib.util
import json
import re
import sys
from contextlib import suppress
from pathlib import Path

from safla.errors import InputError
from safla.runtime.setup import Setup

REFERENCE = re.compile(r'"(\w[\w.]*):[\w.]+"')
"""Finds the module of each "module:name" in JSON."""


class Modules:
    def __init__(self) -> None:
        self._sources: dict[str, bytes] = {}
        """Each module's source as this worker first saw it."""

    def check(self, setup: Setup) -> None:
        """Refuse a run whose module is not the one that this worker has under that name."""
        if str(setup.folder) not in sys.path:
            sys.path.append(str(setup.folder))
        for name in _modules_named(setup):
            file = _source_file(setup.folder, name)
            if file and file.read_bytes() != self._source(name):
                raise InputError(
                    f"A worker has another version of the module {name} than {file}. "
                    "Restart the workers after a change, and give each project's modules their own names."
                )
        # No other error can be recorded without the redaction hook.
        if hook := setup.redaction_hook():
            setup.plugins.load(hook)

    def _source(self, name: str) -> bytes | None:
        if name not in self._sources:
            # Looking for a submodule imports its package, which may be broken, or no package on this worker.
            with suppress(Exception):
                spec = importlib.util.find_spec(name)
                if spec and spec.has_location and spec.origin:
                    self._sources[name] = Path(spec.origin).read_bytes()
        return self._sources.get(name)


def _modules_named(setup: Setup) -> list[str]:
    """The modules that the settings refer to, each after the packages that it is in."""
    names = set()
    for module in REFERENCE.findall(json.dumps(setup.loop_values)):
        parts = module.split(".")
        for depth in range(1, len(parts) + 1):
            names.add(".".join(parts[:depth]))
    return sorted(names)


def _source_file(folder: Path, module: str) -> Path | None:
    """None for a module that is not in the project's folder, such as an installed one."""
    path = folder.joinpath(*module.split("."))
    candidates = [path.parent / f"{path.name}.py", path / "__init__.py"]
    return next((file for file in candidates if file.is_file()), None)
