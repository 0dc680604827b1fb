"""What a policy with tools is told at the start of a task, beside the task itself."""

from collections.abc import Sequence
from dataclasses import dataclass

CHECK_EXCERPT = 3000
"""The characters of the check's output that a prompt has. It is cut only there, so that redaction sees it whole."""


@dataclass(frozen=True)
class Outset:
    """It is stored in the state of the episode's first observation."""

    files: str = ""
    """The names of the workspace's files."""
    check_output: str = ""
    """From before any change."""
    contents: str = ""
    """Of the small files that the task names, or else the check's output."""
    has_check: bool = False
    """A check, and nothing else, judges the work."""
    check_passed: bool = False
    is_repair: bool = False
    """The check fails, and a file that can be changed is shown."""
    tools_for_approval: Sequence[str] = ()
    """A person is asked about each of their calls, and wants to know the reason for it."""

    @property
    def text(self) -> str:
        files = f"Files:\n{self.files}" if self.files else ""
        return "\n\n".join(filter(None, [files, self.check_output, self.contents]))
