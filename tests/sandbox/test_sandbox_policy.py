"""Mounts, egress and credentials pass every layer, and a mistake in them doesn't load."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from support.harness import Leastwise, role, table, wait_for
from support.host_tools import problem, try_spawn
from support.messaging import fields, note, request, tell
from support.web_servers import Site, execute, output, visit

EXEC = "sandbox.exec"
MOUNT, EGRESS, CREDENTIAL = RIGHTS = ("sandbox:mount", "sandbox:egress", "sandbox:credential")
ALL = {"read", "overlay", "write", "egress", "credential"}
TO_WORKER = {"requests": {"worker": ["scan"]}, "notes": ["worker"]}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rights")
    mounts = {name: folder / name for name in ("read", "overlay", "write")}
    for name, path in mounts.items():
        path.mkdir()
        (path / "name").write_text(f"{name}\n")
    with contextlib.ExitStack() as stack:
        site, api = stack.enter_context(Site()), stack.enter_context(Site(accepts="sesame".__eq__))
        sandbox = {name: [path] for name, path in mounts.items()}
        sandbox |= {"egress": [site.host], "credentials": ["api"]}
        roles = {
            "worker": role("worker", EXEC, sandbox=sandbox),
            "weak": role("weak", EXEC, **TO_WORKER),
            "deputy": role("deputy", delegates=["role:worker"], **TO_WORKER),
            "porter": role("porter", delegates=[EXEC, EGRESS], **TO_WORKER),
            "peer": role("peer", EXEC, sandbox={"read": list(mounts.values())}, **TO_WORKER),
            "censor": role("censor", delegates=["role:worker"], deny=[EGRESS], **TO_WORKER),
            "foreman": role("foreman", spawns=["worker"]),
        }
        policy = (
            table("credentials.api", url=api.url, secret={"env": "KEY"}, allow=["GET /"])
            + table("tasks.scan", inputs=fields("commit", commit={"type": "string"}))
            + "".join(roles.values())
            + role("lead", spawns=list(roles))
            + role("stingy", spawns=["foreman"], delegates=[EXEC, EGRESS, *stingy(mounts)])
        )
        leastwise = stack.enter_context(Leastwise(folder / "leastwise", policy, {"KEY": "sesame"}))
        yield SimpleNamespace(agent=leastwise.start().open_run, site=site, api=api, **mounts)


def stingy(mounts):
    return [
        {"tool": MOUNT, "args": {"path": {"under": mounts["read"]}}},
        {"tool": CREDENTIAL, "args": {"method": "POST"}},
    ]


def rights(team, agent):
    """What the agent's code can really do."""
    heard = len(team.site.heard), len(team.api.heard)
    code = f"""
cat {team.read}/name {team.overlay}/name
touch {team.write}/{agent.id}
curl -so /dev/null {team.site.url}
curl -so /dev/null -H "Authorization: $API_API_KEY" "$API_BASE_URL/"
"""
    printed, mark = execute(agent, "bash", code)["stdout"], team.write / agent.id
    effects = {
        "write": mark.exists(),
        "egress": len(team.site.heard) > heard[0],
        "credential": len(team.api.heard) > heard[1],
    }
    mark.unlink(missing_ok=True)
    return set(printed.split()) | {name for name, happened in effects.items() if happened}


@pytest.mark.parametrize(
    ("kept", "left"),
    [
        (RIGHTS, ALL),
        ([], set()),
        ([MOUNT], {"read", "overlay", "write"}),
        ([EGRESS], {"egress"}),
        ([CREDENTIAL], {"credential"}),
        ([{"tool": MOUNT, "args": {"access": "read"}}], {"read", "overlay"}),
        ([{"tool": CREDENTIAL, "args": {"method": "POST"}}], set()),
    ],
)
def test_a_narrowing_keeps_only_the_rights_that_it_names(team, kept, left):
    assert rights(team, team.agent("lead").spawn("worker", narrow=[EXEC, *kept])) == left


def test_a_mount_that_is_left_out_is_named_in_the_result(team):
    narrow = [EXEC, {"tool": MOUNT, "args": {"path": {"under": str(team.read)}}}]
    result = execute(team.agent("lead").spawn("worker", narrow=narrow), "bash", "true")
    assert [mount["path"] for mount in result["withheld"]] == [str(team.overlay), str(team.write)]
    assert "withheld" not in execute(team.agent("worker"), "bash", "true")


def test_a_narrowing_cannot_add_a_right(team):
    lead = team.agent("lead")
    assert problem(try_spawn(lead, "weak", narrow=[EXEC, EGRESS]))[1] == "escalation"
    assert rights(team, lead.spawn("peer", narrow=[EXEC, MOUNT])) == {"read", "overlay"}


@pytest.mark.parametrize(
    ("sender", "left"),
    [
        ("deputy", ALL),
        ("weak", set()),
        ("porter", {"egress"}),
        ("peer", {"read", "overlay"}),
        ("censor", ALL - {"egress"}),
    ],
)
def test_a_request_leaves_a_worker_only_what_its_sender_may_cause(team, sender, left):
    lead = team.agent("lead")
    worker = lead.spawn("worker")
    assert rights(team, worker) == ALL
    tell(lead.spawn(sender), worker, request)
    assert rights(team, worker) == left


def test_after_a_note_a_right_that_its_writer_lacks_asks_and_one_that_it_denies_is_denied(team):
    lead = team.agent("lead")
    asking, barred = lead.spawn("worker"), lead.spawn("worker")
    tell(lead.spawn("weak"), asking, note)
    tell(lead.spawn("censor"), barred, note)
    assert (rights(team, asking), rights(team, barred)) == (set(), ALL - {"egress"})
    assert (visit(asking, team.site), visit(barred, team.site)) == ("needs_approval", "barred")


def test_a_grandchild_has_only_what_its_grandparent_delegates(team):
    assert rights(team, team.agent("lead").spawn("foreman").spawn("worker")) == ALL
    assert rights(team, team.agent("stingy").spawn("foreman").spawn("worker")) == {"read", "egress"}


def test_a_right_to_delegate_is_not_a_right_to_use(team):
    worker = team.agent("lead").spawn("worker")
    assert output(worker, f"cat {team.read}/name") == "read\n"
    assert team.agent("deputy").call(EXEC, language="bash", code="")["code"] == "not_allowed"


@pytest.mark.parametrize(("sender", "lands"), [("deputy", True), ("weak", False)])
def test_code_that_is_already_running_is_no_way_around_a_requests_reach(team, sender, lands):
    lead = team.agent("lead")
    worker = lead.spawn("worker")
    ready, target = team.write / f"{worker.id}.ready", team.write / f"{worker.id}.order"
    waiting = f"touch {ready}; until [ -s order ]; do sleep 0.01; done; cp order {target}"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(worker.call, EXEC, language="bash", code=waiting)
        wait_for(ready.exists)
        tell(lead.spawn(sender), worker, request)
        output(worker, "echo as requested > order")
        running.result()
    assert target.exists() == lands


HEAD = 'version = 1\n[roles.lead]\nentry = "trusted"\n'
API = '[credentials.api]\nurl = "SITE"\nsecret = { env = "KEY" }\n'
GRANDCHILD = '[roles.x]\nspawns = ["y"]\n[roles.y]\nsandbox = { read = ["."] }'
STRANGER = '[roles.x]\nparams = { tree = "path" }\nentry = "trusted"\n[roles.y]\n'
# Each is on its policy's last line.
MISTAKES = {
    "misspelt key": ("sandbox = { egres = [] }", "`egress`"),
    "mount not in a list": ('sandbox = { read = "." }', "["),
    "misspelt key of a mount": ('sandbox = { read = [{ path = ".", trust = true }] }', "`trusted`"),
    "unknown parameter": ('sandbox = { read = ["${tree}"] }', "params"),
    "url for a host": ('sandbox = { egress = ["SITE"] }', "example.org"),
    "every host": ('sandbox = { egress = ["*"] }', "*.example.com"),
    "size without sense": ('sandbox = { memory = "lots" }', "MiB"),
    "size without a unit": ("sandbox = { memory = 512 }", "MiB"),
    "no processes": ("sandbox = { processes = 0 }", "64"),
    "unknown review": ('sandbox = { review = "refuze" }', "`refuse`"),
    "unknown concern": ('sandbox = { review = { netwrk = "off" } }', "`network`"),
    "variable name": ('sandbox = { env = { "A=B" = "c" } }', "letters"),
    "unknown credential": (
        API + 'allow = []\n[roles.x]\nsandbox = { credentials = ["apj"] }',
        "`api`",
    ),
    "right under allow": ('allow = ["sandbox:egress"]', "`sandbox` table"),
    "misspelt right": ('delegates = ["sandbox:egres"]', "`egress`"),
    "right that its role denies": (
        'deny = ["sandbox:mount"]\nsandbox = { read = ["."] }',
        "remove",
    ),
    "broken glob": ('sandbox = { read = [{ path = ".", except = ["[a"] }] }', "secrets/**"),
    "grandchild's mount": ('spawns = ["x"]\n' + GRANDCHILD, "`delegates` of roles.lead"),
    "command as a string": ('command = "python3 agent.py"', '["python3", "agent.py"]'),
    "empty command": ("command = []", '["python3", "agent.py"]'),
    "parameter of a mount that an entry lacks": (
        'spawns = ["y"]\n' + STRANGER + 'sandbox = { read = ["${tree}"] }',
        "`params` of roles.lead",
    ),
    "parameter of a command that an entry lacks": (
        'spawns = ["y"]\n' + STRANGER + 'command = ["ls", "${tree}"]',
        "`params` of roles.lead",
    ),
    "route without a method": (API + 'allow = ["/chat"]', "POST /"),
    "route with a glob": (API + 'allow = ["GET /models/*"]', "POST /"),
    "route with a dot segment": (API + 'allow = ["GET /a/../b"]', "POST /"),
    "secret in the clear": ('[credentials.api]\nurl = "SITE"\nallow = []\nsecret = "abc"', "env ="),
    "url with a query": ('[credentials.api]\nurl = "SITE/?key=1"', "https://"),
    "header name": (API + 'allow = []\nheader = "a: b"', "x-api-key"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_line_and_a_suggestion(install, team, mistake):
    text, suggestion = MISTAKES[mistake]
    policy = HEAD + text.replace("SITE", team.site.url)
    done = install(policy).cli("mcp", "--role", "lead")
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    message, _, advice = done.stderr.partition("help:")
    assert f"leastwise.toml:{len(policy.splitlines())}:" in message
    assert suggestion in advice
