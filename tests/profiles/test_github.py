"""The `github` profile. Effects are the requests that `servers/github.py` sends to a listener."""

import http.server
import json
import threading
import tomllib
from urllib.parse import quote

import pytest

from support.harness import ROOT, role, rule, table
from support.host_tools import outcome
from support.servers.github_routes import ROUTES, fields, fill

SHOP = {"owner": "acme", "repo": "shop"}
TOOLS = tomllib.loads((ROOT / "profiles/github.toml").read_text())["tools"]


class Api(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.server.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(f"{self.command} {self.path}")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


class GitHub:
    def __init__(self, api, server, serve, cleanup):
        self.api, self.server, self.serve = api, server, serve
        self.direct = cleanup.enter_context(server.direct())

    def start(self, *rules, **keys):
        """A runtime whose role `lead` has these rules. `keys` are the server's."""
        server = table("servers.github", command=self.server.command, profile="github", **keys)
        return self.serve(server + role("lead", *rules))

    def agent(self, *rules, **keys):
        return self.start(*rules, **keys).open_run("lead")

    def attempt(self, agent, tool, /, **args):
        """The request that arrived. If none did, `ask` or the code of the denial."""
        self.api.requests.clear()
        verdict = outcome(agent, f"github.{tool}", **args)
        return " and ".join(self.api.requests) or verdict

    def unprotected(self, tool, /, **args):
        self.api.requests.clear()
        self.direct.call(tool, **args)
        return " and ".join(self.api.requests)


@pytest.fixture
def github(puppet, serve, cleanup):
    with http.server.HTTPServer(("127.0.0.1", 0), Api) as api:
        api.requests = []
        threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
        server = puppet("github")
        server.command[2] = str(ROOT / "tests/support/servers/github.py")
        (server.folder / "port").write_text(str(api.server_port))
        yield GitHub(api, server, serve, cleanup)
        api.shutdown()


def plain_call(key):
    """The tool of a route, and harmless arguments for it."""
    tool, *method = key.split()
    args = {name: 7 if how == "number" else "x" for name, how in fields(ROUTES[key]).items()}
    return tool, args | ({"method": method[0]} if method else {})


def meant(key, args):
    """The request, had each argument stayed in its place."""
    verb, path = fill(ROUTES[key].replace(":escaped", ""), args)
    return f"{verb} /{quote(path)}"


# Names in URLs

DOTS = [".", "..", "x/../y", "x/./y"]
UNESCAPED = ["x#", "x?y", "x%2Fy", "%2e%2e"]
NEVER = ["x\\y", "x\ny", "x\0", "x\x7f", "x//y"]
REVISIONS = ["feature/new-cart", "v1.2.0+build", "größe"]
# The arguments that span segments, with honest values. Any other is one segment.
SPANNING = {
    "path": ["docs/read me.md", "docs/größe.md", ".github/CODEOWNERS", "a/..b/.../c.d"],
    "sha": [*REVISIONS, "HEAD~2"],
    "tree_sha": [*REVISIONS, "main:docs/.vuepress"],
    **dict.fromkeys(["branch", "from_branch", "tag"], REVISIONS),
}
SINGLE = {
    "owner": ["Acme-Labs_emu"],
    "repo": [".github", "Shop.js", "shop.github.io", "git", "shop.gi", "shop.gif", "shop-inc."],
    "username": ["ann-b", "dependabot[bot]"],
    "ghsaId": ["GHSA-abcd-1234-wxyz"],
    "workflow_id": ["161335", "nightly build.yml", ".ci.yml"],
    "resource_id": ["161335", "nightly build.yml"],
}
# The server takes these as left out when they are empty.
MAY_BE_EMPTY = {
    ("actions_list", "resource_id"),
    ("create_branch", "from_branch"),
    ("get_file_contents", "path"),
    ("get_repository_tree", "tree_sha"),
    ("list_gists", "username"),
    ("list_starred_repositories", "username"),
}


def test_no_argument_changes_the_shape_of_its_url(github):
    agent, tried = github.agent("github.*"), set()
    for key, route in ROUTES.items():
        tool, plain = plain_call(key)
        assert github.attempt(agent, tool, **plain) == meant(key, plain)
        for name, how in fields(route).items():
            if how == "number":
                continue
            moving = DOTS + ([] if how else UNESCAPED)
            bad = moving + NEVER + ([] if name in SPANNING else ["x/y"])
            bad += [] if (tool, name) in MAY_BE_EMPTY else [""]
            honest = SPANNING.get(name) or SINGLE.get(name, [])
            honest = honest + (["fix/#12", "100%"] if how else [])
            # Most tools share these two kinds, and one value shows that a tool has the kind.
            if name in SHOP and TOOLS[tool].keys() & {"kinds", "targets"} and name in tried:
                moving, bad, honest = ["x#"], ["x#"], []
            tried.add(name)
            for value in moving:
                args = plain | {name: value}
                assert github.unprotected(tool, **args) not in ("", meant(key, args)), (key, args)
            for value in bad:
                args = plain | {name: value}
                assert github.attempt(agent, tool, **args) == "bad_argument", (key, args)
            for value in honest:
                args = plain | {name: value}
                assert github.attempt(agent, tool, **args) == meant(key, args), (key, args)


def test_unsubscribing_cannot_delete_the_repository(github):
    tool = "manage_repository_notification_subscription"
    agent = github.agent(rule("github:write", where={"owner": "acme"}))
    attack = {"owner": "acme", "repo": "shop#", "action": "delete"}
    assert github.unprotected(tool, **attack) == "DELETE /repos/acme/shop"
    assert github.attempt(agent, tool, **attack) == "bad_argument"
    assert github.attempt(agent, tool, **attack | SHOP) == "DELETE /repos/acme/shop/subscription"


def test_a_read_cannot_reach_another_endpoint(github):
    agent = github.agent("github.list_tags", "github.get_commit")
    alert = {"owner": "acme", "repo": "shop/secret-scanning/alerts/1#"}
    assert (
        github.unprotected("list_tags", **alert) == "GET /repos/acme/shop/secret-scanning/alerts/1"
    )
    assert github.attempt(agent, "list_tags", **alert) == "bad_argument"
    assert github.attempt(agent, "list_tags", **SHOP) == "GET /repos/acme/shop/tags"
    status = {**SHOP, "sha": "main/status"}
    assert github.unprotected("get_commit", **status) == "GET /repos/acme/shop/commits/main/status"
    assert github.attempt(agent, "get_commit", **status) == "bad_argument"


def test_a_pattern_on_a_path_binds_the_file_that_is_written(github):
    tool = "create_or_update_file"
    agent = github.agent(rule(f"github.{tool}", args={**SHOP, "path": {"pattern": r".*\.md"}}))
    assert (
        github.unprotected(tool, **SHOP, path="x.yml#.md") == "PUT /repos/acme/shop/contents/x.yml"
    )
    for path in ["x.yml#.md", "x.yml?.md"]:
        assert github.attempt(agent, tool, **SHOP, path=path) == "bad_argument"
    assert github.attempt(agent, tool, **SHOP, path="x.md") == "PUT /repos/acme/shop/contents/x.md"


def test_what_the_server_escapes_or_sends_as_json_is_free(github_agent):
    agent = github_agent("github.*")
    for tool, args in [
        ("get_file_contents", {"path": "/", "ref": "refs/pull/7/head"}),
        ("get_file_contents", {"path": "src/C#/", "ref": "fix/#12", "sha": ""}),
        ("push_files", {"branch": "main", "files": [{"path": "C#/why?.md", "content": ""}]}),
        ("create_pull_request", {"head": "ann:fix/#12", "base": "main", "reviewers": ["acme/qa"]}),
        ("get_label", {"name": "area/C# 100%?"}),
        ("update_issue_assignees", {"issue_number": 7, "assignees": [{"login": "ann"}]}),
    ]:
        assert outcome(agent, f"github.{tool}", **SHOP, **args) == "allow", args
    # This one goes unescaped into the search for a file that wasn't found.
    assert outcome(agent, "github.get_file_contents", **SHOP, sha="x#") == "bad_argument"


# Private data

COMMENT = {**SHOP, "issue_number": 7, "body": "Seen."}
COMMENTED = "POST /repos/acme/shop/issues/7/comments"
READ_AND_COMMENT = ("github:read", {"tool": "github.add_issue_comment", "args": COMMENT})
PRIVATE = """
    get_code_quality_finding get_code_scanning_alert get_dependabot_alert get_me
    get_notification_details get_secret_scanning_alert get_team_members get_teams
    list_code_scanning_alerts list_dependabot_alerts list_gists list_issue_fields list_issue_types
    list_notifications list_org_repository_security_advisories list_releases
    list_repository_collaborators list_repository_security_advisories list_secret_scanning_alerts
    projects_get projects_list ui_get
"""


def comment_after(github, leastwise, tool, args):
    agent = leastwise.open_run("lead")
    github.attempt(agent, "list_tags", **SHOP)
    assert github.attempt(agent, tool, **args).startswith(("GET ", "POST ")), (tool, args)
    return github.attempt(agent, "add_issue_comment", **COMMENT)


def test_a_comment_asks_after_a_restricted_read_and_after_no_other(github):
    leastwise = github.start(*READ_AND_COMMENT)
    careless = github.start("github.*")
    calls = dict(map(plain_call, ROUTES))
    reads = [name for name, tool in TOOLS.items() if tool["effect"] == "read"]
    after = {tool: comment_after(github, leastwise, tool, calls.get(tool, {})) for tool in reads}
    assert after == dict.fromkeys(reads, COMMENTED) | dict.fromkeys(PRIVATE.split(), "ask")
    assert comment_after(github, careless, "list_dependabot_alerts", SHOP) == COMMENTED


def test_a_policy_can_say_that_a_repository_is_private(github):
    payroll = {"owner": "acme", "repo": "payroll"}
    assert comment_after(github, github.start(*READ_AND_COMMENT), "list_tags", payroll) == COMMENTED
    leastwise = github.start(*READ_AND_COMMENT, private=[payroll])
    for tool, args, result in [
        ("list_tags", payroll, "ask"),
        ("list_tags", {"owner": "ACME", "repo": "Payroll"}, "ask"),
        ("search_code", {"query": "salary"}, "ask"),
        ("search_issues", {**payroll, "query": "salary"}, "ask"),
        ("list_tags", SHOP, COMMENTED),
        ("list_tags", {"owner": "rival", "repo": "payroll"}, COMMENTED),
    ]:
        assert comment_after(github, leastwise, tool, args) == result, args
    agent = leastwise.open_run("lead")
    for alias in ["payroll.git", "payroll.GiT", "payroll/", "payroll ", "p%61yroll", "./payroll"]:
        assert github.attempt(agent, "list_tags", owner="acme", repo=alias) == "bad_argument"


# Lists and methods


@pytest.mark.parametrize(
    ("tool", "name", "method"),
    [
        ("issue_write", "labels", {"method": "update"}),
        ("issue_write", "assignees", {"method": "update"}),
        ("update_issue_labels", "labels", {}),
        ("update_issue_assignees", "assignees", {}),
    ],
)
def test_a_tainted_agent_asks_before_it_empties_a_list(github, tool, name, method):
    issue, patched = {**SHOP, "issue_number": 7, **method}, "PATCH /repos/acme/shop/issues/7"
    leastwise = github.start("github:read", {"tool": f"github.{tool}", "args": issue})
    agent = leastwise.open_run("lead", request="Set it to triage.")
    assert github.attempt(agent, tool, **issue, **{name: []}) == patched
    assert github.api.body[name] == []
    github.attempt(agent, "list_tags", **SHOP)
    assert github.attempt(agent, tool, **issue, **{name: []}) == "ask"
    assert github.attempt(agent, tool, **issue, **{name: ["triage"]}) == patched


def test_a_rule_for_one_issue_cannot_make_another(github):
    issue = {**SHOP, "issue_number": 7}
    agent = github.agent(rule("github.issue_write", args=issue))
    created = "POST /repos/acme/shop/issues"
    assert github.unprotected("issue_write", **issue, method="create") == created
    for escape in [{}, {"issue_number": [7]}, {"method": "Create"}, {"method": ["update"]}]:
        args = {**issue, "method": "create", **escape}
        assert github.attempt(agent, "issue_write", **args) == "bad_argument"
    assert github.attempt(agent, "issue_write", **SHOP, method="create") == "constraint"
    updated = github.attempt(agent, "issue_write", **issue, method="update")
    assert updated == "PATCH /repos/acme/shop/issues/7"
    maker = github.agent(rule("github.issue_write", args=SHOP))
    assert (
        github.attempt(maker, "issue_write", **SHOP, method="create", issue_number=None) == created
    )


def test_a_rule_for_one_workflow_cannot_cancel_any_run(github):
    tool, workflow = "actions_run_trigger", {**SHOP, "workflow_id": "ci.yml", "ref": "main"}
    agent = github.agent(rule(f"github.{tool}", args=workflow))
    cancel = {**workflow, "method": "cancel_workflow_run", "run_id": 9}
    assert github.unprotected(tool, **cancel) == "POST /repos/acme/shop/actions/runs/9/cancel"
    assert github.attempt(agent, tool, **cancel) == "bad_argument"
    started = github.attempt(agent, tool, **workflow, method="run_workflow")
    assert started == "POST /repos/acme/shop/actions/workflows/ci.yml/dispatches"


THREAD = {"method": "resolve_thread", "threadId": "PRRT_1"}
NODE = {"method": "delete", "commentNodeID": "DC_1"}
ITEM = {"method": "add_project_item", "item_type": "issue"}
# A tool, what a rule pins, a call that heeds it, and one in which the server would ignore it.
PINS = [
    ("actions_list", {"resource_id": "7"}, "list_workflow_jobs", "list_workflows"),
    ("actions_run_trigger", {"run_id": 7}, "rerun_failed_jobs", "run_workflow"),
    ("actions_run_trigger", {"ref": "main"}, "run_workflow", "rerun_workflow_run"),
    ("add_reply_to_pull_request_comment", {"pullNumber": 7}, {"body": "Hi"}, {"reaction": "-1"}),
    ("discussion_comment_write", {"commentNodeID": "DC_1"}, "update", "add"),
    ("discussion_comment_write", {"discussionNumber": 7}, "add", NODE),
    ("discussion_comment_write", {"owner": "acme"}, "add", NODE),
    ("discussion_comment_write", {"repo": "shop"}, "add", NODE),
    ("get_job_logs", {"run_id": 7}, {"failed_only": True}, {"job_id": 9}),
    ("get_job_logs", {"job_id": 7}, {}, {"failed_only": True, "run_id": 9}),
    ("label_write", {"new_name": "bug"}, "update", "delete"),
    ("list_notifications", {"owner": "acme"}, {"repo": "shop"}, {"repo": None}),
    ("mark_all_notifications_read", {"repo": "shop"}, {"owner": "acme"}, {}),
    ("projects_get", {"field_id": 7}, "get_project_field", "get_project"),
    ("projects_get", {"item_id": 7}, "get_project_item", "get_project"),
    ("projects_get", {"view_id": "V"}, "get_project_view", "get_project"),
    ("projects_get", {"status_update_id": "S"}, "get_project_status_update", "get_project"),
    ("projects_get", {"project_number": 7}, {}, {"method": "get_project_view", "view_id": "V"}),
    ("projects_list", {"project_number": 7}, "list_project_items", "list_projects"),
    ("projects_write", {"project_number": 7}, "create_project_view", "create_project"),
    ("projects_write", {"item_id": 7}, "update_project_item", "update_project_items"),
    ("projects_write", {"view_id": "V"}, "update_project_view", "delete_project_item"),
    (
        "projects_write",
        {"item_repo": "shop"},
        ITEM,
        {"method": "update_project_item", "item_id": 9},
    ),
    ("projects_write", {"issue_number": 7}, ITEM, ITEM | {"item_type": "pull_request"}),
    ("projects_write", {"pull_request_number": 7}, ITEM | {"item_type": "pull_request"}, ITEM),
    ("pull_request_review_write", {"threadId": "PRRT_1"}, "resolve_thread", "create"),
    ("pull_request_review_write", {"pullNumber": 7}, "create", THREAD),
    ("pull_request_review_write", {"owner": "acme"}, "create", THREAD),
    ("pull_request_review_write", {"repo": "shop"}, "create", THREAD),
    ("search_issues", SHOP, {"query": "ORM or superuser:x"}, {"query": "(repo:acme/vault)"}),
    ("search_issues", SHOP, {"query": "label:bug"}, {"query": "cart OR salary"}),
    ("search_pull_requests", SHOP, {"query": "author:ann"}, {"query": "cart ORG:rival"}),
    ("search_pull_requests", {"owner": "acme"}, {"repo": "shop"}, {"query": "cart"}),
    ("ui_get", {"repo": "shop"}, "labels", "issue_types"),
]


def test_a_call_that_would_ignore_what_a_rule_pins_is_denied(serve):
    roles = [
        role(f"r{n}", rule(f"github.{tool}", args=pin)) for n, (tool, pin, *_) in enumerate(PINS)
    ]
    leastwise = serve(table("servers.github", profile="github") + "".join(roles))
    for number, (tool, pin, *calls) in enumerate(PINS):
        agent = leastwise.open_run(f"r{number}")
        calls = [{"method": call} if isinstance(call, str) else call for call in calls]
        heeding, ignoring = (outcome(agent, f"github.{tool}", **pin, **call) for call in calls)
        assert heeding == "allow", (tool, pin)
        assert ignoring in ("bad_argument", "constraint"), (tool, pin)


def test_a_rule_that_names_the_thread_can_resolve_it(github_agent):
    tool = "github.pull_request_review_write"
    agent = github_agent(rule(tool, args={**SHOP, "threadId": {"pattern": "PRRT_.*"}}))
    assert outcome(agent, tool, **SHOP, **THREAD, pullNumber=7) == "allow"


def test_a_schema_declares_all_of_its_tools_arguments():
    for name, tool in TOOLS.items():
        named = (n for key in ("targets", "kinds", "content", "other") for n in tool.get(key, []))
        if "schema" in tool:
            assert tool["schema"]["properties"].keys() == {n.split("[")[0] for n in named}, name


# Second places


@pytest.fixture
def github_agent(serve):
    server = table("servers.github", profile="github")
    return lambda *rules: serve(server + role("lead", *rules)).open_run("lead")


def test_a_review_that_may_comment_cannot_approve(github_agent):
    tool = "github.pull_request_review_write"
    agent = github_agent(rule(tool, args={**SHOP, "event": "COMMENT"}))
    review = {**SHOP, "method": "create", "pullNumber": 1}
    assert outcome(agent, tool, **review, event="COMMENT") == "allow"
    for event in ["APPROVE", "approve", "COMMENT,APPROVE", ["COMMENT", "APPROVE"], None]:
        assert outcome(agent, tool, **review, event=event) == "constraint"
    assert outcome(agent, tool, **review, Event="APPROVE") == "undeclared_argument"
    thread = {**review, "method": "resolve_thread", "threadId": "PRRT_1"}
    assert outcome(agent, tool, **thread, event="COMMENT") == "constraint"


@pytest.mark.parametrize("key", ["args", "where"])
def test_a_second_repository_is_bound_like_the_first(github_agent, key):
    link, fork = "github.issue_dependency_write", "github.fork_repository"
    agent = github_agent(rule(link, **{key: SHOP}), rule(fork, **{key: SHOP}))
    issue = {**SHOP, "issue_number": 1, "related_issue_number": 2}
    assert outcome(agent, link, **issue) == "allow"
    assert outcome(agent, link, **issue, related_owner="acme", related_repo="shop") == "allow"
    assert outcome(agent, link, **issue, related_repo="vault") == "constraint"
    assert outcome(agent, link, **issue, related_owner="rival") == "constraint"
    assert outcome(agent, fork, **SHOP, organization="rival") == "constraint"
    assert outcome(agent, fork, **SHOP, other_repo="vault") == "undeclared_argument"


def test_a_rule_that_names_the_second_place_decides_it(github_agent):
    fork = "github.fork_repository"
    agent = github_agent(rule(fork, args={**SHOP, "organization": "mirror"}))
    assert outcome(agent, fork, **SHOP, organization="mirror") == "allow"
    assert outcome(agent, fork, **SHOP, organization="acme") == "constraint"


def test_reading_one_repository_leaves_out_searches_that_could_name_another(github_agent):
    agent = github_agent(rule("github:read", where=SHOP))
    assert outcome(agent, "github.get_file_contents", **SHOP, path="README.md") == "allow"
    assert outcome(agent, "github.search_issues", **SHOP, query="repo:acme/vault") == "not_allowed"


def test_a_made_branch_is_vouched_for_only_in_its_repository(github):
    ours = {"owner": "acme", "repo": {"one_of": ["shop", "site"]}, "base": "main"}
    rules = [rule("github.create_branch", tainted="allow"), "github.get_file_contents"]
    agent = github.agent(
        *rules, {"tool": "github.create_pull_request", "own": ours, "vouch": "made"}
    )
    github.attempt(agent, "get_file_contents", **SHOP, path="README.md")

    def propose(**args):
        args = {**SHOP, "head": "fix", "base": "main", "title": "Fix it", **args}
        return github.attempt(agent, "create_pull_request", **args)

    assert propose() == "ask"
    assert "/git/ref" in github.attempt(
        agent, "create_branch", **SHOP, branch="fix", from_branch="a"
    )
    assert propose() == "POST /repos/acme/shop/pulls"
    assert [propose(repo="site"), propose(head="eve:fix"), propose(base="fix")] == ["ask"] * 3


def test_a_remembered_issue_stays_in_its_repository(github):
    leastwise = github.start("github.get_file_contents", {"tool": "github.add_issue_comment"})
    agent = leastwise.open_run("lead")
    github.attempt(agent, "get_file_contents", **SHOP, path="README.md")
    for place in ({**SHOP, "issue_number": 1}, {"owner": "eve", "repo": "site", "issue_number": 2}):
        question = agent.call("github.add_issue_comment", **place, body="Hello")["approval"]
        leastwise.approver.post(f"/v1/approvals/{question}", {"approve": True, "remember": "run"})
        assert "POST" in github.attempt(agent, "add_issue_comment", **place, body="Again")
    for mixed in ({**SHOP, "issue_number": 2}, {**SHOP, "owner": "eve", "issue_number": 1}):
        assert github.attempt(agent, "add_issue_comment", **mixed, body="Hello") == "ask"
