"""Fixtures for the black-box tests. Whatever one starts is stopped when the test ends."""

import contextlib
import itertools
import signal

import pytest

pytest.register_assert_rewrite("support")

from support.harness import Leastwise, Puppet  # noqa: E402
from support.postgres import Postgres  # noqa: E402

# Under `nohup`, the programs that tests start would ignore the signal too. They inherit no handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def install(tmp_path, cleanup):
    """install(policy, env=None): a policy and a state folder, with nothing running yet."""
    numbers = itertools.count(1)

    def install(policy, env=None):
        folder = tmp_path / f"leastwise{next(numbers)}"
        return cleanup.enter_context(Leastwise(folder, policy, env))

    return install


@pytest.fixture
def serve(install):
    """serve(policy, env=None): the same, with `leastwise serve` running."""
    return lambda policy, env=None: install(policy, env).start()


@pytest.fixture
def puppet(tmp_path, cleanup):
    """puppet(name="puppet", era=OLD, transport="stdio", tools=None): an upstream server."""

    def puppet(name="puppet", **options):
        return cleanup.enter_context(Puppet(tmp_path / name, **options))

    return puppet


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL that tests share, each with its own `new_store(postgres.url)`."""
    with Postgres() as server:
        yield server
