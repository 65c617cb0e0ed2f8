"""The HTTP API: who may call which route, what it answers, and tools that the host runs."""

from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest

from support.harness import role, table
from support.host_tools import APP, problem

POLICY = (
    APP
    + table("servers.app.tools.count", effect="read")
    + role("lead", "app.look", level="orchestrator", spawns=["worker"], ask=["app.wipe"])
    + table("roles.worker", allow=["app.count"])
)


@pytest.fixture
def leastwise(serve):
    return serve(POLICY)


@pytest.fixture
def lead(leastwise):
    return leastwise.open_run("lead", request="Count the stock.")


def routes(lead):
    """Each route that needs a credential, with a sound body and who may call it."""
    call = lead.call("app.look")["id"]
    return [
        ("POST", "/v1/runs", {"role": "lead"}, {"host"}),
        ("POST", "/v1/agents", {"role": "worker"}, {"agent"}),
        ("GET", f"/v1/agents/{lead.id}", None, {"host", "agent"}),
        ("POST", "/v1/calls", {"tool": "app.look"}, {"agent"}),
        ("POST", f"/v1/calls/{call}/result", {"result": 1}, {"agent"}),
        ("GET", f"/v1/trace/{call}", None, {"host"}),
        ("DELETE", f"/v1/agents/{lead.spawn('worker').id}", None, {"host", "agent"}),
    ]


def test_each_route_takes_only_its_own_callers(leastwise, lead):
    callers = {"host": leastwise.host, "approver": leastwise.approver, "agent": lead}
    for method, path, body, permitted in routes(lead):
        for name, caller in callers.items():
            response = caller.request(method, path, json=body)
            if name in permitted:
                assert response.is_success, (name, path)
            else:
                assert problem(response) == (403, "forbidden"), (name, path)


def test_no_route_takes_a_missing_or_wrong_credential(leastwise, lead, serve):
    wrong = [lead.id, lead.credential[:-1], lead.info["token"][0], serve(POLICY).host.credential]
    values = ["", "Bearer", f"Basic {lead.credential}", *(f"Bearer {text}" for text in wrong)]
    both = [("Authorization", f"Bearer {caller.credential}") for caller in (lead, leastwise.host)]
    for method, path, body, _ in routes(lead):
        for headers in [[], both, *([("Authorization", value)] for value in values)]:
            url = leastwise.url + path
            response = leastwise.http.request(method, url, json=body, headers=headers)
            assert problem(response) == (401, "unauthenticated"), path
            assert response.headers["www-authenticate"].startswith("Bearer realm=")


def test_a_run_opens_only_at_an_entry_role(leastwise):
    for body, refusal in [
        ({"role": "worker"}, (403, "not_an_entry")),
        ({"role": "nobody"}, (400, "unknown_role")),
        ({}, (400, "malformed")),
        ({"role": "lead", "allow": ["app.*"]}, (400, "malformed")),
        ({"role": "lead", "request": "x" * (2 << 20)}, (413, "too_large")),
    ]:
        assert problem(leastwise.host.post("/v1/runs", body)) == refusal


def test_an_unknown_route_method_or_id_is_a_problem_document(leastwise):
    host = leastwise.host
    for path in ("/v1/nothing", "/v1/agents/ag_nobody", "/v1/trace/call_nothing"):
        assert problem(host.get(path)) == (404, "not_found")
    assert problem(host.request("PUT", "/v1/runs"))[0] == 405
    assert problem(host.get("/v1/agents/%ff")) == (400, "malformed")


def test_an_agent_is_described_to_its_own_run_only(leastwise, lead):
    route = f"/v1/agents/{lead.id}"
    response = lead.spawn("worker").get(route)
    about = response.json()
    assert (about["role"], about["level"], about["status"]) == ("lead", "orchestrator", "active")
    assert "d" not in about["key"]
    assert lead.credential not in response.text
    assert problem(leastwise.open_run("lead").get(route)) == (404, "not_found")


def test_a_jose_library_verifies_a_token_from_the_published_root(leastwise, lead):
    worker = lead.spawn("worker")
    [key] = leastwise.http.get(f"{leastwise.url}/.well-known/jwks.json").json()["keys"]
    assert "d" not in key
    for link, agent in zip(worker.info["token"], (lead, worker), strict=True):
        claims = jwt.decode(link, jwt.PyJWK(key, "EdDSA").key, ["EdDSA"])
        assert (claims["sub"], claims["run"]) == (agent.id, lead.run)
        key = claims["cnf"]["jwk"]
        assert key == agent.get(f"/v1/agents/{agent.id}").json()["key"]


@pytest.mark.parametrize("key", ["result", "error"])
def test_a_host_tools_outcome_is_taken_once(lead, key):
    route = f"/v1/calls/{lead.call('app.look')['id']}/result"
    for body in ({}, {"result": 1, "error": 1}, {"value": 1}):
        assert problem(lead.post(route, body)) == (400, "malformed")
    response = lead.post(route, {key: {"note": "twelve crates"}})
    assert response.status_code == 200
    assert "twelve crates" in response.text
    assert problem(lead.post(route, {key: "again"})) == (409, "conflict")


def test_only_an_agents_own_allowed_host_call_takes_a_result(lead):
    theirs = lead.spawn("worker").call("app.count")
    calls = [theirs["id"], lead.call("app.pay")["id"], lead.call("app.wipe")["id"], lead.id]
    for call in calls:
        assert problem(lead.post(f"/v1/calls/{call}/result", {"result": 1})) == (404, "not_found")


def test_an_agent_cannot_supply_the_result_of_a_tool_that_the_runtime_ran(serve, puppet):
    agent = serve(puppet().table() + role("lead", "puppet.echo")).open_run("lead")
    answer = agent.call("puppet.echo", text="genuine")
    assert answer["result"]["content"][0]["text"] == "genuine"
    response = agent.post(f"/v1/calls/{answer['id']}/result", {"result": "forged"})
    assert problem(response) == (404, "not_found")


@pytest.mark.parametrize(("tool", "decision"), [("app.count", "allow"), ("app.wipe", "deny")])
def test_a_call_traces_back_to_the_users_request(leastwise, lead, tool, decision):
    leastwise.open_run("lead", request="Something else.")
    worker = lead.spawn("worker")
    call = worker.call(tool)["id"]
    trace = leastwise.host.get(f"/v1/trace/{call}").json()
    assert trace["request"] == "Count the stock."
    assert [cause["id"] for cause in trace["causes"]] == [call, worker.id, lead.id, lead.run]
    assert trace["causes"][0]["decision"] == decision
    assert leastwise.host.get(f"/v1/trace/{worker.id}").json()["causes"] == trace["causes"][1:]


def test_a_valid_agent_is_allowed_under_load(lead):
    with ThreadPoolExecutor(64) as pool:
        answers = list(pool.map(lambda _: lead.call("app.look"), range(400)))
    assert {answer["decision"] for answer in answers} == {"allow"}
