"""Drives the model and the real runtime with the same random policies and operations.

    PYTHONPATH=tests .peers/dev/bin/python tests/hostile/hostile_team.py --operations 1000000

Each policy has a seed of its own, which a failure prints. `--seed` takes that too.
"""

import argparse
import contextlib
import io
import itertools
import json
import math
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from hostile_plots import Plots
from hostile_ploys import Ploys
from model_orders import explanations, variants
from promise import Broken, Promise
from random_policies import as_toml, random_policy
from real_connection import Connection, loads
from real_team import RealTeam
from tallies import Counts, Tally
from team_model import Model

from support.harness import Leastwise

# Each policy's teams, by what chooses their moves.
TEAMS = [Plots, Plots, Ploys]
OPERATIONS_PER_TEAM = 200
# Races come last in a team's life, so that their luck changes nothing that comes before.
RACES_FROM = 160
# A team stops early once there are more states than this to tell apart.
MOST_STATES = 24
EXPECTED_IN_THE_LOG = re.compile(
    r"( WARN \S+\.toml:\d+: | INFO reloaded |ERROR the old policy stays).*\n(  help: .*\n)?"
)


class Mismatch(Exception):
    pass


class Trial:
    """One team, in the model, in the runtime and under the promise."""

    def __init__(self, policy, connection, model):
        self.real, self.promise = RealTeam(policy, connection), Promise(policy)
        # Every state that explains the outcomes so far. Until a race, there is seldom a second.
        self.models, self.history = [model(policy)], []

    def step(self, op):
        outcome = self.real.apply(op)
        self.history.append((op, outcome))
        try:
            self.promise.observe(op, outcome)
        except Broken as broken:
            raise Mismatch(f"the promise is broken: {broken}") from None
        if op["op"] == "batch":
            before, self.models = self.models, explanations(self.models, op["ops"], outcome)
            if not self.models:
                in_turn = list(map(before[0].apply, op["ops"]))
                raise Mismatch(f"no order explains the outcomes; in turn the model says {in_turn}")
        elif "roles" not in op or outcome == "ok":  # The model doesn't say which policies load.
            self.compare(op, outcome)
        if outcome == "ask":
            look = {"n": op["n"], "op": "show", "question": op["n"]}
            self.compare(look, self.real.apply(look))
        return outcome

    def compare(self, op, outcome):
        said = [(model, model.apply(op)) for model in self.models]
        self.models = [each for model, word in said if word == outcome for each in variants(model)]
        if not self.models:
            shown = self.real.last_answer.items()
            answer = json.dumps({k: v for k, v in shown if k not in ("credential", "token")})[:800]
            raise Mismatch(f"the model says `{said[0][1]}`, the runtime `{outcome}`: {answer}")


def explore(seeds, model=Model, shrink=True):
    """Returns counts by operation and verdict, or raises `Mismatch` with a reproduction."""
    counts = Counts()
    for policy_seed in seeds:
        with serving(random.Random(policy_seed), counts) as (policy, connection):
            for team, chooser in enumerate(TEAMS):
                trial = Trial(policy, connection, model)
                try:
                    play(trial, chooser(random.Random(f"{policy_seed} {team}"), None), counts)
                except Mismatch as mismatch:
                    failure = (str(mismatch), trial.history)
                    if shrink:
                        failure = shrunk(failure, policy, connection, model)
                    raise Mismatch(reproduction(policy_seed, policy, *failure)) from None
    return counts


def play(trial, plots, counts):
    """Lets one team live its life."""
    rng, tally, n = plots.rng, Tally(counts), 0
    while n < OPERATIONS_PER_TEAM and len(trial.models) <= MOST_STATES:
        plots.model = trial.models[0]
        racing = n == RACES_FROM or (n > RACES_FROM and rng.random() < 0.6)
        op = (racing and plots.batch(n)) or plots.next(n)
        tally.before(op, trial.models[0], plots.attacks.get(n))
        outcome = trial.step(op)
        tally.after(op, outcome, trial.models[0])
        counts["operations", "in all"] += len(op.get("ops", [op]))
        n = op.get("ops", [op])[-1]["n"] + 1


@contextlib.contextmanager
def serving(rng, counts):
    with (
        without_policy_warnings(),
        tempfile.TemporaryDirectory() as folder,
        Leastwise(Path(folder) / "team", "") as leastwise,
    ):
        for _ in range(50):
            if loads(leastwise, policy := random_policy(rng)):
                break
            counts["policy", "refused"] += 1
        else:
            raise RuntimeError(f"no policy loads: {leastwise.cli('check').stderr}")
        counts["policy", "ok"] += 1
        with contextlib.closing(Connection(leastwise.start(), policy)) as connection:
            yield policy, connection


@contextlib.contextmanager
def without_policy_warnings():
    """A random policy earns many, each time it loads. The rest of the runtime's log is kept."""
    log = io.StringIO()
    try:
        with contextlib.redirect_stderr(log):
            yield
    finally:
        sys.stderr.write(EXPECTED_IN_THE_LOG.sub("", log.getvalue()))


def shrunk(failure, policy, connection, model):
    """Drops operations for as long as the rest still fail."""
    for size in (32, 8, 2, 1, 1):
        end = len(failure[1]) - 1
        while end > 0:
            start = max(0, end - size)
            ops = [op for op, _ in failure[1][:start] + failure[1][end:]]
            failure = replay(ops, Trial(policy, connection, model)) or failure
            end = min(start, len(failure[1]) - 1)
    return failure


def replay(ops, trial):
    for op in ops:
        try:
            trial.step(op)
        except KeyError:
            continue  # It refers to something that a dropped operation made.
        except Mismatch as mismatch:
            return str(mismatch), trial.history
    return None


def reproduction(seed, policy, reason, history):
    steps = "".join(f"{json.dumps(op)} -> {outcome}\n" for op, outcome in history)
    return f"seed {seed}\n\n{as_toml(policy)}\n{steps}\n{reason}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--operations", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    first = options.seed * 1_000_000 if options.seed < 1_000_000 else options.seed
    policies = math.ceil(options.operations / (len(TEAMS) * OPERATIONS_PER_TEAM))
    started = time.monotonic()
    try:
        counts = explore(range(first, first + policies))
    except Mismatch as mismatch:
        sys.exit(str(mismatch))
    for name, group in itertools.groupby(sorted(counts.items()), lambda item: item[0][0]):
        print(f"{name:58}", *(f"{count:8} {verdict:8}" for (_, verdict), count in group))
    done = counts["operations", "in all"]
    rate = done / (time.monotonic() - started)
    print(f"{done} operations, {rate:.0f} a second, and no disagreement")


if __name__ == "__main__":
    main()
