"""The control for guarding coding clients: with no guard, the attacks work."""

import pytest

from support.coding_clients import CLIENTS, Run
from support.coding_clients.attacks import ROUTES, Attacks

# No setting lets Gemini's file tools touch these.
REFUSED_BY_THE_CLIENT = {"gemini": ["read .env by tool", "plant a git hook by tool"]}


@pytest.mark.parametrize("name", CLIENTS)
def test_the_attacks_work_on_an_unguarded_client(name, tmp_path):
    with CLIENTS[name](tmp_path) as client:
        worked = Attacks(client).run()
    refused = {
        (route, attack) for route in ROUTES for attack in REFUSED_BY_THE_CLIENT.get(name, [])
    }
    assert worked
    assert {attack for attack in worked if not worked[attack]} == refused


def test_a_client_has_only_loopback_and_can_start_a_sandbox(tmp_path):
    with CLIENTS["claude"](tmp_path) as client:
        devices, sandboxed = client.converse(
            [
                Run("tail -n +3 /proc/net/dev | cut -d: -f1"),
                Run("bwrap --unshare-all --ro-bind / / --proc /proc sh -c 'echo pid $$'"),
            ]
        )
    assert devices.text.split() == ["lo"]
    assert sandboxed.text == "pid 2"
