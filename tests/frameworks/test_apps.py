"""Real apps' shapes. Each apps_NAME.py runs in its framework's own environment."""

import re

import pytest
from scenarios import HERE

from support.framework_runs import reporter

FRAMEWORKS = ("ag2", "agent_framework", "autogen", "crewai", "langgraph", "openai_agents")
SCRIPTS = {name: name for name in FRAMEWORKS} | {"langgraph_pause": "langgraph"}
CHECKS = [
    (name, check)
    for name in SCRIPTS
    for check in re.findall(
        r"^def ((?:check|once|case)_\w+)", (HERE / f"apps_{name}.py").read_text(), re.M
    )
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return reporter(tmp_path_factory)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("name", "check"), CHECKS)
def test_an_app(report, name, check):
    if failure := report(SCRIPTS[name], HERE / f"apps_{name}.py")[check]:
        pytest.fail(failure if isinstance(failure, str) else "\n".join(failure), pytrace=False)
