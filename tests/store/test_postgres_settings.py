"""A PostgreSQL that is set up in some other way either keeps every promise or is refused."""

import secrets
import socket

import pytest

from support.harness import role
from support.host_tools import APP, outcome
from support.postgres import Postgres, Relay, new_store, psql

POLICY = APP + role("lead", "app.look")
SERVE = ("serve", "--listen", "127.0.0.1:0")


def new_database(postgres, options=""):
    name = f"d{secrets.token_hex(6)}"
    psql(postgres.url, f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    return f"{postgres.url.removesuffix('postgres')}{name}"


def look(serve, url):
    return outcome(serve(POLICY, {"LEASTWISE_STORE": url}).open_run("lead"), "app.look")


def with_first_host(url, port):
    return url.replace("@", f"@127.0.0.1:{port},")


def test_a_standby_is_passed_over_for_the_host_that_takes_writes(serve, postgres):
    with Postgres() as standby:
        standby.crash()
        (standby.folder / "data/standby.signal").touch()
        standby.start()
        assert psql(standby.url, "SELECT pg_is_in_recovery()") == ["t"]
        assert look(serve, with_first_host(new_store(postgres.url), standby.port)) == "allow"


def test_a_silent_host_is_passed_over(serve, postgres):
    # With its queue full, a listener answers no further connection.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as silent,
        socket.create_connection(silent.getsockname()),
    ):
        url = with_first_host(new_store(postgres.url), silent.getsockname()[1])
        assert look(serve, url) == "allow"


@pytest.mark.parametrize("default", ["off", "local"])
def test_each_commit_waits_for_the_disk_and_the_standbys_whatever_the_default(
    serve, postgres, default
):
    url = new_database(postgres)
    psql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = {default}")
    lead = serve(POLICY, {"LEASTWISE_STORE": url}).open_run("lead")
    seen = "current_setting('synchronous_commit') || ' ' || current_setting('tcp_user_timeout')"
    psql(
        url, f"ALTER TABLE records ADD seen TEXT; ALTER TABLE records ALTER seen SET DEFAULT {seen}"
    )
    assert outcome(lead, "app.look") == "allow"
    assert psql(url, "SELECT DISTINCT seen FROM records WHERE seen IS NOT NULL") == ["on 5000"]


def test_a_new_schema_in_front_of_the_store_does_not_start_an_empty_one(serve, postgres):
    url = new_database(postgres)
    leastwise = serve(POLICY, {"LEASTWISE_STORE": url})
    assert leastwise.cli("audit", "verify").returncode == 0
    psql(url, "CREATE SCHEMA leastwise")
    done = leastwise.cli("audit", "verify")
    assert done.returncode == 2 and "later schema" in done.stderr


def test_a_database_that_cannot_hold_all_text_is_refused(install, postgres):
    url = new_database(postgres, "ENCODING 'LATIN1'")
    done = install(POLICY, {"LEASTWISE_STORE": url}).cli(*SERVE)
    assert done.returncode == 2 and "must be UTF8" in done.stderr


@pytest.mark.parametrize("step", [b"leastwise_schema", b"pg_advisory_xact_lock"])
def test_a_store_that_another_process_makes_meanwhile_is_opened(install, postgres, step):
    url = new_store(postgres.url)
    with Relay(postgres.port) as relay:
        first, second = (
            install(POLICY, {"LEASTWISE_STORE": it}) for it in (url, relay.before(url))
        )
        relay.hold_at(step, meanwhile=first.start)
        second.start()
        assert [outcome(it.open_run("lead"), "app.look") for it in (first, second)] == ["allow"] * 2
        second.stop()
