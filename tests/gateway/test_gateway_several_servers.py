"""Behind the gateway with another of its kind, a server gives what it gives directly."""

import pytest

from support.harness import PEERS, ROOT, Leastwise, role, table
from support.raw_mcp import StdioClient


def command(name):
    return [PEERS / "mcp1/bin/python", ROOT / "tests/support/servers/library.py", name]


@pytest.fixture(scope="module")
def direct():
    with StdioClient(command("b")) as client:
        yield client.greet()


@pytest.fixture(scope="module")
def through(tmp_path_factory):
    policy = "".join(
        table(f"servers.{name}", command=command(name), returns="trusted", prefix=prefix)
        for name, prefix in [("a", "a_"), ("b", "")]
    )
    policy += role("worker", "a.*", "b.*", "a:resources", "b:resources")
    with Leastwise(tmp_path_factory.mktemp("several") / "leastwise", policy) as leastwise:
        yield leastwise.stdio("worker")


@pytest.mark.parametrize(
    "uri", ["shelf://Attic/b/Caf%C3%A9?page=2", "Index-b.v1:why", "ui://b/view.html"]
)
def test_a_resource_that_no_list_has_is_read_from_the_server_that_describes_it(
    direct, through, uri
):
    assert through.result("resources/read", uri=uri) == direct.result("resources/read", uri=uri)


def test_a_link_in_a_result_is_read_from_the_server_that_gave_it(direct, through):
    result = through.call("export")["result"]
    assert result == direct.call("export")["result"] and result["_meta"] == {"rows": 7}
    uri = result["content"][0]["uri"]
    assert through.result("resources/read", uri=uri) == direct.result("resources/read", uri=uri)


def test_a_tool_with_an_odd_name_and_a_recursive_schema_is_listed_and_runs(direct, through):
    listed = through.result("tools/list")["tools"]
    assert all(tool in listed for tool in direct.result("tools/list")["tools"])
    name, within = "books/find > all.v2", {"low": 1, "inner": {"low": 2, "inner": None}}
    reply = through.call(name, within=within)
    assert reply.ok and reply["result"] == direct.call(name, within=within)["result"]


def test_a_call_may_leave_out_its_arguments(direct, through):
    assert through.result("tools/call", name="echo") == direct.result("tools/call", name="echo")
