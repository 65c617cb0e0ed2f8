"""The docs' policies load, their links lead somewhere, and the tests that they name exist."""

import re
import tomllib

import pytest

from support.docs import FENCED, PAGES, name_of, policies
from support.harness import ROOT


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_policy_in_the_manual_loads_without_a_warning(install):
    found = dict(policies())
    assert found
    for place, policy in found.items():
        leastwise = install("")
        leastwise.policy.write_text(policy)
        # The role is looked up after the policy has loaded, and before any server is started.
        errors = leastwise.cli("mcp", "--role", "absent").stderr
        assert re.fullmatch(r"error: there is no role `absent`.*\n", errors), f"{place}: {errors}"


def test_the_readmes_first_policy_has_no_finding(install):
    leastwise = install("")
    first = next(policy for place, policy in policies() if place.startswith("README.md"))
    leastwise.policy.write_text(first)
    checked = leastwise.cli("check")
    assert checked.returncode == 0, checked.stdout


def test_every_relative_link_resolves():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)\)", prose(page))
        if "://" not in link
    ]
    assert links
    assert [f"{name_of(page)}: {link}" for page, link in links if not resolves(page, link)] == []


@pytest.fixture
def defences():
    """The rows of the threat model's tables, as (threat, tests)."""
    section = prose(ROOT / "docs/threat-model.md").split("\n## Defences\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    return [
        (threat.strip(), re.findall(r"\[`(\w+)`\]\(([^)]+)\)", tests))
        for threat, _, tests in rows
        if threat.strip() not in ("Threat", "---")
    ]


def test_every_threat_names_tests_that_exist(defences):
    assert defences
    for threat, tests in defences:
        assert tests, f"no test shows the defence against: {threat}"
        for test, file in tests:
            source = (ROOT / "docs" / file).read_text()
            definition = rf"^ *(async )?def test_{test}\(|#\[test\]\s+fn {test}\("
            assert re.search(definition, source, re.MULTILINE), f"{file} has no test {test}"


def test_the_files_that_hold_the_promise_are_few_and_mutants_cover_them():
    page = prose(ROOT / "docs/architecture.md")
    section = page.split("\n## The files that hold the promise\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| \[`\S+`\]\(\.\./(\S+\.rs)\)", section, re.MULTILINE)
    assert 0 < sum(len((ROOT / file).read_text().splitlines()) for file in listed) <= 5000

    globs = tomllib.loads((ROOT / ".cargo/mutants.toml").read_text())["examine_globs"]
    parts = [re.fullmatch(r"(.*/)\{?([\w,]+)\}?\.rs", glob).groups() for glob in globs]
    mutated = [f"{folder}{name}.rs" for folder, names in parts for name in names.split(",")]
    assert sorted(mutated) == sorted(listed)
