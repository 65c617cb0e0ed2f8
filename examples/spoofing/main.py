"""Lets an outsider tamper with the same Redis queues twice, and judges by what was paid."""

import argparse
import tempfile
from pathlib import Path

import broker
from access import Access, Bank, Guarded, Plain
from outsider import Outsider
from story import Story

from support.runtime import Runtime

POLICY = Path(__file__).with_name("leastwise.toml")
GENUINE = ["40 to baker", "75 to printer", "20 to florist", "55 to plumber"]
REFUSALS = {
    "forged": "forged",
    "replayed": "replayed",
    "altered": "bad_signature",
    "redirected": "wrong_recipient",
    "restarted": "replayed",
    "stale": "stale",
    "cross-run": "wrong_run",
    "revoked": "sender_revoked",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="examples/spoofing/run", description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this new folder")
    keep = parser.parse_args().keep
    if keep and keep.exists():
        parser.error(f"{keep} exists already")

    print("Agents send payment orders over Redis. An outsider can read and write every queue.")
    with tempfile.TemporaryDirectory() as temporary, broker.serve() as socket:
        folder = Path(keep or temporary).resolve()
        folder.mkdir(parents=True, exist_ok=True)

        print("\n1. With plain JSON")
        plain = Bank(folder / "plain.ledger")
        play(Plain(plain), plain, socket)

        print("\n2. Under Leastwise")
        guarded = Bank(folder / "leastwise.ledger")
        with Runtime(POLICY, folder / "state") as runtime:
            refusals = play(Guarded(guarded, runtime), guarded, socket)

        expectations = {
            "plain JSON is always obeyed": len(plain.payments()) == len(GENUINE) + len(REFUSALS),
            "under Leastwise, just the genuine orders are paid": guarded.payments() == GENUINE,
            "each refusal names its cause": refusals == REFUSALS,
        }
    if surprises := [expectation for expectation, met in expectations.items() if not met]:
        raise SystemExit("\nExpected, but not so: " + "; ".join(surprises))
    print("\nThe queues were open both times. Under Leastwise, each genuine order was paid once.")


def play(access: Access, bank: Bank, socket: Path) -> dict[str, str]:
    story = Story(access, bank, broker.connect(socket), Outsider(broker.connect(socket)))
    story.play()
    amounts = [int(payment.split()[0]) for payment in bank.payments()]
    print(f"  => the ledger: {len(amounts)} payments, {sum(amounts)} in all")
    return story.refusals


if __name__ == "__main__":
    main()
