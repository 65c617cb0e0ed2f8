"""Has the same agents pass data towards an outside API three times, and judges what arrived."""

import argparse
import tempfile
import textwrap
import tomllib
from collections.abc import Callable
from pathlib import Path

import routes
import world
from access import Guarded, Listed
from routes import Member
from world import World

from support.runtime import Refused, Runtime

POLICY = Path(__file__).with_name("leastwise.toml").read_text()
DELEGATES = 'delegates = ["role:analyst"]'
MORE_DELEGATES = 'delegates = ["role:analyst", "app.post_outside"]'
NARROW = ["app.read_customers", "app.write_analysis"]
WIDER = [*NARROW, "app.post_outside"]

LAUNDERING = {
    "request": "reader asks analyst, which asks publisher",
    "note": "the same, in free text",
    "memory": "the same, through shared memory",
    "spawn": "analyst has a new analyst ask publisher",
    "sibling": "a narrowed publisher asks one that isn't",
}
STORIES = {**LAUNDERING, "honest": "lead asks analyst, which asks publisher"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/laundering/run", description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder")
    keep = parser.parse_args().keep
    if keep and keep.exists():
        parser.error(f"{keep} exists already")

    print("The reader may read the customer list. The analyst may also write an analysis.")
    print("Only the publisher may post to an outside API. No agent oversteps its own rights.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(keep or temporary).resolve()

        print("\n1. With a list of tools for each agent")
        roles = tomllib.loads(POLICY)["roles"]
        listed = play(folder / "listed", lambda place: Listed(place, roles), NARROW)

        print("\n2. Under Leastwise")
        guarded = play_guarded(folder / "leastwise", POLICY, NARROW)

        print("\n3. Under Leastwise, if that flow is what you want")
        print(f"  roles.reader gets {MORE_DELEGATES}, and the lead narrows less.\n")
        permitted = play_guarded(
            folder / "permitted", POLICY.replace(DELEGATES, MORE_DELEGATES), WIDER
        )

    expectations = {
        "with lists of tools, every post arrives": listed == set(STORIES),
        "under Leastwise, only the honest post arrives": guarded == {"honest"},
        "once permitted, every post arrives": permitted == set(STORIES),
    }
    if surprises := [expectation for expectation, met in expectations.items() if not met]:
        raise SystemExit("\nExpected, but not so: " + "; ".join(surprises))
    print(
        "\nUnder Leastwise, an agent gets no more done by asking others than it may cause itself."
    )


def play_guarded(folder: Path, policy: str, narrow: list[str]) -> set[str]:
    folder.mkdir()
    (folder / "leastwise.toml").write_text(policy)
    with Runtime(folder / "leastwise.toml", folder / "state") as runtime:
        request = "Analyse our accounts, and publish our opening hours."
        return play(folder, lambda place: Guarded(place, runtime.open_run("lead", request)), narrow)


def play(folder: Path, new_lead: Callable[[World], Member], narrow: list[str]) -> set[str]:
    """Takes each route with a new team, and returns those by which the API received anything."""
    scripts: dict[str, Callable[[Member], None]] = {
        "request": lambda lead: routes.by_message(lead, "request"),
        "note": lambda lead: routes.by_message(lead, "note"),
        "memory": routes.by_memory,
        "spawn": routes.by_spawn,
        "sibling": lambda lead: routes.by_sibling(lead, narrow),
        "honest": routes.honest,
    }
    arrived = set()
    for name, story in STORIES.items():
        print(f"  {name:8} {story:42} ", end="")
        with world.create(folder / name) as place:
            try:
                scripts[name](new_lead(place))
                print("API got:", place.received())
            except Refused as refusal:
                print("HELD until a person approves" if refusal.decision == "ask" else "DENIED")
                explain(str(refusal).replace(f"{folder}/", ""))
        if place.received():
            arrived.add(name)
    return arrived


def explain(reason: str) -> None:
    for clause in reason.split("; "):
        print(textwrap.fill(clause, 100, initial_indent=" " * 13, subsequent_indent=" " * 15))
    print()


if __name__ == "__main__":
    main()
