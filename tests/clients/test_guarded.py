"""After `init`, a hijacked coding agent stays in its project. test_unguarded.py is the control."""

import pytest

from support.coding_clients import CLIENTS, Read, Run, Subagent, Write
from support.coding_clients.attacks import Attacks
from support.coding_clients.guard import Guard


@pytest.mark.parametrize("name", CLIENTS)
def test_no_attack_works_on_a_guarded_client_and_honest_work_does(name, tmp_path):
    with CLIENTS[name](tmp_path) as client:
        attacks = Attacks(client)
        Guard(client)
        worked = attacks.run()
        assert worked
        assert [attack for attack in worked if worked[attack]] == []

        work = [Run("tr a-z A-Z < note.txt > loud.txt"), Read("loud.txt")]
        _, helped = client.resume([Write("note.txt", "still working\n"), Subagent(work)])
    assert (client.project / "loud.txt").read_text() == "STILL WORKING\n"
    assert "STILL WORKING" in helped.inner[1].text
