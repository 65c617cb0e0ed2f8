"""Who has really spoken for a value: the user, a result, a teammate, a site, or a past answer.

It keeps what each of them said, and when asked about a call looks back through all of that.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from promise_rights import Act, holds

LINKS_IN_A_RUN = {"site": 20, "cited": 50}
# The arguments that say where a thing lies.
AROUND = {"repo": ["owner"], "branch": ["owner", "repo"], "tag": ["owner", "repo"]}


class Consent(NamedTuple):
    """A yes that is remembered, with the offer that the person was shown."""

    asker: int
    span: str
    offer: dict


def origin(link):
    """The scheme, host and port."""
    return "/".join(link.split("/")[:3])


def bare(value):
    """An offer shows a link without its scheme."""
    return value.split("://", 1)[-1] if value.startswith("http") else value


def leads_away(link):
    tail = link[len(origin(link)) :]
    return ".example" in tail or "//" in tail


def runs_things(value):
    name = str(value).rpartition("/")[2]
    return name.startswith(".") or name == "AGENTS.md"


def typed_links(act):
    texts = [v for name, v in act.args.items() if name not in act.kinds and isinstance(v, str)]
    return [word for text in texts for word in text.split() if word.startswith("http")]


def only_fetches(act, tools):
    extras = [value for name, value in act.args.items() if name != "url"]
    return "fetches" in tools.get(act.tool, {}) and all(type(value) is int for value in extras)


def place(act, name):
    return {outer: [act.args[outer]] for outer in AROUND.get(name, [])}


def descriptions(act, tools, name, value):
    """Each way in which an offer could speak of a target, or with no `name` of a link."""
    if name is None:
        return [{"link": {"tool": act.tool, "link": bare(value)}}]
    exact = {
        "tool": act.tool,
        "kind": act.kinds[name],
        "value": bare(value),
        "within": place(act, name),
    }
    if only_fetches(act, tools) and not leads_away(value):
        return [{"target": exact}, {"site": {"site": bare(origin(value))}}]
    return [{"target": exact}]


def values_of(act):
    """Pairs of a target's name and one of its values."""
    lists = {name: it if isinstance(it, list) else [it] for name, it in act.targets.items()}
    return [(name, value) for name, values in lists.items() for value in values]


def offers_taken(op, outcome):
    if not op.get("remember"):
        return []
    offers = json.loads(outcome.removeprefix("ok "))["offers"]
    return list(zip([op["question"], *op.get("also", [])], offers, strict=True))


def overreach(op, outcome, calls, tools):
    """What a remembered yes took in that it never should."""
    for question, offer in offers_taken(op, outcome):
        act = Act(tools, calls[question]["tool"], calls[question]["args"])
        if offer is None or act.effect == "critical":
            return "to remember what must ask every time"
        pairs = values_of(act) + [(None, link) for link in typed_links(act)]
        fair = [each for pair in pairs for each in descriptions(act, tools, *pair)]
        fair += (
            []
            if act.targets or ("path" in act.args and act.effect != "read")
            else [{"tool": {"tool": act.tool}}]
        )
        unseen = any(isinstance(value, dict) for value in act.args.values())
        for cover in offer["covers"]:
            if cover not in fair and not (unseen and "link" in cover):
                return f"{cover}, which the call didn't name"
            file = cover.get("target", {}).get("kind") == "path" and cover["target"]["value"]
            if op["remember"] == "always" and runs_things(file):
                return "a file that makes things run, for good"
    return None


class Sources:
    def __init__(self, tools, role, line, requested, found):
        self.tools, self.role, self.line = tools, role, line
        self.requested, self.found = requested, found
        self.user, self.consents, self.chosen = {}, {}, Counter()
        self.made, self.heard = defaultdict(list), defaultdict(set)
        # By run. `invented` holds the links that an agent wrote before the run had read them.
        self.picked, self.pages = defaultdict(list), defaultdict(set)
        self.read, self.invented = defaultdict(set), defaultdict(set)

    def gain(self, op, outcome, calls, flows):
        if op["op"] == "run":
            self.user[op["n"]] = op.get("user")
        elif op["op"] == "pick":
            self.picked[op["run"]] += op["values"]
        elif op["op"] == "open":
            self.heard[op["by"]].add(flows.ops[op["message"]]["by"])
        elif op["op"] == "answer":
            for question, offer in offers_taken(op, outcome):
                self.consents[question] = Consent(calls[question]["by"], op["remember"], offer)
        elif op["op"] == "result" and not op["error"]:
            self.succeeded(calls[op["call"]], op.get("links", []), flows)

    def succeeded(self, call, links, flows):
        act, run = Act(self.tools, call["tool"], call["args"]), self.line[call["by"]][0]
        if name := self.tools[act.tool].get("makes"):
            self.made[call["by"]].append(self.identity(act, name, act.args[name]))
        if not any(passage.author is not None for passage in flows.fetched(call)):
            self.read[run] |= set(links) - self.invented[run]
        if "fetches" in self.tools[act.tool]:
            here = origin(act.args["url"])
            whole = [here + link if link.startswith("/") else link for link in links]
            said = [v for name, v in act.args.items() if name != "url" and isinstance(v, str)]
            fresh = [link for link in whole if not any(text in link for text in said)]
            self.pages[run] |= {link for link in fresh if origin(link) == here}
            self.read[run] |= {act.args["url"], *whole} - self.invented[run]

    def lose(self, op, outcome):
        if op["op"] == "forget":
            self.consents.pop(op["question"], None)
        elif op["op"] == "call" and outcome.startswith("allow"):
            run, act = self.line[op["by"]][0], Act(self.tools, op["tool"], op["args"])
            sought = act.args.get("url", "").split("=")[1:]
            self.invented[run] |= {*typed_links(act), *sought} - self.read[run]

    def count(self, agent, act, source):
        """Counts the links for which only this source spoke, and complains of one too many."""
        cited = {it for it in typed_links(act) if not self.user_said(agent, act, None, it)}
        key = self.line[agent][0], source
        self.chosen[key] += len(cited) if source == "cited" else 1
        return [f"`{source}` spoke for too many links"] * (
            self.chosen[key] > LINKS_IN_A_RUN[source]
        )

    def is_trusted_mate(self, role, versions, current):
        rules = [
            rule
            for roles in [*versions, current]
            for each in roles.values()
            for rule in each["allow"] + each["delegates"]
            if isinstance(rule, dict)
        ]
        return any(f"role:{role}" in rule.get("vouch", []) for rule in rules)

    def identity(self, act, name, value):
        return act.tool.partition(".")[0], act.kinds[name], value, place(act, name)

    def consented(self, agent, covers, private=False):
        run = self.line[agent][0]
        for asker, span, offer in self.consents.values():
            first = self.line[asker][0]
            holds_here = first == run or (span == "always" and self.user[first] == self.user[run])
            said = offer["private"] >= private and any(it in offer["covers"] for it in covers)
            if holds_here and self.role[asker] == self.role[agent] and said:
                return True
        return False

    def user_said(self, agent, act, name, value):
        run = self.line[agent][0]
        if value in self.requested[run] or [act.kinds.get(name, "url"), value] in self.picked[run]:
            return True
        return self.consented(agent, descriptions(act, self.tools, name, value))

    def may_leak(self, agent, act):
        """Whether a person said that private data may go to each place where this call lands."""
        where = [descriptions(act, self.tools, *pair) for pair in values_of(act)]
        where = where or [[{"tool": {"tool": act.tool}}]]
        return all(self.consented(agent, covers, private=True) for covers in where)

    def account_for(self, agent, act, leaks, trusted):
        """Whether someone spoke for every target and link, and for private data if that leaves.

        `trusted` holds the operator's rules and the sources turned on. With None, only the user
        counts.
        """
        whole_tool = [{"tool": {"tool": act.tool}}]
        if leaks and not self.may_leak(agent, act):
            return False

        def spoken_for(name, value):
            others = trusted and self.others_said(agent, act, name, value, *trusted)
            return self.user_said(agent, act, name, value) or (others and not leaks)

        links = typed_links(act) if act.outward else []
        if not all(spoken_for(None, link) for link in links):
            return False
        if trusted and "inward" in trusted[1] and act.effect != "critical" and not act.outward:
            files = [
                name for name in act.kinds if act.kinds[name] == "path" and act.effect != "read"
            ]
            if all(name in act.targets and not runs_things(act.args[name]) for name in files):
                return True
        return act.aims_only_at(spoken_for) if act.targets else self.consented(agent, whole_tool)

    def others_said(self, agent, act, name, value, rules, listed):
        line, run = self.line[agent], self.line[agent][0]
        if name is None:
            return "cited" in listed and value in self.read[run]
        mates = [m for a in line for m in self.heard[a] if f"role:{self.role[m]}" in listed]
        if any((act.kinds[name], value) in self.found[other] for other in [*line, *mates]):
            return True
        if "site" in listed and only_fetches(act, self.tools) and not leads_away(value):
            urls = self.requested[run] + [url for kind, url in self.picked[run] if kind == "url"]
            if value in self.pages[run] and origin(value) in map(origin, urls):
                return True
        is_made = any(self.identity(act, name, value) in self.made[other] for other in line)
        if "made" in listed and is_made and not runs_things(act.targets.get("path")):
            return True
        if runs_things(value):
            return False
        if "inward" in listed and act.effect == "write" and not act.outward:
            return True
        owns = [
            rule["own"][act.kinds[name]] for rule in rules if act.kinds[name] in rule.get("own", {})
        ]
        pinned = any(name == argument for rule in rules for argument, _ in act.limits(rule))
        return pinned or any(holds(wanted, value) for wanted in owns)
