"""The real LiteLLM path against a local server. Every model that sends anything has that server as its api_base."""

import logging
import os
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack
from email.utils import formatdate

import pytest
from openai_server import HANG, USAGE, OpenAIServer, Response, vector

from safla.models.chain import Chain, retrying
from safla.models.litellm import LiteLLMModel, embed
from safla.models.protocol import Refused, Request, Unavailable, Unusable

MESSAGES = [{"role": "user", "content": "hello"}]
ASK = Request("policy", MESSAGES)
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": SCHEMA}}]
KEY = "private0123456789"


class Meter:
    def __init__(self):
        self.reserved, self.recorded, self.slept = [], [], []

    def reserve(self, model, request):
        self.reserved.append(model.name)

    def record(self, model, reply):
        self.recorded.append(reply)

    def call(self, chain, request=ASK, parse=lambda reply: reply.text):
        return chain.call(request, parse, self, sleep=self.slept.append)


@pytest.fixture
def meter():
    return Meter()


@pytest.fixture
def serve(monkeypatch):
    for variable in list(os.environ):
        if variable.endswith(("_API_KEY", "_API_BASE", "_AUTH_TOKEN")):
            monkeypatch.delenv(variable)
    with ExitStack() as stack:

        def start(respond="ok", name="openai/test", embeddings="", **settings):
            server = stack.enter_context(OpenAIServer(respond, embeddings=embeddings))
            return LiteLLMModel(name, api_base=server.url, **settings), server

        yield start


@pytest.mark.parametrize("name", ["openai/test", "openrouter/a/b"])
@pytest.mark.parametrize(
    ("response", "kind", "words"),
    [
        (Response(status=429), Unavailable, "rate limit"),
        (Response("boom\nagain", 500), Unavailable, "HTTP 500.*boom"),
        (Response(delay=HANG), Unavailable, "timed out"),
        (Response(raw="<html>"), Unavailable, "try again"),
        (Response(status=401), Refused, "SAFLA_API_KEY.*api_key_env"),
        (Response(status=402), Refused, "credit"),
        (Response(status=404), Refused, "unknown model"),
        (Response("Conversation roles must alternate user/assistant", 400), Refused, "must alternate"),
        (Response("This model's maximum context length is 8 tokens", 400), Unusable, "context window"),
        (Response(raw={"choices": []}), Unusable, "empty"),
        (Response(None), Unusable, "empty"),
        (Response("so", finish_reason="content_filter"), Unusable, "content filter"),
    ],
)
def test_a_failure_is_one_request_and_one_line(serve, capfd, name, response, kind, words):
    model, server = serve(response, name, timeout=0.5 if response.delay else 30)
    with pytest.raises(kind, match=rf"\A{name}: .*{words}.*\Z"):
        model.complete(ASK)
    assert len(server.requests) == 1 and capfd.readouterr() == ("", "")


def test_a_dead_server_is_named_without_its_password():
    with OpenAIServer() as server:
        model = LiteLLMModel("test", api_base=server.url.replace("//", "//me:secret@"))
        model.check()
    with pytest.raises(Unavailable, match=f"cannot reach {server.url}"):
        model.complete(ASK)


@pytest.mark.parametrize("args", ['{"a": "rm -rf /tm', "[1]", '{"a": NaN}', '{"a": "x"}{"a": "y"}'])
def test_broken_tool_arguments_are_never_repaired_but_are_paid_for(serve, meter, args):
    model, _ = serve(Response(tool_calls=[{"name": "run", "args": args}]))
    with pytest.raises(Unusable, match="not valid JSON"):
        meter.call(Chain([model]), Request("policy", MESSAGES, tools=TOOLS))
    assert [(reply.input_tokens, reply.tool_calls) for reply in meter.recorded] == [(100, [])]


def test_tools_go_natively_until_the_server_rejects_them(serve):
    calls = [{"name": "run", "args": {"a": "x"}}]
    cut = Response(tool_calls=calls, finish_reason="length")
    model, server = serve([Response(None, tool_calls=calls), cut, Response("test does not support tools", 400)])
    request = Request("policy", MESSAGES, tools=TOOLS)
    assert model.complete(request).tool_calls == calls and server.requests[0].body["tools"] == TOOLS
    reply = model.complete(request)
    assert reply.cut_off and not reply.tool_calls and model.native_tools
    with pytest.raises(Refused, match="rejects tools"):
        model.complete(request)
    assert not model.native_tools


@pytest.mark.parametrize(("schema", "strict"), [(SCHEMA, True), ({**SCHEMA, "required": []}, False)])
def test_a_rejected_schema_is_left_out_from_then_on_and_costs_no_retry(serve, meter, schema, strict):
    model, server = serve([Response("response_format is not supported", 400), "ok"])
    for _ in range(2):
        meter.call(Chain([model], retries=0), Request("policy", MESSAGES, schema=schema))
    first, *later = (request.body.get("response_format") for request in server.requests)
    assert first["json_schema"] == {"name": "policy", "schema": schema, "strict": strict}
    assert (later, meter.slept, len(meter.reserved)) == ([None, None], [], 3)


def test_an_output_cap_above_the_limit_is_lowered_or_dropped(serve, meter):
    model, server = serve([Response("max_tokens is too large", 400), "ok"], "gpt-4o-mini", max_output_tokens=10**6)
    meter.call(Chain([model]))
    assert [request.body.get("max_tokens") for request in server.requests] == [16384, None]


@pytest.mark.parametrize(
    ("name", "prices", "usage", "priced", "cost"),
    [
        ("openai/gpt-4o-mini", {}, True, True, 27e-6),
        ("openai/gpt-4o-mini", {"output_price": 10}, True, True, 215e-6),
        ("openai/test", {"input_price": 0, "output_price": 0}, True, True, 0),
        ("openai/test", {"input_price": 1}, True, False, None),
        ("openrouter/a/b", {}, {**USAGE, "cost": 0}, False, None),
        ("requesty/a/b", {}, {**USAGE, "cost": 0.5}, False, 0.5),
    ],
)
def test_cost_is_real_or_unknown(serve, name, prices, usage, priced, cost):
    model, _ = serve(Response("ok", usage=usage), name, **prices)
    reply = model.complete(ASK)
    assert (reply.input_tokens, reply.output_tokens, reply.estimated) == (100, 20, False)
    assert (model.priced, reply.cost_usd) == (priced, pytest.approx(cost))


def test_missing_usage_is_estimated_and_priced(serve):
    reply = serve(Response("word" * 50, usage=False), "gpt-4o-mini")[0].complete(ASK)
    assert reply.estimated and reply.input_tokens > 0 and reply.output_tokens == 50 and reply.cost_usd > 0


@pytest.mark.parametrize("name", ["Qwen/Qwen3", "ollama/Qwen/Qwen3", "requesty/openai/gpt-5", "groq/openai/gpt-5.4"])
def test_the_server_gets_the_name_without_the_provider(serve, name):
    model, server = serve(name=name)
    model.complete(Request("policy", MESSAGES, tools=TOOLS))
    [request] = server.requests
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", "/".join(name.split("/")[-2:]))


@pytest.mark.parametrize("provider", ["openai", "anthropic", "azure", "gemini", "openrouter", "requesty", "groq"])
def test_a_providers_key_goes_to_a_custom_base_only_when_named(serve, monkeypatch, provider):
    variable = f"{provider.upper()}_API_KEY"
    for other in ("OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AZURE_AD_TOKEN", "GOOGLE_API_KEY"):
        monkeypatch.setenv(other, "private-other")
    monkeypatch.setenv(variable, KEY)

    def sent(**settings):
        model, server = serve(Response(status=401), f"{provider}/test", **settings)
        with pytest.raises(Refused, match="api_key_env"):
            model.complete(ASK)
        [request] = server.requests
        return f"{request.path} {request.headers}"

    assert "private" not in sent()
    monkeypatch.setenv("SAFLA_API_KEY", "for-any-server")
    assert "for-any-server" in sent()
    assert KEY in sent(api_key_env=variable)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("requesty/openai/gpt-4o", {}, "set REQUESTY_API_KEY"),
        ("openrouter/a/b", {}, "set OPENROUTER_API_KEY"),
        ("anthropic/test", {}, "set ANTHROPIC_API_KEY"),
        ("sambanova/test", {}, "set SAMBANOVA_API_KEY"),
        ("openai/test", {"api_key_env": "MY_API_KEY"}, "set MY_API_KEY"),
        ("openai/test", {"api_key_env": KEY}, "not the key$"),
        ("openai/test", {"api_base": "localhost"}, "not a web address"),
        ("hosted_vllm/test", {}, "set api_base"),
        ("nobody/test", {}, "unknown provider"),
    ],
)
def test_check_says_what_is_missing(serve, monkeypatch, name, settings, words):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    LiteLLMModel("gpt-4o-mini").check()
    with pytest.raises(Refused, match=words):
        LiteLLMModel(name, **settings).check()


@pytest.mark.parametrize("status", [400, 401, 500])
def test_an_echoed_key_reaches_no_message_or_log(serve, monkeypatch, caplog, status):
    monkeypatch.setenv("MINE", KEY)
    caplog.set_level(logging.DEBUG)
    echo = Response(f"you sent {KEY}", status)
    model, server = serve(echo, embeddings=echo, api_key_env="MINE")
    for send in (lambda: model.complete(ASK), lambda: embed("e", ["a"], api_base=server.url, api_key_env="MINE")):
        with pytest.raises((Refused, Unavailable)) as caught:
            send()
        assert KEY not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert len(server.requests) == 2


def test_embeddings_are_retried_one_request_at_a_time(serve, meter, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    short = Response(raw={"data": [{"index": 0, "embedding": [1.0]}]})
    _, server = serve(embeddings=[Response(status=429, headers={"Retry-After": "3"}), "", short])
    vectors = retrying(lambda: embed("openai/e", ["a b", "c"], api_base=server.url), 1, meter.slept.append)
    assert (vectors, meter.slept, len(server.requests)) == ([vector("a b"), vector("c")], [3], 2)
    assert KEY not in str(server.requests[0].headers)
    with pytest.raises(Unusable, match="one vector for each text"):
        embed("openai/e", ["a b", "c"], api_base=server.url)


@pytest.mark.slow
def test_litellm_loads_late_quietly_and_without_dotenv(serve, tmp_path):
    _, server = serve()
    (tmp_path / ".env").write_text(f"SAFLA_API_KEY={KEY}")
    script = f"""
import os, sys
from concurrent.futures import ThreadPoolExecutor
def only_the_server(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        os._exit(9)
sys.addaudithook(only_the_server)
from safla.models.litellm import LiteLLMModel, Request
model = LiteLLMModel("gpt-4o-mini", api_base={server.url!r})
assert not [name for name in sys.modules if name.startswith(("litellm", "langchain"))]
list(ThreadPoolExecutor().map(model.complete, [Request("policy", {MESSAGES})] * 3))
assert "SAFLA_API_KEY" not in os.environ
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM_")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr, len(server.requests)) == (0, "", "", 3)


def test_retries_follow_retry_after_or_back_off(serve, meter):
    date = formatdate(time.time() + 100, usegmt=True)
    headers = [{}, {"Retry-After": "soon"}, {"Retry-After": "7"}, {"retry-after-ms": "250"}, {"Retry-After": date}]
    model, server = serve([*(Response(status=429, headers=each) for each in headers), "ok"])
    assert meter.call(Chain([model], retries=5)) == ("ok", "openai/test")
    assert meter.slept[0] <= 1 < meter.slept[1] and meter.slept[2:4] == [7, 0.25] and 30 < meter.slept[4] <= 100
    assert len(server.requests) == len(meter.reserved) == len(meter.recorded) == 6


@pytest.mark.parametrize(("cooldown", "again"), [(60, []), (0, ["a", "a", "b"])])
def test_fallbacks_go_in_order_and_failed_models_cool_down(serve, meter, cooldown, again):
    models = [serve(Response(status=500), "a")[0], serve(Response(status=401), "b")[0], serve("ok", "c")[0]]
    chain = Chain(models, retries=1, cooldown=cooldown)
    assert meter.call(chain) == meter.call(chain) == ("ok", "c")
    assert meter.reserved == ["a", "a", "b", "c", *again, "c"]


def test_when_all_are_cooling_a_short_pause_is_slept_and_a_long_one_is_not(serve, meter):
    long, short = (Response(status=429, headers={"Retry-After": wait}) for wait in ("3600", "100"))
    chain = Chain([serve(long, "a")[0], serve([short, "ok", Response(status=401)], "b")[0]], retries=0)
    with pytest.raises(Unavailable, match=r"a: .*resume after .* UTC \| b: rate limit"):
        meter.call(chain)
    assert meter.call(chain) == ("ok", "b")
    with pytest.raises(Unavailable, match="a: the server asked for a pause; resume after"):
        meter.call(chain)
    assert meter.reserved == ["a", "b", "b", "b"] and len(meter.slept) == 1


@pytest.mark.parametrize("first", [Response("1", finish_reason="length"), Response("1", finish_reason="error"), "?"])
def test_an_unusable_reply_goes_to_the_fallback_without_retry_or_cool_down(serve, meter, first):
    def parse(reply):
        if not reply.text.isdigit():
            raise Unusable("not a number")
        return int(reply.text)

    chain = Chain([serve(first, "a")[0], serve(["2", Response(status=401)], "b")[0]])
    assert meter.call(chain, parse=parse) == (2, "b")
    for _ in range(2):
        with pytest.raises(Unusable):
            meter.call(chain, parse=parse)
    assert meter.reserved == ["a", "b", "a", "b", "a"]


def test_a_missing_key_costs_no_budget_and_the_meters_errors_pass_through(serve, meter):
    keyless, (model, server), spent = serve(api_key_env="MY_API_KEY")[0], serve(name="b"), Unavailable("budget spent")

    def reserve(model, request):
        meter.reserved.append(model.name)
        raise spent

    meter.reserve = reserve
    with pytest.raises(Unavailable) as caught:
        meter.call(Chain([keyless, model, model]))
    assert caught.value is spent and (meter.reserved, meter.recorded, server.requests) == (["b"], [], [])
