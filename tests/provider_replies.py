"""Replies for `OpenAIServer` in other protocols than chat completions, as each provider's docs give them."""

import json
from dataclasses import replace

from openai_server import Response

CLAUDE_USAGE = {"input_tokens": 100, "output_tokens": 20}


def _stream(events, *, named=False):
    lines = [(f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event)}\n\n" for event in events]
    return Response(raw="".join(lines), headers={"Content-Type": "text/event-stream"})


def claude(body, content="ok", usage=CLAUDE_USAGE):
    """`content` is a text, or a list of blocks. Only a text can be streamed."""
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    if body.get("stream"):
        events = [
            {"type": "message_start", "message": message | {"content": [], "usage": usage | {"output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": content}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
        return _stream(events, named=True)
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    stop_reason = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    return Response(raw=message | {"content": blocks, "stop_reason": stop_reason})


def claude_error(message):
    return Response(status=400, raw={"type": "error", "error": {"type": "invalid_request_error", "message": message}})


def gemini(text, *, streamed, finish_reason="STOP"):
    candidate = {"index": 0, "finishReason": finish_reason}
    if text:
        candidate["content"] = {"role": "model", "parts": [{"text": text}]}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
    reply = {"candidates": [candidate], "usageMetadata": usage}
    return _stream([reply]) if streamed else Response(raw=reply)


def gemini_error(code, status, message, details=()):
    error = {"code": code, "message": message, "status": status, "details": list(details)}
    return Response(status=code, raw=json.dumps({"error": error}, indent=2))


def gemini_quota(quota, wait):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": wait},
    ]
    message = "You exceeded your current quota, please check your plan and billing details."
    return gemini_error(429, "RESOURCE_EXHAUSTED", message, details)


def in_a_list(response):
    """As Gemini's OpenAI-compatible endpoint sends its errors."""
    return replace(response, raw=f"[{response.raw}]")


def openai_error(message, code, status=400):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return Response(status=status, raw={"error": error})


def responses_api(body, text="ok"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}]
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    head = {"id": "resp_1", "object": "response", "created_at": 0, "model": body["model"], "status": "completed"}
    return Response(raw=head | {"output": output, "usage": usage})
