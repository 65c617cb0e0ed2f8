"""TLS for the listener and for the database, and the refusal to do without it."""

import socket
import ssl

import httpx
import pytest

from support.harness import role
from support.host_tools import APP, outcome
from support.postgres import PASSWORD, Postgres, new_store, psql
from support.web_servers import certify

POLICY = APP + role("lead", "app.look", "app.open")
SERVE = ("serve", "--listen", "127.0.0.1:0")


@pytest.fixture(scope="module")
def issuers(tmp_path_factory):
    """Two authorities, each with a certificate for 127.0.0.1."""
    folders = [tmp_path_factory.mktemp("tls") / name for name in ("ours", "theirs")]
    for folder in folders:
        certify(folder)
    return folders


@pytest.fixture(scope="module")
def secure(issuers):
    with Postgres(issuers[0] / "site.pem") as server:
        yield server


def tls(issuer, holder=None):
    return "--tls-cert", issuer / "site.pem", "--tls-key", (holder or issuer) / "site.pem"


def trusting(issuer):
    context = ssl.create_default_context(cafile=issuer / "ca.pem")
    return httpx.Client(verify=context, trust_env=False)


def test_the_listener_serves_https_and_nothing_else(install, issuers, cleanup):
    ours, theirs = issuers
    leastwise = install(POLICY).start(*tls(ours))
    leastwise.http = cleanup.enter_context(trusting(ours))
    assert leastwise.url.startswith("https://")
    # One that never shakes hands holds up nobody.
    cleanup.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(leastwise.url).port)))
    with pytest.raises(httpx.TransportError):
        leastwise.http.get(leastwise.url.replace("https", "http") + "/healthz")
    with trusting(theirs) as stranger, pytest.raises(httpx.ConnectError, match="CERTIFICATE"):
        stranger.get(f"{leastwise.url}/healthz")
    agent = leastwise.open_run("lead")
    assert outcome(agent, "app.open", file=str(ours / "ca.pem")) == "allow"
    assert outcome(agent, "app.open", file=str(ours / "site.pem")) == "protected_path"


def test_a_key_that_does_not_fit_the_certificate_stops_the_start(install, issuers):
    done = install(POLICY).cli(*SERVE, *tls(*issuers))
    assert done.returncode == 2 and "can't be used" in done.stderr


def test_beyond_loopback_it_needs_tls_or_a_proxy(install, issuers):
    leastwise = install(POLICY)
    # The port is taken, so a start that gets past the check fails to bind, and exposes nothing.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = ("serve", "--listen", f"0.0.0.0:{taken.getsockname()[1]}")
        refused = leastwise.cli(*serve)
        assert refused.returncode == 2 and "in the clear" in refused.stderr
        for shield in (["--behind-proxy"], tls(issuers[0])):
            assert "in use" in leastwise.cli(*serve, *shield).stderr


@pytest.mark.parametrize(("words", "status"), [([], 403), (["--behind-proxy"], 200)])
def test_a_public_name_is_served_only_behind_a_proxy(install, words, status):
    leastwise = install(POLICY).start(*words)
    response = leastwise.http.get(f"{leastwise.url}/healthz", headers={"Host": "agents.test"})
    assert response.status_code == status


def test_the_database_is_reached_over_tls(serve, secure, issuers):
    url = f"{new_store(secure.url)}&sslrootcert={issuers[0] / 'ca.pem'}"
    assert outcome(serve(POLICY, {"LEASTWISE_STORE": url}).open_run("lead"), "app.look") == "allow"
    ours = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'leastwise'"
    assert psql(secure.url, f"SELECT DISTINCT ssl FROM {ours}") == ["t"]


def refusal(install, url):
    done = install(POLICY, {"LEASTWISE_STORE": url}).cli(*SERVE)
    assert done.returncode == 2 and PASSWORD not in done.stderr
    return done.stderr


def named(server):
    """Its URL with a name that is not this machine's, and is never looked up."""
    return server.url.replace("127.0.0.1", "database.test") + "?hostaddr=127.0.0.1"


@pytest.mark.parametrize("mode", ["require", "verify-ca", "verify-full"])
def test_a_database_with_another_authority_or_name_is_refused(install, secure, issuers, mode):
    ours, theirs = (f"sslmode={mode}&sslrootcert={issuer / 'ca.pem'}" for issuer in issuers)
    assert "invalid peer certificate" in refusal(install, f"{secure.url}?{theirs}")
    assert "not valid for name" in refusal(install, f"{named(secure)}&{ours}")


def test_a_database_elsewhere_gets_plain_text_only_on_request(install, postgres):
    assert "does not support TLS" in refusal(install, named(postgres))
    twice = f"{named(postgres)}&sslmode=disable&sslmode=verify-full"
    assert "does not support TLS" in refusal(install, twice)
    assert "nothing falls back" in refusal(install, f"{named(postgres)}&sslmode=prefer")
    options = new_store(postgres.url).partition("?")[2]
    install(POLICY, {"LEASTWISE_STORE": f"{named(postgres)}&sslmode=disable&{options}"}).start()
