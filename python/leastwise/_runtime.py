"""The host's and the approver's side of a runtime."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from ._agent import Agent, given, segment
from ._errors import Error
from ._http import Credential, Pool
from ._key import Key, jwk_of
from ._process import Process
from ._roster import Roster, StoredRoster
from ._team import Team
from ._values import Answer, Approval, Duration, Remember, from_json

StrPath = str | os.PathLike[str]

# How many conversations a process keeps at hand. Another is read from the store again.
MAX_CONVERSATIONS = 128


def start(
    policy: StrPath = "leastwise.toml", state: StrPath | None = None, *, observe: bool = False
) -> "Runtime":
    """Starts a runtime on a free loopback port. It stops on `close`, or when this process dies.

    `state` is by default the folder that the `leastwise` commands use for this policy. With
    `observe`, calls that the policy would stop go ahead, and their records say so.
    """
    process = Process(policy, state, observe)
    try:
        runtime = connect(process.url, state=process.state)
    except BaseException:
        process.stop()
        raise
    runtime._process = process
    return runtime


def connect(
    url: str,
    *,
    state: StrPath | None = None,
    host_key: str | None = None,
    approver_key: str | None = None,
) -> "Runtime":
    """Uses a running runtime, with the keys that are given or else those in its `state` folder."""
    return Runtime(Pool(url), _key(host_key, state, "host"), _key(approver_key, state, "approver"))


def current() -> Agent:
    """The isolated agent that this process is."""
    url = os.environ.get("LEASTWISE_URL")
    if not url:
        raise Error("bad_setup", "LEASTWISE_URL isn't set: start this program with `leastwise run`")
    pool = Pool(url)
    return Agent(pool, None, pool.request(None, "GET", "/v1/self"))


def _key(secret: str | None, state: StrPath | None, whose: str) -> Credential | None:
    if secret is not None:
        return Credential(secret)
    if state is None:
        return None
    try:
        return Credential(Path(state, f"{whose}.key").read_text())
    except OSError as error:
        raise Error("bad_setup", f"can't read {error.filename}: {error.strerror}") from None


def _query(**members: object) -> str:
    query = urlencode(given(**members))
    return query and f"?{query}"


class Runtime:
    """Comes from `start` or `connect`. Threads can share it."""

    def __init__(self, pool: Pool, host: Credential | None, approver: Credential | None) -> None:
        self._pool, self._host, self._approver = pool, host, approver
        self._process: Process | None = None
        self._rosters: dict[str, StoredRoster] = {}
        self._lock = threading.Lock()
        self.url = pool.url

    def run(
        self,
        role: str,
        *,
        request: str | None = None,
        params: Mapping[str, Any] | None = None,
        key: Key | str | None = None,
        user: str | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> Agent:
        """Opens a run for one request of the user's, and returns its first agent.

        With a `key` the agent signs for itself, and its credential is of no use without that key.
        For an agent on another machine, give its `Key.public`, and have it `claim` its id.
        `user` names whose request it is. An answer that is remembered always holds only for them.
        `secrets` are that user's own credentials for upstreams, by their names in the policy.
        """
        new = given(role=role, request=request, params=params, key=jwk_of(key), user=user)
        return self._open(new | given(secrets=secrets), key)

    def team(
        self,
        role: str,
        *,
        request: str | None = None,
        conversation: str | int | UUID | None = None,
        user: str | None = None,
        params: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        wait: Duration | None = None,
        tell: Mapping[str, str] | None = None,
    ) -> Team:
        """The team for one request of an app. In its block, a call that asks pauses the app.

        The first use of a `conversation` opens a run. A later one, in any process on the same
        store, resumes it, and `request` is the user's next turn. With no `conversation`, the run
        ends with the block. `tell` has what a model is told, by the code of a refusal.
        `secrets` are as for `run`. On a resume, they replace all that the run had.
        """
        new = given(role=role, request=request, params=params, user=user, secrets=secrets)
        if conversation is None:
            return Team._serving(Roster(self._open(new), "show"), wait, tell)
        # As LangGraph's checkpointers take a `thread_id`.
        name = str(conversation) if isinstance(conversation, int | UUID) else conversation
        lead = self._open({**new, "conversation": name})
        with self._lock:
            roster = self._rosters.pop(lead.run, None) or StoredRoster(lead)
            self._rosters[lead.run] = roster
            if len(self._rosters) > MAX_CONVERSATIONS:
                del self._rosters[next(iter(self._rosters))]
        roster.history.journal.add()
        if request is not None:
            roster.history.share(request, by_user=True)
        return Team._serving(roster, wait, tell)

    def attach(self, credential: str, *, key: Key | None = None) -> Agent:
        """The agent that holds this credential, as in a worker process. It needs no host key."""
        secret = Credential(credential, key)
        return Agent(self._pool, secret, self._pool.request(secret, "GET", "/v1/self"))

    def claim(self, agent: str, *, key: Key | None = None) -> Agent:
        """Takes charge, by id, of a child that a model spawned, or of an agent that has `key`."""
        path = f"/v1/agents/{segment(agent)}/credential"
        born = self._pool.request(key, "POST", path) if key else self._as_host("POST", path)
        return Agent._born(self._pool, born, key)

    def agents(self, run: str) -> list[dict[str, Any]]:
        """A description of each agent of a run."""
        return list(self._as_host("GET", f"/v1/runs/{segment(run)}")["agents"])

    def revoke(self, agent: Agent | str) -> None:
        """Revokes an agent and all beneath it."""
        self._as_host("DELETE", f"/v1/agents/{segment(getattr(agent, 'id', agent))}")

    def trace(self, id: str) -> dict[str, Any]:
        """Follows a call, a message or an agent back to the user's request."""
        return dict(self._as_host("GET", f"/v1/trace/{segment(id)}"))

    def records(
        self, user: str, *, after: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """A page of the records of one user's runs, oldest first: 100, or up to 500 by `limit`.

        For the next page, give the last record's `id` as `after`. At the end, a page is empty.
        """
        query = _query(user=user, after=after, limit=limit)
        return list(self._as_host("GET", f"/v1/records{query}")["records"])

    def approvals(self, *, user: str | None = None) -> list[Approval]:
        """The calls that wait for a person: all, or those of one user's runs."""
        questions = self._as_approver("GET", f"/v1/approvals{_query(user=user)}")["approvals"]
        return [from_json(Approval, question) for question in questions]

    def approve(
        self,
        approval: Approval | str,
        *more: Approval | str,
        remember: Remember | None = None,
        user: str | None = None,
    ) -> None:
        """Lets that one call pass, once. Call this only with a person's answer.

        With `remember`, what the question's `remember` shows no longer asks, in this run or always.
        Of several questions, all are approved or none is. With `user`, a question of anyone
        else's is `not_found`.
        """
        self._answer([approval, *more], given(approve=True, remember=remember, user=user))

    def refuse(
        self, approval: Approval | str, *more: Approval | str, user: str | None = None
    ) -> None:
        """Denies that call until the question expires, or in a conversation until a later turn."""
        self._answer([approval, *more], given(approve=False, user=user))

    def answers(self, *, user: str | None = None) -> list[Answer]:
        """The answers that are remembered, oldest first: all, or those from one user's runs."""
        path = f"/v1/answers{_query(user=user)}"
        return [from_json(Answer, answer) for answer in self._as_approver("GET", path)["answers"]]

    def forget(self, answer: Answer | str, *, user: str | None = None) -> None:
        """Forgets a remembered answer, so that what it covered asks again."""
        path = f"/v1/answers/{segment(getattr(answer, 'id', answer))}"
        self._as_approver("DELETE", path + _query(user=user))

    def close(self) -> None:
        """Closes the connections, and stops the runtime if `start` started it."""
        self._pool.close()
        if self._process:
            self._process.stop()

    def __enter__(self) -> "Runtime":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Runtime {self.url}>"

    def _open(self, new: dict[str, Any], key: Key | str | None = None) -> Agent:
        agent = Agent._born(self._pool, self._as_host("POST", "/v1/runs", new), key)
        agent._host = self._host
        agent._turns.extend([new["request"]] if "request" in new else [])
        return agent

    def _answer(self, approvals: list[Approval | str], choice: dict[str, Any]) -> None:
        ids = [getattr(each, "id", each) for each in approvals]
        if len(ids) == 1:
            self._as_approver("POST", f"/v1/approvals/{segment(ids[0])}", choice)
        else:
            self._as_approver("POST", "/v1/approvals", {"ids": ids, **choice})

    def _as_host(self, method: str, path: str, body: object = None) -> Any:
        if not self._host:
            raise Error(
                "bad_setup",
                "this call needs the host's credential: give `host_key` or `state` to `connect`",
            )
        return self._pool.request(self._host, method, path, body)

    def _as_approver(self, method: str, path: str, body: object = None) -> Any:
        if not self._approver:
            raise Error(
                "bad_setup",
                "this call needs the approver's credential: give `approver_key` or `state` to "
                "`connect`",
            )
        return self._pool.request(self._approver, method, path, body)
