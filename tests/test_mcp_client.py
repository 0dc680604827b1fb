"""SAFLA as the client of a real MCP server on 127.0.0.1, which stands behind a gateway that can fail."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest
import uvicorn
from mcp.server import Server as SdkServer
from mcp.types import CallToolResult, ListToolsResult
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from worlds import answer, call, last_seen, worker

from safla import InputError, Tools
from safla.config import McpServer
from safla.tools.definition import ToolError
from safla.tools.mcp import Server
from safla.tools.mcp_results import result_text

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
READS = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
TOOLS = [
    {"name": "stock", **READS},
    {"name": "count", "outputSchema": COUNT, **READS},
    {"name": "order", "inputSchema": {"type": "object"}},
]


def text(words):
    return {"type": "text", "text": words}


@dataclass
class Shop:
    has_sessions: bool = True
    """Then it speaks the protocol of 2025, and does not know `server/discover`."""
    result: dict = field(default_factory=lambda: {"content": [text("7 nails")]})
    faults: dict = field(default_factory=dict)
    """By method: the responses that the gateway gives first."""
    token: str | None = None
    received: list = field(default_factory=list)
    ran: list = field(default_factory=list)

    def __enter__(self):
        server = SdkServer("shop", on_list_tools=self._list, on_call_tool=self._call)
        self._app = server.streamable_http_app()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/mcp"
        self._http = uvicorn.Server(uvicorn.Config(self._gateway, interface="asgi3", log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._http.run, args=([self._listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._http.should_exit = True
        self._thread.join()

    def sent(self, method, header="mcp-session-id"):
        return [headers.get(header) for name, headers in self.received if name == method]

    def end_session(self):
        session = self.sent("tools/list")[-1]
        httpx.delete(self.url, headers={"mcp-session-id": session}, trust_env=False).raise_for_status()

    async def _list(self, context, params):
        return ListToolsResult.model_validate({"tools": TOOLS})

    async def _call(self, context, params):
        self.ran.append((params.name, params.arguments))
        return CallToolResult.model_validate(self.result)

    async def _gateway(self, scope, receive, send):
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        body = await request.body()
        method = json.loads(body).get("method")
        self.received.append((method, request.headers))
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        return await (self._refusal(method, request.headers) or self._app)(scope, replay, send)

    def _refusal(self, method, headers):
        if self.token and headers.get("authorization") != f"Bearer {self.token}":
            return Response(status_code=401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
        if self.has_sessions and method == "server/discover":
            return Response(status_code=500)
        return self.faults[method].pop(0) if self.faults.get(method) else None


def rpc_error(status, message):
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": message}}, status)


@pytest.fixture
def shop(request):
    with Shop(has_sessions=getattr(request, "param", True)) as running:
        yield running


@pytest.fixture
def use(make, shop):
    """What the policy is shown after some steps."""

    def run(*steps, token_env=None, **options):
        scripted = worker(*steps, answer("Seven."))
        servers = {"shop": {"url": shop.url, "token_env": token_env}}
        make(model=scripted).run(Tools("Restock.", mcp_servers=servers, backoff=0, **options))
        scripted.requests[:] = [request for request in scripted.requests if request.role == "policy"][: len(steps) + 1]
        return last_seen(scripted)

    return run


@pytest.fixture
def tools(shop):
    server = Server("shop", McpServer(url=shop.url), Path(), 30)
    yield {tool.name: tool.run for tool in server.tools()}
    server.close()


both_protocols = pytest.mark.parametrize(
    "shop", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["sessions", "stateless"], indirect=True
)


@both_protocols
def test_the_policy_sees_resources_links_and_structured_content(shop, use):
    shop.result = {
        "content": [
            text("Found it."),
            {"type": "resource", "resource": {"uri": "file:///stock.txt", "text": "7 nails"}},
            {"type": "resource", "resource": {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": "AAAA"}},
            {"type": "resource_link", "uri": "shop://nails", "name": "nails", "description": "All sizes"},
            {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        ],
        "structuredContent": {"shelf": "Ö4"},
    }
    assert use(call("stock", item="nails")).splitlines() == [
        "Found it.",
        "(resource file:///stock.txt)",
        "7 nails",
        "(resource file:///a.pdf: application/pdf content, not shown)",
        "(link to shop://nails nails, All sizes)",
        "(image content)",
        '{"shelf": "Ö4"}',
    ]
    assert shop.ran == [("stock", {"item": "nails"})]


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (['{ "a": 1 }'], {"a": 1}, '{ "a": 1 }'),
        (["7"], {"result": "7"}, "7"),
        (["7"], {"result": 7}, "7"),
        (["a", "b"], {"result": ["a", "b"]}, "a\nb"),
        (['{"a": 1}'], {"a": 1, "b": 2}, '{"a": 1}\n{"a": 1, "b": 2}'),
        ([], {"result": []}, '{"result": []}'),
        (["Count:"], 0, "Count:\n0"),
        ([], None, ""),
    ],
)
def test_structured_content_is_shown_unless_the_text_says_the_same(texts, structured, shown):
    result = CallToolResult(content=list(map(text, texts)), structured_content=structured)
    assert result_text(result, None) == shown


def test_an_error_keeps_its_structured_content_and_is_not_held_to_the_schema():
    result = CallToolResult(content=[text("No.")], structured_content={"code": 4}, is_error=True)
    with pytest.raises(ToolError, match=r'^No\. {"code": 4}$'):
        result_text(result, COUNT)


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"$ref": "#/$defs/missing"}])
def test_a_broken_output_schema_is_named_and_the_result_is_kept(schema):
    with pytest.raises(ToolError, match=r"schema itself is not valid\nIt returned: \{\}"):
        result_text(CallToolResult(content=[], structured_content={}), schema)


@pytest.mark.parametrize(
    ("structured", "cause"),
    [
        ({"structuredContent": {"count": "many"}}, "$.count, 'many' is not of type 'integer'"),
        pytest.param({}, "no structured", marks=pytest.mark.slow),
    ],
)
def test_a_result_that_breaks_its_schema_is_reported_with_no_retry_and_no_new_session(shop, use, structured, cause):
    shop.result = {"content": [text("Lots.")], **structured}
    seen = use(call("count"), call("count", item="nails"))
    assert "The call ran" in seen and cause in seen and "Lots." in seen
    assert (len(shop.ran), len(shop.sent("initialize"))) == (2, 1)


def test_an_expired_session_is_renewed_and_even_an_irreversible_call_runs_once(shop, tools):
    shop.end_session()
    assert tools["order"](item="nails") == "7 nails"
    assert shop.ran == [("order", {"item": "nails"})]
    assert shop.sent("initialize") == [None, None]
    old, new = shop.sent("tools/call")
    assert old == shop.sent("tools/list")[0] != new


@pytest.mark.slow
def test_a_session_that_is_refused_with_400_is_renewed_but_only_once_for_a_call(shop, tools):
    shop.faults["tools/call"] = [rpc_error(400, "Bad Request: No valid session ID provided")] * 3
    with pytest.raises(ToolError, match="HTTP 400"):
        tools["order"]()
    assert tools["order"]() == "7 nails"
    assert (len(shop.ran), len(set(shop.sent("tools/call")))) == (1, 4)


@pytest.mark.slow
def test_calls_side_by_side_share_one_new_session(shop, tools):
    shop.end_session()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda number: tools["order"](item=number), range(8))) == {"7 nails"}
    assert (len(shop.ran), len(shop.sent("initialize"))) == (8, 2)


@pytest.mark.slow
def test_calls_side_by_side_each_keep_their_own_status(shop, tools):
    def status(_):
        with pytest.raises(ToolError) as raised:
            tools["stock"]()
        return str(raised.value)

    codes = [403, 429, 502, 503]
    shop.faults["tools/call"] = [rpc_error(code, f"sent {code}") for code in codes]
    with ThreadPoolExecutor(4) as pool:
        messages = sorted(pool.map(status, codes))
    assert [(message[5:8], message[-3:]) for message in messages] == [(str(code), str(code)) for code in codes]


@both_protocols
def test_429_and_503_are_tried_again_after_the_wait_that_the_server_asks_for(shop, use, monkeypatch):
    waits = []
    monkeypatch.setattr("safla.runtime.running_step._RunningNode.sleep", lambda _, seconds: waits.append(seconds))
    shop.faults["tools/call"] = [Response(status_code=429, headers={"Retry-After": "7"}), rpc_error(503, "Busy.")]
    statuses = []
    assert use(call("stock"), healing=[lambda failure: statuses.append(failure.status)]) == "7 nails"
    assert (statuses, waits, len(shop.ran)) == ([429, 503], [7, 0], 1)


@pytest.mark.slow
def test_an_outage_while_the_session_is_renewed_keeps_its_status(shop, tools):
    shop.end_session()
    shop.faults["initialize"] = [Response(status_code=503)]
    with pytest.raises(ToolError, match=r"^HTTP 503 Service Unavailable$"):
        tools["stock"]()
    assert tools["stock"]() == "7 nails"


@pytest.mark.slow
def test_a_call_that_is_not_repeatable_is_not_sent_again_after_503(shop, use):
    shop.faults["tools/call"] = [Response(status_code=503)]
    seen = use(call("order"), effects={"order": "reversible"})
    assert "HTTP 503" in seen and "may have taken effect" in seen
    assert len(shop.sent("tools/call")) == 1


@both_protocols
def test_after_401_the_refreshed_token_is_sent(shop, use, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "first-token")
    shop.faults["tools/call"] = [Response(status_code=401)]
    seen = use(call("stock"), token_env="SHOP_TOKEN", refresh=lambda _: monkeypatch.setenv("SHOP_TOKEN", "next-token"))
    assert seen == "(The credentials were refreshed.)\n7 nails"
    assert shop.sent("tools/call", "authorization") == ["Bearer first-token", "Bearer next-token"]


@pytest.mark.slow
def test_a_refusal_gives_the_servers_words_without_the_token_and_is_not_tried_again(shop, use, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "first-token")
    shop.faults["tools/call"] = [rpc_error(403, "first-token may not read stock")]
    assert use(call("stock"), token_env="SHOP_TOKEN") == "Error: HTTP 403 Forbidden: [key] may not read stock"
    assert len(shop.sent("tools/call")) == 1


@pytest.mark.parametrize("token_env", [None, pytest.param("SHOP_TOKEN", marks=pytest.mark.slow)])
def test_a_server_that_refuses_at_the_start_is_named_with_its_status(shop, use, monkeypatch, token_env):
    monkeypatch.setenv("SHOP_TOKEN", "wrong-token")
    shop.token = "right-token"
    with pytest.raises(InputError, match="MCP server 'shop': HTTP 401 Unauthorized"):
        use(token_env=token_env)


@pytest.mark.slow
def test_an_outage_at_the_start_is_not_blamed_on_the_settings(shop, use):
    shop.faults["initialize"] = [Response(status_code=503)]
    with pytest.raises(InputError, match=r"HTTP 503 Service Unavailable\. Try again later"):
        use()


@pytest.mark.slow
def test_a_server_works_with_a_timeout_of_decades(shop, use):
    shop.result = {"content": [text("7 nails")]}
    assert use(call("stock", item="nails"), timeout=1.5e9) == "7 nails"


def test_a_resource_of_megabytes_arrives(shop, tools):
    shop.result = {"content": [{"type": "resource", "resource": {"uri": "file:///log", "text": "x" * 2_000_000}}]}
    assert tools["stock"]().count("x") == 2_000_000


@pytest.mark.slow
def test_a_reply_that_breaks_the_protocol_is_reported_and_the_session_is_kept(shop, tools):
    async def malformed(scope, receive, send):
        asked = json.loads((await receive())["body"])
        await JSONResponse({"jsonrpc": "2.0", "id": asked["id"], "result": {"content": 7}})(scope, receive, send)

    shop.faults["tools/call"] = [malformed]
    with pytest.raises(ToolError, match=r"breaks the protocol.*content"):
        tools["stock"]()
    assert (tools["stock"](), len(shop.sent("initialize"))) == ("7 nails", 1)


@pytest.mark.slow
def test_a_server_that_has_stopped_is_a_lost_connection():
    with Shop(has_sessions=False) as shop:
        server = Server("shop", McpServer(url=shop.url), Path(), 30)
        stock, *_ = server.tools()
    for _ in ("on the old connection", "on a new one"):
        with pytest.raises(ConnectionError, match="'shop' is gone"):
            stock.run()
    server.close()
