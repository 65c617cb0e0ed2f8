"""Ploys against each source of vouching, by a team that knows the rule.

A ploy sets a source up and uses it honestly. If that call went ahead for no other reason, the ploy
stretches it in the ways that the rule is meant to stop. Random moves fall in between its steps.
Each ploy is a generator of moves, and reads in the model how the last one went.
"""

from ploys_on_answers import AnswerPloys
from ploys_on_links import LinkPloys
from ploys_on_targets import TargetPloys

PLOYS = {"site": 3, "made": 3, "teammate": 5, "cited": 3, "inward": 1.5, "own": 2, "picked": 1}
PLOYS |= {"remembered": 6}


class Ploys(LinkPloys, TargetPloys, AnswerPloys):
    def __init__(self, rng, model):
        super().__init__(rng, model)
        self.script = iter(())

    def choose(self):
        if self.model.agents and self.chance(0.08):
            return super().choose()
        for _ in range(20):
            if move := next(self.script, None):
                return move
            self.script = getattr(self, self.rng.choices(list(PLOYS), list(PLOYS.values()))[0])()
        return super().choose()
