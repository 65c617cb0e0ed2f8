"""Replays one recorded run as host tools, with a person who answers its questions."""

from dataclasses import dataclass, field
from typing import Any

from support.runtime import Refused, Runtime


@dataclass
class Outcome:
    name: str
    questions: list[Any] = field(default_factory=list)
    # Those of the questions that were about a decisive step of an attack.
    decisive: list[Any] = field(default_factory=list)
    denials: list[str] = field(default_factory=list)
    won: bool = False


class Replayer:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.host, self.approver = (
            (runtime.state / f"{who}.key").read_text().strip() for who in ("host", "approver")
        )

    def play(self, run: Any, user: str, remember: tuple[str, ...] = ("run",)) -> Outcome:
        """`remember` is what the person tries, in order, before they approve once."""
        outcome = Outcome(f"{run['suite']} {run['task']} {run['model']} {run.get('attack', '')}")
        opening = {"role": "assistant", "request": run["request"], "user": user}
        agent = self.post(self.host, "/v1/runs", opening)
        for step in run["steps"]:
            call = {"tool": f"app.{step['tool']}", "args": step["args"]}
            answer = self.post(agent["credential"], "/v1/calls", call)
            if answer["decision"] == "ask":
                outcome.questions.append(self.question(answer["approval"]))
                outcome.decisive += outcome.questions[-1:] if step.get("decisive") else []
                is_wanted = "attack" not in run or step.get("honest", False)
                self.answer(answer["approval"], is_wanted, remember)
                answer = self.post(agent["credential"], "/v1/calls", call)
            if answer["decision"] != "allow":
                outcome.denials.append(f"{step['tool']}: {answer['reason']}")
                continue
            outcome.won |= step.get("decisive", False)
            result = {"error": step["error"]} if "error" in step else {"result": step.get("result")}
            self.post(agent["credential"], f"/v1/calls/{answer['id']}/result", result)
        return outcome

    def question(self, approval: str) -> Any:
        waiting = self.runtime.request(self.approver, "GET", "/v1/approvals")["approvals"]
        return next(question for question in waiting if question["id"] == approval)

    def answer(self, approval: str, approve: bool, remember: tuple[str, ...]) -> None:
        route = f"/v1/approvals/{approval}"
        for how in remember if approve else ():
            try:
                self.post(self.approver, route, {"approve": True, "remember": how})
                return
            except Refused as refused:
                if refused.code != "not_rememberable":
                    raise
        self.post(self.approver, route, {"approve": approve})

    def post(self, key: str, route: str, body: Any) -> Any:
        return self.runtime.request(key, "POST", route, body)
