"""Hosted embedding models and the model hub, as mocks on 127.0.0.1 that keep to their documented limits."""

import hashlib
import os
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from openai_server import OpenAIServer, Response, vector
from worlds import answer, call, last_seen, worker

from safla import InputError, ModelError, Tools
from safla.config import Models
from safla.models import embeddings, litellm
from safla.testing import word_embeddings

OPENAI = "openai/text-embedding-3-small"


def chinese(length, seed=0):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x9FA5), k=length)))


def tokens(text):
    return len(litellm._load().litellm.encoding.encode_ordinary(text))


def openai_limits(body):
    counts = list(map(tokens, body["input"]))
    if max(counts) > 8192:
        return Response(f"This model's maximum context length is 8192 tokens, however you requested {max(counts)}", 400)
    if sum(counts) > 300_000:
        return Response(f"Requested {sum(counts)} tokens, max 300000 tokens per request", 400)
    return ""


def embedder(server, name="openai/own"):
    return embeddings.configured(Models(embeddings={"name": name, "api_base": server.url}, retries=0))


def sent(server):
    return [request.body["input"] for request in server.requests]


@pytest.mark.slow
def test_long_rows_are_cut_and_batched_so_that_openai_refuses_none(make):
    rows = [{"text": chinese(8000, seed), "label": "long"} for seed in range(40)]
    with OpenAIServer(embeddings=openai_limits) as server:
        make(embeddings={"name": OPENAI, "api_base": server.url}).remember(rows)
    assert all(openai_limits(request.body) == "" for request in server.requests)
    long_texts = [text for batch in sent(server) for text in batch if len(text) > 100]
    assert sum(map(tokens, long_texts)) > 300_000
    for row, text in zip(rows, long_texts, strict=True):
        assert row["text"].startswith(text) and tokens(text) > 8180


def test_what_a_server_took_before_is_sent_unchanged():
    texts = ["word " * 1600, "слово " * 1300, "<|endoftext|> " * 500 + "ü" * 900]
    with OpenAIServer() as server:
        embed = embedder(server, OPENAI)
        embed.many(texts)
        assert all(map(embed.reads_whole, texts)) and not embed.reads_whole(chinese(8000))
        embedder(server).many([chinese(8000)])
    assert sent(server) == [texts, [chinese(8000)]]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Invalid 'input[0]': maximum input length is 8192 tokens."),
        (400, "Requested 375703 tokens, max 300000 tokens per request"),
        (400, "Too many tokens in batch. Max is 16384 got 17555"),
        (400, "the input length exceeds the context length"),
        (400, "5 instance(s) is allowed per prediction. Actual: 10"),
        (413, "Payload rejected"),
        (422, "batch size 96 > maximum allowed batch size 32"),
        (429, "Request too large for own on tokens per min (TPM): Limit 40000, Requested 90000."),
        (500, "input is too large to process. increase the physical batch size"),
    ],
)
def test_a_request_that_is_refused_as_too_large_is_split_and_only_the_long_text_is_cut(status, message):
    def limits(body):
        return Response(message, status) if len(body["input"]) > 2 or max(map(len, body["input"])) > 300 else ""

    long = " ".join(f"w{number:03}" for number in range(200)) + " "
    with OpenAIServer(embeddings=limits) as server:
        embed = embedder(server)
        vectors = embed.many(["lost card", long, "new loan", "pin"])
    assert np.allclose(vectors, list(map(vector, ["lost card", long[:250], "new loan", "pin"])))
    assert embed.reads_whole("lost card") and not embed.reads_whole(long)


@pytest.mark.parametrize(
    ("message", "words", "requests"), [("Input is too long", "even a short text", 4), ("Bad dimensions", "rejected", 1)]
)
def test_a_refusal_that_cutting_cannot_mend_is_an_error(message, words, requests):
    with OpenAIServer(embeddings=Response(message, 400)) as server, pytest.raises(ModelError, match=words):
        embedder(server).many(["a" * 128, "b"])
    assert len(server.requests) == requests


def test_a_model_that_cuts_silently_is_known_not_to_read_a_long_text_whole():
    with OpenAIServer() as server:
        embed = embedder(server, "cohere/embed-english-v3.0")
        assert embed.reads_whole("card " * 400) and not embed.reads_whole("card " * 600)


def test_a_new_revision_behind_a_hosted_name_is_noticed(make):
    def revised(body):
        data = [{"index": index, "embedding": vector(text)[::-1]} for index, text in enumerate(body["input"])]
        return Response(raw={"data": data})

    with OpenAIServer(embeddings=["", revised]) as server:
        settings = {"name": OPENAI, "api_base": server.url}
        make(embeddings=settings).remember([{"text": "lost card", "label": "cards"}])
        with pytest.raises(InputError, match="`safla reembed`"):
            make(embeddings=settings).ask("stolen card")


def test_cached_passages_of_another_model_under_the_same_name_are_made_again(make):
    Path("docs").mkdir()
    Path("docs/vega.md").write_text("Founded in Oslo.")
    Path("docs/lyra.md").write_text("Sells nails.")
    for width in (128, 64):
        scripted = worker(call("search_documents", query="founded"), answer("Oslo"))
        embed = lambda texts, width=width: word_embeddings(texts)[:, :width] + 0.01  # noqa: E731
        make(name=f"agent{width}", model=scripted, embeddings=embed).run(Tools("Where?", documents="docs"))
        assert "Founded in Oslo" in last_seen(scripted)


def run_on_loopback(script, **variables):
    """In a new process, which ends before it can look up any other host."""
    guard = """
import os, sys
def only_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        os._exit(9)
sys.addaudithook(only_loopback)
from safla.config import Models
from safla.models import embeddings
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "LITELLM_", "TIKTOKEN_"))}
    done = subprocess.run([sys.executable, "-c", guard + script], env=env | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["TIKTOKEN_CACHE_DIR", "CUSTOM_TIKTOKEN_CACHE_DIR"])
def test_counting_tokens_downloads_nothing(tmp_path, variable):
    with OpenAIServer(embeddings=openai_limits) as server:
        settings = {"name": OPENAI, "api_base": server.url}
        script = f"embeddings.configured(Models(embeddings={settings}))(chr(0x9F98) * 8000)"
        run_on_loopback(script, **{variable: str(tmp_path / "empty")})
    assert tokens(sent(server)[-1][0]) <= 8192


class Hub(BaseHTTPRequestHandler):
    """Its `main` has moved on to files that are no model."""

    def do_HEAD(self):
        self.server.paths.append(self.path)
        _, found, name = self.path.partition(f"/{embeddings.LOCAL}/resolve/{embeddings.REVISION}/")
        content = (self.server.folder / name).read_bytes() if found else b"a later upload"
        self.send_response(200)
        self.send_header("X-Repo-Commit", embeddings.REVISION if found else "f" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_the_default_model_stays_the_same_when_the_hub_moves_on_and_is_fetched_once(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder = Path(embeddings._download())
        hub.paths = []
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
        script = "print(*embeddings.configured(Models())('lost card'))"
        first = run_on_loopback(script, **variables)
        fetched = list(hub.paths)
        second = run_on_loopback(script, **variables)
        hub.shutdown()
    assert first == second and hub.paths == fetched
    assert np.allclose(list(map(float, first.split())), embeddings.configured(Models())("lost card"))
    assert set(fetched) == {f"/{embeddings.LOCAL}/resolve/{embeddings.REVISION}/{name}" for name in embeddings.FILES}


@pytest.mark.parametrize("variable", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_the_first_download_works_with_a_timeout_of_decades(tmp_path, variable):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.folder = Path(embeddings._download())
        hub.paths = []
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")}
        output = run_on_loopback("print(embeddings._download())", **variables, **{variable: "1500000000"})
        hub.shutdown()
    model_directory = Path(output.strip())
    assert model_directory.is_relative_to(tmp_path)
    assert (model_directory / embeddings.MODEL_FILE).read_bytes() == (hub.folder / embeddings.MODEL_FILE).read_bytes()


def test_hosted_chat_and_embedding_models_work_with_a_timeout_of_decades(make):
    with OpenAIServer("cards") as server:
        endpoints = {role: {"name": "openai/m", "api_base": server.url} for role in ("policy", "embeddings")}
        agent = make(embeddings=None, models={**endpoints, "timeout": 1.5e9, "retries": 0})
        assert agent.ask("My card is lost").text == "cards"
    assert {request.path for request in server.requests} == {"/v1/chat/completions", "/v1/embeddings"}
