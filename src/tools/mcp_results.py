"""What an MCP server's tool returned, as the text that the policy reads."""

import json
from typing import Any, assert_never

from jsonschema.exceptions import SchemaError
from jsonschema.validators import validator_for
from mcp.types import (
    AudioContent,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from safla.errors import InputError
from safla.models.schemas import violation
from safla.tools.definition import ToolError

LONGEST_MISMATCH = 300


def result_text(result: CallToolResult, output_schema: dict[str, Any] | None) -> str:
    """Raises `ToolError` if the tool failed, or if its result is not of the shape that it promised."""
    parts = [_block_text(block) for block in result.content]
    if result.structured_content is not None and not _repeats_the_text(result):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    if result.is_error:
        # Healing takes an error of several lines for a tool's output, and looks for no expired token in it.
        raise ToolError(" ".join(parts) or "The tool failed, and gave no reason.")
    text = "\n".join(parts)
    if output_schema is not None and (mismatch := _mismatch(result, output_schema)):
        raise ToolError(
            f"The call ran, but its result does not match the tool's output schema: {mismatch[:LONGEST_MISMATCH]}\n"
            f"It returned: {text}"
        )
    return text


def _block_text(block: ContentBlock) -> str:
    match block:
        case TextContent():
            return block.text
        case EmbeddedResource(resource=TextResourceContents() as resource):
            return f"(resource {resource.uri})\n{resource.text}"
        case EmbeddedResource():
            return f"(resource {block.resource.uri}: {block.resource.mime_type or 'binary'} content, not shown)"
        case ResourceLink():
            details = filter(None, [block.title or block.name, block.mime_type, block.description])
            return f"(link to {block.uri} {', '.join(details)})"
        case ImageContent() | AudioContent():
            return f"({block.type} content)"
    assert_never(block)


def _repeats_the_text(result: CallToolResult) -> bool:
    """The protocol asks servers to send structured content as text too, and the policy need not pay for both."""
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if not texts:
        return False
    values = list(map(_as_json, texts))
    structured = result.structured_content
    if structured in values:
        return True
    # The Python SDK wraps any value but an object, and sends a list as one text for each item.
    return any(structured == {"result": said} for said in (*texts, *values, texts, values))


def _as_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _mismatch(result: CallToolResult, schema: dict[str, Any]) -> str | None:
    if "structured_content" not in result.model_fields_set:
        return "it has no structured content"
    try:
        validator_for(schema).check_schema(schema)
        error = violation(schema, result.structured_content)
    except SchemaError, InputError:
        return "the schema itself is not valid"
    return f"at {error.json_path}, {error.message}" if error else None
