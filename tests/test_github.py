"""The `github` profile."""

import pytest
from harness import role, rule, table
from host_tools import outcome

SHOP = {"owner": "acme", "repo": "shop"}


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
    assert outcome(agent, tool, **review, event="COMMENT", threadId="PRRT_1") == "constraint"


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
