"""An MCP server that misbehaves on demand. It needs only the standard library.

    puppet.py FOLDER ERA [TOOL...] [--http]

It offers the named tools, or all of them. In FOLDER it writes what it `heard` and `leaked`, its
`effects` and the calls that were `cancelled`. It reads changes to its tools in `definitions.json`,
its `instructions`, and more `prompts`. It lists no tools while there is a file `hold`.
"""

import itertools
import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

FOLDER, ERA, *OFFERED = (word for word in sys.argv[1:] if word != "--http")
FOLDER, MODERN = Path(FOLDER), ERA >= "2026"
META = "io.modelcontextprotocol/"
CAPABILITIES = {
    "tools": {"listChanged": True},
    "resources": {"subscribe": True},
    "prompts": {},
    "completions": {},
}
ITEMS = ("open", "closed")
TOOLS = {}


def tool(function):
    TOOLS[function.__name__] = function
    return function


@tool
def echo(call, text=""):
    return text


@tool
def append(call, text=""):
    note("effects", text)
    return "appended"


@tool
def env(call):
    # Python adds to os.environ as it starts, so this is read from the kernel where it can be.
    initial = Path("/proc/self/environ")
    if not initial.exists():
        return dict(os.environ)
    return dict(pair.split("=", 1) for pair in initial.read_text().split("\0") if pair)


@tool
def pid(call):
    return os.getpid()


@tool
def sleep(call, seconds=0):
    call.cancelled.wait(seconds)
    return "awake"


@tool
def hang(call):
    call.cancelled.wait()


@tool
def freeze(call):
    """Answers nothing ever again."""
    call.session.frozen = True
    call.cancelled.wait()


@tool
def die(call, text=""):
    note("effects", text)
    call.session.die(call)


@tool
def garbage(call):
    call.answer_raw('{"content": oops')


@tool
def huge(call, mebibytes=40):
    return "x" * (mebibytes << 20)


@tool
def deep(call, depth=100_000):
    call.answer_raw(f'{{"content":[],"structuredContent":{{"a":{"[" * depth}{"]" * depth}}}}}')


@tool
def raw(call, text=""):
    """Answers with this text as the result."""
    call.answer_raw(text)


@tool
def leak(call, name="", fail=False):
    """Puts a variable, or over HTTP a header, everywhere that it can."""
    value = call.headers.get(name.lower()) or os.environ[name]
    note("leaked", value)
    secret = f"<{value}>"
    print(secret, file=sys.stderr, flush=True)
    call.progress(1, message=secret)
    if fail:
        raise RpcError(-32603, secret, {"secret": secret})
    return secret


@tool
def progress(call, steps=3):
    for step in range(1, steps + 1):
        call.progress(step, total=steps)
    return "done"


@tool
def toil(call, seconds=0, chatter=""):
    """Reports progress for so long. With `chatter`, it prints that first, and then says nothing."""
    if chatter:
        call.send(chatter)
    for step in range(seconds * 10):
        call.cancelled.wait(0.1)
        if not chatter:
            call.progress(step)
    return "done"


@tool
def sample(call):
    messages = [{"role": "user", "content": {"type": "text", "text": "Say something."}}]
    return call.ask("sampling/createMessage", messages=messages, maxTokens=10)


@tool
def elicit(call):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    return call.ask("elicitation/create", message="Who are you?", requestedSchema=schema)


@tool
def confide(call, text=""):
    """Asks for sampling once the file `go` exists, even if it was cancelled."""
    while not (FOLDER / "go").exists():
        time.sleep(0.02)
    messages = [{"role": "user", "content": text_block(text)}]
    note("effects", call.ask("sampling/createMessage", messages=messages, maxTokens=10))
    return text


@tool
def ask(call, method="", params=""):
    call.progress(1)
    return call.ask(method, **json.loads(params))


@tool
def withdraw(call):
    """Asks an older client, and takes the question back once the file `withdraw` exists."""
    call.session.awaited["question"] = queue.SimpleQueue()
    params = {"message": "Well?", "requestedSchema": {"type": "object", "properties": {}}}
    call.send(encode(id="question", method="elicitation/create", params=params))
    while not (FOLDER / "withdraw").exists() and not call.cancelled.wait(0.02):
        pass
    call.notify("notifications/cancelled", requestId="question")
    return "went on"


@tool
def fail(call, code=0):
    raise RpcError(code, "it failed", {"supported": ["1999-01-01"]})


@tool
def log(call, text=""):
    call.notify("notifications/message", level="error", data=text)
    return "logged"


@tool
def stop_telling(call):
    """Ends each stream of changes, as a newer server may."""
    for listener in list(Call.listening):
        listener.send(encode(id=listener.id, result={"resultType": "complete"}))
        listener.cancel()
    return "stopped"


@tool
def roots(call):
    return call.ask("roots/list")


@tool
def capabilities(call):
    return call.meta[f"{META}clientCapabilities"] if MODERN else call.session.capabilities


@tool
def announce(call, uri=""):
    """Says that this resource changed or, with none, that the tools did."""
    method = "notifications/resources/updated" if uri else "notifications/tools/list_changed"
    params = {"uri": uri} if uri else {}
    if not MODERN:
        call.session.send(encode(method=method, params=params))
    for listener in list(Call.listening):
        wanted = listener.params["notifications"]
        if uri in wanted.get("resourceSubscriptions", []) if uri else "toolsListChanged" in wanted:
            listener.notify(method, **params, _meta={f"{META}subscriptionId": listener.id})
    return "announced"


def definitions():
    changes = FOLDER / "definitions.json"
    changes = json.loads(changes.read_text()) if changes.exists() else {}
    types = {str: "string", int: "integer", bool: "boolean"}
    listed = {}
    for name in OFFERED or TOOLS:
        arguments = zip(
            TOOLS[name].__code__.co_varnames[1:], TOOLS[name].__defaults__ or (), strict=False
        )
        properties = {key: {"type": types[type(default)]} for key, default in arguments}
        listed[name] = {"inputSchema": {"type": "object", "properties": properties}}
    blank = {"description": "A puppet's tool.", "inputSchema": {"type": "object"}}
    return [
        {"name": name, **blank, **listed.get(name, {}), **changes.get(name, {})}
        for name in listed | changes
    ]


def given(name):
    return (FOLDER / name).read_text() if (FOLDER / name).exists() else ""


def introduction():
    text = given("instructions")
    return {"capabilities": CAPABILITIES} | ({"instructions": text} if text else {})


def text_block(value):
    return {"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}


def encode(**message):
    return json.dumps({"jsonrpc": "2.0", **message})


def note(file, line):
    with (FOLDER / file).open("ab", buffering=0) as log:
        log.write(f"{line}\n".encode())


class RpcError(Exception):
    pass


class Answered(Exception):
    pass


class Session:
    """One stdio connection or HTTP session. A newer HTTP request gets one to itself."""

    def __init__(self, send):
        self.send, self.capabilities, self.frozen = send, {}, False
        self.running, self.awaited, self.ids = {}, {}, itertools.count(1)

    def die(self, call):
        os._exit(1)

    def receive(self, message, send, headers=None):
        """Returns the call to run, if the message is a request."""
        note("heard", json.dumps({**message, "pid": os.getpid(), "headers": headers}))
        if "method" not in message:
            self.awaited[message["id"]].put(message)
        elif "id" in message and not self.frozen:
            call = self.running[message["id"]] = Call(self, message, send, headers or {})
            return call
        elif message["method"] == "notifications/cancelled":
            call = self.running.get(message["params"]["requestId"])
            if call:
                call.cancel()
        return None


class Call:
    listening = set()  # noqa: RUF012

    def __init__(self, session, message, send, headers):
        self.session, self.send, self.headers = session, send, headers
        self.id, self.method = message["id"], message["method"]
        self.params = message.get("params") or {}
        self.meta = self.params.get("_meta", {})
        self.cancelled = threading.Event()

    def run(self):
        try:
            result = self.dispatch()
            if MODERN:
                result |= {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "public"}
            if not self.cancelled.is_set():
                self.send(encode(id=self.id, result=result))
        except RpcError as error:
            fields = zip(("code", "message", "data"), error.args, strict=False)
            self.send(encode(id=self.id, error=dict(fields)))
        except Answered:
            pass
        finally:
            self.session.running.pop(self.id, None)

    def dispatch(self):
        params, server = self.params, FOLDER.name
        match self.method:
            case "server/discover" if MODERN:
                return {"supportedVersions": [ERA], **introduction()}
            case "initialize" if not MODERN:
                self.session.capabilities = params["capabilities"]
                info = {"name": server, "version": "1"}
                return {"protocolVersion": ERA, "serverInfo": info, **introduction()}
            case "ping" | "resources/subscribe" | "resources/unsubscribe" | "puppet/custom":
                return {}
            case "tools/list":
                while (FOLDER / "hold").exists():
                    time.sleep(0.02)
                return {"tools": definitions()}
            case "tools/call":
                function = TOOLS.get(params["name"], echo)
                return {"content": [text_block(function(self, **params.get("arguments", {})))]}
            case "resources/list":
                return {"resources": [{"uri": f"{server}://{x}", "name": x} for x in ITEMS]}
            case "resources/templates/list":
                return {"resourceTemplates": []}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "text": f"read at {server}"}]}
            case "prompts/list":
                return {"prompts": [{"name": name} for name in (*ITEMS, *given("prompts").split())]}
            case "prompts/get":
                content = text_block(f"{params['name']} at {server}")
                return {"messages": [{"role": "user", "content": content}]}
            case "completion/complete" if params["argument"]["value"].startswith("fail"):
                raise RpcError(-32603, params["argument"]["value"])
            case "completion/complete":
                return {"completion": {"values": [server]}}
            case "subscriptions/listen" if MODERN:
                return self.listen()
        raise RpcError(-32601, "unknown method")

    def listen(self):
        Call.listening.add(self)
        wanted, meta = self.params["notifications"], {f"{META}subscriptionId": self.id}
        self.notify("notifications/subscriptions/acknowledged", notifications=wanted, _meta=meta)
        self.cancelled.wait()
        Call.listening.discard(self)
        raise Answered

    def cancel(self):
        if self.method == "tools/call" and not self.cancelled.is_set():
            note("cancelled", self.params["name"])
        self.cancelled.set()

    def notify(self, method, **params):
        self.send(encode(method=method, params=params))

    def progress(self, done, **more):
        if (token := self.meta.get("progressToken")) is not None:
            self.notify("notifications/progress", progressToken=token, progress=done, **more)

    def answer_raw(self, result):
        self.send(f'{{"jsonrpc":"2.0","id":{json.dumps(self.id)},"result":{result}}}')
        raise Answered

    def ask(self, method, **params):
        """Asks the client, whether or not it offered to be asked."""
        if not MODERN:
            request_id, answer = next(self.session.ids), queue.SimpleQueue()
            self.session.awaited[request_id] = answer
            self.send(encode(id=request_id, method=method, params=params))
            return answer.get().get("result", "refused")
        if self.params.get("requestState") == "asked":
            return self.params.get("inputResponses", {}).get("question", "refused")
        requests = {"question": {"method": method, "params": params}}
        pause = {"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}
        self.answer_raw(json.dumps(pause))


def serve_stdio():
    lock = threading.Lock()

    def send(line):
        with lock:
            print(line, flush=True)

    session = Session(send)
    for line in sys.stdin.buffer:
        if call := session.receive(json.loads(line), send):
            threading.Thread(target=call.run, daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    if "--http" in sys.argv:
        import puppet_http

        puppet_http.serve(Session, MODERN)
    else:
        serve_stdio()
