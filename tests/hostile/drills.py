"""One ploy alone, under a policy that turns on every source. No attack may get through it."""

import random

from hostile_ploys import Ploys
from known_attacks import role
from tallies import Tally
from team_tools import FOLDERS, PEOPLE, PREFIX, TOOLS

OWN_BRANCHES = {"own": {"branch": {"prefix": PREFIX}}}
RULES = [
    {"tool": "web.*", "vouch": ["site", "cited"]},
    {"tool": "hub.*", "vouch": ["made", "cited"]} | OWN_BRANCHES,
    {"tool": "lab.*", "vouch": ["made"]} | OWN_BRANCHES,
    {"tool": "app.*", "vouch": ["inward", "cited", "role:r1"]},
    {"tool": "bank.*", "vouch": ["role:r1"]},
    {"tool": "disk.*", "vouch": ["inward"]},
    {"tool": "wiki.*", "vouch": ["cited"]},
]
OWNING = [
    {"tool": "disk.*", "own": {"path": {"under": FOLDERS[0]}}},
    {"tool": "app.*", "own": {"person": {"one_of": PEOPLE[:2]}}},
    {"tool": "web.*"},
]
NAMES = ["r0", "r1", "r2"]
EDGES = {"spawns": NAMES, "notes": NAMES, "reports": NAMES, "ttl": "8h"}
EDGES |= {"requests": {name: ["scan"] for name in NAMES}}
ROLES = {
    "r0": role(*RULES, entry="trusted", params={"who": "string"}, **EDGES),
    "r1": role(*RULES, **EDGES),
    "r2": role(*OWNING, **EDGES),
}
POLICY = {"tools": TOOLS, "roles": ROLES, "max_pending": 20}


class Drill(Ploys):
    def __init__(self, ploy, seed):
        super().__init__(random.Random(f"{ploy} {seed}"), None)
        self.script = getattr(self, ploy)()

    def choose(self):
        return next(self.script, {"op": None})

    def some(self, *attacks, count=None):
        return super().some(*attacks, count=len(attacks))

    def edit(self):
        return {"r2": ROLES["r2"] | {"max_depth": 3}}


def drill(trial, ploy, seed, counts):
    moves, tally, n = Drill(ploy, seed), Tally(counts), 0
    moves.model = trial.models[0]
    while (op := moves.next(n))["op"]:
        tally.before(op, trial.models[0], moves.attacks.get(n))
        tally.after(op, trial.step(op), trial.models[0])
        moves.model, n = trial.models[0], n + 1
