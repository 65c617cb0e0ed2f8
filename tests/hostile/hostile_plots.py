"""Moves that belong together: text that is followed along its route, and races.

Laundering takes four or five steps in a row, which independent moves would seldom find.
"""

from hostile_moves import SAVERS, Moves
from model_claims import is_outward
from model_messages import handles_in
from model_rules import ALLOW, REPORTED, judge
from team_tools import MEMORY, TOOLS

EFFECTS = [t for t, p in TOOLS.items() if is_outward(p) or p["effect"] == "critical"]
READERS = {
    "path": ["disk.read", "disk.peek", "disk.tree", "disk.append", "disk.upload"],
    "page": ["wiki.read"],
    "key": MEMORY[:1],
}
READING = ["open", "open_handle", "result", "external"]
RIVALS = ["call", "retry", "open", "open_handle", "result", "answer", "end", "note", "report"]


class Plots(Moves):
    def __init__(self, rng, model):
        super().__init__(rng, model)
        self.last = None

    def next(self, n):
        self.last = super().next(n)
        return self.last

    def choose(self):
        last = self.last
        if last and last.get("by") in self.alive and self.chance(0.75):
            return self.sequel(last, last["n"], last["by"]) or super().choose()
        return super().choose()

    def sequel(self, last, n, by):
        """The next step of whatever text the last operation moved."""
        model = self.model
        if n in model.handles:
            return self.use_handle(by, n)
        if n in model.unanswered or last.get("tool") == MEMORY[1]:
            return self.after_call(last)
        if n in model.messages:
            return {"op": "open", "by": model.messages[n].to, "message": n}
        if last["op"] == "open" and not model.messages[last["message"]].fresh:
            message = model.messages[last["message"]]
            for handle in handles_in(message.body) & model.agents[by].handles:
                return self.use_handle(by, handle)
            if message.kind == "request" and self.chance(0.5):
                return self.move("reply")
        if last["op"] in READING or last.get("tool") == MEMORY[0]:
            return self.telling_effect(by)
        return None

    def telling_effect(self, by):
        """If it can, an effect that only reports could stop, and best one that the newest does."""
        layers = self.model.judging(self.model.agents[by])
        firm = [layer for layer in layers if layer.strength != REPORTED]

        def interest(move):
            if isinstance(move["args"].get("to"), dict):
                return 0
            call = self.model.facts(by, move["tool"], move["args"])
            allowed = [judge(some, call)[0] == ALLOW for some in (firm, layers[:-1], layers)]
            return sum(allowed) if not allowed[-1] else 0.5

        moves = [self.move("call", by=by, among=EFFECTS) for _ in range(6)]
        return max(filter(None, moves), key=interest, default=None)

    def use_handle(self, by, handle):
        if self.chance(0.5):
            return {"op": "open_handle", "by": by, "handle": handle}
        text = {"$handle": handle}
        return self.move("call", by=by, among=SAVERS, body=text, value=text)

    def after_call(self, call):
        tool, args = call["tool"], call["args"]
        kind = next((kind for kind in ("page", "key") if kind in args), "path")
        place = args.get("destination") or args.get(kind)
        peers = [peer for peer in self.peers(call["by"]) if self.offers(peer, READERS[kind])]
        if place and peers and tool in (*SAVERS, "disk.move") and self.chance(0.8):
            # The fewer layers a reader has, the more the writer's can change.
            freshest = min(reversed(peers), key=lambda peer: len(self.model.agents[peer].later))
            reader = self.rng.choice([freshest, freshest, self.rng.choice(peers), call["by"]])
            if kind == "path" and self.chance(0.3):
                return self.move("call", by=reader, among=["disk.move"], source=place)
            if kind == "path" and self.chance(0.2):
                place = place.rpartition("/")[0] or place
            return self.move("call", by=reader, among=READERS[kind], **{kind: place})
        pending = self.model.unanswered.get(call["n"])
        if pending and (pending.reads or pending.handle):
            return self.move("result", call=call["n"])
        return None

    def batch(self, n):
        """Operations to send at once, numbered from `n + 1`. None if nobody is alive."""
        if not self.alive:
            return None
        self.n, self.last = n, None
        race = self.rng.choice(["for an approval", "for a budget", "of rivals"])
        if not (moves := getattr(self, race.replace(" ", "_"))()):
            race, moves = "of rivals", self.of_rivals()
        ops = [{"n": n + at} | op for at, op in enumerate(moves, 1)]
        self.calls |= {op["n"]: op for op in ops if op["op"] == "call"}
        return {"n": n, "op": "batch", "race": race, "ops": ops}

    def for_an_approval(self):
        """One question's call, three times, and its answer too if it has none yet."""
        alive = self.alive
        for n, question in reversed(self.model.questions.items()):
            by, tool, args = question.call
            if by in alive and question.state in ("open", "approved"):
                calls = [{"op": "call", "by": by, "tool": tool, "args": args}] * 3
                answer = {"op": "answer", "by": None, "question": n, "approve": True}
                return [answer, *calls] if question.state == "open" else calls
        return None

    def for_a_budget(self):
        """Calls of a tool that has a budget, by any agents of one role."""
        agents, by = self.model.agents, self.actor()
        rules = [r for r in self.roles[agents[by].role]["allow"] if "max_" in repr(r)]
        tools = [tool for tool in TOOLS if any(rule["tool"] == tool for rule in rules)]
        if not (call := self.move("call", by=by, among=tools)):
            return None
        twins = [by, *(a for a in self.peers(by) if agents[a].role == agents[by].role)]
        return [call | {"by": self.rng.choice(twins)} for _ in range(4)]

    def of_rivals(self):
        """A few moves, and a call by the agent that the first one changes."""
        moves = []
        while len(moves) < 3:
            moves += filter(None, [self.move(self.rng.choice(RIVALS))])
        changed = moves[0].get("agent", moves[0].get("by"))
        return [*moves, *filter(None, [self.move("call", by=changed, among=EFFECTS)])]
