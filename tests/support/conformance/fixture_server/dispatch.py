"""Routes messages to handlers, and applies each era's rules. Knows nothing of transports."""

import asyncio
import traceback

from . import content, tools, wire
from .call import LOG_LEVELS, Call, InputRequired
from .wire import RpcError

SERVER_INFO = {"name": "conformance-fixture", "version": "1.0.0"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
}


class Server:
    def __init__(self, eras):
        self.eras = eras
        self.sessions = set()
        self.subscriptions = {}

    def is_stateless(self, message, version_header=None):
        if len(self.eras) == 1:
            return wire.STATELESS in self.eras
        newer_header = version_header not in (None, *wire.STATEFUL_REVISIONS)
        return newer_header or wire.META_VERSION in wire.meta_of(message)

    def receive(self, session, message, send, stateless):
        """Takes one message. For a request, returns the task that answers it through `send`."""
        if "method" not in message:
            if answer := session.awaited.pop(message.get("id"), None):
                answer.set_result(message)
        elif "id" in message:
            call = Call(self, session, message, send, stateless)
            task = session.running[call.id] = asyncio.create_task(answer_call(call, message))
            task.add_done_callback(lambda _: session.running.pop(call.id, None))
            return task
        elif message["method"] == "notifications/cancelled":
            task = session.running.get(wire.params_of(message).get("requestId"))
            if task:
                task.cancel()
        return None

    def announce_change(self, feature):
        method = f"notifications/{feature}/list_changed"
        for session in self.sessions:
            if session.send:
                session.send(wire.notification(method, {}))
        for call, wanted in self.subscriptions.items():
            if wanted.get(f"{feature}ListChanged"):
                call.send(wire.notification(method, {"_meta": {wire.META_SUBSCRIPTION: call.id}}))


async def answer_call(call, request):
    answer = answer_stateless if call.stateless else answer_stateful
    try:
        result = await answer(call, request["method"])
        call.send({"jsonrpc": "2.0", "id": call.id, "result": result})
    except RpcError as error:
        call.send(error.response(call.id))
    except Exception as error:
        traceback.print_exc()
        call.send(RpcError(wire.INTERNAL_ERROR, repr(error)).response(call.id))


async def answer_stateful(call, method):
    handler = find_handler(STATEFUL_METHODS, method)
    if call.session.capabilities is None and method not in ("initialize", "ping"):
        raise RpcError(wire.INVALID_REQUEST, "send initialize first")
    return await handler(call)


async def answer_stateless(call, method):
    check_meta(method, call.params)
    try:
        result = await find_handler(STATELESS_METHODS, method)(call)
    except InputRequired as pause:
        result = pause.result
    else:
        result["resultType"] = "complete"
        if method.endswith("/list") or method in ("server/discover", "resources/read"):
            result |= {"ttlMs": 0, "cacheScope": "public"}
    return result | {"_meta": {wire.META_SERVER: SERVER_INFO}}


def check_meta(method, params):
    meta = params.get("_meta") or {}
    version = meta.get(wire.META_VERSION)
    if method == "initialize":
        version = version or params.get("protocolVersion")
    if version not in (None, wire.STATELESS):
        data = {"supported": [wire.STATELESS], "requested": version}
        raise RpcError(wire.UNSUPPORTED_VERSION, "unsupported protocol version", data)
    for key in (wire.META_VERSION, wire.META_CAPABILITIES):
        if key not in meta:
            raise RpcError(wire.INVALID_PARAMS, f"_meta lacks {key}")


def find_handler(methods, method):
    if method not in methods:
        raise RpcError(wire.METHOD_NOT_FOUND, f"unknown method: {method}")
    return methods[method]


async def initialize(call):
    call.session.capabilities = call.params.get("capabilities", {})
    call.server.sessions.add(call.session)
    wanted = call.params.get("protocolVersion")
    version = wanted if wanted in wire.STATEFUL_REVISIONS else wire.STATEFUL
    return {"protocolVersion": version, "capabilities": CAPABILITIES, "serverInfo": SERVER_INFO}


async def set_log_level(call):
    if call.params.get("level") not in LOG_LEVELS:
        raise RpcError(wire.INVALID_PARAMS, "unknown log level")
    call.session.log_level = call.params["level"]
    return {}


async def acknowledge(call):
    return {}


async def discover(call):
    return {"supportedVersions": [wire.STATELESS], "capabilities": CAPABILITIES}


async def listen(call):
    offered = ("toolsListChanged", "promptsListChanged", "resourceSubscriptions")
    wanted = {key: value for key, value in call.params["notifications"].items() if key in offered}
    params = {"notifications": wanted, "_meta": {wire.META_SUBSCRIPTION: call.id}}
    call.send(wire.notification("notifications/subscriptions/acknowledged", params))
    call.server.subscriptions[call] = wanted
    try:
        await asyncio.Event().wait()
    finally:
        del call.server.subscriptions[call]


SHARED_METHODS = {
    "tools/list": tools.list_tools,
    "tools/call": tools.call_tool,
    "resources/list": content.list_resources,
    "resources/templates/list": content.list_templates,
    "resources/read": content.read_resource,
    "prompts/list": content.list_prompts,
    "prompts/get": content.get_prompt,
    "completion/complete": content.complete,
}
STATEFUL_METHODS = SHARED_METHODS | {
    "initialize": initialize,
    "ping": acknowledge,
    "logging/setLevel": set_log_level,
    # No resource ever changes, so there is nothing to remember.
    "resources/subscribe": acknowledge,
    "resources/unsubscribe": acknowledge,
}
STATELESS_METHODS = SHARED_METHODS | {"server/discover": discover, "subscriptions/listen": listen}
