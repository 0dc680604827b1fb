"""An OpenAI-compatible HTTP server on 127.0.0.1, so that tests run the real model client against scripted replies."""

import json
import math
import re
import select
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

HANG = 3600
"""As a `delay`: no answer comes before the server closes."""

USAGE = {"prompt_tokens": 100, "completion_tokens": 20}


@dataclass(frozen=True)
class Response:
    text: str | None = ""
    """The assistant's text, or the error message when `status` is 400 or more."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    finish_reason: str | None = None
    usage: bool | dict[str, Any] = True
    """True sends `USAGE`, False sends none, and a dict is sent in its place."""
    delay: float = 0
    tool_calls: list[dict[str, Any]] | None = None
    """Each has `name` and `args`. Arguments given as a string are sent as they are, broken or not."""
    raw: dict[str, Any] | str | bytes | None = None
    """The whole body."""
    stream_ends: str = "done"
    """After the text: "done", "disconnect", "error", or "stall" until the client leaves. "ignored" sends JSON."""
    reasoning: str | None = None
    """The message's `reasoning_content`."""
    refusal: str | None = None


@dataclass(frozen=True)
class Received:
    path: str
    headers: Message
    """Names are case-insensitive."""
    body: dict[str, Any]


class OpenAIServer:
    """`respond` is a function of the request's body, a list played in order with the last repeated, or one reply.

    A reply is the assistant's text or a `Response`. Embedding requests leave `respond` alone: they get the vectors
    of `vector`, unless `embeddings`, scripted in the same way, says otherwise.
    """

    def __init__(self, respond="ok", *, embeddings=""):
        self.requests = []
        self.stalling = threading.Event()
        self.client_left = threading.Event()
        self._scripts = {"chat": respond, "embeddings": embeddings}
        self._played = {"chat": 0, "embeddings": 0}
        self._failures = []
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self):
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()
        if self._failures:
            # The client saw only a 500, which a test of retries could mistake for the scripted one.
            raise self._failures[0]

    def _answer(self, request):
        kind = "embeddings" if request.path.endswith("/embeddings") else "chat"
        with self._lock:
            self.requests.append(request)
            turn = self._played[kind]
            self._played[kind] += 1
        reply = self._scripts[kind]
        if isinstance(reply, list):
            reply = reply[min(turn, len(reply) - 1)]
        if callable(reply):
            try:
                reply = reply(request.body)
            except Exception as error:
                self._failures.append(error)
                reply = Response(f"respond raised {error!r}", status=500)
        response = reply if isinstance(reply, Response) else Response(reply)
        if response.raw is not None:
            return response, response.raw
        if response.status >= 400:
            return response, {"error": {"message": response.text or "scripted failure", "code": None}}
        return response, _embeddings(request.body) if kind == "embeddings" else _completion(request.body, response)


def vector(text, size=64):
    """A unit vector of hashed words: texts that share words lie close together."""
    counts = [0.0] * size
    for word in re.findall(r"\w+", text.lower()) or [""]:
        counts[zlib.crc32(word.encode()) % size] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]


def _embeddings(body):
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    data = [{"object": "embedding", "index": index, "embedding": vector(text)} for index, text in enumerate(texts)]
    return {"object": "list", "model": body["model"], "data": data, "usage": {"prompt_tokens": 1, "total_tokens": 1}}


def _completion(body, response):
    message = {"role": "assistant", "content": response.text}
    if response.refusal:
        message["refusal"] = response.refusal
    if response.reasoning:
        message["reasoning_content"] = response.reasoning
    for index, call in enumerate(response.tool_calls or []):
        arguments = call["args"] if isinstance(call["args"], str) else json.dumps(call["args"])
        function = {"name": call["name"], "arguments": arguments}
        message.setdefault("tool_calls", []).append({"id": f"call_{index}", "type": "function", "function": function})
    finish_reason = response.finish_reason or ("tool_calls" if response.tool_calls else "stop")
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    completion = {"id": "test", "object": "chat.completion", "created": 0, "model": body["model"], "choices": choices}
    if response.usage:
        usage = USAGE if response.usage is True else response.usage
        completion["usage"] = {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"], **usage}
    return completion


def _events(body, completion, ending):
    """A completion as a stream's events, with three characters in each."""
    [choice] = completion["choices"]
    head = {"id": "test", "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
    for text in re.findall(".{1,3}", choice["message"]["content"] or "", re.DOTALL):
        yield {**head, "choices": [{"index": 0, "delta": {"role": "assistant", "content": text}}]}
    for text in re.findall(".{1,3}", choice["message"].get("refusal", "")):
        yield {**head, "choices": [{"index": 0, "delta": {"refusal": text}}]}
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        opening = {**call, "function": {"name": call["function"]["name"], "arguments": ""}}
        pieces = [{"function": {"arguments": text}} for text in re.findall(".{1,3}", call["function"]["arguments"])]
        for piece in [opening, *pieces]:
            yield {**head, "choices": [{"index": 0, "delta": {"tool_calls": [{"index": index, **piece}]}}]}
    if ending == "error":
        yield {"error": {"message": "scripted failure", "code": 500}}
    if ending != "done":
        return
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if "usage" in completion and (body.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": completion["usage"]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        response, payload = owner._answer(Received(self.path, self.headers, body))
        if owner._closing.wait(response.delay):
            return
        if body.get("stream") and response.status < 400 and response.raw is None and response.stream_ends != "ignored":
            self._stream(_events(body, payload, response.stream_ends), response.stream_ends)
            return
        content = json.dumps(payload) if isinstance(payload, dict) else payload
        content = content.encode() if isinstance(content, str) else content
        headers = {"Content-Type": "application/json", "Content-Length": str(len(content)), **response.headers}
        with suppress(ConnectionError):  # The client may have timed out, or been killed.
            self.send_response(response.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def _stream(self, events, ending):
        owner = self.server.owner
        try:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            if ending == "done":
                self.wfile.write(b"data: [DONE]\n\n")
        except ConnectionError:
            owner.client_left.set()
        if ending == "stall":
            owner.stalling.set()
            while not owner._closing.is_set() and not owner.client_left.is_set():
                if select.select([self.connection], [], [], 0.02)[0]:
                    owner.client_left.set()

    def log_message(self, *_):
        pass
