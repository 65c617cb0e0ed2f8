"""What each HTTP status of a remote server does to a call: at once, and never a second effect."""

import contextlib
import http.client
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
import pytest

from support.harness import role, rule, wait_for
from support.raw_mcp import ERAS, NEW, OLD, PATIENCE

NOT_SENT, UNKNOWN = "so the call was not sent", "may or may not have taken effect"
NAMELESS = json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No"}})
JSON, EVENTS = ({"Content-Type": kind} for kind in ("application/json", "text/event-stream"))
MIB = 1 << 20


def message(**members):
    return json.dumps({"jsonrpc": "2.0", **members})


def event(**members):
    return f"data: {message(**members)}\n\n"


def done(request):
    return event(id=request.message["id"], result={"content": []})


class Front(ThreadingHTTPServer):
    """Stands before a server. `answer(request)` may give a status, headers and a body instead."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), Handler)
        self.behind, self.answer, self.heard = urlsplit(url).netloc, lambda request: None, []
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()

    def answer_calls(self, *answer):
        self.answer = lambda request: answer if request.method == "tools/call" else None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.message = json.loads(body or "{}")
        self.method = self.message.get("method", self.command)
        self.server.heard.append(self.method)
        with contextlib.suppress(OSError):
            if answer := self.server.answer(self):
                self.begin(*answer[:2])
                self.wfile.write(answer[2].encode())
                return
            behind = http.client.HTTPConnection(self.server.behind)
            behind.request(self.command, "/mcp", body, dict(self.headers))
            response = behind.getresponse()
            self.begin(response.status, dict(response.headers))
            while piece := response.read1():
                self.wfile.write(piece)

    do_GET = do_DELETE = do_POST

    def begin(self, status, headers):
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


@pytest.fixture
def era():
    return OLD


@pytest.fixture
def server(puppet, era):
    return puppet(era=era, transport="http")


@pytest.fixture
def front(server, cleanup):
    return cleanup.enter_context(Front(server.url))


@pytest.fixture
def connect(serve, server, front):
    def connect(**keys):
        policy = server.table(url=front.url, timeout="1h", **keys) + role("worker", "puppet.*")
        return serve(policy).connect("worker")

    return connect


@pytest.mark.parametrize("era", ERAS)
def test_an_http_error_ends_the_call_at_once_and_says_whether_it_ran(connect, server, front):
    client = connect()
    for status, headers, body, told in [
        (400, JSON, NAMELESS, NOT_SENT),
        (403, {}, "", NOT_SENT),
        (413, JSON, NAMELESS, NOT_SENT),
        (429, {"Retry-After": "7"}, "", "try again in 7 s"),
        (500, JSON, NAMELESS, UNKNOWN),
        (502, {"Content-Type": "text/html"}, "<h1>Bad gateway</h1>", UNKNOWN),
        (200, {"Content-Type": "text/html"}, "<h1>Welcome</h1>", UNKNOWN),
        (200, JSON, NAMELESS, "No"),
        (200, EVENTS, ": nothing\n\n", UNKNOWN),
    ]:
        front.heard.clear()
        front.answer_calls(status, headers, body)
        reply = client.call("append", text="never")
        assert not reply.ok and told in reply.text, status
        assert front.heard.count("tools/call") == 1
    front.answer = lambda request: None
    assert client.call("append", text="at last").ok and server.effects() == ["at last"]
    assert len(server.heard("initialize")) <= 1


@pytest.mark.parametrize("status", [404, 400])
def test_a_call_in_a_session_that_the_server_has_ended_runs_once_in_a_new_one(
    connect, server, front, status
):
    client = connect()
    assert client.call("echo").ok
    old = server.heard("tools/call")[0]["headers"]["mcp-session-id"]
    front.answer = lambda it: it.headers["Mcp-Session-Id"] == old and (status, JSON, NAMELESS)
    calls = [client.start_call("append", text=text) for text in "abc"]
    assert all(call.reply().ok for call in calls)
    assert sorted(server.effects()) == list("abc") and len(server.heard("initialize")) == 2
    wait_for(
        lambda: client.call("announce").ok and client.heard("notifications/tools/list_changed")
    )


@pytest.mark.parametrize("era", ERAS)
def test_a_refused_token_is_fetched_again_and_the_call_runs_once(connect, server, front, tmp_path):
    (token := tmp_path / "token").write_text("the-first-token")
    client = connect(bearer={"file": token})
    front.answer = lambda it: (
        it.headers["Authorization"] != "Bearer the-next-token" and (401, {}, "")
    )
    refused = client.call("append", text="early")
    assert NOT_SENT in refused.text and "refused its credential" in refused.text
    token.write_text("the-next-token")
    assert client.call("append", text="late").ok and server.effects() == ["late"]
    assert "the-next-token" not in client.call("leak", name="Authorization").text


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_to_a_final_slash_is_followed(connect, server, front, status):
    front.answer = lambda it: it.path == "/mcp" and (status, {"Location": "/mcp/"}, "")
    assert connect().call("append", text="once").ok and server.effects() == ["once"]


def test_a_redirect_to_another_origin_or_in_a_circle_is_not(connect, server, front):
    client = connect()
    for place in (server.url, front.url):
        front.answer_calls(307, {"Location": place}, "")
        assert NOT_SENT in client.call("append", text="never").text
    assert server.effects() == []


def test_an_answer_is_read_however_its_events_or_its_json_are_laid_out(connect, front):
    def answer(request):
        result = {"content": [{"type": "text", "text": "a\nb"}]}
        lines = json.dumps(
            {"jsonrpc": "2.0", "id": request.message["id"], "result": result}, indent=1
        )
        return 200, headers, layout(lines)

    client = connect()
    front.answer = lambda request: request.method == "tools/call" and answer(request)
    for headers, layout in [  # noqa: B007
        (JSON, lambda text: f"\ufeff{text}\r\n"),
        (JSON, lambda text: f"[{text}]"),
        (EVENTS, lambda text: ": hi\r\n\r\ndata:" + text.replace("\n", "\r\ndata:") + "\r\n\r\n"),
        (EVENTS, lambda text: "id: 1\ndata:\n\nevent: message\ndata: " + text.replace("\n", "")),
    ]:
        assert client.call("echo").text == "a\nb"


def test_a_stream_that_the_server_pauses_is_taken_up_again_without_a_second_call(connect, front):
    calls = []

    def answer(request):
        if request.method == "tools/call":
            calls.append(request.message["id"])
            return 200, EVENTS, "id: paused\nretry: 1\ndata:\n\n"
        if request.headers["Last-Event-ID"] == "paused":
            result = {"jsonrpc": "2.0", "id": calls[0], "result": {"content": []}}
            return 200, EVENTS, f"data: {json.dumps(result)}\n\n"

    client = connect()
    front.answer = answer
    assert client.call("echo").ok and len(calls) == 1


@pytest.mark.parametrize("cursors", [["8", "8"], ["a", "b", "a"], [""]])
def test_a_list_whose_cursor_goes_round_keeps_its_pages(connect, front, cursors):
    def answer(request):
        given = request.message["params"].get("cursor")
        page = 0 if given is None else cursors.index(given) + 1
        tools = [{"name": f"tool{page}", "inputSchema": {"type": "object"}}]
        result = {"tools": tools, "nextCursor": cursors[page]}
        return (
            200,
            JSON,
            json.dumps({"jsonrpc": "2.0", "id": request.message["id"], "result": result}),
        )

    front.answer = lambda request: request.method == "tools/list" and answer(request)
    assert connect().tools() == [f"tool{page}" for page in range(len(cursors))]


def test_a_session_is_closed_when_the_gateway_stops(serve, server, front):
    leastwise = serve(server.table(url=front.url) + role("worker", "puppet.*"))
    assert leastwise.stop() == 0 and front.heard.count("DELETE") == 1


def test_a_404_of_the_call_itself_ends_no_session_and_repeats_no_call(connect, server, front):
    client = connect()
    front.answer = lambda it: (
        it.method == "tools/call"
        and (404, JSON, message(id=it.message["id"], error={"code": 1, "message": "No such row"}))
    )
    assert "No such row" in client.call("append").text
    assert front.heard.count("tools/call") == len(server.heard("initialize")) == 1


@pytest.mark.parametrize("place", ["/mcp", "/mcp?outcome=1", "/mcp/?outcome=1"])
def test_a_302_to_where_an_outcome_may_be_repeats_no_call(connect, front, place):
    client = connect()
    front.answer_calls(302, {"Location": place}, "")
    assert not client.call("append").ok and front.heard.count("tools/call") == 1


def test_blank_lines_after_an_event_of_spaces_hold_up_no_answer(connect, front):
    client, blanks = connect(), "data:" + " " * MIB + "\n" * 200_000
    front.answer = lambda it: it.method == "tools/call" and (200, EVENTS, blanks + done(it))
    assert client.call("echo").ok


def test_a_list_ends_at_its_limit_in_bytes(connect, front):
    def answer(request):
        page = int(request.message["params"].get("cursor", 0))
        tools = [{"name": f"tool{page}", "inputSchema": {"type": "object"}}]
        result = {"tools": tools, "nextCursor": page < 3 and str(page + 1), "x": "x" * 17 * MIB}
        return 200, JSON, message(id=request.message["id"], result=result)

    front.answer = lambda request: request.method == "tools/list" and answer(request)
    assert connect().tools() == ["tool0", "tool1"]


def test_responses_that_a_server_does_not_take_are_not_kept_without_end(connect, front):
    client, answered, held = connect(), threading.Event(), []

    def answer(request):
        if request.method == "tools/call":
            return 200, EVENTS, event(id="x" * 9 * MIB, method="ping") * 9 + done(request)
        if "result" in request.message:
            held.append(request)
            answered.wait()
            return 202, {}, ""

    front.answer = answer
    assert client.call("echo").ok
    wait_for(lambda: len(held) >= 7)
    front.answer = lambda request: answer(request) if "result" in request.message else None
    answered.set()
    assert client.call("sleep", seconds=1).ok and len(held) == 7


@pytest.mark.parametrize("era", [NEW])
def test_large_notifications_are_not_kept_for_a_client_that_does_not_read(connect, front):
    client, sent = connect(), threading.Event()

    def answer(request):
        request.begin(200, EVENTS)
        for step in range(24):
            params = {"progressToken": request.message["id"], "progress": step, "x": "x" * 6 * MIB}
            request.wfile.write(event(method="notifications/progress", params=params).encode())
        request.wfile.write(done(request).encode())
        sent.set()
        raise ConnectionAbortedError

    front.answer = lambda request: request.method == "tools/call" and answer(request)
    call = client.message("tools/call", name="echo", _meta={"progressToken": 1})
    with httpx.stream(
        "POST", client.url.geturl(), json=call, headers=client.headers(call), timeout=PATIENCE
    ) as response:
        assert sent.wait(PATIENCE)
        *notices, last = response.read().split(b"event: message")[1:]
    assert 0 < len(notices) < 20 and b'"result"' in last


def test_a_hidden_call_that_never_ran_silences_no_later_one(serve, server, front):
    rules = rule("puppet.echo", deliver="handle"), "puppet.log"
    policy = server.table(url=front.url, per_agent=True) + role("worker", *rules)
    client = serve(policy).connect("worker")
    front.answer_calls(429, {}, "")
    assert NOT_SENT in client.call("echo").text
    front.answer = lambda request: None
    assert client.call("log", text="Hello").ok and client.heard("notifications/message")
