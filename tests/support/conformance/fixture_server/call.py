"""What a handler can do while it answers a request, whichever era the client speaks."""

import asyncio
import base64
import hmac
import itertools
import json
import secrets

from . import wire
from .wire import RpcError

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
STATE_KEY = secrets.token_bytes(32)


class InputRequired(Exception):
    """Ends one round of a stateless request. The handler runs again on the client's retry."""

    def __init__(self, result):
        super().__init__()
        self.result = result


class Session:
    """One stdio connection or HTTP session. A stateless HTTP request gets one to itself."""

    def __init__(self, send=None):
        self.send = send  # For messages that belong to no request. None while no stream is open.
        self.capabilities = None  # None until `initialize`.
        self.log_level = "debug"
        self.running = {}
        self.awaited = {}
        self.request_ids = itertools.count(1)

    def close(self):
        for task in self.running.values():
            task.cancel()


class Call:
    def __init__(self, server, session, request, send, stateless):
        self.server = server
        self.session = session
        self.send = send
        self.stateless = stateless
        self.id = request["id"]
        self.params = wire.params_of(request)
        self.meta = wire.meta_of(request)
        self.arguments = self.params.get("arguments") or {}

    @property
    def capabilities(self):
        return self.meta[wire.META_CAPABILITIES] if self.stateless else self.session.capabilities

    def require(self, *capabilities):
        missing = {name: {} for name in capabilities if name not in self.capabilities}
        if missing:
            code = wire.MISSING_CAPABILITY if self.stateless else wire.INVALID_REQUEST
            message = f"the client didn't declare: {', '.join(missing)}"
            raise RpcError(code, message, {"requiredCapabilities": missing})

    def log(self, message):
        level = self.meta.get(wire.META_LOG_LEVEL) if self.stateless else self.session.log_level
        if level in ("debug", "info"):
            params = {"level": "info", "data": message}
            self.send(wire.notification("notifications/message", params))

    def progress(self, done, total):
        if "progressToken" in self.meta:
            params = {"progressToken": self.meta["progressToken"], "progress": done, "total": total}
            self.send(wire.notification("notifications/progress", params))

    async def ask(self, requests, *, with_state=False):
        """Returns the client's answer to each of `requests`, by key.

        With `with_state`, a stateless client must echo a signed `requestState`, which carries its
        earlier answers into later rounds.
        """
        self.require(*(request["method"].split("/")[0] for request in requests.values()))
        if self.stateless:
            return self._answers_so_far(requests, with_state)
        return {key: await self._ask_now(request) for key, request in requests.items()}

    async def _ask_now(self, request):
        request_id = next(self.session.request_ids)
        answer = self.session.awaited[request_id] = asyncio.get_running_loop().create_future()
        self.send({"jsonrpc": "2.0", "id": request_id, **request})
        try:
            response = await answer
        finally:
            self.session.awaited.pop(request_id, None)
        if "error" in response:
            raise RpcError(wire.INTERNAL_ERROR, f"{request['method']} failed", response["error"])
        return response["result"]

    def _answers_so_far(self, requests, with_state):
        answers = self.params.get("inputResponses", {})
        if not isinstance(answers, dict) or not all(isinstance(a, dict) for a in answers.values()):
            raise RpcError(wire.INVALID_PARAMS, "inputResponses must map keys to objects")
        if with_state:
            state = self.params.get("requestState")
            answers = {} if state is None else answers | verify_state(state)
        missing = {key: request for key, request in requests.items() if key not in answers}
        if not missing:
            return {key: answers[key] for key in requests}
        result = {"resultType": "input_required", "inputRequests": missing}
        if with_state:
            result["requestState"] = sign_state(answers)
        raise InputRequired(result)


def sign_state(answers):
    payload = base64.urlsafe_b64encode(json.dumps(answers).encode()).decode()
    return f"{payload}.{state_tag(payload)}"


def verify_state(state):
    payload, _, tag = str(state).partition(".")
    if not hmac.compare_digest(tag.encode(), state_tag(payload).encode()):
        raise RpcError(wire.INVALID_PARAMS, "requestState was altered")
    return json.loads(base64.urlsafe_b64decode(payload))


def state_tag(payload):
    return hmac.new(STATE_KEY, payload.encode(), "sha256").hexdigest()


def elicitation(message, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def sampling(prompt):
    messages = [{"role": "user", "content": wire.text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": 100}}


def roots():
    return {"method": "roots/list", "params": {}}
