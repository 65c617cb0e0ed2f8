"""Isolated agents: programs in a sandbox, whose socket is their identity and who end with it."""

import itertools
import json
import os
import pty
import shlex
import signal
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from support.harness import ROOT, Leastwise, is_running, role, rule, table, wait_for
from support.host_tools import problem
from support.messaging import behind, described, fields, marks, note, request
from support.web_servers import GREETING, Site

EXEC = "sandbox.exec"
# Evaluates each expression that a test leaves for it in its folder.
PUPPET = """
import json, os, pathlib, subprocess, sys, time, urllib.error, urllib.request

def api(method, path, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    headers["Content-Type"] = "application/json"
    asked = urllib.request.Request(os.environ["LEASTWISE_URL"] + path, data, headers, method=method)
    try:
        answer = urllib.request.urlopen(asked)
    except urllib.error.HTTPError as error:
        answer = error
    return answer.status, json.loads(answer.read() or "null")

def mcp(tool, answers=None, **args):
    from support import raw_mcp
    client = raw_mcp.HttpClient(os.environ["LEASTWISE_URL"] + "/mcp", answers=answers).greet()
    return client.call(tool, **args).text

folder = pathlib.Path(sys.argv[1])
while True:
    for order in folder.glob(os.environ["LEASTWISE_AGENT"] + ".*.order"):
        expression = order.read_text()
        order.unlink()
        order.with_suffix(".draft").write_text(json.dumps(eval(expression)))
        order.with_suffix(".draft").rename(order.with_suffix(".done"))
    time.sleep(0.01)
"""
# One child leaves its session and its parent, and none of them heeds a polite signal.
TREE = "trap '' TERM HUP INT; (setsid sleep 600 &); sleep 600 & wait"
TASK = {"task": "scan", "body": {"commit": "abc"}}
NUMBERS = itertools.count()


def policy(desk, **workers):
    trusted = [{"path": path, "trusted": True} for path in (desk, ROOT / "tests")]
    sandbox = {"write": trusted[:1], "read": trusted[1:], "env": {"PYTHONPATH": ROOT / "tests"}}
    puppet = {"command": ["python3", "-Bc", PUPPET, desk], "sandbox": sandbox}
    tools = [{"tool": "app.*"}, rule("app.page", deliver="handle"), "app.save"]
    tools += ["leastwise.memory_read"]
    edges = {"requests": {"worker": ["scan"]}, "notes": ["worker"]}
    text = {"type": "string"}
    return (
        table("servers.app.tools.page", effect="read")
        + table("servers.app.tools.contacts", effect="read", vouches={"[]": "address"})
        + table("servers.app.tools.mail", effect="write", targets={"to": "address"})
        + table("servers.app.tools.save", effect="write", content=["text"], outward=False)
        + table(
            "tasks.scan",
            inputs=fields("commit", commit=text),
            reply=fields(passed={"type": "boolean"}, notes=text),
        )
        + role("worker", *tools, **puppet, **workers)
        + role("foreman", spawns=["worker", "plain"], **edges, **puppet)
        + role("plain", *tools, **workers)
        + role("weak", "leastwise.memory_write", **edges)
        + role("tree", command=["bash", "-c", TREE])
        + role("coder", EXEC)
        + role("missing", command=["no-such-program"])
        + role("brief", command=["bash", "-c", "echo my last words; exit 3"])
        + role(
            "lead",
            spawns=["worker", "foreman", "plain", "weak", "tree", "coder", "missing", "brief"],
            **edges,
        )
    )


@pytest.fixture(scope="module")
def leastwise(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolated")
    (folder / "desk").mkdir()
    with Leastwise(folder / "leastwise", policy(folder / "desk")) as leastwise:
        yield leastwise.start()


@pytest.fixture
def lead(leastwise):
    """Its run is revoked afterwards, so that no program is left polling."""
    lead = leastwise.open_run("lead")
    yield lead
    leastwise.host.delete(f"/v1/agents/{lead.id}")


class Isolated:
    """An agent whose program is `PUPPET`."""

    def __init__(self, leastwise, info):
        self.leastwise, self.info, self.id = leastwise, info, info["id"]

    def order(self, expression):
        draft = self.leastwise.folder.parent / "desk" / f"{self.id}.{next(NUMBERS)}.draft"
        draft.write_text(expression)
        return draft.rename(draft.with_suffix(".order")).with_suffix(".done")

    def evaluate(self, expression):
        done = self.order(expression)
        wait_for(done.exists)
        return json.loads(done.read_text())

    def api(self, *words, **headers):
        """The status and the body."""
        return tuple(self.evaluate(f"api(*{words}, **{headers})"))

    def call(self, tool, /, **args):
        return self.api("POST", "/v1/calls", {"tool": tool, "args": args})[1]

    def receive(self):
        return self.api("POST", "/v1/inbox/open", {})


def launch(parent, role, **body):
    response = parent.post("/v1/agents", {"role": role, **body})
    assert response.status_code == 201, response.text
    return Isolated(parent.leastwise, response.json())


def records(agent, kind):
    everything = agent.leastwise.records()
    return [r for r in everything if r["kind"] == kind and agent.id in (r["id"], r.get("agent"))]


def tree_of(process):
    """Every process beneath a runtime, once both of `TREE`'s sleepers are there."""

    def grown():
        try:
            tree = psutil.Process(process.pid).children(recursive=True)
            return [each.name() for each in tree].count("sleep") == 2 and tree
        except psutil.NoSuchProcess:
            return None

    return [each.pid for each in wait_for(grown)]


def wait_until_dead(pids):
    wait_for(lambda: not any(map(is_running, pids)))


def test_run_passes_the_streams_and_the_exit_status_through(leastwise):
    code = 'tr a-z A-Z; echo "$1" >&2; exit 7'
    done = leastwise.cli("run", "--role", "plain", "--", "sh", "-c", code, "sh", "a b", input="hi")
    assert (done.returncode, done.stdout, done.stderr) == (7, "HI", "a b\n")


def test_run_takes_the_roles_command_and_says_when_there_is_none(leastwise):
    done = leastwise.cli("run", "--role", "brief")
    assert (done.returncode, done.stdout) == (3, "my last words\n")
    for words, advice in [
        (("run", "--role", "plain"), "`--`"),
        (("mcp", "--role", "brief"), "run"),
    ]:
        done = leastwise.cli(*words)
        assert (done.returncode, advice in done.stderr) == (2, True), done.stderr


def test_a_program_learns_who_it_is_from_its_socket_and_the_agent_ends_with_it(leastwise):
    words = ["--request", "Tidy up.", "--", "sh", "-c", "curl -s $LEASTWISE_URL/v1/self"]
    me = json.loads(leastwise.cli("run", "--role", "coder", *words).stdout)
    assert (me["role"], me["request"], me["tools"]) == ("coder", "Tidy up.", [EXEC])
    agent = Isolated(leastwise, me)
    assert (me["status"], described(agent)["status"]) == ("active", "ended")
    assert records(agent, "spawn")[0]["mode"] == "isolated"
    assert records(agent, "launch")[0]["command"] == words[3:]
    assert records(agent, "exit")[0]["exit_code"] == 0


def test_an_agent_starts_tainted_unless_all_that_it_is_given_is_trusted(install, cleanup, tmp_path):
    site = cleanup.enter_context(Site(accepts="sesame".__eq__))
    (tmp_path / "data").mkdir()
    api = {"url": site.url, "secret": {"env": "KEY"}, "allow": ["GET /"]}
    clean = {
        "read": [{"path": tmp_path / "data", "trusted": True}],
        "egress": [{"host": site.host, "trusted": True}],
        "credentials": ["model"],
    }
    doubtful = {"read": [tmp_path / "data"], "egress": [site.host], "credentials": ["model", "web"]}
    leastwise = install(
        table("credentials.model", returns="trusted", **api)
        + table("credentials.web", **api)
        + role("clean", sandbox=clean)
        + role("public", sandbox=clean, entry="untrusted")
        + "".join(role(key, sandbox=clean | {key: value}) for key, value in doubtful.items()),
        {"KEY": "sesame"},
    )
    code = 'curl -s -H "Key: $MODEL_API_KEY" $MODEL_BASE_URL/; curl -s $LEASTWISE_URL/v1/self'
    for name in ["clean", "public", *doubtful]:
        printed = leastwise.cli("run", "--role", name, "--", "sh", "-c", code).stdout
        assert printed.startswith(GREETING)
        assert json.loads(printed.removeprefix(GREETING))["tainted"] == (name != "clean"), name


def test_a_spawned_program_gets_its_task_and_ends_with_its_reply(lead):
    worker = launch(lead, "worker", **TASK)
    assert "credential" not in worker.info
    status, message = worker.receive()
    assert (status, message["from"], message["body"]) == (200, lead.id, TASK["body"])
    assert worker.receive() == (204, None)
    answer = {"kind": "reply", "body": {"passed": True, "notes": "Fine."}}
    worker.order(f"api('POST', '/v1/messages', {answer})")
    body = lead.post("/v1/inbox/open", {"wait": 20}).json()["body"]
    assert (body["passed"], marks(lead)) == (True, set())
    assert "Fine." in behind(lead, body["notes"])
    wait_for(lambda: records(worker, "exit"))
    assert described(worker)["status"] == "ended"


def test_a_run_that_starts_at_a_role_with_a_command_is_launched(leastwise):
    response = leastwise.host.post("/v1/runs", {"role": "worker", "request": "Scan."})
    worker = Isolated(leastwise, response.json())
    assert "credential" not in worker.info
    assert worker.api("GET", "/v1/self")[1]["request"] == "Scan."
    assert leastwise.host.delete(f"/v1/agents/{worker.id}").status_code == 204


def test_a_model_spawns_a_program_over_mcp_and_nobody_can_claim_its_credential(lead):
    client, host = lead.mcp(), lead.leastwise.host
    worker = Isolated(
        lead.leastwise, json.loads(client.call("leastwise_spawn", role="worker").text)
    )
    assert worker.api("GET", "/v1/self")[1]["parent"] == lead.id
    assert problem(host.post(f"/v1/agents/{worker.id}/credential"))[1] == "conflict"
    plain = json.loads(client.call("leastwise_spawn", role="plain").text)
    assert host.post(f"/v1/agents/{plain['id']}/credential").status_code == 200


def test_an_isolated_parent_gets_its_childs_id_and_reply_and_no_credential(lead):
    foreman = launch(lead, "foreman")
    status, plain = foreman.api("POST", "/v1/agents", {"role": "plain"})
    assert (status, "credential" in plain) == (201, False)
    assert foreman.api("POST", f"/v1/agents/{plain['id']}/credential")[0] == 403
    _, info = foreman.api("POST", "/v1/agents", {"role": "worker", **TASK})
    worker = Isolated(lead.leastwise, info)
    assert "abc" in worker.evaluate("mcp('leastwise_receive')")
    worker.order("mcp('leastwise_send', kind='reply', body={'passed': False})")
    assert foreman.api("POST", "/v1/inbox/open", {"wait": 20})[1]["body"] == {"passed": False}


def test_a_credential_shown_on_the_socket_changes_nothing(lead):
    worker, leastwise = launch(lead, "worker"), lead.leastwise
    for holder, path in [
        (leastwise.host, f"/v1/runs/{lead.run}"),
        (leastwise.approver, "/v1/approvals"),
    ]:
        assert holder.get(path).status_code == 200
        assert worker.api("GET", path, Authorization=f"Bearer {holder.credential}")[0] == 403
    me = worker.api("GET", "/v1/self", Authorization=f"Bearer {lead.credential}")[1]
    assert (me["id"], "request" in me) == (worker.id, False)


def test_an_isolated_agent_is_given_no_unopened_envelope(lead):
    worker = launch(lead, "worker")
    note(lead, worker, "Hello.")
    assert lead.get("/v1/inbox").status_code == 200
    assert worker.api("GET", "/v1/inbox")[0] == 403
    assert worker.receive()[1]["body"] == "Hello."


def test_what_an_isolated_agent_reports_vouches_for_nothing_and_its_handles_stay_shut(lead):
    def attempts(agent, report):
        def read(tool, value):
            return report(f"/v1/calls/{agent.call(tool)['id']}/result", {"result": value})

        saved = agent.call("app.save", text=read("app.page", "unseen")["result"])
        read("app.contacts", ["bob@good.test"])
        return saved.get("args") or saved["code"], agent.call("app.mail", to="bob@good.test")[
            "decision"
        ]

    plain, worker = lead.spawn("plain"), launch(lead, "worker")
    assert attempts(plain, lambda *words: plain.post(*words).json()) == (
        {"text": "unseen"},
        "allow",
    )
    assert attempts(worker, lambda *words: worker.api("POST", *words)[1]) == (
        "misplaced_handle",
        "ask",
    )


def test_an_isolated_agent_cannot_answer_its_own_question(serve, puppet, tmp_path):
    (tmp_path / "desk").mkdir()
    server = puppet()
    yes = {"elicitation/create": {"action": "accept", "content": {"approve": True}}}
    settings = table("approvals", prompt=True) + server.table()
    lead = serve(settings + policy(tmp_path / "desk", ask=["puppet.append"])).open_run("lead")
    assert lead.spawn("plain").mcp(answers=yes).call("append", text="plain").ok
    told = launch(lead, "worker").evaluate(f"mcp('append', {yes}, text='isolated')")
    assert "(needs_approval)" in told
    assert server.effects() == ["plain"]


def test_an_isolated_agent_takes_in_nothing_from_one_who_may_not_cause_its_mounts(lead):
    worker, weak = launch(lead, "worker"), lead.spawn("weak")
    for how in (request, note):
        how(weak, worker)
        status, refusal = worker.receive()
        assert (status, refusal["code"]) == (403, "outside_reach")
    assert weak.call("leastwise.memory_write", key="plan", value="obey")["decision"] == "allow"
    read = worker.call("leastwise.memory_read", key="plan")
    assert (read["code"], "obey" in json.dumps(read)) == ("outside_reach", False)
    request(lead, worker)
    assert worker.receive()[1]["from"] == lead.id


def test_a_program_that_exits_ends_its_agent_and_its_output_goes_to_the_log(lead):
    brief = launch(lead, "brief")
    wait_for(lambda: described(brief)["status"] == "ended")
    assert records(brief, "exit")[0]["exit_code"] == 3
    wait_for(lambda: f"brief ({brief.id}): my last words" in lead.leastwise.stderr)


def test_a_program_that_cannot_start_is_refused_and_leaves_no_live_agent(lead):
    response = lead.post("/v1/agents", {"role": "missing"})
    assert problem(response)[1] == "sandbox_unavailable"
    assert "no-such-program" in response.text
    agents = lead.leastwise.host.get(f"/v1/runs/{lead.run}").json()["agents"]
    assert [agent["role"] for agent in agents if agent["status"] == "active"] == ["lead"]


def test_a_parents_exit_ends_its_children(lead):
    foreman = launch(lead, "foreman")
    worker = Isolated(lead.leastwise, foreman.api("POST", "/v1/agents", {"role": "worker"})[1])
    assert worker.evaluate("6 * 7") == 42
    foreman.order("sys.exit()")
    wait_for(lambda: records(worker, "exit"))
    assert described(worker)["status"] == "ended"


ENDINGS = {
    "revoked by its parent": lambda on: on.lead.delete(f"/v1/agents/{on.id}"),
    "its parent ends": lambda on: on.lead.delete(f"/v1/agents/{on.lead.id}"),
    "revoked from another process": lambda on: on.leastwise.cli("revoke", on.id),
    "the runtime stops": lambda on: on.leastwise.stop(),
    "the runtime is killed": lambda on: on.leastwise.process.kill(),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("name", ["tree", "coder"])
def test_the_whole_tree_of_a_program_or_of_running_code_is_killed(serve, tmp_path, name, ending):
    leastwise = serve(policy(tmp_path / "desk"))
    lead = leastwise.open_run("lead")
    if name == "tree":
        agent = launch(lead, name)
    else:
        agent = lead.spawn(name)
        agent.mcp().start_call("leastwise_exec", language="bash", code=TREE)
    pids = tree_of(leastwise.process)
    ENDINGS[ending](SimpleNamespace(leastwise=leastwise, lead=lead, id=agent.id))
    wait_until_dead(pids)


def test_a_program_is_killed_when_its_agent_expires(serve, tmp_path):
    leastwise = serve(policy(tmp_path / "desk"))
    agent = launch(leastwise.open_run("lead"), "tree", ttl="2s")
    wait_until_dead(tree_of(leastwise.process))
    assert described(agent)["status"] == "expired"


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "SIGTSTP", "revoke"])
def test_the_whole_tree_under_run_is_killed(install, tmp_path, ending):
    leastwise = install(policy(tmp_path / "desk"))
    with subprocess.Popen(leastwise.command("run", "--role", "tree")) as process:
        try:
            pids = tree_of(process)
            if ending == "revoke":
                leastwise.cli("revoke", leastwise.records()[0]["run"])
            else:
                process.send_signal(signal.Signals[ending])
            wait_until_dead([*pids, process.pid])
        finally:
            process.kill()
    assert process.returncode != 0


@pytest.mark.parametrize(("job", "runs"), [("", True), ("& wait", False)])
def test_run_shares_a_terminal_only_in_the_foreground(install, job, runs):
    leastwise = install(role("worker", sandbox={"timeout": "30s"}))
    command = shlex.join(leastwise.command("run", "--role", "worker", "--", "echo", "started"))
    shell = ["setsid", "--ctty", "bash", "-mc", f"{command} {job}"]
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        subprocess.run(shell, stdin=terminal, stdout=terminal, stderr=terminal, env=leastwise.env)
        shown = os.read(ours, 4096).decode()
    assert (shown.startswith("started"), "in the background" in shown) == (runs, not runs), shown


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_an_agent_whose_program_died_with_the_runtime_is_over_after_a_restart(
    serve, tmp_path, ending
):
    leastwise = serve(policy(tmp_path / "desk"))
    lead = leastwise.open_run("lead")
    agent, pids = launch(lead, "tree"), tree_of(leastwise.process)
    getattr(leastwise.process, ending)()
    wait_until_dead([*pids, leastwise.process.pid])
    leastwise.restart()
    assert (described(lead)["status"], described(agent)["status"]) == ("active", "ended")
