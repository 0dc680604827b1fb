"""A real model whose replies are kept on disk, so that a broken-off benchmark resumes and methods share calls."""

import argparse
import hashlib
import json
import sqlite3
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from safla.models.litellm import LiteLLMModel
from safla.models.protocol import Reply, Request


def add_arguments(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("--model", required=required, help="any LiteLLM name")
    parser.add_argument("--api-base")
    parser.add_argument("--max-tokens", type=int, default=300, help="of one reply; a reasoning model needs more")
    parser.add_argument("--jobs", type=int, default=1, help="requests at once")
    parser.add_argument("--cache", type=Path, default=Path(".safla/replies.db"))


class CachedModel:
    """A cached reply still counts as a call, with the tokens that it took."""

    def __init__(self, options: argparse.Namespace, *, answer_tokens: int | None = None) -> None:
        """A policy's reply is taken as ending at `answer_tokens`, for tasks where a longer one cannot be right."""
        self.name = options.model
        self.calls = 0
        self.tokens = 0
        self.cut_off = 0
        self._caps = [options.max_tokens, answer_tokens]
        new_model = partial(LiteLLMModel, options.model, api_base=options.api_base, temperature=0, timeout=3600)
        self._model = new_model(max_output_tokens=options.max_tokens)
        self._brief = new_model(max_output_tokens=answer_tokens) if answer_tokens else None
        options.cache.parent.mkdir(parents=True, exist_ok=True)
        self._cache = sqlite3.connect(options.cache, isolation_level=None, check_same_thread=False, timeout=60)
        self._cache.execute("CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, reply TEXT)")

    def complete(self, request: Request) -> Reply:
        asked = [self.name, self._caps, request.messages, request.schema, request.tools]
        name = hashlib.sha256(json.dumps(asked).encode()).hexdigest()
        if cached := self._cache.execute("SELECT reply FROM replies WHERE request = ?", [name]).fetchone():
            reply = Reply(**json.loads(cached[0]))
        else:
            reply = self._ask(request)
            self._cache.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", [name, json.dumps(asdict(reply))])
        self.calls += 1
        self.tokens += reply.input_tokens + reply.output_tokens
        if reply.cut_off:
            self.cut_off += 1
        return reply

    def _ask(self, request: Request) -> Reply:
        if self._brief and request.role == "policy":
            return replace(self._brief.complete(request), cut_off=False)
        return self._model.complete(request)
