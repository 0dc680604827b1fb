"""Embeddings from a server, in requests that are within its limits."""

import math
import re
from collections.abc import Iterator

from safla.config import Endpoint
from safla.models import litellm
from safla.models.chain import retrying

OPENAI_MODELS = re.compile(r"text-embedding-(3|ada)|^azure/")
OPENAI_TOKENS = 8191
"""The most that one text may have."""
REQUEST_BYTES = 300_000
"""OpenAI takes this many tokens in a request. No token is shorter than a byte, whichever way a server counts."""
SHORTEST_CUT = 32
"""In characters. A server that refuses a shorter text as too long has another fault."""


class HostedEmbeddings:
    """Only OpenAI's tokens can be counted here, so other models' texts are cut only when the server refuses them.

    What is sent for a text depends on that text alone, and so its vector is the same in every batch and process.
    """

    def __init__(self, endpoint: Endpoint, timeout: float, retries: int) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._retries = retries
        self._is_openai = OPENAI_MODELS.search(endpoint.name) is not None
        self._safe_bytes = math.inf
        """Once the server has refused a text: the size of the smallest part that it took in a text's place."""

    def __call__(self, texts: list[str]) -> list[list[float]]:
        if self._is_openai:
            texts = [litellm.first_tokens(text, OPENAI_TOKENS) for text in texts]
        return [vector for batch in _batches(texts) for vector in self._embed(batch)]

    def fits(self, text: str) -> bool:
        """Whether the model reads all of the text, as far as is known. Some servers cut a text without saying so."""
        if len(text.encode()) > self._safe_bytes:
            return False
        limit = OPENAI_TOKENS if self._is_openai else litellm.input_limit(self._endpoint.name)
        return limit is None or litellm.first_tokens(text, limit) == text

    def _embed(self, texts: list[str]) -> list[list[float]]:
        try:
            return self._request(texts)
        except litellm.TooLarge:
            if len(texts) == 1:
                return [self._embed_start(texts[0])]
        middle = len(texts) // 2
        return self._embed(texts[:middle]) + self._embed(texts[middle:])

    def _embed_start(self, refused: str) -> list[float]:
        """The vector of the text's first half, or of its first quarter, and so on."""
        start = refused[: max(len(refused) // 2, SHORTEST_CUT)]
        try:
            [vector] = self._request([start])
        except litellm.TooLarge:
            if len(start) <= SHORTEST_CUT:
                raise
            return self._embed_start(start)
        self._safe_bytes = min(self._safe_bytes, len(start.encode()))
        return vector

    def _request(self, texts: list[str]) -> list[list[float]]:
        endpoint = self._endpoint
        return retrying(
            lambda: litellm.embed(
                endpoint.name,
                texts,
                api_base=endpoint.api_base,
                api_key_env=endpoint.api_key_env,
                timeout=self._timeout,
            ),
            self._retries,
        )


def _batches(texts: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    batch_bytes = 0
    for text in texts:
        text_bytes = len(text.encode())
        if batch and batch_bytes + text_bytes > REQUEST_BYTES:
            yield batch
            batch = []
            batch_bytes = 0
        batch.append(text)
        batch_bytes += text_bytes
    if batch:
        yield batch
