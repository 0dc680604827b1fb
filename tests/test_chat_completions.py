"""OpenAI's own Python client, against a real server, whose real model client calls a scripted provider."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import openai
import pytest
from openai_server import OpenAIServer, Response
from pydantic import BaseModel
from safla_server import serving
from servers import until

from safla.service.agents import held_by, model_health
from safla.testing import ScriptedModel

NO_LESSON = {"critique": "", "lesson": None}
PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "strict": True,
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}


class Ticket(BaseModel):
    team: str
    urgent: bool


def wrapped(answer):
    return json.dumps({"rationale": "It fits.", "answer": answer, "confidence": 0.9})


def asking(text="My card has not arrived", system="Route the ticket."):
    return [{"role": "system", "content": system}, {"role": "user", "content": text}]


@pytest.fixture
def start(make):
    """Gives the `agent`, its `provider`, a plain `http` client, and `create` of OpenAI's client."""
    with ExitStack() as stack:

        def started(respond, *, watch_only=False, instructions="", models=None, **settings):
            provider = stack.enter_context(OpenAIServer(respond))
            models = {"policy": "openai/big", "api_base": provider.url, "retries": 0, **(models or {})}
            agent = make(instructions, name="triage", models=models, reflector=ScriptedModel(NO_LESSON), **settings)
            http = stack.enter_context(serving(agent, watch_only=watch_only))
            client = stack.enter_context(openai.OpenAI(base_url=f"{http.url}/v1", api_key="unused", max_retries=0))

            def create(messages=None, **options):
                return client.chat.completions.create(
                    **{"model": "triage", "messages": messages or asking(), **options}
                )

            return SimpleNamespace(agent=agent, provider=provider, http=http, client=client, create=create)

        yield started


def text_of(completion):
    return completion.choices[0].message.content


def get_last_prompt(world):
    return json.dumps(world.provider.requests[-1].body["messages"])


def streamed_text(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_a_completion_has_the_answer_its_usage_and_an_id_that_takes_feedback(start):
    world = start(wrapped("billing"))
    first = world.create(metadata={"ticket": "7"}, user="ann")
    assert (text_of(first), first.model, first.choices[0].finish_reason) == ("billing", "triage", "stop")
    assert (first.usage.prompt_tokens, first.usage.completion_tokens, first.usage.total_tokens) == (100, 20, 120)
    assert [given.id for given in world.agent.answers(metadata={"ticket": "7", "user": "ann"})] == [first.id]

    world.http.ok("POST", "/v1/feedback", json={"id": first.id, "expected": "cards"})
    second = world.create(user="ann")
    assert (text_of(second), second.safla["source"], second.usage.total_tokens) == ("cards", "memory", 0)
    assert streamed_text(world.create(stream=True, user="ann")) == "cards"
    assert len(world.provider.requests) == 1
    assert text_of(world.create(user="bob")) == "billing"


def test_the_model_may_be_named_as_the_agent_or_as_it_was_before(start):
    world = start(wrapped("billing"))
    names = ["triage", "big", "openai/big"]
    assert [world.create(model=name).model for name in names] == names
    with pytest.raises(openai.NotFoundError, match="Send other calls to your provider"):
        world.client.embeddings.create(model="big", input="Hello")
    assert [model.id for model in world.client.models.list()] == ["triage"]
    assert world.client.models.retrieve("big").id == "triage"
    with pytest.raises(openai.NotFoundError) as raised:
        world.create(model="another")
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")


def test_the_callers_system_prompt_is_sent_and_keeps_its_tasks_apart(start):
    world = start(wrapped("billing"), instructions="Be exact.")
    world.agent.feedback(world.create().id, expected="cards")
    assert text_of(world.create(asking(system="Translate into French."))) == "billing"
    sent = world.provider.requests[-1].body["messages"]
    assert "Be exact.\n\nTranslate into French." in sent[0]["content"]
    assert "cards" not in json.dumps(sent)


def test_the_reflector_sees_a_long_system_prompt_once_and_each_task_whole(make):
    reflector = ScriptedModel(NO_LESSON)
    agent = make(model=ScriptedModel("billing"), reflector=reflector)
    system = "Route the ticket. " + "Mind the house rules. " * 100
    tasks = [f"Ticket {number} begins here. " + "It goes on. " * 80 for number in range(3)]
    for task in tasks:
        agent.feedback(agent.ask(asking(task, system)).id, 0, expected="cards")
    [request] = reflector.requests
    assert request.prompt.count(system) == 1
    assert all(task.strip() in request.prompt for task in tasks)


def test_tenants_share_no_answer(start):
    world = start(wrapped("billing"))
    world.agent.feedback(world.create(extra_body={"scope": "acme"}).id, expected="cards", share=True)
    assert text_of(world.create(extra_body={"scope": "acme"})) == "cards"
    assert text_of(world.create(extra_body={"scope": "zeta"})) == "billing"


@pytest.mark.parametrize("options", [{}, {"max_tokens": 50}], ids=["wrapped", "verbatim"])
def test_a_stream_comes_in_pieces_with_one_id_and_its_usage(start, options):
    text = "It left on Monday, and is due tomorrow."
    world = start(text if options else wrapped(text))
    chunks = list(world.create(stream=True, stream_options={"include_usage": True}, **options))
    assert streamed_text(chunks) == text
    assert len(chunks) > 8
    assert chunks[0].choices[0].delta.role == "assistant"
    assert (chunks[-2].choices[0].finish_reason, chunks[-1].usage.completion_tokens) == ("stop", 20)
    assert {chunk.id for chunk in chunks} == {given.id for given in world.agent.answers()}


def test_a_stream_that_breaks_off_ends_in_an_error_and_leaves_no_answer(start):
    world = start(Response('{"answer": "It left on Monday', stream_ends="error"))
    with pytest.raises(openai.APIError, match="scripted failure"):
        list(world.create(stream=True))
    assert world.agent.answers() == []


def test_a_caller_who_leaves_a_stream_stops_the_model(start):
    world = start(Response('{"answer": "It left on Monday', stream_ends="stall"))
    with world.create(stream=True) as stream:
        next(stream)
        world.provider.stalling.wait(30)
    assert world.provider.client_left.wait(30)


def test_structured_output_is_parsed_and_can_be_corrected_field_by_field(start):
    world = start(wrapped({"team": "billing", "urgent": True}))

    def parse():
        return world.client.chat.completions.parse(model="triage", messages=asking(), response_format=Ticket)

    first = parse()
    assert first.choices[0].message.parsed == Ticket(team="billing", urgent=True)
    sent = world.provider.requests[0].body["response_format"]["json_schema"]
    assert sent["strict"] and sent["schema"]["properties"]["answer"]["required"] == ["team", "urgent"]

    refused = world.http.post("/v1/feedback", json={"id": first.id, "expected": {"urgent": "very"}})
    assert refused.status_code == 400 and "response_format" in refused.text
    world.http.ok("POST", "/v1/feedback", json={"id": first.id, "expected": {"team": "cards"}, "share": True})
    assert world.agent.explain(first.id).expected == {"team": "cards", "urgent": True}
    parse()
    assert "cards" in get_last_prompt(world)
    world.create()
    assert "cards" not in get_last_prompt(world), "The same words with no schema are another task."


def test_a_reply_that_breaks_the_callers_schema_is_asked_for_again_in_the_callers_own_form(start):
    world = start([wrapped({"team": 7}), '{"team": "cards", "urgent": false}'])
    completion = world.client.chat.completions.parse(model="triage", messages=asking(), response_format=Ticket)
    assert completion.choices[0].message.parsed == Ticket(team="cards", urgent=False)
    assert world.provider.requests[1].body["response_format"]["json_schema"]["name"] == "Ticket"
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (200, 40)


def test_an_answer_that_is_none_of_the_agents_choices_is_an_error(start):
    world = start(wrapped("weather"), choices=["cards", "billing"])
    with pytest.raises(openai.InternalServerError):
        world.create()
    assert len(world.provider.requests) == 1


@pytest.mark.parametrize("watch_only", [False, True])
def test_a_refusal_or_a_filtered_reply_reaches_the_caller_as_such(start, watch_only):
    def respond(body):
        if "filtered" in body["messages"][-1]["content"]:
            return Response("", finish_reason="content_filter")
        return Response(None, refusal="I cannot help with that.")

    world = start(respond, watch_only=watch_only)
    assert world.create().choices[0].message.refusal == "I cannot help with that."
    pieces = [chunk.choices[0].delta.refusal or "" for chunk in world.create(stream=True)]
    assert "".join(pieces) == "I cannot help with that."
    assert world.create(asking("This is filtered")).choices[0].finish_reason == "content_filter"


def schema_format(properties, **more):
    schema = {"type": "object", "properties": properties}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, **more}}


def test_the_description_of_a_format_is_sent_and_keeps_its_tasks_apart(start):
    def greet(language):
        return world.create(response_format=schema_format({"word": {"type": "string"}}, description=f"In {language}"))

    world = start(wrapped({"word": "hello"}))
    world.agent.feedback(greet("French").id, expected={"word": "bonjour"}, share=True)
    assert "In French" in world.provider.requests[0].body["messages"][0]["content"]
    for language, is_shown in [("French", True), ("German", False)]:
        greet(language)
        assert ("bonjour" in get_last_prompt(world)) == is_shown


def test_another_tool_of_the_same_name_shares_no_case(start):
    world = start("It is sunny.")
    world.agent.feedback(world.create(tools=[WEATHER]).id, expected="Look out of the window.", share=True)
    world.create(tools=[WEATHER])
    world.create(tools=[{"type": "function", "function": {"name": "weather", "description": "Ages a stone."}}])
    assert ["window" in str(request.body) for request in world.provider.requests] == [False, True, False]


@pytest.mark.parametrize(
    "field", [{"type": "string", "pattern": r"^\p{L}+$"}, {"$ref": "#/properties/first"}], ids=["pattern", "reference"]
)
def test_a_schema_that_cannot_be_part_of_ours_goes_to_the_provider_as_it_is(start, field):
    wanted = schema_format({"first": {"type": "string"}, "second": field})
    world = start('{"first": "a", "second": "b"}')
    completion = world.create(response_format=wanted)
    assert [request.body["response_format"] for request in world.provider.requests] == [wanted]
    world.agent.feedback(completion.id, expected={"second": "c"}, share=True)
    assert world.agent.explain(completion.id).expected == {"first": "a", "second": "c"}


@pytest.mark.parametrize("watch_only", [False, True])
def test_a_tools_result_reaches_the_model_with_its_escapes(start, watch_only):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": r'{"city": "Troms\u00f8"}'}}
    turns = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": r's = "caf\u00e9"; /[\ud800-\udbff]/'},
    ]
    world = start("Done.", watch_only=watch_only)
    completion = world.create([*asking(), *turns], tools=[WEATHER])
    *_, calling, result = world.provider.requests[0].body["messages"]
    assert (calling["tool_calls"], result) == ([call], turns[1])
    assert [given.id for given in world.agent.answers("café")] == [completion.id]


def test_a_user_that_the_metadata_contradicts_is_refused(start):
    with pytest.raises(openai.BadRequestError, match=r"metadata\.user"):
        start("Hello").create(user="u-17", metadata={"user": "Ada"})


def test_what_one_caller_cannot_stream_stops_no_other_stream(start):
    def respond(body):
        is_bad = "response_format" in body
        return Response("response_format does not support streaming", status=400) if is_bad else "It left on Monday."

    world = start(respond)
    with pytest.raises(openai.BadRequestError):
        world.create(stream=True, max_tokens=50, response_format={"type": "json_object"})
    assert len(list(world.create(stream=True, max_tokens=50))) > 4


def test_json_mode_gives_an_object(start):
    world = start(wrapped({"équipe": "cartes"}))
    assert json.loads(text_of(world.create(response_format={"type": "json_object"}))) == {"équipe": "cartes"}


def test_a_prompt_that_describes_its_own_json_gets_the_reply_as_written(start):
    written = '```json\n{"team": "cards"}\n```'
    world = start(written)
    assert text_of(world.create(asking(system='Reply in JSON, such as {"team": "x"}.'))) == written
    assert "rationale" not in json.dumps(world.provider.requests[0].body)


def test_a_format_that_contradicts_the_agents_choices_is_refused(start):
    world = start(wrapped("cards"), choices=["cards", "billing"])
    with pytest.raises(openai.BadRequestError, match="response_format"):
        world.create(response_format={"type": "json_object"})
    assert text_of(world.create(response_format={"type": "text"})) == "cards"


def test_a_picture_reaches_the_model(start):
    world = start(wrapped("a dot"))
    content = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    assert text_of(world.create([{"role": "user", "content": content}])) == "a dot"
    assert world.provider.requests[0].body["messages"][-1]["content"] == content


def test_sampling_parameters_reach_the_model(start):
    world = start(wrapped("billing"), models={"temperature": 1})
    given = {"temperature": 0, "top_p": 0.5, "seed": 7, "presence_penalty": 1, "reasoning_effort": "low", "user": "u"}
    world.create(**given, store=True, n=1, logprobs=False, stop=None, top_logprobs=None)
    sent = world.provider.requests[0].body
    assert given.items() <= sent.items()
    assert sent["store"] is True
    assert not [name for name in sent if name.startswith("max_")]
    assert sent["messages"][0]["content"].startswith("Route the ticket.")


@pytest.mark.parametrize("cap", ["max_tokens", "max_completion_tokens"])
def test_a_cap_binds_the_answer_alone_and_a_cut_answer_says_so(start, cap):
    world = start(Response("It left on", finish_reason="length"))
    completion = world.create(**{cap: 3}, stop=["."])
    assert (text_of(completion), completion.choices[0].finish_reason) == ("It left on", "length")
    sent = world.provider.requests[0].body
    assert {name: sent[name] for name in sent if "max" in name or name == "stop"} == {cap: 3, "stop": ["."]}
    assert "response_format" not in sent
    assert world.agent.explain(completion.id).prompt_is_exact


@pytest.mark.parametrize("limit", [{"max_tokens": 2}, {"stop": "Monday"}])
def test_memory_gives_no_answer_that_the_callers_limits_forbid(start, limit):
    world = start("Soon")
    world.agent.feedback(world.create().id, expected="Shipped last Monday", share=True)
    assert text_of(world.create(**limit)) == "Soon"
    assert world.create(max_tokens=50).safla["source"] == "memory"


@pytest.mark.parametrize(
    "parameter",
    [
        {"n": 2},
        {"logprobs": True},
        {"top_logprobs": 3},
        {"modalities": ["audio"]},
        {"functions": [{"name": "old"}]},
        {"web_search_options": {}},
        {"api_base": "somewhere"},
        {"temperature": 9},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "thing"}}}},
    ],
    ids=lambda parameter: next(iter(parameter)),
)
def test_a_parameter_that_cannot_be_honoured_is_refused_by_name(start, parameter):
    world = start(wrapped("billing"))
    with pytest.raises(openai.BadRequestError) as raised:
        world.create(extra_body=parameter)
    assert raised.value.param.startswith(next(iter(parameter)))
    assert world.provider.requests == []


@pytest.mark.parametrize("stream", [False, True])
def test_the_callers_tools_are_passed_on_with_the_lessons_and_memory_never_answers(start, stream):
    def respond(body):
        if body["messages"][-1]["role"] == "tool":
            return "It is sunny in Oslo."
        return Response(None, tool_calls=[{"name": "weather", "args": {"city": "Oslo"}}])

    world = start(respond)
    world.agent.teach("Give temperatures in Celsius.")

    def complete(messages):
        options = {"model": "triage", "messages": messages, "tools": [WEATHER], "tool_choice": "auto"}
        if not stream:
            return world.client.chat.completions.create(**options)
        with world.client.chat.completions.stream(**options) as events:
            return events.get_final_completion()

    question = asking("What is the weather in Oslo?")
    first = complete(question)
    [call] = first.choices[0].message.tool_calls
    assert first.choices[0].finish_reason == "tool_calls"
    assert (call.id, call.function.name, json.loads(call.function.arguments)) == ("call_0", "weather", {"city": "Oslo"})
    sent = world.provider.requests[0].body
    assert (sent["tools"], sent["tool_choice"]) == ([WEATHER], "auto")
    assert "Give temperatures in Celsius." in sent["messages"][0]["content"]

    result = {"role": "tool", "tool_call_id": call.id, "content": "sunny"}
    assert text_of(complete([*question, first.choices[0].message, result])) == "It is sunny in Oslo."
    assert world.provider.requests[1].body["messages"][-1] == result

    world.agent.feedback(first.id, expected="Do not look it up.")
    assert complete(question).choices[0].message.tool_calls
    assert len(world.provider.requests) == 3


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("failure", "error", "status"),
    [
        (Response("temperature does not support 0", status=400), openai.BadRequestError, 400),
        (Response("maximum context length is 8 tokens", status=400), openai.BadRequestError, 400),
        (Response("wrong key sk-abcdefghijkl", status=401), openai.InternalServerError, 502),
        (Response("slow down", status=429), openai.InternalServerError, 503),
        (Response("overloaded", status=500), openai.InternalServerError, 503),
    ],
)
def test_a_providers_failure_has_a_status_that_says_whose_fault_it_is(start, failure, error, status, stream):
    world = start(failure)
    with pytest.raises(error) as raised:
        world.create(stream=stream)
    assert raised.value.status_code == status
    assert "abcdefghijkl" not in raised.value.message
    assert world.agent.answers() == []


def test_one_callers_bad_request_changes_nothing_for_the_next(start):
    def respond(body):
        is_bad = "tools" in body or "urgent" in json.dumps(body)
        return Response("tools and json_schema are not supported", status=400) if is_bad else wrapped("billing")

    world = start(respond)
    with pytest.raises(openai.BadRequestError):
        world.create(tools=[WEATHER])
    with pytest.raises(openai.BadRequestError):
        world.client.chat.completions.parse(model="triage", messages=asking(), response_format=Ticket)
    assert [model["cooldown"] for model in model_health(held_by(world.agent))] == [0, 0]
    assert text_of(world.create()) == "billing"
    assert "response_format" in world.provider.requests[-1].body


def test_a_spent_budget_is_a_quota_that_is_not_worth_a_retry(start):
    world = start(wrapped("billing"), models={"input_price": 1e5, "output_price": 1}, budget={"daily_cost_usd": 1})
    world.create()
    with pytest.raises(openai.RateLimitError) as raised:
        world.create(asking("Another"))
    assert (raised.value.code, raised.value.response.headers["x-should-retry"]) == ("insufficient_quota", "false")


@pytest.mark.both(slow=True)
def test_a_retried_request_gets_the_same_reply_and_counts_once(start, db):
    world = start(Response(None, tool_calls=[{"name": "weather", "args": {"city": "Oslo"}}], delay=0.3))

    def send(_):
        return world.create(tools=[WEATHER], extra_headers={"Idempotency-Key": "order-7"})

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(send, range(4)))
    calls = len(world.provider.requests)
    assert all(reply == send(0) for reply in replies)
    assert len(world.provider.requests) == calls
    assert world.agent.performance()["answers"] == 1
    with pytest.raises(openai.BadRequestError, match="Idempotency-Key"):
        world.create(asking("Something else"), extra_headers={"Idempotency-Key": "order-7"})


def test_a_request_that_failed_may_be_sent_again_under_its_key(start):
    world = start([Response("overloaded", status=500), wrapped("billing")])
    key = {"Idempotency-Key": "order-7"}
    with pytest.raises(openai.InternalServerError):
        world.create(extra_headers=key)
    first = world.create(extra_headers=key)
    again = list(world.create(extra_headers=key, stream=True))
    assert (streamed_text(again), again[0].id) == ("billing", first.id)


def test_forgetting_a_completion_leaves_none_of_it(start, sql):
    world = start("Dear Lovelace, it is sent.")
    completion = world.create(max_tokens=50, user="Lovelace", extra_headers={"Idempotency-Key": "Lovelace"})
    world.agent.forget(metadata={"user": "Lovelace"})
    assert "Lovelace" not in str(sql("SELECT data, text, key FROM safla_entries"))
    assert world.create(max_tokens=50, extra_headers={"Idempotency-Key": "Lovelace"}).id != completion.id


def test_the_caller_gets_what_redaction_keeps_out_of_the_database(start, sql):
    world = start("Dear Lovelace, it is sent.", redact=lambda text: text.replace("Lovelace", "[name]"))
    assert (
        text_of(world.create(asking("I am Lovelace"), max_tokens=50, user="Lovelace")) == "Dear Lovelace, it is sent."
    )
    assert "Lovelace" not in str(sql("SELECT data, text FROM safla_entries"))


def test_redaction_reaches_an_escaped_name_in_a_call_and_a_user_that_it_knows_by_the_field(start, sql):
    def hide(text):
        return re.sub("(?<=user: ).*|José", "[hidden]", text)

    world = start(Response(None, tool_calls=[{"name": "weather", "args": {"city": "San José"}}]), redact=hide)
    [call] = world.create(tools=[WEATHER], user="ada77").choices[0].message.tool_calls
    assert call.function.arguments == r'{"city": "San Jos\u00e9"}'
    assert not re.search("Jos|ada77", str(sql("SELECT data, text FROM safla_entries")))


def test_redaction_spoils_neither_a_correction_nor_the_check_of_a_retry(start):
    world = start(wrapped({"to": "ann@a.org"}), redact=lambda text: re.sub(r"\w+@\S+?org|\w{16,}", "[hidden]", text))
    wanted = schema_format({"to": {"enum": ["ann@a.org", "bob@a.org"]}})
    key = {"Idempotency-Key": "order-7"}
    first = world.create(response_format=wanted, extra_headers=key)
    world.http.ok("POST", "/v1/feedback", json={"id": first.id, "expected": {"to": "bob@a.org"}})
    with pytest.raises(openai.BadRequestError, match="Idempotency-Key"):
        world.create(asking("Something else"), extra_headers=key)


def test_duels_ask_under_the_callers_terms(start):
    def respond(body):
        is_candidate = "Cards come first." in body["messages"][0]["content"]
        return wrapped({"team": "cards" if is_candidate else "billing", "urgent": False})

    world = start(respond, instructions="Route it.")
    messages = [{"role": "user", "content": "My card has not arrived"}]
    world.client.chat.completions.parse(model="triage", messages=messages, response_format=Ticket, temperature=0)
    world.http.ok("POST", "/v1/candidates", json={"instructions": "Cards come first."})
    [duel] = until(lambda: world.agent.queue(kind="duel"))
    assert sorted(option["team"] for option in duel.options) == ["billing", "cards"]
    assert world.provider.requests[-1].body["temperature"] == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("options", [{}, {"temperature": 0.5, "response_format": {"type": "json_object"}}])
def test_while_watching_the_request_and_the_reply_pass_unchanged(start, stream, options):
    written = ' {"answer": "Billing."}\n'
    world = start(
        written, watch_only=True, instructions="Be exact.", choices=["billing", "cards"], models={"temperature": 1}
    )
    world.agent.teach("Refunds go to billing.")
    messages = [*asking("Hello"), {"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "My card"}]
    reply = world.create(messages, stream=stream, **options)
    assert (streamed_text(reply) if stream else text_of(reply)) == written
    sent = {name: value for name, value in world.provider.requests[0].body.items() if "stream" not in name}
    assert sent == {"model": "big", "messages": messages, **options}
    explanation = world.agent.explain(world.agent.answers()[0].id)
    assert (explanation.prompt, explanation.prompt_is_exact) == (messages, True)
    world.http.ok("POST", "/v1/feedback", json={"id": explanation.id, "expected": "cards"})


def test_while_watching_memory_only_says_what_it_would_have_done(start):
    world = start("billing", watch_only=True, models={"input_price": 1000, "output_price": 0})
    first = world.create()
    world.agent.feedback(first.id, expected="cards", share=True)
    second = world.create()
    assert (text_of(second), len(world.provider.requests)) == ("billing", 2)
    assert "cards" not in json.dumps(world.provider.requests[1].body)
    listed = world.http.ok("GET", "/v1/answers")["data"]
    assert [given["watched"] for given in listed] == [
        {"would_answer": True, "answer": "cards"},
        {"would_answer": False, "answer": None},
    ]
    overview = world.http.ok("GET", "/v1/overview")
    assert overview["watched"] == {
        "answers": 2,
        "would_answer": 1,
        "corrected": 1,
        "agreed": 0,
        "cost_usd": pytest.approx(0.1),
    }
    assert overview["saved"]["calls"] == 0


@pytest.mark.slow
def test_what_memory_earned_while_watching_holds_when_the_watching_ends(start, make):
    def respond(body):
        return "cards" if "card" in body["messages"][-1]["content"] else "billing"

    words = ["my card is lost", "card was stolen", "charged twice", "wrong fee charged"]
    tasks = [
        f"{word} {filler}" for filler in ["again", "today", "sadly", "now", "please", "help"] * 10 for word in words
    ]
    world = start(respond, watch_only=True, learning={"answer_from_memory": True})
    for task in tasks:
        world.create(asking(task))
    watched = world.http.ok("GET", "/v1/overview")["watched"]
    assert len(world.provider.requests) == len(tasks)
    assert watched["agreed"] == watched["would_answer"] > len(tasks) / 5
    with serving(world.agent) as live:
        replies = [
            live.ok("POST", "/v1/chat/completions", json={"model": "triage", "messages": asking(task)})
            for task in tasks[:20]
        ]
    assert [reply["safla"]["source"] for reply in replies].count("memory") > 10
