"""A naive model of a team, written from the manual and not from the runtime's source.

An operation is a dict with `op` and a number, `n`. Whatever it makes (an agent, a message, a call,
a question, a handle) is known by that number. Its outcome is a string, whose first word is the
verdict. This file adds calls, and what they store and vouch for, to agents, messages and answers.
"""

from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urljoin

from model_agents import OK, REFUSED, marks_for
from model_answers import Answers
from model_claims import Call, claims_on, is_fetch, is_outward, thing
from model_links import echoes, holds_an_address, links_in, offered_by, site_of, sites_inside
from model_messages import Handle, handles_in
from model_rules import ALLOW, ASK, DENY, NOTED, judge
from team_tools import MEMORY, STORED, TOOLS, kinds_of

MOST_FOLLOWED, MOST_CITED = 20, 50


class Unanswered(NamedTuple):
    """An allowed call whose result the host has yet to post."""

    by: int
    tool: str
    args: dict
    reads: list
    handle: Handle | None  # What its handle has so far, if the result is to be one.


class Model(Answers):
    def __init__(self, policy):
        super().__init__(policy)
        self.unanswered, self.links = {}, {}  # The links in a text, by the number of the text.
        # Other budgets that may have paid for the last call, as a run and all that it has spent.
        self.doubts = []

    def apply(self, op):
        self.doubts = []
        if op.get("by") is not None and self.status(op["by"]) != "active":
            return REFUSED
        return getattr(self, op["op"])(**{k: v for k, v in op.items() if k != "op"})

    def call(self, n, by, tool, args):
        agent, run, profile = self.agents[by], self.run_of(by), TOOLS.get(tool, {})
        if "extra" in args or isinstance(args.get("to"), dict):
            return "deny"
        if not handles_in(args) <= agent.handles:
            return "deny"
        held = [self.handles[handle] for handle in handles_in(args)]
        carried = {mark for handle in held for mark in handle.marks}
        call = self.facts(by, tool, args, carried)
        verdict, ways_to_pay, hidden = judge(self.judging(agent), call)
        if verdict == DENY:
            return "deny"
        if verdict == ASK and (outcome := self.ask(n, by, call)) != "allow":
            return outcome
        if verdict == ALLOW and call.remembered and self.rests_on(by, call, "an answer"):
            self.use_up(by, call)
        self.note_links(by, call)
        run.spent, *others = (charged(run.spent, way, args.get("amount", 0)) for way in ways_to_pay)
        self.doubts = [(agent.line[0], spent) for spent in others]
        writers = [writer for handle in held for writer in handle.writers]
        if "private" in carried and not profile.get("outward", tool not in MEMORY):
            agent.marks.add("private")
        if tool == MEMORY[0]:
            return self.read_memory(n, by, args["key"], hidden)
        if tool == MEMORY[1]:
            text = held[0].text if held else n
            run.memory[args["key"]] = (self.writer(by, carried), writers, text)
            return "allow"
        reads = list(places(tool, args).values()) if reads_its_paths(profile) else []
        read = self.writers_at(by, reads)
        if profile["effect"] != "read":
            self.store(by, tool, args, [self.writer(by, carried), *writers])
        marks = call.marks | ({"private"} if profile.get("private") else set())
        marks |= set() if profile.get("returns") == "trusted" else {"tainted"}
        handle = None
        if hidden or held:
            handle = Handle(marks, writers + read, n)
        else:
            agent.marks |= marks
            self.inform(by, read)
        self.unanswered[n] = Unanswered(by, tool, args, reads, handle)
        return "allow"

    def facts(self, by, tool, args, carried=frozenset()):
        agent, run = self.agents[by], self.run_of(by)
        marks = agent.marks | carried
        if tool in TOOLS and is_outward(TOOLS[tool]):
            marks |= marks_for(by, self.writers_at(by, places(tool, args).values()))
        line, links = [self.agents[other] for other in agent.line], self.links_sent(tool, args)
        return Call(
            tool,
            args,
            links,
            marks,
            run.spent,
            run.requested,
            run.picked,
            run.params,
            found={pair for other in line for pair in other.found},
            made=self.made_for(by),
            told=self.told(by),
            read=run.read if run.cited + len(links) <= MOST_CITED else set(),
            listed=self.followable(run),
            remembered=self.remembered(by),
        )

    def links_sent(self, tool, args):
        texts = [value for name, value in args.items() if name not in kinds_of(tool)]
        held = [self.links.get(self.handles[handle].text, []) for handle in handles_in(args)]
        return sorted({link for links in [*map(links_in, texts), *held] for link in links})

    def made_for(self, by):
        return {made for other in self.agents[by].line for made in self.agents[other].made}

    def told(self, by):
        mates = [self.agents[m] for other in self.agents[by].line for m in self.agents[other].heard]
        return {(mate.role, *pair) for mate in mates for pair in mate.found}

    def named_sites(self, run):
        return set(map(site_of, run.requested | {url for kind, url in run.picked if kind == "url"}))

    def followable(self, run):
        named = self.named_sites(run) if run.followed < MOST_FOLLOWED else set()
        return {link for link in run.listed if site_of(link) in named}

    def rests_on(self, by, call, *sources):
        """Whether the call goes ahead unasked, and wouldn't without these sources."""
        layers = self.judging(self.agents[by])
        without = replace(call, ignored=set(sources))
        return judge(layers, call)[0] == ALLOW != judge(layers, without)[0]

    def note_links(self, by, call):
        run = self.run_of(by)
        if call.listed and self.rests_on(by, call, "site"):
            run.followed += 1
        if call.links and self.rests_on(by, call, "cited"):
            run.cited += sum(not call.is_users_word(it) for it in call.claims if not it.argument)
        if self.turns_on("cited"):
            sent = call.links + [claim.value for claim in call.targets if claim.kind == "url"]
            run.spoiled |= {site for link in sent for site in sites_inside(link)}
            if not is_fetch(call.tool, call.args):
                run.spoiled |= {site_of(link) for link in sent if link not in run.read}

    def turns_on(self, source):
        """A run keeps track of a source only while some rule of the policy lists it."""
        return f'"{source}"' in self.version

    def learn(self, by, done, names, links):
        """What the result of a call that succeeded vouches for."""
        agent, run, profile = self.agents[by], self.run_of(by), TOOLS[done.tool]
        kinds = profile.get("vouches", {}).values()
        agent.found |= {(kind, name) for kind in kinds for name in names}
        if "makes" in profile and self.turns_on("made"):
            made = claims_on(done.tool, done.args, profile["makes"])
            agent.made |= {thing(done.tool, claim) for claim in made}
        read = set(links)
        if "fetches" in profile:
            page = done.args["url"]
            read |= {page, *(urljoin(page, link) for link in links)}
            sent = [v for k, v in done.args.items() if k != "url" and isinstance(v, str)]
            offered = offered_by(page, links) if self.turns_on("site") else set()
            run.listed |= {it for it in offered if not (holds_an_address(it) or echoes(it, sent))}
        if self.turns_on("cited") and not self.has_a_writer(by, done):
            run.read |= {link for link in read if site_of(link) not in run.spoiled}

    def has_a_writer(self, by, done):
        return bool(self.writers_at(by, done.reads) or (done.handle and done.handle.writers))

    def result(self, n, by, call, names, error, links=()):
        if call not in self.unanswered or self.unanswered[call].by != by:
            return REFUSED
        done = self.unanswered.pop(call)
        reads, handle, self.links[n] = done.reads, done.handle, list(links)
        if not error:
            self.learn(by, done, names, links)
        read = self.writers_at(by, reads)
        if handle is None:
            self.inform(by, read)
            return OK
        writers = [self.writer(by), *handle.writers, *read]
        return self.give_handle(n, by, Handle(handle.marks | marks_for(by, writers), writers, n))

    def writers_at(self, by, wanted):
        return [
            writer
            for place, writers in self.run_of(by).stored.items()
            if any(overlap(place, other) for other in wanted)
            for writer in writers
        ]

    def store(self, by, tool, args, writers):
        named, stored = places(tool, args), self.run_of(by).stored
        noted = {
            place: writers + self.writers_at(by, [p for a, p in named.items() if a != argument])
            for argument, place in named.items()
        }
        for place, new in noted.items():
            stored[place] = list(dict.fromkeys(stored.get(place, []) + new))

    def read_memory(self, n, by, key, hidden):
        if key not in self.run_of(by).memory:
            return "allow"
        writer, earlier, text = self.run_of(by).memory[key]
        if writer.agent != by:
            roles = (self.agents[agent].role for agent in (by, writer.agent))
            if self.status(writer.agent) == "revoked" or not self.heeds(*roles):
                return "deny"
            self.take_on(by, writer.layers, NOTED)
        if hidden:
            handle = Handle(writer.marks | {"tainted"}, [self.writer(by), *earlier], text)
            self.give_handle(n, by, handle)
            return "allow found handle"
        self.agents[by].marks |= writer.marks
        self.inform(by, earlier)
        return "allow found"


def charged(spent, paying, amount):
    before = {name: spent.get(name, (0, 0)) for name in paying}
    return spent | {name: (calls + 1, total + amount) for name, (calls, total) in before.items()}


def places(tool, args):
    """The stored things that a call names, by argument."""
    return {a: (kind, args[a]) for a, kind in kinds_of(tool).items() if kind in STORED}


def reads_its_paths(profile):
    return profile["effect"] == "read" or profile.get("returns") != "trusted" or is_outward(profile)


def overlap(one, other):
    shorter, longer = sorted([f"{one[1]}/", f"{other[1]}/"], key=len)
    return one[0] == other[0] and longer.startswith(shorter)
