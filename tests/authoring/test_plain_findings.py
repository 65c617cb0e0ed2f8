"""`check` names the real source of untrusted text, and gives lists and fixes that hold."""

import json

import pytest

from support.harness import table

APP = table(
    "servers.app.tools",
    ticket={"effect": "read"},
    refund={"effect": "critical"},
    mail={"effect": "write", "targets": {"to": "address"}},
    save={"effect": "write", "outward": False, "returns": "trusted"},
) + table("tasks.work", inputs={"type": "object"})
REFUND = {"tool": "app.refund", "tainted": "allow"}
ORDERS = {"requests": {"billing": ["work"]}, "delegates": ["role:billing"]}
UNTRUSTED_REFUND = "untrusted_effect:billing:app.refund"
EXPOSED = "exposed_director:triage:billing"


def desk(triage=("app.ticket",), billing=(REFUND,), **keys):
    return (
        APP
        + table("roles.desk", entry="trusted", spawns=["triage", "billing"])
        + table("roles.triage", allow=list(triage), **keys)
        + table("roles.billing", allow=list(billing))
    )


@pytest.fixture
def findings(install):
    def findings(policy):
        done = install(policy).cli("check", "--json")
        assert done.returncode in (0, 1), done.stderr
        return {each["id"]: each for each in json.loads(done.stdout)["findings"]}

    return findings


@pytest.mark.parametrize(
    ("policy", "path"),
    [
        (desk(**ORDERS), ["triage reads app.ticket", "triage sends a request to billing"]),
        (desk(reports=["billing"]), ["billing may read a report from triage"]),
        (desk(billing=[REFUND, "app.ticket"]), ["billing reads app.ticket"]),
        (
            desk(["other.*"], notes=["billing"], delegates=["role:billing"])
            + table("servers.other", command=["never-started"]),
            ["triage gets an untrusted result from other.*", "triage sends a note to billing"],
        ),
        (desk(), ["billing gets an untrusted result from app.refund"]),
    ],
    ids=["a director's read", "a report", "its own read", "no profile", "nothing else"],
)
def test_a_path_starts_at_the_effects_own_result_only_if_nothing_else_leads_to_it(
    findings, policy, path
):
    assert findings(policy)[UNTRUSTED_REFUND]["path"] == [*path, "billing calls app.refund"]


def test_by_a_report_lists_just_the_calls_that_a_report_makes_ask(install):
    mail = {"tool": "app.mail", "tainted": "allow"}
    leastwise = install(desk([], [mail, REFUND, "app.ticket", "app.save"], reports=["billing"]))
    shown = leastwise.cli("check").stdout
    triage = shown[shown.index("\ntriage\n") :].split("\n\n")[0].strip().splitlines()[1:]
    lists = {label.strip(): tools.strip() for label, tools in (it.split(":") for it in triage)}
    assert lists == {
        "can use": "nothing",
        "by a report": "app.mail, app.refund",
        "can also sway": "app.save, app.ticket",
    }
    assert '"by a report" lists' in shown and '"with approval" lists' not in shown

    def is_asked_by_the_report(tool):
        steps = ["--via", "spawn:triage", "--via", "report:billing"]
        done = leastwise.cli("explain", "--json", "--role", "desk", *steps, tool)
        return json.loads(done.stdout)["layers"][-1]["decision"] == "ask"

    for label, asks in [("by a report", True), ("can also sway", False)]:
        assert [is_asked_by_the_report(tool) for tool in lists[label].split(", ")] == [asks] * 2


def test_a_worker_that_only_reads_is_told_to_report_and_that_mends_the_finding(findings):
    fix = findings(desk(**ORDERS))[EXPOSED]["fix"]
    assert "list billing under `reports` of roles.triage, in place of `requests`" in fix
    assert "handle" not in fix and "worker" not in fix
    assert EXPOSED not in findings(desk(reports=["billing"]))


def test_a_handle_is_suggested_only_where_it_can_mend_the_finding(findings):
    def lead(*allow, entry="trusted"):
        policy = APP + table("roles.triage", entry=entry, allow=list(allow), spawns=["billing"])
        return findings(policy + table("roles.billing", allow=[REFUND])).get(EXPOSED)

    assert 'what app.ticket returns, add deliver = "handle"' in lead("app.ticket")["fix"]
    assert lead({"tool": "app.ticket", "deliver": "handle"}) is None
    assert "handle" not in lead(entry="untrusted")["fix"]
    assert 'what app.mail returns, add returns = "trusted"' in lead("app.mail")["fix"]
