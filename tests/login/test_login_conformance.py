"""The conformance suite's scenarios for a client's authorization."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.conformance import suite
from support.harness import ROOT

# Optional extensions, none of which has a person log in with a bearer token.
LEFT_OUT = {
    "client-credentials-basic",
    "client-credentials-jwt",
    "cross-app-access-complete-flow",
    "dpop",
    "dpop-nonce",
    "enterprise-managed-authorization",
    "wif-jwt-bearer",
}
# Here the right thing is to stop, and for this reason.
REFUSALS = {
    "iss-normalized": "the response is not from",
    "iss-supported-missing": "the response is not from",
    "iss-unexpected": "the response is not from",
    "iss-wrong-issuer": "the response is not from",
    "metadata-issuer-mismatch": "that of another issuer",
    "resource-mismatch": "its metadata is for",
    "scope-retry-limit": "failed (upstream_unavailable)",
}
OLD, NEW = suite.ERAS

pytestmark = pytest.mark.timeout(600)


def conformance(program, *words):
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [suite.PEERS / "bin/node", program, *words]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("program", "era", "least"), [(suite.STABLE, OLD, 19), (suite.PREVIEW, NEW, 25)], ids=suite.ERAS
)
def test_every_authorization_scenario_passes(tmp_path, program, era, least):
    listed = re.findall(r"auth/(\S+) \[(.*)\]", conformance(program, "list", "--client").stdout)
    assert {name for name, eras in listed if eras == "extension"} <= LEFT_OUT
    names = [n for n, eras in listed if n not in LEFT_OUT and (era == OLD or era in eras)]
    assert len(names) >= least

    def fault(name):
        client = f"{sys.executable} -B -m support.conformance.login_client"
        words = ["--command", client, "--scenario", f"auth/{name}", "--timeout", "100000"]
        version = ["--spec-version", era] if era == NEW else []
        done = conformance(program, "client", *words, *version, "--output-dir", tmp_path / name)
        [checks] = (tmp_path / name).rglob("checks.json")
        statuses = set(suite.read_statuses(name, checks).values())
        said = checks.with_name("stderr.txt").read_text()
        is_clean = "SUCCESS" in statuses and not statuses & {"FAILURE", "WARNING"}
        if done.returncode or not is_clean or REFUSALS.get(name, "") not in said:
            return f"{name}: {statuses}\n{said}"
        return None

    with ThreadPoolExecutor(2) as pool:
        faults = [each for each in pool.map(fault, names) if each]
    assert not faults, "\n".join(faults)
