"""Estimating the tokens of a reply whose server gave no count."""

import json
import math
from dataclasses import replace

from safla.models.protocol import Reply, Request
from safla.records import chat

_BYTES_PER_TOKEN = 4
_TOKENS_PER_PICTURE = 1000
"""Providers scale a picture down, so the length of its file says nothing of its tokens."""


def with_estimated_usage(reply: Reply, request: Request, written: str) -> Reply:
    """Fills in each count that is zero, which no budget would notice."""
    input_tokens = reply.input_tokens or _estimate_sent(request)
    output_tokens = reply.output_tokens or estimated_tokens(written)
    estimated = input_tokens != reply.input_tokens or output_tokens != reply.output_tokens
    return replace(reply, input_tokens=input_tokens, output_tokens=output_tokens, estimated=estimated)


def _estimate_sent(request: Request) -> int:
    pictures = sum(_is_picture(block) for message in request.messages for block in chat.blocks_of(message))
    messages = [_without_pictures(message) for message in request.messages]
    tools = request.parameters.get("tools", request.tools)
    return estimated_tokens(json.dumps([messages, tools], ensure_ascii=False)) + pictures * _TOKENS_PER_PICTURE


def _without_pictures(message: chat.Message) -> chat.Message:
    if not isinstance(message.get("content"), list):
        return message
    return message | {"content": [block for block in message["content"] if not _is_picture(block)]}


def _is_picture(block: chat.Block) -> bool:
    return block.get("type") == "image_url"


def estimated_tokens(text: str) -> int:
    # Bytes, because characters would count scripts such as Chinese at a third of their tokens.
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN)
