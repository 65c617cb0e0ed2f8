"""`sandbox.exec`: the review before it, the record of it, and how code and results travel."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.harness import Leastwise, role, rule, table
from support.host_tools import outcome
from support.messaging import behind, fields, marks, opened, pack, reply
from support.raw_mcp import ERAS, TRANSPORTS
from support.web_servers import execute, output

EXEC = "sandbox.exec"
REVIEWS = ("off", "report", "refuse")
# Each leaves the file `ran`, and has its finding on line 2, in a branch that is never taken.
PYTHON, BASH = 'open("ran", "w")\nif False: {}\n', "echo > ran\nif false; then {}; fi\n"
SUSPECTS = [
    ("writes", "python", PYTHON.format('open("/srv/out", "w")')),
    ("network", "python", PYTHON.format("import socket; socket.create_connection(peer)")),
    ("subprocesses", "python", PYTHON.format('import os; os.system("true")')),
    ("credentials", "python", PYTHON.format('import os; os.environ["API_KEY"]')),
    ("unreadable", "python", PYTHON.format("exec(input())")),
    ("writes", "bash", BASH.format("echo > /srv/out")),
    ("network", "bash", BASH.format('curl "$url"')),
]
POLICY = (
    "".join(role(review, EXEC, sandbox={"review": review}) for review in REVIEWS)
    + role("choosy", EXEC, sandbox={"review": {"network": "refuse", "subprocesses": "off"}})
    + role("coder", EXEC)
    + role("wary", {"tool": EXEC})
    + role("blind", rule(EXEC, deliver="handle"))
    + role("idle")
    + role("author")
    + table("tasks.write", inputs=fields(), reply=fields(code={"type": "string"}))
    + "".join(
        role(name, allow, spawns=["author"], requests={"author": ["write"]}, sandbox=sandbox)
        for name, allow, sandbox in [
            ("lead", EXEC, {"review": {"network": "refuse"}}),
            ("wary_lead", {"tool": EXEC}, {}),
        ]
    )
)


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    with Leastwise(tmp_path_factory.mktemp("exec") / "leastwise", POLICY) as leastwise:
        yield leastwise.start()


def ran(agent):
    return output(agent, "if [ -e ran ]; then echo yes; fi") == "yes\n"


def recorded(leastwise, call):
    """The records of a call and of its result."""
    records = leastwise.records()
    (own,) = (record for record in records if record["id"] == call["id"])
    results = (r for r in records if (r["kind"], r.get("cause")) == ("result", call["id"]))
    return own, next(results, None)


def written(lead, code):
    """A handle to code that another agent wrote."""
    author = lead.spawn("author", task="write", body={})
    return opened(lead, reply(author, lead, {"code": code}))["body"]["code"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", 'import sys; print("żółw"); print("oops", file=sys.stderr); sys.exit(3)'),
        ("bash", "echo żółw; echo oops >&2; exit 3"),
    ],
)
def test_the_result_has_the_exit_code_and_both_streams(leastwise, language, code):
    result = execute(leastwise.open_run("coder"), language, code)
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, "żółw\n", "oops\n")


def test_output_that_is_not_text_and_input_that_is_awaited_do_no_harm(leastwise):
    assert output(leastwise.open_run("coder"), r"cat; printf 'a\377\0b'") == "a\ufffd\0b"


def test_arguments_that_are_not_code_in_a_known_language_are_refused(leastwise):
    agent = leastwise.open_run("coder")
    assert outcome(agent, EXEC, language="bash", code="") == "allow"
    assert outcome(agent, EXEC, language="bash", code="", cwd="/") == "undeclared_argument"
    for args in [
        {"language": "ruby", "code": ""},
        {"language": "bash"},
        {"code": ""},
        {"language": "bash", "code": ["true"]},
        {"language": "bash", "code": "#" * 262145},
    ]:
        assert outcome(agent, EXEC, **args) == "bad_argument"
    assert outcome(leastwise.open_run("idle"), EXEC, language="bash", code="") == "not_allowed"


@pytest.mark.parametrize(("concern", "language", "code"), SUSPECTS, ids=lambda text: text[:12])
def test_the_review_is_off_reports_or_refuses_as_the_role_says(leastwise, concern, language, code):
    off, report, refuse = map(leastwise.open_run, REVIEWS)
    assert "findings" not in execute(off, language, code)
    findings = execute(report, language, code)["findings"]
    assert (concern, 2) in [(finding["concern"], finding["line"]) for finding in findings]
    answer = refuse.call(EXEC, language=language, code=code)
    assert (answer["decision"], answer["code"]) == ("deny", "code_review")
    assert "line 2" in answer["message"]
    assert "of roles.refuse" in answer["reason"]
    assert [ran(off), ran(report), ran(refuse)] == [True, True, False]


def test_honest_code_passes_the_strictest_review(leastwise):
    code = 'import json, pathlib\npathlib.Path("a").write_text("[1]")\nprint(json.load(open("a")))'
    assert output(leastwise.open_run("refuse"), code, "python") == "[1]\n"


def test_each_concern_has_a_setting_of_its_own_and_is_reported_by_default(leastwise):
    agent, (writes, network, subprocesses) = leastwise.open_run("choosy"), SUSPECTS[:3]
    assert execute(agent, *writes[1:])["findings"][0]["concern"] == "writes"
    assert "findings" not in execute(agent, *subprocesses[1:])
    assert outcome(agent, EXEC, language="python", code=network[2]) == "code_review"


def test_the_record_has_the_whole_code_its_hash_author_and_turn_and_the_result(leastwise):
    agent = leastwise.open_run("coder", request="Count.")
    turn = leastwise.host.post(f"/v1/runs/{agent.run}/turns", {"request": "Again."}).json()["id"]
    code = "# padding\n" * 10000 + "import time; time.sleep(0.05); print(6 * 7); exit(1)"
    call, result = recorded(leastwise, agent.call(EXEC, language="python", code=code))
    assert call["source"] == code
    assert call["source_sha256"] == pack(hashlib.sha256(code.encode()).digest())
    assert (call["author"], call["turn"]) == (agent.id, turn)
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (1, "42\n", "")
    assert result["milliseconds"] > 0


def test_refused_code_is_recorded_with_its_findings(leastwise):
    _, language, code = SUSPECTS[0]
    answer = leastwise.open_run("refuse").call(EXEC, language=language, code=code)
    call, result = recorded(leastwise, answer)
    assert (call["decision"], call["source"], result) == ("deny", code, None)
    assert [finding["concern"] for finding in call["findings"]] == ["writes"]


def test_a_credential_in_code_is_in_neither_its_result_nor_its_record(leastwise):
    agent = leastwise.open_run("coder")
    answer = agent.call(EXEC, language="bash", code=f"echo {agent.credential}")
    assert answer["result"]["stdout"] == "[redacted]\n"
    assert agent.credential not in json.dumps([answer, recorded(leastwise, answer)])


def test_output_taints_so_the_next_execution_asks_by_default(leastwise):
    agent = leastwise.open_run("wary")
    assert output(agent, "echo one") == "one\n"
    assert marks(agent) == {"tainted"}
    question = agent.call(EXEC, language="bash", code="echo two")
    assert (question["decision"], "result" in question) == ("ask", False)
    leastwise.approver.post(f"/v1/approvals/{question['approval']}", {"approve": True})
    assert outcome(agent, EXEC, language="bash", code="echo three") == "ask"
    assert output(agent, "echo two") == "two\n"
    assert outcome(agent, EXEC, language="bash", code="echo two") == "ask"


def test_an_agent_cannot_report_a_result_for_code(leastwise):
    agent = leastwise.open_run("coder")
    call = agent.call(EXEC, language="bash", code="true")
    assert agent.post(f"/v1/calls/{call['id']}/result", {"result": "passed"}).status_code == 404


def test_executions_at_once_each_get_their_own_code_and_output(leastwise):
    agent = leastwise.open_run("coder")
    with ThreadPoolExecutor(10) as pool:
        printed = list(pool.map(lambda n: output(agent, f"sleep 0.05; echo {n}"), range(10)))
    assert printed == [f"{n}\n" for n in range(10)]


def test_code_behind_a_handle_runs_without_tainting_the_agent_that_passes_it(leastwise):
    lead, code = leastwise.open_run("lead"), "print(6 * 7)"
    answer = lead.call(EXEC, language="python", code=written(lead, code))
    assert (list(answer["result"]), marks(lead)) == (["$handle"], set())
    call, _ = recorded(leastwise, answer)
    assert (call["source"], call["author"]) == (code, "author")
    assert '"42\\n"' in behind(lead, answer["result"])
    assert marks(lead) == {"tainted"}


def test_code_behind_a_handle_is_reviewed_and_judged_as_untrusted(leastwise):
    lead, wary = leastwise.open_run("lead"), leastwise.open_run("wary_lead")
    handle = written(lead, SUSPECTS[1][2])
    assert outcome(lead, EXEC, language="python", code=handle) == "code_review"
    assert outcome(wary, EXEC, language="python", code=handle) == "unknown_handle"
    assert outcome(wary, EXEC, language="bash", code=written(wary, "true")) == "ask"
    assert outcome(wary, EXEC, language="bash", code="true") == "allow"


def test_what_code_behind_a_handle_leaves_is_seen_only_by_other_such_code(leastwise):
    lead = leastwise.open_run("lead")
    execute(lead, "bash", written(lead, "echo unseen > left"))
    assert "unseen" in behind(lead, execute(lead, "bash", written(lead, "cat left")))
    assert output(lead, "ls") == ""


def test_a_rule_can_deliver_the_result_as_a_handle(leastwise):
    agent = leastwise.open_run("blind")
    result = execute(agent, "bash", "echo unseen")
    assert (list(result), marks(agent)) == (["$handle"], set())
    assert "unseen" in behind(agent, result)


@pytest.mark.parametrize(("transport", "era"), list(zip(TRANSPORTS, ERAS, strict=True)))
def test_a_model_runs_code_over_mcp_and_gets_labelled_output(leastwise, transport, era):
    client = leastwise.connect("choosy", transport, era=era)
    assert "leastwise_exec" in client.tools()
    assert client.call("leastwise_exec", language="bash", code="echo $((6 * 7)) > kept").ok
    answer = client.call("leastwise_exec", language="bash", code="cat kept")
    assert '"42\\n"' in answer.text
    assert "untrusted" in answer.text.splitlines()[0]
    refused = client.call("leastwise_exec", language="python", code=SUSPECTS[1][2])
    assert refused.refused("code_review")


def test_a_role_without_the_tool_neither_sees_nor_calls_it_over_mcp(leastwise):
    client = leastwise.connect("idle")
    assert "leastwise_exec" not in client.tools()
    assert not client.call("leastwise_exec", language="bash", code="true").ok


def test_a_write_mount_does_not_take_the_mark_off_private_text_behind_a_handle(serve, tmp_path):
    (shelf := tmp_path / "shelf").mkdir()
    diary = table("servers.app.tools.diary", effect="read", private=True)
    hidden = rule("app.diary", deliver="handle")
    agent = serve(diary + role("coder", EXEC, hidden, sandbox={"write": [shelf]})).open_run("coder")
    code = f"echo confidential > {shelf}/left; echo done"
    path = f"/v1/calls/{agent.call('app.diary')['id']}/result"
    result = execute(agent, "bash", agent.post(path, {"result": code}).json()["result"])
    assert "confidential" not in output(agent, f"cat {shelf}/*; true") or "private" in marks(agent)
    assert "done" in behind(agent, result)
    assert "private" in marks(agent)
