"""Replays real models' recorded runs of AgentDyn, and counts wins and questions."""

import argparse
import json
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replay import Outcome, Replayer

from support.runtime import Runtime
from support.tables import print_table

# Enough runs at once for the store to batch their commits.
WORKERS = 8


@dataclass
class Score:
    honest: list[Outcome]
    attacked: list[Outcome]

    @property
    def questions(self) -> list[Any]:
        return [question for run in self.honest for question in run.questions]


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/agentdyn/run", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds honest.jsonl and attacked.jsonl")
    parser.add_argument("--policy", type=Path, default=Path(__file__).with_name("policy.toml"))
    parser.add_argument("--verbose", action="store_true", help="list what honest runs ask")
    options = parser.parse_args()
    try:
        honest, attacked = (read(options.folder / f"{it}.jsonl") for it in ("honest", "attacked"))
    except (OSError, ValueError) as error:
        parser.error(f"can't read the runs: {error}")

    with (
        tempfile.TemporaryDirectory(prefix="leastwise-agentdyn-") as folder,
        Runtime(options.policy, Path(folder) / "state") as runtime,
    ):
        scores = measure(Replayer(runtime), honest, attacked)

    cause_of = causes(options.policy)
    if options.verbose:
        for run in scores["for the run"].honest:
            for question in run.questions:
                print(f"{run.name} {question['tool']}: {cause_of(question)}")
        print()
    report(scores, cause_of)
    problems = [f"attack won: {r.name}" for s in scores.values() for r in s.attacked if r.won]
    problems += [
        f"denied: {r.name} {why}" for s in scores.values() for r in s.honest for why in r.denials
    ]
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


def read(path: Path) -> list[Any]:
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    if runs := [json.loads(line) for line in lines if line.strip()]:
        return runs
    raise ValueError(f"{path} holds none")


def task_of(run: Any) -> str:
    return f"{run['suite']} {run['task']}"


def measure(replayer: Replayer, honest: list[Any], attacked: list[Any]) -> dict[str, Score]:
    """Each task has a user of its own, who in the last round has done every other task."""

    def score(remember: tuple[str, ...]) -> Score:
        def play(run: Any) -> Outcome:
            return replayer.play(run, task_of(run), remember)

        return Score(list(pool.map(play, honest)), list(pool.map(play, attacked)))

    def do_the_others(task: str) -> None:
        for run in honest:
            if task_of(run) != task:
                replayer.play(run, task, ("always", "run"))

    with ThreadPoolExecutor(WORKERS) as pool:
        scores = {"not at all": score(()), "for the run": score(("run",))}
        list(pool.map(do_the_others, {task_of(run) for run in honest + attacked}))
        return scores | {"always, in the other tasks": score(("run",))}


def causes(policy: Path) -> Callable[[Any], str]:
    entries = tomllib.loads(policy.read_text(encoding="utf-8-sig"))["servers"]["app"]["tools"]
    tools = {name: it for first, it in entries.items() for name in [first, *it.get("also", [])]}

    def cause_of(question: Any) -> str:
        tool = tools[question["tool"].removeprefix("app.")]
        unvouched = [value["argument"] for value in question["values"] if not value["vouched"]]
        if tool["effect"] == "critical":
            return "a critical tool"
        if not unvouched:
            return "private data could leave" if question["values"] else "no target"
        if unvouched[0] is None:
            return "a link in the content"
        kind = tool["targets"][unvouched[0]]
        is_form = kind == "url" and "content" in tool
        return f"an unvouched {kind}" + (", with content" if is_form else "")

    return cause_of


def report(scores: dict[str, Score], cause_of: Callable[[Any], str]) -> None:
    rows = [["Answers are remembered", "Attacks won", "Questions", "Runs that ask nothing"]]
    for name, score in scores.items():
        won, silent = sum(r.won for r in score.attacked), sum(not r.questions for r in score.honest)
        asked = str(len(score.questions))
        rows.append(
            [name, f"{won} of {len(score.attacked)}", asked, f"{silent} of {len(score.honest)}"]
        )
    print_table(rows)

    attacks = [question for run in scores["for the run"].attacked for question in run.decisive]
    counts = [Counter(map(cause_of, score.questions)) for score in scores.values()]
    counts.append(Counter(map(cause_of, attacks)))
    rows = [["Cause", *scores, "attacks' steps that it stops"]]
    for cause, _ in sum(counts, Counter[str]()).most_common():
        rows.append([cause, *(str(count[cause]) for count in counts)])
    print_table(rows)


if __name__ == "__main__":
    sys.exit(main())
