"""Runs a test of the console in each set-up.

    chromium   Chromium, and one `serve` on SQLite
    firefox    Firefox, and the same
    replicas   Chromium, and two replicas on PostgreSQL. nginx ends TLS, and sends the console's
               requests to each replica in turn.

A test that takes `page`, `office` or `setup` runs three times. `-k firefox` picks one set-up.

    def test_a_call_appears(office, page):
        _, _, approval = ask_to_mail(office)
        expect(page.locator(f"#{approval}")).to_be_visible()

For another policy, or one runtime for a whole file, override `office`:

    @pytest.fixture(scope="module")
    def office(setup, tmp_path_factory):
        with open_office(tmp_path_factory.mktemp("o"), ROLES, install=setup.install) as office:
            yield office

With no office, `setup.install(folder, policy)` stands for `Leastwise(folder, policy)`, and
`tab(setup.browser, leastwise)` opens a page. `support.processes.sql` reads only SQLite.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from support.browser import chromium, firefox, open_console, tab
from support.harness import Leastwise
from support.replicas import Replicas


@dataclass
class Setup:
    name: str
    browser: object
    install: Callable[..., Leastwise]


# No wider, since Playwright holds this thread's event loop, which other files' tests need.
@pytest.fixture(scope="module", params=["chromium", "firefox", "replicas"])
def setup(request):
    install = Leastwise
    if request.param == "replicas":
        install = functools.partial(Replicas, database=request.getfixturevalue("postgres").url)
    with firefox() if request.param == "firefox" else chromium() as browser:
        yield Setup(request.param, browser, install)


@pytest.fixture
def office(setup, tmp_path):
    with open_console(tmp_path, install=setup.install) as office:
        yield office


@pytest.fixture
def page(setup, office):
    with tab(setup.browser, office.leastwise) as page:
        yield page
