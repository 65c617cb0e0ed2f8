"""An agent's side of the HTTP API. The async client and the adapters all come through here."""

import base64
import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec
from urllib.parse import quote

from . import _signing, _tools
from ._errors import OVER, Denied, Error, ToolError, Unavailable, from_decision
from ._http import Credential, Pool
from ._key import Key, jwk_of
from ._trail import Trail
from ._values import (
    Duration,
    Execution,
    Handle,
    Message,
    Permit,
    Result,
    Sent,
    as_json,
    with_handles,
)

P = ParamSpec("P")
Rule = str | Mapping[str, Any]
Handler = Callable[[Message], Any]

LONGEST_POLL = 300


def given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def segment(id: object) -> str:
    return quote(str(id), safe="")


class Agent:
    """One model context with one role. Leaving its `with` block ends it and all beneath it."""

    def __init__(self, pool: Pool, credential: Credential | None, info: Mapping[str, Any]) -> None:
        self.id: str = info["id"]
        self.run: str = info["run"]
        self.role: str = info["role"]
        self.tools: tuple[str, ...] = tuple(info["tools"])
        self._pool, self._credential, self._owner = pool, credential, os.getpid()
        self._handlers: dict[str, Handler] = {}
        # Only a run's first agent has these: the host's key, and what the user has said.
        self._host: Credential | None = None
        request = info.get("request")
        self._turns: list[str] = [request] if isinstance(request, str) else []
        # Set for a child whose credential was not given out. Only its parent can end it.
        self._parent: Agent | None = None
        # Set where only its public key was given. Whoever has the private one acts as it.
        self._elsewhere = False
        # Set on a team's lead. It keeps the run's trail for later teams.
        self._trail: Trail | None = None

    @classmethod
    def _born(cls, pool: Pool, info: dict[str, Any], key: Key | str | None = None) -> "Agent":
        if isinstance(key, str):
            agent = cls(pool, None, info)
            agent._elsewhere = True
            return agent
        credential = Credential(info.pop("credential"), key) if info.get("credential") else None
        return cls(pool, credential, info)

    @property
    def credential(self) -> str:
        """For `Runtime.attach`, or an MCP client's header. Never show it to a model."""
        if self._credential is None:
            raise Error(
                "bad_setup",
                "this process has no credential for an agent that is isolated in a sandbox, "
                "or runs elsewhere",
            )
        return self._credential.reveal()

    def spawn(
        self,
        role: str,
        *,
        task: str | None = None,
        body: object = None,
        narrow: Sequence[Rule] | None = None,
        ttl: Duration | None = None,
        key: Key | str | None = None,
    ) -> "Agent":
        """Makes a child. With a `task`, that request is in its inbox, and it ends on replying.

        `key` is the child's own, as in `Runtime.run`. It doesn't inherit this agent's.
        """
        new = given(role=role, task=task, body=body, narrow=narrow, ttl=ttl, key=jwk_of(key))
        child = self._born(self._pool, self._ask_signed("/v1/agents", new), key)
        child._parent = None if child._credential else self
        return child

    def turn(self, request: str) -> None:
        """Adds the user's next message to the run that `Runtime.run` opened with this agent."""
        if self._host is None:
            raise Error("bad_setup", "call `turn` only on the agent that `Runtime.run` returned")
        self._pool.request(self._host, "POST", f"/v1/runs/{self.run}/turns", {"request": request})
        self._turns.append(request)

    def vouch(self, kind: str, *values: str | int) -> None:
        """Says that the user picked these targets in your interface, such as an `address`.

        They count as the user's word for the rest of the run. Never pass what a model chose.
        """
        if self._host is None:
            raise Error("bad_setup", "only the agent that `Runtime.run` returned can vouch")
        if picked := [{"kind": kind, "value": value} for value in values]:
            self._pool.request(self._host, "POST", f"/v1/runs/{self.run}/vouch", {"values": picked})

    def describe(self) -> dict[str, Any]:
        """Its `tainted`, `private`, `params`, `expires` and more, as they stand now."""
        return dict(self._ask("GET", "/v1/self"))

    def end(self) -> None:
        """Ends it and all beneath it. If it is over already, nothing happens."""
        try:
            if self._elsewhere and self._host:
                self._pool.request(self._host, "DELETE", f"/v1/agents/{self.id}")
            else:
                (self._parent or self)._ask("DELETE", f"/v1/agents/{self.id}")
        except Denied as denied:
            if denied.code not in OVER:
                raise

    def tool(
        self, name: str, *, wait: Duration | None = None
    ) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
        """Guards a function, plain or async, as the host tool `name`.

        It runs only if the call is allowed, with the arguments as they were checked. It returns
        its outcome as JSON, a string in its label. It raises `Denied`, or `ToolError` if it fails.
        """
        return lambda function: _tools.guard(self, name, function, wait)

    def call(
        self, tool: str, args: Mapping[str, Any] | None = None, *, wait: Duration | None = None
    ) -> Result:
        """Has the runtime run an upstream tool. The `value` is an MCP result, or a handle."""
        outcome = self._decide(tool, args, wait)
        if isinstance(outcome, Permit):
            reason = (
                f"{tool} is a host tool (your own code runs it), which the runtime can't run: "
                "guard it with `Agent.tool`"
            )
            self.report(outcome, error=reason)
            raise Error("bad_setup", reason)
        return outcome

    def permit(
        self, tool: str, args: Mapping[str, Any] | None = None, *, wait: Duration | None = None
    ) -> Permit:
        """The first half of `tool`, for a host tool that isn't one function."""
        outcome = self._decide(tool, args, wait)
        if not isinstance(outcome, Permit):
            raise Error(
                "bad_setup", f"{tool} is not a host tool, so the runtime ran it: use `Agent.call`"
            )
        return outcome

    def report(self, permit: Permit, result: object = None, *, error: object = None) -> Result:
        """The second half of `tool`: records the outcome, once, and returns it labelled."""
        key, outcome = ("result", as_json(result)) if error is None else ("error", as_json(error))
        path = f"/v1/calls/{permit.id}/result"
        try:
            answer = self._ask("POST", path, {key: outcome})
        except Denied as denied:
            if denied.code != "malformed":
                raise
            # It was turned away unread, for its depth, its number of values or a reserved key.
            answer = self._ask("POST", path, {key: json.dumps(outcome, ensure_ascii=False)})
        return _labelled(answer, key)

    def execute(
        self, code: str | Handle, language: str = "python", *, wait: Duration | None = None
    ) -> Execution | Handle:
        """Runs `python` or `bash` in the role's sandbox. A handle comes where one went in."""
        ran = self.call("sandbox.exec", {"language": language, "code": code}, wait=wait).value
        if isinstance(ran, Handle):
            return ran
        streams = ran["exit_code"], ran["stdout"], ran["stderr"], ran["text"]
        notes = tuple(ran.get("findings", ())), tuple(ran.get("withheld", ()))
        return Execution(*streams, ran.get("limit"), *notes)

    def reveal(self, handle: Handle | str) -> Result:
        """Opens a handle, and takes on its marks."""
        return _labelled(self._ask("POST", "/v1/handles/open", {"handle": handle}), "value")

    def external(
        self, source: str, content: object, *, writers: Iterable["Agent | str"] = ()
    ) -> Result:
        """Labels content that came by no guarded tool, and taints the agent.

        `writers` are the agents of the run that it may have come from. It is a report from each.
        """
        body = {"source": source, "content": content}
        if ids := [getattr(writer, "id", writer) for writer in writers]:
            body["from"] = ids
        return _labelled(self._ask("POST", "/v1/external", body), "value")

    def remember(self, key: str, value: object) -> None:
        """Writes to the run's shared memory."""
        self.call("leastwise.memory_write", {"key": key, "value": value})

    def recall(self, key: str) -> Result | None:
        """Reads the run's shared memory, as a note from the writer."""
        read = self.call("leastwise.memory_read", {"key": key}).value
        if not read["found"]:
            return None
        return Result(with_handles(read["value"]), read["text"], _tools.is_labelled(read["text"]))

    def request(
        self, to: "Agent | str", task: str, body: object, *, ttl: Duration | None = None
    ) -> Sent:
        """Asks an agent of the run, or a service by its role's name, to do a task."""
        return self._send("request", body, to=getattr(to, "id", to), task=task, ttl=ttl)

    def note(self, to: "Agent | str", body: object, *, ttl: Duration | None = None) -> Sent:
        """Sends free text."""
        return self._send("note", body, to=getattr(to, "id", to), ttl=ttl)

    def send_report(self, to: "Agent | str", body: object, *, ttl: Duration | None = None) -> Sent:
        """Sends free text that informs. This agent's reach binds fewer calls than by a note."""
        return self._send("report", body, to=getattr(to, "id", to), ttl=ttl)

    def reply(self, request: Message | str, body: object, *, ttl: Duration | None = None) -> Sent:
        """Answers a request that this agent opened, once."""
        return self._send("reply", body, reply_to=getattr(request, "id", request), ttl=ttl)

    def open(self, envelope: Sent | str) -> Message:
        """Verifies a message, and takes on what comes with it."""
        body = {"envelope": getattr(envelope, "envelope", envelope)}
        return _message(self._ask("POST", "/v1/messages/open", body))

    def receive(self, wait: Duration = 0) -> Message | None:
        """Opens the oldest message in the inbox, waiting for one at most five minutes."""
        answer = self._ask("POST", "/v1/inbox/open", {"wait": wait})
        return answer and _message(answer)

    def handler(self, task: str) -> Callable[[Handler], Callable[[Sent | str], Sent]]:
        """Makes a function answer `task`. It gets a verified request, and returns the reply's body.

        `serve` calls it for the inbox. What the decorator returns takes an envelope instead.
        """

        def register(function: Handler) -> Callable[[Sent | str], Sent]:
            @functools.wraps(function)
            def handle(envelope: Sent | str) -> Sent:
                request = self._open_request(envelope, task)
                return self.reply(request, function(request))

            self._handlers[task] = function
            return handle

        return register

    def serve(self, wait: Duration | None = None) -> Message | None:
        """Answers requests from the inbox, and returns the first message that no handler takes.

        It returns None once the agent is over, or when nothing has come for `wait`.
        """
        while message := self._next(wait):
            if message.kind != "request" or message.task not in self._handlers:
                return message
            self._answer(message, self._handlers[message.task](message))
        return None

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # A fork that unwinds must not end what its parent still uses.
        if os.getpid() == self._owner:
            with contextlib.suppress(*([Unavailable] if kind else [])):
                self.end()

    def __repr__(self) -> str:
        return f"<Agent {self.role} {self.id}>"

    def _ask(self, method: str, path: str, body: object = None) -> Any:
        if self._elsewhere:
            raise Error(
                "bad_setup",
                f"{self!r} has its own key, and only the holder of that key can act as it: use "
                "`Runtime.claim`",
            )
        if self._parent:
            raise Error(
                "bad_setup",
                f"the runtime runs {self!r} in a sandbox, so you can't act as it: send it a "
                "message instead",
            )
        return self._pool.request(self._credential, method, path, body)

    def _ask_signed(self, path: str, asked: dict[str, Any]) -> Any:
        key = self._credential.key if self._credential else None
        if key is None:
            return self._ask("POST", path, asked)
        return _signing.exchange(self, key, asked, functools.partial(self._ask, "POST", path))

    def _decide(
        self, tool: str, args: Mapping[str, Any] | None, wait: Duration | None
    ) -> Permit | Result:
        decision = self._ask("POST", "/v1/calls", given(tool=tool, args=args, wait=wait))
        if decision["decision"] != "allow" or "code" in decision:
            raise from_decision(decision)
        if "result" not in decision:
            return Permit(decision["id"], decision["args"])
        result = _tools.upstream_result(decision["result"])
        if decision["result"].get("isError") is True:
            raise ToolError("tool_failed", f"{tool}: {result.text}", result.text, decision["id"])
        return result

    def _send(self, kind: str, body: object, **fields: object) -> Sent:
        if isinstance(body, bytes):
            body, fields["encoding"] = base64.b64encode(body).decode(), "base64"
        sent = self._ask_signed("/v1/messages", {"kind": kind, "body": body, **given(**fields)})
        return Sent(sent["id"], sent["envelope"])

    def _open_request(self, envelope: Sent | str, task: str) -> Message:
        message = self.open(envelope)
        if (message.kind, message.task) != ("request", task):
            raise Denied("wrong_task", f"this handler takes only requests for the task {task}")
        return message

    def _next(self, wait: Duration | None) -> Message | None:
        while True:
            try:
                message = self.receive(LONGEST_POLL if wait is None else wait)
            except Denied as denied:
                if denied.code in OVER:
                    return None
                # A message that will never open is on record, and has left the inbox.
                if denied.id is None:
                    raise
                continue
            if message or wait is not None:
                return message

    def _answer(self, request: Message, body: object) -> None:
        try:
            self.reply(request, body)
        except Denied as denied:
            if denied.code not in (*OVER, "recipient_ended"):
                raise


def _labelled(answer: Mapping[str, Any], key: str) -> Result:
    # Untrusted text that looks like a handle stays what it is.
    value = answer[key] if answer["untrusted"] else with_handles(answer[key])
    return Result(value, answer["text"], answer["untrusted"], tuple(answer["flags"]))


def _message(opened: Mapping[str, Any]) -> Message:
    body = (
        base64.b64decode(opened["body"]) if "encoding" in opened else with_handles(opened["body"])
    )
    origin = opened["id"], opened["kind"], opened["from"], opened["role"]
    return Message(*origin, body, opened["text"], opened.get("task"), opened.get("reply_to"))
