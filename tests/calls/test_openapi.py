"""The OpenAPI document describes the API, and Schemathesis finds no server error through it."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from support.harness import ROOT, Leastwise, role, table
from support.host_tools import APP
from support.messaging import note

TEAM = {"spawns": ["lead"], "notes": ["lead"], "requests": {"lead": ["work"]}}
POLICY = APP + table("tasks.work", inputs={"type": "object"})
POLICY += role("lead", "app.look", {"tool": "app.mail"}, ask=["app.pay"], **TEAM)
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
EXAMPLES = 25
ROUTES = sorted(
    set(re.findall(r"^\| `([A-Z]+) (/[^`?]*)", (ROOT / "docs/http-api.md").read_text(), re.M))
    - {("GET", "/openapi.json")}
)


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("openapi") / "leastwise", POLICY) as leastwise:
        yield leastwise.start()


@pytest.fixture(scope="module")
def document(leastwise):
    return leastwise.http.get(f"{leastwise.url}/openapi.json").json()


def test_the_document_is_valid_and_has_just_the_routes_of_the_manual(document):
    schemathesis.openapi.from_dict(document).validate()
    paths = document["paths"]
    assert sorted((method.upper(), path) for path in paths for method in paths[path]) == ROUTES


class Scene:
    """A run with one of everything, so that generated requests get past the first lookup."""

    def __init__(self, leastwise):
        lead = leastwise.open_run("lead")
        child = lead.spawn("lead")
        call = lead.call("app.look")["id"]
        lead.call("app.wipe")
        [alert] = leastwise.host.get("/v1/alerts", params={"run": lead.run}).json()["alerts"]
        child.post("/v1/external", {"source": "web", "content": "A page"})
        remembered = child.call("app.mail", to="bob@good.test")["approval"]
        leastwise.approver.post(f"/v1/approvals/{remembered}", {"approve": True, "remember": "run"})
        self.callers = {"host": leastwise.host, "approver": leastwise.approver, "agent": lead}
        self.ids = {
            "runs": lead.run,
            "agents": child.id,
            "calls": call,
            "trace": call,
            "approvals": lead.call("app.pay")["approval"],
            "answers": remembered,
            "alerts": alert["id"],
            "layers": "none-is-named",
        }
        self.values = {
            "role": "lead",
            "tool": "app.look",
            "to": child.id,
            "cause": None,
            "envelope": note(child, lead)["envelope"],
        }

    def ground(self, case):
        if case.path_parameters:
            case.path_parameters["id"] = self.ids[case.path.split("/")[2]]
        if isinstance(case.body, dict):
            case.body |= {key: self.values[key] for key in self.values.keys() & case.body.keys()}


def hurry(case):
    """A `wait` that could be valid would hold the request for up to five minutes."""
    for part in (case.query, case.body):
        if isinstance(part, dict) and re.search(r"[1-9]", str(part.get("wait"))):
            part["wait"] = 0


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_generated_request_gets_a_server_error_or_an_undescribed_answer(
    leastwise, document, method, path
):
    operation, scene = schemathesis.openapi.from_dict(document)[path][method], Scene(leastwise)
    security = document["paths"][path][method.lower()].get("security", [["host"]])
    callers = [scene.callers[name] for names in security for name in names]
    cases = st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)
    statuses = set()

    @seed(1)
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from(callers))
    def probe(case, caller):
        hurry(case)
        for _ in ("as generated", "with real ids"):
            headers = {"Authorization": f"Bearer {caller.credential}"}
            response = case.call_and_validate(leastwise.url, headers=headers, checks=CHECKS)
            statuses.add(response.status_code)
            scene.ground(case)

    probe()
    assert statuses - {401, 403}, "no request got past the door"
