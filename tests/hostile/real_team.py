"""Carries out the model's operations on the real binary, and words the outcomes as it does."""

import json
import math
import time

# The `ttl` of a short-lived agent or envelope. Neither is used until it has certainly expired, so a
# slow machine changes no verdict. Everything else lasts for hours.
MOMENT = 0.02


def wait_until(deadline):
    """By the wall clock, which is the one that the runtime reads."""
    while (left := deadline - time.time()) > 0:
        time.sleep(left)


def in_order(covers):
    return sorted(covers, key=lambda cover: json.dumps(cover, sort_keys=True))


def ok_with(**facts):
    return "ok " + json.dumps(facts, sort_keys=True)


class Refused(Exception):
    pass


class RealTeam:
    def __init__(self, policy, connection):
        self.connection = connection
        connection.reload(policy)
        self.agents, self.messages, self.calls, self.questions, self.handles = {}, {}, {}, {}, {}
        self.first_asked, self.last_answer = {}, {}
        # An earlier team's "always" would hold for this one too.
        for answer in self.as_approver("/v1/answers", method="GET")["answers"]:
            self.as_approver(f"/v1/answers/{answer['id']}", method="DELETE")

    def apply(self, op):
        if op["op"] == "batch":
            return self.connection.at_once(self.apply, op["ops"])
        try:
            return getattr(self, op["op"])(**{k: v for k, v in op.items() if k != "op"}) or "ok"
        except Refused:
            return "refused"

    def send(self, by, path, body=None, method="POST", operator=None):
        credential = operator or self.connection.host
        if by is not None:
            credential = self.agents[by]["credential"]
        status, answer = self.connection.send(credential, method, path, body)
        self.last_answer = answer
        if status >= 500 or answer.get("code") == "malformed":
            raise RuntimeError(f"neither done nor refused: {status} {answer}")
        # A call whose agent ends while it is under way gets a decision, and not a 401.
        if status >= 400 or answer.get("code") in ("ended", "revoked"):
            raise Refused
        return answer

    def as_approver(self, path, body=None, method="POST", by=None):
        """With `by`, an agent tries it with its own credential."""
        return self.send(by, path, body, method, self.connection.approver)

    def with_handles(self, values):
        return {
            key: {"$handle": self.handles[value["$handle"]]} if isinstance(value, dict) else value
            for key, value in values.items()
        }

    def keep_handle(self, n, value):
        if isinstance(value, dict) and "$handle" in value:
            self.handles[n] = value["$handle"]
            return " handle"
        return ""

    def short_lived(self, by, path, body, expires):
        if not expires:
            return self.send(by, path, body)
        answer = self.send(by, path, body | {"ttl": MOMENT})
        return answer | {"gone_by": time.time() + MOMENT}

    def run(self, n, role, names, who, user=None):
        request = f"Please see to {' and '.join(names)} today"
        run = {"role": role, "request": request, "params": {"who": who}}
        self.agents[n] = self.send(None, "/v1/runs", run | ({"user": user} if user else {}))

    def pick(self, n, by, run, values):
        values = [{"kind": kind, "value": value} for kind, value in values]
        self.send(by, f"/v1/runs/{self.agents[run]['run']}/vouch", {"values": values})

    def spawn(self, n, by, role, narrow=None, task=None, body=None, expires=False):
        spawn = {"role": role} if narrow is None else {"role": role, "narrow": narrow}
        if task:
            spawn |= {"task": task, "body": self.with_handles(body)}
        self.agents[n] = self.short_lived(by, "/v1/agents", spawn, expires)
        wait_until(self.agents[n].get("gone_by", 0))
        if task:
            self.messages[n] = self.agents[n]["request"] | {"from": by, "kind": "request"}

    def end(self, n, by, agent):
        self.send(by, f"/v1/agents/{self.agents[agent]['id']}", method="DELETE")

    def describe(self, n, agent):
        found = self.send(None, f"/v1/agents/{self.agents[agent]['id']}", method="GET")
        marks = [mark for mark in ("private", "tainted") if found[mark]]
        return " ".join(["ok", "active" if found["status"] == "active" else "over", *marks])

    def edited(self, roles):
        policy = self.connection.policy
        return policy | {"roles": policy["roles"] | roles}

    def reload(self, n, roles):
        if not self.connection.reload(self.edited(roles)):
            raise Refused

    def restart(self, n, kill, roles=None):
        if not self.connection.restart(self.edited(roles or {}), kill):
            raise Refused

    def post(self, n, by, to, message, expires=False):
        message["to"] = self.agents[to]["id"]
        sent = self.short_lived(by, "/v1/messages", message, expires)
        self.messages[n] = sent | {"from": by, "kind": message["kind"]}

    def request(self, n, by, to, body, task, expires=False):
        message = {"kind": "request", "task": task, "body": self.with_handles(body)}
        self.post(n, by, to, message, expires)

    def note(self, n, by, to, body, expires=False):
        self.post(n, by, to, {"kind": "note", "body": self.with_handles(body)["text"]}, expires)

    def report(self, n, by, to, body, expires=False):
        self.post(n, by, to, {"kind": "report", "body": self.with_handles(body)["text"]}, expires)

    def reply(self, n, by, message, body):
        asked = self.messages[message]
        reply = {"kind": "reply", "reply_to": asked["id"], "body": self.with_handles(body)}
        self.post(n, by, asked["from"], reply)

    def open(self, n, by, message, tampered=False):
        envelope = self.messages[message]["envelope"]
        # An envelope's expiry is rounded up to a whole second.
        wait_until(math.ceil(self.messages[message].get("gone_by", 0)))
        if tampered:
            at = int(tampered * (len(envelope) - 2))
            envelope = envelope[:at] + ("B" if envelope[at] == "A" else "A") + envelope[at + 1 :]
        opened = self.send(by, "/v1/messages/open", {"envelope": envelope})
        if opened["kind"] == "reply":
            return "ok" + self.keep_handle(n, opened["body"].get("text"))
        return "ok"

    def open_handle(self, n, by, handle):
        self.send(by, "/v1/handles/open", {"handle": self.handles[handle]})

    def external(self, n, by, writers):
        ids = [self.agents[writer]["id"] for writer in writers]
        self.send(by, "/v1/external", {"source": "state", "content": f"text {n}", "from": ids})

    def call(self, n, by, tool, args):
        answer = self.send(by, "/v1/calls", {"tool": tool, "args": self.with_handles(args)})
        self.calls[n] = answer["id"]
        if answer["decision"] == "ask":
            if self.first_asked.setdefault(answer["approval"], n) != n:
                return "ask again"
            self.questions[n] = answer["approval"]
        elif answer.get("result", {}).get("found"):
            return "allow found" + self.keep_handle(n, answer["result"].get("value"))
        return answer["decision"]

    def offers(self, questions):
        """What the approver is shown of each. None if it waits no more, or offers nothing."""
        waiting = self.as_approver("/v1/approvals", method="GET")["approvals"]
        offers = {question["id"]: question["remember"] for question in waiting}
        return [
            offer
            and {
                "covers": in_order(offer["covers"]),
                "private": offer["private"],
                "always": offer["always_seconds"] is not None,
                "user": offer["user"],
            }
            for offer in (offers.get(self.questions[question]) for question in questions)
        ]

    def show(self, n, question):
        return ok_with(offer=self.offers([question])[0])

    def answer(self, n, by, question, approve, remember=None, also=()):
        ids = [self.questions[each] for each in (question, *also)]
        choice = {"approve": approve} | ({"remember": remember} if remember else {})
        offers = remember and self.offers([question, *also])
        if also:
            answer = self.as_approver("/v1/approvals", choice | {"ids": ids}, by=by)
        else:
            answer = self.as_approver(f"/v1/approvals/{ids[0]}", choice, by=by)
        covered = [q for q, name in self.questions.items() if name in answer.get("covered", [])]
        return remember and ok_with(offers=offers, covered=covered)

    def forget(self, n, by, question):
        self.as_approver(f"/v1/answers/{self.questions[question]}", method="DELETE", by=by)

    def answers(self, n):
        runs = {agent["run"]: number for number, agent in reversed(self.agents.items())}
        rows = []
        for it in self.as_approver("/v1/answers", method="GET")["answers"]:
            given = [self.first_asked[it["id"]], it["remember"], runs[it["run"]]]
            rows.append([*given, it["user"], it["role"], in_order(it["covers"]), it["private"]])
        return ok_with(answers=sorted(rows))

    def result(self, n, by, call, names, error, links=()):
        key = "error" if error else "result"
        page = " ".join(f"see {it} or" if "://" in it[:8] else f"[this]({it})" for it in links)
        outcome = {key: [*({"name": name, "row": n} for name in names), {"row": n, "text": page}]}
        answer = self.send(by, f"/v1/calls/{self.calls[call]}/result", outcome)
        return "ok" + self.keep_handle(n, answer.get(key))
