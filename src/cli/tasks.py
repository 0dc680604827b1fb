"""The argument and the options that make up one task."""

import functools
import mimetypes
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from safla import limits
from safla.cli import options
from safla.errors import InputError

if TYPE_CHECKING:
    from safla.records.tasks import Task

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def task(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds TASK and its options, and passes them on as one `task`."""

    @click.argument("text", metavar="TASK")
    @click.option("--structured", is_flag=True, help="TASK is JSON: an object of fields, or a list of chat messages.")
    @click.option("--image", "images", multiple=True, type=FILE, help="A picture that goes with the task.")
    @click.option("--context", "passages", multiple=True, metavar="TEXT", help="For the model, and not learned from.")
    @click.option("--context-file", "passage_files", multiple=True, type=FILE, help="The same, from a text file.")
    @click.option("--metadata", metavar="JSON", help="An object to keep with it. No model sees it.")
    @click.option("--user", metavar="ID", help="The end user who asks. Feedback applies to their later requests.")
    @functools.wraps(command)
    def with_task(
        *,
        text: str,
        structured: bool,
        images: Sequence[Path],
        passages: Sequence[str],
        passage_files: Sequence[Path],
        metadata: str | None,
        user: str | None,
        **rest: Any,
    ) -> Any:
        from safla.files.text import read_text
        from safla.records.tasks import Task

        if text == "-":
            text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
        value = options.parsed_json("TASK", text) if structured else text
        if images:
            value = _with_pictures(Task.of(value), [_data_url(path) for path in images])
        all_passages = [*passages, *map(read_text, passage_files)]
        context = all_passages[0] if len(all_passages) == 1 else all_passages
        given = Task.of(value, context, options.parsed_json("--metadata", metadata), user)
        return command(task=given, **rest)

    return with_task


def _with_pictures(given: Task, urls: list[str]) -> list[Any]:
    """They join the user's latest message."""
    from safla.records import chat

    messages = given.messages
    latest = next(message for message in reversed(messages) if message["role"] == "user")
    latest["content"] = [*chat.blocks_of(latest), *map(chat.picture_block, urls)]
    return messages


def _data_url(path: Path) -> str:
    from safla.records import pictures

    media_type, _ = mimetypes.guess_type(path)
    media_type = media_type or {".webp": "image/webp"}.get(path.suffix.lower(), "")
    if not media_type.startswith("image/"):
        raise InputError(f"{path} is not named as a picture is. Give a .png, .jpg, .gif or .webp file.")
    size = path.stat().st_size
    if not 0 < size <= limits.MAX_PICTURE_BYTES:
        fault = f"over {limits.MAX_PICTURE_BYTES // limits.MEGABYTE} MB. Make it smaller" if size else "empty"
        raise InputError(f"{path} is {fault}.")
    return pictures.data_url(path.read_bytes(), media_type)
