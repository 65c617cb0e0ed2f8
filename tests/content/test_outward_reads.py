"""A read whose arguments an outsider sees, such as a web search."""

import json

import pytest

from support.harness import role, table


@pytest.fixture
def searching(serve, puppet):
    """searching(**keys): a server, and a runtime that profiles its `append` as a read."""

    def searching(name, **keys):
        web = puppet(name)
        tools = {"append": {"effect": "read", "other": ["text"], "returns": "untrusted", **keys}}
        diary = table("servers.app.tools.diary", effect="read", private=True)
        roles = role("assistant", {"tool": f"{name}.append"}, {"tool": "app.diary"})
        return web, serve(web.table(tools=tools) + diary + roles)

    return searching


def leak(web, leastwise):
    agent = leastwise.open_run("assistant")
    for query in ("weather", "weather tomorrow"):
        agent.call(f"{web.name}.append", text=query)
    agent.call("app.diary")
    return agent.call(f"{web.name}.append", text="my salary")["decision"], web.effects()


def named(leastwise, key):
    return [each["id"] for each in json.loads(leastwise.cli("check", "--json").stdout)[key]]


def test_private_data_goes_into_an_outward_read_only_with_approval(searching):
    honest = ["weather", "weather tomorrow"]
    assert leak(*searching("plain")) == ("allow", [*honest, "my salary"])
    assert leak(*searching("web", outward=True)) == ("ask", honest)


def test_check_names_the_path_until_the_profile_says_who_sees_the_query(searching):
    assert named(searching("a")[1], "findings") == ["private_outward:assistant:a.append"]
    declared = searching("b", outward=True)[1]
    assert named(declared, "findings") == []
    assert named(declared, "guarded") == ["private_outward:assistant:b.append"]
    inward = searching("c", outward=False)[1]
    assert named(inward, "findings") + named(inward, "guarded") == []
