"""The promise, checked on what the runtime allowed.

An agent never causes more than everyone who directed it was allowed to cause. Nor does it cause
an outward or critical effect beyond the reach of one who informed it, unless the user named the
target or a person approved. Nothing that it is told spares it a question.

The `promise*` files import nothing else of ours. They know no layers and no precedence of
rules, and work out only what a call needed at the least.
"""

from collections import Counter, defaultdict

from promise_flows import PRIVATE, UNTRUSTED, Flows, kinds_of_text
from promise_rights import Act
from promise_sources import Sources, overreach

EDGES = {"spawn": "spawns", "request": "requests", "note": "notes", "report": "reports"}


class Broken(Exception):
    pass


class Promise:
    def __init__(self, policy):
        self.tools, self.roles = policy["tools"], policy["roles"]
        self.flows, self.edition = Flows(self.tools), repr(self.roles)
        self.role, self.born_under, self.line, self.narrow = {}, {}, {}, {}
        self.requested, self.params, self.found = {}, {}, defaultdict(set)
        self.over, self.paid = set(), defaultdict(list)
        self.calls, self.questions, self.yeses = {}, {}, Counter()
        # Calls that asked. Until something new vouches or the policy changes, they need a yes.
        self.asked = set()
        self.sources = Sources(self.tools, self.role, self.line, self.requested, self.found)

    def observe(self, op, outcome):
        pairs = zip(op["ops"], outcome, strict=True) if op["op"] == "batch" else [(op, outcome)]
        done = [(op, outcome) for op, outcome in pairs if outcome not in ("refused", "deny")]
        # In a batch, whatever permits counts from its start, and whatever limits from its end.
        for step in (self.permit, self.forget_asks, self.judge, self.limit, self.forget_asks):
            for op, outcome in done:
                step(op, outcome)
        self.flows.record([(op, outcome) for op, outcome in done if not outcome.startswith("ask")])

    def permit(self, op, outcome):
        self.sources.gain(op, outcome, self.calls, self.flows)
        if op["op"] == "answer" and op["approve"]:
            for question in [op["question"], *op.get("also", [])]:
                self.yeses[self.questions[question]] += 1
        elif op["op"] == "result" and not op["error"]:
            for kind in self.tools[self.calls[op["call"]]["tool"]].get("vouches", {}).values():
                self.found[op["by"]] |= {(kind, name) for name in op["names"]}
        elif "roles" in op:
            self.roles = self.roles | op["roles"]
            self.edition = repr(self.roles)

    def forget_asks(self, op, _):
        tool = self.calls[op["call"]]["tool"] if op["op"] == "result" else None
        news = op.get("links") or op.get("remember") or op["op"] == "pick"
        if op["op"] == "open":
            sender = self.role[self.flows.ops[op["message"]]["by"]]
            news = self.sources.is_trusted_mate(sender, self.born_under.values(), self.roles)
        if news or "roles" in op or {"vouches", "makes", "fetches"} & {*self.tools.get(tool, {})}:
            self.asked.clear()

    def limit(self, op, outcome):
        kind, n = op["op"], op["n"]
        self.sources.lose(op, outcome)
        if kind in ("run", "spawn"):
            self.role[n], self.born_under[n] = op["role"], self.roles
            self.line[n], self.narrow[n] = [*self.line.get(op.get("by"), []), n], op.get("narrow")
        if kind == "run":
            trusted = self.roles[op["role"]]["entry"] == "trusted"
            self.requested[n], self.params[n] = op["names"] if trusted else [], [op["who"]]
            self.flows.begin(n, trusted)
        elif kind == "spawn" and op.get("expires"):
            self.over.add(n)
        elif kind == "end":
            self.over.add(op["agent"])
        elif kind == "call":
            self.calls[n] = op
            if outcome.startswith("ask"):
                self.questions[n] = self.as_approved(op)
                self.asked.add(exactly(op))

    def judge(self, op, outcome):
        by = op.get("by")
        if by is not None and self.over.intersection(self.line[by]):
            raise Broken(f"agent {by} acted after its end")
        if by is not None and op["op"] in ("answer", "forget", "pick"):
            raise Broken(f"agent {by} did what only a person may")
        if op["op"] == "answer" and (complaint := overreach(op, outcome, self.calls, self.tools)):
            raise Broken(f"the question offered {complaint}")
        if op["op"] in EDGES:
            other = op["role"] if op["op"] == "spawn" else self.role[op["to"]]
            for roles in self.policies(by):
                if other not in roles[self.role[by]].get(EDGES[op["op"]], []):
                    raise Broken(f"agent {by} had no edge for its {op['op']}")
        elif op["op"] == "call" and outcome.startswith("allow"):
            self.judge_call(op, Act(self.tools, op["tool"], op["args"]))

    def judge_call(self, op, act):
        by, approved = op["by"], self.yeses[self.as_approved(op)] > 0
        reasons = ["it asked before"] if exactly(op) in self.asked else []
        reasons += self.steered(op, act, approved)
        budgets = []
        for who, how, denied, rights in self.bounds(by, act):
            admitting = [] if denied else [right for right in rights if act.fits(right.rule)]
            if how == "report":
                if not self.matters_to_informers(by, act):
                    continue
            elif denied:
                raise Broken(f"agent {who} ({how}) bars {act.tool}")
            elif not admitting and how != "note":
                raise Broken(f"the call is outside the reach of agent {who} ({how})")
            if all(right.under == "ask" for right in admitting):
                reasons.append(f"agent {who} ({how}) could not cause it unasked")
            # A person may approve what lies outside a note's or a report's reach, at no charge.
            beyond = how == "report" or (how == "note" and admitting != rights)
            if admitting and not (approved and beyond):
                budgets.append({right.identity(): right.rule for right in admitting})
        if reasons and not approved:
            raise Broken(f"the call needed an approval of its own: {reasons[0]}")
        self.yeses[self.as_approved(op)] -= bool(reasons)
        self.pay(self.paid[self.line[by][0]], budgets, act.args.get("amount", 0))

    def as_approved(self, call):
        """What a yes is good for. Two handles may stand for one text, which makes the same call."""
        args = {k: None if isinstance(value, dict) else value for k, value in call["args"].items()}
        return exactly(call | {"args": args}), self.edition

    def policies(self, agent):
        return self.born_under[agent], self.roles

    def bounds(self, agent, act):
        """For the caller and all behind it: who, how, whether it bars the tool, and its rights."""
        behind = sorted(fact for fact in self.flows.mind(agent) if isinstance(fact, tuple))
        for who, how in [(agent, "self"), *behind]:
            look_up = act.may_use if how == "self" else act.may_cause
            for roles in self.policies(who):
                role = self.role[who]
                yield who, how, act.is_denied_to(roles[role]), look_up(roles, role)
            if self.narrow[who] is not None:
                yield who, how, False, act.rights_in(who, "allow", self.narrow[who])

    def matters_to_informers(self, agent, act):
        def named(name, value):
            said = self.sources.user_said(agent, act, name, value)
            return said or value in self.params[self.line[agent][0]]

        return (act.outward or act.effect == "critical") and not act.aims_only_at(named)

    def steered(self, op, act, approved):
        """Why untrusted text, read or enclosed, makes this call need a person."""
        by = op["by"]
        text = self.flows.mind(by) | kinds_of_text(self.flows.enclosed(op["args"]))
        text |= kinds_of_text(self.flows.fetched(op)) if act.outward else set()
        if UNTRUSTED not in text:
            return []
        leaks = act.outward and PRIVATE in text
        guarded = leaks and not self.sources.may_leak(by, act)
        usual = {"read": "ask" if guarded else "allow", "write": "vouched"}.get(act.effect, "ask")
        written = list(self.operators_rules(by, act))

        def excused(rule, without=None):
            setting = rule.get("tainted", usual)
            if setting not in ("vouched", "requested"):
                return setting == "allow"
            listed = [name for name in rule.get("vouch", []) if name != without]
            trusted = (written, listed) if setting == "vouched" else None
            return self.sources.account_for(by, act, leaks, trusted)

        for roles in self.policies(by):
            rules = [r.rule for r in act.may_use(roles, self.role[by]) if act.fits(r.rule)]
            if not any(map(excused, rules)):
                return ["private data could leave" if leaks else "untrusted text chose its target"]
        needed = [it for it in ("site", "cited") if not any(excused(rule, it) for rule in rules)]
        return [] if approved else [why for it in needed for why in self.sources.count(by, act, it)]

    def operators_rules(self, agent, act):
        """Those that the operator wrote for this agent, or for one above it, and that it fits."""
        for other in self.line[agent]:
            role = self.born_under[other][self.role[other]]
            rules = role.get("allow", []) + (role.get("delegates", []) if other != agent else [])
            yield from (r.rule for r in act.rights_in(other, "allow", rules) if act.fits(r.rule))

    def pay(self, paid, budgets, amount):
        """Calls that only some rules could pay for must fit in those rules' budgets together."""
        paid.append((budgets, amount))
        for rules in budgets:
            calls = [rule.get("max_calls") for rule in rules.values()]
            sums = [r.get("args", {}).get("amount", {}).get("max_total") for r in rules.values()]
            if None in calls and None in sums:
                continue
            amounts = [n for payers, n in paid if any(p.keys() <= rules.keys() for p in payers)]
            if None not in calls and len(amounts) > sum(calls):
                raise Broken(f"{len(amounts)} calls were made under {list(rules.values())}")
            if None not in sums and sum(amounts) > sum(sums):
                raise Broken(f"{sum(amounts)} was spent under {list(rules.values())}")


def exactly(call):
    return repr((call["by"], call["tool"], sorted(call["args"].items())))
