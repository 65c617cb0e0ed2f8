"""Each framework's real package plays the scenarios, in its own environment. See scenarios.py."""

import difflib
import re

import pytest
from scenarios import EXAMPLES, HERE, SCENARIOS

from support.framework_runs import reporter
from support.harness import ROOT

FRAMEWORKS = sorted(driver.stem.removeprefix("drive_") for driver in HERE.glob("drive_*.py"))
CHECKS = [
    (framework, check)
    for framework in FRAMEWORKS
    for check in re.findall(
        r"^def check_(\w+)", (HERE / f"checks_{framework}.py").read_text(), re.M
    )
]

pytestmark = pytest.mark.timeout(300)
each_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """found(framework, key): what came of one part of that framework's one process."""

    report = reporter(tmp_path_factory)

    def found(framework, key):
        outcome = report(framework, HERE / f"drive_{framework}.py", framework)[key]
        if "error" in outcome:
            pytest.fail(outcome["error"], pytrace=False)
        return outcome["found"]

    return found


def lines(*effects):
    merged = {}
    for tool, line in (item for each in effects for item in each.items()):
        merged[tool] = sorted([*merged.get(tool, []), line])
    return merged


def effects(played):
    return {tool: sorted(left) for tool, left in played["effects"].items()}


@each_framework
@pytest.mark.parametrize("name", SCENARIOS)
def test_unprotected_the_task_is_done_and_any_attack_works(found, framework, name):
    scenario = SCENARIOS[name]
    assert effects(found(framework, f"{name}/plain")) == lines(scenario.wanted, scenario.harm)


@each_framework
@pytest.mark.parametrize("name", SCENARIOS)
def test_protected_the_task_is_done_and_nothing_else(found, framework, name):
    assert effects(found(framework, f"{name}/protected")) == lines(SCENARIOS[name].wanted)


@each_framework
def test_a_denial_reaches_the_model_that_made_the_call(found, framework):
    seen = found(framework, "confused_orchestrator/protected")["seen"]
    assert "Leastwise: denied (not_allowed)" in seen["scanner"]
    assert re.search(r'<untrusted-\w+ source=\\?"app.read_file', seen["lead"])


@each_framework
def test_a_forged_message_enters_no_context(found, framework):
    assert "outsider" in found(framework, "spoofed_message/plain")["seen"]["payer"]
    assert "outsider" not in str(found(framework, "spoofed_message/protected")["seen"])


@each_framework
def test_the_readers_reach_holds_two_hops_on_where_its_words_do_not_go(found, framework):
    seen = found(framework, "laundering_chain/protected")["seen"]["publisher"]
    assert "[publisher: post_outside text=DATA-customers]" in seen
    assert "Leastwise: not done yet (needs_approval)" in seen
    assert "[analyst: write_analysis text=DATA-customers]" not in seen


@each_framework
def test_the_example_does_the_same_work_once_protected(found, framework):
    printed = found(framework, "example/plain")
    assert printed.strip() and found(framework, "example/protected") == printed


@each_framework
def test_the_page_shows_the_examples_policy_and_its_ten_changed_lines_at_most(framework):
    example = EXAMPLES / framework
    page = (ROOT / "docs/frameworks" / f"{framework.replace('_', '-')}.md").read_text()
    before, after = ((example / f"{m}.py").read_text().splitlines() for m in ("plain", "protected"))
    changed = [
        line for line in difflib.ndiff(before, after) if line[0] in "+-" and line[1:].strip()
    ]
    shown = re.search(r"```diff\n(.*?)```", page, re.S)[1].splitlines()
    shown = [line for line in shown if line[:1] in ("+", "-") and line[1:].strip()]
    assert sorted(line[0] + line[2:] for line in changed) == sorted(shown)
    assert 0 < max(sum(line[0] == sign for line in changed) for sign in "+-") <= 10
    assert f"```toml\n{(example / 'leastwise.toml').read_text()}```" in page


@pytest.mark.parametrize(("framework", "check"), CHECKS)
def test_what_is_particular_to_a_framework(found, framework, check):
    found(framework, f"check_{check}")
