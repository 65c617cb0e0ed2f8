"""Runs apps_agent_framework.py in that framework's environment."""

from pathlib import Path

import pytest
from running_apps import failures_in, names_in

from support.harness import BINARY, PEERS

APPS = Path(__file__).with_name("apps_agent_framework.py")

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    python = PEERS / "agent_framework/bin/python"
    return failures_in(APPS, python, BINARY, tmp_path_factory.mktemp("apps"))


@pytest.mark.parametrize("check", names_in(APPS))
def test_an_app(failures, check):
    if failures[check]:
        pytest.fail(failures[check], pytrace=False)
