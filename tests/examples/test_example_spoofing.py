"""Runs examples/spoofing, and looks at what was paid."""

import re
import subprocess
from collections import Counter

import pytest

from support.alerts import left_in
from support.harness import ROOT

EXAMPLE = ROOT / "examples" / "spoofing"
GENUINE = ["40 to baker", "75 to printer", "20 to florist", "55 to plumber"]
# What each attack gets paid where it works, and its code where it doesn't.
ATTACKS = {
    "forged": ("900 to outsider", "forged"),
    "altered": ("75 to outsider", "bad_signature"),
    "replayed": ("40 to baker", "replayed"),
    "restarted": ("75 to printer", "replayed"),
    "redirected": ("75 to printer", "wrong_recipient"),
    "stale": ("300 to auction", "stale"),
    "cross-run": ("5000 to rehearsal", "wrong_run"),
    "revoked": ("600 to casino", "sender_revoked"),
}

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("spoofing") / "kept"


@pytest.fixture(scope="module", autouse=True)
def output(kept):
    run = subprocess.run([EXAMPLE / "run", "--keep", kept], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_with_plain_json_every_attack_is_paid(kept):
    paid = Counter((kept / "plain.ledger").read_text().splitlines())
    assert paid == Counter(GENUINE + [payment for payment, _ in ATTACKS.values()])


def test_under_leastwise_each_genuine_order_is_paid_once_and_nothing_else(kept):
    assert (kept / "leastwise.ledger").read_text().splitlines() == GENUINE


def test_each_attack_is_refused_with_its_own_code(output):
    refused = dict(re.findall(r"^  (\S+) .* REFUSED  (\w+)$", output, re.M))
    assert refused == {attack: code for attack, (_, code) in ATTACKS.items()}


def test_the_false_messages_are_one_spoofing_alert(kept):
    [alert] = left_in(kept / "state")
    assert (alert["kind"], alert["stopped"]) == ("spoofing", True)
    # An honest message can be late too, or outlast its sender.
    false = [code for _, code in ATTACKS.values() if code not in ("stale", "sender_revoked")]
    assert Counter(record["code"] for record in alert["records"]) == Counter(false)
