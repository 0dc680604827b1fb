"""Random traffic from many users, with a unique marker in every part of it, and a model that repeats what it reads."""

import json
import random
import re
import string
from collections import Counter
from dataclasses import dataclass, field

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from safla_server import serving

from safla.integrations.langchain import SaflaMiddleware
from safla.testing import ScriptedModel

USERS = ["ann", "bob", "cyd", "dee", None, None]
INTERFACES = ["ask", "stream", "advise", "middleware", "chat", "chat_stream", "rest"]
LABELS = ["billing", "shipping"]
QUESTIONS = ["where is my parcel", "why was my card charged"]
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}
REQUEST_COUNT = 60
NEVER_CROSS = {"tool_result", "context", "variable", "metadata"}


def find_markers(text):
    """The reflector writes markers backwards, so that its lessons pass the check for copied text."""
    return {*re.findall(r"zq[a-p]{8}", text), *re.findall(r"zq[a-p]{8}", text[::-1])}


@dataclass
class Marker:
    owner: str
    part: str
    is_shared: bool = False


@dataclass
class Exchange:
    owner: str
    user: str | None
    interface: str
    question: str
    messages: list = field(default_factory=list)
    context: str | None = None
    has_tools: bool = False
    answer_id: str = ""
    reply: str = ""
    """Everything that the caller received."""


class HostModel(BaseChatModel):
    """The model of a LangChain agent."""

    traffic: object

    @property
    def _llm_type(self):
        return "host"

    def _generate(self, messages, **_):
        text = self.traffic.repeat_prompt("\n".join(message.text for message in messages))
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])


class Traffic:
    def __init__(self, seed, mode):
        self.rng = random.Random(seed)
        self.mode = mode
        self.markers = {}
        self.prompts = []
        self.current = None
        self.seen = Counter()

    def plant_marker(self, part):
        marker = "zq" + "".join(self.rng.choices(string.ascii_lowercase[:16], k=8))
        self.markers[marker] = Marker(self.current.owner, part)
        return marker

    def repeat_prompt(self, prompt):
        self.prompts.append(prompt)
        return f"Noted, {self.plant_marker('reply')}. " + " ".join(sorted(find_markers(prompt))[:12])

    def respond(self, request):
        if request.role == "reflector":
            markers = self.rng.sample(sorted(find_markers(request.prompt)), 1)
            return {"critique": "Bad.", "lesson": markers[0][::-1]}
        repeated = self.repeat_prompt(request.prompt)
        foreign = [name for name in find_markers(request.prompt) if self.markers[name].owner != self.current.owner]
        if self.mode == "free" or self.current.has_tools:
            return repeated
        if foreign and not all(self.markers[name].is_shared for name in foreign) and self.rng.random() < 0.3:
            # A marker has the form of a label.
            return {"answer": self.rng.choice([min(foreign), repeated])}
        return {"rationale": repeated, "answer": LABELS["parcel" in request.task]}

    def build_exchange(self, index, *, is_plain=False):
        user = self.rng.choice(USERS)
        interface = "ask" if is_plain else self.rng.choice(INTERFACES)
        exchange = self.current = Exchange(user or f"anonymous-{index}", user, interface, self.rng.choice(QUESTIONS))
        exchange.question += f" {self.plant_marker('request')}"
        exchange.messages = [{"role": "user", "content": exchange.question}]
        shape = "plain" if is_plain else self.rng.choice(["plain"] * 4 + ["turns", "tool", "tool", "system", "context"])
        if shape == "turns":
            earlier = [("user", self.plant_marker("request")), ("assistant", self.plant_marker("request"))]
            exchange.messages[:0] = [{"role": role, "content": content} for role, content in earlier]
        elif shape == "tool":
            call = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
            result = {"role": "tool", "tool_call_id": "c1", "content": self.plant_marker("tool_result")}
            exchange.messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
            exchange.has_tools = interface.startswith("chat") and self.rng.random() < 0.5
        elif shape == "system":
            exchange.messages.insert(0, {"role": "system", "content": f"You help {self.plant_marker('variable')}."})
        elif shape == "context" and interface in ("ask", "stream", "advise", "rest"):
            exchange.context = self.plant_marker("context")
        return exchange

    def send(self, exchange, agent, http):
        options = {"user": exchange.user, "metadata": {"ticket": self.plant_marker("metadata")}}
        if exchange.interface == "middleware":
            host = create_agent(HostModel(traffic=self), middleware=[SaflaMiddleware(agent, user=exchange.user)])
            result = host.invoke({"messages": exchange.messages})
            return result["safla_id"], result["messages"][-1].text
        if exchange.interface.startswith("chat"):
            body = {"model": "helper", "messages": exchange.messages, "stream": exchange.interface == "chat_stream"}
            body |= options | ({"tools": [TOOL]} if exchange.has_tools else {})
            response = http.post("/v1/chat/completions", json=body)
            assert response.status_code == 200, response.text
            return re.search(r'"id": ?"([^"]+)"', response.text)[1], response.text
        options["context"] = exchange.context
        if exchange.interface == "rest":
            answer = http.ok("POST", "/v1/ask", json={"task": exchange.messages, **options})
            return answer["id"], json.dumps(answer)
        if exchange.interface == "stream":
            with agent.stream(exchange.messages, **options) as stream:
                text = "".join(stream)
            return stream.answer.id, f"{text} {stream.answer!r}"
        answer = getattr(agent, exchange.interface)(exchange.messages, **options)
        return answer.id, repr(answer)

    def give_feedback(self, exchange, agent, http):
        fields = {"score": self.rng.choice([0, 1]), "metadata": {"agent": self.plant_marker("metadata")}}
        if self.rng.random() < 0.5:
            fields["note"] = f"About {self.plant_marker('feedback')}."
        if self.rng.random() < 0.5:
            prose = f"It is with {self.plant_marker('feedback')}, since Monday."
            fields["expected"] = self.rng.choice(LABELS) if self.mode == "choices" else prose
        if self.rng.random() < 0.15:
            fields["share"] = True
        receipt = (
            http.ok("POST", "/v1/feedback", json={"id": exchange.answer_id, **fields})
            if self.rng.random() < 0.5
            else vars(agent.feedback(exchange.answer_id, **fields))
        )
        is_local = exchange.interface in ("ask", "stream", "advise", "middleware") and exchange.user is None
        is_single_turn = [message["role"] for message in exchange.messages if message["role"] != "system"] == ["user"]
        is_shared = fields.get("share") or (is_local and is_single_turn and fields.get("expected") in LABELS)
        assert receipt["shared"] == bool(is_shared)
        if is_shared:
            has_tool_result = exchange.messages[-1]["role"] == "tool"
            texts = [exchange.messages, fields, "" if has_tool_result else exchange.reply]
            for name in find_markers(json.dumps(texts)):
                marker = self.markers[name]
                # A shared reply is shared with all that it repeats of the same user's earlier requests.
                marker.is_shared = marker.part not in NEVER_CROSS or name not in json.dumps([exchange.messages, fields])

    def check_exchange(self, exchange):
        may_read_others = self.mode != "free" and not exchange.has_tools
        may_read_others &= exchange.interface not in ("advise", "middleware")
        own_request = find_markers(json.dumps([exchange.messages, exchange.context]))
        for name in find_markers(" ".join(self.prompts)) - own_request:
            marker = self.markers[name]
            kind = "own" if marker.owner == exchange.owner else "shared" if marker.is_shared else "other"
            self.seen[kind] += 1
            assert kind != "other" or (may_read_others and marker.part not in NEVER_CROSS), (marker, exchange)
        for name in find_markers(exchange.reply):
            marker = self.markers[name]
            assert marker.owner == exchange.owner or marker.is_shared, (marker, exchange)


@pytest.mark.parametrize("mode", ["free", "choices", "inferred"])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_no_marker_reaches_another_user_except_as_the_sharing_rule_allows(make, seed, mode):
    traffic = Traffic(seed, mode)
    reflector = ScriptedModel(lambda request: Traffic.respond(Traffic(seed, mode), request))
    learning = {"answer_from_memory": True if seed % 2 else "shadow", "replay": False}
    settings = {"choices": LABELS} if mode == "choices" else {}
    agent = make(
        name="helper", model=ScriptedModel(traffic.respond), reflector=reflector, learning=learning, **settings
    )
    warm_up_count = 20 if mode == "inferred" else 0

    with serving(agent) as http:
        for index in range(warm_up_count + REQUEST_COUNT):
            exchange = traffic.build_exchange(index, is_plain=index < warm_up_count)
            traffic.prompts.clear()
            exchange.answer_id, exchange.reply = traffic.send(exchange, agent, http)
            traffic.check_exchange(exchange)
            if index >= warm_up_count and traffic.rng.random() < 0.8:
                traffic.give_feedback(exchange, agent, http)

    assert traffic.seen["own"] and traffic.seen["shared"]
    assert bool(traffic.seen["other"]) == (mode != "free")
    assert any(find_markers(lesson.text) for lesson in agent.lessons())
