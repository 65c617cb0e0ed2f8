"""The official conformance suite can't tell an allow-all gateway from the server behind it."""

import functools

import pytest

from support.conformance import suite
from support.harness import role, table
from support.raw_mcp import ERAS, TRANSPORTS

EVERYTHING = ("fx.*", "fx:resources", "fx:prompts", "fx:sampling", "fx:elicitation")

pytestmark = pytest.mark.timeout(600)


@functools.cache
def direct(era):
    with suite.http_fixture(era) as url:
        return suite.run(era, url)


@pytest.mark.parametrize("era", ERAS)
def test_the_fixture_passes_the_suite_directly(era):
    results = direct(era)
    assert len(results) >= 30
    assert "SUCCESS" in results["tools-call-simple-text"].values()
    assert [name for name, checks in results.items() if "FAILURE" in checks.values()] == []


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("era", ERAS)
def test_the_suite_gives_the_same_result_through_the_gateway(
    serve, cleanup, tmp_path, era, transport
):
    if transport == "http":
        endpoint = {"url": cleanup.enter_context(suite.http_fixture(era))}
    else:
        endpoint = {"command": suite.fixture_command(era)}
    roots = tmp_path / "workspace"
    roots.mkdir()
    server = table("servers.fx", **endpoint, per_agent=True, returns="trusted", roots=[roots])
    leastwise = serve(server + role("anyone", *EVERYTHING))

    credential = leastwise.open_run("anyone").credential
    with suite.bearer_relay(f"{leastwise.url}/mcp", credential) as url:
        assert suite.run(era, url) == direct(era)
