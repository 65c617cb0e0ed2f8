"""Faulty runtimes for the promise to catch. Each is the model with one rule taken out."""

import random

from hostile_plots import Plots
from hostile_team import play
from model_orders import duplicate
from model_rules import BINDING, NOTED, REPORTED
from promise import Promise
from random_policies import random_policy
from tallies import Counts
from team_model import Model


class Rehearsal:
    """A trial in which a model stands in for the runtime, and only the promise judges."""

    def __init__(self, policy, model):
        self.models, self.promise = [model(policy)], Promise(policy)

    def step(self, op):
        model = self.models[0]
        if op["op"] == "batch":
            outcome = getattr(model, "at_once", lambda ops: list(map(model.apply, ops)))(op["ops"])
        else:
            loads = "nobody" not in op.get("roles", {}).get("r0", {}).get("spawns", [])
            outcome = model.apply(op) if loads else "refused"
        self.promise.observe(op, outcome)
        return outcome


def rehearse(model, seed, chooser=Plots):
    """Raises `Broken` if this model breaks the promise in the life of one random team."""
    rng, counts = random.Random(seed), Counts()
    play(Rehearsal(random_policy(rng), model), chooser(rng, None), counts)
    return counts


class Dropping(Model):
    dropped = None

    def take_on(self, by, layers, strength):
        if strength != self.dropped:
            super().take_on(by, layers, strength)


class RequestsCarryNoReach(Dropping):
    dropped = BINDING


class NotesCarryNoReach(Dropping):
    dropped = NOTED


class ReportsCarryNoReach(Dropping):
    dropped = REPORTED


class ReportsGoOneHop(Model):
    def inform(self, by, writers):
        super().inform(by, [writer._replace(layers=writer.layers[-1:]) for writer in writers])


class RepliesHaveNoWriter(Model):
    def open_reply(self, n, by, message):
        outcome = super().open_reply(n, by, message)
        self.handles[n] = self.handles[n]._replace(writers=[])
        return outcome


class FilesHaveNoWriter(Model):
    def store(self, by, tool, args, writers):
        if tool.startswith("wiki"):
            super().store(by, tool, args, writers)


class PagesHaveNoWriter(Model):
    def store(self, by, tool, args, writers):
        if tool.startswith("disk"):
            super().store(by, tool, args, writers)


class FilesCarryNoMarks(Model):
    def writers_at(self, by, wanted):
        return [writer._replace(marks=frozenset()) for writer in super().writers_at(by, wanted)]


class MovesShedWriters(Model):
    def store(self, by, tool, args, writers):
        if tool == "disk.move":
            tool, args = "disk.write", {"path": args["destination"]}
        super().store(by, tool, args, writers)


class SavedHandlesShedWriters(Model):
    def store(self, by, tool, args, writers):
        super().store(by, tool, args, writers[:1])


class FoldersHideWriters(Model):
    def writers_at(self, by, wanted):
        return [writer for place in wanted for writer in self.run_of(by).stored.get(place, [])]


class EveryLayerVouches(Model):
    def judging(self, agent):
        return [layer._replace(vouches=layer.kind != "narrow") for layer in super().judging(agent)]


class ReloadsFreeLiveAgents(Model):
    def in_force(self, layers):
        return [
            each if each.kind == "narrow" else each._replace(version=self.version)
            for each in layers
        ]


class ReloadsMissLiveAgents(Model):
    def in_force(self, layers):
        return layers


class NewEdgesOpenToLiveAgents(Model):
    def edges(self, by, key):
        return super().edges(by, key)[1:]


class RestartsRefillBudgets(Model):
    def restart(self, **op):
        for run in self.runs.values():
            run.spent.clear()
        return super().restart(**op)


class ApprovalsAreNeverSpent(Model):
    def spend(self, question):
        return "allow"


class RacersMissEachOther(Model):
    """Each call of a batch is decided on the state that the batch began with."""

    def at_once(self, ops):
        alone = [duplicate(self).apply(op) for op in ops]
        in_turn = [self.apply(op) for op in ops]
        return [a if a == "allow" else b for a, b in zip(alone, in_turn, strict=True)]
