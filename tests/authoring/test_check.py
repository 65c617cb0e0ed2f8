"""`check` finds each kind of weak point with its path, and is quiet where there is none."""

import json
import re
import runpy

import pytest

from support.harness import ROOT, role, rule, table, toml
from support.services import with_keys

EXAMPLES = ROOT / "examples"
APP = table(
    "servers.app.tools",
    page={"effect": "read"},
    payslip={"effect": "read", "returns": "trusted", "private": True},
    diary={"effect": "read", "private": True},
    mail={"effect": "write", "targets": {"to": "address"}, "returns": "trusted"},
    save={"effect": "write", "outward": False, "returns": "trusted"},
    wipe={"effect": "critical", "returns": "trusted"},
)
FLAG = {"type": "object", "properties": {"done": {"type": "boolean"}}}
TASKS = table("tasks.work", inputs={"type": "object"}, reply=FLAG)
TASKS += table("tasks.tell", inputs={"type": "object"})
FILES = table("servers.files", command=["never-started"], profile="filesystem")
MEMORY_READ, MEMORY_WRITE = "leastwise.memory_read", "leastwise.memory_write"
MAIL, WIPE = {"tool": "app.mail"}, {"tool": "app.wipe"}


@pytest.fixture
def check(install):
    def check(policy, tools=APP + TASKS):
        done = install(tools + policy).cli("check", "--json")
        assert done.returncode in (0, 1), done.stderr
        report = json.loads(done.stdout)
        assert done.returncode == bool(report["findings"])
        return report

    return check


def paths(report, part="findings"):
    return {finding["id"]: finding["path"] for finding in report[part]}


def of_kind(report, kind):
    return {id: path for id, path in paths(report).items() if id.startswith(kind)}


def chain(reads, last, **first):
    """A reader asks a relay, which sends a note to an actor. Both may cause what the actor does."""
    return (
        role("reader", reads, requests={"relay": ["work"]}, **{"delegates": ["role:actor"]} | first)
        + role("relay", notes=["actor"], delegates=["role:actor"])
        + role("actor", last)
    )


def steps(source, tool):
    way = ["reader sends a request to relay", "relay sends a note to actor"]
    return [f"reader reads {source}", *way, f"actor calls {tool}"]


def test_each_role_shows_what_it_can_use_and_cause(check):
    policy = role("lead", "app.page", spawns=["clerk"], notes=["admin"], deny=["app.save"])
    policy += role("clerk", "app.mail") + role("admin", "app.wipe", "app.save")
    [lead] = [each for each in check(policy)["roles"] if each["role"] == "lead"]
    assert lead["can_use"] == ["app.page"]
    assert lead["can_cause"] == ["app.mail", "app.page"]
    assert lead["with_approval"] == ["app.wipe"]


@pytest.mark.parametrize("tool", ["app.wipe", "app.mail"])
def test_untrusted_content_is_followed_to_an_effect_that_nobody_approves(check, tool):
    found = of_kind(check(chain("app.page", tool)), "untrusted_effect")
    assert found == {f"untrusted_effect:actor:{tool}": steps("app.page", tool)}


@pytest.mark.parametrize(
    "policy",
    [
        chain("app.page", WIPE),
        chain("app.page", "app.save"),
        chain("app.page", "app.wipe", delegates=[]),
        chain("app.page", "app.wipe", deny=["app.wipe"]),
        chain("app.page", "app.wipe", delegates=[rule("app.wipe", tainted="ask")]),
    ],
    ids=["asks by default", "not outward", "out of reach", "barred", "its director asks"],
)
def test_a_path_that_the_runtime_would_stop_is_no_finding(check, policy):
    assert of_kind(check(policy), "untrusted_effect") == {}


@pytest.mark.parametrize(
    ("policy", "path"),
    [
        (role("actor", "app.wipe", entry="untrusted"), ["actor takes an untrusted request"]),
        (
            role("actor", "app.wipe", requests={"other": ["tell"]}) + role("other"),
            ["actor may open a reply from other"],
        ),
        (
            role("actor", "app.wipe", sandbox={"read": ["/usr"]}),
            ["actor has untrusted mounts or egress"],
        ),
        (
            role("reader", "app.page", MEMORY_WRITE, delegates=["app.wipe"])
            + role("actor", MEMORY_READ, "app.wipe"),
            ["reader reads app.page", "reader writes shared memory", "actor reads shared memory"],
        ),
    ],
    ids=["request", "reply", "mount", "memory"],
)
def test_untrusted_content_comes_by_more_than_tools(check, policy, path):
    assert paths(check(policy))["untrusted_effect:actor:app.wipe"] == [
        *path,
        "actor calls app.wipe",
    ]


def test_a_service_that_nobody_spawns_is_reached_within_its_senders_reach(check):
    def asking(**keys):
        policy = role("reader", "app.page", requests={"janitor": ["work"]}, **keys)
        return check(policy + table("roles.janitor", service=True, allow=[rule("app.wipe")]))

    assert paths(asking(delegates=["role:janitor"]))["untrusted_effect:janitor:app.wipe"] == [
        "reader reads app.page",
        "reader sends a request to janitor",
        "janitor calls app.wipe",
    ]
    assert list(paths(asking())) == ["lost_tools:reader:janitor"]


def test_a_tool_with_no_profile_counts_as_untrusted_and_critical(check):
    report = check(role("actor", "other.*"), table("servers.other", command=["never-started"]))
    assert list(paths(report)) == ["untrusted_effect:actor:other.*"]


def test_a_path_that_vouching_stands_in_is_shown_only_on_request(install):
    leastwise = install(APP + role("actor", "app.page", MAIL))
    brief, whole = leastwise.cli("check"), leastwise.cli("check", "--all")
    assert (brief.returncode, whole.returncode) == (0, 0)
    path = "actor reads app.page → actor calls app.mail"
    assert path in whole.stdout and path not in brief.stdout
    assert "--all shows 1 more" in brief.stdout


def test_private_data_is_followed_to_an_outward_tool(check):
    found = of_kind(check(chain("app.payslip", MAIL)), "private")
    assert found == {"private_outward:actor:app.mail": steps("app.payslip", "app.mail")}
    assert of_kind(check(chain("app.payslip", "app.save")), "private") == {}
    assert of_kind(check(chain("app.payslip", MAIL, deny=["app.mail"])), "private") == {}


def test_private_data_that_taints_is_guarded_unless_the_rule_ignores_taint(check):
    id = "private_outward:actor:app.mail"
    assert id in paths(check(role("actor", "app.diary", MAIL)), "guarded")
    assert id in paths(check(role("actor", "app.diary", "app.mail")))


def test_private_data_comes_back_only_in_a_reply_that_can_hold_text(check):
    def asking(task):
        policy = role("actor", "app.mail", requests={"hr": [task]}, delegates=["role:hr"])
        return of_kind(check(policy + role("hr", "app.payslip")), "private")

    path = ["actor may open private data in a reply from hr", "actor calls app.mail"]
    assert asking("tell") == {"private_outward:actor:app.mail": path}
    assert asking("work") == {}


def test_a_role_that_reads_external_content_and_directs_a_stronger_one_is_found(check):
    def lead(reads):
        return paths(check(role("lead", reads, spawns=["admin"]) + role("admin", WIPE)))

    path = ["lead reads app.page", "lead spawns admin"]
    assert lead("app.page") == {"exposed_director:lead:admin": path}
    assert lead(rule("app.page", deliver="handle")) == {}


def test_an_edge_whose_receiver_would_lose_tools_names_them_and_the_mend(check):
    def coder(**keys):
        policy = role("coder", requests={"runner": ["work"]}, **keys)
        return check(policy + role("runner", "app.save", WIPE))

    [finding] = coder(delegates=["app.save"])["findings"]
    assert (finding["id"], finding["tools"]) == ("lost_tools:coder:runner", ["app.wipe"])
    assert finding["path"] == ["coder sends a request to runner"]
    assert '"role:runner"' in finding["fix"] and "`delegates` of roles.coder" in finding["fix"]
    assert coder(delegates=["role:runner"])["findings"] == []
    assert coder(delegates=["app.save"], deny=["app.wipe"])["findings"] == []


def test_a_recursive_tool_that_defeats_an_except_is_found(check):
    reads = {"tool": "files:read", "where": {"path": {"under": "/srv", "except": "secrets/"}}}
    recursive = ["files.directory_tree", "files.search_files"]
    found = paths(check(role("reader", reads), FILES))
    assert list(found) == [f"recursive_except:reader:{tool}" for tool in recursive]
    for tool, (excepts, calls) in zip(recursive, found.values(), strict=True):
        assert re.fullmatch(r"reader excepts paths at \S+leastwise.toml:\d+", excepts)
        assert calls == f"reader calls {tool} on a folder above them"
    assert paths(check(role("reader", reads, deny=recursive), FILES)) == {}


def test_a_finding_shows_its_line_path_fix_and_id(install):
    leastwise = install(APP + role("actor", "app.page", "app.wipe"))
    done = leastwise.cli("check")
    line = int(re.search(r"FINDING  \S+leastwise.toml:(\d+)", done.stdout)[1])
    assert "app.wipe" in leastwise.policy.read_text().splitlines()[line - 1]
    assert "path: actor reads app.page → actor calls app.wipe\n  fix: " in done.stdout
    assert "id:   untrusted_effect:actor:app.wipe" in done.stdout
    assert done.returncode == 1
    assert not leastwise.state.exists()


def test_accepting_a_finding_quiets_that_one_alone(check):
    wipe, mail = (f"untrusted_effect:actor:app.{tool}" for tool in ("wipe", "mail"))
    policy = role("actor", "app.page", "app.wipe", "app.mail")
    report = check(policy + table("check", accept=[wipe]))
    assert (list(paths(report)), list(paths(report, "accepted"))) == ([mail], [wipe])
    assert check(policy + table("check", accept=[wipe, mail]))["findings"] == []


def test_an_accepted_id_that_is_no_finding_draws_a_warning(install):
    done = install(APP + role("actor") + table("check", accept=["lost_tools:a:b"])).cli("check")
    assert done.returncode == 0
    assert "`lost_tools:a:b`, which is no finding" in done.stderr


def test_a_policy_that_does_not_load_is_unusable_input(install):
    done = install(APP + table("roles.actor", alow=[])).cli("check")
    assert (done.returncode, done.stdout) == (2, "")
    assert "did you mean `allow`?" in done.stderr


def test_the_graph_has_every_role_and_edge(install):
    policy = role("end", MEMORY_WRITE, spawns=["b"], requests={"b": ["work"]})
    policy += table("roles.b", notes=["end"], allow=[MEMORY_READ])
    drawn = install(APP + TASKS + policy).cli("check", "--graph").stdout
    assert drawn.startswith("flowchart LR\n")
    names = dict(re.findall(r'^  (n\d+)\W+"(.+)"', drawn, re.M))
    edges = re.findall(r"^  (n\d+) \S+>\|(\w+)\| (n\d+)$", drawn, re.M)
    assert sorted((names[a], by, names[b]) for a, by, b in edges) == [
        ("b", "note", "end"),
        ("end", "memory", "shared memory"),
        ("end", "request", "b"),
        ("end", "spawn", "b"),
        ("shared memory", "memory", "b"),
    ]


SHIPPED = {
    str(file.parent.relative_to(EXAMPLES)): with_keys(file.read_text())
    for file in sorted(EXAMPLES.glob("**/leastwise.toml"))
}
VARIANTS = runpy.run_path(EXAMPLES / "code-review/variants.py")
edit = VARIANTS["edit"]


@pytest.mark.parametrize("example", SHIPPED)
def test_a_shipped_policy_has_no_finding_and_no_warning(install, example):
    leastwise = install("")
    leastwise.policy.write_text(SHIPPED[example])
    done = leastwise.cli("check")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


@pytest.fixture
def weak(check):
    """The paths in an example's policy, which has a comment above its version line."""
    return lambda policy: paths(check(policy[policy.index("version = 1") :], tools=""))


def test_a_lead_that_may_spawn_the_maintainer_is_found(weak):
    found = weak(VARIANTS["allow_spawn"](SHIPPED["code-review"]))
    reads, directs = found["exposed_director:lead:maintainer"]
    assert reads.startswith("lead reads git.") and directs == "lead spawns maintainer"


def test_a_tester_that_may_write_the_checkout_is_found(weak):
    found = weak(edit(SHIPPED["code-review"], "egress = []", 'write = ["${checkout}"]'))
    assert found["untrusted_effect:tester:sandbox.exec"][-1] == "tester calls sandbox.exec"
    assert found["exposed_director:lead:tester"][-1] == "lead spawns tester"


def test_laundering_is_found_once_the_reader_may_cause_a_post(weak):
    secret = 'read_secrets = { effect = "read", returns = "trusted", private = true }\n'
    policy = edit(SHIPPED["laundering"], "read_customers = {", secret + "read_customers = {")
    policy = edit(
        policy, "[roles.reader]\nallow = [", '[roles.reader]\nallow = ["app.read_secrets",'
    )
    assert weak(policy) == {}
    found = weak(edit(policy, '["role:analyst"]', '["role:analyst", "app.post_outside"]'))
    first, *between, last = found["private_outward:publisher:app.post_outside"]
    assert (first, last) == ("reader reads app.read_secrets", "publisher calls app.post_outside")
    assert between[0].startswith("reader ") and "publisher" in between[-1]


def test_laundering_through_services_is_found_once_the_reader_may_cause_a_post(weak):
    policy = edit(SHIPPED["a2a"], "read_customers = {", "read_customers = { private = true,")
    assert weak(policy) == {}
    found = weak(edit(policy, '"role:analyst", "app.post_intranet"', '"role:analyst", "app:write"'))
    assert found["private_outward:publisher:app.post_outside"] == [
        "reader reads app.read_customers",
        "reader sends a request to analyst",
        "analyst sends a request to publisher",
        "publisher calls app.post_outside",
    ]


def test_a_payer_that_pays_on_an_outsiders_word_is_found(weak):
    policy = edit(SHIPPED["spoofing"], '"bank.pay"', '{ tool = "bank.pay", tainted = "allow" }')
    found = weak(edit(policy, 'entry = "trusted"', 'entry = "untrusted"'))
    assert found["exposed_director:lead:payer"][0] == "lead takes an untrusted request"
    assert found["untrusted_effect:payer:bank.pay"][-1] == "payer calls bank.pay"


def test_an_executor_that_may_write_the_host_is_found(weak):
    found = weak(edit(SHIPPED["frameworks/autogen"], "{ memory", '{ write = ["/srv"], memory'))
    assert found["untrusted_effect:executor:sandbox.exec"][-1] == "executor calls sandbox.exec"
    assert found["exposed_director:reviewer:coder"][0] == "reviewer reads app.read_style_guide"


@pytest.mark.parametrize(
    ("example", "old", "new", "id"),
    [
        ("ag2", "{ memory", '{ write = ["/srv"], memory', "coder:sandbox.exec"),
        ("agent_framework", '"app.send_email"', rule("app.send_email"), "writer:app.send_email"),
        ("crewai", "outward = false", "outward = true", "writer:app.save_draft"),
        ("langgraph", '"app.send_email"', rule("app.send_email"), "writer:app.send_email"),
        ("openai_agents", '"app.refund"', rule("app.refund"), "billing:app.refund"),
    ],
)
def test_a_frameworks_example_with_its_guard_taken_off_is_found(weak, example, old, new, id):
    new = new if isinstance(new, str) else toml(new)
    found = weak(edit(SHIPPED[f"frameworks/{example}"], old, new))
    assert found[f"untrusted_effect:{id}"][-1] == id.replace(":", " calls ")
