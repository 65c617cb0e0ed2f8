"""libpq's parameters work, or the refusal names the one that doesn't, and never its value."""

import pytest

from support.harness import role
from support.host_tools import APP, outcome
from support.postgres import PASSWORD, Postgres, new_store, psql
from support.web_servers import certify

POLICY = APP + role("lead", "app.look", "app.open")


def refusal(install, url, **env):
    done = install(POLICY, {"LEASTWISE_STORE": url, **env}).cli("serve", "--listen", "127.0.0.1:0")
    assert done.returncode == 2 and PASSWORD not in done.stderr
    return done.stderr


def start(serve, url, **env):
    agent = serve(POLICY, {"LEASTWISE_STORE": url, **env}).open_run("lead")
    assert outcome(agent, "app.look") == "allow"
    return agent


def split(folder):
    """Gives the certificate and the key a file each."""
    chain, mark, key = (folder / "site.pem").read_text().partition("-----BEGIN PRIVATE")
    (folder / "chain.pem").write_text(chain)
    (folder / "key.pem").write_text(mark + key)
    return f"sslcert={folder}/chain.pem&sslkey={folder}/key.pem"


def test_a_client_certificate_logs_in_and_its_key_is_kept_from_agents(serve, install, tmp_path):
    server, client, stranger = (tmp_path / name for name in ("server", "client", "stranger"))
    for folder in (server, client, stranger):
        certify(folder)
    with Postgres(server / "site.pem") as postgres:
        # The certificate's name is the user's.
        psql(postgres.url, "CREATE ROLE site LOGIN SUPERUSER")
        url = new_store(postgres.url).replace(f"leastwise:{PASSWORD}", "site")
        url += f"&sslrootcert={server}/ca.pem"
        (postgres.folder / "clients.pem").write_text((client / "ca.pem").read_text())
        psql(postgres.url, f"ALTER SYSTEM SET ssl_ca_file = '{postgres.folder}/clients.pem'")
        rules = "hostssl all site 127.0.0.1/32 cert\nhost all leastwise 127.0.0.1/32 trust\n"
        (postgres.folder / "data/pg_hba.conf").write_text(rules)
        postgres.crash()
        postgres.start()

        agent = start(serve, f"{url}&{split(client)}&ssl_max_protocol_version=TLSv1.2")
        ours = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'site'"
        seen = psql(postgres.url, f"SELECT DISTINCT client_dn, version FROM {ours}")
        assert seen == ["/CN=site|TLSv1.2"]
        assert outcome(agent, "app.open", file=f"{client}/chain.pem") == "allow"
        assert outcome(agent, "app.open", file=f"{client}/key.pem") == "protected_path"

        assert "client certificate" in refusal(install, url)
        assert "the store" in refusal(install, f"{url}&{split(stranger)}")
        mixed = f"{url}&sslcert={client}/chain.pem&sslkey={stranger}/key.pem"
        assert "`sslcert` and `sslkey`" in refusal(install, mixed)
        assert "`sslkey`" in refusal(install, f"{url}&sslcert={client}/chain.pem")


def test_a_password_file_is_read_as_libpq_reads_it(serve, install, postgres, tmp_path):
    psql(postgres.url, r"CREATE ROLE filed LOGIN SUPERUSER PASSWORD 'a:b\c'")
    file = tmp_path / "pgpass"
    lines = ["# *:*:*:*:no", "*:1:*:*:no", "*:*:other:*:no", "*:*:*:other:no", "other:*:*:*:no"]
    lines += [rf"127.0.0.1:{postgres.port}:*:filed:a\:b\\c", "*:*:*:*:no"]
    file.write_text("\n".join(lines))
    file.chmod(0o600)

    def url():
        return new_store(postgres.url).replace(f"leastwise:{PASSWORD}", "filed")

    assert psql(f"{url()}&passfile={file}", "SELECT user") == ["filed"]
    agent = start(serve, f"{url()}&passfile={file}")
    assert outcome(agent, "app.open", file=str(file)) == "protected_path"
    start(serve, url(), PGPASSFILE=str(file))
    assert "`passfile`: can't read" in refusal(install, f"{url()}&passfile={file}.gone")
    two = url().replace("@", "@127.0.0.1:1,")
    assert "same password" in refusal(install, f"{two}&passfile={file}")


def test_libpqs_usual_parameters_are_taken(serve, postgres):
    usual = (
        "keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&connect_timeout=9"
        "&client_encoding=utf8&gssencmode=disable&target_session_attrs=primary&sslcompression=0"
        "&sslsni=1&channel_binding=prefer&fallback_application_name=guard@north"
    )
    start(serve, f"{new_store(postgres.url)}&{usual}")
    assert "guard@north" in psql(postgres.url, "SELECT application_name FROM pg_stat_activity")


@pytest.mark.parametrize(
    ("query", "said"),
    [
        (f"sslpassword={PASSWORD}", "`sslpassword`"),
        (f"service={PASSWORD}", "`service`"),
        (f"pgbouncer={PASSWORD}", "`pgbouncer`"),
        (f"keepalives_count={PASSWORD}", "`keepalives_count`"),
        ("gssencmode=require", "`gssencmode` in its URL can be only disable, prefer"),
        (f"password=half&{PASSWORD}=rest", "percent-encoded"),
    ],
)
def test_any_other_is_named_without_its_value(install, postgres, query, said):
    assert said in refusal(install, f"{postgres.url}?{query}")
