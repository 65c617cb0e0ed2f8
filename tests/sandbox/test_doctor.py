"""`doctor` says what works. Where the sandbox doesn't, no code runs and the rest still works."""

import json

import pytest

from support import confined
from support.confined import coder, execute

user = confined.user
CHECKS = ["bubblewrap", "namespaces", "sandbox", "python", "overlay", "landlock", "limits"]
COMPLAINT = "bwrap: Unknown option --size"


@pytest.fixture(params=["missing", "broken"])
def fault(request):
    return request.param


@pytest.fixture
def faulty(tmp_path, fault):
    """An environment with no `bwrap`, or with one that fails as an old one does."""
    (tmp_path / "bin").mkdir()
    if fault == "broken":
        (tmp_path / "bin/bwrap").write_text(f"#!/bin/sh\necho '{COMPLAINT}' >&2\nexit 1\n")
        (tmp_path / "bin/bwrap").chmod(0o755)
    return {"PATH": str(tmp_path / "bin")}


def test_doctor_passes_where_code_runs_and_names_what_keeps_the_limits(user):
    agent = user.agent()
    by, doctor = (
        execute(agent, "true", "bash")["limits_by"],
        agent.leastwise.cli("doctor", "--json"),
    )
    report = json.loads(doctor.stdout)
    assert (doctor.returncode, report["ok"]) == (0, True)
    assert [(check["name"], check["ok"]) for check in report["checks"]] == [
        (name, True) for name in CHECKS
    ]
    limits = report["checks"][-1]
    assert limits["detail"] == f"enforced by {by}"
    assert ("Delegate=yes" in limits.get("fix", "")) == (by == "rlimits")


def test_doctor_needs_no_policy_and_makes_no_state(install):
    leastwise = install("")
    leastwise.policy.unlink()
    doctor = leastwise.cli("doctor")
    assert doctor.returncode == 0, doctor.stderr
    lines = [line.split()[:2] for line in doctor.stdout.splitlines() if not line.startswith(" ")]
    assert lines == [["ok", name] for name in CHECKS]
    assert not leastwise.state.exists()


def test_doctor_names_the_step_that_fails_and_the_fix(install, faulty, fault):
    leastwise = install("", faulty)
    doctor = leastwise.cli("doctor", "--json")
    report = json.loads(doctor.stdout)
    assert (doctor.returncode, report["ok"]) == (1, False)
    [failed] = [check for check in report["checks"] if not check["ok"]]
    name, cause = {"missing": ("bubblewrap", "PATH"), "broken": ("sandbox", COMPLAINT)}[fault]
    assert failed["name"] == name and cause in failed["detail"]
    assert "bubblewrap 0.7" in failed["fix"]

    text = leastwise.cli("doctor").stdout
    assert f"FAILED {name}" in text and failed["fix"] in text


def test_without_bubblewrap_no_code_runs_and_the_rest_works(serve, puppet, faulty, tmp_path):
    server, made = puppet(), tmp_path / "work/made"
    made.parent.mkdir()
    policy = server.table() + coder("coder", "puppet.append", write=[made.parent])
    arguments = {"language": "bash", "code": f": > {made}"}

    client = serve(policy, faulty).connect("coder")
    assert client.call("leastwise_exec", **arguments).refused("sandbox_unavailable")
    assert not made.exists()
    assert client.call("append", text="honest").ok and server.effects() == ["honest"]

    assert serve(policy).connect("coder").call("leastwise_exec", **arguments).ok
    assert made.exists()


def test_without_bubblewrap_no_isolated_agent_runs(install, faulty, tmp_path):
    made = tmp_path / "work/made"
    made.parent.mkdir()
    policy = coder(write=[made.parent])
    words = ("run", "--role", "coder", "--", "/bin/sh", "-c", f": > {made}")

    refused = install(policy, faulty).cli(*words)
    assert refused.returncode != 0 and "leastwise doctor" in refused.stderr
    assert not made.exists()

    assert install(policy).cli(*words).returncode == 0 and made.exists()


def test_without_bubblewrap_a_confined_server_is_not_started_bare(install, puppet, faulty):
    server = puppet()
    policy = server.table(sandbox={"write": [server.folder]})
    refused = install(policy, faulty).cli("serve", "--listen", "127.0.0.1:0")
    assert refused.returncode != 0 and "bwrap" in refused.stderr
    assert server.heard() == []

    install(server.table(), faulty).start()
    assert server.heard() != []
