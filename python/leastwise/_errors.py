"""What can go wrong. An error prints for the operator, and has a `text` for a model."""

from typing import Any

from ._values import Approval

# The agent itself is over, so nothing more that it tries can succeed.
OVER = ("ended", "expired", "revoked")


class Error(Exception):
    """The base of every error here.

    `code` is a stable name, `reason` is for the operator, `text` is safe to show to a model, and
    `id` names the record, if there is one.
    """

    def __init__(self, code: str, reason: str, text: str = "", id: str | None = None) -> None:
        super().__init__(code, reason)
        self.code, self.reason, self.id = code, reason, id
        self.text = text or f"Leastwise: failed ({code})."

    def __str__(self) -> str:
        details = f"\n  details: leastwise trace {self.id}" if self.id else ""
        return f"{self.code}: {self.reason}{details}"


class Denied(Error):
    """The runtime refused, and nothing was done."""


class NeedsApproval(Denied):
    """A person must answer the question `approval`. After a yes, the same call passes once."""

    approval: str


class Paused(Error):
    """The app has stopped until a person answers `questions`. Then call `Team.resume`.

    `progress` is JSON: the work so far, for a framework that saves none itself.
    """

    def __init__(self, questions: list[Approval], progress: dict[str, Any]) -> None:
        tools = ", ".join(question.tool for question in questions)
        text = "Leastwise: not done yet (paused). Make this call again when the work goes on."
        lines = [f"a person must approve or refuse each of these calls: {tools}"]
        lines += [
            f"  {it.role}: {it.reason}\n  details: leastwise trace {it.call}" for it in questions
        ]
        lines += [
            "  to go on: give the team a `conversation`, catch `Paused`, and call `team.resume`"
        ]
        super().__init__("paused", "\n".join(lines), text)
        self.questions, self.progress = questions, progress

    def __reduce__(self) -> tuple[Any, ...]:
        return Paused, (self.questions, self.progress)


class SignatureNeeded(Denied):
    """Stays within the client, which answers it: see `_signing`."""

    sign: str
    draft: str


class ToolError(Error):
    """The call was allowed and the tool failed. It may have had its effect."""


class Unavailable(Error):
    """The runtime gave no verdict. A host tool didn't run, but another request may have."""


class Unguarded(Error):
    """An adapter was given something whose effects it can't see."""


def from_problem(status: int, problem: dict[str, Any]) -> Error:
    kind, word = (Unavailable, "failed") if status >= 500 else (Denied, "denied")
    code = problem["code"]
    if code == "signature_needed":
        needed = SignatureNeeded(code, problem["detail"])
        needed.sign, needed.draft = problem["sign"], problem["draft"]
        return needed
    return kind(code, problem["detail"], _told(word, code, problem["title"]), problem.get("id"))


def from_decision(decision: dict[str, Any]) -> Error:
    code = decision.get("code", "denied")
    kind, word = {
        "allow": (ToolError, "failed"),
        "ask": (NeedsApproval, "not done yet"),
    }.get(decision["decision"], (Denied, "denied"))
    text = _told(word, code, decision.get("message", ""))
    error = kind(code, decision.get("reason", ""), text, decision["id"])
    if isinstance(error, NeedsApproval):
        error.approval = decision["approval"]
    return error


def _told(word: str, code: str, message: str) -> str:
    return f"Leastwise: {word} ({code}). {message}"
