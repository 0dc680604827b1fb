"""What each provider is sent, and what becomes of its replies. Every provider is a local server that plays it."""

import importlib.util
import json
import re
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pytest
from openai_server import USAGE, OpenAIServer, Response
from provider_replies import (
    claude,
    claude_error,
    gemini,
    gemini_error,
    gemini_quota,
    in_a_list,
    openai_error,
    responses_api,
)
from test_models import ASK, MESSAGES, SCHEMA, TOOLS, Meter
from worlds import ROOT, WORDS, stored_bytes, tickets, write_csv

from safla import InputError, ModelError, Tools
from safla.models.chain import Chain, Sender
from safla.models.litellm import LiteLLMModel, _load
from safla.models.protocol import Refused, Request, Unusable
from safla.models.providers import table_entry
from safla.models.replies import without_thinking

pytestmark = pytest.mark.xdist_group("litellm")
whole_and_streamed = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])

CLAUDE = "anthropic/claude-sonnet-5-5"
GEMINI = "gemini/gemini-3.8-flash"
LUNA = "openai/gpt-6-luna"
WITH_SCHEMA = Request("policy", MESSAGES, SCHEMA)
RIGHT = json.dumps({"rationale": "r", "answer": "cards", "confidence": 1})
SECRET = "private0123456789"


class Streaming(Sender):
    def send(self, model, request):
        return model.complete_streaming(request, self)

    def write(self, text):
        pass

    def aborting_with(self, abort):
        return nullcontext()


def call(model, request=ASK, *, streamed=False, slept=None, retries=0):
    sleep = ([] if slept is None else slept).append
    sender = Streaming() if streamed else None
    return Chain([model], retries=retries).call(request, lambda reply: reply, Meter(), sleep=sleep, sender=sender)[0]


def bodies(server):
    return [request.body for request in server.requests]


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda respond="ok": stack.enter_context(OpenAIServer(respond))


@pytest.fixture
def openai(serve, monkeypatch):
    """A server that stands for OpenAI's own, so that its models need no api_base."""

    def start(respond="ok"):
        server = serve(respond)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        return server

    return start


# Models that are shut down


def test_a_model_that_was_shut_down_is_named_with_its_date_and_successor(openai):
    server = openai(openai_error("The model `gpt-5` does not exist.", "model_not_found", 404))
    listed = table_entry(_load().litellm, "gpt-5")
    with pytest.raises(Refused, match=f"shut down on {listed['deprecation_date']}: use {listed['successor_model']}"):
        call(LiteLLMModel("openai/gpt-5"))
    assert [body["model"] for body in bodies(server)] == ["gpt-5"]


@pytest.mark.parametrize(("name", "advice"), [("openai/gpt-5", "api_base"), ("azure/gpt-5", "your deployment's")])
def test_on_another_server_the_name_or_the_address_may_be_at_fault(serve, name, advice):
    server = serve(openai_error("The API deployment for this resource does not exist.", "DeploymentNotFound", 404))
    with pytest.raises(Refused, match=f"shut down on .*, or check .*{advice}"):
        call(LiteLLMModel(name, api_base=server.url))
    assert len(server.requests) == 1


# Reasoning


@pytest.mark.parametrize(
    ("name", "settings", "cap"),
    [
        (LUNA, {}, 29_096),
        ("requesty/openai/gpt-6-luna", {}, 29_096),
        (LUNA, {"max_output_tokens": 4096}, 4096),
        (LUNA, {"reasoning_effort": "none"}, 4096),
        ("support-prod", {}, 4096),
        ("support-prod", {"reasoning_effort": "high"}, 29_096),
    ],
)
def test_a_model_that_reasons_has_room_for_it_unless_the_cap_is_set(make, serve, name, settings, cap):
    server = serve()
    make(models={"policy": name, "api_base": server.url, **settings}).ask("hello")
    [body] = bodies(server)
    assert body.get("max_tokens", body.get("max_completion_tokens")) == cap
    assert body.get("reasoning_effort") == settings.get("reasoning_effort")


def test_the_room_to_reason_gives_way_to_a_small_context(serve):
    message = "This model's maximum context length is 8192 tokens. You requested 29106 (29096 in the completion)."
    server = serve([Response(message, 400), "ok"])
    call(LiteLLMModel("test", api_base=server.url, reasoning_effort="low"))
    assert [body["max_tokens"] for body in bodies(server)] == [29_096, 4096]


def test_a_run_in_which_no_reply_was_usable_fails_and_says_why(safla, serve):
    server = serve(Response("", finish_reason="length"))
    rows = write_csv("rows.csv", tickets(3))
    failed = safla("run", rows, WORDS, "--model", LUNA, "--api-base", server.url, "--concurrency", 2, "--json", code=1)
    assert (failed.json["status"], failed.json["stop_reason"]) == ("failed", "unusable_replies")
    assert re.search("No reply.*cut off: raise max_output_tokens", failed.json["message"])
    assert failed.json["message"] in failed.stderr and "Resume" not in failed.stderr
    assert {body.get("max_tokens", body.get("max_completion_tokens")) for body in bodies(server)} == {29_096}


@pytest.mark.slow
def test_a_run_that_spent_its_budget_on_unusable_replies_says_so(make, serve):
    result = make(model="test", api_base=serve("").url, budget={"max_iterations": 2}).run(tickets(3))
    assert (result.status, result.stop_reason) == ("stopped", "max_iterations")
    assert "the reply was empty" in result.message


@whole_and_streamed
def test_a_temperature_needs_reasoning_switched_off_and_the_error_says_so(openai, streamed):
    server = openai()
    with pytest.raises(Refused, match=r'refuses this temperature.*reasoning_effort = "none"'):
        call(LiteLLMModel(LUNA, temperature=0, reasoning_effort="low"), streamed=streamed)
    call(LiteLLMModel(LUNA, temperature=0, reasoning_effort="none"), streamed=streamed)
    assert [(body["temperature"], body["reasoning_effort"]) for body in bodies(server)] == [(0, "none")]


def test_the_effort_reaches_claude_and_gemini_in_their_own_words(serve):
    anthropic, google = serve(claude), serve(gemini("ok", streamed=False))
    call(LiteLLMModel(CLAUDE, api_base=anthropic.url, reasoning_effort="low"))
    call(LiteLLMModel(GEMINI, api_base=google.url, reasoning_effort="low"))
    assert bodies(anthropic)[0]["output_config"]["effort"] == "low"
    assert bodies(google)[0]["generationConfig"]["thinkingConfig"]["thinkingLevel"] == "low"


@whole_and_streamed
@pytest.mark.parametrize("name", ["support-prod", "azure/support-prod"])
def test_a_server_that_rejects_max_tokens_gets_max_completion_tokens(serve, name, streamed):
    message = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    server = serve(lambda body: openai_error(message, "unsupported_parameter") if "max_tokens" in body else "ok")
    model = LiteLLMModel(name, api_base=server.url, extra={"api_version": "2024-10-21"})
    assert [call(model, streamed=streamed).text for _ in range(2)] == ["ok", "ok"]
    assert [body.get("max_completion_tokens") for body in bodies(server)] == [None, 4096, 4096]


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported parameter: 'max_tokens'.",
        "`max_tokens` is not supported with this model.",
        "max_tokens is deprecated in favor of max_completion_tokens.",
    ],
)
def test_a_gateway_may_reject_max_tokens_in_its_own_words(serve, message):
    server = serve([Response(message, 400), "ok"])
    call(LiteLLMModel("support-prod", api_base=server.url))
    assert [body.get("max_completion_tokens") for body in bodies(server)] == [None, 4096]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Billing? No.\n</think>\n\ncards", "cards"),
        ('{"answer": "billing"}? No.</think>{"answer": "cards"}', '{"answer": "cards"}'),
        ('I must end with "</think>". Done.\n</think>\ncards', "cards"),
        ("It is lost.</thinking>cards", "cards"),
        ("Nothing follows.\n</think>", ""),
        ('{"answer": "a.</think>b"}', None),
        ('```json\n{"answer": "a.</think>b"}\n```', None),
        ("Strip `</think>` first.", None),
        ("Look for the </think> tag.", None),
        ("Write <think>this.</think> So.", None),
    ],
)
def test_thinking_ends_at_a_lone_closing_tag_unless_the_answer_speaks_of_it(reply, answer):
    assert without_thinking(reply) == (reply if answer is None else answer)


def test_thinking_with_no_opening_tag_is_not_streamed(make, serve):
    url = serve(lambda body: f"Billing?\n</think>\n\n{RIGHT if 'response_format' in body else 'cards'}").url
    assert "".join(make(model="qwq", api_base=url).stream("lost card")) == "cards"
    bare = make(name="bare", models={"policy": "qwq", "api_base": url, "rationale": False})
    assert bare.ask("lost card").text == "cards"
    assert "".join(bare.stream("stolen wallet")) == "cards"


# Further options


@whole_and_streamed
def test_extra_options_reach_the_server(serve, streamed):
    server = serve()
    extra = {"seed": 7, "top_k": 20, "thinking": {"type": "disabled"}, "extra_body": {"provider": {"zdr": True}}}
    extra |= {"verbosity": "low"}
    model = LiteLLMModel("support-prod", api_base=server.url, extra=extra | {"extra_headers": {"X-Team": "cards"}})
    call(model, streamed=streamed)
    [request] = server.requests
    assert [request.body[name] for name in ("seed", "top_k", "thinking")] == [7, 20, {"type": "disabled"}]
    assert request.body["verbosity"] == "low"
    assert (request.body["provider"], request.headers["X-Team"]) == ({"zdr": True}, "cards")


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        ({"extra_headers": {"Authorization": SECRET}}, "`Authorization` looks like a secret"),
        ({"extra_headers": {"X-Gate": f"Bearer {SECRET}"}}, "`X-Gate` looks like a secret"),
        ({"credentials": {"value": SECRET}}, "`credentials` looks like a secret"),
        ({"aws_secret_access_key": SECRET}, "os.environ/NAME"),
        ({"extra_body": {"hooks": [f"https://me:{SECRET}@example.com"]}}, "`hooks` looks like a secret"),
        ({"extra_headers": {"X-Key": f"os.environ/{SECRET}"}}, "must name an environment variable"),
        ({"extra_headers": {"X-Key": "Bearer os.environ/KEY"}}, "the whole value"),
        ({"api_key": SECRET}, "use the setting `api_key_env`"),
        ({"stream": True}, "sets for each request"),
    ],
)
def test_extra_refuses_secrets_and_what_has_its_own_setting(make, extra, words):
    for models in ({"policy": "test", "extra": extra}, {"policy": [{"name": "test", "extra": extra}]}):
        with pytest.raises(InputError, match=words) as refusal:
            make(models=models)
        assert SECRET not in str(refusal.value)


def test_a_secret_in_extra_is_sent_to_its_own_server_and_never_stored_or_shown(make, serve, db, monkeypatch, caplog):
    own, other = serve(Response(f"Bad header {SECRET}", 400)), serve(Response(status=402))
    extra = {"seed": 7, "extra_headers": {"X-Gate": "os.environ/GATE"}}
    policy = ["own", {"name": "other", "api_base": other.url}]
    agent = make(models={"policy": policy, "api_base": own.url, "extra": extra, "reasoning_effort": "low"})
    caplog.set_level("INFO")
    with pytest.raises(ModelError, match="set GATE"):
        agent.ask("hello")
    monkeypatch.setenv("GATE", f"Bearer {SECRET}")
    with pytest.raises(ModelError, match="Bad header") as failure:
        agent.ask("hello")
    assert own.requests[0].headers["X-Gate"] == f"Bearer {SECRET}"
    inherited = {(sent.body["seed"], sent.body["reasoning_effort"], sent.headers["X-Gate"]) for sent in other.requests}
    assert inherited == {(7, "low", None)}
    assert SECRET.encode() not in stored_bytes(db) + f"{failure.value} {caplog.text}".encode()


# The prompt cache


@whole_and_streamed
@pytest.mark.parametrize("name", [CLAUDE, LUNA])
def test_the_cache_mark_ends_the_part_that_lessons_do_not_change(make, serve, name, streamed):
    server = serve(lambda body: claude(body, RIGHT) if name == CLAUDE else RIGHT)
    agent = make(model=name, api_base=server.url)
    ask = (lambda task: list(agent.stream(task))) if streamed else agent.ask
    ask("lost card")
    agent.teach("Prefer cards.")
    ask("stolen wallet")
    before, after = (body.get("system") or body["messages"][0]["content"] for body in bodies(server))
    mark = (
        {"cache_control": {"type": "ephemeral"}}
        if name == CLAUDE
        else {"prompt_cache_breakpoint": {"mode": "explicit"}}
    )
    assert before[0] == after[0] == {"type": "text", "text": before[0]["text"], **mark}
    assert after[0]["text"].startswith("Route the ticket.")
    assert "Prefer cards." in after[1]["text"] and after[1].keys() == {"type", "text"}


SYSTEM = Request("policy", [{"role": "system", "content": "Route."}, *MESSAGES])


def test_other_models_get_no_mark_and_a_gateway_may_reject_it(serve):
    server = serve(lambda body: Response("Unknown: prompt_cache_breakpoint", 400) if "cache" in str(body) else "ok")
    call(LiteLLMModel("openai/gpt-5.5", api_base=server.url), SYSTEM)
    call(LiteLLMModel(LUNA, api_base=server.url), SYSTEM)
    assert [body["messages"] == SYSTEM.messages for body in bodies(server)] == [True, False, True]


@whole_and_streamed
@pytest.mark.parametrize("own_price", [False, True])
@pytest.mark.parametrize("name", [CLAUDE, LUNA])
def test_cached_tokens_are_priced_as_such(serve, name, own_price, streamed):
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 2000,
        "cache_creation_input_tokens": 400,
        "output_tokens": 20,
    }
    details = {"cached_tokens": 2000, "cache_write_tokens": 400}
    cached = Response("ok", usage=USAGE | {"prompt_tokens": 2500, "prompt_tokens_details": details})
    server = serve(lambda body: claude(body, usage=usage) if name == CLAUDE else cached)
    rates = table_entry(_load().litellm, name)
    factor = 2 if own_price else 1
    prices = {"input_price": 2e6 * rates["input_cost_per_token"]} if own_price else {}
    reply = call(LiteLLMModel(name, api_base=server.url, **prices), SYSTEM, streamed=streamed)
    read, written = rates["cache_read_input_token_cost"], rates["cache_creation_input_token_cost"]
    cost = factor * (100 * rates["input_cost_per_token"] + 2000 * read + 400 * written)
    assert (reply.input_tokens, reply.cost_usd) == (2500, pytest.approx(cost + 20 * rates["output_cost_per_token"]))


# OpenAI


def test_the_responses_api_stores_nothing_and_leaves_optional_arguments_optional(openai):
    server = openai(responses_api)
    assert call(LiteLLMModel(LUNA, reasoning_effort="low"), replace(SYSTEM, tools=TOOLS)).text == "ok"
    [request] = server.requests
    assert (request.path, request.body["store"], request.body["tools"][0]["strict"]) == ("/v1/responses", False, False)
    assert request.body["input"][0]["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}


def test_azure_stores_nothing_either(serve):
    server = serve(responses_api)
    call(LiteLLMModel("azure/gpt-6-luna", api_base=server.url.removesuffix("/v1")), replace(SYSTEM, tools=TOOLS))
    [request] = server.requests
    assert "/responses" in request.path
    assert (request.body["store"], request.body["tools"][0]["strict"]) == (False, False)


def test_a_server_in_openais_place_may_reject_store(openai):
    server = openai(lambda body: Response('Unknown name "store": Cannot find field.', 400) if "store" in body else "ok")
    call(LiteLLMModel("openai/test"))
    assert [body.get("store") for body in bodies(server)] == [False, None]


def test_a_prompt_that_is_refused_for_safety_costs_one_row(make, openai):
    refusal = openai_error("Invalid prompt: we've limited access to this content for safety reasons.", "invalid_prompt")
    server = openai([RIGHT, refusal, RIGHT])
    result = make(model=LUNA, learning={"enabled": False}).run(tickets(3))
    assert (result.status, result.episodes, result.unusable_replies, len(server.requests)) == ("finished", 3, 1, 3)


@pytest.mark.parametrize(
    "refusal",
    [
        pytest.param(openai_error("This request was not processed.", "invalid_prompt"), id="only the code"),
        pytest.param(openai_error("Content Exists Risk", "invalid_request_error"), id="DeepSeek"),
        pytest.param(openai_error("Input data may contain inappropriate content.", None), id="Qwen"),
        pytest.param(Response(status=403, raw={"error": "Content violates usage guidelines."}), id="xAI"),
    ],
)
def test_other_refusals_for_safety_are_no_fault_of_the_settings_the_schema_or_the_key(serve, refusal):
    server = serve(refusal)
    with pytest.raises(Unusable, match="a content filter blocked"):
        call(LiteLLMModel("test", api_base=server.url), WITH_SCHEMA, retries=2)
    assert list(map(has_schema, bodies(server))) == [True]


@whole_and_streamed
@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted"])
def test_a_reply_that_deepseek_broke_off_is_no_answer(serve, reason, streamed):
    server = serve(Response("Your refund is", finish_reason=reason))
    with pytest.raises(Unusable, match="cut off"):
        call(LiteLLMModel("deepseek-v4-flash", api_base=server.url), streamed=streamed)


@pytest.mark.parametrize(
    "raw",
    [
        "Pictures are off",
        {"error": "Pictures are off"},
        {"detail": "Pictures are off"},
        {"detail": [{"loc": ["body", "messages"], "msg": "Pictures are off", "input": "insufficient balance"}]},
    ],
)
def test_a_servers_words_are_shown_whatever_the_shape_of_its_error(serve, raw):
    with pytest.raises(Refused, match=r"rejected \((body.messages: )?Pictures are off\)"):
        call(LiteLLMModel("test", api_base=serve(Response(status=400, raw=raw)).url))


# Gemini


@whole_and_streamed
def test_geminis_wait_is_read_from_the_body(serve, streamed):
    server = serve(
        [gemini_quota("GenerateRequestsPerMinutePerProjectPerModel", "41s"), gemini("ok", streamed=streamed)]
    )
    slept = []
    assert call(LiteLLMModel(GEMINI, api_base=server.url), streamed=streamed, slept=slept, retries=2).text == "ok"
    assert (slept, len(server.requests)) == ([41], 2)


@whole_and_streamed
def test_a_daily_quota_is_not_waited_for(serve, streamed):
    server = serve(gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier", "36s"))
    with pytest.raises(Refused, match="daily quota is spent"):
        call(LiteLLMModel(GEMINI, api_base=server.url), streamed=streamed, retries=2)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("limit", "wait"),
    [
        (in_a_list(gemini_quota("GenerateRequestsPerMinutePerProjectPerModel", "41s")), 41),
        (gemini_quota("GenerateRequestsPerMinutePerProjectPerModel", "41s"), 41),
        (Response("You exceeded your current quota. Please retry in 41.5s.", 429), 41.5),
        (Response("Rate limit is exceeded. Try again in 7 seconds.", 429), 7),
    ],
)
def test_the_wait_is_also_read_where_the_server_speaks_the_openai_api(serve, limit, wait):
    server = serve([limit, "ok"])
    slept = []
    assert call(LiteLLMModel("gemini-3.8-flash", api_base=server.url), slept=slept, retries=2).text == "ok"
    assert (slept, len(server.requests)) == ([wait], 2)


@whole_and_streamed
@pytest.mark.parametrize(
    ("error", "words"),
    [
        (gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier", "36s"), "daily quota is spent"),
        (gemini_error(400, "FAILED_PRECONDITION", "User location is not supported."), "User location is not"),
    ],
)
def test_an_error_that_comes_in_a_list_keeps_its_cause(serve, error, words, streamed):
    server = serve(in_a_list(error))
    with pytest.raises(Refused, match=words):
        call(LiteLLMModel("gemini-3.8-flash", api_base=server.url), streamed=streamed, retries=2)
    assert len(server.requests) == 1


@whole_and_streamed
@pytest.mark.parametrize(
    ("text", "reason"),
    [("", "MALFORMED_FUNCTION_CALL"), ("I will", "MALFORMED_FUNCTION_CALL"), ("I will", "UNEXPECTED_TOOL_CALL")],
)
def test_a_malformed_function_call_is_unusable_and_no_outage(serve, text, reason, streamed):
    server = serve(gemini(text, streamed=streamed, finish_reason=reason))
    with pytest.raises(Unusable, match="broken tool call"):
        call(LiteLLMModel(GEMINI, api_base=server.url), streamed=streamed, retries=2)
    assert len(server.requests) == 1


def test_a_call_that_ollama_cannot_read_is_unusable_whatever_it_says(serve):
    quoted = '{"note": "insufficient balance, ask support'
    server = serve(Response(f"error parsing tool call: raw='{quoted}', err=unexpected end of JSON input", 500))
    with pytest.raises(Unusable, match="broken tool call"):
        call(LiteLLMModel("ollama/gpt-oss", api_base=server.url), replace(ASK, tools=TOOLS), retries=2)
    assert [body["tools"] for body in bodies(server)] == [TOOLS]


# Schemas

TOO_MANY_STATES = (
    "The specified schema produces a constraint that has too many states for serving. Typical causes of this error are "
    "schemas with lots of text (for example, very long property or enum names), schemas with long array length limits "
    "(especially when nested), or schemas using complex value matchers"
)


def has_schema(body):
    return "additionalProperties" in json.dumps(body)


@whole_and_streamed
@pytest.mark.parametrize(
    ("name", "rejection"),
    [
        (GEMINI, gemini_error(400, "INVALID_ARGUMENT", TOO_MANY_STATES)),
        (GEMINI, gemini_error(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")),
        (CLAUDE, claude_error("Schema is too complex for compilation.")),
    ],
)
def test_a_schema_that_may_be_too_large_is_left_out_but_others_are_not(serve, name, rejection, streamed):
    server = serve([rejection, claude if name == CLAUDE else gemini("ok", streamed=streamed)])
    model = LiteLLMModel(name, api_base=server.url)
    for request in (WITH_SCHEMA, WITH_SCHEMA, Request("judge", MESSAGES, SCHEMA | {"required": []})):
        assert call(model, request, streamed=streamed).text == "ok"
    assert list(map(has_schema, bodies(server))) == [True, False, False, True]


def test_a_schema_that_was_not_the_cause_is_sent_again(serve):
    server = serve([Response("Bad picture", 400), Response("Bad picture", 400), "ok"])
    model = LiteLLMModel("test", api_base=server.url)
    with pytest.raises(Refused, match="Bad picture"):
        call(model, WITH_SCHEMA)
    call(model, WITH_SCHEMA)
    assert list(map(has_schema, bodies(server))) == [True, False, True]


@pytest.mark.parametrize(
    ("part", "is_sent"),
    [
        ({"type": "object", "additionalProperties": {"type": "string"}}, False),
        ({"type": "array", "items": {"anyOf": [{"type": "object"}, {"type": "null"}]}}, False),
        ({"type": "object", "properties": {"type": {"type": "string"}}}, True),
    ],
)
def test_claude_gets_no_schema_with_an_open_object(make, serve, part, is_sent):
    answer = {"part": [{"type": "x"}] if part["type"] == "array" else {"type": "x"}}
    server = serve(lambda body: claude(body, json.dumps({"answer": answer})))
    schema = {"type": "object", "properties": {"part": part}}
    assert json.loads(make(model=CLAUDE, api_base=server.url, answer_schema=schema).ask("hello").text) == answer
    [body] = bodies(server)
    assert has_schema(body | {"system": None}) == is_sent


# Thinking in a loop with tools

SUMS = ["6 * 7", "42 + 1", "43 - 1"]
FINAL = json.dumps({"rationale": "r", "answer": "42", "confidence": 1})


def assistant_turns(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def deepseek(body):
    turns = assistant_turns(body)
    if not all(turn.get("reasoning_content") for turn in turns):
        return Response("The `reasoning_content` in the thinking mode must be passed back to the API.", 400)
    if len(turns) == len(SUMS):
        return FINAL
    calls = [{"name": "calculator", "args": {"expression": SUMS[len(turns)]}}]
    return Response(tool_calls=calls, reasoning=f"thought {len(turns)}")


class ThinkingClaude:
    """Like the real one, it takes a block back only after the very conversation in which it wrote it."""

    def __init__(self):
        self.conversations = {}

    def __call__(self, body):
        def before(position):
            return [body["system"], body["tools"], body["messages"][:position]]

        for position, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking" and self.conversations.get(block["signature"]) != before(position):
                    return claude_error("Invalid `signature` in `thinking` block.")
        step = len(assistant_turns(body))
        if step == len(SUMS):
            return claude(body, FINAL)
        self.conversations[f"signed{step}"] = before(None)
        use = {"type": "tool_use", "id": f"toolu_{step}", "name": "calculator", "input": {"expression": SUMS[step]}}
        return claude(body, [*thinking_blocks(step), use])


def thinking_blocks(step):
    signed = {"type": "thinking", "thinking": f"thought {step}", "signature": f"signed{step}"}
    return [signed, {"type": "redacted_thinking", "data": "sealed"}]


def paused_and_resumed(make, **settings):
    """Another agent resumes it, and has only what was stored."""
    paused = make(budget={"max_iterations": 2}, **settings).run(Tools("What is 6 times 7?"))
    return make(**settings).resume(paused.run_id, budget={"max_iterations": 9})


def test_deepseek_gets_its_reasoning_back_and_forget_erases_it(make, serve, db, monkeypatch):
    server = serve(deepseek)
    monkeypatch.setenv("DEEPSEEK_API_BASE", server.url)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "test")
    result = paused_and_resumed(make, model="deepseek/deepseek-v4-flash")
    assert (result.answer, len(server.requests)) == ("42", 4)
    thoughts = [turn["reasoning_content"] for turn in assistant_turns(bodies(server)[-1])]
    assert thoughts == ["thought 0", "thought 1", "thought 2"]
    assert b"thought 1" in stored_bytes(db)
    make().forget(containing="6 times 7")
    assert b"thought 1" not in stored_bytes(db)


def test_claude_gets_its_thinking_back_after_the_same_conversation(make, serve):
    server = serve(ThinkingClaude())
    result = paused_and_resumed(make, model=CLAUDE, api_base=server.url)
    assert (result.answer, len(server.requests)) == ("42", 4)
    assert [turn["content"][:2] for turn in assistant_turns(bodies(server)[-1])] == list(map(thinking_blocks, range(3)))


@pytest.mark.slow
def test_claude_gets_no_thinking_back_from_before_the_task_grew_long(make, serve):
    server = serve(ThinkingClaude())
    result = make(model=CLAUDE, api_base=server.url).run(Tools("What is 6 times 7?", plan_after=2))
    assert (result.answer, len(server.requests)) == ("42", 4)
    assert [turn["content"][0]["type"] for turn in assistant_turns(bodies(server)[-1])][-2:] == ["tool_use", "thinking"]


@pytest.mark.slow
def test_thinking_that_redaction_changed_does_not_stop_a_resumed_run(make, serve):
    server = serve(ThinkingClaude())
    result = paused_and_resumed(
        make, model=CLAUDE, api_base=server.url, redact=lambda text: text.replace("signed", "#")
    )
    assert (result.answer, len(server.requests)) == ("42", 5)


@pytest.mark.slow
def test_a_fallback_gets_no_other_models_thinking_and_deepseek_gets_a_blank_for_its_turns(make, serve):
    other_call = Response(tool_calls=[{"name": "calculator", "args": {"expression": "1 + 1"}}])
    first, second = serve([deepseek, Response(status=402), deepseek]), serve(other_call)
    policy = [{"name": "deepseek-v4-flash", "api_base": first.url}, {"name": "other", "api_base": second.url}]
    assert make(models={"policy": policy, "cooldown": 0}).run(Tools("What is 6 times 7?")).answer == "42"
    assert "thought" not in json.dumps(bodies(second)[0]["messages"][1:])
    assert [turn["reasoning_content"] for turn in assistant_turns(bodies(first)[-1])] == ["thought 0", " ", "thought 2"]


@pytest.mark.slow
def test_a_server_that_will_not_take_its_reasoning_back_gets_none(make, serve):
    def respond(body):
        if any("reasoning_content" in turn for turn in assistant_turns(body)):
            return Response("'messages.2': property 'reasoning_content' is unsupported", 400)
        return FINAL if assistant_turns(body) else deepseek(body)

    server = serve(respond)
    assert make(model="test", api_base=server.url).run(Tools("What is 6 times 7?")).answer == "42"
    assert len(server.requests) == 3 and "tools" in bodies(server)[-1]


# Setting up


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [("vertex_ai/gemini-3.8-flash", "google.auth", "google-auth"), ("azure/support-prod", "azure", "azure-identity")],
)
def test_a_missing_package_for_signing_in_is_named(serve, monkeypatch, name, module, package):
    if importlib.util.find_spec(module):
        pytest.skip(f"with {package} installed, the model would try to sign in")
    server = serve()
    for variable in ("AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_TENANT_ID", "VERTEXAI_PROJECT"):
        monkeypatch.setenv(variable, "test")
    for variable in ("AZURE_API_BASE", "VERTEXAI_API_BASE"):
        monkeypatch.setenv(variable, server.url)
    with pytest.raises(Refused, match=f"pip install {package}$"):
        call(LiteLLMModel(name))
    assert server.requests == []
    assert package in (ROOT / "docs" / "models.md").read_text(encoding="utf-8")


def test_ollama_is_sent_no_context_length_so_the_docs_say_where_to_set_it(serve):
    server = serve()
    call(LiteLLMModel("ollama/qwen3", api_base=server.url))
    assert server.requests[0].path == "/v1/chat/completions" and "num_ctx" not in str(bodies(server))
    assert "OLLAMA_CONTEXT_LENGTH" in (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
