"""Embeddings: a small local model by default, or any of LiteLLM's."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from safla import limits, processes
from safla.config import Endpoint, Models
from safla.errors import ModelError
from safla.learning import marks
from safla.learning.divergence import Vector, unit
from safla.models.hosted_embeddings import HostedEmbeddings

LOCAL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
"""The hub's `main` can move, and agents' stored vectors would then no longer fit the model."""
MODEL_FILE = "onnx/model_quantized.onnx"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", MODEL_FILE)
DIMENSIONS = 384
MAX_CHARACTERS = 8000
LOCAL_TOKENS = 510
"""What the local model reads of a text. The marks of its start and its end take two more."""
BATCH = 96
MAX_DISTANCE = 0.3
"""A cosine of about 0.95. It leaves room for the noise of a hosted model, and of another kind of processor."""
_LOADING = processes.new_lock()
_in_use: list[Any] = []
"""The local model of each call that is under way."""

Embed = Callable[[list[str]], Any]


class Embedder:
    """Wraps any embedding function, so that it takes any text and gives vectors of length 1."""

    def __init__(self, embed: Embed, fits: Callable[[str], bool] | None = None) -> None:
        """`fits` says whether a text is within the model's own limit, where that is known."""
        self._embed = embed
        self._fits = fits

    def __call__(self, text: str) -> Vector:
        return self.many([text])[0]

    def many(self, texts: list[str]) -> list[Vector]:
        inputs = [_embeddable(marks.unmarked(text)) for text in texts]
        vectors: list[Any] = []
        for start in range(0, len(inputs), BATCH):
            vectors.extend(self._embed(inputs[start : start + BATCH]))
        if len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ModelError("The embedding model must give one vector of finite numbers for each text.")
        return list(unit(vectors)) if texts else []

    def reads_whole(self, text: str) -> bool:
        """Whether all of the text goes into its vector."""
        text = marks.unmarked(text)
        if len(text) > MAX_CHARACTERS:
            return False
        return self._fits is None or self._fits(_embeddable(text))


def label_text(label: str) -> str:
    """What is embedded for a choice."""
    return label.replace("_", " ")


def identity(settings: Models) -> str:
    """Vectors can be compared only where this is the same."""
    name = settings.embeddings if isinstance(settings.embeddings, str) else settings.embeddings.name
    limits.checked_path(name, "`models.embeddings`")
    return LOCAL if name == "local" or Path(name).is_dir() else name


def of_one_model(stored: Iterable[Vector], fresh: Iterable[Vector]) -> bool:
    """Whether the vectors that some texts were given earlier, and those that they get now, can be compared."""
    distances = list(map(_distance, stored, fresh, strict=False))
    return not distances or median(distances) <= MAX_DISTANCE


def configured(settings: Models) -> Embedder:
    chosen = settings.embeddings
    endpoint = Endpoint(name=chosen) if isinstance(chosen, str) else chosen
    if identity(settings) == LOCAL:
        folder = endpoint.name if Path(endpoint.name, MODEL_FILE).exists() else None
        return Embedder(partial(_local, folder), partial(_fits_local, folder))
    hosted = HostedEmbeddings(endpoint, settings.timeout, settings.retries)
    return Embedder(hosted, hosted.fits)


def _distance(stored: Vector, fresh: Vector) -> float:
    return float(np.linalg.norm(stored - fresh)) if stored.shape == fresh.shape else np.inf


def _embeddable(text: str) -> str:
    """Servers refuse a text that is too long, is empty, or holds half a surrogate pair."""
    return text[:MAX_CHARACTERS].encode(errors="replace").decode() or " "


def _local(folder: str | None, texts: list[str]) -> list[Any]:
    with _LOADING:
        model = _load(folder)
    # The model is quantised a batch at a time, so in a larger batch a text's vector would depend on its neighbours.
    _in_use.append(model)
    try:
        return list(model.embed(texts, batch_size=1))
    finally:
        _in_use.remove(model)


@processes.in_each_child
def _drop_busy_models() -> None:
    """An idle model has no threads, and workers share its memory. A busy one may hold locks of ONNX Runtime's own."""
    if _in_use:
        for model in _in_use:
            processes.abandon(model)
        _in_use.clear()
        _load.cache_clear()


def _fits_local(folder: str | None, text: str) -> bool:
    # No token is shorter than a byte.
    if len(text.encode()) <= LOCAL_TOKENS:
        return True
    with _LOADING:
        model = _load(folder)
    return not model.model.tokenizer.encode(text).overflowing


@cache
def _load(folder: str | None) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if all(model["model"] != LOCAL for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(
            LOCAL,
            pooling=PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=LOCAL),
            dim=DIMENSIONS,
            model_file=MODEL_FILE,
        )
    path = folder or _download()
    try:
        return TextEmbedding(LOCAL, cache_dir=path, specific_model_path=path, threads=1)
    except Exception as error:
        raise ModelError(
            f"Cannot load the embedding model in {path}: {type(error).__name__}. Fetch it again."
        ) from error


def _download() -> str:
    """The folder that holds the local model."""
    paths = {name: _fetch(name) for name in FILES}
    return str(Path(paths[MODEL_FILE]).parents[1])


def _fetch(name: str) -> str:
    """The path of one of the model's files. No request is sent for one that is cached."""
    from huggingface_hub import hf_hub_download

    with suppress(OSError):
        return hf_hub_download(LOCAL, name, revision=REVISION, local_files_only=True)
    _clamp_hub_timeouts()
    try:
        return hf_hub_download(LOCAL, name, revision=REVISION)
    except Exception as error:
        raise ModelError(
            f"Cannot download the embedding model {LOCAL} (23 MB) from huggingface.co: {type(error).__name__}. "
            "Connect once, or set models.embeddings to a folder that holds it."
        ) from error


def _clamp_hub_timeouts() -> None:
    """huggingface_hub reads these variables at import, and they override the arguments of `hf_hub_download`."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, limits.MAX_HTTP_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, limits.MAX_HTTP_TIMEOUT_SECONDS)
